//! NEON, which every target that builds this file has, on the vectors of `fearless_simd`.

use super::Level;
use fearless_simd::{Select, SimdBase, SimdFloat, aarch64::Neon};

impl super::Isa for Neon {
    type F32 = fearless_simd::f32x4<Self>;
    type F64 = fearless_simd::f64x2<Self>;
    const REGISTERS: usize = 32;

    inlined! {
        fn f32s(self, value: f32) -> Self::F32 { SimdBase::splat(self, value) }
        fn f64s(self, value: f64) -> Self::F64 { SimdBase::splat(self, value) }
    }
}

macro_rules! lanes {
    ($vector:ident, $scalar:ty) => {
        const _: () = {
            type V = fearless_simd::$vector<Neon>;
            const LEN: usize = <V as SimdBase<Neon>>::LEN;

            impl super::Lanes for V {
                type Scalar = $scalar;
                type Mask = <V as SimdBase<Neon>>::Mask;
                const LEN: usize = LEN;

                inlined! {
                    fn splat(self, value: $scalar) -> V { SimdBase::splat(self.simd, value) }
                    fn load(self, values: &[$scalar]) -> V { V::from_slice(self.simd, &values[..LEN]) }
                    fn store(self, values: &mut [$scalar]) { self.store_slice(&mut values[..LEN]) }
                    fn mul_add(self, factor: V, term: V) -> V { SimdFloat::mul_add(self, factor, term) }
                    fn less(self, other: V) -> Self::Mask { self.simd_lt(other) }
                    fn less_equal(self, other: V) -> Self::Mask { self.simd_le(other) }
                    fn equal(self, other: V) -> Self::Mask { self.simd_eq(other) }
                    fn is_nan(self) -> Self::Mask { SimdFloat::is_nan(self) }
                    fn select(mask: Self::Mask, if_true: V, if_false: V) -> V { mask.select(if_true, if_false) }
                    fn interleave(self, other: V) -> [V; 2] { SimdBase::interleave(self, other).into() }
                    fn deinterleave(self, other: V) -> [V; 2] { SimdBase::deinterleave(self, other).into() }
                }
            }

            impl super::FloatLanes for V {
                inlined! {
                    fn sqrt(self) -> V { SimdFloat::sqrt(self) }
                    fn floor(self) -> V { SimdFloat::floor(self) }
                    fn ceil(self) -> V { SimdFloat::ceil(self) }
                    fn round_ties_even(self) -> V { SimdFloat::round_ties_even(self) }
                    // Given a NaN, these return it.
                    fn at_most(self, limit: V) -> V { SimdBase::min(limit, self) }
                    fn at_least(self, limit: V) -> V { SimdBase::max(limit, self) }
                    fn and_bits(self, other: V) -> V { V::from_bits(self.to_bits() & other.to_bits()) }
                    fn or_bits(self, other: V) -> V { V::from_bits(self.to_bits() | other.to_bits()) }
                    fn add_bits(self, other: V) -> V { V::from_bits(self.to_bits() + other.to_bits()) }
                    fn shift_bits_left(self, by: u32) -> V { V::from_bits(self.to_bits() << by) }
                    fn shift_bits_right(self, by: u32) -> V { V::from_bits(self.to_bits() >> by) }
                }
            }
        };
    };
}
lanes!(f32x4, f32);
lanes!(f64x2, f64);

impl super::cache::StreamLine for Neon {}

pub(super) fn has(level: Level) -> bool {
    level == Level::Neon
}

#[inline]
pub(crate) fn current() -> Option<Neon> {
    fearless_simd::Level::baseline().as_neon().filter(|_| Level::current() == Level::Neon)
}

macro_rules! native_dispatch {
    ($done:lifetime, narrow $isa:ident => $body:expr) => {
        $crate::simd::native_dispatch!($done, $isa => $body)
    };
    ($done:lifetime, narrow $body:expr) => {};
    ($done:lifetime, $isa:ident => $body:expr) => {
        if let Some($isa) = $crate::simd::current() {
            let result = $body;
            break $done result;
        }
    };
}
pub(crate) use native_dispatch;
