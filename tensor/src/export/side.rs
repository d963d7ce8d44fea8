//! The structs of a module that lend its arrays.

use super::module::QUIET;
use super::weights::Weights;
use super::{Port, literal};

/// The inputs, the outputs or the state.
pub(super) struct Side<'a> {
    pub name: &'static str,
    pub ports: &'a [Port],
    /// Where each array starts, in elements.
    pub offsets: Vec<usize>,
    pub is_mutable: bool,
}

impl Side<'_> {
    /// Its struct, and the table of its names and shapes. Scales go to the `file`, if there is one.
    pub fn items(&self, file: Option<&mut Weights>) -> String {
        let (name, borrow) = (self.name, if self.is_mutable { "&'a mut" } else { "&'a" });
        let field = |port: &Port| {
            let (ty, element) = (port.ty(), literal::element(port.ty().dtype()));
            format!(
                "    /// `{ty}`.\n    pub {}: {borrow} [{element}; {}],\n",
                port.field(),
                ty.shape().count()
            )
        };
        let mut fields: String = self.ports.iter().map(field).collect();
        if fields.is_empty() {
            fields += "    nothing: core::marker::PhantomData<&'a ()>,\n";
        }
        let rows = self
            .ports
            .iter()
            .map(|port| format!("({}, &{})", literal::string(port.name()), port.ty().shape()));
        format!(
            "
/// The arrays, each in row-major order.
#[derive(Debug)]
{QUIET}
pub struct {name}<'a> {{
{fields}}}

/// The name and the shape of each field of [`{name}`].
{QUIET}
pub const {}: [(&str, &[usize]); {}] = {};
{}",
            name.to_uppercase(),
            self.ports.len(),
            literal::array(rows),
            self.conversions(file),
        )
    }

    /// For each quantised array, what its integers mean, and a method to or from real values.
    fn conversions(&self, mut file: Option<&mut Weights>) -> String {
        let items = |port: &Port| {
            let (field, count) = (port.field(), port.ty().shape().count());
            let (scale, zero_point) = (port.scaling()?.scale(), port.scaling()?.zero_point());
            let (ty, integer) = match port.quantization() {
                Some(_) => ("keepdim_kernels::int8::Quantization", "i8"),
                None => ("keepdim_kernels::quantized::Scaling", "i32"),
            };
            let (item, value, parameter) = match &mut file {
                Some(file) => {
                    let scale = file.number("f32", &scale.to_le_bytes());
                    let zero_point = file.number(integer, &zero_point.to_le_bytes());
                    let item = format!(
                        "pub fn {field}_quantization(weights: &Weights<'_>) -> {ty} {{
        {ty}::new({scale}, {zero_point})
    }}"
                    );
                    (item, format!("{field}_quantization(weights)"), ", weights: &Weights<'_>")
                }
                None => {
                    // A scale is finite, and so prints as a literal with the same bits.
                    let name = format!("{}_QUANTIZATION", field.to_uppercase());
                    let new = format!("{ty}::new({scale:?}, {zero_point})");
                    (format!("pub const {name}: {ty} =\n        {new};"), name, "")
                }
            };
            let method = if self.is_mutable {
                format!(
                    "/// Sets `{field}` to the integers nearest to `values`.
    pub fn quantize_{field}(&mut self{parameter}, values: &[f32; {count}]) {{
        let _ = Self::{value}.quantize(values, self.{field});
    }}"
                )
            } else {
                format!(
                    "/// The real values that `{field}` stands for.
    pub fn dequantize_{field}(&self{parameter}) -> [f32; {count}] {{
        let mut values = [0.0; {count}];
        let _ = Self::{value}.dequantize(self.{field}, &mut values);
        values
    }}"
                )
            };
            Some(format!(
                "    /// What the integers of `{field}` stand for.\n    {item}\n\n    {method}\n"
            ))
        };
        let items = self.ports.iter().filter_map(items).collect::<Vec<_>>().join("\n");
        if items.is_empty() {
            return items;
        }
        let lints = "#[allow(clippy::approx_constant, clippy::excessive_precision)]";
        format!("\n{lints}\n{QUIET}\nimpl {}<'_> {{\n{items}}}\n", self.name)
    }

    /// The body of a method that returns its struct, from the `words` that an expression borrows. `open` and `close` wrap the
    /// final expression.
    pub fn value(&self, words: &str, open: &str, close: &str) -> String {
        let mut fields: Vec<_> = self.ports.iter().zip(&self.offsets).collect();
        let (mut text, mut source) = (String::new(), format!("planned::array({words}, "));
        if self.is_mutable {
            fields.sort_by_key(|&(port, offset)| {
                (offset * port.ty().dtype().bytes(), port.ty().shape().count())
            });
            text = format!("        let mut arrays = planned::Arrays::new({words});\n");
            source = "arrays.take(".into();
        }
        text += &format!("        {open}{} {{\n", self.name);
        for (port, offset) in &fields {
            text += &format!("            {}: {source}{offset}),\n", port.field());
        }
        if fields.is_empty() {
            text += "            nothing: core::marker::PhantomData,\n";
        }
        text + &format!("        }}{close}\n")
    }
}
