//! Vector norms, and the rescaling that keeps a sum of powers from overflowing or vanishing.

use super::prelude::*;
use crate::Constant;
use crate::array::CHUNK;
use crate::typed::floats;

/// A sum of powers from here up to infinity has lost nothing that matters to underflow, in `f32`.
const LEAST_SUM: f64 = 1e-30;

/// Numbers of these magnitudes have differences that can be squared and summed, in `f32`.
const MODERATE: [f64; 2] = [1e-8, 1e14];

impl<B: Backend> Array<B> {
    /// The vector `p`-norm over all of `axes` together. `p` may be infinite, and 0 counts the
    /// elements that are not 0. At the zero vector, the gradient is 0. It overflows or vanishes only
    /// if the norm itself does.
    #[track_caller]
    pub fn norm(&self, axes: impl Into<Axes>, p: f64) -> Self {
        self.reduction("norm", axes.into(), Takes::Floats, |plan, kept| {
            let axes = keep(plan.axes());
            Ok(match p {
                _ if p.is_nan() => {
                    return Err(ErrorKind::argument("the order of a norm must not be NaN").into());
                }
                0.0 => self.ne(0).cast(kept.dtype).sum(axes),
                1.0 => self.abs().sum(axes),
                2.0 => self.length(plan.axes()),
                f64::INFINITY if plan.count() == 0 => self.sum(axes),
                f64::INFINITY => self.abs().max(axes),
                f64::NEG_INFINITY => self.abs().min(axes),
                _ => self.power_norm(plan.axes(), p),
            })
        })
    }

    /// The 2-norm over `axes`, which stay.
    fn length(&self, axes: AxisSet) -> Self {
        let squares = self.square().summed(axes);
        if squares.is_safe_sum() {
            return squares.guarded_sqrt();
        }
        let scale = squares.rescaling();
        drop(squares);
        (self * &scale).square().summed(axes).guarded_sqrt() / scale
    }

    fn power_norm(&self, axes: AxisSet, p: f64) -> Self {
        // The element that weighs most becomes 1.
        let unit = if p > 0.0 { self.unit(axes) } else { 1 / (1 / self.detach()).unit(axes) };
        let x = self.abs() / &unit;
        unit * match p {
            ..0.0 => x.pow(p).summed(axes).pow(1.0 / p),
            _ => x.except_at_zero(|x| x.pow(p)).summed(axes).except_at_zero(|sum| sum.pow(1.0 / p)),
        }
    }

    /// The square root, with no gradient at 0.
    pub(crate) fn guarded_sqrt(&self) -> Self {
        self.except_at_zero(|x| x.sqrt())
    }

    /// The greatest magnitude over `axes`, which stay, as a constant to divide by. It is 1 in place of
    /// 0, infinity or NaN.
    pub(crate) fn unit(&self, axes: AxisSet) -> Self {
        let peak = self.detach().abs().peak(axes);
        peak.gt(0).select(peak.lt(f64::INFINITY).select(&peak, 1), 1)
    }

    /// For each of these sums of squares, a power of 2 by which to multiply its terms and sum again. It
    /// is 1 where the sum is safe.
    pub(crate) fn rescaling(&self) -> Self {
        let power = |exponent: u64| f64::from_bits(exponent << 52);
        let (down, up, least) = match self.known().dtype {
            DType::F32 => (power(1023 - 80), power(1023 + 76), LEAST_SUM),
            _ => (power(1023 - 600), power(1023 + 600), 1e-290),
        };
        self.eq(f64::INFINITY).select(down, self.lt(least).select(up, self.full_like(1)))
    }

    /// Whether these sums of squares are known to have neither overflowed nor vanished.
    pub(crate) fn is_safe_sum(&self) -> bool {
        self.is_within([LEAST_SUM, f32::MAX.into()], false)
    }

    /// Whether distances between these points are known to need no rescaling.
    pub(crate) fn is_moderate(&self) -> bool {
        self.is_within(MODERATE, true)
    }

    /// Whether every magnitude is in `range`, or is an allowed 0. That is not known of a lazy array.
    fn is_within(&self, range: [f64; 2], allows_zero: bool) -> bool {
        let (ty, mut buffer) = (self.known(), [0; CHUNK]);
        let mut check = |start: usize| -> Result<bool> {
            let len = CHUNK.min(ty.bytes() - start);
            B::download(&self.value, start / ty.dtype.bytes(), &mut buffer[..len])?;
            floats!(B, ty.dtype, T => Ok(buffer[..len].chunks_exact(T::BYTES).fold(true, |all, bytes| {
                let size = T::read(bytes).abs();
                all & (range[0] as T <= size && size <= range[1] as T || allows_zero && size == 0.0)
            })))
        };
        !self.is_lazy()
            && (0..ty.bytes()).step_by(CHUNK).all(|start| matches!(check(start), Ok(true)))
    }
}
