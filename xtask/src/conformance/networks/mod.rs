//! Random networks: exported in floats and run on the Cortex-M4F, and quantised and run by TensorFlow Lite Micro.

mod draw;
mod quantized;

use super::Report;
use crate::board::CORTEX_M4;
use crate::model::{Firmware, Job};
use anyhow::{Result, ensure};
pub use draw::Network;
use keepdim::export::Options;
use keepdim::prelude::*;

/// The number of networks. `KEEPDIM_NETWORKS` asks for another.
fn networks() -> Result<impl Iterator<Item = Network>> {
    Ok((0..std::env::var("KEEPDIM_NETWORKS").map_or(Ok(40), |count| count.parse())?).map(Network))
}

pub fn run(report: &mut Report) -> Result<()> {
    let all = Vec::from_iter(networks()?);
    for batch in all.chunks(40) {
        in_floats(batch, report)?;
    }
    quantized::run(&all, report)
}

/// One in four chooses size over speed.
fn in_floats(networks: &[Network], report: &mut Report) -> Result<()> {
    let job = |network: &Network| {
        let (x, options) = (network.samples(1, 0), Options::new());
        let options = if network.0 % 4 == 3 { options.with_small_code() } else { options };
        let bytes = x.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect();
        Ok(Job::of(&options.export(|x| network.forward(x), &x)?, 1, bytes))
    };
    let jobs = networks.iter().map(job).collect::<Result<Vec<_>>>()?;
    let (outcomes, _) = Firmware::write(&jobs)?.run(CORTEX_M4, "release")?;
    let cell = report.cell("float networks", CORTEX_M4.triple);
    for (network, outcome) in networks.iter().zip(outcomes) {
        let check = || {
            let mut found = outcome.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            for expected in network.forward(&network.samples(1, 0).cast(F64))? {
                let shape = expected.shape()?;
                let found = Tensor::from_vec(found.by_ref().take(shape.count()).collect(), shape)?;
                let gap = relative_gap(&found, &expected)?;
                ensure!(gap < 1e-5, "it is off by {gap:e} of its largest result");
            }
            Ok(())
        };
        cell.check(&network.0.to_string(), check());
    }
    Ok(())
}

/// The largest difference, over the largest of the `expected` elements.
fn relative_gap(found: &Tensor, expected: &Tensor) -> Result<f64> {
    let [found, expected] = [found, expected].map(|it| it.cast(F64));
    Ok(((found - &expected).abs().max(..) / (expected.abs().max(..) + 1e-30)).item()?)
}
