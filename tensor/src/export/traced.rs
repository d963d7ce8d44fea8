//! A function or a model as a graph between named arrays.

use super::arena::{self, Block};
use super::{Error, Port, port, program};
use crate::ir::{Graph, Kind, Liveness};
use crate::runtime::{Purpose, Trace};
use crate::storage::Dense;
use crate::{Dyn, Parameters};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Traced {
    /// Its arguments are the state and then the inputs. Its outputs are the next state and then the outputs.
    pub graph: Graph,
    pub ports: Ports,
    pub first_state: Vec<Arc<Dense>>,
    /// Each is a serial, and a comment that goes above the code for the values from that serial on.
    pub headings: Vec<(u64, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub state: Vec<Port>,
}

impl Traced {
    /// For an imported model, the most bytes that are live if each operator's results are stored apart from its inputs,
    /// and nothing else is stored, as in an interpreter.
    pub fn interpreted_bytes(&self) -> Option<usize> {
        let (values, headings) = (&self.graph.values, &self.headings);
        let operator = |id: usize| headings.partition_point(|it| it.0 < values[id].serial);
        let mut lasts = Vec::from_iter((0..values.len()).map(operator));
        for (reader, value) in values.iter().enumerate() {
            value.inputs.iter().for_each(|&id| lasts[id] = lasts[id].max(operator(reader)));
        }
        self.graph.outputs.iter().for_each(|&id| lasts[id] = Liveness::END);
        let is_stored =
            |&id: &usize| lasts[id] > operator(id) && !matches!(values[id].kind, Kind::Constant(_));
        let block = |id: usize| Block {
            words: values[id].ty.bytes().div_ceil(8),
            life: operator(id)..=lasts[id],
        };
        let blocks = Vec::from_iter((0..values.len()).filter(is_stored).map(block));
        let state: usize = self.ports.state.iter().map(|port| port.ty().bytes()).sum();
        (!headings.is_empty()).then(|| 8 * arena::most_live(&blocks) + state)
    }

    pub fn of_function<S, X, Y>(
        f: impl FnOnce(&mut S, &X) -> crate::Result<Y>,
        state: &S,
        x: &X,
        purpose: Purpose,
    ) -> Result<Self, Error>
    where
        S: Parameters<Backend = Dyn> + Clone,
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        // All results are made lazy, so that each is an output of the graph.
        let step = |(state, x): &(S, X)| {
            let mut state = state.clone();
            f(&mut state, x).map(|y| (state, y).lazy())
        };
        let Trace { graph, result, .. } = Trace::new(step, &(state.clone(), x.clone()), purpose);
        let mut problems = Vec::new();
        let (inputs, first) =
            (Port::list(x, "input", &mut problems), Port::list(state, "state", &mut problems));
        let (next, outputs) = match &result {
            Ok((next, y)) => (
                Port::list(next, "new state", &mut problems),
                Port::list(y, "output", &mut problems),
            ),
            Err(error) => return Err(Error::of(problems, error)),
        };
        if problems.is_empty() {
            port::compare(&first, &next, &mut problems);
        }
        let mut values = Vec::new();
        state.visit(|_, tensor| {
            values.extend((!tensor.is_absent()).then(|| tensor.value().dense().cloned()))
        });
        let parts =
            graph.and_then(|graph| Ok((graph, values.into_iter().collect::<Result<Vec<_>, _>>()?)));
        let (graph, first_state) = parts.map_err(|error| Error::of(problems.clone(), error))?;
        if !problems.is_empty() {
            program::check_sizes(&graph, &mut problems);
            return Err(Error::listing(problems));
        }
        let ports = Ports { inputs, outputs, state: first };
        Ok(Self { graph, ports, first_state, headings: Vec::new() })
    }
}
