//! Packing: a loop that reads a strided operand or a mask many times first copies it, densely and as floats.

use super::Buffers;
use super::nest::{Nest, is_reused};
use super::select::Selected;
use crate::cpu::split;
use crate::loops::{Affine, Operand, Term, TermId};
use crate::storage::Buffer;
use crate::{DType, ErrorKind, Type};
use bytemuck::cast_slice_mut;
use keepdim_autodiff::__private::floats;
use keepdim_kernels::{View, cast};
use keepdim_shape::{Layout, Shape};

/// A dense copy, in the order of the loop.
pub(super) struct Pack {
    pub from: Operand,
    /// It differs from the operand's only for a mask, which becomes floats.
    dtype: DType,
}

/// Points each load that needs a copy at its copy, and gives what to copy. `types` has the type of every
/// slot, and the copies take the slots after those.
pub(super) fn pack(
    terms: &mut [Term<Selected>],
    order: &[TermId],
    nest: &Nest,
    types: &[Type],
) -> Vec<Pack> {
    let mut packs = Vec::new();
    for &id in order {
        let Term { form: Selected::Load(slot, at), dtype, .. } = &mut terms[id] else { continue };
        let is_strided = !matches!(at.strides[nest.rank() - 1], 0 | 1);
        if *dtype != types[*slot].dtype() || is_strided && is_reused(&nest.sizes, at) {
            let layout = Shape::new(&nest.sizes[..])
                .and_then(|shape| {
                    Layout::new(shape, &at.strides[..nest.rank()], at.offset, usize::MAX)
                })
                .ok()
                .and_then(|layout| layout.select(at.moving()))
                .expect("a load stays inside an array, and a loop has elements");
            let from = Operand { slot: *slot, dtype: types[*slot].dtype(), layout };
            (*slot, *at) = (types.len() + packs.len(), Affine::dense(&nest.sizes, at.moving()).0);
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
            split::copy(&buffers.source(from), &mut buffer)?;
        } else {
            let mask = View::strided(buffers.bytes(from.slot), from.layout)?;
            floats!(dtype, T => cast::<u8, T>(mask, cast_slice_mut(&mut buffer)))?;
        }
        Ok(buffer)
    }
}
