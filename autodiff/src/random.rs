//! Seeded random numbers.

use crate::{Array, Backend, Device, Element, Real, Result, Type};
use keepdim_kernels::random;
use keepdim_shape::Shape;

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
        random::next(&mut self.state)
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

impl<B: Backend> Device<B> {
    /// As [`Backend::draw`].
    #[inline(always)]
    pub(crate) fn draw_there(
        &self,
        shape: &Shape,
        rng: &mut Rng,
        range: Option<[f32; 3]>,
    ) -> Option<Result<Array<B>>> {
        Some(B::draw(&self.0, shape, rng, range)?.map(Array::from_value).map_err(Into::into))
    }

    /// The array of `element` of each number in turn. `fill` draws those many at a time, and gives what
    /// [`Rng::unit`] or [`Rng::gaussian`] would one by one. It is for hosts, which have vectors and stack to spare.
    pub(crate) fn draw_many<T: Element>(
        &self,
        shape: &Shape,
        rng: &mut Rng,
        fill: fn(&mut u64, &mut [f32]),
        element: impl Fn(f32) -> T + Copy,
    ) -> Result<Array<B>> {
        self.upload(&Type::new(T::DTYPE, *shape), &mut |bytes| {
            let (mut draws, element) = ([0.0; 1024], element);
            for bytes in bytes.chunks_mut(draws.len() * T::BYTES) {
                fill(&mut rng.state, &mut draws[..bytes.len() / T::BYTES]);
                let pairs = bytes.chunks_exact_mut(T::BYTES).zip(&draws);
                pairs.for_each(|(bytes, &draw)| element(draw).write(bytes));
            }
        })
    }
}
