//! The names of arrays within a structure.

use super::{Key, Node};
use crate::{Array, Backend, Error, ErrorKind, Problem, Result};
use core::fmt;

/// The path to an array in a structure. It prints as PyTorch's names do: `layers.0.weight`.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    parent: Option<&'a Name<'a>>,
    key: Key,
    position: usize,
    /// For [`Key::Entry`], the key in the map.
    #[cfg(feature = "alloc")]
    entry: Option<&'a str>,
}

impl Name<'_> {
    /// The name of a whole structure, which is empty.
    #[doc(hidden)]
    pub const ROOT: Name<'static> = Name {
        parent: None,
        key: Key::Inner,
        position: 0,
        #[cfg(feature = "alloc")]
        entry: None,
    };

    pub(super) fn then(&self, key: Key, position: usize) -> Name<'_> {
        let mut name: Name<'_> = Name::ROOT;
        (name.parent, name.key, name.position) = (Some(self), key, position);
        name
    }

    #[cfg(feature = "alloc")]
    pub(super) fn entry<'a>(&'a self, key: &'a str) -> Name<'a> {
        Name { entry: Some(key), ..self.then(Key::Entry, 0) }
    }

    /// Its last part, if that is a field or a map's key.
    #[inline(always)]
    fn word(&self) -> &str {
        match self.key {
            Key::Field(field) | Key::Frozen(field) => field,
            #[cfg(feature = "alloc")]
            Key::Entry => self.entry.unwrap_or_default(),
            _ => "",
        }
    }

    /// Whether it is `path`, or lies below that: `layers.1.weight` is under `layers.1`, and
    /// `layers.10.weight` is not.
    pub fn is_under(&self, path: &str) -> bool {
        // The key of a map may itself have dots.
        #[cfg(feature = "alloc")]
        if self.entry.is_some_and(|key| key.contains('.')) {
            let text = alloc::string::ToString::to_string(self);
            if text.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')) {
                return true;
            }
        }
        self.is(path) || self.parent.is_some_and(|parent| parent.is_under(path))
    }

    /// Whether it prints as `text`.
    pub(crate) fn is(&self, text: &str) -> bool {
        let mut rest = Some(text.as_bytes());
        self.spell(&mut |piece| rest = rest.and_then(|rest| rest.strip_prefix(piece)));
        rest.is_some_and(<[u8]>::is_empty)
    }

    fn any_key(&self, test: fn(Key) -> bool) -> bool {
        test(self.key) || self.parent.is_some_and(|parent| parent.any_key(test))
    }

    /// Whether the array is under a frozen field.
    pub fn is_frozen(&self) -> bool {
        self.any_key(|key| matches!(key, Key::Frozen(_)))
    }

    /// Whether the array stands alone.
    pub(crate) fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    /// Whether the array is under a field, and so belongs to a model.
    pub(crate) fn is_field(&self) -> bool {
        self.any_key(|key| matches!(key, Key::Field(_)))
    }

    /// Whether `array`, which has this name, gets a gradient, or is one. It does unless it is frozen or
    /// not a float. A failed one does too, to pass on its error.
    pub fn trains<B: Backend>(&self, array: &Array<B>) -> bool {
        !self.is_frozen()
            && array.ty().map_or_else(
                |error| !matches!(error.kind(), ErrorKind::NoGradient),
                |ty| ty.dtype.is_float(),
            )
    }

    /// The array of this name in another structure of the same form.
    pub fn find<'a, B: Backend>(&self, root: &'a Node<'a, B>) -> Option<&'a Array<B>> {
        self.node(root)?.as_array()
    }

    fn node<'a, B: Backend>(&self, root: &'a Node<'a, B>) -> Option<&'a Node<'a, B>> {
        let Some(parent) = self.parent else { return Some(root) };
        #[cfg(feature = "alloc")]
        if let Some(key) = self.entry {
            return parent.node(root)?.as_map()?.find(key);
        }
        Some(parent.node(root)?.child(self.position)?.1)
    }

    /// As [`find`](Self::find).
    pub fn find_mut<'a, B: Backend>(&self, root: &'a mut Node<'a, B>) -> Option<&'a mut Array<B>> {
        self.node_mut(root)?.as_array_mut()
    }

    fn node_mut<'a, B: Backend>(&self, root: &'a mut Node<'a, B>) -> Option<&'a mut Node<'a, B>> {
        let Some(parent) = self.parent else { return Some(root) };
        #[cfg(feature = "alloc")]
        if let Some(key) = self.entry {
            return parent.node_mut(root)?.as_map_mut()?.find_mut(key);
        }
        Some(parent.node_mut(root)?.child_mut(self.position)?.1)
    }

    /// Checks that `array`, which has this name, has a counterpart of the same type in `root`.
    pub(crate) fn require_counterpart<B: Backend>(
        &self,
        array: &Array<B>,
        root: &Node<'_, B>,
    ) -> Result<()> {
        match self.find(root) {
            Some(other) if other.is_failed() => other.status(),
            Some(_) if array.is_failed() => array.status(),
            Some(other) if other.known() == array.known() => Ok(()),
            _ => Err(self.error(Problem::Mismatched)),
        }
    }

    pub(crate) fn error(&self, problem: Problem) -> Error {
        ErrorKind::Parameter { name: self.into(), problem }.into()
    }

    /// Gives `out` the name piece by piece, without the formatting machinery. Says if there was any.
    pub(crate) fn spell(&self, out: &mut dyn FnMut(&[u8])) -> bool {
        let has_prefix = self.parent.is_some_and(|parent| parent.spell(out));
        if has_prefix && !matches!(self.key, Key::Inner) {
            out(b".");
        }
        match self.key {
            Key::Field(_) | Key::Frozen(_) | Key::Entry => out(self.word().as_bytes()),
            Key::Position => spell_number(self.position, out),
            Key::Inner => return has_prefix,
        }
        true
    }
}

