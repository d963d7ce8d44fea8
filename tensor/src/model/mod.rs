//! Imported models. A format's reader turns each operator into a function of tensors, and one
//! `interpreter` runs those. So every model has gradients, `jit` and export with no code of its own.

mod interpreter;
pub mod tflite;
