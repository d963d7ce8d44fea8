//! Operations that only change how elements are addressed.

use super::prelude::*;
use crate::array::Recorded;
use crate::backend::Source;
use keepdim_shape::{Broadcast, Indexing, IntoIndices, Layout, Permutation, Slice, Span, step};

const _: () = {
    let mut k = 0;
    while k < DType::ALL.len() {
        assert!(
            matches!(DType::ALL[k].bytes(), 1 | 2 | 4 | 8),
            "`place` needs an arm for a new size"
        );
        k += 1;
    }
};

/// Copies `x` to the elements of the output that `layout` picks. It moves bytes, so that it works
/// for dtypes that a back end has switched off.
pub(super) fn place(x: &Source<'_>, layout: &Layout, call: &mut Call<'_>) -> Result<(), ErrorKind> {
    call.run(|call| match x.dtype().bytes() {
        1 => kernels::copy_into(call.view_of::<u8>(Some(x)), call.output(), layout),
        2 => kernels::copy_into(call.view_of::<i16>(Some(x)), call.output(), layout),
        4 => kernels::copy_into(call.view_of::<i32>(Some(x)), call.output(), layout),
        _ => kernels::copy_into(call.view_of::<i64>(Some(x)), call.output(), layout),
    })
}

/// The positions that `line`, which has one axis, picks from a buffer of `size` elements.
pub(crate) fn span_of(line: &Layout, size: usize) -> Option<Span> {
    let (len, first) = (line.shape()[0] as isize, line.offset() as isize);
    let step = if len > 1 { line.strides()[0] } else { 1 };
    Slice::new(Some(first), Some(first + step * len).filter(|&end| end >= 0), step)
        .resolve(size)
        .ok()
}

/// Evaluates a view for a back end that wants it dense, or one that turned out to need a copy.
fn materialise(view: &Option<Layout>, call: &mut Call<'_>) -> Result<(), ErrorKind> {
    let x = call.input(0)?;
    let x = x.with_layout(view.as_ref().unwrap_or(x.layout()));
    if cfg!(target_os = "none") {
        // With no cache to block for, the one loop that reads an array serves every element size.
        ErrorKind::check_length(x.shape().count(), call.ty.shape.count())?;
        return x.download(0, call.output());
    }
    place(&x, &Layout::contiguous(*x.shape()), call)
}

/// Each row: the primitive, its layout, and its rule.
macro_rules! views {
    ($($name:ident: |$self:ident, $x:ident, $shape:ident| $view:expr, |$g:ident| $rule:expr;)*) => {$(
        impl Primitive for p::$name {
            fn view(&$self, $x: &Layout, $shape: &Shape) -> Option<Layout> {
                $view
            }

            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                materialise(&call.inputs.first().and_then(|x| self.view(x.layout(), &call.ty.shape)), call)
            }
        }

        impl Rule for p::$name {
            fn rule<B: Backend>(&$self, $g: Array<B>, _: &Saved<B>) -> Array<B> {
                $rule
            }
        }
    )*};
}

views! {
    Reshape: |self, x, shape| x.reshape(shape), |g| g.reshaped(&self.from);
    Broadcast: |self, x, shape| x.broadcast_to(shape).ok(), |g| g.summed(self.axes);
    Permute: |self, x, _shape| x.permute_by(&self.order).ok(), |g| g.permuted(self.order.inverse());
    Slice: |self, x, _shape| x.span(self.span, self.axis).ok(), |g| g.unslice(self);
    Contiguous: |self, x, _shape| x.is_contiguous().then_some(*x), |g| g;
}

impl Primitive for p::Unslice {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        call.output::<u8>().fill(0);
        place(call.input(0)?, &Layout::contiguous(call.ty.shape).span(self.span, self.axis)?, call)
    }
}

impl Rule for p::Unslice {
    fn rule<B: Backend>(&self, g: Array<B>, _: &Saved<B>) -> Array<B> {
        g.spanned(self.axis, self.span)
    }
}

/// Steps inside other operations. Like those, they pass on a failed array.
impl<B: Backend> Array<B> {
    /// Applies a primitive whose result has this array's dtype, and a shape that may be refused.
    pub(crate) fn apply_shaped(
        &self,
        primitive: impl Rule,
        inputs: &[&Self],
        shape: &keepdim_shape::Result<Shape>,
    ) -> Self {
        self.evaluate_shaped(&primitive, inputs, shape)
    }

    fn evaluate_shaped(
        &self,
        primitive: &dyn Recorded<B>,
        inputs: &[&Self],
        shape: &keepdim_shape::Result<Shape>,
    ) -> Self {
        match shape {
            Ok(shape) => {
                Self::evaluate_and_record(inputs, &self.known().with_shape(shape), primitive)
            }
            Err(error) => self.fail(*error),
        }
    }

    pub(crate) fn reshaped(&self, shape: &Shape) -> Self {
        let mut ty = self.known();
        if ty.shape == *shape {
            return self.clone();
        }
        let from = core::mem::replace(&mut ty.shape, *shape);
        Self::apply(p::Reshape { from }, &[self], &ty)
    }

    /// The one way in which an array comes to have repeated elements.
    pub(crate) fn stretch(&self, shape: &Shape) -> Self {
        let ty = self.known();
        if ty.shape == *shape {
            return self.clone();
        }
        match &Broadcast::new(&ty.shape, shape) {
            Ok(plan) => self.stretch_by(plan, &ty.with_shape(shape)),
            Err(error) => self.fail(*error),
        }
    }

    fn stretch_by(&self, plan: &Broadcast, output: &Type) -> Self {
        let (aligned, axes) = (self.reshaped(plan.aligned()), plan.stretched());
        if axes.is_empty() {
            aligned
        } else {
            Self::apply(p::Broadcast { axes }, &[&aligned], output)
        }
    }

