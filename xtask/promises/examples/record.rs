//! Writes the fixtures of this version, into a folder that must not exist yet.

use keepdim::export::{Export, Options};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::quantize::{Precision, Quantizer};
use keepdim::{Device, onnx, state, tflite};
use keepdim_promises::{BATCH, data, fixture, sample, start, step};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = fixture(env!("CARGO_PKG_VERSION"));
    std::fs::create_dir(&folder)?;
    let (mut training, x) = (start(&Device::default()), Tensor::new(BATCH));
    Export::with_state(step, &training, &x)?.save(folder.join("training.rs"))?;
    for _ in 0..3 {
        step(&mut training, &x)?.check().map(drop)?;
    }
    let (model, adam) = &training;
    for name in ["checkpoint.safetensors", "checkpoint.npz"] {
        Checkpoint::of(model, adam, &Rng::new(9))?.save(folder.join(name))?;
    }
    let mut page = vec![0; state::bytes(&[model, adam])?];
    state::save(&[model, adam], &mut page)?;
    std::fs::write(folder.join("state.bin"), page)?;

    let int8 = tflite::Model::load(sample("convolutions_int8.tflite"))?;
    int8.export()?.save(folder.join("int8.rs"))?;
    let bound = int8.export()?.arena_bytes() / 2;
    int8.export_with(&Options::new().with_max_ram(bound))?.save(folder.join("strips.rs"))?;

    let imported = tflite::Model::load(sample("convolutions_f32.tflite"))?;
    imported.save_weights(folder.join("imported.safetensors"))?;
    imported.export()?.save(folder.join("floats.rs"))?;
    let streaming = tflite::Model::load(data("operators/wake_word.tflite"))?;
    streaming.export()?.save(folder.join("streaming.rs"))?;

    let recurrent = onnx::Model::load(data("onnx/boards/recurrent.onnx"))?;
    recurrent.save_weights(folder.join("onnx.safetensors"))?;
    let shapes = [StateDict::load(data("onnx/boards/recurrent.npz"))?
        .get("x")
        .ok_or("no input")?
        .shape()?];
    let fixed = onnx::Model::load_with_shapes(data("onnx/boards/recurrent.onnx"), &shapes)?;
    fixed.export()?.save(folder.join("recurrent.rs"))?;

    // It has layers in each precision.
    let quantizer = Quantizer::from_onnx(&onnx::Model::load(data("quantize/model.onnx"))?)?
        .with_precision(2, Precision::Int16)
        .with_precision(4, Precision::Float)
        .with_float_ends();
    let quantized = quantizer.calibrate(&[Tensor::load(data("quantize/samples.npy"))?])?;
    quantized.save(folder.join("quantized.tflite"))?;
    Ok(quantized.export()?.save(folder.join("quantized.rs"))?)
}
