//! Checks a file's graph, an operator at a time, and turns it into the interpreter's nodes.
//! A tensor's slot is its number in the file.
//!
//! Each operator is checked against the types that the file declares, so one that is refused does
//! not hide the faults of those after it.

use super::error::{Classify, malformed, quoted};
use super::flatbuffer::Buffer;
use super::limits::{self, Allowance};
use super::lower::{self, Function, Site};
use super::operand::{Known, Operand};
use super::operation::Operation;
use super::schema::{self, End, File};
use super::{ErrorKind, Operator, Result, names};
use crate::export::Port;
use crate::model::interpreter::{Imported, Node};
use crate::runtime::placeholder;
use crate::{DType, Type};
use std::collections::BTreeMap;

struct Importer<'a> {
    file: &'a File<'a>,
    allowance: &'a Allowance,
    /// For each tensor that has been read or written so far.
    known: Vec<Option<Known>>,
    /// The operators that depend on the inputs. The rest are folded to constants.
    nodes: Vec<Node>,
    operators: Vec<Operator>,
    /// Each thing that is not supported, and the operators that have it.
    refusals: BTreeMap<String, Vec<usize>>,
    activation_bytes: u64,
    work: u64,
}

pub(super) fn import(bytes: &[u8]) -> Result<(Imported, Vec<Operator>)> {
    limits::check("bytes of file", bytes.len(), limits::FILE_BYTES)?;
    let allowance = &Allowance::for_file(bytes.len());
    let file = &File::read(Buffer { bytes, allowance })?;
    let known = vec![None; file.tensors.len()];
    let refusals = file.refusals.iter().map(|what| (what.clone(), Vec::new())).collect();
    let (nodes, operators, activation_bytes, work) = Default::default();
    let mut importer =
        Importer { file, allowance, known, nodes, operators, refusals, activation_bytes, work };
    let ports = importer.run();
    // What looks like damage may be the use of a feature that has been refused.
    if !importer.refusals.is_empty() {
        return Err(ErrorKind::Unsupported.listing(importer.refusals.iter().map(list).collect()));
    }
    Ok(importer.finish(ports?))
}

