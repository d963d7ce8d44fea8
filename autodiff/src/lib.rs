#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod arena;
mod array;
pub mod backend;
mod derivative;
mod dtype;
mod error;
pub mod nn;
mod ops;
pub mod optim;
mod parameters;
mod random;
mod scalar;
mod scan;
pub mod state;
mod tape;
mod typed;

pub use array::{Array, Device, Nested, Operand};
pub use backend::{Backend, Differentiable};
pub use derivative::{ConjugateGradient, CustomRule, Gradcheck, GradcheckError, Pullback};
pub use derivative::{grad, gradcheck, hessian, hvp, jacobian, jvp, value_and_grad, vjp};
pub use derivative::{partial_value_and_grad, try_value_and_grad};
pub use dtype::{DType, Element, Scalar, Type};
pub use error::{Caller, Error, ErrorKind, Problem, Resource, Result};
#[cfg(feature = "macros")]
pub use keepdim_macros::Parameters;
pub use keepdim_shape as shape;
pub use num_traits;
pub use ops::{Attention, CrossEntropy, MelBank, Pieces};
pub use ops::{Blocks, Channels, Edges, Interpolation, Metric, Order, Side, Triangle};
pub use parameters::{Key, Name, Node, Parameters, ShortName, Tied};
pub use random::Rng;
pub use scalar::{Constant, Dual, Real, ScalarFn};
pub use scan::scan;
pub use tape::Saved;

/// What the macros expand to, and what `keepdim` shares with this crate. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::array::replay;
    pub use crate::ops::Scoring;
    #[cfg(feature = "alloc")]
    pub use crate::parameters::evidence;
    pub use crate::parameters::{Opaque, Parameters, Setting, for_each_child};
    pub use crate::scalar::{AsPlain, AsReal, Capture, Lift};
    pub use crate::scalar::{Left, Region, SealedReal, Unjoinable, note_region};
    pub use crate::scan::LoopBody;
    pub use crate::tape::{Batch, Rebatch, map_arrays, vmap};
    pub use crate::typed::{floats, movable, ordered};
    pub use crate::with_alloc;
    #[cfg(feature = "macros")]
    pub use keepdim_macros::{KeepdimParameters, expand_scalar_fn};
}
