//! Softmax, and normalisation.

use super::movement::as_matrix;
use super::prelude::*;
use super::window::per_channel;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Softmax", 1, 1..=1, |site| along_axis(site, |x, axis| Ok(x.softmax(axis)))),
    entry("LogSoftmax", 1, 1..=1, |site| along_axis(site, |x, axis| Ok(x.log_softmax(axis)))),
    entry("Hardmax", 1, 1..=1, |site| along_axis(site, hardmax)),
    entry("BatchNormalization", 9, 5..=5, batch),
    entry("InstanceNormalization", 6, 3..=3, instance),
    entry("GroupNormalization", 18, 3..=3, group),
    // ONNX Runtime's optimiser writes it in older opsets too.
    entry("LayerNormalization", 1, 2..=3, layer),
    entry("RMSNormalization", 23, 2..=2, root_mean_square),
    entry("LpNormalization", 1, 1..=1, unit_norm),
    entry("MeanVarianceNormalization", 9, 1..=1, mean_variance),
    entry("LRN", 1, 1..=1, local_response),
];

/// Before opset 13, these work on all the axes from `axis` on.
fn along_axis(site: &mut Site<'_>, f: fn(&Tensor, usize) -> Result<Tensor>) -> Lowered {
    let flattens = site.opset < 13;
    let axis = site.axis(if flattens { 1 } else { -1 });
    site.normalizes_along(axis);
    one(move |x| {
        let shape = x[0].shape()?;
        if flattens {
            Ok(f(&as_matrix(&x[0], axis)?, 1)?.reshape(shape))
        } else {
            f(&x[0], shape.axis(axis)?)
        }
    })
}

fn hardmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let shape = x.shape()?;
    Ok(if shape[axis] == 0 {
        x.clone()
    } else {
        x.argmax(keep(axis)).eq(positions(&shape, axis)).cast(x.dtype()?)
    })
}

fn epsilon(site: &mut Site<'_>) -> f64 {
    site.float("epsilon").unwrap_or(1e-5)
}

/// `x` in the `precision` that an attribute asks for, unless its own is higher.
pub(super) fn at_least(x: &Tensor, precision: Option<DType>) -> Tensor {
    if precision == Some(F64) { x.cast(F64) } else { x.clone() }
}

/// The axes of `x` from `first` on.
fn trailing(x: &Tensor, first: i64) -> Result<Axes> {
    let shape = x.shape()?;
    Ok(keep(&Vec::from_iter(shape.axis(first)?..shape.rank())[..]))
}

fn affine(y: &Tensor, scale: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let dtype = y.dtype()?;
    Ok(y * per_channel(&scale.cast(dtype), y)? + per_channel(&bias.cast(dtype), y)?)
}

fn batch(site: &mut Site<'_>) -> Lowered {
    let (epsilon, momentum) = (epsilon(site), site.float("momentum").unwrap_or(0.9));
    let is_training = site.flag("training_mode", false);
    if !is_training && (1..site.outputs()).any(|output| site.wants(output)) {
        site.refuse("the outputs of training, before opset 14");
    }
    site.fix(3..5);
    several(if is_training { 3 } else { 5 }, move |x| {
        let dtype = x[0].dtype()?;
        let normalized = |mean: &Tensor, variance: &Tensor| {
            let scale = x[1].cast(dtype) * (variance.cast(dtype) + epsilon).rsqrt();
            affine(&(&x[0] - per_channel(&mean.cast(dtype), &x[0])?), &scale, &x[2])
        };
        if !is_training {
            return Ok(vec![normalized(&x[3], &x[4])?]);
        }
        let others = Vec::from_iter((0..rank(&x[0])?).filter(|&axis| axis != 1));
        let (mean, variance) = (x[0].mean(&others[..]), x[0].var(&others[..], 0));
        let blend = |old: &Tensor, new: &Tensor| {
            old.dtype().map(|it| old * momentum + new.cast(it) * (1.0 - momentum))
        };
        Ok(vec![normalized(&mean, &variance)?, blend(&x[3], &mean)?, blend(&x[4], &variance)?])
    })
}

