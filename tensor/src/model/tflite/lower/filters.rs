//! Convolutions and products of matrices. Most take an array, weights, and perhaps a bias.

use super::site::Sliding;
use super::{Entry, Lowered, Site, activate, channels_first, entry, product};
use crate::ir::layer::{Operation, Weights};
use crate::model::error::{Classify, malformed, unsupported};
use crate::model::tflite::operand::{Known, Operand};
use crate::model::tflite::{Result, names};
use crate::{DType, Tensor};
use keepdim_kernels::int8::{Activation, Filters};
use keepdim_shape::{Padding, Shape};

pub(super) const OPERATORS: &[Entry] = &[
    entry("CONV_2D", (1, 7), 2..=3, convolve),
    entry("DEPTHWISE_CONV_2D", (2, 7), 2..=3, convolve_depthwise),
    entry("TRANSPOSE_CONV", (49, 5), 3..=4, convolve_transposed),
    // Option 3 of the first and 2 of the second say how to quantise a float input, which stays float here.
    entry("FULLY_CONNECTED", (8, 6), 2..=3, fully_connected),
    entry("BATCH_MATMUL", (101, 3), 2..=2, matmul),
];

/// The weights are `[filters, height, width, channels of a group]`.
fn convolve(site: &Site<'_>) -> Result<Lowered> {
    site.check_sum_type(6)?;
    let (sliding, input @ [.., channels]) =
        (site.sliding(3, Some(4))?, site.inputs[0].sizes::<4>()?);
    let [count, height, width, seen] = site.inputs[1].sizes()?;
    let is_quantized = site.check_filters(0, count)?;
    if channels % seen != 0 || count % (channels / seen) != 0 {
        return malformed(format!("{count} filters of {seen} channels do not fit {channels}"));
    }
    let (spacing, shape) = sliding.place(input, [height, width], count)?;
    let is_pointwise =
        [height, width] == [1, 1] && sliding.stride == [1, 1] && input[..3] == shape[..3];
    let lowered = if is_quantized {
        site.layer(
            Operation::Convolve(spacing, site.weights(1, 0, site.inputs.get(2))?),
            sliding.activation,
            shape,
        )?
    } else if is_pointwise && seen == channels {
        float_rows(site, sliding.activation, Shape::new(shape).or_malformed()?)
    } else {
        float_windows(site, sliding, [0, 3, 1, 2], channels / seen)
    };
    Ok(Lowered { macs: product(shape.into_iter().chain([height, width, seen])), ..lowered })
}

/// The weights are `[1, height, width, filters]`. A multiplier of 0 leaves it to them.
fn convolve_depthwise(site: &Site<'_>) -> Result<Lowered> {
    let (sliding, multiplier) = (site.sliding(4, Some(5))?, site.options.number::<i32>(3)?);
    let (input @ [.., channels], [one, height, width, count]) =
        (site.inputs[0].sizes::<4>()?, site.inputs[1].sizes()?);
    let is_quantized = site.check_filters(0, count)?;
    if one != 1 || count % channels != 0 || ![0, (count / channels) as i32].contains(&multiplier) {
        let weights = site.inputs[1].shape();
        return malformed(format!(
            "weights of {weights} do not fit {channels} channels with a multiplier of {multiplier}"
        ));
    }
    let (spacing, shape) = sliding.place(input, [height, width], count)?;
    let lowered = if is_quantized {
        // TensorFlow Lite Micro always sums this layer's 16-bit products in 64 bits.
        let has_wide_sums = site.output.dtype() == DType::I16;
        let weights = Weights { has_wide_sums, ..site.weights(1, 3, site.inputs.get(2))? };
        site.layer(Operation::ConvolveDepthwise(spacing, weights), sliding.activation, shape)?
    } else {
        float_windows(site, sliding, [3, 0, 1, 2], channels)
    };
    Ok(Lowered { macs: product(shape.into_iter().chain([height, width])), ..lowered })
}

