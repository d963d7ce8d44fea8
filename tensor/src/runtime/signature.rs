//! The key of `jit`'s cache: all that a trace can know about its argument.

use crate::storage::Place;
use crate::{Backend, Dyn, Name, Node, Type};
use keepdim_autodiff::__private::evidence::{Comparable, Evidence};
use keepdim_autodiff::__private::for_each_child;
use std::fmt::Write;

#[derive(Default)]
pub(crate) struct Signature {
    types: Vec<Option<(Type, Place)>>,
    /// The form of the structure, and the text of its settings.
    outline: String,
    /// Copies of the settings whose text may leave something out.
    values: Vec<Box<dyn Comparable>>,
    /// Whether some setting cannot be compared at all.
    is_unknown: bool,
}

impl Signature {
    pub fn of(argument: &Node<'_, Dyn>) -> Self {
        let mut signature = Self::default();
        signature.add(argument, false);
        signature
    }

    /// Whether the two are known to be the same. One that cannot be compared does not match itself.
    pub fn matches(&self, other: &Self) -> bool {
        !(self.is_unknown || other.is_unknown)
            && (&self.types, &self.outline, self.values.len())
                == (&other.types, &other.outline, other.values.len())
            && self.values.iter().zip(&other.values).all(|(a, b)| (**a).equals(&**b))
    }

    /// The arrays of a skipped field are constants of the plan, so their elements count too.
    fn add(&mut self, node: &Node<'_, Dyn>, is_skipped: bool) {
        match node.as_array() {
            Some(tensor) if is_skipped => _ = write!(self.outline, "{tensor:-?}"),
            Some(tensor) => {
                self.types.push(tensor.ty().ok().map(|ty| (ty, Dyn::device(tensor.value()))))
            }
            None => {}
        }
        self.outline.push('(');
        node.settings(&mut |setting| _ = write!(self.outline, "{setting:-?},"));
        node.evidence(&mut |evidence| match evidence {
            Evidence::Printed => {}
            Evidence::Arrays(node) => self.add(node, true),
            Evidence::Value(value) => self.values.push(value),
            Evidence::Unknown => self.is_unknown = true,
        });
        let _ = for_each_child(node, &Name::ROOT, |_, child| {
            self.add(child, is_skipped);
            Ok(())
        });
        self.outline.push(')');
    }
}
