//! [`Lanes`](super::Lanes) for the vectors of `fearless_simd`.

/// Implements `Isa` for a token. After each vector type come the methods of `Lanes` for which the
/// processor has better instructions than the defaults.
macro_rules! isa {
    ($token:ty, $registers:expr, $f32s:ident $own32:tt, $f64s:ident $own64:tt) => {
        impl $crate::simd::Isa for $token {
            type F32 = fearless_simd::$f32s<Self>;
            type F64 = fearless_simd::$f64s<Self>;
            const REGISTERS: usize = $registers;

            inlined! {
                fn f32s(self, value: f32) -> Self::F32 { fearless_simd::SimdBase::splat(self, value) }
                fn f64s(self, value: f64) -> Self::F64 { fearless_simd::SimdBase::splat(self, value) }
            }
        }
        $crate::simd::vector::lanes!($token, $f32s, f32, $own32);
        $crate::simd::vector::lanes!($token, $f64s, f64, $own64);
    };
}

macro_rules! lanes {
    ($token:ty, $vector:ident, $scalar:ty, { $($own:tt)* }) => {
        const _: () = {
            use fearless_simd::{Select, SimdBase, SimdFloat};
            type V = fearless_simd::$vector<$token>;
            const LEN: usize = <V as SimdBase<$token>>::LEN;

            impl $crate::simd::Lanes for V {
                type Scalar = $scalar;
                type Mask = <V as SimdBase<$token>>::Mask;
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
                $($own)*
            }

            impl $crate::simd::FloatLanes for V {
                inlined! {
                    fn sqrt(self) -> V { SimdFloat::sqrt(self) }
                    fn floor(self) -> V { SimdFloat::floor(self) }
                    fn ceil(self) -> V { SimdFloat::ceil(self) }
                    fn round_ties_even(self) -> V { SimdFloat::round_ties_even(self) }
                    // Given a NaN, x86 returns the second operand, and NEON the NaN.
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
pub(super) use {isa, lanes};