/// The inputs are the result's sizes, weights as for a convolution, the images, and perhaps a bias.
///
/// With a stride of `s`, every `s`th result meets the same taps. So it is an ordinary convolution that has a set of
/// filters for each *phase* of the stride, whose results are then interleaved.
fn convolve_transposed(site: &Site<'_>) -> Result<Lowered> {
    site.check_sum_type(4)?;
    let (forward, input) = (site.sliding(3, None)?, site.inputs[2].sizes::<4>()?);
    let ([count, height, width, channels], sizes) =
        (site.inputs[1].sizes()?, site.inputs[0].naturals("sizes", 4)?);
    let is_quantized = site.check_filters(2, count)?;
    let (forward_spacing, read) =
        forward.place([input[0], sizes[1], sizes[2], count], [height, width], channels)?;
    if read != input || sizes[3] != count {
        return malformed(format!(
            "a result of {sizes:?} does not fit an input of {input:?} and its weights"
        ));
    }
    let ([down, across], crop) = (forward.stride, forward_spacing.before());
    let (taps, phases) = ([height.div_ceil(down), width.div_ceil(across)], down * across);
    site.allowance.spend(product([4, phases, count, taps[0], taps[1], channels]))?;
    let by_phase = move |weights: &Tensor| {
        let whole = weights
            .pad(&[(0, 0), (0, taps[0] * down - height), (0, taps[1] * across - width), (0, 0)], 0);
        let flipped = whole.reshape([count, taps[0], down, taps[1], across, channels]).flip([1, 3]);
        flipped.permute([2, 4, 0, 1, 3, 5]).reshape([phases * count, taps[0], taps[1], channels])
    };
    let padding = [0, 1].map(|k| {
        let outputs = (crop[k] + sizes[1 + k]).div_ceil(forward.stride[k]);
        Padding::Explicit(taps[k] - 1, outputs.saturating_sub(input[1 + k]))
    });
    let sliding = Sliding { padding, stride: [1; 2], ..forward };
    let (spacing, shape @ [batch, rows, columns, _]) =
        sliding.place(input, taps, phases * count)?;
    let lowered = if is_quantized {
        let own = site.weights(1, 0, site.inputs.get(3))?;
        let values = by_phase(site.inputs[1].constant("int8 weights")?);
        let scales = own.scales.repeat(if own.scales.len() > 1 { phases } else { 1 }).into();
        let (bias, has_wide_sums) =
            (own.bias.repeat(phases).into(), site.output.dtype() == DType::I16);
        let weights = Weights {
            shape: values.shape()?,
            values: values.to_vec()?.into(),
            scales,
            bias,
            has_wide_sums,
        };
        let layer = site.prepare(
            Operation::Convolve(spacing, weights),
            sliding.activation,
            &[(2, *site.inputs[2].shape())],
            shape,
        )?;
        Lowered::new([2], move |x| layer.apply(x))
    } else {
        let operands = [2, 1, 3][..site.inputs.len() - 1].to_vec();
        let lowered = Lowered { operands, ..float_windows(site, sliding, [0, 3, 1, 2], 1) }
            .before(1, by_phase);
        if site.inputs.len() == 4 {
            lowered.before(2, move |bias| bias.reshape([-1]).tile([phases]))
        } else {
            lowered
        }
    };
    let lowered = lowered.then(move |y| {
        let y = y.reshape([batch, rows, columns, down, across, count]).transpose(2, 3);
        y.reshape([batch, rows * down, columns * across, count]).index((
            ..,
            crop[0]..crop[0] + sizes[1],
            crop[1]..crop[1] + sizes[2],
        ))
    });
    let visits = product(shape.into_iter().chain(taps).chain([channels]));
    Ok(Lowered {
        macs: product(input.into_iter().chain([count, height, width])),
        visits,
        ..lowered
    })
}

