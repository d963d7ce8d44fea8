//! Checks a file's graph, an operator at a time, and turns it into the interpreter's nodes.
//!
//! Shapes are inferred from those of the inputs, and then checked against what the file declares. An operator
//! that is refused is taken to give the declared types, so it does not hide the faults of those after it.

mod control;
mod dilation;
mod operators;
mod ports;
mod supplied;
mod table;
mod variables;

pub(crate) use supplied::Supplied;

use super::flatbuffer::Buffer;
use super::limits::{self, Allowance};
use super::operand::{Known, Operand};
use super::schema::{File, Graph};
use super::{Error, ErrorKind, OpenAxis, Operator, Result};
use crate::model::error::{malformed, quoted};
use crate::model::tflite::runner::{Imported, Node, Slot};
use crate::{Tensor, Type};
use keepdim_shape::Shape;
use std::collections::BTreeMap;
use std::fmt;
use variables::Variables;

/// What a tensor holds in one run of its graph.
#[derive(Clone)]
struct Value {
    slot: Slot,
    ty: Type,
    known: Known,
}

/// One run of a graph.
struct Frame<'a> {
    number: usize,
    graph: &'a Graph<'a>,
    /// For each tensor that has been read or written so far.
    values: Vec<Option<Value>>,
}

/// An operator of the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    graph: usize,
    operator: usize,
}

struct Importer<'a> {
    file: &'a File<'a>,
    supplied: &'a [Supplied],
    allowance: &'a Allowance,
    /// The slot of each graph's first tensor. The tensors of the first graph, and all constants, have the slots
    /// of their numbers. Other values get slots after those.
    first_slots: Vec<Slot>,
    slots: usize,
    /// Each with its name. Their order is that of the model's weights.
    constants: BTreeMap<Slot, (&'a str, Tensor)>,
    /// The floats that stand in for each quantised constant that a float layer reads.
    widened: BTreeMap<Slot, Value>,
    /// The operators that depend on the inputs or the state. The rest are folded to constants.
    nodes: Vec<Node>,
    operators: BTreeMap<Position, Operator>,
    variables: Variables,
    /// The graphs that are being run, outermost first.
    callers: Vec<usize>,
    /// Each thing that is not supported, and the operators that have it.
    refusals: BTreeMap<String, Vec<Position>>,
    /// Whether an input leaves a size open, so that any declared shape may be provisional.
    is_open: bool,
    activation_bytes: u64,
    work: u64,
    /// The operators so far, counting each turn of a loop.
    unrolled: u64,
}

/// What a file holds, beside its graph.
pub(super) struct Description {
    pub operators: Vec<Operator>,
    pub open_axes: Vec<OpenAxis>,
}

/// `shapes` has one for each input, or none.
pub(super) fn import(
    bytes: &[u8],
    shapes: &[Shape],
    supplied: &[Supplied],
) -> Result<(Imported, Description)> {
    limits::check("bytes of file", bytes.len(), limits::FILE_BYTES)?;
    let allowance = &Allowance::for_file(bytes.len() as u64);
    let file = &File::read(Buffer { bytes, allowance })?;
    let mut slots = 0;
    let first_slots =
        file.graphs.iter().map(|graph| (slots, slots += graph.tensors.len()).0).collect();
    let main = &file.graphs[0];
    let mut importer = Importer {
        file,
        supplied,
        allowance,
        first_slots,
        slots,
        constants: BTreeMap::new(),
        widened: BTreeMap::new(),
        nodes: Vec::new(),
        operators: BTreeMap::new(),
        variables: Variables::default(),
        callers: vec![0],
        refusals: file.refusals.iter().map(|what| (what.clone(), Vec::new())).collect(),
        is_open: main.inputs.iter().any(|input| main.tensors[input.tensor].signature.contains(&-1)),
        activation_bytes: 0,
        work: 0,
        unrolled: 0,
    };
    let open_axes = if shapes.is_empty() { ports::open_axes(main) } else { Vec::new() };
    let ports = importer.run_main(shapes);
    // What looks like damage may be the use of a feature that has been refused.
    if !importer.refusals.is_empty() {
        return Err(ErrorKind::Unsupported.listing(importer.refusals.iter().map(list).collect()));
    }
    let [inputs, outputs] = ports.map_err(|error| match open_axes.first() {
        Some(open) if error.kind() == ErrorKind::Malformed => ErrorKind::OpenSize
            .because(format_args!("{open}, and the model does not work with 1 there ({error})")),
        _ => error,
    })?;
    let Importer { slots, constants, nodes, operators, variables, .. } = importer;
    let constants =
        constants.into_iter().map(|(slot, (name, value))| (slot, name.into(), value)).collect();
    let imported =
        Imported { slots, inputs, outputs, constants, nodes, state: variables.into_state() };
    Ok((imported, Description { operators: operators.into_values().collect(), open_axes }))
}

/// The tag of the options of an operator that is no function of tensors.
#[cfg(feature = "quantize")]
pub(super) fn control_tag(name: &str) -> Option<u8> {
    Importer::control(name).map(|((tag, _), _)| tag)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.graph {
            0 => write!(f, "{}", self.operator),
            graph => write!(f, "{} of subgraph {graph}", self.operator),
        }
    }
}

