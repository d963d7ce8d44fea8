//! Fused loops: random programs, what shares a dispatch, and what passes an adapter's limits.

use super::{GPU, PORTABLE, assert_near, assert_same, assert_same_on, draw, with_gradients};
use crate::{fusion, programs};
use keepdim::prelude::*;
use keepdim::{Gpu, Plan};
use std::sync::atomic::AtomicUsize;

/// The random programs are in `f64`, which hides no error behind a tolerance.
fn check(default: u64, property: fn(u32)) {
    fusion::check(if GPU.has_f64() { default } else { 0 }, property);
}

fn assert_agrees_with_gradients<const N: usize>(
    f: impl Fn(&[Tensor; N]) -> Tensor,
    inputs: &[Tensor; N],
    program: impl std::fmt::Display,
) {
    let both = |x: &[Tensor; N]| [&[f(x) + 1], &grad(&f, x).map(|it| it + 1)[..]].concat();
    assert_near(&both(&inputs.to_device(&GPU)), &both(inputs), 1e-9, &format!("program {program}"));
}

#[test]
fn random_programs_agree_with_the_cpu() {
    check(12, |random| {
        let ((inputs, seed), mut verdicts) = (programs::draw(random), Vec::new());
        // The CPU says which steps are valid, so that the GPU need not stop to read each.
        programs::run_with(seed, &inputs, &mut |step| {
            verdicts.push(programs::is_usable(step, &AtomicUsize::new(0)));
            verdicts[verdicts.len() - 1]
        })
        .check()
        .map(drop)
        .unwrap();
        let f = |x: &[Tensor; 2]| {
            let mut verdicts = verdicts.iter();
            programs::run_with(seed, x, &mut |_| verdicts.next() == Some(&true))
                + x[0].sum(..) * 0.0
        };
        assert_agrees_with_gradients(f, &inputs, random);
    });
}

#[test]
fn random_pairwise_programs_agree_with_the_cpu() {
    check(4, |random| {
        let f = |x: &[Tensor; 3]| fusion::pairwise(random.into(), x);
        assert_agrees_with_gradients(f, &fusion::pairwise_inputs(random), random);
    });
}

#[test]
fn reductions_are_accurate_for_every_way_of_sharing_a_row() {
    // A thread to a row, lanes along and across, and rows that are cut.
    for shape in [[300, 31], [33, 32], [5, 3000], [2, 300_000], [70_000, 3]] {
        let f = |x: &[Tensor]| {
            let along =
                |axis: usize| [x[0].sum(axis), (&x[0] * 2).max(axis), x[0].round().argmin(axis)];
            [along(0), along(1)].concat()
        };
        assert_same(f, &[draw(&shape, 0) + 100], 3e-7, &format!("{shape:?}"));
    }
    assert_same(|x| vec![x[0].var(.., 0)], &[draw(&[3_000_000], 0) + 1000], 1e-5, "a large mean");
}

#[test]
fn a_layer_norm_and_the_gates_of_an_lstm_are_one_dispatch_each() {
    let norm = |x: &[Tensor]| {
        let centred = &x[0] - x[0].mean(keep(-1));
        &centred / (centred.square().mean(keep(-1)) + 1e-5).sqrt() * &x[1] + &x[2]
    };
    let shorter = |x: &[Tensor]| {
        (&x[0] - x[0].mean(keep(-1))) / (x[0].var(keep(-1), 0) + 1e-5).sqrt() * &x[1] + &x[2]
    };
    for shape in [&[4, 50, 768][..], &[1000, 7], &[1, 5000]] {
        let width = &shape[shape.len() - 1..];
        let x = [draw(shape, 0), draw(width, 1), draw(width, 2)];
        let there = x.to_device(&GPU);
        for y in [
            norm(&there),
            shorter(&there),
            there[0].layer_norm(&there[1], Some(&there[2]), 1e-5),
            there[0].softmax(-1),
        ] {
            let plan = Plan::of(&y).unwrap();
            assert_eq!(plan.steps(), 1, "{plan}");
        }
        assert_same(with_gradients(norm), &x, 1e-5, "layer norm");
    }
    assert_same(
        with_gradients(|x| x[0].softmax(0)),
        &[draw(&[70, 3, 90], 0)],
        1e-5,
        "softmax across rows",
    );

    let gates = |x: &[Tensor]| {
        let [input, forget, candidate, output] = x[0].chunk(4, 1).into_array();
        let cell = forget.sigmoid() * &x[1] + input.sigmoid() * candidate.tanh();
        vec![output.sigmoid() * cell.tanh(), cell]
    };
    let x = [draw(&[32, 512], 0), draw(&[32, 128], 1)];
    assert_eq!(Plan::of(&gates(&x.to_device(&GPU))).unwrap().steps(), 1);
    assert_same(gates, &x, 1e-6, "gates");
}

