//! Random networks, with the branches, borders and odd sizes that make strips of rows hard to get right.

use keepdim::prelude::*;

/// The input of the network with this `seed`: images that are channels-last, or else a sound.
pub fn input(seed: u64, samples: usize) -> Tensor {
    let rng = &mut Rng::new(!seed);
    let (batch, height, width) = (1 + rng.below(8) / 7 * 2, 9 + rng.below(20), 3 + rng.below(9));
    match seed % 7 {
        0 => Tensor::normal([samples, 1, 200 + rng.below(200)], F32, rng),
        1 => Tensor::normal([samples, 1, 1, 2 * height, width], F32, rng),
        _ => Tensor::normal([samples, batch, height, width, 1 + rng.below(4)], F32, rng),
    }
}

/// The outputs of the network with this `seed`.
pub fn forward(seed: u64, x: &Tensor) -> keepdim::Result<Vec<Tensor>> {
    let rng = &mut Rng::new(seed);
    let mut values = vec![if x.shape()?.rank() == 2 { features(x, rng) } else { x.clone() }];
    for _ in 0..3 + rng.below(8) {
        let (last, other) = (&values[values.len() - 1], &values[rng.below(values.len())]);
        // A step that does not fit the sizes is left out.
        let next = step(last, other, rng)?;
        values.extend(next.shape().is_ok_and(|it| (2..4000).contains(&it.count())).then_some(next));
    }
    let early = (rng.below(4) == 0).then(|| values[rng.below(values.len())].tanh());
    Ok(values.pop().into_iter().chain(early).collect())
}

/// The logarithms of some bands of a spectrogram, as an image.
fn features(sound: &Tensor, rng: &mut Rng) -> Tensor {
    let (length, bands) = (16 << rng.below(2), 3 + rng.below(6));
    let frames = sound.frames(length, 5 + rng.below(20)) * Tensor::normal([length], F32, rng);
    let filters = Tensor::normal([length / 2 + 1, bands], F32, rng).abs();
    let power = match rng.below(2) {
        0 => frames.rfft().square().sum(-1),
        // PyTorch puts the frequencies before the frames.
        _ => frames.rfft().permute([0, 2, 1, 3]).square().sum(-1).permute([0, 2, 1]),
    };
    (power.matmul(&filters) + 0.1).log().unsqueeze(-1)
}

/// A random function of `x`, and perhaps of an `other` array that came before it.
fn step(x: &Tensor, other: &Tensor, rng: &mut Rng) -> keepdim::Result<Tensor> {
    let shape = x.shape()?;
    let (channels, axis) = (shape[3], 1 + rng.below(3));
    let taps = [1, 2].map(|axis| 1 + rng.below(shape[axis].min(4)));
    let strides = [1, 2].map(|_| [1, 1, 1, 2, 3][rng.below(5)]);
    let same = Window::new().with_padding([Padding::Same; 2]);
    let window = if rng.below(3) == 0 { Window::new() } else { same }.with_stride(strides);
    let planar =
        |f: &mut dyn FnMut(Tensor) -> Tensor| f(x.permute([0, 3, 1, 2])).permute([0, 2, 3, 1]);
    let convolve = |filters: usize, groups: usize, window, rng: &mut Rng| {
        let weight = Tensor::normal([filters, channels / groups, taps[0], taps[1]], F32, rng) / 3;
        planar(&mut |x| x.conv2d(&weight, window, groups)) + Tensor::normal([filters], F32, rng)
    };
    let mut pads = [(0, 0); 4];
    pads[axis] = (rng.below(4), rng.below(3));
    Ok(match rng.below(17) {
        0..3 => convolve(1 + rng.below(12), 1, window, rng).relu(),
        3 => convolve(channels * (1 + rng.below(2)), channels, window, rng),
        4 => convolve(1 + rng.below(6), 1, same.with_dilation([2, 1]), rng),
        5 => x + convolve(channels, 1, same, rng).relu(),
        6 => planar(&mut |x| x.max_pool2d(taps, window)),
        7 => planar(&mut |x| x.avg_pool2d(taps, window)),
        8 => x.pad(&pads, rng.below(2) as f64),
        9 => x.slice(keepdim::prelude::step(rng.below(3).., 1 + rng.below(2)), axis),
        10 => Tensor::concat(&[x, &other.tanh()], axis),
        11 => x * other.sigmoid(),
        12 => x.matmul(&Tensor::normal([channels, 1 + rng.below(9)], F32, rng)).softmax(-1),
        13 => x * x.mean(keep([1, 2])).sigmoid(),
        14 => Tensor::stack(&[x, x], 2).reshape([shape[0], 2 * shape[1], shape[2], channels]),
        15 => x + other.slice(..1, 1).slice(..1, 2).slice(..1, 3),
        _ => x - x.flip(axis).max(keep(-1)),
    })
}
