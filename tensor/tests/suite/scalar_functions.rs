//! User functions and dual numbers.

use crate::support::*;
use keepdim::Dual;
use keepdim::prelude::*;

/// Written with no thought of this library.
fn series<T: Float>(x: T) -> T {
    let (mut term, mut sum, mut n) = (T::one(), T::zero(), 0);
    while term.abs() > T::epsilon().powi(2) {
        sum = sum + term;
        n += 1;
        term = term * x / T::from(n).unwrap();
    }
    sum
}

#[test]
fn an_existing_generic_function_maps_and_differentiates_to_third_order() {
    for (dtype, tolerance) in [(F32, 1e-5), (F64, 1e-12)] {
        let mut f: Box<dyn Fn(&Tensor) -> Tensor> = Box::new(|x| x.map(scalar_fn!(|x| series(x))));
        let x = Tensor::new([0.5, 1.0]).cast(dtype);
        for _ in 0..=3 {
            assert_close(&f(&x), &[0.5_f64.exp(), 1.0_f64.exp()], tolerance);
            f = Box::new(move |x| grad(|x| f(x).sum(..), x));
        }
        assert!(message(f(&x)).contains("up to third order"));
    }
}

#[test]
fn eight_arguments_broadcast_and_sum_their_gradients() {
    let shapes: [&[usize]; 8] = [&[3, 3], &[3], &[3, 1], &[], &[1, 1], &[2, 1, 3], &[1], &[3, 3]];
    let arguments: [Tensor; 8] = std::array::from_fn(|k| positive(shapes[k], k as u64));
    let f =
        scalar_fn!(|a, b, c, d, e, f, g, h| if a > b { c * d.sin() + e } else { f / g - h * a });
    let [a, b, c, d, e, f_, g, h] = &arguments;
    assert_close(
        &f.apply(arguments.each_ref()),
        &values(&a.gt(b).select(c * d.sin() + e, f_ / g - h * a)),
        1e-15,
    );
    gradcheck(|arguments| f.apply(arguments.each_ref()), &arguments).unwrap();
}

#[test]
fn an_argument_that_needs_no_gradient_adds_no_nan() {
    let (f, zero) = (scalar_fn!(|a, b| a * 2.0 + b.sqrt()), Tensor::new(0.0));
    assert_eq!(values(&grad(|a| f.apply([a, &zero]), &zero)), [2.0]);
}

const OFFSET: f64 = 0.25;
const TERMS: usize = 2;

scalar_fn! {
    fn horner(x: f64, coefficients: &[f64]) -> f64 {
        coefficients.iter().rev().fold(0.0, |sum, &c| sum * x + c)
    }
}

#[test]
fn the_macro_lifts_literals_constants_and_captures() {
    for (scale, flip) in [(2.0_f32, false), (3.0, true)] {
        let coefficients = [1.0, 2.0, 3.0];
        let f = scalar_fn!([coefficients: [f64; 3], flip: bool] |x: f64| {
            let scale = scale * 2f64;
            let mut total: f64 = f64::max(OFFSET, 1e-3) + std::f64::consts::PI.floor();
            for k in 0..TERMS {
                total += k as f64 * x;
            }
            if flip {
                return -total;
            }
            total + scale * horner(x, &coefficients)
        });
        let (y, dx) = value_and_grad(|x| x.map(f), &Tensor::new(2.0));
        assert_eq!(
            [values(&y)[0], values(&dx)[0]],
            if flip { [-5.25, -1.0] } else { [73.25, 57.0] }
        );
    }
}

