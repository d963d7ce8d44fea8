//! Joining arrays, and cutting them apart.

use super::{prelude::*, view::place};
use crate::{Device, Scalar};
use core::{borrow::Borrow, fmt, ops::Range};
use keepdim_shape::Layout;

/// The most inputs of one `Concat`. More are joined as a tree.
const FAN: usize = 8;

impl p::Concat {
    fn part(&self, input: usize) -> Range<usize> {
        input.checked_sub(1).map_or(0, |before| self.ends[before % FAN])..self.ends[input % FAN]
    }
}

impl Primitive for p::Concat {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let whole = Layout::contiguous(call.ty.shape);
        let mut inputs = call.inputs.iter().enumerate();
        inputs.try_for_each(|(input, x)| {
            place(x, &whole.span(self.part(input).into(), self.axis)?, call)
        })
    }
}

impl Rule for p::Concat {
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        g.slice(self.part(at.wrt()), self.axis)
    }
}

impl<B: Backend> Device<B> {
    /// Runs a public operation on a list of arrays. `body` gets the type of the first.
    pub(crate) fn on_list(
        &self,
        caller: Caller,
        arrays: &[impl Borrow<Array<B>>],
        body: impl FnOnce(&Type) -> Result<Array<B>>,
    ) -> Array<B> {
        let mut arrays = arrays.iter().map(Borrow::borrow);
        match arrays.clone().find(|array| array.is_failed()).or(arrays.next()) {
            Some(first) => first.operation(caller, &[], body),
            None => {
                self.finish(caller, Err(ErrorKind::argument("the list of arrays is empty").into()))
            }
        }
    }

    /// See [`Array::concat`].
    #[track_caller]
    pub fn concat(&self, arrays: &[impl Borrow<Array<B>>], axis: impl Integer) -> Array<B> {
        self.on_list(Caller::of("concat"), arrays, |ty| {
            arrays.iter().try_for_each(|x| {
                Ok::<_, crate::Error>(
                    ty.shape.require_match_except(&x.borrow().shape()?, axis).map(drop)?,
                )
            })?;
            Array::join(0..arrays.len(), ty.shape.axis(axis)?, &|k| arrays[k].borrow().clone())
        })
    }

    /// See [`Array::stack`].
    #[track_caller]
    pub fn stack(&self, arrays: &[impl Borrow<Array<B>>], axis: impl Integer) -> Array<B> {
        self.on_list(Caller::of("stack"), arrays, |ty| {
            arrays.iter().try_for_each(|x| Ok::<_, crate::Error>(x.borrow().ty()?.require(ty)?))?;
            let axis = ty.shape.new_axis(axis)?;
            Array::join(0..arrays.len(), axis, &|k| arrays[k].borrow().unsqueeze(axis))
        })
    }
}

impl<B: Backend> Array<B> {
    /// Joins `part(k)` for each `k` in `parts`, which is not empty.
    pub(crate) fn join(
        parts: Range<usize>,
        axis: usize,
        part: &dyn Fn(usize) -> Self,
    ) -> Result<Self> {
        if parts.len() <= 1 {
            return Ok(part(parts.start));
        }
        let group = parts.len().div_ceil(FAN);
        let mut groups = heapless::Vec::<Self, FAN>::new();
        for first in parts.clone().step_by(group) {
            let _ = groups.push(Self::join(first..parts.end.min(first + group), axis, part)?);
        }
        let (mut joint, mut ends, mut inputs) = (groups[0].ty()?, [0; FAN], [&groups[0]; FAN]);
        joint.shape = joint.shape.with_size(axis, 0)?;
        for (k, group) in groups.iter().enumerate() {
            let ty = group.ty()?;
            joint.require_dtype(ty.dtype)?;
            joint.shape = joint.shape.concat(&ty.shape, axis)?;
            (ends[k], inputs[k]) = (joint.shape[axis], group);
        }
        Ok(Self::apply(p::Concat { axis, ends }, &inputs[..groups.len()], &joint))
    }

    /// Surrounds the array with `value`. `pads` has `(before, after)` for each axis.
    #[track_caller]
    pub fn pad(&self, pads: &[(usize, usize)], value: impl Into<Scalar>) -> Self {
        self.op("pad", |ty| {
            ty.shape.require_rank(Need::Exactly(pads.len()))?;
            let filler = self.device().constant(&ty.with_shape(&Shape::SCALAR), value.into());
            let mut padded = self.clone();
            for (axis, &(before, after)) in
                pads.iter().enumerate().filter(|&(_, &pad)| pad != (0, 0))
            {
                let shape = padded.shape()?;
                let border = |size| shape.with_size(axis, size).map(|shape| filler.stretch(&shape));
                let parts = [border(before)?, padded, border(after)?];
                padded = Self::join(0..3, axis, &|k| parts[k].clone())?;
            }
            Ok(padded)
        })
    }

