//! The supported operators, and their options as `schema.fbs` numbers them.

use super::error::malformed;
use super::flatbuffer::Table;
use super::{Result, limits, names, schema};
use crate::ir::layer::Function;
use keepdim_kernels::int8::Activation;
use keepdim_shape::{Padding, Window};
use std::ops::RangeInclusive;

/// What an operator does, whatever the types of its operands.
#[derive(Clone)]
pub(super) enum Operation {
    Convolve(Sliding),
    /// A `multiplier` of 0 leaves it to the weights.
    ConvolveDepthwise {
        sliding: Sliding,
        multiplier: i32,
    },
    FullyConnected {
        activation: Activation,
        keeps_axes: bool,
    },
    Pool {
        sliding: Sliding,
        taps: [usize; 2],
        is_max: bool,
    },
    Mean {
        keeps_axes: bool,
    },
    Arithmetic(Arithmetic, Activation),
    Function(Function),
    Softmax {
        beta: f32,
    },
    Quantize,
    Dequantize,
    Concatenate {
        axis: i32,
    },
    Pack {
        axis: i32,
        count: i32,
    },
    Pad,
    Reshape {
        sizes: Vec<i32>,
    },
    ExpandDims,
    Squeeze {
        axes: Vec<i32>,
    },
    Transpose,
    StridedSlice(Masks),
    SpaceToDepth {
        block: usize,
    },
    DepthToSpace {
        block: usize,
    },
    Shape,
}

/// How a window moves, and the clamp on its results.
#[derive(Clone, Copy)]
pub(super) struct Sliding {
    pub is_same: bool,
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub activation: Activation,
}

#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
}

/// Each has a bit for each item of a slice.
#[derive(Clone, Copy)]
pub(super) struct Masks {
    pub begin: u32,
    pub end: u32,
    pub ellipsis: u32,
    pub new_axis: u32,
    pub shrink: u32,
}

impl Sliding {
    pub fn window(&self) -> Window<2> {
        let padding = if self.is_same { Padding::Same } else { Padding::Explicit(0, 0) };
        Window::new()
            .with_stride(self.stride)
            .with_dilation(self.dilation)
            .with_padding([padding; 2])
    }
}

/// Reads one operator's options, and notes each that is not supported.
struct Options<'a, 'b> {
    name: &'static str,
    table: Table<'a>,
    refusals: &'b mut Vec<String>,
}

impl Options<'_, '_> {
    fn refuse(&mut self, is_set: bool, option: impl std::fmt::Display) {
        self.refusals.extend(is_set.then(|| format!("{} with {option}", self.name)));
    }

    fn activation(&mut self, field: usize) -> Result<Activation> {
        let name = match self.table.number::<u8>(field)? {
            0 => return Ok(Activation::None),
            1 => return Ok(Activation::Relu),
            2 => return Ok(Activation::ReluMinus1To1),
            3 => return Ok(Activation::Relu6),
            4 => "TANH".into(),
            5 => "SIGN_BIT".into(),
            other => format!("number {other}"),
        };
        self.refuse(true, format_args!("the fused activation {name}"));
        Ok(Activation::None)
    }

    fn size(&self, what: &str, field: usize, default: i32) -> Result<usize> {
        match self.table.number_or(field, default)? {
            size @ ..1 => malformed(format!("its {what} is {size}")),
            size => limits::check(&format!("cells of {what}"), size, limits::REACH)
                .map(|()| size as usize),
        }
    }

    /// A height and a width. The schema has the width first.
    fn sizes(&self, what: &str, field: usize, default: i32) -> Result<[usize; 2]> {
        Ok([self.size(what, field + 1, default)?, self.size(what, field, default)?])
    }

