//! Trains the head of an imported ONNX model on a new task, saves the weights, and reloads them.
//!
//! The model is a small convolutional network from PyTorch, with drawn weights. Its last layer learns which quarter of
//! an image is the brightest, and the layers before that stay as they are.

use keepdim::files::prelude::*;
use keepdim::onnx::Model;
use keepdim::prelude::*;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/onnx/classifier.onnx");

/// Noisy images of `[count, 1, 8, 8]`, and the bright quarter of each.
fn samples(count: usize, rng: &mut Rng) -> (Tensor, Tensor) {
    let labels = Tensor::integers([count], 0..4, rng);
    let quarters = labels.one_hot(4, F32).reshape([count, 1, 2, 2]);
    let clean = quarters.interpolate([8, 8], keepdim::Interpolation::Nearest) * 2;
    (clean + Tensor::normal([count, 1, 8, 8], F32, rng), labels)
}

fn accuracy(model: &Model, (images, labels): &(Tensor, Tensor)) -> keepdim::Result<f32> {
    model.forward(images).argmax(1).eq(labels).cast(F32).mean(..).item()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut model, rng) = (Model::load(MODEL)?, &mut Rng::new(0));
    let (test, mut adam) = (samples(500, rng), Adam::new(&model, 0.02));
    println!("accuracy before: {:.3}", accuracy(&model, &test)?);

    for _ in 0..200 {
        let (images, labels) = samples(32, rng);
        let loss = |model: &Model| Ok(model.forward(&images).cross_entropy(&labels));
        // The weights have PyTorch's names, which `keepdim inspect` lists.
        let (_, gradients) = partial_value_and_grad(loss, &model, |name| name.is_under("head"))?;
        adam.step(&mut model, &gradients)?;
    }
    let trained = accuracy(&model, &test)?;
    println!("accuracy after:  {trained:.3}");

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("tuned.safetensors");
    model.save_weights(&path)?;
    let mut reloaded = Model::load(MODEL)?;
    reloaded.load_weights(&path)?;
    let restored = accuracy(&reloaded, &test)?;
    println!("once reloaded:   {restored:.3}");
    assert!(trained > 0.9 && restored == trained);
    Ok(())
}
