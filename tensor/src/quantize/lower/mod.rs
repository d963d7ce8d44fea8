//! Writes a network as the operators of a `.tflite` file, and reads that back as a model. So what is measured, run and
//! exported is always the file.

mod elementwise;
mod moves;
mod plain;
mod tensors;
mod windows;

use super::Precision::{self, Float};
use super::Result;
use super::evaluate::apply;
use super::network::Network;
use super::plan::{Plan, narrowed};
use crate::export::Port;
use crate::ir::layer::{Encoding, Operation};
use crate::ir::{Id, Kind, Recovered, Value};
use crate::model::limits;
use crate::model::tflite::write::{self, Field::*};
use crate::model::tflite::{FILE_BYTES, Model, Supplied};
use crate::{DType, Tensor};
use keepdim_autodiff::backend::Op;
use keepdim_shape::Shape;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tensors::{Handle, Writer};

pub(super) struct Lowered {
    pub bytes: Vec<u8>,
    /// The name of each operation that the file lacks an operator for, and `model` has a function for.
    pub unwritable: Vec<&'static str>,
    pub model: Model,
    /// For each value that is not constant: the tensor that holds it, and its encoding.
    held: Vec<Option<(Handle, Encoding)>>,
}

struct Lowering<'a> {
    network: &'a Network,
    plan: &'a Plan,
    out: Writer,
    /// The tensor for each value so far that is not constant. It may have another shape, since a reshape is written only
    /// when an operator needs it.
    held: Vec<Option<Handle>>,
    /// The weights and the bias that have been written for each bias of the network, by the dtype and the scale of the input.
    filters: HashMap<(Id, DType, u32), [Handle; 2]>,
    supplied: Vec<Supplied>,
}

impl Lowered {
    pub fn new(network: &Network, plan: &Plan) -> Result<Self> {
        network.check_weights()?;
        let (graph, states) = (&network.graph, network.first_state.len());
        let (out, held) = (Writer::default(), vec![None; graph.values.len()]);
        let mut lowering =
            Lowering { network, plan, out, held, filters: HashMap::new(), supplied: Vec::new() };
        let (arguments, variables) = lowering.begin();
        for (id, value) in graph.values.iter().enumerate() {
            lowering.held[id] = match value.kind {
                Kind::Constant(_) => None,
                Kind::Argument(position) => {
                    Some(lowering.out.convert(arguments[position], lowering.encoding(id)))
                }
                _ => Some(lowering.value(id, value)?),
            };
        }
        let initializer = lowering.end(&arguments[..states], &variables)?;

        let Lowering { out, held, supplied, .. } = lowering;
        limits::check("bytes of weights", out.file.data_len(), FILE_BYTES / 2)?;
        let bytes = out.file.finish(&[&out.graph, &initializer][..1 + states.min(1)]);
        let model =
            Model::read(&bytes, &[], &supplied).map_err(|error| error.at("the quantised model"))?;
        let held =
            held.into_iter().map(|it| it.map(|tensor| (tensor, out.encoding(tensor)))).collect();
        Ok(Self { bytes, unwritable: supplied.iter().map(|it| it.name).collect(), model, held })
    }

    /// Runs the model on real `inputs`, and moves its `state` on. It gives the real elements of each value that
    /// `is_wanted`, in row-major order, unless the model never holds that.
    pub fn values(
        &self,
        state: &mut Vec<Tensor>,
        inputs: &[Tensor],
        is_wanted: &dyn Fn(Id) -> bool,
    ) -> crate::Result<HashMap<Id, Tensor>> {
        let wanted = self
            .held
            .iter()
            .enumerate()
            .filter_map(|(id, &it)| Some((id, it?)))
            .filter(|it| is_wanted(it.0));
        let tensors: HashSet<_> = wanted.clone().map(|(_, (tensor, _))| tensor).collect();
        let admit =
            |(x, port): (&Tensor, &Port)| port.quantize(&x.detach()).cast(port.ty().dtype());
        let inputs = Vec::from_iter(inputs.iter().zip(self.model.inputs()).map(admit));
        // The inputs are the file's first tensors.
        let mut found: HashMap<_, _> = inputs.iter().cloned().enumerate().collect();
        let outputs;
        (*state, outputs) = self.model.watch(state, &inputs, &mut |tensor, result| {
            found.extend(tensors.contains(&tensor).then(|| (tensor, result.clone())));
        });
        outputs.iter().try_for_each(|output| output.ty().map(drop))?;
        let real = |(id, (tensor, encoding)): (Id, (Handle, Encoding))| {
            let integers = found.get(&tensor)?.cast(DType::F32);
            Some((id, (integers - encoding.zero_point()) * encoding.scale()))
        };
        Ok(wanted.filter_map(real).collect())
    }
}

