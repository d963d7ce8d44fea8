//! Arrays whose elements are in memory.

use super::Buffer;
#[cfg(feature = "gpu")]
use super::gpu::Resident;
use crate::{DType, ErrorKind, Type};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use keepdim_autodiff::backend::Source;
use keepdim_kernels::View;
use keepdim_shape::{AxisSet, Layout};
use std::sync::Arc;

/// A buffer, and a layout that says where each element is in it. The layout may have any strides.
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
    /// A buffer on a GPU.
    #[cfg(feature = "gpu")]
    Gpu(Arc<Resident>),
    /// None, since the array is a [stand-in](Dense::stand_in).
    Absent {
        position: usize,
        uniform: Option<f64>,
        is_on_gpu: bool,
    },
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

    /// A row-major array of `values`, of a float type.
    pub fn of_floats(values: &[f64], ty: &Type) -> Result<Arc<Self>, ErrorKind> {
        Self::new(ty, |bytes| {
            match ty.dtype() {
                DType::F32 => cast_slice_mut::<_, f32>(bytes)
                    .iter_mut()
                    .zip(values)
                    .for_each(|(out, &x)| *out = x as f32),
                _ => cast_slice_mut(bytes).copy_from_slice(values),
            }
            Ok(())
        })
    }

    /// A row-major array of what `buffer` holds.
    pub fn holding(ty: &Type, buffer: Buffer) -> Arc<Self> {
        let layout = Layout::contiguous(*ty.shape());
        Arc::new(Self { dtype: ty.dtype(), layout, memory: Memory::Own(buffer) })
    }

    /// An array of this type and layout with no elements, for which a plan can be made but not run. It stands for the
    /// one at `position` among those that the plan will be given. Planning knows only whether it is `uniform`, and with what value.
    pub fn stand_in(&self, position: usize, uniform: Option<f64>) -> Arc<Self> {
        let is_on_gpu = self.is_on_gpu();
        Arc::new(Self { memory: Memory::Absent { position, uniform, is_on_gpu }, ..*self })
    }

    #[cfg(feature = "gpu")]
    pub fn on_gpu(dtype: DType, layout: Layout, resident: Resident) -> Arc<Self> {
        Arc::new(Self { dtype, layout, memory: Memory::Gpu(Arc::new(resident)) })
    }

    #[cfg(feature = "gpu")]
    pub fn resident(&self) -> Option<&Resident> {
        if let Memory::Gpu(resident) = &self.memory { Some(resident) } else { None }
    }

    /// Where its memory is.
    #[inline]
    pub fn place(&self) -> super::Place {
        #[cfg(feature = "gpu")]
        if let Some(resident) = self.resident() {
            return super::Place::on(&resident.buffer.context);
        }
        super::Place::HOST
    }

    /// Whether it is on a GPU, or stands for an array that is. It then has no [`bytes`](Self::bytes).
    #[inline]
    pub fn is_on_gpu(&self) -> bool {
        match self.memory {
            #[cfg(feature = "gpu")]
            Memory::Gpu(_) => true,
            Memory::Absent { is_on_gpu, .. } => is_on_gpu,
            _ => false,
        }
    }

    /// Whether it is one number on the host, perhaps broadcast.
    #[cfg(feature = "gpu")]
    pub fn is_scalar(&self) -> bool {
        !self.is_on_gpu() && self.layout.shape().reduced(self.stretched()).count() == 1
    }

    /// What tells its memory from any other: its bytes if they are few, and otherwise their address.
    pub fn identity(&self) -> Result<&[u8], usize> {
        #[cfg(feature = "gpu")]
        if let Some(resident) = self.resident() {
            return Err(Arc::as_ptr(&resident.buffer).addr());
        }
        let bytes = self.bytes();
        if bytes.len() <= 64 { Ok(bytes) } else { Err(bytes.as_ptr().addr()) }
    }

    /// The position that it stands for, if it is a [stand-in](Self::stand_in).
    pub fn stands_for(&self) -> Option<usize> {
        if let Memory::Absent { position, .. } = self.memory { Some(position) } else { None }
    }

    #[inline]
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, *self.layout.shape())
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether it has elements, and is known to be exactly its memory in row-major order, as all but views are.
    #[inline]
    pub fn is_whole(&self) -> bool {
        matches!(&self.memory, Memory::Own(buffer) if !buffer.is_empty())
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The axes along which it is broadcast, and so has stride 0.
    pub fn stretched(&self) -> AxisSet {
        let axes = self.layout.axes().enumerate();
        axes.filter(|&(_, (size, stride))| size > 1 && stride == 0).map(|(axis, _)| axis).collect()
    }

    /// All the memory that its layout points into.
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Own(buffer) => buffer,
            Memory::Of(owner) => owner.bytes(),
            _ => &[],
        }
    }

    /// The one element in its memory, if that is a float.
    pub fn only_float(&self) -> Option<f64> {
        if let Memory::Absent { uniform, .. } = self.memory {
            return uniform.filter(|_| self.dtype.is_float());
        }
        match self.dtype {
            DType::F32 => self.bytes().try_into().ok().map(f32::from_ne_bytes).map(f64::from),
            DType::F64 => self.bytes().try_into().ok().map(f64::from_ne_bytes),
            _ => None,
        }
    }

    /// The value of every element, if they are all equal and are floats, `i16` or `i8`.
    pub fn uniform(&self) -> Option<f64> {
        fn of<T: Pod + PartialEq + Into<f64>>(dense: &Dense) -> Option<f64> {
            let elements = cast_slice::<u8, T>(dense.bytes());
            let distinct = dense.layout.select(!dense.stretched())?;
            let mut values = distinct.offsets().map(|at| elements[at]);
            let first = values.next()?;
            values.all(|value| value == first).then(|| first.into())
        }
        if let Memory::Absent { uniform, .. } = self.memory {
            return uniform;
        }
        match self.dtype {
            _ if self.is_on_gpu() => None,
            DType::F32 => of::<f32>(self),
            DType::F64 => of::<f64>(self),
            DType::I16 => of::<i16>(self),
            DType::I8 => of::<i8>(self),
            _ => None,
        }
    }

    /// A view of the first position on each of `axes`.
    pub fn first_along(self: &Arc<Self>, axes: AxisSet) -> Result<Arc<Self>, ErrorKind> {
        let layout =
            axes.iter().try_fold(self.layout, |layout, axis| layout.span((0..1).into(), axis));
        Ok(self.view(layout?))
    }

    pub fn source(&self) -> Source<'_> {
        Source::new(self.dtype, &self.layout, self.bytes())
    }

    /// The same memory through a layout that was derived from this one's.
    pub fn view(self: &Arc<Self>, layout: Layout) -> Arc<Self> {
        if layout == self.layout {
            return self.clone();
        }
        let memory = match self.memory {
            Memory::Own(_) => Memory::Of(self.clone()),
            Memory::Of(ref owner) => Memory::Of(owner.clone()),
            #[cfg(feature = "gpu")]
            Memory::Gpu(ref resident) => Memory::Gpu(resident.clone()),
            Memory::Absent { position, uniform, is_on_gpu } => {
                Memory::Absent { position, uniform, is_on_gpu }
            }
        };
        Arc::new(Self { dtype: self.dtype, layout, memory })
    }

    /// All its memory, if nothing else can see that, and it is exactly this array in row-major order.
    pub fn exclusive(self: &mut Arc<Self>) -> Option<&mut [u8]> {
        let is_dense = || self.layout.is_contiguous() && self.bytes().len() == self.ty().bytes();
        if Arc::strong_count(self) > 1 || !(self.is_whole() || is_dense()) {
            return None;
        }
        match &mut Arc::get_mut(self)?.memory {
            Memory::Own(buffer) => Some(buffer),
            Memory::Of(owner) => owner.exclusive(),
            _ => None,
        }
    }

    pub fn typed<T: Pod>(&self) -> keepdim_kernels::Result<View<'_, T>> {
        View::strided(cast_slice(self.bytes()), self.layout)
    }
}
