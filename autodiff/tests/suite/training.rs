//! What a training loop relies on: extra outputs, errors, partial gradients, and records that end.

use crate::support::*;
use keepdim_autodiff::DType::F64;
use keepdim_autodiff::nn::{BatchNorm, Init, Linear};
use keepdim_autodiff::optim::{Adam, Optimizer, Sgd, clip_norm};
use keepdim_autodiff::{Array, Device, Differentiable, ErrorKind, Parameters};
use keepdim_autodiff::{grad, partial_value_and_grad, try_value_and_grad, vjp};

on_both_back_ends!(
    extra_outputs_are_constants,
    an_error_inside_comes_out,
    unreached_arrays_do_not_decay,
    a_captured_array_stops_recording,
    a_captured_array_serves_the_outer_derivative,
    carried_state_does_not_grow,
);

fn extra_outputs_are_constants<B: Differentiable>(device: &Device<B>) {
    let f = |x: &Array<B>| Ok((x.square().sum(..), x * 10));
    let ((loss, extra), dx) = try_value_and_grad(f, &device.array([1.0, 2.0])).unwrap();
    assert_eq!([&loss, &extra, &dx].map(values), [vec![5.0], vec![10.0, 20.0], vec![2.0, 4.0]]);
    assert!(!loss.is_tracked() && !extra.is_tracked());
    // An enclosing derivative still sees them.
    let outer =
        |x: &Array<B>| try_value_and_grad(f, x).map(|((_, extra), dx)| (extra + dx).sum(..));
    assert_eq!(values(&try_value_and_grad(outer, &dx).unwrap().1), [12.0, 12.0]);
}

fn an_error_inside_comes_out<B: Differentiable>(device: &Device<B>) {
    let (x, mut captured) = (device.array([1.0, 2.0]), None);
    let fail = |x: &Array<B>| Ok(x * captured.insert(x * 2).item::<f64>()?);
    let error = try_value_and_grad(fail, &x).unwrap_err();
    assert_eq!(*error.kind(), ErrorKind::Length { expected: 2, found: 1 });
    assert!(!captured.unwrap().is_tracked());
    let error = try_value_and_grad(|x| Ok(x * 2), &x).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotScalar { .. }), "{error}");
}

fn unreached_arrays_do_not_decay<B: Differentiable>(device: &Device<B>) {
    let init = &mut Init::on(device.clone(), 0).with_dtype(F64);
    let mut heads = [(); 11].map(|()| Linear::new(2, 1, init));
    let (before, x) = (heads.clone(), device.array([1.0, 2.0]));
    let loss = |heads: &[Linear<B>; 11]| {
        Ok(heads[0].forward(&x) + heads[1].forward(&x) + heads[10].forward(&x))
    };
    let (_, mut gradients) =
        partial_value_and_grad(loss, &heads, |name| !name.is_under("1")).unwrap();
    assert_close(&values(&clip_norm(&mut gradients, 9.0).unwrap().norm), &[12_f64.sqrt()], "norm");
    Sgd::new(&heads, 0.5).with_weight_decay(0.1).step(&mut heads, &gradients).unwrap();
    for (k, (old, new)) in before.iter().zip(&heads).enumerate() {
        let stepped = &old.weight * 0.95 - &x * 0.5;
        assert_close(
            &values(&new.weight),
            &values(if k % 10 == 0 { &stepped } else { &old.weight }),
            "weight",
        );
    }
    let error = try_value_and_grad(loss, &heads).map(drop).unwrap_err();
    assert!(error.to_string().contains("no gradient reaches `2.weight`"), "{error}");
}

fn a_captured_array_stops_recording<B: Differentiable>(device: &Device<B>) {
    let (x, mut captured) = (device.array(3.0), Vec::new());
    let mut f = |x: &Array<B>| {
        captured.extend([x.clone(), x.square()]);
        assert!(x.is_tracked());
        x * 2
    };
    let (_, (_, pullback)) = (grad(&mut f, &x), vjp(&mut f, &x));
    assert_eq!(values(&pullback.apply(&x)), [6.0]);
    for array in captured {
        // An arena would run out of tape if these were recorded.
        let sum = (0..2 * TAPE).fold(array.clone(), |sum, _| sum * 1.0 + &array);
        assert!(!array.is_tracked() && !sum.check().unwrap().is_tracked());
        assert_eq!(values(&grad(|x| x * &array, &x)), values(&array));
    }
}

fn a_captured_array_serves_the_outer_derivative<B: Differentiable>(device: &Device<B>) {
    let f = |x: &Array<B>| {
        let mut captured = x.clone();
        let inner = |y: &Array<B>| {
            captured = x * y;
            captured.clone()
        };
        let _ = grad(inner, &device.array(5.0));
        captured.square()
    };
    assert_eq!(values(&grad(f, &device.array(2.0))), [100.0]);
}

/// Each step's record must not hold the one before, through the state that leaves its closure.
fn carried_state_does_not_grow<B: Differentiable>(device: &Device<B>) {
    let (w, mut state) = (device.array(0.5), device.array(1.0));
    for _ in 0..2 * TAPE {
        let before = state.item::<f64>().unwrap();
        let step = |w: &Array<B>| {
            state = (w * &state).cos();
            state.clone()
        };
        assert_close(&values(&grad(step, &w)), &[-before * (0.5 * before).sin()], "gradient");
    }
}

#[test]
fn derivatives_on_two_threads_may_end_in_any_order() {
    let (sender, receiver) = std::sync::mpsc::sync_channel::<Array<_>>(0);
    let (done, is_done) = std::sync::mpsc::sync_channel::<()>(0);
    let first = std::thread::spawn(move || {
        let lend = |x: &Array<_>| {
            // The second send returns once the other thread has used the first.
            (0..2).for_each(|_| sender.send(x * 2).unwrap());
            x.clone()
        };
        let _ = grad(lend, &host().array(3.0));
        done.send(()).unwrap();
    });
    let lent = receiver.recv().unwrap();
    let f = |y: &Array<_>| {
        let product = y * &lent;
        let _ = (receiver.recv().unwrap(), is_done.recv());
        product.square()
    };
    assert_eq!(values(&grad(f, &host().array(1.0))), [72.0]);
    first.join().unwrap();
}

#[test]
fn layers_and_optimisers_keep_no_formula() {
    let (mut norm, x) =
        (BatchNorm::new(2, &mut Init::new(0)), host().array([[1.0_f32, 2.0], [3.0, 6.0]]));
    assert!(norm.forward_training(&x.lazy()).is_lazy());
    assert_close(&values(&norm.running_mean.cast(F64)), &[0.2_f32.into(), 0.4_f32.into()], "mean");
    let mut adam = Adam::new(&norm, 0.1);
    let gradients = grad(|norm| norm.forward(&x).square().sum(..), &norm.lazy());
    assert!(gradients.weight.is_lazy());
    adam.step(&mut norm, &gradients).unwrap();
    (norm, adam).visit(|name, array| assert!(!array.is_lazy(), "{name}"));
}
