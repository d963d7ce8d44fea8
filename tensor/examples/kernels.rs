//! Reads handwritten digits by their nearest neighbours, and by kernel ridge regression.
//!
//! Both are ordinary tensor code over all pairs of images. One `lazy` makes each a fused loop that
//! never stores the pairs. Run it with `cargo run --release --example kernels`.

mod data;

use keepdim::prelude::*;
use keepdim::{Plan, Result};

const NEIGHBOURS: usize = 3;

/// From `[n, d]` and `[m, d]` to the formula for `[n, m]`.
fn squared_distances(x: &Tensor, y: &Tensor) -> Tensor {
    (x.lazy().unsqueeze(1) - y).square().sum(-1)
}

fn accuracy(scores: &Tensor, labels: &Tensor) -> Result<f32> {
    (scores.argmax(-1).eq(labels).cast(F32).mean(..) * 100).item()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (train, test) = data::digits()?;
    let targets = train.labels.one_hot(10, F32);

    let nearest =
        squared_distances(&test.images, &train.images).argtopk(NEIGHBOURS, 1, Order::Ascending);
    println!("{}\n", Plan::of(&nearest)?);
    let votes = targets.take(&nearest.eval()?, 0).sum(1);
    let by_neighbours = accuracy(&votes, &test.labels)?;
    println!("{NEIGHBOURS} nearest neighbours: {by_neighbours:.1}%");

    let predict = |sharpness: &Tensor| {
        let kernel = |x: &Tensor| (squared_distances(x, &train.images) * -sharpness).exp();
        let solver = ConjugateGradient::new().with_ridge(0.1).with_tolerance(1e-3);
        let weights = solver.solve(|v| kernel(&train.images).matmul(v), &targets);
        kernel(&test.images).matmul(&weights)
    };
    let sharpness = Tensor::new(0.25_f32);
    let by_kernel = accuracy(&predict(&sharpness), &test.labels)?;
    println!("kernel ridge regression: {by_kernel:.1}%");

    // The derivative goes through the solve, at the cost of one more.
    let slope = grad(|sharpness| predict(sharpness).mse(&test.labels.one_hot(10, F32)), &sharpness);
    println!("slope of its error in the kernel's sharpness: {:.5}", slope.item::<f32>()?);
    assert!(by_neighbours > 97.0 && by_kernel > 97.0);
    Ok(())
}
