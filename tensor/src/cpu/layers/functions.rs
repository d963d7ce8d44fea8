//! Functions of one element. From `i8` to `i8`, each is a table of its 256 results.

use super::constant::Built;
use super::{Kernel, Placed, multiplier, narrow, ratio, require_output};
use crate::DType;
use crate::ir::layer::{Encoding, Function};
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_kernels::int8::{Activation, Multiplier, Table};
use keepdim_kernels::quantized::{Bounds, Gain, Scaling, Term};
use keepdim_kernels::{Error, Result};

pub(super) fn quantize(to: Encoding) -> Result<Kernel> {
    let scaling = to.scaling;
    Ok(match to.dtype {
        DType::I8 => Kernel::method(("quantize", None), narrow(to), |to, x, out| {
            to.quantize(cast_slice(x[0]), out)
        }),
        dtype => integers!(dtype, T => function!(quantized::quantize(; scaling), [f32] => T)),
    })
}

pub(super) fn dequantize(from: Encoding) -> Result<Kernel> {
    let scaling = from.scaling;
    Ok(match from.dtype {
        DType::I8 => Kernel::method(("dequantize", None), narrow(from), |from, x, out| {
            from.dequantize(x[0], cast_slice_mut(out))
        }),
        dtype => integers!(dtype, T => function!(quantized::dequantize(; scaling), [T] => f32)),
    })
}

pub(super) fn function(placed: &Placed<'_>, function: Function) -> Result<Kernel> {
    let (from, to) = placed.ends();
    if (from.dtype, to.dtype) != (DType::I8, DType::I8) {
        return computed(placed, function);
    }
    let (input, output) = (narrow(from), narrow(to));
    let table = match function {
        Function::Logistic => Table::logistic(input, output)?,
        Function::Tanh => Table::tanh(input, output)?,
        Function::HardSwish => Table::hard_swish(input, output)?,
        Function::Tabulated(f) => Table::from_fn(|x| {
            let real = f(from.scale() * (i32::from(x) - from.zero_point()) as f32);
            ((real * (1.0 / to.scale())).round() + to.zero_point() as f32) as i8
        }),
        _ => {
            let mut entries = [0; 256];
            (computed(placed, function)?.run)(
                &[Table::from_fn(|x| x).entries()],
                &mut entries,
                &mut [],
            )?;
            Table::new(entries)
        }
    };
    Ok(look_up(table))
}

pub(super) fn look_up(table: Table) -> Kernel {
    let kernel =
        Kernel::method(("look_up_int8", None), table, |table, x, out| table.run(x[0], out));
    Kernel { works_in_place: true, ..kernel }
}

pub(super) fn term(of: Encoding, headroom: u32, by: Multiplier) -> Built<Term> {
    let zero_point = of.zero_point();
    built!(quantized::Term(zero_point, headroom, by))
}

