//! One operator while it is lowered: its operands and options, and the checks that families share.

use super::{Lowered, prepare};
use crate::ir::layer::{Function, Layer, Operation};
use crate::model::error::{Classify, malformed, unsupported};
use crate::model::tflite::flatbuffer::Table;
use crate::model::tflite::limits::{self, Allowance};
use crate::model::tflite::operand::Operand;
use crate::model::tflite::{Result, flexbuffer, names};
use crate::runtime::PreparedLayer;
use crate::{DType, Tensor};
use keepdim_kernels::int8::{Activation, Geometry};
use keepdim_shape::{IntoIntegers, Padding, Shape, Spacing, Window};
use std::cell::RefCell;
use std::fmt::Display;

pub(in super::super) struct Site<'a> {
    /// Those that are present, which are as many as it takes.
    pub inputs: &'a [Operand<'a>],
    /// The place of each of `inputs` in the file's list.
    pub places: &'a [usize],
    /// Its first output. That has the shape that the file declares, which is wrong if a size is open.
    pub output: &'a Operand<'a>,
    pub outputs: &'a [Operand<'a>],
    pub options: Table<'a>,
    /// The options of a custom operator.
    pub custom: &'a [u8],
    /// What a convolution takes in place of its own dilation and padding.
    pub dilation: Option<Dilation>,
    pub allowance: &'a Allowance,
    pub notes: RefCell<Notes>,
}

/// What lowering has to say of an operator.
#[derive(Default)]
pub(in super::super) struct Notes {
    /// The options that are not supported. Each is read as its default, so that the rest can still be checked.
    pub refusals: Vec<String>,
    /// The options that shapes do not show, for people.
    pub words: Vec<String>,
    /// Whether it rescales where TensorFlow Lite Micro does not.
    pub differs_from_micro: bool,
}

#[derive(Clone, Copy)]
pub(in super::super) struct Dilation {
    pub factors: [usize; 2],
    pub padding: [Padding; 2],
}

/// How a window moves, and the clamp on its results.
#[derive(Clone, Copy)]
pub(super) struct Sliding {
    pub padding: [Padding; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub activation: Activation,
}

impl Sliding {
    pub fn window(&self) -> Window<2> {
        Window::new()
            .with_stride(self.stride)
            .with_dilation(self.dilation)
            .with_padding(self.padding)
    }

    /// Places a window on `input`, and gives the shape of a result with `channels`.
    pub fn place(
        &self,
        input: [usize; 4],
        taps: [usize; 2],
        channels: usize,
    ) -> Result<(Spacing, [usize; 4])> {
        for (taps, dilation) in taps.into_iter().zip(self.dilation) {
            let reach = (taps as u64 - 1) * dilation as u64 + 1;
            limits::check("cells along a window", reach, limits::REACH)?;
        }
        let geometry = Geometry::prepare(input, taps, &self.window()).or_malformed()?;
        let [height, width] = geometry.outputs();
        Ok((
            Spacing::new(geometry.stride(), geometry.dilation(), geometry.before()),
            [input[0], height, width, channels],
        ))
    }
}

/// Options.
impl Site<'_> {
    pub fn refuse(&self, is_set: bool, option: impl Display) {
        self.notes.borrow_mut().refusals.extend(is_set.then(|| option.to_string()));
    }

    pub(super) fn describe(&self, is_notable: bool, words: impl Display) {
        self.notes.borrow_mut().words.extend(is_notable.then(|| words.to_string()));
    }

    pub(super) fn activation(&self, field: usize) -> Result<Activation> {
        let (activation, name) = match self.options.number::<u8>(field)? {
            0 => return Ok(Activation::None),
            1 => (Activation::Relu, "RELU".into()),
            2 => (Activation::ReluMinus1To1, "RELU_N1_TO_1".into()),
            3 => (Activation::Relu6, "RELU6".into()),
            4 => (Activation::None, "TANH".into()),
            5 => (Activation::None, "SIGN_BIT".into()),
            other => (Activation::None, format!("number {other}")),
        };
        self.refuse(activation == Activation::None, format_args!("the fused activation {name}"));
        self.describe(true, name);
        Ok(activation)
    }

