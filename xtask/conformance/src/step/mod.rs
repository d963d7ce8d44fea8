//! One step of a case, as a call of the public API.
//!
//! Each family is a function of its own, which keeps any one frame small on a board's stack.

mod numerics;

use crate::field::Field;
use crate::outcome::{Checked, Stop};
use crate::{arrays, functions};
use core::panic::Location;
use keepdim_autodiff::shape::{Axes, Index, Padding, Slice, Window, keep};
use keepdim_autodiff::{Array, Backend, Blocks, Channels, Device, Metric, Order, ScalarFn};

/// Whether `location` is one of the calls in this module.
pub(crate) fn is_own(location: &Location<'_>) -> bool {
    location.file().starts_with(file!().trim_end_matches("mod.rs"))
}

type Family<B> = fn(&str, Field<'_>, &[Array<B>]) -> Checked<Option<Array<B>>>;

pub(crate) fn apply<B: Backend>(
    device: &Device<B>,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Array<B>> {
    let op = step.get("op")?.text()?;
    match op.as_str() {
        "concat" => return Ok(device.concat(arguments, step.get("axis")?.integer()?)),
        "stack" => return Ok(device.stack(arguments, step.get("axis")?.integer()?)),
        "einsum" => return Ok(device.einsum(&step.get("spec")?.text()?, arguments)),
        _ => {}
    }
    let families: [Family<B>; 8] =
        [unary, binary, maps, reductions, along_axis, views, products, windows];
    for family in families.into_iter().chain(numerics::families()) {
        if let Some(result) = family(&op, step, arguments)? {
            return Ok(result);
        }
    }
    Err(Stop::malformed("a known op and arity"))
}

fn unary<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let [x] = arguments else { return Ok(None) };
    macro_rules! by_name {
        ($($method:ident)*) => {
            match op {
                $(stringify!($method) => return Ok(Some(x.$method())),)*
                _ => {}
            }
        };
    }
    by_name! {
        abs sign sqrt rsqrt square reciprocal exp expm1 log log1p sin cos tanh erf sigmoid relu silu
        softplus floor ceil round gelu gelu_tanh logical_not isnan isfinite detach
        tan asin acos atan sinh cosh log2 log10 lgamma digamma
    }
    let bound = |key| step.find(key).map(Field::scalar).transpose();
    Ok(Some(match op {
        "neg" => -x,
        "leaky_relu" => x.leaky_relu(step.get("slope")?.float()?),
        "elu" => x.elu(step.get("alpha")?.float()?),
        "powi" => x.powi(step.get("n")?.float()? as i32),
        "cast" => x.cast(arrays::dtype::<B>(step.get("dtype")?)?),
        "clamp" => match (bound("min")?, bound("max")?) {
            (Some(low), Some(high)) => x.clamp(low, high),
            (Some(low), None) => x.clamp_min(low),
            (None, Some(high)) => x.clamp_max(high),
            (None, None) => x.clone(),
        },
        _ => return Ok(None),
    }))
}

fn binary<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    Ok(Some(match (op, arguments) {
        ("add", [a, b]) => a + b,
        ("sub", [a, b]) => a - b,
        ("mul", [a, b]) => a * b,
        ("div", [a, b]) => a / b,
        ("remainder", [a, b]) => a % b,
        ("logical_xor", [a, b]) => a ^ b,
        ("pow", [a, b]) => a.pow(b),
        ("maximum", [a, b]) => a.maximum(b),
        ("minimum", [a, b]) => a.minimum(b),
        ("atan2", [a, b]) => a.atan2(b),
        ("eq", [a, b]) => a.eq(b),
        ("ne", [a, b]) => a.ne(b),
        ("lt", [a, b]) => a.lt(b),
        ("le", [a, b]) => a.le(b),
        ("gt", [a, b]) => a.gt(b),
        ("ge", [a, b]) => a.ge(b),
        ("logical_and", [a, b]) => a.logical_and(b),
        ("logical_or", [a, b]) => a.logical_or(b),
        ("allclose", [a, b]) => {
            a.allclose(b, step.get("rtol")?.float()?, step.get("atol")?.float()?)
        }
        ("where", [condition, a, b]) => condition.select(a, b),
        _ => return Ok(None),
    }))
}

fn maps<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    if op != "map" {
        return Ok(None);
    }
    Ok(Some(match (step.get("fn")?.text()?.as_str(), arguments) {
        ("logistic", [x]) => x.map(functions::logistic()),
        ("root_or_square", [x]) => x.map(functions::root_or_square()),
        ("newton_sqrt", [x]) => x.map(functions::newton_sqrt()),
        ("huber", [a, b]) => functions::huber().apply([a, b]),
        ("cell", [c, f, i, g, flush, update]) => {
            functions::cell().apply([c, f, i, g, flush, update])
        }
        _ => return Ok(None),
    }))
}

