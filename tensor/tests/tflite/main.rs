//! TFLite models on the host. `cargo xtask conformance --mode tflite` runs them on the boards.

mod builder;
mod converted;
mod operators;
mod pads;
mod refusals;
mod state;
mod subgraphs;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
