//! rten's worker, for the whole ONNX models.

#[path = "../../../src/onnx.rs"]
mod onnx;
#[path = "../../../src/protocol.rs"]
mod protocol;
#[path = "../../../src/table.rs"]
mod table;

use onnx::Input;
use rten::{ModelOptions, Value};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workload = table::Workload::asked();
    let model =
        ModelOptions::with_all_ops().prepack_weights(true).load_file(onnx::path(&workload))?;
    let value = |(shape, input): (&[usize], Input)| match input {
        Input::Floats(floats) => Value::from_shape(shape, floats).unwrap(),
        // rten narrows a model's integers to 32 bits.
        Input::Integers(wide) => {
            Value::from_shape(shape, wide.iter().map(|k| *k as i32).collect()).unwrap()
        }
    };
    let inputs = Vec::from_iter(onnx::inputs(&workload).map(value));
    let run = || {
        let views = model.input_ids().iter().zip(&inputs).map(|(id, input)| (*id, input.into()));
        model.run(views.collect(), model.output_ids(), None)
    };
    // A model that it cannot run must fail before the worker says that it is ready.
    run()?;
    protocol::serve(Some(|| run().unwrap()), |result: &Value| {
        let elements: Vec<_> = result.as_tensor_view::<f32>().unwrap().iter().collect();
        protocol::spread(elements.len()).map(|nth| f64::from(*elements[nth])).collect()
    });
    Ok(())
}
