//! Softmax in fixed point.

use super::quantization::check_scale;
use super::{Multiplier, Output, Quantization, fixed};
use crate::{Error, Result};

/// Softmax along the last axis. Its output has scale 1/256 and zero point -128.
///
/// ```
/// # use keepdim_kernels::int8::{Quantization, Softmax};
/// let shares = Quantization::new(1.0 / 256.0, -128);
/// let mut out = [0; 3];
/// Softmax::prepare(Quantization::new(0.1, 0), shares, 1.0)?.run(&[5, 5, -100], 3, &mut out)?;
/// assert_eq!(out, [0, 0, -128]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    multiplier: Multiplier,
}

impl Softmax {
    /// `multiplier` takes a difference of inputs to an exponent in steps of 2^-26.
    pub const fn new(multiplier: Multiplier) -> Self {
        Self { multiplier }
    }

    /// The softmax of `beta * x`.
    pub fn prepare(input: Quantization, output: Quantization, beta: f32) -> Result<Self> {
        if output != Quantization::new(1.0 / 256.0, -128) {
            return Err(Error::argument("softmax's output needs scale 1/256 and zero point -128"));
        }
        let real = f64::from(beta) * check_scale(input.scale())? * f64::from(1 << 26);
        if real > 1.0 {
            // From this cap on, everything but the greatest input comes out as 0.
            return Multiplier::from_real(real.min(f64::from((1 << 30) - 1))).map(Self::new);
        }
        Err(Error::argument("softmax's beta times its input's scale must exceed 2^-26"))
    }

    /// What [`Softmax::new`] takes.
    pub const fn multiplier(&self) -> Multiplier {
        self.multiplier
    }

    /// Normalises each row of `size` elements.
    ///
    /// Where a row is so long and flat that no share exceeds 1/512, all are 0. TensorFlow Lite
    /// Micro aborts there.
    pub fn run(&self, input: &[i8], size: usize, out: &mut [i8]) -> Result {
        Error::check_length(input.len(), out.len())?;
        if size == 0 || !input.len().is_multiple_of(size) {
            return Err(Error::argument("softmax's input must be whole rows"));
        }
        self.check()?;
        for (row, out) in input.chunks_exact(size).zip(out.chunks_exact_mut(size)) {
            let (greatest, total) = self.total(row);
            let zeros = total.leading_zeros();
            let reciprocal = fixed::one_over_one_plus((total << zeros) & i32::MAX);
            for (out, &x) in out.iter_mut().zip(row) {
                let share = fixed::multiply(reciprocal, self.exp(x, greatest));
                // From a total of 512 on, every share rounds to 0.
                let steps = if zeros < 4 { 0 } else { fixed::shift_right(share, 35 - zeros) };
                *out = Output::full(i8::MIN).finish(steps);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn check(&self) -> Result {
        if self.multiplier.mantissa() < 0 || self.multiplier.shift() < 0 {
            return Err(Error::argument("softmax's multiplier needs no negative part"));
        }
        Ok(())
    }

    /// The greatest element of `row`, and the total of its weights. That is Q12, and at least 1.
    #[inline(always)]
    pub(crate) fn total(&self, row: &[i8]) -> (i8, i32) {
        let greatest = row.iter().fold(i8::MIN, |greatest, &x| greatest.max(x));
        let add =
            |total: i32, &x| total.saturating_add(fixed::shift_right(self.exp(x, greatest), 12));
        (greatest, row.iter().fold(0, add))
    }

    /// How far below the greatest an element may be, and still have a weight.
    #[inline(always)]
    pub(crate) fn widest_gap(&self) -> i32 {
        (31 << 26) >> self.multiplier.shift()
    }

    /// The weight of `x` in Q0.
    pub(crate) fn exp(&self, x: i8, greatest: i8) -> i32 {
        let gap = i32::from(greatest) - i32::from(x);
        if gap > self.widest_gap() { 0 } else { fixed::exp(self.multiplier.apply(-gap), 5) }
    }
}
