//! Composites that move, repeat or mask elements.

use super::prelude::*;
use keepdim_shape::{Integers, Permutation};

/// Where the channel axis of a batch of images is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// `[n, c, h, w]`.
    First,
    /// `[n, h, w, c]`.
    Last,
}

/// How the pixel `(dy, dx)` of a block of side `b`, in channel `c` of `C`, is numbered in depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Blocks {
    /// `(dy b + dx) C + c`, as in TensorFlow.
    BlockMajor,
    /// `c b² + dy b + dx`, as in PyTorch's `pixel_unshuffle`.
    ChannelMajor,
}

impl Channels {
    /// The axes of the channel, the height and the width.
    fn axes(self) -> [usize; 3] {
        match self {
            Self::First => [1, 2, 3],
            Self::Last => [3, 1, 2],
        }
    }

    /// From `[n, c, h, dy, w, dx]` or `[n, h, dy, w, dx, c]` to the order in depth.
    fn deepening(self, blocks: Blocks) -> [usize; 6] {
        match (self, blocks) {
            (Self::First, Blocks::BlockMajor) => [0, 3, 5, 1, 2, 4],
            (Self::First, Blocks::ChannelMajor) => [0, 1, 3, 5, 2, 4],
            (Self::Last, Blocks::BlockMajor) => [0, 1, 3, 2, 4, 5],
            (Self::Last, Blocks::ChannelMajor) => [0, 1, 3, 5, 2, 4],
        }
    }

    fn shape(self, batch: usize, channels: usize, space: &[usize]) -> Result<Shape> {
        let around = Shape::new([batch, channels])?;
        let at = if self == Self::First { 2 } else { 1 };
        Ok(around.splice(at..at, space)?)
    }
}

impl<B: Backend> Array<B> {
    /// Moves each `block` by `block` square of pixels into the channels.
    #[track_caller]
    pub fn space_to_depth(&self, block: usize, channels: Channels, blocks: Blocks) -> Self {
        self.op("space_to_depth", |Type { shape, .. }| {
            shape.require_rank(Need::Exactly(4))?;
            let [c, h, w] = channels.axes();
            shape
                .require_size(h, Need::MultipleOf(block))
                .and(shape.require_size(w, Need::MultipleOf(block)))?;
            let (depth, h, w) = (shape[c], shape[h] / block, shape[w] / block);
            let deep = channels.shape(
                shape[0],
                depth.saturating_mul(block).saturating_mul(block),
                &[h, w],
            )?;
            let split = self.reshaped(&channels.shape(shape[0], depth, &[h, block, w, block])?);
            Ok(split.permute(channels.deepening(blocks)).reshaped(&deep))
        })
    }

    /// The inverse of [`space_to_depth`](Self::space_to_depth).
    #[track_caller]
    pub fn depth_to_space(&self, block: usize, channels: Channels, blocks: Blocks) -> Self {
        self.op("depth_to_space", |Type { shape, .. }| {
            shape.require_rank(Need::Exactly(4))?;
            let ([c, h, w], area) = (channels.axes(), block.saturating_mul(block));
            shape.require_size(c, Need::MultipleOf(area))?;
            let (depth, h, w) = (shape[c] / area, shape[h], shape[w]);
            let split = channels.shape(shape[0], depth, &[h, block, w, block])?;
            let order = Permutation::new(channels.deepening(blocks), &split)?;
            let wide = channels.shape(
                shape[0],
                depth,
                &[h.saturating_mul(block), w.saturating_mul(block)],
            )?;
            Ok(self.reshaped(&order.apply(&split)?).permuted(order.inverse()).reshaped(&wide))
        })
    }

    /// Repeats the whole array along each axis. As in NumPy, `repeats` aligns with the last axes.
    #[track_caller]
    pub fn tile(&self, repeats: impl IntoIntegers) -> Self {
        self.op("tile", |ty| {
            let repeats = Shape::new(repeats)?.with_rank_at_least(ty.shape.rank());
            let shape = ty.shape.with_rank_at_least(repeats.rank());
            let output =
                shape.iter().zip(&*repeats).map(|(size, &times)| size.saturating_mul(times));
            let output = Shape::new(output.collect::<Integers>())?;
            let mut tiled = self.clone();
            for axis in (0..shape.rank()).filter(|&axis| repeats[axis] != 1) {
                let (outer, inner) =
                    (output[..axis].iter().product(), shape[axis..].iter().product());
                tiled = tiled.reshape([outer, 1_usize, inner]).broadcast_to([
                    outer,
                    repeats[axis],
                    inner,
                ]);
            }
            Ok(tiled.reshaped(&output))
        })
    }

    /// Moves each element `shift` places up `axis`. Those that leave come in at the other end.
    #[track_caller]
    pub fn roll(&self, shift: isize, axis: impl Integer) -> Self {
        self.op("roll", |ty| {
            let (axis, size) = (ty.shape.axis(axis)?, ty.shape.size(axis)?.saturate());
            let cut = size - shift.checked_rem_euclid(size).unwrap_or(0);
            Self::join(0..2, axis, &|part| {
                if part == 0 { self.slice(cut.., axis) } else { self.slice(..cut, axis) }
            })
        })
    }

    /// Zeroes what is above `diagonal` in the last two axes. The main diagonal is 0.
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Self {
        self.triangle("tril", |offset| offset <= diagonal)
    }

    /// Zeroes what is below `diagonal` in the last two axes. The main diagonal is 0.
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Self {
        self.triangle("triu", |offset| offset >= diagonal)
    }

    #[track_caller]
    fn triangle(&self, name: &'static str, keeps: impl Fn(isize) -> bool) -> Self {
        self.op(name, |ty| {
            ty.shape.require_rank(Need::AtLeast(2))?;
            let (rows, columns) = (ty.shape.size(-2)?, ty.shape.size(-1)?);
            let mask = self.device().from_fn([rows, columns], |k| {
                keeps((k % columns) as isize - (k / columns) as isize)
            });
            Ok(mask.select(self, 0))
        })
    }
}
