//! Layers that are linear in their weight.

use super::{Init, layer};
use crate::{Array, Backend, Caller};
use keepdim_shape::{Integers, Need, Shape, Window};

layer! {
    /// `x @ weightᵀ + bias` over the last axis.
    Linear {
        /// `[outputs, inputs]`.
        0 Field weight: Array<B>,
        /// `[outputs]`.
        1 Field bias: Option<Array<B>>,
    }
}

impl<B: Backend> Linear<B> {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, init: &mut Init<B>) -> Self {
        Self {
            weight: init.standard([outputs, inputs], inputs),
            bias: Some(init.standard([outputs], inputs)),
        }
    }

    /// The same layer with no bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// From `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        x.linear_as(Caller::of("Linear::forward"), &self.weight, self.bias.as_ref())
    }
}

layer! {
    /// A convolution over `N` spatial axes, where `N` is 1, 2 or 3, plus a bias for each filter.
    Conv<const N> {
        /// `[outputs, inputs / groups, ...taps]`.
        0 Field weight: Array<B>,
        /// `[outputs]`.
        1 Field bias: Option<Array<B>>,
    }
    window: Window<N>, groups: usize
}

impl<B: Backend, const N: usize> Conv<B, N> {
    /// A layer with a bias, whose every filter sees every input channel.
    #[track_caller]
    pub fn new(
        inputs: usize,
        outputs: usize,
        taps: [usize; N],
        window: Window<N>,
        init: &mut Init<B>,
    ) -> Self {
        Self::grouped(inputs, outputs, taps, window, 1, init)
    }

    /// A layer whose channels are cut into `groups`. With one for each input, it is depthwise.
    #[track_caller]
    pub fn grouped(
        inputs: usize,
        outputs: usize,
        taps: [usize; N],
        window: Window<N>,
        groups: usize,
        init: &mut Init<B>,
    ) -> Self {
        const { assert!(1 <= N && N <= 3, "a convolution has one, two or three spatial axes") };
        let seen = inputs.checked_div(groups).unwrap_or(0);
        let fan = taps.into_iter().fold(seen, usize::saturating_mul);
        let weight =
            init.standard([outputs, seen].into_iter().chain(taps).collect::<Integers>(), fan);
        let weight = weight.op("Conv::grouped", |_| {
            let channels = Shape::new([outputs, inputs])?;
            channels
                .require_size(0, Need::MultipleOf(groups))
                .and(channels.require_size(1, Need::MultipleOf(groups)))?;
            Ok(weight.clone())
        });
        Self { weight, bias: Some(init.standard([outputs], fan)), window, groups }
    }

    /// The same layer with no bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// From `[n, inputs, ...]` to `[n, outputs, ...]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>) -> Array<B> {
        let caller = Caller::of("Conv::forward");
        let y = x.convolve(caller, &self.weight, &self.window, self.groups);
        let Some(bias) = &self.bias else { return y };
        y.operation(caller, &[bias], |ty| Ok(&y + bias.broadcast_in_dim(ty.shape, [1])))
    }
}

layer! {
    /// A table of vectors, looked up by integers.
    Embedding {
        /// `[entries, size]`.
        0 Field weight: Array<B>,
    }
}

impl<B: Backend> Embedding<B> {
    /// A table of standard normal values.
    #[track_caller]
    pub fn new(entries: usize, size: usize, init: &mut Init<B>) -> Self {
        Self { weight: init.normal([entries, size], 1.0) }
    }

    /// From integers of any shape to `[..., size]`.
    #[track_caller]
    pub fn forward(&self, indices: &Array<B>) -> Array<B> {
        indices.operation(Caller::of("Embedding::forward"), &[&self.weight], |_| {
            Ok(self.weight.take(indices, 0))
        })
    }
}
