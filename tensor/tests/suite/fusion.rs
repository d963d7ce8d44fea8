//! Lazy code against eager code, and what its plans store.
//!
//! Set `KEEPDIM_PROGRAMS` to run more random programs.

use crate::programs;
use crate::support::{assert_close, positive, values};
use keepdim::Plan;
use keepdim::prelude::*;
use quickcheck::{Gen, QuickCheck};
use std::sync::atomic::AtomicUsize;

pub fn check(default: u64, property: fn(u32)) {
    let count = std::env::var("KEEPDIM_PROGRAMS").map_or(default, |count| count.parse().unwrap());
    QuickCheck::new()
        .rng(Gen::from_size_and_seed(100, 7))
        .tests(count)
        .max_tests(count)
        .quickcheck(property);
}

/// The value of `f`, its gradient, and the gradient's own derivative.
fn orders<const N: usize>(f: &dyn Fn(&[Tensor; N]) -> Tensor, x: &[Tensor; N]) -> Vec<Tensor> {
    let direction = x.each_ref().map(|x| x.detach().cos());
    [vec![f(x)], grad(f, x).into(), hvp(f, x, &direction).into()].concat()
}

#[track_caller]
fn assert_agree(fused: &[Tensor], eager: &[Tensor], what: &str) {
    assert_eq!(fused.len(), eager.len());
    for (position, (fused, eager)) in fused.iter().zip(eager).enumerate() {
        assert_eq!(fused.ty(), eager.ty(), "{what}");
        let (found, expected) = (values(fused), values(eager));
        let scale =
            expected.iter().filter(|x| x.is_finite()).fold(1.0, |scale, x| x.abs().max(scale));
        let agrees = |(a, b): &(&f64, &f64)| {
            a == b || (*a - *b).abs() <= 1e-9 * scale || a.is_nan() && b.is_nan()
        };
        assert_eq!(
            found.iter().zip(&expected).find(|pair| !agrees(pair)),
            None,
            "result {position} of {what}"
        );
    }
}

#[test]
fn random_programs_agree_with_eager_code() {
    check(500, |random| {
        let (inputs, seed) = programs::draw(random);
        let f = |inputs: &[Tensor; 2]| programs::run(seed, inputs, &AtomicUsize::new(0));
        let fused = orders(&f, &inputs.lazy()).eval().unwrap();
        assert_agree(&fused, &orders(&f, &inputs), &format!("program {random}"));
    });
}

#[test]
fn a_broadcast_mask_selects_as_in_eager_code() {
    check(40, |random| {
        let rng = &mut Rng::new(random.into());
        let shape = [(); 3].map(|()| [2, 9, 33, 130][rng.below(4)]);
        let sizes = shape.map(|size| if rng.below(2) == 0 { 1 } else { size });
        let mask = Tensor::normal(sizes, F64, rng).gt(0);
        let mask = [mask.flip(-1), mask.transpose(0, 2).contiguous().transpose(0, 2), mask]
            [rng.below(3)]
        .clone();
        let x = [Tensor::normal(shape, F64, rng)];
        let f = |[x]: &[Tensor; 1]| {
            let both = x.lt(1).logical_and(&mask);
            (mask.select(x.sin(), x.square()) * both.select(2, x)).sum(-1).square().sum(..)
        };
        assert_agree(
            &orders(&f, &x.lazy()).eval().unwrap(),
            &orders(&f, &x),
            &format!("mask {random}"),
        );
    });
}

