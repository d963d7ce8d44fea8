//! Gradients as a training script wants them: with more results than the loss, with `?`, and of only
//! some parameters.

use super::{Unreached, open, pull, set_open};
use crate::parameters::walk;
use crate::{Array, Caller, Differentiable, Error, ErrorKind, Name, Parameters, Result};

/// As [`value_and_grad`](crate::value_and_grad), for a function that may fail, and may return more than
/// its loss.
///
/// The loss is the first array of what `f` returns. The others, such as metrics, a recurrent state or a
/// model with new statistics, come back as constants. It is an error if `f`, its loss or a gradient is.
///
/// ```
/// # use keepdim::prelude::*;
/// let (mut norm, x) = (BatchNorm::new(1, &mut Init::new(0)), Tensor::new([[1.0_f32], [3.0]]));
/// let mut sgd = Sgd::new(&norm, 0.1);
/// let forward = |norm: &BatchNorm| {
///     let mut norm = norm.clone();
///     let y = norm.forward_training(&x);
///     let rows = y.shape()?[0];
///     Ok(((&y - 1).square().sum(..) / rows, y.max(..), norm))
/// };
/// let ((loss, peak, trained), gradients) = try_value_and_grad(forward, &norm)?;
/// norm = trained;
/// sgd.step(&mut norm, &gradients)?;
/// assert_eq!(norm.running_mean.item::<f32>()?, 0.2);
/// assert!(loss.item::<f32>()? > peak.item::<f32>()?);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
pub fn try_value_and_grad<X, Y>(f: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<(Y, X)>
where
    X: Parameters<Backend: Differentiable> + Clone,
    Y: Parameters<Backend = X::Backend>,
{
    differentiate(Caller::of("try_value_and_grad"), Unreached::ReportFields, f, x, |_| true)
}

/// As [`try_value_and_grad`], for only the arrays whose names `trains` accepts.
///
/// The others are frozen: nothing is recorded for them, and their gradients are
/// [absent](Array::is_absent). So are the gradients of arrays that the loss does not reach, such as an
/// unused head. An optimiser's step and clipping leave all those out.
///
/// ```
/// # use keepdim::prelude::*;
/// #[derive(Clone, Parameters)]
/// struct Model {
///     encoder: Linear,
///     heads: [Linear; 2],
/// }
///
/// let init = &mut Init::new(0);
/// let mut model = Model { encoder: Linear::new(4, 3, init), heads: [(); 2].map(|()| Linear::new(3, 1, init)) };
/// let (x, mut sgd) = (Tensor::ones([4], F32), Sgd::new(&model, 0.1).with_weight_decay(0.01));
/// let loss = |model: &Model| Ok(model.heads[0].forward(&model.encoder.forward(&x)));
/// let (_, gradients) = partial_value_and_grad(loss, &model, |name| !name.is_under("encoder"))?;
/// assert!(gradients.encoder.weight.is_absent() && gradients.heads[1].weight.is_absent());
/// sgd.step(&mut model, &gradients)?;
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
pub fn partial_value_and_grad<X, Y>(
    f: impl FnOnce(&X) -> Result<Y>,
    x: &X,
    trains: impl FnMut(&Name<'_>) -> bool,
) -> Result<(Y, X)>
where
    X: Parameters<Backend: Differentiable> + Clone,
    Y: Parameters<Backend = X::Backend>,
{
    differentiate(Caller::of("partial_value_and_grad"), Unreached::Absent, f, x, trains)
}

fn differentiate<X: Parameters + Clone, Y: Parameters<Backend = X::Backend>>(
    caller: Caller,
    unreached: Unreached,
    f: impl FnOnce(&X) -> Result<Y>,
    x: &X,
    trains: impl FnMut(&Name<'_>) -> bool,
) -> Result<(Y, X)> {
    let mut variables = x.clone();
    let pass = open(caller, &mut variables, trains);
    let forward = f(&variables).and_then(|mut y| {
        let mut loss: Option<Array<_>> = None;
        y.visit_mut(|_, array| {
            loss.get_or_insert_with(|| array.clone());
            *array = pass.release(array.clone());
        });
        let no_loss = || ErrorKind::argument("the function returned no array to be the loss");
        let loss = loss.ok_or_else(|| Error::from(no_loss()).blamed_on(caller))?;
        Ok((y, loss.seed(caller).check()?, loss))
    });
    let (y, seed, mut loss) = forward.inspect_err(|_| set_open(&variables, pass, false))?;
    pull(caller, pass, unreached, &mut loss, &seed, &mut variables);
    walk(&variables, |_, gradient| if gradient.is_absent() { Ok(()) } else { gradient.status() })?;
    Ok((y, variables))
}
