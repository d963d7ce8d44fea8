//! Operands that may be scalars, and the one place where operands broadcast.

use super::Pair;
use crate::dtype::Takes;
use crate::{Array, Backend, Caller, Device, ErrorKind, Result, Scalar, Type};

/// An array, a reference to one, or a scalar, which takes the dtype of the arrays beside it.
pub trait Operand<B: Backend>: Into<Given<B>> {}

impl<B: Backend, T: Into<Given<B>>> Operand<B> for T {}

/// An operand, whatever its type. It cannot be named outside this crate.
pub enum Given<B: Backend> {
    Array(Array<B>),
    Scalar(Scalar),
}

impl<B: Backend> From<Array<B>> for Given<B> {
    fn from(array: Array<B>) -> Self {
        Self::Array(array)
    }
}

impl<B: Backend> From<&Array<B>> for Given<B> {
    fn from(array: &Array<B>) -> Self {
        Self::Array(array.clone())
    }
}

macro_rules! scalars {
    ($($scalar:ty),*) => {$(
        impl<B: Backend> From<$scalar> for Given<B> {
            fn from(scalar: $scalar) -> Self {
                Self::Scalar(scalar.into())
            }
        }
    )*};
}
scalars!(Scalar, f32, f64, i32, i64, i8, u8, usize, bool);

impl<B: Backend> Given<B> {
    pub(crate) fn array(&self) -> Option<&Array<B>> {
        match self {
            Self::Array(array) => Some(array),
            Self::Scalar(_) => None,
        }
    }

    /// An array of exactly this type's shape, if the operand stretches to it.
    pub(crate) fn stretched(self, device: &Device<B>, ty: &Type) -> Array<B> {
        match self {
            Self::Array(array) => array.into_stretched(ty),
            Self::Scalar(scalar) => device.constant(ty, scalar),
        }
    }
}

/// The type to which `arrays` broadcast. They must have one dtype, which the operation `takes`.
pub(crate) fn align<'a, B: Backend + 'a>(
    first: &Type,
    others: impl IntoIterator<Item = &'a Array<B>>,
    takes: Takes,
) -> Result<Type> {
    takes.check(first.dtype)?;
    let mut joint = *first;
    others.into_iter().try_for_each(|other| joint.join(&other.known()))?;
    Ok(joint)
}

impl Type {
    /// Stretches to the type to which this and `other` broadcast.
    fn join(&mut self, other: &Self) -> Result<(), ErrorKind> {
        self.require_dtype(other.dtype)?;
        if other.shape != self.shape {
            self.shape = *self.shape.broadcast(&other.shape).as_ref()?;
        }
        Ok(())
    }
}

impl<B: Backend> Array<B> {
    /// Runs a public elementwise operation on `self` and `other`. `body` gets both, stretched to
    /// one type, and that type.
    pub(crate) fn pairwise(
        self,
        caller: Caller,
        other: Given<B>,
        takes: Takes,
        body: &Body<'_, B>,
    ) -> Self {
        if let Some(failed) = self.first_failed(other.array().as_slice()) {
            return failed;
        }
        let (device, mut ty) = (self.device(), self.known());
        let mut aligned = takes.check(ty.dtype);
        if let (Ok(()), Some(other)) = (&aligned, other.array()) {
            aligned = ty.join(&other.known());
        }
        let result = match aligned {
            Ok(()) => body(&mut self.into_stretched(&ty), &mut other.stretched(&device, &ty), &ty),
            Err(kind) => self.fail(kind),
        };
        result.blamed_on(caller)
    }

    /// Stretches it and lets go, so that the result may be the only owner of its memory.
    fn into_stretched(self, ty: &Type) -> Self {
        if self.known().shape == ty.shape { self } else { self.stretch(&ty.shape) }
    }

    /// Runs the public operation `caller`, which is this elementwise primitive.
    pub(crate) fn binary(
        mut self,
        caller: Caller,
        primitive: &dyn Pair<B>,
        mut other: Given<B>,
        takes: Takes,
    ) -> Self {
        // The usual case has nothing to stretch. Firmware has no flash to spare for that shortcut.
        if const { B::DEFERS }
            && let Given::Array(other) = &mut other
            && let Some(ty) = &B::type_of(&self.value)
            && B::type_of(&other.value).as_ref() == Some(ty)
            && takes.check(ty.dtype).is_ok()
        {
            return Self::apply_pair(primitive, &mut self, other, ty).blamed_on(caller);
        }
        self.pairwise(caller, other, takes, &|a, b, ty| Self::apply_pair(primitive, a, b, ty))
    }

    /// Replaces this array by the result of [`binary`](Self::binary), over its own memory if it can.
    pub(crate) fn assign(
        &mut self,
        caller: Caller,
        primitive: &dyn Pair<B>,
        other: Given<B>,
        takes: Takes,
    ) {
        let ty = self.known();
        let keeps_type = self.first_failed(other.array().as_slice()).is_none()
            && align(&ty, other.array(), takes).is_ok_and(|joint| joint == ty);
        *self = if keeps_type {
            let mut other = other.stretched(&self.device(), &ty);
            Self::apply_pair(primitive, self, &mut other, &ty).blamed_on(caller)
        } else {
            self.clone().binary(caller, primitive, other, takes)
        };
    }
}

type Body<'a, B> = dyn Fn(&mut Array<B>, &mut Array<B>, &Type) -> Array<B> + 'a;
