//! Functions of two arrays, which broadcast.

use super::{Bounds, Integer, Term};
use crate::int8::{Multiplier, fixed};
use crate::{Error, Result};

/// How two operands broadcast. Each element of an operand serves some results in a row, and the
/// operand starts again when it runs out.
///
/// So for a result of `[rows, columns]`, an operand of `[columns]` has a stretch of 1, and one of
/// `[rows, 1]` has a stretch of `columns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stretch([usize; 2]);

impl Stretch {
    /// The number of results in a row that each element of the first operand serves, and of the second.
    pub const fn new(first: usize, second: usize) -> Self {
        Self([first, second])
    }

    #[inline(always)]
    fn zip<A: Copy, B: Copy, U>(
        &self,
        a: &[A],
        b: &[B],
        out: &mut [U],
        f: impl Fn(A, B) -> U,
    ) -> Result {
        let mut a = Walk::new(a, self.0[0], out.len())?;
        let mut b = Walk::new(b, self.0[1], out.len())?;
        out.iter_mut().for_each(|out| *out = f(a.next(), b.next()));
        Ok(())
    }
}

struct Walk<'a, T> {
    elements: &'a [T],
    stretch: usize,
    at: usize,
    /// How many more results the current element serves.
    left: usize,
}

impl<'a, T: Copy> Walk<'a, T> {
    fn new(elements: &'a [T], stretch: usize, results: usize) -> Result<Self> {
        // One element serves any number of results, and so a strip of them too.
        let each = if elements.len() == 1 { stretch.min(1) } else { stretch };
        if !results.is_multiple_of(elements.len().saturating_mul(each)) {
            return Err(Error::argument("an operand must repeat a whole number of times"));
        }
        Ok(Self { elements, stretch, at: 0, left: stretch })
    }

    #[inline(always)]
    fn next(&mut self) -> T {
        let element = self.elements[self.at];
        self.left -= 1;
        if self.left == 0 {
            self.left = self.stretch;
            self.at = if self.at + 1 == self.elements.len() { 0 } else { self.at + 1 };
        }
        element
    }
}

/// Each row: a function, and what it makes of its operands once their terms have brought them to one scale.
macro_rules! at_one_scale {
    ($($(#[$doc:meta])* $name:ident: |$a:ident, $b:ident| $result:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name<T: Integer>(stretch: &Stretch, terms: &[Term; 2], by: &Multiplier, bounds: &Bounds, a: &[T], b: &[T], out: &mut [T]) -> Result {
            stretch.zip(a, b, out, |a, b| {
                let ($a, $b) = (terms[0].of(a), terms[1].of(b));
                bounds.finish(by.apply($result))
            })
        }
    )*};
}

at_one_scale! {
    /// `a + b`. The terms bring the operands to one scale, and `by` brings the result to the output's.
    add: |a, b| a.wrapping_add(b);
    /// `a - b`, with the arguments of [`add`].
    subtract: |a, b| a.wrapping_sub(b);
    /// `(a - b)²`, with the arguments of [`add`].
    squared_difference: |a, b| a.wrapping_sub(b).wrapping_pow(2);
}

/// `a * b`. `by` brings the product of the operands, less their zero points, to the output's scale.
pub fn multiply<T: Integer>(
    stretch: &Stretch,
    zero_points: &[i32; 2],
    by: &Multiplier,
    bounds: &Bounds,
    a: &[T],
    b: &[T],
    out: &mut [T],
) -> Result {
    stretch.zip(a, b, out, |a, b| {
        let [a, b] = centre(zero_points, a, b);
        bounds.finish(by.apply(a.wrapping_mul(b)))
    })
}

/// `a / b`, with the arguments of [`multiply`]. A division by 0 gives the bound on the side of `a`.
pub fn divide(
    stretch: &Stretch,
    zero_points: &[i32; 2],
    by: &Multiplier,
    bounds: &Bounds,
    a: &[i8],
    b: &[i8],
    out: &mut [i8],
) -> Result {
    stretch.zip(a, b, out, |a, b| {
        let [a, b] = centre(zero_points, a, b);
        if a == 0 || b == 0 {
            return bounds.finish(a.signum() * i32::MAX);
        }
        let (a, b) = (a.wrapping_mul(b.signum()), b.unsigned_abs());
        // Both are normalised, so that the quotient keeps all its bits until the last shift.
        let (a_zeros, b_zeros) = ((a ^ (a >> 31)).leading_zeros() - 1, b.leading_zeros());
        let reciprocal = fixed::one_over_one_plus((b << b_zeros) as i32 & i32::MAX);
        let quotient = fixed::multiply(a << a_zeros, reciprocal);
        bounds.finish(by.shifted(b_zeros as i32 - 31 - a_zeros as i32).apply(quotient))
    })
}

/// `x` where that is not negative, and `slope * x` elsewhere. The first multiplier is for `x` alone,
/// and the second for the product.
pub fn prelu<T: Integer, S: Integer>(
    stretch: &Stretch,
    zero_points: &[i32; 2],
    by: &[Multiplier; 2],
    bounds: &Bounds,
    x: &[T],
    slope: &[S],
    out: &mut [T],
) -> Result {
    stretch.zip(x, slope, out, |x, slope| {
        let [x, slope] = centre(zero_points, x, slope);
        bounds.finish(if x >= 0 { by[0].apply(x) } else { by[1].apply(x.wrapping_mul(slope)) })
    })
}

#[inline(always)]
pub(super) fn centre(zero_points: &[i32; 2], a: impl Integer, b: impl Integer) -> [i32; 2] {
    [a.into().wrapping_sub(zero_points[0]), b.into().wrapping_sub(zero_points[1])]
}
