//! [`Parameters`] for arrays, and for the standard containers.

use super::{Key, Node, Parameters};
use crate::{Array, Backend};

impl<B: Backend> Parameters for Array<B> {
    type Backend = B;

    fn child(&self, _: usize) -> Option<(Key, &Node<'_, B>)> {
        None
    }

    fn child_mut(&mut self, _: usize) -> Option<(Key, &mut Node<'_, B>)> {
        None
    }

    fn as_array(&self) -> Option<&Self> {
        Some(self)
    }

    fn as_array_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}

/// Containers that can be seen as a slice of children.
macro_rules! containers {
    ($($(#[$gate:meta])* [$($generics:tt)*] $container:ty, $key:ident;)*) => {$(
        $(#[$gate])*
        impl<T: Parameters, $($generics)*> Parameters for $container {
            type Backend = T::Backend;

            fn child(&self, position: usize) -> Option<(Key, &Node<'_, T::Backend>)> {
                Some((Key::$key, self.as_slice().get(position)?))
            }

            fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, T::Backend>)> {
                Some((Key::$key, self.as_mut_slice().get_mut(position)?))
            }
        }
    )*};
}
containers! {
    [] Option<T>, Inner;
    [const N: usize] [T; N], Position;
    #[cfg(feature = "alloc")]
    [] alloc::vec::Vec<T>, Position;
}

#[cfg(feature = "alloc")]
impl<T: Parameters> Parameters for alloc::boxed::Box<T> {
    type Backend = T::Backend;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, T::Backend>)> {
        (position == 0).then_some((Key::Inner, &**self))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, T::Backend>)> {
        (position == 0).then_some((Key::Inner, &mut **self))
    }
}

/// This lets a function that is traced or differentiated use `?`. An error has no arrays.
impl<T: Parameters, E> Parameters for Result<T, E> {
    type Backend = T::Backend;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, T::Backend>)> {
        Some((Key::Inner, self.as_ref().ok().filter(|_| position == 0)?))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, T::Backend>)> {
        Some((Key::Inner, self.as_mut().ok().filter(|_| position == 0)?))
    }
}

macro_rules! tuples {
    ($(($($item:ident $field:tt),*))*) => {$(
        impl<T: Parameters, $($item: Parameters<Backend = T::Backend>),*> Parameters for (T, $($item),*) {
            type Backend = T::Backend;

            fn child(&self, position: usize) -> Option<(Key, &Node<'_, T::Backend>)> {
                match position {
                    0 => Some((Key::Position, &self.0)),
                    $($field => Some((Key::Position, &self.$field)),)*
                    _ => None,
                }
            }

            fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, T::Backend>)> {
                match position {
                    0 => Some((Key::Position, &mut self.0)),
                    $($field => Some((Key::Position, &mut self.$field)),)*
                    _ => None,
                }
            }
        }
    )*};
}
tuples! {
    () (U 1) (U 1, V 2) (U 1, V 2, W 3) (U 1, V 2, W 3, X 4) (U 1, V 2, W 3, X 4, Y 5)
}
