//! What the conformance cases cannot hold: constructors, random draws, operators, and points where PyTorch is inexact.

use crate::support::{assert_close, message, positive, values};
use keepdim::prelude::*;
use keepdim::{Attention, MelBank, Side};

#[test]
fn operators_and_iterators() {
    let (x, p, q) =
        (Tensor::new([7, -7]), Tensor::new([true, true, false]), Tensor::new([true, false, false]));
    assert_eq!((&x % 3).to_vec::<i32>().unwrap(), [1, 2]);
    let flags = [&p & &q, &p | &q, &p ^ &q, !p].map(|it| it.to_vec::<bool>().unwrap());
    assert_eq!(
        flags,
        [[true, false, false], [true, true, false], [false, true, false], [false, false, true]]
    );
    assert!(message(&x & &x).contains("bool"));
    assert_eq!([&x, &x, &x].into_iter().sum::<Tensor>().to_vec::<i32>().unwrap(), [21, -21]);
    assert_eq!(x.unbind(0).product::<Tensor>().item::<i32>().unwrap(), -49);
    assert!(message(std::iter::empty::<Tensor>().sum()).contains("no arrays"));
}

#[test]
fn logarithms_of_powers_are_whole() {
    let (twos, tens) = (
        Tensor::from_fn([250], |k| 2_f32.powi(k as i32 - 125)),
        Tensor::from_fn([23], |k| 10_f64.powi(k as i32)),
    );
    assert_eq!(values(&twos.log2()), Vec::from_iter((-125..125).map(f64::from)));
    assert_eq!(values(&tens.log10()), Vec::from_iter((0..23).map(f64::from)));
    assert_eq!(
        values(&Tensor::new([0.0, f64::INFINITY]).log2()),
        [f64::NEG_INFINITY, f64::INFINITY]
    );
}

/// PyTorch's second derivative is off by 5e-10 here.
#[test]
fn lgamma_has_eulers_derivatives() {
    let (x, pi) = (Tensor::new([1.0, 0.5]), std::f64::consts::PI);
    assert_close(&x.digamma(), &[-0.577_215_664_901_532_9, -1.963_510_026_021_423_5], 1e-15);
    assert_close(
        &hvp(|x| x.lgamma().sum(..), &x, &x.full_like(1)),
        &[pi * pi / 6.0, pi * pi / 2.0],
        1e-14,
    );
}

#[test]
fn gradients_at_singular_and_repeated_values() {
    assert_close(
        &grad(Tensor::det, &Tensor::new([[1.0, 2.0], [2.0, 4.0]])),
        &[4.0, -2.0, -2.0, 1.0],
        1e-12,
    );
    assert_close(
        &grad(Tensor::det, &Tensor::new([[0.0, 0.0], [3.0, 5.0]])),
        &[5.0, -3.0, 0.0, 0.0],
        1e-12,
    );
    let identity = Tensor::eye(2, F64);
    assert_close(&grad(|a| a.eigvalsh().square().sum(..), &identity), &[2.0, 0.0, 0.0, 2.0], 1e-12);
    assert_close(&grad(|a| a.svdvals().sum(..), &identity), &[1.0, 0.0, 0.0, 1.0], 1e-12);
}

#[test]
fn a_bad_matrix_is_named_in_a_batch_that_threads_share() {
    let mut matrices = Tensor::eye(4, F32).broadcast_to([20_000, 4, 4]);
    matrices.set((17_345, 2, 2), 0);
    let compiled = jit(|a: &Tensor| a.inv()).call(&matrices);
    for error in
        [matrices.cholesky(), matrices.solve(&Tensor::ones([4], F32)), compiled].map(message)
    {
        assert!(error.contains("matrix 17345 of the batch") && error.contains(file!()), "{error}");
    }
}

#[test]
fn long_transforms_of_awkward_lengths_find_a_tone() {
    for length in [1009, 4096, 10_007, 44_100] {
        let tone = Tensor::from_fn([2, length], |k| {
            (std::f64::consts::TAU * (k * 37 % length) as f64 / length as f64).sin()
        });
        let mut expected = Tensor::zeros([2, length / 2 + 1, 2], F64);
        expected.set((.., 37, 1), -0.5);
        for (dtype, tolerance) in [(F64, 1e-13), (F32, 1e-5)] {
            let spectrum = tone.cast(dtype).rfft();
            assert_close(&(&spectrum / length), &values(&expected), tolerance);
            assert_close(&spectrum.irfft(length), &values(&tone), tolerance);
        }
    }
}

