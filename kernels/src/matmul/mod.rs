//! Batched matrix products.

#[cfg(feature = "alloc")]
mod allocating;
#[forbid(unsafe_code)]
mod blocked;
#[forbid(unsafe_code)]
mod dots;
#[forbid(unsafe_code)]
mod long;
#[forbid(unsafe_code)]
mod pack;
#[forbid(unsafe_code)]
mod thin;
mod tile;
#[forbid(unsafe_code)]
mod tiny;

use crate::lookahead::Lookahead;
use crate::odometer::{Odometer, stride_from_end};
use crate::simd::dispatch;
use crate::view::step;
use crate::{Error, Number, ROOMY, Result, View};
#[cfg(feature = "alloc")]
pub(crate) use allocating::Gemm;
#[cfg(feature = "alloc")]
pub use allocating::matmul_allocating;
use blocked::Foresight;
pub(crate) use blocked::scratch_for;
use keepdim_shape::{AxisSet, Matmul, Shape};
pub(crate) use {pack::pack, tile::opaque};

/// Operands and a result of up to so many bytes may be in the L2 cache, where asking for them only costs.
const CACHED_BYTES: usize = 1 << 20;

/// NumPy's `matmul`: batch axes broadcast, and an operand of rank 1 is a vector.
///
/// `scratch` may have any length, even 0. Large products are fastest with [`matmul_scratch`]
/// elements. Its length sets how sums are grouped, and so can change their last bits. On a host, their
/// error stops growing beyond 65,536 terms.
///
/// ```
/// # use keepdim_kernels::{View, matmul};
/// let (a, b) = (View::new(&[1, 2, 3, 4], [2, 2])?, View::new(&[10, 1], [2])?);
/// let mut out = [0; 2];
/// matmul(a, b, &mut out, &mut [])?;
/// assert_eq!(out, [12, 34]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn matmul<T: Number>(
    a: View<'_, T>,
    b: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    if const { ROOMY && T::IS_FLOAT }
        && let Some(outcome) = tiny::multiply(&a, &b, out)
    {
        return outcome;
    }
    if ROOMY {
        let touched = a.shape().count().saturating_add(b.shape().count()).saturating_add(out.len());
        let mut queue = None;
        if touched > CACHED_BYTES / size_of::<T>() {
            queue = Some(Lookahead::default());
        }
        return for_each_product(&a, &b, out, |product, next_b| match &mut queue {
            Some(queue) => product.run_cold(scratch, queue, next_b),
            None => product.run(scratch),
        });
    }
    with_product(a.shape(), b.shape(), out, |product, depth, out| {
        // Without the summed axis, each operand broadcasts to the product.
        let back = usize::from(b.shape().rank() > 1);
        let mut row = Factors { data: a.data, at: 0, stride: stride_from_end(&a.layout, 0) };
        let mut column = Factors { data: b.data, at: 0, stride: stride_from_end(&b.layout, back) };
        let rows = &a.layout.first(a.shape().rank() - 1);
        let columns = &b.layout.first(b.shape().rank() - 1 - back);
        Odometer::new(product, AxisSet::ALL, &[rows, columns, columns]).fill(out, |at, out| {
            [row.at, column.at, _] = at;
            *out = dot(T::NOUGHT, &row, &column, depth);
        });
    })
}

/// The number of scratch elements with which [`matmul`] is fastest for operands of these shapes.
/// It is never above 1 MiB of `f32`.
pub fn matmul_scratch(a: &Shape, b: &Shape) -> usize {
    scratch_for(a.last().copied().unwrap_or(0), if b.rank() > 1 { b[b.rank() - 1] } else { 1 })
}

/// Checks the arguments, and gives `f` the shape of the product and the size of the summed axis.
#[inline(always)]
fn with_product<T>(
    a: &Shape,
    b: &Shape,
    out: &mut [T],
    f: impl FnOnce(&Shape, usize, &mut [T]),
) -> Result {
    let depth = a.last().copied().unwrap_or(0);
    let product = Matmul::product_of(a, b);
    let product = product.as_ref().map_err(|&error| error)?;
    Error::check_length(product.count(), out.len())?;
    // Each operand must still have a shape once its batch axes stretch. In a small product each does.
    let is_small = !out.is_empty() && (out.len() | depth) < 1 << 15;
    for axis in if is_small { 0 } else { -2 }..0 {
        product.with_size(axis, depth).as_ref().map_err(|&error| error)?;
    }
    f(product, depth, out);
    Ok(())
}

/// `f` gets each product of the batch, and the usual distance from its `b` to the next.
#[inline(always)]
fn for_each_product<T: Number>(
    a: &View<'_, T>,
    b: &View<'_, T>,
    out: &mut [T],
    mut f: impl FnMut(Product<'_, T>, isize),
) -> Result {
    with_product(a.shape(), b.shape(), out, |product, depth, out| {
        let [ref batch @ .., rows, columns] = *product.sizes() else { return };
        if depth == 0 || out.is_empty() {
            return out.fill(T::NOUGHT);
        }
        let layouts = &[&a.layout, &b.layout, &b.layout];
        let mut walk = Odometer::new(product, AxisSet::all(batch.len()), layouts);
        let strides = |layout| [stride_from_end(layout, 1), stride_from_end(layout, 0)];
        let (left, mut right) = (strides(&a.layout), strides(&b.layout));
        if b.shape().rank() == 1 {
            right = [right[1], 0];
        }
        for out in out.chunks_mut(rows * columns) {
            let [i, j, _] = walk.at;
            let a = Matrix { data: a.data, offset: i, sizes: [rows, depth], strides: left };
            let b = Matrix { data: b.data, offset: j, sizes: [depth, columns], strides: right };
            f(
                Product { a, b, out, out_stride: columns, accumulates: false },
                walk.row().strides[1],
            );
            walk.next_element();
        }
    })
}

/// A strided matrix with at least one element.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T> {
    pub data: &'a [T],
    pub offset: usize,
    /// Rows and columns.
    pub sizes: [usize; 2],
    pub strides: [isize; 2],
}

