use crate::support::{assert_refused, contents, sample, values};
use keepdim::files::prelude::*;
use keepdim::files::{ErrorKind, Result};
use keepdim::prelude::*;

#[derive(Clone, Parameters)]
struct Model {
    conv: Conv2d,
    norm: BatchNorm,
    head: Vec<Linear>,
}

fn model() -> Model {
    let init = &mut Init::new(0);
    Model {
        conv: Conv2d::new(2, 3, [2, 2], Window::new(), init).without_bias(),
        norm: BatchNorm::new(3, init),
        head: vec![Linear::new(12, 4, init), Linear::new(4, 4, init)],
    }
}

#[test]
fn pytorchs_state_dict_gives_pytorchs_output() -> Result<()> {
    let (mut model, case) = (model(), StateDict::load(sample("python/model_output.npz"))?);
    model.load_weights(sample("python/model.safetensors"))?;
    let features = model.norm.forward(&model.conv.forward(case.get("x").unwrap())).flatten(1, -1);
    let y = model.head.iter().fold(features, |x, layer| layer.forward(&x));
    assert!((y - case.get("y").unwrap()).abs().max(..).item::<f32>()? < 1e-6);
    Ok(())
}

#[test]
fn one_error_lists_everything_and_nothing_changes() -> Result<()> {
    let (mut model, mut file) = (model(), StateDict::load(sample("python/model.safetensors"))?);
    file.retain(|name, _| !name.starts_with("head.1"));
    file.insert("conv.bias", Tensor::zeros([3], F32));
    file.insert("head.0.weight", Tensor::zeros([12, 4], F32));
    file.insert("norm.bias", Tensor::zeros([3], F64));
    file.insert("norm.weight", Tensor::zeros([3], I8));
    let (folder, before) = (tempfile::tempdir()?, contents(&StateDict::of(&model)?));
    let path = folder.path().join("x.npz");
    file.save(&path)?;
    let expected = "x.npz: the weights do not fit the model
  missing: `head.1.bias`, f32[4]
  missing: `head.1.weight`, f32[4, 4]
  unexpected: `conv.bias`, f32[3]
  wrong dtype: `norm.bias` is f64[3], and must be f32[3]
  wrong dtype: `norm.weight` is i8[3], and must be f32[3]
  wrong shape: `head.0.weight` is f32[12, 4], and must be f32[4, 12]";
    assert_refused(model.load_weights(&path), ErrorKind::Mismatch, expected);
    assert_eq!(contents(&StateDict::of(&model)?), before);
    Ok(())
}

#[test]
fn narrower_weights_widen_to_the_models_dtype() -> Result<()> {
    let mut model = (Tensor::new(0.0), Tensor::new(0_i64));
    StateDict::of(&(Tensor::new(0.5_f32), Tensor::new(200_u8)))?.restore(&mut model)?;
    assert_eq!((model.0.item::<f64>()?, model.1.item::<i64>()?), (0.5, 200));

    let mut signed = Tensor::new(1_i8);
    let outcome = StateDict::of(&Tensor::new(200_u8))?.restore(&mut signed);
    assert_refused(outcome, ErrorKind::Mismatch, "wrong dtype");
    assert_eq!(values(&signed), [1.0]);
    Ok(())
}

#[test]
fn a_model_that_cannot_be_saved_whole_is_refused() {
    #[derive(Parameters)]
    struct Clash {
        a: Tensor,
        #[parameters(rename = "a")]
        b: Tensor,
    }
    let x = Tensor::new(1);
    let clash = Clash { a: x.clone(), b: x.clone() };
    assert_refused(StateDict::of(&clash), ErrorKind::Mismatch, "`a`: two arrays");
    assert_refused(StateDict::of(&[x.reshape([2]), x]), ErrorKind::Tensor, "`0`: `reshape`");
}
