//! Running sums. A thread takes a block of a line, and starts from the running sum of the blocks before, which is found in
//! the same way. So the error grows only with the logarithm of the length.

use super::element;
use crate::Type;
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::part::dense;
use crate::gpu::shader::{Launch, Shader};
use crate::loops::{Operand, Slot};
use keepdim_shape::Layout;

const BLOCK: usize = 32;

pub(super) fn plan(x: &Operand, axis: usize, result: Slot, planner: &mut Planner) -> Result {
    let shape = x.layout.shape();
    let blocks = shape.with_size(axis, shape[axis].div_ceil(BLOCK))?;
    let mut starts = None;
    if blocks[axis] > 1 {
        let [totals, running] = [(); 2].map(|()| planner.slots.add(Type::new(x.dtype, blocks)));
        add_blocks(x, axis, None, Written::Totals(totals), planner)?;
        let totals = Operand { slot: totals, dtype: x.dtype, layout: Layout::contiguous(blocks) };
        plan(&totals, axis, running, planner)?;
        starts = Some(Operand { slot: running, ..totals });
    }
    add_blocks(x, axis, starts, Written::Running(result), planner)
}

enum Written {
    Totals(Slot),
    Running(Slot),
}

fn add_blocks(
    x: &Operand,
    axis: usize,
    starts: Option<Operand>,
    written: Written,
    planner: &mut Planner,
) -> Result {
    let (shader, shape) = (Shader::new(&planner.slots), x.layout.shape());
    let blocks = shape.with_size(axis, shape[axis].div_ceil(BLOCK))?;
    let (index, mut at) = shader.each_element(&blocks);
    emit!(
        shader,
        "let block = {}; var before = {1}(0); var sum = {1}(0);",
        at[axis],
        shader.ty(x.dtype)
    );
    if let Some(starts) = &starts {
        at[axis] = "(block - 1u)".into();
        emit!(shader, "if block > 0u {{ before = {}; }}", element(&shader, starts, &at));
    }
    at[axis] = "k".into();
    let size = shader.number(shape[axis]);
    emit!(
        shader,
        "for (var k = block * {BLOCK}u; k < min((block + 1u) * {BLOCK}u, {size}); k++) {{"
    );
    emit!(shader, "sum += {};", element(&shader, x, &at));
    if let Written::Running(slot) = written {
        shader.store(slot, &shader.position(&dense(shape), &at), "before + sum");
    }
    emit!(shader, "}}");
    if let Written::Totals(slot) = written {
        shader.store(slot, &index, "sum");
    }
    let kernel = shader.finish("CumSum".into(), Launch::each(blocks.count(), 16 * BLOCK))?;
    planner.dispatch(kernel);
    Ok(())
}
