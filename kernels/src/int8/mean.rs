//! The mean along an axis, with a change of scale.

use super::pool::{Cells, check_count};
use super::quantization::check_scale;
use super::{Multiplier, Output, Quantization};
use crate::{Error, Result};
use core::num::NonZeroU32;

/// The mean along one axis, or along several that are adjacent.
///
/// For axes that are apart, bring them together with [`copy`](crate::copy) first: the order of the
/// terms does not change the result.
///
/// ```
/// # use keepdim_kernels::int8::{Mean, Quantization};
/// let (x, y) = (Quantization::new(1.0, 0), Quantization::new(0.5, 0));
/// let mut out = [0; 2];
/// Mean::prepare(x, y, 3)?.run(&[1, 10, 2, 20, 3, 60], 2, &mut out)?;
/// assert_eq!(out, [4, 60]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mean {
    count: usize,
    input_zero_point: i8,
    multiplier: Multiplier,
    output: Output,
}

impl Mean {
    /// `multiplier` takes a sum of `count` inputs, less their zero points, to the output's scale.
    pub const fn new(
        count: usize,
        input_zero_point: i8,
        multiplier: Multiplier,
        output: Output,
    ) -> Self {
        Self { count, input_zero_point, multiplier, output }
    }

    /// The mean of `count` elements at a time.
    pub fn prepare(input: Quantization, output: Quantization, count: usize) -> Result<Self> {
        check_count(count)?;
        let ratio =
            Multiplier::from_real(check_scale(input.scale())? / check_scale(output.scale())?)?;
        let multiplier = ratio.over(NonZeroU32::MIN.saturating_add(count as u32 - 1));
        Ok(Self::new(count, input.zero_point(), multiplier, Output::full(output.zero_point())))
    }

    /// The number of elements in each mean.
    pub const fn count(&self) -> usize {
        self.count
    }

    /// The input's zero point.
    pub const fn input_zero_point(&self) -> i8 {
        self.input_zero_point
    }

    /// The factor of each sum.
    pub const fn multiplier(&self) -> Multiplier {
        self.multiplier
    }

    /// The output's zero point and range.
    pub const fn output(&self) -> Output {
        self.output
    }

    /// Reduces `[outer, count, inner]` to `[outer, inner]`.
    pub fn run(&self, input: &[i8], inner: usize, out: &mut [i8]) -> Result {
        check_count(self.count)?;
        Error::check_length(out.len().saturating_mul(self.count), input.len())?;
        if inner == 0 || !out.len().is_multiple_of(inner) {
            return Err(Error::argument("a mean's output must be whole rows"));
        }
        let offset = -i32::from(self.input_zero_point) * self.count as i32;
        let finish = |sum: i32| self.output.finish(self.multiplier.apply(sum + offset));
        for (row, out) in out.chunks_exact_mut(inner).enumerate() {
            let input = &input[row * self.count * inner..][..self.count * inner];
            if let [out] = out {
                *out = finish(input.iter().fold(0, |sum, &x| sum + x as i32));
            } else {
                let cells =
                    Cells { input, rows: 1, row_step: 0, columns: self.count, column_step: inner };
                cells.finish_totals(out, finish);
            }
        }
        Ok(())
    }
}
