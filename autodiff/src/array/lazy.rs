//! The two boundaries of lazy code. On a back end with no lazy values, they change nothing.

use crate::parameters::{Node, walk_mut};
use crate::{Array, Backend, Result};

impl<B: Backend> Array<B> {
    /// The same array as a formula. Whatever is made from it is a formula too, and is computed only
    /// by [`eval`](Self::eval) or a read, in fused loops.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let (x, codes) = (Tensor::new([0.1, 0.8, 2.2]), Tensor::new([0.0, 1.0, 2.0]));
    /// let nearest = (x.lazy().unsqueeze(1) - codes).abs().argmin(1).eval()?;
    /// assert_eq!(nearest.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    pub fn lazy(&self) -> Self {
        Self { value: B::defer(&self.value), link: self.link.clone() }
    }

    /// Whether it is a formula that [`eval`](Self::eval) has yet to compute.
    pub fn is_lazy(&self) -> bool {
        B::is_deferred(&self.value)
    }

    /// The result of a lazy array, as an ordinary one. Gradients pass through. To share work among
    /// several results, call [`Parameters::eval`](crate::Parameters::eval) on a tuple of them.
    pub fn eval(&self) -> Result<Self> {
        self.clone().forced().check()
    }

    pub(crate) fn forced(mut self) -> Self {
        force(&mut self);
        self
    }

    /// This array, made lazy if `other` is.
    pub(crate) fn lazy_like(self, other: &Self) -> Self {
        if other.is_lazy() { self.lazy() } else { self }
    }

    /// This constant, with the derivatives of `formula` of `x`, which has the same value. The formula is
    /// lazy, so only what a derivative needs of it is ever computed.
    pub(crate) fn standing_for<const N: usize>(
        self,
        x: [&Self; N],
        formula: impl FnOnce([Self; N]) -> Self,
    ) -> Self {
        if self.is_failed() || !x.iter().any(|x| x.is_tracked()) {
            return self;
        }
        let formula = formula(x.map(Self::lazy));
        if formula.is_failed() { formula } else { Self { value: self.value, link: formula.link } }
    }

    #[inline(always)]
    pub(crate) fn is_large(&self) -> bool {
        is_large::<B>(&self.value)
    }

    /// `f` of this array, in fused loops if it is large. The result is lazy only if this array or one
    /// of the `others` that `f` reads was.
    #[inline(always)]
    pub(crate) fn fused(&self, others: &[&Self], f: impl FnOnce(&Self) -> Self) -> Self {
        self.fused_if(self.is_large(), others, f)
    }

    #[inline(always)]
    pub(crate) fn fused_if(
        &self,
        is_wanted: bool,
        others: &[&Self],
        f: impl FnOnce(&Self) -> Self,
    ) -> Self {
        if const { !B::DEFERS } {
            return f(self);
        }
        let fuses = is_wanted && !self.is_lazy() && !others.iter().any(|other| other.is_lazy());
        let result = f(&if fuses { self.lazy() } else { self.clone() });
        if fuses { result.forced() } else { result }
    }
}

/// Whether fusing the work on `value` saves more time than planning takes.
#[inline(always)]
pub(crate) fn is_large<B: Backend>(value: &B::Value) -> bool {
    B::DEFERS && B::type_of(value).is_some_and(|ty| ty.shape.count() >= 1 << 17)
}

/// Computes the lazy arrays under `node` together.
pub(crate) fn force<B: Backend>(node: &mut Node<'_, B>) {
    if const { B::DEFERS } {
        B::force(&mut |f| {
            let _ = walk_mut(node, |_, array| {
                f(&mut array.value);
                Ok(())
            });
        });
    }
}
