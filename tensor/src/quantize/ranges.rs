//! Calibration: the range of each class of values, and the part of it that int8 should span.

use super::evaluate::{function, span};
use super::network::Network;
use super::role::Role;
use super::runs::Runs;
use super::{Precision, Result};
use crate::Tensor;
use crate::ir::layer::Encoding;
use crate::ir::{Id, Recovered};
use keepdim_kernels::quantized::Scaling;
use std::collections::BTreeMap;

const BINS: usize = 2048;

/// Int16 has bits to spare, so it spans this many times the greatest value seen.
const HEADROOM: f32 = 2.0;

/// How many times an error of clipping counts. The largest values tend to be the ones that decide a result.
const CLIP_PENALTY: f64 = 4.0;

/// A score below this is taken to be a mask.
const MASKED: f32 = -1e3;

#[derive(Clone, Copy)]
pub(super) struct Range {
    /// The least and the greatest value seen.
    whole: [f32; 2],
    /// Beyond these ends, no reader can tell values apart. They are infinite if some reader always can.
    pub useful: [f32; 2],
    /// The ends for int8.
    clipped: [f32; 2],
}

impl Range {
    /// `None` unless both ends are finite.
    pub fn new(ends: [f32; 2]) -> Option<Self> {
        (ends[1] - ends[0] < f32::MAX / 4.0 && ends[0] <= ends[1]).then_some(Self {
            whole: ends,
            useful: [f32::NEG_INFINITY, f32::INFINITY],
            clipped: ends,
        })
    }

    pub fn of_constant(x: &Tensor) -> Option<Self> {
        Self::new([x.min(..).item().ok()?, x.max(..).item().ok()?])
    }

    pub fn of_encoding(encoding: Encoding) -> Option<Self> {
        Self::new(span(encoding))
    }

    pub fn encoding(&self, precision: Precision) -> Encoding {
        // An array that is always 0 may have any scale.
        let usable = |scale: f32| if scale > 1e-30 { scale } else { 1.0 / 256.0 };
        let scaling = match precision {
            Precision::Int8 => {
                let [low, high] = [self.clipped[0].min(0.0), self.clipped[1].max(0.0)];
                let scale = usable((high - low) / 255.0);
                Scaling::new(scale, -128 - (low / scale).round() as i32)
            }
            Precision::Int16 => {
                Scaling::new(usable(HEADROOM * self.whole[1].max(-self.whole[0]) / 32767.0), 0)
            }
            _ => Scaling::new(1.0, 0),
        };
        Encoding { dtype: precision.dtype(), scaling }
    }
}

/// The values of a class within the part of its range that matters. Each bin has a count and a sum.
pub(super) struct Histogram {
    range: Range,
    bins: Vec<(f64, f64)>,
}

impl Histogram {
    fn add(&mut self, values: &[f32]) {
        let ([low, high], count) = (self.range.clipped, self.bins.len());
        let density = count as f32 / (high - low);
        for value in values.iter().map(|value| value.clamp(low, high)) {
            let bin = &mut self.bins[(((value - low) * density) as usize).min(count - 1)];
            *bin = (bin.0 + 1.0, bin.1 + f64::from(value));
        }
    }

    /// The squared error of int8 between `ends`.
    fn error(&self, ends: [f32; 2]) -> f64 {
        let encoding = Range { clipped: ends, ..self.range }.encoding(Precision::Int8);
        let ([low, high], scale) = (span(encoding).map(f64::from), f64::from(encoding.scale()));
        let each = self.bins.iter().filter(|bin| bin.0 > 0.0).map(|&(count, sum)| {
            let (mean, kept) = (sum / count, (sum / count).clamp(low, high));
            count
                * (((kept / scale).round() * scale - kept).powi(2)
                    + CLIP_PENALTY * (mean - kept).powi(2))
        });
        each.sum()
    }

    /// The range with the least error, as far as moving one end at a time finds it.
    pub fn range(&self) -> Range {
        let (widest, mut ends) = (self.range.clipped, self.range.clipped);
        for end in [1, 0, 1].into_iter().filter(|_| !self.bins.is_empty()) {
            let choices = (0..96).map(|k| {
                ends[end] = widest[end] * 0.97_f32.powi(k);
                (self.error(ends), ends)
            });
            ends = choices.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(widest, |best| best.1);
        }
        Range { clipped: ends, ..self.range }
    }
}

/// The extremes of an output. It has so few values that other inputs will often go beyond those of the samples.
#[derive(Default)]
struct Tails {
    /// For each array: its least value negated, and its greatest.
    peaks: [Vec<f32>; 2],
    /// The number of values.
    count: usize,
}

impl Tails {
    /// A tail's length is estimated from this many of the highest peaks.
    const PEAKS: usize = 6;

    fn add(&mut self, values: &[f32]) {
        for (peaks, sign) in self.peaks.iter_mut().zip([-1.0, 1.0]) {
            peaks.push(values.iter().fold(0.0, |peak, value| (sign * value).max(peak)));
        }
        self.count += values.len();
    }

    /// The `ends` that were seen, with the margins that give new inputs the least squared error.
    ///
    /// Take a tail to be exponential, with the mean `length`. On as many new samples, a margin `m` leaves clipping a squared
    /// error of `2 length² exp(-m / length)`. It is best where that falls as fast as the error of rounding rises.
    fn widened(&self, ends: [f32; 2]) -> [f32; 2] {
        let width = ends[1] - ends[0];
        let rise = self.count as f32 * width / (6.0 * 255.0 * 255.0);
        let [below, above] = self.peaks.clone().map(|mut peaks| {
            peaks.sort_by(|a, b| b.total_cmp(a));
            let Some(floor) = peaks.get(Self::PEAKS).filter(|_| peaks.len() > 3 * Self::PEAKS)
            else {
                return 0.0;
            };
            let length = peaks[..Self::PEAKS].iter().map(|peak| peak - floor).sum::<f32>()
                / Self::PEAKS as f32;
            if 2.0 * length > rise {
                (length * (2.0 * length / rise).ln()).min(width / 4.0)
            } else {
                0.0
            }
        });
        [ends[0] - below, ends[1] + above]
    }
}

