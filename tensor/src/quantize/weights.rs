//! Rounds the weights of filters to int8, and corrects their biases for what rounding does on average.

use super::evaluate::{rounded, sums};
use super::network::Network;
use super::plan::Plan;
use super::runs::Runs;
use super::{Precision, Result};
use crate::ir::layer::Encoding;
use crate::ir::{Id, Recovered};
use crate::{DType, Tensor};
use std::collections::BTreeMap;

/// Weights as integers, with a scale for each filter.
pub(super) struct Rounded {
    /// They have the shape of the weights.
    pub integers: Tensor,
    pub scales: Vec<f32>,
    /// In steps of the input's scale times the filter's.
    pub bias: Vec<i64>,
}

impl Rounded {
    /// For the filter `id`, on an `input` that has this encoding.
    pub fn new(network: &Network, id: Id, input: Encoding) -> crate::Result<Self> {
        let [weights, bias] = [1, 2].map(|k| {
            network
                .constant(network.graph.values[id].inputs[k])
                .expect("a filter's weights are constant")
        });
        let (shape, weights, bias) =
            (weights.shape()?, weights.to_vec::<f32>()?, bias.to_vec::<f32>()?);
        if !weights.iter().chain(&bias).all(|it| it.is_finite()) {
            return Err(crate::ErrorKind::Argument("a weight is not finite").into());
        }
        let (filters, shared) = (weights.chunks(weights.len() / bias.len()), lattice(&weights));
        let own =
            |filter: &[f32]| shared.or_else(|| lattice(filter)).unwrap_or(peak(filter) / 127.0);
        let mut scales = Vec::from_iter(filters.clone().map(own));
        // A bias must leave room in the sums, and a filter that is all zeros still needs some scale.
        let most_steps = if input.dtype == DType::I8 { 2e9_f32 / 2.0 } else { 2e13 };
        let spare = Some(peak(&scales)).filter(|&scale| scale > 0.0).unwrap_or(1.0 / 127.0);
        for (scale, bias) in scales.iter_mut().zip(&bias) {
            *scale = if scale.is_normal() { *scale } else { spare }
                .max(bias.abs() / input.scale() / most_steps);
        }
        let integers = filters
            .zip(&scales)
            .flat_map(|(filter, scale)| filter.iter().map(move |it| (it / scale).round() as i8));
        let integers = Tensor::from_vec(integers.collect(), shape)?;
        let steps = |(&bias, &scale): (&f32, &f32)| {
            (f64::from(bias) / f64::from(input.scale()) / f64::from(scale)).round() as i64
        };
        Ok(Self { integers, bias: bias.iter().zip(&scales).map(steps).collect(), scales })
    }

    /// The real weights that they stand for.
    pub fn real(&self) -> crate::Result<Tensor> {
        let scales = Tensor::from_slice(&self.scales, [self.scales.len(), 1])?;
        let rows = self.integers.cast(DType::F32).reshape((self.scales.len(), -1));
        Ok((rows * scales).reshape(self.integers.shape()?))
    }
}

fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, value| value.abs().max(peak))
}

/// The scale with which `weights` were once quantised, if they are still exactly its multiples. It is usual for the
/// greatest to be 127 steps. Otherwise, the coarsest scale that fits is the one.
fn lattice(weights: &[f32]) -> Option<f32> {
    let peak = Some(peak(weights)).filter(|&peak| peak > 0.0)?;
    let scales = [127].into_iter().chain(1..=128_u8).map(|steps| peak / f32::from(steps));
    let mut scales = scales.flat_map(|scale| [scale, scale.next_down(), scale.next_up()]);
    scales.find(|&scale| {
        weights.iter().all(|&weight| f32::from((weight / scale).round() as i8) * scale == weight)
    })
}

/// What to add to each bias when its filter is in int8, and when it is in int16. Rounding errors do not average to 0 over
/// the inputs that a filter really gets, and a later layer would see that as signal.
pub(super) struct Corrections(BTreeMap<Id, (Id, [Tensor; 2])>);

const INTEGERS: [Precision; 2] = [Precision::Int8, Precision::Int16];

impl Corrections {
    /// A filter is linear, so its mean error follows from its mean input.
    pub fn new(network: &Network, plan: &Plan, runs: &Runs<'_>) -> Result<Self> {
        let values = &network.graph.values;
        // The first filter that has each bias stands for the others. `readers` lists those by their inputs.
        let (mut firsts, mut readers) = (BTreeMap::new(), BTreeMap::<Id, Vec<Id>>::new());
        for (id, value) in
            values.iter().enumerate().filter(|&(id, _)| plan.precisions[id] != Precision::Float)
        {
            if let Some(Recovered::Filter(..)) = value.layer() {
                let first = *firsts.entry(value.inputs[2]).or_insert(id);
                if values[values[first].inputs[0]].count() == values[value.inputs[0]].count() {
                    readers.entry(value.inputs[0]).or_default().push(first);
                }
            }
        }
        // The number of inputs, and the sums of those as they are and as they are rounded.
        let (mut totals, mut state) =
            (BTreeMap::<Id, (usize, Tensor)>::new(), network.first_state.clone());
        runs.each("biases", |inputs| {
            network.watch(&mut state, inputs, |id, x| {
                for &filter in readers.get(&id).into_iter().flatten() {
                    let [narrow, wide] =
                        INTEGERS.map(|it| rounded(x, plan.encoding(network, id, it)));
                    let all = Tensor::stack(&[x, &narrow, &wide], 0).reshape([3, -1]);
                    let (count, total) =
                        totals.remove(&filter).unwrap_or((0, Tensor::new(0.0_f32)));
                    totals.insert(filter, (count + 1, all + total));
                }
                Ok(())
            })
        })?;
        let mut corrections = BTreeMap::new();
        for (id, (count, total)) in totals {
            let (value, input) = (&values[id], values[id].inputs[0]);
            let (Some(&Recovered::Filter(filter, _)), Some(weights)) =
                (value.layer(), network.constant(value.inputs[1]))
            else {
                continue;
            };
            let mean = |row: usize, weights: &Tensor| {
                let x = (total.index(row) / count).reshape(values[input].shape());
                let sums = sums(filter, &x, weights, value.shape())?;
                Ok::<_, crate::Error>(sums.reshape((-1, weights.shape()?[0])).mean(0))
            };
            let [narrow, wide] = [0, 1].map(|k| {
                let integers =
                    Rounded::new(network, id, plan.encoding(network, input, INTEGERS[k]))?;
                (mean(0, &weights)? - mean(1 + k, &integers.real()?)?).check()
            });
            corrections.insert(value.inputs[2], (id, [narrow?, wide?]));
        }
        Ok(Self(corrections))
    }

    /// `network` with the biases that suit `plan`.
    pub fn applied(&self, network: &Network, plan: &Plan) -> Network {
        let mut corrected = network.clone();
        for (&bias, (filter, corrections)) in &self.0 {
            let correction = INTEGERS.iter().position(|&it| it == plan.precisions[*filter]);
            if let Some((position, k)) = network.position(bias).zip(correction) {
                corrected.weights[position] = &network.weights[position] + &corrections[k];
            }
        }
        corrected
    }
}
