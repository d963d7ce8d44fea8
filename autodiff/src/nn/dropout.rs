//! Dropout.

use super::layer;
use crate::dtype::Takes;
use crate::{Array, Backend, ErrorKind, Rng};
use core::marker::PhantomData;

layer! {
    /// Zeroes elements at random, and scales the rest to keep the mean.
    Dropout {}
    probability: f64, backend: PhantomData<fn() -> B>
}

impl<B: Backend> Dropout<B> {
    /// A layer that drops each element with this probability.
    pub fn new(probability: f64) -> Self {
        Self { probability, backend: PhantomData }
    }

    /// With a generator, for training, drops elements of `x`. With `None`, for inference, gives `x`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, rng: Option<&mut Rng>) -> Array<B> {
        x.op("Dropout::forward", |ty| {
            Takes::Floats.check(ty.dtype)?;
            if !(0.0..=1.0).contains(&self.probability) {
                return Err(ErrorKind::argument("the probability must be between 0 and 1").into());
            }
            let Some(rng) = rng else { return Ok(x.clone()) };
            let is_kept =
                x.device().generate(&ty.shape, |_| rng.unit::<f32>() >= self.probability as f32)?;
            Ok(is_kept.select(
                x * if self.probability < 1.0 { 1.0 / (1.0 - self.probability) } else { 0.0 },
                0,
            ))
        })
    }
}
