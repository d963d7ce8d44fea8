//! Trains a small network to read handwritten digits.
//!
//! Run it with `cargo run --release --example digits`. It saves the weights, and a module for
//! firmware, in `target/digits` or in the folder that you name. With `--features gpu -- --gpu` it trains on a GPU.

mod data;

use keepdim::export::Export;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{Device, Dyn};
use std::{ffi::OsString, fs, path::PathBuf};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const EPOCHS: u64 = 30;
const BATCH: usize = 32;

/// A model is a plain struct. The derive lets gradients and optimisers find its arrays.
#[derive(Clone, Parameters)]
struct Network {
    hidden: Linear,
    norm: LayerNorm,
    output: Linear,
}

impl Network {
    fn new(init: &mut Init) -> Self {
        Self {
            hidden: Linear::new(64, 128, init),
            norm: LayerNorm::new(128, init),
            output: Linear::new(128, 10, init),
        }
    }

    /// From images of `[n, 64]` to a score for each digit, `[n, 10]`.
    ///
    /// Formulas need no `?`. If a shape is wrong, the result carries the error to the first read.
    fn forward(&self, images: &Tensor) -> Tensor {
        let features = self.norm.forward(&self.hidden.forward(images)).relu();
        self.output.forward(&features)
    }

    fn predict(&self, images: &Tensor) -> Tensor {
        self.forward(images).argmax(-1)
    }

    /// The percentage of `digits` that it reads correctly.
    fn accuracy(&self, digits: &data::Digits) -> Result<f32> {
        let is_right = self.predict(&digits.images).eq(&digits.labels);
        Ok((is_right.cast(F32).mean(..) * 100).item()?)
    }
}

fn device(flags: &[OsString]) -> Result<Device<Dyn>> {
    match flags {
        [] => Ok(Device::default()),
        #[cfg(feature = "gpu")]
        [flag] if flag == "--gpu" => Ok(keepdim::Gpu::open()?.into()),
        _ => Err("the only flag is --gpu, which needs `--features gpu`".into()),
    }
}

fn main() -> Result<()> {
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"--");
    let (flags, folders): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(is_flag);
    let device = device(&flags)?;
    let (train, test) = data::digits()?.into_device(&device);
    let mut network = Network::new(&mut Init::new(0)).into_device(&device);
    let mut adam = Adam::new(&network, 0.0).with_decoupled_weight_decay(0.1);
    let schedule = Schedule::cosine(1e-2, 0.0, EPOCHS);

    let mut rng = Rng::new(0);
    let mut order: Vec<i64> = (0..train.labels.shape()?[0] as i64).collect();
    for epoch in 1..=EPOCHS {
        adam.set_rate(schedule.rate(epoch - 1));
        rng.shuffle(&mut order);
        let mut total = 0.0;
        for batch in order.chunks(BATCH) {
            let rows = device.from_slice(batch, [-1])?;
            let (images, labels) = (train.images.take(&rows, 0), train.labels.take(&rows, 0));

            // The gradients come back as a second `Network`, with the same fields.
            let (loss, gradients) =
                value_and_grad(|network| network.forward(&images).cross_entropy(&labels), &network);
            adam.step(&mut network, &gradients)?;
            total += loss.item::<f32>()? * batch.len() as f32;
        }
        if epoch == 1 || epoch % 5 == 0 {
            let (loss, accuracy) = (total / order.len() as f32, network.accuracy(&train)?);
            println!("epoch {epoch:>2}/{EPOCHS}: loss {loss:.4}, training accuracy {accuracy:.1}%");
        }
    }

    let folder = PathBuf::from(folders.into_iter().next().unwrap_or("target/digits".into()));
    fs::create_dir_all(&folder)?;
    network.save_weights(folder.join("weights.safetensors"))?;
    let export = Export::new(|image| Ok(network.predict(image)), &Tensor::zeros([1, 64], F32))?;
    fs::write(folder.join("model.rs"), export.source())?;
    // A board can be checked against these.
    test.images.save(folder.join("images.npy"))?;
    network.predict(&test.images).save(folder.join("predictions.npy"))?;
    let (ram, flash) = (export.arena_bytes(), export.constant_bytes());
    println!(
        "saved in {}: the module has {ram} bytes of arena and {flash} of weights",
        folder.display()
    );

    println!("test accuracy: {:.1}%", network.accuracy(&test)?);
    Ok(())
}
