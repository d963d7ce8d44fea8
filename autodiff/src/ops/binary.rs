//! Arithmetic on two elements.

use super::prelude::*;
use crate::typed::{floats, numbers, ordered};

const LEFT: Saves = Saves::input(0);
const RIGHT: Saves = Saves::input(1);
const BOTH: Saves = LEFT.and(RIGHT);
const OUTPUT: Saves = Saves::OUTPUT;
const NOTHING: Saves = Saves::NOTHING;

/// Each row: the primitive and kernel, the dtypes, and for each input what its rule saves and the rule.
macro_rules! binary {
    ($($name:ident, $dtypes:ident, |$g:ident, $at:ident| [$saves_a:expr => $wrt_a:expr, $saves_b:expr => $wrt_b:expr $(,)?] $(, identity for $identities:tt)?;)*) => {$(
        impl Primitive for p::$name {
            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                $dtypes!(B, call.ty.dtype, T => call.binary::<T>(&const { kernels::BinaryKernel::of::<op::$name>() }))
            }
        }

        impl Rule for p::$name {
            fn saves(wrt: usize) -> Saves {
                if wrt == 0 { $saves_a } else { $saves_b }
            }

            $(fn is_identity(wrt: usize) -> bool {
                $identities.contains(&wrt)
            })?

            fn rule<B: Backend>(&self, $g: Array<B>, $at: &Saved<B>) -> Array<B> {
                if $at.wrt() == 0 { $wrt_a } else { $wrt_b }
            }
        }
    )*};
}

// Multiplying by -1 writes over a temporary, where negating would copy it.
binary! {
    Add, numbers, |g, at| [NOTHING => g, NOTHING => g], identity for [0, 1];
    Sub, numbers, |g, at| [NOTHING => g, NOTHING => g * -1], identity for [0];
    Mul, numbers, |g, at| [RIGHT => g * at.input(1), LEFT => g * at.input(0)];
    Div, numbers, |g, at| [RIGHT => g / at.input(1), RIGHT.and(OUTPUT) => g * at.output() / at.input(1) * -1];
    Remainder, floats, |g, at| [
        NOTHING => g,
        BOTH.and(OUTPUT) => g * ((at.output() - at.input(0)) / at.input(1)).round(),
    ], identity for [0];
    Pow, floats, |g, at| [
        BOTH => g * power_slope(&at.input(0), &at.input(1)),
        BOTH.and(OUTPUT) => g * at.output() * power_log(&at.input(0), &at.input(1)),
    ];
    Atan2, floats, |g, at| [
        BOTH => g * angle_slope(&at.input(1), &at.input(0)),
        BOTH => g * -angle_slope(&at.input(0), &at.input(1)),
    ];
    Maximum, ordered, |g, at| [
        BOTH => unless_less(g, &at.input(0), &at.input(1)),
        BOTH => unless_less(g, &at.input(1), &at.input(0)),
    ];
    Minimum, ordered, |g, at| [
        BOTH => unless_less(g, &at.input(1), &at.input(0)),
        BOTH => unless_less(g, &at.input(0), &at.input(1)),
    ];
    // The second input is always a constant.
    Gate, floats, |g, at| [RIGHT => g.gate(&at.input(1)), NOTHING => at.missing()];
}

/// `y x^(y - 1)`. Only the point `0^0` is guarded: guarding the line `y = 0` would lose the mixed
/// second derivative along it.
fn power_slope<B: Backend>(x: &Array<B>, y: &Array<B>) -> Array<B> {
    y * x.eq(0).logical_and(y.eq(0)).select(1, x).pow(y - 1)
}

/// `log(x)`, or 0 where `x^y` is flat in `y`.
fn power_log<B: Backend>(x: &Array<B>, y: &Array<B>) -> Array<B> {
    x.eq(0).logical_and(y.ge(0)).select(1, x).log()
}

/// `a / (a² + b²)`, or 0 at the origin and at infinity. Both are first scaled to at most 1, so that their
/// squares neither overflow nor vanish.
fn angle_slope<B: Backend>(a: &Array<B>, b: &Array<B>) -> Array<B> {
    let unit = a.detach().abs().maximum(b.detach().abs());
    let is_flat = unit.eq(f64::INFINITY).select(0, &unit).eq(0);
    let [a, b, unit] = [a, b, &unit].map(|x| is_flat.select(1, x));
    let (a, b) = (a / &unit, b / &unit);
    is_flat.select(0, &a / (a.square() + b.square()) / unit)
}

/// None of `g` where `a < b`, half of it at a tie, and all of it elsewhere.
fn unless_less<B: Backend>(g: Array<B>, a: &Array<B>, b: &Array<B>) -> Array<B> {
    a.lt(b).select(0, a.eq(b).select(&g * 0.5, &g))
}

impl<B: Backend> Array<B> {
    /// `self` where `open` is above 0, and 0 elsewhere, even in place of an infinity.
    #[track_caller]
    pub(crate) fn gate(self, open: &Self) -> Self {
        self.binary(Caller::of("relu"), &p::Gate, open.detach().into(), Takes::Floats)
    }

    /// `self` to the power `exponent`, for floats. See also [`powi`](Self::powi).
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("pow"), &p::Pow, exponent.into(), Takes::Floats)
    }

    /// What is left after a whole number of `divisor`s, as the operator `%` gives it. It has the divisor's sign, as in
    /// NumPy and PyTorch, and unlike Rust's numbers. An integer divisor of 0 is an error.
    #[track_caller]
    pub fn remainder(&self, divisor: impl Operand<B>) -> Self {
        self.clone().pairwise(
            Caller::of("remainder"),
            divisor.into(),
            Takes::Numbers,
            &|a, b, ty| {
                let (a, b) = (&*a, &*b);
                if ty.dtype.is_float() {
                    return Self::apply(p::Remainder, &[a, b], ty);
                }
                let rest = a - a / b * b;
                (rest.ne(0) & rest.lt(0).ne(b.lt(0))).select(&rest + b, &rest)
            },
        )
    }

    /// The angle of the point whose height is `self`. At the origin, the gradient is 0.
    #[track_caller]
    pub fn atan2(&self, x: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("atan2"), &p::Atan2, x.into(), Takes::Floats)
    }

    /// The greater of each pair. NaN wins, and a tie splits the gradient evenly.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("maximum"), &p::Maximum, other.into(), Takes::Any)
    }

    /// The lesser of each pair. NaN wins, and a tie splits the gradient evenly.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("minimum"), &p::Minimum, other.into(), Takes::Any)
    }
}
