//! The fast paths that only large or lazy tensors take, against plain loops and formulas. Sizes lie on both sides
//! of each threshold.

use crate::support::{assert_close, positive, values};
use keepdim::Plan;
use keepdim::prelude::*;

/// The value of `f`, its gradient, and the gradient's own derivative.
fn orders<const N: usize>(f: &dyn Fn(&[Tensor; N]) -> Tensor, x: &[Tensor; N]) -> Vec<Tensor> {
    let (loss, direction) = (|x: &[Tensor; N]| f(x).sin().mean(..), x.each_ref().map(|x| x.cos()));
    [vec![f(x)], grad(loss, x).into(), hvp(loss, x, &direction).into()].concat()
}

#[track_caller]
fn assert_same_orders<const N: usize>(
    fast: &dyn Fn(&[Tensor; N]) -> Tensor,
    formula: &dyn Fn(&[Tensor; N]) -> Tensor,
    x: &[Tensor; N],
) {
    for (found, expected) in orders(fast, x).iter().zip(orders(formula, x)) {
        let scale = expected.abs().max(..);
        assert_close(&(found / &scale), &values(&(expected / scale)), 1e-9);
    }
}

fn pairs([x, y]: &[Tensor; 2]) -> Tensor {
    -(x.unsqueeze(-2) - y).square().sum(-1)
}

#[test]
fn logsumexp_passes_over_the_pairs_once() {
    let points = [positive(&[2, 70, 3], 1), positive(&[300, 3], 2)];
    for axes in [Axes::from(-1), Axes::from(-2), Axes::from([1, 2])] {
        let plan = Plan::of(&pairs(&points.lazy()).logsumexp(axes)).unwrap();
        let text = plan.to_string();
        assert_eq!(
            (text.matches("Square").count(), text.matches("ExpSum").count()),
            (1, 1),
            "{plan}"
        );
        assert!(plan.peak_bytes() < 2 * 70 * 300, "{plan}");
        let formula = |x: &[Tensor; 2]| pairs(x).exp().sum(axes).log();
        assert_same_orders(&|x| pairs(&x.lazy()).logsumexp(axes), &formula, &points);
    }
    // A result that has an element for each pair is itself left a formula.
    let differences = points[0].lazy().unsqueeze(-2) - &points[1];
    assert!(Plan::of(&differences.logsumexp(-1).sum(-1)).unwrap().peak_bytes() < 2 * 70 * 300);
}

#[test]
fn logsumexp_in_one_pass_takes_infinities_and_huge_values() {
    const INFINITY: f32 = f32::INFINITY;
    let firsts = Tensor::new([0.0, 1e30, -1e30, -INFINITY, INFINITY, f32::NAN]);
    let expected = |total: f32| [total.ln(), 1e30, -1e30, -INFINITY, INFINITY, f32::NAN];
    let assert_same = |found: Tensor, expected: [f32; 6]| {
        for (found, expected) in found.to_vec::<f32>().unwrap().into_iter().zip(expected) {
            let is_close = (found - expected).abs() <= 1e-6 * expected.abs().min(1e30);
            assert!(is_close || found.to_string() == expected.to_string(), "{found} != {expected}");
        }
    };
    // The peak rises all along each row.
    let steps = Tensor::from_fn([20_000], |k| k as f32 * 1e-4);
    let total = values(&steps).iter().map(|x| x.exp()).sum::<f64>() as f32;
    let rows = firsts.lazy().unsqueeze(1) + &steps;
    assert_same(rows.logsumexp(1), expected(total));
    assert_same(rows.eval().unwrap().logsumexp(1), expected(total));
    let columns = steps.lazy().unsqueeze(1) + firsts.tile([50]);
    assert_same(columns.logsumexp(0).slice(..6, 0), expected(total));
    let slopes = grad(|x| (x.lazy().unsqueeze(1) + &steps).logsumexp(1).sum(..), &firsts);
    assert_same(slopes, [1.0, 1.0, 1.0, 0.0, f32::NAN, f32::NAN]);
}

