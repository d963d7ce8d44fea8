//! The tensors of the file: new ones, constants, and changes of shape and of encoding.

use super::plain;
use crate::export::Port;
use crate::ir::layer::Encoding;
use crate::model::tflite::write::{self, Field::*, Fields, File, Graph};
use crate::{DType, Result, Tensor};
use keepdim_kernels::int8::Activation;
use keepdim_kernels::quantized::Scaling;
use keepdim_shape::Shape;
use std::collections::HashMap;

/// The number of a tensor in its graph.
pub(super) type Handle = usize;

/// One graph of a file. It writes no conversion, reshape or constant twice.
#[derive(Default)]
pub(super) struct Writer {
    pub file: File,
    pub graph: Graph,
    conversions: HashMap<(Handle, DType, u32, i32), Handle>,
    reshapes: HashMap<(Handle, Shape), Handle>,
    constants: HashMap<ConstantKey, Handle>,
}

/// Its buffer, dtype, shape, the bits of its scales, and its zero point.
type ConstantKey = (usize, Option<DType>, Shape, Vec<u32>, i32);

pub(super) const FLOAT: Encoding = Encoding::plain(DType::F32);

/// The option for a fused `activation`.
pub(super) fn fused(activation: Activation) -> write::Field {
    Byte(match activation {
        Activation::Relu => 1,
        Activation::ReluMinus1To1 => 2,
        Activation::Relu6 => 3,
        _ => 0,
    })
}

/// `encoding` with a scale of at least `least`. Kernels cannot magnify by much, and no finer scale would hold more.
pub(super) fn no_finer_than(least: f32, encoding: Encoding) -> Encoding {
    let scale = if encoding.dtype.is_float() { 1.0 } else { encoding.scale().max(least) };
    Encoding { scaling: Scaling::new(scale, encoding.zero_point()), ..encoding }
}

/// A tensor that is not constant. Only integers of up to 16 bits have a scale.
pub(super) fn declared(encoding: Encoding, shape: Shape) -> write::Tensor {
    let has_scale = encoding.dtype.is_integer() && encoding.dtype.bytes() <= 2;
    let (scales, zero_point) =
        (Vec::from_iter(has_scale.then_some(encoding.scale())), encoding.zero_point());
    write::Tensor {
        dtype: Some(encoding.dtype),
        shape,
        scales,
        scaled_axis: 0,
        zero_point,
        buffer: 0,
    }
}

impl Writer {
    pub fn with_file(file: File) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn shape(&self, tensor: Handle) -> Shape {
        self.graph.tensors[tensor].shape
    }

    pub fn encoding(&self, tensor: Handle) -> Encoding {
        let write::Tensor { dtype, scales, zero_point, .. } = &self.graph.tensors[tensor];
        let scaling = Scaling::new(scales.first().copied().unwrap_or(1.0), *zero_point);
        Encoding { dtype: dtype.unwrap_or(DType::I32), scaling }
    }

    pub fn fresh(&mut self, encoding: Encoding, shape: Shape) -> Handle {
        self.graph.tensor(declared(encoding, shape))
    }

    /// Adds an operator, and gives its result.
    pub fn call(
        &mut self,
        name: &'static str,
        inputs: &[Handle],
        options: Fields,
        encoding: Encoding,
        shape: Shape,
    ) -> Handle {
        let first = inputs[plain::operands(name, inputs.len()).start];
        if plain::is_lacking(name, self.encoding(first).dtype) {
            return self.call_in_floats(name, inputs, options, encoding, shape);
        }
        let result = self.fresh(encoding, shape);
        self.graph.operator(name, inputs, &[result], options);
        result
    }

    /// The same, for a result of `shape` that keeps the encoding of the first input.
    pub fn moving(
        &mut self,
        name: &'static str,
        inputs: &[Handle],
        options: Fields,
        shape: Shape,
    ) -> Handle {
        self.call(name, inputs, options, self.encoding(inputs[0]), shape)
    }

    /// The same, for one that keeps the shape too.
    pub fn unary(&mut self, name: &'static str, x: Handle) -> Handle {
        self.moving(name, &[x], Vec::new(), self.shape(x))
    }

