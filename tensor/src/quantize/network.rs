//! A model as layers on real numbers.

use super::Result;
use super::evaluate::apply;
use super::fold::{constant, fold_constants, fold_layers, narrow_doubles};
use super::groups::Groups;
use crate::export::{Ports, Traced};
use crate::ir::{Graph, Id, Kind, Liveness, Recovered, Value};
use crate::model::{limits, tflite};
use crate::passes::{self, Builder};
use crate::runtime::tensor_of;
use crate::{DType, Tensor};
use keepdim_autodiff::backend::Op;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

/// No more primitives than this go to make one operator, on average.
const MOST_PRIMITIVES: u64 = 16;

/// A clone is cheap.
#[derive(Clone)]
pub(super) struct Network {
    structure: Arc<Structure>,
    /// The weights and the bias of each filter. The graph still holds what they were at first.
    pub weights: Vec<Tensor>,
}

pub(super) struct Structure {
    /// Its arguments are the state and then the inputs. Its outputs are the next state and then the outputs.
    pub graph: Graph,
    pub ports: Ports,
    pub first_state: Vec<Tensor>,
    pub groups: Groups,
    /// The constant that each of the weights stands in for, in order.
    trained: Vec<Id>,
    liveness: Liveness,
}

impl std::ops::Deref for Network {
    type Target = Structure;

    fn deref(&self) -> &Structure {
        &self.structure
    }
}

impl Network {
    pub fn new(Traced { mut graph, ports, first_state, .. }: Traced) -> Result<Self> {
        let (count, limit) = (passes::unrolled_len(&graph), MOST_PRIMITIVES * tflite::OPERATORS);
        limits::check("operations, with loops unrolled,", count, limit)?;
        passes::unroll_scans(&mut graph);
        fold_constants(&mut graph)?;
        narrow_doubles(&mut graph)?;
        passes::share_values(&mut graph);
        passes::recover_layers(&mut graph);
        fold_constants(&mut graph)?;
        passes::share_values(&mut graph);
        fold_layers(&mut graph);
        tie_weights(&mut graph);
        // The file would be refused too, but only after all of calibration.
        let is_operator = |value: &&Value| {
            !value.inputs.is_empty()
                && !matches!(value.op(), Some(Op::Reshape { .. }))
                && !matches!(value.layer(), Some(Recovered::Rounding(_)))
        };
        let count = graph.values.iter().filter(is_operator).count();
        limits::check(
            "operators, with each step of a recurrent layer written out,",
            count,
            tflite::OPERATORS,
        )?;

        let filters =
            graph.values.iter().filter(|it| matches!(it.layer(), Some(Recovered::Filter(..))));
        let mut trained = Vec::from_iter(filters.flat_map(|filter| &filter.inputs[1..]).copied());
        trained.sort_unstable();
        trained.dedup();
        let weights = trained.iter().filter_map(|&id| constant(&graph.values[id])).collect();
        let (groups, liveness) = (Groups::new(&graph, first_state.len()), graph.liveness());
        let first_state = first_state.into_iter().map(tensor_of).collect();
        let structure = Structure { graph, ports, first_state, groups, trained, liveness };
        Ok(Self { structure: Arc::new(structure), weights })
    }

    /// The elements of `id`, if it is a constant.
    pub fn constant(&self, id: Id) -> Option<Tensor> {
        match self.position(id) {
            Some(position) => self.weights.get(position).cloned(),
            None => constant(&self.graph.values[id]),
        }
    }

    /// Where `id` is among the weights.
    pub fn position(&self, id: Id) -> Option<usize> {
        self.trained.binary_search(&id).ok()
    }

    /// Checks that the weights, which a user may replace, still have their types.
    pub fn check_weights(&self) -> crate::Result<()> {
        let fits = |(&id, tensor): (&Id, &Tensor)| Ok(tensor.ty()? == self.graph.values[id].ty);
        let each =
            self.trained.iter().zip(&self.weights).map(fits).collect::<crate::Result<Vec<_>>>()?;
        if each.len() < self.trained.len() || each.contains(&false) {
            return Err(crate::ErrorKind::Argument(
                "the weights must keep their shapes, and stay f32",
            )
            .into());
        }
        Ok(())
    }