/// The kernel that works `function` out for each element.
fn computed(placed: &Placed<'_>, function: Function) -> Result<Kernel> {
    let (from, to) = placed.ends();
    let clamp =
        |activation| Ok(integers!(to.dtype, T => Bounds::prepare::<T>(to.scaling, activation)?));
    let slope = |slope: f32| {
        Ok::<_, Error>(term(
            from,
            0,
            multiplier(f64::from(from.scale()) * f64::from(slope) / f64::from(to.scale()))?,
        ))
    };
    let rescale = |term: Built<Term>, bounds: Bounds| {
        Ok(
            integers!(from.dtype, T => integers!(to.dtype, U => function!(quantized::rescale(; term, bounds), [T] => U))),
        )
    };
    let bounds = placed.bounds()?;
    let rectify = |negates: bool, terms: [Built<Term>; 2]| {
        Ok(
            activations!(to.dtype, T => function!(quantized::rectify(negates; terms, bounds), [T] => T)),
        )
    };
    match function {
        Function::Identity => rescale(term(from, 0, ratio(from, to)?), bounds),
        Function::Comparable => rescale(term(from, 8, multiplier(from.scale())?), bounds),
        Function::Clamp(Activation::Relu) => rescale(slope(1.0)?, clamp(Activation::Relu)?),
        // Only TensorFlow Lite's reference kernels rescale these, and they divide in `f32`.
        Function::Clamp(activation) => {
            rescale(term(from, 0, multiplier(from.scale() / to.scale())?), clamp(activation)?)
        }
        Function::LeakyRelu { slope: below } => {
            rectify(below < 0.0, [slope(1.0)?, slope(below.abs())?])
        }
        Function::Abs => {
            let by = ratio(from, to)?;
            rectify(
                false,
                [by, Multiplier::new(-by.mantissa(), by.shift())].map(|by| term(from, 0, by)),
            )
        }
        Function::Sqrt => {
            let scalings = [from.scaling, to.scaling];
            Ok(activations!(to.dtype, T => function!(quantized::sqrt(; scalings), [T] => T)))
        }
        Function::Rsqrt => {
            let (zero_point, by) = (
                from.zero_point(),
                multiplier(1.0 / (f64::from(from.scale()).sqrt() * f64::from(to.scale())))?,
            );
            Ok(
                activations!(to.dtype, T => function!(quantized::rsqrt(zero_point; by, bounds), [T] => T)),
            )
        }
        Function::Logistic => {
            let gain = gain(from, to, 0)?;
            Ok(function!(quantized::logistic(; gain), [i16] => i16))
        }
        Function::Tanh => {
            let gain = gain(from, to, 1)?;
            Ok(function!(quantized::tanh(; gain), [i16] => i16))
        }
        Function::HardSwish => {
            computed(placed, Function::Tabulated(|x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0))
        }
        Function::Tabulated(f) => {
            let table = tabulate(f, from.scaling, to.scaling);
            Ok(function!(quantized::interpolate(; table), [i16] => i16))
        }
    }
}

/// The gain of a logistic function or a `tanh`. A scale near 2^-12, or near up to `doublings` doublings of
/// that, counts as exactly so.
fn gain(from: Encoding, to: Encoding, doublings: i32) -> Result<Built<Gain>> {
    require_output(
        to,
        1.0 / 32768.0,
        0,
        "a 16-bit logistic or tanh needs an output scale of 2^-15",
    )?;
    let power = from.scale().log2() + 12.0;
    let (mut real, mut shift) = (f64::from(from.scale()) * 4096.0 * 3.0, 0_u32);
    if (power - power.round()).abs() < 1e-3 && (0..=doublings).contains(&(power.round() as i32)) {
        real = 3.0 * f64::from(power.round()).exp2();
    }
    while real <= 32767.0 / 2.0 && shift <= 30 {
        (real, shift) = (2.0 * real, shift + 1);
    }
    let factor = real as i32;
    Ok(built!(quantized::Gain(factor, shift)))
}

/// The table of `f` for `quantized::interpolate`. Each entry is moved by half the error that interpolating makes
/// in the middle of its segment.
pub(super) fn tabulate(f: fn(f32) -> f32, from: Scaling, to: Scaling) -> [i16; 513] {
    let range =
        |of: Scaling| [-32768, 32767].map(|end| of.scale() * (end - of.zero_point()) as f32);
    let ([first, last], [low, high]) = (range(from), range(to));
    let (step, scaled) = ((last - first) / 512.0, |x: f32| f(x) * (65536.0 / (high - low)));
    std::array::from_fn(|k| {
        if k == 512 {
            return scaled(last).round() as i16;
        }
        let start = first + k as f32 * step;
        let (value, next) = (scaled(start).round(), scaled(first + (k + 1) as f32 * step));
        let error = ((next + value) / 2.0).round() - scaled(start + step / 2.0).round();
        (value - (error / 2.0).round()) as i16
    })
}
