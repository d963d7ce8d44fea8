//! Two vectors as one. A long formula then has two chains of instructions in flight, in turn, and
//! does not wait for each result.

use super::{FloatLanes, Lanes};
use core::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

#[derive(Clone, Copy)]
pub struct Two<V>(pub V, pub V);

impl<V: Copy> Two<V> {
    /// The same vector twice.
    #[inline(always)]
    pub fn of(half: V) -> Self {
        Self(half, half)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $(, $other:ident)?;)*) => {$(
        impl<V: $operator<Output = V>> $operator for Two<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                Self(self.0.$method($($other.0)?), self.1.$method($($other.1)?))
            }
        }
    )*};
}
operators! {
    Add add, other; Sub sub, other; Mul mul, other; Div div, other; Neg neg;
    BitAnd bitand, other; BitOr bitor, other;
}

/// Methods that work on each half by itself.
macro_rules! halves {
    ($($method:ident($($other:ident),*) -> $output:ty;)*) => {
        inlined!($(fn $method(self $(, $other: Self)*) -> $output {
            Two(self.0.$method($($other.0),*), self.1.$method($($other.1),*))
        })*);
    };
}

impl<V: Lanes> Lanes for Two<V> {
    type Scalar = V::Scalar;
    type Mask = Two<V::Mask>;
    const LEN: usize = 2 * V::LEN;

    halves! {
        mul_add(factor, term) -> Self;
        less(other) -> Self::Mask;
        less_equal(other) -> Self::Mask;
        equal(other) -> Self::Mask;
        is_nan() -> Self::Mask;
    }

    inlined! {
        fn splat(self, value: V::Scalar) -> Self { Self(self.0.splat(value), self.0.splat(value)) }
        fn load(self, values: &[V::Scalar]) -> Self { Self(self.0.load(values), self.1.load(&values[V::LEN..])) }
        fn first(self) -> V::Scalar { self.0.first() }

        fn store(self, values: &mut [V::Scalar]) {
            self.0.store(values);
            self.1.store(&mut values[V::LEN..]);
        }

        fn load_part(self, values: &[V::Scalar]) -> Self {
            Self(self.0.load_part(values), self.1.load_part(&values[V::LEN.min(values.len())..]))
        }

        fn store_part(self, values: &mut [V::Scalar]) {
            // A masked store is slow on some processors, even one that stores nothing.
            match values.split_at_mut_checked(V::LEN) {
                Some((first, second)) => {
                    self.0.store(first);
                    if !second.is_empty() {
                        self.1.store_part(second);
                    }
                }
                None => self.0.store_part(values),
            }
        }

        fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
            Self(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
        }

        fn interleave(self, other: Self) -> [Self; 2] {
            let ([a, b], [c, d]) = (self.0.interleave(other.0), self.1.interleave(other.1));
            [Self(a, b), Self(c, d)]
        }

        fn deinterleave(self, other: Self) -> [Self; 2] {
            let ([a, b], [c, d]) = (self.0.deinterleave(self.1), other.0.deinterleave(other.1));
            [Self(a, c), Self(b, d)]
        }
    }
}

impl<V: FloatLanes> FloatLanes for Two<V> {
    halves! {
        sqrt() -> Self;
        floor() -> Self;
        ceil() -> Self;
        round_ties_even() -> Self;
        and_bits(other) -> Self;
        or_bits(other) -> Self;
        add_bits(other) -> Self;
        at_most(limit) -> Self;
        at_least(limit) -> Self;
        scale(power) -> Self;
        scale_down(power) -> Self;
    }

    inlined! {
        fn shift_bits_left(self, by: u32) -> Self { Self(self.0.shift_bits_left(by), self.1.shift_bits_left(by)) }
        fn shift_bits_right(self, by: u32) -> Self { Self(self.0.shift_bits_right(by), self.1.shift_bits_right(by)) }
    }
}
