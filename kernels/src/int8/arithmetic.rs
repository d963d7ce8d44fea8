//! Sums, differences and products of two arrays.

use super::quantization::check_scale;
use super::{Activation, Multiplier, Output, Quantization, inner};
use crate::{Error, Result, View, map2};

/// The bits of precision that the operands of a sum gain before they are rescaled.
pub(super) const HEADROOM: u32 = 20;

/// The sum or the difference of two arrays.
///
/// ```
/// # use keepdim_kernels::View;
/// # use keepdim_kernels::int8::{Activation, Add, Quantization};
/// let (halves, ones) = (Quantization::new(0.5, 0), Quantization::new(1.0, 0));
/// let add = Add::prepare([halves, ones], ones, Activation::None)?;
/// let mut out = [0; 4];
/// add.run(&[2, 4, 6, 8], &[10, 20], &mut out)?;
/// assert_eq!(out, [11, 22, 13, 24]);
/// add.broadcast(View::new(&[2, 4], [2, 1])?, View::new(&[10, 20], [2])?, &mut out)?;
/// assert_eq!(out, [11, 21, 12, 22]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Add {
    zero_points: [i8; 2],
    operand_multipliers: [Multiplier; 2],
    is_difference: bool,
    multiplier: Multiplier,
    output: Output,
}

impl Add {
    /// Each operand, less its zero point and times 2^20, is scaled by its own multiplier. Their sum
    /// is then scaled by `multiplier`.
    pub const fn new(
        zero_points: [i8; 2],
        operand_multipliers: [Multiplier; 2],
        multiplier: Multiplier,
        output: Output,
    ) -> Self {
        Self { zero_points, operand_multipliers, is_difference: false, multiplier, output }
    }

    /// `a + b`.
    pub fn prepare(
        [a, b]: [Quantization; 2],
        output: Quantization,
        activation: Activation,
    ) -> Result<Self> {
        let scales = [check_scale(a.scale())?, check_scale(b.scale())?];
        let common = 2.0 * scales[0].max(scales[1]);
        let to_common = |operand: usize| Multiplier::from_real(scales[operand] / common);
        let real = common / (f64::from(1 << HEADROOM) * check_scale(output.scale())?);
        if real >= 1.0 {
            return Err(Error::argument("a sum's output scale is too small for its operands'"));
        }
        Ok(Self::new(
            [a.zero_point(), b.zero_point()],
            [to_common(0)?, to_common(1)?],
            Multiplier::from_real(real)?,
            Output::prepare(output, activation)?,
        ))
    }

    /// `a - b` in place of `a + b`.
    #[must_use]
    pub const fn difference(self) -> Self {
        Self { is_difference: true, ..self }
    }

    /// Whether the second operand is subtracted.
    pub const fn is_difference(&self) -> bool {
        self.is_difference
    }

    /// What takes each operand to a common scale.
    pub const fn operand_multipliers(&self) -> [Multiplier; 2] {
        self.operand_multipliers
    }

    /// The result for one pair.
    #[inline(always)]
    pub fn apply(&self, a: i8, b: i8) -> i8 {
        let a =
            self.operand_multipliers[0].apply((a as i32 - self.zero_points[0] as i32) << HEADROOM);
        let b =
            self.operand_multipliers[1].apply((b as i32 - self.zero_points[1] as i32) << HEADROOM);
        let total = if self.is_difference { a.wrapping_sub(b) } else { a.wrapping_add(b) };
        self.output.finish(self.multiplier.apply(total))
    }

    fn run_rows(&self, a: &[i8], b: &[i8], out: &mut [i8]) {
        #[cfg(vectors)]
        if let Some(isa) = super::vector::current() {
            return super::vector::add(isa, self, [a, b], out);
        }
        if !inner::add(self, a, b, out) {
            zip(a, b, out, *self, Self::apply);
        }
    }
}

/// A sum in which one operand needs no rounding, and whose other multipliers are small.
#[cfg(not(helium))]
pub(super) struct ExactSum<'a> {
    pub exact: &'a [i8],
    pub rounded: &'a [i8],
    /// Those of `exact` and of `rounded`.
    pub zero_points: [i8; 2],
    /// What one step of `exact` adds to the sum.
    pub unit: i32,
    /// That of `rounded`, unless it is exactly a half too.
    pub multiplier: Option<Multiplier>,
}

