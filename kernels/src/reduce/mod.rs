//! Reductions along any axes. `out` holds the result in row-major order, which is the same
//! whether or not the reduced axes are kept.

pub(crate) mod block;
mod direct;
pub(crate) mod fold;
pub(crate) mod normalize;
pub(crate) mod powers;
mod rows;
mod scan;
mod short;
pub(crate) mod sums;
mod variance;

use crate::op::{Extreme, ReduceOp};
use crate::simd::Single;
use crate::{Error, Number, ROOMY, Result, View};
use block::Walk;
pub(crate) use direct::inlined;
use keepdim_shape::{Axes, AxisSet, Integer, Shape};
pub use rows::{log_softmax, softmax, standardize};
pub use scan::cumsum;
pub use variance::variance;

fn check(shape: &Shape, axes: AxisSet, out_len: usize, needs_elements: bool) -> Result {
    if needs_elements {
        shape.require_elements(axes)?;
    }
    Error::check_length(shape.reduced(axes).count(), out_len)
}

/// Combines the elements of `x` along `axes`.
pub fn reduce<T: Number, R: ReduceOp>(
    _op: R,
    x: View<'_, T>,
    axes: impl Into<Axes>,
    out: &mut [T],
) -> Result {
    ReduceKernel::of::<R>().run(&x, axes.into().resolve(x.shape())?, out)
}

/// An operation of [`reduce`] as a value, so that one piece of code can call any of them.
#[derive(Clone, Copy, Debug)]
pub struct ReduceKernel<T> {
    blocks: Option<BlockLoop<T>>,
    combine: fn(T, T) -> T,
    identity: fn() -> T,
    adds: bool,
    needs_elements: bool,
}

type BlockLoop<T> = fn(&Walk<'_, T>, &mut [T]);

impl<T: Number> ReduceKernel<T> {
    /// The kernel of `R`.
    pub const fn of<R: ReduceOp>() -> Self {
        Self {
            blocks: if ROOMY { Some(|walk, out| walk.fold::<R>(out)) } else { None },
            combine: |a, b| R::combine(Single(a), Single(b)).0,
            identity: R::identity,
            adds: R::ADDS,
            needs_elements: R::NEEDS_ELEMENTS,
        }
    }

    /// Combines the elements of `x` along those of `axes` that it has.
    #[inline(never)]
    pub fn run(&self, x: &View<'_, T>, axes: AxisSet, out: &mut [T]) -> Result {
        check(x.shape(), axes, out.len(), self.needs_elements)?;
        match self.blocks {
            _ if const { !ROOMY } => self.run_directly(x, axes, out),
            Some(blocks) if x.shape().count() > 0 => blocks(&Walk::new(x, axes)?, out),
            _ => out.fill((self.identity)()),
        }
        Ok(())
    }
}

/// The position along `axis` of the greatest or least element. The first wins a tie, and NaN
/// beats every number.
pub fn arg_reduce<T: Number, E: Extreme>(
    _op: E,
    x: View<'_, T>,
    axis: impl Integer,
    out: &mut [i64],
) -> Result {
    let axes = Axes::from(axis).resolve(x.shape())?;
    check(x.shape(), axes, out.len(), true)?;
    if out.is_empty() {
        return Ok(());
    }
    Walk::new(&x, axes).map(|walk| walk.locate::<E>(out))
}
