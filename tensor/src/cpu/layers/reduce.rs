//! Layers whose every result reads several elements: pools, sums, softmax and its kin, and resizing.

use super::constant::Describe;
use super::functions::{tabulate, term};
use super::{Callee, Kernel, Placed, multiplier, narrow, ratio, require_output};
use crate::DType;
use crate::ir::layer::{Alignment, Encoding, Pool};
use keepdim_kernels::int8::{self, Mean, Quantization, Softmax};
use keepdim_kernels::quantized::Scaling;
use keepdim_kernels::{Error, Result};
use std::num::NonZeroU32;
use std::sync::Arc;

pub(super) fn pool(
    placed: &Placed<'_>,
    &Pool { ref spacing, taps, is_max, fill }: &Pool,
) -> Result<Kernel> {
    let (geometry, bounds) = (placed.geometry(spacing, taps), placed.bounds()?);
    match placed.layer.output.dtype {
        DType::I16 if is_max => {
            return Ok(function!(quantized::max_pool(; geometry, bounds), [i16] => i16));
        }
        DType::I16 => {
            return Ok(function!(quantized::average_pool(; geometry, bounds), [i16] => i16));
        }
        _ => {}
    }
    let name = match (is_max, fill) {
        (true, None) => "max_pool_int8",
        (true, Some(_)) => "max_pool_filled_int8",
        (false, None) => "average_pool_int8",
        (false, Some(_)) => "average_pool_filled_int8",
    };
    let output = placed.output()?;
    let mut arguments: Vec<Arc<dyn Describe>> = vec![Arc::new(geometry), Arc::new(output)];
    arguments.extend(fill.map(|fill| Arc::new(fill) as _));
    Ok(Kernel::with(Callee::Method { name, size: None }, arguments, move |x, out, _| {
        match (is_max, fill) {
            (true, None) => int8::max_pool(&geometry, output, x[0], out),
            (true, Some(fill)) => int8::max_pool_filled(&geometry, output, fill, x[0], out),
            (false, None) => int8::average_pool(&geometry, output, x[0], out),
            (false, Some(fill)) => int8::average_pool_filled(&geometry, output, fill, x[0], out),
        }
    }))
}

pub(super) fn sum(
    placed: &Placed<'_>,
    count: usize,
    inner: usize,
    is_mean: bool,
) -> Result<Kernel> {
    let (from, to) = placed.ends();
    let divisor = u32::try_from(count).ok().and_then(NonZeroU32::new).filter(|_| is_mean);
    let by = ratio(from, to)?.over(divisor.unwrap_or(NonZeroU32::MIN));
    if to.dtype == DType::I8 {
        let mean = Mean::new(count, narrow(from).zero_point(), by, placed.output()?);
        return Ok(Kernel::method(("mean_int8", Some(inner)), mean, move |mean, x, out| {
            mean.run(x[0], inner, out)
        }));
    }
    let (term, bounds) = (term(from, 0, by), placed.bounds()?);
    Ok(function!(quantized::sum(count, inner; term, bounds), [i16] => i16))
}

/// The softmax of an `i8` input, whatever its output is.
fn narrow_softmax(from: Encoding, beta: f32) -> Result<Softmax> {
    Softmax::prepare(narrow(from), Quantization::new(1.0 / 256.0, -128), beta)
}

pub(super) fn softmax(placed: &Placed<'_>, beta: f32) -> Result<Kernel> {
    let ((from, to), size) = (placed.ends(), placed.result.size(-1)?);
    Ok(match (from.dtype, to.dtype) {
        (DType::I8, DType::I8) => {
            let softmax = Softmax::prepare(narrow(from), narrow(to), beta)?;
            Kernel::method(("softmax_int8", Some(size)), softmax, move |softmax, x, out| {
                softmax.run(x[0], size, out)
            })
        }
        (DType::I8, _) => {
            require_output(
                to,
                1.0 / 65536.0,
                -32768,
                "softmax's output needs scale 2^-16 and zero point -32768",
            )?;
            let softmax = narrow_softmax(from, beta)?;
            function!(quantized::softmax_widening(size; softmax), [i8] => i16)
        }
        _ => {
            require_output(
                to,
                1.0 / 32768.0,
                0,
                "softmax's output needs scale 2^-15 and zero point 0",
            )?;
            let by = multiplier(f64::from(from.scale()) * f64::from(beta) / (10.0 / 65535.0))?;
            let spanning = |width: f32, zero_point| Scaling::new(width / 65535.0, zero_point);
            let exp = tabulate(f32::exp, spanning(10.0, 32767), spanning(2.0, 0));
            let reciprocal = tabulate(|x| 1.0 / (1.0 + x), spanning(1.0, -32768), spanning(2.0, 0));
            function!(quantized::softmax(size; by, exp, reciprocal), [i16] => i16)
        }
    })
}

pub(super) fn log_softmax(placed: &Placed<'_>) -> Result<Kernel> {
    let ((from, to), size) = (placed.ends(), placed.result.size(-1)?);
    require_output(
        to,
        1.0 / 16.0,
        127,
        "log-softmax's output needs scale 1/16 and zero point 127",
    )?;
    let softmax = narrow_softmax(from, 1.0)?;
    let by = softmax.multiplier();
    let back = multiplier(f64::from(31 - by.shift()).exp2() / f64::from(by.mantissa()))?;
    Ok(function!(quantized::log_softmax(size; softmax, back), [i8] => i8))
}

pub(super) fn normalize(placed: &Placed<'_>) -> Result<Kernel> {
    let ((from, to), size) = (placed.ends(), placed.result.size(-1)?);
    require_output(to, 1.0 / 128.0, 0, "a normalised output needs scale 1/128 and zero point 0")?;
    let zero_point = from.zero_point();
    Ok(function!(quantized::normalize(size, zero_point;), [i8] => i8))
}

pub(super) fn resize_bilinear(placed: &Placed<'_>, alignment: Alignment) -> Result<Kernel> {
    let sampling = |axis: usize| {
        let (size, outputs) = (placed.shapes[0][axis], placed.result[axis]);
        let ends = usize::from(alignment.corners && outputs > 1);
        let step = (1024 * (size - ends) + (outputs - ends) / 2) / (outputs - ends);
        let step =
            i32::try_from(step).map_err(|_| Error::Argument("the image shrinks too much"))?;
        let first = if alignment.centres { step / 2 - 512 } else { 0 };
        Ok::<_, Error>(built!(quantized::Sampling(size, outputs, first, step)))
    };
    let (axes, channels) = ([sampling(1)?, sampling(2)?], placed.result[3]);
    Ok(
        activations!(placed.layer.output.dtype, T => function!(quantized::resize_bilinear(channels; axes), [T] => T)),
    )
}
