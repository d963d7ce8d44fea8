//! Fast Fourier transforms of floats. A complex number is a real part and then an imaginary part.

mod butterfly;
mod in_place;
mod roots;
mod rows;
mod vectors;

pub use roots::root_of_unity;

use crate::quantized::count_rows;
use crate::simd::{Lanes, Single, dispatch};
use crate::{Error, Float, ROOMY, Result};
use butterfly::Complex;

/// The transform of one length, scaled as NumPy's. That length has no prime factor above 7, and is even if the
/// samples are real. `keepdim-autodiff` builds every other length from these.
///
/// It needs a table, which firmware can keep in flash, and no other memory. On a host, scratch makes it several
/// times faster. Rows then go in groups of up to 16, and those that are left over may differ in their last bits.
///
/// ```
/// use keepdim_kernels::fft::Fft;
///
/// const FFT: Fft = Fft::real(4);
/// let table: [f32; FFT.least_table_len()] = core::array::from_fn(|k| FFT.table_entry(k));
/// let mut spectrum = [0.0; 6];
/// FFT.forward(&table, &[1.0, 2.0, 3.0, 4.0], &mut spectrum, &mut [])?;
/// assert_eq!(spectrum, [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fft {
    length: usize,
    is_real: bool,
    /// The vector loops see the points as a matrix with this many columns. It is 0 if they are not used.
    columns: usize,
}

impl Fft {
    /// From `length` complex numbers to as many.
    #[inline(always)]
    pub const fn complex(length: usize) -> Self {
        Self { length, is_real: false, columns: 0 }.with_columns()
    }

    /// From `length` real numbers to the `length / 2 + 1` complex ones that determine their spectrum.
    #[inline(always)]
    pub const fn real(length: usize) -> Self {
        Self { length, is_real: true, columns: 0 }.with_columns()
    }

    #[inline(always)]
    const fn with_columns(mut self) -> Self {
        if ROOMY && self.is_supported() && self.points() >= 32 {
            self.columns = (self.points() - 1).isqrt() + 1;
            while !self.points().is_multiple_of(self.columns) {
                self.columns += 1;
            }
        }
        self
    }

    /// The length of the complex transform. Real samples go through it in pairs.
    #[inline(always)]
    const fn points(&self) -> usize {
        if self.is_real { self.length / 2 } else { self.length }
    }

    /// Whether the length is one that it can transform. It is also at most 2^28.
    #[inline(always)]
    pub const fn is_supported(&self) -> bool {
        let mut rest = self.length;
        while rest > 1 && rest.is_multiple_of(radix(rest)) {
            rest /= radix(rest);
        }
        rest == 1 && self.length <= 1 << 28 && (!self.is_real || self.length.is_multiple_of(2))
    }

    /// The entries of the table that it needs: the real parts of half a turn of roots of unity, and then their
    /// imaginary parts.
    #[inline(always)]
    pub const fn least_table_len(&self) -> usize {
        (self.length / 2 + 1).saturating_mul(2)
    }

    /// The entries with which it is fastest.
    pub const fn table_len(&self) -> usize {
        self.least_table_len() + if self.columns > 0 { 2 * self.points() } else { 0 }
    }

    /// One element of the table.
    pub fn table_entry<T: Float>(&self, entry: usize) -> T {
        let (half, points) = (self.least_table_len() / 2, self.points());
        match entry.checked_sub(2 * half) {
            Some(entry) if self.columns > 0 => {
                let (row, column) = (entry % points / self.columns, entry % self.columns);
                root_of_unity((row * column) as u64, points as u64)[entry / points % 2]
            }
            _ => root_of_unity((entry % half) as u64, self.length as u64)[entry / half % 2],
        }
    }

    /// The elements of scratch with which it is fastest.
    pub const fn scratch_len(&self) -> usize {
        match self.points() {
            points @ 1..=rows::MOST_POINTS if ROOMY => rows::scratch_len(points),
            points if self.columns > 0 => vectors::scratch_len(points),
            _ => 0,
        }
    }

