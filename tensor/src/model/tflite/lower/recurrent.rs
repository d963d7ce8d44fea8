//! Layers that keep state in variable tensors.

use super::{Entry, Lowered, Site, activate, entry, prepare, product};
use crate::ir::layer::{Encoding, Layer, Operation, Recurrent, Weights};
use crate::model::error::{Classify, malformed, unsupported};
use crate::model::tflite::Result;
use crate::model::tflite::operand::Known;
use crate::runtime::{is_being_quantized, is_exported};
use crate::{DType, Tensor};
use keepdim_kernels::quantized::Scaling;
use keepdim_shape::Shape;

pub(super) const OPERATORS: &[Entry] = &[
    // Option 4 of the first and 2 of the second say how to quantise a float input, which stays float here.
    entry("UNIDIRECTIONAL_SEQUENCE_LSTM", (71, 6), 1..=24, lstm).with_gaps(),
    entry("SVDF", (6, 3), 4..=5, svdf).with_gaps(),
];

/// The places of an LSTM's inputs: the sequence; each gate's weights for that, for the hidden values, and its bias;
/// and the hidden values and the cells. The gates are in the order input, forget, candidate, output.
const LSTM_PLACES: [usize; 15] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 14, 15, 18, 19];
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 5;
const BIASES: usize = 9;
const HIDDEN: usize = 13;
const CELLS: usize = 14;

/// The code of the activation TANH.
const TANH: u8 = 4;

impl Site<'_> {
    /// The first value of the variable tensor that is input `k`, which is kept in `shape`.
    fn first_value(&self, k: usize, shape: &[usize]) -> Result<Tensor> {
        let state = &self.inputs[k];
        if !matches!(state.known, Known::State)
            || state.shape().count() as u64 != product(shape.iter().copied())
        {
            return malformed(format!(
                "its state is {}, and must be a variable tensor of {shape:?}",
                state.ty
            ));
        }
        Ok(Tensor::full(shape, state.zero(), state.dtype()))
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    steps: usize,
    batch: usize,
    units: usize,
}

fn lstm(site: &Site<'_>) -> Result<Lowered> {
    site.refuse(site.options.number::<u8>(0)? != TANH, "an activation other than TANH");
    site.refuse(site.options.flag(5)?, "diagonal weights");
    if site.places != LSTM_PLACES {
        return unsupported("peepholes, a projection, layer normalisation or no input gate");
    }
    let clip =
        Some(site.options.number::<f32>(1)?).filter(|&clip| clip > 0.0).unwrap_or(f32::INFINITY);
    let (is_time_major, [first, second, width]) = (site.options.flag(3)?, site.inputs[0].sizes()?);
    site.describe(is_time_major, "time-major");
    let ([steps, batch], [units, _]) =
        (if is_time_major { [first, second] } else { [second, first] }, site.inputs[1].sizes()?);
    let is_quantized = site.is_quantized([0, HIDDEN])?;
    let (weight_type, cell_type) =
        if is_quantized { (DType::I8, DType::I16) } else { (DType::F32, DType::F32) };
    for gate in 0..4 {
        for (k, depth) in [(INPUT_WEIGHTS + gate, width), (HIDDEN_WEIGHTS + gate, units)] {
            if site.inputs[k].dtype() != weight_type || site.inputs[CELLS].dtype() != cell_type {
                return site.refuse_types();
            } else if site.inputs[k].sizes()? != [units, depth] {
                return malformed(format!(
                    "weights of {} do not fit {units} units of {depth} inputs",
                    site.inputs[k].shape()
                ));
            }
        }
        site.check_bias(&site.inputs[BIASES + gate], units)?;
    }
    let state =
        vec![site.first_value(HIDDEN, &[batch, units])?, site.first_value(CELLS, &[batch, units])?];
    let sizes = Sizes { steps, batch, units };
    let lowered = if is_quantized {
        quantized_lstm(site, sizes, width, clip)?
    } else {
        float_lstm(site, sizes, clip)?
    };
    let turn = move |x: &Tensor| if is_time_major { x.clone() } else { x.transpose(0, 1) };
    Ok(Lowered {
        state,
        macs: product([steps, batch, 4 * units, width + units]),
        ..lowered.before(0, turn).then(turn)
    })
}