fn list((what, operators): (&String, &Vec<Position>)) -> String {
    let first = Vec::from_iter(operators.iter().take(4).map(Position::to_string)).join(", ");
    match operators.len() {
        0 => what.clone(),
        1 => format!("{what} (operator {first})"),
        2..=4 => format!("{what} (operators {first})"),
        count => format!("{what} (operators {first} and {} more)", count - 4),
    }
}

/// Moves the problems of an unsupported `result` to `refusals`. Other errors stay errors.
fn note<T>(result: Result<T>, refusals: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            refusals.extend_from_slice(error.problems());
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl<'a> Importer<'a> {
    fn frame(&self, number: usize) -> Result<Frame<'a>> {
        let graph = &self.file.graphs[number];
        self.allowance.spend(graph.tensors.len().max(1) * size_of::<Option<Value>>())?;
        Ok(Frame { number, graph, values: vec![None; graph.tensors.len()] })
    }

    /// Imports each operator of a graph whose inputs have been written.
    fn walk(&mut self, frame: &mut Frame<'a>) -> Result<()> {
        let mut first_error: Option<Error> = None;
        for (index, operator) in frame.graph.operators.iter().enumerate() {
            self.unrolled += 1;
            limits::check("operators, with loops unrolled,", self.unrolled, limits::OPERATORS)?;
            let (position, mut refusals) =
                (Position { graph: frame.number, operator: index }, Vec::new());
            let outcome = self.operator(frame, position, &mut refusals);
            for what in refusals {
                let operators = self.refusals.entry(what).or_default();
                operators.extend((!operators.contains(&position)).then_some(position));
            }
            // The walk goes on, to find all that is not supported.
            if let Err(error) = outcome {
                let name = operator.name.as_deref().unwrap_or("custom");
                first_error.get_or_insert(error.at(format_args!("operator {position}, {name}")));
            }
            let varies = |&tensor: &usize| {
                !matches!(
                    frame.values[tensor],
                    None | Some(Value { known: Known::Constant(_) | Known::Refused, .. })
                )
            };
            let known = if operator.inputs.iter().flatten().any(varies) && first_error.is_none() {
                Known::Varying
            } else {
                Known::Refused
            };
            for &output in &operator.outputs {
                let ty = frame.graph.tensors[output]
                    .ty()
                    .unwrap_or(Type::new(crate::DType::U8, Shape::SCALAR));
                frame.values[output].get_or_insert(Value { slot: 0, ty, known: known.clone() });
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    fn count_bytes(&mut self, ty: &Type) -> Result<()> {
        self.activation_bytes = self.activation_bytes.saturating_add(ty.bytes() as u64);
        limits::check("bytes of activations", self.activation_bytes, limits::ACTIVATION_BYTES)
    }

    fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    fn constant(&mut self, slot: Slot, name: &'a str, value: Tensor) -> Result<Value> {
        self.constants.insert(slot, (name, value.clone()));
        Ok(Value { slot, ty: value.ty()?, known: Known::Constant(value) })
    }

    fn read(&mut self, frame: &mut Frame<'a>, tensor: usize) -> Result<(Slot, Operand<'a>)> {
        let (source, slot) =
            (&frame.graph.tensors[tensor], self.first_slots[frame.number] + tensor);
        let ty = source.ty()?;
        let value = match (&frame.values[tensor], self.constants.get(&slot)) {
            (Some(value), _) => value.clone(),
            (None, Some((_, value))) => Value { slot, ty, known: Known::Constant(value.clone()) },
            _ if source.is_variable => Value { slot, ty, known: Known::State },
            _ if source.data.is_empty() && ty.bytes() > 0 => {
                return malformed(format!(
                    "tensor {} is read before anything writes it",
                    quoted(&source.name)
                ));
            }
            _ => {
                self.allowance.spend(2 * source.data.len())?;
                self.constant(slot, &source.name, source.elements(&ty)?)?
            }
        };
        let Value { slot, ty, known } = frame.values[tensor].insert(value).clone();
        Ok((slot, Operand { source, ty, known }))
    }

    /// As [`read`](Self::read), for an operator that passes the tensor on as it is.
    fn value(&mut self, frame: &mut Frame<'a>, tensor: usize) -> Result<Value> {
        self.read(frame, tensor).map(|(slot, Operand { ty, known, .. })| Value { slot, ty, known })
    }
}

impl Frame<'_> {
    fn write(&mut self, tensor: usize, value: Value) -> Result<()> {
        let source = &self.graph.tensors[tensor];
        let (name, declared) = (quoted(&source.name), source.ty()?.dtype());
        if declared != value.ty.dtype() {
            return malformed(format!("tensor {name} is {declared}, and gets {}", value.ty));
        }
        if self.values[tensor].replace(value).is_some() || !source.data.is_empty() {
            return malformed(format!("tensor {name} gets a second value"));
        }
        Ok(())
    }
}
