#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(not(target_has_atomic = "64"))]
compile_error!(
    "`keepdim` needs 64-bit atomics. `keepdim-autodiff` has the same operations in an arena, and needs none."
);

// These folders are layers: each imports only from those before it. `cargo xtask check` enforces the order.
mod storage;

mod ir;

mod passes;

mod loops;

mod cpu;

#[cfg(feature = "gpu")]
mod gpu;

mod runtime;

#[cfg(feature = "export")]
pub mod export;

#[cfg(any(feature = "onnx", feature = "tflite"))]
mod model;

#[cfg(feature = "quantize")]
pub mod quantize;

#[cfg(feature = "files")]
pub mod files;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod firmware;

#[cfg(feature = "ndarray-0_17")]
pub mod ndarray_0_17;
pub mod nn;
#[cfg(any(feature = "files", feature = "onnx", feature = "tflite"))]
mod printable;

pub use keepdim_autodiff::__private::{KeepdimParameters as Parameters, Parameters};
pub use keepdim_autodiff::*;
pub use keepdim_kernels::{self as kernels, Level};
#[cfg(feature = "onnx")]
pub use model::onnx;
#[cfg(feature = "tflite")]
pub use model::tflite;
pub use runtime::{Dyn, Jit, Plan, Tensor, ToDevice, Value, jit, vmap};
#[cfg(feature = "gpu")]
pub use runtime::{Gpu, GpuOptions, GpuUsage};
pub use storage::{Place, Place as Cpu, set_pool_limit};

/// No user can name this. rustdoc shows it under the prelude, beside the function, and so the promised API
/// listing has lines for it.
#[allow(unused_imports)]
mod jit {
    pub use crate::runtime::{Jit, jit};
}

/// The folder of this crate's sources, as it appears in the source location of a call.
const SOURCES: &str = file!().split_at(file!().len() - "lib.rs".len()).0;

/// What most programs use. It is the same with any features, so that those cannot clash with your names.
pub mod prelude {
    pub use crate::DType::{Bool, F32, F64, I8, I32, I64, U8};
    pub use crate::nn::{
        BatchNorm, Conv1d, Conv2d, Conv3d, Dropout, Embedding, GroupNorm, Gru, GruCell, Init,
        LayerNorm, Linear, Lstm, LstmCell, MultiheadAttention, RmsNorm,
    };
    pub use crate::optim::{Adam, Optimizer, RmsProp, Schedule, Sgd, clip_norm, clip_value};
    pub use crate::shape::{Axes, Index, Padding, Shape, Window, keep, step};
    pub use crate::{
        Blocks, Channels, ConjugateGradient, CustomRule, DType, Metric, Order, Parameters, Real,
        Rng, ScalarFn, Tensor, ToDevice,
    };
    pub use crate::{
        grad, gradcheck, hessian, hvp, jacobian, jit, jvp, partial_value_and_grad, scalar_fn, scan,
        try_value_and_grad, value_and_grad, vjp, vmap,
    };
    pub use keepdim_autodiff::num_traits::Float;
}
