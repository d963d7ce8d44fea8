//! Cuts a product into register tiles.
//!
//! A block of `b` is packed into panels that stay in the L2 cache. A strip of a few rows of `a`, read
//! where they lie unless they are transposed, sweeps over the panels. Blocks are deep rather than wide,
//! so that `a` is read in long runs and the result is seldom read again.

use super::pack::pack;
use super::tile::{Bounded, DEPTH, Tile};
use super::{Matrix, Product};
use crate::lookahead::Lookahead;
use crate::number::Number;
use crate::simd::cache::{LINE, has_small_l2, leads_runs};
use crate::simd::{Isa, Lanes};
use crate::view::step;
use core::ops::Range;

/// The most terms in one block.
const BLOCK_DEPTH: usize = 4 * DEPTH;
/// The most bytes in one block.
const BLOCK_BYTES: usize = 512 << 10;
/// The most rows in a tile.
const HEIGHT: usize = 6;
/// The most columns in a panel, at any level.
const WIDEST: usize = 64;
/// With less scratch than this, panels go on the stack.
const SMALL: usize = 64 * WIDEST;

pub(crate) fn scratch_for(depth: usize, columns: usize) -> usize {
    let whole = depth.saturating_mul(columns.clamp(1, BLOCK_BYTES).next_multiple_of(WIDEST));
    // Panels start on a cache line.
    if crate::ROOMY && whole > SMALL { whole.min(BLOCK_BYTES / 4) + LINE } else { 0 }
}

#[repr(align(64))]
struct Aligned<T>([T; SMALL]);

/// What to ask for meanwhile.
pub(super) struct Foresight<'a> {
    pub queue: &'a mut Lookahead,
    /// The distance from this `b` to that of the next product, or 0.
    pub next_b: isize,
}

/// What depends on the instruction set.
struct Tiles<'a, T> {
    /// The columns in a vector, and in a panel. Both are powers of 2.
    lanes: usize,
    width: usize,
    run: &'a dyn Fn(&mut Tile<'_, T>),
}

#[inline(always)]
pub(super) fn multiply<T: Number, I: Isa>(
    isa: I,
    product: &mut Product<'_, T>,
    scratch: &mut [T],
    foresight: Option<&mut Foresight<'_>>,
) {
    let lanes = T::Vector::<I>::LEN;
    // Six rows of four vectors, or of two, leave just enough registers for the operands.
    let tiles = Tiles { lanes, width: lanes * I::REGISTERS / 8, run: &|tile| tile.run(isa) };
    by_blocks(&tiles, product, scratch, foresight);
}

#[inline(never)]
fn by_blocks<T: Number>(
    tiles @ &Tiles { lanes, width, .. }: &Tiles<'_, T>,
    product: &mut Product<'_, T>,
    scratch: &mut [T],
    mut foresight: Option<&mut Foresight<'_>>,
) {
    let Product { a, b, .. } = *product;
    let ([rows, depth], columns) = (a.sizes, b.sizes[1]);
    // Packing pays when `b` is read often, and its rows are far enough apart to crowd the cache.
    let row_bytes = b.strides[0].unsigned_abs().saturating_mul(size_of::<T>());
    let is_direct = b.strides[1] == 1 && (rows <= 12 || row_bytes <= 512);

    let (mut stack, mut gathered) = (None, None);
    let spare = scratch.len().saturating_sub(LINE);
    let scratch = if spare > SMALL {
        let skipped = scratch.as_ptr().align_offset(LINE).min(LINE);
        &mut scratch[skipped..][..spare]
    } else if is_direct && pad(b, lanes).is_in_bounds() {
        &mut []
    } else {
        &mut stack.insert(Aligned([T::NOUGHT; SMALL])).0[..]
    };
    let block_bytes = if has_small_l2() { BLOCK_BYTES / 2 } else { BLOCK_BYTES };
    let room = spare.clamp(SMALL, block_bytes / size_of::<T>());
    // A `b` that few rows read, or a transposed `a`, must be crossed before its lines leave the cache.
    let deepest = if a.strides[1] == 1 && rows > 12 { BLOCK_DEPTH } else { DEPTH };
    let block_depth = even(depth, deepest.min(room / WIDEST), DEPTH);
    let block_columns =
        even(columns, (room as u32 / block_depth as u32) as usize & !(width - 1), width);
    // With one block, a dense `a` and the result are each a plain run of memory.
    let is_one_run = [block_depth, block_columns] == b.sizes && a.strides == [depth as isize, 1];
    // In a small cache, what comes early would push out the block.
    if is_one_run && !leads_runs() || has_small_l2() {
        foresight = None;
    }

    for column in starts(0..columns, block_columns) {
        for first in starts(0..depth, block_depth) {
            let b = b.part([first, column], [block_depth, block_columns]);
            let [terms, columns] = b.sizes;
            let direct = match is_direct {
                false => 0,
                true if pad(b, lanes).is_in_bounds() => columns,
                true => (columns - 1) & !(width - 1),
            };
            for start in starts(direct..columns, width) {
                pack(b.part([0, start], [terms, width]), &mut scratch[start * terms..], None);
            }
            let next_b = foresight.as_ref().map_or(0, |foresight| foresight.next_b);
            let deeper = |stride: isize| stride.wrapping_mul(terms as isize);
            let next = match a.strides[1] {
                _ if first + terms == depth => [0, next_b],
                1 => [0, deeper(b.strides[0])],
                stride => [deeper(stride), deeper(b.strides[0])],
            };
            let mut block = Block {
                product: Product {
                    a: a.part([0, first], [rows, terms]),
                    b,
                    out: &mut product.out[column..],
                    out_stride: product.out_stride,
                    accumulates: product.accumulates || first > 0,
                },
                direct,
                panels: scratch,
                next,
            };
            block.run(tiles, &mut gathered, foresight.as_deref_mut());
        }
    }
}

