//! The custom operators of TensorFlow Lite Micro's Signal library, which make an audio front end.

use super::{Entry, Lowered, NONE, Site, entry, prepare, product};
use crate::ir::layer::{Encoding, Layer, Operation, Signal};
use crate::model::error::{Classify, malformed};
use crate::model::tflite::{Result, limits};
use crate::runtime::PreparedLayer;
use crate::{DType, Tensor, Type};
use keepdim_shape::Shape;

pub(super) const OPERATORS: &[Entry] = &[
    entry("SignalWindow", NONE, 2..=2, |site| {
        site.check_types(&["INT16", "INT16"], "INT16")?;
        site.on_inputs(Signal::Window { shift: site.option("shift")? }, 2, *site.inputs[0].shape())
    }),
    entry("SignalFftAutoScale", NONE, 1..=1, auto_scale),
    entry("SignalRfft", NONE, 1..=1, |site| fft(site, false)),
    entry("SignalIrfft", NONE, 1..=1, |site| fft(site, true)),
    entry("SignalEnergy", NONE, 1..=1, |site| {
        site.check_types(&["INT16"], "UINT32")?;
        let energy =
            Signal::Energy { first: site.option("start_index")?, end: site.option("end_index")? };
        site.on_inputs(energy, 1, *site.output.shape())
    }),
    entry("SignalFilterBank", NONE, 6..=6, filter_bank),
    entry("SignalFilterBankSquareRoot", NONE, 2..=2, |site| {
        site.check_types(&["UINT64", "INT32"], "UINT32")?;
        site.on_inputs(Signal::SquareRoot, 2, *site.inputs[0].shape())
    }),
    entry("SignalFilterBankSpectralSubtraction", NONE, 1..=1, subtract_noise),
    entry("SignalPCAN", NONE, 3..=3, |site| {
        site.check_types(&["UINT32", "UINT32", "INT16"], "UINT32")?;
        site.on_inputs(
            Signal::NormalizeGain { shift: site.option("snr_shift")? },
            3,
            *site.inputs[0].shape(),
        )
    }),
    entry("SignalFilterBankLog", NONE, 1..=1, |site| {
        site.check_types(&["UINT32"], "INT16")?;
        let log = Signal::Log {
            shift: site.option("input_correction_bits")?,
            scale: site.option("output_scale")?,
        };
        site.on_inputs(log, 1, *site.inputs[0].shape())
    }),
    entry("SignalDelay", NONE, 1..=1, delay),
    entry("SignalFramer", NONE, 1..=1, frame),
    entry("SignalStacker", NONE, 1..=1, stack),
    entry("SignalOverlapAdd", NONE, 1..=1, overlap_add),
];

impl Site<'_> {
    fn check_types(&self, inputs: &[&str], output: &str) -> Result<()> {
        let is_right = self.inputs.iter().zip(inputs).all(|(input, name)| input.source.is(name));
        if is_right && self.output.source.is(output) { Ok(()) } else { self.refuse_types() }
    }

    /// A kernel between arrays of these types. It is run once on zeros, since it checks their sizes itself.
    fn kernel(&self, signal: Signal, inputs: &[Type], result: Type) -> Result<PreparedLayer> {
        self.allowance.spend(inputs.iter().chain([&result]).map(Type::bytes).sum::<usize>())?;
        let encodings = Vec::from_iter(inputs.iter().map(|ty| Encoding::plain(ty.dtype())));
        let layer =
            Layer::new(Operation::Signal(signal), &encodings, Encoding::plain(result.dtype()));
        let layer = prepare(layer, &[], result.shape())?;
        let zeros = Vec::from_iter(inputs.iter().map(|ty| Tensor::zeros(ty.shape(), ty.dtype())));
        layer.apply(&zeros).ty().map_err(|error| *error.kind()).or_malformed()?;
        Ok(layer)
    }

    /// A kernel from the first `count` inputs to an output of `shape`.
    fn on_inputs(&self, signal: Signal, count: usize, shape: Shape) -> Result<Lowered> {
        let inputs = Vec::from_iter(self.inputs[..count].iter().map(|input| input.ty));
        Ok(Lowered::layer(
            count,
            self.kernel(signal, &inputs, Type::new(self.output.dtype(), shape))?,
        ))
    }
}