/// A random function of all pairs of two batches of points, reduced in random ways.
pub fn pairwise(seed: u64, [x, y, w]: &[Tensor; 3]) -> Tensor {
    let rng = &mut Rng::new(seed);
    let (x, y) = (x.unsqueeze(-2), y.unsqueeze(-3));
    let mut pairs = match rng.below(6) {
        0 => (&x - &y).square().sum(-1),
        1 => (&x - &y).abs().sum(-1),
        2 => (&x * &y).tanh().mean(-1),
        3 => (&x - &y).abs().max(-1),
        // Near the origin, a cosine's second derivative is what is left of huge terms that cancel.
        4 => {
            (&x + x.sign()).distance(&(&y + y.sign()), -1, Metric::Cosine) + (&x + &y).sin().sum(-1)
        }
        _ => (&x - &y).norm(-1, 2.0),
    };
    let mut total = Tensor::new(0.0);
    for _ in 0..4 {
        let (axis, order) =
            (-1 - rng.below(2) as isize, [Order::Ascending, Order::Descending][rng.below(2)]);
        let shape = pairs.shape().unwrap();
        let size = shape.size(axis).unwrap();
        pairs = match rng.below(12) {
            0 => (&pairs * -0.1).exp(),
            1 => pairs.transpose(-1, -2).sin(),
            2 => pairs.flip(axis) * 0.9 + &pairs,
            3 => pairs.slice(step(size / 5.., 1 + rng.below(2)), axis),
            4 => pairs.gt(0.7).logical_and(pairs.lt(1.9)).select(pairs.square(), &pairs + 3),
            5 => pairs.map(scalar_fn!(|v| if v > 1.0 { v.ln() + 1.0 } else { v })),
            6 => &pairs - pairs.mean(keep(axis)) * 0.5,
            7 => pairs.softmax(axis) * size + pairs,
            8 => (&pairs * 3).cast(I32).cast(F64) * 0.1 + pairs,
            9 => pairs.cast(F32).floor().cast(F64) + pairs,
            10 => pairs.unsqueeze(0).flatten(0, 1).reshape(shape),
            _ => pairs,
        };
        let size = pairs.shape().unwrap().size(axis).unwrap();
        let reduced = match rng.below(11) {
            0 => pairs.sum(axis),
            1 => pairs.min(axis),
            2 => pairs.max([-1, -2]),
            3 => pairs.logsumexp(axis),
            4 => pairs.topk(size.min(1 + rng.below(4)), axis, order),
            5 => pairs.argtopk(size.min(3), axis, order).cast(F64),
            6 => (pairs.argmin(axis) - pairs.argmax(axis)).cast(F64),
            7 => (pairs.softmax(axis).unsqueeze(-1) * w).sum(axis - 1),
            8 => pairs.gt(1.0).cast(I64).sum(axis).cast(F64) + pairs.gt(2.0).any(axis).cast(F64),
            9 => pairs.var(axis, 0),
            _ => pairs.mean(..),
        };
        total += (reduced.sin()
            * w.device().uniform(reduced.shape().unwrap(), -1.0..1.0, F64, rng))
        .sum(..);
    }
    total
}

pub fn pairwise_inputs(random: u32) -> [Tensor; 3] {
    let rng = &mut Rng::new(random.into());
    let mut pick = |sizes: &[usize]| sizes[rng.below(sizes.len())];
    // These cross the edges of vectors, pieces, tiles, blocks and threads' parts.
    let sizes = [[2, 3, 9, 17, 70].as_slice(), &[5, 16, 33, 129, 300, 1100]];
    let (turn, d) = (pick(&[0, 1]), pick(&[1, 2, 3, 7]));
    let (n, m) = (pick(sizes[turn]), pick(sizes[1 - turn]));
    let shapes = [vec![pick(&[1, 1, 2]), n, d], vec![m, d], vec![pick(&[1, 3])]];
    shapes.map(|shape| Tensor::normal(&shape[..], F64, rng))
}

#[test]
fn random_pairwise_programs_agree_with_eager_code() {
    check(120, |random| {
        let inputs = pairwise_inputs(random);
        let f = |x: &[Tensor; 3]| pairwise(random.into(), x);
        assert_agree(
            &jit(|x| orders(&f, x)).call(&inputs),
            &orders(&f, &inputs),
            &format!("program {random}"),
        );
    });
}

