//! Turns one operator into a node, or into constants if its inputs are.

use super::variables::Key;
use super::{Frame, Importer, Position, Supplied, Value, note};
use crate::model::error::{Classify, malformed, unsupported};
use crate::model::tflite::lower::{Dilation, Entry, Lowered, Site};
use crate::model::tflite::operand::{Known, Operand};
use crate::model::tflite::runner::{Function, Node, Slot};
use crate::model::tflite::{Operator, Result, limits, schema};
use crate::runtime::placeholder;
use crate::{DType, Tensor, Type};
use std::cell::RefCell;

/// What is kept of a node, at most.
const NODE_BYTES: usize = 768;

/// An operator that has been lowered, with what it reads.
pub(super) struct Call<'a> {
    pub lowered: Lowered,
    pub inputs: Vec<(Slot, Operand<'a>)>,
    pub record: Operator,
}

impl<'a> Importer<'a> {
    /// Imports one operator. What it has that is not supported joins `refusals`.
    pub(super) fn operator(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        refusals: &mut Vec<String>,
    ) -> Result<()> {
        let is_here = |it: &&Supplied| position == Position { graph: 0, operator: it.operator };
        if let Some(supplied) = self.supplied.iter().find(is_here) {
            return self.add_supplied(frame, position, supplied.clone());
        }
        let operator = &frame.graph.operators[position.operator];
        let mut is_supported = true;
        for &tensor in operator.inputs.iter().flatten().chain(&operator.outputs) {
            is_supported &= note(frame.graph.tensors[tensor].ty(), refusals)?.is_some();
        }
        let name = match &operator.name {
            Ok(name) => *name,
            Err(description) => {
                refusals.push(description.clone());
                return Ok(());
            }
        };
        let (entry, control) = (Entry::named(name), Self::control(name));
        let Some((tag, fields)) =
            entry.map(|entry| entry.options).or(control.map(|(options, _)| options))
        else {
            refusals.push(format!("the operator {name}"));
            return Ok(());
        };
        if operator.options_type != tag && operator.options.first_from(0).is_some() {
            return malformed("its options are those of another operator");
        }
        let later = operator.options.first_from(fields);
        let mut lacks = Vec::from_iter(
            later.map(|field| format!("option number {field}, from a later schema")),
        );
        lacks.extend(operator.has_extras.then(|| "custom options or state".into()));
        let outcome = match (entry, control) {
            (Some(entry), _) if is_supported => self.add(frame, position, entry, &mut lacks),
            (_, Some((_, run))) if is_supported => {
                self.describe(frame, position, name).and_then(|()| run(self, frame, position))
            }
            _ => Ok(()),
        };
        let outcome = note(outcome, &mut lacks);
        refusals.extend(lacks.iter().map(|what| format!("{name} with {what}")));
        outcome.map(drop)
    }

    /// Lists an operator that is no node.
    fn describe(
        &mut self,
        frame: &Frame<'a>,
        position: Position,
        name: &'static str,
    ) -> Result<()> {
        let operator = &frame.graph.operators[position.operator];
        let types = |tensors: &mut dyn Iterator<Item = &usize>| {
            tensors.map(|&it| frame.graph.tensors[it].ty()).collect::<Result<_>>()
        };
        let (inputs, outputs) =
            (types(&mut operator.inputs.iter().flatten())?, types(&mut operator.outputs.iter())?);
        self.operators.entry(position).or_insert(Operator {
            inputs,
            outputs,
            ..Operator::named(name)
        });
        Ok(())
    }

