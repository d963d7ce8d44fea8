//! Functions of one element.

use super::prelude::*;
use crate::array::{Evaluated, Recorded};
use crate::typed::{floats, numbers, ordered};

/// Each row: the method, its primitive and kernel, the dtypes, and the rule with what it saves.
macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident: $name:ident, $dtypes:ident $(, $saves:ident |$g:ident, $saved:ident| $rule:expr)?;)*) => {
        $(
            impl Primitive for p::$name {
                fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                    $dtypes!(B, call.ty.dtype, T => call.unary::<T>(&const { kernels::UnaryKernel::of::<op::$name>() }))
                }
            }
            $(impl Rule for p::$name {
                fn saves(_: usize) -> Saves {
                    unary!(@saves $saves)
                }

                fn rule<B: Backend>(&self, $g: Array<B>, at: &Saved<B>) -> Array<B> {
                    let $saved = unary!(@restore $saves, at);
                    $rule
                }
            })?
        )*

        impl<B: Backend> Array<B> {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $method(&self) -> Self {
                unary!(@apply $($saves)?)(self, stringify!($method), &p::$name, unary!(@takes $dtypes))
            }
        )*}
    };
    (@saves input) => { Saves::input(0) };
    (@saves output) => { Saves::OUTPUT };
    (@saves nothing) => { Saves::NOTHING };
    (@restore input, $at:ident) => { $at.input(0) };
    (@restore output, $at:ident) => { $at.output() };
    (@restore nothing, $at:ident) => { $at };
    (@takes floats) => { Takes::Floats };
    (@takes numbers) => { Takes::Numbers };
    (@apply) => { Self::unary_constant };
    (@apply $saves:ident) => { Self::unary };
}

unary! {
    /// `-x`, as the operator gives it.
    negative: Neg, numbers, nothing |g, _at| -g;
    /// `|x|`. The gradient at 0 is 0.
    abs: Abs, numbers, input |g, x| g * x.sign();
    /// `x * x`.
    square: Square, numbers, input |g, x| g * x * 2;
    /// `max(x, 0)`. The gradient at 0 is 0.
    relu: Relu, numbers, output |g, y| g.gate(&y);
    /// The square root.
    sqrt: Sqrt, floats, output |g, y| g * 0.5 / y;
    /// `e^x`.
    exp: Exp, floats, output |g, y| g * y;
    /// `e^x - 1`, accurate near 0.
    expm1: Expm1, floats, input |g, x| g * x.exp();
    /// The natural logarithm.
    log: Log, floats, input |g, x| g / x;
    /// `log(1 + x)`, accurate near 0.
    log1p: Log1p, floats, input |g, x| g / (x + 1);
    /// The sine.
    sin: Sin, floats, input |g, x| g * x.cos();
    /// The cosine.
    cos: Cos, floats, input |g, x| g * -x.sin();
    /// The hyperbolic tangent.
    tanh: Tanh, floats, output |g, y| g * (1 - y.square());
    /// The error function.
    erf: Erf, floats, input |g, x| g * (-x.square()).exp() * core::f64::consts::FRAC_2_SQRT_PI;
    /// `1 / (1 + e^-x)`.
    sigmoid: Sigmoid, floats, output |g, y| g * (1 - &y) * y;
    /// The logarithm of the magnitude of the gamma function.
    lgamma: Lgamma, floats, input |g, x| g * x.digamma();
    /// -1, 0 or 1. NaN stays NaN. No gradient passes.
    sign: Sign, numbers;
    /// Rounds down. No gradient passes.
    floor: Floor, floats;
    /// Rounds up. No gradient passes.
    ceil: Ceil, floats;
    /// Rounds to the nearest whole number, and a half to the even one. No gradient passes.
    round: Round, floats;
}

impl Primitive for p::Cast {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let to = call.ty.dtype;
        ordered!(B, self.from, T => if to == DType::Bool {
            let zero = kernels::View::scalar(&(0 as T));
            call.run(|call| kernels::compare(op::NotEqual, call.view::<T>(0), zero, call.output::<u8>()))
        } else {
            numbers!(B, to, U => call.run(|call| kernels::cast(call.view::<T>(0), call.output::<U>())))
        })
    }
}

impl Rule for p::Cast {
    fn rule<B: Backend>(&self, g: Array<B>, _: &Saved<B>) -> Array<B> {
        g.cast(self.from)
    }
}

impl<B: Backend> Array<B> {
    /// Runs the public operation `name`, which is this elementwise primitive.
    #[track_caller]
    fn unary(&self, name: &'static str, primitive: &dyn Recorded<B>, takes: Takes) -> Self {
        self.op(name, |ty| {
            takes.check(ty.dtype)?;
            Ok(Self::evaluate_and_record(&[self], ty, primitive))
        })
    }

    /// As [`unary`](Self::unary), for one that passes no gradient.
    #[track_caller]
    fn unary_constant(
        &self,
        name: &'static str,
        primitive: &dyn Evaluated<B>,
        takes: Takes,
    ) -> Self {
        self.op(name, |ty| {
            takes.check(ty.dtype)?;
            Ok(Self::evaluate(&[self], ty, primitive))
        })
    }

    /// Converts each element as Rust's `as` does: a float rounds toward zero and saturates, and an
    /// integer wraps. Anything but 0 becomes `true`. Gradients pass only between floats.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Self {
        self.op("cast", |ty| {
            let (cast, output) = (p::Cast { from: ty.dtype }, Type::new(dtype, ty.shape));
            Ok(match dtype {
                _ if dtype == ty.dtype => self.clone(),
                _ if dtype.is_float() => Self::apply(cast, &[self], &output),
                _ => Self::apply_constant(cast, &[self], &output),
            })
        })
    }

    /// Runs a public operation that takes only floats.
    #[track_caller]
    #[inline(always)]
    pub(crate) fn float_op(&self, name: &'static str, body: impl FnOnce() -> Self) -> Self {
        self.op(name, |ty| Ok(Takes::Floats.check(ty.dtype).map(|()| body())?))
    }

    /// `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Self {
        self.float_op("reciprocal", || 1 / self)
    }

    /// `1 / sqrt(x)`.
    #[track_caller]
    pub fn rsqrt(&self) -> Self {
        self.float_op("rsqrt", || 1 / self.sqrt())
    }

    /// `x` to a whole power, by multiplication, so that every derivative is exact at 0. Integers
    /// wrap, and refuse a negative power.
    #[track_caller]
    pub fn powi(&self, power: i32) -> Self {
        self.op("powi", |ty| {
            (if power < 0 { Takes::Floats } else { Takes::Numbers }).check(ty.dtype)?;
            let base = if power < 0 { self.reciprocal() } else { self.clone() };
            let Some(top) = power.unsigned_abs().checked_ilog2() else {
                // The gate is always shut, so the gradient is 0, but `self` still counts as reached.
                return Ok(if ty.dtype.is_float() {
                    self.clone().gate(&self.zeros_like()) + 1
                } else {
                    self.full_like(1)
                });
            };
            let step = |product: Self, bit: u32| match power.unsigned_abs() >> bit & 1 {
                0 => product.square(),
                _ => product.square() * &base,
            };
            Ok((0..top).rev().fold(base.clone(), step))
        })
    }
}
