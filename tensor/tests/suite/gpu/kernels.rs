//! The primitives that have shaders of their own, on both sides of each choice of method.

use super::{GPU, PORTABLE, assert_near, assert_same, assert_same_on, draw, with_gradients};
use crate::support::values;
use keepdim::prelude::*;
use keepdim::{Attention, Gpu, Plan};

#[test]
fn products_are_right_for_each_tile_and_each_cut() {
    // One result to a thread, small tiles, a cut for more threads, a cut for accuracy, and vectors.
    for [rows, depth, columns] in
        [[5, 9, 70], [67, 35, 130], [9, 1100, 10], [3, 9000, 2], [1, 300, 77], [77, 300, 1]]
    {
        let f = with_gradients(|x| (x[0].matmul(&x[1].transpose(0, 1)) + &x[2]).tanh());
        let x = [
            draw(&[2, rows, depth], 0) * 0.1,
            draw(&[columns, depth], 1) * 0.1,
            draw(&[columns], 2),
        ];
        assert_same(f, &x, 2e-5, &format!("{rows} × {depth} × {columns}"));
    }
    let large = [draw(&[33, 131, 70], 0), draw(&[33, 70, 140], 1).flip(1)];
    assert_same(|x| vec![x[0].matmul(&x[1]).relu()], &large, 1e-6, "large tiles");
}

#[test]
fn a_deep_product_with_a_large_result_needs_no_partial_results() {
    let x = PORTABLE.normal([5000, 5000], F32, &mut Rng::new(0));
    assert_eq!(Plan::of(&x.matmul(&x)).unwrap().peak_bytes(), 2 * 5000 * 5000 * 4);
}

#[test]
fn a_product_takes_its_epilogue() {
    let [x, weight, bias] =
        [draw(&[40, 30], 0), draw(&[50, 30], 1), draw(&[50], 2)].to_device(&GPU);
    let (image, filters) = (
        x.reshape([2, 3, 10, 20]),
        weight.slice(..27, 1).reshape([50, 3, 3, 3]).contiguous().eval().unwrap(),
    );
    let convolved = image.conv2d(&filters, Window::new(), 1) + bias.reshape([50, 1, 1]);
    for y in [
        x.linear(&weight, Some(&bias)).gelu(),
        convolved.relu(),
        x.attention(&weight, &weight, None).tanh() + &x,
    ] {
        let plan = Plan::of(&y).unwrap();
        assert!(plan.steps() == 1 && plan.peak_bytes() == y.ty().unwrap().bytes(), "{plan}");
    }
}

#[test]
fn convolutions_and_pools_are_right_with_their_gradients() {
    let window =
        Window::new().with_stride([2, 1]).with_dilation([1, 2]).with_padding([(2, 1), (0, 3)]);
    for (filters, channels, groups) in [(70, 12, 1), (18, 6, 2), (24, 1, 12)] {
        let x = [draw(&[3, 12, 23, 21], 0), draw(&[filters, channels, 3, 2], 1)];
        assert_same(
            with_gradients(|x| x[0].conv2d(&x[1], window, groups)),
            &x,
            1e-5,
            &format!("{groups} groups"),
        );
    }
    let window = Window::new().with_stride([2, 2]).with_padding([1, 1]);
    let pools =
        with_gradients(|x| x[0].max_pool2d([3, 3], window) + x[0].avg_pool2d([3, 3], window));
    assert_same(pools, &[(draw(&[2, 3, 19, 16], 0) * 2).round()], 1e-6, "pools");
}

#[test]
fn attention_is_right_in_each_form() {
    // Its own shader, few queries, wide heads, and scores that are too many to store.
    for [queries, keys, depth, width] in
        [[70, 41, 6, 9], [2, 50, 8, 4], [20, 20, 130, 3], [600, 500, 3, 4]]
    {
        let mask = draw(&[2, 1, queries, keys], 3).gt(-0.5)
            & Tensor::from_fn([queries, 1], |row| row != 1);
        let x = [
            draw(&[2, 2, queries, depth], 0),
            draw(&[2, 1, keys, depth], 1),
            draw(&[2, 2, keys, width], 2),
            mask,
        ];
        let f = with_gradients(|x| {
            Attention::new().with_mask(&x[3]).causal_after(7).apply(&x[0], &x[1], &x[2])
        });
        assert_same(f, &x, 1e-5, &format!("{queries} queries"));
    }
}

#[test]
fn attention_and_its_gradient_take_linear_memory() {
    let (gpu, x) =
        (Gpu::open().unwrap(), Vec::from_iter((0..3).map(|seed| draw(&[2500, 8], seed))));
    assert_same_on(
        &gpu,
        with_gradients(|x| Attention::new().causal().apply(&x[0], &x[1], &x[2])),
        &x,
        1e-5,
        "attention",
    );
    assert!(gpu.usage().peak_bytes < 2500 * 2500, "{:?}", gpu.usage());
}

#[test]
fn sorting_is_stable_within_and_across_blocks() {
    for (shape, k) in
        [([700, 3], 3), ([3, 511], 9), ([2, 513], 513), ([1, 5000], 5000), ([300, 70], 5)]
    {
        let x = (draw(&shape, 0) * 9).round();
        let f = |x: &[Tensor]| {
            [Order::Ascending, Order::Descending].map(|order| x[0].argtopk(k, 1, order)).into()
        };
        assert_same(f, &[x.eq(3).select(f32::NAN, &x)], 0.0, &format!("{shape:?}"));
    }
}

#[test]
fn scatters_are_right_and_accurate_however_many_indices_are_equal() {
    for (count, size) in [(32, 5), (33, 100), (3000, 7), (70_000, 1)] {
        let indices = Tensor::integers([count], 0..size as i64, &mut Rng::new(0));
        let x = [draw(&[size, 2], 0), indices.unsqueeze(1), draw(&[count, 2], 1) + 9];
        let f = |x: &[Tensor]| {
            vec![
                x[0].scatter_add(&x[1], &x[2], 0),
                x[0].scatter_max(&x[1], &x[2], 0),
                x[0].scatter(&x[1], &x[2], 0),
            ]
        };
        assert_same_on(
            if size == 7 { &PORTABLE } else { &GPU },
            f,
            &x,
            1e-6,
            &format!("{count} indices"),
        );
    }
}

#[test]
fn running_sums_are_accurate_along_any_axis() {
    for shape in [[32, 33], [1, 1_000_000], [1100, 3]] {
        assert_same(
            |x| vec![x[0].cumsum(0), x[0].flip(1).cumsum(1)],
            &[draw(&shape, 0) + 5],
            1e-6,
            &format!("{shape:?}"),
        );
    }
}

#[test]
fn a_seed_gives_the_same_numbers_as_on_the_cpu() {
    let all = |device: &keepdim::Device<keepdim::Dyn>, rng: &mut Rng| {
        let normal = device.normal([30, 50], F32, rng);
        let dropped = Dropout::new(0.3).forward(&device.ones([999], F32), Some(rng));
        [
            normal,
            device.uniform([1001], -0.3..7.1, F32, rng),
            dropped,
            device.integers([9], 0..5, rng),
        ]
    };
    let (mut there, mut here) = (Rng::new(u64::MAX - 5), Rng::new(u64::MAX - 5));
    let (found, expected) = (all(&PORTABLE, &mut there), all(&Default::default(), &mut here));
    assert_near(&found[..1], &expected[..1], 1e-6, "normal");
    assert!(
        found.iter().zip(&expected).skip(1).all(|(a, b)| values(&a.to_cpu()) == values(b))
            && there == here
    );
}
