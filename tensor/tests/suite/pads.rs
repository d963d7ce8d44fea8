//! A pad before a convolution or a pool. Eager code makes the padded copy, and so is the reference.

use crate::support::{assert_close, values};
use keepdim::export::{Export, Options};
use keepdim::prelude::*;

type Pads = [(usize, usize); 4];

/// Checks `f` under `jit` against eager code, and gives the number of `Concat`s that are left in its plan.
fn concats_left(f: impl Fn(&Tensor) -> Tensor, x: &Tensor) -> usize {
    let fused = jit(&f);
    assert_close(&fused.call(x), &values(&f(x)), 1e-12);
    fused.plan(x).unwrap().to_string().matches("Concat").count()
}

fn random_pads(rng: &mut Rng) -> Pads {
    [(0, 0), (0, 0), (rng.below(4), rng.below(4)), (1 + rng.below(3), rng.below(4))]
}

#[test]
fn convolutions_and_average_pools_absorb_zeros() {
    for seed in 0..150 {
        let rng = &mut Rng::new(seed);
        let (groups, taps, pads) =
            (1 + rng.below(2), [1 + rng.below(3), 1 + rng.below(3)], random_pads(rng));
        let x = Tensor::normal(
            [1 + rng.below(2), 2 * groups, 5 + rng.below(3), 5 + rng.below(3)],
            F64,
            rng,
        );
        let weight = Tensor::normal([2 * groups, 2, taps[0], taps[1]], F64, rng);
        let window = Window::new().with_stride([1 + rng.below(3), 1 + rng.below(2)]);
        let dilated = window
            .with_dilation([1 + rng.below(2), 1 + rng.below(2)])
            .with_padding([rng.below(2); 2]);
        assert_eq!(
            concats_left(|x| x.pad(&pads, 0).conv2d(&weight, dilated, groups), &x),
            0,
            "seed {seed}"
        );
        assert_eq!(
            concats_left(|x| x.pad(&pads, 0).avg_pool2d(taps, window), &x),
            0,
            "seed {seed}"
        );

        // Channels last, as an imported model has them, and padded twice.
        let last = [pads[0], pads[2], pads[3], pads[1]];
        let twice = |x: &Tensor| {
            x.pad(&last, 0).pad(&last, 0).permute([0, 3, 1, 2]).conv2d(&weight, dilated, groups)
        };
        assert_eq!(concats_left(twice, &x.permute([0, 2, 3, 1])), 0, "seed {seed}");

        let slope = |x: &Tensor| {
            grad(|w| x.pad(&pads, 0).conv2d(w, dilated, groups).square().sum(..), &weight)
        };
        assert_eq!(concats_left(slope, &x), 0, "seed {seed}");
    }
}

#[test]
fn a_causal_convolution_absorbs_the_zeros_before_it() {
    let rng = &mut Rng::new(0);
    let (x, weight) = (Tensor::normal([2, 3, 9], F64, rng), Tensor::normal([4, 3, 3], F64, rng));
    let causal = |x: &Tensor| {
        Tensor::concat(&[&Tensor::zeros([2, 3, 2], F64), x], 2).conv1d(&weight, Window::new(), 1)
    };
    assert_eq!(concats_left(causal, &x), 0);
}

#[test]
fn max_pools_absorb_any_value() {
    for seed in 0..150 {
        let rng = &mut Rng::new(seed);
        let x = Tensor::normal([1, 2, 4 + rng.below(4), 4 + rng.below(4)], F64, rng);
        let (taps, pads) = ([2 + rng.below(3), 2 + rng.below(3)], random_pads(rng));
        let window =
            Window::new().with_stride([1 + rng.below(2); 2]).with_padding([rng.below(2); 2]);
        let fill = [0.0, 0.7, -0.5, -1e30][rng.below(4)];
        let pool = |x: &Tensor| x.pad(&pads, fill).max_pool2d(taps, window);
        let is_narrow = (0..2).all(|axis| pads[2 + axis].0.max(pads[2 + axis].1) + 1 < taps[axis]);
        assert!(concats_left(pool, &x) == 0 || !is_narrow, "seed {seed}");
        concats_left(|x| grad(|x| pool(x).tanh().sum(..), x), &x);
    }
}

#[test]
fn what_is_not_spatial_padding_stays() {
    let rng = &mut Rng::new(1);
    let (x, window) = (Tensor::normal([1, 2, 5, 5], F64, rng), Window::new());
    let (weight, wider) =
        (Tensor::normal([3, 2, 3, 3], F64, rng), Tensor::normal([3, 3, 3, 3], F64, rng));
    let around: Pads = [(0, 0), (0, 0), (1, 1), (1, 1)];
    assert_eq!(concats_left(|x| x.pad(&around, 1).conv2d(&weight, window, 1), &x), 2);
    assert_eq!(
        concats_left(|x| x.pad(&around, 1).pad(&around, 0).conv2d(&weight, window, 1), &x),
        2
    );
    assert_eq!(concats_left(|x| Tensor::concat(&[x, x], 3).conv2d(&weight, window, 1), &x), 1);
    let channels_too: Pads = [(0, 0), (1, 0), (1, 1), (1, 1)];
    assert_eq!(concats_left(|x| x.pad(&channels_too, 0).conv2d(&wider, window, 1), &x), 1);
    // A reshape that mixes the border into the image.
    let mixed = |x: &Tensor| x.pad(&[(0, 0), (0, 0), (0, 0), (1, 1)], 0).reshape([1, 2, 7, 5]);
    assert_eq!(concats_left(|x| mixed(x).conv2d(&weight, window, 1), &x), 1);
}

#[test]
fn an_exported_module_has_no_room_for_the_padded_copy() {
    let (x, weight) = (Tensor::zeros([1, 4, 8, 8], F32), Tensor::ones([2, 4, 3, 3], F32));
    let padded = |x: &Tensor| x.pad(&[(0, 0), (0, 0), (1, 1), (1, 1)], 0);
    let convolved = |x: &Tensor| Ok(padded(x).conv2d(&weight, Window::new(), 1));
    let export = Options::new().with_small_code().export(convolved, &x).unwrap();
    assert_eq!(export.arena_bytes(), 4 * (4 + 2) * 8 * 8);
    // For speed, the input is copied once, to have its channels last.
    assert!(Export::new(convolved, &x).unwrap().arena_bytes() <= 4 * (4 + 4) * 8 * 8);
    let window = Window::new().with_stride([2, 2]);
    let export = Export::new(|x| Ok(padded(x).max_pool2d([3, 3], window)), &x).unwrap();
    assert_eq!(export.arena_bytes(), 4 * 4 * (8 * 8 + 4 * 4));
}