impl Lowering<'_> {
    fn precision(&self, id: Id) -> Precision {
        self.plan.precisions[id]
    }

    /// The encoding that is planned for the result of `id`.
    fn encoding(&self, id: Id) -> Encoding {
        self.plan.encoding(self.network, id, self.precision(id))
    }

    fn shape(&self, id: Id) -> Shape {
        *self.network.graph.values[id].shape()
    }

    /// `id` in exactly this `encoding`, and in any shape.
    fn encoded(&mut self, id: Id, encoding: Encoding) -> crate::Result<Handle> {
        match (self.held[id], self.network.constant(id)) {
            (Some(tensor), _) => Ok(self.out.convert(tensor, encoding)),
            (_, constant) => self
                .out
                .constant(&constant.expect("a value is written before it is read"), encoding),
        }
    }

    /// `id` in `precision`, and in any shape.
    fn operand(&mut self, id: Id, precision: Precision) -> crate::Result<Handle> {
        let planned = self.plan.encoding(self.network, id, precision);
        let own = self.held[id]
            .map(|tensor| self.out.encoding(tensor))
            .filter(|own| own.dtype == planned.dtype);
        self.encoded(id, own.unwrap_or(planned))
    }

    /// The same, in its own shape.
    fn shaped(&mut self, id: Id, precision: Precision) -> crate::Result<Handle> {
        let tensor = self.operand(id, precision)?;
        Ok(self.out.reshape(tensor, self.shape(id)))
    }

    /// Declares the inputs, and reads the state. It gives the tensor of each argument, and the handle of each variable.
    fn begin(&mut self) -> (Vec<Handle>, Vec<Handle>) {
        let (network, states) = (self.network, self.network.first_state.len());
        let mut ids = HashMap::new();
        for (id, value) in network.graph.values.iter().enumerate() {
            if let Kind::Argument(position) = value.kind {
                ids.insert(position, id);
            }
        }
        let encoding = |this: &Self, position: usize, port: &Port| match ids.get(&position) {
            Some(&id) if position < states || !this.plan.has_float_ends => this.encoding(id),
            _ => Encoding::plain(narrowed(port.ty().dtype())),
        };
        let (mut inputs, mut arguments, mut variables) = (Vec::new(), Vec::new(), Vec::new());
        for (position, port) in (states..).zip(&network.ports.inputs) {
            inputs.push(self.out.fresh(encoding(self, position, port), *port.ty().shape()));
        }
        self.out.graph.inputs = inputs.iter().copied().zip(network.ports.inputs.clone()).collect();
        if states > 0 {
            self.out.graph.operator("CALL_ONCE", &[], &[], vec![(0, Int(1))]);
        }
        for (position, port) in network.ports.state.iter().enumerate() {
            let (variable, encoding) = (self.out.variable(port), encoding(self, position, port));
            arguments.push(self.out.call(
                "READ_VARIABLE",
                &[variable],
                Vec::new(),
                encoding,
                *port.ty().shape(),
            ));
            variables.push(variable);
        }
        ([arguments, inputs].concat(), variables)
    }

    /// Declares the outputs, and stores the state. It gives the graph that sets the first state.
    fn end(&mut self, state: &[Handle], variables: &[Handle]) -> crate::Result<write::Graph> {
        let network = self.network;
        for (&id, port) in network.results().iter().zip(&network.ports.outputs) {
            let precision = if self.plan.has_float_ends || self.held[id].is_none() {
                Float
            } else {
                self.precision(id)
            };
            let mut tensor = self.shaped(id, precision)?;
            let graph = &self.out.graph;
            if self.held[id].is_none()
                || graph.inputs.iter().chain(&graph.outputs).any(|end| end.0 == tensor)
            {
                tensor = self.out.copy(tensor, self.shape(id));
            }
            self.out.graph.outputs.push((tensor, port.clone()));
        }
        let encodings = Vec::from_iter(state.iter().map(|&array| self.out.encoding(array)));
        for ((&id, &encoding), &variable) in
            network.graph.outputs.iter().zip(&encodings).zip(variables)
        {
            let next = self.encoded(id, encoding)?;
            let next = self.out.reshape(next, self.shape(id));
            self.out.graph.operator("ASSIGN_VARIABLE", &[variable, next], &[], Vec::new());
        }
        let mut initializer = Writer::with_file(std::mem::take(&mut self.out.file));
        for ((first, port), encoding) in
            network.first_state.iter().zip(&network.ports.state).zip(encodings)
        {
            let operands = [initializer.variable(port), initializer.constant(first, encoding)?];
            initializer.graph.operator("ASSIGN_VARIABLE", &operands, &[], Vec::new());
        }
        self.out.file = initializer.file;
        Ok(initializer.graph)
    }

    fn value(&mut self, id: Id, value: &Value) -> crate::Result<Handle> {
        let (x, precision) = (value.inputs[0], self.precision(id));
        let written = match &value.kind {
            _ if value.count() == 0 => None,
            &Kind::Join(axis) => Some(self.join(id, value, axis)?),
            &Kind::Op(Op::Matmul { transposes, .. }) if value.ty.dtype().is_float() => {
                let operands =
                    [self.shaped(x, precision)?, self.shaped(value.inputs[1], precision)?];
                let options = (0..).zip(transposes.map(|it| Byte(it.into()))).collect();
                Some(self.out.call(
                    "BATCH_MATMUL",
                    &operands,
                    options,
                    self.encoding(id),
                    *value.shape(),
                ))
            }
            &Kind::Op(Op::Sum { axes, .. }) => Some(self.reduce("SUM", id, value, axes)?),
            Kind::Op(op) => self.primitive(id, value, op)?,
            Kind::Layer(layer) => match layer.operation {
                Operation::Quantize => {
                    Some(self.operand(x, Float).map(|x| self.out.convert(x, layer.output))?)
                }
                Operation::Dequantize => Some(self.dequantize(x, layer.inputs[0])?),
                _ => None,
            },
            Kind::Recovered(layer) => match *layer {
                Recovered::Filter(filter, activation) => {
                    Some(self.filter(id, value, filter, activation)?)
                }
                Recovered::Pool { spacing, taps, is_max } => {
                    self.pool(id, value, spacing, taps, is_max)?
                }
                Recovered::Mean(axes) => Some(self.reduce("MEAN", id, value, axes)?),
                Recovered::Softmax { beta } => Some(self.softmax(id, x, beta)?),
                Recovered::LogSoftmax => {
                    Some(self.shaped(x, Float).map(|x| self.out.unary("LOG_SOFTMAX", x))?)
                }
                Recovered::Elementwise(op, activation) => {
                    self.elementwise(id, value, &op, activation)?
                }
                Recovered::Function { ref formula, known_as } => {
                    self.function(id, x, formula, known_as)?
                }
                Recovered::Prelu => Some(self.prelu(id, value)?),
                Recovered::Take(axis) => Some(self.take(id, value, axis)?),
                Recovered::Rounding(encoding) => Some(self.encoded(x, encoding)?),
                Recovered::Affine => None,
            },
            _ => None,
        };
        written.map_or_else(|| self.supply(id, value), Ok)
    }

    /// Writes a custom operator for `value`, whose function goes to the reader beside the file.
    fn supply(&mut self, id: Id, value: &Value) -> crate::Result<Handle> {
        let (network, mut operands) = (self.network, Vec::new());
        let inputs = Vec::from_iter(
            value
                .inputs
                .iter()
                .map(|&it| (network.constant(it), network.graph.values[it].ty.dtype())),
        );
        for &input in value.inputs.iter().filter(|&&input| network.constant(input).is_none()) {
            operands.push(self.shaped(input, Float)?);
        }
        let (dtype, own) = (narrowed(value.ty.dtype()), value.clone());
        let function = move |operands: &[Tensor]| {
            let mut operands = operands.iter();
            let inputs = inputs.iter().filter_map(|(constant, dtype)| {
                constant.clone().or_else(|| Some(operands.next()?.cast(*dtype)))
            });
            let failed =
                |error| crate::model::interpreter::failed(error, crate::Caller::of("forward"));
            apply(&own, &Vec::from_iter(inputs)).map_or_else(failed, |result| result.cast(dtype))
        };
        let name = match (value.op(), value.layer()) {
            (Some(op), _) | (_, Some(Recovered::Elementwise(op, _))) => op.name(),
            _ => network.groups.traits[id].name,
        };
        let result = self.out.fresh(Encoding::plain(dtype), *value.shape());
        let operator = self.out.graph.operator("CUSTOM", &operands, &[result], Vec::new());
        self.supplied.push(Supplied { operator, name, function: Arc::new(function) });
        Ok(result)
    }
}
