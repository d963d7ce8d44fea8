//! tract's worker, for the whole ONNX models.

#[path = "../../../src/onnx.rs"]
mod onnx;
#[path = "../../../src/protocol.rs"]
mod protocol;
#[path = "../../../src/table.rs"]
mod table;

use onnx::Input;
use std::cell::RefCell;
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::*;

fn main() -> TractResult<()> {
    let threads = std::env::var("RAYON_NUM_THREADS")?.parse()?;
    if threads > 1 {
        set_default_executor(Executor::multithread(threads));
    }
    let workload = table::Workload::asked();
    let plan = onnx().model_for_path(onnx::path(&workload))?.into_optimized()?.into_runnable()?;
    let value = |(shape, input)| match input {
        Input::Floats(floats) => Tensor::from_shape(shape, &floats).map(TValue::from),
        Input::Integers(integers) => Tensor::from_shape(shape, &integers).map(TValue::from),
    };
    let inputs = onnx::inputs(&workload).map(value).collect::<TractResult<TVec<_>>>()?;
    // One state serves every run, so that its scratch is allocated once.
    let state = RefCell::new(plan.spawn()?);
    let run = || state.borrow_mut().run(inputs.clone());
    // A model that it cannot run must fail before the worker says that it is ready.
    run()?;
    protocol::serve(Some(|| run().unwrap().into_vec()), |result| {
        let elements = Vec::from_iter(result.to_plain_array_view::<f32>().unwrap());
        protocol::spread(elements.len()).map(|nth| f64::from(*elements[nth])).collect()
    });
    Ok(())
}
