//! Seeded random numbers.

use crate::Real;

/// A small seeded generator, SplitMix64. A seed gives the same integers and uniform floats on every
/// platform and in every version. It is not for secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rng {
    state: u64,
}

impl Rng {
    /// A generator that starts from `seed`.
    pub const fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    /// The seed from which [`new`](Self::new) would carry on where this generator is now.
    pub const fn state(&self) -> u64 {
        self.state
    }

    /// 64 random bits.
    pub fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// A number below `limit`, or 0 if that is 0.
    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.next_u64()) * limit as u128) >> 64) as usize
    }

    /// A number below `limit`, which is not 0. Unlike [`below`](Self::below), it has no bias even if that is huge.
    pub(crate) fn evenly_below(&mut self, limit: u64) -> u64 {
        loop {
            let product = u128::from(self.next_u64()) * u128::from(limit);
            if product as u64 >= limit || product as u64 >= limit.wrapping_neg() % limit {
                return (product >> 64) as u64;
            }
        }
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last + 1)));
    }

    /// A float in `[0, 1)`.
    pub(crate) fn unit<T: Real>(&mut self) -> T {
        let whole = if size_of::<T>() == 4 {
            T::from_u32((self.next_u64() >> 40) as u32)
        } else {
            T::from_u64(self.next_u64() >> 11)
        };
        whole.unwrap_or_default() * T::epsilon() * T::constant(0.5)
    }

    /// A standard normal float, by the Box-Muller transform.
    pub(crate) fn gaussian<T: Real>(&mut self) -> T {
        // `libm` is called by name, so that no feature of `num_traits` changes what a seed gives.
        let (far, angle) = (T::one() - self.unit(), T::TAU() * self.unit());
        let (log, cosine) = match [far, angle].map(|x| x.to_f32()) {
            [Some(far), Some(angle)] if size_of::<T>() == 4 => {
                (T::from_f32(libm::logf(far)), T::from_f32(libm::cosf(angle)))
            }
            _ => (
                far.to_f64().map(libm::log).and_then(T::from_f64),
                angle.to_f64().map(libm::cos).and_then(T::from_f64),
            ),
        };
        (T::constant(-2.0) * log.unwrap_or_default()).sqrt() * cosine.unwrap_or_default()
    }
}
