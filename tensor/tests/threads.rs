//! Results are the same, bit for bit, on any number of threads.
//!
//! This is a program of its own, since it forces the instruction set of the whole process.

use keepdim::prelude::*;

fn results() -> Vec<Vec<u32>> {
    let mut rng = Rng::new(0);
    let mut draw = |shape: &[usize]| Tensor::normal(shape, F32, &mut rng);
    let (x, tall, images, filters) =
        (draw(&[37, 131, 257]), draw(&[601, 259]), draw(&[5, 8, 40, 40]), draw(&[16, 8, 3, 3]));
    let convolved = |(x, w): &(Tensor, Tensor)| x.conv2d(w, Window::new(), 1).square().sum(..);
    let (dx, dw) = grad(convolved, &(images, filters));
    let wide = (draw(&[5, 16, 25, 26]), draw(&[17, 16, 3, 3]));
    let (wide_dx, wide_dw) = grad(convolved, &wide);
    let (long, narrow, scale) = (draw(&[41, 2000]), draw(&[2000, 300]), draw(&[257]));
    let normed = |(x, w): &(Tensor, Tensor)| x.layer_norm(w, Some(w), 1e-5).tanh().sum(..);
    let (normed_dx, normed_dw) = grad(normed, &(x.clone(), scale));
    let points = (draw(&[700, 3]), draw(&[1300, 3]));
    let gauss =
        |(x, y): &(Tensor, Tensor)| (-(x.lazy().unsqueeze(1) - y).square().sum(-1)).exp().sum(1);
    let (by_x, by_y) = grad(|points| gauss(points).sum(..), &points);
    let heads = [(); 3].map(|()| draw(&[5, 130, 24]));
    let attend = |[q, k, v]: &[Tensor; 3]| keepdim::Attention::new().causal().apply(q, k, v);
    let layers = [[32, 8, 3, 3], [32, 32, 3, 3], [32, 1, 3, 3], [200, 32, 1, 1], [170, 200, 3, 3]]
        .map(|shape| draw(&shape) / 9);
    let network = jit(|x: &Tensor| {
        let convolve = |x: Tensor, k: usize, stride: usize, groups: usize| {
            x.conv2d(
                &layers[k],
                Window::new().with_stride([stride; 2]).with_padding([1, 1]),
                groups,
            )
            .silu()
        };
        let x = convolve(convolve(convolve(x.clone(), 0, 1, 1), 1, 1, 1), 2, 2, 32);
        convolve(
            convolve(x.max_pool2d([2, 2], Window::new().with_stride([2, 2])), 3, 2, 1),
            4,
            1,
            1,
        )
    });
    let results = [
        attend(&heads),
        attend(&heads.each_ref().map(|x| x.flatten(0, 1))),
        Tensor::stack(&grad(|x| attend(x).square().sum(..), &heads), 0),
        network.call(&draw(&[1, 8, 45, 50])),
        network.call(&draw(&[3, 8, 20, 20])),
        (&x * x.index(0) + 1).exp(),
        x.flip(0).map(scalar_fn!(|x| x.sin())),
        x.sum(..),
        x.sum(0),
        x.sum([0, 1]),
        x.max([0, 2]),
        x.var(1, 0),
        x.var(0, 0),
        x.argmin(-1).cast(F32),
        x.softmax(-1),
        x.sort(-1, Order::Ascending),
        x.matmul(&x.transpose(1, 2)),
        tall.matmul(&tall.transpose(0, 1)),
        x.reshape([-1, 257]).tile([4, 1]).matmul(&x.index((0, 0))),
        grad(|w| tall.linear(w, None).square().sum(..), &tall),
        dx,
        dw,
        wide_dx,
        wide_dw,
        normed_dx,
        normed_dw,
        long.matmul(&narrow),
        long.matmul(&narrow.transpose(0, 1).contiguous().transpose(0, 1)),
        narrow.tile([4, 1]).matmul(&narrow.slice(..5, 0).transpose(0, 1)),
        narrow.transpose(0, 1) + narrow.reshape([300, 2000]),
        narrow.transpose(0, 1).matmul(&long.transpose(0, 1)),
        x.reshape([-1, 37]).sum(0),
        x.reshape([-1, 37]).sum(1),
        gauss(&points),
        ((x.lazy() * 2).exp() + x.index(0)).tanh(),
        (x.lazy() * x.index(0)).sum(..),
        (x.lazy() * x.index(0)).max([0, 2]),
        points.1.lazy().cdist(&points.0, 2.0).topk(3, 0, Order::Ascending),
        (points.0.lazy().unsqueeze(1) - &points.1).square().sum(-1).logsumexp(0),
        (points.0.lazy().unsqueeze(1) - &points.1).square().sum(-1).logsumexp(1),
        x.logsumexp(-1),
        x.rms_norm(&x.index((0, 0)), 1e-5),
        tall.cdist(&tall.slice(..99, 0), 2.0),
        x.flatten(0, 2).slice(..1_200_000, 0).reshape([-1, 4, 4]).matmul(&x.index((..1, ..4, ..3))),
        by_x,
        by_y,
    ];
    results
        .iter()
        .map(|x| x.to_vec::<f32>().unwrap().into_iter().map(f32::to_bits).collect())
        .collect()
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let on = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(results)
    };
    let mut portable = None;
    for level in keepdim::Level::available() {
        level.force().unwrap();
        let alone = on(1);
        for threads in [2, 5] {
            for (position, (found, expected)) in on(threads).iter().zip(&alone).enumerate() {
                assert!(
                    found == expected,
                    "result {position} differs on {threads} threads with {level:?}"
                );
            }
        }
        // The levels have different loops, and for products different libraries.
        for (found, expected) in alone.iter().zip(portable.get_or_insert(alone.clone())) {
            let [found, expected] = [found, &*expected]
                .map(|bits| Tensor::from_fn([bits.len()], |k| f32::from_bits(bits[k])));
            assert!(
                (found - &expected)
                    .abs()
                    .le(expected.abs().max(..) * 1e-4)
                    .all(..)
                    .item::<bool>()
                    .unwrap()
            );
        }
    }
}

#[test]
fn a_tracked_tensor_can_be_differentiated_on_another_thread() {
    let x = Tensor::new(3.0).tracked();
    let y = x.square();
    assert_eq!(std::thread::spawn(move || y.backward(&x)?.item::<f64>()).join().unwrap(), Ok(6.0));
}
