//! The text of a module, around its calls.
//!
//! A name from outside appears only as a string literal, or reduced to ASCII letters and digits.

use super::calls::Writer;
use super::program::{Array, MOST_BYTES, Program};
use super::{Error, Export, Port, Ports, literal};
use crate::Caller;
use crate::storage::Dense;
use std::sync::Arc;

/// Firmware need not use every item, and `cargo fmt` need not touch them.
const QUIET: &str = "#[allow(dead_code)]\n#[rustfmt::skip]";

/// Each of `headings` is a serial, and a comment that goes above the code for the values from that serial on.
pub(super) fn write(
    program: &Program,
    ports: Ports,
    first_state: &[Arc<Dense>],
    headings: &[(u64, String)],
) -> Result<Export, Error> {
    let (mut writer, mut problems) = (Writer::new(program), Vec::new());
    let body = body(&mut writer, headings, &mut problems);
    let firsts = program.state.iter().zip(first_state).filter(|(array, _)| !array.is_empty());
    let resets =
        firsts.map(|(array, first)| Ok(format!("        {}\n", writer.start(first, *array)?)));
    let resets = resets
        .collect::<Result<String, crate::ErrorKind>>()
        .map_err(|kind| Error::of(problems.clone(), kind))?;
    let (arena_bytes, constant_bytes) =
        (program.words.saturating_mul(8), writer.constant_bytes + writer.layers.bytes);
    for (what, bytes) in [("arena", arena_bytes), ("constants", constant_bytes)] {
        if bytes > MOST_BYTES {
            problems.push(format!(
                "the {what} would take {bytes} bytes, which is too many for a 32-bit processor"
            ));
        }
    }
    if !problems.is_empty() {
        return Err(Error::listing(problems));
    }
    let sides = [
        Side { name: "Inputs", ports: &ports.inputs, arrays: &program.inputs, is_mutable: true },
        Side {
            name: "Outputs",
            ports: &ports.outputs,
            arrays: &program.outputs,
            is_mutable: false,
        },
        Side { name: "State", ports: &ports.state, arrays: &program.state, is_mutable: true },
    ];
    let source = source(&writer, &sides, program.words, &body, &resets);
    let functions = writer.functions.iter().map(|function| function.name).collect();
    Ok(Export { source, arena_bytes, constant_bytes, ports, functions })
}

/// The statements of a run, under their comments.
fn body(
    writer: &mut Writer<'_>,
    mut headings: &[(u64, String)],
    problems: &mut Vec<String>,
) -> String {
    let (program, mut body) = (writer.program, String::new());
    let (mut heading, mut last) = (None, None);
    for (position, instruction) in
        program.instructions.iter().enumerate().filter(|(_, it)| !it.output.is_empty())
    {
        let chain = program.chain_at(position);
        let opened = chain.filter(|chain| chain.instructions.start == position);
        if let Some(chain) = opened {
            body += &format!("        for turn in 0..{} {{\n", chain.turns);
        }
        let indent = " ".repeat(if chain.is_some() { 12 } else { 8 });
        let due = headings.partition_point(|&(serial, _)| Some(serial) < instruction.serial);
        let new = headings.split_off(..due).and_then(<[_]>::last);
        heading = new.or(heading);
        // A loop that starts within an operator says again which that is.
        if let Some((_, heading)) = heading.filter(|_| new.is_some() || opened.is_some()) {
            body += &format!("{indent}// {heading}\n");
        }
        if let Some(caller) =
            instruction.caller.filter(|&caller| last.replace(caller) != Some(caller))
        {
            body += &format!("{indent}// {}\n", describe(caller));
        }
        match writer.instruction(instruction) {
            Ok(calls) => calls.iter().for_each(|call| body += &format!("{indent}{call}\n")),
            Err(kind) => problems
                .push(format!("{}: {kind}", instruction.caller.map_or("a step".into(), describe))),
        }
        if chain.is_some_and(|chain| chain.instructions.end == position + 1) {
            body += "        }\n";
        }
    }
    body
}

/// The call, without the folders of its file, which differ from one machine to the next.
fn describe(caller: Caller) -> String {
    let file = caller.location().file().rsplit(['/', '\\']).next().unwrap_or_default();
    format!(
        "{}, {}:{}",
        caller.operation().escape_default(),
        file.escape_default(),
        caller.location().line()
    )
}

