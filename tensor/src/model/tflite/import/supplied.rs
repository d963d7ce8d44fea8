//! Operators whose functions come with the file, and are not in it.

use super::{Frame, Importer, Position};
use crate::Tensor;
use crate::model::tflite::runner::Node;
use crate::model::tflite::{Operator, Result};
use std::sync::Arc;

/// What the quantiser gives in place of an operator that TensorFlow Lite lacks, such as an FFT.
#[derive(Clone)]
pub(crate) struct Supplied {
    /// Its position in the first graph.
    pub operator: usize,
    pub name: &'static str,
    pub function: Arc<Function>,
}

type Function = dyn Fn(&[Tensor]) -> Tensor + Send + Sync;

impl<'a> Importer<'a> {
    pub(super) fn add_supplied(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        Supplied { name, function, .. }: Supplied,
    ) -> Result<()> {
        let operator = &frame.graph.operators[position.operator];
        let inputs = operator.inputs.iter().flatten().map(|&tensor| self.value(frame, tensor));
        let (inputs, output) = (inputs.collect::<Result<Vec<_>>>()?, operator.outputs[0]);
        let ty = frame.graph.tensors[output].ty()?;
        let node = Node {
            heading: format!("{position}: {name} to {ty}"),
            function: Box::new(move |x| vec![function(x)]),
            inputs: inputs.iter().map(|input| input.slot).collect(),
            outputs: vec![output],
        };
        let result = self.emit(node, "", &inputs, &[ty], 0)?.remove(0);
        let (inputs, outputs) = (inputs.iter().map(|input| input.ty).collect(), vec![ty]);
        self.operators.insert(position, Operator { inputs, outputs, ..Operator::named(name) });
        frame.write(output, result)
    }
}