/// The second output is the number of bits by which the first was shifted.
fn auto_scale(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["INT16"], "INT16")?;
    let (samples, bits) = (site.inputs[0].ty, Type::new(DType::I32, Shape::SCALAR));
    let (headroom, amplify) = (
        site.kernel(Signal::Headroom, &[samples], bits)?,
        site.kernel(Signal::Amplify, &[samples, bits], samples)?,
    );
    Ok(Lowered::several([0], move |x| {
        let bits = headroom.apply(x);
        vec![amplify.apply(&[x[0].clone(), bits.clone()]), bits]
    }))
}

/// It transforms each row.
fn fft(site: &Site<'_>, is_inverse: bool) -> Result<Lowered> {
    site.check_types(&["INT16"], "INT16")?;
    let (length, input) = (site.length("fft_length", 4)?, *site.inputs[0].shape());
    let (signal, size) = if is_inverse {
        (Signal::Irfft { length }, length)
    } else {
        (Signal::Rfft { length }, length + 2)
    };
    let (width, shape) =
        (input.size(-1).or_malformed()?, input.with_size(-1, size).or_malformed()?);
    let row = |size: usize| {
        Ok::<_, crate::model::tflite::Error>(Type::new(
            DType::I16,
            Shape::new([size]).or_malformed()?,
        ))
    };
    let (layer, rows) = (site.kernel(signal, &[row(width)?], row(size)?)?, input.count() / width);
    limits::check("rows of an FFT", rows, limits::OPERATORS)?;
    let lowered = Lowered::unary(move |x| {
        let x = x.reshape([rows, width]);
        Tensor::concat(&Vec::from_iter((0..rows).map(|row| layer.apply(&[x.index(row)]))), 0)
            .reshape(shape)
    });
    Ok(Lowered { visits: product([rows, length, length.ilog2() as usize]), ..lowered })
}

/// After the energies and the two sets of weights come each band's first frequency, first weight and width.
fn filter_bank(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["UINT32", "INT16", "INT16", "INT16", "INT16", "INT16"], "UINT64")?;
    let channels = site.length("num_channels", 1)?;
    site.allowance.spend(256 * channels)?;
    let mut bands = vec![[0; 3]; channels + 1];
    for (field, input) in site.inputs[3..].iter().enumerate() {
        let values = input.constant("bands")?.to_vec::<i16>()?;
        if values.len() < bands.len() {
            return malformed(format!(
                "{channels} channels need {} bands, and it has {}",
                bands.len(),
                values.len()
            ));
        }
        bands.iter_mut().zip(values).for_each(|(band, value)| band[field] = value as u16);
    }
    let macs = bands.iter().map(|&[.., width]| 2 * u64::from(width)).sum();
    site.allowance.spend(macs)?;
    Ok(Lowered {
        macs,
        ..site.on_inputs(Signal::FilterBank { bands }, 3, Shape::new([channels]).or_malformed()?)?
    })
}

/// Its state is the estimate of the noise, which is also its second output.
fn subtract_noise(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["UINT32"], "UINT32")?;
    let (levels, bits) = (
        site.inputs[0].ty,
        [site.option("smoothing_bits")?, site.option("spectral_subtraction_bits")?],
    );
    let weights = [
        [site.option("smoothing")?, site.option("one_minus_smoothing")?],
        [site.option("alternate_smoothing")?, site.option("alternate_one_minus_smoothing")?],
    ];
    if site.length("num_channels", 1)? != levels.shape().count() {
        return malformed(format!("its input is {levels}, which is not its number of channels"));
    }
    let track =
        Signal::TrackNoise { is_capped: site.option::<u8>("clamping")? != 0, bits, weights };
    let subtract = Signal::SubtractNoise { floor: site.option("min_signal_remaining")?, bits };
    let (track, subtract) =
        (site.kernel(track, &[levels; 2], levels)?, site.kernel(subtract, &[levels; 2], levels)?);
    let lowered = Lowered::several([0], move |x| {
        let noise = track.apply(x);
        vec![subtract.apply(&[x[0].clone(), noise.clone()]), noise.clone(), noise]
    });
    Ok(Lowered { state: vec![Tensor::zeros(levels.shape(), DType::I32)], ..lowered })
}

/// Silence, in the shape of the first input with `length` samples on its last axis.
fn silence(site: &Site<'_>, length: usize) -> Result<Tensor> {
    Ok(Tensor::zeros(
        site.inputs[0].shape().with_size(-1, length).or_malformed()?,
        site.output.dtype(),
    ))
}

