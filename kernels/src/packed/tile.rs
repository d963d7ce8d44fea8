//! The innermost loops of a packed product, whose sums stay in registers until their epilogue is done.

#![allow(unsafe_code)]

use super::spaced::{Spaced, add};
use super::{Epilogue, PANEL, Rows, Steps};
use crate::Float;
use crate::matmul::opaque;
use crate::simd::cache::{prefetch_far, prefetch_line};
use crate::simd::{FloatLanes, Isa, Lanes};
use core::ops::Range;
use core::ptr::slice_from_raw_parts;

/// The most rows in a tile.
pub(super) const HEIGHT: usize = 6;

/// Some terms of some rows, all of which are inside their slice.
pub(super) struct Block<'a, T> {
    data: &'a [T],
    starts: &'a [usize],
    loops: [Steps; 3],
    /// Where each of the loops is at the first term.
    first: [usize; 3],
    depth: usize,
}

impl<'a, T> Block<'a, T> {
    /// These `terms` of the rows of `a` that begin at `starts`.
    pub fn new(a: &Rows<'a, T>, starts: &'a [usize], terms: Range<usize>) -> Self {
        let loops @ [outer, middle, inner] = a.terms;
        let last = loops.iter().try_fold(starts.iter().copied().max().unwrap_or(0), |at, it| {
            at.checked_add(it.count.checked_sub(1)?.checked_mul(it.stride)?)
        });
        assert!(last.is_some_and(|last| last < a.data.len()));
        assert!(terms.end <= outer.count.saturating_mul(middle.count).saturating_mul(inner.count));
        let first = match terms.start {
            0 => [0; 3],
            k => [k / inner.count / middle.count, k / inner.count % middle.count, k % inner.count],
        };
        Self { data: a.data, starts, loops, first, depth: terms.len() }
    }
}

/// A block of rows times a few vectors of columns. It goes a strip of rows at a time.
pub(super) struct Strips<'a, T> {
    pub a: &'a Block<'a, T>,
    /// From the first of the columns on, which cross into the next panel only from the start of one.
    pub b: &'a [T],
    /// From one of its terms to the next, and from one of its panels to the next.
    pub pitch: usize,
    pub panel_len: usize,
    /// They fill 2, 4 or 8 vectors, or else fit in one.
    pub columns: usize,
    pub out: &'a mut [T],
    pub out_stride: usize,
    pub accumulates: bool,
    pub epilogue: Option<Epilogue<'a, T>>,
    /// The bytes between two prefetches of the panels that follow.
    pub pace: usize,
}

