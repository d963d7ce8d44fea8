//! Roots of unity, in the precision of their own type, so that a microcontroller needs no `f64`.

use crate::Float;

/// `e^(-2πi k / order)`, as its real and imaginary parts. Those on the axes are exact.
pub fn root_of_unity<T: Float>(k: u64, order: u64) -> [T; 2] {
    let order = order.clamp(1, 1 << 60);
    let (octant, rest) = (8 * (k % order) / order, 8 * (k % order) % order);
    // The angle from the nearest axis is at most π/4, where the series converge fast.
    let share = if octant % 2 == 0 { rest } else { order - rest };
    let count = |count: u64| T::from(count).unwrap_or_default();
    let angle = count(share) / count(order) * T::nearest(core::f64::consts::FRAC_PI_4);
    let series = |first: usize| {
        let terms = (0..if size_of::<T>() == 4 { 5 } else { 9 }).rev().map(|term| first + 2 * term);
        terms.fold(T::UNIT, |sum, k| T::UNIT - sum * angle * angle / T::from_count(k * (k + 1)))
    };
    let (near, far) = (series(1), angle * series(2));
    let [cosine, sine] = if matches!(octant, 1 | 2 | 5 | 6) { [far, near] } else { [near, far] };
    [if (2..6).contains(&octant) { -cosine } else { cosine }, if octant < 4 { -sine } else { sine }]
}