/// Takes apart what an LSTM's kernel gives, whose cells fill the first `rows`. It gives the sequence, its last
/// step, and those rows.
fn unpack(packed: &Tensor, rows: usize) -> Vec<Tensor> {
    vec![packed.slice(rows.., 0), packed.index(-1), packed.slice(..rows, 0)]
}

fn quantized_lstm(
    site: &Site<'_>,
    Sizes { steps, batch, units }: Sizes,
    width: usize,
    clip: f32,
) -> Result<Lowered> {
    let side = |first: usize, has_bias: bool| {
        let gate = |gate: usize| {
            let weights =
                site.weights(first + gate, 0, site.inputs.get(BIASES + gate).filter(|_| has_bias))?;
            if weights.scales.len() > 1 {
                unsupported("a scale for each unit")
            } else {
                Ok(weights)
            }
        };
        Ok::<[Weights; 4], crate::model::tflite::Error>([gate(0)?, gate(1)?, gate(2)?, gate(3)?])
    };
    let weights = Box::new([side(INPUT_WEIGHTS, true)?, side(HIDDEN_WEIGHTS, false)?]);
    let [x, hidden, cells] = [0, HIDDEN, CELLS].map(|k| site.inputs[k].encoding());
    let (encodings, dtype) = ([x?, hidden?, cells?], site.output.dtype());
    if encodings.iter().any(|it| it.dtype == DType::I16 && it.zero_point() != 0) {
        return unsupported("an int16 input whose zero point is not 0");
    }
    let (rows, state) = (2 / dtype.bytes(), Shape::new([batch, units]).or_malformed()?);
    let layer = Layer::new(
        Operation::Recurrent(Recurrent::Lstm { weights, clip }),
        &encodings,
        encodings[1],
    );
    let layer = prepare(
        layer,
        &[Shape::new([steps, batch, width]).or_malformed()?, state, state],
        [rows + steps, batch, units],
    )?;
    let widen = Layer::new(Operation::Reinterpret, &[Encoding::plain(DType::I8)], encodings[2]);
    let widen = prepare(widen, &[Shape::new([2, batch, units]).or_malformed()?], state)?;
    let lowered = Lowered::several([0], move |x| {
        let mut results = unpack(&layer.apply(x), rows);
        results[2] =
            if dtype == DType::I8 { widen.apply(&results[2..]) } else { results[2].squeeze(0) };
        results
    });
    Ok(match site.rescaler(HIDDEN, &Shape::new([steps, batch, units]).or_malformed()?)? {
        Some(layer) => lowered.then(move |y| layer.apply(std::slice::from_ref(y))),
        None => lowered,
    })
}

/// It is made of ordinary operations, so that it has derivatives. A module that needs none gets one call of a
/// kernel in their place, so that its flash does not grow with the sequence.
fn float_lstm(site: &Site<'_>, Sizes { steps, batch, units }: Sizes, clip: f32) -> Result<Lowered> {
    let float = Encoding::plain(DType::F32);
    let layer = Layer::new(Operation::Recurrent(Recurrent::FloatLstm { clip }), &[float; 3], float);
    let kernel = prepare(layer, &[], [1 + steps, batch, units])?;
    site.allowance
        .spend(site.inputs[1..HIDDEN].iter().map(|input| input.ty.bytes()).sum::<usize>())?;
    Ok(Lowered::several(0..HIDDEN, move |x| {
        // Row `4 * u + g` is gate `g` of unit `u`.
        let [inputs, recurrent, bias] = [INPUT_WEIGHTS, HIDDEN_WEIGHTS, BIASES].map(|first| {
            let gates =
                Vec::from_iter(x[first..first + 4].iter().map(|gate| gate.reshape((units, -1))));
            Tensor::stack(&gates, 1).flatten(0, 1)
        });
        let (mut hidden, mut cells) = (x[HIDDEN].clone(), x[CELLS].clone());
        if x.iter().any(is_exported)
            && !x.iter().any(is_being_quantized)
            && x.iter().all(|x| !x.is_tracked() && x.dtype() == Ok(DType::F32))
        {
            let operands = [
                x[0].clone(),
                Tensor::stack(&[cells, hidden], 0),
                Tensor::concat(&[inputs, recurrent, bias], 1),
            ];
            let mut results = unpack(&kernel.apply(&operands), 1);
            results[2] = results[2].squeeze(0);
            return results;
        }
        let (driven, mut sequence) =
            (x[0].linear(&inputs, Some(&bias.squeeze(1))), Vec::with_capacity(steps));
        for step in 0..steps {
            let gates =
                (driven.index(step) + hidden.linear(&recurrent, None)).reshape([batch, units, 4]);
            let [input, forget, candidate, output] =
                [0, 1, 2, 3].map(|gate| gates.index((.., .., gate)));
            cells =
                (forget.sigmoid() * cells + input.sigmoid() * candidate.tanh()).clamp(-clip, clip);
            hidden = output.sigmoid() * cells.tanh();
            sequence.push(hidden.clone());
        }
        vec![Tensor::stack(&sequence, 0), hidden, cells]
    }))
}