#[test]
fn every_method_of_a_dual_matches_finite_differences_to_second_order() {
    macro_rules! check {
        ($(|$x:ident| $body:expr),* $(,)?) => {$({
            fn f<T: Real>($x: T) -> T { $body }
            let (x, h) = (0.6, 1e-4);
            let nested = f(Dual::variable(Dual::variable(x)));
            let (slope, curve) = ((f(x + h) - f(x - h)) / (2.0 * h), (f(x + h) - 2.0 * f(x) + f(x - h)) / (h * h));
            let found = Tensor::new([nested.value().value(), nested.derivative().value(), nested.derivative().derivative()]);
            assert_close(&found, &[f(x), slope, curve], 1e-5);
        })*};
    }
    check! {
        |x| x.fract(), |x| (-x).abs(), |x| x.recip(), |x| x.sqrt(), |x| x.cbrt(), |x| x.exp(), |x| x.exp2(),
        |x| x.exp_m1(), |x| x.ln(), |x| x.log2(), |x| x.log10(), |x| x.ln_1p(), |x| x.sin(), |x| x.cos(),
        |x| x.tan(), |x| x.asin(), |x| x.acos(), |x| x.atan(), |x| x.sinh(), |x| x.cosh(), |x| x.tanh(),
        |x| x.asinh(), |x| x.recip().acosh(), |x| x.atanh(), |x| x.to_degrees(), |x| x.to_radians(),
        |x| Real::erf(x), |x| x.floor() + x.signum(), |x| x.powi(-3), |x| x.powi(0), |x| x.powf(x.sin()),
        |x| x.log(x.exp()), |x| x.max(x * x), |x| x.min(x * x), |x| x.hypot(x.exp()), |x| x.atan2(-x.exp()),
        |x| x.mul_add(x.sin(), x.exp()), |x| x.exp() % (x * x), |x| x.exp().copysign(-x), |x| x.sin_cos().1,
        |x| x.exp().abs_sub(x), |x| [x, x.sin()].into_iter().product::<T>(), |x| x / (x - T::E()),
    }
}

#[test]
fn float_limits_are_those_of_the_dtype() {
    let limits = scalar_fn!(|k| if k > 1.0 {
        f64::MAX
    } else if k > 0.0 {
        f64::MIN_POSITIVE
    } else {
        f64::EPSILON
    });
    assert_eq!(
        Tensor::arange(0..3, 1, F32).map(limits).to_vec::<f32>().unwrap(),
        [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX]
    );
    assert_eq!(
        values(&Tensor::arange(0..3, 1, F64).map(limits)),
        [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX]
    );
}

#[test]
fn casts_fields_and_inner_macros_are_rewritten_too() {
    let settings = ((0.0, 10.0), "other");
    let f = scalar_fn!(|x| {
        assert!(x > 0.0, "{} is not positive", x);
        let (table, whole) = (vec![1.0, 2.0, 4.0], x.floor() as usize);
        let bonus = match whole {
            0..=1 => 0.0,
            _ => (whole > 0) as u8 as f64,
        };
        table.into_iter().nth(whole).unwrap() * (x as f32) * settings.0.1 + bonus
    });
    let (y, dx) = value_and_grad(|x| x.map(f), &Tensor::new(2.5));
    assert_eq!([values(&y), values(&dx)], [[101.0], [40.0]]);
}

/// `scalar_fn!` wraps branches and loops for the GPU's tracer, which must not stop any of these from compiling.
#[test]
fn attributes_coercions_and_moves_are_allowed_around_a_branch() {
    let f = scalar_fn!(|x| {
        let (terms, mut sum) = ([x, x * x], 0.0);
        #[allow(clippy::needless_range_loop)]
        for k in 0..2 {
            sum += terms[k];
        }
        let wave: fn(f64) -> f64 = if x > 0.0 { |v| v.sin() } else { |v| v.cos() };
        let count: u128 = if x > 0.0 { 1 } else { 2 };
        let (list, late);
        if count == 1 {
            (list, late) = (vec![x], 1.0);
        } else {
            (list, late) = (Vec::new(), 2.0);
        }
        let moved = if x > 0.0 { list } else { Vec::new() };
        wave(sum) + late + moved.len() as f64
    });
    assert_close(&Tensor::new([1.0, -1.0]).map(f), &[2.0_f64.sin() + 2.0, 3.0], 1e-12);
}
