//! Makes a case's inputs, and compares its results.

use crate::case::IS_BOARD;
use crate::field::Field;
use crate::outcome::{Checked, Message, Stop};
use keepdim_autodiff::shape::{IntoIntegers, Shape};
use keepdim_autodiff::{Array, Backend, DType, Device, Element, Scalar};

/// The number of last elements that a sampled array lists in full.
const TAIL: usize = 64;

pub(crate) fn dtype<B: Backend>(field: Field<'_>) -> Checked<DType> {
    let name = field.text()?;
    let dtype = *DType::ALL
        .iter()
        .find(|dtype| name == dtype.name())
        .ok_or_else(|| Stop::malformed("a known dtype"))?;
    match dtype {
        _ if B::DTYPES.contains(&dtype) => Ok(dtype),
        DType::F64 if IS_BOARD => Err(Stop::Unfit("it uses f64")),
        // Every back end stores conditions and indices.
        DType::Bool | DType::I64 => Ok(dtype),
        _ => Err(Stop::Unsupported(dtype.name())),
    }
}

/// The array of the format's hash from `seed`.
pub(crate) fn filled<B: Backend>(
    device: &Device<B>,
    shape: impl IntoIntegers,
    dtype: DType,
    seed: u32,
    offset: f64,
) -> Checked<Array<B>> {
    build(device, shape, dtype, &mut |k| {
        let hash = (k as u32).wrapping_add(seed).wrapping_mul(2_654_435_761);
        let hash = (hash ^ hash >> 15).wrapping_mul(2_246_822_519);
        Some(Scalar::Float(f64::from(hash >> 24) / 64.0 - 2.0 + offset))
    })
}

pub(crate) fn input<B: Backend>(device: &Device<B>, field: Field<'_>) -> Checked<Array<B>> {
    let (dtype, shape) = (dtype::<B>(field.get("dtype")?)?, field.get("shape")?.integers()?);
    if let Some(seed) = field.find("fill") {
        return filled(
            device,
            shape,
            dtype,
            seed.float()? as u32,
            field.find("offset").map_or(Ok(0.0), Field::float)?,
        );
    }
    let mut data = field.get("data")?.items()?;
    let array = build(device, shape, dtype, &mut |_| data.next()?.scalar().ok())?;
    if data.next().is_some() { Err(Stop::malformed("data that fits the shape")) } else { Ok(array) }
}

type Elements<'a> = dyn FnMut(usize) -> Option<Scalar> + 'a;

fn build<B: Backend>(
    device: &Device<B>,
    shape: impl IntoIntegers,
    dtype: DType,
    element: &mut Elements<'_>,
) -> Checked<Array<B>> {
    fn typed<B: Backend, T: Element>(
        device: &Device<B>,
        shape: impl IntoIntegers,
        element: &mut Elements<'_>,
    ) -> Checked<Array<B>> {
        let mut fits = true;
        let array = device.from_fn(shape, |k| {
            let value = element(k).and_then(T::from_scalar);
            fits &= value.is_some();
            value.unwrap_or_default()
        });
        if fits { Ok(array.check()?) } else { Err(Stop::malformed("data that fits the type")) }
    }
    let shape = shape.into_integers();
    match dtype {
        DType::F32 => typed::<B, f32>(device, shape, element),
        DType::F64 => typed::<B, f64>(device, shape, element),
        DType::I32 => typed::<B, i32>(device, shape, element),
        DType::I64 => typed::<B, i64>(device, shape, element),
        DType::I16 => typed::<B, i16>(device, shape, element),
        DType::I8 => typed::<B, i8>(device, shape, element),
        DType::U8 => typed::<B, u8>(device, shape, element),
        _ => typed::<B, bool>(device, shape, element),
    }
}

/// Checks `found` against `expected`, and writes the first difference to `report`.
pub(crate) fn compare<B: Backend>(
    what: core::fmt::Arguments<'_>,
    found: &Array<B>,
    expected: Field<'_>,
    report: &mut Message,
) -> Checked {
    let mut differ = |how: core::fmt::Arguments<'_>| {
        *report = Message::new(format_args!("{what}{how}"));
        Err(Stop::Reported)
    };
    let (dtype, ty) = (dtype::<B>(expected.get("dtype")?)?, found.ty()?);
    let shape =
        Shape::new(expected.get("shape")?.integers()?).map_err(keepdim_autodiff::Error::from)?;
    if (dtype, &shape) != (ty.dtype(), ty.shape()) {
        return differ(format_args!(": expected {dtype}{shape}, found {ty}"));
    }
    let tolerance = expected.find("tol").map_or(Ok(0.0), Field::float)?;
    let (every, count) = (expected.find("every").map_or(Ok(1), Field::size)?.max(1), shape.count());
    for (key, positions) in [
        ("data", (0..count).step_by(every)),
        ("tail", (count.saturating_sub(TAIL)..count).step_by(1)),
    ] {
        if key == "tail" && expected.find("every").is_none() {
            break;
        }
        let values = expected.get(key)?.items()?;
        if values.clone().count() != positions.len() {
            return Err(Stop::malformed("data that fits the shape"));
        }
        for (position, value) in positions.zip(values) {
            let (expected, found) = (value.scalar()?, found.nth(position)?);
            let (a, b) = (expected.to_f64(), found.to_f64());
            let agrees = match (expected, found) {
                (Scalar::Integer(a), Scalar::Integer(b)) => a.abs_diff(b) as f64 <= tolerance,
                _ => a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan(),
            };
            if !agrees {
                return differ(format_args!(
                    " at index {position}: expected {expected}, found {found} (tolerance {tolerance:e})"
                ));
            }
        }
    }
    Ok(())
}
