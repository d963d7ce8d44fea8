//! Quantised arithmetic, as ONNX defines it in real numbers. Sums of integers are exact.
//!
//! For the quantiser it is traced in another form: real arithmetic between layers that quantise and dequantise, from which
//! that takes the scales.

use super::convolution::convolution;
use super::prelude::*;
use super::reduce::{bound, extreme};
use super::window::biased;
use crate::ir::layer::{Encoding, Layer, Operation};
use crate::runtime::{PreparedLayer, is_being_quantized};
use keepdim_kernels::quantized::Scaling;

pub(super) const ENTRIES: &[Entry] = &[
    entry("QuantizeLinear", 10, 2..=3, quantize),
    entry("DequantizeLinear", 10, 2..=3, dequantize),
    entry("DynamicQuantizeLinear", 11, 1..=1, |_| several(3, dynamic)),
    entry("MatMulInteger", 10, 2..=4, |_| one(|x| integer_product(x, [0, 1], [2, 3]))),
    entry("QLinearMatMul", 10, 8..=8, |site| {
        site.fix([1, 4, 6]);
        one(|x| {
            if shows_scales(x) {
                let product = super::product::matmul(x, &real(x, 0, -2)?, &real(x, 3, -1)?)?;
                return converted(&product, &x[6], &x[7]);
            }
            requantize(&integer_product(x, [0, 3], [2, 5])?, &(per_row(&x[1])? * &x[4]), x)
        })
    }),
    entry("ConvInteger", 10, 2..=4, |site| {
        let convolve = convolution(site);
        one(move |x| integer_convolution(&convolve, x, [0, 1], [2, 3]))
    }),
    entry("QLinearConv", 10, 8..=9, |site| {
        site.fix([1, 4, 6]);
        let convolve = convolution(site);
        one(move |x| {
            if shows_scales(x) {
                let bias = x.get(8).map(|bias| bias.cast(F32) * (&x[1] * &x[4]).reshape([-1]));
                let sums = convolve(x, &real(x, 0, 1)?, &real(x, 3, 0)?)?;
                return converted(&biased(sums, bias.as_ref())?, &x[6], &x[7]);
            }
            let sums = biased(integer_convolution(&convolve, x, [0, 3], [2, 5])?, x.get(8))?;
            requantize(&sums, &spread(&(&x[1] * &x[4]), &sums, 1, 0)?, x)
        })
    }),
];

/// Scales or zero points in a shape that broadcasts against `x`. There is one in all, or one for each position along
/// `axis`, or one for each `block` of positions.
fn spread(values: &Tensor, x: &Tensor, axis: i64, block: usize) -> Result<Tensor> {
    let shape = x.shape()?;
    if values.shape()?.count() == 1 {
        Ok(values.reshape(()))
    } else if block == 0 {
        Ok(values.reshape(positions(&shape, shape.axis(axis)?).shape()?))
    } else {
        Ok(values.take(&Tensor::from_fn([shape.size(axis)?], |k| (k / block) as i64), axis))
    }
}

/// The integers of the dtype of `zero` that are nearest to `scaled` plus it.
fn nearest(scaled: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let dtype = zero.dtype()?;
    ensure(dtype.is_integer(), "it must give integers")?;
    Ok((scaled.round() + zero.cast(scaled.dtype()?))
        .clamp(bound(dtype, false)?, bound(dtype, true)?)
        .cast(dtype))
}

fn quantize(site: &mut Site<'_>) -> Lowered {
    site.fix([1]);
    // It applies only to floats of 8 bits, which are refused.
    site.flag("saturate", true);
    let (axis, block) = (site.axis(1), site.size("block_size").unwrap_or(0));
    let (dtype, precision) = (site.dtype("output_dtype"), site.dtype("precision"));
    one(move |x| {
        let zero = x.get(2).cloned().unwrap_or(Tensor::zeros((), dtype.unwrap_or(U8)));
        if let (F32, Ok(integers)) = (x[0].dtype()?, converted(&x[0], &x[1], &zero)) {
            return Ok(integers);
        }
        let precision = precision.or(Some(x[1].dtype()?)).filter(|it| it.is_float()).unwrap_or(F32);
        let scaled = x[0].cast(precision) / spread(&x[1].cast(precision), &x[0], axis, block)?;
        nearest(&scaled, &spread(&zero, &x[0], axis, block)?)
    })
}

