//! Finds the layers that int8 would ruin. [Estimates](super::sensitivity) say which to try, and measurements decide.

use super::Result;
use super::lower::Lowered;
use super::network::Network;
use super::noise::{self, Power};
use super::plan::Plan;
use super::runs::Runs;
use super::sensitivity::{Raise, Sensitivities};
use super::weights::Corrections;
use crate::ir::Id;

/// The search aims at this share of the noise that is allowed, since other inputs will differ from the samples.
const MARGIN: f64 = 0.8;

/// A round aims to keep at least this share of the noise. Estimates are of first order, and say little of a gross error.
const LEAST_SHARE: f64 = 0.1;

/// The most raises that are tested for being needless.
const MOST_TRIMS: usize = 12;

/// A plan, and how it does.
pub(super) struct Trial {
    pub plan: Plan,
    /// With the biases that suit the plan.
    pub network: Network,
    pub lowered: Lowered,
    /// Of the noisiest output.
    pub worst: Power,
    /// Each value that is judged, with its mean sum of squares.
    signals: Vec<(Id, f64)>,
}

/// Raises the precision of layers from those of `first` until every output has `min_snr`, or no layer can help.
pub(super) fn search(
    network: &Network,
    first: Plan,
    runs: &Runs<'_>,
    min_snr: f64,
) -> Result<Trial> {
    let (corrections, judged) = (Corrections::new(network, &first, runs)?, noise::judged(network));
    let measure = |plan: Plan| -> Result<Trial> {
        let corrected = corrections.applied(network, &plan);
        let (lowered, own) =
            (Lowered::new(&corrected, &plan)?, |id| judged.contains(&id).then_some(id));
        let powers = noise::measure(network, &plan, &lowered, runs, "noise", &own)?;
        let outputs = judged.iter().map(|&id| powers[id]);
        let worst = outputs.max_by(|a, b| a.ratio().total_cmp(&b.ratio())).unwrap_or_default();
        let signals =
            judged.iter().map(|&id| (id, powers[id].signal / runs.len() as f64)).collect();
        Ok(Trial { plan, network: corrected, lowered, worst, signals })
    };
    let (mut best, allowed) = (measure(first.clone())?, 10_f64.powf(-min_snr / 10.0));
    if best.worst.ratio() <= allowed {
        return Ok(best);
    }
    let sensitivities = Sensitivities::new(network, &first, runs, &best.signals)?;
    let mut raises = Vec::<Raise>::new();
    while best.worst.ratio() > allowed {
        let (mut plan, share) = (best.plan.clone(), MARGIN * allowed / best.worst.ratio());
        raises.extend(sensitivities.reduce_noise(network, &mut plan, share.max(LEAST_SHARE)));
        if plan.precisions == best.plan.precisions {
            return Ok(best);
        }
        best = measure(plan)?;
    }
    // A later raise may have made an earlier one needless. The dearest are tried first.
    raises.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    for left_out in (0..raises.len()).rev().take(MOST_TRIMS) {
        let mut plan = first.clone();
        for (_, raise) in raises.iter().enumerate().filter(|&(k, _)| k != left_out) {
            plan.need(network, &raise.values, raise.precision);
        }
        plan.settle(network);
        if plan.precisions != best.plan.precisions {
            let trial = measure(plan)?;
            if trial.worst.ratio() > MARGIN * allowed {
                continue;
            }
            best = trial;
        }
        raises.remove(left_out);
    }
    Ok(best)
}
