//! `vmap` against a loop over the samples. The conformance cases run each op under it too.

use crate::support::{assert_close, message, positive, values};
use keepdim::prelude::*;
use std::cell::Cell;

fn looped(f: impl Fn(&Tensor) -> Tensor, xs: &Tensor) -> Tensor {
    Tensor::stack(&Vec::from_iter(xs.unbind(0).map(|x| f(&x))), 0)
}

#[track_caller]
fn assert_same(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.ty().unwrap(), expected.ty().unwrap());
    assert_close(found, &values(expected), 1e-9);
}

type Function = fn(&Tensor, &Tensor) -> Tensor;

/// Functions of two `[2, 2, 3]` arrays, of which either may be shared, with each kind of batching rule.
const FUNCTIONS: &[Function] = &[
    |a, b| (a * b).sin().cumsum(1),
    |a, b| a.matmul(&b.transpose(1, 2)),
    |a, b| a.index(0).matmul(&b.index((1, 0))),
    |a, b| a.index((0, 0)).linear(&b.flatten(0, 1), None),
    |a, b| a.conv1d(b, Window::new().with_padding([1]), 1).max_pool1d([2], Window::new()),
    |a, b| a.conv_transpose1d(b, Window::new().with_stride([2]), 2, [1]),
    |a, b| a.flatten(0, 1).take(&b.argmax(-1), 0) * b.sum(..),
    |a, b| (a.slice(..2, 2) + Tensor::eye(2, F64) * 3).solve(b),
    |a, b| a.slice(1.., 2).solve_triangular(b, keepdim::Triangle::Upper),
    |a, b| Tensor::concat(&[a, b], -1).rfft(),
    |a, b| scalar_fn!(|a, b| if a > b { a * b } else { a.exp() }).apply([a, b]),
    |a, b| (a.lazy().unsqueeze(0) - b.unsqueeze(1)).square().sum(-1).eval().unwrap(),
    |a, b| {
        CustomRule::new(|g: Tensor, at| g * at.input(1 - at.wrt()))
            .with_forward(|t, at| t * at.input(1 - at.wrt()))
            .apply([a, b], |[a, b]| a * b)
    },
    |a, b| {
        let mut a = a.clone();
        a.set((.., 1), b.index(0));
        a.square()
    },
];

#[test]
fn it_nests_with_derivatives_and_jit_whichever_operand_is_shared() {
    let (shared, xs) = (positive(&[2, 2, 3], 1), positive(&[2, 2, 2, 3], 2));
    for (f, is_swapped) in FUNCTIONS.iter().flat_map(|f| [(f, false), (f, true)]) {
        let f = |w: &Tensor, x: &Tensor| if is_swapped { f(x, w) } else { f(w, x) };
        let each = |x: &Tensor| grad(|w| f(w, x).sin().sum(..), &shared);
        assert_same(&vmap(each, &xs), &looped(each, &xs));
        assert_same(&jit(|xs| vmap(each, xs)).call(&xs), &looped(each, &xs));
        let compiled = jit(each);
        assert_same(&vmap(|x| compiled.call(x), &xs), &looped(each, &xs));

        let both = (shared.clone(), xs.clone());
        let results = [true, false].map(|is_batched| {
            let all = |(w, xs): &(Tensor, Tensor)| {
                if is_batched { vmap(|x| f(w, x), xs) } else { looped(|x| f(w, x), xs) }
            };
            let loss = |both: &(Tensor, Tensor)| all(both).sin().sum(..);
            let ((dw, dx), (hw, hx)) = (grad(loss, &both), hvp(loss, &both, &both));
            [
                dw,
                dx,
                hw,
                hx,
                jvp(all, &both, &both).1,
                hessian(|w| loss(&(w.clone(), xs.clone())), &shared),
            ]
        });
        results[0]
            .iter()
            .zip(&results[1])
            .for_each(|(found, expected)| assert_same(found, expected));
    }
}

