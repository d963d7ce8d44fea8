//! Estimates how much noise each rounding adds to the outputs.
//!
//! To first order, a rounding error `e` in some array moves the outputs by `J e`, where `J` is their Jacobian. For random
//! signs `v`, the mean of `(v · J e)²` is the noise that this adds. One backward pass gives `v · J e` for every rounding at
//! once, so the cost does not grow with the square of the depth. These estimates only rank the roundings. Whether a
//! model is good enough is measured on its integers.

use super::Precision::{self, Float, Int8, Int16};
use super::Result;
use super::evaluate::rounded;
use super::network::Network;
use super::plan::Plan;
use super::role::Role;
use super::runs::Runs;
use super::weights::Rounded;
use crate::ir::{Id, Recovered};
use crate::{DType, Rng, Tensor, grad};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// What is rounded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    /// The activations of a class.
    Class(Id),
    /// The weights or other constants of a layer.
    Constants(Id),
}

/// A source of noise.
struct Rounding {
    /// The values whose least precision it has.
    members: Vec<Id>,
    /// What it adds to the outputs in int8 and in int16, over their signal.
    noise: [f64; 2],
    /// Weights are int8 under int16 activations too.
    is_of_weights: bool,
}

pub(super) struct Sensitivities(Vec<Rounding>);

/// A step up in precision for some values.
pub(super) struct Raise {
    pub values: Vec<Id>,
    pub precision: Precision,
    /// Roughly the instructions that it adds.
    pub cost: f64,
}

impl Sensitivities {
    /// `judged` lists the values that count, each with its mean sum of squares.
    pub fn new(
        network: &Network,
        plan: &Plan,
        runs: &Runs<'_>,
        judged: &[(Id, f64)],
    ) -> Result<Self> {
        let (numbers, mut roundings) = roundings(network, plan);
        let (mut state, mut rng, mut errors) =
            (network.first_state.clone(), Rng::new(0), HashMap::new());
        runs.each("sensitivities", |inputs| {
            let mut outcome = Ok(());
            // Each rounding's errors are added with a gain of 0, whose gradient is what is wanted.
            let projection = |gains: &Tensor| {
                let perturbed = |y: Tensor, subject, errors: &[Tensor; 2]| {
                    let gain = |k: usize| gains.index((numbers[&subject], k));
                    y + &errors[0] * gain(0) + &errors[1] * gain(1)
                };
                let errors_of = |id: Id, y: &Tensor| {
                    [Int8, Int16].map(|it| rounded(y, plan.encoding(network, id, it)) - y.detach())
                };
                let mut before = |reader: Id, id: Id, constant: Tensor| {
                    let (subject, value) = (
                        Subject::Constants(network.groups.layers[reader]),
                        &network.graph.values[reader],
                    );
                    if !rounds_constant(network, plan, reader, id) {
                        return Ok(constant);
                    }
                    let errors = match errors.entry(id) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(place) if network.position(id).is_some() => {
                            let integers = Rounded::new(
                                network,
                                reader,
                                plan.encoding(network, value.inputs[0], Int8),
                            )?;
                            let error = integers.real()? - &constant;
                            place.insert([error.clone(), error])
                        }
                        Entry::Vacant(place) => place.insert(errors_of(id, &constant)),
                    };
                    Ok(perturbed(constant, subject, errors))
                };
                let mut total = Tensor::new(0.0_f32);
                let mut after = |id: Id, mut y: Tensor| {
                    let subject = Subject::Class(network.groups.classes[id]);
                    if rounds_result(network, plan, id) && numbers.contains_key(&subject) {
                        y = perturbed(y.clone(), subject, &errors_of(id, &y));
                    }
                    if let Some(&(_, power @ 1e-30..)) = judged.iter().find(|it| it.0 == id) {
                        let signs =
                            Tensor::integers(y.shape()?, 0..2, &mut rng).cast(DType::F32) * 2 - 1;
                        total = &total + (&y * signs).sum(..) / power.sqrt();
                    }
                    Ok(y)
                };
                outcome = network.run(&mut state, inputs, &mut before, &mut after).map(drop);
                total
            };
            let slopes = grad(projection, &Tensor::zeros([roundings.len(), 2], DType::F32));
            state.iter_mut().for_each(|array| *array = array.detach());
            let (slopes, noises) = (
                outcome.and(slopes.to_vec::<f32>())?,
                roundings.iter_mut().flat_map(|it| &mut it.noise),
            );
            // A slope is NaN where a function has no derivative, as a square root has none at 0.
            for (noise, slope) in noises.zip(slopes).filter(|(_, slope)| !slope.is_nan()) {
                *noise += f64::from(slope.abs().min(1e6)).powi(2) / runs.len() as f64;
            }
            Ok(())
        })?;
        Ok(Self(roundings))
    }

    /// Raises precisions in `plan` until its estimated noise has fallen to this `share` of what it is. It gives the steps
    /// that it took.
    pub fn reduce_noise(&self, network: &Network, plan: &mut Plan, share: f64) -> Vec<Raise> {
        let total = |plan: &Plan| self.0.iter().map(|rounding| rounding.noise(plan)).sum::<f64>();
        let (goal, mut raises) = (share * total(plan), Vec::new());
        loop {
            let open = self
                .0
                .iter()
                .filter_map(|it| Some((it, it.noise(plan), it.step_up(network, plan)?)));
            let loudest = open.clone().map(|(_, noise, _)| noise).fold(0.0, f64::max);
            // Of those that matter most, take the one that gains the most for its cost.
            let worth = |(_, noise, (_, cost)): &(_, f64, (_, f64))| noise / cost;
            let best = open
                .filter(|it| it.1 >= loudest / 4.0)
                .max_by(|a, b| worth(a).total_cmp(&worth(b)));
            let Some((rounding, _, (precision, cost))) = best else { break };
            plan.need(network, &rounding.members, precision);
            plan.settle(network);
            raises.push(Raise { values: rounding.members.clone(), precision, cost });
            if total(plan) <= goal {
                break;
            }
        }
        raises
    }
}