    fn sliding(&mut self, activation: usize, dilation: Option<usize>) -> Result<Sliding> {
        let padding = self.table.number::<u8>(0)?;
        self.refuse(padding > 1, format_args!("padding number {padding}"));
        Ok(Sliding {
            is_same: padding == 0,
            activation: self.activation(activation)?,
            stride: self.sizes("stride", 1, 0)?,
            dilation: dilation.map_or(Ok([1; 2]), |field| self.sizes("dilation", field, 1))?,
        })
    }

    /// `quantized_bias_type`, which is FLOAT32 when it is not set.
    fn bias_type(&mut self, field: usize) -> Result<()> {
        let name = names::tensor_type(self.table.number(field)?);
        self.refuse(name != "FLOAT32" && name != "INT32", format_args!("sums of type {name}"));
        Ok(())
    }

    /// The operation, the tag of its options in `BuiltinOptions`, and how many fields those have.
    fn read(&mut self) -> Result<Option<(Operation, u8, usize)>> {
        use Operation::*;
        let table = self.table;
        Ok(Some(match self.name {
            "CONV_2D" => {
                self.bias_type(6)?;
                (Convolve(self.sliding(3, Some(4))?), 1, 7)
            }
            "DEPTHWISE_CONV_2D" => {
                let (sliding, multiplier) = (self.sliding(4, Some(5))?, table.number(3)?);
                (ConvolveDepthwise { sliding, multiplier }, 2, 7)
            }
            // Field 3 concerns only float inputs with integer weights, which are refused.
            "FULLY_CONNECTED" => {
                self.refuse(table.flag(1)?, "shuffled weights");
                self.refuse(!table.bytes(5)?.is_empty(), "a `quant_spec`");
                self.bias_type(4)?;
                let (activation, keeps_axes) = (self.activation(0)?, table.flag(2)?);
                (FullyConnected { activation, keeps_axes }, 8, 6)
            }
            "AVERAGE_POOL_2D" | "MAX_POOL_2D" => {
                let (sliding, taps) = (self.sliding(5, None)?, self.sizes("window", 3, 0)?);
                (Pool { sliding, taps, is_max: self.name == "MAX_POOL_2D" }, 5, 6)
            }
            "MEAN" => (Mean { keeps_axes: table.flag(0)? }, 27, 1),
            // Field 1 concerns only int16.
            "ADD" => (Arithmetic(self::Arithmetic::Add, self.activation(0)?), 11, 2),
            "SUB" => (Arithmetic(self::Arithmetic::Sub, self.activation(0)?), 28, 2),
            "MUL" => (Arithmetic(self::Arithmetic::Mul, self.activation(0)?), 21, 1),
            "LOGISTIC" => (Function(self::Function::Logistic), 0, 0),
            "TANH" => (Function(self::Function::Tanh), 0, 0),
            "RELU" => (Function(self::Function::Relu), 0, 0),
            "RELU6" => (Function(self::Function::Relu6), 0, 0),
            "LEAKY_RELU" => {
                (Function(self::Function::LeakyRelu { slope: table.number(0)? }), 75, 1)
            }
            "HARD_SWISH" => (Function(self::Function::HardSwish), 91, 0),
            "SOFTMAX" => (Softmax { beta: table.number(0)? }, 9, 1),
            "QUANTIZE" => (Quantize, 89, 0),
            "DEQUANTIZE" => (Dequantize, 38, 0),
            "CONCATENATION" => {
                self.refuse(table.flag(1)?, "a fused activation");
                (Concatenate { axis: table.number(0)? }, 10, 2)
            }
            "PACK" => (Pack { count: table.number(0)?, axis: table.number(1)? }, 59, 2),
            "PAD" => (Pad, 22, 0),
            "RESHAPE" => (Reshape { sizes: table.vector(0)? }, 17, 1),
            "EXPAND_DIMS" => (ExpandDims, 52, 0),
            "SQUEEZE" => (Squeeze { axes: table.vector(0)? }, 30, 1),
            "TRANSPOSE" => (Transpose, 26, 0),
            "STRIDED_SLICE" => {
                self.refuse(table.flag(5)?, "ends that are offsets");
                let [begin, end, ellipsis, new_axis, shrink] =
                    [0, 1, 2, 3, 4].map(|k| table.number(k));
                let (begin, end, ellipsis, new_axis) = (begin?, end?, ellipsis?, new_axis?);
                (StridedSlice(Masks { begin, end, ellipsis, new_axis, shrink: shrink? }), 32, 6)
            }
            "SPACE_TO_DEPTH" => (SpaceToDepth { block: self.size("block", 0, 0)? }, 19, 1),
            "DEPTH_TO_SPACE" => (DepthToSpace { block: self.size("block", 0, 0)? }, 94, 1),
            // Its one field repeats the type of its output.
            "SHAPE" => (Shape, 55, 1),
            _ => return Ok(None),
        }))
    }
}

