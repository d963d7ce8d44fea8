//! Finds out which functions of one element are standard ones, and fuses those that are clamps.

use super::affine::Affine;
use super::{Folder, constant};
use crate::ir::layer::Function;
use crate::ir::{Graph, Id, Recovered, Value};
use crate::passes::Builder;
use crate::quantize::evaluate::function;
use crate::{DType, Tensor};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;

/// The points at which functions are compared: a grid about 0, sizes from tiny to huge, and each side of the
/// formula's own constants, which is where its branches change. The first three are -1, 0 and 1.
fn probes(formula: &Graph) -> Vec<f32> {
    let own = formula
        .values
        .iter()
        .filter_map(|value| constant(value)?.cast(DType::F32).item::<f32>().ok());
    let sizes = (0..=128).map(|k| k as f32 / 16.0).chain((-60..=60).map(|k| 1.5_f32.powi(k)));
    let sizes =
        sizes.chain(own.filter(|it| it.abs() < 1e30).flat_map(|it| [0.99 * it, it, 1.01 * it]));
    [-1.0, 0.0, 1.0].into_iter().chain(sizes.flat_map(|size| [-size, size])).collect()
}

/// Exporters write the same activation in many ways, so it is known by its values and not by its formula.
pub(super) fn identify(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let Recovered::Function { formula, .. } = value.layer()? else { return None };
    let points = probes(formula);
    let results = function(formula, &Tensor::from_slice(&points, [points.len()]).ok()?).ok()?;
    let results = results.to_vec::<f32>().ok()?;
    // `floor` is the size below which a difference does not count.
    let is = |floor: f32, f: &dyn Fn(f32) -> f32| {
        points.iter().zip(&results).all(|(&x, &y)| (y - f(x)).abs() <= 4e-6 * f(x).abs().max(floor))
    };
    let (slope, shift) = (-results[0], results[1]);
    // Far from 0, the shift costs the scale no precision.
    let far = (0..points.len()).max_by(|&a, &b| points[a].total_cmp(&points[b]))?;
    let scale = (results[far] - shift) / points[far];
    if is(shift.abs(), &|x| scale * x + shift) {
        return folder.apply_affine(value.inputs[0], &Affine::of_numbers(scale, shift));
    }
    let standard: [(Function, &dyn Fn(f32) -> f32); 7] = [
        (Function::Clamp(Activation::Relu), &|x| x.max(0.0)),
        (Function::Clamp(Activation::Relu6), &|x| x.clamp(0.0, 6.0)),
        (Function::Clamp(Activation::ReluMinus1To1), &|x| x.clamp(-1.0, 1.0)),
        (Function::LeakyRelu { slope }, &|x| if x < 0.0 { slope * x } else { x }),
        (Function::Logistic, &|x| 1.0 / (1.0 + (-x).exp())),
        (Function::Tanh, &f32::tanh),
        (Function::HardSwish, &|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    ];
    let (known, _) = standard.into_iter().find(|(_, f)| is(0.25, f))?;
    let layer = Recovered::Function { formula: formula.clone(), known_as: Some(known) };
    Some(folder.layer(layer, value.inputs.clone(), value))
}

pub(super) fn fuse_activation(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let &Recovered::Function { known_as: Some(Function::Clamp(activation)), .. } = value.layer()?
    else {
        return None;
    };
    clamped(folder, value.inputs[0], activation)
}

/// `id` with `activation` fused into the layer that computes it. A clamp can go before a max pool as well as after.
fn clamped(folder: &mut Folder<'_, '_>, id: Id, activation: Activation) -> Option<Id> {
    let (value, shape) = (folder.sole(id)?, *folder.graph.get(&id).shape());
    let mut inputs = value.inputs.clone();
    let layer = match *value.layer()? {
        Recovered::Filter(filter, Activation::None) => Recovered::Filter(filter, activation),
        Recovered::Elementwise(
            op @ (Op::Add { .. } | Op::Sub { .. } | Op::Mul { .. }),
            Activation::None,
        ) => Recovered::Elementwise(op, activation),
        ref pool @ Recovered::Pool { is_max: true, .. } => {
            inputs[0] = clamped(folder, inputs[0], activation)?;
            pool.clone()
        }
        _ => return None,
    };
    let fused = folder.layer(layer, inputs, &value);
    Some(folder.reshape(fused, &shape))
}
