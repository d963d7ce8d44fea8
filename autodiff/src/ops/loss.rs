//! Losses. Each is a mean over all its terms, and refuses a target that would only broadcast.

use super::prelude::*;

/// Each row: a loss, the method that gives its terms, and those terms.
macro_rules! losses {
    ($($(#[$doc:meta])* $mean:ident, $each:ident: |$x:ident, $target:ident $(, $option:ident)?| $terms:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $mean(&self, $target: &Self $(, $option: f64)?) -> Self {
            self.loss(stringify!($mean), $target, |$x| $terms.map(|terms: Self| terms.mean(..)))
        }

        #[doc = concat!("The terms of [`", stringify!($mean), "`](Self::", stringify!($mean), "), to weight or to mask.")]
        #[track_caller]
        pub fn $each(&self, $target: &Self $(, $option: f64)?) -> Self {
            self.loss(stringify!($each), $target, |$x| $terms)
        }
    )*};
}

impl<B: Backend> Array<B> {
    #[track_caller]
    #[inline(always)]
    fn loss(
        &self,
        name: &'static str,
        target: &Self,
        body: impl FnOnce(&Self) -> Result<Self>,
    ) -> Self {
        self.operation(Caller::of(name), &[target], |ty| {
            Takes::Floats.check(ty.dtype)?;
            target.ty()?.require(ty)?;
            body(self)
        })
    }

    losses! {
        /// The mean squared error.
        mse, mse_each: |x, target| Ok((x - target).square());
        /// The Huber loss: half the squared error up to `delta`, and a straight line beyond.
        huber, huber_each: |x, target, delta| (x - target).huber_terms(delta);
        /// The cross-entropy of these logits, not probabilities, against targets between 0 and 1.
        binary_cross_entropy, binary_cross_entropy_each: |x, target| Ok(x.softplus() * (1 - target) + (-x).softplus() * target);
    }

    fn huber_terms(self, delta: f64) -> Result<Self> {
        if delta.is_nan() || delta <= 0.0 {
            return Err(ErrorKind::argument("delta must be above 0").into());
        }
        let near = self.clamp(-delta, delta);
        Ok((self - &near * 0.5) * near)
    }

    /// The cross-entropy of these logits, whose last axis is the class, against integer `classes`
    /// that have the shape of the other axes. [`CrossEntropy`](crate::CrossEntropy) has weights and other options.
    #[track_caller]
    pub fn cross_entropy(&self, classes: &Self) -> Self {
        self.operation(Caller::of("cross_entropy"), &[classes], |ty| {
            Takes::Floats.check(ty.dtype)?;
            let (last, given) = (ty.shape.axis(-1)?, classes.known());
            given.require(&given.with_shape(&ty.shape.select(AxisSet::all(last))))?;
            let picks = classes.widened().reshaped(&ty.shape.reduced(AxisSet::single(last)));
            let total = self.picked_log_shares(&picks, last).summed(AxisSet::all(last));
            Ok((total / -(given.shape.count() as i64)).reshaped(&Shape::SCALAR))
        })
    }

    /// The elements of the log-softmax along `axis` that `picks` points to.
    #[inline(always)]
    fn picked_log_shares(&self, picks: &Self, axis: usize) -> Self {
        if const { B::DEFERS }
            && !B::is_expanded(&self.value)
            && let Some((peak, total)) = self.exp_sum(AxisSet::single(axis))
        {
            // Picked lazily, the gradient is added in place to that of the total, and not to an array of zeros.
            let picked = self.fused_if(true, &[picks], |x| x.gathered(picks, axis));
            // An infinite logit gives NaN, as it does in `log_softmax`.
            return picked - peak - (total.detach() * 0.0 + total).log();
        }
        self.log_shares(AxisSet::single(axis)).gathered(picks, axis)
    }
}
