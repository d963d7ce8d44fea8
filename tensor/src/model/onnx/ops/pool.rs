//! Pooling.

use super::prelude::*;
use super::window::{Axis, Geometry, cells, spatial, window};
use keepdim_shape::Window;

pub(super) const ENTRIES: &[Entry] = &[
    entry("MaxPool", 1, 1..=1, max_pool),
    entry("AveragePool", 1, 1..=1, average_pool),
    entry("LpPool", 2, 1..=1, norm_pool),
    entry("MaxUnpool", 9, 2..=3, unpool),
    entry("GlobalAveragePool", 1, 1..=1, |_| global(Tensor::mean)),
    entry("GlobalMaxPool", 1, 1..=1, |_| global(Tensor::max)),
    entry("GlobalLpPool", 2, 1..=1, |site| {
        let p = site.count("p").unwrap_or(2) as f64;
        global(move |x, axes| x.norm(axes, p))
    }),
];

/// One kind of pool, along one axis and along two.
struct Pool {
    line: fn(&Tensor, [usize; 1], Window<1>) -> Tensor,
    plane: fn(&Tensor, [usize; 2], Window<2>) -> Tensor,
}

const MAX: Pool = Pool { line: Tensor::max_pool1d, plane: Tensor::max_pool2d };
const MEAN: Pool = Pool { line: Tensor::avg_pool1d, plane: Tensor::avg_pool2d };

impl Pool {
    /// Both kinds are separable, so any number of axes can be pooled one at a time.
    fn apply(&self, x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
        if let [rows, columns] = axes {
            return Ok((self.plane)(x, [rows.taps, columns.taps], window(axes)));
        }
        axes.iter().enumerate().try_fold(x.clone(), |y, (k, axis)| {
            let turned = y.transpose(2 + k, -1);
            let pooled = (self.line)(&turned.flatten(1, -2), [axis.taps], window(&[*axis]));
            Ok(pooled.reshape(turned.shape()?.with_size(-1, axis.outputs)?).transpose(2 + k, -1))
        })
    }
}

fn geometry(site: &mut Site<'_>) -> Geometry {
    let mut geometry = Geometry::of(site);
    geometry.rounds_up = site.flag("ceil_mode", false);
    geometry
}

/// The axes of the node's windows on its input.
fn place(geometry: &Geometry, x: &Inputs<'_>) -> Result<Vec<Axis>> {
    let axes = geometry.place(&spatial(&x[0])?, &geometry.kernel)?;
    // A large window over a large padding takes far more time than its result takes memory.
    let reads =
        axes.iter().map(|it| it.outputs.saturating_mul(it.taps)).fold(1, usize::saturating_mul);
    x.run.check_size(reads / 64, 1).map(|()| axes)
}

fn global(reduce: impl Fn(&Tensor, Axes) -> Tensor + Send + Sync + 'static) -> Lowered {
    one(move |x| Ok(reduce(&x[0], keep(&Vec::from_iter(2..rank(&x[0])?)[..]))))
}

fn max_pool(site: &mut Site<'_>) -> Lowered {
    let (geometry, wants_indices, is_column_major) =
        (geometry(site), site.wants(1), site.flag("storage_order", false));
    several(2, move |x| {
        let axes = place(&geometry, x)?;
        let y = MAX.apply(&x[0], &axes)?;
        if !wants_indices {
            return Ok(vec![y]);
        }
        // Each cell's number in the whole input.
        let (shape, mut order) = (x[0].shape()?, Vec::from_iter(0..2 + axes.len()));
        if is_column_major {
            order[2..].reverse();
        }
        let numbers = Tensor::from_fn(x[0].permute(&order).shape()?, |k| k as i64).permute(&order);
        let cells = cells(&axes)?;
        let taps =
            |it: &Tensor| it.flatten(2, -1).pad(&[(0, 0), (0, 0), (0, 1)], 0).take(&cells, 2);
        let (values, maxima) = (taps(&x[0]), y.flatten(2, -1).unsqueeze(2));
        let wins = (values.eq(maxima) | values.ne(&values))
            & cells.lt(shape[2..].iter().product::<usize>());
        let indices = taps(&numbers).gather(&wins.cast(U8).argmax(keep(2)), 2).reshape(y.shape()?);
        Ok(vec![y, indices])
    })
}

/// The mean of each window, where the cells before the input count as zeros, and so do `after` cells after it.
fn mean_with_zeros(x: &Tensor, axes: &[Axis], after: fn(&Axis) -> usize) -> Result<Tensor> {
    let pads =
        Vec::from_iter([(0, 0); 2].into_iter().chain(axes.iter().map(|it| (it.before, after(it)))));
    let absorbed = |it: &Axis| Axis { size: it.before + it.size + after(it), before: 0, ..*it };
    MEAN.apply(&x.pad(&pads, 0), &Vec::from_iter(axes.iter().map(absorbed)))
}

fn average_pool(site: &mut Site<'_>) -> Lowered {
    let (geometry, counts_padding) = (geometry(site), site.flag("count_include_pad", false));
    // Cells beyond the padding do not count in PyTorch or ONNX Runtime, but do in ONNX's reference. Only PyTorch's
    // models settle which is meant, and it has no dilated average.
    if counts_padding && geometry.rounds_up && geometry.dilations.iter().any(|&it| it > 1) {
        site.refuse(
            "dilations, ceil_mode and count_include_pad together, on which runtimes disagree",
        );
    }
    one(move |x| match counts_padding {
        true => mean_with_zeros(&x[0], &place(&geometry, x)?, |axis| axis.after.min(axis.tail())),
        false => MEAN.apply(&x[0], &place(&geometry, x)?),
    })
}

fn norm_pool(site: &mut Site<'_>) -> Lowered {
    let (geometry, p) = (geometry(site), site.count("p").unwrap_or(2) as i32);
    one(move |x| {
        let axes = place(&geometry, x)?;
        let taps: f64 = axes.iter().map(|axis| axis.taps as f64).product();
        Ok((mean_with_zeros(&x[0].abs().powi(p), &axes, Axis::tail)? * taps)
            .pow(1.0 / f64::from(p)))
    })
}

fn unpool(site: &mut Site<'_>) -> Lowered {
    let geometry = Geometry::of(site);
    one(move |x| {
        let axes = geometry.settings(&spatial(&x[0])?, &geometry.kernel)?;
        let restored = axes
            .iter()
            .map(|it| Axis { outputs: it.size, ..*it }.span().saturating_sub(it.before + it.after));
        let shape = match x.optional(2, Inputs::sizes)? {
            Some(sizes) => Shape::new(&sizes)?,
            None => x[0].shape()?.splice(2..2 + axes.len(), &Vec::from_iter(restored))?,
        };
        let blank = Tensor::zeros([shape.count()], x[0].dtype()?);
        Ok(blank.scatter(&x[1].flatten(0, -1), &x[0].flatten(0, -1), 0).reshape(shape))
    })
}