fn delay(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["INT16"], "INT16")?;
    let (length, width) =
        (site.length("delay_length", 0)?, site.inputs[0].shape().size(-1).or_malformed()?);
    let lowered = Lowered::several([0], move |x| {
        let samples = Tensor::concat(&[&x[1], &x[0]], -1);
        vec![samples.slice(..width, -1), samples.slice(width.., -1)]
    });
    Ok(Lowered { state: vec![silence(site, length)?], ..lowered })
}

/// Cuts a stream into overlapping frames. The second output says whether enough samples have come to fill them all.
fn frame(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["INT16"], "INT16")?;
    let (step, width) =
        (site.length("frame_step", 1)?, site.inputs[0].shape().size(-1).or_malformed()?);
    let (size, is_prefilled) =
        (site.length("frame_size", step)?, site.option::<u8>("prefill")? != 0);
    if width % step != 0 {
        return malformed(format!("{width} samples are not whole steps of {step}"));
    }
    limits::check("frames in a run", width / step, limits::OPERATORS)?;
    let kept = if is_prefilled { size - step } else { size.next_multiple_of(step) - step };
    let lowered = Lowered::several([0], move |x| {
        let (samples, missing) = (Tensor::concat(&[&x[1], &x[0]], -1), &x[2]);
        let frames = Vec::from_iter(
            (0..width).step_by(step).map(|start| samples.slice(start..start + size, -1)),
        );
        vec![
            Tensor::stack(&frames, -2),
            missing.le(0),
            samples.slice(width.., -1),
            (missing - width).relu(),
        ]
    });
    Ok(Lowered {
        state: vec![
            silence(site, kept)?,
            Tensor::full((), if is_prefilled { 0 } else { kept }, DType::I32),
        ],
        ..lowered
    })
}

/// Joins each frame to its neighbours, and says whether that is a new result. The first frame stands in for
/// those before it.
fn stack(site: &Site<'_>) -> Result<Lowered> {
    site.check_types(&["INT16"], "INT16")?;
    let (channels, step) = (site.length("num_channels", 1)?, site.length("stacker_step", 1)?);
    let (left, right) =
        (site.length("stacker_left_context", 0)?, site.length("stacker_right_context", 0)?);
    let frames = left + 1 + right;
    let lowered = Lowered::several([0], move |x| {
        let (new, is_first) = (x[0].reshape([1, channels]), &x[2]);
        let window = is_first.select(&new, Tensor::concat(&[&x[1].slice(1.., 0), &new], 0));
        let is_due = x[3].le(0);
        let wait = is_due.select(&x[3] + (step - 1), &x[3] - 1);
        vec![window.reshape([-1]), is_due, window, Tensor::new(false), wait]
    });
    let state = vec![
        Tensor::zeros([frames, channels], DType::I16),
        Tensor::new(true),
        Tensor::full((), right, DType::I32),
    ];
    Ok(Lowered { state, ..lowered })
}

/// Joins overlapping frames into a stream. Sums of int16 saturate.
fn overlap_add(site: &Site<'_>) -> Result<Lowered> {
    site.require(1, &[DType::I16, DType::F32])?;
    let (step, &[ref outer @ .., frames, size]) =
        (site.length("frame_step", 1)?, site.inputs[0].shape().sizes())
    else {
        return malformed("its input needs two axes");
    };
    if step > size {
        return malformed(format!("a step of {step} is longer than its frames of {size}"));
    }
    limits::check("frames in a run", frames, limits::OPERATORS)?;
    let pads = Vec::from_iter(outer.iter().map(|_| (0, 0)).chain([(0, step)]));
    let add = match site.output.dtype() {
        DType::F32 => |a: Tensor, b: Tensor| a + b,
        _ => |a: Tensor, b: Tensor| {
            (a.cast(DType::I32) + b.cast(DType::I32)).clamp(-32768, 32767).cast(DType::I16)
        },
    };
    let lowered = Lowered::several([0], move |x| {
        let (mut tail, mut parts) = (x[1].clone(), Vec::new());
        for frame in 0..frames {
            let sum = add(tail.pad(&pads, 0), x[0].slice(frame..frame + 1, -2).squeeze(-2));
            parts.push(sum.slice(..step, -1));
            tail = sum.slice(step.., -1);
        }
        vec![Tensor::concat(&parts, -1), tail]
    });
    Ok(Lowered {
        state: vec![silence(site, size - step)?.index((keepdim_shape::Index::Ellipsis, 0, ..))],
        ..lowered
    })
}