fn gaussian(x: &[Tensor]) -> Tensor {
    ((-(x[0].lazy().unsqueeze(1) - &x[1]).square().sum(-1)).exp() * &x[2]).sum(1)
}

#[test]
fn a_gaussian_sum_over_20_000_squared_pairs_and_its_gradients_take_under_32_mb() {
    let (gpu, x) =
        (Gpu::open().unwrap(), [draw(&[20_000, 3], 0), draw(&[20_000, 3], 1), draw(&[20_000], 2)]);
    let found = with_gradients(gaussian)(&x.to_device(&gpu));
    assert!(Plan::of(&gaussian(&x.to_device(&gpu))).unwrap().to_string().contains("tiled"));
    assert_near(&found, &with_gradients(gaussian)(&x), 1e-5, "the sum");
    assert!(gpu.usage().peak_bytes < 32_000_000, "{:?}", gpu.usage());
}

#[test]
fn a_row_too_long_for_one_dispatch_is_done_in_passes() {
    let x = [draw(&[40, 2], 0), draw(&[9000, 2], 1)];
    let nearest = |x: &[Tensor]| {
        vec![(x[0].unsqueeze(1) - &x[1]).square().sum(-1).argtopk(4, 1, Order::Ascending)]
    };
    assert_same(nearest, &x, 0.0, "top-k");
    // Each sine may take many turns of a loop, so a thread takes few points at a go.
    let x = [draw(&[64, 1], 0), draw(&[300_000], 1)];
    let f = |x: &[Tensor]| {
        let pairs = (&x[0] + &x[1]).sin();
        vec![pairs.sum(1), pairs.logsumexp(1), pairs.max(1)]
    };
    assert_same(f, &x, 1e-5, "passes");
}

#[test]
fn the_gradient_of_a_minimum_finds_every_winner() {
    // Each code is there three times, and their distances round differently if a product fuses with a sum in one shader only.
    let x = [draw(&[500, 5], 0), draw(&[70, 5], 1).tile([3, 1])];
    for is_read_between in [false, true] {
        let f = with_gradients(|x| {
            let distances =
                (x[0].unsqueeze(1) * 1.1 - &x[1]).square().sum(-1) * 0.7 + x[0].slice(..1, 1);
            let least = distances.min(1);
            if is_read_between {
                assert!(least.nth(0).is_ok() && distances.nth(0).is_ok());
            }
            least + distances.max(..)
        });
        assert_same(f, &x, 1e-5, "ties");
    }
}

#[test]
fn a_formula_past_the_limits_of_one_shader_is_cut() {
    let many = Vec::from_iter((0..40).map(|seed| draw(&[6, 50], seed)));
    let mixed = |x: &[Tensor]| {
        let total = x[1..].iter().fold(x[0].clone(), |total, x| total * 0.5 + x);
        Vec::from_iter([total.sum(1)].into_iter().chain(x[..9].iter().map(|x| x * &total)))
    };
    assert_same_on(&PORTABLE, mixed, &many, 1e-6, "many arrays");
    let long = |x: &[Tensor]| vec![(0..2500).fold(x[0].clone(), |y, _| y * &x[1] + &x[0])];
    assert_same(long, &[draw(&[9], 0), draw(&[9], 1).tanh() * 0.9], 1e-5, "a long chain");
}

#[test]
fn work_on_a_broadcast_array_stays_on_the_gpu() {
    let row = draw(&[1, 512], 0);
    let there = row.to_device(&GPU);
    let wide = there.broadcast_to([512, 512]) * 2;
    GPU.wait().unwrap();
    let captured = jit(|x: &Tensor| x + (1 - there.broadcast_to([3, 512]))).call(&there);
    assert_near(
        &[wide.index(5), captured],
        &[row.index(0) * 2, Tensor::ones([3, 512], F32)],
        1e-6,
        "broadcasts",
    );
}

#[test]
fn a_scatter_of_many_indices_is_stored_and_not_searched() {
    let x = [Tensor::integers([100_000], 0..1 << 18, &mut Rng::new(0))];
    let f = |x: &[Tensor]| {
        let counts =
            x[0].device().zeros([1 << 18], F32).scatter_add(&x[0], &Tensor::ones([1], F32), 0);
        vec![counts.square().sum(..)]
    };
    assert_same(f, &x, 0.0, "counts");
}

#[test]
fn a_loop_of_slices_updates_one_buffer() {
    let f = with_gradients(|x| {
        let mut written = x[0].zeros_like();
        let last = (0..30).fold(x[0].index(0), |state, t| {
            written.set(t, &state);
            (state * 0.5 + x[0].index(t)).tanh()
        });
        written + last
    });
    assert_same(f, &[draw(&[30, 8], 0)], 1e-5, "slices");
}