fn spell_number(number: usize, out: &mut dyn FnMut(&[u8])) {
    if number >= 10 {
        spell_number(number / 10, out);
    }
    out(&[b'0' + (number % 10) as u8]);
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut result = Ok(());
        self.spell(&mut |piece| {
            result = result.and_then(|()| f.write_str(str::from_utf8(piece).unwrap_or("?")))
        });
        result
    }
}

/// A [`Name`] as an error carries it: its last 54 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ShortName {
    /// The name is at the end of `bytes`, from here.
    start: u8,
    bytes: [u8; 54],
}

impl ShortName {
    /// The name. It is empty for an array that stands alone.
    pub fn as_str(&self) -> &str {
        self.bytes[self.start.into()..].utf8_chunks().last().map_or("", |chunk| chunk.valid())
    }

    #[inline(never)]
    fn prepend(&mut self, byte: u8) {
        if let Some(slot) = self.bytes.get_mut(usize::from(self.start).wrapping_sub(1)) {
            (*slot, self.start) = (byte, self.start - 1);
        }
    }
}

/// Spells it backwards, from the array towards the root, for as long as there is room.
impl From<&Name<'_>> for ShortName {
    fn from(name: &Name<'_>) -> Self {
        let (mut short, mut has_suffix) = (Self { start: 54, bytes: [0; 54] }, false);
        let mut next = Some(name);
        while let Some(name) = next {
            next = name.parent;
            if !matches!(name.key, Key::Inner) && core::mem::replace(&mut has_suffix, true) {
                short.prepend(b'.');
            }
            match name.key {
                Key::Inner => {}
                Key::Field(_) | Key::Frozen(_) | Key::Entry => {
                    name.word().bytes().rev().for_each(|byte| short.prepend(byte));
                }
                Key::Position => {
                    let mut rest = name.position;
                    while rest >= 10 {
                        short.prepend(b'0' + (rest % 10) as u8);
                        rest /= 10;
                    }
                    short.prepend(b'0' + rest as u8);
                }
            }
        }
        short
    }
}

impl fmt::Display for ShortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.as_str().is_empty() {
            f.write_str("the array")
        } else {
            write!(f, "`{}`", self.as_str())
        }
    }
}

impl fmt::Debug for ShortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
