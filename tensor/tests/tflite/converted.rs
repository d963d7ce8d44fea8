//! The models that Keras's converter wrote, against TensorFlow Lite Micro's results.

use crate::Result;
use keepdim::Plan;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::tflite::{ErrorKind, Model, Operator, Quantization};
use std::path::{Path, PathBuf};

const NETWORKS: &str = "arithmetic attention convolutions decoder dense depthwise functions movement open_batch \
    padded pools sequence squeezed";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/models").join(name)
}

/// A model, its inputs, and its expected outputs.
fn load(name: &str) -> Result<(Model, Vec<Tensor>, Vec<Tensor>)> {
    let model = Model::load(path(&format!("{name}.tflite")))?;
    let side = |side: &str, count: usize| {
        let number = |k: usize| if count == 1 { String::new() } else { k.to_string() };
        let each =
            (0..count).map(|k| Tensor::load(path(&format!("{name}.{side}{}.npy", number(k)))));
        each.collect::<std::result::Result<Vec<_>, _>>()
    };
    let (inputs, outputs) =
        (side("in", model.inputs().len())?, side("out", model.outputs().len())?);
    Ok((model, inputs, outputs))
}

fn first(samples: &[Tensor]) -> Vec<Tensor> {
    samples.iter().map(|all| all.slice(..1, 0)).collect()
}

fn compare(name: &str, found: &[Tensor], expected: &[Tensor]) -> Result {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.ty()?, expected.ty()?, "{name}");
        let gap = (found.cast(F64) - expected.cast(F64)).abs().max(..).item::<f64>()?;
        assert!(gap <= if name.ends_with("int8") { 0.0 } else { 1e-5 }, "{name} is off by {gap}");
    }
    Ok(())
}

#[test]
fn results_are_tflite_micros_eagerly_and_fused() -> Result {
    let names = NETWORKS.split(' ').flat_map(|it| [format!("{it}_int8"), format!("{it}_f32")]);
    // One function serves them all, so it must tell the models apart.
    let fused = jit(|(model, inputs): &(Model, Vec<Tensor>)| model.forward_all(inputs));
    for name in names.chain(
        ["dense_per_tensor_int8", "residual_int8", "recurrent_f32", "convolutions_f16"]
            .map(Into::into),
    ) {
        let (model, inputs, expected) = load(&name)?;
        compare(&name, &model.run_samples(&inputs)?, &expected)?;
        compare(&name, &fused.call(&(model, first(&inputs))), &first(&expected))?;
    }
    Ok(())
}

#[test]
fn a_plan_names_its_layers() -> Result {
    let (model, inputs, _) = load("dense_int8")?;
    let plan = Plan::of(&model.forward(&first(&inputs)[0].lazy()))?.to_string();
    assert!(plan.contains("i8[1, 5] = softmax_int8("), "{plan}");
    Ok(())
}

#[test]
fn float_models_have_derivatives_in_inputs_and_weights() -> Result {
    for network in NETWORKS.split(' ').chain(["recurrent"]) {
        let (model, inputs, _) = load(&format!("{network}_f32"))?;
        let mut both = (model, first(&inputs));
        both.visit_mut(|_, tensor| *tensor = tensor.cast(F64));
        let total = |(model, inputs): &(Model, Vec<Tensor>)| {
            let flat = Vec::from_iter(model.forward_all(inputs).iter().map(|y| y.reshape([-1])));
            Tensor::concat(&flat, 0)
        };
        gradcheck(total, &both).map_err(|error| format!("{network}: {error}"))?;
    }
    Ok(())
}

#[test]
fn an_export_has_the_weights_as_they_are_now() -> Result {
    let (mut model, ..) = load("dense_f32")?;
    assert_eq!(model.weights().map(|(_, it)| it.shape().unwrap().count()).sum::<usize>(), 404);
    model.visit_mut(|_, weight| *weight = weight.full_like(0.8125).contiguous());
    assert!(model.export()?.source().contains("0.8125, 0.8125"));
    model.visit_mut(|_, weight| *weight = weight.cast(F64));
    assert!(model.export().is_err());
    Ok(())
}

/// The figures follow from the layers in the script: 6 rows of 13 to 9 to 7, and then 42 to 5.
#[test]
fn a_model_describes_itself() -> Result {
    let (model, ..) = load("dense_int8")?;
    let macs = model.operators().iter().map(Operator::macs).filter(|&macs| macs > 0);
    assert_eq!(Vec::from_iter(macs), [6 * 13 * 9, 6 * 9 * 7, 42 * 5]);
    let (layer, output) = (&model.operators()[0], &model.outputs()[0]);
    assert_eq!((layer.name(), layer.options()), ("FULLY_CONNECTED", "RELU"));
    assert_eq!(layer.weight_bytes(), 13 * 9 + 4 * 9);
    assert_eq!(output.quantization(), Some(Quantization::new(1.0 / 256.0, -128)));
    assert_eq!((output.name(), output.field()), ("StatefulPartitionedCall_1:0", "output"));

    let (export, records) = (model.export()?, 9 * (1 + 4) + 7 * (1 + 3) + 5 * (1 + 11));
    assert_eq!(export.constant_bytes(), 4 * records + 8 * (9 + 7 + 5));
    assert_eq!(export.source(), load("dense_int8")?.0.export()?.source());

    // The converter reversed these, and only the signature has the script's names.
    let (model, ..) = load("arithmetic_int8")?;
    let fields = Vec::from_iter(model.inputs().iter().map(|port| port.field()));
    assert_eq!(fields, ["keras_tensor_2", "keras_tensor_1", "keras_tensor"]);
    Ok(())
}

