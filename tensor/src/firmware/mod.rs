//! Builds exported modules with the user's Cargo: as a C library, or as firmware for an emulated board.
//!
//! It serves the `keepdim` command and the project's own checks, and is no part of the API.

mod arrays;
pub mod board;
pub mod c;
mod harness;
mod model;
mod project;
mod qemu;
mod toolchain;
mod vectors;

pub use arrays::{ArrayFiles, array_names};
pub use board::Board;
pub use harness::{Harness, Job, Outcome};
pub use model::Model;
pub use project::Project;
pub use toolchain::{Build, Target};
pub use vectors::{Vectors, Verdict};
