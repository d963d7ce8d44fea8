//! Conjugate gradients. Derivatives are checked against finite differences.

use crate::support::{assert_close, message, positive, values};
use keepdim::arena::{AllDTypes, Arena, Tables, Training};
use keepdim::prelude::*;
use keepdim::{Array, Backend};

const TIGHT: ConjugateGradient = ConjugateGradient::new().with_ridge(0.3).with_tolerance(1e-13);

/// Solves with the Gaussian kernel of `points`, which the function captures.
fn fit<B: Backend>([points, b]: &[Array<B>; 2]) -> Array<B> {
    let kernel = (-(points.unsqueeze(1) - points).square().sum(-1)).exp();
    TIGHT.solve(|v| kernel.matmul(v), b)
}

fn problem() -> [Tensor; 2] {
    [positive(&[5, 2], 1), positive(&[5, 3], 2)]
}

#[test]
fn the_solution_is_right_at_any_scale() {
    let a = Tensor::new([[4.0_f32, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 2.0]]);
    for scale in [1e-30, 1.0, 1e30] {
        let b = Tensor::new([2.0_f32, -2.0, 4.0]) * scale;
        let x = ConjugateGradient::new().solve(|v| a.matmul(v), &b);
        assert_close(&(x / scale), &[1.0, -2.0, 3.0], 1e-4);
    }
    let zeros = ConjugateGradient::new().solve(|v| a.matmul(v), &Tensor::zeros([3], F32));
    assert_eq!(values(&zeros), [0.0; 3]);
}

#[test]
fn derivatives_are_right_to_third_order_in_both_modes() {
    for lazy in [false, true] {
        let solve = |x: &[Tensor; 2]| if lazy { fit(&x.lazy()) } else { fit(x) };
        let loss = |x: &[Tensor; 2]| solve(x).sin().sum(..);
        let slope = |x: &[Tensor; 2]| {
            grad(loss, x).iter().fold(Tensor::new(0.0), |sum, g| sum + g.sin().sum(..))
        };
        assert_eq!(gradcheck(loss, &problem()), Ok(()));
        assert_eq!(gradcheck(slope, &problem()), Ok(()));

        let (x, v) = (problem(), [positive(&[5, 2], 3), positive(&[5, 3], 4)]);
        let moved = |h: f64| solve(&[&x[0] + &v[0] * h, &x[1] + &v[1] * h]);
        let expected = (moved(1e-5) - moved(-1e-5)) / 2e-5;
        assert_close(&jvp(solve, &x, &v).1, &values(&expected), 1e-6);
    }
}

#[test]
fn the_gradient_does_not_go_through_the_iterations() {
    // One step solves this system, so its iterations never see the direction that the gradient takes.
    let (b, diagonal) = (Tensor::new([1.0, 0.0]), Tensor::new([2.0, 5.0]).tracked());
    let b = b.tracked();
    let x = ConjugateGradient::new().solve(|v| v * &diagonal, &b);
    let (db, dd) = x.sum(..).backward(&(b, diagonal)).unwrap();
    assert_close(&db, &[0.5, 0.2], 1e-12);
    assert_close(&dd, &[-0.25, 0.0], 1e-12);
}

#[test]
fn an_arena_gives_the_same_gradients() {
    let (mut bytes, mut tables) = (vec![0; 1 << 16], Tables::<_, 200, 200>::new());
    let arena = Arena::<Training, AllDTypes>::new(&mut bytes, &mut tables);
    let empty = arena.usage();
    let copy = |x: Tensor| arena.device().from_slice(&values(&x), x.shape().unwrap()).unwrap();
    let found = grad(|x| fit(x).sin().sum(..), &problem().map(copy));
    for (found, expected) in found.into_iter().zip(grad(|x| fit(x).sin().sum(..), &problem())) {
        assert_close(&expected, &found.to_vec().unwrap(), 1e-9);
    }
    assert_eq!(arena.usage(), empty);
}

#[test]
fn failures_are_errors() {
    let (solver, b) = (ConjugateGradient::new(), positive(&[6], 1));
    let diagonal = Tensor::arange(1..7, 1, F64);
    let cases = [
        (solver.with_max_iterations(2).solve(|v| v * &diagonal, &b), "after 2 iterations"),
        (solver.solve(|v| -v, &b), "positive definite"),
        (solver.solve(|v| v + 1.0, &(&b * 3.0)), "ConjugateGradient::solve"),
        (solver.solve(|v| v.sum(..), &b), "expected shape [6]"),
        (solver.solve(|v| v.squeeze(0), &b), "`squeeze` at"),
        (solver.solve(|v| v.clone(), &(&b / 0.0)), "must be finite"),
        (solver.solve(|v| v.clone(), &b.cast(I32)), "floats"),
        (solver.with_tolerance(f64::NAN).solve(|v| v.clone(), &b), "tolerance"),
    ];
    for (result, expected) in cases {
        let message = message(result);
        assert!(message.contains(expected), "{message}");
    }

    // The forward solve needs one step, and the backward one six.
    let unit = Tensor::new([1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    let loss =
        |diagonal: &Tensor| solver.with_max_iterations(2).solve(|v| v * diagonal, &unit).sum(..);
    assert!(message(grad(loss, &diagonal)).contains("no convergence"));
}
