//! Random networks under random bounds on RAM. Each module must fit, and give the bits of the one that has no strips.
//! That one must agree with eager code.

mod networks;

use super::Report;
use super::export::{Answer, Batch};
use super::networks::Network;
use crate::shell::target;
use anyhow::{Context, Result, anyhow, ensure};
use keepdim::export::{Export, Options};
use keepdim::prelude::*;
use keepdim::quantize::{Layers, Precision, Quantizer};

/// The seeds. `KEEPDIM_NETWORKS` sets another number of them.
const NETWORKS: u64 = 60;

pub fn run(report: &mut Report) -> Result<()> {
    let count = std::env::var("KEEPDIM_NETWORKS").map_or(Ok(NETWORKS), |count| count.parse())?;
    let (cell, mut looped) = (report.cell("bounds on RAM", "export"), 0);
    for seeds in Vec::from_iter(0..count).chunks(100) {
        let (mut batch, mut cases) = (Batch::default(), Vec::new());
        for &seed in seeds {
            let (modules, x, expected) =
                modules(seed).with_context(|| format!("network {seed}"))?;
            looped += u64::from(modules.iter().any(|module| module.source().contains("for turn")));
            modules.iter().for_each(|module| batch.add(module, &x));
            let name =
                |module: &Export| format!("network {seed} in {} bytes", module.arena_bytes());
            cases.push((Vec::from_iter(modules.iter().map(name)), expected));
        }
        let mut answers = batch.run(&target().join("exported"))?;
        for (names, expected) in cases {
            let answers = Vec::from_iter(answers.drain(..names.len()));
            cell.check(&names[0], compare(&answers[0], &expected));
            for (name, answer) in names.iter().zip(&answers).skip(1) {
                match (answer, &answers[0]) {
                    (Err(why), _) | (_, Err(why)) => cell.fail(name, why),
                    (own, whole) if own != whole => cell.fail(name, "its outputs differ"),
                    _ => cell.check(name, Ok(())),
                }
            }
        }
    }
    ensure!(looped >= count / 2, "only {looped} of {count} networks ran in strips");
    Ok(())
}

/// The modules of a network with no strips, at the least bound, and at two bounds between. It also gives their input,
/// and the outputs of eager code.
fn modules(seed: u64) -> Result<(Vec<Export>, Tensor, Vec<f32>)> {
    // One in three is of the layers that people train, and channels-first.
    let (usual, rng) = ((seed % 3 == 2).then_some(Network(seed)), &mut Rng::new(seed));
    let samples = match usual {
        Some(network) => Tensor::stack(&[0, 1, 2, 3].map(|k| network.samples(1, k)), 0),
        None => networks::input(seed, 4),
    };
    let forward = |x: &Tensor| usual.map_or_else(|| networks::forward(seed, x), |it| it.forward(x));
    let x = samples.index(0);
    let precision =
        [None, Some(Precision::Int8), Some(Precision::Int8), Some(Precision::Int16)][rng.below(4)];
    let quantized = |precision| -> Result<_> {
        let quantizer = Quantizer::new(forward, &x)?.with_precision(Layers::All, precision);
        Ok(quantizer.with_float_ends().calibrate(std::slice::from_ref(&samples))?.model()?)
    };
    let model = precision.map(quantized).transpose()?;
    let within = |bytes: usize| {
        let options = Options::new().with_max_ram(bytes);
        model.as_ref().map_or_else(|| options.export(forward, &x), |it| it.export_with(&options))
    };
    let (whole, least) = (
        within(usize::MAX)?,
        within(0).err().and_then(|it| it.least_ram()).context("no least bound")?,
    );
    ensure!(!whole.source().contains("for turn"), "it runs in strips with no need");
    ensure!(within(least - 1).is_err(), "it fits in less than its least arena");
    let room = whole.arena_bytes() - least + 1;
    let mut modules = vec![whole];
    for bound in [least, least + rng.below(room) / 3, least + rng.below(room)] {
        let module = within(bound)?;
        ensure!(module.arena_bytes() <= bound, "it takes more than {bound} bytes");
        modules.push(module);
    }
    let outputs = match &model {
        Some(model) => model.forward_all(std::slice::from_ref(&x)),
        None => forward(&x)?,
    };
    let outputs = outputs.iter().map(Tensor::to_vec).collect::<Result<Vec<_>, _>>()?;
    Ok((modules, x, outputs.concat()))
}

fn compare(answer: &Answer, expected: &[f32]) -> Result<()> {
    let bytes = answer.as_ref().map_err(|why| anyhow!("{why}"))?.as_chunks().0;
    let size = expected.iter().fold(1.0, |size, it| it.abs().max(size));
    let is_near =
        |(&own, expected): (&_, &f32)| (f32::from_ne_bytes(own) - expected).abs() <= 1e-4 * size;
    ensure!(
        bytes.len() == expected.len() && bytes.iter().zip(expected).all(is_near),
        "it differs from eager code"
    );
    Ok(())
}
