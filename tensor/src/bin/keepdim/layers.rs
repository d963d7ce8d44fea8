//! `keepdim inspect` of a model.

use crate::Result;
use crate::output::{self, Table};
use keepdim::Type;
use keepdim::tflite::{Model, Operator, Quantization};
use std::{fs::File, io::Read, path::Path};

/// Whether the file's name or its first bytes say that it is a model.
pub fn is_model(path: &Path) -> bool {
    let mut start = [0; 8];
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tflite"))
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.ends_with(b"TFL3")
}

pub fn run(path: &Path) -> Result {
    let model = Model::load(path)?;
    let mut ports = Table::new(["", "field", "type", "scale", "zero point", "name"]);
    for (role, side) in [("input", model.inputs()), ("output", model.outputs())] {
        for port in side {
            let [scale, zero] = describe(port.quantization());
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
        let [scale, zero] = describe(operator.quantization());
        let (number, output) = (position.to_string(), operator.output().to_string());
        let (macs, bytes) = (operator.macs().to_string(), operator.weight_bytes().to_string());
        let (name, options) = (operator.name(), operator.options());
        layers.push([&number, name, &inputs, &output, &scale, &zero, &macs, &bytes, options]);
    }
    let macs: u64 = model.operators().iter().map(Operator::macs).sum();
    let module = model.export()?;
    let operators = model.operators().iter().enumerate();
    let notes = String::from_iter(operators.filter(|(_, it)| it.differs_from_micro()).map(|(position, it)| {
        format!(
            "note: TensorFlow Lite Micro would differ at operator {position}, {}: it ignores the output's scale and zero point\n",
            it.name()
        )
    }));
    let (flash, ram) = (module.constant_bytes(), module.arena_bytes());
    Ok(output::print(format_args!(
        "{ports}\n{layers}
MACs     {macs}
weights  {flash} bytes of flash once compiled, apart from code
RAM      {ram} bytes of arena, with the inputs and outputs, apart from the stack
{notes}"
    ))?)
}

fn describe(quantization: Option<Quantization>) -> [String; 2] {
    match quantization {
        Some(it) => [it.scale().to_string(), it.zero_point().to_string()],
        None => ["-".into(), "-".into()],
    }
}
