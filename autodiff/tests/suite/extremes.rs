//! Values and gradients at the ends of the range of floats, where the answer is representable. The
//! expected values are worked out by hand.

use crate::support::*;
use keepdim_autodiff::DType::{F32, F64};
use keepdim_autodiff::optim::clip_norm;
use keepdim_autodiff::{Array, Device, Differentiable, Metric, ScalarFn, grad, scalar_fn};

on_both_back_ends!(
    norms,
    spreads,
    distances,
    clipping,
    angles,
    activations,
    empty_logsumexp,
    blind_attention,
    ranges
);

const INF: f32 = f32::INFINITY;

#[track_caller]
fn assert_near<B: Differentiable>(found: &Array<B>, expected: &[f64]) {
    let found = values(&found.cast(F64));
    let agrees = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-5 * b.abs();
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(agrees),
        "{found:?} != {expected:?}"
    );
}

/// Checks `f` of `x` and the gradient of its sum, eagerly and lazily.
#[track_caller]
fn check<B: Differentiable>(
    f: impl Fn(&Array<B>) -> Array<B>,
    x: &Array<B>,
    y: &[f64],
    dx: &[f64],
) {
    for x in [x.clone(), x.lazy()] {
        assert_near(&f(&x), y);
        assert_near(&grad(|x| f(x).sum(..), &x), dx);
    }
}

fn norms<B: Differentiable>(device: &Device<B>) {
    for unit in [1e-30, 1e-25, 1e-16, 1e-14, 1.0, 1e18, 1e19, 1e30] {
        let x = device.array([3.0_f32, -4.0]) * unit;
        check(|x| x.norm(.., 2.0), &x, &[5.0 * unit], &[0.6, -0.8]);
        let cube = 91_f64.cbrt();
        check(|x| x.norm(.., 3.0), &x, &[cube * unit], &[9.0 / cube.powi(2), -16.0 / cube.powi(2)]);
        check(|x| x.norm(.., -2.0), &x, &[2.4 * unit], &[0.512, -0.216]);
    }
    check(|x| x.norm(.., 40.0), &device.array([100.0_f32, 0.0]), &[100.0], &[1.0, 0.0]);
    for unit in [1e-200, 1e200] {
        check(|x| x.norm(.., 2.0), &(device.array([3.0, 4.0]) * unit), &[5.0 * unit], &[0.6, 0.8]);
    }
    // Each row has a scale of its own.
    let rows = device.array([[3e19_f32, 4e19], [0.0, 0.0], [3e-25, 4e-25]]);
    check(|x| x.norm(1, 2.0), &rows, &[5e19, 0.0, 5e-25], &[0.6, 0.8, 0.0, 0.0, 0.6, 0.8]);
    assert_near(&device.array([INF, 1.0]).norm(.., 2.0), &[f64::INFINITY]);
}

fn spreads<B: Differentiable>(device: &Device<B>) {
    for unit in [1e-25, 1.0, 1e25] {
        check(
            |x| x.std(.., 0),
            &(device.array([1.0_f32, 5.0]) * unit),
            &[2.0 * unit],
            &[-0.5, 0.5],
        );
        check(|x| x.std(.., 0), &(device.array([5.0_f32, 5.0]) * unit), &[0.0], &[0.0, 0.0]);
    }
}

fn distances<B: Differentiable>(device: &Device<B>) {
    for unit in [1e-25, 1.0, 1e25] {
        let [a, b] = [[[4.0_f32, 4.0]], [[1.0, 0.0]]].map(|point| device.array(point) * unit);
        check(|a| a.cdist(&b, 2.0), &a, &[5.0 * unit], &[0.6, 0.8]);
        check(|a| a.distance(&b, -1, Metric::Euclidean), &a, &[5.0 * unit], &[0.6, 0.8]);
        let (cosine, slope) = (0.5_f64.sqrt(), 0.5_f64.sqrt() / 8.0 / unit);
        check(|a| a.distance(&b, -1, Metric::CosineSimilarity), &a, &[cosine], &[slope, -slope]);
    }
    let x = device.from_fn([200, 5], |k| (k * k % 101) as f32 / 7.0 - 6.0);
    for x in [x.clone(), x.lazy()] {
        let [near, far] = [3, -3].map(|factor| x.distance(&(&x * factor), -1, Metric::Cosine));
        assert!(
            near.min(..).item::<f32>().unwrap() >= 0.0
                && near.max(..).item::<f32>().unwrap() < 1e-6
        );
        assert!(far.max(..).item::<f32>().unwrap() <= 2.0);
    }
}