/// The histogram of each class, at the position of its first value. A class has none if it is not all finite.
pub(super) fn observe(network: &Network, runs: &Runs<'_>) -> Result<Vec<Option<Histogram>>> {
    let (classes, count) = (&network.groups.classes, network.graph.values.len());
    let role = |id: Id| network.groups.traits[id].role;
    let each_source = |stage, see: &mut dyn FnMut(Id, &[f32])| {
        let mut state = network.first_state.clone();
        runs.each(stage, |inputs| {
            network.watch(&mut state, inputs, |id, y| {
                if network.is_activation(id) && role(id) != Role::Move {
                    see(classes[id], &y.to_vec()?);
                }
                Ok(())
            })
        })
    };
    let mut ends = vec![[0.0_f32; 2]; count];
    let mut widen = |class: Id, values: &[f32]| {
        let include = |[low, high]: [f32; 2], &x: &f32| {
            [low.min(x), if x.is_nan() { f32::INFINITY } else { high.max(x) }]
        };
        ends[class] = values.iter().fold(ends[class], include);
    };
    let mut tails =
        BTreeMap::from_iter(network.results().iter().map(|&id| (classes[id], Tails::default())));
    each_source("ranges", &mut |class, values| {
        widen(class, values);
        tails.get_mut(&class).into_iter().for_each(|tails| tails.add(values));
    })?;
    // The calibration samples may have missed part of a table, or of a border.
    let mut is_whole = vec![false; count];
    for (id, value) in
        network.graph.values.iter().enumerate().filter(|&(id, _)| network.is_activation(id))
    {
        let moves = role(id) == Role::Move || matches!(value.layer(), Some(Recovered::Take(_)));
        let constants = value
            .inputs
            .iter()
            .filter(|_| moves)
            .filter_map(|&input| network.constant(input)?.to_vec().ok());
        for values in constants {
            is_whole[classes[id]] |= values.iter().any(|&value| value != 0.0);
            widen(classes[id], &values);
        }
    }
    // A finite mask leaves integers no steps for the scores, and so stays in floats as an infinite one does.
    for value in &network.graph.values {
        if let Some(Recovered::Softmax { beta }) = value.layer() {
            let low = &mut ends[classes[value.inputs[0]]][0];
            if *low * beta < MASKED {
                *low = f32::NEG_INFINITY;
            }
        }
    }
    network.results().iter().for_each(|&output| is_whole[classes[output]] = true);

    let useful = useful_ends(network, &ends);
    let mut histograms = Vec::from_iter((0..count).map(|id| {
        let range =
            Range::new(ends[id]).filter(|_| classes[id] == id && network.is_activation(id))?;
        let is_clipped = !is_whole[id] && useful[id][0] < useful[id][1];
        let end =
            |k: usize| if useful[id][k] == ends[id][k] { range.useful[k] } else { useful[id][k] };
        Some(match is_clipped {
            true => Histogram {
                range: Range { useful: [end(0), end(1)], clipped: useful[id], ..range },
                bins: vec![(0.0, 0.0); BINS],
            },
            false => {
                let clipped = tails.get(&id).map_or(range.whole, |it| it.widened(range.whole));
                Histogram { range: Range { clipped, ..range }, bins: Vec::new() }
            }
        })
    }));
    each_source("histograms", &mut |class, values| {
        histograms[class].iter_mut().filter(|it| !it.bins.is_empty()).for_each(|it| it.add(values));
    })?;
    Ok(histograms)
}

/// For each class, the part between its `ends` that makes a difference to some reader. A sigmoid or a hard swish is flat
/// beyond some point, and so its input needs no steps there.
fn useful_ends(network: &Network, ends: &[[f32; 2]]) -> Vec<[f32; 2]> {
    const POINTS: usize = 1024;
    let (groups, mut useful) = (&network.groups, vec![[0.0_f32; 2]; ends.len()]);
    for (id, value) in network.graph.values.iter().enumerate() {
        let is_average = matches!(value.layer(), Some(Recovered::Pool { is_max: false, .. }));
        let is_reader = groups.traits[id].role != Role::Move || is_average;
        for class in
            network.activations(id).filter(|_| is_reader).map(|input| groups.classes[input])
        {
            let [low, high] = ends[class];
            let sloping = || {
                let Recovered::Function { formula, .. } = value.layer()? else { return None };
                let point = |k: usize| low + (high - low) * (k as f32 / POINTS as f32);
                let y = function(formula, &Tensor::from_fn([POINTS + 1], point)).ok()?;
                let [least, most] = Range::of_constant(&y)?.whole;
                let y = y.to_vec::<f32>().ok()?;
                let differs =
                    |end: f32| move |y: &f32| (y - end).abs() > (most - least) / POINTS as f32;
                Some(
                    [
                        y.iter().position(differs(y[0]))? - 1,
                        y.iter().rposition(differs(y[POINTS]))? + 1,
                    ]
                    .map(point),
                )
            };
            let [from, to] = sloping().unwrap_or([low, high]);
            useful[class] = [useful[class][0].min(from), useful[class][1].max(to)];
        }
    }
    useful
}