fn list((what, operators): (&String, &Vec<usize>)) -> String {
    let first = Vec::from_iter(operators.iter().take(4).map(usize::to_string)).join(", ");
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
    /// Gives the inputs and the outputs.
    fn run(&mut self) -> Result<[Vec<(usize, Port)>; 2]> {
        let file = self.file;
        if file.inputs.is_empty() || file.outputs.is_empty() {
            return malformed("the model needs an input and an output");
        }
        file.inputs.iter().try_for_each(|input| self.write(input.tensor, Known::Variable))?;
        let (inputs, mut first_error) = (self.ports(&file.inputs, "input"), None);
        for (position, operator) in file.operators.iter().enumerate() {
            let mut refusals = Vec::new();
            let outcome = self.operator(position, operator, &mut refusals);
            for what in refusals {
                let operators = self.refusals.entry(what).or_default();
                operators.extend((operators.last() != Some(&position)).then_some(position));
            }
            // The walk goes on, to find all that is not supported.
            if let Err(error) = outcome {
                let name = operator.name.as_deref().unwrap_or("custom");
                first_error.get_or_insert(error.at(format_args!("operator {position}, {name}")));
            }
            for &output in &operator.outputs {
                self.known[output].get_or_insert(Known::Refused);
            }
        }
        let (inputs, outputs) = (inputs?, self.ports(&file.outputs, "output"));
        first_error.map_or(Ok(()), Err)?;
        Ok([inputs, outputs?])
    }

    fn ports(&mut self, ends: &[End], role: &str) -> Result<Vec<(usize, Port)>> {
        let (mut arrays, mut details, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for end in ends {
            let Some(Operand { source, ty, .. }) = note(self.read(end.tensor), &mut refusals)?
            else {
                continue;
            };
            if role == "input" && !matches!(ty.dtype(), DType::F32 | DType::I8) {
                refusals.push(format!("an input of type {}", names::tensor_type(source.element)));
            }
            self.count_bytes(&ty)?;
            self.allowance.spend(source.name.len())?;
            let stem = if ends.len() == 1 { "" } else { end.key.as_ref().unwrap_or(&source.name) };
            arrays.push((stem.to_owned(), ty));
            let quantization = note(source.quantization(&ty), &mut refusals)?.flatten();
            details.push((end.tensor, source.name.clone(), quantization));
        }
        refusals.into_iter().for_each(|what| _ = self.refusals.entry(what).or_default());
        let ports = Port::named(arrays, role).into_iter().zip(details);
        Ok(ports.map(|(port, (tensor, name, q))| (tensor, port.imported(name, q))).collect())
    }

    fn count_bytes(&mut self, ty: &Type) -> Result<()> {
        self.activation_bytes += ty.bytes() as u64;
        limits::check("bytes of activations", self.activation_bytes, limits::ACTIVATION_BYTES)
    }

    fn read(&mut self, tensor: usize) -> Result<Operand<'a>> {
        let source = &self.file.tensors[tensor];
        let ty = source.ty()?;
        let known = match &self.known[tensor] {
            Some(known) => known.clone(),
            None if source.data.is_empty() && ty.bytes() > 0 => {
                let name = quoted(&source.name);
                return malformed(format!("tensor {name} is read before anything writes it"));
            }
            None => {
                self.allowance.spend(source.data.len())?;
                self.known[tensor].insert(Known::Constant(source.elements(&ty)?)).clone()
            }
        };
        Ok(Operand { source, ty, known })
    }

    fn write(&mut self, tensor: usize, known: Known) -> Result<()> {
        let source = &self.file.tensors[tensor];
        if self.known[tensor].replace(known).is_some() || !source.data.is_empty() {
            return malformed(format!("tensor {} gets a second value", quoted(&source.name)));
        }
        Ok(())
    }

    fn operator(
        &mut self,
        position: usize,
        operator: &schema::Operator<'_>,
        refusals: &mut Vec<String>,
    ) -> Result<()> {
        let operation = Operation::read(operator, refusals)?;
        let tensors = Vec::from_iter(operator.inputs.iter().flatten().copied());
        let mut is_supported = true;
        for &tensor in tensors.iter().chain(&operator.outputs) {
            is_supported &= note(self.file.tensors[tensor].ty(), refusals)?.is_some();
        }
        if let (Some(operation), Ok(name), true) = (operation, &operator.name, is_supported) {
            let (&[output], count) = (&operator.outputs[..], tensors.len()) else {
                return malformed(format!("it has {} outputs", operator.outputs.len()));
            };
            if !operation.arity().contains(&count) || count < operator.inputs.len() {
                return malformed(format!("it cannot take these {count} inputs"));
            }
            let added = self.add(position, name, &operation, &tensors, output);
            let mut lacks = Vec::new();
            if note(added, &mut lacks)?.is_some() {
                return Ok(());
            }
            refusals.extend(lacks.iter().map(|what| format!("{name} with {what}")));
        }
        let is_variable = |&tensor: &usize| matches!(self.known[tensor], Some(Known::Variable));
        let known = if tensors.iter().any(is_variable) { Known::Variable } else { Known::Refused };
        operator.outputs.iter().try_for_each(|&output| self.write(output, known.clone()))
    }

    /// Lowers an operator, and makes it a node, or a constant if its inputs are.
    fn add(
        &mut self,
        position: usize,
        name: &'static str,
        operation: &Operation,
        tensors: &[usize],
        output: usize,
    ) -> Result<()> {
        let inputs = tensors.iter().map(|&it| self.read(it)).collect::<Result<Vec<_>>>()?;
        let source = &self.file.tensors[output];
        let ty = source.ty()?;
        let result = Operand { source, ty, known: Known::Variable };
        let site = Site { inputs: &inputs, output: &result, allowance: self.allowance };
        let lower::Lowered { function, operands, macs, visits, differs_from_micro } =
            lower::lower(operation, &site)?;

        let operands = &inputs[..operands];
        let counts = operands.iter().chain([&result]).map(|it| it.shape().count() as u64);
        let work = counts.fold(macs.saturating_add(visits), u64::saturating_add);
        self.work = self.work.saturating_add(work);
        limits::check("operations in a run", self.work, limits::WORK)?;
        self.count_bytes(&ty)?;
        let function = conform(function, operands, ty)?;

        self.operators.push(Operator {
            name,
            options: operation.describe(),
            inputs: inputs.iter().map(|input| input.ty).collect(),
            output: ty,
            quantization: source.quantization(&ty).ok().flatten(),
            macs,
            differs_from_micro,
            weight_bytes: inputs.iter().map(|input| input.source.data.len()).sum(),
        });
        if operands.iter().any(|operand| matches!(operand.known, Known::Variable)) {
            self.nodes.push(Node {
                heading: format!("{position}: {name} to {ty}"),
                function: Box::new(move |x| vec![function(x)]),
                inputs: tensors[..operands.len()].to_vec(),
                outputs: vec![output],
            });
            return self.write(output, Known::Variable);
        }
        self.allowance.spend(work.saturating_mul(ty.dtype().bytes() as u64))?;
        let constants = operands.iter().map(|operand| operand.constant("inputs").cloned());
        let folded = function(&constants.collect::<Result<Vec<_>>>()?).contiguous().check()?;
        self.write(output, Known::Constant(folded))
    }

    fn finish(self, [inputs, outputs]: [Vec<(usize, Port)>; 2]) -> (Imported, Vec<Operator>) {
        let constant = |(tensor, known): (usize, Option<Known>)| match known {
            Some(Known::Constant(value)) => {
                Some((tensor, self.file.tensors[tensor].name.clone(), value))
            }
            _ => None,
        };
        let (slots, constants) =
            (self.known.len(), self.known.into_iter().enumerate().filter_map(constant).collect());
        (Imported { slots, inputs, outputs, constants, nodes: self.nodes }, self.operators)
    }
}

/// Checks that `function` gives the `declared` type. As in TensorFlow Lite Micro, the file has the
/// last word on axes of size 1.
fn conform(function: Function, operands: &[Operand<'_>], declared: Type) -> Result<Function> {
    let arguments = Vec::from_iter(operands.iter().map(|operand| placeholder(operand.ty)));
    let found = function(&arguments).ty().map_err(|error| *error.kind()).or_malformed()?;
    let essence = |ty: &Type| {
        (ty.dtype(), Vec::from_iter(ty.shape().iter().copied().filter(|&size| size != 1)))
    };
    if found == declared {
        Ok(function)
    } else if essence(&found) == essence(&declared) {
        Ok(Box::new(move |x| function(x).reshape(declared.shape())))
    } else {
        malformed(format!("its result is {found}, and the file says {declared}"))
    }
}
