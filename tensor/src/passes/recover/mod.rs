//! Recovers layers from a trace, which has lost them: softmax is five primitives there, and an activation any number.

mod functions;
mod layers;
mod layout;
mod norms;
mod prelu;
mod roundings;
mod softmax;

use super::rewrite::rewrite;
use super::{flatten_concats, fold_pads, recover_max_pools};
use crate::ir::Graph;

/// Turns primitives into [`Recovered`](crate::ir::Recovered) layers where it can, and goes channels-last. The types of
/// the arguments and of the outputs stay. The graph must have no scans, and its constants must have been folded.
///
/// Each filter comes out with a bias of 0 and no activation. Folding those in takes arithmetic, which a pass cannot do.
pub(crate) fn recover_layers(graph: &mut Graph) {
    recover_max_pools(graph);
    graph.prune();
    fold_pads(graph);
    flatten_concats(graph);
    rewrite(graph, roundings::rounding);
    rewrite(graph, softmax::softmax);
    rewrite(graph, norms::centre_once);
    rewrite(graph, norms::multiply_by_reciprocal);
    rewrite(graph, prelu::prelu);
    functions::recover(graph);
    rewrite(graph, layers::layer);
    rewrite(graph, layers::slice_of_part);
}
