//! The vector functions, in ulps against `libm`.

use crate::support::at_every_level;
use keepdim_kernels::op::{self, UnaryOp};
use keepdim_kernels::{Float, Level, unary};

const MOST_ULPS: u64 = 4;

trait Sampled: Float {
    /// Every binade of both signs, the range where the functions bend, and the special values.
    fn samples() -> Vec<Self>;
    /// The position among all floats in order.
    fn rank(self) -> i64;
}

macro_rules! sampled {
    ($float:ty, $bits:ty, $signed:ty) => {
        impl Sampled for $float {
            fn samples() -> Vec<Self> {
                let spread = (0..100_003).map(|k| Self::from_bits(<$bits>::MAX / 100_003 * k));
                let near = (-50_000..50_000)
                    .flat_map(|k| [6.1e-5, 4.3e-4, 1.5e-2].map(|by| k as Self * by));
                let edges =
                    [0.0, 1.0, Self::MIN_POSITIVE, Self::MAX, Self::INFINITY, Self::MAX.ln()];
                let edges = edges.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
                spread.chain(near).chain(edges.flat_map(|x| [x, -x])).chain([Self::NAN]).collect()
            }

            fn rank(self) -> i64 {
                let bits = self.to_bits() as $signed;
                (if bits < 0 { <$signed>::MIN - bits } else { bits }).into()
            }
        }
    };
}
sampled!(f32, u32, i32);
sampled!(f64, u64, i64);

fn assert_ulps<T: Sampled>(op: impl UnaryOp<T> + Copy, most: u64, reference: fn(T) -> T) {
    let x = T::samples();
    let expected: Vec<_> = x.iter().map(|&x| reference(x)).collect();
    at_every_level(|| {
        let mut out = x.clone();
        unary(op, &x[..], &mut out).unwrap();
        for ((x, found), expected) in x.iter().zip(out).zip(&expected) {
            let agrees = if expected.is_nan() {
                found.is_nan()
            } else {
                found.rank().abs_diff(expected.rank()) <= most
                    && found.is_finite() == expected.is_finite()
                    && found.is_sign_negative() == expected.is_sign_negative()
            };
            assert!(agrees, "{:?} at {x:?}: {found:?}, not {expected:?}", Level::current());
        }
    });
}

macro_rules! functions {
    ($($test:ident: $op:ident, $most:expr, $f32:expr, $f64:expr;)*) => {$(
        #[test]
        fn $test() {
            assert_ulps::<f32>(op::$op, $most, $f32);
            assert_ulps::<f64>(op::$op, $most, $f64);
        }
    )*};
}
functions! {
    exp: Exp, MOST_ULPS, libm::expf, libm::exp;
    expm1: Expm1, MOST_ULPS, libm::expm1f, libm::expm1;
    log: Log, MOST_ULPS, libm::logf, libm::log;
    log1p: Log1p, MOST_ULPS, libm::log1pf, libm::log1p;
    tanh: Tanh, MOST_ULPS, libm::tanhf, libm::tanh;
    erf: Erf, MOST_ULPS, libm::erff, libm::erf;
    sigmoid: Sigmoid, MOST_ULPS, |x| logistic(x.into()) as f32, logistic;
    sqrt: Sqrt, 0, f32::sqrt, f64::sqrt;
    floor: Floor, 0, f32::floor, f64::floor;
    ceil: Ceil, 0, f32::ceil, f64::ceil;
    round: Round, 0, f32::round_ties_even, f64::round_ties_even;
}

fn logistic(x: f64) -> f64 {
    if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
}
