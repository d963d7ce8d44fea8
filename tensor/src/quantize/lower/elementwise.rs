//! Arithmetic, functions of one element, and softmax.

use super::Lowering;
use super::tensors::{FLOAT, Handle, Writer, fused, no_finer_than};
use crate::ir::layer::{Encoding, Function};
use crate::ir::{Graph, Id, Recovered, Value};
use crate::model::tflite::write::Field::*;
use crate::quantize::Precision::{Float, Int8};
use crate::quantize::evaluate::function;
use crate::quantize::fold::constant;
use crate::quantize::plan::narrowed;
use crate::quantize::role::{Role, fixed_encoding};
use crate::{DType, Result, Tensor};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;
use keepdim_shape::Shape;

impl Lowering<'_> {
    /// `None` if TensorFlow Lite Micro has no operator for it.
    pub(super) fn elementwise(
        &mut self,
        id: Id,
        value: &Value,
        op: &Op,
        activation: Activation,
    ) -> Result<Option<Handle>> {
        let (precision, role) = (self.precision(id), self.network.groups.traits[id].role);
        if !is_writable(op, value.ty.dtype()) {
            return Ok(None);
        }
        let mut operands = match role {
            Role::Move => self.alike(id, value)?,
            _ => value
                .inputs
                .iter()
                .map(|&input| self.operand(input, precision))
                .collect::<Result<_>>()?,
        };
        // Unless some operand is stretched, the shape of the first does for all.
        let is_plain = value.inputs.iter().all(|&input| self.shape(input).count() == value.count());
        let first = self.out.shape(operands[0]);
        for (operand, &input) in operands.iter_mut().zip(&value.inputs) {
            *operand = self.out.reshape(*operand, if is_plain { first } else { self.shape(input) });
        }
        if role != Role::Arithmetic {
            let exponent = value.inputs.get(1).and_then(|&input| self.network.constant(input));
            return self
                .out
                .primitive(op, &operands, exponent, narrowed(value.ty.dtype()))
                .map(Some);
        }
        let [a, b] = [0, 1].map(|k| self.out.encoding(operands[k]).scale());
        let (name, least) = match op {
            Op::Add { .. } => ("ADD", a.max(b) / 1024.0),
            Op::Sub { .. } => ("SUB", a.max(b) / 1024.0),
            _ => ("MUL", a * b),
        };
        // The second option, which is on unless it is written, is for int16 scales that are powers of two.
        let options =
            [(0, fused(activation))].into_iter().chain((name != "MUL").then_some((1, Byte(0))));
        let encoding = if self.plan.given(id).is_some() || precision == Float {
            self.encoding(id)
        } else {
            no_finer_than(least, self.encoding(id))
        };
        Ok(Some(self.out.call(
            name,
            &operands,
            options.collect(),
            encoding,
            if is_plain { first } else { *value.shape() },
        )))
    }

    pub(super) fn prelu(&mut self, id: Id, value: &Value) -> Result<Handle> {
        let precision = self.precision(id);
        let operands =
            [self.shaped(value.inputs[0], precision)?, self.shaped(value.inputs[1], precision)?];
        let encoding =
            no_finer_than(self.out.encoding(operands[0]).scale() / 64.0, self.encoding(id));
        Ok(self.out.call("PRELU", &operands, Vec::new(), encoding, *value.shape()))
    }

    pub(super) fn softmax(&mut self, id: Id, input: Id, beta: f32) -> Result<Handle> {
        let (precision, layer) = (self.precision(id), Recovered::Softmax { beta });
        let x = self.shaped(input, precision)?;
        // The int8 kernel refuses a scale so small that every share is the same anyway.
        let x = self.out.convert(
            x,
            no_finer_than(if precision == Int8 { 1e-7 / beta } else { 0.0 }, self.out.encoding(x)),
        );
        let encoding =
            fixed_encoding(&layer, precision).filter(|_| precision != Float).unwrap_or(FLOAT);
        Ok(self.out.call("SOFTMAX", &[x], vec![(0, Real(beta))], encoding, self.shape(id)))
    }

    /// A standard operator where there is one, and otherwise a table in int8, or the formula in floats.
    pub(super) fn function(
        &mut self,
        id: Id,
        input: Id,
        formula: &Graph,
        known_as: Option<Function>,
    ) -> Result<Option<Handle>> {
        let (precision, planned) = (self.precision(id), self.encoding(id));
        let x = self.operand(input, precision)?;
        let layer = self.network.graph.values[id].layer();
        let fixed =
            layer.and_then(|layer| fixed_encoding(layer, precision)).filter(|_| precision != Float);
        let (name, options) = match known_as {
            _ if precision == Int8 && fixed.is_some_and(|fixed| fixed != planned) => {
                (None, Vec::new())
            }
            Some(Function::Logistic) => (Some("LOGISTIC"), Vec::new()),
            Some(Function::Tanh) => (Some("TANH"), Vec::new()),
            Some(Function::HardSwish) => (Some("HARD_SWISH"), Vec::new()),
            Some(Function::LeakyRelu { slope }) => (Some("LEAKY_RELU"), vec![(0, Real(slope))]),
            Some(Function::Clamp(Activation::Relu)) => (Some("RELU"), Vec::new()),
            // For integers, TensorFlow Lite Micro's ignores the result's encoding.
            Some(Function::Clamp(Activation::Relu6)) if precision == Float => {
                (Some("RELU6"), Vec::new())
            }
            _ => (None, Vec::new()),
        };
        Ok(match name {
            Some(name) => {
                let encoding =
                    fixed.unwrap_or(no_finer_than(self.out.encoding(x).scale() / 64.0, planned));
                Some(self.out.call(name, &[x], options, encoding, self.out.shape(x)))
            }
            None if precision == Int8 => Some(self.out.look_up(x, formula, planned)?),
            None => self.out.formula(x, formula)?,
        })
    }

    /// The real values of an array that the source holds as integers in `encoding`.
    pub(super) fn dequantize(&mut self, input: Id, encoding: Encoding) -> Result<Handle> {
        let integers = self.operand(input, Float)?;
        let steps = self.out.cast(integers, DType::F32);
        let centred = self.out.with_number("SUB", steps, encoding.zero_point() as f32)?;
        self.out.with_number("MUL", centred, encoding.scale())
    }
}

