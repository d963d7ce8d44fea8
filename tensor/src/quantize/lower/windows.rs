//! Filters and pools.

use super::Lowering;
use super::tensors::{FLOAT, Handle, declared, fused, no_finer_than};
use crate::ir::layer::Encoding;
use crate::ir::{Filter, Id, Value};
use crate::model::tflite::write::{self, Field, Field::*, Fields};
use crate::quantize::weights::Rounded;
use crate::{DType, Result, Tensor};
use keepdim_kernels::int8::Activation;
use keepdim_shape::{Shape, Spacing};

const SAME: Field = Byte(0);
const VALID: Field = Byte(1);

/// The most that a filter's sums are magnified on the way to its result.
const MOST_GAIN: f32 = 64.0;

/// Options whose fields are numbered from 0.
fn in_order(fields: impl IntoIterator<Item = Field>) -> Fields {
    (0..).zip(fields).collect()
}

/// A height and a width, as options. The schema has the width first.
fn pair([down, across]: [usize; 2]) -> [Field; 2] {
    [Int(across as i32), Int(down as i32)]
}

impl Lowering<'_> {
    pub(super) fn filter(
        &mut self,
        id: Id,
        value: &Value,
        filter: Filter,
        activation: Activation,
    ) -> Result<Handle> {
        let (input, kernel, shape) =
            (self.shape(value.inputs[0]), self.shape(value.inputs[1]), *value.shape());
        let x = self.operand(value.inputs[0], self.precision(id))?;
        let is_depthwise = matches!(filter, Filter::Convolve(_)) && kernel[3] == 1 && input[3] > 1;
        let [weights, bias] = self.weights(id, value, self.out.encoding(x), is_depthwise)?;
        let coarsest = self.out.graph.tensors[bias].scales.iter().copied().fold(0.0, f32::max);
        let (encoding, activation) =
            (no_finer_than(coarsest / MOST_GAIN, self.encoding(id)), fused(activation));
        Ok(match filter {
            Filter::Dense => {
                // Any shape is cut into rows, but in TensorFlow Lite Micro the result's first axis counts them.
                let rows = Shape::new([shape.count() / kernel[0], kernel[0]])?;
                self.out.call(
                    "FULLY_CONNECTED",
                    &[x, weights, bias],
                    in_order([activation]),
                    encoding,
                    rows,
                )
            }
            Filter::Convolve(spacing) => {
                let x = self.out.reshape(x, input);
                let (x, padding) = self.place(x, spacing, [kernel[1], kernel[2]], &shape, false)?;
                let multiplier = is_depthwise.then(|| Int((kernel[0] / input[3]) as i32));
                let options = [padding].into_iter().chain(pair(spacing.stride())).chain(multiplier);
                let options = in_order(options.chain([activation]).chain(pair(spacing.dilation())));
                let name = if is_depthwise { "DEPTHWISE_CONV_2D" } else { "CONV_2D" };
                self.out.call(name, &[x, weights, bias], options, encoding, shape)
            }
            Filter::ConvolveTransposed(spacing) => {
                let (stride, before) = (spacing.stride(), spacing.before());
                let size = |k: usize| {
                    ((input[1 + k] - 1) * stride[k] + kernel[1 + k]).max(before[k] + shape[1 + k])
                };
                let whole = Shape::new([shape[0], size(0), size(1), shape[3]])?;
                let operands = [
                    self.out.integers(whole.iter().copied()),
                    weights,
                    self.out.reshape(x, input),
                    bias,
                ];
                let options = in_order([VALID].into_iter().chain(pair(stride)).chain([activation]));
                let spread = self.out.call("TRANSPOSE_CONV", &operands, options, encoding, whole);
                self.out.slice(spread, &[0, before[0], before[1], 0], shape)
            }
        })
    }

    /// The weights and the bias of a filter whose `input` has this encoding.
    fn weights(
        &mut self,
        id: Id,
        value: &Value,
        input: Encoding,
        is_depthwise: bool,
    ) -> Result<[Handle; 2]> {
        let key = (value.inputs[2], input.dtype, input.scale().to_bits());
        if let Some(&known) = self.filters.get(&key).filter(|known| {
            is_depthwise == (self.out.shape(known[0]) != self.shape(value.inputs[1]))
        }) {
            return Ok(known);
        }
        // A depthwise layer has its filters on the last axis.
        let arranged =
            |weights: Tensor| if is_depthwise { weights.transpose(0, 3) } else { weights };
        let tensors = if input.dtype.is_float() {
            let [weights, bias] =
                [1, 2].map(|k| self.network.constant(value.inputs[k]).expect("it is constant"));
            [self.out.constant(&arranged(weights), FLOAT)?, self.out.constant(&bias, FLOAT)?]
        } else {
            let Rounded { integers, scales, bias } = Rounded::new(self.network, id, input)?;
            let (integers, count) = (arranged(integers), Shape::new([scales.len()])?);
            let sums = if input.dtype == DType::I8 { DType::I32 } else { DType::I64 };
            let steps = scales.iter().map(|scale| scale * input.scale()).collect();
            let of_bias = write::Tensor { scales: steps, ..declared(Encoding::plain(sums), count) };
            let scaled_axis = if is_depthwise { 3 } else { 0 };
            let of_weights = write::Tensor {
                scales,
                scaled_axis,
                ..declared(Encoding::plain(DType::I8), integers.shape()?)
            };
            [
                self.out.stored(of_weights, &integers)?,
                self.out.stored(of_bias, &Tensor::from_vec(bias, count)?.cast(sums))?,
            ]
        };
        self.filters.insert(key, tensors);
        Ok(tensors)
    }

    pub(super) fn pool(
        &mut self,
        id: Id,
        value: &Value,
        spacing: Spacing,
        taps: [usize; 2],
        is_max: bool,
    ) -> Result<Option<Handle>> {
        if spacing.dilation() != [1; 2] {
            return Ok(None);
        }
        let x = self.shaped(value.inputs[0], self.precision(id))?;
        let (x, padding) = self.place(x, spacing, taps, value.shape(), is_max)?;
        let options =
            in_order([padding].into_iter().chain(pair(spacing.stride())).chain(pair(taps)));
        let name = if is_max { "MAX_POOL_2D" } else { "AVERAGE_POOL_2D" };
        Ok(Some(self.out.moving(name, &[x], options, *value.shape())))
    }

    /// Images and a kind of padding that put the windows of a `result` where `spacing` does. TensorFlow Lite has only two
    /// kinds, so any other takes an operator before, which keepdim folds away again. With `is_max`, that pads with the
    /// lowest value.
    fn place(
        &mut self,
        x: Handle,
        spacing: Spacing,
        taps: [usize; 2],
        result: &Shape,
        is_max: bool,
    ) -> Result<(Handle, Field)> {
        let (input, stride, before) = (self.out.shape(x), spacing.stride(), spacing.before());
        let reach = [0, 1]
            .map(|k| (result[1 + k] - 1) * stride[k] + (taps[k] - 1) * spacing.dilation()[k] + 1);
        let is_same = |k: usize| {
            result[1 + k] == input[1 + k].div_ceil(stride[k])
                && before[k] == reach[k].saturating_sub(input[1 + k]) / 2
        };
        if is_same(0) && is_same(1) {
            return Ok((x, SAME));
        }
        let after = [0, 1].map(|k| reach[k].saturating_sub(before[k] + input[1 + k]));
        let with_sizes = |sizes: [usize; 2]| input.splice(1..3, &sizes);
        let (sizes, mut x) = ([0, 1].map(|k| before[k] + input[1 + k] + after[k]), x);
        if before != [0; 2] || after != [0; 2] {
            let amounts = Tensor::new(
                [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]]
                    .map(|it| it.map(|it| it as i32)),
            );
            let mut operands = vec![x, self.out.constant(&amounts, Encoding::plain(DType::I32))?];
            if is_max {
                operands.push(self.out.constant(&Tensor::new(f32::MIN), self.out.encoding(x))?);
            }
            x = self.out.moving(
                if is_max { "PADV2" } else { "PAD" },
                &operands,
                Vec::new(),
                with_sizes(sizes)?,
            );
        }
        // Cells that would make room for one more window are cut off.
        let kept =
            [0, 1].map(|k| if sizes[k] < reach[k] + stride[k] { sizes[k] } else { reach[k] });
        Ok((self.out.slice(x, &[0; 4], with_sizes(kept)?), VALID))
    }
}
