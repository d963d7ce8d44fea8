//! What a kernel may do with a vector, and the vector of one lane.

use super::cache::Hints;
use crate::number::{Arithmetic, Format, Number};
use core::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

/// The most lanes that a vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A vector of numbers. Methods that make one take `self` only as proof of the instruction set.
pub trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Scalar: Number;
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask>;
    const LEN: usize;

    fn splat(self, value: Self::Scalar) -> Self;
    /// The first `LEN` of `values`.
    fn load(self, values: &[Self::Scalar]) -> Self;
    fn store(self, values: &mut [Self::Scalar]);
    /// `self * factor + term`, rounded once or twice.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn less_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn is_nan(self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;
    /// The lanes of `self` and `other` in turn: their first halves, then their second halves.
    fn interleave(self, other: Self) -> [Self; 2];
    /// The inverse: the even lanes of both, then the odd ones.
    fn deinterleave(self, other: Self) -> [Self; 2];

    #[inline(always)]
    fn len(self) -> usize {
        Self::LEN
    }

    /// The first of `pair` in the even lanes, and the second in the odd ones.
    #[inline(always)]
    fn splat_pair(self, pair: &[Self::Scalar; 2]) -> Self {
        self.splat(pair[0]).interleave(self.splat(pair[1]))[0]
    }

    /// Up to `LEN` values, and the lanes of `self` after them.
    #[inline(always)]
    fn load_part(self, values: &[Self::Scalar]) -> Self {
        let mut lanes = [Self::Scalar::default(); MAX_LANES];
        self.store(&mut lanes);
        lanes[..Self::LEN].iter_mut().zip(values).for_each(|(lane, &value)| *lane = value);
        self.load(&lanes)
    }

    /// Stores as many lanes as `values` has room for.
    #[inline(always)]
    fn store_part(self, values: &mut [Self::Scalar]) {
        let mut lanes = [Self::Scalar::default(); MAX_LANES];
        self.store(&mut lanes);
        values.iter_mut().zip(&lanes[..Self::LEN]).for_each(|(value, &lane)| *value = lane);
    }

    /// As [`load_part`](Self::load_part), but faster where `values` mostly fill a vector, or more.
    #[inline(always)]
    fn load_some(self, values: &[Self::Scalar]) -> Self {
        if values.len() >= Self::LEN { self.load(values) } else { self.load_part(values) }
    }

    /// Likewise for [`store_part`](Self::store_part).
    #[inline(always)]
    fn store_some(self, values: &mut [Self::Scalar]) {
        if values.len() >= Self::LEN { self.store(values) } else { self.store_part(values) }
    }

    /// The first `count` lanes of `self`, and the rest of `other`.
    #[inline(always)]
    fn first_lanes(self, count: usize, other: Self) -> Self {
        let (zero, one) = (self.splat(Self::Scalar::NOUGHT), self.splat(Self::Scalar::UNIT));
        Self::select(one.load_part(&Self::Scalar::NOUGHTS[..count]).equal(zero), self, other)
    }

    /// Combines all lanes as a balanced tree.
    #[inline(always)]
    fn fold_lanes(mut self, combine: impl Fn(Self, Self) -> Self) -> Self::Scalar {
        for _ in 0..Self::LEN.ilog2() {
            let [low, high] = self.interleave(self);
            self = combine(low, high);
        }
        self.first()
    }

    #[inline(always)]
    fn sum_lanes(self) -> Self::Scalar {
        self.fold_lanes(
            #[inline(always)]
            |a, b| a + b,
        )
    }

    /// Folds each of the first `LEN` of `vectors`, into one lane for each.
    #[inline(always)]
    fn fold_each(mut vectors: [Self; MAX_LANES], combine: impl Fn(Self, Self) -> Self) -> Self {
        // Each round halves the number of vectors, and the lanes that each result has in them.
        for half in [8, 4, 2, 1] {
            for k in 0..if half < Self::LEN { half } else { 0 } {
                let [low, high] = vectors[k].interleave(vectors[k + half]);
                vectors[k] = combine(low, high);
            }
        }
        vectors[0]
    }

    /// The first `LEN` of `rows` as a square, transposed.
    #[inline(always)]
    fn transposed(mut rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
        for round in [2, 4, 8, 16] {
            if round <= Self::LEN {
                let before = rows;
                for k in 0..Self::LEN / 2 {
                    [rows[2 * k], rows[2 * k + 1]] =
                        before[k].interleave(before[k + Self::LEN / 2]);
                }
            }
        }
        rows
    }

    #[inline(always)]
    fn first(self) -> Self::Scalar {
        let mut lanes = [Self::Scalar::default(); MAX_LANES];
        self.store(&mut lanes);
        lanes[0]
    }
}

/// A vector of floats. The `bits` methods treat each lane as an unsigned integer.
pub trait FloatLanes: Lanes<Scalar: Format> + Neg<Output = Self> {
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn and_bits(self, other: Self) -> Self;
    fn or_bits(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn shift_bits_left(self, by: u32) -> Self;
    fn shift_bits_right(self, by: u32) -> Self;

    /// The lesser of `self`, which may be NaN and then stays so, and `limit`, which is not.
    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        Self::select(limit.less(self), limit, self)
    }