#[test]
fn large_rows_go_by_bands_and_agree_with_eager_code() {
    check(12, |random| {
        let rng = &mut Rng::new(random.into());
        let shape = [[7, 53, 389], [1, 1009, 130], [11, 3001, 5], [9, 2, 9001]][rng.below(4)];
        let inputs =
            [&shape[..], &shape[2..], &shape[1..]].map(|shape| Tensor::normal(shape, F64, rng));
        let f = |[x, w, b]: &[Tensor; 3]| {
            let rng = &mut Rng::new(random.into());
            let step = |x: Tensor, _| match rng.below(9) {
                0 => x.layer_norm(w, Some(w), 0.1),
                1 => (&x + b).softmax(-1) * 5.0,
                2 => &x - x.mean(keep([1, 2])),
                3 => &x / (x.square().mean(keep(-1)) + 1).sqrt(),
                4 => x.flip(rng.below(3)).sin() + x,
                5 => &x - x.max(keep(-1)) * x.mean(keep(0)),
                6 => x.log_softmax(-1) * x.var(keep(-1), 0).tanh(),
                7 => x.transpose(1, 2).contiguous().transpose(1, 2) * w,
                _ => x.tanh() * b,
            };
            (0..4).fold(x.clone(), step).sin().mean(..)
        };
        let fused = jit(|x| orders(&f, x)).call(&inputs);
        assert_agree(&fused, &orders(&f, &inputs), &format!("program {random}"));

        // At this size eager code fuses its backward pass too, so differences are the outside check.
        let moved = |h: f64| f(&inputs.each_ref().map(|x| x + x.cos() * h));
        let slopes = inputs
            .iter()
            .zip(&fused[1..])
            .map(|(x, gradient)| values(&(gradient * x.cos()).sum(..))[0]);
        assert_close(&((moved(1e-7) - moved(-1e-7)) / 2e-7), &[slopes.sum()], 1e-6);
    });

    let x = positive(&[500, 400], 1).lazy();
    let centred = &x - x.mean(keep(-1));
    let plan = Plan::of(&(&centred / centred.square().mean(keep(-1)).sqrt()).exp().sum(0)).unwrap();
    assert_eq!((plan.steps(), plan.peak_bytes()), (1, 400 * 8), "{plan}");
}

#[test]
fn elementwise_chains_round_as_eager_code_does() {
    let rng = &mut Rng::new(1);
    let inputs = [&[37, 301][..], &[301], &[37, 1]].map(|shape| Tensor::normal(shape, F32, rng));
    let f = |[x, a, b]: &[Tensor; 3]| {
        ((x * a + b).tanh() / (x.square() + 1).sqrt() - x * a).maximum(b).gelu()
    };
    let lazy = f(&inputs.lazy());
    assert_eq!(Plan::of(&lazy).unwrap().steps(), 1);
    assert_eq!(lazy.to_vec::<f32>(), f(&inputs).to_vec::<f32>());
}

#[test]
fn results_that_go_past_the_cache_are_whole() {
    // The rows of the second are not whole cache lines.
    for shape in [[1024, 2048], [1021, 2051]] {
        let x = Tensor::from_fn(shape, |k| (k % 1000) as f64);
        let f = |x: &Tensor| (x - x.index((.., 7..8))) * x.index(1) + 1;
        assert!(f(&x.lazy()).eq(f(&x)).all(..).item::<bool>().unwrap());
    }
}

#[test]
fn long_sums_stay_accurate_along_either_axis() {
    let (long, short) =
        (Tensor::from_fn([1_000_000, 1], |_| 0.1_f32), Tensor::from_fn([3], |k| k as f32 + 1.0));
    let products = long.lazy() * short;
    let expected = [1.0_f32, 2.0, 3.0].map(|k| f64::from(k * 0.1) * 1e6);
    assert_close(&products.sum(0), &expected, 1e-6);
    assert_close(&products.transpose(0, 1).sum(1), &expected, 1e-6);
    let wide =
        Tensor::from_fn([40_000, 1], |_| 0.1_f32).lazy() * Tensor::from_fn([300], |_| 1.0_f32);
    assert_close(
        &(wide * Tensor::ones([40_000, 300], F32).contiguous()).sum(0),
        &[4000.0; 300],
        1e-6,
    );
}

