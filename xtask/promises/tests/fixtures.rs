//! What earlier releases wrote still opens and builds. If one of these fails, change the code and not the file.

use keepdim::arena::{Arena, OnlyF32, Tables, Training};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{Device, Differentiable, state, tflite};
use keepdim_promises::{BATCH, activation, fixture, sample, start, step};

mod training {
    include!("../fixtures/0.1.0/training.rs");
}

mod int8 {
    include!("../fixtures/0.1.0/int8.rs");
}

mod fitted {
    include!("../fixtures/weights-1/int8.rs");
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The losses of the next `steps`.
fn losses<B: Differentiable>(
    training: &mut keepdim_promises::Training<B>,
    device: &Device<B>,
    steps: usize,
) -> Vec<f32> {
    (0..steps).map(|_| step(training, &device.array(BATCH)).unwrap().item().unwrap()).collect()
}

/// Holds `found` to the losses of unbroken training, from step `first` on.
fn assert_continues(found: &[f32], first: usize) {
    let host = Device::<keepdim::Dyn>::default();
    let expected = losses(&mut start(&host), &host, first + found.len());
    for (found, expected) in found.iter().zip(&expected[first..]) {
        assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
    }
}

#[test]
fn a_checkpoint_resumes() -> Outcome {
    for name in ["0.1.0/checkpoint.safetensors", "0.1.0/checkpoint.npz"] {
        let (mut training, mut rng) = (start(&Device::default()), Rng::new(0));
        training.1.set_rate(7.0);
        Checkpoint::load(fixture(name))?.restore(&mut training.0, &mut training.1, &mut rng)?;
        assert_eq!((training.1.steps()?, rng.next_u64()), (3, Rng::new(9).next_u64()));
        assert_continues(&losses(&mut training, &Device::default(), 3), 3);
    }
    Ok(())
}

#[test]
fn device_state_resumes_in_an_arena() -> Outcome {
    let (mut bytes, mut tables) = ([0; 4096], Tables::<_, 96, 48>::new());
    let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);
    let mut training = start(&arena.device());
    state::load(
        &mut [&mut training.0, &mut training.1],
        &std::fs::read(fixture("0.1.0/state.bin"))?,
    )?;
    assert_continues(&losses(&mut training, &arena.device(), 3), 3);
    Ok(())
}

#[test]
fn an_exported_training_step_runs() {
    let mut model = training::Model::new();
    let mut run = || {
        model.inputs().input.copy_from_slice(BATCH.as_flattened());
        model.run(&activation()).unwrap().output[0]
    };
    assert_continues(&[run(), run(), run(), run()], 0);
}

/// The first sample of the inputs of `convolutions_int8`, or of TensorFlow Lite Micro's outputs.
fn vector(side: &str) -> Result<Vec<i8>, keepdim::files::Error> {
    Ok(Tensor::load(sample(&format!("convolutions_int8.{side}.npy")))?.index(0).to_vec()?)
}

#[test]
fn a_compiled_model_gives_the_results_of_tflite_micro() -> Outcome {
    let mut model = int8::Model::new();
    model.inputs().input.copy_from_slice(&vector("in")?);
    assert_eq!(model.run()?.output[..], vector("out")?);
    Ok(())
}

#[test]
fn a_file_of_weights_runs_with_its_module() -> Outcome {
    #[repr(align(8))]
    struct Aligned<T: ?Sized>(T);
    let file: &Aligned<[u8]> = &Aligned(*include_bytes!("../fixtures/weights-1/int8.weights"));
    let (weights, mut arena) = (fitted::Weights::open(&file.0)?, [u64::MAX; fitted::ARENA_WORDS]);
    let (mut model, mut events) = (fitted::Model::new(&mut arena)?, 0);
    model.inputs().input.copy_from_slice(&vector("in")?);
    assert_eq!(model.run(&weights, &mut |_| events += 1)?.output[..], vector("out")?);
    assert_eq!(events, 2 * fitted::LAYERS.len());
    Ok(())
}

#[test]
fn the_weights_of_an_imported_model_keep_their_names() -> Outcome {
    let model = tflite::Model::load(sample("convolutions_f32.tflite"))?;
    let mut loaded = model.clone();
    loaded.visit_mut(|_, weight| *weight = weight.zeros_like());
    loaded.load_weights(fixture("0.1.0/imported.safetensors"))?;
    model.visit(|name, weight| {
        assert_eq!(name.find(&loaded).unwrap().to_vec::<f32>(), weight.to_vec::<f32>(), "{name}");
    });
    Ok(())
}