/// The one operator that is `op`, for a result of `dtype`.
fn operator(op: &Op, dtype: DType) -> Option<&'static str> {
    Some(match op {
        Op::Maximum { .. } if dtype == DType::Bool => "LOGICAL_OR",
        Op::Minimum { .. } if dtype == DType::Bool => "LOGICAL_AND",
        Op::Neg { .. } => "NEG",
        Op::Abs { .. } => "ABS",
        Op::Square { .. } => "SQUARE",
        Op::Relu { .. } => "RELU",
        Op::Sqrt { .. } => "SQRT",
        Op::Exp { .. } => "EXP",
        Op::Log { .. } => "LOG",
        Op::Sin { .. } => "SIN",
        Op::Cos { .. } => "COS",
        Op::Tanh { .. } => "TANH",
        Op::Sigmoid { .. } => "LOGISTIC",
        Op::Floor { .. } => "FLOOR",
        Op::Ceil { .. } => "CEIL",
        Op::Round { .. } => "ROUND",
        Op::Add { .. } => "ADD",
        Op::Sub { .. } => "SUB",
        Op::Mul { .. } => "MUL",
        Op::Div { .. } => "DIV",
        Op::Remainder { .. } => "FLOOR_MOD",
        Op::Maximum { .. } => "MAXIMUM",
        Op::Minimum { .. } => "MINIMUM",
        Op::Equal { .. } => "EQUAL",
        Op::NotEqual { .. } => "NOT_EQUAL",
        Op::Less { .. } => "LESS",
        Op::LessEqual { .. } => "LESS_EQUAL",
        Op::Select { .. } => "SELECT_V2",
        _ => return None,
    })
}

