//! Whatever a user can write runs on an arena, and misuse is an error.

use crate::support::*;
use keepdim_autodiff::arena::{AllDTypes, Arena, Inference, OnlyF32, Tables, Training};
use keepdim_autodiff::nn::{Init, Linear};
use keepdim_autodiff::optim::{Adam, Optimizer};
use keepdim_autodiff::{Array, Backend, CustomRule, Device, Differentiable, Parameters, ScalarFn};
use keepdim_autodiff::{grad, hessian, hvp, jacobian, jvp, scalar_fn, state, value_and_grad};

#[track_caller]
fn assert_fails<B: Backend>(x: Array<B>, reason: &str) {
    let message = x.check().unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn an_inference_arena_runs_a_model_with_no_tape() {
    let original = Model::new(&host(), 1);
    let (mut bytes, mut tables) = ([0; 2048], Tables::<_, 32, 0>::new());
    let arena = Arena::<Inference, AllDTypes>::new(&mut bytes, &mut tables);
    let mut model = Model::blank(&arena.device());
    state::load(&mut [&mut model], &saved(&[&original])).unwrap();
    assert_close(&values(&model.loss()), &values(&original.loss()), "loss");
    assert_eq!((arena.peak().tape, arena.error()), (0, None));
}

#[test]
fn an_arena_with_only_f32_trains_a_classifier_and_refuses_f64() {
    fn train<B: Differentiable>(device: Device<B>) -> f32 {
        let (x, classes) = (device.array([[1.0_f32, 0.0], [0.5, 2.0]]), device.array([2_i64, 0]));
        let mut layer = Linear::new(2, 3, &mut Init::on(device, 1));
        let mut adam = Adam::new(&layer, 0.1);
        let loss = |layer: &Linear<B>| layer.forward(&x).cross_entropy(&classes);
        for _ in 0..10 {
            let gradients = grad(loss, &layer);
            adam.step(&mut layer, &gradients).unwrap();
        }
        assert_eq!(adam.steps(), Ok(10));
        loss(&layer).item().unwrap()
    }

    let (mut bytes, mut tables) = ([0; 1024], Tables::<_, 48, 24>::new());
    let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);
    assert!((train(arena.device()) - train(host())).abs() < 1e-5);
    assert_fails(arena.device().array([1.0_f64]).exp(), "does not support");
}

#[test]
fn a_custom_rule_gets_its_inputs_and_output() {
    roomy(|arena| {
        // Deliberately not the derivative of the product.
        let rule =
            CustomRule::<Trainer>::new(|g, saved| g * saved.input(saved.wrt()) + saved.output());
        let pair = [arena.device().array([2.0, 3.0]), arena.device().array([5.0, 7.0])];
        let f = |[a, b]: &[_; 2]| (rule.apply([a, b], |[a, b]| a * b) * 10.0).sum(..);
        let (y, gradients) = value_and_grad(f, &pair);
        assert_eq!(y.item(), Ok(310.0));
        assert_eq!(gradients.each_ref().map(values), [[30.0, 51.0], [60.0, 91.0]]);
    });
}

#[test]
fn a_scalar_function_keeps_its_captured_constants_until_the_backward_pass() {
    roomy(|arena| {
        let x = arena.device().array([-2.0, 3.0]);
        let gate = |x: &Array<_>, slope: f64, power: i32| {
            scalar_fn!([power: i32] |x| if x > 0.0 { x.powi(power) } else { slope * x }).apply([x])
        };
        let f = |x: &Array<_>| (gate(x, 0.5, 2) + gate(x, 0.25, 3)).sum(..);
        assert_eq!(f(&x).item(), Ok(34.5));
        assert_eq!(values(&grad(f, &x)), [0.75, 33.0]);
        assert_eq!(values(&grad(|x| grad(f, x).sum(..), &x)), [0.0, 20.0]);
    });
}

#[test]
fn nested_gradients_keep_their_variables_apart() {
    roomy(|arena| {
        let x = arena.device().array(2.0);
        assert_eq!(grad(|x| grad(|x| grad(|x| x.powi(4), x), x), &x).item(), Ok(48.0));
        assert_eq!(grad(|x| x * grad(|y| x + y, x), &x).item(), Ok(1.0));
        assert_eq!(grad(|x| x * grad(|y| x * y, x), &x).item(), Ok(4.0));
    });
}