fn instance(site: &mut Site<'_>) -> Lowered {
    let epsilon = epsilon(site);
    one(move |x| affine(&x[0].standardize(trailing(&x[0], 2)?, epsilon), &x[1], &x[2]))
}

fn group(site: &mut Site<'_>) -> Lowered {
    let (groups, epsilon) = (site.required("num_groups", Site::count).unwrap_or(1), epsilon(site));
    let (precision, scales_groups) = (site.dtype("stash_type"), site.opset < 21);
    one(move |x| {
        let shape = x[0].shape()?;
        ensure(shape.size(1)? % groups == 0, "its channels do not divide among its groups")?;
        let grouped =
            x[0].reshape([shape[0], groups, shape[1..].iter().product::<usize>() / groups]);
        let y = at_least(&grouped, precision).standardize(2, epsilon).cast(x[0].dtype()?);
        if scales_groups {
            Ok(affine(&y, &x[1], &x[2])?.reshape(shape))
        } else {
            affine(&y.reshape(shape), &x[1], &x[2])
        }
    })
}

fn layer(site: &mut Site<'_>) -> Lowered {
    let (first, epsilon, precision) = (site.axis(-1), epsilon(site), site.dtype("stash_type"));
    let wants_statistics = site.wants(1) || site.wants(2);
    several(3, move |x| {
        let (input, axes) = (at_least(&x[0], precision), trailing(&x[0], first)?);
        let scaled = input.standardize(axes, epsilon).cast(x[0].dtype()?) * &x[1];
        let mut results = vec![x.get(2).into_iter().fold(scaled, |y, bias| y + bias)];
        if wants_statistics {
            let statistics = [input.mean(axes), (input.var(axes, 0) + epsilon).rsqrt()];
            results.extend(statistics.map(|it| it.cast(precision.unwrap_or(F32))));
        }
        Ok(results)
    })
}

fn root_mean_square(site: &mut Site<'_>) -> Lowered {
    let (first, epsilon, precision) = (site.axis(-1), epsilon(site), site.dtype("stash_type"));
    one(move |x| {
        let input = at_least(&x[0], precision);
        let scale = (input.square().mean(trailing(&input, first)?) + epsilon).rsqrt();
        Ok((input * scale).cast(x[1].dtype()?) * &x[1])
    })
}

fn unit_norm(site: &mut Site<'_>) -> Lowered {
    let (axis, p) = (site.axis(-1), site.count("p").unwrap_or(2) as f64);
    map(move |x| {
        let norm = x.norm(keep(axis), p);
        x / norm.eq(0).select(1, &norm)
    })
}

fn mean_variance(site: &mut Site<'_>) -> Lowered {
    let (listed, epsilon) =
        (site.ints("axes").unwrap_or(vec![0, 2, 3]), site.float("epsilon").unwrap_or(1e-9));
    let axes = if listed.is_empty() { keep(..) } else { keep(&listed[..]) };
    map(move |x| (x - x.mean(axes)) / (x.std(axes, 0) + epsilon))
}

fn local_response(site: &mut Site<'_>) -> Lowered {
    let [alpha, beta, bias] =
        [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)].map(|it| site.float(it.0).unwrap_or(it.1));
    let taps = site.required("size", Site::count).unwrap_or(1);
    one(move |x| {
        let shape = x[0].shape()?;
        let squares =
            x[0].square().reshape([shape.size(0)?, 1, shape.size(1)?, shape[2..].iter().product()]);
        // Taps beyond this many could only ever read padding.
        let [before, after] = [(taps - 1) / 2, taps / 2].map(|side| side.min(shape[1]));
        let window = keepdim_shape::Window::new().with_padding([(before, after), (0, 0)]);
        let sums =
            squares.conv2d(&Tensor::ones([1, 1, before + 1 + after, 1], x[0].dtype()?), window, 1);
        Ok(&x[0] * (sums.reshape(shape) * (alpha / taps as f64) + bias).pow(-beta))
    })
}
