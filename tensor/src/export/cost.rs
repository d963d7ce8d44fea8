//! Estimates of time, in instructions of a Cortex-M4, by which plans are compared.
//!
//! No plan computes anything twice. So plans differ only in how often each kernel sets out, in the bytes that they
//! move, and in the scratch that layers get.

use super::program::{Instruction, Work};
use crate::DType;
use crate::ir::layer::{Combine, Float, Operation};
use keepdim_autodiff::backend::Op;

/// What an instruction costs in each turn of its loop, even if it has no rows to compute.
pub(super) const TURN: u64 = 20;

/// The number of windows that an int8 convolution takes at a time. Any that are left over are slower.
const TILE: u64 = 5;

/// The time to move `bytes` within the arena.
pub(super) fn of_move(bytes: usize) -> u64 {
    100 + bytes as u64 * if bytes.is_multiple_of(8) { 2 } else { 8 } / 5
}

pub(super) struct Cost {
    /// The time to compute the whole result, apart from setting out.
    pub work: u64,
    /// The time to set out, which each strip spends again.
    call: u64,
    /// The number of windows, if the kernel takes them in tiles.
    tiled: Option<u64>,
    /// Amounts of scratch in words, from the fastest to the least, each with the time that it loses.
    pub scratch: Vec<(usize, u64)>,
}

impl Cost {
    pub fn of(instruction: &Instruction) -> Self {
        let count = |array: &super::program::Array| array.layout.shape().count() as u64;
        let results = count(&instruction.output);
        let elements = instruction.inputs.iter().map(count).fold(results, u64::max);
        let plain = |work, call| Self { work, call, tiled: None, scratch: vec![(0, 0)] };
        let is_int8 = instruction.output.dtype == DType::I8;
        let kernel = match &instruction.work {
            Work::Layer(kernel) => kernel,
            Work::Loop(scan) => {
                let each = scan.body.instructions.iter().map(|it| Self::of(it).work);
                let work = each.fold(0, u64::saturating_add).saturating_mul(scan.steps as u64);
                return Self { scratch: vec![(scan.body.words, 0)], ..plain(work, 0) };
            }
            Work::Copy | Work::Op(Op::Concat { .. }) if is_int8 => return plain(results, 500),
            Work::Op(Op::Matmul { .. } | Op::Convolve { .. }) => {
                let depth = elements_of_a_sum(instruction) as u64;
                return plain(results * depth * 2, 2500);
            }
            Work::Op(Op::Fft { length, .. }) => {
                return plain(results * 8 * u64::from(length.max(&2).ilog2()), 500);
            }
            _ => return plain(elements * 8, 500 + 500 * instruction.inputs.len() as u64),
        };
        let operation = instruction.layer.as_ref().map(|layer| &layer.operation);
        let taps = instruction.geometry().map(|it| it.taps().iter().product::<usize>() as u64);
        let slowness = match instruction.output.dtype {
            DType::I8 => 1,
            DType::F32 => 2,
            _ => 6,
        };
        let mut cost = match (operation.and_then(filters), taps) {
            (Some([count, depth]), Some(taps)) if depth > taps || !is_depthwise(instruction) => {
                let work = results * (depth * 3 / 4 + 12) * slowness;
                Self { tiled: is_int8.then_some(results / count), ..plain(work, 1000) }
            }
            (Some([count, _]), Some(taps)) => {
                plain(results * (2 * taps + 10) * slowness, 900 + count * (3 * taps + 15))
            }
            (Some([_, depth]), None) => plain(results * depth * 3 / 2 * slowness, 500),
            (None, Some(taps)) => plain(results * (2 * taps + 8), 700),
            (None, None) => plain(elements * 16, 400),
        };
        if let Some(scratch) = kernel.scratch {
            let [least, fastest] = [scratch.least(), scratch.fastest()].map(|it| it.div_ceil(8));
            // A depthwise layer takes fewer channels at a time, and a convolution fewer tiles while it has room for one.
            let depth = operation.and_then(filters).map_or(0, |[_, depth]| depth as usize);
            let gradual = if cost.tiled.is_some() { least.max(2 * depth + 4) } else { least };
            let part = |parts: u64| {
                let words = (fastest + 2 * least).div_ceil(parts as usize);
                (gradual <= words && words < fastest).then_some((words, cost.work * parts / 20))
            };
            let slowest = (least < fastest).then_some((least, cost.work * 3 / 2));
            cost.scratch =
                [Some((fastest, 0)), part(2), part(4), slowest].into_iter().flatten().collect();
        }
        cost
    }

    /// The time beyond its share of the work that one call takes, to compute `some` of `rows`.
    pub fn of_strip(&self, some: usize, rows: usize) -> u64 {
        let left_over = self.tiled.map_or(0, |windows| {
            let own = windows * some as u64 / rows as u64;
            // All but one window of a tile are computed as a tile that overlaps the last.
            let halves = if own > TILE && own % TILE == TILE - 1 { 2 } else { own % TILE * 3 };
            self.work / windows * halves / 2
        });
        if some == 0 { 0 } else { self.call + left_over }
    }

    /// The fastest amount of scratch within `room`, or else the least.
    pub fn scratch_within(&self, room: usize) -> (usize, u64) {
        let fitting = self.scratch.iter().find(|&&(words, _)| words <= room);
        fitting.or(self.scratch.last()).copied().unwrap_or_default()
    }
}

/// The number of a layer's filters, and of the weights in each.
fn filters(operation: &Operation) -> Option<[u64; 2]> {
    let (count, weights) = match operation {
        Operation::Convolve(_, weights)
        | Operation::ConvolveDepthwise(_, weights)
        | Operation::FullyConnected(weights) => (weights.bias.len(), weights.values.len()),
        Operation::Float(Float { combine: Combine::Filters(filters), .. }) => {
            (filters.bias.len(), filters.weights.len())
        }
        _ => return None,
    };
    Some([count as u64, weights.checked_div(count)? as u64])
}

/// Whether each filter of a layer, which has one weight for each tap, sees one of several channels.
fn is_depthwise(instruction: &Instruction) -> bool {
    instruction.geometry().is_some_and(|geometry| geometry.input()[3] > 1)
}

/// The products in each result of a `Matmul` or a `Convolve`.
fn elements_of_a_sum(instruction: &Instruction) -> usize {
    let second = instruction.inputs[1].layout.shape();
    match instruction.work {
        Work::Op(Op::Matmul { transposes, .. }) => {
            second.size(if transposes[1] { -1 } else { -2 }).unwrap_or(1)
        }
        _ => second.iter().skip(1).product(),
    }
}
