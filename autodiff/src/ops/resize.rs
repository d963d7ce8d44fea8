//! Changing the size of an image: interpolation, adaptive pooling, and padding from its own edges.

use super::prelude::*;
use core::ops::Range;
use keepdim_shape::step;

/// How [`Array::interpolate`] finds a value between samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// Position `k` is the sample at `k * old / new`, rounded down, as in PyTorch's `nearest`.
    Nearest,
    /// Linear along each axis, with each sample at the centre of its cell.
    Linear,
    /// Linear along each axis, with the first and the last sample kept, as with PyTorch's `align_corners`.
    LinearAlignCorners,
}

/// What [`Array::pad_edges`] puts after `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edges {
    /// `b a`. The padding must be shorter than the axis.
    Reflect,
    /// `c c`.
    Replicate,
    /// `a b`. The padding must be no longer than the axis.
    Circular,
}

/// `k * old / new`, rounded down.
fn scaled(k: usize, old: usize, new: usize) -> usize {
    (k as u64 * old as u64 / new as u64) as usize
}

/// The positions that output `k` of an adaptive pool covers.
fn cell(k: usize, old: usize, new: usize) -> Range<usize> {
    scaled(k, old, new)..old - scaled(new - 1 - k, old, new)
}

/// Resizes one axis, from an old size to a new.
type Resize<'a, B> = dyn Fn(&Array<B>, usize, [usize; 2]) -> Result<Array<B>> + 'a;

impl<B: Backend> Array<B> {
    /// Runs a public operation that gives the last axes these `sizes`.
    #[track_caller]
    fn resizing(&self, name: &'static str, sizes: &[usize], resize: &Resize<'_, B>) -> Self {
        self.op(name, |ty| {
            ty.shape.require_rank(Need::AtLeast(sizes.len()))?;
            let first = ty.shape.rank() - sizes.len();
            let output = ty.shape.splice(first..ty.shape.rank(), sizes)?;
            (first..output.rank()).try_rfold(self.clone(), |x, axis| {
                ty.shape
                    .require_size(axis, Need::AtLeast(1))
                    .and(output.require_size(axis, Need::AtLeast(1)))?;
                if ty.shape[axis].max(output[axis]) > i32::MAX as usize {
                    return Err(ErrorKind::argument(
                        "an axis that is resized must be shorter than 2^31",
                    )
                    .into());
                }
                if ty.shape[axis] == output[axis] {
                    Ok(x)
                } else {
                    resize(&x, axis, [ty.shape[axis], output[axis]])
                }
            })
        })
    }

    /// The slices along `axis` at the positions of an array of `sizes`.
    fn sampled(&self, axis: usize, sizes: &[usize], position: &dyn Fn(usize) -> usize) -> Self {
        self.take(&self.device().from_fn(sizes, |k| position(k) as i64), axis)
    }

    /// A constant of this dtype that varies along `axis` alone.
    fn along(&self, axis: usize, value: &dyn Fn(usize) -> f64) -> Result<Self> {
        let ty = self.ty()?;
        Takes::Floats.check(ty.dtype)?;
        let line = ty.with_shape(&ty.shape.reduced(!AxisSet::single(axis)));
        self.device().generate_scalars(&line, &|k| value(k).into())
    }

