//! Users' scalar functions, which become formulas, or else go through the host.

use super::{GPU, assert_near, assert_same, draw, with_gradients};
use keepdim::Plan;
use keepdim::prelude::*;

/// Checks `f` and two orders of its derivatives, and whether it runs on the GPU, as one dispatch.
#[track_caller]
fn check(f: impl ScalarFn<2>, is_fused: bool, what: &str) {
    let x = [draw(&[200], 0), draw(&[200], 1)];
    let there = x.to_device(&GPU);
    let all = |x: &[Tensor]| with_gradients(|x| f.apply([&x[0], &x[1]]))(x);
    let plan = jit(|x: &[Tensor; 2]| all(x)).plan(&there).unwrap();
    assert!(plan.to_string().contains("on the host") != is_fused, "{what}: {plan}");
    assert!(
        !is_fused || Plan::of(&f.apply([&there[0], &there[1]])).unwrap().steps() == 1,
        "{what}"
    );
    assert_same(all, &x, 1e-4, what);
}

/// It is no `scalar_fn!`, so its branches are found only by running it.
fn ramp<T: Float>(x: T) -> T {
    if x < T::zero() {
        return x.exp() - T::one();
    }
    x
}

scalar_fn! {
    fn reflected(x: f64) -> f64 {
        if x < 0.5 { 1.0 / reflected(1.0 - x) } else { x }
    }

    fn bisect(target: f64, rounds: usize) -> f64 {
        let (mut low, mut high) = (-3.0, 3.0);
        for _ in 0..rounds {
            let middle = (low + high) / 2.0 + target * 1e-3;
            if middle * middle * middle < target { low = middle } else { high = middle }
        }
        low
    }
}

#[test]
fn branches_in_counted_loops_run_in_one_pass() {
    let (rounds, rate) = (30, 0.1);
    check(scalar_fn!(|a, b| bisect(a, 6) * b), true, "bisection");
    let walk = scalar_fn!([rounds: usize] |a, b| {
        let mut state = [a, b];
        for k in 0..rounds {
            let push = if state[0] > 9.0 { -1.0 } else if k % 2 == 0 { b } else { ramp(a) };
            state[1] += rate * ramp(push).max(-0.5);
            state[0] = 0.9 * state[0] + rate * state[1].abs();
        }
        state[0]
    });
    check(walk, true, "a walk");
    let escape = scalar_fn!(|a, b| {
        let (mut z, mut count) = (a, 0);
        while count < 12 && z.abs() < 3.0 {
            (z, count) = (z * 0.8 + b, count + 1);
        }
        z + count as f64
    });
    check(escape, true, "an early exit");
    let counted = scalar_fn!(|a, b| {
        let mut hits = 0;
        for k in 0..3 {
            if a > k as f64 {
                hits += 1;
            }
        }
        b.powi(hits)
    });
    check(counted, true, "an integer that depends on the way");
}

#[test]
fn a_branch_that_is_not_taken_adds_nothing_at_any_order() {
    let f = scalar_fn!(|x| {
        let y = if x > 0.0 { x.ln().abs() + x } else { 0.0 };
        y.sqrt()
    });
    let slope = |x: &Tensor| grad(|x| x.map(f).sum(..), x);
    let bend = |x: &Tensor| grad(|x| slope(x).sum(..), x);
    let orders = |x: &[Tensor]| vec![slope(&x[0]), bend(&x[0]), grad(|x| bend(x).sum(..), &x[0])];
    assert_same(orders, &[Tensor::new([-1.0_f32, 0.0, 0.5, 2.0])], 1e-5, "orders");
}

#[test]
fn every_method_has_the_value_and_the_slope_that_it_has_on_the_cpu() {
    let whole = scalar_fn!(|a, b| (a * 3.0).round()
        + b.trunc()
        + a.fract() * b.signum()
        + a.floor() * b.ceil()
        + a % b);
    let angles = scalar_fn!(|a, b| (a / 4.0).tan() + (b / 4.0).asin() - (a / 4.0).acos()
        + b.atan() * a.atan2(b).to_degrees() / 90.0);
    let bent = scalar_fn!(|a, b| a.sinh()
        + b.cosh() * a.asinh()
        + (b * b + 1.1).acosh()
        + (a / 4.0).atanh()
        + a.erf());
    let powers = scalar_fn!(|a, b| a.cbrt()
        + b.exp2()
        + a.abs().log2()
        + b.abs().log10()
        + (a * a + 0.5).powf(b)
        + a.hypot(b));
    let others = scalar_fn!(|a, b| a.clamp(-0.5, b.abs())
        + a.copysign(b)
        + a.mul_add(b, a).min(b.exp_m1())
        + (b * b).ln_1p());
    check(whole, true, "whole numbers");
    check(angles, true, "angles");
    check(bent, true, "hyperbolic functions");
    check(powers, true, "powers");
    check(others, true, "others");
}

#[test]
fn an_opaque_function_goes_through_the_host() {
    let until = scalar_fn!(|a, b| {
        let mut x = a.abs() + 1.0;
        while x > 0.3 {
            x /= 2.0;
        }
        x * b
    });
    check(until, false, "a loop with no count");
    check(scalar_fn!(|a, b| b * (a as i32) as f64 + a), false, "a cast to an integer");
    let asserting = scalar_fn!(|a, b| {
        assert!(a < 100.0);
        a * b
    });
    check(asserting, false, "an assertion");
    check(scalar_fn!(|a, b| reflected(a) * b), false, "a recursion");
}

#[test]
fn a_captured_number_may_change_at_each_call_and_is_not_read_back() {
    let gpu = keepdim::Gpu::open().unwrap();
    for scale in [0.3, 0.7, -0.2] {
        let (f, x) =
            (scalar_fn!(|x| if scale > 0.0 { x * scale } else { x + scale }), draw(&[5], 0));
        let (before, y) = (gpu.usage().bytes_read, x.to_device(&gpu).map(f));
        assert_eq!(gpu.usage().bytes_read, before);
        assert_near(&[y], &[x.map(f)], 1e-6, "a constant");
    }
}