    pub(super) fn size(&self, what: &str, field: usize, default: i32) -> Result<usize> {
        match self.options.number_or(field, default)? {
            size @ ..1 => malformed(format!("its {what} is {size}")),
            size => limits::check(&format!("cells of {what}"), size, limits::REACH)
                .map(|()| size as usize),
        }
    }

    /// A height and a width. The schema has the width first.
    pub(super) fn sizes(&self, what: &str, field: usize, default: i32) -> Result<[usize; 2]> {
        let [down, across] =
            [self.size(what, field + 1, default)?, self.size(what, field, default)?];
        self.describe(down * across > 1, format_args!("{what} {down}x{across}"));
        Ok([down, across])
    }

    /// An option of a custom operator.
    pub(super) fn option<T: TryFrom<i64>>(&self, key: &str) -> Result<T> {
        let number = flexbuffer::number(self.custom, key)?;
        self.describe(true, format_args!("{key} {number}"));
        T::try_from(number as i64).or_else(|_| malformed(format!("its `{key}` is {number}")))
    }

    /// One that is a count of at least `least`.
    pub(super) fn length(&self, key: &str, least: usize) -> Result<usize> {
        match self.option(key)? {
            length if length < least => malformed(format!("its `{key}` is {length}")),
            length => {
                limits::check(&format!("for `{key}`"), length, limits::REACH).map(|()| length)
            }
        }
    }

    /// The options of a window, which has these fields after its padding and its strides.
    pub(super) fn sliding(&self, activation: usize, dilation: Option<usize>) -> Result<Sliding> {
        let code = self.options.number::<u8>(0)?;
        self.refuse(code > 1, format_args!("padding number {code}"));
        self.describe(true, if code == 0 { "SAME" } else { "VALID" });
        let mut padding = [if code == 0 { Padding::Same } else { Padding::Explicit(0, 0) }; 2];
        let stride = self.sizes("stride", 1, 0)?;
        let mut dilation = dilation.map_or(Ok([1; 2]), |field| self.sizes("dilation", field, 1))?;
        if let Some(recovered) = self.dilation {
            (dilation, padding) = (recovered.factors, recovered.padding);
        }
        Ok(Sliding { padding, stride, dilation, activation: self.activation(activation)? })
    }
}

