//! Structures of arrays: models, their gradients, and the arguments of derivatives.

mod containers;
#[cfg(feature = "alloc")]
pub mod evidence;
mod largest;
#[cfg(feature = "alloc")]
mod maps;
mod name;
mod tied;

use crate::{Array, Backend, Differentiable, Result};
use core::fmt;
pub(crate) use largest::Largest;
pub use name::{Name, ShortName};
pub use tied::Tied;

/// A [`Parameters`] of any type.
pub type Node<'a, B> = dyn Parameters<Backend = B> + 'a;

/// How a child is named within its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// By the name of a field.
    Field(&'static str),
    /// By the name of a field that is saved and loaded, but not trained.
    Frozen(&'static str),
    /// By its position.
    Position,
    /// Not at all: it is the content of a wrapper such as `Option`.
    Inner,
    /// By its key in a map.
    Entry,
}

/// An array, or a structure of arrays: a tuple, a Rust array, a `Vec`, a `Box`, an `Option`, a map
/// with text keys, or a struct or an enum with `#[derive(Parameters)]`.
///
/// The derive skips fields that are plain numbers, `bool` or `String`. Mark a field `#[parameters(skip)]` to
/// leave it out, `#[parameters(frozen)]` to save it but not train it, or
/// `#[parameters(rename = "name")]`. An enum has the fields of its current variant, whose name is no part
/// of theirs, and a variant with one unnamed field is just that field.
///
/// ```
/// # use keepdim::prelude::*;
/// #[derive(Clone, Parameters)]
/// struct Model {
///     layers: Vec<Linear>,
///     scale: Tensor,
/// }
///
/// let layers = vec![Linear::new(4, 2, &mut Init::new(0))];
/// let mut names = Vec::new();
/// Model { layers, scale: Tensor::new(1.0_f32) }.visit(|name, _| names.push(name.to_string()));
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias", "scale"]);
/// ```
pub trait Parameters {
    /// The back end of its arrays.
    type Backend: Backend;

    /// The child at `position`, or `None` past the last.
    fn child(&self, position: usize) -> Option<(Key, &Node<'_, Self::Backend>)>;

    /// As [`child`](Self::child).
    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, Self::Backend>)>;

    /// Itself, if it is an array.
    fn as_array(&self) -> Option<&Array<Self::Backend>> {
        None
    }

    /// As [`as_array`](Self::as_array).
    fn as_array_mut(&mut self) -> Option<&mut Array<Self::Backend>> {
        None
    }

    /// Calls `f` on each of its own fields that is not a child, and could change what it computes.
    /// `jit` traces again when one of them prints differently, so each must print all that matters.
    /// The derive does not rely on that: it also compares skipped fields themselves.
    fn settings(&self, _f: &mut dyn FnMut(&dyn fmt::Debug)) {}

    // Firmware with no allocator links none of these.

    /// Calls `f` with a way to compare each setting whose text may leave something out.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn evidence(&self, _f: &mut dyn FnMut(evidence::Evidence<'_, Self::Backend>)) {}

    /// The names, within it, of each tied copy and of its source.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn ties(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Itself, if it finds its children by key.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn as_map(&self) -> Option<&dyn maps::Map<Self::Backend>> {
        None
    }

    /// As `as_map`.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn as_map_mut(&mut self) -> Option<&mut dyn maps::Map<Self::Backend>> {
        None
    }

    /// A copy in which every array is [`lazy`](Array::lazy).
    #[must_use]
    fn lazy(&self) -> Self
    where
        Self: Sized + Clone,
    {
        let mut lazy = self.clone();
        lazy.visit_mut(|_, array| *array = Array::lazy(array));
        lazy
    }

    /// Computes all its lazy arrays together, so that they share work. See [`Array::eval`].
    fn eval(&self) -> Result<Self>
    where
        Self: Sized + Clone,
    {
        let mut results = self.clone();
        crate::array::force(&mut results);
        walk(&results, |_, array| if array.is_absent() { Ok(()) } else { array.status() })?;
        Ok(results)
    }

    /// Calls `f` on each array, in the order of declaration.
    fn visit(&self, mut f: impl FnMut(&Name<'_>, &Array<Self::Backend>))
    where
        Self: Sized,
    {
        let _ = walk(self, |name, array| {
            f(name, array);
            Ok(())
        });
    }

    /// As [`visit`](Self::visit), to change or replace them.
    fn visit_mut(&mut self, mut f: impl FnMut(&Name<'_>, &mut Array<Self::Backend>))
    where
        Self: Sized,
    {
        let _ = walk_mut(self, |name, array| {
            f(name, array);
            Ok(())
        });
    }

    /// Makes each trainable array a variable, whose history starts here, for
    /// [`backward`](Array::backward). An optimiser's step makes them constants again.
    #[must_use]
    fn tracked(mut self) -> Self
    where
        Self: Sized,
        Self::Backend: Differentiable,
    {
        self.visit_mut(|name, array| {
            if name.trains(array) {
                *array = array.detach().variable(0);
            }
        });
        self
    }
}

/// What is done to each array `A` of a structure. Unlike `dyn FnMut`, it has only one method to link.
trait Visitor<A> {
    fn visit(&mut self, name: &Name<'_>, array: A) -> Result<()>;
}

impl<A, F: FnMut(&Name<'_>, A) -> Result<()>> Visitor<A> for F {
    fn visit(&mut self, name: &Name<'_>, array: A) -> Result<()> {
        self(name, array)
    }
}

/// Visits each array under `node`, until `f` fails.
#[inline(always)]
pub(crate) fn walk<B: Backend>(
    node: &Node<'_, B>,
    mut f: impl FnMut(&Name<'_>, &Array<B>) -> Result<()>,
) -> Result<()> {
    descend(node, &Name::ROOT, &mut f)
}

fn descend<'n, B: Backend>(
    node: &'n Node<'_, B>,
    name: &Name<'_>,
    f: &mut dyn Visitor<&'n Array<B>>,
) -> Result<()> {
    if let Some(array) = node.as_array() {
        return f.visit(name, array);
    }
    for_each_child(node, name, |name, child| descend(child, name, f))
}

/// Visits each child of `node`, which has `name`, until `f` fails.
#[inline(always)]
pub fn for_each_child<'n, B: Backend>(
    node: &'n Node<'_, B>,
    name: &Name<'_>,
    mut f: impl FnMut(&Name<'_>, &'n Node<'n, B>) -> Result<()>,
) -> Result<()> {
    #[cfg(feature = "alloc")]
    if let Some(map) = node.as_map() {
        return map.sorted().into_iter().try_for_each(|(key, child)| f(&name.entry(key), child));
    }
    let mut position = 0;
    while let Some((key, child)) = node.child(position) {
        f(&name.then(key, position), child)?;
        position += 1;
    }
    Ok(())
}

/// As [`walk`].
#[inline(always)]
pub(crate) fn walk_mut<B: Backend>(
    node: &mut Node<'_, B>,
    mut f: impl FnMut(&Name<'_>, &mut Array<B>) -> Result<()>,
) -> Result<()> {
    descend_mut(node, &Name::ROOT, &mut f)
}

fn descend_mut<B: Backend>(
    node: &mut Node<'_, B>,
    name: &Name<'_>,
    f: &mut dyn for<'n> Visitor<&'n mut Array<B>>,
) -> Result<()> {
    if let Some(array) = node.as_array_mut() {
        return f.visit(name, array);
    }
    #[cfg(feature = "alloc")]
    if let Some(map) = node.as_map_mut() {
        let mut entries = map.sorted_mut().into_iter();
        return entries.try_for_each(|(key, child)| descend_mut(child, &name.entry(key), f));
    }
    let mut position = 0;
    while let Some((key, child)) = node.child_mut(position) {
        descend_mut(child, &name.then(key, position), f)?;
        position += 1;
    }
    Ok(())
}

/// Implements [`Parameters`] for a struct of this crate, which builds without its derive.
macro_rules! fields {
    ([$($generics:tt)*] $type:ty, $backend:ty; $($position:literal $key:ident $field:ident),*; $($setting:ident),*) => {
        impl<$($generics)*> $crate::Parameters for $type {
            type Backend = $backend;

            fn child(&self, position: usize) -> Option<($crate::Key, &$crate::Node<'_, $backend>)> {
                match position {
                    $($position => Some(($crate::Key::$key(stringify!($field)), &self.$field)),)*
                    _ => None,
                }
            }

            fn settings(&self, _f: &mut dyn FnMut(&dyn core::fmt::Debug)) {
                if const { <$backend as $crate::Backend>::DEFERS } {
                    $(_f(&self.$setting);)*
                }
            }

            fn child_mut(&mut self, position: usize) -> Option<($crate::Key, &mut $crate::Node<'_, $backend>)> {
                match position {
                    $($position => Some(($crate::Key::$key(stringify!($field)), &mut self.$field)),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use fields;

/// A field that the derive skips. Method lookup finds `show` here if the field is `Debug`, and
/// otherwise in [`Opaque`].
pub struct Setting<'a, T>(pub &'a T);

impl<T: fmt::Debug> Setting<'_, T> {
    /// Passes the field to `f`.
    pub fn show(&self, f: &mut dyn FnMut(&dyn fmt::Debug)) {
        f(self.0);
    }
}

/// See [`Setting`].
pub trait Opaque {
    /// Shows nothing.
    fn show(&self, _: &mut dyn FnMut(&dyn fmt::Debug)) {}
}

impl<T> Opaque for Setting<'_, T> {}

/// Its argument, if this crate has the feature `alloc`. The derive cannot see this crate's features.
#[cfg(feature = "alloc")]
#[doc(hidden)]
#[macro_export]
macro_rules! with_alloc {
    ($($item:tt)*) => { $($item)* };
}

/// Nothing, since this crate lacks the feature `alloc`.
#[cfg(not(feature = "alloc"))]
#[doc(hidden)]
#[macro_export]
macro_rules! with_alloc {
    ($($item:tt)*) => {};
}
