//! Nesting, structures, custom rules and the fast paths. Expected values are worked by hand.

use crate::support::*;
use keepdim::prelude::*;

/// The derivative of this order of a function of one number.
fn derivative(order: usize, f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
    if order == 0 { f(x) } else { grad(|x| derivative(order - 1, f, x), x) }
}

#[test]
fn derivatives_nest_to_any_order() {
    let x = Tensor::new(0.5);
    let orders: Vec<_> = (0..7).map(|order| derivative(order, &|x| x.powi(5), &x)).collect();
    assert_close(
        &Tensor::stack(&orders, 0),
        &[0.03125, 0.3125, 2.5, 15.0, 60.0, 120.0, 0.0],
        1e-14,
    );
    let along = |f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| jvp(f, x, &Tensor::new(1.0)).1;
    assert_close(&along(&|x| along(&|x| grad(|x| x.sin(), x), x), &x), &[-0.5_f64.cos()], 1e-14);
    assert_close(&grad(|x| along(&|x| x.sin(), x), &x), &[-0.5_f64.sin()], 1e-14);
}

#[test]
fn nested_derivatives_keep_their_variables_apart() {
    let one = Tensor::new(1.0);
    assert_eq!(values(&grad(|x| x * grad(|y| x + y, &one), &one)), [1.0]);
    assert_eq!(values(&grad(|x| x * grad(|y| x + y, x), &one)), [1.0]);
    assert_eq!(values(&grad(|x| x * grad(|y| x * y, x), &one)), [2.0]);
}

#[test]
fn a_pullback_serves_twice_and_is_differentiable() {
    let x = Tensor::new([1.0, 2.0]);
    let (y, pullback) = vjp(|x| (x.square(), x.sum(..)), &x);
    assert_eq!((values(&y.0), values(&y.1)), (vec![1.0, 4.0], vec![3.0]));
    assert_eq!(
        values(&pullback.apply(&(Tensor::new([1.0, 0.0]), Tensor::new(10.0)))),
        [12.0, 10.0]
    );
    assert_eq!(
        values(&grad(|g| pullback.apply(&(g.clone(), Tensor::new(0.0))).sum(..), &x)),
        [2.0, 4.0]
    );
    assert!(message(pullback.apply(&(y.1.clone(), y.1))).contains("`0` has no counterpart"));
}

#[test]
fn jacobians_and_hessians_have_the_outputs_axes_first() {
    let (x, weights) = (positive(&[3], 0), positive(&[11, 3], 1));
    let matrix = jacobian(|x| weights.matmul(x), &x);
    assert_eq!(matrix.shape().unwrap(), [11, 3]);
    assert_eq!(values(&matrix), values(&weights));
    let third = jacobian(|x| hessian(|x| x.prod(..), x), &x);
    let distinct = |k: usize| f64::from(k / 9 != k / 3 % 3 && k / 3 % 3 != k % 3 && k / 9 != k % 3);
    assert_eq!(values(&third), (0..27).map(distinct).collect::<Vec<_>>());
}

#[test]
fn both_mixed_second_derivatives_of_a_power_hold_at_exponent_zero() {
    let at = Tensor::new([4.0, 0.0]);
    let expected = [0.0, 0.25, 0.25, 4.0_f64.ln().powi(2)];
    assert_close(&hessian(|p| p.index(0).pow(p.index(1)), &at), &expected, 1e-14);
    assert_close(
        &hessian(|p| scalar_fn!(|x, y| x.powf(y)).apply([&p.index(0), &p.index(1)]), &at),
        &expected,
        1e-14,
    );
}

#[test]
fn two_backward_passes_through_a_shared_value_each_give_the_whole_gradient() {
    let x = Tensor::new([1.0, 2.0]).tracked();
    let shared = x.square();
    let (first, second) = (shared.sum(..), (&shared * 3).sum(..));
    for _ in 0..2 {
        assert_eq!(values(&first.backward(&x).unwrap()), [2.0, 4.0]);
        assert_eq!(values(&second.backward(&x).unwrap()), [6.0, 12.0]);
    }
}

