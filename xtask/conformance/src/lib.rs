#![cfg_attr(feature = "std", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "std"), doc = "Checks a back end against cases computed by PyTorch.")]
#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]

mod arrays;
#[cfg(feature = "std")]
mod audit;
mod case;
#[cfg(feature = "std")]
mod encode;
mod field;
#[doc(hidden)]
pub mod functions;
mod outcome;
#[cfg(feature = "std")]
mod report;
mod step;
#[cfg(feature = "std")]
mod suites;

#[cfg(feature = "std")]
pub use audit::Suspect;
#[doc(hidden)]
pub use case::{Arguments, Arrays, Program, Runner};
pub use case::{Case, Cases};
#[cfg(feature = "std")]
pub use encode::{EncodeError, encode};
pub use field::Stream;
pub use outcome::{Message, Outcome, Tally};
#[cfg(feature = "std")]
pub use report::{Failure, Report, check};
#[cfg(feature = "std")]
pub use suites::{NUMERICS, SUITES, Suite};
