//! Random numbers. The generator's state only counts, so each thread makes its own draw.

use super::Call;
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::shader::{Launch, Shader};

pub(super) fn plan(call: &Call<'_>, is_normal: bool, planner: &mut Planner) -> Result {
    let (shader, count) = (Shader::new(&planner.slots), call.ty.shape().count());
    let (index, _) = shader.each_element(&[count]);
    let x =
        Vec::from_iter(call.inputs.iter().map(|input| super::element(&shader, input, &[""; 0])));
    let arguments = format!("vec2(u32({}), u32({})), {index}", x[0], x[1]);
    // The product is rounded by itself, as the host does it, so that a seed gives the same numbers.
    let value = match is_normal {
        true => format!("normal_f32({arguments})"),
        false => format!("min({} + exact_f32({} * unit_f32({arguments})), {})", x[2], x[3], x[4]),
    };
    shader.store(call.result, &index, &value);
    let kernel = shader.finish("Random".into(), Launch::each(count, 256))?;
    planner.dispatch(kernel);
    Ok(())
}
