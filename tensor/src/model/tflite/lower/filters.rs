//! Convolutions and fully connected layers. Their inputs are an array, weights, and perhaps a bias.

use super::{Lowered, Site, activate, channels_first};
use crate::ir::layer::{Operation, Weights};
use crate::model::tflite::Result;
use crate::model::tflite::error::{Classify, malformed, unsupported};
use crate::model::tflite::operation::Sliding;
use crate::{DType, Tensor};
use keepdim_kernels::int8::{Activation, Filters};
use keepdim_shape::Shape;

/// The weights are `[filters, height, width, channels of a group]`.
pub(super) fn convolve(site: &Site<'_>, sliding: Sliding) -> Result<Lowered> {
    let ([.., channels], [count, height, width, seen]) =
        (site.inputs[0].sizes::<4>()?, site.inputs[1].sizes()?);
    let is_int8 = site.check_filters(count)?;
    if channels % seen != 0 || count % (channels / seen) != 0 {
        return malformed(format!("{count} filters of {seen} channels do not fit {channels}"));
    }
    let (spacing, shape) = site.place(&sliding, [height, width], count)?;
    let lowered = if is_int8 {
        site.layer(Operation::Convolve(spacing, site.weights(0)?), sliding.activation, 1, shape)?
    } else if [height, width] == [1, 1] && sliding.stride == [1, 1] && seen == channels {
        float_rows(site, sliding.activation, Shape::new(shape).or_malformed()?)
    } else {
        float_windows(site, sliding, [0, 3, 1, 2], channels / seen)
    };
    Ok(site.with_macs(lowered, count))
}

/// The weights are `[1, height, width, filters]`.
pub(super) fn convolve_depthwise(
    site: &Site<'_>,
    sliding: Sliding,
    multiplier: i32,
) -> Result<Lowered> {
    let ([.., channels], [one, height, width, count]) =
        (site.inputs[0].sizes::<4>()?, site.inputs[1].sizes()?);
    let is_int8 = site.check_filters(count)?;
    if one != 1 || count % channels != 0 || ![0, (count / channels) as i32].contains(&multiplier) {
        let weights = site.inputs[1].shape();
        return malformed(format!(
            "weights of {weights} do not fit {channels} channels with a multiplier of {multiplier}"
        ));
    }
    let (spacing, shape) = site.place(&sliding, [height, width], count)?;
    let lowered = if is_int8 {
        site.layer(
            Operation::ConvolveDepthwise(spacing, site.weights(3)?),
            sliding.activation,
            1,
            shape,
        )?
    } else {
        float_windows(site, sliding, [3, 0, 1, 2], channels)
    };
    Ok(site.with_macs(lowered, count))
}

/// The weights are `[filters, depth]`, and the input is cut into rows of `depth` whatever its shape.
pub(super) fn fully_connected(
    site: &Site<'_>,
    activation: Activation,
    keeps_axes: bool,
) -> Result<Lowered> {
    let (input, [count, depth]) = (site.inputs[0].shape(), site.inputs[1].sizes()?);
    let is_int8 = site.check_filters(count)?;
    if input.count() % depth != 0 || keeps_axes && input.last() != Some(&depth) {
        return malformed(format!("an input of {input} is not rows of {depth}"));
    }
    let rows = input.count() / depth;
    let shape = if keeps_axes { input.with_size(-1, count) } else { Shape::new([rows, count]) };
    let shape = shape.or_malformed()?;
    let lowered = if is_int8 {
        site.layer(Operation::FullyConnected(site.weights(0)?), activation, 1, shape)?
    } else {
        float_rows(site, activation, shape)
    };
    Ok(site.with_macs(lowered, count))
}

/// A product of rows with weights whose first axis is the filters'.
fn float_rows(site: &Site<'_>, activation: Activation, shape: Shape) -> Lowered {
    let weights = site.inputs[1].shape();
    let depth = weights.count() / weights[0];
    Lowered::new(site.inputs.len(), move |x| {
        let [rows, weights] = [&x[0], &x[1]].map(|matrix| matrix.reshape((-1, depth)));
        let bias = x.get(2).map(|bias| bias.reshape([-1]));
        activate(rows.linear(&weights, bias.as_ref()), activation).reshape(shape)
    })
}

/// A convolution with weights that `order` brings to `[filters, channels, height, width]`.
fn float_windows(site: &Site<'_>, sliding: Sliding, order: [usize; 4], groups: usize) -> Lowered {
    Lowered::new(site.inputs.len(), move |x| {
        channels_first(&x[0], |images| {
            let sums = images.conv2d(&x[1].permute(order), sliding.window(), groups);
            let add = |sums, bias: &Tensor| sums + bias.reshape([-1, 1, 1]);
            activate(x.get(2).into_iter().fold(sums, add), sliding.activation)
        })
    })
}

impl Site<'_> {
    /// Checks the types, and the bias of `count` filters. Says whether the layer is int8.
    fn check_filters(&self, count: usize) -> Result<bool> {
        let is_int8 = self.is_int8(2)?;
        // Each operator that shares some weights reorders them for itself.
        self.allowance.spend(self.inputs[1].source.data.len())?;
        match self.inputs.get(2) {
            Some(bias) if bias.ty.dtype() != if is_int8 { DType::I32 } else { DType::F32 } => {
                self.refuse_types()
            }
            Some(bias) if bias.shape().count() != count => {
                malformed(format!("a bias of {} does not fit {count} filters", bias.shape()))
            }
            _ => Ok(is_int8),
        }
    }

    fn with_macs(&self, lowered: Lowered, filters: usize) -> Lowered {
        let depth = self.inputs[1].shape().count() / filters;
        Lowered { macs: self.output.shape().count() as u64 * depth as u64, ..lowered }
    }

    /// Reads int8 weights whose filters lie along `axis`, which is the first or the last.
    ///
    /// A bias is in steps of the input's scale times the weights', whatever the file says of it.
    fn weights(&self, axis: usize) -> Result<Weights> {
        let weights = &self.inputs[1];
        let (count, source) = (weights.shape()[axis], weights.source);
        let depth = weights.shape().count() / count;
        // They will be packed, and given a multiplier each.
        let len = Filters::packed_len(count, depth);
        self.allowance
            .spend(4 * len as u64 + 8 * count as u64 + source.zero_points.len() as u64)?;
        if source.zero_points.iter().any(|&zero_point| zero_point != 0) {
            return unsupported("weights whose zero point is not 0");
        }
        match source.scales.len() {
            0 => return unsupported("weights that have no scale"),
            1 => {}
            _ if source.scaled_axis != axis as i32 => {
                return unsupported("weights whose scales do not go by output channel");
            }
            scales if scales != count => {
                return malformed(format!("{scales} scales do not fit {count} filters"));
            }
            _ => {}
        }
        let bias = match self.inputs.get(2) {
            Some(bias) => bias.constant("int8 biases")?.to_vec()?,
            None => vec![0; count],
        };
        let (values, scales) =
            (weights.constant("int8 weights")?.to_vec()?.into(), source.scales[..].into());
        Ok(Weights { shape: *weights.shape(), values, scales, bias: bias.into() })
    }
}
