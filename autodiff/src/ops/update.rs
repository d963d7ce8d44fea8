//! Writing into part of an array.

use super::{prelude::*, view::place};
use crate::array::Given;
use crate::typed::ordered;
use keepdim_shape::{Indexing, IntoIndices, Layout, MAX_RANK, Slice, Span};

impl Primitive for p::SetSlice {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let (whole, x) = (Layout::contiguous(call.ty.shape), call.input(1)?);
        if !x.is_output() {
            place(x, &whole, call)?;
        }
        place(call.input(0)?, &whole.span(self.span, self.axis)?, call)
    }
}

impl Rule for p::SetSlice {
    fn rule<B: Backend>(&self, mut g: Array<B>, at: &Saved<B>) -> Array<B> {
        let part = g.spanned(self.axis, self.span);
        let ty = part.known();
        if at.wrt() == 0 {
            // A join of one part is a copy. A view would keep the other rule from working in place.
            let ends = core::array::from_fn(|k| if k == 0 { self.span.len() } else { 0 });
            return Array::apply(p::Concat { axis: self.axis, ends }, &[&part], &ty);
        }
        drop(part);
        g.overwrite(*self, g.device().constant(&ty, 0.into()));
        g
    }
}

impl Primitive for p::ScatterMax {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        ordered!(B, call.ty.dtype, T => call.run(|call| {
            let (values, indices, ty) = (call.view::<T>(0), call.view::<i64>(1), call.ty);
            kernels::scatter_max(values, indices, self.axis, &ty.shape, call.output())
        }))
    }
}

impl Rule for p::ScatterMax {
    fn saves(_: usize) -> Saves {
        Saves::INPUTS.and(Saves::OUTPUT)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let (values, indices) = (at.input(0), at.input(1));
        let picked = |x: &Array<B>| x.gathered(&indices, self.axis);
        let wins = values.eq(picked(&at.output())).logical_or(values.isnan());
        let size = g.known().shape.size(self.axis).unwrap_or(0);
        let winners = wins.select(values.full_like(1), 0).scattered(&indices, self.axis, size);
        wins.select(picked(&g) / picked(&winners), 0)
    }
}

/// The positions that a write picks on each axis, and the size of that axis.
type Region = heapless::Vec<(Span, usize), MAX_RANK>;

/// The same positions as one span of the two axes together, if they are evenly spaced there.
fn merged((outer, rows): (Span, usize), (inner, columns): (Span, usize)) -> Option<(Span, usize)> {
    let grid = Layout::contiguous(Shape::new([rows, columns]).ok()?);
    let part = grid.span(outer, 0).ok()?.span(inner, 1).ok()?;
    let line = part.reshape(&Shape::new([outer.len() * inner.len()]).ok()?)?;
    Some((super::view::span_of(&line, rows * columns)?, rows * columns))
}

impl<B: Backend> Array<B> {
    /// Replaces a slice by `values`, which have its shape. It is done in place if nothing else holds the memory.
    fn overwrite(&mut self, set: p::SetSlice, mut values: Self) {
        let outcome = match self.first_failed(&[&values]) {
            None => B::apply_in_place(&set, [&mut values.value, &mut self.value], 1),
            Some(_) => None,
        };
        *self = match outcome {
            Some(Ok(())) => self.detach().recorded(&set, &[&values, self]),
            Some(Err(kind)) => self.fail(kind),
            None => Self::apply(set, &[&values, self], &self.known()),
        };
    }

    /// Writes `values`, which have the shape of the part, at `spans`.
    fn write(&mut self, spans: &[Span], values: &Self) -> Result<()> {
        let (shape, mut region) = (self.shape()?, Region::new());
        // Merging axes turns the write of an element, a row or a column into that of one slice.
        for axis in spans.iter().copied().zip(shape.iter().copied()) {
            match region.last_mut().and_then(|last| Some((merged(*last, axis)?, last))) {
                Some((both, last)) => *last = both,
                None => drop(region.push(axis)),
            }
        }
        let sizes = |size: fn(&(Span, usize)) -> usize| {
            Shape::new(region.iter().map(size).collect::<keepdim_shape::Integers>())
        };
        *self = self.reshaped(&sizes(|axis| axis.1)?);
        self.write_block(&region, &values.reshaped(&sizes(|axis| axis.0.len())?));
        *self = self.reshaped(&shape);
        Ok(())
    }

