//! Scaled dot-product attention in tiles, so that the scores of all pairs never exist at once.
//!
//! It is the method of FlashAttention (Dao and others, 2022). A block of keys and values is packed once, and
//! every query passes it. `forward` keeps a running maximum and sum for each query, and rescales what it has
//! so far when the maximum rises. From the final two, `backward` computes each tile's weights again.

mod backward;
mod forward;

use crate::matmul::Matrix;
use crate::packed::PANEL;
use crate::simd::dispatch;
use crate::view::step;
use crate::{Error, Float, Result, View};
use core::ops::Range;
use keepdim_shape::{AxisSet, Need, Shape};

/// The most keys in a tile.
const KEYS: usize = 256;
/// From one row of a tile to the next. The extra line keeps a column off the same sets of the cache.
const PITCH: usize = KEYS + PANEL;

/// The operands of attention. All have the same batch axes, and some elements.
#[derive(Clone, Copy)]
pub struct Attention<'a, T> {
    /// `[..., n, d]`.
    pub query: View<'a, T>,
    /// `[..., m, d]`.
    pub key: View<'a, T>,
    /// `[..., m, e]`.
    pub value: View<'a, T>,
    /// What the queries are multiplied by.
    pub scale: T,
    /// `[..., n, m]`. Where it is 0, the score becomes `fill`.
    pub allowed: Option<View<'a, u8>>,
    /// The score of a key that is not allowed.
    pub fill: T,
    /// `[..., n, m]`. It is then added to the scores.
    pub bias: Option<View<'a, T>>,
    /// Query `i` sees only the keys up to `i` plus this.
    pub reach: Option<usize>,
}

/// The number of scratch elements that attention and its adjoint need, for queries and values of these shapes.
pub fn attention_scratch(query: &Shape, value: &Shape) -> usize {
    let (&[.., queries, depth], &[.., width]) = (query.sizes(), value.sizes()) else { return 0 };
    let sizes = Sizes { queries, keys: KEYS, depth, width };
    let total = |lengths: &[usize]| {
        lengths.iter().fold(0, |sum: usize, len| sum.saturating_add(*len).saturating_add(PANEL))
    };
    total(&forward::scratch(sizes)).max(total(&backward::scratch(sizes)))
}

/// Cuts `scratch` into parts of these `lengths`, each of which starts on a cache line if the first does.
fn share_out<T, const N: usize>(
    mut scratch: &mut [T],
    lengths: [usize; N],
) -> Result<[&mut [T]; N]> {
    let parts = lengths.map(|len| scratch.split_off_mut(..len.checked_next_multiple_of(PANEL)?));
    if parts.iter().any(Option::is_none) {
        return Err(Error::argument("attention has too little scratch"));
    }
    Ok(parts.map(Option::unwrap_or_default))
}

#[derive(Clone, Copy)]
struct Sizes {
    queries: usize,
    keys: usize,
    /// The elements of a query or a key, and those of a value.
    depth: usize,
    width: usize,
}

impl Sizes {
    /// The elements of `rows` rows that are as long as a key, and as a value, in whole panels.
    fn packed(&self, rows: usize) -> [usize; 2] {
        [self.depth, self.width].map(|len| len.saturating_add(PANEL).saturating_mul(rows))
    }
}

/// One matrix of each operand.
struct Head<'a, T> {
    all: &'a Attention<'a, T>,
    query: Matrix<'a, T>,
    key: Matrix<'a, T>,
    value: Matrix<'a, T>,
    allowed: Option<Matrix<'a, u8>>,
    bias: Option<Matrix<'a, T>>,
}

impl<'a, T: Float> Attention<'a, T> {
    /// The sizes of a head, and the number of heads.
    fn check(&self) -> Result<(Sizes, usize)> {
        let shape = self.query.shape();
        shape.require_rank(Need::AtLeast(2))?;
        let (queries, depth) = (shape.size(-2)?, shape.size(-1)?);
        let (keys, width) = (self.value.shape().size(-2)?, self.value.shape().size(-1)?);
        self.require(self.key.shape(), [keys, depth])?;
        self.require(self.value.shape(), [keys, width])?;
        let masks = [self.allowed.as_ref().map(View::shape), self.bias.as_ref().map(View::shape)];
        masks.into_iter().flatten().try_for_each(|mask| self.require(mask, [queries, keys]))?;
        if shape.count() == 0 || self.value.shape().count() == 0 {
            return Err(Error::argument("attention in tiles needs some elements"));
        }
        Ok((Sizes { queries, keys, depth, width }, shape.count() / (queries * depth)))
    }

