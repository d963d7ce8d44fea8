//! Arithmetic on small arrays that need no broadcasting, or with a scalar.
//!
//! The general way plans threads, scratch and tiles, which on these takes longer than the work. This goes straight
//! to the same loop.

use crate::storage::Dense;
use crate::{DType, ErrorKind};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::{BinaryKernel, Float, op};

/// From about here, the general way takes a hundredth of the time.
const MOST_BYTES: usize = 256 << 10;

/// The bytes of `array`, if they are all of it in order, or the one element that it repeats.
#[inline]
pub(super) fn operand(array: &Dense) -> Option<&[u8]> {
    let bytes = array.bytes();
    (array.is_whole() && bytes.len() <= MOST_BYTES || bytes.len() == array.dtype().bytes())
        .then_some(bytes)
}

/// Writes a result, given two operands. `None` stands for what the result held before.
pub(super) type Kernel = fn([Option<&[u8]>; 2], &mut [u8]) -> Result<(), ErrorKind>;

#[inline]
pub(super) fn kernel(op: &Op, dtype: DType) -> Option<Kernel> {
    macro_rules! among {
        ($($name:ident)*) => {
            match (op, dtype) {
                $(
                    (Op::$name { .. }, DType::F32) => Some(run::<f32, op::$name>),
                    (Op::$name { .. }, DType::F64) => Some(run::<f64, op::$name>),
                )*
                _ => None,
            }
        };
    }
    among!(Add Sub Mul Div)
}

fn run<T: Float + Pod, O: op::BinaryOp<T>>(
    [a, b]: [Option<&[u8]>; 2],
    out: &mut [u8],
) -> Result<(), ErrorKind> {
    Ok(BinaryKernel::<T>::run_dense::<O>(
        [a.map(cast_slice), b.map(cast_slice)],
        cast_slice_mut(out),
    )?)
}
