//! Finds the greatest element of each window.

use super::{Call, element};
use crate::DType;
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::geometry::MOST_TURNS;
use crate::gpu::reducer::Reducer;
use crate::gpu::shader::{Launch, Shader};
use keepdim_shape::Spacing;

/// One thread looks at a whole window, so the host takes any that is larger.
pub(super) const MOST_TAPS: usize = MOST_TURNS;

pub(super) fn plan(
    call: &Call<'_>,
    spacing: &Spacing,
    taps: [usize; 2],
    planner: &mut Planner,
) -> Result {
    let (shader, x, shape) = (Shader::new(&planner.slots), &call.inputs[0], call.ty.shape());
    let ((index, mut at), first) = (shader.each_element(shape), shape.rank() - 2);
    let reducer = Reducer::ArgBest { largest: true };
    let best = reducer.start(&shader, x.dtype);
    emit!(shader, "for (var tap = 0u; tap < {}u; tap++) {{", taps[0] * taps[1]);
    for (axis, tap) in
        [format!("tap / {}u", taps[1]), format!("tap % {}u", taps[1])].into_iter().enumerate()
    {
        let [stride, dilation, before] = [spacing.stride(), spacing.dilation(), spacing.before()]
            .map(|it| shader.number(it[axis]));
        at[first + axis] =
            shader.bind(format!("{} * {stride} + {tap} * {dilation} - {before}", at[first + axis]));
    }
    let [height, width] = [first, first + 1].map(|axis| shader.number(x.layout.shape()[axis]));
    emit!(shader, "if ({} < {height}) & ({} < {width}) {{", at[first], at[first + 1]);
    let next =
        [element(&shader, x, &at), format!("i32({} * {width} + {})", at[first], at[first + 1])];
    reducer.merge(&shader, x.dtype, &best, &next.map(|it| shader.bind(it)));
    emit!(shader, "}} }}");
    shader.store(call.result, &index, &format!("{}({})", shader.ty(DType::I64), best[1]));
    let kernel = shader
        .finish("WindowArgMax".into(), Launch::each(shape.count(), 16 * taps[0] * taps[1]))?;
    planner.dispatch(kernel);
    Ok(())
}
