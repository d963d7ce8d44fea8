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

/// The work of a run, counted in bytes written, may be this many times the limit for one tensor.
pub(super) const WORK: usize = 8;
/// What an operator counts for apart from its results, since it takes time however small those are.
pub(super) const OPERATOR_COST: usize = 1 << 10;
/// So many multiply-accumulates count as a byte written, and so do so many bytes read.
pub(super) const MACS_PER_BYTE: usize = 128;
pub(super) const READS_PER_BYTE: usize = 16;

/// The most values that a trace may keep of a run whose tensors may have `bytes`.
pub(super) fn traced_values(bytes: usize) -> usize {
    (bytes / 512).min(1 << 22)
}