#[derive(Clone, Debug, Parameters)]
struct Model {
    used: Tensor,
    layers: Vec<Linear>,
    #[parameters(frozen)]
    table: Tensor,
    repeats: usize,
}

#[test]
fn a_parameter_that_the_loss_cannot_reach_is_named() {
    let layers = vec![Linear::new(1, 1, &mut Init::new(0))];
    let mut model =
        Model { used: Tensor::new(2.0_f32), layers, table: Tensor::new(5.0_f32), repeats: 3 };
    let loss = |model: &Model| {
        (&model.used * &model.table * model.repeats + &model.layers[0].weight).sum(..)
    };
    let gradients = grad(loss, &model);
    assert_eq!(values(&gradients.used), [15.0]);
    assert!(message(gradients.table.clone()).contains("frozen"));
    let error = Sgd::new(&model, 1.0).step(&mut model, &gradients).unwrap_err().to_string();
    assert!(
        error.starts_with("`grad`") && error.contains("no gradient reaches `layers.0.bias`"),
        "{error}"
    );
    assert_eq!(values(&model.used), [2.0], "a step changes all or nothing");

    assert!(
        loss(&model).backward(&model).unwrap_err().to_string().contains("`used` is not tracked")
    );
    let model = model.tracked();
    assert!(loss(&model).backward(&model).unwrap_err().to_string().contains("`layers.0.bias`"));
    assert_eq!(
        values(vjp(loss, &model).1.apply(&Tensor::new(1.0_f32)).layers[0].bias.as_ref().unwrap()),
        [0.0]
    );
}

#[test]
fn a_custom_rule_replaces_the_derivative() {
    let backward = CustomRule::new(|g: Tensor, at| g * at.input(1 - at.wrt()).cos());
    let x = (Tensor::new(0.0), Tensor::new(1.0));
    let f =
        |rule: CustomRule<_>| move |(a, b): &(Tensor, Tensor)| rule.apply([a, b], |[a, b]| a + b);
    assert_close(&grad(f(backward), &x).0, &[1.0_f64.cos()], 1e-15);
    assert_close(&grad(|x| grad(f(backward), x).0, &x).1, &[-1.0_f64.sin()], 1e-15);

    let tangent = (Tensor::new(1.0), Tensor::new(10.0));
    assert!(message(jvp(f(backward), &x, &tangent).1).contains("with_forward"));
    let both = backward.with_forward(|t, at| t * (at.input(at.wrt()) + at.output()));
    assert_eq!(values(&jvp(f(both), &x, &tangent).1), [21.0]);

    assert!(
        message(grad(f(CustomRule::new(|g, _| g.unsqueeze(0))), &x).0)
            .contains("expected shape [], not [1]")
    );
    assert!(message(grad(|a| both.apply([a], |[inner]| inner * a), &x.0)).contains("not an input"));
}

#[test]
fn gradcheck_names_the_input_and_the_element() {
    let x = (positive(&[2], 0), positive(&[2, 3], 1));
    let mask = Tensor::new([[0.0, 0.0, 0.0], [0.0, 1.0, 0.0]]);
    let error = gradcheck(|(a, b)| a.sum(..) * b + b.detach() * &mask, &x).unwrap_err();
    assert!(error.to_string().starts_with("element [1, 1] of `1` has gradient"), "{error}");
    assert!(gradcheck(|x| x.cast(F64), &Tensor::new([1])).is_err(), "checking nothing is no pass");
}

