//! Accumulations of very many terms in `f32`, against the exact sum of the same terms.

use crate::support::*;
use keepdim::arena::{Arena, OnlyF32, Tables, Training};
use keepdim::prelude::*;
use keepdim::{Array, Device, Differentiable};

const TENTH: f64 = 0.1_f32 as f64;

#[track_caller]
fn assert_tenths<B: Differentiable>(found: &Array<B>, counts: &[usize]) {
    for (k, &count) in counts.iter().enumerate() {
        // A product adds up to 256 blocks of 256 terms in the plain way.
        let tolerance = if count == 65_536 { 512.0 * 2_f64.powi(-24) } else { 5e-6 };
        let (found, exact) = (found.nth(k).unwrap().to_f64(), count as f64 * TENTH);
        assert!((found - exact).abs() <= tolerance * exact, "element {k} is {found}, not {exact}");
    }
}

/// Runs a check eagerly, lazily, and in an arena, which lends no scratch.
macro_rules! in_every_mode {
    ($($check:ident),*) => {
        mod every_mode {$(
            #[test]
            fn $check() {
                use super::*;
                super::$check(&Device::<keepdim::Dyn>::default(), Tensor::clone);
                super::$check(&Device::<keepdim::Dyn>::default(), Tensor::lazy);
                let (mut bytes, mut tables) = (vec![0; 64 << 20], Box::new(Tables::<_, 64, 32>::new()));
                super::$check(&Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables).device(), Array::clone);
            }
        )*}
    };
}
in_every_mode!(pools, convolution_gradients, scatters, products);

type Mode<B> = fn(&Array<B>) -> Array<B>;

fn tenths<B: Differentiable>(device: &Device<B>, shape: &[usize]) -> Array<B> {
    device.from_fn(shape, |_| 0.1_f32)
}

fn pools<B: Differentiable>(device: &Device<B>, mode: Mode<B>) {
    for side in [16, 17, 1024] {
        let x = mode(&tenths(device, &[1, 1, side, side]));
        assert_tenths(&x.avg_pool2d([side; 2], Window::new()), &[1]);
    }
    let x = mode(&tenths(device, &[1, 1, 100_002]));
    assert_tenths(&x.avg_pool1d([100_000], Window::new()), &[1; 3]);
}

fn convolution_gradients<B: Differentiable>(device: &Device<B>, mode: Mode<B>) {
    // One filter goes by the direct loops, and four by products.
    for (filters, shape) in
        [(1, [1, 1, 1, 500_000]), (1, [50_000, 1, 2, 5]), (4, [50_000, 1, 2, 5])]
    {
        let (x, w) = (mode(&tenths(device, &shape)), device.ones([filters, 1, 1, 2], F32));
        let dw = grad(|w| x.conv2d(w, Window::new(), 1).sum(..), &w);
        assert_tenths(&dw, &[shape[0] * shape[2] * (shape[3] - 1); 2]);
    }
    for filters in [1, 4] {
        let (x, w) = (device.ones([1, 1, 5_999], F32), mode(&tenths(device, &[filters, 1, 3_000])));
        let dx = grad(|x| x.conv1d(&w, Window::new(), 1).sum(..), &x);
        assert_tenths(&dx, &Vec::from_iter((1..=3_000).map(|windows| windows * filters)));
    }
}

fn scatters<B: Differentiable>(device: &Device<B>, mode: Mode<B>) {
    for (repeats, bins) in [(256, 3), (257, 3), (1_000_000, 1), (400, 5_000)] {
        let indices = device.from_fn([repeats * bins], |k| (k % bins) as i64);
        let values = mode(&tenths(device, &[repeats * bins]));
        assert_tenths(
            &device.zeros([bins], F32).scatter_add(&indices, &values, 0),
            &vec![repeats; bins],
        );
    }
    // Nearly every token is the same one, in a table that is larger than their number.
    let tokens = device.from_fn([200_000], |k| if k % 100_000 == 0 { 299_999_i64 } else { 0 });
    let rows =
        grad(|table| (mode(table).take(&tokens, 0) * 0.1).sum(..), &device.ones([300_000, 2], F32));
    assert_tenths(&rows, &[199_998, 199_998, 0]);
    assert_tenths(&rows.index(-1), &[2, 2]);
}

