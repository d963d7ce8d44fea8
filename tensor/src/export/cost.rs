//! Estimates of time, in instructions of a Cortex-M4, by which plans are compared.
//!
//! No plan computes anything twice. So plans differ only in how often each kernel sets out, in the bytes that they
//! move, and in the scratch that layers get. The numbers are fitted to `cargo xtask board --layers`.

use super::program::{Array, Instruction, Work};
use crate::DType;
use crate::ir::layer::{Combine, Float, Operation};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::{Geometry, Scratch};

/// What an instruction costs in each turn of its loop, even if it has no rows to compute.
pub(super) const TURN: u64 = 20;

/// The time to move `bytes` within the arena.
pub(super) fn of_move(bytes: usize) -> u64 {
    let tail = if bytes.is_multiple_of(4) { bytes % 32 } else { bytes };
    80 + (bytes as u64 - tail as u64) / 2 + 6 * tail as u64
}

pub(super) struct Cost {
    /// The time to compute the whole result, apart from setting out.
    pub work: u64,
    /// What it loses in any number of strips, since the compiler no longer knows its sizes.
    pub unspecialized: u64,
    /// The time to set out, which each strip spends again.
    call: u64,
    tiles: Option<Tiles>,
    /// Amounts of scratch in words, from the fastest to the least, each with the time that it loses.
    pub scratch: Vec<(usize, u64)>,
}

/// A convolution takes its windows a tile at a time, and is slower on those that are left over.
#[derive(Clone, Copy)]
struct Tiles {
    windows: u64,
    /// The columns at the sides of the image that are tiled apart from the rest.
    borders: u64,
    /// For each number of windows that is less than a tile, what they lose, in quarters of the work of one.
    losses: &'static [u64],
}

impl Cost {
    pub fn of(instruction: &Instruction) -> Self {
        let Instruction { work, inputs, output, .. } = instruction;
        let (results, last_shape) = (count(output), || inputs[inputs.len() - 1].layout.shape());
        let product = |depth: usize| Self::plain(results * depth as u64 * 2, 2500);
        match work {
            Work::Layer(kernel) => Self::of_layer(instruction, kernel.scratch),
            Work::Loop(scan) => {
                let each = scan.body.instructions.iter().map(|it| Self::of(it).work);
                let work = each.fold(0, u64::saturating_add).saturating_mul(scan.steps as u64);
                Self { scratch: vec![(scan.body.words, 0)], ..Self::plain(work, 0) }
            }
            Work::Copy | Work::Op(Op::Concat { .. }) if output.dtype == DType::I8 => {
                Self::plain(results, 500)
            }
            Work::Op(Op::Matmul { transposes, .. }) => {
                product(last_shape().size(if transposes[1] { -1 } else { -2 }).unwrap_or(1))
            }
            Work::Op(Op::Convolve { .. }) => product(last_shape().iter().skip(1).product()),
            Work::Op(Op::Fft { length, .. }) => {
                Self::plain(results * 6 * u64::from(length.max(&2).ilog2()), 500)
            }
            _ => {
                let elements = inputs.iter().map(count).fold(results, u64::max);
                Self::plain(elements * 12, 700 + 700 * inputs.len() as u64)
            }
        }
    }

    fn plain(work: u64, call: u64) -> Self {
        Self { work, unspecialized: 0, call, tiles: None, scratch: vec![(0, 0)] }
    }