/// The weights are `[filters, depth]`, and the input is cut into rows of `depth` whatever its shape.
fn fully_connected(site: &Site<'_>) -> Result<Lowered> {
    site.refuse(site.options.flag(1)?, "shuffled weights");
    site.refuse(!site.options.bytes(5)?.is_empty(), "a `quant_spec`");
    site.check_sum_type(4)?;
    let (activation, keeps_axes) = (site.activation(0)?, site.options.flag(2)?);
    let (input, [count, depth]) = (site.inputs[0].shape(), site.inputs[1].sizes()?);
    if input.count() % depth != 0 || keeps_axes && input.last() != Some(&depth) {
        return malformed(format!("an input of {input} is not rows of {depth}"));
    }
    let rows = Shape::new([input.count() / depth, depth]).or_malformed()?;
    let shape = if keeps_axes { input } else { &rows }.with_size(-1, count).or_malformed()?;
    let is_of_activations = matches!(site.inputs, [_, Operand { known: Known::Varying, .. }]);
    let lowered = if is_of_activations && site.is_quantized(0..2)? {
        let operands = [(0, rows), (1, *site.inputs[1].shape())];
        let layer = site.prepare(Operation::Matmul, activation, &operands, [rows[0], count])?;
        Lowered::new(0..2, move |x| layer.apply(&[x[0].reshape(rows), x[1].clone()]).reshape(shape))
    } else if site.check_filters(0, count)? {
        site.layer(
            Operation::FullyConnected(site.weights(1, 0, site.inputs.get(2))?),
            activation,
            shape,
        )?
    } else {
        float_rows(site, activation, shape)
    };
    Ok(Lowered { macs: product([shape.count(), depth]), ..lowered })
}

/// The leading axes broadcast, and an option transposes each operand.
fn matmul(site: &Site<'_>) -> Result<Lowered> {
    let (is_quantized, adjoints) =
        (site.is_quantized(0..2)?, [site.options.flag(0)?, site.options.flag(1)?]);
    // The sum runs over the last axis of both.
    let arrange = move |k: usize, x: &Tensor| {
        if adjoints[k] == (k == 0) { x.transpose(-1, -2) } else { x.clone() }
    };
    let [a, b] = [0, 1].map(|k| {
        arrange(k, &Tensor::zeros(site.inputs[k].shape(), DType::U8))
            .shape()
            .map_err(|error| *error.kind())
    });
    let (a, b) = (a.or_malformed()?, b.or_malformed()?);
    let ([a_batch @ .., rows, depth], [b_batch @ .., columns, other_depth]) =
        (a.sizes(), b.sizes())
    else {
        return malformed("its operands need two axes");
    };
    if depth != other_depth {
        return malformed(format!("rows of {depth} do not fit columns of {other_depth}"));
    }
    let batch =
        Shape::new(a_batch).and_then(|a| a.broadcast(&Shape::new(b_batch)?)).or_malformed()?;
    let whole = |last: [&usize; 2]| {
        Shape::new(&[&batch[..], &last.map(|&size| size)].concat()[..]).or_malformed()
    };
    let (shape, operands) =
        (whole([rows, columns])?, [(0, whole([rows, depth])?), (1, whole([columns, depth])?)]);
    let macs = product([shape.count(), *depth]);
    let lowered = match &site.inputs[1].known {
        _ if !is_quantized => Lowered::new(0..2, move |x| {
            arrange(0, &x[0]).matmul(&arrange(1, &x[1]).transpose(-1, -2))
        }),
        // One matrix of symmetric weights is a fully connected layer, whose kernel is the faster.
        Known::Constant(values)
            if b.count() == columns * depth
                && site.inputs[1].zero() == 0
                && site.output.dtype() == DType::I8 =>
        {
            site.allowance.spend(2 * b.count() + 16 * columns)?;
            let weights = Weights {
                shape: Shape::new([*columns, *depth]).or_malformed()?,
                values: arrange(1, values).to_vec()?.into(),
                scales: [site.inputs[1].encoding()?.scale()].into(),
                bias: vec![0; *columns].into(),
                has_wide_sums: false,
            };
            site.layer(Operation::FullyConnected(weights), Activation::None, shape)?
                .before(0, move |x| arrange(0, x))
        }
        _ => {
            let layer = site.prepare(Operation::Matmul, Activation::None, &operands, shape)?;
            Lowered::new(0..2, move |x| {
                layer.apply(&operands.map(|(k, shape)| arrange(k, &x[k]).broadcast_to(shape)))
            })
        }
    };
    Ok(Lowered { macs, ..lowered })
}