#[test]
fn windows_and_mel_filters() {
    assert_close(&Tensor::hann_window(4, F64), &[0.0, 0.5, 1.0, 0.5], 1e-15);
    assert_close(&Tensor::hamming_window(4, F64), &[0.08, 0.54, 1.0, 0.54], 1e-15);
    assert_close(&Tensor::blackman_window(4, F64), &[0.0, 0.34, 1.0, 0.34], 1e-15);
    // From librosa's `filters.mel(sr=8000, n_fft=16, n_mels=2, fmin=200, fmax=3800)`, with and without HTK's scale.
    let bank = MelBank::new(2, 16, 8000.0).with_range(200.0..3800.0);
    assert_close(
        &Tensor::mel_filters(&bank, F64),
        &[
            0.0, 0.0, 0.4694995, 0.0, 0.8526303, 0.1473697, 0.3950221, 0.6049779, 0.0, 0.9633994,
            0.0, 0.6957884, 0.0, 0.4281775, 0.0, 0.1605666, 0.0, 0.0,
        ],
        1e-6,
    );
    assert_close(
        &(Tensor::mel_filters(&bank.clone().slaney(), F64) * 1000),
        &[
            0.0, 0.0, 0.5209536, 0.0, 1.0826302, 0.073762, 0.4455226, 0.4359478, 0.0, 0.6360877,
            0.0, 0.4593966, 0.0, 0.2827056, 0.0, 0.1060146, 0.0, 0.0,
        ],
        1e-6,
    );
    assert!(
        message(Tensor::mel_filters(&bank.with_range(0.0..5000.0), F32))
            .contains("half the sample rate")
    );
}

#[test]
fn random_integers_have_their_distributions() {
    let rng = &mut Rng::new(0);
    let shares = |x: Tensor, classes| x.one_hot(classes, F64).mean(0);
    assert_close(&shares(Tensor::integers([30_000], -1..2, rng) + 1, 3), &[1.0 / 3.0; 3], 0.01);
    let logits = Tensor::new([0.2_f32, 0.0, 0.1, 0.7]).log().broadcast_to([30_000, 4]);
    let drawn = shares(logits.categorical(rng), 4);
    assert_close(&drawn, &[0.2, 0.0, 0.1, 0.7], 0.01);
    assert_eq!(values(&drawn)[1], 0.0);
    let orders = Tensor::stack(&Vec::from_iter((0..3000).map(|_| Tensor::permutation(4, rng))), 0);
    assert!(
        orders
            .sort(1, Order::Ascending)
            .eq(Tensor::arange(0..4, 1, I64))
            .all(..)
            .item::<bool>()
            .unwrap()
    );
    assert_close(&shares(orders, 4), &[0.25; 16], 0.03);
    assert_close(
        &Tensor::integers([30_000], i64::MIN..i64::MAX, rng).lt(0).cast(F64).mean(..),
        &[0.5],
        0.01,
    );
    assert!(message(Tensor::integers([1], 3..3, rng)).contains("empty"));
}

#[test]
fn positions_are_found() {
    let found = Tensor::new([[0.0, 2.0, 0.0], [f64::NAN, -0.0, 1.0]]).nonzero();
    assert_eq!(
        (found.shape().unwrap(), found.to_vec::<i64>().unwrap()),
        (Shape::new([3, 2]).unwrap(), vec![0, 1, 1, 0, 1, 2])
    );
    assert_eq!(Tensor::zeros([2, 0], Bool).nonzero().shape().unwrap(), [0, 2]);
    assert_eq!(Tensor::new(5).nonzero().shape().unwrap(), [1, 0]);
    assert!(message(jit(|x: &Tensor| x.nonzero()).call(&Tensor::new([1]))).contains("traced"));
    for size in 0..20 {
        let (sorted, wanted) =
            (Vec::from_iter((0..size).map(|k: i64| k / 3)), Tensor::arange(-1..8, 1, I64));
        let row = Tensor::from_slice(&sorted, [size]).unwrap();
        let expected =
            Vec::from_iter((-1..8).map(|value| sorted.partition_point(|&it| it <= value) as i64));
        assert_eq!(row.searchsorted(&wanted, Side::Right).to_vec::<i64>().unwrap(), expected);
    }
}

#[test]
fn a_slice_is_lent_only_where_it_is_dense() {
    let x = Tensor::new([[1, 2], [3, 4]]);
    assert!(x.transpose(0, 1).as_slice::<i32>().unwrap_err().to_string().contains("`contiguous`"));
    assert!(x.as_slice::<f32>().is_err() && x.slice(2.., 0).as_slice::<i32>().unwrap().is_empty());
    assert_eq!(x.lazy().gt(2).as_slice::<bool>().unwrap(), [false, false, true, true]);
}

#[test]
fn attention_after_a_cache_continues_the_whole() {
    let (query, memory) = (positive(&[4, 6, 3], 1), positive(&[2, 6, 3], 2));
    let whole = Attention::new().grouped().causal().apply(&query, &memory, &memory);
    let end =
        Attention::new().grouped().causal_after(4).apply(&query.slice(4.., 1), &memory, &memory);
    assert_close(&end, &values(&whole.slice(4.., 1)), 1e-12);
}

#[test]
fn the_terms_of_a_loss() {
    let (x, target) = (Tensor::new([0.0, 3.0]), Tensor::new([0.5, 1.0]));
    assert_close(&x.mse_each(&target), &[0.25, 4.0], 0.0);
    assert_close(&x.huber_each(&target, 1.0), &[0.125, 1.5], 0.0);
    assert_close(
        &x.binary_cross_entropy_each(&target),
        &[2_f64.ln(), (-3_f64).exp().ln_1p()],
        1e-15,
    );
}
