//! Euclidean distances between all pairs of two lists of points, at the speed of a matrix product.
//!
//! `|a - b|²` is `|a|² + |b|² - 2 a·b`. That difference cancels where two points are much nearer to each other
//! than to the origin. So the origin is moved to the middle of the points, and the pairs that would still
//! lose more than two bits are computed directly.

use crate::odometer::{Odometer, stride_from_end};
use crate::op::Sum;
use crate::reduce::fold::Total;
use crate::simd::{FloatLanes, Lanes, Two, dispatch};
use crate::view::{require_dense_rows, step};
use crate::{Error, Float, Result, TILE, View, matmul, matmul_scratch};
use keepdim_shape::{AxisSet, Need, Shape};

/// The points of the first list that go into one product. Cutting that list at multiples of this changes
/// no result.
pub const BLOCK: usize = 256;

/// Fewer points than this do not repay a centred copy of the second list.
const FEWEST: usize = 8;

/// The elements of scratch that [`distances`] needs for its products.
pub fn distances_scratch(a: &Shape, b: &Shape) -> usize {
    let (Some(&[rows, depth]), Some(&[columns, _])) = (a.last_chunk(), b.last_chunk()) else {
        return 0;
    };
    let points = (rows.min(BLOCK) + columns + 1).saturating_mul(depth + 1);
    if rows < FEWEST { 0 } else { points.saturating_add(matmul_scratch(a, &b.transposed())) }
}

/// The distance from each row of `[..., n, d]` to each row of `[..., m, d]`. The batch axes are the same,
/// and the rows are dense. With too little `scratch`, it computes every pair directly.
pub fn distances<T: Float>(
    a: View<'_, T>,
    b: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    a.shape().require_rank(Need::AtLeast(2))?;
    let axis = a.shape().require_match_except(b.shape(), -2)?;
    let (rows, columns, depth) = (a.shape()[axis], b.shape()[axis], a.shape()[axis + 1]);
    Error::check_length(a.shape().with_size(-1, columns)?.count(), out.len())?;
    [&a, &b].into_iter().try_for_each(require_dense_rows)?;
    if out.is_empty() || depth == 0 {
        out.fill(T::NOUGHT);
        return Ok(());
    }
    let multiplies = rows >= FEWEST && scratch.len() >= distances_scratch(a.shape(), b.shape());
    let mut walk = Odometer::new(a.shape(), AxisSet::all(axis), &[&a.layout, &b.layout, &b.layout]);
    for out in out.chunks_mut(rows * columns) {
        let [a, b] = [(&a, walk.at[0]), (&b, walk.at[1])].map(|(x, start)| Points {
            data: x.data,
            start,
            pitch: stride_from_end(&x.layout, 1),
            depth,
        });
        let mut room = multiplies.then(|| Room::new(&b, columns, rows.min(BLOCK), scratch));
        for (block, out) in out.chunks_mut(BLOCK * columns).enumerate() {
            let a = Points { start: step(a.start, block * BLOCK, a.pitch), ..a };
            match &mut room {
                Some(room) if out.len() >= FEWEST * columns => room.multiply(&a, &b, out)?,
                _ => (0..columns).for_each(|column| {
                    for (row, out) in out.chunks_mut(columns).enumerate() {
                        out[column] = distance(a.point(row), b.point(column));
                    }
                }),
            }
        }
        walk.next_element();
    }
    Ok(())
}

/// A list of points whose coordinates are dense.
#[derive(Clone, Copy)]
struct Points<'a, T> {
    data: &'a [T],
    start: usize,
    pitch: isize,
    depth: usize,
}

impl<T: Float> Points<'_, T> {
    fn point(&self, number: usize) -> &[T] {
        &self.data[step(self.start, number, self.pitch)..][..self.depth]
    }

    /// Writes the first points, less `centre`, to `moved`, and their squared lengths to `squares`.
    #[inline(never)]
    fn centre(&self, centre: &[T], moved: &mut [T], squares: &mut [T]) {
        for (number, (moved, square)) in moved.chunks_mut(self.depth).zip(squares).enumerate() {
            let point = self.point(number);
            moved.iter_mut().zip(point).zip(centre).for_each(|((out, &x), &at)| *out = x - at);
            *square = squared_distance(point, centre);
        }
    }
}

