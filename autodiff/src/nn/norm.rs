//! Normalisation layers.

use super::{Init, layer};
use crate::{Array, Backend, Caller, DType, Parameters, Result, Type};
use keepdim_shape::{AxisSet, Need, Shape};

layer! {
    /// Standardises the last axis, then scales and shifts it.
    LayerNorm {
        /// `[size]`, at first 1.
        0 Field weight: Array<B>,
        /// `[size]`, at first 0.
        1 Field bias: Option<Array<B>>,
    }
    epsilon: f64
}

impl<B: Backend> LayerNorm<B> {
    /// A layer with an epsilon of 1e-5.
    #[track_caller]
    pub fn new(size: usize, init: &mut Init<B>) -> Self {
        Self {
            weight: init.constant([size], 1.0),
            bias: Some(init.constant([size], 0.0)),
            epsilon: 1e-5,
        }
    }

    /// The same layer with no bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Sets what is added to the variance.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Normalises `[..., size]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        x.layer_norm_as(
            Caller::of("LayerNorm::forward"),
            &self.weight,
            self.bias.as_ref(),
            self.epsilon,
        )
    }
}

layer! {
    /// Standardises each group of channels of each sample, then scales and shifts each channel.
    GroupNorm {
        /// `[channels]`, at first 1.
        0 Field weight: Array<B>,
        /// `[channels]`, at first 0.
        1 Field bias: Option<Array<B>>,
    }
    groups: usize, epsilon: f64
}

impl<B: Backend> GroupNorm<B> {
    /// A layer with an epsilon of 1e-5. With one group for each channel, it is instance normalisation.
    #[track_caller]
    pub fn new(groups: usize, channels: usize, init: &mut Init<B>) -> Self {
        let (weight, bias) = (init.constant([channels], 1.0), Some(init.constant([channels], 0.0)));
        Self { weight, bias, groups, epsilon: 1e-5 }
    }

    /// Sets what is added to the variance.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Normalises `[n, channels, ...]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        x.group_norm(self.groups, &self.weight, self.bias.as_ref(), self.epsilon)
    }
}

layer! {
    /// Divides the last axis by its root mean square, then scales it.
    RmsNorm {
        /// `[size]`, at first 1.
        0 Field weight: Array<B>,
    }
    epsilon: Option<f64>
}

impl<B: Backend> RmsNorm<B> {
    /// A layer with an epsilon of 1e-5. PyTorch's default is smaller: see
    /// [`with_machine_epsilon`](Self::with_machine_epsilon).
    #[track_caller]
    pub fn new(size: usize, init: &mut Init<B>) -> Self {
        Self { weight: init.constant([size], 1.0), epsilon: Some(1e-5) }
    }

    /// Sets what is added to the mean square.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon: Some(epsilon), ..self }
    }

    /// Adds the machine epsilon of the input's dtype, as `torch.nn.RMSNorm` does by default. That is
    /// 1.2e-7 for `f32`, and 2.2e-16 for `f64`.
    pub fn with_machine_epsilon(self) -> Self {
        Self { epsilon: None, ..self }
    }

    /// Normalises `[..., size]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        x.operation(Caller::of("RmsNorm::forward"), &[&self.weight], |ty| {
            let machine = if ty.dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
            Ok(x.rms_norm(&self.weight, self.epsilon.unwrap_or(machine)))
        })
    }
}

layer! {
    /// Standardises each channel of `[n, channels, ...]`, then scales and shifts it.
    ///
    /// Training changes the layer. So return the changed model beside the loss, as
    /// [`try_value_and_grad`](crate::try_value_and_grad) shows.
    BatchNorm {
        /// `[channels]`, at first 1.
        0 Field weight: Array<B>,
        /// `[channels]`, at first 0.
        1 Field bias: Array<B>,
        /// The moving average of the batches' means. It is frozen.
        2 Frozen running_mean: Array<B>,
        /// The moving average of the batches' unbiased variances. It is frozen.
        3 Frozen running_var: Array<B>,
        /// The number of batches so far, as an `i64`. It is frozen.
        4 Frozen num_batches_tracked: Array<B>,
    }
    epsilon: f64, momentum: f64
}

impl<B: Backend> BatchNorm<B> {
    /// A layer with an epsilon of 1e-5 and a momentum of 0.1.
    #[track_caller]
    pub fn new(channels: usize, init: &mut Init<B>) -> Self {
        let (zeros, ones) = (init.constant([channels], 0.0), init.constant([channels], 1.0));
        Self {
            weight: ones.clone(),
            bias: zeros.clone(),
            running_mean: zeros,
            running_var: ones,
            num_batches_tracked: init.device().array(0_i64),
            epsilon: 1e-5,
            momentum: 0.1,
        }
    }

    /// Sets what is added to the variance.
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets the share of each batch in the running statistics.
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Normalises by the running statistics, for inference.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        x.operation(Caller::of("BatchNorm::forward"), &[&self.weight], |ty| {
            let column = self.column(ty)?;
            let scale = &self.weight / (&self.running_var + self.epsilon).sqrt();
            Ok((x - self.running_mean.reshape(column)) * scale.reshape(column)
                + self.bias.reshape(column))
        })
    }

    /// Normalises by the statistics of this batch, and moves the running ones toward them. If it
    /// fails, they stay as they were.
    #[track_caller]
    pub fn forward_training(&mut self, x: &Array<B>) -> Array<B> {
        x.operation(Caller::of("BatchNorm::forward_training"), &[&self.weight.clone()], |ty| {
            let (column, axes) = (
                self.column(ty)?,
                (0..ty.shape.rank()).filter(|&axis| axis != 1).collect::<AxisSet>(),
            );
            let count = ty.shape.select(axes).count();
            if count < 2 {
                return Err(crate::ErrorKind::argument(
                    "training needs at least two values in each channel",
                )
                .into());
            }
            let (weight, bias) = (self.weight.reshape(column), self.bias.reshape(column));
            let [y, mean, variance] =
                match x.standardized_with_moments(axes, self.epsilon, [&weight, &bias]) {
                    Some([y, mean, variance]) => {
                        let unbiased = variance.detach() * (count as f64 / (count - 1) as f64);
                        [y, mean.detach().reshape([-1]), unbiased.reshape([-1])]
                    }
                    None => {
                        let y = x.standardize(axes, self.epsilon) * weight + bias;
                        [y, x.detach().mean(axes), x.detach().var(axes, 1)]
                    }
                };
            let y = y.check()?;
            let moved =
                |running: &Array<B>, batch: Array<B>| (batch - running) * self.momentum + running;
            // Left lazy, the statistics would be a formula that holds every batch.
            let [mean, variance] =
                [moved(&self.running_mean, mean), moved(&self.running_var, variance)].eval()?;
            let count = self.num_batches_tracked.incremented()?.eval()?;
            (self.running_mean, self.running_var, self.num_batches_tracked) =
                (mean, variance, count);
            Ok(y)
        })
    }

    /// The shape in which one value for each channel broadcasts against an input of this type.
    fn column(&self, input: &Type) -> Result<Shape> {
        input.shape.require_rank(Need::AtLeast(2)).and(input.shape.require_match(
            1,
            &self.weight.shape()?,
            0,
        ))?;
        Ok(input.shape.reduced(!AxisSet::single(1)))
    }
}
