//! Layer norm and RMS norm with their weights, and their gradient. Each reads memory once.

use super::fold::Total;
use super::rows::{BATCH, batch};
use super::variance::moments;
use crate::op::Sum;
use crate::simd::cache::{Writer, prefetch, streaming_pays};
use crate::simd::{FloatLanes, Isa, Lanes, MAX_LANES, Two, dispatch};
use crate::view::{Line, require_dense_rows};
use crate::{Error, Float, Result, TILE, View};

/// Divides each row, the last axis, by `sqrt(mean(x²) + epsilon)`. The rows must be dense.
#[derive(Clone, Copy, Debug)]
pub struct Normalization<T> {
    /// What is added to the mean square.
    pub epsilon: T,
    /// Whether it first subtracts the row's mean.
    pub is_centred: bool,
}

/// A normalised row is `(x - origin - mean) * scale`.
#[derive(Clone, Copy)]
struct Scaling<V> {
    origin: V,
    mean: V,
    scale: V,
}

impl<T: Float> Scaling<T> {
    #[inline(always)]
    fn spread<V: Lanes<Scalar = T>>(self, lanes: V) -> Scaling<V> {
        let Self { origin, mean, scale } = self;
        Scaling { origin: lanes.splat(origin), mean: lanes.splat(mean), scale: lanes.splat(scale) }
    }
}

impl<V: Lanes> Scaling<V> {
    #[inline(always)]
    fn of(&self, x: V) -> V {
        (x - self.origin - self.mean) * self.scale
    }
}

/// Gets some rows, their scalings, and where their results go.
type Batch<'f, T> = dyn FnMut(&[&[T]], &[Scaling<T>], &mut Writer<'_, T>) + 'f;

impl<T: Float> Normalization<T> {
    /// The normalised rows of `x`, times `weight`, plus `bias`.
    pub fn apply(&self, x: View<'_, T>, weight: &[T], bias: Option<&[T]>, out: &mut [T]) -> Result {
        let terms = bias.unwrap_or(weight);
        Error::check_length(weight.len(), terms.len())?;
        self.for_each_batch(&x, weight.len(), 2, out, &mut |rows, scalings, writer| {
            let ahead = rows.len() * size_of_val(weight);
            dispatch!(isa => for (&x, scaling) in rows.iter().zip(scalings) {
                let zero = Two::of(T::NOUGHT.spread_float(isa));
                let scaling = scaling.spread(zero);
                write_row(isa, zero, [x, weight, terms], (1, ahead), writer, #[inline(always)] |[x, weight, term]| {
                    if bias.is_some() { scaling.of(x).mul_add(weight, term) } else { scaling.of(x) * weight }
                });
            });
        })
    }

    /// The gradient of `x`, given the gradient `g` of the result of [`apply`](Self::apply).
    pub fn adjoint(&self, g: View<'_, T>, x: View<'_, T>, weight: &[T], out: &mut [T]) -> Result {
        if g.shape() != x.shape() {
            return Err(Error::argument("a gradient must have the shape of its array"));
        }
        require_dense_rows(&g)?;
        let (starts, len) = (Line::split_last(&g.layout).0, weight.len());
        let mut gradients = starts.offsets().map(|start| &g.data[start..][..len]);
        self.for_each_batch(&x, len, 3, out, &mut |rows, scalings, writer| {
            let (ahead, mut sums) = (rows.len() * size_of_val(weight), [(&[][..], [T::NOUGHT; 2]); BATCH]);
            dispatch!(isa => {
                let zero = Two::of(T::NOUGHT.spread_float(isa));
                for (((&x, scaling), sums), g) in rows.iter().zip(scalings).zip(&mut sums).zip(&mut gradients) {
                    *sums = (g, projections(&scaling.spread(zero), [x, g, weight]));
                }
                for ((&x, scaling), (g, [sum, dot])) in rows.iter().zip(scalings).zip(sums) {
                    let mean = zero.splat(if self.is_centred { sum / T::from_count(len) } else { T::NOUGHT });
                    let (scaling, slope) = (scaling.spread(zero), zero.splat(-dot / T::from_count(len)));
                    write_row(isa, zero, [x, g, weight], (2, ahead), writer, #[inline(always)] |[x, g, weight]| {
                        scaling.of(x).mul_add(slope, g * weight - mean) * scaling.scale
                    });
                }
            });
        })
    }

    /// Goes through the rows of `x`, which must have `len` elements. `f` reads and writes so many `arrays` of
    /// that size in all.
    #[inline(never)]
    fn for_each_batch(
        &self,
        x: &View<'_, T>,
        len: usize,
        arrays: usize,
        out: &mut [T],
        f: &mut Batch<'_, T>,
    ) -> Result {
        Error::check_length(x.shape().count(), out.len())?;
        Error::check_length(x.shape().size(-1)?, len)?;
        require_dense_rows(x)?;
        if out.is_empty() {
            return Ok(());
        }
        let starts = Line::split_last(&x.layout).0;
        let mut all = starts.offsets().map(|start| &x.data[start..][..len]);
        Writer::scope(out, streaming_pays(size_of_val(out).saturating_mul(arrays)), |writer| {
            while let count @ 1.. = all.len().min(batch(len)) {
                let mut rows = [&[][..]; BATCH];
                rows[..count].iter_mut().zip(&mut all).for_each(|(slot, row)| *slot = row);
                let [means, squares] = moments(&rows[..count], self.is_centred, false);
                let mut scalings =
                    [Scaling { origin: T::NOUGHT, mean: T::NOUGHT, scale: T::UNIT }; BATCH];
                for (k, scaling) in scalings[..count].iter_mut().enumerate() {
                    scaling.scale = (squares[k] / T::from_count(len) + self.epsilon).sqrt().recip();
                    if self.is_centred {
                        (scaling.origin, scaling.mean) = (rows[k][0], means[k]);
                    }
                }
                f(&rows[..count], &scalings[..count], writer);
            }
        });
        Ok(())
    }
}