    /// Resamples the last `N` axes to these `sizes`: with two axes, `Linear` is bilinear. Shrinking does not smooth.
    ///
    /// ```
    /// # use keepdim::{Interpolation, prelude::*};
    /// let wide = Tensor::new([0.0, 4.0]).interpolate([4], Interpolation::Linear);
    /// assert_eq!(wide.to_vec::<f64>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn interpolate<const N: usize>(&self, sizes: [usize; N], mode: Interpolation) -> Self {
        self.resizing("interpolate", &sizes, &|x, axis, [old, new]| {
            // The place of output `k` among the inputs, as a fraction.
            let place = |k: usize| match (mode, k as u64, old as u64, new as u64) {
                (Interpolation::Nearest, k, old, new) => (k * old, new),
                (Interpolation::Linear, k, old, new) => {
                    (((2 * k + 1) * old).saturating_sub(new), 2 * new)
                }
                (Interpolation::LinearAlignCorners, k, old, new) => {
                    (k * (old - 1), (new - 1).max(1))
                }
            };
            let neighbour = |ahead: usize| {
                x.sampled(axis, &[new], &|k| {
                    ((place(k).0 / place(k).1) as usize + ahead).min(old - 1)
                })
            };
            let before = neighbour(0);
            if mode == Interpolation::Nearest {
                return Ok(before);
            }
            let share =
                before.along(axis, &|k| (place(k).0 % place(k).1) as f64 / place(k).1 as f64)?;
            Ok(before * (1 - &share) + neighbour(1) * share)
        })
    }

    /// Replaces `axis` by two: the cells of an adaptive pool, and their elements. A short cell repeats its last.
    fn cells(&self, axis: usize, [old, new]: [usize; 2]) -> Result<Self> {
        if old % new == 0 {
            return Ok(self.reshaped(&self.shape()?.splice(axis..axis + 1, &[new, old / new])?));
        }
        let width = (0..new).map(|k| cell(k, old, new).len()).max().unwrap_or(1);
        Ok(self.sampled(axis, &[new, width], &|k| {
            let Range { start, end } = cell(k / width, old, new);
            (start + k % width).min(end - 1)
        }))
    }

    /// Shrinks the last `N` axes to these `sizes`, by the means of cells that are as even as can be, as PyTorch does.
    #[doc(alias = "adaptive_avg_pool2d")]
    #[track_caller]
    pub fn adaptive_avg_pool<const N: usize>(&self, sizes: [usize; N]) -> Self {
        self.resizing("adaptive_avg_pool", &sizes, &|x, axis, [old, new]| {
            let cells = x.cells(axis, [old, new])?;
            if old % new == 0 {
                return Ok(cells.mean(axis + 1));
            }
            let (shape, len) = (cells.shape()?, |k| cell(k, old, new).len());
            let (grid, width) =
                (shape.reduced(!(axis..axis + 2).collect::<AxisSet>()), shape[axis + 1]);
            let sums = x
                .device()
                .from_fn(grid, |k| k % width < len(k / width))
                .select(cells, 0)
                .sum(axis + 1);
            Ok(&sums / sums.along(axis, &|k| len(k) as f64)?)
        })
    }

    /// As [`adaptive_avg_pool`](Self::adaptive_avg_pool), by the greatest element. The first of a tie gets the gradient.
    #[doc(alias = "adaptive_max_pool2d")]
    #[track_caller]
    pub fn adaptive_max_pool<const N: usize>(&self, sizes: [usize; N]) -> Self {
        self.resizing("adaptive_max_pool", &sizes, &|x, axis, sizes| {
            let cells = x.cells(axis, sizes)?;
            Ok(cells.gather(&cells.argmax(keep(axis + 1)), axis + 1).squeeze(axis + 1))
        })
    }

    /// As [`pad`](Self::pad), with the array's own elements. `pads` has `(before, after)` for each axis.
    ///
    /// ```
    /// # use keepdim::{Edges, prelude::*};
    /// let padded = Tensor::new([1, 2, 3]).pad_edges(&[(1, 2)], Edges::Reflect);
    /// assert_eq!(padded.to_vec::<i32>()?, [2, 1, 2, 3, 2, 1]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn pad_edges(&self, pads: &[(usize, usize)], edges: Edges) -> Self {
        self.op("pad_edges", |ty| {
            ty.shape.require_rank(Need::Exactly(pads.len()))?;
            let mut padded = pads.iter().enumerate().filter(|&(_, &pad)| pad != (0, 0));
            padded.try_fold(self.clone(), |x, (axis, &(before, after))| {
                let (shape, most) = (x.shape()?, before.max(after));
                let least = match edges {
                    Edges::Reflect => most.saturating_add(1),
                    Edges::Replicate => 1,
                    Edges::Circular => most,
                };
                let size = shape[ty.shape.require_size(axis, Need::AtLeast(least))?];
                let [head, tail] = match edges {
                    Edges::Reflect => [1..before + 1, size - 1 - after..size - 1]
                        .map(|part| x.slice(part, axis).slice(step(.., -1), axis)),
                    Edges::Replicate => [
                        x.slice(..1, axis).stretch(&shape.with_size(axis, before)?),
                        x.slice(-1.., axis).stretch(&shape.with_size(axis, after)?),
                    ],
                    Edges::Circular => [x.slice(size - before.., axis), x.slice(..after, axis)],
                };
                Ok(self.device().concat(&[head, x, tail], axis))
            })
        })
    }
}
