//! A tensor of the file, as an operator sees it.

use super::flatbuffer::numbers;
use super::{ErrorKind, Result, Scaling, limits, names, schema};
use crate::ir::layer::Encoding;
use crate::model::error::{Classify, malformed, quoted, unsupported};
use crate::{DType, Tensor, Type};
use keepdim_shape::{MAX_RANK, Shape};

/// What importing knows of a tensor's elements.
#[derive(Clone)]
pub(super) enum Known {
    /// They depend on the model's inputs or its state.
    Varying,
    Constant(Tensor),
    /// They would be constant, but come from something that has been refused.
    Refused,
    /// It is the handle of the variable that has this number.
    Handle(usize),
    /// It is a *variable tensor*, which stands for the state of the operator that takes it.
    State,
}

#[derive(Clone)]
pub(super) struct Operand<'a> {
    pub source: &'a schema::Tensor<'a>,
    pub ty: Type,
    pub known: Known,
}

impl schema::Tensor<'_> {
    pub fn is(&self, element: &str) -> bool {
        names::tensor_type(self.element) == element
    }

    /// The type that the file declares for it, or all that it has that is not supported.
    ///
    /// Narrow constants are widened. An unsigned integer of 32 or 64 bits is held as the signed one with its bits.
    pub fn ty(&self) -> Result<Type> {
        let mut refusals = Vec::from_iter(self.refusals.iter().map(|&what| what.to_owned()));
        let dtype = match (&*names::tensor_type(self.element), self.data.is_empty()) {
            ("FLOAT32", _) | ("FLOAT16", false) => DType::F32,
            ("INT8", _) | ("INT4", false) => DType::I8,
            ("UINT8", _) => DType::U8,
            ("INT16", _) => DType::I16,
            ("INT32" | "UINT32" | "RESOURCE", _) => DType::I32,
            ("INT64" | "UINT64", _) => DType::I64,
            ("BOOL", _) => DType::Bool,
            (name, _) => {
                refusals.push(format!("the type {name}"));
                DType::U8
            }
        };
        if self.sizes.len() > MAX_RANK {
            refusals.push(format!("a tensor with more than {MAX_RANK} axes"));
        } else if self.sizes.iter().any(|&size| size < 0) {
            refusals.push("a tensor whose size is not known".into());
        }
        if !refusals.is_empty() {
            return Err(ErrorKind::Unsupported.listing(refusals));
        }
        let sizes = self.sizes.iter().map(|&size| size.max(1) as u64);
        let bytes = sizes.fold(dtype.bytes() as u64, u64::saturating_mul);
        limits::check("bytes in a tensor", bytes, limits::ACTIVATION_BYTES)?;
        Ok(Type::new(dtype, Shape::new(&self.sizes[..]).or_malformed()?))
    }

    /// Whether it leaves some sizes open, and `shape` has the others.
    pub fn is_open_to(&self, shape: &Shape) -> bool {
        let fits = |(&own, &size): (&i32, &usize)| own < 0 || own as usize == size;
        self.signature.contains(&-1)
            && self.signature.len() == shape.rank()
            && self.signature.iter().zip(&**shape).all(fits)
    }

    /// The elements that the file holds for it, which have type `ty`.
    pub fn elements(&self, ty: &Type) -> Result<Tensor> {
        let (data, shape) = (self.data, ty.shape());
        let is_halved = self.is("FLOAT16") || self.is("INT4");
        if data.len() != if is_halved { ty.bytes().div_ceil(2) } else { ty.bytes() } {
            let (name, found) = (quoted(&self.name), data.len());
            return malformed(format!("tensor {name} is {ty}, and has {found} bytes"));
        }
        Ok(match ty.dtype() {
            DType::F32 if is_halved => {
                Tensor::from_fn(shape, |k| widen_half([data[2 * k], data[2 * k + 1]])).check()
            }
            // The low half of a byte comes first.
            DType::I8 if is_halved => {
                Tensor::from_fn(shape, |k| (data[k / 2] << (4 - k % 2 * 4)) as i8 >> 4).check()
            }
            DType::F32 => Tensor::from_vec(numbers::<f32>(data), shape),
            DType::I16 => Tensor::from_vec(numbers::<i16>(data), shape),
            DType::I32 => Tensor::from_vec(numbers::<i32>(data), shape),
            DType::I64 => Tensor::from_vec(numbers::<i64>(data), shape),
            DType::I8 => Tensor::from_slice::<i8>(bytemuck::cast_slice(data), shape),
            dtype => Tensor::from_slice(data, shape)?.cast(dtype).check(),
        }?)
    }

    /// What its integers stand for, if it says so.
    pub fn scaling(&self, dtype: DType) -> Result<Option<Scaling>> {
        let range = match dtype {
            DType::I8 => -128..=127,
            DType::U8 => 0..=255,
            DType::I16 => -32768..=32767,
            DType::I32 => i32::MIN.into()..=i32::MAX.into(),
            _ => return Ok(None),
        };
        match (&self.scales[..], &self.zero_points[..]) {
            ([], _) => Ok(None),
            // Old converters give every tensor a scale, which is 0 if it has none.
            ([0.0], _) if dtype != DType::I8 => Ok(None),
            (&[scale], &[zero_point])
                if scale > 0.0 && scale.is_finite() && range.contains(&zero_point) =>
            {
                Ok(Some(Scaling::new(scale, zero_point as i32)))
            }
            ([scale], [zero_point]) => malformed(format!(
                "tensor {} has scale {scale} and zero point {zero_point}",
                quoted(&self.name)
            )),
            ([_], _) => malformed(format!("tensor {} needs one zero point", quoted(&self.name))),
            _ => unsupported("a scale for each channel of a tensor other than its weights"),
        }
    }

    /// The real values that its constant `integers` stand for. It may have a scale for each channel.
    pub fn dequantize(&self, integers: &Tensor) -> Result<Tensor> {
        let (shape, count) = (integers.shape()?, self.scales.len());
        let mut along = vec![1; shape.rank()];
        match usize::try_from(self.scaled_axis) {
            _ if count == 1 => {}
            Ok(axis) if shape.get(axis) == Some(&count) => along[axis] = count,
            _ => return malformed(format!("{count} scales do not fit {shape}")),
        }
        let zero_points = Tensor::from_fn(&along[..], |k| {
            self.zero_points.get(k).map_or(0.0, |&zero| zero as f32)
        });
        Ok(((integers.cast(DType::F32) - zero_points)
            * Tensor::from_slice(&self.scales, &along[..])?)
        .check()?)
    }
}

