//! What a model tells of each of its operators.

use super::Quantization;
use crate::Type;

/// One operator of a [`Model`](super::Model), as the file has it.
#[derive(Clone, Debug)]
pub struct Operator {
    pub(super) name: &'static str,
    pub(super) options: String,
    pub(super) inputs: Vec<Type>,
    pub(super) output: Type,
    pub(super) quantization: Option<Quantization>,
    pub(super) macs: u64,
    pub(super) weight_bytes: usize,
    pub(super) differs_from_micro: bool,
}

impl Operator {
    /// Its name in the schema, such as `CONV_2D`.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Its padding, strides, fused activation and the like. The text is for people, and may change.
    pub fn options(&self) -> &str {
        &self.options
    }

    /// The type of each input, weights included.
    pub fn inputs(&self) -> &[Type] {
        &self.inputs
    }

    /// The type of its result.
    pub fn output(&self) -> &Type {
        &self.output
    }

    /// What the integers of its result stand for, if that is quantised.
    pub fn quantization(&self) -> Option<Quantization> {
        self.quantization
    }

    /// The multiply-accumulates of a convolution or a fully connected layer, padding included. Any
    /// other operator has none.
    pub fn macs(&self) -> u64 {
        self.macs
    }

    /// The bytes that its constant inputs take in the file.
    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    /// Whether TensorFlow Lite Micro gives other integers for it. That runtime ignores the output's
    /// quantisation in `RELU6`, the pools and the operators that move elements, and keepdim does not.
    pub fn differs_from_micro(&self) -> bool {
        self.differs_from_micro
    }
}