    /// Lowers the operator at `position`. `replaced` is another shape for its first input, with a dilation.
    pub(super) fn lower(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        entry: &Entry,
        replaced: Option<(Value, Dilation)>,
        lacks: &mut Vec<String>,
    ) -> Result<Call<'a>> {
        let operator = &frame.graph.operators[position.operator];
        let (places, tensors): (Vec<_>, Vec<_>) = operator
            .inputs
            .iter()
            .enumerate()
            .filter_map(|(place, &tensor)| Some((place, tensor?)))
            .unzip();
        if !entry.arity.contains(&tensors.len())
            || tensors.len() < operator.inputs.len() && !entry.allows_gaps
        {
            return malformed(format!("it cannot take these {} inputs", tensors.len()));
        }
        let declared = |&tensor: &usize| {
            let source = &frame.graph.tensors[tensor];
            Ok(Operand { source, ty: source.ty()?, known: Known::Varying })
        };
        let outputs = operator.outputs.iter().map(declared).collect::<Result<Vec<_>>>()?;
        let Some(output) = outputs.first() else { return malformed("it has no output") };
        let mut inputs =
            tensors.iter().map(|&tensor| self.read(frame, tensor)).collect::<Result<Vec<_>>>()?;
        if let Some((Value { slot, ty, known }, _)) = replaced.clone() {
            (inputs[0].0, inputs[0].1.ty, inputs[0].1.known) = (slot, ty, known);
        }
        // An empty list of axes or sizes is usual. Only a few operators take an empty array to work on.
        let is_empty = |(k, (_, input)): (usize, &(Slot, Operand<'_>))| {
            input.shape().count() == 0
                && (k == 0 || !matches!(input.dtype(), DType::I32 | DType::I64))
        };
        if !entry.allows_empty && inputs.iter().enumerate().any(is_empty) {
            return unsupported("a tensor with no elements");
        }
        let is_float = output.dtype() == DType::F32 && entry.name != "CAST";
        let mut widens_weights = inputs.iter().any(|(_, input)| input.source.is("FLOAT16"));
        for input in inputs.iter_mut().filter(|_| is_float) {
            widens_weights |= self.widen(input)?;
        }

        let operands = Vec::from_iter(inputs.iter().map(|(_, operand)| operand.clone()));
        let site = Site {
            inputs: &operands,
            places: &places,
            output,
            outputs: &outputs,
            options: operator.options,
            custom: operator.custom,
            dilation: replaced.map(|(_, dilation)| dilation),
            allowance: self.allowance,
            notes: RefCell::default(),
        };
        let lowered = (entry.lower)(&site);
        let mut notes = site.notes.into_inner();
        lacks.append(&mut notes.refusals);
        let lowered = lowered?;
        let record = Operator {
            options: notes.words.join(", "),
            inputs: operands.iter().map(|input| input.ty).collect(),
            scaling: output.scaling().ok().flatten(),
            macs: lowered.macs,
            weight_bytes: operands.iter().map(|input| input.source.data.len()).sum(),
            differs_from_micro: notes.differs_from_micro,
            widens_weights,
            ..Operator::named(entry.name)
        };
        Ok(Call { lowered, inputs, record })
    }

