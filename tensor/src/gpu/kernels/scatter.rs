//! Adds values into a result at their indices, or takes their maximum there.
//!
//! WGSL has no atomic addition of floats, and that would give another result at each run. So the indices are sorted, and the
//! thread at the first of each run of equal ones combines the whole run. It goes through a long run by the totals of
//! aligned blocks, so no thread takes long even if all the indices are equal.

use super::sort::sort;
use super::{Call, element};
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::part::dense;
use crate::gpu::reducer::Reducer;
use crate::gpu::shader::{Launch, Shader};
use crate::loops::Operand;
use crate::{DType, Type};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Layout, Permutation};

/// With this many indices on a line, or fewer, each thread looks at them all, and nothing is sorted.
const FEW: usize = 32;
/// The items in a block, at each level.
const FAN: usize = 64;

/// `inputs` starts with the values and the indices, and the result already holds what they are combined with.
pub(super) fn plan(op: &Op, call: &Call<'_>, planner: &mut Planner) -> Result {
    let (&Op::ScatterAdd { axis, .. } | &Op::ScatterMax { axis, .. }) = op else {
        unreachable!("it is a scatter")
    };
    let reducer = if matches!(op, Op::ScatterAdd { .. }) {
        Reducer::Sum(1.0)
    } else {
        Reducer::Extreme { largest: true }
    };
    let (values, indices) = (call.inputs[0], call.inputs[1]);
    let mut scatter = Scatter { reducer, axis, indices, order: None, levels: vec![values] };
    if values.layout.shape().count() == 0 {
        return Ok(());
    } else if values.layout.shape()[axis] > FEW {
        scatter.sort(planner)?;
        while scatter.levels[scatter.levels.len() - 1].layout.shape()[axis] > 4 * FAN {
            scatter.add_level(planner)?;
        }
    }
    scatter.combine(op, call, planner)
}

struct Scatter {
    reducer: Reducer,
    axis: usize,
    indices: Operand,
    /// If the indices have been sorted, the position that each came from.
    order: Option<Operand>,
    /// The values, the totals of their blocks in sorted order, the totals of blocks of those, and so on.
    levels: Vec<Operand>,
}

impl Scatter {
    /// Lines that only repeat by a broadcast are sorted once.
    fn sort(&mut self, planner: &mut Planner) -> Result {
        let (layout, shape) = (self.indices.layout, *self.indices.layout.shape());
        let repeated =
            (0..shape.rank()).filter(|&axis| axis != self.axis && layout.strides()[axis] == 0);
        let order = Permutation::move_last(AxisSet::single(self.axis), &shape);
        let lines = repeated.fold(layout, |layout, axis| layout.first(axis)).permute_by(&order)?;
        let [keys, positions] = sort(&Operand { layout: lines, ..self.indices }, false, planner)?;
        let layout = Layout::contiguous(*lines.shape())
            .permute_by(&order.inverse())?
            .broadcast_to(&shape)?;
        self.indices = Operand { slot: keys, dtype: DType::I64, layout };
        self.order = Some(Operand { slot: positions, dtype: DType::I32, layout });
        Ok(())
    }

    /// The element of `operand` at position `k` of the line through `at`.
    fn read(&self, shader: &Shader<'_>, operand: &Operand, at: &[String], k: &str) -> String {
        let mut at = at.to_vec();
        at[self.axis] = format!("({k})");
        element(shader, operand, &at)
    }

    /// Takes item `k` of a level into `total`.
    fn take(&self, shader: &Shader<'_>, level: usize, at: &[String], k: &str, total: &[String]) {
        let k = match self.order.as_ref().filter(|_| level == 0) {
            Some(order) => format!("u32({})", self.read(shader, order, at, k)),
            None => k.into(),
        };
        let item = shader.bind(self.read(shader, &self.levels[level], at, &k));
        self.reducer.merge(shader, self.levels[0].dtype, total, &[item]);
    }

    fn add_level(&mut self, planner: &mut Planner) -> Result {
        let (level, below) = (self.levels.len() - 1, self.levels[self.levels.len() - 1]);
        let shape =
            below.layout.shape().with_size(self.axis, below.layout.shape()[self.axis] / FAN)?;
        let slot = planner.slots.add(Type::new(below.dtype, shape));
        let shader = Shader::new(&planner.slots);
        let ((index, at), total) =
            (shader.each_element(&shape), self.reducer.start(&shader, below.dtype));
        emit!(shader, "for (var k = 0u; k < {FAN}u; k++) {{");
        self.take(&shader, level, &at, &format!("{} * {FAN}u + k", at[self.axis]), &total);
        emit!(shader, "}}");
        shader.store(slot, &index, &total[0]);
        let kernel =
            shader.finish("Totals of blocks".into(), Launch::each(shape.count(), 16 * FAN))?;
        planner.dispatch(kernel);
        self.levels.push(Operand { slot, layout: Layout::contiguous(shape), ..below });
        Ok(())
    }

    fn combine(&self, op: &Op, call: &Call<'_>, planner: &mut Planner) -> Result {
        let (shader, shape, dtype) =
            (Shader::new(&planner.slots), self.levels[0].layout.shape(), call.ty.dtype());
        let (_, mut at) = shader.each_element(shape);
        let index = |k: &str| self.read(&shader, &self.indices, &at, k);
        let (ty, size) = (shader.ty(DType::I64), shader.number(call.ty.shape()[self.axis]));
        emit!(
            shader,
            "let own = {}; let count = {};",
            at[self.axis],
            shader.number(shape[self.axis])
        );
        emit!(
            shader,
            "let index = {};\nif (index < 0) | (index >= {ty}({size})) {{ return; }}",
            index("own")
        );
        let total = self.reducer.start(&shader, dtype);
        if self.order.is_none() {
            emit!(
                shader,
                "for (var k = 0u; k < count; k++) {{ if {} == index {{ if k < own {{ return; }}",
                index("k")
            );
            self.take(&shader, 0, &at, "k", &total);
            emit!(shader, "}} }}");
        } else {
            emit!(shader, "if own > 0u && {} == index {{ return; }}", index("own - 1u"));
            // The search for the run's end doubles its step and then halves it, so a short run takes few steps.
            let is_equal = format!("end + step <= count && {} == index", index("end + step - 1u"));
            emit!(
                shader,
                "var end = own + 1u; var step = 1u;\nwhile {is_equal} {{ end += step; step *= 2u; }}"
            );
            emit!(shader, "for (; step > 0u; step /= 2u) {{ if {is_equal} {{ end += step; }} }}");
            emit!(shader, "for (var k = own; k < end;) {{");
            for level in (0..self.levels.len()).rev() {
                let len = FAN.pow(level as u32);
                emit!(shader, "if (k % {len}u == 0u) & (k + {len}u <= end) {{");
                self.take(&shader, level, &at, &format!("k / {len}u"), &total);
                emit!(shader, "k += {len}u; continue; }}");
            }
            emit!(shader, "}}");
        }
        at[self.axis] = "u32(index)".into();
        let place = shader.bind(shader.position(&dense(call.ty.shape()), &at));
        self.reducer.merge(
            &shader,
            dtype,
            &total,
            &[shader.bind(shader.load(call.result, &place))],
        );
        shader.store(call.result, &place, &total[0]);
        let kernel = shader.finish(op.name().into(), Launch::each(shape.count(), 256))?;
        planner.dispatch(kernel);
        Ok(())
    }
}
