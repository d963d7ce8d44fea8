//! Layers and losses against PyTorch.

use crate::pytorch::{Case, RATE, STEPS};
use crate::support::*;
use keepdim_autodiff::DType::F64;
use keepdim_autodiff::nn::*;
use keepdim_autodiff::optim::{Optimizer, Sgd};
use keepdim_autodiff::shape::Window;
use keepdim_autodiff::{Array, Backend, Device, Differentiable, Parameters, Rng, value_and_grad};

on_both_back_ends!(
    linear,
    conv1d,
    conv2d,
    embedding,
    layer_norm,
    rms_norm,
    batch_norm_in_training,
    batch_norm_in_inference,
    gru,
    lstm,
    recurrent_layers,
    conv3d,
    group_norm,
    grouped_attention,
    attention,
    dropout_scales_what_it_keeps,
    dropout_keeps_all_or_nothing_at_its_limits,
    mse,
    huber,
    binary_cross_entropy,
    cross_entropy,
);

fn init<B: Backend>(device: &Device<B>) -> Init<B> {
    Init::on(device.clone(), 0).with_dtype(F64)
}

/// Compares the output, every gradient of its squared error, and the state after some descent.
fn check_layer<B: Differentiable, L: Parameters<Backend = B> + Clone>(
    device: &Device<B>,
    name: &'static str,
    mut layer: L,
    forward: fn(&mut L, &[Array<B>]) -> Array<B>,
) {
    let case = Case::new(name, device);
    case.load(&mut layer);
    let (mut sgd, target) = (Sgd::new(&layer, RATE), case.array("results", "target"));
    for step in 0..STEPS {
        let mut variables = (layer, case.inputs()).tracked();
        let output = forward(&mut variables.0, &variables.1);
        let (gradients, input_gradients) = output.mse(&target).backward(&variables).unwrap();
        if step == 0 {
            case.assert_array("results", "output", &output);
            case.assert_group("gradients", &gradients);
            case.assert_group("input_gradients", &input_gradients);
        }
        layer = variables.0;
        sgd.step(&mut layer, &gradients).unwrap();
    }
    case.assert_group("trained", &layer);
}

/// Compares a loss, and the gradients of its squared error for the prediction and the target.
fn check_loss<B: Differentiable>(
    device: &Device<B>,
    name: &'static str,
    loss: fn(&Array<B>, &Array<B>) -> Array<B>,
) {
    let case = Case::new(name, device);
    let inputs = case.inputs().tracked();
    let output = loss(&inputs[0], &inputs[1]);
    case.assert_array("results", "output", &output);
    let gradients = output.mse(&case.array("results", "target")).backward(&inputs).unwrap();
    case.assert_group("input_gradients", &gradients);
}

