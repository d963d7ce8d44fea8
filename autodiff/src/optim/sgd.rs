//! Stochastic gradient descent.

use super::{Optimizer, check_settings, methods, no_steps, required, update, zeros_like};
use crate::parameters::fields;
use crate::{Array, Backend, Parameters, Result};
use keepdim_kernels::descent::{Descent, Method};

/// Stochastic gradient descent, with optional momentum and weight decay.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd<M: Parameters> {
    rate: f64,
    momentum: f64,
    weight_decay: Option<f64>,
    step: Option<Array<M::Backend>>,
    momentum_buffer: Option<M>,
}

fields!([M: Parameters] Sgd<M>, M::Backend; 0 Frozen step, 1 Frozen momentum_buffer; rate, momentum, weight_decay);

impl<M: Parameters + Clone> Sgd<M> {
    /// Plain descent, which keeps nothing for each parameter.
    #[track_caller]
    pub fn new(model: &M, rate: f64) -> Self {
        Self {
            rate,
            momentum: 0.0,
            weight_decay: None,
            step: no_steps("Sgd::new", model),
            momentum_buffer: None,
        }
    }

    /// Descent along a velocity, which is `momentum` times itself plus the gradient. It needs the
    /// `model` again, to keep a velocity for each parameter.
    #[track_caller]
    pub fn with_momentum(self, model: &M, momentum: f64) -> Self {
        Self { momentum, momentum_buffer: Some(zeros_like(model)), ..self }
    }

    /// Adds `weight_decay` times each parameter to its gradient.
    pub fn with_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    #[inline(never)]
    fn advance(&mut self, model: &mut M, gradients: &M) -> Result<()> {
        let Self { rate, momentum, weight_decay, .. } = *self;
        check_settings(&[rate, momentum, weight_decay.unwrap_or(0.0)], f64::INFINITY)?;
        let step = required(&self.step)?.incremented()?;
        let velocity = self.momentum_buffer.as_mut().map(|velocity| velocity as _);
        let descent = M::Backend::DEFERS.then_some(Descent {
            rate,
            weight_decay,
            method: Method::Sgd { momentum },
        });
        update::<_, 1, 1>(
            model,
            gradients,
            [velocity],
            descent.as_ref(),
            &move |p, g, [velocity]| descend(p, g, velocity, [rate, momentum], weight_decay),
        )?;
        self.step = Some(step);
        Ok(())
    }
}

/// The new value of the parameter `p`. Its operations share the caller's location, which saves flash.
#[track_caller]
#[inline(always)]
fn descend<B: Backend>(
    p: Array<B>,
    g: Array<B>,
    velocity: &mut Option<Array<B>>,
    [rate, momentum]: [f64; 2],
    weight_decay: Option<f64>,
) -> Array<B> {
    let mut direction = match weight_decay {
        Some(decay) => &p * decay + g,
        None => g,
    };
    if let Some(velocity) = velocity {
        direction = &*velocity * momentum + direction;
        *velocity = direction.clone();
    }
    p - direction * rate
}

impl<M: Parameters + Clone> Optimizer<M> for Sgd<M> {
    methods!("Sgd::step");
}
