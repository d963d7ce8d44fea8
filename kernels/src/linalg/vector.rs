//! The operations on rows that factorisations are made of.

use crate::simd::{FloatLanes, Lanes, Portable, Single, dispatch};
use crate::{Float, ROOMY};

/// Defines functions whose bodies are generic over the vector `$zero`. Short rows skip the choice of instruction set.
macro_rules! vectorized {
    ($($(#[$doc:meta])* fn $name:ident($zero:ident, $first:ident: $first_type:ty $(, $argument:ident: $type:ty)*) $(-> $output:ty)? $body:block)*) => {$(
        $(#[$doc])*
        #[inline]
        pub(super) fn $name<T: Float>($first: $first_type $(, $argument: $type)*) $(-> $output)? {
            #[inline(always)]
            fn run<T: Float, V: Lanes<Scalar = T>>($zero: V, $first: $first_type $(, $argument: $type)*) $(-> $output)? $body

            #[inline(never)]
            fn long<T: Float>($first: $first_type $(, $argument: $type)*) $(-> $output)? {
                dispatch!(isa => run(T::NOUGHT.spread(isa), $first $(, $argument)*))
            }

            if ROOMY && $first.len() > 4 {
                long($first $(, $argument)*)
            } else {
                run(Single(T::NOUGHT), $first $(, $argument)*)
            }
        }
    )*};
}

/// `y[k] = f(y[k], x[k])`.
#[inline(always)]
fn update<V: Lanes>(zero: V, y: &mut [V::Scalar], x: &[V::Scalar], f: impl Fn(V, V) -> V) {
    let (mut x, mut y) = (x[..y.len()].chunks_exact(V::LEN), y.chunks_exact_mut(V::LEN));
    for (y, x) in (&mut y).zip(&mut x) {
        f(zero.load(y), zero.load(x)).store(y);
    }
    if let y @ [_, ..] = y.into_remainder() {
        f(zero.load_part(y), zero.load_part(x.remainder())).store_part(y);
    }
}

vectorized! {
    fn dot(zero, a: &[T], b: &[T]) -> T {
        let (mut b, mut a) = (b[..a.len()].chunks_exact(V::LEN), a.chunks_exact(V::LEN));
        // Two sums take turns, so that each addition need not wait for the last.
        let mut sums = [zero.load_part(a.remainder()) * zero.load_part(b.remainder()), zero];
        for (a, b) in (&mut a).zip(&mut b) {
            sums = [sums[1], zero.load(a).mul_add(zero.load(b), sums[0])];
        }
        (sums[0] + sums[1]).fold_lanes(#[inline(always)] |a, b| a + b)
    }

    /// `y += factor * x`.
    fn add_scaled(zero, y: &mut [T], factor: T, x: &[T]) {
        update(zero, y, x, #[inline(always)] |y, x| x.mul_add(zero.splat(factor), y));
    }

    fn divide(zero, y: &mut [T], divisor: T) {
        let mut y = y.chunks_exact_mut(V::LEN);
        for y in &mut y {
            (zero.load(y) / zero.splat(divisor)).store(y);
        }
        if let y @ [_, ..] = y.into_remainder() {
            (zero.load_part(y) / zero.splat(divisor)).store_part(y);
        }
    }

    /// The greatest magnitude. It ignores NaN.
    fn peak(zero, x: &[T]) -> T {
        #[inline(always)]
        fn greater<V: Lanes>(a: V, b: V) -> V {
            V::select(a.less(b), b, a)
        }
        let x = x.chunks_exact(V::LEN);
        let rest = zero.load_part(x.remainder());
        let mut most = greater(greater(zero, rest), zero - rest);
        for x in x {
            most = greater(most, greater(zero.load(x), zero - zero.load(x)));
        }
        most.fold_lanes(#[inline(always)] |a, b| greater(a, b))
    }

    /// Rotates each pair of an element of `x` and one of `y`.
    fn turn(zero, x: &mut [T], y: &mut [T], cosine: T, sine: T) {
        let (cosine, sine) = (zero.splat(cosine), zero.splat(sine));
        let minus_sine = zero - sine;
        let (mut y, mut x) = (y[..x.len()].chunks_exact_mut(V::LEN), x.chunks_exact_mut(V::LEN));
        for (x, y) in (&mut x).zip(&mut y) {
            let [first, second] = [zero.load(x), zero.load(y)];
            first.mul_add(cosine, second * sine).store(x);
            second.mul_add(cosine, first * minus_sine).store(y);
        }
        if let (x @ [_, ..], y) = (x.into_remainder(), y.into_remainder()) {
            let [first, second] = [zero.load_part(x), zero.load_part(y)];
            first.mul_add(cosine, second * sine).store_part(x);
            second.mul_add(cosine, first * minus_sine).store_part(y);
        }
    }
}

pub(super) fn negate<T: Float>(x: &mut [T]) {
    x.iter_mut().for_each(|x| *x = -*x);
}

#[inline(always)]
pub(super) fn root<T: Float>(x: T) -> T {
    x.spread_float(Portable).sqrt().first()
}

/// Divides a matrix by its greatest magnitude, so that no square overflows, and gives the divisor.
pub(super) fn normalize<T: Float>(matrix: &mut [T]) -> Result<T, &'static str> {
    let unit = Some(peak(matrix)).filter(|&peak| peak > T::NOUGHT).unwrap_or(T::UNIT);
    divide(matrix, unit);
    if dot(matrix, matrix).is_finite() { Ok(unit) } else { Err("is not finite") }
}