    pub(crate) fn permuted(&self, order: Permutation) -> Self {
        if order.is_identity() {
            return self.clone();
        }
        self.apply_shaped(p::Permute { order }, &[self], &order.apply(&self.known().shape))
    }

    pub(crate) fn spanned(&self, axis: usize, span: Span) -> Self {
        let shape = self.known().shape;
        let size = shape.get(axis).copied().unwrap_or(0);
        if span == Span::from(0..size) {
            return self.clone();
        }
        self.apply_shaped(
            p::Slice { axis, span, size },
            &[self],
            &shape.with_size(axis, span.len()),
        )
    }

    pub(crate) fn unslice(&self, &p::Slice { axis, span, size }: &p::Slice) -> Self {
        self.apply_shaped(
            p::Unslice { axis, span },
            &[self],
            &self.known().shape.with_size(axis, size),
        )
    }
}

impl<B: Backend> Array<B> {
    /// The same elements under other sizes, of which one may be −1: `[2, -1]`, or `(rows, -1)`. It
    /// copies only if strides cannot do it.
    #[track_caller]
    pub fn reshape(&self, sizes: impl IntoIntegers) -> Self {
        self.op("reshape", |ty| Ok(self.reshaped(&ty.shape.reshape(sizes)?)))
    }

    /// Makes one axis of those from `first` to `last`, both included.
    #[track_caller]
    pub fn flatten(&self, first: impl Integer, last: impl Integer) -> Self {
        self.op("flatten", |ty| Ok(self.reshaped(&ty.shape.flatten(first, last)?)))
    }

    /// Drops an axis of size 1.
    #[track_caller]
    pub fn squeeze(&self, axis: impl Integer) -> Self {
        self.op("squeeze", |ty| Ok(self.reshaped(&ty.shape.squeeze(axis)?)))
    }

    /// Inserts an axis of size 1.
    #[track_caller]
    pub fn unsqueeze(&self, axis: impl Integer) -> Self {
        self.op("unsqueeze", |ty| Ok(self.reshaped(&ty.shape.unsqueeze(axis)?)))
    }

    /// Reorders the axes: axis `k` of the result is axis `order[k]`.
    #[track_caller]
    pub fn permute(&self, order: impl IntoIntegers) -> Self {
        self.op("permute", |ty| Ok(self.permuted(Permutation::new(order, &ty.shape)?)))
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, a: impl Integer, b: impl Integer) -> Self {
        self.op("transpose", |ty| Ok(self.permuted(Permutation::swap(a, b, &ty.shape)?)))
    }

    /// Reverses some axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Self {
        self.op("flip", |ty| {
            let axes = axes.into().resolve(&ty.shape)?;
            Ok(axes.iter().fold(self.clone(), |x, axis| x.slice(step(.., -1), axis)))
        })
    }

    /// Stretches to `shape` by NumPy's rule, without a copy.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl IntoIntegers) -> Self {
        self.op("broadcast_to", |_| Ok(self.stretch(&Shape::new(shape)?)))
    }

    /// Stretches to `shape`, with axis `k` as axis `axes[k]` of the result. Sizes of 1 stretch too.
    #[track_caller]
    pub fn broadcast_in_dim(&self, shape: impl IntoIntegers, axes: impl IntoIntegers) -> Self {
        self.op("broadcast_in_dim", |ty| {
            let output = ty.with_shape(&Shape::new(shape)?);
            let (order, plan) = Broadcast::in_dim(&ty.shape, &output.shape, axes)?;
            Ok(self.permuted(order).stretch_by(&plan, &output))
        })
    }

    /// Part of one axis, as Python slices it: `x.slice(1.., 0)`, `x.slice(step(.., 2), -1)`.
    #[track_caller]
    pub fn slice(&self, range: impl Into<Slice>, axis: impl Integer) -> Self {
        self.op("slice", |ty| {
            let axis = ty.shape.axis(axis)?;
            Ok(self.spanned(axis, range.into().resolve(ty.shape[axis])?))
        })
    }

    /// NumPy's basic indexing. An integer drops its axis, and a range keeps it.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::arange(0..24, 1, I32).reshape([2, 3, 4]);
    /// assert_eq!(x.index((-1, 1.., step(.., 3))).to_vec::<i32>()?, [16, 19, 20, 23]);
    /// assert_eq!(x.index((Index::Ellipsis, 0, Index::NewAxis)).shape()?, [2, 3, 1]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn index(&self, indices: impl IntoIndices) -> Self {
        self.op("index", |ty| {
            let plan = Indexing::new(&ty.shape, indices)?;
            let spans = plan.spans().iter().enumerate();
            Ok(spans
                .fold(self.clone(), |x, (axis, &span)| x.spanned(axis, span))
                .reshaped(plan.output()))
        })
    }

    /// A diagonal of the last two axes, as one axis. The main one is 0, and those above it are positive.
    #[track_caller]
    pub fn diagonal(&self, offset: isize) -> Self {
        self.op("diagonal", |ty| {
            ty.shape.require_rank(Need::AtLeast(2))?;
            let (rows, columns) = (ty.shape.size(-2)?, ty.shape.size(-1)?);
            let (down, across) =
                (offset.min(0).unsigned_abs().min(rows), offset.max(0).unsigned_abs().min(columns));
            let len = (rows - down).min(columns - across);
            Ok(self
                .flatten(-2, -1)
                .slice(step(down * columns + across.., columns + 1), -1)
                .slice(..len, -1))
        })
    }

    /// The same array, dense and row-major in memory. No operation needs this, but it can speed up
    /// repeated reads of a view.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        self.op("contiguous", |ty| Ok(Self::apply(p::Contiguous, &[self], ty)))
    }
}
