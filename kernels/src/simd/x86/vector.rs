//! What the vectors of AVX2 and AVX-512 have in common.

/// A register's worth of memory at any address. The intrinsics for that check their pointers in a debug build, by a call
/// for each vector.
#[repr(C, packed)]
pub(super) struct Unaligned<R>(pub R);

/// Declares the token `$name`, which proves one list of features, and makes vectors by two instructions.
macro_rules! token {
    ($name:ident, $registers:literal, $f32s:ident $f64s:ident; $($feature:tt),+) => {
        /// Proof of the instructions. So is any vector, since the first can only come from this.
        #[derive(Clone, Copy)]
        pub struct $name(());

        cpufeatures::new!(detector, $($feature),+);

        $(#[target_feature(enable = $feature)])+
        #[inline]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }

        impl $name {
            pub(super) fn is_present() -> bool {
                detector::get()
            }

            /// # Safety
            /// [`Self::is_present`] holds.
            #[inline(always)]
            pub(super) unsafe fn assume() -> Self {
                Self(())
            }
        }

        impl Isa for $name {
            type F32 = F32s;
            type F64 = F64s;
            const REGISTERS: usize = $registers;

            instructions! {
                fn f32s(self, value: f32) -> F32s { F32s($f32s(value)) }
                fn f64s(self, value: f64) -> F64s { F64s($f64s(value)) }
            }

            #[inline(always)]
            fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: `self` proves every feature that `enabled` has.
                unsafe { enabled(body) }
            }
        }
    };
}

/// Defines methods that are instructions on registers alone, one to a line.
macro_rules! instructions {
    ($(fn $name:ident $arguments:tt -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name $arguments -> $output {
            // SAFETY: an argument proves the instructions, and they touch no memory.
            unsafe { $body }
        }
    )*};
}

/// Declares a vector. After the names of its instructions come the items of `Lanes` and of `FloatLanes`
/// that are its own.
macro_rules! vector {
    (
        $name:ident($register:ty), $scalar:ty;
        $splat:ident $add:ident $sub:ident $mul:ident $div:ident $mul_add:ident
        $sqrt:ident $round:ident $min:ident $max:ident $and:ident $or:ident $xor:ident
        $bits:ident $floats:ident $add_bits:ident $left:ident $right:ident;
        { $($lanes:tt)* } { $($float_lanes:tt)* }
    ) => {
        #[derive(Clone, Copy)]
        pub struct $name($register);

        vector!($name: Add add $add, Sub sub $sub, Mul mul $mul, Div div $div, BitAnd bitand $and, BitOr bitor $or);

        impl core::ops::Neg for $name {
            type Output = Self;
            instructions!(fn neg(self) -> Self { Self($xor(self.0, $splat(-0.0))) });
        }

        impl Lanes for $name {
            type Scalar = $scalar;
            const LEN: usize = size_of::<$register>() / size_of::<$scalar>();

            instructions! {
                fn splat(self, value: $scalar) -> Self { Self($splat(value)) }
                fn mul_add(self, factor: Self, term: Self) -> Self { Self($mul_add(self.0, factor.0, term.0)) }
            }

            #[inline(always)]
            fn load(self, values: &[$scalar]) -> Self {
                assert!(values.len() >= Self::LEN);
                // SAFETY: the slice holds a vector, and any bits are one.
                Self(unsafe { (*values.as_ptr().cast::<super::vector::Unaligned<$register>>()).0 })
            }

            #[inline(always)]
            fn store(self, values: &mut [$scalar]) {
                assert!(values.len() >= Self::LEN);
                // SAFETY: as above.
                unsafe { (*values.as_mut_ptr().cast::<super::vector::Unaligned<$register>>()).0 = self.0 }
            }

            $($lanes)*
        }

        impl FloatLanes for $name {
            instructions! {
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn floor(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn ceil(self) -> Self { Self($round::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn round_ties_even(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
                // Given a NaN, these return the second operand.
                fn at_most(self, limit: Self) -> Self { Self($min(limit.0, self.0)) }
                fn at_least(self, limit: Self) -> Self { Self($max(limit.0, self.0)) }
                fn and_bits(self, other: Self) -> Self { Self($and(self.0, other.0)) }
                fn or_bits(self, other: Self) -> Self { Self($or(self.0, other.0)) }
                fn add_bits(self, other: Self) -> Self { Self($floats($add_bits($bits(self.0), $bits(other.0)))) }
                fn shift_bits_left(self, by: u32) -> Self { Self($floats($left($bits(self.0), _mm_cvtsi32_si128(by as i32)))) }
                fn shift_bits_right(self, by: u32) -> Self { Self($floats($right($bits(self.0), _mm_cvtsi32_si128(by as i32)))) }
            }

            $($float_lanes)*
        }
    };
    ($name:ident: $($operator:ident $method:ident $instruction:ident),*) => {$(
        impl core::ops::$operator for $name {
            type Output = Self;
            instructions!(fn $method(self, other: Self) -> Self { Self($instruction(self.0, other.0)) });
        }
    )*};
}

/// The comparisons of `Lanes`, by an instruction whose result `$wrap` makes a mask.
macro_rules! comparisons {
    ($compare:ident, $wrap:expr) => {
        instructions! {
            fn less(self, other: Self) -> Self::Mask { $wrap($compare::<_CMP_LT_OQ>(self.0, other.0)) }
            fn less_equal(self, other: Self) -> Self::Mask { $wrap($compare::<_CMP_LE_OQ>(self.0, other.0)) }
            fn equal(self, other: Self) -> Self::Mask { $wrap($compare::<_CMP_EQ_OQ>(self.0, other.0)) }
            fn is_nan(self) -> Self::Mask { $wrap($compare::<_CMP_UNORD_Q>(self.0, self.0)) }
        }
    };
}

pub(super) use {comparisons, instructions, token, vector};