/// Types and scales.
impl Site<'_> {
    /// The dtype of these inputs and of the output, which must all have one type.
    pub(super) fn dtype(&self, inputs: impl IntoIterator<Item = usize>) -> Result<DType> {
        let is_unsigned =
            |operand: &Operand<'_>| operand.source.is("UINT32") || operand.source.is("UINT64");
        let fits = |k: usize| {
            self.inputs[k].dtype() == self.output.dtype() && !is_unsigned(&self.inputs[k])
        };
        if inputs.into_iter().all(fits) { Ok(self.output.dtype()) } else { self.refuse_types() }
    }

    /// Whether these inputs and the output are all int8 or all int16. If not, they are all float.
    pub(super) fn is_quantized(&self, inputs: impl IntoIterator<Item = usize>) -> Result<bool> {
        match self.dtype(inputs)? {
            DType::I8 | DType::I16 => Ok(true),
            DType::F32 => Ok(false),
            _ => self.refuse_types(),
        }
    }

    /// Whether the first `count` inputs and the output are floats, or integers that stand for themselves.
    /// If not, they are quantised.
    pub(super) fn is_plain(&self, count: usize) -> Result<bool> {
        match self.dtype(0..count)? {
            DType::I32 | DType::I64 => Ok(true),
            DType::I16 if self.output.scaling()?.is_none() => Ok(true),
            _ => Ok(!self.is_quantized(0..count)?),
        }
    }

    /// Checks that the first `count` inputs and the output have one of `dtypes`.
    pub(super) fn require(&self, count: usize, dtypes: &[DType]) -> Result<()> {
        if dtypes.contains(&self.dtype(0..count)?) { Ok(()) } else { self.refuse_types() }
    }

    pub(super) fn refuse_types<T>(&self) -> Result<T> {
        let name = |operand: &Operand<'_>| names::tensor_type(operand.source.element);
        let inputs = Vec::from_iter(self.inputs.iter().map(name)).join(", ");
        unsupported(format!("inputs of {inputs} and an output of {}", name(self.output)))
    }

    /// A quantised layer to a result of `shape`, with the file's scales. Each of `operands` is the position
    /// of an input, and the shape in which the layer gets it.
    pub(super) fn prepare(
        &self,
        operation: Operation,
        activation: Activation,
        operands: &[(usize, Shape)],
        shape: impl IntoIntegers,
    ) -> Result<PreparedLayer> {
        let inputs =
            operands.iter().map(|&(k, _)| self.inputs[k].encoding()).collect::<Result<Vec<_>>>()?;
        let only_converts =
            matches!(operation, Operation::Function(Function::Identity) | Operation::Dequantize);
        if !only_converts
            && inputs.iter().any(|input| input.dtype == DType::I16 && input.zero_point() != 0)
        {
            return unsupported("an int16 input whose zero point is not 0");
        }
        let layer = Layer { operation, inputs, output: self.output.encoding()?, activation };
        prepare(layer, &Vec::from_iter(operands.iter().map(|&(_, shape)| shape)), shape)
    }

    /// A quantised layer on the first input.
    pub(super) fn layer(
        &self,
        operation: Operation,
        activation: Activation,
        shape: impl IntoIntegers,
    ) -> Result<Lowered> {
        Ok(Lowered::layer(
            1,
            self.prepare(operation, activation, &[(0, *self.inputs[0].shape())], shape)?,
        ))
    }

    /// A quantised layer that keeps the shape of the first input.
    pub(super) fn each(&self, operation: Operation) -> Result<Lowered> {
        self.layer(operation, Activation::None, self.inputs[0].shape())
    }

    /// The layer that takes an array of `shape` from the scaling of input `k` to the output's, if that
    /// changes any integer.
    ///
    /// The converter gives an operator that only moves or picks integers one scaling throughout, and TensorFlow
    /// Lite Micro assumes so. Where a file says otherwise, the next operator would misread the integers.
    pub(super) fn rescaler(&self, k: usize, shape: &Shape) -> Result<Option<PreparedLayer>> {
        // Weights may be moved about, and have a scale for each channel.
        let (Ok(from), Ok(to)) = (self.inputs[k].encoding(), self.output.encoding()) else {
            return Ok(None);
        };
        if from == to || from.dtype != to.dtype || to.dtype.bytes() > 2 || shape.count() == 0 {
            return Ok(None);
        }
        let layer = Layer::new(Operation::Function(Function::Identity), &[from], to);
        let all = Tensor::arange(0..1 << (8 * to.dtype.bytes()), 1, DType::I32).cast(to.dtype);
        self.allowance.spend(all.shape()?.count())?;
        let rescaled = prepare(layer.clone(), &[all.shape()?], all.shape()?)?
            .apply(std::slice::from_ref(&all));
        if rescaled.eq(&all).all(..).item()? {
            return Ok(None);
        }
        self.notes.borrow_mut().differs_from_micro = true;
        prepare(layer, &[*shape], shape).map(Some)
    }

    /// `lowered`, which only moves or picks the elements of its quantised operands. Each of those is first brought
    /// to the output's scaling.
    pub(super) fn moving(&self, mut lowered: Lowered) -> Result<Lowered> {
        for (operand, k) in lowered.operands.clone().into_iter().enumerate() {
            if let Some(layer) = self.rescaler(k, self.inputs[k].shape())? {
                lowered = lowered.before(operand, move |x| layer.apply(std::slice::from_ref(x)));
            }
        }
        Ok(lowered)
    }

    /// [`moving`](Self::moving) of a function of the first input.
    pub(super) fn view(
        &self,
        f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static,
    ) -> Result<Lowered> {
        self.moving(Lowered::unary(f))
    }

    /// The element of the output that stands for 0.
    pub(super) fn zero(&self) -> i32 {
        if let Ok(Some(_)) = self.output.scaling() {
            self.output.zero()
        } else {
            self.inputs[0].zero()
        }
    }
}
