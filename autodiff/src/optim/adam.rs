//! Adam and AdamW.

use super::{
    Optimizer, check_settings, first_trainable, methods, no_steps, required, update, zeros_like,
};
use crate::parameters::fields;
use crate::{Array, Backend, Parameters, Result};
use keepdim_kernels::descent::{Descent, Method};

/// Adam, and AdamW, which is Adam with [`with_decoupled_weight_decay`](Self::with_decoupled_weight_decay).
#[derive(Clone, Debug)]
#[must_use]
pub struct Adam<M: Parameters> {
    rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: Option<f64>,
    decoupled_weight_decay: Option<f64>,
    step: Option<Array<M::Backend>>,
    /// `1 - beta^step` for each beta, kept as the moving average of 1. That is accurate in `f32`,
    /// and needs no power function.
    corrections: Option<[Array<M::Backend>; 2]>,
    exp_avg: M,
    exp_avg_sq: M,
    /// Each array's own `corrections`, if it counts its own steps.
    own_corrections: Option<[M; 2]>,
}

fields!([M: Parameters] Adam<M>, M::Backend; 0 Frozen step, 1 Frozen corrections, 2 Frozen exp_avg, 3 Frozen exp_avg_sq,
    4 Frozen own_corrections;
    rate, betas, epsilon, weight_decay, decoupled_weight_decay);

impl<M: Parameters + Clone> Adam<M> {
    /// Adam for `model`, with betas of 0.9 and 0.999, an epsilon of 1e-8, and no weight decay.
    #[track_caller]
    pub fn new(model: &M, rate: f64) -> Self {
        let zero =
            first_trainable(model).map(|first| first.device().zeros((), first.known().dtype));
        Self {
            rate,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            weight_decay: None,
            decoupled_weight_decay: None,
            step: no_steps("Adam::new", model),
            corrections: zero.map(|zero| [zero.clone(), zero]),
            exp_avg: zeros_like(model),
            exp_avg_sq: zeros_like(model),
            own_corrections: None,
        }
    }

    /// Sets how slowly the averages of the gradient and of its square forget.
    pub fn with_betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Sets what is added to the root mean square before dividing by it.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Adds `weight_decay` times each parameter to its gradient.
    pub fn with_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// AdamW: shrinks each parameter by `rate * weight_decay` of itself at each step.
    pub fn with_decoupled_weight_decay(self, weight_decay: f64) -> Self {
        Self { decoupled_weight_decay: Some(weight_decay), ..self }
    }

    /// Corrects each array's averages by the steps that it has taken itself, as PyTorch does, and not by
    /// those of the optimiser. The two differ only once a step has left an array out. Use this if arrays
    /// are unfrozen later or go unreached: without it, their first steps are up to about six times as long.
    #[track_caller]
    pub fn with_steps_per_array(self) -> Self {
        let mut zeros = self.exp_avg.clone();
        zeros.visit_mut(|_, array| {
            if let Ok(dtype) = array.dtype() {
                *array = array.device().zeros((), dtype);
            }
        });
        Self { own_corrections: Some([zeros.clone(), zeros]), ..self }
    }

    /// The step as one kernel, if every array has the same corrections and those are known.
    fn descent(&self, stride: &Array<M::Backend>, root: &Array<M::Backend>) -> Option<Descent> {
        let Self { rate, betas, epsilon, weight_decay, .. } = *self;
        if self.own_corrections.is_some() || stride.is_lazy() || root.is_lazy() {
            return None;
        }
        let shrink = 1.0 - rate * self.decoupled_weight_decay.unwrap_or(0.0);
        let method = Method::Adam { betas, epsilon, root: root.nth(0).ok()?.to_f64(), shrink };
        Some(Descent { rate: stride.nth(0).ok()?.to_f64(), weight_decay, method })
    }

    fn advance(&mut self, model: &mut M, gradients: &M) -> Result<()> {
        let Self { rate, betas, epsilon, weight_decay, decoupled_weight_decay, .. } = *self;
        let unbounded =
            [rate, epsilon, weight_decay.unwrap_or(0.0), decoupled_weight_decay.unwrap_or(0.0)];
        check_settings(&unbounded, f64::INFINITY)?;
        check_settings(&betas, 1.0)?;
        let (step, old) = (required(&self.step)?.incremented()?, required(&self.corrections)?);
        let advanced = |old: &Array<M::Backend>, k: usize| old * betas[k] + (1.0 - betas[k]);
        let corrections = [0, 1].map(|k| advanced(&old[k], k));
        let (stride, root) = ((rate / &corrections[0]).check()?, corrections[1].sqrt().check()?);
        let descent =
            if const { M::Backend::DEFERS } { self.descent(&stride, &root) } else { None };

        let [first, second] = match &mut self.own_corrections {
            Some(own) => own.each_mut().map(|own| Some(own as _)),
            None => [None, None],
        };
        let state = [Some(&mut self.exp_avg as _), Some(&mut self.exp_avg_sq as _), first, second];
        update::<_, 4, 2>(model, gradients, state, descent.as_ref(), &|p, g, state| {
            let ([Some(mean), Some(square), own @ ..], Ok(dtype)) = (state, p.dtype()) else {
                return p;
            };
            let (stride, root) = match own {
                [Some(first), Some(second)] => {
                    (*first, *second) = (advanced(first, 0), advanced(second, 1));
                    (rate / &*first, second.sqrt())
                }
                _ => (stride.clone(), root.clone()),
            };
            let g = weight_decay.map_or(g.clone(), |decay| &p * decay + g);
            *square = g.square() * (1.0 - betas[1]) + &*square * betas[1];
            *mean = (g - &*mean) * (1.0 - betas[0]) + &*mean;
            let change = &*mean / (square.sqrt() / root.cast(dtype) + epsilon) * stride.cast(dtype);
            decoupled_weight_decay.map_or(p.clone(), |decay| p * (1.0 - rate * decay)) - change
        })?;
        (self.step, self.corrections) = (Some(step), Some(corrections));
        Ok(())
    }
}

impl<M: Parameters + Clone> Optimizer<M> for Adam<M> {
    methods!("Adam::step");
}