#[test]
fn jacobians_hessians_and_their_products_work() {
    roomy(|arena| {
        let (x, v) = (arena.device().array([1.0, 3.0]), arena.device().array([1.0, -1.0]));
        let (map, loss) = (|x: &Array<_>| x * x.sum(..), |x: &Array<_>| x.prod(..).square());
        assert_eq!(values(&jacobian(map, &x)), [5.0, 1.0, 3.0, 7.0]);
        assert_eq!(values(&jvp(map, &x, &v).1), [4.0, -4.0]);
        assert_eq!(values(&hessian(loss, &x)), [18.0, 12.0, 12.0, 2.0]);
        assert_eq!(values(&hvp(loss, &x, &v)), [6.0, 10.0]);
    });
}

#[test]
fn a_chain_of_thousands_of_operations_is_differentiated_and_freed() {
    const LENGTH: usize = 3000;
    arena_at::<{ LENGTH + 8 }, { LENGTH + 8 }, _>(0, BYTES, |arena| {
        let chain = |x: &Array<_>| (0..LENGTH).fold(x.clone(), |x, _| x.sin());
        let x = arena.device().array(1.0);
        let (y, slope) = (0..LENGTH).fold((1.0_f64, 1.0), |(x, d), _| (x.sin(), d * x.cos()));
        let (found, gradient) = value_and_grad(chain, &x);
        assert_close(&[values(&found)[0], values(&gradient)[0] / slope], &[y, 1.0], "chain");

        let unswept = chain(&x.tracked());
        assert_eq!(arena.usage().tape, LENGTH + 1);
        drop(unswept);
        assert_eq!(arena.usage().tape, 0);
    });
}

#[test]
fn mixing_the_arrays_of_two_arenas_is_an_error() {
    let (mut bytes, mut other_bytes) = ([0; 1024], [0; 1024]);
    let (mut tables, mut other_tables) = (Tables::<_, 32, 16>::new(), Tables::<_, 32, 16>::new());
    let arenas: [Arena<Training, AllDTypes>; 2] =
        [Arena::new(&mut bytes, &mut tables), Arena::new(&mut other_bytes, &mut other_tables)];
    let [a, b] = arenas.each_ref().map(|arena| arena.device().array([1.0, 2.0]));
    let before = arenas.each_ref().map(Arena::usage);
    let mixtures: [&dyn Fn() -> _; 7] = [
        &|| &a + &b,
        &|| a.exp() * b.exp(),
        &|| a.matmul(&b),
        &|| a.device().concat(&[&a, &b], 0),
        &|| grad(|a| (a * &b).sum(..), &a),
        &|| grad(|a| CustomRule::new(|g, _| g).apply([a, &b], |[_, b]| b).sum(..), &a),
        &|| {
            let mut model = a.clone();
            let error = Adam::new(&model, 0.1).step(&mut model, &b).unwrap_err();
            assert!(error.to_string().contains("different arenas"), "{error}");
            model + &b
        },
    ];
    for mixture in mixtures {
        assert_fails(mixture(), "different arenas");
        assert_eq!(arenas.each_ref().map(Arena::usage), before);
        arenas.iter().for_each(Arena::clear_error);
    }
    assert_eq!([&a, &b].map(values), [[1.0, 2.0]; 2]);
}

#[test]
fn using_arrays_inside_from_fn_is_an_error() {
    roomy(|arena| {
        let x = arena.device().array(1.0);
        let mut dropped = Some(x.exp());
        let made = arena.device().from_fn([2], |k| {
            assert!(x.item::<f64>().unwrap_err().to_string().contains("`from_fn`"));
            assert_fails(x.exp(), "`from_fn`");
            assert_fails(arena.device().array(2.0), "`from_fn`");
            assert_fails(grad(|x| x * x, &x), "`from_fn`");
            drop(dropped.take());
            k as f64
        });
        assert_eq!(values(&(made + x)), [1.0, 2.0]);
    });
}
