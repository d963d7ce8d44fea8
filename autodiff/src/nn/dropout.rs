//! Dropout.

use super::layer;
use crate::dtype::Takes;
use crate::{Array, Backend, Caller, ErrorKind, Rng, Type};
use core::marker::PhantomData;
use keepdim_kernels::random;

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
    ///
    /// A plan cannot draw from a generator, so `jit` traces such a function again at each call, and
    /// export refuses it. Both take [`forward_with_noise`](Self::forward_with_noise).
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, rng: Option<&mut Rng>) -> Array<B> {
        x.op("Dropout::forward", |ty| {
            self.check(ty)?;
            let Some(rng) = rng else { return Ok(x.clone()) };
            B::note_draw(rng, Some(&x.value))?;
            let least = self.probability as f32;
            let is_kept = if const { B::DEFERS } {
                match x.device().draw_there(&ty.shape, rng, Some([0.0, 1.0, 1.0])) {
                    Some(units) => units.map(|units| units.ge(least)),
                    None => x
                        .device()
                        .draw_many(&ty.shape, rng, random::uniform, move |unit| unit >= least),
                }
            } else {
                x.device().generate(&ty.shape, |_| rng.unit::<f32>() >= least)
            };
            Ok(self.keep(x, &is_kept?))
        })
    }

    /// Drops the elements of `x` where `noise` is below the probability. `noise` is uniform in `[0, 1)`,
    /// and broadcasts to the shape of `x`. Make it an argument of a traced function, and draw it outside.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let step = jit(|(x, noise): &(Tensor, Tensor)| Dropout::new(0.5).forward_with_noise(x, noise));
    /// let (x, rng) = (Tensor::ones([64], F32), &mut Rng::new(0));
    /// let mut call = || step.call(&(x.clone(), Tensor::uniform([64], 0.0..1.0, F32, rng))).to_vec::<f32>();
    /// assert_ne!(call()?, call()?);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn forward_with_noise(&self, x: &Array<B>, noise: &Array<B>) -> Array<B> {
        x.operation(Caller::of("Dropout::forward_with_noise"), &[noise], |ty| {
            self.check(ty).and(Takes::Floats.check(noise.dtype()?))?;
            Ok(self.keep(x, &noise.ge(self.probability).stretch(&ty.shape)))
        })
    }

    fn check(&self, input: &Type) -> Result<(), ErrorKind> {
        Takes::Floats.check(input.dtype)?;
        match self.probability {
            0.0..=1.0 => Ok(()),
            _ => Err(ErrorKind::argument("the probability must be between 0 and 1")),
        }
    }

    fn keep(&self, x: &Array<B>, is_kept: &Array<B>) -> Array<B> {
        is_kept.select(
            x * if self.probability < 1.0 { 1.0 / (1.0 - self.probability) } else { 0.0 },
            0,
        )
    }
}
