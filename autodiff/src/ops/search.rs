//! Finding positions.

use super::prelude::*;

/// Where [`Array::searchsorted`] puts a value among those that equal it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

impl<B: Backend> Array<B> {
    /// The `i64` coordinates of each element that is not 0, as `[count, rank]`, in row-major order.
    ///
    /// The shape depends on the elements, so a traced function cannot use it.
    #[track_caller]
    pub fn nonzero(&self) -> Self {
        self.op("nonzero", |ty| {
            let (device, total) = (self.device(), ty.shape.count());
            let is_set = self.detach().reshape([total]).cast(DType::Bool).forced().cast(DType::I64);
            let count = is_set.sum(..).item::<i64>()?;
            // Each element goes to the place of the last one that is set, to which only that one adds anything.
            let (places, positions) =
                (is_set.cumsum(0), device.from_fn([total], |k| k as i64) * is_set);
            let found =
                positions.scattered(&places, 0, count as usize + 1).slice(1.., 0).unsqueeze(1);
            let rank = ty.shape.rank();
            let strides = device.from_fn([rank], |axis| {
                ty.shape[axis + 1..].iter().product::<usize>().max(1) as i64
            });
            Ok(found / strides % device.from_fn([rank], |axis| ty.shape[axis].max(1) as i64))
        })
    }

    /// The `i64` position at which each of `values` would go into these ascending rows, to keep them in order. NaN
    /// counts as the greatest.
    ///
    /// One row `[n]` serves `values` of any shape. Otherwise they are `[..., m]`, and the axes before broadcast.
    ///
    /// ```
    /// # use keepdim::{Side, prelude::*};
    /// let edges = Tensor::new([1.0, 2.0, 2.0, 5.0]);
    /// assert_eq!(edges.searchsorted(&Tensor::new([2.0, 9.0]), Side::Left).to_vec::<i64>()?, [1, 4]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: &Self, side: Side) -> Self {
        self.operation(Caller::of("searchsorted"), &[values], |ty| {
            let (size, given) = (ty.shape.size(-1)?, values.ty()?);
            ty.require_dtype(given.dtype)?;
            let is_shared = ty.shape.rank() == 1;
            let shape = if is_shared {
                given.shape
            } else {
                ty.shape.with_size(-1, 1)?.broadcast(&given.shape)?
            };
            let rows = self.detach().reshaped(&ty.shape.with_rank_at_least(if is_shared {
                1
            } else {
                shape.rank()
            }));
            let precedes = |positions: &Self| {
                let element =
                    if is_shared { rows.take(positions, 0) } else { rows.gather(positions, -1) };
                match side {
                    Side::Left => element.lt(values) | values.isnan() & !element.isnan(),
                    Side::Right => element.le(values) | values.isnan(),
                }
            };
            // A binary search, in which every value takes the same steps. The answer is within `first..=first + left`.
            let (mut first, mut left) = (self.device().zeros(shape, DType::I64), size);
            while left > 0 {
                let step = left.div_ceil(2);
                first = precedes(&(&first + (step - 1))).select(&first + step, &first);
                left -= step;
            }
            Ok(first)
        })
    }
}
