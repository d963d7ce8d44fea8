//! Operators on the bits of integers. They are written as wrapping arithmetic, so that they trace and export.

use super::prelude::*;
use crate::model::onnx::element;

pub(super) const ENTRIES: &[Entry] = &[
    entry("BitwiseAnd", 18, 2..=2, |_| one(|x| and(&x[0], &x[1]))),
    entry("BitwiseOr", 18, 2..=2, |_| one(|x| Ok(&x[0] + &x[1] - and(&x[0], &x[1])?))),
    entry("BitwiseXor", 18, 2..=2, |_| one(|x| Ok(&x[0] + &x[1] - and(&x[0], &x[1])? * 2))),
    entry("BitwiseNot", 18, 1..=1, |_| one(|x| not(&x[0]))),
    entry("BitShift", 11, 2..=2, shift),
    entry("BitCast", 26, 1..=1, reinterpret),
];

fn width(x: &Tensor) -> Result<usize> {
    ensure(x.dtype()?.is_integer(), "it takes integers")?;
    Ok(8 * x.dtype()?.bytes())
}

/// It reverses the order of the integers.
pub(super) fn not(x: &Tensor) -> Result<Tensor> {
    width(x).map(|_| x.zeros_like() - 1 - x)
}

pub(super) fn floor_divide(a: &Tensor, b: &Tensor) -> Tensor {
    (a - a.remainder(b)) / b
}

fn and(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (mut rests, mut total) = ([a.clone(), b.clone()], a.zeros_like());
    for place in 0..width(a)? {
        let lowest = rests.each_ref().map(|rest| rest.remainder(2));
        total += &lowest[0] * &lowest[1] * Tensor::new(1_i64 << place).cast(a.dtype()?);
        rests = [0, 1].map(|k| (&rests[k] - &lowest[k]) / 2);
    }
    Ok(total)
}

fn shift(site: &mut Site<'_>) -> Lowered {
    let direction = site.required("direction", Site::text).unwrap_or_default();
    if !["LEFT", "RIGHT"].contains(&&*direction) {
        site.fault("its direction must be LEFT or RIGHT");
    }
    one(move |x| {
        let (width, value, amount) = (width(&x[0])?, x[0].cast(I64), x[1].cast(I64));
        // An amount that is out of range shifts every bit out.
        let amount = (amount.ge(0) & amount.lt(width)).select(&amount, 64);
        // Two steps, since 2 to the power of 63 or 64 is no positive i64.
        let powers = Tensor::from_fn([33], |k| 1_i64 << k);
        let [first, second] = [&amount / 2, (&amount + 1) / 2].map(|half| powers.take(&half, 0));
        let shifted = match &*direction {
            "LEFT" => value * first * second,
            _ => floor_divide(&floor_divide(&value, &first), &second),
        };
        Ok(shifted.cast(x[0].dtype()?))
    })
}

/// Between floats and integers it reads the elements, and so does not trace.
fn reinterpret(site: &mut Site<'_>) -> Lowered {
    let code = site.required("to", Site::int).unwrap_or(1);
    let to = element::dtype(code).map_err(|what| site.refuse(what)).unwrap_or(F32);
    if element::name(code).is_some_and(|name| name.ends_with("float16")) {
        site.refuse("a half-precision type, whose bits are not kept");
    }
    site.fix([0]);
    fn each<A: crate::Element, B: crate::Element>(x: &Tensor, f: fn(A) -> B) -> Result<Tensor> {
        let values = x.to_vec()?;
        Ok(Tensor::from_fn(x.shape()?, |k| f(values[k])))
    }
    one(move |x| match (x[0].dtype()?, to) {
        (from, to) if from.bytes() != to.bytes() => {
            invalid("its two types must have one width, and neither half precision")
        }
        (F32, I32) => each(&x[0], |it: f32| it.to_bits() as i32),
        (I32, F32) => each(&x[0], |it: i32| f32::from_bits(it as u32)),
        (F64, I64) => each(&x[0], |it: f64| it.to_bits() as i64),
        (I64, F64) => each(&x[0], |it: i64| f64::from_bits(it as u64)),
        _ => Ok(x[0].cast(to)),
    })
}