fn dequantize(site: &mut Site<'_>) -> Lowered {
    site.fix([1]);
    let (axis, block, dtype) =
        (site.axis(1), site.size("block_size").unwrap_or(0), site.dtype("output_dtype"));
    one(move |x| {
        let (dtype, spread) =
            (dtype.unwrap_or(x[1].dtype()?), |values| spread(values, &x[0], axis, block));
        let zero = x.get(2).map(spread).transpose()?;
        let own = zero.clone().unwrap_or(Tensor::zeros((), x[0].dtype()?));
        if let (F32, Ok(real)) = (dtype, converted(&x[0], &x[1], &own)) {
            return Ok(real);
        }
        Ok(centred(&x[0], zero, dtype) * spread(&x[1])?.cast(dtype))
    })
}

fn dynamic(x: &Inputs<'_>) -> Result<Vec<Tensor>> {
    let (low, high) = (
        extreme(&x[0], (..).into(), false)?.minimum(0),
        extreme(&x[0], (..).into(), true)?.maximum(0),
    );
    let scale = high.eq(&low).select(1, (high - &low) / 255);
    let zero = nearest(&(-low / &scale), &Tensor::new(0_u8))?;
    Ok(vec![nearest(&(&x[0] / &scale), &zero)?, scale, zero])
}

/// `x` less its zero point, in `dtype`.
fn centred(x: &Tensor, zero: Option<Tensor>, dtype: DType) -> Tensor {
    zero.into_iter().fold(x.cast(dtype), |x, zero| x - zero.cast(dtype))
}

/// A vector for the left operand of a product has an element for each row.
fn per_row(values: &Tensor) -> Result<Tensor> {
    Ok(if rank(values)? == 1 && values.shape()?.count() > 1 {
        values.unsqueeze(1)
    } else {
        values.clone()
    })
}

/// The most terms of a sum that `f32` holds exactly, in any order. Each is a product of two bytes less their zero points,
/// and so at most 255², which keeps the sum below 2²⁴.
const EXACT_TERMS: usize = 256;

/// Whether the inputs at these positions, where given, are bytes of one type. An operand is then within 255 of its zero point.
fn are_bytes(x: &Inputs<'_>, operands: [usize; 2], zeros: [usize; 2]) -> bool {
    operands.into_iter().zip(zeros).all(|(operand, zero)| {
        let dtype = x[operand].dtype().ok().filter(|dtype| matches!(dtype, DType::I8 | DType::U8));
        dtype.is_some() && x.get(zero).is_none_or(|zero| zero.dtype().ok() == dtype)
    })
}

/// The `i32` total of `product` over the pieces of an axis that both operands have. Each piece is short enough for `f32`, whose
/// products are twice as fast as those of `f64`.
fn in_exact_pieces(
    [(a, a_axis), (b, b_axis)]: [(&Tensor, i64); 2],
    product: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let depth = a.shape()?.size(a_axis)?;
    // With sizes that differ, the product itself gives the error.
    if depth <= EXACT_TERMS || depth != b.shape()?.size(b_axis)? {
        return Ok(product(a, b)?.cast(I32));
    }
    let step = depth.div_ceil(depth.div_ceil(EXACT_TERMS));
    let piece = |start: usize| {
        let range = start..depth.min(start + step);
        Ok(product(&a.slice(range.clone(), a_axis), &b.slice(range, b_axis))?.cast(I32))
    };
    (step..depth).step_by(step).fold(piece(0), |total: Result<_>, start| Ok(total? + piece(start)?))
}