#[cfg(not(helium))]
impl Add {
    /// Preparation gives the operand with the larger scale a multiplier of a half, which rounds nothing. So
    /// this fits nearly every sum.
    #[inline(always)]
    pub(super) fn with_exact_operand<'a>(&self, a: &'a [i8], b: &'a [i8]) -> Option<ExactSum<'a>> {
        const HALF: Multiplier = Multiplier::new(1 << 30, 0);
        let ([mut to_exact, mut to_rounded], mut zero_points) =
            (self.operand_multipliers, self.zero_points);
        let (mut exact, mut rounded, mut unit) = (a, b, 1 << (HEADROOM - 1));
        if to_exact != HALF || self.is_difference {
            (to_exact, to_rounded, exact, rounded) = (to_rounded, to_exact, b, a);
            zero_points = [zero_points[1], zero_points[0]];
            unit = if self.is_difference { -unit } else { unit };
        }
        if to_exact != HALF
            || !(to_rounded == HALF || to_rounded.is_small())
            || !self.multiplier.is_small()
        {
            return None;
        }
        let multiplier = if to_rounded == HALF { None } else { Some(to_rounded) };
        Some(ExactSum { exact, rounded, zero_points, unit, multiplier })
    }
}

/// The product of two arrays. It runs as [`Add`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mul {
    zero_points: [i8; 2],
    multiplier: Multiplier,
    output: Output,
}

impl Mul {
    /// The product of the operands, less their zero points, is scaled by `multiplier`.
    pub const fn new(zero_points: [i8; 2], multiplier: Multiplier, output: Output) -> Self {
        Self { zero_points, multiplier, output }
    }

    /// `a * b`.
    pub fn prepare(
        [a, b]: [Quantization; 2],
        output: Quantization,
        activation: Activation,
    ) -> Result<Self> {
        b.check()?;
        let multiplier = Multiplier::of_product(a.scale(), b.scale(), output.scale())?;
        Ok(Self::new(
            [a.zero_point(), b.zero_point()],
            multiplier,
            Output::prepare(output, activation)?,
        ))
    }

    /// The result for one pair.
    #[inline(always)]
    pub fn apply(&self, a: i8, b: i8) -> i8 {
        let (a, b) = (a as i32 - self.zero_points[0] as i32, b as i32 - self.zero_points[1] as i32);
        self.output.finish(self.multiplier.apply(a * b))
    }

    fn run_rows(&self, a: &[i8], b: &[i8], out: &mut [i8]) {
        #[cfg(vectors)]
        if let Some(isa) = super::vector::current() {
            return super::vector::mul(isa, self, [a, b], out);
        }
        if !inner::mul(self, a, b, out) {
            zip(a, b, out, *self, Self::apply);
        }
    }
}

macro_rules! shared_methods {
    ($($operation:ty),*) => {$(
        impl $operation {
            /// The operands' zero points.
            pub const fn zero_points(&self) -> [i8; 2] {
                self.zero_points
            }

            /// What takes a result to the output's scale.
            pub const fn multiplier(&self) -> Multiplier {
                self.multiplier
            }

            /// The output's zero point and range.
            pub const fn output(&self) -> Output {
                self.output
            }

            /// Combines `a` and `b`. One is as long as `out`, and the other repeats to that
            /// length, which is how a scalar or a row of channels broadcasts.
            pub fn run(&self, a: &[i8], b: &[i8], out: &mut [i8]) -> Result {
                by_rows(a, b, out, |a, b, out| self.run_rows(a, b, out))
            }

            /// Combines views of any shapes that broadcast. This is slower than
            /// [`run`](Self::run), and links more code.
            pub fn broadcast(&self, a: View<'_, i8>, b: View<'_, i8>, out: &mut [i8]) -> Result {
                map2(a, b, out, |a, b| self.apply(a, b))
            }
        }
    )*};
}

shared_methods!(Add, Mul);

/// Calls `row` on pieces of equal length.
#[inline(always)]
fn by_rows(a: &[i8], b: &[i8], out: &mut [i8], row: impl Fn(&[i8], &[i8], &mut [i8])) -> Result {
    Error::check_length(a.len().max(b.len()), out.len())?;
    let period = a.len().min(b.len());
    if !out.len().is_multiple_of(period) {
        return Err(Error::argument("the shorter operand must repeat a whole number of times"));
    }
    // A short operand is repeated ahead, so that the rows are worth starting.
    let mut repeats = [0; 64];
    let (mut operands, shorter) = ([a, b], usize::from(b.len() < a.len()));
    if (1..out.len().min(repeats.len() / 2)).contains(&period) {
        let len = repeats.len() / period * period;
        repeats.iter_mut().zip(operands[shorter].iter().cycle()).for_each(|(to, &x)| *to = x);
        operands[shorter] = &repeats[..len];
    }
    let mut start = 0;
    while start < out.len() {
        let len = operands[shorter].len().min(out.len() - start);
        let piece = |k: usize| &operands[k][if k == shorter { 0 } else { start }..][..len];
        row(piece(0), piece(1), &mut out[start..][..len]);
        start += len;
    }
    Ok(())
}

/// `operation` comes by value, so that what it derives from its fields leaves the loop.
#[inline(always)]
fn zip<T>(a: &[i8], b: &[i8], out: &mut [i8], operation: T, apply: impl Fn(&T, i8, i8) -> i8) {
    let (a, b) = (&a[..out.len()], &b[..out.len()]);
    for k in 0..out.len() {
        out[k] = apply(&operation, a[k], b[k]);
    }
}