fn is_writable(op: &Op, dtype: DType) -> bool {
    let is_composed =
        matches!(op, Op::Expm1 { .. } | Op::Log1p { .. } | Op::Erf { .. } | Op::Pow { .. });
    operator(op, dtype).is_some()
        || matches!(op, Op::Cast { .. } | Op::Sign { .. })
        || is_composed && dtype.is_float()
}

/// Arithmetic on floats, and on integers that stand for themselves.
impl Writer {
    /// The operator of this `name` on `operands` that broadcast.
    fn broadcasting(
        &mut self,
        name: &'static str,
        operands: &[Handle],
        encoding: Encoding,
    ) -> Result<Handle> {
        let shape = operands
            .iter()
            .try_fold(Shape::SCALAR, |shape, &it| shape.broadcast(&self.shape(it)))?;
        Ok(self.call(name, operands, Vec::new(), encoding, shape))
    }

    fn binary(&mut self, name: &'static str, a: Handle, b: Handle) -> Result<Handle> {
        self.broadcasting(name, &[a, b], self.encoding(a))
    }

    fn number(&mut self, number: f32) -> Result<Handle> {
        self.constant(&Tensor::new(number), FLOAT)
    }

    fn with_number(&mut self, name: &'static str, x: Handle, number: f32) -> Result<Handle> {
        let number = self.constant(&Tensor::new(number), self.encoding(x))?;
        self.binary(name, x, number)
    }

    /// `op`, which [`is_writable`], to a result of `dtype`. `second` is its second operand, if that is constant.
    fn primitive(
        &mut self,
        op: &Op,
        operands: &[Handle],
        second: Option<Tensor>,
        dtype: DType,
    ) -> Result<Handle> {
        let x = operands[0];
        if let Some(name) = operator(op, dtype) {
            let is_extreme = matches!(op, Op::Maximum { .. } | Op::Minimum { .. });
            return self.broadcasting(
                name,
                operands,
                if is_extreme { self.encoding(x) } else { Encoding::plain(dtype) },
            );
        }
        match op {
            Op::Expm1 { .. } => {
                let power = self.unary("EXP", x);
                self.with_number("SUB", power, 1.0)
            }
            Op::Log1p { .. } => self.with_number("ADD", x, 1.0).map(|sum| self.unary("LOG", sum)),
            Op::Erf { .. } => self.erf(x),
            Op::Pow { .. } => {
                self.power(x, operands[1], second.and_then(|it| it.cast(DType::F32).item().ok()))
            }
            Op::Sign { .. } => {
                let (x, zero) = (self.cast(x, DType::F32), self.number(0.0)?);
                let [above, below] = [[zero, x], [x, zero]].map(|pair| {
                    self.broadcasting("LESS", &pair, Encoding::plain(DType::Bool))
                        .map(|it| self.cast(it, dtype))
                });
                self.binary("SUB", above?, below?)
            }
            _ => Ok(self.cast(x, dtype)),
        }
    }

    /// It is `tanh` of an odd polynomial, to within 3e-6. That is a minimax fit on 0 to 4, and goes on rising beyond.
    fn erf(&mut self, x: Handle) -> Result<Handle> {
        let square = self.unary("SQUARE", x);
        let mut sum = self.with_number("MUL", square, 3.224_417e-5)?;
        let inner = [-4.151_387e-4, -4.968_225e-4, 0.102_932_93].map(|it| (it, square));
        for (coefficient, factor) in inner.into_iter().chain([(1.128_358_1, x)]) {
            sum = self.with_number("ADD", sum, coefficient)?;
            sum = self.binary("MUL", sum, factor)?;
        }
        Ok(self.unary("TANH", sum))
    }

