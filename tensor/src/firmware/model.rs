//! An imported model of either format.

use crate::export::{self, Export, Options};
use crate::ir::{Kind, Value, layer::Operation};
use crate::runtime::Purpose;
use crate::tflite::Operator;
use crate::{Tensor, onnx, tflite};
use anyhow::Result;

pub enum Model {
    Tflite(tflite::Model),
    Onnx(onnx::Model),
}

impl Model {
    pub fn export_with(&self, options: &Options) -> Result<Export, export::Error> {
        match self {
            Self::Tflite(model) => model.export_with(options),
            Self::Onnx(model) => model.export_with(options),
        }
    }

    pub(super) fn macs(&self) -> u64 {
        let total = |all: &[Operator]| all.iter().map(Operator::macs).fold(0, u64::saturating_add);
        match self {
            Self::Tflite(model) => total(model.operators()),
            Self::Onnx(model) => total(&model.operators()),
        }
    }

    /// If it `resets`, each sample starts from the first state.
    pub fn run_samples(&self, inputs: &[Tensor], resets: bool) -> Result<Vec<Tensor>> {
        Ok(match self {
            Self::Tflite(model) if resets => model.run_samples_with_reset(inputs),
            Self::Tflite(model) => model.run_samples(inputs),
            Self::Onnx(model) => model.run_samples(inputs),
        }?)
    }

    /// Whether it is a .tflite model with a `QUANTIZE` of floats that an operator computed.
    pub fn rounds_computed_floats(&self) -> Result<bool> {
        let Self::Tflite(model) = self else { return Ok(false) };
        let values = model.trace(Purpose::Export)?.graph.values;
        let is_computed =
            |&id: &usize| !matches!(values[id].kind, Kind::Argument(_) | Kind::Constant(_));
        let rounds = |value: &&Value| matches!(&value.kind, Kind::Layer(layer) if matches!(layer.operation, Operation::Quantize));
        Ok(values.iter().filter(rounds).any(|value| value.inputs.iter().any(is_computed)))
    }
}
