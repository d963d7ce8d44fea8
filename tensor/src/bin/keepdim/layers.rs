//! `keepdim inspect` of a model.

use crate::Result;
use crate::model::HINT;
use crate::output::{self, Table};
use keepdim::Type;
use keepdim::tflite::{Model, Operator, Scaling};
use std::{fs::File, io::Read, path::Path};

/// Whether the file's name or its first bytes say that it is a model.
pub fn is_model(path: &Path) -> bool {
    let mut start = [0; 8];
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tflite"))
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.ends_with(b"TFL3")
}

pub fn run(model: &Model) -> Result {
    let mut ports = Table::new(["", "field", "type", "scale", "zero point", "name"]);
    for (role, side) in
        [("input", model.inputs()), ("output", model.outputs()), ("state", model.state())]
    {
        for port in side {
            let [scale, zero] = describe(port.scaling());
            ports.push([role, port.field(), &port.ty().to_string(), &scale, &zero, port.name()]);
        }
    }
    let titles = [
        "",
        "operator",
        "inputs",
        "output",
        "scale",
        "zero point",
        "MACs",
        "weight bytes",
        "options",
    ];
    let mut layers = Table::new(titles);
    for (position, operator) in model.operators().iter().enumerate() {
        let shape = |ty: &Type| ty.shape().to_string();
        let inputs = Vec::from_iter(operator.inputs().iter().map(shape)).join(" ");
        let [scale, zero] = describe(operator.scaling());
        let (number, output) = (
            position.to_string(),
            Vec::from_iter(operator.outputs().iter().map(Type::to_string)).join(" "),
        );
        let (macs, bytes) = (operator.macs().to_string(), operator.weight_bytes().to_string());
        let (name, options) = (operator.name(), operator.options());
        layers.push([&number, name, &inputs, &output, &scale, &zero, &macs, &bytes, options]);
    }
    let macs: u64 = model.operators().iter().map(Operator::macs).sum();
    let module = model.export()?;
    let notes = String::from_iter(notes(model).map(|note| format!("note: {note}\n")));
    let state = if model.state().is_empty() { "" } else { " and the state" };
    let (flash, ram) = (module.constant_bytes(), module.arena_bytes());
    Ok(output::print(format_args!(
        "{ports}\n{layers}
MACs     {macs}
weights  {flash} bytes of flash once compiled, apart from code
RAM      {ram} bytes of arena, with the inputs and outputs{state}, apart from the stack
{notes}"
    ))?)
}

/// What a user might not expect.
fn notes(model: &Model) -> impl Iterator<Item = String> {
    let open = model
        .open_axes()
        .iter()
        .map(|open| format!("{open}, so these figures are for a size of 1: {HINT}"));
    let widened = model.operators().iter().any(Operator::widens_weights).then(|| {
        "its float16 or dynamic-range weights are widened to float32, so it runs in floats, and takes more flash than the file".into()
    });
    let different = model.operators().iter().enumerate().filter(|(_, it)| it.differs_from_micro());
    open.chain(widened).chain(different.map(|(position, it)| {
        format!("TensorFlow Lite Micro would differ at operator {position}, {}: it ignores the output's scale and zero point", it.name())
    }))
}

fn describe(scaling: Option<Scaling>) -> [String; 2] {
    match scaling {
        Some(it) => [it.scale().to_string(), it.zero_point().to_string()],
        None => ["-".into(), "-".into()],
    }
}