    /// The inputs of `id` that hold real numbers, and are not constant.
    pub fn activations(&self, id: Id) -> impl Iterator<Item = Id> + Clone {
        self.graph.values[id].inputs.iter().copied().filter(|&input| self.is_activation(input))
    }

    pub fn is_activation(&self, id: Id) -> bool {
        let value = &self.graph.values[id];
        value.ty.dtype() == DType::F32 && !matches!(value.kind, Kind::Constant(_))
    }

    /// The values that are the model's outputs.
    pub fn results(&self) -> &[Id] {
        &self.graph.outputs[self.first_state.len()..]
    }

    /// Runs it once, moves `state` on, and gives the outputs. `before` may change each constant as it is read by some
    /// value, and `after` each value that is not constant.
    pub fn run(
        &self,
        state: &mut Vec<Tensor>,
        inputs: &[Tensor],
        before: &mut dyn FnMut(Id, Id, Tensor) -> crate::Result<Tensor>,
        after: &mut dyn FnMut(Id, Tensor) -> crate::Result<Tensor>,
    ) -> crate::Result<Vec<Tensor>> {
        let (arguments, mut held) = ([state, inputs].concat(), vec![None; self.graph.values.len()]);
        let read = |held: &[Option<Tensor>], id: Id| {
            held[id]
                .clone()
                .or_else(|| self.constant(id))
                .expect("a value is held until its last read")
        };
        for (id, value) in self.graph.values.iter().enumerate() {
            let result = match value.kind {
                Kind::Constant(_) => continue,
                Kind::Argument(position) => arguments[position].cast(value.ty.dtype()),
                _ => {
                    let operands = value.inputs.iter().map(|&input| match &held[input] {
                        Some(_) => Ok(read(&held, input)),
                        None => before(id, input, read(&held, input)),
                    });
                    apply(value, &operands.collect::<crate::Result<Vec<_>>>()?)?
                }
            };
            held[id] = Some(after(id, result)?);
            let done = value.inputs.iter().filter(|&&input| !self.liveness.outlives(input, id));
            done.for_each(|&input| held[input] = None);
        }
        *state = self.graph.outputs.iter().map(|&id| read(&held, id)).collect();
        Ok(state.split_off(self.first_state.len()))
    }

    /// As [`run`](Self::run), but it only shows each value to `watch`.
    pub fn watch(
        &self,
        state: &mut Vec<Tensor>,
        inputs: &[Tensor],
        mut watch: impl FnMut(Id, &Tensor) -> crate::Result<()>,
    ) -> crate::Result<()> {
        self.run(state, inputs, &mut |_, _, it| Ok(it), &mut |id, y| watch(id, &y).map(|()| y))
            .map(drop)
    }
}

/// Gives filters that have equal weights one constant for those, as the steps of a recurrent layer must have. A bias is
/// shared only by filters that share their weights.
fn tie_weights(graph: &mut Graph) {
    let (mut by_elements, mut by_id) = (HashMap::new(), HashMap::new());
    passes::rewrite(graph, |graph, id| {
        let mut value = Some(graph.get(id).clone())
            .filter(|it| matches!(it.layer(), Some(Recovered::Filter(..))))?;
        let mut owner = None;
        for input in &mut value.inputs[1..] {
            *input = match by_id.entry((owner, *input)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => {
                    let tensor = constant(graph.get(input))?.contiguous();
                    let bits = Vec::from_iter(tensor.to_vec().ok()?.into_iter().map(f32::to_bits));
                    let (key, dense) =
                        ((owner, tensor.shape().ok()?, bits), tensor.value().dense().ok()?);
                    *place.insert(
                        *by_elements.entry(key).or_insert_with(|| graph.constant(dense.clone())),
                    )
                }
            };
            owner = Some(*input);
        }
        Some(graph.add(value.kind, value.inputs, value.ty))
    });
}
