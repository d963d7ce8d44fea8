//! The operations that kernels take as their first argument.
//!
//! Each is a type of its own, so a program links only the loops that it names. The traits are
//! sealed, and the items of their undocumented supertraits may change in any release.

use crate::math::{self, partial};
use crate::number::{Arithmetic, Float, Number};
use crate::simd::cache::{Hints, write_ahead};
use crate::simd::{FloatLanes, Lanes, Portable, Single, Two, dispatch, map_lanes};

/// An operation for [`unary`](crate::unary).
pub trait UnaryOp<T>: sealed::Unary<T> {}
impl<T, O: sealed::Unary<T>> UnaryOp<T> for O {}

/// An operation for [`binary`](crate::binary).
pub trait BinaryOp<T: Number>: sealed::Binary<T> {}
impl<T: Number, O: sealed::Binary<T>> BinaryOp<T> for O {}

/// An operation for [`compare`](crate::compare). Swap the operands for `>` and `>=`.
pub trait CompareOp: sealed::Compare {}
impl<O: sealed::Compare> CompareOp for O {}

/// An operation for [`reduce`](crate::reduce).
pub trait ReduceOp: sealed::Reduce {}
impl<O: sealed::Reduce> ReduceOp for O {}

/// [`Max`] or [`Min`]: which end [`arg_reduce`](crate::arg_reduce) and
/// [`arg_top_k`](crate::arg_top_k) look for.
pub trait Extreme: ReduceOp + sealed::Extreme {}
impl<O: ReduceOp + sealed::Extreme> Extreme for O {}

pub(crate) mod sealed {
    use super::*;

    pub trait Unary<T> {
        fn apply(x: T) -> T;
        fn run(x: &[T], out: &mut [T]);

        /// If it has time to spare between its loads, it asks for `hints` meanwhile.
        fn run_with(x: &[T], out: &mut [T], _: Hints) {
            Self::run(x, out);
        }
    }

    pub trait Binary<T: Number> {
        /// Its form on vectors, if it has one.
        const BASIC: Option<Basic> = None;

        fn apply(a: T, b: T) -> T;

        /// Fills `out` from slices that are at least as long.
        #[inline(always)]
        fn run(a: &[T], b: &[T], out: &mut [T]) {
            for k in 0..out.len().min(a.len()).min(b.len()) {
                out[k] = Self::apply(a[k], b[k]);
            }
        }

        /// Whether these are allowed as right operands.
        fn accepts(_: &[T]) -> bool {
            true
        }
    }

    /// The binary operations that take an instruction or two. They share one vector loop, since a
    /// branch for each few vectors costs less than compiling a loop for each.
    #[derive(Clone, Copy)]
    pub enum Basic {
        Add,
        Sub,
        Mul,
        Div,
        Maximum,
        Minimum,
        Gate,
    }

    impl Basic {
        #[inline(always)]
        pub fn lanes<V: Lanes>(self, a: V, b: V) -> V {
            let zero = a.splat(V::Scalar::NOUGHT);
            match self {
                Self::Add => a + b,
                Self::Sub => a - b,
                Self::Mul => a * b,
                Self::Div => a / b,
                Self::Maximum => Max::combine(a, b),
                Self::Minimum => Min::combine(a, b),
                Self::Gate => V::select(b.less_equal(zero), zero, a),
            }
        }
    }

    pub trait Compare {
        fn holds<T: PartialOrd>(a: T, b: T) -> bool;
    }

    pub trait Reduce {
        /// Whether this is a sum, whose rounding errors are worth carrying along.
        const ADDS: bool = false;
        const NEEDS_ELEMENTS: bool = false;

        fn identity<T: Number>() -> T;
        fn combine<V: Lanes>(a: V, b: V) -> V;
    }

    pub trait Extreme {
        const LARGEST: bool;

        /// Whether `x` replaces `best`, which came first. NaN beats every number.
        #[inline(always)]
        fn beats<T: Number>(x: T, best: T) -> bool {
            let better = if Self::LARGEST { x > best } else { x < best };
            better | (x.is_unordered() & !best.is_unordered())
        }
    }
}

macro_rules! declare {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name;
    };
}

