//! Fourier transforms, and the tables of an audio front end. A last axis of 1 is real, and one of 2 is complex.

use super::movement::pad_or_crop;
use super::prelude::*;
use std::f64::consts::TAU;

pub(super) const ENTRIES: &[Entry] = &[
    entry("DFT", 17, 1..=3, dft),
    entry("STFT", 17, 2..=4, stft),
    entry("HannWindow", 17, 1..=1, |site| cosine_window(site, [0.5, 0.5, 0.0])),
    entry("BlackmanWindow", 17, 1..=1, |site| cosine_window(site, [0.42, 0.5, 0.08])),
    entry("HammingWindow", 17, 1..=1, |site| {
        let [alpha, beta] = if site.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        let terms = [site.float("alpha").unwrap_or(alpha), site.float("beta").unwrap_or(beta), 0.0];
        cosine_window(site, terms)
    }),
    entry("MelWeightMatrix", 17, 5..=5, mel_weights),
];

/// `x`, which is `[..., points, 1 or 2]`, cut or padded to `[..., points, parts]`.
fn fitted(x: &Tensor, points: usize, parts: usize) -> Result<Tensor> {
    let shape = x.shape()?;
    ensure(matches!(shape.size(-1)?, 1 | 2), "the last axis of a signal must have size 1 or 2")?;
    let mut amounts = vec![[0; 2]; shape.axis(-2)?];
    amounts.extend([
        [0, points as i64 - shape.size(-2)? as i64],
        [0, parts as i64 - shape.size(-1)? as i64],
    ]);
    pad_or_crop(x, &amounts, 0.into())
}

fn forward(x: &Tensor, points: usize, is_one_sided: bool) -> Result<Tensor> {
    Ok(match x.shape()?.size(-1)? {
        1 if is_one_sided => fitted(x, points, 1)?.squeeze(-1).rfft(),
        _ => fitted(x, points, 2)?
            .fft()
            .slice(..if is_one_sided { points / 2 + 1 } else { points }, -2),
    })
}

fn dft(site: &mut Site<'_>) -> Lowered {
    let default = site.axis(if site.opset < 20 { 1 } else { -2 });
    let (is_inverse, is_one_sided) = (site.flag("inverse", false), site.flag("onesided", false));
    one(move |x| {
        let shape = x[0].shape()?;
        let axis = shape.axis(x.optional(2, Inputs::int)?.unwrap_or(default))?;
        ensure(
            axis + 1 < shape.rank(),
            "the last axis holds the parts of each number, and cannot be transformed",
        )?;
        let whole = if is_inverse && is_one_sided {
            2 * shape[axis].saturating_sub(1)
        } else {
            shape[axis]
        };
        let (points, signal) =
            (x.optional(1, Inputs::int)?.map_or(Ok(whole), size)?, x[0].transpose(axis, -2));
        let y = match (is_inverse, is_one_sided) {
            (false, _) => forward(&signal, points, is_one_sided)?,
            (true, false) => fitted(&signal, points, 2)?.ifft(),
            (true, true) => fitted(&signal, points / 2 + 1, 2)?.irfft(points).unsqueeze(-1),
        };
        Ok(y.transpose(axis, -2))
    })
}

fn stft(site: &mut Site<'_>) -> Lowered {
    site.fix([2]);
    let is_one_sided = site.flag("onesided", true);
    one(move |x| {
        // PyTorch leaves out the last axis of a real signal.
        let signal = if rank(&x[0])? == 2 { x[0].unsqueeze(2) } else { x[0].clone() };
        let whole = x.get(2).map_or(Ok(sizes_of::<3>(&signal)?[1]), |window| {
            sizes_of(window).map(|[length]| length)
        })?;
        let (length, hop) =
            (x.optional(3, Inputs::int)?.map_or(Ok(whole), size)?, size(x.int(1)?)?);
        let frames = signal.transpose(1, 2).frames(length, hop);
        let weighted =
            x.get(2).into_iter().fold(frames, |frames, window| frames * window.reshape([length]));
        forward(&weighted.permute([0, 2, 3, 1]), length, is_one_sided)
    })
}

fn cosine_window(site: &mut Site<'_>, [a, b, c]: [f64; 3]) -> Lowered {
    let (dtype, is_periodic) =
        (site.dtype("output_datatype").unwrap_or(F32), site.flag("periodic", true));
    one(move |x| {
        let length = size(x.int(0)?)?;
        let step = TAU / if is_periodic { length } else { length.max(2) - 1 } as f64;
        let value = |k: usize| a - b * (step * k as f64).cos() + c * (2.0 * step * k as f64).cos();
        Ok(Tensor::from_fn([length], value).cast(dtype))
    })
}

/// ONNX's own bank, whose triangles have their corners on whole bins. It is not that of `MelBank`.
fn mel_weights(site: &mut Site<'_>) -> Lowered {
    site.fix(3..5);
    let dtype = site.dtype("output_datatype").unwrap_or(F32);
    one(move |x| {
        let (bands, length, rate) = (size(x.int(0)?)?, size(x.int(1)?)?, x.float(2)?);
        let [low, high] = [x.float(3)?, x.float(4)?].map(|hertz| (hertz / 700.0).ln_1p());
        let corner = |k: usize| {
            let hertz = 700.0 * (low + (high - low) * k as f64 / (bands + 2) as f64).exp_m1();
            ((length + 1) as f64 * hertz / rate).floor()
        };
        let weight = |k: usize| {
            let (bin, [first, peak, last]) =
                ((k / bands) as f64, [0, 1, 2].map(|offset| corner(k % bands + offset)));
            let slope = if bin < peak {
                (bin - first) / (peak - first)
            } else {
                (last - bin) / (last - peak)
            };
            if bin == peak { 1.0 } else { slope.max(0.0) }
        };
        Ok(Tensor::from_fn([length / 2 + 1, bands], weight).cast(dtype))
    })
}
