//! Packs constant weights, once for all the plans that read them.
//!
//! `jit` has a plan for each shape of its inputs, as for each length of a decoder's cache. So packed weights are
//! found again by the memory that they came from, for as long as any plan holds them.

use crate::cpu::eager;
use crate::storage::{Buffer, Dense};
use crate::{ErrorKind, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_kernels::View;
use keepdim_kernels::packed::{Panels, winograd};
use keepdim_shape::{Layout, Shape};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Format {
    /// The panels of each of so many groups.
    Panels(usize),
    Winograd,
    /// The channels of each tap, for a depthwise layer.
    Taps,
}

pub(super) struct Packed {
    elements: Buffer,
    /// While this holds them, their memory can be neither changed nor used again.
    pub source: Arc<Dense>,
}

/// The address of the weights' memory, their place in it, and how they are packed.
type Key = (usize, Layout, Format);

impl Packed {
    /// `weights` are `[filters, height, width, channels of a group]`.
    pub fn of(weights: &Arc<Dense>, format: Format) -> Result<Arc<Self>, ErrorKind> {
        static ALL: LazyLock<Mutex<HashMap<Key, Weak<Packed>>>> = LazyLock::new(Mutex::default);
        let all = || ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (weights.bytes().as_ptr().addr(), *weights.layout(), format);
        if let Some(packed) = all().get(&key).and_then(Weak::upgrade) {
            return Ok(packed);
        }
        let packed = Arc::new(Self { elements: pack(weights, format)?, source: weights.clone() });
        let mut all = all();
        if all.len() == all.capacity() {
            all.retain(|_, packed| packed.strong_count() > 0);
        }
        all.insert(key, Arc::downgrade(&packed));
        Ok(packed)
    }

    pub fn elements(&self) -> &[f32] {
        cast_slice(&self.elements)
    }
}

fn pack(weights: &Arc<Dense>, format: Format) -> Result<Buffer, ErrorKind> {
    let (layout, shape) = (weights.layout(), weights.layout().shape());
    let (filters, terms) = (shape[0], shape.count() / shape[0]);
    let floats = |len: usize| Buffer::new(len * size_of::<f32>());
    match format {
        Format::Taps => {
            let mut packed = floats(shape.count())?;
            let turned = weights.typed::<f32>()?.arrange(|it| it.permute([1, 2, 3, 0]))?;
            keepdim_kernels::copy(turned, cast_slice_mut(&mut packed))?;
            Ok(packed)
        }
        Format::Winograd => {
            let mut packed = floats(winograd::packed_len([shape[3], filters]))?;
            let turned = weights.typed::<f32>()?.arrange(|it| it.permute([0, 3, 1, 2]))?;
            winograd::pack(turned, false, cast_slice_mut(&mut packed));
            Ok(packed)
        }
        Format::Panels(groups) => {
            let (rows, each) = (Shape::new([filters, terms])?, filters / groups);
            let (dense, matrix) = match layout.reshape(&rows) {
                Some(matrix) => (weights.clone(), matrix),
                None => (eager::contiguous(weights)?, Layout::contiguous(rows)),
            };
            let len = Panels::<f32>::packed_len([terms, each]);
            let mut packed = floats(groups * len)?;
            for (group, out) in cast_slice_mut::<u8, f32>(&mut packed).chunks_mut(len).enumerate() {
                let own =
                    matrix.span((group * each..(group + 1) * each).into(), 0)?.permute([1, 0])?;
                Panels::pack(View::strided(cast_slice(dense.bytes()), own)?, out);
            }
            Ok(packed)
        }
    }
}
