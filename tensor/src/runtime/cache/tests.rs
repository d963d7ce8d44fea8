//! These count plans, which nothing public shows. Results are compared with those of eager code, which has no plan.

use super::{CAPACITY, Cache, LONG, take_constants};
use crate::ir::Graph;
use crate::runtime::{Tensor, capture, jit, vmap};
use crate::{DType::F64, Rng, grad, hvp, jvp};
use keepdim_shape::Window;
use std::cell::Cell;
use std::sync::Arc;

thread_local! {
    /// The plans that this thread has made.
    pub(super) static PLANS: Cell<usize> = const { Cell::new(0) };
}

fn draw(shape: &[usize], seed: u64) -> Tensor {
    Tensor::normal(shape, F64, &mut Rng::new(seed))
}

fn assert_close(found: &Tensor, expected: &Tensor) {
    assert!(
        found.allclose(expected, 1e-10, 1e-12).item::<bool>().unwrap(),
        "{found} != {expected}"
    );
}

/// `pair` gives a lazy result and the eager one, for a seed. Only the first may plan.
#[track_caller]
fn assert_plans_once(pair: impl Fn(u64) -> [Tensor; 2]) {
    for seed in 0..3 {
        let before = PLANS.get();
        let [found, expected] = pair(seed);
        assert_close(&found, &expected);
        assert_eq!(PLANS.get() > before, seed == 0, "at call {seed}");
    }
}

#[test]
fn derivatives_and_batches_of_a_jit_function_plan_once() {
    let w = draw(&[5, 4], 9);
    let f = |x: &Tensor| (x.matmul(&w).tanh().softmax(-1) * x.sum(..).sin()).square().sum(..);
    let (fast, x) = (jit(f), |seed| draw(&[3, 5], seed));
    assert_plans_once(|seed| [grad(|x| fast.call(x), &x(seed)), grad(f, &x(seed))]);
    assert_plans_once(|seed| [hvp(|x| fast.call(x), &x(seed), &x(7)), hvp(f, &x(seed), &x(7))]);
    assert_plans_once(|seed| [jvp(|x| fast.call(x), &x(seed), &x(7)).1, jvp(f, &x(seed), &x(7)).1]);
    assert_plans_once(|seed| [vmap(|x| fast.call(x), &x(seed)), vmap(f, &x(seed))]);
}

#[test]
fn a_captured_variable_and_a_changing_scalar_plan_once() {
    let x = draw(&[6], 9);
    assert_plans_once(|seed| {
        let (w, rate) = (draw(&[6], seed), 0.3 + seed as f64);
        let f = |w: &Tensor, x: &Tensor| ((x * w).exp() * rate).sum(..);
        [grad(|w| jit(|x| f(w, x)).call(&x.lazy()).eval().unwrap(), &w), grad(|w| f(w, &x), &w)]
    });
}

#[test]
fn values_and_layouts_that_a_plan_depends_on_tell_formulas_apart() {
    let (x, w) = (draw(&[1, 2, 6, 6], 1), draw(&[3, 2, 3, 3], 2));
    let views = [
        x.clone(),
        x.transpose(2, 3),
        x.flip(3),
        draw(&[1, 2, 1, 6], 3).broadcast_to([1, 2, 6, 6]),
    ];
    for number in [0.0, 2.0, -4.0, 0.3, 1.7, 0.0] {
        let f = |x: &Tensor| {
            let padded = x.pad(&[(0, 0), (0, 0), (1, 1), (1, 1)], number);
            let pooled = padded.max_pool2d([2, 2], Window::new()).sum(..);
            padded.conv2d(&w, Window::new(), 1).sum(..)
                + pooled
                + (x.sin() * (number + 2.0)).sum(..)
        };
        views.iter().for_each(|x| assert_close(&f(&x.lazy()).eval().unwrap(), &f(x)));
    }
}

#[test]
fn a_kept_plan_holds_no_array() {
    let x = draw(&[100], 1);
    let memory = Arc::downgrade(x.value().dense().unwrap());
    drop((x.lazy().transpose(0, 0).exp() + x).eval().unwrap());
    assert!(memory.upgrade().is_none());
}

/// The graph of so many negations.
fn chain(length: usize) -> Graph {
    let result = (0..length).fold(draw(&[2], 1).lazy(), |x, _| -x);
    let mut graph = capture::graph(&[result.value().formula().unwrap()], None).unwrap();
    take_constants(&mut graph);
    graph
}

#[test]
fn it_keeps_long_graphs_only_if_they_repeat_and_stays_within_its_capacity() {
    let cache = Cache::new();
    let is_planned = |graph: &Graph| {
        let before = PLANS.get();
        cache.plan(graph.clone(), &Default::default()).unwrap();
        PLANS.get() > before
    };
    let (short, long, other) = (chain(LONG - 1), chain(LONG), chain(1));
    assert_eq!([&short; 3].map(is_planned), [true, false, false]);
    assert_eq!([&long; 3].map(is_planned), [true, true, false]);
    // These are enough to push out whatever is not in use.
    for size in 0..CAPACITY / super::LEAST_WEIGHT {
        let mut graph =
            capture::graph(&[draw(&[size], 1).value().formula().unwrap()], None).unwrap();
        take_constants(&mut graph);
        assert!(is_planned(&graph));
        assert_eq!(is_planned(&other), size == 0);
    }
    assert!(cache.entries().iter().map(super::Entry::weight).sum::<usize>() <= CAPACITY);
    assert!(is_planned(&short));
}
