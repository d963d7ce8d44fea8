//! Fast CPU tensors whose gradients are right under broadcasting and reductions.
//!
//! ```
//! use keepdim::prelude::*;
//!
//! fn normalise(x: &Tensor) -> Tensor {
//!     (x - x.mean(keep(-1))) / (x.var(keep(-1), 0) + 1e-5).sqrt()
//! }
//!
//! let x = Tensor::normal([2, 4, 8], F32, &mut Rng::new(0));
//! let dx = grad(|x| normalise(x).tanh().sum(..), &x);
//! assert_eq!(dx.to_vec::<f32>()?.len(), 64);
//! # Ok::<(), keepdim::Error>(())
//! ```
//!
//! A [`Tensor`] is an [`Array`], whose page lists every operation. None of them panics or returns
//! `Result`: one that fails gives a failed tensor, and its [`Error`] comes out at the first read.

#![forbid(unsafe_code)]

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
#[cfg(feature = "ndarray")]
mod ndarray;
pub mod nn;
mod parallel;
#[cfg(feature = "tflite")]
pub mod tflite;
mod typed;

pub use buffer::set_pool_limit;
pub use fusion::Plan;
pub use host::{Dyn, Value};
pub use jit::{Jit, jit};
pub use keepdim_autodiff::__private::{KeepdimParameters as Parameters, Parameters};
pub use keepdim_autodiff::*;
pub use keepdim_kernels::Level;
#[cfg(feature = "ndarray")]
pub use ndarray::TensorNdarray;

/// An array on the heap. It is owned, cheap to clone, and `Send + Sync + 'static`.
pub type Tensor = Array<Dyn>;

/// The folder of this crate's sources, as the place of a call names it.
const SOURCES: &str = file!().split_at(file!().len() - "lib.rs".len()).0;

/// What most programs use.
pub mod prelude {
    pub use crate::DType::{Bool, F32, F64, I8, I32, I64, U8};
    #[cfg(feature = "files")]
    pub use crate::files::{Checkpoint, StateDict, TensorFile, WeightsFile};
    #[cfg(feature = "ndarray")]
    pub use crate::ndarray::TensorNdarray;
    pub use crate::nn::*;
    pub use crate::optim::{Adam, Optimizer, Schedule, Sgd, clip_norm, clip_value};
    pub use crate::shape::{Axes, Index, Padding, Shape, Window, keep, step};
    pub use crate::{
        Blocks, Channels, ConjugateGradient, CustomRule, DType, Metric, Order, Parameters, Real,
        Rng, ScalarFn, Tensor,
    };
    pub use crate::{
        grad, gradcheck, hessian, hvp, jacobian, jit, jvp, scalar_fn, value_and_grad, vjp,
    };
    pub use keepdim_autodiff::num_traits::Float;
}

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/ops.md")]
#[doc = include_str!("../../docs/embedded.md")]
#[doc = include_str!("../../docs/fusion.md")]
#[cfg_attr(feature = "export", doc = include_str!("../../docs/export.md"))]
#[cfg_attr(feature = "files", doc = include_str!("../../docs/files.md"))]
#[cfg_attr(feature = "tflite", doc = include_str!("../../docs/tflite.md"))]
struct Manual;