/// The inputs are rows, the weights of the features, those over time, perhaps a bias, and the features' history.
fn svdf(site: &Site<'_>) -> Result<Lowered> {
    let (rank, last) = (site.size("rank", 0, 0)?, site.inputs.len() - 1);
    site.describe(true, format_args!("rank {rank}"));
    let activation = site.activation(1)?;
    let ([batch, width], [filters, depth], [time_filters, steps]) =
        (site.inputs[0].sizes()?, site.inputs[1].sizes()?, site.inputs[2].sizes()?);
    if site.places[..3] != [0, 1, 2]
        || site.places[last] != 4
        || (width, filters) != (depth, time_filters)
        || filters % rank != 0
    {
        return malformed("its weights do not fit its input and its rank");
    }
    let (units, bias) = (filters / rank, site.inputs.get(3).filter(|_| last == 4));
    bias.map_or(Ok(()), |bias| site.check_bias(bias, units))?;
    // The oldest step comes first, so that dropping it is one move.
    let (history, features) = ([steps, batch, filters], [1, batch, filters]);
    let remember = |old: &Tensor, new: Tensor| Tensor::concat(&[old.slice(1.., 0), new], 0);
    let dtypes = [0, 1, 2, last].map(|k| site.inputs[k].dtype());
    let lowered = match (site.output.dtype(), dtypes) {
        (DType::F32, [DType::F32, DType::F32, DType::F32, DType::F32]) => {
            Lowered::several(0..last, move |x| {
                let memory = remember(&x[last], x[0].linear(&x[1], None).reshape(features));
                let weighted = &memory * x[2].transpose(0, 1).unsqueeze(1);
                let sums = weighted.reshape([steps, batch, units, rank]).sum([0, 3]);
                vec![
                    activate(
                        x[3..last].iter().fold(sums, |sums, bias| sums + bias.reshape([-1])),
                        activation,
                    ),
                    memory,
                ]
            })
        }
        (DType::I8, [DType::I8, DType::I8, weights @ (DType::I8 | DType::I16), state])
            if weights == state =>
        {
            let (memory, weights) = (site.inputs[last].encoding()?, site.weights(1, 0, None)?);
            if weights.scales.len() > 1 || site.inputs[2].zero() != 0 {
                return unsupported(
                    "a scale for each filter, or weights whose zero point is not 0",
                );
            }
            // As in TensorFlow Lite Micro, the zero point is added after the clamp, and the activation is left to the
            // output's range, which the converter fits to it.
            let centred = Encoding { scaling: Scaling::new(memory.scale(), 0), ..memory };
            let first = Layer::new(
                Operation::Recurrent(Recurrent::Features(weights)),
                &[site.inputs[0].encoding()?],
                centred,
            );
            let first = prepare(first, &[*site.inputs[0].shape()], features)?;
            let encodings = [memory, site.inputs[2].encoding()?, Encoding::plain(DType::I32)];
            let second = Layer::new(
                Operation::Recurrent(Recurrent::FilterMemory { rank }),
                &encodings,
                site.output.encoding()?,
            );
            let second = prepare(second, &[], [batch, units])?;
            Lowered::several([0].into_iter().chain(2..last), move |x| {
                let new = first.apply(&x[..1]);
                let memory = remember(
                    &x[last - 1],
                    if memory.zero_point() == 0 { new } else { new + memory.zero_point() },
                );
                let bias = x[2..last - 1]
                    .first()
                    .cloned()
                    .unwrap_or_else(|| Tensor::zeros([units], DType::I32).contiguous());
                vec![second.apply(&[memory.clone(), x[1].clone(), bias]), memory]
            })
        }
        _ => return site.refuse_types(),
    };
    Ok(Lowered {
        state: vec![site.first_value(last, &history)?],
        macs: product([batch, filters, depth + steps]),
        ..lowered
    })
}
