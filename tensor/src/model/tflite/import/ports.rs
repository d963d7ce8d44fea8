//! A model's inputs and outputs, and the sizes that they leave open.

use super::{Frame, Importer, Value, note};
use crate::export::Port;
use crate::model::error::{malformed, quoted};
use crate::model::samples;
use crate::model::tflite::lower::unsigned_values;
use crate::model::tflite::operand::Known;
use crate::model::tflite::runner::{Node, Slot};
use crate::model::tflite::schema::{End, Graph};
use crate::model::tflite::{ErrorKind, OpenAxis, Result, limits};
use crate::{DType, Tensor, Type};
use keepdim_shape::Shape;

/// The open axes of the inputs, other than the first of each, which is the batch.
pub(super) fn open_axes(graph: &Graph<'_>) -> Vec<OpenAxis> {
    let of_input = |(input, end): (usize, &End)| {
        let source = &graph.tensors[end.tensor];
        let axes = (1..source.signature.len().min(source.sizes.len()))
            .filter(|&axis| source.signature[axis] < 0);
        axes.take(keepdim_shape::MAX_RANK).map(move |axis| OpenAxis {
            input,
            axis,
            name: quoted(&source.name),
        })
    };
    graph.inputs.iter().enumerate().flat_map(of_input).collect()
}

impl<'a> Importer<'a> {
    /// Imports the first graph, for inputs of these `shapes` if there are any. It gives the inputs and the outputs.
    pub(super) fn run_main(&mut self, shapes: &[Shape]) -> Result<[Vec<(Slot, Port)>; 2]> {
        let frame = &mut self.frame(0)?;
        let Graph { inputs, outputs, .. } = frame.graph;
        if inputs.is_empty() || outputs.is_empty() {
            return malformed("the model needs an input and an output");
        }
        samples::check_shapes(inputs.len(), shapes)?;
        let (mut given, mut refusals) = (Vec::new(), Vec::new());
        for (k, end) in inputs.iter().enumerate() {
            given.extend(
                note(self.input(frame, end.tensor, shapes.get(k)), &mut refusals)?
                    .map(|value| (end, value)),
            );
        }
        let inputs = self.ports(frame, given, "input", refusals);
        let walked = self.walk(frame);
        let (mut results, mut refusals) = (Vec::new(), Vec::new());
        for end in outputs {
            let result = note(self.output(frame, end.tensor), &mut refusals)
                .or_else(|error| walked.clone().and(Err(error)))?;
            results.extend(result.map(|value| (end, value)));
        }
        let outputs = self.ports(frame, results, "output", refusals);
        Ok([inputs?, walked.and(outputs)?])
    }

    /// Writes an input, and gives the value that users pass for it.
    fn input(
        &mut self,
        frame: &mut Frame<'a>,
        tensor: usize,
        shape: Option<&Shape>,
    ) -> Result<Value> {
        let source = &frame.graph.tensors[tensor];
        let declared = source.ty()?;
        let ty = Type::new(declared.dtype(), *shape.unwrap_or(declared.shape()));
        if ty != declared && (!source.is_open_to(ty.shape()) || ty.shape().count() == 0) {
            let sizes = if source.signature.is_empty() { &source.sizes } else { &source.signature };
            let (name, shape) = (quoted(&source.name), ty.shape());
            return Err(ErrorKind::Mismatch.because(format!(
                "input {name} is {sizes:?}, where only -1 is open, and cannot be {shape}"
            )));
        }
        limits::check("bytes in a tensor", ty.bytes(), limits::ACTIVATION_BYTES)?;
        let mut given = Value { slot: tensor, ty, known: Known::Varying };
        let mut held = given.clone();
        if source.is("UINT32") {
            given.ty = Type::new(DType::I64, *ty.shape());
            held = self.convert(&given, DType::I32, |x| x.cast(DType::I32))?;
        }
        frame.write(tensor, held).map(|()| given)
    }

    /// The value that users get for an output.
    fn output(&mut self, frame: &mut Frame<'a>, tensor: usize) -> Result<Value> {
        let value = self.value(frame, tensor)?;
        match value.known {
            Known::Handle(_) | Known::State => {
                Err(ErrorKind::Unsupported.because("an output that is a variable"))
            }
            _ if frame.graph.tensors[tensor].is("UINT32") => {
                self.convert(&value, DType::I64, unsigned_values)
            }
            _ => Ok(value),
        }
    }

    /// Users see an unsigned 32-bit integer as an `i64`, which is also how it comes from a file of arrays.
    fn convert(&mut self, value: &Value, to: DType, f: fn(&Tensor) -> Tensor) -> Result<Value> {
        let ty = Type::new(to, *value.ty.shape());
        let (function, heading) =
            (Box::new(move |x: &[Tensor]| vec![f(&x[0])]), format!("CAST to {ty}"));
        let node =
            Node { heading, function, inputs: vec![value.slot], outputs: vec![self.new_slot()] };
        Ok(self.emit(node, "", std::slice::from_ref(value), &[ty], 0)?.remove(0))
    }

    fn ports(
        &mut self,
        frame: &Frame<'a>,
        ends: Vec<(&End, Value)>,
        role: &str,
        mut refusals: Vec<String>,
    ) -> Result<Vec<(Slot, Port)>> {
        let (mut arrays, mut details) = (Vec::new(), Vec::new());
        for (end, Value { slot, ty, .. }) in &ends {
            let source = &frame.graph.tensors[end.tensor];
            refusals
                .extend((ty.shape().count() == 0).then(|| format!("an {role} with no elements")));
            self.count_bytes(ty)?;
            self.allowance.spend(source.name.len())?;
            let stem = if ends.len() == 1 { "" } else { end.key.as_ref().unwrap_or(&source.name) };
            arrays.push((stem.to_owned(), *ty));
            details.push((
                *slot,
                source.name.clone(),
                note(source.scaling(ty.dtype()), &mut refusals)?.flatten(),
            ));
        }
        refusals.into_iter().for_each(|what| _ = self.refusals.entry(what).or_default());
        let ports = Port::named(arrays, role).into_iter().zip(details);
        Ok(ports
            .map(|(port, (slot, name, scaling))| (slot, port.imported(name, scaling)))
            .collect())
    }
}