impl<T: Float> Strips<'_, T> {
    pub fn run<I: Isa>(&mut self, isa: I) {
        let (rows, lanes, mut row) = (self.a.starts.len(), T::Floats::<I>::LEN, 0);
        let panels = self.columns.div_ceil(PANEL);
        let mut ahead = self.b.as_ptr().wrapping_add(panels * self.panel_len).addr();
        // Each size of tile is a function of its own, which does all the strips of that height.
        macro_rules! strips {
            ($rows:literal, $vectors:literal, $count:expr) => {
                let end = row + $count * $rows;
                if row < end {
                    ahead = isa.vectorize(
                        #[inline(always)]
                        || {
                            self.strips::<I, _, $rows, $vectors>(
                                T::NOUGHT.spread_float(isa),
                                row..end,
                                ahead,
                            )
                        },
                    );
                }
                row = end;
            };
        }
        macro_rules! widest {
            ($vectors:literal) => {{
                // Five rows keep the processor as busy as six. So where they can, they leave no short strip.
                let tall = rows.div_ceil(HEIGHT);
                let sixes = rows.checked_sub(5 * tall).unwrap_or(rows / HEIGHT);
                strips!(6, $vectors, sixes);
                strips!(5, $vectors, (rows - row) / 5);
                strips!(3, $vectors, (rows - row) / 3);
                strips!(1, $vectors, (rows - row));
            }};
        }
        macro_rules! narrow {
            ($vectors:literal) => {{
                strips!(6, $vectors, rows / HEIGHT);
                strips!(1, $vectors, (rows - row));
            }};
        }
        match self.columns / lanes {
            8 if const { T::Floats::<I>::LEN > 1 } => {
                strips!(1, 8, rows);
            }
            4 if const { I::REGISTERS >= 32 } => widest!(4),
            2 if const { I::REGISTERS < 32 && T::Floats::<I>::LEN > 1 } => widest!(2),
            2 if const { I::REGISTERS >= 32 || T::Floats::<I>::LEN == 1 } => narrow!(2),
            _ => narrow!(1),
        }
        debug_assert!(row == rows && ahead != 0);
    }

    /// Computes these `rows`. It prefetches from `ahead` on, and says how far it got.
    #[inline(always)]
    fn strips<I: Isa, V: FloatLanes<Scalar = T>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        zero: V,
        rows: Range<usize>,
        mut ahead: usize,
    ) -> usize {
        let &Block { data, starts, loops: [outer, middle, inner], first, depth } = self.a;
        let Self { b, pitch, panel_len, columns, out_stride, accumulates, pace, .. } = *self;
        let place = |k: usize| k * V::LEN / PANEL * panel_len + k * V::LEN % PANEL;
        assert!(depth > 0 && (PANEL..=b.len() + PANEL).contains(&panel_len));
        assert!(
            (depth - 1).saturating_mul(pitch).saturating_add(place(VECTORS - 1) + V::LEN)
                <= b.len()
        );
        let mut epilogue = None;
        if let Some(it) = &self.epilogue {
            epilogue = Some(it.prepare::<V, ROWS, VECTORS>(zero, 0, columns));
        }
        let results = self.out.as_ptr();
        let mut out = Spaced::<_, V, ROWS, VECTORS>::of_mut(self.out, out_stride, columns);
        let first_term =
            first[0] * outer.stride + first[1] * middle.stride + first[2] * inner.stride;

        let mut row = rows.start;
        for starts in starts[rows].as_chunks::<ROWS>().0 {
            let mut rows = [data.as_ptr(); ROWS];
            for k in 0..ROWS {
                rows[k] = rows[k].wrapping_add(starts[k]);
            }
            // The next strip's results are far apart, so the processor would not fetch them by itself.
            if const { V::LEN > 1 && ROWS > 1 } {
                for k in 0..ROWS {
                    prefetch_line(results.wrapping_add((row + HEIGHT + k) * out_stride).addr());
                }
            }
            let (mut sums, mut from_a, mut from_b) =
                ([[zero; VECTORS]; ROWS], first_term, b.as_ptr());
            macro_rules! add_term {
                () => {
                    let mut vectors = [zero; VECTORS];
                    unrolled!(for k in VECTORS => {
                        // SAFETY: this is a vector of one of the `depth` terms, and the last of those is inside `b`.
                        vectors[k] = zero.load(unsafe { &*slice_from_raw_parts(from_b.add(place(k)), V::LEN) });
                    });
                    unrolled!(for row in ROWS => {
                        // SAFETY: this is a term of a row of the block, which `Block::new` has checked.
                        let factor = zero.splat(unsafe { *rows[row].wrapping_add(from_a) });
                        unrolled!(for k in VECTORS => {
                            sums[row][k] = factor.mul_add(vectors[k], sums[row][k]);
                        });
                    });
                    (from_a, from_b) = (opaque(from_a.wrapping_add(inner.stride)), from_b.wrapping_add(pitch));
                };
            }
            // Each round is one run of the innermost loop, or what the block has of that.
            let ([mut i, mut j, _], mut terms) = (first, depth.min(inner.count - first[2]));
            let mut left = depth - terms;
            loop {
                if const { ROWS >= 5 && VECTORS == I::REGISTERS / 8 && V::LEN > 1 } {
                    while terms >= 4 {
                        prefetch_far(ahead);
                        add_term!();
                        add_term!();
                        add_term!();
                        add_term!();
                        (ahead, terms) = (ahead.wrapping_add(pace), terms - 4);
                    }
                }
                for _ in 0..terms {
                    add_term!();
                }
                if left == 0 {
                    break;
                }
                [i, j] = if j + 1 < middle.count { [i, j + 1] } else { [i + 1, 0] };
                (from_a, terms) = (i * outer.stride + j * middle.stride, left.min(inner.count));
                left -= terms;
            }

            if accumulates {
                add(&mut sums, out.load_back(zero, row * out_stride));
            }
            if let Some(epilogue) = &epilogue {
                epilogue.apply(&mut sums, row);
            }
            out.store(row * out_stride, &sums);
            row += ROWS;
        }
        ahead
    }
}