#[test]
fn logsumexp_and_cross_entropy_of_many_rows() {
    for shape in [[1030, 63], [1030, 64], [1023, 64], [33, 2100]] {
        let (x, classes) =
            ([positive(&shape, 1)], Tensor::from_fn([shape[0], 1], |k| k as i64 % 63));
        let formula = |[x]: &[Tensor; 1]| x.exp().sum(-1).log();
        assert_same_orders(&|[x]| x.logsumexp(-1), &formula, &x);
        let loss = |x: &[Tensor; 1]| (formula(x) - x[0].gather(&classes, 1).squeeze(1)).mean(..);
        assert_same_orders(&|[x]| x.cross_entropy(&classes.squeeze(1)), &loss, &x);
    }
    let (mut x, classes) = (positive(&[33, 2100], 1), Tensor::zeros([33], I64));
    let error = x.cross_entropy(&(&classes + 2100)).check().unwrap_err().to_string();
    assert!(error.contains("index 2100") && error.contains("cross_entropy"), "{error}");
    x.set_slice(5..6, 1, Tensor::new(f64::INFINITY));
    assert!(values(&x.cross_entropy(&classes))[0].is_nan());
}

#[test]
fn norms_of_large_and_strided_tensors() {
    let centred = |x: &Tensor, axes: Axes| x - x.mean(keep(axes));
    let unit = |x: &Tensor, axes: Axes| x / (x.square().mean(keep(axes)) + 0.1).sqrt();
    for x in [positive(&[3, 400, 111], 1), positive(&[1100, 5], 1).transpose(0, 1)] {
        let (len, last) = (x.shape().unwrap().size(-1).unwrap(), Axes::from(-1));
        let inputs = [x, positive(&[len], 2).flip(0), positive(&[len], 3)];
        let formula = |[x, w, b]: &[Tensor; 3]| unit(&centred(x, last), last) * w + b;
        assert_same_orders(&|[x, w, b]| x.layer_norm(w, Some(b), 0.1), &formula, &inputs);
        assert_same_orders(
            &|[x, w, b]| x.rms_norm(w, 0.1) * b,
            &|[x, w, b]| unit(x, last) * w * b,
            &inputs,
        );
    }
    for samples in [63, 64] {
        let (x, axes) = (positive(&[samples, 4, 512], 1) + 1000, Axes::from([0, 2]));
        let layer = BatchNorm::new(4, &mut Init::new(0).with_dtype(F64)).with_epsilon(0.1);
        let fast = |[x, w, b]: &[Tensor; 3]| {
            let mut layer = layer.clone();
            (layer.weight, layer.bias) = (w.clone(), b.clone());
            layer.forward_training(x)
        };
        let formula = |[x, w, b]: &[Tensor; 3]| {
            unit(&centred(x, axes), axes) * w.unsqueeze(1) + b.unsqueeze(1)
        };
        assert_same_orders(&fast, &formula, &[x.clone(), positive(&[4], 2), positive(&[4], 3)]);
        let mut trained = layer.clone();
        trained.forward_training(&x).check().unwrap().to_vec::<f64>().unwrap();
        assert_close(&trained.running_mean, &values(&(x.mean(axes) * 0.1)), 1e-12);
        assert_close(&trained.running_var, &values(&(x.var(axes, 1) * 0.1 + 0.9)), 1e-12);
    }
}

#[test]
fn distances_in_many_dimensions_are_accurate_for_near_and_extreme_points() {
    let rng = &mut Rng::new(0);
    for (rows, depth, scale) in
        [(7, 24, 1.0), (8, 23, 1.0), (260, 70, 1.0), (9, 24, 1e25), (9, 24, 1e-25)]
    {
        let b = Tensor::normal([21, depth], F32, rng) + 100;
        // Each point is at some distance from one of `b`, from 0 to that between any two.
        let noise = Tensor::from_fn([rows, 1], |k| [0.0, 1e-4, 0.03, 0.5, 0.8, 2.0_f32][k % 6]);
        let near = b.take(&Tensor::from_fn([rows], |k| k as i64 % 21), 0);
        let a = (near + Tensor::normal([2, rows, depth], F32, rng) * noise) * scale;
        let b = (b * scale).transpose(0, 1).contiguous().transpose(0, 1);
        let (found, [a, b]) = (values(&a.cdist(&b, 2.0)), [values(&a), values(&b)]);
        let all = a.chunks(depth).flat_map(|a| b.chunks(depth).map(move |b| (a, b)));
        assert_eq!(found.len(), 2 * rows * 21);
        for (found, (a, b)) in found.into_iter().zip(all) {
            let exact = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
            assert!((found - exact).abs() <= 1e-6 * exact, "{found} != {exact}");
        }
    }
    let mut points = [positive(&[9, 30], 1), positive(&[2, 5, 30], 2)];
    let formula = |[x, y]: &[Tensor; 2]| (x.unsqueeze(1) - y.unsqueeze(1)).square().sum(-1).sqrt();
    assert_same_orders(&|[x, y]| x.cdist(y, 2.0), &formula, &points);
    points[0].set_slice(..2, 0, Tensor::new([[f64::INFINITY], [f64::NAN]]));
    let found = points[1].index(0).cdist(&points[0], 2.0).index(0);
    assert!(
        matches!(values(&found)[..3], [f64::INFINITY, nan, finite] if nan.is_nan() && finite < 9.0)
    );
}