    /// A part that is narrow on several axes is written into a copy of the thinnest slice around it.
    fn write_block(&mut self, region: &Region, values: &Self) {
        let thinnest = region.iter().enumerate().filter(|(_, (span, size))| span.len() < *size);
        let Some((axis, &(span, _))) = thinnest.max_by_key(|(_, (span, size))| size / span.len())
        else {
            // Every axis is written whole, though perhaps backward.
            let all = region
                .iter()
                .enumerate()
                .fold(values.clone(), |x, (axis, it)| x.spanned(axis, it.0));
            // The old elements still count as reached, with a gradient of 0.
            *self =
                if self.is_tracked() { self.device().array(true).select(all, &*self) } else { all };
            return;
        };
        let (mut rest, mut slice) = (region.clone(), self.spanned(axis, span).detach());
        rest[axis] = ((0..span.len()).into(), span.len());
        if rest.iter().any(|(span, size)| span.len() < *size) {
            slice = self.spanned(axis, span);
        }
        slice.write_block(&rest, values);
        self.overwrite(p::SetSlice { axis, span }, slice);
    }

    /// Runs a public write. `plan` gives the positions on each axis, and the shape to which `values` broadcasts.
    fn update(
        &mut self,
        caller: Caller,
        values: Given<B>,
        plan: impl FnOnce(&Shape) -> Result<Indexing>,
    ) {
        if let Some(failed) = self.first_failed(values.array().as_slice()) {
            return *self = failed;
        }
        let (ty, device) = (self.known(), self.device());
        let outcome = plan(&ty.shape).and_then(|plan| {
            ty.require_dtype(values.array().map_or(ty.dtype, |values| values.known().dtype))?;
            let values = values.stretched(&device, &ty.with_shape(plan.output())).check()?;
            if plan.output().count() > 0 {
                return self.write(plan.spans(), &values);
            }
            if values.is_tracked() {
                *self += values.sum(..);
            }
            Ok(())
        });
        *self = device.finish(caller, outcome.map(|()| self.clone()));
    }

    /// NumPy's `x[indices] = values`, with the indices of [`index`](Self::index). `values` broadcasts.
    ///
    /// It writes in place if nothing else holds the array, so a loop that fills one takes linear time. Clones keep their
    /// elements, and gradients pass. If it fails, this becomes a failed array.
    ///
    /// A view holds the array too, even as a temporary. So if `values` are made from it, compute them in a statement of
    /// their own.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let mut x = Tensor::zeros([2, 3], I32);
    /// x.set((.., 1), Tensor::new([7, 8]));
    /// x.set((0, 2), 9);
    /// assert_eq!(x.to_vec::<i32>()?, [0, 7, 9, 0, 8, 0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn set(&mut self, indices: impl IntoIndices, values: impl Operand<B>) {
        self.update(Caller::of("set"), values.into(), |shape| Ok(Indexing::new(shape, indices)?));
    }

    /// As [`set`](Self::set), for the part that [`slice`](Self::slice) gives.
    #[track_caller]
    pub fn set_slice(
        &mut self,
        range: impl Into<Slice>,
        axis: impl Integer,
        values: impl Operand<B>,
    ) {
        self.update(Caller::of("set_slice"), values.into(), |shape| {
            let (axis, mut indices) = (shape.axis(axis)?, [(..).into(); MAX_RANK]);
            indices[axis] = keepdim_shape::Index::Slice(range.into());
            Ok(Indexing::new(shape, &indices[..=axis])?)
        });
    }

    /// The positions along `axis`, as `i64` of this `shape`.
    fn positions(&self, shape: &Shape, axis: usize) -> Self {
        self.device().from_fn(shape.reduced(!AxisSet::single(axis)), |k| k as i64).stretch(shape)
    }

    /// This array, with each of `values` written where its index points. The shapes are as for
    /// [`scatter_add`](Self::scatter_add). Where indices repeat, the last wins, and only it gets a gradient.
    #[track_caller]
    pub fn scatter(&self, indices: &Self, values: &Self, axis: impl Integer) -> Self {
        self.scattering(
            Caller::of("scatter"),
            indices,
            values,
            axis.saturate(),
            |indices, values, axis| {
                let (shape, picks) = (self.shape()?, indices.shape()?);
                if picks[axis] == 0 {
                    return Ok(self.clone());
                }
                let order = self.positions(&picks, axis);
                let last = Self::apply_constant(
                    p::ScatterMax { axis },
                    &[&order, &indices],
                    &Type::new(DType::I64, shape),
                );
                Ok(last.ge(0).select(values.gathered(&last.maximum(0), axis), self))
            },
        )
    }

    /// The greatest of each element and of the `values` whose index points to it. The shapes are as for
    /// [`scatter_add`](Self::scatter_add). NaN wins, and ties share the gradient evenly.
    #[track_caller]
    pub fn scatter_max(&self, indices: &Self, values: &Self, axis: impl Integer) -> Self {
        self.scattering(
            Caller::of("scatter_max"),
            indices,
            values,
            axis.saturate(),
            |indices, values, axis| {
                let (ty, device) = (self.ty()?, self.device());
                let values = device.concat(&[self, &values], axis);
                let indices = device.concat(&[self.positions(&ty.shape, axis), indices], axis);
                Ok(Self::apply(p::ScatterMax { axis }, &[&values, &indices], &ty))
            },
        )
    }
}
