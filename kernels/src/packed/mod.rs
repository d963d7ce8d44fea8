//! Kernels for a host, on channels-last images and on weights that were packed ahead.
//!
//! `jit` runs its inference layers with these. Eager code shares two of them: attention multiplies by
//! [`Panels`], and depthwise convolutions and pools transpose a few planes at a time for [`Sweep`].
//!
//! Each result is the same whichever others are computed with it, so work can be cut anywhere. The
//! functions check no argument as the public kernels do: sizes that do not fit each other panic.

#[forbid(unsafe_code)]
mod activation;
#[forbid(unsafe_code)]
mod channelwise;
#[forbid(unsafe_code)]
mod epilogue;
#[forbid(unsafe_code)]
mod product;
mod spaced;
mod tile;
#[forbid(unsafe_code)]
pub mod winograd;

pub use activation::{Activation, Curve, Smooth};
pub use channelwise::{Along, Sweep};
pub use epilogue::Epilogue;
pub(crate) use product::cut;
pub use product::{PANEL, Panels, Rows, Steps, Target, multiply};