/// A little-endian IEEE half as an `f32`.
fn widen_half(bytes: [u8; 2]) -> f32 {
    let half = u32::from(u16::from_le_bytes(bytes));
    let (sign, magnitude) = (half >> 15 << 31, (half & 0x7fff) << 13);
    if half & 0x7c00 == 0x7c00 {
        return f32::from_bits(sign | magnitude | f32::INFINITY.to_bits());
    }
    // The two formats' exponents differ by 112, and the product also normalises a subnormal half.
    f32::from_bits(sign | magnitude) * f32::from_bits((127 + 112) << 23)
}

impl Operand<'_> {
    pub fn shape(&self) -> &Shape {
        self.ty.shape()
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// Its sizes, of which it must have `N`.
    pub fn sizes<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape().sizes().try_into().or_else(|_| {
            malformed(format!("{} is {}, and needs {N} axes", quoted(&self.source.name), self.ty))
        })
    }

    pub fn scaling(&self) -> Result<Option<Scaling>> {
        self.source.scaling(self.dtype())
    }

    /// Its dtype and its scaling, which an integer must have.
    pub fn encoding(&self) -> Result<Encoding> {
        match self.scaling()? {
            Some(scaling) => Ok(Encoding { dtype: self.dtype(), scaling }),
            None if self.dtype().is_float() => Ok(Encoding::plain(self.dtype())),
            None => unsupported(format!(
                "a tensor of {} that has no scale",
                names::tensor_type(self.source.element)
            )),
        }
    }

    /// The element that stands for 0.
    pub fn zero(&self) -> i32 {
        self.scaling().ok().flatten().map_or(0, Scaling::zero_point)
    }

    /// Its elements, which must not depend on the model's inputs. `role` says what they are.
    pub fn constant(&self, role: &str) -> Result<&Tensor> {
        match &self.known {
            Known::Constant(tensor) => Ok(tensor),
            Known::Refused => Err(ErrorKind::Unsupported.listing(Vec::new())),
            _ => unsupported(format!("{role} that are not constant")),
        }
    }

    /// Its elements, which are a few constant sizes, axes or positions.
    pub fn integers(&self, role: &str) -> Result<Vec<isize>> {
        if !matches!(self.dtype(), DType::I32 | DType::I64)
            || self.shape().count() as u64 > limits::ARRAYS
        {
            return malformed(format!("its {role} are {}", self.ty));
        }
        let integers = self.constant(role)?.cast(DType::I64).to_vec::<i64>()?;
        let narrow = |integer: i64| integer.clamp(i32::MIN.into(), i32::MAX.into()) as isize;
        Ok(integers.into_iter().map(narrow).collect())
    }

    /// As [`integers`](Self::integers), for `count` of them that are not negative.
    pub fn naturals(&self, role: &str, count: usize) -> Result<Vec<usize>> {
        let integers = self.integers(role)?;
        if integers.len() != count || integers.iter().any(|&integer| integer < 0) {
            return malformed(format!(
                "its {role} are {integers:?}, and it needs {count} that are not negative"
            ));
        }
        Ok(integers.into_iter().map(isize::unsigned_abs).collect())
    }

    /// Its one element, as an axis of `shape`.
    pub fn axis_of(&self, shape: &Shape) -> Result<usize> {
        match self.integers("axes")?[..] {
            [axis] => shape.axis(axis).or_malformed(),
            _ => malformed("it needs one axis"),
        }
    }
}