#[test]
fn a_step_in_place_has_the_bits_of_its_formula_and_leaves_other_tensors_alone() {
    fn check<O: Optimizer<Tensor> + Clone>(make: impl Fn(&Tensor) -> O) {
        let rng = &mut Rng::new(0);
        let first = Tensor::normal([21, 13], F32, rng);
        let before = values(&first);
        let (mut fast, mut formula) =
            ((first.clone(), make(&first)), (first.clone(), make(&first)));
        for _ in 0..3 {
            let gradient = Tensor::normal([13, 21], F32, rng).transpose(0, 1);
            fast.1.step(&mut fast.0, &gradient).unwrap();
            // A lazy gradient takes the array operations.
            formula.1.step(&mut formula.0, &gradient.lazy()).unwrap();
            assert_eq!(values(&fast.0), values(&formula.0));
        }
        assert_eq!(values(&first), before);
        let address = |x: &Tensor| x.as_slice::<f32>().unwrap().as_ptr();
        let old = address(&fast.0);
        fast.1.step(&mut fast.0, &first).unwrap();
        assert_eq!(address(&fast.0), old);
    }
    check(|x| Sgd::new(x, 0.1));
    check(|x| Sgd::new(x, 0.1).with_momentum(x, 0.9).with_weight_decay(0.2));
    check(|x| Adam::new(x, 0.1).with_weight_decay(0.2));
    check(|x| Adam::new(x, 0.1).with_decoupled_weight_decay(0.2));
    check(|x| RmsProp::new(x, 0.1));
    check(|x| RmsProp::new(x, 0.1).centered().with_momentum(0.5));
}

#[test]
fn numbers_that_are_drawn_many_at_a_time_follow_the_generator() {
    let (rng, reference) = (&mut Rng::new(5), &mut Rng::new(5));
    let mut unit = || (reference.next_u64() >> 40) as f32 / 16_777_216.0;
    for len in [0, 1, 1024, 2077] {
        let expected = Vec::from_iter((0..len).map(|_| -1.0 + 3.0 * unit()));
        assert_eq!(Tensor::uniform([len], -1.0..2.0, F32, rng).to_vec(), Ok(expected));
        let gaussian = |_| {
            let (far, angle) = (1.0 - unit(), std::f32::consts::TAU * unit());
            (-2.0 * libm::logf(far)).sqrt() * libm::cosf(angle)
        };
        let expected = Vec::from_iter((0..len).map(gaussian));
        assert_eq!(Tensor::normal([len], F32, rng).to_vec(), Ok(expected));
        let expected = Vec::from_iter((0..len).map(|_| if unit() >= 0.5 { 2.0_f32 } else { 0.0 }));
        assert_eq!(
            Dropout::new(0.5).forward(&Tensor::ones([len], F32), Some(rng)).to_vec(),
            Ok(expected)
        );
    }
}

#[test]
fn the_gradient_of_a_weight_that_many_steps_share() {
    for (rows, steps) in [(1, 2), (5, 60), (7, 3)] {
        let inputs = [positive(&[12, 13], 1), positive(&[steps, rows, 12], 2)];
        let by_steps = |[w, x]: &[Tensor; 2]| {
            let (w, turned) = (w * 0.1, w.transpose(0, 1) * 0.2);
            let step = |t| x.index(t).matmul(&w).sin() * x.index(t).linear(&turned, None);
            Tensor::stack(&Vec::from_iter((0..steps).map(step)), 0)
        };
        let at_once = |[w, x]: &[Tensor; 2]| (x.matmul(w) * 0.1).sin() * x.matmul(w) * 0.2;
        assert_same_orders(&by_steps, &at_once, &inputs);
    }
}