#[test]
fn ties_and_nan_follow_eager_code() {
    let x = Tensor::from_fn([40, 1], |k| if k == 17 { f64::NAN } else { (k % 3) as f64 });
    let y = Tensor::from_fn([600], |k| [1.0, f64::INFINITY, 0.0, 1.0, f64::NEG_INFINITY][k % 5]);
    let f = |[x, y]: &[Tensor; 2]| -> Vec<Tensor> {
        let each = |axis: isize| {
            let pairs = x * y;
            let [least, most] =
                [Order::Ascending, Order::Descending].map(|order| pairs.argtopk(7, axis, order));
            [
                pairs.argmin(axis),
                pairs.argmax(axis),
                least,
                most,
                pairs.min(axis),
                (x + y).argmin(axis),
            ]
        };
        [each(0), each(1)].concat()
    };
    let inputs = [x, y];
    assert_agree(&f(&inputs.lazy()).eval().unwrap(), &f(&inputs), "ties");
}

#[test]
fn plans_share_work_and_drop_what_is_not_needed() {
    let [x, y, b] = [&[50, 3][..], &[60, 3], &[60]].map(|shape| positive(shape, 1).lazy());
    let _unused = x.log();
    let twice = Plan::of(&(x.exp() * 1.5 + x.exp() * 1.5)).unwrap().to_string();
    assert!(twice.contains("{ Exp, Mul, Add }"), "{twice}");

    // All three gradients come from one pass, with one exponential for each pair.
    let gauss =
        |[x, y, b]: &[Tensor; 3]| ((-(x.unsqueeze(1) - y).square().sum(-1)).exp() * b).sum(..);
    let plan = Plan::of(&grad(gauss, &[x.clone(), y, b])).unwrap();
    assert_eq!(plan.to_string().matches("Exp").count(), 1, "{plan}");
    assert!(plan.peak_bytes() <= (150 + 180 + 2 * 60) * 8, "{plan}");

    // Each layer's buffers are freed for the next.
    let deep = (0..200).fold(x, |x, _| (&x - x.mean(keep(0))).tanh());
    assert!(Plan::of(&deep).unwrap().peak_bytes() <= 3 * 150 * 8);
}

#[test]
fn a_chain_of_100_000_operations_needs_little_stack() {
    let run = || {
        let (start, step) = (Tensor::new([1.0, 2.0]), Tensor::new([0.25, 0.5]));
        let chain = |x: &Tensor| (0..50_000).fold(x.lazy(), |x, _| (x + &step) * 1.0);
        assert_eq!(values(&chain(&start)), [12_501.0, 25_002.0]);
        assert_eq!(values(&grad(|x| chain(x).square().sum(..), &start)), [25_002.0, 50_004.0]);
        // With a reduction in each step, there are as many loops.
        let staged = (0..33_334).fold(start.lazy(), |x, _| &x - x.min(..) + 1.0);
        assert_eq!(values(&staged), [1.0, 2.0]);
        let pairs = (0..33_334).fold(start.lazy().unsqueeze(1) + step, |x, _| &x - x.min(..) + 1.0);
        assert_eq!(values(&pairs), [1.0, 1.25, 2.0, 2.25]);
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn laziness_stays_inside_a_derivative() {
    let x = positive(&[200, 2], 1);
    assert!(!grad(|x| x.lazy().exp().sum(..), &x).is_lazy());
    assert!(!grad(|x| x.cdist(&x.sin(), 2.0).sum(..), &x).is_lazy() && !x.cdist(&x, 1.0).is_lazy());
    assert!(grad(|x| x.exp().sum(..), &x.lazy()).is_lazy());
    assert_eq!(
        gradcheck(|x| x.lazy().exp().eval().unwrap().sin().sum(..), &x.slice(..3, 0)),
        Ok(())
    );
}

#[test]
fn a_late_error_names_the_call_that_caused_it() {
    let (x, line) = (positive(&[50], 1).lazy(), line!());
    let taken = x.take(&Tensor::new([50]), 0);
    let picked = (x.unsqueeze(1) * &x).gather(&Tensor::full([50, 1], -1, I64), 1);
    let divided = x.cast(I32) / 0;
    for (offset, (result, cause)) in
        (1..).zip([(taken, "index 50"), (picked, "index -1"), (divided, "by zero")])
    {
        let error = (result.square() + 1).sum(..).eval().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.caller().unwrap().location().line(), line + offset, "{error}");
    }
    let huge = Tensor::zeros([1 << 25], F32).contiguous().lazy();
    assert!((huge.unsqueeze(1) + huge).eval().unwrap_err().to_string().contains("allocate"));
}
