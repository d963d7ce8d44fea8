//! Whole models: their results, their gradients, their weights and their modules.

use crate::data;
use keepdim::files::prelude::*;
use keepdim::onnx::{ErrorKind, Model};
use keepdim::prelude::*;

/// PyTorch gave these their results and gradients.
const EXPORTED: [&str; 4] = ["classifier", "transformer", "boards/recurrent", "boards/decoder"];
/// ONNX Runtime gave these their results.
const WRITTEN: [&str; 10] = [
    "attention",
    "boards/functions",
    "boards/control",
    "old_opset",
    "sequences",
    "ragged",
    "halves",
    "unsorted",
    "edges",
    "counter",
];

fn load(name: &str) -> (Model, StateDict) {
    let path = data(name);
    (
        Model::load(path.with_extension("onnx")).unwrap(),
        StateDict::load(path.with_extension("npz")).unwrap(),
    )
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f32, what: &str) {
    assert_eq!(found.ty().unwrap(), expected.ty().unwrap(), "{what}");
    let [gap, largest] =
        [&(found - expected), expected].map(|it| it.abs().max(..).item::<f32>().unwrap());
    assert!(gap <= tolerance * largest.max(1.0), "{what} is off by {gap}");
}

#[test]
fn results_are_right_eagerly_and_under_jit_and_vmap() {
    for name in EXPORTED.into_iter().chain(WRITTEN) {
        let (model, arrays) = load(name);
        let [x, y] = ["x", "y"].map(|key| arrays.get(key).unwrap());
        assert_near(&model.forward(x), y, 1e-5, name);
        assert_near(&jit(|x| model.forward(x)).call(x), y, 1e-5, name);
        let with_weights = jit(|(model, x): &(Model, Tensor)| model.forward(x));
        assert_near(&with_weights.call(&(model.clone(), x.clone())), y, 1e-5, name);
        let both = vmap(|x| model.forward(x), &Tensor::stack(&[x, &-x], 0));
        assert_near(&both, &Tensor::stack(&[y, &model.forward(&-x)], 0), 1e-5, name);
    }
}

#[cfg(feature = "gpu")]
#[test]
fn results_and_gradients_are_right_on_a_gpu() {
    let gpu = keepdim::Gpu::open().unwrap();
    for name in EXPORTED.into_iter().chain(WRITTEN) {
        let (model, arrays) = load(name);
        let [x, y] = ["x", "y"].map(|key| arrays.get(key).unwrap());
        let both = (model, x.clone()).into_device(&gpu);
        let forward = |(model, x): &(Model, Tensor)| model.forward(x);
        assert_near(&forward(&both).to_cpu(), y, 1e-5, name);
        assert_near(&jit(forward).call(&both).to_cpu(), y, 1e-5, name);
        if EXPORTED[..2].contains(&name) {
            let (w, dx) = (arrays.get("w").unwrap().to_device(&gpu), arrays.get("dx").unwrap());
            assert_near(
                &grad(|both| (forward(both) * w).sum(..), &both).1.to_cpu(),
                dx,
                1e-4,
                name,
            );
            assert!(
                both.0.forward(x).check().unwrap_err().to_string().contains("different devices")
            );
        }
    }
}

#[test]
fn gradients_are_pytorchs_under_its_names() {
    let mut named = 0;
    for name in EXPORTED {
        let (model, arrays) = load(name);
        let [x, w, dx] = ["x", "w", "dx"].map(|key| arrays.get(key).unwrap());
        let gradients =
            |both: &(Model, Tensor)| grad(|(model, x)| (model.forward(x) * w).sum(..), both);
        let both = (model, x.clone());
        for (weights, input) in [gradients(&both), jit(gradients).call(&both)] {
            assert_near(&input, dx, 1e-4, name);
            let weights = StateDict::of(&weights).unwrap();
            for (key, expected) in
                arrays.iter().filter_map(|(key, it)| Some((key.strip_prefix("d.")?, it)))
            {
                assert_near(weights.get(key).unwrap(), expected, 1e-4, key);
                named += 1;
            }
        }
    }
    assert!(named >= 20);
}

#[test]
fn gradients_pass_through_functions_branches_and_loops() {
    for name in WRITTEN {
        let (model, arrays) = load(name);
        let (x, rng) = (arrays.get("x").unwrap(), &mut Rng::new(1));
        let [direction, w] = [x, arrays.get("y").unwrap()]
            .map(|like| Tensor::normal(like.shape().unwrap(), F32, rng));
        let loss = |x: &Tensor| (model.forward(x) * &w).sum(..);
        let slope = (loss(&(x + &direction * 1e-3)) - loss(&(x - &direction * 1e-3))) / 2e-3;
        for gradient in [grad(loss, x), jit(|x| grad(loss, x)).call(x)] {
            assert_near(&(gradient * &direction).sum(..), &slope, 1e-2, name);
        }
    }
}

