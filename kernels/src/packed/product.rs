//! Products whose right operand is packed.
//!
//! The terms are cut into blocks, and each block's columns into panels. A panel stays in the first-level
//! cache while a block of rows passes it, and the next panel is prefetched meanwhile. The panels lie in the
//! order of their use, so weights that come from memory are one stream.

use super::Epilogue;
use super::tile::{Block, HEIGHT, Strips};
use crate::matmul::{Matrix, pack};
use crate::simd::{Isa, Lanes, dispatch};
use crate::{Float, View};
use core::ops::Range;

/// The columns in a panel. It is the same for every instruction set, so packed weights suit them all.
pub const PANEL: usize = 16;
/// The most terms in a block. A panel of `f32` then takes 24 KiB.
const BLOCK_DEPTH: usize = 384;
/// The most rows in a block, and the most bytes of them, which stay in the second-level cache.
const BLOCK_ROWS: usize = 198;
const BLOCK_BYTES: usize = 208 << 10;
/// Weights of up to so many bytes stay in the cache. They need no prefetching, and no tall blocks.
const CACHED_BYTES: usize = 64 << 10;

/// A packed matrix.
#[derive(Clone, Copy)]
pub struct Panels<'a, T> {
    data: &'a [T],
    depth: usize,
    columns: usize,
    /// The distance between the rows of a matrix that was not packed after all.
    pitch: Option<usize>,
}

impl<'a, T: Float> Panels<'a, T> {
    /// The number of elements that a matrix of these rows and columns packs into.
    pub fn packed_len([depth, columns]: [usize; 2]) -> usize {
        depth * columns.next_multiple_of(PANEL)
    }

    /// A matrix of these rows and columns, which was packed into `data`.
    pub fn new(data: &'a [T], [depth, columns]: [usize; 2]) -> Self {
        Self { data: &data[..Self::packed_len([depth, columns])], depth, columns, pitch: None }
    }

    /// A plain matrix that is in the cache, and so needs no packing. Its rows are `pitch` apart, and end in whole panels.
    pub(crate) fn lying(data: &'a [T], [depth, columns]: [usize; 2], pitch: usize) -> Self {
        Self { data, depth, columns, pitch: Some(pitch) }
    }

    /// Packs `matrix`, which has two axes and some elements, into `out`.
    pub fn pack(matrix: View<'_, T>, out: &'a mut [T]) -> Self {
        Self::pack_matrix(Matrix::last_of(&matrix, matrix.layout.offset()), out)
    }

    pub(crate) fn pack_matrix(matrix: Matrix<'_, T>, out: &'a mut [T]) -> Self {
        let ([depth, columns], mut rest) = (matrix.sizes, &mut *out);
        for terms in blocks(depth) {
            for column in (0..columns).step_by(PANEL) {
                let panel;
                (panel, rest) = rest.split_at_mut(terms.len() * PANEL);
                pack(matrix.part([terms.start, column], [terms.len(), PANEL]), panel, Some(PANEL));
            }
        }
        Self::new(out, [depth, columns])
    }
}

/// For a matrix of these rows and columns: where a row of the panel that starts at a column is packed.
pub(super) fn panel_row([depth, columns]: [usize; 2]) -> impl Fn(usize, usize) -> usize {
    let (each, width) =
        (blocks(depth).next().map_or(1, |terms| terms.len()), columns.next_multiple_of(PANEL));
    move |row, column| {
        let first = if row < each { 0 } else { row - row % each };
        first * width + column * each.min(depth - first) + (row - first) * PANEL
    }
}

/// The terms of each block.
fn blocks(depth: usize) -> impl Iterator<Item = Range<usize>> {
    cut(0..depth, BLOCK_DEPTH, 4)
}

/// `all` in about equal parts of up to `most`, in whole `unit`s.
pub(crate) fn cut(
    all: Range<usize>,
    most: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let step = match all.len() {
        len if len <= most => most,
        len => len.div_ceil(len.div_ceil(most / unit * unit)).next_multiple_of(unit),
    };
    let part = move |start: usize| (start < all.end).then(|| start..all.end.min(start + step));
    core::iter::successors(part(all.start), move |last| part(last.end))
}

/// One loop over some elements.
#[derive(Clone, Copy)]
pub struct Steps {
    /// How many times it runs.
    pub count: usize,
    /// The distance between its elements.
    pub stride: usize,
}

impl Steps {
    /// A loop that runs once.
    pub const ONE: Self = Self { count: 1, stride: 0 };
}

/// The left operand of a product, which is read where it lies. Its rows, and the terms of each, are given
/// by three nested loops. So they can be the windows of padded images, with no im2col.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    /// The elements, from the first term of the first row on.
    pub data: &'a [T],
    /// The loops over the rows, from the outermost.
    pub rows: [Steps; 3],
    /// The loops over the terms of a row.
    pub terms: [Steps; 3],
}

