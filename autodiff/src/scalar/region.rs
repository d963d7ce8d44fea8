//! How `scalar_fn!` tells a tracer where the ways through a function meet again. On floats and duals, all this does nothing.

use crate::Real;

/// A step of a *region*: an `if`, a loop or a call, which changes nothing but the values that it names as it ends.
pub enum Region<'a, T> {
    /// It starts. The number tells it from other regions of the source.
    Enter(u64),
    /// It leaves this float, which the tracer may replace.
    Float(&'a mut T),
    /// It leaves some other value, which has these bits if it is an integer or a `bool`.
    Other(Option<u64>),
    /// It ends.
    Leave,
    /// The function is about to do what has no formula, such as printing.
    Opaque,
}

/// Passes `event` to the type of number.
#[inline(always)]
pub fn note_region<T: Real>(event: Region<'_, T>) {
    T::note_region(event);
}

/// A value that a region can leave.
pub trait Join<T> {
    /// Notes each of its parts.
    fn join(&mut self);
}

impl<T: Real> Join<T> for T {
    #[inline(always)]
    fn join(&mut self) {
        note_region(Region::Float(self));
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl<T: Real> Join<T> for $integer {
            #[inline(always)]
            fn join(&mut self) {
                note_region::<T>(Region::Other((size_of::<Self>() <= 8).then_some(*self as u64)));
            }
        }
    )*};
}
integers!(bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

macro_rules! tuples {
    ($(($($part:ident $position:tt),*))*) => {$(
        impl<T, $($part: Join<T>),*> Join<T> for ($($part,)*) {
            #[inline(always)]
            fn join(&mut self) {
                $(self.$position.join();)*
            }
        }
    )*};
}
tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl<T, J: Join<T>, const N: usize> Join<T> for [J; N] {
    #[inline(always)]
    fn join(&mut self) {
        self.iter_mut().for_each(J::join);
    }
}

/// A value of any type, for a function of `T`s. Method lookup finds `note` here if it is `Join`, and otherwise in [`Unjoinable`].
pub struct Left<'a, T, V>(pub &'a mut V, pub core::marker::PhantomData<T>);

impl<T, V: Join<T>> Left<'_, T, V> {
    /// Notes each part of the value.
    #[inline(always)]
    pub fn note(self) {
        self.0.join();
    }
}

/// See [`Left`].
pub trait Unjoinable {
    /// Notes that the value cannot be joined.
    fn note(self);
}

impl<T: Real, V> Unjoinable for Left<'_, T, V> {
    #[inline(always)]
    fn note(self) {
        note_region::<T>(Region::Other(None));
    }
}
