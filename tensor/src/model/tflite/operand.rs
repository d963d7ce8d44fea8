//! A tensor of the file, as an operator sees it.

use super::error::{Classify, malformed, quoted, unsupported};
use super::flatbuffer::numbers;
use super::{ErrorKind, Quantization, Result, limits, names, schema};
use crate::{DType, Tensor, Type};
use keepdim_shape::{MAX_RANK, Shape};

/// What importing knows of a tensor's elements.
#[derive(Clone)]
pub(super) enum Known {
    /// They depend on the model's inputs.
    Variable,
    Constant(Tensor),
    /// They would be constant, but come from something that has been refused.
    Refused,
}

pub(super) struct Operand<'a> {
    pub source: &'a schema::Tensor<'a>,
    pub ty: Type,
    pub known: Known,
}

impl schema::Tensor<'_> {
    /// Its type, or all that it has that is not supported.
    pub fn ty(&self) -> Result<Type> {
        let mut refusals = Vec::from_iter(self.refusals.iter().map(|&what| what.to_owned()));
        let dtype = match &*names::tensor_type(self.element) {
            "FLOAT32" => DType::F32,
            "INT8" => DType::I8,
            "INT32" => DType::I32,
            "INT64" => DType::I64,
            name => {
                refusals.push(format!("the type {name}"));
                DType::U8
            }
        };
        if self.sizes.len() > MAX_RANK {
            refusals.push(format!("a tensor with more than {MAX_RANK} axes"));
        } else if self.sizes.iter().any(|&size| size < 0) {
            refusals.push("a tensor whose size is not known".into());
        } else if self.sizes.contains(&0) && matches!(dtype, DType::F32 | DType::I8) {
            refusals.push("a tensor with no elements".into());
        }
        if !refusals.is_empty() {
            return Err(ErrorKind::Unsupported.listing(refusals));
        }
        let sizes = self.sizes.iter().map(|&size| size.max(1) as u64);
        let bytes = sizes.fold(dtype.bytes() as u64, u64::saturating_mul);
        limits::check("bytes in a tensor", bytes, limits::ACTIVATION_BYTES)?;
        Ok(Type::new(dtype, Shape::new(&self.sizes[..]).or_malformed()?))
    }

    /// The elements that the file holds for it, which have type `ty`.
    pub fn elements(&self, ty: &Type) -> Result<Tensor> {
        if self.data.len() != ty.bytes() {
            let (name, found) = (quoted(&self.name), self.data.len());
            return malformed(format!("tensor {name} is {ty}, and has {found} bytes"));
        }
        Ok(match ty.dtype() {
            DType::F32 => Tensor::from_vec(numbers::<f32>(self.data), ty.shape()),
            DType::I32 => Tensor::from_vec(numbers::<i32>(self.data), ty.shape()),
            DType::I64 => Tensor::from_vec(numbers::<i64>(self.data), ty.shape()),
            _ => Tensor::from_slice::<i8>(bytemuck::cast_slice(self.data), ty.shape()),
        }?)
    }

    /// What its integers stand for, if it is int8 and says so.
    pub fn quantization(&self, ty: &Type) -> Result<Option<Quantization>> {
        match (&self.scales[..], &self.zero_points[..]) {
            _ if ty.dtype() != DType::I8 => Ok(None),
            ([], _) => Ok(None),
            (&[scale], &[zero_point]) => match i8::try_from(zero_point) {
                Ok(zero_point) if scale > 0.0 && scale.is_finite() => {
                    Ok(Some(Quantization::new(scale, zero_point)))
                }
                _ => malformed(format!(
                    "tensor {} has scale {scale} and zero point {zero_point}",
                    quoted(&self.name)
                )),
            },
            ([_], _) => malformed(format!("tensor {} needs one zero point", quoted(&self.name))),
            _ => unsupported("a scale for each channel of a tensor other than its weights"),
        }
    }
}

impl Operand<'_> {
    pub fn shape(&self) -> &Shape {
        self.ty.shape()
    }

    pub fn is_int8(&self) -> bool {
        self.ty.dtype() == DType::I8
    }

    /// Its sizes, of which it must have `N`.
    pub fn sizes<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape().sizes().try_into().or_else(|_| {
            malformed(format!("{} is {}, and needs {N} axes", quoted(&self.source.name), self.ty))
        })
    }

    pub fn optional_quantization(&self) -> Result<Option<Quantization>> {
        self.source.quantization(&self.ty)
    }

    pub fn quantization(&self) -> Result<Quantization> {
        match self.optional_quantization()? {
            Some(quantization) => Ok(quantization),
            None => unsupported("an int8 tensor that has no scale"),
        }
    }

    /// Its elements, which must not depend on the model's inputs. `role` says what they are.
    pub fn constant(&self, role: &str) -> Result<&Tensor> {
        match &self.known {
            Known::Constant(tensor) => Ok(tensor),
            Known::Variable => unsupported(format!("{role} that are not constant")),
            Known::Refused => Err(ErrorKind::Unsupported.listing(Vec::new())),
        }
    }

    /// Its elements, which are a few constant sizes, axes or positions.
    pub fn integers(&self, role: &str) -> Result<Vec<isize>> {
        if !matches!(self.ty.dtype(), DType::I32 | DType::I64) || self.shape().count() > 32 {
            return malformed(format!("its {role} are {}", self.ty));
        }
        let integers = self.constant(role)?.cast(DType::I64).to_vec::<i64>()?;
        let narrow = |integer: i64| integer.clamp(i32::MIN.into(), i32::MAX.into()) as isize;
        Ok(integers.into_iter().map(narrow).collect())
    }
}
