//! Activations. Recurrent layers name the same ones in an attribute.

use super::prelude::*;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Relu", 6, 1..=1, |_| map(Tensor::relu)),
    entry("Sigmoid", 6, 1..=1, |_| map(Tensor::sigmoid)),
    entry("Tanh", 6, 1..=1, |_| map(Tensor::tanh)),
    entry("Softplus", 1, 1..=1, |_| map(Tensor::softplus)),
    entry("Softsign", 1, 1..=1, |_| map(softsign)),
    entry("Mish", 18, 1..=1, |_| map(|x| x * x.softplus().tanh())),
    entry("HardSwish", 14, 1..=1, |_| map(|x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5))),
    entry("LeakyRelu", 6, 1..=1, |site| with_alpha(site, 0.01, Tensor::leaky_relu)),
    entry("Elu", 6, 1..=1, |site| with_alpha(site, 1.0, Tensor::elu)),
    entry("Celu", 12, 1..=1, |site| with_alpha(site, 1.0, celu)),
    entry("ThresholdedRelu", 10, 1..=1, |site| with_alpha(site, 1.0, thresholded)),
    entry("Swish", 24, 1..=1, |site| with_alpha(site, 1.0, swish)),
    entry("PRelu", 7, 2..=2, |_| one(|x| Ok(x[0].lt(0).select(&x[0] * &x[1], &x[0])))),
    entry("Gelu", 20, 1..=1, |site| map(gelu(site))),
    entry("HardSigmoid", 6, 1..=1, |site| {
        let (alpha, beta) = (site.float("alpha").unwrap_or(0.2), site.float("beta").unwrap_or(0.5));
        map(move |x| hard_sigmoid(x, alpha, beta))
    }),
    entry("Selu", 6, 1..=1, |site| {
        let alpha = site.float("alpha").unwrap_or(1.673_263_242_354_377);
        let gamma = site.float("gamma").unwrap_or(1.050_700_987_355_480_5);
        map(move |x| x.elu(alpha) * gamma)
    }),
    entry("Shrink", 9, 1..=1, shrink),
    entry("GeGLU", 29, 2..=2, |site| {
        let gate = gelu(site);
        one(move |x| Ok(gate(&x[0]) * &x[1]))
    }),
    entry("SwiGLU", 28, 2..=2, |site| {
        let alpha = site.float("alpha").unwrap_or(1.0);
        one(move |x| Ok(swish(&x[0], alpha) * &x[1]))
    }),
];

fn with_alpha(site: &mut Site<'_>, default: f64, f: fn(&Tensor, f64) -> Tensor) -> Lowered {
    let alpha = site.float("alpha").unwrap_or(default);
    map(move |x| f(x, alpha))
}

fn gelu(site: &mut Site<'_>) -> fn(&Tensor) -> Tensor {
    site.choice(
        "approximate",
        &[("none", Tensor::gelu as fn(&_) -> _), ("tanh", Tensor::gelu_tanh)],
    )
}

pub(super) fn softsign(x: &Tensor) -> Tensor {
    x / (x.abs() + 1)
}

pub(super) fn hard_sigmoid(x: &Tensor, alpha: f64, beta: f64) -> Tensor {
    (x * alpha + beta).clamp(0, 1)
}

pub(super) fn thresholded(x: &Tensor, alpha: f64) -> Tensor {
    x.gt(alpha).select(x, 0)
}

fn celu(x: &Tensor, alpha: f64) -> Tensor {
    x.gt(0).select(x, (x.gt(0).select(0, x) / alpha).expm1() * alpha)
}

fn swish(x: &Tensor, alpha: f64) -> Tensor {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha).sigmoid() }
}

fn shrink(site: &mut Site<'_>) -> Lowered {
    let (bias, threshold) = (site.float("bias").unwrap_or(0.0), site.float("lambd").unwrap_or(0.5));
    one(move |x| {
        super::reduce::in_floats(&x[0], |x| {
            x.lt(-threshold).select(x + bias, x.gt(threshold).select(x - bias, 0))
        })
    })
}
