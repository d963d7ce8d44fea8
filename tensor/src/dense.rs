//! Arrays whose elements are in memory, and the eager evaluation of primitives on them.

use crate::buffer::Buffer;
use crate::typed::movable;
use crate::{DType, ErrorKind, Type, parallel};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use keepdim_autodiff::backend::{MAX_INPUTS, Op, Primitive, Source};
use keepdim_kernels::{View, copy_into};
use keepdim_shape::{AxisSet, Layout};
use std::sync::Arc;

pub(crate) struct Dense {
    dtype: DType,
    layout: Layout,
    memory: Memory,
}

/// An array that is not a view holds its buffer itself, which saves an allocation for each op.
enum Memory {
    Own(Buffer),
    /// The array that holds the buffer. It is never a view itself.
    Of(Arc<Dense>),
}

impl Dense {
    /// A row-major array whose bytes `fill` writes.
    pub fn new(
        ty: &Type,
        fill: impl FnOnce(&mut [u8]) -> Result<(), ErrorKind>,
    ) -> Result<Arc<Self>, ErrorKind> {
        let mut buffer = Buffer::new(ty.bytes())?;
        fill(&mut buffer)?;
        Ok(Self::holding(ty, buffer))
    }

    /// A row-major array of what `buffer` holds.
    pub fn holding(ty: &Type, buffer: Buffer) -> Arc<Self> {
        let layout = Layout::contiguous(*ty.shape());
        Arc::new(Self { dtype: ty.dtype(), layout, memory: Memory::Own(buffer) })
    }

    /// The same elements in row-major order from the start of their memory.
    pub fn packed(self: &Arc<Self>) -> Result<Arc<Self>, ErrorKind> {
        if self.layout.is_contiguous() && self.layout.offset() == 0 {
            return Ok(self.clone());
        }
        Self::new(&self.ty(), |bytes| parallel::copy(&self.source(), bytes))
    }

    #[inline]
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, *self.layout.shape())
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The axes along which it repeats.
    pub fn stretched(&self) -> AxisSet {
        let axes = self.layout.axes().enumerate();
        axes.filter(|&(_, (size, stride))| size > 1 && stride == 0).map(|(axis, _)| axis).collect()
    }

    /// All the memory that its layout points into.
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Own(buffer) => buffer,
            Memory::Of(owner) => owner.bytes(),
        }
    }

    /// The one element in its memory, if that is a float.
    pub fn only_float(&self) -> Option<f64> {
        match self.dtype {
            DType::F32 => self.bytes().try_into().ok().map(f32::from_ne_bytes).map(f64::from),
            DType::F64 => self.bytes().try_into().ok().map(f64::from_ne_bytes),
            _ => None,
        }
    }

    pub fn source(&self) -> Source<'_> {
        Source::new(self.dtype, &self.layout, self.bytes())
    }

    /// The same memory through a layout that was derived from this one's.
    pub fn view(self: &Arc<Self>, layout: Layout) -> Arc<Self> {
        if layout == self.layout {
            return self.clone();
        }
        let owner = match &self.memory {
            Memory::Own(_) => self,
            Memory::Of(owner) => owner,
        };
        Arc::new(Self { dtype: self.dtype, layout, memory: Memory::Of(owner.clone()) })
    }

    /// All its memory, if nothing else can see that, and it is exactly this array in row-major order.
    pub fn exclusive(self: &mut Arc<Self>) -> Option<&mut [u8]> {
        if Arc::strong_count(self) > 1
            || !self.layout.is_contiguous()
            || self.bytes().len() != self.ty().bytes()
        {
            return None;
        }
        match &mut Arc::get_mut(self)?.memory {
            Memory::Own(buffer) => Some(buffer),
            Memory::Of(owner) => owner.exclusive(),
        }
    }

    pub fn apply(op: &Op, inputs: &[&Arc<Self>], output: &Type) -> Result<Arc<Self>, ErrorKind> {
        if let Some(layout) = op.view(&inputs[0].layout, output.shape()) {
            return Ok(inputs[0].view(layout));
        }
        let mut sources = [inputs[0].source(); MAX_INPUTS];
        sources.iter_mut().zip(inputs).skip(1).for_each(|(source, input)| *source = input.source());
        Self::new(output, |bytes| parallel::evaluate(op, &sources[..inputs.len()], output, bytes))
    }

    /// The array of type `ty` that is `parts`, one after another along `axis`.
    pub fn join(parts: &[Arc<Self>], axis: usize, ty: &Type) -> Result<Arc<Self>, ErrorKind> {
        let (whole, mut start) = (Layout::contiguous(*ty.shape()), 0);
        Self::new(ty, |out| {
            parts.iter().try_for_each(|part| {
                let range = start..start + part.layout.shape()[axis];
                start = range.end;
                let place = whole.span(range.into(), axis)?;
                Ok(movable!(ty.dtype(), T => copy_into(part.typed::<T>()?, cast_slice_mut(out), &place))?)
            })
        })
    }

    pub fn typed<T: Pod>(&self) -> keepdim_kernels::Result<View<'_, T>> {
        View::strided(cast_slice(self.bytes()), self.layout)
    }

    /// Writes `op` of `self` and `other` over `self`, which is input `position`, if that is safe.
    pub fn overwrite(
        self: &mut Arc<Self>,
        op: &Op,
        position: usize,
        other: &Self,
    ) -> Option<Result<(), ErrorKind>> {
        self.exclusive()?;
        let (ty, layout) = (self.ty(), self.layout);
        let mut sources = [other.source(); 2];
        sources[position] = Source::output(ty.dtype(), &layout);
        Some(parallel::evaluate(op, &sources, &ty, self.exclusive()?))
    }
}
