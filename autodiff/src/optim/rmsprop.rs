//! RMSprop.

use super::{Optimizer, check_settings, methods, no_steps, required, update, zeros_like};
use crate::parameters::fields;
use crate::{Array, Backend, Parameters, Result};
use keepdim_kernels::descent::{Descent, Method};

/// RMSprop: divides each gradient by the root of a moving average of its square.
#[derive(Clone, Debug)]
#[must_use]
pub struct RmsProp<M: Parameters> {
    rate: f64,
    alpha: f64,
    epsilon: f64,
    momentum: f64,
    weight_decay: Option<f64>,
    step: Option<Array<M::Backend>>,
    square_avg: M,
    grad_avg: Option<M>,
    momentum_buffer: Option<M>,
}

fields!([M: Parameters] RmsProp<M>, M::Backend; 0 Frozen step, 1 Frozen square_avg, 2 Frozen grad_avg, 3 Frozen momentum_buffer;
    rate, alpha, epsilon, momentum, weight_decay);

impl<M: Parameters + Clone> RmsProp<M> {
    /// RMSprop for `model`, with an alpha of 0.99, an epsilon of 1e-8, and no momentum or weight decay.
    #[track_caller]
    pub fn new(model: &M, rate: f64) -> Self {
        Self {
            rate,
            alpha: 0.99,
            epsilon: 1e-8,
            momentum: 0.0,
            weight_decay: None,
            step: no_steps("RmsProp::new", model),
            square_avg: zeros_like(model),
            grad_avg: None,
            momentum_buffer: None,
        }
    }

    /// Sets how slowly the averages forget.
    pub fn with_alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Sets what is added to the root mean square before dividing by it.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Adds `weight_decay` times each parameter to its gradient.
    pub fn with_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// Descends along a velocity, which is `momentum` times itself plus the divided gradient.
    #[track_caller]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, momentum_buffer: Some(zeros_like(&self.square_avg)), ..self }
    }

    /// Divides by the gradient's moving standard deviation, in place of its root mean square.
    #[track_caller]
    pub fn centered(self) -> Self {
        Self { grad_avg: Some(zeros_like(&self.square_avg)), ..self }
    }

    fn advance(&mut self, model: &mut M, gradients: &M) -> Result<()> {
        let Self { rate, alpha, epsilon, momentum, weight_decay, .. } = *self;
        check_settings(&[rate, epsilon, momentum, weight_decay.unwrap_or(0.0)], f64::INFINITY)?;
        check_settings(&[alpha], 1.0)?;
        let step = required(&self.step)?.incremented()?;
        let state =
            [Some(&mut self.square_avg), self.grad_avg.as_mut(), self.momentum_buffer.as_mut()];
        let (state, method) =
            (state.map(|part| Some(part? as _)), Method::RmsProp { alpha, epsilon, momentum });
        let descent = M::Backend::DEFERS.then_some(Descent { rate, weight_decay, method });
        update::<_, 3, 3>(model, gradients, state, descent.as_ref(), &|p, g, state| {
            let [Some(square), mean, velocity] = state else { return p };
            let g = weight_decay.map_or(g.clone(), |decay| &p * decay + g);
            *square = g.square() * (1.0 - alpha) + &*square * alpha;
            let spread = match mean {
                Some(mean) => {
                    *mean = (&g - &*mean) * (1.0 - alpha) + &*mean;
                    // Under a steady gradient, rounding can take the variance below 0.
                    (&*square - mean.square()).relu()
                }
                None => square.clone(),
            };
            let mut direction = g / (spread.sqrt() + epsilon);
            if let Some(velocity) = velocity {
                direction = &*velocity * momentum + direction;
                *velocity = direction.clone();
            }
            p - direction * rate
        })?;
        self.step = Some(step);
        Ok(())
    }
}

impl<M: Parameters + Clone> Optimizer<M> for RmsProp<M> {
    methods!("RmsProp::step");
}