impl<'a, T> Matrix<'a, T> {
    pub fn dense(data: &'a [T], sizes: [usize; 2]) -> Self {
        Self { data, offset: 0, sizes, strides: [sizes[1] as isize, 1] }
    }

    /// The last two axes of `view`, from the element at `offset` on.
    pub fn last_of(view: &View<'a, T>, offset: usize) -> Self {
        let sizes = view.shape().last_chunk().copied().unwrap_or_default();
        let strides = view.layout.strides().last_chunk().copied().unwrap_or_default();
        Self { data: view.data, offset, sizes, strides }
    }

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.sizes, self.strides);
        Self { sizes: [columns, rows], strides: [across, down], ..self }
    }

    #[inline(always)]
    pub fn position(&self, row: usize, column: usize) -> usize {
        step(step(self.offset, row, self.strides[0]), column, self.strides[1])
    }

    /// The part of at most `sizes` that starts at this row and column.
    #[inline(always)]
    pub fn part(&self, [row, column]: [usize; 2], sizes: [usize; 2]) -> Self {
        let sizes = [sizes[0].min(self.sizes[0] - row), sizes[1].min(self.sizes[1] - column)];
        Self { data: self.data, offset: self.position(row, column), sizes, strides: self.strides }
    }

    /// Whether every element is inside `data`: the positions are linear, so the corners decide.
    #[inline(always)]
    fn is_in_bounds(&self) -> bool {
        let [down, across] =
            [0, 1].map(|axis| (self.sizes[axis] as i128 - 1) * self.strides[axis] as i128);
        let offset = self.offset as i128;
        self.sizes[0].min(self.sizes[1]) > 0
            && offset + down.min(0) + across.min(0) >= 0
            && offset + down.max(0) + across.max(0) < self.data.len() as i128
    }
}

/// `out = a b`, or `out += a b`, where the rows of `out` are `out_stride` apart.
pub(crate) struct Product<'a, T> {
    pub a: Matrix<'a, T>,
    pub b: Matrix<'a, T>,
    pub out: &'a mut [T],
    pub out_stride: usize,
    pub accumulates: bool,
}

impl<T: Number> Product<'_, T> {
    pub fn run(self, scratch: &mut [T]) {
        self.run_with(scratch, None);
    }

    /// As [`run`](Self::run), for operands that are not in the cache. `next_b` is the distance from
    /// this `b` to that of the next product, or 0.
    pub fn run_cold(self, scratch: &mut [T], queue: &mut Lookahead, next_b: isize) {
        // The processor keeps up with a batch of small ones by itself.
        let is_small = self.a.sizes[0].max(self.a.sizes[1]).max(self.b.sizes[1]) <= 32;
        self.run_with(scratch, (!is_small).then_some(Foresight { queue, next_b }));
    }

    fn run_with(mut self, scratch: &mut [T], mut foresight: Option<Foresight<'_>>) {
        if const { ROOMY && T::IS_FLOAT } {
            if self.is_long() {
                return self.run_long(scratch);
            }
            if self.b.sizes[1] == 1 && self.out_stride == 1 {
                // A column of results is also a row, and rows are what vectorise.
                (self.a, self.b) = (self.b.transposed(), self.a.transposed());
            }
            if !thin::multiply(&mut self) && !dots::multiply(&mut self) {
                dispatch!(isa => blocked::multiply(isa, &mut self, scratch, foresight.as_mut()));
            }
        } else {
            self.run_plain();
        }
    }

    /// The shortest loop, for integers and for microcontrollers.
    fn run_plain(self) {
        let Self { a, b, out, out_stride, accumulates } = self;
        for i in 0..a.sizes[0] {
            let row = Factors { data: a.data, at: a.position(i, 0), stride: a.strides[1] };
            for (j, out) in out[i * out_stride..][..b.sizes[1]].iter_mut().enumerate() {
                let column = Factors { data: b.data, at: b.position(0, j), stride: b.strides[0] };
                *out = dot(if accumulates { *out } else { T::NOUGHT }, &row, &column, a.sizes[1]);
            }
        }
    }
}

/// A row or a column.
struct Factors<'a, T> {
    data: &'a [T],
    at: usize,
    stride: isize,
}

/// `total` plus the sum of `len` products, in parts so that rounding errors stay small.
#[cfg_attr(target_os = "none", inline(never))]
fn dot<T: Number>(mut total: T, a: &Factors<'_, T>, b: &Factors<'_, T>, len: usize) -> T {
    let (mut i, mut j, mut part) = (a.at, b.at, T::NOUGHT);
    for done in 1..len + 1 {
        part = part.plus(a.data[i].times(b.data[j]));
        (i, j) = (step(i, 1, a.stride), step(j, 1, b.stride));
        if T::IS_FLOAT && done % tile::DEPTH == 0 {
            (total, part) = (total.plus(part), T::NOUGHT);
        }
    }
    total.plus(part)
}
