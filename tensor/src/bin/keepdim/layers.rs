//! `keepdim inspect` of a model.

use crate::Result;
use crate::model::{HINT, Model};
use crate::output::{self, Table};
use keepdim::export::{self, Export, Options};
use keepdim::tflite::{self, Operator, Scaling};
use keepdim::{Type, onnx};

/// Compiling a model whose constants have more bytes takes long, and no microcontroller could hold it.
const MOST_COMPILED: usize = 32 << 20;

pub fn run(model: &Model, options: &Options) -> Result {
    let text = match model {
        Model::Tflite(model) => of_tflite(model, options)?,
        Model::Onnx(model) => of_onnx(model, options)?,
    };
    Ok(output::print(text)?)
}

fn of_onnx(model: &onnx::Model, options: &Options) -> Result<String> {
    let mut ports = Table::new(["", "type", "name"]);
    for (role, side) in [("input", model.inputs()), ("output", model.outputs())] {
        side.iter().for_each(|info| ports.push([role, &info.to_string(), info.name()]));
    }
    let mut weights = Table::new(["weight", "type"]);
    for (name, tensor) in model.weights() {
        weights.push([name, &tensor.ty().map_or(String::new(), |ty| ty.to_string())]);
    }
    let operators = model.operators();
    let bytes: usize = operators.iter().map(Operator::weight_bytes).sum();
    let sizes = match model.fixed_inputs() {
        Err(open) => format!("note: {open}; for its types and its memory, {HINT}\n"),
        // What was asked for outright is an error if it cannot be had.
        Ok(_) if *options != Options::new() => {
            macs(&operators) + &memory(&model.export_with(options)?)
        }
        Ok(_) => costs(&operators, bytes, || model.export()),
    };
    Ok(format!("{ports}\n{weights}\n{}\n{sizes}", layers(&operators)))
}

/// The work and the memory that a model needs.
pub fn sizes(model: &tflite::Model) -> String {
    let bytes = model.operators().iter().map(Operator::weight_bytes).sum();
    costs(model.operators(), bytes, || model.export())
}

/// `bytes` is the size of the weights.
fn costs(
    operators: &[Operator],
    bytes: usize,
    export: impl FnOnce() -> std::result::Result<Export, export::Error>,
) -> String {
    match (bytes <= MOST_COMPILED).then(export) {
        None => format!("{}weights  {bytes} bytes\n", macs(operators)),
        Some(Ok(module)) => macs(operators) + &memory(&module),
        Some(Err(error)) => {
            format!("note: it cannot be compiled: {}\n", error.problems().join("; "))
        }
    }
}

fn of_tflite(model: &tflite::Model, options: &Options) -> Result<String> {
    let mut ports = Table::new(["", "field", "type", "scale", "zero point", "name"]);
    for (role, side) in
        [("input", model.inputs()), ("output", model.outputs()), ("state", model.state())]
    {
        for port in side {
            let [scale, zero] = describe(port.scaling());
            ports.push([role, port.field(), &port.ty().to_string(), &scale, &zero, port.name()]);
        }
    }
    let notes = String::from_iter(notes(model).map(|note| format!("note: {note}\n")));
    let (operators, memory) = (model.operators(), memory(&model.export_with(options)?));
    Ok(format!("{ports}\n{}\n{}{memory}{notes}", layers(operators), macs(operators)))
}

fn layers(operators: &[Operator]) -> Table<9> {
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
    for (position, operator) in operators.iter().enumerate() {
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
    layers
}

fn macs(operators: &[Operator]) -> String {
    format!("MACs     {}\n", operators.iter().map(Operator::macs).fold(0, u64::saturating_add))
}

fn memory(module: &Export) -> String {
    let state = if module.state().is_empty() { "" } else { " and the state" };
    let (flash, ram) = (module.constant_bytes(), module.arena_bytes());
    format!(
        "weights  {flash} bytes of flash once compiled, apart from code
RAM      {ram} bytes of arena, with the inputs and outputs{state}, apart from the stack
"
    )
}

/// What a user might not expect.
fn notes(model: &tflite::Model) -> impl Iterator<Item = String> {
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
