//! Optimisers, clipping and schedules against PyTorch.

use crate::pytorch::{Case, RATE, STEPS};
use crate::support::*;
use keepdim_autodiff::DType::F64;
use keepdim_autodiff::nn::{Init, Linear};
use keepdim_autodiff::optim::{Adam, Optimizer, RmsProp, Schedule, Sgd, clip_norm, clip_value};
use keepdim_autodiff::{
    Array, Backend, Device, Differentiable, Parameters, partial_value_and_grad, value_and_grad,
};

on_both_back_ends!(sgd, adam, rmsprop, thawing, clipping, schedules);

type Network<B> = [Linear<B>; 2];
/// Gets the optimiser and the gradients before each step, and may give a norm.
type Hook<'f, B, O> = dyn Fn(&mut O, &mut Network<B>) -> Option<Array<B>> + 'f;

/// Compares each loss, each norm that `before_step` gives, and the parameters at the end.
fn check_with<B: Differentiable, O: Optimizer<Network<B>>>(
    device: &Device<B>,
    name: &'static str,
    make: fn(&Network<B>) -> O,
    before_step: &Hook<'_, B, O>,
) {
    let (case, init) = (Case::new(name, device), &mut Init::blank(device.clone()).with_dtype(F64));
    let mut network = [Linear::new(3, 4, init), Linear::new(4, 2, init)];
    case.load(&mut network);
    let (mut optimizer, inputs) = (make(&network), case.inputs());
    let loss = |[a, b]: &Network<B>| b.forward(&a.forward(&inputs[0]).tanh()).mse(&inputs[1]);
    let (mut losses, mut norms) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let (loss, mut gradients) = value_and_grad(loss, &network);
        losses.push(loss);
        norms.extend(before_step(&mut optimizer, &mut gradients));
        optimizer.step(&mut network, &gradients).unwrap();
    }
    case.assert_group("losses", &losses);
    case.assert_group("norms", &norms);
    case.assert_group("trained", &network);
    assert_eq!(optimizer.steps(), Ok(STEPS as u64));
}

fn check<B: Differentiable, O: Optimizer<Network<B>>>(
    device: &Device<B>,
    name: &'static str,
    make: fn(&Network<B>) -> O,
) {
    check_with(device, name, make, &|_, _| None);
}

fn plain<B: Differentiable>(network: &Network<B>) -> Sgd<Network<B>> {
    Sgd::new(network, RATE)
}

fn sgd<B: Differentiable>(device: &Device<B>) {
    check(device, "sgd", plain);
    check(device, "sgd_momentum", |network| Sgd::new(network, RATE).with_momentum(network, 0.9));
    check(device, "sgd_weight_decay", |network| plain(network).with_weight_decay(0.05));
    check(device, "sgd_momentum_weight_decay", |network| {
        Sgd::new(network, RATE).with_momentum(network, 0.9).with_weight_decay(0.05)
    });
}

fn adam<B: Differentiable>(device: &Device<B>) {
    check(device, "adam", |network| Adam::new(network, RATE));
    check(device, "adam_settings", |network| {
        Adam::new(network, RATE).with_betas(0.7, 0.9).with_epsilon(0.01)
    });
    check(device, "adam_weight_decay", |network| Adam::new(network, RATE).with_weight_decay(0.05));
    check(device, "adamw", |network| Adam::new(network, RATE).with_decoupled_weight_decay(0.05));
}

fn rmsprop<B: Differentiable>(device: &Device<B>) {
    check(device, "rmsprop", |network| RmsProp::new(network, RATE));
    check(device, "rmsprop_settings", |network| {
        let plain = RmsProp::new(network, RATE).with_alpha(0.9).with_epsilon(0.01);
        plain.with_weight_decay(0.05).with_momentum(0.5).centered()
    });
}

/// The first layer is frozen in some steps, as PyTorch's is when its gradients are `None`.
fn thawing<B: Differentiable>(device: &Device<B>) {
    fn run<B: Differentiable, O: Optimizer<Network<B>>>(
        device: &Device<B>,
        name: &'static str,
        make: fn(&Network<B>) -> O,
    ) {
        let (case, init) =
            (Case::new(name, device), &mut Init::blank(device.clone()).with_dtype(F64));
        let mut network = [Linear::new(3, 4, init), Linear::new(4, 2, init)];
        case.load(&mut network);
        let (mut optimizer, inputs) = (make(&network), case.inputs());
        let loss =
            |[a, b]: &Network<B>| Ok(b.forward(&a.forward(&inputs[0]).tanh()).mse(&inputs[1]));
        for step in 0..STEPS {
            let is_thawed = step == 2 || step == 4;
            let (_, gradients) =
                partial_value_and_grad(loss, &network, |name| is_thawed || !name.is_under("0"))
                    .unwrap();
            optimizer.step(&mut network, &gradients).unwrap();
        }
        case.assert_group("trained", &network);
    }
    run(device, "sgd_thawing", |network| {
        plain(network).with_momentum(network, 0.9).with_weight_decay(0.05)
    });
    run(device, "adamw_thawing", |network| {
        Adam::new(network, RATE).with_decoupled_weight_decay(0.05).with_steps_per_array()
    });
}

fn clipping<B: Differentiable>(device: &Device<B>) {
    for (name, limit) in [("clip_norm", 0.25), ("clip_norm_unreached", 100.0)] {
        check_with(device, name, plain, &|_, gradients| {
            Some(clip_norm(gradients, limit).unwrap().norm)
        });
    }
    check_with(device, "clip_value", plain, &|_, gradients| {
        clip_value(gradients, 0.1);
        None
    });
}

fn schedules<B: Differentiable>(device: &Device<B>) {
    let cosine = Schedule::cosine(RATE, 0.01, 8);
    for (name, schedule, steps) in [
        ("cosine", cosine, 9),
        ("staircase", Schedule::staircase(RATE, 0.5, 2), 9),
        ("warmup", cosine.with_warmup(3), 12),
    ] {
        let rates = device.from_fn([steps], |step| schedule.rate(step as u64));
        Case::new(name, device).assert_array("results", "rates", &rates);
        check_with(device, name, plain, &|sgd, _| {
            sgd.set_rate(schedule.rate(sgd.steps().unwrap()));
            None
        });
    }
}

#[test]
fn an_error_keeps_the_end_of_a_long_name() {
    #[derive(Clone, Parameters)]
    struct Outer<B: Backend> {
        #[parameters(rename = "a_name_that_is_far_too_long_for_an_error_to_carry_whole")]
        layers: Vec<Option<Array<B>>>,
    }
    roomy(|arena| {
        let model = Outer { layers: vec![Some(arena.device().array(1.0)); 121] };
        let mut gradients = model.clone();
        gradients.layers[120] = None;
        let error = Sgd::new(&model, 0.1).step(&mut model.clone(), &gradients).unwrap_err();
        let name = "`e_that_is_far_too_long_for_an_error_to_carry_whole.120`";
        assert!(error.to_string().contains(name), "{error}");
    });
}