    /// Replaces quantised weights by the floats that they stand for, and says whether it did.
    fn widen(&mut self, (slot, input): &mut (Slot, Operand<'a>)) -> Result<bool> {
        let Known::Constant(integers) = &input.known else { return Ok(false) };
        if !matches!(input.dtype(), DType::I8 | DType::U8) || input.source.scales.is_empty() {
            return Ok(false);
        }
        if !self.widened.contains_key(slot) {
            self.allowance.spend(4 * input.ty.bytes())?;
            let new = self.new_slot();
            let value =
                self.constant(new, &input.source.name, input.source.dequantize(integers)?)?;
            self.widened.insert(*slot, value);
        }
        let value = self.widened[slot].clone();
        (*slot, input.ty, input.known) = (value.slot, value.ty, value.known);
        Ok(true)
    }

    fn add(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        entry: &Entry,
        lacks: &mut Vec<String>,
    ) -> Result<()> {
        let mut call = self.lower(frame, position, entry, None, lacks)?;
        self.recover_table(frame, position, &mut call);
        let Call { mut lowered, mut inputs, mut record } = call;
        if let Some(dilated) = self.recover_dilation(frame, position, &lowered, &inputs)? {
            Call { lowered, inputs, .. } = dilated;
        }
        let Lowered { function, operands, state, macs, visits } = lowered;
        let operands = operands.into_iter().map(|k| (inputs[k].0, inputs[k].1.clone()));
        let mut arguments =
            Vec::from_iter(operands.map(|(slot, Operand { ty, known, .. })| Value {
                slot,
                ty,
                known,
            }));
        for (slot, _) in inputs.iter().filter(|(_, input)| matches!(input.known, Known::State)) {
            self.variables.claim(*slot, position)?;
        }
        let stem = |k: usize| format!("{}_{}_{k}", entry.name, position.operator);
        let variables = Vec::from_iter(
            (0..state.len()).map(|k| self.variables.number(Key::Own(position, k), || stem(k))),
        );
        for (&variable, first) in variables.iter().zip(state) {
            arguments.push(self.read_variable(variable, first)?);
        }

        let tensors = &frame.graph.operators[position.operator].outputs;
        let sources = Vec::from_iter(tensors.iter().map(|&tensor| &frame.graph.tensors[tensor]));
        let (function, types) = conform(
            function,
            &arguments,
            &sources,
            variables.len(),
            self.is_open
                || frame.number > 0
                || !frame.graph.operators[position.operator].custom.is_empty(),
        )?;
        // The first graph's tensors have slots of their own.
        let own = |k: usize| tensors.get(k).copied().filter(|_| frame.number == 0);
        let slots =
            Vec::from_iter((0..types.len()).map(|k| own(k).unwrap_or_else(|| self.new_slot())));
        let heading = format!("{position}: {} to {}", entry.name, types[0]);
        let node = Node {
            heading,
            function,
            inputs: arguments.iter().map(|it| it.slot).collect(),
            outputs: slots,
        };
        let name = sources[0].name.as_str();
        let mut results =
            self.emit(node, name, &arguments, &types, macs.saturating_add(visits))?.into_iter();

        record.outputs = types[..tensors.len()].into();
        let more = |first: &mut Operator| first.macs += record.macs;
        self.operators.entry(position).and_modify(more).or_insert(record);
        tensors
            .iter()
            .zip(&mut results)
            .try_for_each(|(&tensor, value)| frame.write(tensor, value))?;
        variables
            .into_iter()
            .zip(results)
            .try_for_each(|(variable, value)| self.assign_variable(variable, value))
    }

    /// Adds `node`, whose results have `types`, or computes it now if its `arguments` are constant. Such
    /// constants get `name`. `work` is what it does beyond reading and writing each element once.
    pub(super) fn emit(
        &mut self,
        node: Node,
        name: &'a str,
        arguments: &[Value],
        types: &[Type],
        work: u64,
    ) -> Result<Vec<Value>> {
        let counts =
            arguments.iter().map(|it| &it.ty).chain(types).map(|ty| ty.shape().count() as u64);
        let work = counts.fold(work, u64::saturating_add);
        self.work = self.work.saturating_add(work);
        limits::check("operations in a run", self.work, limits::WORK)?;
        types.iter().try_for_each(|ty| self.count_bytes(ty))?;
        self.allowance.spend(NODE_BYTES)?;

        let mut constants = Vec::new();
        for argument in arguments {
            match &argument.known {
                Known::Constant(value) => constants.push(value.clone()),
                Known::Varying => {}
                Known::Refused => {
                    return Err(crate::model::tflite::ErrorKind::Unsupported.listing(Vec::new()));
                }
                Known::State => return unsupported("a variable tensor"),
                Known::Handle(_) => {
                    return malformed("it takes an array, and gets a variable's handle");
                }
            }
        }
        if constants.len() < arguments.len() {
            let results = node
                .outputs
                .iter()
                .zip(types)
                .map(|(&slot, &ty)| Value { slot, ty, known: Known::Varying })
                .collect();
            self.nodes.push(node);
            return Ok(results);
        }
        self.allowance.spend(work.saturating_mul(types[0].dtype().bytes() as u64))?;
        let fold = |(&slot, result): (&Slot, Tensor)| {
            self.constant(
                slot,
                name,
                result.contiguous().check().map_err(|error| *error.kind()).or_malformed()?,
            )
        };
        node.outputs.iter().zip((node.function)(&constants)).map(fold).collect()
    }
}

/// The types that `function` gives, which must be those that `outputs` declare, and then those of `states` more.
///
/// As in TensorFlow Lite Micro, the file has the last word on axes of size 1, so the function may come back changed.
/// With `may_be_unranked`, an output that declares no axes may have any.
fn conform(
    function: Function,
    arguments: &[Value],
    outputs: &[&schema::Tensor<'_>],
    states: usize,
    may_be_unranked: bool,
) -> Result<(Function, Vec<Type>)> {
    let results =
        function(&Vec::from_iter(arguments.iter().map(|argument| placeholder(argument.ty))));
    if results.len() != outputs.len() + states {
        return malformed(format!("it has {} outputs", outputs.len()));
    }
    let types =
        results.iter().map(|result| result.ty().map_err(|error| *error.kind()).or_malformed());
    let (mut types, mut reshaped) = (types.collect::<Result<Vec<_>>>()?, Vec::new());
    let essence = |ty: &Type| Vec::from_iter(ty.shape().iter().copied().filter(|&size| size != 1));
    for (k, (found, source)) in types.iter_mut().zip(outputs).enumerate() {
        let declared = source.ty()?;
        let is_open = source.is_open_to(found.shape())
            || may_be_unranked && !source.has_rank && source.sizes.is_empty();
        if found.dtype() != declared.dtype() || !is_open && essence(found) != essence(&declared) {
            return malformed(format!("its result is {found}, and the file says {declared}"));
        } else if !is_open && *found != declared {
            reshaped.push((k, *declared.shape()));
            *found = declared;
        }
    }
    if reshaped.is_empty() {
        return Ok((function, types));
    }
    let function = move |x: &[Tensor]| {
        let mut results = function(x);
        reshaped.iter().for_each(|&(k, shape)| results[k] = results[k].reshape(shape));
        results
    };
    Ok((Box::new(function), types))
}