    fn of_layer(instruction: &Instruction, scratch: Option<Scratch>) -> Self {
        let Instruction { inputs, output, layer, .. } = instruction;
        let (results, geometry) = (count(output), instruction.geometry());
        let taps = |geometry: &Geometry| {
            geometry.taps().map(|it| it.min(1 << 12) as u64).iter().product::<u64>()
        };
        let slowness = match output.dtype {
            DType::I8 => 1,
            DType::F32 => 2,
            _ => 6,
        };
        let filters = layer.as_ref().and_then(|layer| filters(&layer.operation));
        let mut cost = match (filters, &geometry) {
            // Each filter sees one of several channels, and its weights are staged at each call.
            (Some([count, depth]), Some(it)) if depth == taps(it) && it.input()[3] > 1 => {
                let work = results * (2 * depth + 10) * slowness;
                let unspecialized = if output.dtype == DType::I16 { work / 12 } else { 0 };
                Self { unspecialized, ..Self::plain(work, 900 + count * (3 * depth + 15)) }
            }
            (Some([count, depth]), Some(it)) => Self {
                tiles: Tiles::of(it, output.dtype, results / count),
                ..Self::plain(results * (depth * 3 / 4 + 12) * slowness, 1000 * slowness.min(2))
            },
            (Some([_, depth]), None) => Self::plain(results * depth * 3 / 2 * slowness, 500),
            (None, Some(it)) => Self::plain(results * (2 * taps(it) + 8), 700),
            (None, None) => Self::plain(inputs.iter().map(count).fold(results, u64::max) * 16, 400),
        };
        if let Some(scratch) = scratch {
            cost.scratch = cost.amounts(scratch, filters.map_or(0, |[_, depth]| depth as usize));
        }
        cost
    }

    /// With less than its fastest scratch, a depthwise layer takes fewer channels at a time. A convolution with `depth`
    /// weights in a filter takes fewer tiles, and is far slower once it has no room for one.
    fn amounts(&self, scratch: Scratch, depth: usize) -> Vec<(usize, u64)> {
        let [least, fastest] = [scratch.least(), scratch.fastest()].map(|it| it.div_ceil(8));
        let gradual = if self.tiles.is_some() { least.max(2 * depth + 4) } else { least + 1 };
        let part = |parts: u64| {
            let words = (fastest + 2 * least).div_ceil(parts as usize);
            (gradual <= words && words < fastest).then_some((words, self.work * parts / 20))
        };
        let slowest = (least < fastest).then_some((least, self.work * 3 / 2));
        [Some((fastest, 0)), part(2), part(4), slowest].into_iter().flatten().collect()
    }

    /// The time beyond its share of the work that one call takes, to compute `some` of `rows`.
    pub fn of_strip(&self, some: usize, rows: usize) -> u64 {
        let left_over = self.tiles.map_or(0, |Tiles { windows, borders, losses }| {
            let (own, tall) = (windows * some as u64 / rows as u64, some as u64);
            let loss = |windows: u64| losses[(windows % losses.len() as u64) as usize];
            let quarters = loss(own.saturating_sub(borders * tall)) + borders * loss(tall);
            self.work / windows.max(1) * quarters / 4
        });
        if some == 0 { 0 } else { self.call + left_over }
    }

    /// The words of the fastest scratch within `room`, or else of the least.
    pub fn scratch_within(&self, room: usize) -> usize {
        let fitting = self.scratch.iter().find(|&&(words, _)| words <= room);
        fitting.or(self.scratch.last()).map_or(0, |&(words, _)| words)
    }
}

impl Tiles {
    fn of(geometry: &Geometry, dtype: DType, windows: u64) -> Option<Self> {
        let [batch, height, width, _] = geometry.input();
        let is_wider = geometry.outputs()[1].saturating_mul(geometry.stride()[1]) >= width;
        let has_sides = batch == 1 && height > 1 && geometry.taps()[1] > 1 && is_wider;
        match dtype {
            // Four windows are computed as a tile that overlaps the one before.
            DType::I8 => Some(Self { windows, borders: 0, losses: &[0, 6, 12, 18, 4] }),
            DType::F32 => {
                Some(Self { windows, borders: 2 * u64::from(has_sides), losses: &[0, 3, 6, 9] })
            }
            _ => None,
        }
    }
}

fn count(array: &Array) -> u64 {
    array.layout.shape().count() as u64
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
