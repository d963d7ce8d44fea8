//! Writes the fixtures of this version, into a folder that must not exist yet.

use keepdim::export::{Export, Options};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{Device, state, tflite};
use keepdim_promises::{BATCH, fixture, sample, start, step};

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
    let fitted =
        int8.export_with(&Options::new().with_shared_arena().with_hook().with_weights_file())?;
    fitted.save(folder.join("fitted.rs"))?;
    fitted.save_weights(folder.join("fitted.weights"))?;
    let imported = tflite::Model::load(sample("convolutions_f32.tflite"))?;
    Ok(imported.save_weights(folder.join("imported.safetensors"))?)
}
