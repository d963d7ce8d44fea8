//! Fourier transforms, scaled as NumPy's. A complex array has a last axis of 2: the real and the imaginary part.
//!
//! The primitive takes lengths with no prime factor above 7. Any other is a convolution of such a length, by
//! Bluestein's algorithm.

use super::prelude::*;
use crate::backend::Source;
use crate::typed::floats;
use kernels::fft::{Fft, root_of_unity};

/// The longest transform. Bluestein's algorithm needs one that is twice as long.
const MOST_POINTS: usize = 1 << 27;

impl p::Fft {
    /// The kernel's transform.
    #[doc(hidden)]
    pub fn plan(&self) -> Fft {
        if self.is_real { Fft::real(self.length) } else { Fft::complex(self.length) }
    }

    fn of<B: Backend>(self, x: &Array<B>) -> Array<B> {
        let apply = || {
            let (ty, plan) = (x.ty()?, self.plan());
            let shape = match (self.is_real, self.is_inverse) {
                (false, _) => ty.shape,
                (true, false) => {
                    ty.shape.with_size(-1, self.length / 2 + 1)?.unsqueeze(-1)?.with_size(-1, 2)?
                }
                (true, true) => ty.shape.flatten(-2, -1)?.with_size(-1, self.length)?,
            };
            let table = match B::fft_table(&plan, &x.value) {
                Some(table) => Array::from_value(table),
                None => floats!(B, ty.dtype, T => {
                    x.device().generate(&Shape::new([plan.least_table_len()])?, |k| plan.table_entry::<T>(k))
                })?,
            };
            Ok(Array::apply(self, &[&x.contiguous(), &table], &ty.with_shape(&shape)))
        };
        x.device().settle(apply())
    }
}

impl Primitive for p::Fft {
    fn scratch(&self, _: &[Source<'_>], _: &Shape) -> usize {
        self.plan().scratch_len()
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let (x, table) = (call.dense::<T>(0), call.dense(1));
            let (out, scratch) = call.output_and_scratch();
            match self.is_inverse {
                false => self.plan().forward(table, x, out, scratch),
                true => self.plan().inverse(table, x, out, scratch),
            }
        }))
    }
}

/// The adjoint of a transform is its inverse, but for a factor.
impl Rule for p::Fft {
    fn rule<B: Backend>(&self, g: Array<B>, _: &Saved<B>) -> Array<B> {
        let (opposite, length) = (Self { is_inverse: !self.is_inverse, ..*self }, self.length);
        match (self.is_real, self.is_inverse) {
            (false, false) => opposite.of(&g) * length,
            (false, true) => opposite.of(&g) / length,
            (true, false) => opposite.of(&(&g * (length as i64 / g.multiplicities(length)))),
            (true, true) => opposite.of(&g) * (g.multiplicities(length) / length),
        }
    }
}

fn check_length(length: usize) -> Result<usize> {
    match length {
        1..=MOST_POINTS => Ok(length),
        _ => Err(ErrorKind::argument("the length of an FFT must be from 1 to 2^27").into()),
    }
}

impl Type {
    /// The number of points, if this is a complex array.
    fn complex_len(&self) -> Result<usize> {
        Takes::Floats.check(self.dtype)?;
        self.shape.require_rank(Need::AtLeast(2))?;
        self.shape.require_size(-1, Need::Exactly(2))?;
        Ok(self.shape.size(-2)?)
    }
}

impl<B: Backend> Array<B> {
    /// How often each frequency of [`rfft`](Self::rfft) stands in the whole spectrum, as a column of this dtype.
    fn multiplicities(&self, length: usize) -> Self {
        let is_single = self.device().from_fn([length / 2 + 1, 1], |k| k == 0 || 2 * k == length);
        is_single.select(1, self.device().full([1], 2, self.known().dtype))
    }

    /// The first `size` positions on `axis`, with zeros for those that it lacks.
    pub(super) fn resized(&self, size: usize, axis: isize) -> Result<Self> {
        let shape = self.shape()?;
        let (axis, own) = (shape.axis(axis)?, shape.size(axis)?);
        Ok(if size <= own {
            self.slice(..size, axis)
        } else {
            self.unslice(&p::Slice { axis, span: (0..own).into(), size })
        })
    }