/// Operations written on one number, which the compiler vectorises if it can.
macro_rules! scalar_unary {
    ($($(#[$doc:meta])* $name:ident: $bound:ident, $wide:expr, |$x:ident| $body:expr;)*) => {$(
        declare!($(#[$doc])* $name);
        impl<T: $bound> sealed::Unary<T> for $name {
            #[inline(always)]
            fn apply($x: T) -> T {
                $body
            }

            fn run(x: &[T], out: &mut [T]) {
                dispatch!(narrow if $wide, for (out, x) in out.chunks_mut(128).zip(x.chunks(128)) {
                    write_ahead(out);
                    for (out, &x) in out.iter_mut().zip(x) {
                        *out = Self::apply(x);
                    }
                })
            }
        }
    )*};
}
scalar_unary! {
    /// `-x`.
    Neg: Number, T::IS_FLOAT, |x| x.negated();
    /// `|x|`.
    Abs: Number, T::IS_FLOAT, |x| x.magnitude();
    /// -1, 0 or 1. NaN stays NaN.
    Sign: Number, T::IS_FLOAT, |x| {
        if x > T::NOUGHT { T::UNIT } else if x < T::NOUGHT { T::UNIT.negated() } else { x }
    };
    /// `x * x`.
    Square: Number, T::IS_FLOAT, |x| x.times(x);
    /// `max(x, 0)`. NaN stays NaN.
    Relu: Number, T::IS_FLOAT, |x| if x <= T::NOUGHT { T::NOUGHT } else { x };
    /// The logarithm of the magnitude of the gamma function.
    Lgamma: Float, false, |x| x.log_gamma();
}

/// Operations written on vectors of floats.
macro_rules! vector_unary {
    ($($(#[$doc:meta])* $name:ident: $function:path;)*) => {$(
        declare!($(#[$doc])* $name);
        impl<T: Float> sealed::Unary<T> for $name {
            fn apply(x: T) -> T {
                $function(x.spread_float(Portable)).first()
            }

            fn run(x: &[T], out: &mut [T]) {
                Self::run_with(x, out, Hints::ahead_of(x, out));
            }

            #[inline(never)]
            fn run_with(x: &[T], out: &mut [T], hints: Hints) {
                #[inline(always)]
                fn run<V: FloatLanes>(two: Two<V>, x: &[V::Scalar], out: &mut [V::Scalar], hints: Hints) {
                    // Four vectors at a time are a tenth faster than two. Only `f32` repays their longer build.
                    if const { V::LEN > 1 && size_of::<V::Scalar>() == 4 } {
                        map_lanes(Two::of(two), x, out, hints, #[inline(always)] |x| $function(x));
                    } else {
                        map_lanes(two, x, out, hints, #[inline(always)] |x| $function(x));
                    }
                }
                dispatch!(isa => run(Two::of(T::UNIT.spread_float(isa)), x, out, hints))
            }
        }
    )*};
}
vector_unary! {
    /// The square root.
    Sqrt: FloatLanes::sqrt;
    /// Rounds down.
    Floor: FloatLanes::floor;
    /// Rounds up.
    Ceil: FloatLanes::ceil;
    /// Rounds to the nearest whole number, and a half to the even one.
    Round: FloatLanes::round_ties_even;
    /// `e^x`, within 4 ulp of `libm`, as are all the functions below.
    Exp: math::exp;
    /// `e^x - 1`, accurate near 0.
    Expm1: math::expm1;
    /// The natural logarithm.
    Log: math::log;
    /// `log(1 + x)`, accurate near 0.
    Log1p: math::log1p;
    /// The hyperbolic tangent.
    Tanh: math::tanh;
    /// `1 / (1 + e^-x)`.
    Sigmoid: math::sigmoid;
    /// The error function.
    Erf: math::erf;
    /// `x` times the normal distribution function. That function's error is an ulp or two of 1.
    #[doc(hidden)]
    Gelu: math::gelu;
    /// The derivative of [`Gelu`].
    #[doc(hidden)]
    GeluSlope: math::gelu_slope;
}

/// Operations that have a [`partial`] form on vectors, and `libm`'s for the rest.
macro_rules! partial_unary {
    ($($(#[$doc:meta])* $name:ident: $function:path, $exact:ident;)*) => {$(
        declare!($(#[$doc])* $name);
        impl<T: Float> sealed::Unary<T> for $name {
            #[inline(always)]
            fn apply(x: T) -> T {
                x.$exact()
            }

            #[inline(never)]
            fn run(x: &[T], out: &mut [T]) {
                if dispatch!(isa => partial::attempt(T::UNIT.spread_float(isa), [x; 2], out, #[inline(always)] |x, _| $function(x))) {
                    partial::complete([x; 2], out, |x, _| x.$exact());
                }
            }
        }
    )*};
}
partial_unary! {
    /// The sine, within 4 ulp of `libm`.
    Sin: partial::sin, sine;
    /// The cosine, likewise.
    Cos: partial::cos, cosine;
}

macro_rules! basic {
    ($($(#[$doc:meta])* $name:ident: $bound:ident $(, $accepts:item)?;)*) => {$(
        declare!($(#[$doc])* $name);
        impl<T: $bound> sealed::Binary<T> for $name {
            const BASIC: Option<sealed::Basic> = Some(sealed::Basic::$name);

            #[inline(always)]
            fn apply(a: T, b: T) -> T {
                sealed::Basic::$name.lanes(Single(a), Single(b)).0
            }

            $($accepts)?
        }
    )*};
}
basic! {
    /// `a + b`.
    Add: Number;
    /// `a - b`.
    Sub: Number;
    /// `a * b`.
    Mul: Number;
    /// `a / b`. Integers round toward zero, and a zero divisor is an error for them.
    Div: Number, fn accepts(divisors: &[T]) -> bool { T::IS_FLOAT || !divisors.contains(&T::NOUGHT) };
    /// The greater of the two. NaN wins.
    Maximum: Number;
    /// The lesser of the two. NaN wins.
    Minimum: Number;
    /// 0 where `b <= 0`, and `a` elsewhere: the gradient `a` on its way back through [`Relu`].
    Gate: Float;
}

/// Operations that call `libm`, where they have no [`partial`] form on vectors or that leaves a case out.
macro_rules! scalar_binary {
    ($($(#[$doc:meta])* $name:ident: $method:ident $(, $function:path)?;)*) => {$(
        declare!($(#[$doc])* $name);
        impl<T: Float> sealed::Binary<T> for $name {
            #[inline(always)]
            fn apply(a: T, b: T) -> T {
                a.$method(b)
            }

            $(fn run(a: &[T], b: &[T], out: &mut [T]) {
                if dispatch!(isa => partial::attempt(T::UNIT.spread_float(isa), [a, b], out, #[inline(always)] |a, b| $function(a, b))) {
                    partial::complete([a, b], out, Self::apply);
                }
            })?
        }
    )*};
}
scalar_binary! {
    /// `a` to the power `b`, within 4 ulp of `libm`.
    Pow: power, partial::pow;
    /// The angle of the point `(b, a)`, likewise.
    Atan2: angle, partial::atan2;
    /// What is left of `a` after a whole number of `b`. It has the sign of `b`.
    Remainder: modulo;
}

macro_rules! compare {
    ($($(#[$doc:meta])* $name:ident: $operator:tt;)*) => {$(
        declare!($(#[$doc])* $name);
        impl sealed::Compare for $name {
            #[inline(always)]
            fn holds<T: PartialOrd>(a: T, b: T) -> bool {
                a $operator b
            }
        }
    )*};
}
compare! {
    /// `a == b`.
    Equal: ==;
    /// `a != b`.
    NotEqual: !=;
    /// `a < b`.
    Less: <;
    /// `a <= b`.
    LessEqual: <=;
}

macro_rules! reduce {
    ($($(#[$doc:meta])* $name:ident: $identity:ident, $($flag:ident,)? |$a:ident, $b:ident| $body:expr;)*) => {$(
        declare!($(#[$doc])* $name);
        impl sealed::Reduce for $name {
            $(const $flag: bool = true;)?

            #[inline(always)]
            fn identity<T: Number>() -> T {
                <T as Arithmetic>::$identity
            }

            #[inline(always)]
            fn combine<V: Lanes>($a: V, $b: V) -> V {
                $body
            }
        }
    )*};
}
reduce! {
    /// The sum. Its error does not grow with the number of terms, along any axis.
    Sum: NOUGHT, ADDS, |a, b| a + b;
    /// The product.
    Product: UNIT, |a, b| a * b;
    /// The greatest element. NaN wins, and an empty axis is an error.
    Max: LOWEST, NEEDS_ELEMENTS, |a, b| V::select(a.less(b) | b.is_nan(), b, a);
    /// The least element. NaN wins, and an empty axis is an error.
    Min: HIGHEST, NEEDS_ELEMENTS, |a, b| V::select(b.less(a) | b.is_nan(), b, a);
}

impl sealed::Extreme for Max {
    const LARGEST: bool = true;
}

impl sealed::Extreme for Min {
    const LARGEST: bool = false;
}
