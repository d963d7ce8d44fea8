//! What tracing a model at its fixed shapes gives: a module, and the types of its operators.

use super::model::ports;
use super::run::{Step, Value};
use super::{Model, Operator, Result, ValueInfo};
use crate::export::{self, Export, Ports, Traced};
use crate::model::interpreter::Node;
use crate::runtime::{Purpose, Trace, next_serial, placeholder};
use crate::{Parameters, Tensor, Type};
use std::collections::HashMap;

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().filter_map(|value| value.tensor().ok()?.ty().ok()).collect()
}

impl Model {
    /// The type of each input for [`export`](Self::export) and [`operators`](Self::operators). An open first axis is
    /// taken to be the batch, and is 1. Any other open size is an error.
    #[doc(alias = "open_axes")]
    pub fn fixed_inputs(&self) -> Result<Vec<Type>> {
        self.inputs().iter().map(ValueInfo::fixed_type).collect()
    }

    /// The model as a `no_std` Rust module, for its [fixed inputs](Self::fixed_inputs). The [module's page](super)
    /// lists what that has.
    pub fn export(&self) -> Result<Export, export::Error> {
        self.export_with(&export::Options::new())
    }

    /// As [`export`](Self::export), with `options` such as a bound on RAM.
    pub fn export_with(&self, options: &export::Options) -> Result<Export, export::Error> {
        let traced = self.trace(Purpose::Export);
        Export::of_traced(traced.map_err(|error| export::Error::of(Vec::new(), error))?, options)
    }

    pub(crate) fn trace(&self, purpose: Purpose) -> Result<Traced> {
        let (inputs, mut headings, mut failure) = (self.fixed_inputs()?, Vec::new(), None);
        let run = |inputs: &Vec<Tensor>| {
            let outputs = self.run(inputs, &mut |run, node, inputs| {
                let (serial, results) = (next_serial(), run.apply(node, inputs)?);
                let types =
                    String::from_iter(types(&results).iter().take(1).map(|ty| format!(" to {ty}")));
                headings.push((serial, format!("{}{types}", node.heading)));
                Ok(results)
            });
            outputs.map_err(|it| failure = Some(it.report)).unwrap_or_default().lazy()
        };
        let blanks = Vec::from_iter(inputs.iter().copied().map(placeholder));
        let Trace { graph, result, .. } = Trace::new(run, &blanks, purpose);
        failure.map_or(Ok(()), Err)?;
        let outputs = result.iter().map(Tensor::ty).collect::<crate::Result<Vec<_>>>()?;
        let (inputs, outputs) =
            (ports(self.inputs(), &inputs, "input"), ports(self.outputs(), &outputs, "output"));
        let ports = Ports { inputs, outputs, state: Vec::new() };
        Ok(Traced { graph: graph?, ports, first_state: Vec::new(), headings })
    }

    /// The operators of its main graph, in order, with local functions written out.
    ///
    /// Their types and multiply-accumulates are for its [fixed inputs](Self::fixed_inputs). Those are left empty if a size
    /// is open, and from the first operator whose shape depends on elements.
    pub fn operators(&self) -> Vec<Operator> {
        let stored =
            self.stored().filter_map(|(slot, tensor)| Some((slot, tensor.ty().ok()?.bytes())));
        let stored: HashMap<_, _> = stored.collect();
        let untyped = |node: &Node<Step>| Operator {
            options: node.function.options.clone(),
            weight_bytes: node.inputs.iter().filter_map(|slot| stored.get(slot)).sum(),
            ..Operator::named(node.function.name)
        };
        let mut operators = Vec::from_iter(self.structure.program.nodes().iter().map(untyped));
        if let Ok(inputs) = self.fixed_inputs() {
            let mut unvisited = operators.iter_mut();
            let _ = self.run(
                &Vec::from_iter(inputs.into_iter().map(placeholder)),
                &mut |run, node, inputs| {
                    let (operands, results) = (types(&inputs), run.apply(node, inputs)?);
                    if let Some(operator) = unvisited.next() {
                        (operator.inputs, operator.outputs) = (operands, types(&results));
                        operator.macs = macs(operator).unwrap_or(0);
                    }
                    Ok(results)
                },
            );
        }
        operators
    }
}

fn macs(operator: &Operator) -> Option<u64> {
    let input = |k: usize| operator.inputs.get(k).map(Type::shape);
    let output = operator.outputs.first()?.shape();
    // Each element of some array costs one row of another.
    let row = |k: usize| input(k)?.count().checked_div(*input(k)?.first()?);
    let (count, each) = match operator.name {
        "Conv" | "ConvInteger" => (output.count(), row(1)?),
        "QLinearConv" => (output.count(), row(3)?),
        "ConvTranspose" => (input(0)?.count(), row(1)?),
        "MatMul" | "MatMulInteger" | "QLinearMatMul" => (output.count(), *input(0)?.last()?),
        "Gemm" => (input(0)?.count(), *output.last()?),
        "RNN" | "GRU" | "LSTM" => {
            (input(0)?.get(..2)?.iter().product(), input(1)?.count() + input(2)?.count())
        }
        _ => return None,
    };
    Some((count as u64).saturating_mul(each as u64))
}