#[test]
fn each_fast_path_equals_its_composite_to_third_order() {
    fn centred(x: &Tensor, axes: Axes) -> Tensor {
        x - x.mean(keep(axes))
    }
    type Function = fn(&Tensor) -> Tensor;
    let pairs: [[Function; 2]; 8] = [
        [|x| (x - 1).gelu(), |x| (x - 1) * (((x - 1) / 2_f64.sqrt()).erf() + 1) / 2],
        [
            |x| x.layer_norm(&x.index((0, 1)), Some(&x.index((2, 3))), 0.1),
            |x| x.standardize(-1, 0.1) * x.index((0, 1)) + x.index((2, 3)),
        ],
        [
            |x| x.rms_norm(&x.index((0, 1)), 0.1),
            |x| x / (x.square().mean(keep(-1)) + 0.1).sqrt() * x.index((0, 1)),
        ],
        [|x| x.softmax(-1), |x| x.exp() / x.exp().sum(keep(-1))],
        [|x| x.log_softmax(-1), |x| x - x.exp().sum(keep(-1)).log()],
        [|x| x.var([0, 2], 1), |x| centred(x, [0, 2].into()).square().sum([0, 2]) / 15],
        [|x| x.var(-1, 0), |x| centred(x, 2.into()).square().mean(-1)],
        [
            |x| x.standardize(-1, 0.1),
            |x| centred(x, 2.into()) / (centred(x, 2.into()).square().mean(keep(-1)) + 0.1).sqrt(),
        ],
    ];
    fn tower(order: u64, f: Function, x: &Tensor) -> Tensor {
        let weighted = |y: Tensor| (positive(&y.shape().unwrap(), order) * y).sum(..);
        if order == 0 { f(x) } else { grad(|x| weighted(tower(order - 1, f, x)), x) }
    }
    let x = positive(&[4, 4, 4], 9);
    for ([fast, composite], order) in
        pairs.into_iter().flat_map(|pair| (0..=3).map(move |order| (pair, order)))
    {
        assert_close(&tower(order, fast, &x), &values(&tower(order, composite, &x)), 1e-12);
    }
}

#[test]
fn layer_norm_has_the_known_first_three_derivatives() {
    let first = |s: &Tensor| {
        let x = Tensor::stack(&[s.clone(), Tensor::new(1.0), Tensor::new(3.0)], 0);
        x.layer_norm(&x.full_like(1), Some(&x.zeros_like()), 0.0).index(0)
    };
    let orders = [1, 2, 3].map(|order| derivative(order, &first, &Tensor::new(0.0)));
    assert_close(&Tensor::stack(&orders, 0), &[0.229081, 0.196355, 0.182330], 5e-7);
}

#[test]
fn singular_points_have_no_nan_at_second_order() {
    let x = Tensor::new([0.1_f32; 3]);
    assert_eq!(values(&hessian(|x| x.std(.., 1), &x)), [0.0; 9]);
    assert_eq!(values(&hessian(|y| y.distance(&x, .., Metric::Euclidean), &x)), [0.0; 9]);
    assert_eq!(values(&grad(|x| (-x).relu().sqrt().sum(..), &x)), [0.0; 3]);
    assert_eq!(values(&hessian(|x| x.softplus(), &Tensor::new(0.0))), [0.25]);
}

#[test]
fn a_million_operations_differentiate_and_drop_on_a_small_stack() {
    let run = || {
        let (x, factor) = (Tensor::new(1.0).tracked(), Tensor::new(1.000_001));
        let y = (0..1_000_000).fold(x.clone(), |y, _| y * &factor);
        assert_close(&y.backward(&x).unwrap(), &[1.000_001_f64.powi(1_000_000)], 1e-9);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn backward_after_a_finished_grad_is_never_half_recorded() {
    let x = Tensor::new(1.0).tracked();
    let first = (grad(|x| x.powi(3), &x) * &x).backward(&x).unwrap();
    assert_eq!([values(&first), values(&first.backward(&x).unwrap())], [[9.0], [18.0]]);
    assert!(x.square().backward(&x).unwrap().backward(&x).is_err());
    assert_eq!(values(&x.powi(0).backward(&x).unwrap()), [0.0]);
}

#[test]
fn a_forward_rule_leaves_nothing_on_the_tape() {
    let rule = CustomRule::new(|g: Tensor, _| g).with_forward(|t, at| t * at.input(0));
    let tangent = |x: &Tensor| jvp(|x| rule.apply([x], |[x]| x), x, x).1;
    // A rule's function is refused if its result is still tracked.
    assert_eq!(values(&rule.apply([&Tensor::new(3.0)], |[x]| tangent(&x))), [9.0]);
}
