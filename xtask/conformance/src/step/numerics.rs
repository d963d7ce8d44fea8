//! The steps for linear algebra, Fourier transforms, updates, resizing and layers.

use super::{Family, pair, sizes, slice};
use crate::field::Field;
use crate::outcome::{Checked, Stop};
use keepdim_autodiff::nn::{GruCell, Init, LstmCell};
use keepdim_autodiff::shape::MAX_RANK;
use keepdim_autodiff::{
    Array, Attention, Backend, CrossEntropy, Edges, Interpolation, Side, Triangle, scan,
};

pub(super) fn families<B: Backend>() -> [Family<B>; 6] {
    [linear_algebra, transforms, updates, resizing, layers, recurrent]
}

type Found<B> = Checked<Option<Array<B>>>;

/// The signs of a factorisation are free, so some of these give what does not depend on them.
fn linear_algebra<B: Backend>(op: &str, step: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    Ok(Some(match (op, arguments) {
        ("diagonal", [a]) => a.diagonal(step.get("offset")?.integer()?),
        ("cholesky", [a]) => a.cholesky(),
        ("inv", [a]) => a.inv(),
        ("det", [a]) => a.det(),
        ("logabsdet", [a]) => a.logabsdet(),
        ("det_sign", [a]) => a.slogdet().0,
        ("qr_q", [a]) => a.qr().0,
        ("qr_r", [a]) => a.qr().1,
        ("eigvalsh", [a]) => a.eigvalsh(),
        ("eigvecsh_squared", [a]) => a.eigh().1.square(),
        ("svdvals", [a]) => a.svdvals(),
        ("polar", [a]) => {
            let (u, _, vt) = a.svd();
            u.matmul(&vt)
        }
        ("solve", [a, b]) => a.solve(b),
        ("lstsq", [a, b]) => a.lstsq(b),
        ("cholesky_solve", [lower, b]) => lower.cholesky_solve(b),
        ("solve_triangular", [a, b]) => a.solve_triangular(
            b,
            if step.get("lower")?.flag()? { Triangle::Lower } else { Triangle::Upper },
        ),
        _ => return Ok(None),
    }))
}

fn transforms<B: Backend>(op: &str, step: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    Ok(Some(match (op, arguments) {
        ("fft", [x]) if step.get("inverse")?.flag()? => x.ifft(),
        ("fft", [x]) => x.fft(),
        ("rfft", [x]) => x.rfft(),
        ("irfft", [x]) => x.irfft(step.get("n")?.size()?),
        ("stft", [x, window]) => x.stft(window, step.get("hop")?.size()?),
        _ => return Ok(None),
    }))
}

fn updates<B: Backend>(op: &str, step: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    let axis = || step.get("axis")?.integer();
    Ok(Some(match (op, arguments) {
        ("set_slice", [x, values]) => {
            let mut x = x.clone();
            x.set_slice(
                slice(["start", "stop", "step"].map(|key| step.find(key)))?,
                axis()?,
                values,
            );
            x
        }
        ("set", [x, values]) => {
            let mut x = x.clone();
            x.set(step.get("items")?.list::<_, 16>(super::index)?.as_slice(), values);
            x
        }
        ("scatter", [x, indices, values]) => x.scatter(indices, values, axis()?),
        ("scatter_max", [x, indices, values]) => x.scatter_max(indices, values, axis()?),
        ("cumprod", [x]) => x.cumprod(axis()?),
        ("unbind", [x]) => x
            .unbind(axis()?)
            .nth(step.get("part")?.size()?)
            .ok_or_else(|| Stop::malformed("a piece"))?,
        ("searchsorted", [sorted, values]) => sorted.searchsorted(
            values,
            if step.get("right")?.flag()? { Side::Right } else { Side::Left },
        ),
        _ => return Ok(None),
    }))
}

fn resizing<B: Backend>(op: &str, step: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    let [x] = arguments else { return Ok(None) };
    let mode = || step.get("mode")?.text();
    Ok(Some(match op {
        "adaptive_avg_pool2d" => x.adaptive_avg_pool::<2>(sizes(step, "size")?),
        "adaptive_max_pool2d" => x.adaptive_max_pool::<2>(sizes(step, "size")?),
        "interpolate" => {
            let mode = match mode()?.as_str() {
                "nearest" => Interpolation::Nearest,
                "bilinear" if step.get("align_corners")?.flag()? => {
                    Interpolation::LinearAlignCorners
                }
                "bilinear" => Interpolation::Linear,
                _ => return Err(Stop::malformed("a known mode")),
            };
            x.interpolate::<2>(sizes(step, "size")?, mode)
        }
        "pad_edges" => {
            let edges = match mode()?.as_str() {
                "reflect" => Edges::Reflect,
                "replicate" => Edges::Replicate,
                "circular" => Edges::Circular,
                _ => return Err(Stop::malformed("a known mode")),
            };
            let (mut pads, rank) =
                ([(0, 0); MAX_RANK], x.shape().map_or(2, |shape| shape.rank().max(2)));
            [pads[rank - 2], pads[rank - 1]] = step.get("pads")?.array(pair)?;
            x.pad_edges(&pads[..rank], edges)
        }
        _ => return Ok(None),
    }))
}

fn layers<B: Backend>(op: &str, step: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    Ok(Some(match (op, arguments) {
        ("group_norm", [x, weight, bias]) => {
            x.group_norm(step.get("groups")?.size()?, weight, Some(bias), step.get("eps")?.float()?)
        }
        ("attention", [query, key, value, mask @ ..]) => {
            let options = mask.iter().fold(Attention::new().grouped(), Attention::with_mask);
            if step.get("causal")?.flag()? { options.causal() } else { options }
                .apply(query, key, value)
        }
        ("cross_entropy_with" | "cross_entropy_each", [logits, targets, weights]) => {
            let mut loss = CrossEntropy::new()
                .with_weights(weights)
                .with_smoothing(step.get("smoothing")?.float()?);
            if let Some(class) = step.find("ignore") {
                loss = loss.ignoring(class.integer()? as i64);
            }
            if op == "cross_entropy_each" {
                loss.each(logits, targets)
            } else {
                loss.mean(logits, targets)
            }
        }
        _ => return Ok(None),
    }))
}

fn recurrent<B: Backend>(op: &str, _: Field<'_>, arguments: &[Array<B>]) -> Found<B> {
    macro_rules! run {
        ($cell:ident, $x:ident, $weights:ident) => {{
            let mut cell = $cell::new(0, 0, &mut Init::blank($x.device()));
            let [weight_ih, weight_hh, bias_ih, bias_hh] =
                $weights.first_chunk().ok_or_else(|| Stop::malformed("four weights"))?.clone();
            (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh) =
                (weight_ih, weight_hh, Some(bias_ih), Some(bias_hh));
            cell.forward_sequence($x, None).0
        }};
    }
    Ok(Some(match (op, arguments) {
        ("lstm", [x, weights @ ..]) => run!(LstmCell, x, weights),
        ("gru", [x, weights @ ..]) => run!(GruCell, x, weights),
        // A loop in a loop, with a captured array, and two carries that change places.
        ("nested_scan", [xs, first, gain]) => {
            let inner = |level: &Array<B>, x: &Array<B>| ((level * gain + x).tanh(), level.clone());
            let outer = |(a, b): &(Array<B>, Array<B>), rows: &Array<B>| {
                let (last, earlier) = scan(inner, a, rows);
                ((b.clone(), last), earlier)
            };
            let ((a, b), levels) = scan(outer, &(first.clone(), -first), xs);
            levels + a * b
        }
        _ => return Ok(None),
    }))
}
