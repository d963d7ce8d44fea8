//! Convolutions, and their transposes.

use super::movement::pad_or_crop;
use super::prelude::*;
use super::window::{AutoPad, Axis, Geometry, biased, cells, spatial, window};
use keepdim_shape::Window;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Conv", 1, 2..=3, |site| {
        let convolve = convolution(site);
        one(move |x| biased(convolve(x, &x[0], &x[1])?, x.get(2)))
    }),
    entry("ConvTranspose", 1, 2..=3, transposed),
    entry("Col2Im", 18, 3..=3, columns_to_image),
    entry("CausalConvWithState", 27, 2..=4, causal),
];

/// The convolution of an input and weights that the node's attributes describe.
pub(super) fn convolution(
    site: &mut Site<'_>,
) -> impl Fn(&Inputs<'_>, &Tensor, &Tensor) -> Result<Tensor> + use<> {
    let (geometry, groups) = (Geometry::of(site), site.count("group").unwrap_or(1));
    move |inputs, x, weight| {
        let axes = geometry.place(&spatial(x)?, &spatial(weight)?)?;
        let windows =
            axes.iter().map(|axis| axis.outputs).fold(x.shape()?[0], usize::saturating_mul);
        inputs.run.spend_on_product(windows, weight.shape()?.count())?;
        match axes.len() {
            1 => Ok(x.conv1d(weight, window(&axes), groups)),
            2 => Ok(x.conv2d(weight, window(&axes), groups)),
            3 => Ok(x.conv3d(weight, window(&axes), groups)),
            _ => invalid("a convolution has at most 3 spatial axes"),
        }
    }
}

/// Adds `columns`, which are `[batch, channels, taps, windows]`, into the cells that their taps cover.
fn add_into_image(columns: &Tensor, axes: &[Axis]) -> Result<Tensor> {
    let [batch, channels, ..] = sizes_of::<4>(columns)?;
    let (image, cells) =
        (Shape::new(&Vec::from_iter(axes.iter().map(|it| it.size)))?, cells(axes)?);
    ensure(cells.shape()?[..] == columns.shape()?[2..], "its input does not fit its windows")?;
    let blank = Tensor::zeros([batch, channels, image.count() + 1], columns.dtype()?);
    let sums = blank.scatter_add(
        &cells.reshape([1, 1, cells.shape()?.count()]),
        &columns.flatten(2, 3),
        2,
    );
    Ok(sums.slice(..-1, 2).reshape(image.splice(0..0, &[batch, channels])?))
}

/// The transposed convolution with no padding. Its `axes` are those of the convolution that it undoes.
fn spread(x: &Tensor, weight: &Tensor, axes: &[Axis], groups: usize) -> Result<Tensor> {
    let axes =
        Vec::from_iter(axes.iter().map(|&it| Axis { size: it.span(), before: 0, after: 0, ..it }));
    let (shape, filters) = (x.shape()?, weight.shape()?);
    match axes.len() {
        1 => Ok(x.conv_transpose1d(weight, window(&axes), groups, [0])),
        2 => Ok(x.conv_transpose2d(weight, window(&axes), groups, [0; 2])),
        _ => {
            let [taps, windows] = [filters, shape].map(|it| it[2..].iter().product::<usize>());
            let weight =
                weight.reshape([groups, shape[1] / groups, filters[1] * taps]).transpose(1, 2);
            let columns = weight.matmul(&x.reshape([shape[0], groups, shape[1] / groups, windows]));
            add_into_image(&columns.reshape([shape[0], groups * filters[1], taps, windows]), &axes)
        }
    }
}

fn transposed(site: &mut Site<'_>) -> Lowered {
    let (geometry, groups) = (Geometry::of(site), site.count("group").unwrap_or(1));
    let (extras, wanted) = (site.sizes("output_padding"), site.sizes("output_shape"));
    one(move |x| {
        let (mut axes, mut amounts) =
            (geometry.settings(&spatial(&x[0])?, &spatial(&x[1])?)?, vec![[0; 2]; 2]);
        let count = axes.len();
        // Some exporters put the batch and the channels in `output_shape`.
        let wanted = wanted
            .as_deref()
            .map(|sizes| if sizes.len() == count + 2 { &sizes[2..] } else { sizes });
        let fits =
            [extras.as_deref(), wanted].into_iter().flatten().all(|list| list.len() == count);
        ensure(fits, "its attributes do not fit its input's rank")?;
        for (k, axis) in axes.iter_mut().enumerate() {
            axis.outputs = axis.size;
            let full = axis.span() + extras.as_ref().map_or(0, |extras| extras[k]);
            let is_same = matches!(geometry.auto_pad, AutoPad::SameUpper | AutoPad::SameLower);
            let length =
                wanted.map(|sizes| sizes[k]).or(is_same.then_some(axis.size * axis.stride));
            if let Some(length) = length {
                axis.share(full.saturating_sub(length), geometry.auto_pad);
            }
            let end = length
                .map_or(full as i64 - axis.after as i64, |length| (axis.before + length) as i64);
            amounts.push([-(axis.before as i64), end - axis.span() as i64]);
        }
        biased(pad_or_crop(&spread(&x[0], &x[1], &axes, groups)?, &amounts, 0.into())?, x.get(2))
    })
}

fn columns_to_image(site: &mut Site<'_>) -> Lowered {
    let geometry = Geometry::of(site);
    one(move |x| {
        let ([batch, rows, windows], block) = (sizes_of(&x[0])?, x.sizes(2)?);
        let (axes, taps) = (geometry.place(&x.sizes(1)?, &block)?, Shape::new(&block)?.count());
        add_into_image(&x[0].reshape([batch, rows / taps, taps, windows]), &axes)
    })
}

fn causal(site: &mut Site<'_>) -> Lowered {
    let dilation = site.count("dilation").unwrap_or(1);
    let is_silu = site.choice("activation", &[("none", false), ("silu", true), ("swish", true)]);
    several(2, move |x| {
        let ([batch, channels, length], [_, _, taps]) = (sizes_of(&x[0])?, sizes_of(&x[1])?);
        let history = [batch, channels, taps.saturating_sub(1) * dilation];
        let past = x.get(3).cloned().unwrap_or(Tensor::zeros(history, x[0].dtype()?));
        ensure(past.shape()? == history, "its state has the wrong shape")?;
        let joined = Tensor::concat(&[&past, &x[0]], 2);
        let y = match length {
            0 => x[0].clone(),
            _ => biased(
                joined.conv1d(&x[1], Window::new().with_dilation([dilation]), channels),
                x.get(2),
            )?,
        };
        Ok(vec![if is_silu { y.silu() } else { y }, joined.slice(length.., 2)])
    })
}
