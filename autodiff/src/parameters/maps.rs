//! [`Parameters`] for maps with text keys. Their entries go in the order of the keys.

use super::{Key, Node, Parameters};
use crate::Backend;
use alloc::{collections::BTreeMap, vec::Vec};
use core::borrow::Borrow;

/// What a walk needs of a map. Going by positions would take quadratic time, and lose the keys.
pub trait Map<B: Backend> {
    fn sorted(&self) -> Vec<(&str, &Node<'_, B>)>;
    fn sorted_mut(&mut self) -> Vec<(&str, &mut Node<'_, B>)>;
    fn find(&self, key: &str) -> Option<&Node<'_, B>>;
    fn find_mut(&mut self, key: &str) -> Option<&mut Node<'_, B>>;
}

fn by_key<'a, T>(entries: impl Iterator<Item = (&'a str, T)>) -> Vec<(&'a str, T)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_unstable_by_key(|&(key, _)| key);
    entries
}

macro_rules! map {
    ([$($generics:tt)*] $map:ty) => {
        impl<T: Parameters, $($generics)*> Map<T::Backend> for $map {
            fn sorted(&self) -> Vec<(&str, &Node<'_, T::Backend>)> {
                by_key(self.iter().map(|(key, child)| (key.borrow(), child as _)))
            }

            fn sorted_mut(&mut self) -> Vec<(&str, &mut Node<'_, T::Backend>)> {
                by_key(self.iter_mut().map(|(key, child)| (key.borrow(), child as _)))
            }

            fn find(&self, key: &str) -> Option<&Node<'_, T::Backend>> {
                Some(self.get(key)?)
            }

            fn find_mut(&mut self, key: &str) -> Option<&mut Node<'_, T::Backend>> {
                Some(self.get_mut(key)?)
            }
        }

        impl<T: Parameters, $($generics)*> Parameters for $map {
            type Backend = T::Backend;

            fn child(&self, position: usize) -> Option<(Key, &Node<'_, T::Backend>)> {
                Some((Key::Entry, self.sorted().into_iter().nth(position)?.1))
            }

            fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, T::Backend>)> {
                Some((Key::Entry, self.sorted_mut().into_iter().nth(position)?.1))
            }

            fn settings(&self, f: &mut dyn FnMut(&dyn core::fmt::Debug)) {
                self.sorted().iter().for_each(|(key, _)| f(key));
            }

            fn as_map(&self) -> Option<&dyn Map<T::Backend>> {
                Some(self)
            }

            fn as_map_mut(&mut self) -> Option<&mut dyn Map<T::Backend>> {
                Some(self)
            }
        }
    };
}

map!([K: Borrow<str> + Ord] BTreeMap<K, T>);
#[cfg(feature = "std")]
map!([K: Borrow<str> + Eq + core::hash::Hash, S: core::hash::BuildHasher] std::collections::HashMap<K, T, S>);