/// The scratch, in its parts. Each list has its centred points, and their squared lengths.
struct Room<'a, T> {
    centre: &'a [T],
    left: [&'a mut [T]; 2],
    right: [&'a mut [T]; 2],
    rest: &'a mut [T],
}

impl<'a, T: Float> Room<'a, T> {
    /// Centres the `columns` points of `b` on their mean, and leaves room for `rows` points of the other list.
    fn new(b: &Points<'_, T>, columns: usize, rows: usize, mut rest: &'a mut [T]) -> Self {
        let [centre, left, left_squares, right, right_squares] =
            [b.depth, rows * b.depth, rows, columns * b.depth, columns]
                .map(|len| rest.split_off_mut(..len).unwrap_or_default());
        let share = T::from_count(columns).recip();
        centre.fill(T::NOUGHT);
        for column in 0..columns {
            centre.iter_mut().zip(b.point(column)).for_each(|(sum, &x)| *sum = *sum + x * share);
        }
        b.centre(centre, right, right_squares);
        Self { centre, left: [left, left_squares], right: [right, right_squares], rest }
    }

    /// Fills `out` with the distances from the first points of `a` to all of `b`.
    fn multiply(&mut self, a: &Points<'_, T>, b: &Points<'_, T>, out: &mut [T]) -> Result {
        let ([left, left_squares], [right, right_squares]) = (&mut self.left, &self.right);
        let (rows, columns) = (out.len() / right_squares.len(), right_squares.len());
        a.centre(self.centre, left, &mut left_squares[..rows]);
        let left = View::new(&left[..rows * a.depth], [rows, a.depth])?;
        let right = View::new(right, [columns, a.depth])?.arrange(|it| it.permute([1, 0]))?;
        matmul(left, right, out, self.rest)?;
        for (row, out) in out.chunks_mut(columns).enumerate() {
            if from_products(left_squares[row], right_squares, out) {
                for (column, out) in out.iter_mut().enumerate().filter(|(_, out)| out.is_nan()) {
                    *out = distance(a.point(row), b.point(column));
                }
            }
        }
        Ok(())
    }
}

/// A sum of squares from here up has lost nothing that matters to underflow.
fn least_safe_sum<T: Float>() -> T {
    T::min_positive_value() / (T::epsilon() * T::epsilon())
}

/// Turns one point's dot products with all the `others` into distances, given their squared lengths. It leaves
/// NaN where that would not be accurate, and says whether it left any.
#[inline(never)]
fn from_products<T: Float>(own: T, others: &[T], out: &mut [T]) -> bool {
    dispatch!(isa => {
        let (own, mut probe) = (own.spread_float(isa), T::NOUGHT.spread_float(isa));
        for (out, others) in out.chunks_mut(own.len()).zip(others.chunks(own.len())) {
            let lengths = own + own.constant(1.0).load_some(others);
            let square = own.constant(0.0).load_some(out).mul_add(own.constant(-2.0), lengths);
            let least = lengths.mul_add(own.constant(0.25), own.splat(least_safe_sum()));
            let is_accurate = least.less(square) & square.less(own.splat(T::HIGHEST));
            let distance = Lanes::select(is_accurate, square.sqrt(), own.constant(f64::NAN));
            distance.store_some(out);
            probe = probe + distance;
        }
        probe.sum_lanes().is_nan()
    })
}

/// It overflows or vanishes only if the distance itself does.
fn distance<T: Float>(a: &[T], b: &[T]) -> T {
    let square = squared_distance(a, b);
    if square.is_nan() || least_safe_sum::<T>() <= square && square < T::HIGHEST {
        return square.sqrt();
    }
    let differences = || a.iter().zip(b).map(|(&a, &b)| (a - b).abs());
    let unit = if a == b { T::NOUGHT } else { differences().fold(T::NOUGHT, T::max) };
    if unit == T::NOUGHT || unit == T::HIGHEST {
        return unit;
    }
    let add = |total: Total<T>, x: T| total.with::<Sum>((x / unit) * (x / unit));
    differences().fold(Total::new::<Sum>(), add).get::<Sum>().sqrt() * unit
}

#[inline(never)]
fn squared_distance<T: Float>(a: &[T], b: &[T]) -> T {
    dispatch!(isa => {
        let (zero, mut total) = (Two::of(T::NOUGHT.spread_float(isa)), Total::new::<Sum>());
        let tile = TILE.min(32 * zero.len());
        for (a, b) in a.chunks(tile).zip(b.chunks(tile)) {
            let mut part = zero;
            for (a, b) in a.chunks(zero.len()).zip(b.chunks(zero.len())) {
                let difference = zero.load_some(a) - zero.load_some(b);
                part = difference.mul_add(difference, part);
            }
            total = total.with::<Sum>((part.0 + part.1).sum_lanes());
        }
        total.get::<Sum>()
    })
}
