//! Exported transforms and factorisations on the Cortex-M4F, against eager code in `f64`.

use super::Report;
use crate::board::CORTEX_M4;
use crate::model::{Firmware, Job, harness_flash};
use anyhow::{Result, ensure};
use keepdim::export::Export;
use keepdim::prelude::*;

pub fn run(report: &mut Report) -> Result<()> {
    let harness = harness_flash(CORTEX_M4, PROFILE)?;
    let cell = report.cell("exported numerics", CORTEX_M4.triple);
    cell.check("rfft", check("512-point rfft", Tensor::rfft, &[512], harness, [30_000, 8192]));
    let gradient =
        |readings: &Tensor| grad(|noise| kalman(noise, readings), &readings.index(0).exp());
    cell.check(
        "kalman",
        check("Kalman filter's gradient", gradient, &[4, 2], harness, [u64::MAX; 2]),
    );
    Ok(())
}

/// Firmware that is optimised for size, which is also the slower.
const PROFILE: &str = "release";

/// The negative log-likelihood of `readings` of a point that turns, given the variances of their `noise`.
fn kalman(noise: &Tensor, readings: &Tensor) -> Tensor {
    let dtype = noise.dtype().unwrap_or(F32);
    let (turn, identity) =
        (Tensor::new([[0.8, -0.6], [0.6, 0.8]]).cast(dtype), Tensor::eye(2, dtype));
    let step = |(mean, spread): &(Tensor, Tensor), reading: &Tensor| {
        let (mean, spread) = (
            turn.matmul(mean),
            turn.matmul(spread).matmul(&turn.transpose(0, 1)) + &identity * 0.1,
        );
        let (error, lower) = (reading - &mean, (&spread + &identity * noise).cholesky());
        let (gain, weighted) =
            (lower.cholesky_solve(&spread).transpose(0, 1), lower.cholesky_solve(&error));
        let surprise = error.matmul(&weighted) * 0.5 + lower.diagonal(0).log().sum(..);
        ((mean + gain.matmul(&error), &spread - gain.matmul(&spread)), surprise)
    };
    scan(step, &(Tensor::zeros([2], dtype), identity.clone()), readings).1.sum(..)
}

/// `budget` is the most instructions, and the most bytes of flash beyond the `harness`.
fn check(
    name: &str,
    f: impl Fn(&Tensor) -> Tensor,
    shape: &[usize],
    harness: u64,
    budget: [u64; 2],
) -> Result<()> {
    let x = Tensor::normal(shape, F32, &mut Rng::new(0));
    let export = Export::new(|x| Ok(f(x)), &x)?;
    let jobs =
        [Job::of(&export, 1, x.as_slice::<f32>()?.iter().flat_map(|x| x.to_le_bytes()).collect())];
    let firmware = Firmware::write(&jobs)?;
    let (flash, outcome) = (
        firmware.flash(CORTEX_M4, PROFILE)? - harness,
        firmware.run(CORTEX_M4, PROFILE)?.0.remove(0),
    );
    let (instructions, arena) = (outcome.instructions, export.arena_bytes());
    println!(
        "{name}: {instructions} instructions, {flash} bytes of flash, {arena} of arena, {} of stack",
        outcome.stack
    );

    let expected = f(&x.cast(F64));
    let found = Vec::from_iter(
        outcome.bytes.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes))),
    );
    let gap = ((Tensor::from_vec(found, expected.shape()?)? - &expected).abs().max(..)
        / expected.abs().max(..))
    .item::<f64>()?;
    ensure!(gap < 1e-5, "it is off by {gap:e} of its largest result");
    ensure!(
        instructions <= budget[0] && flash <= budget[1],
        "that is over the budget of {budget:?}"
    );
    Ok(())
}