fn linear<B: Differentiable>(device: &Device<B>) {
    let layer = Linear::new(4, 3, &mut init(device));
    for (name, layer) in [("linear", layer.clone()), ("linear_without_bias", layer.without_bias())]
    {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

fn conv1d<B: Differentiable>(device: &Device<B>) {
    let (init, window) =
        (&mut init(device), Window::new().with_stride([2]).with_padding([1]).with_dilation([2]));
    for (name, layer) in [
        ("conv1d", Conv::new(2, 3, [3], Window::new(), init).without_bias()),
        ("conv1d_grouped", Conv::grouped(4, 6, [3], window, 2, init)),
    ] {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

fn conv2d<B: Differentiable>(device: &Device<B>) {
    let init = &mut init(device);
    let window = Window::new().with_stride([2, 1]).with_padding([1, 2]).with_dilation([1, 3]);
    for (name, layer) in [
        ("conv2d", Conv::new(2, 3, [2, 3], Window::new(), init)),
        ("conv2d_grouped", Conv::grouped(4, 2, [3, 2], window, 2, init)),
    ] {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

fn embedding<B: Differentiable>(device: &Device<B>) {
    let layer = Embedding::new(5, 3, &mut init(device));
    check_layer(device, "embedding", layer, |layer, x| layer.forward(&x[0]));
}

fn layer_norm<B: Differentiable>(device: &Device<B>) {
    let layer = LayerNorm::new(4, &mut init(device));
    for (name, layer) in
        [("layer_norm", layer.clone()), ("layer_norm_epsilon", layer.with_epsilon(0.1))]
    {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

fn rms_norm<B: Differentiable>(device: &Device<B>) {
    let layer = RmsNorm::new(4, &mut init(device));
    for (name, layer) in [
        ("rms_norm", layer.clone()),
        ("rms_norm_machine_epsilon", layer.clone().with_machine_epsilon()),
        ("rms_norm_epsilon", layer.with_epsilon(0.1)),
    ] {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

fn batch_norm_in_training<B: Differentiable>(device: &Device<B>) {
    let layer = BatchNorm::new(3, &mut init(device));
    for (name, layer) in [
        ("batch_norm_training_rank2", layer.clone()),
        ("batch_norm_training_rank4", layer.with_epsilon(0.01).with_momentum(0.3)),
    ] {
        check_layer(device, name, layer, |layer, x| layer.forward_training(&x[0]));
    }
}

fn batch_norm_in_inference<B: Differentiable>(device: &Device<B>) {
    let layer = BatchNorm::new(3, &mut init(device));
    for (name, layer) in [
        ("batch_norm_inference_rank2", layer.clone()),
        ("batch_norm_inference_rank4", layer.with_epsilon(0.01)),
    ] {
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0]));
    }
}

/// The four steps of a sequence whose first axis is time.
fn steps<B: Backend>(sequence: &Array<B>) -> impl Iterator<Item = Array<B>> {
    sequence.chunk(4, 0).map(|x| x.squeeze(0))
}

fn gru<B: Differentiable>(device: &Device<B>) {
    check_layer(device, "gru", GruCell::new(2, 3, &mut init(device)), |cell, x| {
        steps(&x[0]).fold(x[1].clone(), |hidden, x| cell.forward(&x, &hidden))
    });
}

fn lstm<B: Differentiable>(device: &Device<B>) {
    check_layer(device, "lstm", LstmCell::new(2, 3, &mut init(device)), |cell, x| {
        let first = (x[1].clone(), x[2].clone());
        let (hidden, memory) = steps(&x[0]).fold(first, |state, x| cell.forward(&x, &state));
        hidden.device().stack(&[hidden, memory], 0)
    });
}

fn recurrent_layers<B: Differentiable>(device: &Device<B>) {
    fn joined<B: Backend>(arrays: &[Array<B>]) -> Array<B> {
        arrays[0].device().concat(&Vec::from_iter(arrays.iter().map(|x| x.flatten(0, -1))), 0)
    }
    let gru: fn(&mut Gru<B>, &[Array<B>]) -> _ =
        |gru, x| joined(&<[_; 2]>::from(gru.forward(&x[0], x.get(1))));
    check_layer(device, "gru_layers", Gru::new(2, 3, 2, &mut init(device)), gru);
    check_layer(
        device,
        "gru_unbatched",
        Gru::bidirectional(2, 2, 1, &mut init(device)).without_bias(),
        gru,
    );
    check_layer(
        device,
        "lstm_layers",
        Lstm::bidirectional(3, 2, 2, &mut init(device)),
        |lstm, x| {
            let (outputs, (hidden, cell)) =
                lstm.forward(&x[0], Some(&(x[1].clone(), x[2].clone())));
            joined(&[outputs, hidden, cell])
        },
    );
}

fn conv3d<B: Differentiable>(device: &Device<B>) {
    let layer =
        Conv::new(2, 2, [2, 1, 2], Window::new().with_padding([1, 0, 0]), &mut init(device));
    check_layer(device, "conv3d", layer, |layer, x| layer.forward(&x[0]));
}

fn group_norm<B: Differentiable>(device: &Device<B>) {
    check_layer(device, "group_norm", GroupNorm::new(2, 4, &mut init(device)), |layer, x| {
        layer.forward(&x[0])
    });
}

fn grouped_attention<B: Differentiable>(device: &Device<B>) {
    check_layer(
        device,
        "attention_grouped",
        MultiheadAttention::grouped(8, 4, 2, &mut init(device)),
        |layer, x| {
            layer.forward_with(&x[0], &x[0], &x[0], &keepdim_autodiff::Attention::new().causal())
        },
    );
}

fn attention<B: Differentiable>(device: &Device<B>) {
    for name in ["attention", "attention_bool_mask", "attention_float_mask"] {
        let layer = MultiheadAttention::new(6, 2, &mut init(device));
        check_layer(device, name, layer, |layer, x| layer.forward(&x[0], &x[1], &x[2], x.get(3)));
    }
}

fn dropout_scales_what_it_keeps<B: Differentiable>(device: &Device<B>) {
    let (dropout, mut rng) = (Dropout::new(0.3), Rng::new(1));
    let x = device.from_fn([20, 50], |k| k as f64 + 1.0).tracked();
    let y = dropout.forward(&x, Some(&mut rng));
    let mask: Vec<_> = values(&y).iter().map(|&y| if y == 0.0 { 0.0 } else { 1.0 / 0.7 }).collect();
    let expected: Vec<_> = values(&x).iter().zip(&mask).map(|(x, mask)| x * mask).collect();
    assert_close(&values(&y), &expected, "output");
    assert_close(&values(&y.sum(..).backward(&x).unwrap()), &mask, "gradient");

    // The count has a mean of 700 and a standard deviation of 14.5.
    let kept = mask.iter().filter(|&&mask| mask != 0.0).count();
    assert!(kept.abs_diff(700) < 45, "kept {kept}");
    assert_ne!(values(&dropout.forward(&x, Some(&mut rng))), values(&y));
    assert_eq!(values(&dropout.forward(&x, Some(&mut Rng::new(1)))), values(&y));
    assert_eq!(values(&dropout.forward(&x, None)), values(&x));
}

fn dropout_keeps_all_or_nothing_at_its_limits<B: Differentiable>(device: &Device<B>) {
    let (x, rng) = (device.array([2.0; 50]), &mut Rng::new(2));
    let mut run = |probability| {
        value_and_grad(|x| Dropout::new(probability).forward(x, Some(rng)).sum(..), &x)
    };
    for (probability, kept) in [(0.0, 1.0), (1.0, 0.0)] {
        let (sum, gradient) = run(probability);
        assert_eq!((sum.item(), values(&gradient)), (Ok(100.0 * kept), vec![kept; 50]));
    }
    assert!(run(1.5).0.check().unwrap_err().to_string().contains("between 0 and 1"));
}

fn mse<B: Differentiable>(device: &Device<B>) {
    check_loss(device, "mse", Array::mse);
}

fn huber<B: Differentiable>(device: &Device<B>) {
    check_loss(device, "huber", |x, target| x.huber(target, 0.75));
}

fn binary_cross_entropy<B: Differentiable>(device: &Device<B>) {
    for name in ["binary_cross_entropy", "binary_cross_entropy_extreme"] {
        check_loss(device, name, Array::binary_cross_entropy);
    }
}

fn cross_entropy<B: Differentiable>(device: &Device<B>) {
    for name in ["cross_entropy", "cross_entropy_rank3", "cross_entropy_extreme"] {
        check_loss(device, name, Array::cross_entropy);
    }
}
