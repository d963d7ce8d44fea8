//! The model and its adaptation, written once for the host and for the board.

#![no_std]

pub mod digits;

use digits::Digit;
use keepdim_autodiff::nn::{Init, LayerNorm, Linear};
use keepdim_autodiff::optim::{Optimizer, Sgd};
use keepdim_autodiff::{
    Array, Backend, Device, Differentiable, Parameters, Result, Rng, value_and_grad,
};

const STEPS: usize = 10_000;
const REPORT_EVERY: usize = 1000;
/// How far the camera has slipped, in pixels, since the model was trained.
const SLIP: usize = 1;

/// A classifier of digits, whose head is what adapts.
#[derive(Clone, Parameters)]
pub struct Network<B: Backend> {
    hidden: Linear<B>,
    norm: LayerNorm<B>,
    head: Linear<B>,
}

impl<B: Backend> Network<B> {
    /// One that is yet to be trained or loaded.
    pub fn new(init: &mut Init<B>) -> Self {
        Self {
            hidden: Linear::new(64, 40, init),
            norm: LayerNorm::new(40, init),
            head: Linear::new(40, 10, init),
        }
    }

    fn features(&self, images: &Array<B>) -> Array<B> {
        self.norm.forward(&self.hidden.forward(images)).relu()
    }

    /// The score of each class.
    pub fn forward(&self, images: &Array<B>) -> Array<B> {
        self.head.forward(&self.features(images))
    }

    /// The percentage of held-out digits that it reads correctly once they have slipped.
    fn accuracy(&self, device: &Device<B>, slip: usize) -> Result<usize> {
        let mut right = 0;
        for digit in Digit::held_out() {
            let guess = self.forward(&digits::images(device, &[digit], slip)).argmax(-1);
            right += usize::from(guess.item::<i64>()? == digit.label());
        }
        Ok(100 * right / Digit::held_out().count())
    }
}

/// What happens along the way.
pub enum Event {
    /// The share of held-out digits that are read correctly.
    Accuracy {
        /// The stage that it was measured at.
        when: &'static str,
        /// From 0 to 100.
        percent: usize,
    },
    /// The mean loss since the last report.
    Loss {
        /// The number of steps so far.
        step: usize,
        /// The cross-entropy.
        loss: f32,
    },
}

/// Trains the head alone, on one slipped digit at a time. The other layers need no gradient, and
/// stay wherever they are.
pub fn adapt<B: Differentiable>(
    network: &mut Network<B>,
    device: &Device<B>,
    mut report: impl FnMut(Event),
) -> Result<()> {
    report(Event::Accuracy { when: "as trained", percent: network.accuracy(device, 0)? });
    report(Event::Accuracy { when: "after the slip", percent: network.accuracy(device, SLIP)? });
    let (mut sgd, mut rng, mut total) = (Sgd::new(&network.head, 0.02), Rng::new(0), 0.0);
    for step in 1..=STEPS {
        let batch = [Digit::sample(&mut rng)];
        let (features, labels) = (
            network.features(&digits::images(device, &batch, SLIP)),
            digits::labels(device, &batch),
        );
        let (loss, gradients) =
            value_and_grad(|head| head.forward(&features).cross_entropy(&labels), &network.head);
        sgd.step(&mut network.head, &gradients)?;
        total += loss.item::<f32>()?;
        if step % REPORT_EVERY == 0 {
            report(Event::Loss { step, loss: core::mem::take(&mut total) / REPORT_EVERY as f32 });
        }
    }
    report(Event::Accuracy { when: "after adapting", percent: network.accuracy(device, SLIP)? });
    Ok(())
}

impl core::fmt::Display for Event {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match *self {
            Self::Accuracy { when, percent } => write!(f, "accuracy {when}: {percent}%"),
            Self::Loss { step, loss } => {
                // Formatting a float would take flash and stack that the board is short of.
                let millionths = (loss * 1e6) as u32;
                write!(
                    f,
                    "loss at step {step}: {}.{:06}",
                    millionths / 1_000_000,
                    millionths % 1_000_000
                )
            }
        }
    }
}