fn reductions<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let axes = || -> Checked<Axes> {
        let axes = match (step.find("axes"), step.find("axis")) {
            (Some(axes), _) => axes.list::<_, 16>(Field::integer)?.as_slice().into(),
            (None, Some(axis)) => axis.integer()?.into(),
            (None, None) => Axes::from(..),
        };
        Ok(if step.get("keepdims")?.flag()? { keep(axes) } else { axes })
    };
    Ok(Some(match (op, arguments) {
        ("sum", [x]) => x.sum(axes()?),
        ("mean", [x]) => x.mean(axes()?),
        ("prod", [x]) => x.prod(axes()?),
        ("max", [x]) => x.max(axes()?),
        ("min", [x]) => x.min(axes()?),
        ("argmax", [x]) => x.argmax(axes()?),
        ("argmin", [x]) => x.argmin(axes()?),
        ("logsumexp", [x]) => x.logsumexp(axes()?),
        ("any", [x]) => x.any(axes()?),
        ("all", [x]) => x.all(axes()?),
        ("var", [x]) => x.var(axes()?, step.get("correction")?.size()?),
        ("std", [x]) => x.std(axes()?, step.get("correction")?.size()?),
        ("norm", [x]) => x.norm(axes()?, step.get("p")?.float()?),
        ("cdist", [a, b]) => a.cdist(b, step.get("p")?.float()?),
        ("distance", [a, b]) => a.distance(b, axes()?, metric(step.get("metric")?)?),
        ("layer_norm", [x, weight, bias]) => {
            x.layer_norm(weight, Some(bias), step.get("eps")?.float()?)
        }
        ("rms_norm", [x, weight]) => x.rms_norm(weight, step.get("eps")?.float()?),
        ("cross_entropy", [logits, classes]) => logits.cross_entropy(classes),
        _ => return Ok(None),
    }))
}

fn metric(name: Field<'_>) -> Checked<Metric> {
    Ok(match name.text()?.as_str() {
        "euclidean" => Metric::Euclidean,
        "squared_euclidean" => Metric::SquaredEuclidean,
        "manhattan" => Metric::Manhattan,
        "cosine" => Metric::Cosine,
        "cosine_similarity" => Metric::CosineSimilarity,
        "dot" => Metric::Dot,
        "hamming" => Metric::Hamming,
        "jaccard" => Metric::Jaccard,
        _ => return Err(Stop::malformed("a known metric")),
    })
}

fn along_axis<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let Some(axis) = step.find("axis").map(Field::integer).transpose()? else { return Ok(None) };
    let size = |key| step.get(key)?.size();
    let order = |key| {
        Ok::<_, Stop>(if step.get(key)?.flag()? { Order::Descending } else { Order::Ascending })
    };
    let piece = |pieces: &mut dyn Iterator<Item = Array<B>>| {
        pieces
            .take(size("part")?.saturating_add(1))
            .last()
            .ok_or_else(|| Stop::malformed("a piece"))
    };
    Ok(Some(match (op, arguments) {
        ("cumsum", [x]) => x.cumsum(axis),
        ("softmax", [x]) => x.softmax(axis),
        ("log_softmax", [x]) => x.log_softmax(axis),
        ("topk", [x]) => x.topk(size("k")?, axis, order("largest")?),
        ("argtopk", [x]) => x.argtopk(size("k")?, axis, order("largest")?),
        ("sort", [x]) => x.sort(axis, order("descending")?),
        ("argsort", [x]) => x.argsort(axis, order("descending")?),
        ("squeeze", [x]) => x.squeeze(axis),
        ("unsqueeze", [x]) => x.unsqueeze(axis),
        ("slice", [x]) => {
            x.slice(slice(["start", "stop", "step"].map(|key| step.find(key)))?, axis)
        }
        ("roll", [x]) => x.roll(step.get("shift")?.integer()?, axis),
        ("split", [x]) => {
            piece(&mut x.split(&step.get("sizes")?.list::<_, 16>(Field::size)?, axis))?
        }
        ("chunk", [x]) => piece(&mut x.chunk(size("parts")?, axis))?,
        ("take", [x, indices]) => x.take(indices, axis),
        ("gather", [x, indices]) => x.gather(indices, axis),
        ("scatter_add", [base, indices, values]) => base.scatter_add(indices, values, axis),
        _ => return Ok(None),
    }))
}

