//! Elementwise arithmetic, comparisons, logic and casts.

use super::prelude::*;
use std::f64::consts::LN_2;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Abs", 6, 1..=1, |_| map(Tensor::abs)),
    entry("Acos", 7, 1..=1, |_| map(Tensor::acos)),
    entry("Acosh", 9, 1..=1, |_| map(acosh)),
    entry("Asin", 7, 1..=1, |_| map(Tensor::asin)),
    entry("Asinh", 9, 1..=1, |_| map(asinh)),
    entry("Atan", 7, 1..=1, |_| map(Tensor::atan)),
    entry("Atanh", 9, 1..=1, |_| map(|x| (x.log1p() - (-x).log1p()) / 2)),
    entry("Ceil", 6, 1..=1, |_| map(Tensor::ceil)),
    entry("Cos", 7, 1..=1, |_| map(Tensor::cos)),
    entry("Cosh", 9, 1..=1, |_| map(Tensor::cosh)),
    entry("Erf", 9, 1..=1, |_| map(Tensor::erf)),
    entry("Exp", 6, 1..=1, |_| map(Tensor::exp)),
    entry("Expm1", 29, 1..=1, |_| map(Tensor::expm1)),
    entry("Floor", 6, 1..=1, |_| map(Tensor::floor)),
    entry("Log", 6, 1..=1, |_| map(Tensor::log)),
    entry("Log1p", 29, 1..=1, |_| map(Tensor::log1p)),
    entry("Neg", 6, 1..=1, |_| map(Tensor::negative)),
    entry("Reciprocal", 6, 1..=1, |_| map(Tensor::reciprocal)),
    entry("Round", 11, 1..=1, |_| map(Tensor::round)),
    entry("Sign", 9, 1..=1, |_| map(Tensor::sign)),
    entry("Sin", 7, 1..=1, |_| map(Tensor::sin)),
    entry("Sinh", 9, 1..=1, |_| map(Tensor::sinh)),
    entry("Sqrt", 6, 1..=1, |_| map(Tensor::sqrt)),
    entry("Tan", 7, 1..=1, |_| map(Tensor::tan)),
    entry("Add", 7, 2..=2, |_| fold(|a, b| a + b)),
    entry("Sub", 7, 2..=2, |_| fold(|a, b| a - b)),
    entry("Mul", 7, 2..=2, |_| fold(|a, b| a * b)),
    entry("Div", 7, 2..=2, |_| fold(|a, b| a / b)),
    entry("Mod", 10, 2..=2, modulo),
    entry("Pow", 7, 2..=2, |_| one(|x| power(&x[0], &x[1]))),
    entry("Sum", 8, 1..=ANY, |_| fold(|a, b| a + b)),
    entry("Mean", 8, 1..=ANY, |_| one(|x| Ok(x.all().sum::<Tensor>() / x.all().count()))),
    entry("Max", 8, 1..=ANY, |_| fold(|a, b| a.maximum(b))),
    entry("Min", 8, 1..=ANY, |_| fold(|a, b| a.minimum(b))),
    entry("Clip", 11, 1..=3, |_| one(clip)),
    entry("Equal", 7, 2..=2, |_| fold(|a, b| a.eq(b))),
    entry("Greater", 7, 2..=2, |_| fold(|a, b| a.gt(b))),
    entry("GreaterOrEqual", 12, 2..=2, |_| fold(|a, b| a.ge(b))),
    entry("Less", 7, 2..=2, |_| fold(|a, b| a.lt(b))),
    entry("LessOrEqual", 12, 2..=2, |_| fold(|a, b| a.le(b))),
    entry("IsNaN", 9, 1..=1, |_| map(Tensor::isnan)),
    entry("IsInf", 10, 1..=1, is_infinite),
    entry("And", 7, 2..=2, |_| fold(|a, b| a & b)),
    entry("Or", 7, 2..=2, |_| fold(|a, b| a | b)),
    entry("Xor", 7, 2..=2, |_| fold(|a, b| a ^ b)),
    entry("Not", 1, 1..=1, |_| map(Tensor::logical_not)),
    entry("Where", 9, 3..=3, |_| one(|x| Ok(x[0].select(&x[1], &x[2])))),
    entry("Cast", 6, 1..=1, cast),
    entry("CastLike", 15, 2..=2, cast_like),
];

