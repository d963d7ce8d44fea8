//! Each elementary function over its whole range, and the arithmetic of each dtype.

use super::{GPU, PORTABLE, assert_same_on};
use crate::support::values;
use keepdim::prelude::*;

/// Magnitudes from tiny to huge with both signs, a finer grid near 0, and the special values. A GPU may take subnormal
/// numbers as 0, so there are none.
fn arguments(dtype: DType) -> Tensor {
    let end = if dtype == F32 { 37.0 } else { 300.0 };
    let sizes = Tensor::concat(
        &[Tensor::linspace(-end, end, 601, F64), Tensor::linspace(-2.0, 4.2, 801, F64)],
        0,
    );
    let sizes = Tensor::concat(
        &[
            Tensor::new(10.0).pow(sizes),
            Tensor::new([0.0, 0.5, 1.0, 2.0, 2.5, 3.0, f64::INFINITY, f64::NAN]),
        ],
        0,
    );
    Tensor::concat(&[-&sizes, sizes], 0).cast(dtype)
}

/// Checks each element to `ulps` of itself, or of `floor` if that is larger.
#[track_caller]
fn assert_within(name: &str, f: impl Fn(&[Tensor]) -> Tensor, x: &[Tensor], ulps: f64, floor: f64) {
    let dtype = x[0].dtype().unwrap();
    let (epsilon, tiny) =
        if dtype == F32 { (f32::EPSILON.into(), 2e-38) } else { (f64::EPSILON, 5e-308) };
    let (found, expected) = (values(&f(&x.to_vec().to_device(&GPU)).to_cpu()), values(&f(x)));
    for (k, (a, b)) in found.into_iter().zip(expected).enumerate() {
        let agrees = a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= (ulps * epsilon * b.abs().max(floor)).max(tiny);
        assert!(
            agrees,
            "{name} of {dtype} {:?} is {a:e}, not {b:e}",
            Vec::from_iter(x.iter().map(|x| x.nth(k).unwrap()))
        );
    }
}

#[test]
fn elementary_functions_are_accurate_over_their_whole_range() {
    for dtype in [F32, F64].into_iter().filter(|&dtype| dtype == F32 || GPU.has_f64()) {
        // WGSL allows its exponential an error of 2 ulp for each unit of the argument.
        let (x, of_exp) = ([arguments(dtype)], if dtype == F32 { 180.0 } else { 8.0 });
        type Function = fn(&Tensor) -> Tensor;
        let functions: [(&str, Function, f64, f64); 15] = [
            ("sqrt", Tensor::sqrt, 4.0, 0.0),
            ("exp", Tensor::exp, of_exp, 0.0),
            ("expm1", Tensor::expm1, of_exp, 0.0),
            ("sigmoid", Tensor::sigmoid, of_exp, 0.0),
            ("log", Tensor::log, 8.0, 0.0),
            ("log1p", Tensor::log1p, 8.0, 0.0),
            ("tanh", Tensor::tanh, 16.0, 0.0),
            ("erf", Tensor::erf, 16.0, 0.0),
            ("sin", Tensor::sin, 8.0, 0.0),
            ("cos", Tensor::cos, 8.0, 0.0),
            ("lgamma", Tensor::lgamma, 64.0, 1.0),
            ("floor", Tensor::floor, 0.0, 0.0),
            ("ceil", Tensor::ceil, 0.0, 0.0),
            ("round", Tensor::round, 0.0, 0.0),
            ("sign", Tensor::sign, 0.0, 0.0),
        ];
        functions
            .into_iter()
            .for_each(|(name, f, ulps, floor)| assert_within(name, |x| f(&x[0]), &x, ulps, floor));

        let some = Tensor::concat(
            &[x[0].slice(step(.., 23), 0), x[0].slice(-8.., 0), -x[0].slice(-8.., 0)],
            0,
        );
        let count = some.shape().unwrap()[0];
        let pairs = [some.unsqueeze(1), some.unsqueeze(0)]
            .map(|x| x.broadcast_to([count, count]).contiguous());
        assert_within("atan2", |x| x[0].atan2(&x[1]), &pairs, 8.0, 0.0);
        assert_within(
            "pow",
            |x| x[0].pow(&x[1]),
            &pairs,
            if dtype == F32 { 180.0 } else { 1500.0 },
            0.0,
        );
        assert_within("maximum", |x| x[0].maximum(&x[1]) - x[0].minimum(&x[1]), &pairs, 0.0, 0.0);
        assert_within("remainder", |x| x[0].remainder(&x[1]), &pairs, 0.0, 0.0);
    }
}

#[test]
fn integers_wrap_and_casts_saturate_as_on_the_cpu() {
    let [a, b] = [37, 101].map(|factor| Tensor::from_fn([300], |k| (k as i32 - 150) * factor * 7));
    let floats = Tensor::new([
        -3e38_f32,
        -40_000.0,
        -129.5,
        -0.9,
        0.0,
        0.9,
        200.7,
        70_000.0,
        3e38,
        f32::INFINITY,
        f32::NAN,
    ]);
    for (gpu, dtype) in
        [I8, U8, DType::I16, I32, I64].map(|it| (&*GPU, it)).into_iter().chain([(&*PORTABLE, I64)])
    {
        let f = |x: &[Tensor]| {
            let (a, b) = (x[0].cast(dtype), x[1].cast(dtype));
            let (divisor, square) = (b.eq(0).select(3, &b), a.reshape([15, 20]));
            let elementwise = (&a * &b - a.abs() + b.sign()).maximum(-&a / divisor);
            vec![
                elementwise,
                a.sum(..),
                a.cumsum(0),
                b.min(..),
                (square.relu() / 100).matmul(&b.reshape([20, 15])),
            ]
        };
        // The portable device has only 32 bits for an `i64`, and the products must fit those.
        let divisor = if gpu.has_f64() { 1 } else { 7 };
        assert_same_on(gpu, f, &[&a / divisor, &b / divisor], 0.0, dtype.name());
    }
    let cast =
        |x: &[Tensor]| [I8, U8, DType::I16, I32, I64, Bool].map(|dtype| x[0].cast(dtype)).into();
    assert_same_on(&GPU, cast, &[floats], 0.0, "casts");
}