    fn complex_product(&self, other: &Self) -> Self {
        let ([a, b], [c, d]) = (self.chunk(2, -1).into_array(), other.chunk(2, -1).into_array());
        self.device().concat(&[&a * &c - &b * &d, a * d + b * c], -1)
    }

    /// The complex transform, of any length.
    fn transformed(&self, is_inverse: bool) -> Result<Self> {
        let length = check_length(self.ty()?.complex_len()?)?;
        let plain = |length, is_inverse| p::Fft { length, is_real: false, is_inverse };
        if Fft::complex(length).is_supported() {
            return Ok(plain(length, is_inverse).of(self));
        }
        // With `2 j k = j² + k² - (j - k)²`, the transform is a convolution between two products with a chirp.
        let size = (2 * length - 1..).find(|&size| Fft::complex(size).is_supported()).unwrap_or(0);
        let chirp = |points: usize, is_conjugate: bool| {
            floats!(B, self.known().dtype, T => {
                self.device().generate(&Shape::new([points, 2])?, |element| {
                    let (k, part) = (element / 2, element % 2);
                    let k = if k < length { k } else { points - k };
                    let root = root_of_unity::<T>(k as u64 * k as u64, 2 * length as u64)[part];
                    if k >= length { 0.0 } else if is_conjugate && part == 1 { -root } else { root }
                })
            })
        };
        let (outer, filter) = (chirp(length, is_inverse)?, chirp(size, !is_inverse)?);
        let spectrum = plain(size, false).of(&self.complex_product(&outer).resized(size, -2)?);
        let convolved =
            plain(size, true).of(&spectrum.complex_product(&plain(size, false).of(&filter)));
        Ok(convolved.slice(..length, -2).complex_product(&if is_inverse {
            outer / length
        } else {
            outer
        }))
    }

    /// The discrete Fourier transform of each row of complex numbers, `[..., n, 2]`. Any length takes `n log n` time,
    /// and one with no prime factor above 7 is several times faster.
    #[track_caller]
    pub fn fft(&self) -> Self {
        self.op("fft", |_| self.transformed(false))
    }

    /// The inverse of [`fft`](Self::fft), which divides by `n`.
    #[track_caller]
    pub fn ifft(&self) -> Self {
        self.op("ifft", |_| self.transformed(true))
    }

    /// The transform of real rows `[..., n]`, as the frequencies `[..., n / 2 + 1, 2]` that determine it.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let spectrum = Tensor::new([1.0, 2.0, 3.0, 4.0]).rfft();
    /// assert_eq!(spectrum.to_vec::<f64>()?, [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
    /// assert_eq!(spectrum.irfft(4).to_vec::<f64>()?, [1.0, 2.0, 3.0, 4.0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn rfft(&self) -> Self {
        self.op("rfft", |ty| {
            Takes::Floats.check(ty.dtype)?;
            let length = check_length(ty.shape.size(-1)?)?;
            if Fft::real(length).is_supported() {
                return Ok(p::Fft { length, is_real: true, is_inverse: false }.of(self));
            }
            Ok(self.unsqueeze(-1).resized(2, -1)?.transformed(false)?.slice(..length / 2 + 1, -2))
        })
    }

    /// The inverse of [`rfft`](Self::rfft): real rows of `length`. Frequencies that are missing are 0, and those that
    /// are too many are ignored.
    #[track_caller]
    pub fn irfft(&self, length: usize) -> Self {
        self.op("irfft", |ty| {
            ty.complex_len()?;
            let half = self.resized(check_length(length)? / 2 + 1, -2)?;
            if Fft::real(length).is_supported() {
                return Ok(p::Fft { length, is_real: true, is_inverse: true }.of(&half));
            }
            // A frequency and its mirror image add the same to the real part.
            let whole = (half * self.multiplicities(length)).resized(length, -2)?;
            Ok(whole.transformed(true)?.slice(..1, -1).squeeze(-1))
        })
    }
}
