//! How `jit` tells whether a skipped field has changed. Its `Debug` text is not enough, since that may
//! leave things out, or not exist.
//!
//! The derive calls a method on `&&&Field`. Method lookup takes off one reference at a time, and so finds
//! the first of the traits below whose bounds the field's type meets.

use super::{Node, Parameters};
use crate::{Array, Backend};
use alloc::boxed::Box;
use core::{any::Any, marker::PhantomData};

/// What is known of one skipped field.
pub enum Evidence<'a, B: Backend> {
    /// Its text says all.
    Printed,
    /// It is compared by its arrays' elements, and by its own settings.
    Arrays(&'a Node<'a, B>),
    /// A copy, to compare by `==`.
    Value(Box<dyn Comparable>),
    /// Nothing, so the function must be traced again.
    Unknown,
}

/// `PartialEq` for a value of any type.
pub trait Comparable: Any + Send + Sync {
    /// Whether `other` has the same type, and is equal.
    fn equals(&self, other: &dyn Comparable) -> bool;
}

impl<T: PartialEq + Any + Send + Sync> Comparable for T {
    fn equals(&self, other: &dyn Comparable) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

/// A skipped field of a structure on back end `B`. `MAY_BORROW` says that its type names one of the
/// structure's generic parameters, so that no copy of it can be kept.
pub struct Field<'a, T, B, const MAY_BORROW: bool>(pub &'a T, pub PhantomData<B>);

macro_rules! choices {
    ($($(#[$doc:meta])* $choice:ident for [$($references:tt)*] $may_borrow:tt $(, const $flag:ident)? where [$($bounds:tt)*] |$field:ident| $evidence:expr;)*) => {$(
        $(#[$doc])*
        pub trait $choice<'a, B: Backend> {
            /// How to compare the field.
            fn evidence(&self) -> Evidence<'a, B>;
        }

        impl<'a, B: Backend, T $(, const $flag: bool)?> $choice<'a, B> for $($references)* Field<'a, T, B, $may_borrow>
        where
            $($bounds)*
        {
            fn evidence(&self) -> Evidence<'a, B> {
                let $field = self.0;
                $evidence
            }
        }
    )*};
}

choices! {
    /// The first choice.
    ByArrays for [&&] ANY, const ANY where [T: Parameters<Backend = B>] |field| Evidence::Arrays(field);
    /// The second, for a field that borrows nothing.
    ByValue for [&] false where [T: PartialEq + Clone + Any + Send + Sync] |field| Evidence::Value(Box::new(field.clone()));
    /// The second, for one that may.
    ByText for [&] true where [T: PrintsAll] |_field| Evidence::Printed;
    /// The last. A type with no bytes has only one value.
    ByNothing for [] ANY, const ANY where [] |_field| if size_of::<T>() == 0 { Evidence::Printed } else { Evidence::Unknown };
}

/// Marks a type whose `Debug` text, as `jit` asks for it, tells any two values apart.
pub trait PrintsAll {}

macro_rules! prints_all {
    ($([$($generics:tt)*] $type:ty),*) => {$(impl<$($generics)*> PrintsAll for $type {})*};
}
prints_all! {
    [] bool, [] char, [] f32, [] f64, [] i8, [] i16, [] i32, [] i64, [] isize, [] u8, [] u16, [] u32, [] u64,
    [] usize, [] str, [] alloc::string::String, [B: Backend] Array<B>, [T: PrintsAll + ?Sized] &T,
    [T: PrintsAll] [T], [T: PrintsAll, const N: usize] [T; N], [T: PrintsAll] Option<T>,
    [T: PrintsAll] alloc::vec::Vec<T>
}
