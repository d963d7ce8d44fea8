//! The rows of kind `gpu`, under `jit`.

use crate::protocol::Numbers;
use crate::table::Workload;
use crate::workloads::{Work, function};
use keepdim::Gpu;
use keepdim::prelude::*;

/// Each run waits for the GPU. Its results stay there.
pub fn prepare(workload: &mut Workload) -> Work {
    let gpu = Gpu::open().unwrap();
    if gpu.is_software() {
        workload.shrink();
    }
    let mut numbers = Numbers::default();
    let draw = |shape: &Vec<usize>| gpu.from_slice(&numbers.draw(shape), &shape[..]).unwrap();
    let (arguments, compiled) =
        (Vec::from_iter(workload.shapes.iter().map(draw)), jit(function(workload)));
    Box::new(move || {
        let results = compiled.call(&arguments);
        gpu.wait().unwrap();
        results
    })
}
