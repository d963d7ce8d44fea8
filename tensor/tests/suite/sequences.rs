//! `scan` and writes in place.

use crate::support::{assert_close, message, positive, values};
use keepdim::prelude::*;
use std::cell::Cell;

#[test]
fn a_scan_equals_a_plain_loop_and_is_traced_once() {
    for steps in [0, 1, 2, 8, 9, 65, 700] {
        let (xs, gain) = (positive(&[steps], 1), Tensor::new(0.5));
        let (mut level, calls) = (1.0, Cell::new(0));
        let levels = Vec::from_iter(values(&xs).iter().map(|x| *{
            level = (level * 0.5 + x).sin();
            &level
        }));
        let run = |(xs, gain): &(Tensor, Tensor)| {
            let step = |(level, count): &(Tensor, Tensor), x: &Tensor| {
                calls.update(|calls| calls + 1);
                let next = (level * gain + x).sin();
                ((next.clone(), count + 1), [next.clone(), next.gt(0.9)])
            };
            scan(step, &(Tensor::new(1.0), Tensor::new(0_i32)), xs)
        };
        let arguments = (xs, gain);
        let compiled = jit(run).call(&arguments);
        assert_eq!(calls.get(), 1);
        for ((last, count), [all, is_high]) in [compiled, run(&arguments)] {
            assert_close(&last, &[level], 1e-12);
            assert_close(&all, &levels, 1e-12);
            assert_eq!(
                is_high.to_vec::<bool>().unwrap(),
                Vec::from_iter(levels.iter().map(|&it| it > 0.9))
            );
            assert_eq!(count.item::<i32>().unwrap(), steps as i32);
        }
    }
}

#[test]
fn a_scan_has_gradients_under_jit_for_what_it_captures() {
    let xs = positive(&[12, 2], 2);
    let loss = |gain: &Tensor, xs: &Tensor| {
        scan(|h: &Tensor, x: &Tensor| ((h * gain + x).tanh(), h.clone()), &xs.index(0), xs)
            .1
            .sum(..)
    };
    gradcheck(|gain| loss(gain, &xs), &Tensor::new([0.3, 0.7])).unwrap();
    let gradient = |(gain, xs): &(Tensor, Tensor)| grad(|gain| loss(gain, xs), gain);
    let arguments = (Tensor::new([0.3, 0.7]), xs.clone());
    assert_close(&jit(gradient).call(&arguments), &values(&gradient(&arguments)), 1e-12);
}

#[test]
fn a_scans_mistakes_are_errors() {
    let (xs, zero) = (positive(&[4, 2], 3), Tensor::new(0.0));
    let growing = |xs: &Tensor| scan(|sum: &Tensor, x: &Tensor| (sum + x, x.clone()), &zero, xs).1;
    for error in [growing(&xs), jit(growing).call(&xs)].map(message) {
        assert!(error.contains("`scan` at") && error.contains("[2]"), "{error}");
    }
    let uneven = scan(
        |sum: &Tensor, (a, _): &(Tensor, Tensor)| (sum.clone(), a.clone()),
        &zero,
        &(xs.clone(), xs.slice(1.., 0)),
    );
    assert!(message(uneven.0).contains("`scan` at"));
    let lookup = |picks: &Tensor| {
        scan(|sum: &Tensor, pick: &Tensor| (sum.clone(), xs.take(pick, 0)), &zero, picks).1
    };
    assert!(message(jit(lookup).call(&Tensor::new([0_i64, 9]))).contains("`take` at"));
}

#[cfg(feature = "export")]
#[test]
fn an_exported_recurrent_layer_is_a_loop() {
    let lstm = Lstm::bidirectional(3, 4, 2, &mut Init::new(0));
    let lines = [10, 1000].map(|steps| {
        let export = keepdim::export::Export::new(
            |x| Ok(lstm.forward(x, None).0),
            &Tensor::zeros([steps, 1, 3], F32),
        )
        .unwrap();
        assert_eq!(export.source().matches(&format!("for step in 0..{steps} ")).count(), 4);
        export.source().lines().count()
    });
    assert_eq!(lines[0], lines[1]);
}

#[test]
fn a_write_is_in_place_unless_the_array_is_shared() {
    let address = |x: &Tensor| x.as_slice::<i32>().unwrap().as_ptr();
    let mut x = Tensor::arange(0..24, 1, I32).reshape([2, 3, 4]);
    let (first, mut expected) = (address(&x), Vec::from_iter(0..24));
    x.set((1, 2, 3), -1);
    x.set((.., 0, 1), Tensor::new([-2, -3]));
    x.set((0, 1.., step(1.., 2)), -4);
    let squares = x.index(1).square();
    x.set_slice(-1.., 0, squares);
    for (place, value) in [(23, -1), (1, -2), (13, -3), (5, -4), (7, -4), (9, -4), (11, -4)] {
        expected[place] = value;
    }
    expected[12..].iter_mut().for_each(|x| *x *= *x);
    assert_eq!((address(&x), x.as_slice::<i32>().unwrap()), (first, &expected[..]));

    let kept = x.clone();
    x.set(0, 0);
    assert_eq!(
        (kept.as_slice::<i32>().unwrap(), &x.as_slice::<i32>().unwrap()[..12]),
        (&expected[..], &[0; 12][..])
    );
    x.set(2, 0);
    assert!(message(x).contains("`set` at"));
}

#[test]
fn a_write_leaves_what_the_tape_has_saved() {
    let recurrence = |x: &Tensor| {
        let mut y = x.exp();
        for k in 1..4 {
            y.set(k, y.index(k - 1) * y.index(k));
        }
        y
    };
    let x = positive(&[4, 2], 4);
    assert_close(&recurrence(&x), &values(&x.cumsum(0).exp()), 1e-12);
    gradcheck(recurrence, &x).unwrap();
    let gradient = |x: &Tensor| grad(|x| recurrence(x).sum(..), x);
    assert_close(&jit(gradient).call(&x), &values(&gradient(&x)), 1e-12);
}