/// Combines the inputs from left to right.
fn fold(f: fn(&Tensor, &Tensor) -> Tensor) -> Lowered {
    one(move |x| Ok(x.all().skip(1).fold(x[0].clone(), |total, next| f(&total, next))))
}

/// −1 or 1. Unlike `sign` it is never 0, so a product with it keeps its gradient there.
fn polarity(x: &Tensor) -> Tensor {
    x.lt(0).select(x.full_like(-1), 1)
}

/// From here on, `acosh` and `asinh` are the logarithm of `2 * x`. Their full formulas would at last overflow.
const LARGE: f64 = 1e9;

fn acosh(x: &Tensor) -> Tensor {
    let above = x.clamp_max(LARGE) - 1;
    x.gt(LARGE).select(
        x.clamp_min(LARGE).log() + LN_2,
        (&above + above.sqrt() * (&above + 2).sqrt()).log1p(),
    )
}

fn asinh(x: &Tensor) -> Tensor {
    let (polarity, magnitude) = (polarity(x), x * polarity(x));
    let (small, large) = (magnitude.clamp_max(LARGE), magnitude.clamp_min(LARGE));
    let near = (&small + small.square() / ((small.square() + 1).sqrt() + 1)).log1p();
    magnitude.gt(LARGE).select(large.log() + LN_2, near) * polarity
}

fn modulo(site: &mut Site<'_>) -> Lowered {
    let truncates = site.flag("fmod", false);
    one(move |x| {
        let (a, b) = (&x[0], &x[1]);
        Ok(match a.dtype()? {
            _ if !truncates => a.remainder(b),
            dtype if dtype.is_float() => (a * polarity(a)).remainder(b.abs()) * polarity(a),
            _ => a - a / b * b,
        })
    })
}

/// The exponent may have another dtype than the base, and the result has the base's.
fn power(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let (dtype, shape) = (base.dtype()?, base.shape()?.broadcast(&exponent.shape()?)?);
    Ok(match known(exponent).map(|it| it.to_f64()) {
        Some(n) if n.fract() == 0.0 && (0.0..=8.0).contains(&n) => {
            base.powi(n as i32).broadcast_to(shape)
        }
        _ if dtype.is_float() => base.pow(exponent.cast(dtype)),
        _ => base.cast(F64).pow(exponent.cast(F64)).cast(dtype),
    })
}

fn clip(x: &Inputs<'_>) -> Result<Tensor> {
    let raised = x.get(1).map_or_else(|| x[0].clone(), |low| x[0].clamp_min(low));
    Ok(x.get(2).into_iter().fold(raised, |y, high| y.clamp_max(high)))
}

fn is_infinite(site: &mut Site<'_>) -> Lowered {
    let ends = [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)];
    // Nothing equals NaN.
    let [low, high] = ends.map(|(name, end)| if site.flag(name, true) { end } else { f64::NAN });
    map(move |x| x.eq(low) | x.eq(high))
}

/// These apply only to floats of 8 bits, which are refused.
fn take_float8_options(site: &mut Site<'_>) {
    site.flag("saturate", true);
    site.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())]);
}

fn cast(site: &mut Site<'_>) -> Lowered {
    take_float8_options(site);
    let dtype = site.required("to", Site::dtype).unwrap_or(F32);
    // Shapes are often computed in floats.
    site.fix(dtype.is_integer().then_some(0));
    map(move |x| x.cast(dtype))
}

fn cast_like(site: &mut Site<'_>) -> Lowered {
    take_float8_options(site);
    site.reads_only_type_of(1);
    one(|x| Ok(x[0].cast(x[1].dtype()?)))
}
