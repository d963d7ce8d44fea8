//! Which fast paths `Dyn` takes, in place of the composites that define them.

use super::backend::{Dyn, State, Value};
use crate::Backend;
use crate::ir::is_expanded;
use keepdim_autodiff::backend::Op;

/// In fewer dimensions than this, a fused loop over the coordinates is as fast as a product.
const FEWEST_DIMENSIONS: usize = 24;

/// `ExpSum` of an array in memory pays for rows of this length, if there are this many elements in all. The
/// gradient is then a fused loop, which must repay its plan.
const SHORTEST_ROW: usize = 64;
const FEWEST_ELEMENTS: usize = 1 << 16;

#[inline]
pub(super) fn takes(op: &Op, input: &Value) -> bool {
    let shape = || Dyn::type_of(input).map(|ty| *ty.shape()).unwrap_or_default();
    match (op, &input.0) {
        // Exported code uses the fewest kernels.
        _ if input.is_exported() => false,
        #[cfg(feature = "gpu")]
        _ if !Dyn::device(input).is_host() && !super::gpu::takes_fast_path(op, input) => false,
        // These have no batching rules.
        (
            Op::ExpSum { .. }
            | Op::Distances { .. }
            | Op::Normalize { .. }
            | Op::NormalizeAdjoint { .. },
            State::Batched(_),
        ) => false,
        // Its results are stored, so they must not be expanded too.
        (&Op::ExpSum { axis, .. }, _) if Dyn::is_expanded(input) => {
            input.formula().is_ok_and(|lazy| {
                !is_expanded(lazy.value.count() / shape()[axis], lazy.value.footprint)
            })
        }
        (&Op::ExpSum { axis, .. }, _) => {
            let shape = shape();
            axis + 1 == shape.rank()
                && shape[axis] >= SHORTEST_ROW
                && shape.count() >= FEWEST_ELEMENTS
        }
        // Lazy distances stay a formula, so that a reduction of them needs only linear memory.
        (Op::Distances { .. }, state) => {
            matches!(state, State::Dense(_)) && shape().last() >= Some(&FEWEST_DIMENSIONS)
        }
        // Its composite has products, which need their inputs in memory too.
        (Op::Attend { .. }, _) => true,
        // The others need their input in memory, which an expanded input should never be. Their composites fuse.
        _ => !Dyn::is_expanded(input),
    }
}
