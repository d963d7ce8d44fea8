//! Preparation and running together, against the outputs that `xtask/python/int8_cases.py` took
//! from TensorFlow Lite Micro.

use crate::support::at_every_level;
use keepdim_kernels::Result;
use keepdim_kernels::int8::{self, *};
use keepdim_kernels::shape::{Padding, Window};
use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::str::FromStr;

struct Case<'a> {
    operator: &'a str,
    fields: HashMap<&'a str, &'a str>,
}

impl Case<'_> {
    fn numbers<T: FromStr<Err: Debug>>(&self, name: &str) -> Vec<T> {
        self.fields[name].split(',').map(|number| number.parse().unwrap()).collect()
    }

    fn number<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.numbers(name).remove(0)
    }

    fn array(&self, name: &str) -> Vec<i8> {
        let Some(hex) = self.fields.get(name) else { return (i8::MIN..=i8::MAX).collect() };
        (0..hex.len() / 2)
            .map(|k| u8::from_str_radix(&hex[2 * k..][..2], 16).unwrap() as i8)
            .collect()
    }

    fn activation(&self) -> Activation {
        let codes =
            [Activation::None, Activation::Relu, Activation::ReluMinus1To1, Activation::Relu6];
        codes[self.number::<usize>("activation")]
    }

    fn run(&self, out: &mut [i8]) -> Result {
        let pairs = self.numbers("scales").into_iter().zip(self.numbers("zeros"));
        let all: Vec<_> = pairs.map(|(scale, zero)| Quantization::new(scale, zero)).collect();
        let (x, y, a) = (all[0], all[all.len() - 1], &self.array("a"));
        let add = || Add::prepare([x, all[1]], y, self.activation());
        let bounds = || Output::prepare(y, self.activation());
        match self.operator {
            "QUANTIZE" => Table::requantize(x, y)?.run(a, out),
            "RELU" => Table::relu(x, y)?.run(a, out),
            "RELU6" => Table::relu6(x)?.run(a, out),
            "LEAKY_RELU" => Table::leaky_relu(x, y, self.number("alpha"))?.run(a, out),
            "LOGISTIC" => Table::logistic(x, y)?.run(a, out),
            "TANH" => Table::tanh(x, y)?.run(a, out),
            "HARD_SWISH" => Table::hard_swish(x, y)?.run(a, out),
            "SOFTMAX" => {
                Softmax::prepare(x, y, self.number("beta"))?.run(a, self.number("size"), out)
            }
            "ADD" => add()?.run(a, &self.array("b"), out),
            "SUB" => add()?.difference().run(a, &self.array("b"), out),
            "MUL" => Mul::prepare([x, all[1]], y, self.activation())?.run(a, &self.array("b"), out),
            "MEAN" => Mean::prepare(x, y, self.number("count"))?.run(a, self.number("inner"), out),
            "AVERAGE_POOL_2D" => int8::average_pool(&geometry()?, bounds()?, a, out),
            "MAX_POOL_2D" => int8::max_pool(&geometry()?, bounds()?, a, out),
            "QUANTIZE_FLOATS" => x.quantize(&self.numbers("reals"), out),
            _ => self.run_filters([x, y], a, out),
        }
    }

    fn run_filters(&self, [x, y]: [Quantization; 2], input: &[i8], out: &mut [i8]) -> Result {
        let (bias, is_dense) = (self.numbers("bias"), self.operator == "FULLY_CONNECTED");
        let weights = if is_dense { vec![0; bias.len()] } else { self.array("weights") };
        let depth = weights.len() / bias.len();
        let mut packed = vec![0; Filters::packed_len(bias.len(), depth)];
        let is_depthwise = self.operator == "DEPTHWISE_CONV_2D";
        let pack = if is_depthwise { Filters::pack_depthwise } else { Filters::pack };
        pack(&weights, &bias, x.zero_point(), &mut packed)?;
        let multiplier = |scale| Multiplier::of_product(x.scale(), scale, y.scale());
        let multipliers: Result<Vec<_>> =
            self.numbers("weight_scales").into_iter().map(multiplier).collect();
        let (multipliers, output) = (multipliers?, Output::prepare(y, Activation::None)?);
        let filters = Filters::new(&packed, depth, &multipliers, x.zero_point(), output);
        if is_dense {
            return int8::dense(&filters, input, out, &mut [0; 999]);
        }
        let kernel = if is_depthwise { int8::convolve_depthwise } else { int8::convolve };
        kernel(&geometry()?, &filters, input, out, &mut [0; 999])
    }
}

fn geometry() -> Result<Geometry> {
    Geometry::prepare(
        [1, 6, 7, 5],
        [3, 2],
        &Window::new().with_stride([2, 3]).with_padding([Padding::Same; 2]),
    )
}

#[test]
fn every_operator_equals_tflite_micro() {
    at_every_level(compare_every_case);
}

fn compare_every_case() {
    let mut operators = BTreeSet::new();
    for (number, line) in (1..).zip(include_str!("oracle.txt").lines()) {
        let (operator, fields) = line.split_once(' ').unwrap();
        let fields = fields.split(' ').map(|field| field.split_once('=').unwrap()).collect();
        let case = Case { operator, fields };
        let expected = case.array("out");
        operators.insert(operator);
        if operator == "DEQUANTIZE" {
            let mut reals = vec![f32::NAN; expected.len()];
            let meaning = Quantization::new(case.number("scales"), case.number("zeros"));
            meaning.dequantize(&expected, &mut reals).unwrap();
            assert_eq!(reals, case.numbers::<f32>("reals"));
        } else {
            let mut out = vec![99; expected.len()];
            case.run(&mut out).unwrap();
            assert_eq!(out, expected, "{operator} on line {number}");
        }
    }
    assert_eq!(operators.len(), 19);
}