#[test]
fn it_nests_with_itself() {
    let (rows, columns) = (positive(&[3, 2, 2, 3], 3), positive(&[2, 2, 2, 3], 4));
    for f in FUNCTIONS {
        let batched =
            |(rows, columns): &(Tensor, Tensor)| vmap(|a| vmap(|b| f(a, b), columns), rows);
        let plain =
            |(rows, columns): &(Tensor, Tensor)| looped(|a| looped(|b| f(a, b), columns), rows);
        let both = (rows.clone(), columns.clone());
        assert_same(&batched(&both), &plain(&both));
        let (found, expected) =
            (grad(|x| batched(x).sin().sum(..), &both), grad(|x| plain(x).sin().sum(..), &both));
        assert_same(&found.0, &expected.0);
        assert_same(&found.1, &expected.1);
    }
}

#[test]
fn a_gradient_passes_through_each_samples_own_gradient() {
    let (weights, xs) = (positive(&[3, 3], 5), positive(&[4, 3], 6));
    let adapted = |w: &Tensor, x: &Tensor| {
        (w - grad(|w| w.square().matmul(x).tanh().sum(..), w) * 0.1).matmul(x)
    };
    let found = grad(|w| vmap(|x| adapted(w, x), &xs).square().sum(..), &weights);
    assert_same(&found, &grad(|w| looped(|x| adapted(w, x), &xs).square().sum(..), &weights));
}

#[test]
fn the_work_does_not_grow_with_the_batch() {
    let (weights, calls) = (positive(&[5, 3], 7), Cell::new(0));
    let each = jit(|xs: &Tensor| {
        calls.update(|calls| calls + 1);
        vmap(|x| grad(|w| w.matmul(x).tanh().sum(..), &weights), xs)
    });
    let steps = [4, 400].map(|size| each.plan(&positive(&[size, 3], 8)).unwrap().steps());
    assert_eq!((steps[0], calls.get()), (steps[1], 2));
}

#[test]
fn results_that_ignore_the_samples_and_batches_of_nothing() {
    let (constant, xs) = (Tensor::new([1.0, 2.0]), positive(&[3, 2], 9));
    assert_close(&vmap(|_| constant.clone(), &xs), &[1.0, 2.0, 1.0, 2.0, 1.0, 2.0], 0.0);
    assert_close(&grad(|c| vmap(|_| c.clone(), &xs).sum(..), &constant), &[3.0, 3.0], 0.0);
    assert_eq!(vmap(|x| x.matmul(&constant), &xs.slice(..0, 0)).shape().unwrap(), [0_usize]);
    let inner = |x: &Tensor| jit(|c: &Tensor| c * x).call(&constant);
    assert_same(&vmap(inner, &xs), &(&xs * &constant));
}

#[test]
fn mistakes_are_errors() {
    let xs = positive(&[3, 2], 10);
    assert!(message(vmap(|(a, b)| a + b, &(xs.clone(), xs.slice(1.., 0)))).contains("`vmap` at"));
    assert!(message(vmap(|x| x.clone(), &Tensor::new(1.0))).contains("`vmap` at"));
    let read = vmap(|x| x.sum(..).item::<f64>().map(Tensor::new), &xs).unwrap_err();
    assert!(read.to_string().contains("inside `vmap`"), "{read}");
    assert!(
        message(vmap(|x| Dropout::new(0.5).forward(x, Some(&mut Rng::new(0))), &xs))
            .contains("repeat one draw")
    );
    let error = message(vmap(|a| a.cholesky(), &Tensor::new([[[1.0]], [[2.0]], [[-1.0]]])));
    assert!(error.contains("`cholesky` at") && error.contains("matrix 2 "), "{error}");
}

#[test]
fn jacobians_agree_in_both_modes_and_across_batches() {
    // `y[i] = sin(a[i] · x)`. At the larger sizes, the passes do not all fit in one batch.
    for (outputs, inputs) in [(7, 3), (3, 7), (4, 4), (1200, 1100), (1100, 1200)] {
        let (a, x) = (positive(&[outputs, inputs], 11), positive(&[inputs], 12) / inputs);
        assert_same(&jacobian(|x| a.matmul(x).sin(), &x), &(a.matmul(&x).cos().unsqueeze(1) * &a));
    }
    // This rule reads its gradient, and has no forward mode.
    let doubled =
        CustomRule::new(|g: Tensor, _| Tensor::new(2.0 * g.sum(..).item::<f64>().unwrap()));
    assert_close(
        &jacobian(|x| doubled.apply([x], |[x]| x.broadcast_to([2]) * 2), &Tensor::new(1.0)),
        &[2.0, 2.0],
        0.0,
    );
}
