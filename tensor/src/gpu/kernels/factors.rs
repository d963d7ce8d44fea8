//! Matrix products and the three convolutions, each as one batch of matrix products whose factors are read where they
//! lie. So a convolution needs no im2col in memory.

use super::element;
use crate::Type;
use crate::gpu::part::dense;
use crate::gpu::shader::Shader;
use crate::loops::Operand;
use keepdim_autodiff::backend::Op;
use keepdim_shape::{Shape, Spacing};

/// Whether 32 bits are enough for the positions of a window's taps.
pub(super) fn is_addressable(spacing: &Spacing) -> bool {
    [spacing.stride(), spacing.dilation(), spacing.before()]
        .as_flattened()
        .iter()
        .all(|&n| n < 1 << 15)
}

pub(super) struct Factors<'a> {
    op: Op,
    inputs: &'a [Operand],
    result: Shape,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl<'a> Factors<'a> {
    pub fn new(op: Op, inputs: &'a [Operand], ty: &Type) -> Self {
        let mut factors =
            Self { op, inputs, result: *ty.shape(), batch: 1, rows: 0, columns: 0, depth: 0 };
        let (a, y) = (inputs[0].layout.shape(), ty.shape());
        let sizes = match op {
            Op::Matmul { transposes, .. } => {
                let (rows, columns) = (y[y.rank() - 2], y[y.rank() - 1]);
                [
                    y.count() / (rows * columns),
                    rows,
                    columns,
                    a[a.rank() - 1 - usize::from(transposes[0])],
                ]
            }
            _ => {
                let ([input, weight, output], _, groups) = factors.convolution();
                let (filters, taps) = (weight[0] / groups, weight[2] * weight[3]);
                let places = |images: Shape| images[0] * images[2] * images[3];
                match op {
                    Op::Convolve { .. } => [groups, filters, places(output), weight[1] * taps],
                    Op::ConvolveInputAdjoint { .. } => {
                        [groups, weight[1], places(input), filters * taps]
                    }
                    _ => [groups, filters, weight[1] * taps, places(output)],
                }
            }
        };
        [factors.batch, factors.rows, factors.columns, factors.depth] = sizes;
        factors
    }

    /// The shapes of its input, its weight and its output, with its spacing and its number of groups.
    fn convolution(&self) -> ([Shape; 3], Spacing, usize) {
        let ([a, b], y) = ([0, 1].map(|k| *self.inputs[k].layout.shape()), self.result);
        match self.op {
            Op::Convolve { spacing, groups, .. } => ([a, b, y], spacing, groups),
            Op::ConvolveInputAdjoint { spacing, groups, .. } => ([y, b, a], spacing, groups),
            Op::ConvolveWeightAdjoint { spacing, groups, .. } => ([a, y, b], spacing, groups),
            _ => unreachable!("the other product is a matmul"),
        }
    }

    /// Whether the elements of the left factor (side 0) or the right one are nearest in memory along the depth.
    pub fn is_deep(&self, side: usize) -> bool {
        match self.op {
            Op::Matmul { transposes, .. } => {
                let strides = self.inputs[side].layout.strides();
                let is_last_nearest =
                    strides[strides.len() - 1].abs() <= strides[strides.len() - 2].abs();
                is_last_nearest == ((side == 0) != transposes[side])
            }
            Op::ConvolveWeightAdjoint { .. } => true,
            _ => side == 0,
        }
    }

    /// Sets `variable` to term `k` of row `line` of the left factor, or of column `line` of the right one, in the matrix
    /// numbered `batch`. Padding leaves it as it is.
    pub fn read(&self, shader: &Shader<'_>, side: usize, [line, k]: [&str; 2], variable: &str) {
        let set = |operand: usize, at: &[&str]| {
            emit!(shader, "{variable} = {};", element(shader, &self.inputs[operand], at));
        };
        if let Op::Matmul { transposes, .. } = self.op {
            let batch = shader.coordinates("batch", &self.result[..self.result.rank() - 2]);
            let own = if (side == 0) != transposes[side] { [line, k] } else { [k, line] };
            return set(side, &Vec::from_iter(batch.iter().map(String::as_str).chain(own)));
        }
        let ([input, weight, output], spacing, groups) = self.convolution();
        let (filters, channels) = (weight[0] / groups, weight[1]);
        let in_group = |size: usize, own: &str| {
            shader.bind(format!("batch * {} + {own}", shader.number(size)))
        };
        let place = |index: &str, images: &Shape| {
            shader.coordinates(index, &[images[0], images[2], images[3]])
        };
        // The taps are constants, which makes these divisions cheap.
        let tap = |index: &str| {
            let (height, width) = (weight[2], weight[3]);
            let parts = [
                format!("/ {}u", height * width),
                format!("/ {width}u % {height}u"),
                format!("% {width}u"),
            ];
            parts.map(|part| shader.bind(format!("{index} {part}")))
        };
        let window = |axis: usize| {
            [spacing.stride(), spacing.dilation(), spacing.before()]
                .map(|it| shader.number(it[axis]))
        };
        let pixel = |place: &[String], tap: &[String]| {
            // A position in the padding before wraps around, and so is past the end too.
            let [y, x] = [0, 1].map(|axis| {
                let [stride, dilation, before] = window(axis);
                shader.bind(format!(
                    "{} * {stride} + {} * {dilation} - {before}",
                    place[axis + 1],
                    tap[axis + 1]
                ))
            });
            emit!(
                shader,
                "if ({y} < {}) & ({x} < {}) {{",
                shader.number(input[2]),
                shader.number(input[3])
            );
            set(0, &[&place[0], &in_group(channels, &tap[0]), &y, &x]);
            emit!(shader, "}}");
        };
        match (self.op, side) {
            (Op::Convolve { .. }, 0) => {
                let [channel, y, x] = tap(k);
                set(1, &[&in_group(filters, line), &channel, &y, &x]);
            }
            (Op::Convolve { .. }, _) => pixel(&place(line, &output), &tap(k)),
            (Op::ConvolveInputAdjoint { .. }, 0) => {
                let [filter, y, x] = tap(k);
                set(1, &[&in_group(filters, &filter), line, &y, &x]);
            }
            (Op::ConvolveInputAdjoint { .. }, _) => {
                let (place, tap) = (place(line, &input), tap(k));
                let [(y, has_y), (x, has_x)] = [0, 1].map(|axis| {
                    let ([stride, dilation, before], size) =
                        (window(axis), shader.number(output[axis + 2]));
                    let far = shader.bind(format!(
                        "{} + {before} - {} * {dilation}",
                        place[axis + 1],
                        tap[axis + 1]
                    ));
                    let own = shader.bind(format!("{far} / {stride}"));
                    let is_there = format!(
                        "({own} * {stride} == {far}) & ({own} < {size}) & (i32({far}) >= 0)"
                    );
                    (own, is_there)
                });
                emit!(shader, "if {has_y} & {has_x} {{");
                set(0, &[&place[0], &in_group(filters, &tap[0]), &y, &x]);
                emit!(shader, "}}");
            }
            (_, 0) => {
                let place = place(k, &output);
                set(1, &[&place[0], &in_group(filters, line), &place[1], &place[2]]);
            }
            _ => pixel(&place(k, &output), &tap(line)),
        }
    }

    /// The row-major number of the result's element at `row` and `column` of the matrix numbered `batch`.
    pub fn index(&self, shader: &Shader<'_>) -> String {
        let line = shader.bind(format!("batch * {} + row", shader.number(self.rows)));
        if let Op::Matmul { .. } | Op::ConvolveWeightAdjoint { .. } = self.op {
            return format!("{line} * {} + column", shader.number(self.columns));
        }
        let place =
            shader.coordinates("column", &[self.result[0], self.result[2] * self.result[3]]);
        format!("{} + {}", shader.position(&dense(&self.result), &[&place[0], &line]), place[1])
    }
}