/// The sums of `g * weight`, and of that times the normalised `x`.
#[inline(always)]
fn projections<V: FloatLanes>(
    scaling: &Scaling<Two<V>>,
    [x, g, weight]: [&[V::Scalar]; 3],
) -> [V::Scalar; 2] {
    let (zero, mut totals) = (scaling.scale.constant(0.0), [Total::new::<Sum>(); 2]);
    let tile = TILE.min(64 * zero.len());
    for ((x, g), weight) in x.chunks(tile).zip(g.chunks(tile)).zip(weight.chunks(tile)) {
        let (g, weight, [mut sum, mut dot]) = (&g[..x.len()], &weight[..x.len()], [zero; 2]);
        for k in (0..x.len()).step_by(zero.len()) {
            let pull = zero.load_some(&g[k..]) * zero.load_some(&weight[k..]);
            (sum, dot) =
                (sum + pull, pull.mul_add(scaling.of(scaling.origin.load_some(&x[k..])), dot));
        }
        for (total, part) in totals.iter_mut().zip([sum, dot]) {
            *total = total.with::<Sum>((part.0 + part.1).sum_lanes());
        }
    }
    [totals[0].get::<Sum>(), totals[1].get::<Sum>()]
}

/// Writes `f` of three rows. Meanwhile it asks for what lies `ahead` bytes along in the first `streams` of
/// them: reading has stopped, and no processor runs ahead by itself then.
#[inline(always)]
fn write_row<V: FloatLanes>(
    isa: impl Isa,
    zero: V,
    [a, b, c]: [&[V::Scalar]; 3],
    (streams, ahead): (usize, usize),
    writer: &mut Writer<'_, V::Scalar>,
    f: impl Fn([V; 3]) -> V,
) {
    // A piece is whole cache lines, and whole vectors.
    let (piece, len) = (2 * MAX_LANES, a.len());
    for ((a, b), c) in a.chunks_exact(piece).zip(b.chunks_exact(piece)).zip(c.chunks_exact(piece)) {
        let mut results = [V::Scalar::default(); 2 * MAX_LANES];
        for k in (0..piece / V::LEN).map(|k| k * V::LEN) {
            f([zero.load(&a[k..]), zero.load(&b[k..]), zero.load(&c[k..])])
                .store(&mut results[k..]);
        }
        [a, b][..streams].iter().for_each(|row| prefetch(row, ahead));
        writer.push(isa, &results);
    }
    for k in (len - len % piece..len).step_by(V::LEN) {
        let y = f([zero.load_part(&a[k..]), zero.load_part(&b[k..]), zero.load_part(&c[k..])]);
        y.store_part(writer.take(V::LEN.min(len - k)));
    }
}
