//! The precision and the encoding of each value.

use super::Precision::{self, Float, Int8, Int16};
use super::network::Network;
use super::ranges::Range;
use super::role::{Role, fixed_encoding};
use crate::DType;
use crate::ir::layer::Encoding;
use crate::ir::{Id, Recovered};

#[derive(Clone)]
pub(super) struct Plan {
    /// For each class. Each constant is a class of its own.
    ranges: Vec<Option<Range>>,
    /// For each value: the encoding that the source gives it.
    given: Vec<Option<Encoding>>,
    /// For each layer: the precision that the user or the source has chosen.
    pinned: Vec<Option<Precision>>,
    /// For each layer: the least precision that it has been found to need.
    needed: Vec<Precision>,
    pub has_float_ends: bool,
    /// For each value: the precision in which it is computed. That follows from all the above.
    pub precisions: Vec<Precision>,
}

/// What the readers of a value want of it. A move passes on what its own readers want.
#[derive(Clone, Copy, Default)]
struct Demand {
    widest: Option<Precision>,
    by_float_layer: bool,
    by_integer_product: bool,
}

impl Plan {
    /// All is int8 that can be, apart from the layers that the user has `pinned`.
    pub fn new(
        network: &Network,
        mut ranges: Vec<Option<Range>>,
        mut pinned: Vec<Option<Precision>>,
        has_float_ends: bool,
    ) -> Self {
        let (given, groups) = (given_encodings(network), &network.groups);
        for (id, encoding) in given.iter().enumerate().filter_map(|(id, &it)| Some((id, it?))) {
            let range = &mut ranges[groups.classes[id]];
            *range = range.or(Range::of_encoding(encoding));
            if groups.traits[id].role != Role::Move {
                pinned[groups.layers[id]].get_or_insert(if encoding.dtype == DType::I8 {
                    Int8
                } else {
                    Int16
                });
            }
        }
        for (id, range) in ranges.iter_mut().enumerate() {
            *range = range.or_else(|| Range::of_constant(&network.constant(id)?));
        }
        let needed = vec![Int8; given.len()];
        let mut plan =
            Self { ranges, given, pinned, needed, has_float_ends, precisions: Vec::new() };
        plan.settle(network);
        plan
    }

    /// The encoding of `id` when it is in `precision`, which must be one that it can have.
    pub fn encoding(&self, network: &Network, id: Id, precision: Precision) -> Encoding {
        let value = &network.graph.values[id];
        let range = self.ranges[network.groups.classes[id]];
        let given = self.given[id].filter(|given| given.dtype == precision.dtype());
        let fixed = || fixed_encoding(value.layer()?, precision);
        (precision != Float)
            .then(|| given.or_else(fixed).or_else(|| Some(range?.encoding(precision))))
            .flatten()
            .unwrap_or(Encoding::plain(narrowed(value.ty.dtype())))
    }

    /// The encoding to which the source has rounded `id` already, if it has.
    pub fn given(&self, id: Id) -> Option<Encoding> {
        self.given[id]
    }

    /// The [useful](Range::useful) ends of `id`, if it has a range.
    pub fn useful(&self, network: &Network, id: Id) -> Option<[f32; 2]> {
        self.ranges[network.groups.classes[id]].map(|range| range.useful)
    }

    /// Whether the precision of the layer of `id` is left to measurement.
    pub fn is_free(&self, network: &Network, id: Id) -> bool {
        self.pinned[network.groups.layers[id]].is_none()
    }

    /// Has the layers of `values` computed in at least `precision`, unless they are pinned. It takes effect when
    /// the plan is next [settled](Self::settle).
    pub fn need(&mut self, network: &Network, values: &[Id], precision: Precision) {
        for layer in values.iter().map(|&id| network.groups.layers[id]) {
            self.needed[layer] = self.needed[layer].max(precision);
        }
    }

    /// Works out the precisions. Cheap layers follow their neighbours into floats where that saves conversions.
    pub fn settle(&mut self, network: &Network) {
        let (groups, count) = (&network.groups, network.graph.values.len());
        let has_range = |id: Id| self.ranges[groups.classes[id]].is_some();
        let least = |id: Id| {
            let (layer, value) = (groups.layers[id], &network.graph.values[id]);
            let is_rounding = matches!(value.layer(), Some(Recovered::Rounding(_)));
            let mut real = value
                .inputs
                .iter()
                .copied()
                .filter(|&input| network.graph.values[input].ty.dtype() == DType::F32);
            match is_rounding || has_range(id) && real.all(has_range) {
                true => {
                    groups.traits[id].at_least(self.pinned[layer].unwrap_or(self.needed[layer]))
                }
                false => Float,
            }
        };
        let (mut precisions, mut demands) =
            (Vec::from_iter((0..count).map(least)), vec![Demand::default(); count]);
        network.results().iter().for_each(|&output| demands[output].widest = Some(Float));
        for id in (0..count).rev() {
            let (role, own) = (groups.traits[id].role, demands[id]);
            if role == Role::Arithmetic
                && self.is_free(network, id)
                && own.by_float_layer
                && !own.by_integer_product
            {
                precisions[id] = Float;
            }
            let is_float = precisions[id] == Float;
            let wanted = match role {
                Role::Move if !is_float && self.is_free(network, id) => {
                    Demand { widest: own.widest.max(Some(precisions[id])), ..own }
                }
                _ => Demand {
                    widest: Some(precisions[id]),
                    by_float_layer: is_float,
                    by_integer_product: role == Role::Product && !is_float,
                },
            };
            for demand in network.activations(id) {
                let demand = &mut demands[demand];
                demand.widest = demand.widest.max(wanted.widest);
                demand.by_float_layer |= wanted.by_float_layer;
                demand.by_integer_product |= wanted.by_integer_product;
            }
        }
        for id in (0..count).filter(|&id| self.is_free(network, id)) {
            let inputs = network.activations(id).map(|input| precisions[input]);
            let (traits, wanted) = (groups.traits[id], demands[id].widest.unwrap_or(Int8));
            precisions[id] = traits.at_least(precisions[id].max(match traits.role {
                Role::Argument => wanted,
                Role::Move => wanted.min(inputs.clone().max().unwrap_or(Float)),
                Role::Arithmetic | Role::Other if inputs.clone().min() == Some(Float) => Float,
                _ => Int8,
            }));
        }
        self.precisions = precisions;
    }
}

/// TensorFlow Lite Micro has no `f64`, and few operators on `i64`.
pub(super) fn narrowed(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F32,
        DType::I64 => DType::I32,
        _ => dtype,
    }
}

/// A rounding gives its encoding to its input too, if nothing else reads that, and so on back through views.
fn given_encodings(network: &Network) -> Vec<Option<Encoding>> {
    let (readers, mut given) =
        (network.graph.reader_counts(), vec![None; network.graph.values.len()]);
    for (id, value) in network.graph.values.iter().enumerate().rev() {
        match (value.layer(), value.op()) {
            (Some(&Recovered::Rounding(encoding)), _) => given[id] = Some(encoding),
            (_, Some(op)) if op.is_view() => {}
            _ => continue,
        }
        if readers[value.inputs[0]] == 1 {
            given[value.inputs[0]] = given[id];
        }
    }
    given
}