fn slice(parts: [Option<Field<'_>>; 3]) -> Checked<Slice> {
    let [start, stop, step] = parts.map(|part| part.map(Field::integer).transpose());
    Ok(Slice::new(start?, stop?, step?.unwrap_or(1)))
}

fn index(item: Field<'_>) -> Checked<Index> {
    if item.is_list() {
        return Ok(slice(item.array(|part| Ok(part.optional()))?)?.into());
    } else if item.is_text() {
        return Ok(if item.text()? == "new" { Index::NewAxis } else { Index::Ellipsis });
    }
    Ok(item.integer()?.into())
}

fn pair(field: Field<'_>) -> Checked<(usize, usize)> {
    Ok(field.array::<_, 2>(Field::size)?.into())
}

fn views<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let [x] = arguments else { return Ok(None) };
    let (list, integer) = (|key| step.get(key)?.integers(), |key| step.get(key)?.integer());
    let is = |key, value: &str| {
        step.find(key).is_some_and(|field| field.text().is_ok_and(|text| text == value))
    };
    let channels = if is("format", "nhwc") { Channels::Last } else { Channels::First };
    let blocks =
        if is("order", "channel_major") { Blocks::ChannelMajor } else { Blocks::BlockMajor };
    Ok(Some(match op {
        "reshape" => x.reshape(list("shape")?),
        "flatten" => x.flatten(integer("start")?, integer("end")?),
        "permute" => x.permute(list("axes")?),
        "transpose" => x.transpose(
            step.get("axes")?.item(0)?.integer()?,
            step.get("axes")?.item(1)?.integer()?,
        ),
        "flip" => x.flip(step.get("axes")?.list::<_, 16>(Field::integer)?.as_slice()),
        "broadcast_to" => x.broadcast_to(list("shape")?),
        "broadcast_in_dim" => x.broadcast_in_dim(list("shape")?, list("dims")?),
        "index" => x.index(step.get("items")?.list::<_, 16>(index)?.as_slice()),
        "pad" => x.pad(&step.get("pads")?.list::<_, 16>(pair)?, step.get("value")?.scalar()?),
        "tile" => x.tile(list("repeats")?),
        "tril" => x.tril(integer("diagonal")?),
        "triu" => x.triu(integer("diagonal")?),
        "one_hot" => {
            x.one_hot(step.get("classes")?.size()?, arrays::dtype::<B>(step.get("dtype")?)?)
        }
        "space_to_depth" => x.space_to_depth(step.get("block")?.size()?, channels, blocks),
        "depth_to_space" => x.depth_to_space(step.get("block")?.size()?, channels, blocks),
        _ => return Ok(None),
    }))
}

fn products<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let axes = |side| step.get("axes")?.item(side)?.integers();
    Ok(Some(match (op, arguments) {
        ("matmul", [a, b]) => a.matmul(b),
        ("tensordot", [a, b]) => a.tensordot(b, axes(0)?, axes(1)?),
        _ => return Ok(None),
    }))
}

fn sizes<const N: usize>(step: Field<'_>, key: &str) -> Checked<[usize; N]> {
    step.get(key)?.array(Field::size)
}

fn window<const N: usize>(step: Field<'_>) -> Checked<Window<N>> {
    let side = |side: Field<'_>| {
        if side.is_list() { pair(side).map(Padding::from) } else { side.size().map(Padding::from) }
    };
    let padding = step.get("padding")?;
    let padding = if padding.is_text() { [Padding::Same; N] } else { padding.array(side)? };
    let dilation = if step.find("dilation").is_some() { sizes(step, "dilation")? } else { [1; N] };
    Ok(Window::new()
        .with_stride(sizes(step, "stride")?)
        .with_dilation(dilation)
        .with_padding(padding))
}

fn windows<B: Backend>(
    op: &str,
    step: Field<'_>,
    arguments: &[Array<B>],
) -> Checked<Option<Array<B>>> {
    let groups = || step.get("groups")?.size();
    Ok(Some(match (op, arguments) {
        ("conv1d", [x, w]) => x.conv1d(w, window(step)?, groups()?),
        ("conv2d", [x, w]) => x.conv2d(w, window(step)?, groups()?),
        ("conv3d", [x, w]) => x.conv3d(w, window(step)?, groups()?),
        ("ceil_max_pool2d", [x]) => {
            x.max_pool2d(sizes(step, "window")?, window(step)?.with_ceil_mode())
        }
        ("ceil_avg_pool2d", [x]) => {
            x.avg_pool2d(sizes(step, "window")?, window(step)?.with_ceil_mode())
        }
        ("conv_transpose1d", [x, w]) => {
            x.conv_transpose1d(w, window(step)?, groups()?, sizes(step, "output_padding")?)
        }
        ("conv_transpose2d", [x, w]) => {
            x.conv_transpose2d(w, window(step)?, groups()?, sizes(step, "output_padding")?)
        }
        ("max_pool1d", [x]) => x.max_pool1d(sizes(step, "window")?, window(step)?),
        ("max_pool2d", [x]) => x.max_pool2d(sizes(step, "window")?, window(step)?),
        ("avg_pool1d", [x]) => x.avg_pool1d(sizes(step, "window")?, window(step)?),
        ("avg_pool2d", [x]) => x.avg_pool2d(sizes(step, "window")?, window(step)?),
        _ => return Ok(None),
    }))
}
