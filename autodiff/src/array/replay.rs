//! Applies a primitive that is known only by its description.

use super::Array;
use crate::backend::{FromOp, Op, primitives as p};
use crate::{Backend, Type};

/// `op` of `inputs`, which are those of a traced call, and so need no checks. The result has type `output`.
///
/// It is recorded as that call was, so a traced graph can be run again under a derivative. The exceptions are solves
/// and determinants by LU factors, which are constants here.
pub fn replay<B: Backend>(op: &Op, inputs: &[&Array<B>], output: &Type) -> Array<B> {
    macro_rules! recorded {
        ($($name:ident)*) => {
            match op {
                $(Op::$name { .. } if output.dtype.is_float() => Array::apply(p::$name::from_op(op), inputs, output),)*
                _ => Array::apply_constant(*op, inputs, output),
            }
        };
    }
    recorded! {
        Neg Abs Square Relu Sqrt Exp Expm1 Log Log1p Sin Cos Tanh Erf Sigmoid Lgamma Cast
        Add Sub Mul Div Remainder Pow Atan2 Maximum Minimum Gate Select Map Sum Max Min CumSum
        Reshape Broadcast Permute Slice Unslice SetSlice Contiguous Concat Gather ScatterAdd ScatterMax
        Matmul Convolve ConvolveInputAdjoint ConvolveWeightAdjoint
        Cholesky Qr Eigh Svd TriangularSolve Fft
        Gelu GeluSlope Normalize NormalizeAdjoint
    }
}