impl Operation {
    /// What `operator` does, if it is supported. An option that is not joins `refusals`, and is read
    /// as its default, so that the rest of the operator can still be checked.
    pub fn read(
        operator: &schema::Operator<'_>,
        refusals: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let name = match &operator.name {
            Ok(name) => *name,
            Err(description) => {
                refusals.push(description.clone());
                return Ok(None);
            }
        };
        let mut options = Options { name, table: operator.options, refusals };
        let Some((operation, tag, fields)) = options.read()? else {
            refusals.push(format!("the operator {name}"));
            return Ok(None);
        };
        let has_options = operator.options.first_from(0).is_some();
        if operator.options_type != tag && has_options {
            return malformed("its options are those of another operator");
        }
        if let Some(field) = operator.options.first_from(fields) {
            options.refuse(true, format_args!("option number {field}, from a later schema"));
        }
        options.refuse(operator.has_extras, "custom options or state");
        Ok(Some(operation))
    }

    /// How many inputs it takes.
    pub fn arity(&self) -> RangeInclusive<usize> {
        match self {
            Self::Convolve(_) | Self::ConvolveDepthwise { .. } | Self::FullyConnected { .. } => {
                2..=3
            }
            Self::Mean { .. } | Self::Arithmetic(..) => 2..=2,
            Self::Pad | Self::ExpandDims | Self::Transpose => 2..=2,
            Self::Concatenate { .. } | Self::Pack { .. } => 1..=usize::MAX,
            Self::Reshape { .. } => 1..=2,
            Self::StridedSlice(_) => 4..=4,
            _ => 1..=1,
        }
    }

    /// The options that shapes do not show, for people.
    pub fn describe(&self) -> String {
        let (mut words, mut fused) = (Vec::new(), Activation::None);
        let pair = |what: &str, [down, across]: [usize; 2]| {
            (down * across > 1).then(|| format!("{what} {down}x{across}"))
        };
        if let Self::Pool { taps, .. } = self {
            words.extend(pair("window", *taps));
        }
        match self {
            Self::Convolve(sliding)
            | Self::ConvolveDepthwise { sliding, .. }
            | Self::Pool { sliding, .. } => {
                words.push(if sliding.is_same { "SAME" } else { "VALID" }.into());
                words.extend(pair("stride", sliding.stride));
                words.extend(pair("dilation", sliding.dilation));
                fused = sliding.activation;
            }
            Self::FullyConnected { activation, .. } | Self::Arithmetic(_, activation) => {
                fused = *activation;
            }
            Self::Function(Function::LeakyRelu { slope }) => words.push(format!("alpha {slope}")),
            Self::Softmax { beta } if *beta != 1.0 => words.push(format!("beta {beta}")),
            _ => {}
        }
        match fused {
            Activation::Relu => words.push("RELU".into()),
            Activation::Relu6 => words.push("RELU6".into()),
            Activation::ReluMinus1To1 => words.push("RELU_N1_TO_1".into()),
            _ => {}
        }
        words.join(", ")
    }
}
