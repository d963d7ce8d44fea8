//! LSTMs and SVDFs.

use super::filters::{Bank, product_multiplier};
use super::functions::term;
use super::{Kernel, Placed};
use crate::DType;
use crate::ir::layer::{Recurrent, Weights};
use keepdim_kernels::int8::{Multiplier, Output};
use keepdim_kernels::{Error, Result};

/// The scale of a gate before its activation, and after it.
const GATE_SCALE: f32 = 1.0 / 4096.0;
const OPEN_SCALE: f32 = 1.0 / 32768.0;

/// For filters whose sums are requantised by a kernel of `quantized`, which ignores this.
const UNUSED: Output = Output::new(0, i8::MIN, i8::MAX);

pub(super) fn recurrent(placed: &Placed<'_>, which: &Recurrent) -> Result<Kernel> {
    let ((from, to), bounds) = (placed.ends(), || placed.bounds());
    Ok(match *which {
        Recurrent::Lstm { ref weights, clip } => lstm(placed, weights, clip)?,
        Recurrent::FloatLstm { clip } => {
            let units = placed.result.size(-1)?;
            function!(lstm(units, clip;), [f32, f32, f32] => f32)
        }
        Recurrent::Features(ref weights) => {
            let (depth, by) = (
                weights.shape[1],
                Multiplier::of_product(from.scale(), weights.scales[0], to.scale())?,
            );
            let weight = &|filter, k| weights.values[filter * depth + k];
            let bank = Bank { weight, depth, bias: &weights.bias, multipliers: vec![by] };
            let (filters, bounds) = (bank.pack(from, UNUSED)?, bounds()?);
            activations!(to.dtype, T => function!(quantized::dense(; filters, bounds), [i8] => T))
        }
        Recurrent::FilterMemory { rank } => {
            let by =
                Multiplier::of_product(from.scale(), placed.layer.inputs[1].scale(), to.scale())?;
            let (term, bounds) = (term(from, 0, by), bounds()?);
            activations!(from.dtype, T => function!(quantized::filter_memory(rank; term, bounds), [T, T, i32] => i8))
        }
    })
}

/// The inputs are the sequence, the hidden values and the cells.
fn lstm(placed: &Placed<'_>, weights: &[[Weights; 4]; 2], clip: f32) -> Result<Kernel> {
    let encodings = &placed.layer.inputs;
    let (hidden_scale, cell_scale) = (encodings[1].scale(), encodings[2].scale());
    let times_gate = |operand, result| Multiplier::of_product(OPEN_SCALE, operand, result);
    let multipliers = [
        times_gate(cell_scale, cell_scale)?,
        times_gate(OPEN_SCALE, cell_scale)?,
        times_gate(OPEN_SCALE, hidden_scale)?,
    ];
    let most = (f64::from(clip) / f64::from(cell_scale)) as i16;
    let clip = if clip.is_finite() { [-most, most] } else { [i16::MIN, i16::MAX] };
    // The cell's `tanh` takes its scale to be the nearest power of two.
    let (factor, shift) = match cell_scale.log2().round() as i32 + 12 {
        doublings @ 0..=14 => (3_i32 << doublings, 0),
        halvings @ -31..0 => (3, halvings.unsigned_abs()),
        _ => return Err(Error::Argument("an LSTM's cell needs a scale from 2^-43 to 4")),
    };
    let (gain, hidden) = (built!(quantized::Gain(factor, shift)), placed.bounds()?);
    let cell = built!(quantized::Cell(multipliers, clip, gain, hidden));

    /// Gives `finish` the four gates of one side, interleaved.
    fn interleave<T>(
        gates: &[Weights; 4],
        scale: f32,
        finish: impl Fn(Bank<'_>) -> Result<T>,
    ) -> Result<T> {
        let (units, depth) = (gates[0].shape[0], gates[0].shape[1]);
        let each = gates.iter().map(|gate| product_multiplier(scale, gate.scales[0], GATE_SCALE));
        let multipliers = each.collect::<Result<Vec<_>>>()?.repeat(units);
        let bias = &Vec::from_iter((0..4 * units).map(|filter| gates[filter % 4].bias[filter / 4]));
        finish(Bank {
            weight: &|filter, k| gates[filter % 4].values[filter / 4 * depth + k],
            depth,
            bias,
            multipliers,
        })
    }
    Ok(if placed.layer.output.dtype == DType::I8 {
        let side = |k: usize| {
            interleave(&weights[k], encodings[k].scale(), |bank| bank.pack(encodings[k], UNUSED))
        };
        let filters = [side(0)?, side(1)?];
        function!(quantized::lstm(; filters, cell), [i8, i8, i16] => i8)
    } else {
        let side = |k: usize| {
            interleave(&weights[k], encodings[k].scale(), |bank| Ok(bank.block(1, |bias| bias)))
        };
        let weights = [side(0)?, side(1)?];
        function!(quantized::lstm_wide(; weights, cell), [i16, i16, i16] => i16)
    })
}
