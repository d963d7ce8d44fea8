//! An optimiser's step in one pass, in place.
//!
//! This is not part of the public API. `keepdim`'s optimisers define each step in array operations, and
//! this rounds just as those do.

use crate::Float;
use crate::simd::{FloatLanes, Lanes, dispatch};

/// The settings of one step.
#[derive(Clone, Copy, Debug)]
pub struct Descent {
    /// What the direction is multiplied by. For Adam, it includes the correction of the mean.
    pub rate: f64,
    /// The multiple of the parameter that is added to its gradient.
    pub weight_decay: Option<f64>,
    /// How the direction is found.
    pub method: Method,
}

/// An optimiser. Each names the parts of its state, in order.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the optimisers describe their settings")]
pub enum Method {
    /// Perhaps a velocity.
    Sgd { momentum: f64 },
    /// The means of the gradient and of its square. `root` corrects the root of the second, and the
    /// parameter is first multiplied by `shrink`.
    Adam { betas: [f64; 2], epsilon: f64, root: f64, shrink: f64 },
    /// The mean square, perhaps the mean, and perhaps a velocity.
    RmsProp { alpha: f64, epsilon: f64, momentum: f64 },
}

/// The most parts that a state has.
pub const PARTS: usize = 3;

/// The elements that go at a time: whole vectors at every level.
const BLOCK: usize = 128;

impl Descent {
    /// Updates `parameter` and `state`. A part that the state lacks is empty, and the rest are as long as
    /// `gradient`.
    #[inline(never)]
    pub fn apply<T: Float>(&self, parameter: &mut [T], gradient: &[T], state: [&mut [T]; PARTS]) {
        let (has, whole) =
            (state.each_ref().map(|part| !part.is_empty()), gradient.len() / BLOCK * BLOCK);
        let [first, second, third] = state;
        let mut arrays = [parameter, first, second, third];
        self.run(
            arrays.each_mut().map(|array| array.as_chunks_mut().0),
            gradient.as_chunks().0,
            has,
        );
        // The rest is padded to one more block.
        let rest = gradient.len() - whole;
        if rest > 0 {
            let (mut blocks, mut last) = ([[[T::NOUGHT; BLOCK]]; 1 + PARTS], [T::NOUGHT; BLOCK]);
            last[..rest].copy_from_slice(&gradient[whole..]);
            for (array, [block]) in arrays.iter().zip(&mut blocks).filter(|(it, _)| !it.is_empty())
            {
                block[..rest].copy_from_slice(&array[whole..]);
            }
            self.run(blocks.each_mut().map(|block| &mut block[..]), &[last], has);
            for (array, [block]) in arrays.iter_mut().zip(&blocks).filter(|(it, _)| !it.is_empty())
            {
                array[whole..].copy_from_slice(&block[..rest]);
            }
        }
    }

    #[inline(never)]
    fn run<T: Float>(
        &self,
        [parameter, first, second, third]: [&mut [[T; BLOCK]]; 1 + PARTS],
        gradient: &[[T; BLOCK]],
        has: [bool; PARTS],
    ) {
        // These stand for the parts that the state lacks, so that the loop need not ask.
        let (step, [a, b, c]) = (*self, &mut [[T::NOUGHT; BLOCK]; PARTS]);
        dispatch!(isa => {
            let zero = T::NOUGHT.spread_float(isa);
            let factors = step.factors(zero);
            for (number, (p, g)) in parameter.iter_mut().zip(gradient).enumerate() {
                let first = first.get_mut(number).unwrap_or(&mut *a);
                let second = second.get_mut(number).unwrap_or(&mut *b);
                let third = third.get_mut(number).unwrap_or(&mut *c);
                for k in (0..BLOCK / zero.len()).map(|k| k * zero.len()) {
                    let mut state = [zero.load(&first[k..]), zero.load(&second[k..]), zero.load(&third[k..])];
                    step.lanes(zero.load(&p[k..]), zero.load(&g[k..]), &mut state, has, &factors).store(&mut p[k..]);
                    state[0].store(&mut first[k..]);
                    state[1].store(&mut second[k..]);
                    state[2].store(&mut third[k..]);
                }
            }
        });
    }

    #[inline(always)]
    fn factors<V: FloatLanes>(&self, zero: V) -> Factors<V> {
        let (momentum, memory, epsilon, root, shrink) = match self.method {
            Method::Sgd { momentum } => (momentum, [0.0; 2], 0.0, 1.0, 1.0),
            Method::Adam { betas, epsilon, root, shrink } => (0.0, betas, epsilon, root, shrink),
            Method::RmsProp { alpha, epsilon, momentum } => {
                (momentum, [alpha; 2], epsilon, 1.0, 1.0)
            }
        };
        Factors {
            rate: zero.constant(self.rate),
            decay: zero.constant(self.weight_decay.unwrap_or(0.0)),
            momentum: zero.constant(momentum),
            mean_share: zero.constant(1.0 - memory[0]),
            square_share: zero.constant(1.0 - memory[1]),
            square_memory: zero.constant(memory[1]),
            epsilon: zero.constant(epsilon),
            root: zero.constant(root),
            shrink: zero.constant(shrink),
        }
    }

    /// The new value of the parameter `p`, whose gradient is `g`.
    #[inline(always)]
    fn lanes<V: FloatLanes>(
        &self,
        p: V,
        g: V,
        state: &mut [V; PARTS],
        has: [bool; PARTS],
        by: &Factors<V>,
    ) -> V {
        let g = if self.weight_decay.is_some() { p * by.decay + g } else { g };
        let direction = match (self.method, state) {
            (Method::Sgd { .. }, [velocity, ..]) => by.accelerate(velocity, has[0], g),
            (Method::Adam { .. }, [mean, square, _]) => {
                by.average(mean, square, g);
                *mean / (square.sqrt() / by.root + by.epsilon)
            }
            (Method::RmsProp { .. }, [square, mean, velocity]) => {
                by.average(mean, square, g);
                let variance = (*square - *mean * *mean).at_least(g.constant(0.0));
                let spread = if has[1] { variance } else { *square };
                by.accelerate(velocity, has[2], g / (spread.sqrt() + by.epsilon))
            }
        };
        p * by.shrink - direction * by.rate
    }
}

/// The settings as vectors.
struct Factors<V> {
    rate: V,
    decay: V,
    momentum: V,
    mean_share: V,
    square_share: V,
    square_memory: V,
    epsilon: V,
    root: V,
    shrink: V,
}

impl<V: FloatLanes> Factors<V> {
    #[inline(always)]
    fn average(&self, mean: &mut V, square: &mut V, g: V) {
        *square = g * g * self.square_share + *square * self.square_memory;
        *mean = (g - *mean) * self.mean_share + *mean;
    }

    #[inline(always)]
    fn accelerate(&self, velocity: &mut V, has_velocity: bool, push: V) -> V {
        *velocity = if has_velocity { *velocity * self.momentum + push } else { push };
        *velocity
    }
}