    /// A whole `known` exponent becomes products, which are right for a negative `base` too.
    fn power(&mut self, base: Handle, exponent: Handle, known: Option<f32>) -> Result<Handle> {
        match known {
            Some(0.5) => Ok(self.unary("SQRT", base)),
            Some(-0.5) => Ok(self.unary("RSQRT", base)),
            Some(whole) if whole.fract() == 0.0 && (1.0..=65536.0).contains(&whole.abs()) => {
                let (count, mut result) = (whole.abs() as u32, base);
                for bit in (0..count.ilog2()).rev() {
                    result = self.unary("SQUARE", result);
                    if count >> bit & 1 == 1 {
                        result = self.binary("MUL", result, base)?;
                    }
                }
                let one = self.number(1.0)?;
                if whole < 0.0 { self.binary("DIV", one, result) } else { Ok(result) }
            }
            Some(other) if other.fract() != 0.0 => self.power_of_positive(base, exponent),
            // Some exponent may be whole. The floor under the base is for 0 to the power of 0.
            _ => {
                let size = self.unary("ABS", base);
                let size = self.with_number("MAXIMUM", size, f32::MIN_POSITIVE)?;
                let (power, zero) = (self.power_of_positive(size, exponent)?, self.number(0.0)?);
                let is_negative =
                    self.broadcasting("LESS", &[base, zero], Encoding::plain(DType::Bool))?;
                let (is_negative, is_odd) = (
                    self.cast(is_negative, DType::F32),
                    self.with_number("FLOOR_MOD", exponent, 2.0)?,
                );
                let flips = self.binary("MUL", is_negative, is_odd)?;
                let flips = self.with_number("MUL", flips, -2.0)?;
                let sign = self.with_number("ADD", flips, 1.0)?;
                self.binary("MUL", power, sign)
            }
        }
    }

    fn power_of_positive(&mut self, base: Handle, exponent: Handle) -> Result<Handle> {
        let logarithm = self.unary("LOG", base);
        self.binary("MUL", logarithm, exponent).map(|product| self.unary("EXP", product))
    }

    /// `None` if some step of the `formula` has no operator.
    fn formula(&mut self, x: Handle, formula: &Graph) -> Result<Option<Handle>> {
        let op_of = |value: &Value| {
            if let Some(&Recovered::Elementwise(op, _)) = value.layer() { Some(op) } else { None }
        };
        if !formula
            .values
            .iter()
            .all(|value| op_of(value).is_none_or(|op| is_writable(&op, value.ty.dtype())))
        {
            return Ok(None);
        }
        let mut tensors = Vec::with_capacity(formula.values.len());
        for value in &formula.values {
            let (dtype, operands) = (
                narrowed(value.ty.dtype()),
                Vec::from_iter(value.inputs.iter().map(|&it| tensors[it])),
            );
            tensors.push(match (constant(value), op_of(value)) {
                (Some(constant), _) => self.constant(&constant, Encoding::plain(dtype))?,
                (_, Some(op)) => {
                    let second =
                        value.inputs.get(1).and_then(|&input| constant(&formula.values[input]));
                    self.primitive(&op, &operands, second, dtype)?
                }
                _ => x,
            });
        }
        Ok(Some(tensors[formula.outputs[0]]))
    }

    /// Any function of int8, as a table of its 256 results in `encoding`.
    fn look_up(&mut self, x: Handle, formula: &Graph, encoding: Encoding) -> Result<Handle> {
        let from = self.encoding(x);
        let points =
            Tensor::from_fn([256], |k| from.scale() * (k as i32 - 128 - from.zero_point()) as f32);
        let table = self.constant(&function(formula, &points)?, encoding)?;
        let wide = self.cast(x, DType::I32);
        let positions = self.with_number("ADD", wide, 128.0)?;
        Ok(self.moving("GATHER", &[table, positions], Vec::new(), self.shape(x)))
    }
}
