//! ONNX and TensorFlow Lite models as sources.

use super::*;
use keepdim::files::prelude::*;
use keepdim::{onnx, tflite};
use std::path::{Path, PathBuf};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

#[test]
fn ports_keep_their_names_shapes_and_order() -> Result {
    let source = tflite::Model::load(data("models/arithmetic_f32.tflite"))?;
    let load = |k: usize| Tensor::load(data(&format!("models/arithmetic_f32.in{k}.npy")));
    let quantized = Quantizer::from_tflite(&source)?.calibrate(&[load(0)?, load(1)?, load(2)?])?;
    let ports = |model: &tflite::Model| {
        let all = model.inputs().iter().chain(model.outputs());
        Vec::from_iter(all.map(|port| (port.name().to_owned(), *port.ty().shape())))
    };
    assert_eq!(ports(&tflite::Model::from_bytes(&quantized.to_bytes()?)?), ports(&source));
    Ok(())
}

#[test]
fn a_tflite_model_of_integers_is_refused() -> Result {
    let error = Quantizer::from_tflite(&tflite::Model::load(data("models/dense_int8.tflite"))?);
    assert!(error.is_err_and(|error| error.to_string().contains("quantised already")));
    Ok(())
}

#[test]
fn quantised_onnx_keeps_its_scales() -> Result {
    for name in ["qdq", "qlinear"] {
        let source = onnx::Model::load(data(&format!("onnx/{name}.onnx")))?;
        let vectors = StateDict::load(data(&format!("onnx/{name}.npz")))?;
        let array = |name| vectors.get(name).ok_or("an array is missing");
        let quantized = Quantizer::from_onnx(&source)?.calibrate(&[])?;
        assert_eq!(precisions(&quantized), [Precision::Int8; 3]);
        let model = quantized.model()?;
        let scale = model.outputs()[0].scaling().ok_or("the output has no scale")?.scale();
        assert_eq!(scale, array("scale")?.item::<f32>()?);
        // ONNX rounds a half to the even step, and TensorFlow Lite away from 0.
        let gap = (quantized.forward(array("x")?) - array("y")?).abs() / scale;
        assert!(gap.max(..).item::<f32>()? < 1.01 && gap.mean(..).item::<f32>()? < 0.1);
    }
    Ok(())
}
