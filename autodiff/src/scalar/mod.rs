//! A user's own scalar functions, broadcast and differentiated.
//!
//! This is mixed mode: dual numbers inside one elementwise pass, and reverse mode outside it.

mod constant;
mod dual;
mod float;
mod lift;
mod map;
mod real;
mod region;

pub use constant::Constant;
pub use dual::Dual;
pub use lift::{AsPlain, AsReal, Capture, Lift};
pub use map::{ScalarFn, ScalarKernel};
pub use real::{Real, sealed::Sealed as SealedReal};
pub use region::{Left, Region, Unjoinable, note_region};

/// Writes a [`ScalarFn`] as a closure of 1 to 8 numbers, or helper functions for one to call.
///
/// The body is ordinary Rust, with `if`, loops and the methods of [`Real`]. It is compiled for `f32`,
/// `f64` and dual numbers, so `f32` and `f64` in it, float literals and float constants all mean the
/// type at hand. It can call any `fn f<T: Float>`; to call a function of plain `f64`, put that in a
/// `scalar_fn!` too. Floats cannot be matched against patterns.
///
/// The derivative is that of the steps that ran. So a loop that stops on a tolerance should set it
/// from `f64::EPSILON`, which is the type's own, and should not skip all its rounds.
///
/// ```
/// # use keepdim::prelude::*;
/// scalar_fn! {
///     fn logistic(x: f64) -> f64 {
///         1.0 / (1.0 + (-x).exp())
///     }
/// }
///
/// let slope = 0.1;
/// let gate = scalar_fn!(|x, y| if x > 0.0 { logistic(y) * x } else { slope * x });
/// let (x, y) = (Tensor::new([-2.0, 4.0]), Tensor::new(0.0));
/// assert_eq!(gate.apply([&x, &y]).to_vec::<f64>()?, [-0.2, 2.0]);
/// assert_eq!(grad(|y| gate.apply([&x, y]).sum(..), &y).item::<f64>()?, 1.0);
/// # Ok::<(), keepdim::Error>(())
/// ```
///
/// Float variables and fields are captured by value, as constants. Declare any other [`Constant`] in front:
///
/// ```
/// # use keepdim::prelude::*;
/// let (rounds, start) = (3, 1.0);
/// let root = scalar_fn!([rounds: usize] |a| (0..rounds).fold(start, |r, _| (r + a / r) / 2.0));
/// assert!((Tensor::new(2.0).map(root).item::<f64>()? - 1.41421).abs() < 1e-5);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[cfg(feature = "macros")]
#[macro_export]
macro_rules! scalar_fn {
    ($($body:tt)*) => { $crate::__private::expand_scalar_fn! { $crate; $($body)* } };
}
