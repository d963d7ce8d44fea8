//! Functions of one input, each of which is a table of its 256 results.

use super::quantization::check_scale;
use super::{Multiplier, Output, Quantization, fixed};
use crate::{Error, Result};

/// Any function from `i8` to `i8`.
///
/// ```
/// # use keepdim_kernels::int8::{Quantization, Table};
/// let tanh = Table::tanh(Quantization::new(0.05, 0), Quantization::new(1.0 / 128.0, 0))?;
/// let mut x = [0, 20, -128];
/// tanh.run_in_place(&mut x);
/// assert_eq!(x, [0, 97, -128]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table([i8; 256]);

impl Table {
    /// The result for `x` is `entries[x as u8 as usize]`: they run from 0 to 127, and then from
    /// -128 to -1.
    pub const fn new(entries: [i8; 256]) -> Self {
        Self(entries)
    }

    /// The table of `f`.
    pub fn from_fn(mut f: impl FnMut(i8) -> i8) -> Self {
        Self(core::array::from_fn(|index| f(index as i8)))
    }

    /// What [`Table::new`] takes.
    pub const fn entries(&self) -> &[i8; 256] {
        &self.0
    }

    /// Writes the result for each element of `input`.
    pub fn run(&self, input: &[i8], out: &mut [i8]) -> Result {
        Error::check_length(input.len(), out.len())?;
        for k in 0..out.len() {
            out[k] = self.0[input[k] as u8 as usize];
        }
        Ok(())
    }

    /// Replaces each element by its result.
    pub fn run_in_place(&self, values: &mut [i8]) {
        for x in values {
            *x = self.0[*x as u8 as usize];
        }
    }

    /// The same real values in another quantisation.
    pub fn requantize(input: Quantization, output: Quantization) -> Result<Self> {
        Self::leaky_relu(input, output, 1.0)
    }

    /// `max(x, 0)`.
    pub fn relu(input: Quantization, output: Quantization) -> Result<Self> {
        Self::leaky_relu(input, output, 0.0)
    }

    /// `x` where that is positive, and `slope * x` elsewhere.
    pub fn leaky_relu(input: Quantization, output: Quantization, slope: f32) -> Result<Self> {
        let (from, to) = (check_scale(input.scale())?, check_scale(output.scale())?);
        let below = Multiplier::from_real(from * f64::from(slope.abs()) / to)?;
        let above = Multiplier::from_real(from / to)?;
        Ok(Self::from_fn(|x| {
            let steps = match input.centre(x) {
                x @ 0.. => above.apply(x),
                // TensorFlow Lite Micro negates after it rounds, which matters at a half.
                x if slope < 0.0 => below.apply(x).wrapping_neg(),
                x => below.apply(x),
            };
            Output::full(output.zero_point()).finish(steps)
        }))
    }

    /// `x` clamped to `0..=6`, in another quantisation, as TensorFlow Lite's reference kernel gives it.
    pub fn relu6_rescaled(input: Quantization, output: Quantization) -> Result<Self> {
        // That kernel divides the scales in `f32`.
        let ratio = check_scale(input.scale())? / check_scale(output.scale())?;
        let by = Multiplier::from_real(f64::from(ratio as f32))?;
        let bounds = Output::prepare(output, super::Activation::Relu6)?;
        Ok(Self::from_fn(|x| bounds.finish(by.apply(input.centre(x)))))
    }

    /// `x` clamped to `0..=6`, in the input's quantisation. This is what TensorFlow Lite Micro gives,
    /// whatever a model says of the output. See [`relu6_rescaled`](Self::relu6_rescaled).
    pub fn relu6(input: Quantization) -> Result<Self> {
        let bounds = Output::prepare(input, super::Activation::Relu6)?;
        Ok(Self::from_fn(|x| bounds.clamp(x.into())))
    }

    /// `1 / (1 + exp(-x))`. The output must have scale 1/256 and zero point -128.
    pub fn logistic(input: Quantization, output: Quantization) -> Result<Self> {
        if output != Quantization::new(1.0 / 256.0, -128) {
            return Err(Error::argument("logistic's output needs scale 1/256 and zero point -128"));
        }
        Self::sigmoid(input, output, |x| fixed::shift_right(fixed::logistic(x), 23))
    }

    /// The hyperbolic tangent. The output must have scale 1/128 and zero point 0.
    pub fn tanh(input: Quantization, output: Quantization) -> Result<Self> {
        if output != Quantization::new(1.0 / 128.0, 0) {
            return Err(Error::argument("tanh's output needs scale 1/128 and zero point 0"));
        }
        Self::sigmoid(input, output, |x| fixed::shift_right(fixed::tanh(x), 24))
    }

    /// `x * relu6(x + 3) / 6`, which is worked out in 16 bits. The input's scale must be less than
    /// 128 times the output's.
    pub fn hard_swish(input: Quantization, output: Quantization) -> Result<Self> {
        let fine_scale = check_scale(input.scale())? / 128.0;
        let to_output = Multiplier::from_real(fine_scale / check_scale(output.scale())?)?;
        let to_gate = Multiplier::from_real(fine_scale / (3.0 / 32768.0))?;
        if to_output.shift() > 0 {
            return Err(Error::argument("hard swish's output scale is too small for its input's"));
        }
        let times_mantissa = |x: i32, by: Multiplier| {
            (x * (by.mantissa().saturating_add(1 << 15) >> 16) + (1 << 14)) >> 15
        };
        let shift_left = |x: i32, bits: i32| (i64::from(x) << bits).clamp(-32768, 32767) as i32;
        Ok(Self::from_fn(|x| {
            let fine = input.centre(x) << 7;
            // `x / 3` clamped to `-1..1`. The last doubling comes after the product, so that only
            // it decides whether the result saturates.
            let gate = match to_gate.shift() {
                left @ 1.. => shift_left(times_mantissa(shift_left(fine, left - 1), to_gate), 1),
                right => fixed::shift_right(times_mantissa(fine, to_gate), right.unsigned_abs()),
            };
            let gated = ((gate + (1 << 15)) >> 1) * times_mantissa(fine, to_output) / (1 << 15);
            let steps = fixed::shift_right(gated, to_output.shift().unsigned_abs());
            Output::full(output.zero_point()).finish(steps)
        }))
    }

    /// `steps` of the input in Q4, saturated where the input is too large for that.
    fn sigmoid(input: Quantization, output: Quantization, steps: fn(i32) -> i32) -> Result<Self> {
        let scale = check_scale(input.scale())?;
        if scale >= 8.0 {
            // Not even one step fits, and then TensorFlow Lite Micro takes 0 to be negative.
            return Ok(Self::from_fn(|x| if input.centre(x) > 0 { i8::MAX } else { i8::MIN }));
        }
        let to_fixed = Multiplier::from_real(scale * f64::from(1 << 27))?;
        let radius = (15 << 27) >> to_fixed.shift().max(0);
        Ok(Self::from_fn(|x| match input.centre(x) {
            x if x <= -radius => i8::MIN,
            x if x >= radius => i8::MAX,
            x => Output::full(output.zero_point()).finish(steps(to_fixed.apply(x))),
        }))
    }
}
