//! Where the windows of a convolution or a pool fall.

use super::prelude::*;
use keepdim_shape::Window;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Explicit,
    Valid,
    /// There are `ceil(size / stride)` outputs, and an odd cell of padding goes last.
    SameUpper,
    SameLower,
}

/// A node's attributes. A list that is empty has its default on every axis.
pub(super) struct Geometry {
    pub kernel: Vec<usize>,
    strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pads: Vec<usize>,
    pub auto_pad: AutoPad,
    pub rounds_up: bool,
}

/// The windows along one axis. Tap `t` of output `o` reads `o * stride + t * dilation - before`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub size: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    pub outputs: usize,
}

impl Axis {
    /// The cells from a window's first tap to its last.
    pub fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The cells from the first window's start to the last one's end.
    pub fn span(&self) -> usize {
        self.outputs.saturating_sub(1) * self.stride + self.reach()
    }

    /// The cells after the input that the last window covers. With rounding up, they may be more than `after`.
    pub fn tail(&self) -> usize {
        self.span().saturating_sub(self.before + self.size)
    }

    /// Divides `total` cells of padding between the two ends.
    pub fn share(&mut self, total: usize, auto_pad: AutoPad) {
        self.before = if auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        self.after = total - self.before;
    }
}

impl Geometry {
    pub fn of(site: &mut Site<'_>) -> Self {
        use AutoPad::*;
        let words = [
            ("NOTSET", Explicit),
            ("", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        let (auto_pad, pads) =
            (site.choice("auto_pad", &words), site.sizes("pads").unwrap_or_default());
        if auto_pad != Explicit && pads.iter().any(|&pad| pad > 0) {
            site.fault("it has both pads and auto_pad");
        }
        let [kernel, strides, dilations] = ["kernel_shape", "strides", "dilations"]
            .map(|name| site.counts(name).unwrap_or_default());
        Self { kernel, strides, dilations, pads, auto_pad, rounds_up: false }
    }

    /// The settings for each axis of `sizes`, with the explicit padding and no outputs yet.
    pub fn settings(&self, sizes: &[usize], kernel: &[usize]) -> Result<Vec<Axis>> {
        let count = sizes.len();
        let lists = [(&self.strides, count), (&self.dilations, count), (&self.pads, 2 * count)];
        let fits = lists.iter().all(|(list, length)| list.is_empty() || list.len() == *length);
        ensure(
            fits && count > 0 && kernel.len() == count,
            "its kernel and its attributes do not fit its input's rank",
        )?;
        ensure(
            self.kernel.is_empty() || self.kernel == kernel,
            "its kernel_shape is not that of its weights",
        )?;
        let is_sound = |&taps: &usize| (1..=i32::MAX as usize).contains(&taps);
        ensure(
            kernel.iter().all(is_sound) && sizes.iter().all(|&it| it <= i32::MAX as usize),
            "a size is out of range",
        )?;
        let at = |list: &[usize], k: usize, default| list.get(k).copied().unwrap_or(default);
        let axis = |k: usize| Axis {
            size: sizes[k],
            taps: kernel[k],
            stride: at(&self.strides, k, 1),
            dilation: at(&self.dilations, k, 1),
            before: at(&self.pads, k, 0),
            after: at(&self.pads, count + k, 0),
            outputs: 0,
        };
        Ok((0..count).map(axis).collect())
    }

    /// Places windows of `kernel` on axes of `sizes`.
    pub fn place(&self, sizes: &[usize], kernel: &[usize]) -> Result<Vec<Axis>> {
        let mut axes = self.settings(sizes, kernel)?;
        for axis in &mut axes {
            if matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower) {
                axis.outputs = axis.size.div_ceil(axis.stride);
                axis.share(axis.span().saturating_sub(axis.size), self.auto_pad);
                continue;
            }
            let slack = if self.rounds_up { axis.stride - 1 } else { 0 };
            let room = (axis.before + axis.size + axis.after + slack).checked_sub(axis.reach());
            let Some(room) = room else {
                return invalid("its window is larger than its padded input");
            };
            axis.outputs = room / axis.stride + 1;
            // Rounding up adds no window that would start past the input.
            if self.rounds_up
                && axis.outputs > 1
                && (axis.outputs - 1) * axis.stride >= axis.before + axis.size
            {
                axis.outputs -= 1;
            }
        }
        Ok(axes)
    }
}

/// The sizes of `x` after its batch and its channels.
pub(super) fn spatial(x: &Tensor) -> Result<Vec<usize>> {
    let shape = x.shape()?;
    shape.require_rank(keepdim_shape::Need::AtLeast(3))?;
    Ok(shape[2..].into())
}

/// The window that gives exactly the outputs of `N` `axes`.
pub(super) fn window<const N: usize>(axes: &[Axis]) -> Window<N> {
    let axes: [Axis; N] = std::array::from_fn(|k| axes[k]);
    let window = Window::new()
        .with_stride(axes.map(|it| it.stride))
        .with_dilation(axes.map(|it| it.dilation));
    window.with_padding(axes.map(|it| (it.before, it.tail())))
}

/// The row-major cell of the input that each tap of each window reads, as `[taps, outputs]`. Padding is the cell
/// after the last.
pub(super) fn cells(axes: &[Axis]) -> Result<Tensor> {
    let count = |size: fn(&Axis) -> usize| {
        Shape::new(&Vec::from_iter(axes.iter().map(size))).map(|it| it.count())
    };
    let (taps, outputs, padding) =
        (count(|it| it.taps)?, count(|it| it.outputs)?, count(|it| it.size)?);
    Ok(Tensor::from_fn([taps, outputs], |k| {
        let (mut tap, mut output, mut cell, mut scale) = (k / outputs, k % outputs, 0, 1);
        for axis in axes.iter().rev() {
            let padded = output % axis.outputs * axis.stride + tap % axis.taps * axis.dilation;
            let Some(at) = padded.checked_sub(axis.before).filter(|&at| at < axis.size) else {
                return padding as i64;
            };
            (tap, output, cell, scale) =
                (tap / axis.taps, output / axis.outputs, cell + at * scale, scale * axis.size);
        }
        cell as i64
    }))
}

/// `values`, one for each channel, in a shape that broadcasts against channels-first `x`.
pub(super) fn per_channel(values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let shape = x.shape()?;
    let mut sizes = vec![1; shape.rank().saturating_sub(1).max(1)];
    sizes[0] = shape.get(1).copied().unwrap_or(1);
    Ok(values.reshape(&sizes))
}

/// `y` plus its `bias` for each channel, if it has one.
pub(super) fn biased(y: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(y) };
    Ok(per_channel(bias, &y)? + y)
}
