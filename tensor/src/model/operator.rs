//! What a model tells of each of its operators.

use crate::{DType, Type};
use keepdim_kernels::int8::Quantization;
use keepdim_kernels::quantized::Scaling;
use keepdim_shape::Shape;

/// One operator of an imported model, as the file has it.
#[derive(Clone, Debug)]
pub struct Operator {
    pub(super) name: &'static str,
    pub(super) options: String,
    pub(super) inputs: Vec<Type>,
    pub(super) outputs: Vec<Type>,
    pub(super) scaling: Option<Scaling>,
    pub(super) macs: u64,
    pub(super) weight_bytes: usize,
    pub(super) differs_from_micro: bool,
    pub(super) widens_weights: bool,
}

impl Operator {
    pub(super) fn named(name: &'static str) -> Self {
        let (options, inputs, outputs, scaling, macs, weight_bytes) = Default::default();
        Self {
            name,
            options,
            inputs,
            outputs,
            scaling,
            macs,
            weight_bytes,
            differs_from_micro: false,
            widens_weights: false,
        }
    }

    /// Its name in the schema, such as `CONV_2D` or `Conv`.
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

    /// The type of its first result. For an operator that has none, such as `ASSIGN_VARIABLE`, it is one `bool`.
    pub fn output(&self) -> &Type {
        const NOTHING: Type = Type::new(DType::Bool, Shape::SCALAR);
        self.outputs.first().unwrap_or(&NOTHING)
    }

    /// The type of each result.
    pub fn outputs(&self) -> &[Type] {
        &self.outputs
    }

    /// What the integers of its first result stand for, if that is quantised `i8`.
    pub fn quantization(&self) -> Option<Quantization> {
        let scaling = self.scaling.filter(|_| self.output().dtype() == DType::I8)?;
        Some(Quantization::new(scaling.scale(), scaling.zero_point() as i8))
    }

    /// The same, for integers of any width.
    pub fn scaling(&self) -> Option<Scaling> {
        self.scaling
    }

    /// The multiply-accumulates of a convolution, a product of matrices or a recurrent layer, padding included.
    /// In a loop, they are those of all its turns.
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

    /// Whether it has float16 or dynamic-range int8 weights, which are widened to `f32` as the model is read. It then
    /// runs in floats, and its weights take more flash than they do in the file.
    pub fn widens_weights(&self) -> bool {
        self.widens_weights
    }
}
