//! Tensors on a GPU, against the same code on the CPU. A machine with no adapter fails these: `cargo xtask setup` installs one.

mod devices;
mod functions;
mod kernels;
mod loops;
mod scalar_functions;
mod training;

use crate::support::values;
use keepdim::prelude::*;
use keepdim::{Gpu, GpuOptions};
use std::sync::LazyLock;

/// The tests share these, and so their compiled shaders. One that measures memory opens its own.
static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open().unwrap());
static PORTABLE: LazyLock<Gpu> =
    LazyLock::new(|| GpuOptions::new().with_portable_limits().open().unwrap());

fn draw(shape: &[usize], seed: u64) -> Tensor {
    Tensor::normal(shape, F32, &mut Rng::new(seed))
}

/// Checks that each of `found` is on a GPU, and within `tolerance` times the largest finite element of its `expected`.
#[track_caller]
fn assert_near(found: &[Tensor], expected: &[Tensor], tolerance: f64, what: &str) {
    assert_eq!(found.len(), expected.len());
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.shape(), expected.shape(), "result {position} of {what}");
        assert!(!found.device().handle().is_host(), "result {position} of {what} is on the host");
        let (found, expected) = (values(&found.to_cpu()), values(expected));
        let scale =
            expected.iter().filter(|x| x.is_finite()).fold(0.0, |scale, x| x.abs().max(scale));
        let agrees = |(a, b): (&f64, &f64)| {
            a == b || (a - b).abs() <= tolerance * scale || a.is_nan() && b.is_nan()
        };
        let wrong = found.iter().zip(&expected).enumerate().find(|&(_, pair)| !agrees(pair));
        assert_eq!(wrong, None, "result {position} of {what}");
    }
}

/// Checks `f` on `gpu` against `f` on the CPU, where its floats are `f64`.
#[track_caller]
fn assert_same_on(
    gpu: &Gpu,
    f: impl Fn(&[Tensor]) -> Vec<Tensor>,
    x: &[Tensor],
    tolerance: f64,
    what: &str,
) {
    let wide = Vec::from_iter(
        x.iter().map(|x| if x.dtype() == Ok(F32) { x.cast(F64) } else { x.clone() }),
    );
    assert_near(&f(&x.to_vec().to_device(gpu)), &f(&wide), tolerance, what);
}

#[track_caller]
fn assert_same(f: impl Fn(&[Tensor]) -> Vec<Tensor>, x: &[Tensor], tolerance: f64, what: &str) {
    assert_same_on(&GPU, f, x, tolerance, what);
}

/// The result of `f`, and then the gradient of each float for uneven weights.
fn with_gradients(f: impl Fn(&[Tensor]) -> Tensor) -> impl Fn(&[Tensor]) -> Vec<Tensor> {
    move |x| {
        let (y, pullback) = vjp(|x: &Vec<Tensor>| f(x), &x.to_vec());
        let weights = draw(&y.shape().unwrap(), 99).cast(y.dtype().unwrap()).to_device(&y.device());
        let gradients =
            pullback.apply(&weights).into_iter().filter(|gradient| !gradient.is_absent());
        [y].into_iter().chain(gradients).collect()
    }
}