    /// Cuts `axis` into pieces of these sizes, which must add up to its own.
    #[track_caller]
    pub fn split<'a>(&self, sizes: &'a [usize], axis: impl Integer) -> Pieces<'a, B> {
        let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
        self.pieces(Caller::of("split"), axis.saturate(), Need::Exactly(total), sizes, sizes.len())
    }

    /// Cuts `axis` into `parts` equal pieces.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let [left, right] = Tensor::new([1, 2, 3, 4]).chunk(2, 0).into_array();
    /// assert_eq!((right - left).to_vec::<i32>()?, [2, 2]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn chunk(&self, parts: usize, axis: impl Integer) -> Pieces<'static, B> {
        self.pieces(Caller::of("chunk"), axis.saturate(), Need::MultipleOf(parts), &[], parts)
    }

    /// The slices along `axis`, each without that axis: the opposite of [`stack`](Self::stack).
    #[track_caller]
    pub fn unbind(&self, axis: impl Integer) -> Pieces<'static, B> {
        let (caller, axis) = (Caller::of("unbind"), axis.saturate());
        let whole =
            self.operation(caller, &[], |ty| Ok(ty.shape.axis(axis).map(|_| self.clone())?));
        let left = whole.known().shape.size(axis).unwrap_or(1);
        Pieces { whole, caller, axis, sizes: &[], equal: 1, start: 0, left, drops_axis: true }
    }

    fn pieces<'a>(
        &self,
        caller: Caller,
        axis: isize,
        need: Need,
        sizes: &'a [usize],
        count: usize,
    ) -> Pieces<'a, B> {
        let whole = self.operation(caller, &[], |ty| {
            // An empty axis is a multiple of anything, and its pieces could be past counting.
            if ty.shape[ty.shape.require_size(axis, need)?] == 0 && sizes.is_empty() && count > 1024
            {
                return Err(ErrorKind::argument("an empty axis has at most 1,024 chunks").into());
            }
            Ok(self.clone())
        });
        let equal = self
            .shape()
            .ok()
            .and_then(|shape| shape.size(axis).ok()?.checked_div(count))
            .unwrap_or(0);
        // An error needs a piece to carry it.
        let left = if whole.is_failed() { count.clamp(1, 1024) } else { count };
        Pieces { whole, caller, axis, sizes, equal, start: 0, left, drops_axis: false }
    }
}

/// The pieces from [`Array::split`], [`Array::chunk`] or [`Array::unbind`], as views. If the cut failed, each of them has.
#[derive(Clone)]
#[must_use]
pub struct Pieces<'a, B: Backend> {
    whole: Array<B>,
    caller: Caller,
    axis: isize,
    /// The sizes still to come, or none if they are all `equal`.
    sizes: &'a [usize],
    equal: usize,
    start: usize,
    left: usize,
    drops_axis: bool,
}

impl<B: Backend> Pieces<'_, B> {
    /// The pieces as a Rust array. They are all failed arrays unless there are exactly `N`.
    pub fn into_array<const N: usize>(mut self) -> [Array<B>; N] {
        if self.left != N {
            let wrong = ErrorKind::argument("the pattern does not have one place for each piece");
            self.whole = self.whole.operation(self.caller, &[], |_| Err(wrong.into()));
        }
        core::array::from_fn(|_| self.next().unwrap_or_else(|| self.whole.clone()))
    }
}

impl<B: Backend> Iterator for Pieces<'_, B> {
    type Item = Array<B>;

    fn next(&mut self) -> Option<Array<B>> {
        self.left = self.left.checked_sub(1)?;
        let size = self.sizes.split_off_first().map_or(self.equal, |&size| size);
        let range = self.start..self.start.saturating_add(size);
        self.start = range.end;
        Some(self.whole.operation(self.caller, &[], |_| {
            let piece = self.whole.slice(range, self.axis);
            Ok(if self.drops_axis { piece.squeeze(self.axis) } else { piece })
        }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<B: Backend> ExactSizeIterator for Pieces<'_, B> {}

impl<B: Backend> fmt::Debug for Pieces<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pieces").field("left", &self.left).finish_non_exhaustive()
    }
}