    /// Likewise the greater.
    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        Self::select(self.less(limit), limit, self)
    }

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        self.splat(Self::Scalar::nearest(value))
    }

    #[inline(always)]
    fn bit_pattern(self, bits: u64) -> Self {
        self.splat(Self::Scalar::with_bits(bits))
    }

    /// `self * 2^power`, for a whole `power` up to twice the range of the exponent.
    #[inline(always)]
    fn scale(self, power: Self) -> Self {
        // Adding this leaves the biased exponent in the lowest bits. Two factors, each normal,
        // round a subnormal result only once.
        let shifter = (3_u64 << (Self::Scalar::FRACTION - 1)) + u64::from(Self::Scalar::BIAS);
        let shifter = self.constant(shifter as f64);
        let first = power.mul_add(self.constant(0.5), shifter);
        let second = power - (first - shifter) + shifter;
        let bits = Self::Scalar::FRACTION;
        self * first.shift_bits_left(bits) * second.shift_bits_left(bits)
    }

    /// Likewise for a `power` of at most 0, and at least one and a half times the least exponent.
    #[inline(always)]
    fn scale_down(self, power: Self) -> Self {
        let (bits, bias) = (Self::Scalar::FRACTION, u64::from(Self::Scalar::BIAS));
        let first = power + self.constant(((3 << (bits - 1)) + bias + bias / 2) as f64);
        self * first.shift_bits_left(bits) * self.bit_pattern((bias - bias / 2) << bits)
    }
}

/// `out[k] = f(x[k])`, a vector at a time. `lanes` fills the last one.
#[inline(always)]
pub(crate) fn map_lanes<V: Lanes>(
    lanes: V,
    x: &[V::Scalar],
    out: &mut [V::Scalar],
    mut hints: Hints,
    f: impl Fn(V) -> V,
) {
    let len = x.len().min(out.len());
    for start in (0..len).step_by(V::LEN) {
        if V::LEN > 4 {
            hints.advance(size_of::<V>());
        }
        f(lanes.load_some(&x[start..len])).store_some(&mut out[start..len]);
    }
}

/// A vector of one lane.
#[derive(Clone, Copy)]
pub struct Single<T>(pub T);

macro_rules! operators {
    ($($operator:ident $method:ident $arithmetic:ident),*) => {$(
        impl<T: Number> $operator for Single<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$arithmetic(other.0))
            }
        }
    )*};
}
operators!(Add add plus, Sub sub minus, Mul mul times, Div div over);

impl<T: Number> Neg for Single<T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.negated())
    }
}

impl<T: Number> Lanes for Single<T> {
    type Scalar = T;
    type Mask = bool;
    const LEN: usize = 1;

    inlined! {
        fn splat(self, value: T) -> Self { Self(value) }
        fn load(self, values: &[T]) -> Self { Self(values[0]) }
        fn store(self, values: &mut [T]) { values[0] = self.0 }
        fn first(self) -> T { self.0 }
        fn mul_add(self, factor: Self, term: Self) -> Self { self * factor + term }
        fn less(self, other: Self) -> bool { self.0 < other.0 }
        fn less_equal(self, other: Self) -> bool { self.0 <= other.0 }
        fn equal(self, other: Self) -> bool { self.0 == other.0 }
        fn is_nan(self) -> bool { self.0.is_unordered() }
        fn select(mask: bool, if_true: Self, if_false: Self) -> Self { if mask { if_true } else { if_false } }
        fn interleave(self, other: Self) -> [Self; 2] { [self, other] }
        fn deinterleave(self, other: Self) -> [Self; 2] { [self, other] }
    }
}

macro_rules! single_float {
    ($float:ident, $sqrt:path, $floor:ident, $ceil:ident, $round:ident) => {
        impl FloatLanes for Single<$float> {
            inlined! {
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn floor(self) -> Self { Self(libm::$floor(self.0)) }
                fn ceil(self) -> Self { Self(libm::$ceil(self.0)) }
                fn round_ties_even(self) -> Self { Self(libm::$round(self.0)) }
                fn and_bits(self, other: Self) -> Self { Self($float::from_bits(self.0.to_bits() & other.0.to_bits())) }
                fn or_bits(self, other: Self) -> Self { Self($float::from_bits(self.0.to_bits() | other.0.to_bits())) }
                fn add_bits(self, other: Self) -> Self { Self($float::from_bits(self.0.to_bits().wrapping_add(other.0.to_bits()))) }
                fn shift_bits_left(self, by: u32) -> Self { Self($float::from_bits(self.0.to_bits() << by)) }
                fn shift_bits_right(self, by: u32) -> Self { Self($float::from_bits(self.0.to_bits() >> by)) }
            }
        }
    };
}
single_float!(f32, super::root::sqrtf, floorf, ceilf, roundevenf);
single_float!(f64, libm::sqrt, floor, ceil, roundeven);
