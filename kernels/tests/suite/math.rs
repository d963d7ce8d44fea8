//! The vector functions, in ulps against `libm`.

use crate::support::at_every_level;
use keepdim_kernels::op::{self, BinaryOp, UnaryOp};
use keepdim_kernels::{Float, Level, binary, unary};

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

fn agrees<T: Sampled>(found: T, expected: T, most: u64) -> bool {
    if expected.is_nan() {
        return found.is_nan();
    }
    found.rank().abs_diff(expected.rank()) <= most
        && found.is_finite() == expected.is_finite()
        && found.is_sign_negative() == expected.is_sign_negative()
}

fn assert_ulps<T: Sampled>(op: impl UnaryOp<T> + Copy, most: u64, reference: fn(T) -> T) {
    let x = T::samples();
    let expected: Vec<_> = x.iter().map(|&x| reference(x)).collect();
    at_every_level(|| {
        let mut out = x.clone();
        unary(op, &x[..], &mut out).unwrap();
        for ((x, found), expected) in x.iter().zip(out).zip(&expected) {
            let level = Level::current();
            assert!(
                agrees(found, *expected, most),
                "{level:?} at {x:?}: {found:?}, not {expected:?}"
            );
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
    sin: Sin, MOST_ULPS, libm::sinf, libm::sin;
    cos: Cos, MOST_ULPS, libm::cosf, libm::cos;
    sqrt: Sqrt, 0, f32::sqrt, f64::sqrt;
    floor: Floor, 0, f32::floor, f64::floor;
    ceil: Ceil, 0, f32::ceil, f64::ceil;
    round: Round, 0, f32::round_ties_even, f64::round_ties_even;
}

fn logistic(x: f64) -> f64 {
    if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
}

#[test]
fn sine_and_cosine_near_their_zeros() {
    fn check<T: Sampled>(sin: fn(T) -> T, cos: fn(T) -> T) {
        let turns = (1..20_000).map(f64::from).chain((0..3000).map(|k| 1.013_f64.powi(k).round()));
        let x = Vec::from_iter(turns.map(|n| T::from(n * std::f64::consts::FRAC_PI_2).unwrap()));
        at_every_level(|| {
            let (mut sines, mut cosines) = (x.clone(), x.clone());
            unary(op::Sin, &x[..], &mut sines).and(unary(op::Cos, &x[..], &mut cosines)).unwrap();
            for ((&x, sine), cosine) in x.iter().zip(sines).zip(cosines) {
                assert!(
                    agrees(sine, sin(x), MOST_ULPS) && agrees(cosine, cos(x), MOST_ULPS),
                    "{x:?}"
                );
            }
        });
    }
    check(libm::sinf, libm::cosf);
    check(libm::sin, libm::cos);
}

fn assert_pairs<T: Sampled>(
    op: impl BinaryOp<T> + Copy,
    pairs: &[[T; 2]],
    most: u64,
    reference: fn(T, T) -> T,
) {
    let [a, b] = [0, 1].map(|side| Vec::from_iter(pairs.iter().map(|pair| pair[side])));
    let expected = Vec::from_iter(pairs.iter().map(|&[a, b]| reference(a, b)));
    at_every_level(|| {
        let (mut out, mut few) = (a.clone(), [a[0]; 8]);
        binary(op, &a[..], &b[..], &mut out).unwrap();
        for ((pair, &found), &expected) in pairs.iter().zip(&out).zip(&expected) {
            assert!(agrees(found, expected, most), "{:?} at {pair:?}: {found:?}", Level::current());
        }
        // A result does not depend on how many are computed with it.
        for start in (0..a.len() - 8).step_by(97) {
            binary(op, &a[start..][..8], &b[start..][..8], &mut few).unwrap();
            assert!(few.iter().zip(&out[start..]).all(|(&few, &many)| agrees(few, many, 0)));
        }
    });
}

/// Every pair of special values, and each of some samples with its `partners`.
fn pairs<T: Sampled>(partners: impl Fn(T, usize) -> [T; 2]) -> Vec<[T; 2]> {
    let special = [0.0, 0.5, 1.0, 2.0, 3.0, 8_388_609.0, 1e30, f64::INFINITY, f64::NAN]
        .map(|x| T::from(x).unwrap());
    let special = Vec::from_iter(special.into_iter().chain([T::max_value()]).flat_map(|x| [x, -x]));
    let samples = T::samples().into_iter().step_by(7).enumerate();
    let both = special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b]));
    both.chain(samples.flat_map(|(k, x)| partners(x, k).map(|y| [x, y]))).collect()
}

#[test]
fn pow() {
    fn check<T: Sampled>(reference: fn(T, T) -> T) {
        // The first exponent takes the power anywhere from 0 to infinity, and the second is whole.
        let exponents = |x: T, k: usize| {
            let log = T::max_value().ln() * T::from((k % 101) as f64 / 42.0 - 1.2).unwrap();
            [log / x.abs().ln(), T::from(k as i64 % 9 - 4).unwrap()]
        };
        assert_pairs(op::Pow, &pairs(exponents), MOST_ULPS, reference);
        let whole =
            (-99..100).flat_map(|x| (0..4).map(move |y| [x, y].map(|n| T::from(n).unwrap())));
        assert_pairs(op::Pow, &Vec::from_iter(whole), 0, |x, y| x.powi(y.to_i32().unwrap()));
    }
    check(libm::powf);
    check(libm::pow);
}

#[test]
fn atan2() {
    fn check<T: Sampled>(reference: fn(T, T) -> T) {
        let widths =
            |y: T, k: usize| [y * T::from((k % 997) as f64 / 200.0 - 2.5).unwrap(), T::one()];
        assert_pairs(op::Atan2, &pairs(widths), MOST_ULPS, reference);
    }
    check(libm::atan2f);
    check(libm::atan2);
}

#[test]
fn gelu_and_its_slope() {
    fn check<T: Sampled>() {
        let x = Vec::from_iter(T::samples().into_iter().step_by(3).chain([
            T::infinity(),
            T::neg_infinity(),
            T::nan(),
        ]));
        at_every_level(|| {
            let (mut values, mut slopes) = (x.clone(), x.clone());
            unary(op::Gelu, &x[..], &mut values)
                .and(unary(op::GeluSlope, &x[..], &mut slopes))
                .unwrap();
            for ((&x, value), slope) in x.iter().zip(values).zip(slopes) {
                let [x, value, slope, ulp] =
                    [x, value, slope, T::epsilon()].map(|x| x.to_f64().unwrap());
                let (share, near) = (libm::erfc(-x / 2_f64.sqrt()) / 2.0, x.clamp(-99.0, 99.0));
                let bell = (-near * near / 2.0).exp() / std::f64::consts::TAU.sqrt();
                let is_right = match x {
                    ..-99.0 => (value, slope) == (0.0, 0.0),
                    99.0.. => (value, slope) == (x, 1.0),
                    _ if x.is_nan() => value.is_nan() && slope.is_nan(),
                    _ => {
                        (value - x * share).abs() <= 2.0 * ulp * x.abs().max(1e-30)
                            && (slope - share - x * bell).abs() <= 2.0 * ulp
                    }
                };
                assert!(is_right, "{:?} at {x}: {value}, {slope}", Level::current());
            }
        });
    }
    check::<f32>();
    check::<f64>();
}