fn clipping<B: Differentiable>(device: &Device<B>) {
    for (unit, norm) in [(1e19, 5e19), (1e-25, 5e-25), (8e37, f64::INFINITY)] {
        let mut gradients = [3.0_f32, 4.0].map(|x| device.array(x) * unit);
        assert_near(&clip_norm(&mut gradients, 1.0).unwrap().norm, &[norm]);
        let kept = f64::min(unit, 0.2);
        assert_near(&device.stack(&gradients, 0), &[3.0 * kept, 4.0 * kept]);
    }
}

fn angles<B: Differentiable>(device: &Device<B>) {
    let angle = scalar_fn!(|y, x| y.atan2(x));
    let quarter = std::f64::consts::FRAC_PI_4;
    for (y, x, value, slope) in [
        (0.0_f32, 0.0, 0.0, 0.0),
        (1e-25, 1e-25, quarter, 5e24),
        (1e25, 1e25, quarter, 5e-26),
        (1.0, INF, 0.0, 0.0),
    ] {
        let point = device.array([y, x]);
        check(|p| p.index(0).atan2(p.index(1)), &point, &[value], &[slope, -slope]);
        check(|p| angle.apply([&p.index(0), &p.index(1)]), &point, &[value], &[slope, -slope]);
    }
}

fn activations<B: Differentiable>(device: &Device<B>) {
    let x = device.array([-INF, -1e30, -1001.0, -999.0, 999.0, 1001.0, 1e30, INF]);
    let y = [0.0, 0.0, 0.0, 0.0, 999.0, 1001.0, 1e30, f64::INFINITY];
    for f in [Array::gelu, Array::gelu_tanh, Array::silu, Array::softplus] {
        check(f, &x, &y, &[0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
    }
}

fn empty_logsumexp<B: Differentiable>(device: &Device<B>) {
    let x = device.array([[-INF, -INF], [1.0, 1.0]]);
    check(|x| x.logsumexp(1).logsumexp(0), &x, &[1.0 + 2_f64.ln()], &[0.0, 0.0, 0.5, 0.5]);
    check(|x| x.index(0).logsumexp(0), &x, &[f64::NEG_INFINITY], &[0.0; 4]);
}

fn blind_attention<B: Differentiable>(device: &Device<B>) {
    // The last row may look at its first key, however little it wants to.
    let mask = device.array([[-INF, -INF], [0.0, 0.0], [f32::MIN, -INF]]);
    let (queries, keys) = (device.zeros([3, 1], F32), device.array([[1.0_f32], [3.0]]));
    check(|v| queries.attention(&keys, v, Some(&mask)), &keys, &[0.0, 2.0, 1.0], &[1.5, 0.5]);
    check(|q| q.attention(&keys, &keys, Some(&mask)), &queries, &[0.0, 2.0, 1.0], &[0.0, 1.0, 0.0]);
    check(|q| q.attention(&keys, &keys, Some(&device.array(-INF))), &queries, &[0.0; 3], &[0.0; 3]);
}

fn ranges<B: Differentiable>(device: &Device<B>) {
    assert_eq!(values(&device.linspace(-1e308, 1e308, 3, F64)), [-1e308, 0.0, 1e308]);
    assert_eq!(values(&device.linspace(f64::MAX, f64::MIN, 2, F64)), [f64::MAX, f64::MIN]);
    assert_near(&device.arange(-1.5e308..1.5e308, 1e308, F64), &[-1.5e308, -0.5e308, 0.5e308]);
}

#[test]
fn any_precision_prints() {
    for precision in [1074, 1075, 65_535] {
        let zeros = "0".repeat(precision - 1);
        let plain = host().array([1.5, -20.0]);
        assert_eq!(format!("{plain:.precision$}"), format!("[  1.5{zeros},\n -20.0{zeros}]"));
        assert_eq!(format!("{:.precision$}", host().array(1e10)), format!("1.0{zeros}e10"));
    }
    assert_eq!(format!("{:65535}", host().array(1)).len(), 65_535);
}