    /// The handle of the variable for an array of the state.
    pub fn variable(&mut self, port: &Port) -> Handle {
        let handle =
            self.graph.tensor(write::Tensor { dtype: None, ..declared(FLOAT, Shape::SCALAR) });
        let options = vec![(0, Text(String::new())), (1, Text(port.field().into()))];
        self.graph.operator("VAR_HANDLE", &[], &[handle], options);
        handle
    }

    /// A constant of the type that `tensor` declares, whose `elements` have that dtype.
    pub fn stored(&mut self, mut tensor: write::Tensor, elements: &Tensor) -> Result<Handle> {
        let size = elements.dtype()?.bytes();
        tensor.buffer = self.file.buffer(match elements.dtype()? {
            DType::F32 => elements.to_vec()?.into_iter().flat_map(f32::to_le_bytes).collect(),
            _ => (elements.cast(DType::I64).to_vec()?.into_iter())
                .flat_map(|it: i64| it.to_le_bytes().into_iter().take(size))
                .collect(),
        });
        let scales = tensor.scales.iter().map(|scale| scale.to_bits()).collect();
        let key = (tensor.buffer, tensor.dtype, tensor.shape, scales, tensor.zero_point);
        Ok(*self.constants.entry(key).or_insert_with(|| self.graph.tensor(tensor)))
    }

    /// The constant that is nearest to `values` in `encoding`.
    pub fn constant(&mut self, values: &Tensor, encoding: Encoding) -> Result<Handle> {
        let is_rounded = values.dtype()?.is_float() && encoding.dtype.is_integer();
        // A cast saturates.
        let steps = if is_rounded {
            (values / encoding.scale()).round() + encoding.zero_point()
        } else {
            values.clone()
        };
        self.stored(declared(encoding, values.shape()?), &steps.cast(encoding.dtype))
    }

    /// A constant list of sizes, axes or positions.
    pub fn integers(&mut self, integers: impl IntoIterator<Item = impl TryInto<i32>>) -> Handle {
        let integers =
            Vec::from_iter(integers.into_iter().map(|it| it.try_into().unwrap_or(i32::MAX)));
        let list = Tensor::from_fn([integers.len()], |k| integers[k]);
        self.constant(&list, Encoding::plain(DType::I32)).expect("a short list can be read")
    }

    pub fn convert(&mut self, tensor: Handle, to: Encoding) -> Handle {
        let key = (tensor, to.dtype, to.scale().to_bits(), to.zero_point());
        if self.encoding(tensor) == to {
            return tensor;
        } else if !self.conversions.contains_key(&key) {
            let name = if to.dtype.is_float() { "DEQUANTIZE" } else { "QUANTIZE" };
            let converted = self.call(name, &[tensor], Vec::new(), to, self.shape(tensor));
            self.conversions.insert(key, converted);
        }
        self.conversions[&key]
    }

    pub fn reshape(&mut self, tensor: Handle, shape: Shape) -> Handle {
        if self.shape(tensor) == shape {
            return tensor;
        } else if !self.reshapes.contains_key(&(tensor, shape)) {
            let reshaped = self.copy(tensor, shape);
            self.reshapes.insert((tensor, shape), reshaped);
        }
        self.reshapes[&(tensor, shape)]
    }

    /// A new tensor of `shape` with the same elements.
    pub fn copy(&mut self, tensor: Handle, shape: Shape) -> Handle {
        let sizes = self.integers(shape.iter().copied());
        self.moving("RESHAPE", &[tensor, sizes], Vec::new(), shape)
    }

    /// The part of `tensor` that begins at `starts`, and has `shape`.
    pub fn slice(&mut self, tensor: Handle, starts: &[usize], shape: Shape) -> Handle {
        if self.shape(tensor) == shape {
            return tensor;
        }
        let operands =
            [tensor, self.integers(starts.iter().copied()), self.integers(shape.iter().copied())];
        self.moving("SLICE", &operands, Vec::new(), shape)
    }
}
