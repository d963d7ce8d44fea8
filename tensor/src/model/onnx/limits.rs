//! How much a file, and a run of it, may ask for. `docs/onnx.md` lists these.

pub(super) use crate::model::limits::{Allowance, check};

/// The newest opset whose operators are known.
pub(super) const OPSET: i64 = 29;
/// For the keys, lengths and numbers that make up the file, apart from the elements of its tensors.
pub(super) const FIELDS: u64 = 1 << 22;
/// In all the graphs together, with each call of a function written out.
pub(super) const OPERATORS: u64 = 1 << 18;
/// For subgraphs and functions within others.
pub(super) const NESTING: u64 = 24;
/// For a model's inputs, and for its outputs.
pub(super) const ARRAYS: u64 = 4096;
/// For an attribute that is a size, such as a stride or a pad. Products of two cannot then overflow.
pub(super) const SETTING: i64 = 1 << 24;
/// For the turns of all the loops of one run.
pub(super) const TURNS: usize = 1 << 20;

/// The most bytes in one tensor of a run, unless the user says, where the weights and the inputs have `bytes`.
pub(super) fn tensor_bytes(bytes: usize) -> usize {
    bytes.saturating_mul(256).saturating_add(256 << 20)
}

/// The results of all the operators in loops may have this many times the bytes of the largest tensor.
pub(super) const LOOP_WORK: usize = 8;
/// The least that an operator in a loop counts for, since it takes time however small its result is.
pub(super) const OPERATOR_COST: usize = 1 << 10;
/// The same under a trace, which keeps each operator and plans it.
pub(super) const TRACED_COST: usize = 64 << 10;
