//! Runs a loop, whose body is a plan of its own.

use super::Executable;
use crate::Result;
use crate::cpu::split;
use crate::ir::Scan;
use crate::storage::{Buffer, Dense};
use keepdim_shape::AxisSet;
use std::sync::Arc;

pub(super) fn run(
    scan: &Scan,
    body: &Executable,
    mut inputs: Vec<Arc<Dense>>,
) -> Result<Arc<Dense>> {
    let (sequences, mut packed) =
        (inputs.split_off(scan.carries), Buffer::new(scan.packed.bytes())?);
    let mut write = |start: usize, array: &Dense| {
        split::copy(&array.source(), &mut packed[start..][..array.ty().bytes()])
    };
    let (lasts, outputs) = scan.parts.split_at(scan.changing);
    for step in 0..scan.steps {
        for sequence in &sequences {
            let row =
                sequence.layout().span((step..step + 1).into(), 0)?.select(!AxisSet::single(0));
            inputs.push(sequence.view(row.expect("the first axis has one position")));
        }
        inputs = body.run(&inputs)?;
        for (row, (start, _)) in inputs.drain(scan.carries..).zip(outputs) {
            write(start + step * row.ty().bytes(), &row)?;
        }
    }
    inputs.iter().zip(lasts).try_for_each(|(carry, &(start, _))| write(start, carry))?;
    Ok(Dense::holding(&scan.packed, packed))
}
