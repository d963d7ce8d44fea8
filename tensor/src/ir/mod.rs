//! The intermediate representation: one graph, which every importer produces and every target consumes.
//!
//! It says what is computed, and nothing about how or where.

mod graph;
pub(crate) mod inference;
pub(crate) mod layer;
mod liveness;
mod recovered;
mod scan;
mod value;

pub(crate) use graph::{Graph, Id};
pub(crate) use layer::Layer;
pub(crate) use liveness::Liveness;
#[cfg(feature = "quantize")]
pub(crate) use recovered::Filter;
pub(crate) use recovered::Recovered;
pub(crate) use scan::Scan;
pub(crate) use value::{Kind, MOST_UNROLLED, Value, footprint, is_expanded};
