//! Models that keep state. `cargo xtask conformance --mode tflite` checks their results against TensorFlow Lite Micro's.

use crate::Result;
use crate::builder::{Field::*, *};
use crate::converted::path;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::tflite::Model;

/// A model, and the samples of its inputs and of its outputs.
pub fn load(name: &str) -> Result<(Model, Vec<Tensor>, Vec<Tensor>)> {
    let file = |end: &str| path(&format!("../operators/{name}.{end}"));
    let (model, mut arrays) = (Model::load(file("tflite"))?, StateDict::load(file("npz"))?);
    let [inputs, outputs] =
        [("input", model.inputs()), ("output", model.outputs())].map(|(stem, ports)| {
            let ports = ports.iter().enumerate();
            ports
                .map(|(k, port)| {
                    arrays.remove(&format!("{stem}{k}")).unwrap().cast(port.ty().dtype())
                })
                .collect()
        });
    Ok((model, inputs, outputs))
}

fn sample(all: &[Tensor], k: usize) -> Vec<Tensor> {
    all.iter().map(|samples| samples.index(k)).collect()
}

#[test]
fn fused_steps_carry_the_state() -> Result {
    let step = jit(|(model, state, inputs): &(Model, Vec<Tensor>, Vec<Tensor>)| {
        let mut state = state.clone();
        (model.step(&mut state, inputs), state)
    });
    let families = ["state_float32", "state_int8", "state_int16", "signal_int16", "wake_word"];
    let others = [
        "elementwise_int16",
        "elementwise_float32",
        "layers_int8",
        "layers_float32",
        "movement_int8",
    ];
    for name in families.into_iter().chain(others) {
        let (model, inputs, expected) = load(name)?;
        let mut state = model.first_state();
        assert_eq!(state.is_empty(), others.contains(&name));
        for k in 0..inputs[0].shape()?[0] {
            let outputs;
            (outputs, state) = step.call(&(model.clone(), state, sample(&inputs, k)));
            for (found, expected) in outputs.iter().zip(sample(&expected, k)) {
                let tolerance = if found.dtype()? == F32 { 1e-5 } else { 0.0 };
                let is_close = found.cast(F64).allclose(&expected.cast(F64), tolerance, tolerance);
                assert!(is_close.item::<bool>()?, "{name} gives {found} for {expected}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_reset_forgets_the_samples_before() -> Result {
    let (model, inputs, expected) = load("wake_word")?;
    let repeated = [inputs[0].index(0).tile([3, 1, 1, 1])];
    let first = expected[0].nth(0)?.to_f64() as u8;
    assert_eq!(model.run_samples_with_reset(&repeated)?[0].to_vec::<u8>()?, [first; 3]);
    assert_ne!(model.run_samples(&repeated)?[0].to_vec::<u8>()?, [first; 3]);
    Ok(())
}

#[test]
fn a_step_that_fails_leaves_the_state() -> Result {
    let (model, inputs, expected) = load("wake_word")?;
    let mut state = model.first_state();
    assert!(model.step(&mut state, &inputs)[0].ty().is_err());
    assert!(
        model.step(&mut [], &sample(&inputs, 0))[0]
            .ty()
            .unwrap_err()
            .to_string()
            .contains("first_state")
    );
    assert_eq!(model.step(&mut state, &sample(&inputs, 0))[0].nth(0)?, expected[0].nth(0)?);
    Ok(())
}

#[test]
fn a_float_lstm_has_derivatives_through_its_state() -> Result {
    let (model, inputs, _) = load("state_float32")?;
    let widen = |x: &Tensor| if x.dtype() == Ok(F32) { x.cast(F64) } else { x.clone() };
    let mut both = (model, inputs[0].slice(..2, 0));
    both.visit_mut(|_, tensor| *tensor = widen(tensor));
    let second_output = |(model, sequences): &(Model, Tensor)| {
        let mut state = Vec::from_iter(model.first_state().iter().map(widen));
        let mut step = |k: usize| {
            let mut given = Vec::from_iter(sample(&inputs, k).iter().map(widen));
            given[0] = sequences.index(k);
            model.step(&mut state, &given).remove(0)
        };
        (step(0), step(1)).1
    };
    Ok(gradcheck(second_output, &both)?)
}

/// A variable keeps the last 100 of some rows of 64, and the output is the oldest.
#[test]
fn a_module_keeps_its_state_in_place() -> Result {
    let mut b = Builder::default();
    let [x, old, joined, left, y] = [1, 100, 101, 100, 1].map(|rows| b.int8(&[rows, 64], 1.0, 0));
    let handle = b.tensor(RESOURCE, &[]);
    b.operator(VAR_HANDLE, &[], handle, vec![(1, Bytes(b"rows".into()))]);
    b.operator(READ_VARIABLE, &[handle], old, vec![]);
    b.operator(CONCATENATION, &[old, x], joined, vec![]);
    for (start, rows, output) in [(0, 1, y), (1, 100, left)] {
        let bounds = [b.integers(&[start, 0]), b.integers(&[rows, 64])];
        b.operator(SLICE, &[joined, bounds[0], bounds[1]], output, vec![]);
    }
    b.operator_with_outputs(ASSIGN_VARIABLE, &[handle, left], &[], vec![]);
    let rectified = b.int8(&[1, 64], 1.0, 0);
    b.operator(RELU, &[y], rectified, vec![]);
    let export = b.load(&[x], &[rectified])?.export()?;
    assert_eq!(export.arena_bytes(), (101 + 1) * 64);
    assert_eq!(export.state()[0].field(), "rows");
    Ok(())
}
