//! ndarray's worker. It has no derivatives and no convolution.

#[path = "../../../src/protocol.rs"]
mod protocol;
#[path = "../../../src/table.rs"]
mod table;

use ndarray::prelude::*;

type Work = Box<dyn Fn() -> Vec<ArrayD<f32>>>;

/// Work on arrays of fixed ranks, which are ndarray's faster ones.
macro_rules! work {
    ($arguments:ident, |$($name:ident: $rank:ty),*| $body:expr) => {{
        let mut arguments = $arguments.into_iter();
        $(let $name = arguments.next()?.into_dimensionality::<$rank>().ok()?;)*
        Box::new(move || {
            $(let $name = &$name;)*
            vec![$body.into_dyn()]
        })
    }};
}

fn prepare(workload: &table::Workload) -> Option<Work> {
    let mut numbers = protocol::Numbers::default();
    let draw =
        |shape: &Vec<usize>| ArrayD::from_shape_vec(&shape[..], numbers.draw(shape)).unwrap();
    let x: Vec<_> = workload.shapes.iter().map(draw).collect();
    let ranks: Vec<_> = workload.shapes.iter().map(Vec::len).collect();
    let axis = Axis(workload.work.bytes().last().map_or(0, |digit| usize::from(digit % 4)));
    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    Some(match (workload.work, &ranks[..]) {
        _ if workload.is_backward() => return None,
        ("add", [2, 1]) => work!(x, |a: Ix2, b: Ix1| a + b),
        ("add", _) => work!(x, |a: Ix2, b: Ix2| a + b),
        ("sub", _) => work!(x, |a: Ix4, b: Ix4| a - b),
        ("add_t", _) => work!(x, |a: Ix2, b: Ix2| &a.t() + b),
        ("sum_0" | "sum_1" | "sum_2", _) => work!(x, |x: Ix3| x.sum_axis(axis)),
        ("var_0" | "var_1" | "var_2", _) => work!(x, |x: Ix3| x.var_axis(axis, 0.0)),
        ("norm", _) => work!(x, |x: Ix3, weight: Ix1, bias: Ix1| {
            let mean = |x: &Array3<f32>| x.mean_axis(Axis(2)).unwrap().insert_axis(Axis(2));
            let centred = x - mean(x);
            let deviation = (mean(&centred.pow2()) + 1e-5).sqrt();
            centred / deviation * weight + bias
        }),
        ("cell", _) => work!(x, |c: Ix2, f: Ix2, i: Ix2, g: Ix2, b: Ix1| {
            (f + b).mapv_into(sigmoid) * c + i.mapv(sigmoid) * g.mapv(f32::tanh)
        }),
        ("nearest", _) => work!(x, |x: Ix4, codes: Ix4| {
            let least = |row: ArrayView1<f32>| {
                (0..row.len()).min_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as f32
            };
            (x - codes).mapv_into(|d| d * d).sum_axis(Axis(3)).map_axis(Axis(2), least)
        }),
        ("matmul", [2, 2]) => work!(x, |a: Ix2, b: Ix2| a.dot(b)),
        ("matmul_t", _) => work!(x, |a: Ix2, b: Ix2| a.t().dot(&b.t())),
        ("matmul", _) => work!(x, |a: Ix3, b: Ix3| {
            let mut out = Array3::zeros([a.dim().0, a.dim().1, b.dim().2]);
            for (mut out, (a, b)) in out.outer_iter_mut().zip(a.outer_iter().zip(b.outer_iter())) {
                ndarray::linalg::general_mat_mul(1.0, &a, &b, 0.0, &mut out);
            }
            out
        }),
        _ => return None,
    })
}

fn main() {
    protocol::serve(prepare(&table::Workload::asked()), |result| {
        let elements: Vec<_> = result.iter().collect();
        protocol::spread(elements.len()).map(|nth| f64::from(*elements[nth])).collect()
    });
}
