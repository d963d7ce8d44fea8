#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod accumulate;
mod buffer;
mod dense;
#[cfg(feature = "export")]
pub mod export;
#[cfg(feature = "files")]
pub mod files;
mod fusion;
mod graph;
mod host;
mod jit;
#[cfg(feature = "ndarray-0_17")]
pub mod ndarray_0_17;
pub mod nn;
mod parallel;
#[cfg(any(feature = "files", feature = "tflite"))]
mod printable;
mod signature;
#[cfg(feature = "tflite")]
pub mod tflite;
mod typed;

pub use buffer::set_pool_limit;
pub use fusion::Plan;
pub use host::{Cpu, Dyn, Value};
pub use jit::{Jit, jit};
pub use keepdim_autodiff::__private::{KeepdimParameters as Parameters, Parameters};
pub use keepdim_autodiff::*;
pub use keepdim_kernels::{self as kernels, Level};

/// An array on the heap. It is owned, cheap to clone, and `Send + Sync + 'static`.
pub type Tensor = Array<Dyn>;

/// The folder of this crate's sources, as the place of a call names it.
const SOURCES: &str = file!().split_at(file!().len() - "lib.rs".len()).0;

/// What most programs use. It is the same with any features, so that those cannot clash with your names.
pub mod prelude {
    pub use crate::DType::{Bool, F32, F64, I8, I32, I64, U8};
    pub use crate::nn::{
        BatchNorm, Conv1d, Conv2d, Dropout, Embedding, GruCell, Init, LayerNorm, Linear, LstmCell,
        MultiheadAttention, RmsNorm,
    };
    pub use crate::optim::{Adam, Optimizer, RmsProp, Schedule, Sgd, clip_norm, clip_value};
    pub use crate::shape::{Axes, Index, Padding, Shape, Window, keep, step};
    pub use crate::{
        Blocks, Channels, ConjugateGradient, CustomRule, DType, Metric, Order, Parameters, Real,
        Rng, ScalarFn, Tensor,
    };
    pub use crate::{
        grad, gradcheck, hessian, hvp, jacobian, jit, jvp, partial_value_and_grad, scalar_fn,
        try_value_and_grad, value_and_grad, vjp,
    };
    pub use keepdim_autodiff::num_traits::Float;
}
