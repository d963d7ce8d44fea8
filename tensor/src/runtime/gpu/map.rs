//! A user's scalar function on a GPU, as the primitives of its [formula](crate::gpu::scalar).

use super::{Result, bare, formula_of};
use crate::gpu::scalar::{self, Atom, Method};
use crate::runtime::lazy::Lazy;
use crate::storage::Place;
use crate::{Backend, DType, Dyn, Tensor, Type, Value};
use keepdim_autodiff::backend::ScalarKernel;
use std::f64::consts::LN_2;
use std::sync::Arc;

/// `kernel` of `inputs`, or `None` if it is opaque.
pub(super) fn expand(
    kernel: &ScalarKernel,
    inputs: &[Arc<Lazy>],
    constants: Option<&Value>,
    ty: &Type,
    place: &Place,
) -> Option<Result<Arc<Lazy>>> {
    let constants = constants.map_or(Ok(&[][..]), Dyn::elements).ok()?;
    let formula = scalar::formula(kernel, constants, ty.dtype())?;
    let tensor = |atom: &Atom, values: &[Tensor]| match *atom {
        Atom::Step(step) => values[step].clone(),
        Atom::Truth(holds) => Tensor::full(ty.shape(), holds, DType::Bool),
        Atom::Number(bits) => Tensor::full(ty.shape(), f64::from_bits(bits), ty.dtype()),
    };
    let mut values = Vec::new();
    for &(method, ref arguments) in &formula.steps {
        values.push(match method {
            Method::Argument(position) => bare(&inputs[position], place),
            _ => apply(method, &Vec::from_iter(arguments.iter().map(|atom| tensor(atom, &values)))),
        });
    }
    Some(formula_of(&tensor(&formula.results[0], &values)))
}

/// Whether the sign of `x` is negative, as that of −0 is.
fn is_negative(x: &Tensor) -> Tensor {
    x.lt(0) | x.reciprocal().lt(0)
}

fn with_sign(magnitude: Tensor, sign: &Tensor) -> Tensor {
    is_negative(sign).select(-&magnitude, magnitude)
}

fn truncated(x: &Tensor) -> Tensor {
    x.lt(0).select(x.ceil(), x.floor())
}

/// The method of Rust's floats, whose edge cases sometimes differ from those of the tensor operation of that name.
fn apply(method: Method, arguments: &[Tensor]) -> Tensor {
    let (x, y) = (&arguments[0], &arguments[arguments.len() - 1]);
    // Beyond this, a square would overflow, and adding 1 to it would change nothing.
    let is_huge = |size: &Tensor| size.gt(1e9);
    match method {
        Method::Neg => -x,
        Method::Floor => x.floor(),
        Method::Ceil => x.ceil(),
        Method::Round => {
            (x - truncated(x)).abs().ge(0.5).select(truncated(x) + x.sign(), truncated(x))
        }
        Method::Trunc => truncated(x),
        Method::Fract => x - truncated(x),
        Method::Abs => x.abs(),
        Method::Signum => x.isnan().select(x, with_sign(x.full_like(1), x)),
        Method::Recip => x.reciprocal(),
        Method::Sqrt => x.sqrt(),
        Method::Cbrt => with_sign(x.abs().pow(1.0 / 3.0), x),
        Method::Exp => x.exp(),
        Method::Exp2 => x.full_like(2).pow(x),
        Method::ExpM1 => x.expm1(),
        Method::Ln => x.log(),
        Method::Log2 => x.log2(),
        Method::Log10 => x.log10(),
        Method::Ln1p => x.log1p(),
        Method::Sin => x.sin(),
        Method::Cos => x.cos(),
        Method::Tan => x.tan(),
        Method::Asin => x.asin(),
        Method::Acos => x.acos(),
        Method::Atan => x.atan(),
        Method::Sinh => x.sinh(),
        Method::Cosh => x.cosh(),
        Method::Tanh => x.tanh(),
        Method::Asinh => {
            let size = x.abs();
            let near = (&size + size.square() / ((size.square() + 1).sqrt() + 1)).log1p();
            with_sign(is_huge(&size).select(size.log() + LN_2, near), x)
        }
        Method::Acosh => {
            is_huge(x).select(x.log() + LN_2, (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())
        }
        Method::Atanh => (x.log1p() - (-x).log1p()) * 0.5,
        Method::Erf => x.erf(),
        Method::Powi(power) => x.powi(power),
        Method::Add => x + y,
        Method::Sub => x - y,
        Method::Mul => x * y,
        Method::Div => x / y,
        Method::Rem => with_sign(x.abs().remainder(y.abs()), x),
        Method::Powf => x.pow(y),
        Method::Max => (x.lt(y) | x.isnan()).select(y, x),
        Method::Min => (x.gt(y) | x.isnan()).select(y, x),
        Method::Hypot => {
            let (far, near) = (x.abs().maximum(y.abs()), x.abs().minimum(y.abs()));
            (far.eq(0) | !far.isfinite()).select(&far, ((near / &far).square() + 1).sqrt() * &far)
        }
        Method::Atan2 => x.atan2(y),
        Method::Less => x.lt(y),
        Method::LessEqual => x.le(y),
        Method::Equal => x.eq(y),
        Method::IsNan => x.isnan(),
        Method::IsNegative => is_negative(x),
        Method::Select => x.select(&arguments[1], y),
        Method::Argument(_) | Method::Joined(..) => unreachable!("these have no arguments"),
    }
}