#[test]
fn settings_and_scalars_are_not_weights() {
    let names = |name| Vec::from_iter(load(name).0.weights().map(|(name, _)| name.to_owned()));
    assert_eq!(names("old_opset"), [""; 0]);
    assert_eq!(names("boards/control"), ["decay"]);
    assert_eq!(names("halves"), ["a", "b"]);
}

#[test]
fn only_the_chosen_layers_train() {
    let (model, arrays) = load("classifier");
    let loss = |model: &Model| Ok(model.forward(arrays.get("x").unwrap()).sum(..));
    for (prefix, expected) in
        [("head", &["head.bias", "head.weight"][..]), ("features.3.bias", &["features.3.bias"])]
    {
        let (_, gradients) = partial_value_and_grad(loss, &model, |name| {
            name.is_under(prefix) || name.is_under("feat")
        })
        .unwrap();
        let trained = gradients.weights().filter(|(_, it)| !it.is_absent()).map(|(name, _)| name);
        assert_eq!(Vec::from_iter(trained), expected);
    }
}

#[test]
fn inputs_are_checked_and_samples_lie_along_the_first_axis() {
    let (model, arrays) = load("transformer");
    let [x, y] = ["x", "y"].map(|key| arrays.get(key).unwrap());
    assert_eq!(model.inputs()[0].to_string(), "f32[batch, length, 8]");
    assert_near(&model.forward_named([("x", x)]).unwrap()["y"], y, 1e-5, "by name");
    for samples in [x.clone(), x.unsqueeze(1)] {
        assert_near(&model.run_samples(&[samples]).unwrap()[0], y, 1e-5, "as samples");
    }
    for (name, input, text) in [
        ("x", x.slice(..7, 2), "takes f32[batch, length, 8], and got f32[5, 6, 7]"),
        ("x", x.cast(F64), "and got f64[5, 6, 8]"),
        ("input", x.clone(), r#"takes the inputs ["x"], and got ["input"]"#),
    ] {
        let error = model.forward_named([(name, &input)]).unwrap_err();
        assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(text), "{error}");
    }
    let error = model.forward(&x.slice(..7, 2)).check().unwrap_err();
    assert_eq!(
        error.caller().map(|it| (it.operation(), it.location().file())),
        Some(("forward", file!()))
    );
}

#[test]
fn export_needs_fixed_sizes_and_keeps_a_sequence_as_a_loop() {
    let path = data("transformer.onnx");
    assert!(
        Model::load(&path).unwrap().export().unwrap_err().to_string().contains("leaves sizes open")
    );
    let fixed = |sizes: [usize; 3]| Model::load_with_shapes(&path, &[Shape::new(sizes).unwrap()]);
    assert_eq!(
        fixed([2, 3, 8]).unwrap().export().unwrap().outputs()[0].ty().to_string(),
        "f32[2, 3, 8]"
    );
    assert_eq!(fixed([2, 3, 9]).unwrap_err().kind(), ErrorKind::Mismatch);

    let (model, _) = load("boards/recurrent");
    let module = model.export().unwrap();
    assert_eq!(
        module.source().lines().filter(|line| line.trim_start().starts_with("for ")).count(),
        3
    );
    // Twelve steps of two directions of four gates, and of three.
    assert_eq!(
        model.operators().iter().map(|it| it.macs()).sum::<u64>(),
        12 * (2 * 16 * 7 + 9 * 11)
    );
}

#[test]
fn attention_is_recovered_with_its_gradient() {
    let (model, arrays) = load("attention");
    let x = arrays.get("x").unwrap();
    let plan = jit(|x: &Tensor| model.forward(x)).plan(x).unwrap().to_string();
    assert_eq!(plan.matches("Attend(").count(), 3, "{plan}");
    // Central differences, along one direction.
    let (direction, loss) = (x.cos(), |x: &Tensor| model.forward(x).slice(..3, 0).sin().sum(..));
    let slope = (loss(&(x + &direction * 0.004)) - loss(&(x - &direction * 0.004))) / 0.008;
    assert_near(&(grad(loss, x) * direction).sum(..), &slope, 2e-3, "the slope");
}
