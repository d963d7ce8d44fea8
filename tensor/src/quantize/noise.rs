//! Measures how far the integer model is from the real one.

use super::Result;
use super::evaluate::rounded;
use super::lower::Lowered;
use super::network::Network;
use super::plan::Plan;
use super::runs::Runs;
use crate::ir::Id;
use crate::{DType, Tensor};

/// Sums of squares: of some real values, and of their errors.
#[derive(Clone, Copy, Default)]
pub(super) struct Power {
    pub signal: f64,
    noise: f64,
}

impl Power {
    /// The noise over the signal.
    pub fn ratio(self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { self.noise / self.signal }
    }

    /// The signal-to-noise ratio.
    pub fn decibels(self) -> f64 {
        -10.0 * self.ratio().log10()
    }

    /// Where the real value is not finite, as under a mask, there is nothing to compare.
    fn add(&mut self, real: &Tensor, found: &Tensor) -> crate::Result<()> {
        let [real, found] = [real, found].map(|it| it.cast(DType::F32).to_vec::<f32>());
        for (real, found) in real?.into_iter().zip(found?).filter(|(real, _)| real.is_finite()) {
            self.signal += f64::from(real).powi(2);
            self.noise += if found.is_nan() {
                f64::INFINITY
            } else {
                (f64::from(found) - f64::from(real)).powi(2)
            };
        }
        Ok(())
    }
}

/// The values by which a model is judged. They are its outputs, or for one such as a class's number, the nearest real
/// values that it comes from.
pub(super) fn judged(network: &Network) -> Vec<Id> {
    let (mut judged, mut waiting) = (Vec::new(), network.results().to_vec());
    let mut is_seen = vec![false; network.graph.values.len()];
    while let Some(id) = waiting.pop() {
        match std::mem::replace(&mut is_seen[id], true) {
            true => {}
            false if network.is_activation(id) => judged.push(id),
            false => waiting.extend(&network.graph.values[id].inputs),
        }
    }
    judged
}

/// The power of each group that `group_of` puts some values in. There are as many groups as values.
pub(super) fn measure(
    network: &Network,
    plan: &Plan,
    lowered: &Lowered,
    runs: &Runs<'_>,
    stage: &str,
    group_of: &dyn Fn(Id) -> Option<Id>,
) -> Result<Vec<Power>> {
    let mut powers = vec![Power::default(); network.graph.values.len()];
    let (mut state, mut integer_state) = (network.first_state.clone(), lowered.model.first_state());
    runs.each(stage, |inputs| {
        let found = lowered.values(&mut integer_state, inputs, &|id| group_of(id).is_some())?;
        network.watch(&mut state, inputs, |id, real| {
            let Some((group, found)) = group_of(id).zip(found.get(&id)) else { return Ok(()) };
            // The source's own rounding is no noise of ours, and nor is what no reader can tell apart.
            let real = plan.given(id).map_or(real.clone(), |it| rounded(real, it));
            let [low, high] =
                plan.useful(network, id).unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
            powers[group].add(&real.clamp(low, high), &found.clamp(low, high))
        })
    })?;
    Ok(powers)
}
