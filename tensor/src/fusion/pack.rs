//! Operands that a loop reads so often that it first copies them into the form that suits it.

use super::affine::Affine;
use super::lower::{Form, Term, TermId};
use super::memory::{Buffers, Operand, Slot};
use super::nest::{Nest, is_reused};
use crate::buffer::Buffer;
use crate::typed::floats;
use crate::{DType, ErrorKind, Type, parallel};
use bytemuck::cast_slice_mut;
use keepdim_kernels::{View, cast};
use keepdim_shape::{Layout, Shape};

/// A dense copy, in the order of the loop.
pub(super) struct Pack {
    pub from: Operand,
    /// It differs from the operand's only for a mask, which becomes floats.
    dtype: DType,
}

/// Points each load that needs a copy at that, from slot `first` on, and gives what to copy. `stored`
/// gives the dtype of a slot.
pub(super) fn pack(
    terms: &mut [Term],
    order: &[TermId],
    nest: &Nest,
    first: Slot,
    stored: &dyn Fn(Slot) -> DType,
) -> Vec<Pack> {
    let mut packs = Vec::new();
    for &id in order {
        let Term { form: Form::Load(slot, at), dtype, .. } = &mut terms[id] else { continue };
        let is_strided = !matches!(at.strides[nest.rank() - 1], 0 | 1);
        if *dtype != stored(*slot) || is_strided && is_reused(&nest.sizes, at) {
            let layout = Shape::new(&nest.sizes[..])
                .and_then(|shape| {
                    Layout::new(shape, &at.strides[..nest.rank()], at.offset, usize::MAX)
                })
                .ok()
                .and_then(|layout| layout.select(at.moving()))
                .expect("a load stays inside an array, and a loop has elements");
            let from = Operand { slot: *slot, dtype: stored(*slot), layout };
            (*slot, *at) = (first + packs.len(), Affine::dense(&nest.sizes, at.moving()).0);
            packs.push(Pack { from, dtype: *dtype });
        }
    }
    packs
}

impl Pack {
    pub fn run(&self, buffers: &Buffers) -> Result<Buffer, ErrorKind> {
        let Self { from, dtype } = self;
        let mut buffer = Buffer::new(Type::new(*dtype, *from.layout.shape()).bytes())?;
        if *dtype == from.dtype {
            parallel::copy(&from.source(buffers), &mut buffer)?;
        } else {
            let mask = View::strided(buffers.bytes(from.slot), from.layout)?;
            floats!(dtype, T => cast::<u8, T>(mask, cast_slice_mut(&mut buffer)))?;
        }
        Ok(buffer)
    }
}