fn source(
    writer: &Writer<'_>,
    [inputs, outputs, state]: &[Side<'_>; 3],
    words: usize,
    body: &str,
    resets: &str,
) -> String {
    let has_state = !state.ports.is_empty();
    let only_with_state = |text: &str| if has_state { text.to_owned() } else { String::new() };
    let start = only_with_state("        self.start();\n");
    let (mut parameters, mut notes) = (String::new(), String::new());
    for (number, function) in writer.functions.iter().enumerate() {
        parameters +=
            &format!(", function_{number}: &impl keepdim_autodiff::ScalarFn<{}>", function.arity);
        notes += &format!(
            "    ///\n    /// `function_{number}` is `{}`.\n",
            function.name.replace('`', "").escape_default()
        );
    }
    let state_methods = only_with_state(&format!(
        "
    /// The arrays that one run leaves for the next, to save or to replace.
    pub fn state(&mut self) -> State<'_> {{
{start}{}    }}

    /// Puts the state back as it was exported.
    pub fn reset(&mut self) {{
        self.has_started = false;
    }}

    fn start(&mut self) {{
        if core::mem::replace(&mut self.has_started, true) {{
            return;
        }}
        let memory = &mut planned::Memory::new(&mut self.words);
{resets}    }}
",
        state.value(writer, "", "")
    ));
    format!(
        "// Generated by keepdim. Export the function again rather than edit this.

#[allow(unused_imports)]
#[rustfmt::skip]
use {{keepdim_kernels::{{op, planned, shape}}, places::*}};

/// The bytes of a [`Model`]'s arena.
{QUIET}
pub const ARENA_BYTES: usize = {bytes};
{}{}{}
/// The function, and all the memory that it needs.
{QUIET}
pub struct Model {{
    words: [u64; {words}],
{}}}

#[rustfmt::skip]
impl Default for Model {{
    fn default() -> Self {{
        Self::new()
    }}
}}

#[allow(unused_mut, unused_variables, clippy::too_many_arguments)]
{QUIET}
impl Model {{
    /// A model that is all zeros, so that a `static` of it takes no flash.
    pub const fn new() -> Self {{
        Self {{ words: [0; {words}]{} }}
    }}

    /// Where to write the inputs. A run uses their memory, so write all of them before each.
    pub fn inputs(&mut self) -> Inputs<'_> {{
{}    }}
{state_methods}
    /// Computes the outputs. It fails only for an index out of range, an integer division by zero,
    /// or a matrix that cannot be factorised.
{notes}    pub fn run(&mut self{parameters}) -> keepdim_kernels::Result<Outputs<'_>> {{
{start}        let mut memory = planned::Memory::new(&mut self.words);
{body}        memory.finish()?;
{}    }}
}}

#[allow(unused_imports, clippy::approx_constant, clippy::excessive_precision)]
#[rustfmt::skip]
mod places {{
    use keepdim_kernels::planned::{planned};
{int8}
{}
{}{}}}
",
        inputs.items(),
        outputs.items(),
        only_with_state(&state.items()),
        only_with_state("    has_started: bool,\n"),
        only_with_state(", has_started: false"),
        inputs.value(writer, "", ""),
        outputs.value(writer, "Ok(", ")"),
        writer.places,
        writer.constants,
        writer.layers.text,
        bytes = words * 8,
        planned = if writer.cuts.is_empty() { "Place" } else { "{Cut, Place}" },
        int8 =
            if writer.layers.text.is_empty() { "" } else { "    use keepdim_kernels::int8::*;\n" },
    )
}

/// The inputs, the outputs or the state.
struct Side<'a> {
    name: &'static str,
    ports: &'a [Port],
    arrays: &'a [Array],
    is_mutable: bool,
}

impl Side<'_> {
    /// Its struct, and the table of its names and shapes.
    fn items(&self) -> String {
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
            self.conversions(),
        )
    }

    /// For each quantised array, what its integers mean, and a method to or from real values.
    fn conversions(&self) -> String {
        let items = |port: &Port| {
            let (field, count) = (port.field(), port.ty().shape().count());
            let constant = format!("{}_QUANTIZATION", field.to_uppercase());
            let method = if self.is_mutable {
                format!(
                    "/// Sets `{field}` to the integers nearest to `values`.
    pub fn quantize_{field}(&mut self, values: &[f32; {count}]) {{
        let _ = Self::{constant}.quantize(values, self.{field});
    }}"
                )
            } else {
                format!(
                    "/// The real values that `{field}` stands for.
    pub fn dequantize_{field}(&self) -> [f32; {count}] {{
        let mut values = [0.0; {count}];
        let _ = Self::{constant}.dequantize(self.{field}, &mut values);
        values
    }}"
                )
            };
            let ty = if port.quantization().is_some() {
                "int8::Quantization"
            } else {
                "quantized::Scaling"
            };
            // A scale is finite, and so prints as a literal with the same bits.
            let (scale, zero_point) = (port.scaling()?.scale(), port.scaling()?.zero_point());
            Some(format!(
                "    /// What the integers of `{field}` stand for.
    pub const {constant}: keepdim_kernels::{ty} =
        keepdim_kernels::{ty}::new({scale:?}, {zero_point});

    {method}
"
            ))
        };
        let items = self.ports.iter().filter_map(items).collect::<Vec<_>>().join("\n");
        if items.is_empty() {
            return items;
        }
        let lints = "#[allow(clippy::approx_constant, clippy::excessive_precision)]";
        format!("\n{lints}\n{QUIET}\nimpl {}<'_> {{\n{items}}}\n", self.name)
    }

    /// The body of a method that returns its struct. `open` and `close` wrap the final expression.
    fn value(&self, writer: &Writer<'_>, open: &str, close: &str) -> String {
        let offset = |array: &Array| {
            if array.layout.shape().count() == 0 { 0 } else { writer.offset(array) }
        };
        let mut fields: Vec<_> = self.ports.iter().zip(self.arrays).collect();
        let (mut text, mut source) = (String::new(), "planned::array(&self.words, ");
        if self.is_mutable {
            fields.sort_by_key(|(_, array)| {
                (offset(array) * array.dtype.bytes(), array.layout.shape().count())
            });
            (text, source) = (
                "        let mut arrays = planned::Arrays::new(&mut self.words);\n".into(),
                "arrays.take(",
            );
        }
        text += &format!("        {open}{} {{\n", self.name);
        for (port, array) in &fields {
            text += &format!("            {}: {source}{}),\n", port.field(), offset(array));
        }
        if fields.is_empty() {
            text += "            nothing: core::marker::PhantomData,\n";
        }
        text + &format!("        }}{close}\n")
    }
}
