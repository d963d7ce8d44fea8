//! What earlier releases wrote still opens and builds. If one of these fails, change the code and not the file.

use keepdim::arena::{Arena, OnlyF32, Tables, Training};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{Device, Differentiable, onnx, state, tflite};
use keepdim_promises::{BATCH, activation, data, fixture, sample, start, step};

const VERSIONS: [&str; 2] = ["0.1.0", "0.1.1"];

/// The module in a file of the fixtures, under a name.
macro_rules! module {
    ($name:ident, $file:expr) => {
        mod $name {
            include!(concat!("../fixtures/", $file));
        }
    };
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
    let names =
        VERSIONS.map(|it| ["safetensors", "npz"].map(|end| format!("{it}/checkpoint.{end}")));
    for name in names.as_flattened() {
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
    for version in VERSIONS {
        let (mut bytes, mut tables) = ([0; 4096], Tables::<_, 96, 48>::new());
        let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);
        let (mut training, page) = (start(&arena.device()), fixture(version).join("state.bin"));
        state::load(&mut [&mut training.0, &mut training.1], &std::fs::read(page)?)?;
        assert_continues(&losses(&mut training, &arena.device(), 3), 3);
    }
    Ok(())
}

/// Requires that `file` has each of `model`'s weights, under its name.
fn assert_has_weights<M>(model: &M, file: &str) -> Outcome
where
    M: Parameters<Backend = keepdim::Dyn> + Clone,
{
    let (mut loaded, mut count) = (model.clone(), 0);
    loaded.visit_mut(|_, weight| *weight = weight.zeros_like());
    loaded.load_weights(fixture(file))?;
    model.visit(|name, weight| {
        assert_eq!(name.find(&loaded).unwrap().to_vec::<f32>(), weight.to_vec::<f32>(), "{name}");
        count += 1;
    });
    assert!(count > 0);
    Ok(())
}

#[test]
fn the_weights_of_an_imported_model_keep_their_names() -> Outcome {
    let model = tflite::Model::load(sample("convolutions_f32.tflite"))?;
    for version in VERSIONS {
        assert_has_weights(&model, &format!("{version}/imported.safetensors"))?;
    }
    let model = onnx::Model::load(data("onnx/boards/recurrent.onnx"))?;
    assert_has_weights(&model, "0.1.1/onnx.safetensors")
}

#[test]
fn an_exported_training_step_runs() {
    macro_rules! check {
        ($file:literal) => {{
            module!(training, $file);
            let mut model = training::Model::new();
            let mut run = || {
                model.inputs().input.copy_from_slice(BATCH.as_flattened());
                model.run(&activation()).unwrap().output[0]
            };
            assert_continues(&[run(), run(), run(), run()], 0);
        }};
    }
    check!("0.1.0/training.rs");
    check!("0.1.1/training.rs");
}

/// The first sample of the inputs of a model of convolutions, or of TensorFlow Lite Micro's outputs.
fn vector<T: keepdim::Element>(name: &str) -> Result<Vec<T>, keepdim::files::Error> {
    Ok(Tensor::load(sample(&format!("convolutions_{name}.npy")))?.index(0).to_vec()?)
}

fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
    }
}

#[test]
fn a_compiled_model_gives_the_results_of_tflite_micro() -> Outcome {
    macro_rules! output {
        ($file:literal, $input:literal) => {{
            module!(compiled, $file);
            let mut model = compiled::Model::new();
            model.inputs().input.copy_from_slice(&vector($input)?);
            model.run()?.output.to_vec()
        }};
    }
    let expected = vector::<i8>("int8.out")?;
    assert_eq!(output!("0.1.0/int8.rs", "int8.in"), expected);
    assert_eq!(output!("0.1.1/int8.rs", "int8.in"), expected);
    assert_eq!(output!("0.1.1/strips.rs", "int8.in"), expected);
    assert_close(&output!("0.1.1/floats.rs", "f32.in"), &vector("f32.out")?);
    Ok(())
}

#[test]
fn a_file_of_weights_runs_with_its_module() -> Outcome {
    module!(fitted, "weights-1/int8.rs");
    #[repr(align(8))]
    struct Aligned<T: ?Sized>(T);
    let file: &Aligned<[u8]> = &Aligned(*include_bytes!("../fixtures/weights-1/int8.weights"));
    let (weights, mut arena) = (fitted::Weights::open(&file.0)?, [u64::MAX; fitted::ARENA_WORDS]);
    let (mut model, mut events) = (fitted::Model::new(&mut arena)?, 0);
    model.inputs().input.copy_from_slice(&vector("int8.in")?);
    assert_eq!(model.run(&weights, &mut |_| events += 1)?.output[..], vector::<i8>("int8.out")?);
    assert_eq!(events, 2 * fitted::LAYERS.len());
    Ok(())
}

/// The elements of two arrays in a file of the project's test data.
fn pair<X: keepdim::Element, Y: keepdim::Element>(
    file: &str,
    names: [&str; 2],
) -> Result<(Vec<X>, Vec<Y>), Box<dyn std::error::Error>> {
    let arrays = StateDict::load(data(file))?;
    let [x, y] = names.map(|name| arrays.get(name).ok_or(name));
    Ok((x?.to_vec()?, y?.to_vec()?))
}

#[test]
fn a_streaming_model_keeps_its_state_as_in_tflite_micro() -> Outcome {
    module!(streaming, "0.1.1/streaming.rs");
    let (frames, expected) = pair::<i8, u8>("operators/wake_word.npz", ["input0", "output0"])?;
    let mut model = streaming::Model::new();
    for _ in 0..2 {
        let found = Vec::from_iter(frames.chunks(8).map(|frame| {
            model.inputs().input.copy_from_slice(frame);
            model.run().unwrap().output[0]
        }));
        assert_eq!(found, expected);
        model.reset();
    }
    Ok(())
}

#[test]
fn a_compiled_onnx_model_with_loops_gives_the_results_of_pytorch() -> Outcome {
    module!(recurrent, "0.1.1/recurrent.rs");
    let (x, y) = pair("onnx/boards/recurrent.npz", ["x", "y"])?;
    let mut model = recurrent::Model::new();
    model.inputs().input.copy_from_slice(&x);
    assert_close(model.run()?.output, &y);
    Ok(())
}

#[test]
fn a_quantised_file_agrees_with_its_module_and_is_near_its_source() -> Outcome {
    module!(quantized, "0.1.1/quantized.rs");
    let x = Tensor::load(data("quantize/samples.npy"))?.index(0).reshape([1, 3, 32]);
    let y = tflite::Model::load(fixture("0.1.1/quantized.tflite"))?.forward(&x);
    let mut model = quantized::Model::new();
    model.inputs().input.copy_from_slice(&x.to_vec()?);
    assert_close(model.run()?.output, &y.to_vec()?);

    let floats = onnx::Model::load(data("quantize/model.onnx"))?.forward(&x);
    let noise: f32 = ((y - &floats).square().sum(..) / floats.square().sum(..)).item()?;
    assert!(-10.0 * noise.log10() > 25.0, "{noise}");
    Ok(())
}