impl Rounding {
    fn precision(&self, plan: &Plan) -> Precision {
        self.members.iter().map(|&id| plan.precisions[id]).min().unwrap_or(Float)
    }

    /// It is never quite 0 for integers, since a derivative misses the noise that flips a comparison.
    fn noise(&self, plan: &Plan) -> f64 {
        match self.precision(plan) {
            Int8 => self.noise[0] + 1e-12,
            Int16 => self.noise[1] + 1e-14,
            _ => 0.0,
        }
    }

    /// The next precision, and roughly the instructions that it would add. `None` if a pinned layer is in the way.
    fn step_up(&self, network: &Network, plan: &Plan) -> Option<(Precision, f64)> {
        let now = Some(self.precision(plan)).filter(|&now| now != Float)?;
        let next = if now == Int8 && !self.is_of_weights { Int16 } else { Float };
        let mut cost = 1.0;
        for &id in self.members.iter().filter(|&&id| plan.precisions[id] < next) {
            plan.is_free(network, id).then_some(())?;
            let value = &network.graph.values[id];
            let operand = |k: usize| &network.graph.values[value.inputs[k]];
            let each = match (network.groups.traits[id].role, value.layer()) {
                (Role::Product, Some(_)) => 4 * operand(1).count() / operand(1).shape()[0],
                (Role::Product, None) => 4 * operand(0).shape().last()?,
                _ => 0,
            };
            cost += value.count() as f64 * (each + 10) as f64;
        }
        Some((next, cost))
    }
}

/// Whether computing `id` in integers adds an error of its own.
fn rounds_result(network: &Network, plan: &Plan, id: Id) -> bool {
    let is_average =
        matches!(network.graph.values[id].layer(), Some(Recovered::Pool { is_max: false, .. }));
    network.is_activation(id)
        && (network.groups.traits[id].role != Role::Move || is_average)
        && plan.given(id).is_none()
}

/// Whether `reader` rounds its input `id` to an encoding of its own. A bias has so many steps that it does not count.
fn rounds_constant(network: &Network, plan: &Plan, reader: Id, id: Id) -> bool {
    let (values, role) = (&network.graph.values, network.groups.traits[reader].role);
    matches!(role, Role::Product | Role::Arithmetic)
        && plan.precisions[reader] != Float
        && network.groups.traits[id].role == Role::Constant
        && values[reader].inputs[..2].contains(&id)
}

/// The roundings of `plan`, with no noise yet, and the position of each.
fn roundings(network: &Network, plan: &Plan) -> (HashMap<Subject, usize>, Vec<Rounding>) {
    let (mut numbers, mut roundings, groups) =
        (HashMap::new(), Vec::<Rounding>::new(), &network.groups);
    for (id, value) in network.graph.values.iter().enumerate() {
        if plan.precisions[id] == Float || !network.is_activation(id) {
            continue;
        }
        let classes =
            network.activations(id).chain([id]).map(|it| Subject::Class(groups.classes[it]));
        let has_constant =
            value.inputs.iter().any(|&input| rounds_constant(network, plan, id, input));
        for subject in classes.chain(has_constant.then_some(Subject::Constants(groups.layers[id])))
        {
            let number = *numbers.entry(subject).or_insert(roundings.len());
            if number == roundings.len() {
                let is_of_weights = matches!(
                    (subject, value.layer()),
                    (Subject::Constants(_), Some(Recovered::Filter(..)))
                );
                roundings.push(Rounding { members: Vec::new(), noise: [0.0; 2], is_of_weights });
            }
            roundings[number].members.push(id);
        }
    }
    (numbers, roundings)
}
