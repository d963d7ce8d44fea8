//! Fits a Gaussian process to noisy samples of a curve, by the gradient of its marginal likelihood.
//!
//! Run it with `cargo run --release --example gaussian_process`.

use keepdim::prelude::*;
use keepdim::{Result, Triangle};

/// The logarithms of the kernel's length and height, and of the deviation of the noise.
type Scales = [Tensor; 3];

/// The squared exponential kernel between all pairs of points.
fn kernel([length, height, _]: &Scales, a: &Tensor, b: &Tensor) -> Tensor {
    let distances = (a.unsqueeze(1) - b) / length.exp();
    (height * 2.0 - distances.square() * 0.5).exp()
}

/// The Cholesky factor of the covariance of the observations at `x`.
fn factor(scales: &Scales, x: &Tensor) -> Result<Tensor> {
    let noise = Tensor::eye(x.shape()?[0], F64) * (&scales[2] * 2.0).exp();
    (kernel(scales, x, x) + noise).cholesky().check()
}

/// The negative logarithm of the marginal likelihood.
fn surprise(scales: &Scales, (x, y): &(Tensor, Tensor)) -> Result<Tensor> {
    let lower = factor(scales, x)?;
    let whitened = lower.solve_triangular(y, Triangle::Lower);
    let terms =
        whitened.square() * 0.5 + lower.diagonal(0).log() + 0.5 * std::f64::consts::TAU.ln();
    Ok(terms.sum(..))
}

/// The mean and the deviation of the curve at the points `at`.
fn predict(scales: &Scales, (x, y): &(Tensor, Tensor), at: &Tensor) -> Result<(Tensor, Tensor)> {
    let (lower, between) = (factor(scales, x)?, kernel(scales, x, at));
    let explained = lower.solve_triangular(&between, Triangle::Lower).square().sum(0);
    Ok((lower.cholesky_solve(y).matmul(&between), ((&scales[1] * 2.0).exp() - explained).sqrt()))
}

/// `sin(x)`, plus noise with a deviation of about 0.1.
fn observations(count: usize) -> (Tensor, Tensor) {
    let x = Tensor::linspace(0.0, 10.0, count, F64);
    let noise = Tensor::from_fn([count], |k| (k * k * 7 % 101) as f64 / 101.0 - 0.5) * 0.35;
    (x.clone(), x.sin() + noise)
}

fn first_guess() -> Scales {
    [0.0, 0.0, -1.0].map(Tensor::new)
}

fn fit(data: &(Tensor, Tensor)) -> Result<Scales> {
    let mut scales = first_guess();
    let mut adam = Adam::new(&scales, 0.1);
    for _ in 0..300 {
        let (_, gradients) = try_value_and_grad(|scales| surprise(scales, data), &scales)?;
        adam.step(&mut scales, &gradients)?;
    }
    Ok(scales)
}

fn main() -> Result<()> {
    let data = observations(120);
    let scales = fit(&data)?;
    for (name, scale) in ["length", "height", "noise"].iter().zip(&scales) {
        println!("{name}: {:.3}", scale.exp().item::<f64>()?);
    }
    let at = Tensor::new([2.5, 9.0, 12.0]);
    let (mean, deviation) = predict(&scales, &data, &at)?;
    println!("at {at}\nmean {mean:.3}\ndeviation {deviation:.3}");
    Ok(())
}

/// `python -m numerics`, in `xtask/python`, prints these values, from PyTorch's `MultivariateNormal` and L-BFGS.
#[test]
fn it_agrees_with_pytorch() -> Result<()> {
    let assert_near = |found: &[Tensor], expected: &[f64], tolerance: f64| {
        let found = Tensor::stack(found, 0).flatten(0, -1);
        let expected = Tensor::from_slice(expected, [-1]).unwrap();
        assert!(
            found.allclose(&expected, 0.0, tolerance).item::<bool>().unwrap(),
            "{found} != {expected}"
        );
    };
    let data = observations(120);
    let (value, gradients) = try_value_and_grad(|scales| surprise(scales, &data), &first_guess())?;
    assert_near(&[value], &[17.19087642914107], 1e-9);
    assert_near(&gradients, &[-12.619213501482626, 7.253331575265337, 101.26030528274529], 1e-9);
    let scales = fit(&data)?;
    assert_near(&scales, &[0.884324, 0.582214, -2.355931], 1e-4);
    let (mean, deviation) = predict(&scales, &data, &Tensor::new([2.5, 9.0, 12.0]))?;
    assert_near(
        &[mean, deviation],
        &[0.613154, 0.402669, -1.5386, 0.022215, 0.025009, 0.684047],
        1e-4,
    );
    Ok(())
}
