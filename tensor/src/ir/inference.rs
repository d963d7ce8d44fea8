//! The layers of a plan that runs many times on the same weights.

use crate::storage::Dense;
use keepdim_kernels::packed::Activation;
use keepdim_shape::Spacing;
use std::sync::Arc;

/// A product, a convolution or a pool of `f32`, with the elementwise work that follows it.
///
/// Its input and its result are channels-last images, or for a product, matrices. A second input is a residual, which has the
/// result's shape.
pub(crate) struct InferenceLayer {
    pub spacing: Spacing,
    pub taps: [usize; 2],
    pub combine: Combine,
    pub epilogue: Epilogue,
}

/// What is made of each window.
pub(crate) enum Combine {
    /// The weights are `[filters, height, width, channels of a group]`, and may have any strides.
    Filters {
        weights: Arc<Dense>,
        groups: usize,
    },
    Max,
    /// The sum, over the divisor that this has for each place in an image.
    Mean(Vec<f32>),
}

/// `activation(clamp(x * scale + bias + residual))`.
#[derive(Clone)]
pub(crate) struct Epilogue {
    /// One for each filter, as the bias has.
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
    pub range: [f32; 2],
    pub activation: Option<Activation>,
}

/// The range of a clamp that does nothing.
pub(crate) const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

impl Epilogue {
    /// One that changes nothing.
    pub fn none(filters: usize) -> Self {
        Self {
            scale: vec![1.0; filters],
            bias: vec![0.0; filters],
            range: UNBOUNDED,
            activation: None,
        }
    }
}