/// `b` with whole vectors of `lanes` in each row. What they reach past its end is never stored.
#[inline(always)]
fn pad<T>(b: Matrix<'_, T>, lanes: usize) -> Matrix<'_, T> {
    Matrix { sizes: [b.sizes[0], (b.sizes[1] + lanes - 1) & !(lanes - 1)], ..b }
}

/// `step_by` without its division, which a small product would notice.
#[inline(always)]
fn starts(mut range: Range<usize>, step: usize) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let next = range.start.wrapping_add(step);
        (!range.is_empty()).then(|| core::mem::replace(&mut range.start, next))
    })
}

/// The step that cuts `size` into equal parts of up to `most`, in whole `unit`s if one fits.
fn even(size: usize, most: usize, unit: usize) -> usize {
    if size <= most || most < unit {
        return size.min(most);
    }
    size.div_ceil(size.div_ceil(most / unit * unit)).next_multiple_of(unit)
}

/// The part of a product that one block of `b` makes.
struct Block<'a, T> {
    product: Product<'a, T>,
    /// The columns of `b` that are read where they lie. The rest are in `panels`.
    direct: usize,
    panels: &'a [T],
    /// From `a` and from `b` to those of the next block, or 0 where that is not to be asked for.
    next: [isize; 2],
}

impl<T: Number> Block<'_, T> {
    #[inline(never)]
    fn run(
        &mut self,
        &Tiles { lanes, width, run }: &Tiles<'_, T>,
        gathered: &mut Option<[[T; HEIGHT]; DEPTH]>,
        mut foresight: Option<&mut Foresight<'_>>,
    ) {
        let Product { a, b, out_stride, accumulates, .. } = self.product;
        let [rows, terms] = a.sizes;
        let (whole, lying) = (
            Bounded::new(a),
            Bounded::new(if self.direct == b.sizes[1] { pad(b, lanes) } else { b }),
        );
        let gathers = a.strides[0] == 1 && terms <= DEPTH && b.sizes[1] > 2 * width;
        let mut row = 0;
        while row < rows {
            let height = match rows - row {
                // Two rows alone have too few sums to keep the processor busy.
                8 => 4,
                HEIGHT.. => HEIGHT,
                left => 1 << left.ilog2(),
            };
            if let Some(Foresight { queue, .. }) = &mut foresight {
                self.foresee(row, lanes, queue);
            }
            let strip = if gathers && height == HEIGHT {
                Bounded::new(gather(a.part([row, 0], [height, terms]), gathered))
            } else {
                whole.part([row, 0], [height, terms])
            };
            for start in starts(0..b.sizes[1], width) {
                let columns = width.min(b.sizes[1] - start);
                let panel = if start < self.direct {
                    lying.part([0, start], [terms, width])
                } else {
                    Bounded::dense(
                        &self.panels[start * terms..],
                        [terms, (columns + lanes - 1) & !(lanes - 1)],
                    )
                };
                run(&mut Tile {
                    a: strip,
                    b: panel,
                    out: &mut self.product.out[row * out_stride + start..],
                    out_stride,
                    accumulates,
                    columns,
                    ahead: foresight.as_deref_mut().map(|foresight| &mut *foresight.queue),
                });
            }
            row += height;
        }
    }

    /// Queues the strip after the one at `row`, and a share of the next block. Past the last row lies the
    /// next product of a dense batch.
    #[inline(never)]
    fn foresee(&self, row: usize, lanes: usize, queue: &mut Lookahead) {
        let Product { a, b, ref out, out_stride, .. } = self.product;
        let ([rows, terms], columns) = (a.sizes, b.sizes[1]);
        queue.clear();
        let mut push = |data: &[T], start: usize, len: usize| {
            queue.push_addresses(data.as_ptr().wrapping_add(start).addr(), len * size_of::<T>());
        };
        // The processor's own prefetcher goes on from the start of a long row.
        for row in row + HEIGHT..row + 2 * HEIGHT {
            if a.strides[1] == 1 {
                push(a.data, a.position(row, 0), terms.min(512 / size_of::<T>()));
            }
            push(out, row.wrapping_mul(out_stride), columns.min(2048 / size_of::<T>()));
        }
        // What goes by columns is wanted all at once, so it comes a whole block ahead.
        for (next, distance) in [a, b].into_iter().zip(self.next) {
            let next = if next.strides[1] == 1 { next } else { next.transposed() };
            let [lines, len] = next.sizes;
            if distance != 0
                && next.strides[1] == 1
                && lines * len <= BLOCK_BYTES / 2 / size_of::<T>()
            {
                let share = lines.div_ceil((rows / HEIGHT).max(1));
                for line in (row / HEIGHT * share..lines).take(share) {
                    push(next.data, step(next.position(line, 0), 1, distance), len);
                }
            }
        }
        queue.spread(terms * columns.div_ceil(lanes));
    }
}

/// A copy of some transposed rows. In place they would take a cache line, and often a page, for each term.
#[inline(never)]
fn gather<'a, T: Number>(
    a: Matrix<'_, T>,
    room: &'a mut Option<[[T; HEIGHT]; DEPTH]>,
) -> Matrix<'a, T> {
    let room = match room {
        Some(room) => room,
        None => room.insert([[T::NOUGHT; HEIGHT]; DEPTH]),
    };
    for (term, out) in room.iter_mut().take(a.sizes[1]).enumerate() {
        out.copy_from_slice(&a.data[a.position(0, term)..][..HEIGHT]);
    }
    Matrix::dense(room.as_flattened(), [a.sizes[1], HEIGHT]).transposed()
}