fn products<B: Differentiable>(device: &Device<B>, mode: Mode<B>) {
    for (rows, depth, columns) in
        [(1, 8_000_000, 1), (2, 65_536, 70), (50, 65_537, 3), (9, 500_000, 9)]
    {
        let ones = device.ones([depth, columns], F32);
        assert_tenths(
            &mode(&tenths(device, &[rows, depth])).matmul(&ones),
            &vec![depth; rows * columns],
        );
    }
}

#[test]
fn a_running_sum_goes_on_past_the_last_exact_integer() {
    let sums = Tensor::ones([100_000_000], F32).cumsum(0);
    assert_eq!(values(&sums.index(step(24_999_999.., 25_000_000))), [25e6, 50e6, 75e6, 100e6]);
    let special = Tensor::new([1e8, 1.0, -1e8, f32::INFINITY, 1.0]).cumsum(0);
    assert_eq!(values(&special), [1e8, 1e8, 1.0, f64::INFINITY, f64::INFINITY]);
}

#[test]
fn a_scatter_that_is_never_stored_is_accurate() {
    let (indices, values) =
        (Tensor::zeros([20_000], I64), Tensor::full([20_000], 0.1, F32).contiguous());
    assert_tenths(
        &Tensor::zeros([50_000], F32).scatter_add(&indices, &values.lazy(), 0).sum(..),
        &[20_000],
    );
}

#[test]
fn the_weight_of_a_winograd_convolution_has_an_accurate_gradient() {
    let (x, w) =
        (Tensor::full([300, 32, 18, 18], 0.1, F32).contiguous(), Tensor::ones([32, 32, 3, 3], F32));
    assert_tenths(&grad(|w| x.conv2d(w, Window::new(), 1).sum(..), &w), &[300 * 16 * 16; 9]);
}

/// With more than 256 terms the direct loops change, and a product of unfolded windows checks them.
#[test]
fn long_convolutions_agree_with_their_windows() {
    let window = Window::new().with_stride([2, 3]).with_dilation([2, 1]).with_padding([3, 2]);
    let (x, w) = (positive(&[2, 4, 70, 3_200], 1), positive(&[6, 2, 12, 11], 2));
    let weights = positive(&x.conv2d(&w, window, 2).shape().unwrap(), 3);
    let by_taps = |[x, w]: &[Tensor; 2]| {
        let (x, shape) = (x.pad(&[(0, 0), (0, 0), (3, 3), (2, 2)], 0), weights.shape().unwrap());
        let tap = |k: usize| {
            let (row, column) = (k / 11, k % 11);
            let read = x.index((.., .., step(2 * row.., 2), step(column.., 3))).index((
                ..,
                ..,
                ..shape[2],
                ..shape[3],
            ));
            let w = w.index((.., .., row, column)).reshape([2, 3, 2]);
            w.matmul(&read.reshape([2, 2, 2, -1])).reshape(shape)
        };
        ((1..132).fold(tap(0), |sum, k| sum + tap(k)) * &weights).sum(..)
    };
    let direct = |[x, w]: &[Tensor; 2]| (x.conv2d(w, window, 2) * &weights).sum(..);
    let arguments = [x, w];
    let ((y, [dx, dw]), (expected, [ex, ew])) =
        (value_and_grad(direct, &arguments), value_and_grad(by_taps, &arguments));
    for (found, expected) in [(y, expected), (dx, ex), (dw, ew)] {
        assert!(found.allclose(&expected, 1e-12, 0.0).item::<bool>().unwrap());
    }
}
