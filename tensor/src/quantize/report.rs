//! What calibration found.

use super::Precision;
use super::network::Network;
use super::noise::Power;
use super::plan::Plan;
use crate::ir::Id;
use keepdim_shape::Shape;

/// How a quantised model compares with its source, on up to 128 of the calibration samples.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) layers: Vec<Layer>,
    pub(super) snr: Option<f64>,
    pub(super) outliers: Vec<usize>,
}

/// One layer of a [`Report`].
#[derive(Clone, Debug)]
pub struct Layer {
    kind: String,
    shape: Shape,
    steps: usize,
    precision: Precision,
    snr: Option<f64>,
}

impl Report {
    /// The layers, after folding. A layer's position here is its number for
    /// [`Quantizer::with_precision`](super::Quantizer::with_precision), and does not depend on the samples or the options.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The signal-to-noise ratio of the noisiest output, in decibels. It is `None` if there were no samples.
    pub fn snr(&self) -> Option<f64> {
        self.snr
    }

    /// The positions of the samples that were left out as outliers.
    pub fn outliers(&self) -> &[usize] {
        &self.outliers
    }
}

impl Layer {
    /// What it does, such as `conv`, `dense`, `add` or `softmax`.
    #[doc(alias = "name")]
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The shape of its result. Images are channels-last.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// How many times it runs. Outside a recurrent layer, that is once.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// What it computes in.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The signal-to-noise ratio of its result in decibels, with the noise of all the layers before it.
    pub fn snr(&self) -> Option<f64> {
        self.snr
    }
}

/// The first value and the kind of each layer that a report lists.
pub(super) fn listed(network: &Network) -> Vec<(Id, String)> {
    let (groups, ids) = (&network.groups, 0..network.graph.values.len());
    let firsts = ids.filter(|&id| groups.layers[id] == id && !groups.traits[id].name.is_empty());
    firsts.map(|id| (id, groups.traits[id].name.to_lowercase())).collect()
}

/// `powers` has one for each layer, if they have been measured.
pub(super) fn layers(network: &Network, plan: &Plan, powers: Option<&[Power]>) -> Vec<Layer> {
    let mut members = vec![(0, Precision::Float); network.graph.values.len()];
    for (&layer, &precision) in network.groups.layers.iter().zip(&plan.precisions) {
        members[layer] = (members[layer].0 + 1, members[layer].1.min(precision));
    }
    let layer = |(id, kind): (Id, String)| {
        let (shape, (steps, precision)) = (*network.graph.values[id].shape(), members[id]);
        Layer { kind, shape, steps, precision, snr: powers.map(|powers| powers[id].decibels()) }
    };
    listed(network).into_iter().map(layer).collect()
}