    /// Checks that `shape` is the batch axes, and then `sizes`.
    fn require(&self, shape: &Shape, sizes: [usize; 2]) -> Result {
        let batch = &self.query.shape()[..self.query.shape().rank() - 2];
        match shape.split_last_chunk() == Some((batch, &sizes)) {
            true => Ok(()),
            false => Err(Error::argument("the operands of attention do not fit each other")),
        }
    }

    fn head(&'a self, number: usize) -> Head<'a, T> {
        Head {
            all: self,
            query: nth_matrix(&self.query, number),
            key: nth_matrix(&self.key, number),
            value: nth_matrix(&self.value, number),
            allowed: self.allowed.as_ref().map(|view| nth_matrix(view, number)),
            bias: self.bias.as_ref().map(|view| nth_matrix(view, number)),
        }
    }
}

fn nth_matrix<'a, T>(view: &View<'a, T>, number: usize) -> Matrix<'a, T> {
    let batch = view.layout.select(AxisSet::all(view.shape().rank() - 2));
    Matrix::last_of(view, batch.and_then(|batch| batch.nth_offset(number)).unwrap_or(0))
}

/// Some `rows` of `matrix`.
fn rows_of<'a, T>(matrix: &Matrix<'a, T>, rows: &Range<usize>) -> Matrix<'a, T> {
    matrix.part([rows.start, 0], [rows.len(), usize::MAX])
}

/// Writes `matrix` times `factor` to `out`, densely.
#[inline(never)]
fn scaled<'a, T: Float>(matrix: Matrix<'_, T>, factor: T, out: &'a mut [T]) -> Matrix<'a, T> {
    let [rows, columns] = matrix.sizes;
    dispatch!(narrow if true, for (row, out) in out.chunks_exact_mut(columns).take(rows).enumerate() {
        for_each_in_row(&matrix, [row, 0], out, #[inline(always)] |out, x| *out = x * factor);
    });
    Matrix::dense(out, [rows, columns])
}

/// Gives `f` each of `out`, beside the elements of `matrix` from this row and column on.
#[inline(always)]
fn for_each_in_row<T, U: Copy>(
    matrix: &Matrix<'_, U>,
    [row, column]: [usize; 2],
    out: &mut [T],
    f: impl Fn(&mut T, U),
) {
    let start = matrix.position(row, column);
    match matrix.strides[1] {
        1 => out.iter_mut().zip(&matrix.data[start..]).for_each(|(out, &x)| f(out, x)),
        stride => (0..).zip(out).for_each(|(k, out)| f(out, matrix.data[step(start, k, stride)])),
    }
}

impl<T: Float> Head<'_, T> {
    /// How many of `keys` the query before `end` sees, if there is no mask.
    fn visible(&self, end: usize, keys: &Range<usize>) -> usize {
        let last = self.all.reach.map_or(keys.end, |reach| end.saturating_add(reach));
        last.clamp(keys.start, keys.end) - keys.start
    }

    /// Applies the masks to a tile of scores. It fills each row's last panel with −∞.
    #[inline(never)]
    fn mask(&self, queries: &Range<usize>, keys: &Range<usize>, tile: &mut [T]) {
        self.fill_hidden(queries, keys, self.all.fill, tile);
        dispatch!(narrow if true, for (query, row) in queries.clone().zip(tile.chunks_exact_mut(PITCH)) {
            let (seen, hidden) = row[..keys.len().next_multiple_of(PANEL)].split_at_mut(self.visible(query + 1, keys));
            hidden.fill(T::LOWEST);
            if let Some(bias) = &self.bias {
                for_each_in_row(bias, [query, keys.start], seen, #[inline(always)] |score, x| *score = *score + x);
            }
        });
    }

    /// Writes `fill` in a tile wherever a key is not allowed.
    #[inline(never)]
    fn fill_hidden(&self, queries: &Range<usize>, keys: &Range<usize>, fill: T, tile: &mut [T]) {
        let Some(allowed) = &self.allowed else { return };
        dispatch!(narrow if true, for (query, row) in queries.clone().zip(tile.chunks_exact_mut(PITCH)) {
            for_each_in_row(allowed, [query, keys.start], &mut row[..keys.len()], #[inline(always)] |out, is_allowed| {
                *out = if is_allowed == 0 { fill } else { *out };
            });
        });
    }
}
