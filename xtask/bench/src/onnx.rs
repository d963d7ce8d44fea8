//! The file and the inputs of a whole model, for each worker that reads ONNX.

use crate::protocol::Numbers;
use crate::table::{Workload, positions};
use std::path::PathBuf;

pub enum Input {
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

pub fn path(workload: &Workload) -> PathBuf {
    let folder = std::env::var_os("KEEPDIM_BENCH_MODELS").expect("xtask names the models' folder");
    PathBuf::from(folder).join(format!("{}.onnx", workload.name))
}

/// Each input's shape and elements. One of rank 2 holds tokens if it is the first, and otherwise ones, as
/// a mask does. The rest are drawn.
pub fn inputs(workload: &Workload) -> impl Iterator<Item = (&[usize], Input)> {
    let mut numbers = Numbers::default();
    workload.shapes.iter().enumerate().map(move |(position, shape)| {
        let input = match shape[..] {
            [rows, length] if position == 0 => Input::Integers(positions(rows * length, 30_522)),
            [rows, length] => Input::Integers(vec![1; rows * length]),
            _ => Input::Floats(numbers.draw(shape)),
        };
        (&shape[..], input)
    })
}