/// The operands and their zero points are at these positions. Wider integers go through `f64`.
fn integer_product(x: &Inputs<'_>, [a, b]: [usize; 2], zeros: [usize; 2]) -> Result<Tensor> {
    let dtype = if are_bytes(x, [a, b], zeros) { F32 } else { F64 };
    let left = centred(&x[a], x.get(zeros[0]).map(per_row).transpose()?, dtype);
    let right = centred(&x[b], x.get(zeros[1]).cloned(), dtype);
    let product = |a: &Tensor, b: &Tensor| super::product::matmul(x, a, b);
    if dtype == F64 {
        return Ok(product(&left, &right)?.cast(I32));
    }
    in_exact_pieces([(&left, -1), (&right, if rank(&right)? > 1 { -2 } else { -1 })], product)
}

/// As [`integer_product`]. Only 1×1 and depthwise convolutions take `f32`. Another may run as Winograd's, whose
/// intermediate values need the precision of `f64`.
fn integer_convolution(
    convolve: impl Fn(&Inputs<'_>, &Tensor, &Tensor) -> Result<Tensor>,
    x: &Inputs<'_>,
    operands: [usize; 2],
    zeros: [usize; 2],
) -> Result<Tensor> {
    let (image, filters) = (x[operands[0]].shape()?, x[operands[1]].shape()?);
    let (channels, taps) = (filters.size(1)?, filters[2..].iter().product::<usize>());
    let is_exact =
        if channels == 1 { taps <= EXACT_TERMS } else { taps == 1 && channels == image.size(1)? };
    let dtype = if is_exact && are_bytes(x, operands, zeros) { F32 } else { F64 };
    let operand = |k: usize, axis| -> Result<Tensor> {
        let zero =
            x.get(zeros[k]).map(|zero| spread(zero, &x[operands[k]], axis, 0)).transpose()?;
        Ok(centred(&x[operands[k]], zero, dtype))
    };
    let (image, filters) = (operand(0, 1)?, operand(1, 0)?);
    if dtype == F64 {
        return Ok(convolve(x, &image, &filters)?.round().cast(I32));
    }
    in_exact_pieces([(&image, 1), (&filters, 1)], |image, filters| convolve(x, image, filters))
}

/// `sums` of this `scale`, in the output's quantisation.
fn requantize(sums: &Tensor, scale: &Tensor, x: &Inputs<'_>) -> Result<Tensor> {
    nearest(&(sums.cast(F32) * (scale / x[6].reshape(()))), &x[7].reshape(()))
}

/// The encoding that a `scale` and a `zero` point stand for, if they are one constant each, for integers of up to 16 bits.
fn encoding(scale: &Tensor, zero: &Tensor) -> Option<Encoding> {
    let dtype = zero.dtype().ok().filter(|dtype| dtype.is_integer() && dtype.bytes() <= 2)?;
    let scale = scale.item::<f32>().ok().filter(|scale| scale.is_normal() && *scale > 0.0)?;
    Some(Encoding { dtype, scaling: Scaling::new(scale, zero.cast(I32).item().ok()?) })
}

/// Whether a `QLinear` operator is traced for the quantiser.
fn shows_scales(x: &Inputs<'_>) -> bool {
    (is_being_quantized(&x[0]) || is_being_quantized(&x[3])) && encoding(&x[6], &x[7]).is_some()
}

/// For the quantiser: `x` quantised if it is `f32`, and dequantised if it is not.
fn converted(x: &Tensor, scale: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let Some(integers) = is_being_quantized(x).then(|| encoding(scale, zero)).flatten() else {
        return invalid("it has no single scale");
    };
    let layer = match x.dtype()? {
        F32 => Layer::new(Operation::Quantize, &[Encoding::plain(F32)], integers),
        _ => Layer::new(Operation::Dequantize, &[integers], Encoding::plain(F32)),
    };
    let layer = PreparedLayer::new(layer, &[x.shape()?], x.shape()?);
    layer.map_err(crate::ErrorKind::from)?.apply(std::slice::from_ref(x)).check()
}

/// The real values of input `k`, whose scales and zero points follow it, and may go along `axis`.
fn real(x: &Inputs<'_>, k: usize, axis: i64) -> Result<Tensor> {
    let spread = |values| spread(values, &x[k], axis, 0);
    converted(&x[k], &x[k + 1], &x[k + 2])
        .or_else(|_| Ok(centred(&x[k], Some(spread(&x[k + 2])?), F32) * spread(&x[k + 1])?))
}
