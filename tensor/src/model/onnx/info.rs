//! What a file declares of an input or an output.

use super::{element, proto};
use crate::model::error::{Classify, ErrorKind, Result, quoted};
use crate::{DType, Type};
use keepdim_shape::Shape;
use std::fmt;

/// An input or an output of a [`Model`](super::Model). It prints as its type, such as `i64[batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    name: String,
    dtype: Option<DType>,
    sizes: Option<Vec<Size>>,
}

/// The size of one axis of a [`ValueInfo`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// It is always this.
    Fixed(usize),
    /// Each call sets it. This is its name, which may be empty.
    Open(String),
}

impl ValueInfo {
    pub(super) fn new(info: &proto::ValueInfo) -> Result<Self> {
        // An optional tensor is taken to be present.
        let ty = info
            .ty
            .as_ref()
            .and_then(|ty| ty.optional.as_ref().map_or(Some(ty), |it| it.ty.as_ref()));
        if ty.is_some_and(|ty| ty.sequence.or(ty.map).or(ty.sparse).is_some()) {
            return Err(ErrorKind::Unsupported
                .because("an input or output that is a sequence, a map or sparse"));
        }
        let tensor = ty.and_then(|ty| ty.tensor.as_ref());
        let dtype = tensor.filter(|it| it.element != 0).map(|it| element::dtype(it.element.into()));
        let size = |size: &proto::Size| match size.value.and_then(|it| it.try_into().ok()) {
            Some(size) => Size::Fixed(size),
            None => Size::Open(size.name.clone()),
        };
        let shape = tensor.and_then(|it| it.shape.as_ref());
        if shape.is_some_and(|shape| shape.sizes.len() > keepdim_shape::MAX_RANK) {
            return Err(ErrorKind::Unsupported.because("a tensor of over 8 axes"));
        }
        let sizes = shape.map(|shape| shape.sizes.iter().map(size).collect());
        Ok(Self {
            name: info.name.clone(),
            dtype: dtype.transpose().or_kind(ErrorKind::Unsupported)?,
            sizes,
        })
    }

    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its dtype, unless the file leaves that out. Half-precision floats are `F32`.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The size of each axis, unless the file leaves even the rank open.
    pub fn sizes(&self) -> Option<&[Size]> {
        self.sizes.as_deref()
    }

    fn admits(&self, shape: &Shape) -> bool {
        let fits =
            |(size, &found): (&Size, &usize)| !matches!(size, &Size::Fixed(size) if size != found);
        self.sizes().is_none_or(|sizes| {
            sizes.len() == shape.rank() && sizes.iter().zip(shape.iter()).all(fits)
        })
    }

    /// Checks the type of an input.
    pub(super) fn check(&self, found: Type) -> crate::Result<()> {
        if let Some(dtype) = self.dtype.filter(|&dtype| dtype != found.dtype()) {
            return Err(
                crate::ErrorKind::DType { expected: dtype.name(), found: found.dtype() }.into()
            );
        } else if self.admits(found.shape()) {
            return Ok(());
        }
        let expected = self.shape_with(|axis| Some(found.shape().get(axis).copied().unwrap_or(1)));
        let expected = expected.transpose()?.unwrap_or(Shape::SCALAR);
        Err(crate::ErrorKind::Shapes { expected: (&expected).into(), found: found.shape().into() }
            .into())
    }

    /// Its shape, if `open` gives each size that is not fixed.
    pub(super) fn shape_with(
        &self,
        open: impl Fn(usize) -> Option<usize>,
    ) -> Option<keepdim_shape::Result<Shape>> {
        let sizes = self.sizes()?.iter().enumerate().map(|(axis, size)| match size {
            Size::Fixed(size) => Some(*size),
            Size::Open(_) => open(axis),
        });
        Some(Shape::new(&sizes.collect::<Option<Vec<_>>>()?))
    }

    /// Its type where an open first axis, which is the batch, is 1.
    pub(super) fn fixed_type(&self) -> Result<Type> {
        match (self.dtype, self.shape_with(|axis| (axis == 0).then_some(1))) {
            (Some(dtype), Some(shape)) => Ok(Type::new(dtype, shape.or_kind(ErrorKind::TooLarge)?)),
            _ => Err(ErrorKind::OpenSize.because(format!(
                "input {} is {self}, which leaves sizes open",
                quoted(&self.name)
            ))),
        }
    }

    pub(super) fn set_shape(&mut self, shape: &Shape) -> Result<()> {
        if !self.admits(shape) {
            let cause = format!("input {} is {self}, and cannot be {shape}", quoted(&self.name));
            return Err(ErrorKind::Mismatch.because(cause));
        }
        self.sizes = Some(shape.iter().copied().map(Size::Fixed).collect());
        Ok(())
    }
}

impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |size: &Size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Open(name) if name.is_empty() => "?".into(),
            Size::Open(name) => quoted(name).trim_matches('"').into(),
        };
        let sizes = self
            .sizes()
            .map_or("...".into(), |sizes| Vec::from_iter(sizes.iter().map(text)).join(", "));
        write!(f, "{}[{sizes}]", self.dtype.map_or("?", DType::name))
    }
}
