//! An operator's inputs at run time, and the reading of those that are settings.

use crate::model::onnx::run::{Run, Value};
use crate::{DType, ErrorKind, Result, Tensor, ToDevice};
use keepdim_shape::{Need, Shape};
use std::cell::OnceCell;
use std::ops::Index;

/// The most elements in an input that is a list of settings, such as the sizes of a `Split`.
const LONGEST_LIST: usize = 1 << 20;

pub(super) struct Inputs<'a> {
    tensors: Vec<Option<Tensor>>,
    /// A failed tensor, which stands for one that is needed and absent.
    missing: OnceCell<Tensor>,
    pub run: &'a Run,
}

impl Index<usize> for Inputs<'_> {
    type Output = Tensor;

    fn index(&self, position: usize) -> &Tensor {
        let missing = || fail(ErrorKind::Argument("an input that it needs is absent").into());
        self.get(position).unwrap_or_else(|| self.missing.get_or_init(missing))
    }
}

impl<'a> Inputs<'a> {
    pub fn new(values: Vec<Value>, run: &'a Run) -> Result<Self> {
        let tensors = values.iter().map(|value| match value {
            Value::Absent => Ok(None),
            value => value.tensor().cloned().map(Some),
        });
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, missing: OnceCell::new(), run })
    }

    pub fn get(&self, position: usize) -> Option<&Tensor> {
        self.tensors.get(position)?.as_ref()
    }

    pub fn given(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().flatten()
    }

    /// For an operator of which each input is needed.
    pub fn all(&self) -> impl Iterator<Item = &Tensor> {
        (0..self.tensors.len()).map(|position| &self[position])
    }

    /// The elements of an input that must be given.
    pub fn ints(&self, position: usize) -> Result<Vec<i64>> {
        list(&self[position])?.to_cpu().cast(DType::I64).to_vec()
    }

    pub fn floats(&self, position: usize) -> Result<Vec<f64>> {
        list(&self[position])?.to_cpu().cast(DType::F64).to_vec()
    }

    pub fn sizes(&self, position: usize) -> Result<Vec<usize>> {
        self.ints(position)?.into_iter().map(size).collect()
    }

    /// Its only element.
    pub fn int(&self, position: usize) -> Result<i64> {
        self[position].to_cpu().cast(DType::I64).item()
    }

    pub fn float(&self, position: usize) -> Result<f64> {
        self[position].to_cpu().cast(DType::F64).item()
    }

    /// Reads an input with one of the methods above, if it is given.
    pub fn optional<T>(
        &self,
        position: usize,
        read: fn(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(position).map(|_| read(self, position)).transpose()
    }

    /// A list that older opsets have as an `attribute`, and newer ones as an input.
    pub fn ints_or(
        &self,
        position: usize,
        attribute: &Option<Vec<i64>>,
    ) -> Result<Option<Vec<i64>>> {
        Ok(self.optional(position, Self::ints)?.or_else(|| attribute.clone()))
    }
}

fn list(x: &Tensor) -> Result<&Tensor> {
    ensure(x.shape()?.count() <= LONGEST_LIST, "an input that is a setting has too many elements")
        .map(|()| x)
}

pub(super) fn fail(error: crate::Error) -> Tensor {
    crate::model::interpreter::failed(error, crate::Caller::of("forward"))
}

pub(super) fn invalid<T>(cause: &'static str) -> Result<T> {
    Err(ErrorKind::Argument(cause).into())
}

pub(super) fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { invalid(otherwise) }
}

/// A size that a tensor gives. It is small enough that products of two do not overflow.
pub(super) fn size(value: i64) -> Result<usize> {
    ensure(value >= 0, "a size is negative")?;
    ensure(value <= i32::MAX.into(), "a size is over the limit of 2,147,483,647")
        .map(|()| value as usize)
}

pub(super) fn rank(x: &Tensor) -> Result<usize> {
    Ok(x.shape()?.rank())
}

/// The sizes of a tensor that must have `N` axes.
pub(super) fn sizes_of<const N: usize>(x: &Tensor) -> Result<[usize; N]> {
    let shape = x.shape()?;
    shape.require_rank(Need::Exactly(N))?;
    Ok(std::array::from_fn(|axis| shape[axis]))
}

/// The value of `x`, if it has one element and is a plain constant. An operator may then take a faster way.
pub(in crate::model::onnx) fn known(x: &Tensor) -> Option<crate::Scalar> {
    let is_plain = x.shape().ok()?.count() == 1 && !x.is_lazy() && !x.is_tracked();
    is_plain.then(|| x.nth(0).ok())?
}

/// The positions along `axis` of `shape`, as `i64` with size 1 on the other axes.
pub(super) fn positions(shape: &Shape, axis: usize) -> Tensor {
    let sizes =
        Vec::from_iter(shape.iter().enumerate().map(|(k, &size)| if k == axis { size } else { 1 }));
    Tensor::from_fn(&sizes, |k| k as i64)
}