    /// Transforms each row of `x`.
    #[inline(always)]
    pub fn forward<T: Float>(
        &self,
        table: &[T],
        x: &[T],
        out: &mut [T],
        scratch: &mut [T],
    ) -> Result {
        self.run::<T, false>(table, x, out, scratch)
    }

    /// The inverse of [`forward`](Self::forward). For real samples, it ignores the imaginary parts of the first and the
    /// last frequency.
    #[inline(always)]
    pub fn inverse<T: Float>(
        &self,
        table: &[T],
        x: &[T],
        out: &mut [T],
        scratch: &mut [T],
    ) -> Result {
        self.run::<T, true>(table, x, out, scratch)
    }

    // It is inlined so that firmware with a constant length links only the radices that it has.
    #[inline(always)]
    fn run<T: Float, const IS_INVERSE: bool>(
        &self,
        table: &[T],
        x: &[T],
        out: &mut [T],
        scratch: &mut [T],
    ) -> Result {
        if !self.length.is_power_of_two() && !self.is_supported() || self.points() == 0 {
            return Err(Error::argument(
                "an FFT's length needs prime factors up to 7, and a real one's must be even",
            ));
        }
        Error::check_length(self.least_table_len(), table.len().min(self.least_table_len()))?;
        let (samples, spectrum) = (
            self.points().saturating_mul(2),
            (self.points() + usize::from(self.is_real)).saturating_mul(2),
        );
        let (from, to) = if IS_INVERSE { (spectrum, samples) } else { (samples, spectrum) };
        Error::check_length(count_rows(x.len(), from)?.saturating_mul(to), out.len())?;
        let (plan, mut done) = (&Plan { fft: *self, table }, 0);
        if ROOMY && scratch.len() >= self.scratch_len() {
            done = plan.run_vectors(IS_INVERSE, [from, to], x, out, scratch);
        }
        let rows = x[done * from..].chunks_exact(from).zip(out[done * to..].chunks_exact_mut(to));
        if self.length.is_power_of_two() {
            rows.for_each(|(x, out)| in_place::run::<T, IS_INVERSE, false>(plan, x, out));
        } else {
            rows.for_each(|(x, out)| in_place::run::<T, IS_INVERSE, true>(plan, x, out));
        }
        Ok(())
    }
}

/// The radix of the next pass over a transform of this `length`.
#[inline(always)]
const fn radix(length: usize) -> usize {
    match length {
        _ if length.is_multiple_of(4) => 4,
        _ if length.is_multiple_of(2) => 2,
        _ if length.is_multiple_of(3) => 3,
        _ if length.is_multiple_of(5) => 5,
        _ => 7,
    }
}

/// A transform with its table.
struct Plan<'a, T> {
    fft: Fft,
    table: &'a [T],
}

impl<T: Float> Plan<'_, T> {
    /// `e^(-2πi k / length)`, for `k` up to half the length.
    #[inline(always)]
    fn root(&self, k: usize) -> Complex<Single<T>> {
        Complex { re: Single(self.table[k]), im: Single(self.table[self.fft.length / 2 + 1 + k]) }
    }

    /// Transforms rows of `from` elements to rows of `to`, for as long as a vector loop applies. It gives their number.
    #[inline(never)]
    fn run_vectors(
        &self,
        is_inverse: bool,
        [from, to]: [usize; 2],
        x: &[T],
        out: &mut [T],
        scratch: &mut [T],
    ) -> usize {
        let mut done = 0;
        if self.fft.points() <= rows::MOST_POINTS {
            dispatch!(isa => {
                let zero = T::NOUGHT.spread(isa);
                for (x, out) in x.chunks_exact(zero.len() * from).zip(out.chunks_exact_mut(zero.len() * to)) {
                    rows::run(zero, self, is_inverse, x, out, scratch);
                    done += zero.len();
                }
            });
        }
        if self.fft.columns > 0 && self.table.len() >= self.fft.table_len() {
            let rows = &mut x.chunks_exact(from).zip(out.chunks_exact_mut(to)).skip(done);
            done += dispatch!(isa => vectors::run_all(T::NOUGHT.spread(isa), self, is_inverse, rows, scratch));
        }
        done
    }
}