impl<'a, T> Rows<'a, T> {
    /// A plain matrix.
    pub fn matrix(data: &'a [T], [rows, depth]: [usize; 2], [down, across]: [usize; 2]) -> Self {
        let only = |count, stride| [Steps::ONE, Steps::ONE, Steps { count, stride }];
        Self { data, rows: only(rows, down), terms: only(depth, across) }
    }
}

/// Where a product goes.
pub struct Target<'a, T> {
    /// The columns that are wanted. They start at a multiple of [`PANEL`].
    pub columns: Range<usize>,
    /// Their results, from the first of them on.
    pub out: &'a mut [T],
    /// The distance between the rows of `out`.
    pub stride: usize,
    /// Whether the product is added to what is there.
    pub accumulates: bool,
    /// Its columns count from the first that is wanted.
    pub epilogue: Option<Epilogue<'a, T>>,
}

impl<'a, T> Target<'a, T> {
    /// For the first `columns` of a product, with no epilogue.
    pub fn plain(out: &'a mut [T], columns: usize, stride: usize, accumulates: bool) -> Self {
        Self { columns: 0..columns, out, stride, accumulates, epilogue: None }
    }
}

/// Multiplies `a`, which has some terms, by as many rows of `b`.
pub fn multiply<T: Float>(a: &Rows<'_, T>, b: Panels<'_, T>, target: &mut Target<'_, T>) {
    dispatch!(isa => {
        let (lanes, vectors) = shape_of_tiles::<T, _>(isa);
        by_blocks(a, b, target, [lanes, vectors], &|strips| strips.run(isa));
    });
}

/// The lanes in a vector, and the vectors in a row of the widest tile.
#[inline(always)]
fn shape_of_tiles<T: Float, I: Isa>(_: I) -> (usize, usize) {
    (T::Floats::<I>::LEN, I::REGISTERS / 8)
}

#[inline(never)]
fn by_blocks<T: Float>(
    a: &Rows<'_, T>,
    b: Panels<'_, T>,
    target: &mut Target<'_, T>,
    [lanes, widest]: [usize; 2],
    run: &dyn Fn(&mut Strips<'_, T>),
) {
    let [rows, depth] =
        [a.rows, a.terms].map(|loops| loops.iter().map(|it| it.count).product::<usize>());
    let Range { start: first_column, end: last_column } = target.columns;
    assert!(depth <= b.depth && last_column <= b.columns && first_column % PANEL == 0);
    let is_cached = depth * target.columns.len() * size_of::<T>() <= CACHED_BYTES;
    let most_rows = match is_cached {
        true => 16 * HEIGHT,
        false => (BLOCK_BYTES / size_of::<T>() / depth.min(BLOCK_DEPTH)).min(BLOCK_ROWS),
    };
    let (mut starts, mut place) = ([0; BLOCK_ROWS], [0; 3]);
    for rows in cut(0..rows, most_rows, HEIGHT) {
        let starts = &mut starts[..rows.len()];
        for start in &mut *starts {
            *start = (0..3).map(|axis| place[axis] * a.rows[axis].stride).sum();
            place = match place {
                [i, j, k] if k + 1 < a.rows[2].count => [i, j, k + 1],
                [i, j, _] if j + 1 < a.rows[1].count => [i, j + 1, 0],
                [i, ..] => [i + 1, 0, 0],
            };
        }
        // A tile prefetches once in four terms. Together they ask for as much as they read.
        let pace = (4 * lanes * widest * size_of::<T>()).div_ceil(rows.len().div_ceil(HEIGHT));
        for terms in blocks(b.depth).take_while(|terms| terms.start < depth) {
            let block = Block::new(a, starts, terms.start..terms.end.min(depth));
            let (start, pitch, panel_len) = match b.pitch {
                Some(pitch) => (terms.start * pitch, pitch, PANEL),
                None => {
                    (Panels::<T>::packed_len([terms.start, b.columns]), PANEL, PANEL * terms.len())
                }
            };
            let epilogue = target.epilogue.as_ref().filter(|_| terms.end >= depth);
            let mut column = first_column;
            while column < last_column {
                let vectors = match (last_column - column) / lanes {
                    // One row has too few sums to keep the processor busy, unless it is wider.
                    8.. if rows.len() == 1 && lanes > 1 => 8,
                    whole if whole >= widest => widest,
                    whole => whole.clamp(1, 2),
                };
                let (own, columns) =
                    (column - first_column, (vectors * lanes).min(last_column - column));
                run(&mut Strips {
                    a: &block,
                    b: &b.data[start + column / PANEL * panel_len + column % PANEL..],
                    pitch,
                    panel_len,
                    columns,
                    out: &mut target.out[rows.start * target.stride + own..],
                    out_stride: target.stride,
                    accumulates: target.accumulates || terms.start > 0,
                    epilogue: epilogue.map(|it| it.starting_at(rows.start, own)),
                    pace: if b.pitch.is_some() || is_cached && rows.start > 0 { 0 } else { pace },
                });
                column += columns;
            }
        }
    }
}