#[test]
fn an_exported_max_pool_stores_no_positions() -> Result {
    let (model, options) = (load("pools_f32")?.0, keepdim::export::Options::new());
    for (options, call) in
        [(options.clone(), "float::max_pool("), (options.with_small_code(), "memory.window_max(")]
    {
        let export = model.export_with(&options)?;
        assert!(export.source().contains(call) && !export.source().contains("i64"));
    }
    Ok(())
}

#[test]
fn wrong_inputs_are_errors() -> Result {
    let ((dense, ..), (arithmetic, inputs, _)) = (load("dense_int8")?, load("arithmetic_int8")?);
    for (result, words) in [
        (dense.forward(&Tensor::zeros([1, 13, 6], I8)), "[1, 6, 13]"),
        (dense.forward(&Tensor::zeros([1, 6, 13], F32)), "f32"),
        (dense.forward_all(&[]).remove(0), "number of inputs"),
        (arithmetic.forward(&inputs[0]), "forward_all"),
    ] {
        let error = result.check().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(error.caller().unwrap().location().file(), file!());
    }
    let uneven = [inputs[0].slice(1.., 0), inputs[1].clone(), inputs[2].clone()];
    for result in [
        dense.run_samples(&[Tensor::zeros([6, 13], U8)]),
        dense.run_samples(&[Tensor::zeros([0, 6, 13], I8)]),
        dense.run_samples(&[Tensor::zeros([2, 13, 6], I8)]),
        arithmetic.run_samples(&uneven),
        arithmetic.run_samples(&inputs[..2]),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Mismatch);
    }
    Ok(())
}

#[test]
fn only_a_relu6_that_changes_the_scale_differs_from_tflite_micro() -> Result {
    for network in NETWORKS.split(' ').chain(["residual"]) {
        let (model, ..) = load(&format!("{network}_int8"))?;
        let different = model.operators().iter().filter(|operator| operator.differs_from_micro());
        let expected =
            if matches!(network, "functions" | "residual") { &["RELU6"][..] } else { &[] };
        assert_eq!(Vec::from_iter(different.map(Operator::name)), expected, "{network}");
    }
    Ok(())
}

#[test]
fn floats_for_an_int8_model_are_told_how_to_be_quantised() -> Result {
    let (model, inputs, _) = load("dense_int8")?;
    let (port, x) = (&model.inputs()[0], &first(&inputs)[0]);
    let real = port.dequantize(x);
    let errors = [
        model.forward(&real).check().unwrap_err().to_string(),
        model.run_samples(std::slice::from_ref(&real)).unwrap_err().to_string(),
    ];
    assert!(
        errors.iter().all(|error| error.contains("quantize(&x)") && !error.contains("`cast`")),
        "{errors:?}"
    );
    // The scale and the zero point are those that TensorFlow Lite's own reader prints.
    assert!(real.allclose(&((x.cast(F32) + 15) * 0.014098605), 1e-6, 0.0).item::<bool>()?);
    assert_eq!(port.quantize(&real.cast(F64)).to_vec::<i8>()?, x.to_vec::<i8>()?);
    Ok(())
}

#[test]
fn a_dilated_convolution_is_recovered() -> Result {
    let source = load("open_batch_int8")?.0.export()?.source().to_owned();
    assert_eq!(source.matches("with_dilation").count(), 4);
    assert!(!source.contains("GATHER") && !source.contains("SPACE_TO_BATCH_ND"));
    Ok(())
}

#[test]
fn an_open_size_is_named_or_set() -> Result {
    let file = path("squeezed_f32.tflite");
    let (model, x) =
        (Model::load(&file)?, Tensor::linspace(-2.0, 2.0, 30, F32).reshape([2, 3, 1, 5]));
    assert_eq!(
        Vec::from_iter(model.open_axes().iter().map(|it| (it.input(), it.axis()))),
        [(0, 1)]
    );
    let error = model.run_samples(std::slice::from_ref(&x)).unwrap_err().to_string();
    assert!(error.contains("leaves the size of axis 1 open"), "{error}");

    let set = Model::load_with_shapes(&file, &[x.shape()?])?;
    compare("set", &[set.forward(&x)], &[x.squeeze(2).tanh()])?;
    let closed = Model::load_with_shapes(&file, &[Shape::new([2, 3, 1, 6])?]);
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Mismatch);

    // An open batch gives what its samples give one at a time.
    let (_, inputs, expected) = load("open_batch_int8")?;
    let batched = Model::load_with_shapes(path("open_batch_int8.tflite"), &[inputs[0].shape()?])?;
    compare("int8", &batched.forward_all(&inputs), &expected)
}