/// A product of rows with weights whose first axis is the filters'.
fn float_rows(site: &Site<'_>, activation: Activation, shape: Shape) -> Lowered {
    let weights = site.inputs[1].shape();
    let depth = weights.count() / weights[0];
    Lowered::new(0..site.inputs.len(), move |x| {
        let [rows, weights] = [&x[0], &x[1]].map(|matrix| matrix.reshape((-1, depth)));
        let bias = x.get(2).map(|bias| bias.reshape([-1]));
        activate(rows.linear(&weights, bias.as_ref()), activation).reshape(shape)
    })
}

/// A convolution with weights that `order` brings to `[filters, channels, height, width]`.
fn float_windows(site: &Site<'_>, sliding: Sliding, order: [usize; 4], groups: usize) -> Lowered {
    Lowered::new(0..site.inputs.len(), move |x| {
        channels_first(&x[0], |images| {
            let sums = images.conv2d(&x[1].permute(order), sliding.window(), groups);
            let add = |sums, bias: &Tensor| sums + bias.reshape([-1, 1, 1]);
            activate(x.get(2).into_iter().fold(sums, add), sliding.activation)
        })
    })
}

impl Site<'_> {
    /// `quantized_bias_type`, which is FLOAT32 when it is not set. The bias itself decides.
    fn check_sum_type(&self, field: usize) -> Result<()> {
        let name = names::tensor_type(self.options.number(field)?);
        self.refuse(
            !matches!(&*name, "FLOAT32" | "INT32" | "INT64"),
            format_args!("sums of type {name}"),
        );
        Ok(())
    }

    /// Checks the types of input `data`, of the weights, which are the second input, and of the bias of `count`
    /// filters, which follows both. Says whether the layer is quantised.
    fn check_filters(&self, data: usize, count: usize) -> Result<bool> {
        let is_quantized = self.is_quantized([data])?;
        // Each operator that shares some weights reorders them for itself.
        self.allowance.spend(self.inputs[1].source.data.len())?;
        if self.inputs[1].dtype() != if is_quantized { DType::I8 } else { DType::F32 } {
            return self.refuse_types();
        }
        self.inputs.get(data.max(1) + 1).map_or(Ok(()), |bias| self.check_bias(bias, count))?;
        Ok(is_quantized)
    }

    pub(super) fn check_bias(&self, bias: &Operand<'_>, count: usize) -> Result<()> {
        use DType::{F32, I8, I16, I32, I64};
        if !matches!(
            (self.output.dtype(), bias.dtype()),
            (F32, F32) | (I8, I32) | (I16, I16 | I32 | I64)
        ) {
            return self.refuse_types();
        }
        if bias.shape().count() != count {
            return malformed(format!("a bias of {} does not fit {count} filters", bias.shape()));
        }
        Ok(())
    }

    /// Reads input `k` as int8 weights whose filters lie along `axis`, which is the first or the last.
    ///
    /// A bias is in steps of the input's scale times the weights', whatever the file says of it.
    pub(super) fn weights(
        &self,
        k: usize,
        axis: usize,
        bias: Option<&Operand<'_>>,
    ) -> Result<Weights> {
        let weights = &self.inputs[k];
        let (count, source) = (weights.shape()[axis], weights.source);
        let depth = weights.shape().count() / count;
        // They will be packed, and given a multiplier each.
        let len = Filters::packed_len(count, depth);
        self.allowance
            .spend(4 * len as u64 + 16 * count as u64 + source.zero_points.len() as u64)?;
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
        let has_wide_sums =
            self.output.dtype() == DType::I16 && bias.is_none_or(|bias| bias.dtype() != DType::I32);
        let bias = match bias {
            Some(bias) => bias.constant("quantised biases")?.cast(DType::I64).to_vec()?,
            None => vec![0; count],
        };
        let (values, scales) =
            (weights.constant("int8 weights")?.to_vec()?.into(), source.scales[..].into());
        Ok(Weights { shape: *weights.shape(), values, scales, bias: bias.into(), has_wide_sums })
    }
}
