//! The transforms of 2, 3, 4, 5 and 7 points, on one number or on a vector of them.

use crate::Float;
use crate::number::{Arithmetic, Format};
use crate::simd::{Lanes, Single};
use core::ops::{Add, Mul, Sub};

#[derive(Clone, Copy)]
pub(super) struct Complex<V> {
    pub re: V,
    pub im: V,
}

impl<V: Lanes> Add for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<V: Lanes> Sub for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl<V: Lanes> Mul for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re.mul_add(
                other.re,
                self.im * (other.im * other.im.splat(V::Scalar::UNIT.negated())),
            ),
            im: self.re.mul_add(other.im, self.im * other.re),
        }
    }
}

impl<T: Float> Complex<Single<T>> {
    /// This number in every lane.
    #[inline(always)]
    pub fn spread<V: Lanes<Scalar = T>>(self, zero: V) -> Complex<V> {
        Complex { re: zero.splat(self.re.0), im: zero.splat(self.im.0) }
    }
}

impl<V: Lanes<Scalar: Float>> Complex<V> {
    /// This root's powers from 0 on.
    #[inline(always)]
    pub fn powers<const P: usize>(self) -> [Self; P] {
        let mut powers = [self; P];
        powers[0] =
            Self { re: self.re.splat(V::Scalar::UNIT), im: self.re.splat(V::Scalar::NOUGHT) };
        for k in 2..P {
            powers[k] = powers[k / 2] * powers[k - k / 2];
        }
        powers
    }

    /// Multiplies each part by its own factor.
    #[inline(always)]
    pub fn scaled(self, [re, im]: [V::Scalar; 2]) -> Self {
        Self { re: self.re * self.re.splat(re), im: self.im * self.im.splat(im) }
    }

    /// `self - i other`, and `self + i other`.
    #[inline(always)]
    fn turned(self, other: Self) -> [Self; 2] {
        [
            Self { re: self.re + other.im, im: self.im - other.re },
            Self { re: self.re - other.im, im: self.im + other.re },
        ]
    }

    /// Real samples are transformed in pairs, as `m` complex numbers. Given results `k` and `m - k` of that, this gives
    /// those two frequencies of the samples. `root` is `e^(-πi k / m)`.
    #[inline(always)]
    pub fn separated(self, mirror: Self, root: Self) -> [Self; 2] {
        let half = V::Scalar::nearest(0.5);
        let (own, mirror) = (self.scaled([half, half]), mirror.scaled([half, half.negated()]));
        let [first, second] = (own + mirror).turned((own - mirror) * root);
        [first, Self { re: second.re, im: second.im.splat(V::Scalar::NOUGHT) - second.im }]
    }
}

/// The cosine and the sine of `2π k / points`, for an odd number of points and `k` up to half that.
#[inline(always)]
const fn angle(points: usize, k: usize) -> [f64; 2] {
    match (points, k) {
        (3, _) => [-0.5, 0.866_025_403_784_438_6],
        (5, 1) => [0.309_016_994_374_947_45, 0.951_056_516_295_153_5],
        (5, _) => [-0.809_016_994_374_947_5, 0.587_785_252_292_473_1],
        (_, 1) => [0.623_489_801_858_733_5, 0.781_831_482_468_029_8],
        (_, 2) => [-0.222_520_933_956_314_4, 0.974_927_912_181_823_6],
        _ => [-0.900_968_867_902_419_1, 0.433_883_739_117_558_1],
    }
}

#[inline(always)]
pub(super) fn four<V: Lanes<Scalar: Float>>(
    a: Complex<V>,
    b: Complex<V>,
    c: Complex<V>,
    d: Complex<V>,
) -> (Complex<V>, Complex<V>, Complex<V>, Complex<V>) {
    let ([first, third], even, odd) = ((a - c).turned(b - d), a + c, b + d);
    (even + odd, first, even - odd, third)
}

#[inline(always)]
pub(super) fn transform<V: Lanes<Scalar: Float>, const P: usize>(points: &mut [Complex<V>; P]) {
    let x = *points;
    match &mut points[..] {
        [a, b] => (*a, *b) = (*a + *b, *a - *b),
        [a, b, c, d] => (*a, *b, *c, *d) = four(*a, *b, *c, *d),
        // Points `k` and `P - k` meet the same cosines, and opposite sines.
        points => {
            let zero = x[0].re.splat(V::Scalar::NOUGHT);
            for j in 1..P / 2 + 1 {
                let (mut even, mut odd) = (x[0], Complex { re: zero, im: zero });
                for k in 1..P / 2 + 1 {
                    let turn = j * k % P;
                    let [cosine, sine] = angle(P, turn.min(P - turn));
                    let (cosine, sine) = (
                        V::Scalar::nearest(cosine),
                        V::Scalar::nearest(if 2 * turn < P { sine } else { -sine }),
                    );
                    let term = (x[k] - x[P - k]).scaled([sine; 2]);
                    (even, odd) = (
                        even + (x[k] + x[P - k]).scaled([cosine; 2]),
                        if k == 1 { term } else { odd + term },
                    );
                }
                [points[j], points[P - j]] = even.turned(odd);
                points[0] = points[0] + (x[j] + x[P - j]);
            }
        }
    }
}
