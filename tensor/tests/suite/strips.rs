//! What export plans under a bound on RAM. `cargo xtask conformance --mode strips` runs such modules.

use keepdim::export::{Export, Options};
use keepdim::prelude::*;
use std::time::{Duration, Instant};

/// `count` convolutions of 3 by 3 on channels-last images with 8 channels, each added to its input.
fn residuals(x: &Tensor, count: usize) -> keepdim::Result<Tensor> {
    let (rng, same) = (&mut Rng::new(0), Window::new().with_padding([1, 1]));
    let block = |x: Tensor, _| {
        let weight = Tensor::normal([8, 8, 3, 3], F32, rng);
        x.permute([0, 3, 1, 2]).conv2d(&weight, same, 1).permute([0, 2, 3, 1]).relu() + x
    };
    Ok((0..count).fold(x.clone(), block))
}

fn within(bytes: usize, f: impl FnOnce(&Tensor) -> keepdim::Result<Tensor>, x: &Tensor) -> Export {
    Options::new().with_max_ram(bytes).export(f, x).unwrap()
}

fn least(f: impl FnOnce(&Tensor) -> keepdim::Result<Tensor>, x: &Tensor) -> usize {
    Options::new().with_max_ram(0).export(f, x).unwrap_err().least_ram().unwrap()
}

#[test]
fn a_layer_writes_over_its_input() {
    let (x, row) = (Tensor::zeros([1, 40, 10, 8], F32), 10 * 8 * 4);
    let f = |x: &Tensor| residuals(x, 3);
    assert_eq!(within(usize::MAX, f, &x).arena_bytes(), 2 * 40 * row);
    // The image, the row above the one that is being written, and that one before it is added.
    let least = least(f, &x);
    assert!((41 * row..=43 * row).contains(&least), "{least}");
    assert_eq!(within(least, f, &x).arena_bytes(), least);
    let refused = Options::new().with_max_ram(least - 1).export(f, &x).unwrap_err().to_string();
    assert!(refused.contains(&format!("the least arena is {least} bytes")), "{refused}");
}

#[test]
fn the_frames_of_a_spectrogram_never_exist_whole() {
    let (x, rng) = (Tensor::zeros([8000], F32), &mut Rng::new(0));
    let (window, bank) = (Tensor::normal([256], F32, rng), Tensor::normal([129, 32], F32, rng));
    let f =
        |x: &Tensor| Ok((x.frames(256, 160) * &window).rfft().square().sum(-1).matmul(&bank).log());
    // The samples, one frame and its transform.
    assert!(least(f, &x) <= 4 * (8000 + 256 + 258) + 256);
    // Likewise with the frequencies before the frames, as PyTorch has them.
    let power = |x: &Tensor| x.frames(256, 160).rfft().permute([1, 0, 2]).square().sum(-1);
    assert!(
        least(|x| Ok(power(x).permute([1, 0]).matmul(&bank)), &x) <= 4 * (8000 + 256 + 258) + 256
    );
}

#[test]
fn the_code_does_not_grow_with_the_number_of_strips() {
    let lines = |height: usize| {
        let (x, f) = (Tensor::zeros([1, height, 10, 8], F32), |x: &Tensor| residuals(x, 1));
        within(least(f, &x), f, &x).source().lines().count()
    };
    assert!(lines(20).abs_diff(lines(20_000)) <= 4);
}

#[test]
fn a_thousand_layers_are_planned_in_seconds() {
    let (x, start) = (Tensor::zeros([1, 48, 48, 8], F32), Instant::now());
    let bound = 48 * 48 * 8 * 4 * 5 / 4;
    assert!(within(bound, |x| residuals(x, 500), &x).arena_bytes() <= bound);
    assert!(start.elapsed() < Duration::from_secs(60));
}

#[test]
fn a_slice_does_not_hold_its_array_through_the_peak() {
    let f = |x: &Tensor| {
        let (corner, total) = (x.slice(..10, 0), x.sum(..));
        let large = total.broadcast_to([4000]).cumsum(0);
        Ok(corner * large.cumsum(0).sum(..))
    };
    // The two sums, and the corner in place of all of `x`.
    let arena = Export::new(f, &Tensor::zeros([4000], F32)).unwrap().arena_bytes();
    assert_eq!(arena, 4 * (2 * 4000 + 10));
}
