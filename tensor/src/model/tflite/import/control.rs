//! The operators that run other graphs. Each run is written out in place, so a loop is unrolled.

use super::{Frame, Importer, Position, Value};
use crate::model::error::{malformed, unsupported};
use crate::model::tflite::operand::Known;
use crate::model::tflite::runner::Node;
use crate::model::tflite::{ErrorKind, Result, limits};
use crate::{DType, Tensor};

/// Imports an operator that is no function of tensors.
type Control<'a> = fn(&mut Importer<'a>, &mut Frame<'a>, Position) -> Result<()>;

impl<'a> Importer<'a> {
    /// The tag of such an operator's options, how many fields those have, and how to import it.
    pub(super) fn control(name: &str) -> Option<((u8, usize), Control<'a>)> {
        Some(match name {
            "CALL_ONCE" => ((103, 1), Self::initialize),
            "IF" => ((92, 2), Self::branch),
            "WHILE" => ((93, 2), Self::repeat),
            "VAR_HANDLE" => ((111, 2), Self::name_variable),
            "READ_VARIABLE" => ((112, 0), Self::load_variable),
            "ASSIGN_VARIABLE" => ((113, 0), Self::store_variable),
            _ => return None,
        })
    }

    /// Runs the graph that option `field` of the operator at `position` names.
    fn call(
        &mut self,
        position: Position,
        field: usize,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let number = self.file.graphs[position.graph].operators[position.operator]
            .options
            .number::<u32>(field)? as usize;
        if number >= self.file.graphs.len() {
            return malformed(format!(
                "it calls subgraph {number}, and the file has only {}",
                self.file.graphs.len()
            ));
        } else if self.callers.contains(&number) {
            return malformed(format!("subgraph {number} calls itself, perhaps through others"));
        }
        limits::check("nested subgraphs", self.callers.len(), limits::NESTING)?;
        let mut frame = self.frame(number)?;
        if frame.graph.inputs.len() != arguments.len() {
            return malformed(format!("subgraph {number} cannot take {} inputs", arguments.len()));
        }
        frame
            .graph
            .inputs
            .iter()
            .zip(arguments)
            .try_for_each(|(end, value)| frame.write(end.tensor, value.clone()))?;
        self.callers.push(number);
        let walked = self.walk(&mut frame);
        self.callers.pop();
        walked?;
        frame.graph.outputs.iter().map(|end| self.value(&mut frame, end.tensor)).collect()
    }

    fn arguments(&mut self, frame: &mut Frame<'a>, position: Position) -> Result<Vec<Value>> {
        let inputs = frame.graph.operators[position.operator].inputs.iter();
        inputs
            .map(|tensor| {
                tensor.map_or_else(|| malformed("an input is missing"), |it| self.value(frame, it))
            })
            .collect()
    }

    fn initialize(&mut self, _: &mut Frame<'a>, position: Position) -> Result<()> {
        let was_initializing = std::mem::replace(&mut self.variables.is_initializing, true);
        let outcome = self.call(position, 0, &[]);
        self.variables.is_initializing = was_initializing;
        outcome.map(drop)
    }

    /// With a condition that is not constant, both branches run, and the condition picks the results.
    fn branch(&mut self, frame: &mut Frame<'a>, position: Position) -> Result<()> {
        let arguments = self.arguments(frame, position)?;
        let Some((condition, arguments)) = arguments.split_first() else {
            return malformed("it has no condition");
        };
        if let Some(holds) = decide(condition)? {
            let results = self.call(position, usize::from(!holds), arguments)?;
            return frame.write_results(position, results);
        }
        let assigned = self.variables.assigned();
        let (if_true, if_false) =
            (self.call(position, 0, arguments)?, self.call(position, 1, arguments)?);
        if self.variables.assigned() != assigned {
            return unsupported("a branch that changes the state");
        } else if !if_true.iter().map(|it| it.ty).eq(if_false.iter().map(|it| it.ty)) {
            return unsupported("branches whose results have different shapes");
        }
        let pick = |(a, b): (Value, Value)| {
            let (ty, arguments) = (a.ty, [condition.clone(), a, b]);
            let node = Node {
                heading: format!("{position}: IF to {ty}"),
                function: Box::new(|x: &[Tensor]| vec![x[0].reshape(()).select(&x[1], &x[2])]),
                inputs: arguments.iter().map(|it| it.slot).collect(),
                outputs: vec![self.new_slot()],
            };
            Ok(self.emit(node, "", &arguments, &[ty], 0)?.remove(0))
        };
        let results = if_true.into_iter().zip(if_false).map(pick).collect::<Result<_>>()?;
        frame.write_results(position, results)
    }

    /// The number of turns must follow from constants, as it does in the loop of a recurrent layer.
    fn repeat(&mut self, frame: &mut Frame<'a>, position: Position) -> Result<()> {
        let mut values = self.arguments(frame, position)?;
        loop {
            let [condition] = &self.call(position, 0, &values)?[..] else {
                return malformed("it needs one condition");
            };
            match decide(condition)? {
                Some(true) => values = self.call(position, 1, &values)?,
                Some(false) => return frame.write_results(position, values),
                None => return unsupported("a condition that depends on the inputs"),
            }
        }
    }
}

impl Frame<'_> {
    fn write_results(&mut self, position: Position, results: Vec<Value>) -> Result<()> {
        let outputs = &self.graph.operators[position.operator].outputs;
        if outputs.len() != results.len() {
            return malformed(format!(
                "it has {} outputs, and its subgraph {}",
                outputs.len(),
                results.len()
            ));
        }
        outputs.iter().zip(results).try_for_each(|(&tensor, value)| self.write(tensor, value))
    }
}

/// Whether `condition` holds, if it is constant.
fn decide(condition: &Value) -> Result<Option<bool>> {
    match &condition.known {
        _ if condition.ty.dtype() != DType::Bool || condition.ty.shape().count() != 1 => {
            malformed(format!("its condition is {}", condition.ty))
        }
        Known::Constant(value) => Ok(Some(value.item()?)),
        Known::Refused => Err(ErrorKind::Unsupported.listing(Vec::new())),
        _ => Ok(None),
    }
}
