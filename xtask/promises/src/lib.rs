//! The program behind the fixtures, which every later release must still open and build.

#![forbid(unsafe_code)]

use keepdim::nn::generic::{Init, LayerNorm, Linear};
use keepdim::prelude::{Adam, F32, Optimizer, Parameters, ScalarFn, scalar_fn, value_and_grad};
use keepdim::{Array, Backend, Device, Differentiable, Result};
use std::path::{Path, PathBuf};

/// A model with trained arrays, nested names and a frozen array.
#[derive(Clone, Parameters)]
pub struct Model<B: Backend> {
    layers: [Linear<B>; 2],
    norm: LayerNorm<B>,
    #[parameters(frozen)]
    scale: Array<B>,
}

/// A model and its optimiser.
pub type Training<B> = (Model<B>, Adam<Model<B>>);

/// The start of training. It draws nothing, so that it does not depend on a generator.
pub fn start<B: Backend>(device: &Device<B>) -> Training<B> {
    let init = &mut Init::blank(device.clone());
    let layers = [Linear::new(3, 4, init), Linear::new(4, 2, init)];
    let mut model = Model { layers, norm: LayerNorm::new(4, init), scale: device.zeros([2], F32) };
    model.visit_mut(|_, array| {
        *array =
            device.from_fn(array.shape().unwrap_or_default(), |k| (k * k % 7) as f32 / 4.0 - 0.6);
    });
    let adam = Adam::new(&model, 0.05);
    (model, adam)
}

/// The inputs of each step.
pub const BATCH: [[f32; 3]; 2] = [[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]];

/// The activation, which an exported module takes as a parameter.
pub fn activation() -> impl ScalarFn<1> {
    scalar_fn!(|x| if x > 0.0 { x } else { x.exp() - 1.0 })
}

/// One step, which gives its loss.
pub fn step<B: Differentiable>((model, adam): &mut Training<B>, x: &Array<B>) -> Result<Array<B>> {
    let loss = |Model { layers: [first, last], norm, scale }: &Model<B>| {
        let hidden = norm.forward(&first.forward(x)).map(activation());
        (last.forward(&hidden) * scale - 1.0).square().mean(..)
    };
    let (loss, gradients) = value_and_grad(loss, model);
    adam.step(model, &gradients).map(|()| loss)
}

/// A file of the fixtures.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// One of the project's TFLite models, or a file of its samples.
pub fn sample(name: &str) -> PathBuf {
    data("models").join(name)
}

/// A file of the project's test data.
pub fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tensor/tests/data").join(path)
}

/// Compiles and runs the Rust in the manual. `xtask/src/tutorial.rs` builds the blocks that are firmware.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/arena.md")]
#[doc = include_str!("../../../docs/embedded.md")]
#[doc = include_str!("../../../docs/export.md")]
#[doc = include_str!("../../../docs/files.md")]
#[doc = include_str!("../../../docs/firmware.md")]
#[doc = include_str!("../../../docs/fusion.md")]
#[doc = include_str!("../../../docs/gpu.md")]
#[doc = include_str!("../../../docs/inference.md")]
#[doc = include_str!("../../../docs/memory.md")]
#[doc = include_str!("../../../docs/numerics.md")]
#[doc = include_str!("../../../docs/onnx.md")]
#[doc = include_str!("../../../docs/ops.md")]
#[doc = include_str!("../../../docs/pytorch.md")]
#[doc = include_str!("../../../docs/quantize.md")]
#[doc = include_str!("../../../docs/tflite.md")]
#[doc = include_str!("../../../docs/training.md")]
struct Manual;
