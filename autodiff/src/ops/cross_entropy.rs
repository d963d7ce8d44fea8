//! Cross-entropy with all of PyTorch's options.

use super::prelude::*;

/// The cross-entropy of logits whose last axis is the class, with more options than [`Array::cross_entropy`] has.
///
/// The targets are integer classes with the shape of the other axes, or *soft*: probabilities with the shape and the
/// dtype of the logits.
///
/// ```
/// # use keepdim::{CrossEntropy, prelude::*};
/// let (logits, classes) = (Tensor::zeros([2, 4], F64), Tensor::new([3, -100]));
/// let loss = CrossEntropy::new().ignoring(-100).with_smoothing(0.1);
/// assert_eq!(loss.each(&logits, &classes).gt(0).to_vec::<bool>()?, [true, false]);
/// assert!((loss.mean(&logits, &classes).item::<f64>()? - 4_f64.ln()).abs() < 1e-12);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropy<B: Backend> {
    weights: Option<Array<B>>,
    ignored: Option<i64>,
    smoothing: f64,
}

impl<B: Backend> Default for CrossEntropy<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B: Backend> CrossEntropy<B> {
    /// Every class counts the same, and nothing is smoothed.
    pub const fn new() -> Self {
        Self { weights: None, ignored: None, smoothing: 0.0 }
    }

    /// Gives each class a weight. `weights` is `[classes]`.
    pub fn with_weights(self, weights: &Array<B>) -> Self {
        Self { weights: Some(weights.clone()), ..self }
    }

    /// Leaves out the samples whose target is `class`, which may be any integer.
    pub fn ignoring(self, class: i64) -> Self {
        Self { ignored: Some(class), ..self }
    }

    /// Spreads this share of each target evenly over all the classes.
    pub fn with_smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// The loss of each sample, which is 0 for one that is ignored.
    #[track_caller]
    pub fn each(&self, logits: &Array<B>, targets: &Array<B>) -> Array<B> {
        self.run(Caller::of("CrossEntropy::each"), logits, targets, |losses, _| losses)
    }

    /// The sum of the losses, over the sum of the weights of their classes. With soft targets it is the plain mean.
    #[track_caller]
    pub fn mean(&self, logits: &Array<B>, targets: &Array<B>) -> Array<B> {
        self.run(Caller::of("CrossEntropy::mean"), logits, targets, |losses, counts| {
            losses.sum(..) / counts.sum(..)
        })
    }

    /// `finish` gets the loss of each sample, and how much that counts in a mean.
    fn run(
        &self,
        caller: Caller,
        logits: &Array<B>,
        targets: &Array<B>,
        finish: fn(Array<B>, Array<B>) -> Array<B>,
    ) -> Array<B> {
        logits.operation(caller, &[targets, self.weights.as_ref().unwrap_or(targets)], |ty| {
            Takes::Floats.check(ty.dtype)?;
            if !(0.0..=1.0).contains(&self.smoothing) {
                return Err(ErrorKind::argument("the smoothing must be between 0 and 1").into());
            }
            let (last, given) = (ty.shape.axis(-1)?, targets.ty()?);
            let (classes, mut surprise) = (ty.shape[last], -logits.log_softmax(last));
            if let Some(weights) = &self.weights {
                weights.ty()?.require(&ty.with_shape(&Shape::new([classes])?))?;
                surprise *= weights;
            }
            let smoothed = |losses: Array<B>| match self.smoothing {
                0.0 => losses,
                share => losses * (1.0 - share) + surprise.mean(last) * share,
            };
            if given.dtype.is_float() {
                given.require(ty)?;
                if self.ignored.is_some() {
                    return Err(ErrorKind::argument("soft targets have no class to ignore").into());
                }
                let losses = smoothed((&surprise * targets).sum(last));
                return Ok(finish(losses.clone(), losses.full_like(1)));
            }
            given.require(&given.with_shape(&ty.shape.select(AxisSet::all(last))))?;
            let is_ignored = self.ignored.map(|class| targets.widened().eq(class));
            let kept =
                |x: Array<B>| is_ignored.iter().fold(x, |x, is_ignored| is_ignored.select(0, x));
            let picks = kept(targets.widened());
            let losses =
                kept(smoothed(surprise.gathered(&picks.unsqueeze(last), last).squeeze(last)));
            let counts =
                self.weights.as_ref().map_or_else(|| losses.full_like(1), |it| it.take(&picks, 0));
            Ok(finish(losses, kept(counts)))
        })
    }
}
