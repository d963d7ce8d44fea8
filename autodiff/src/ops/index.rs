//! Reading and adding at positions that an array gives. An index out of range is an error.

use super::prelude::*;
use crate::backend::Source;
use crate::typed::{movable, numbers};

impl Primitive for p::Gather {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        movable!(B, call.ty.dtype, T => call.run(|call| {
            kernels::gather(call.view::<T>(0), call.view::<i64>(1), self.axis, call.output())
        }))
    }
}

impl Rule for p::Gather {
    fn saves(_: usize) -> Saves {
        Saves::input(1)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        g.scattered(&at.input(1), self.axis, self.size)
    }
}

impl Primitive for p::ScatterAdd {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        inputs
            .get(1)
            .map_or(0, |indices| kernels::scatter_add_scratch(indices.shape(), self.axis, output))
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        numbers!(B, call.ty.dtype, T => call.run(|call| {
            let (values, indices, ty) = (call.view::<T>(0), call.view::<i64>(1), call.ty);
            let (out, scratch) = call.output_and_scratch();
            out.fill(T::default());
            kernels::scatter_add_with(values, indices, self.axis as isize, &ty.shape, out, scratch)
        }))
    }
}

impl Rule for p::ScatterAdd {
    fn saves(_: usize) -> Saves {
        Saves::input(1)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        g.gathered(&at.input(1), self.axis)
    }
}

impl<B: Backend> Array<B> {
    pub(crate) fn gathered(&self, indices: &Self, axis: usize) -> Self {
        let ty = self.known();
        let gather = p::Gather { axis, size: ty.shape.get(axis).copied().unwrap_or(0) };
        Self::apply(gather, &[self, indices], &ty.with_shape(&indices.known().shape))
    }

    pub(super) fn scattered(&self, indices: &Self, axis: usize, size: usize) -> Self {
        self.apply_shaped(
            p::ScatterAdd { axis },
            &[self, indices],
            &self.known().shape.with_size(axis, size),
        )
    }

    /// These integers as `i64`.
    pub(crate) fn widened(&self) -> Self {
        let found = self.known().dtype;
        match found {
            DType::I64 => self.clone(),
            _ if !found.is_integer() => self.fail(ErrorKind::DType { expected: "integers", found }),
            // The constant keeps the cast out of firmware that has no integer kernels.
            _ if const { DType::I64.is_among(B::DTYPES) } => self.cast(DType::I64),
            _ => self.fail(ErrorKind::Unsupported { what: "indices other than i64" }),
        }
    }

    /// These integers as `i64`, stretched to `shape` on every axis but `axis`.
    fn as_indices(&self, shape: &Shape, axis: usize) -> Result<Self> {
        Ok(self.widened().stretch(&shape.with_size(axis, self.shape()?.size(axis)?)?))
    }

    /// NumPy's `take_along_axis`: `indices` has the same rank, and replaces the position on `axis`.
    /// The other axes broadcast.
    #[track_caller]
    pub fn gather(&self, indices: &Self, axis: impl Integer) -> Self {
        self.operation(Caller::of("gather"), &[indices], |ty| {
            let (axis, picks) = (ty.shape.axis(axis)?, indices.shape()?);
            picks.require_rank(Need::Exactly(ty.shape.rank()))?;
            let others = ty.shape.reduced(AxisSet::single(axis)).broadcast(&picks);
            let others = others.map_err(|error| {
                ty.shape.require_match_except(&picks, axis).err().unwrap_or(error)
            })?;
            Ok(self
                .stretch(&others.with_size(axis, ty.shape[axis])?)
                .gathered(&indices.as_indices(&others, axis)?, axis))
        })
    }

    /// NumPy's `take`: the slices along `axis` that `indices` picks. Its shape replaces that axis.
    #[track_caller]
    pub fn take(&self, indices: &Self, axis: impl Integer) -> Self {
        self.operation(Caller::of("take"), &[indices], |ty| {
            let (axis, picks) = (ty.shape.axis(axis)?, indices.shape()?);
            let line = ty.shape.reduced(!AxisSet::EMPTY).with_size(axis, picks.count())?;
            let taken = self.gathered(&indices.reshaped(&line).as_indices(&ty.shape, axis)?, axis);
            Ok(taken.reshaped(&ty.shape.splice(axis..axis + 1, &picks)?))
        })
    }

    /// This array plus the adjoint of [`gather`](Self::gather): each of `values` is added where its
    /// index points. `values` broadcasts to the shape of `indices`.
    #[track_caller]
    pub fn scatter_add(&self, indices: &Self, values: &Self, axis: impl Integer) -> Self {
        self.scattering(
            Caller::of("scatter_add"),
            indices,
            values,
            axis.saturate(),
            |indices, values, axis| {
                let ty = self.ty()?;
                Takes::Numbers.check(ty.dtype)?;
                Ok(self + values.scattered(&indices, axis, ty.shape[axis]))
            },
        )
    }

    /// Runs a public scatter. `body` gets the indices and the values, stretched to one shape, and the axis.
    pub(super) fn scattering(
        &self,
        caller: Caller,
        indices: &Self,
        values: &Self,
        axis: isize,
        body: impl FnOnce(Self, Self, usize) -> Result<Self>,
    ) -> Self {
        self.operation(caller, &[indices, values], |ty| {
            let axis = ty.shape.axis(axis)?;
            ty.require_dtype(values.dtype()?)?;
            indices.shape()?.require_rank(Need::Exactly(ty.shape.rank()))?;
            let indices = indices.as_indices(&ty.shape, axis)?;
            let values = values.stretch(&indices.shape()?).check()?;
            body(indices, values, axis)
        })
    }

    /// Adds a last axis of size `classes`, with 1 at each of these integers and 0 elsewhere.
    #[track_caller]
    pub fn one_hot(&self, classes: usize, dtype: DType) -> Self {
        self.op("one_hot", |ty| {
            let (shape, axis) = (ty.shape.unsqueeze(-1)?, ty.shape.rank());
            let ones =
                self.device().ones(shape, if dtype == DType::Bool { DType::U8 } else { dtype });
            Ok(ones
                .scattered(&self.reshaped(&shape).as_indices(&shape, axis)?, axis, classes)
                .cast(dtype))
        })
    }
}
