//! An int8 layer as the arguments of its call, and the statics that those name.

use super::literal;
use crate::cpu::int8::{Kernel, PackedWeights};
use keepdim_kernels::int8::{Geometry, Multiplier, Output, Quantization};
use std::collections::HashMap;

/// The statics of a module's layers. Equal ones are written once.
#[derive(Default)]
pub(super) struct Statics {
    pub text: String,
    /// The size of the weights, multipliers and tables among them.
    pub bytes: usize,
    /// The number of each, by its type and value.
    numbers: HashMap<String, usize>,
}

impl Statics {
    /// The arguments of `kernel` that go before its inputs, and those that go after.
    pub fn arguments(&mut self, kernel: &Kernel) -> (Vec<String>, Vec<String>) {
        let before = match kernel {
            Kernel::Convolve(geometry, weights) | Kernel::ConvolveDepthwise(geometry, weights) => {
                vec![self.geometry(geometry), self.filters(weights)]
            }
            Kernel::Dense(weights) => vec![self.filters(weights)],
            Kernel::Pool { geometry, output: range, fill, .. } => {
                let window = [self.geometry(geometry), self.add("Output", output(*range), 0)];
                window.into_iter().chain(fill.map(|fill| fill.to_string())).collect()
            }
            Kernel::Mean { mean, .. } => {
                let (count, zero) = (mean.count(), mean.input_zero_point());
                let (by, to) = (multiplier(mean.multiplier()), output(mean.output()));
                vec![self.add("Mean", format!("Mean::new({count}, {zero}, {by}, {to})"), 0)]
            }
            Kernel::Softmax { softmax, .. } => {
                let by = multiplier(softmax.multiplier());
                vec![self.add("Softmax", format!("Softmax::new({by})"), 0)]
            }
            Kernel::Table(table) => {
                let entries = literal::array(table.entries().iter().map(i8::to_string));
                vec![self.add("Table", format!("Table::new({entries})"), 256)]
            }
            Kernel::Add { add, .. } => {
                let (zeros, [a, b]) =
                    (add.zero_points(), add.operand_multipliers().map(multiplier));
                let (by, to) = (multiplier(add.multiplier()), output(add.output()));
                let sign = if add.is_difference() { ".difference()" } else { "" };
                vec![self.add(
                    "Add",
                    format!("Add::new({zeros:?}, [{a}, {b}], {by}, {to}){sign}"),
                    0,
                )]
            }
            Kernel::Mul { mul, .. } => {
                let zeros = mul.zero_points();
                let (by, to) = (multiplier(mul.multiplier()), output(mul.output()));
                vec![self.add("Mul", format!("Mul::new({zeros:?}, {by}, {to})"), 0)]
            }
            Kernel::Quantize(meaning) | Kernel::Dequantize(meaning) => {
                vec![self.add("Quantization", quantization(*meaning), 0)]
            }
        };
        match kernel {
            Kernel::Mean { inner: size, .. } | Kernel::Softmax { size, .. } => {
                (before, vec![size.to_string()])
            }
            _ => (before, Vec::new()),
        }
    }

    /// An expression that borrows a static with this `value`, whose elements take `bytes`.
    fn add(&mut self, ty: &str, value: String, bytes: usize) -> String {
        let next = self.numbers.len();
        let number = self.numbers.entry(format!("{ty} = {value}")).or_insert_with_key(|item| {
            self.text += &format!("    pub static L{next}: {};\n", item.replace('\n', "\n    "));
            self.bytes += bytes;
            next
        });
        format!("&L{number}")
    }

    fn array(&mut self, element: &str, size: usize, items: Vec<String>) -> String {
        let (ty, bytes) = (format!("[{element}; {}]", items.len()), size * items.len());
        self.add(&ty, literal::array(items.into_iter()), bytes)
    }

    fn filters(&mut self, weights: &PackedWeights) -> String {
        let PackedWeights { packed, depth, multipliers, input_zero_point: zero, output: range } =
            weights;
        let words = packed.iter().map(|word| format!("{word:#010x}")).collect();
        let packed = self.array("u32", size_of::<u32>(), words);
        let each = multipliers.iter().copied().map(multiplier).collect();
        let (by, to) = (self.array("Multiplier", size_of::<Multiplier>(), each), output(*range));
        self.add("Filters<'_>", format!("Filters::new({packed}, {depth}, {by}, {zero}, {to})"), 0)
    }

    fn geometry(&mut self, geometry: &Geometry) -> String {
        let (input, taps, outputs) = (geometry.input(), geometry.taps(), geometry.outputs());
        let mut value = format!("Geometry::new({input:?}, {taps:?}, {outputs:?})");
        for (name, sizes, default) in [
            ("stride", geometry.stride(), 1),
            ("dilation", geometry.dilation(), 1),
            ("before", geometry.before(), 0),
        ] {
            if sizes != [default; 2] {
                value += &format!(".with_{name}({sizes:?})");
            }
        }
        self.add("Geometry", value, 0)
    }
}

fn multiplier(by: Multiplier) -> String {
    format!("Multiplier::new({}, {})", by.mantissa(), by.shift())
}

fn output(range: Output) -> String {
    format!("Output::new({}, {}, {})", range.zero_point(), range.min(), range.max())
}

/// Its scale is finite, and so prints as a literal with the same bits.
pub(super) fn quantization(meaning: Quantization) -> String {
    format!("Quantization::new({:?}, {})", meaning.scale(), meaning.zero_point())
}
