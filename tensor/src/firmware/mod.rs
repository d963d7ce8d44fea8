//! Builds exported modules with the user's Cargo: as a C library, or as firmware for an emulated board.
//!
//! It serves the `keepdim` command and the project's own checks, and is no part of the API.

pub mod c;
mod project;

pub use project::{Project, Target};
