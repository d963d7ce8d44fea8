//! An optimiser's step in one pass, in place.
//!
//! This is not part of the public API. `keepdim`'s optimisers define each step in array operations, and
//! this rounds just as those do.

use crate::Float;
use crate::simd::{FloatLanes, Lanes, Two, dispatch};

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

impl Descent {
    /// Updates `parameter` and `state`. A part that the state lacks is empty, and the rest are as long as
    /// `gradient`.
    #[inline(never)]
    pub fn apply<T: Float>(&self, parameter: &mut [T], gradient: &[T], state: [&mut [T]; PARTS]) {
        let (step, [first, second, third]) = (*self, state);
        let has = [!first.is_empty(), !second.is_empty(), !third.is_empty()];
        dispatch!(isa => {
            let zero = Two::of(T::NOUGHT.spread_float(isa));
            let factors = step.factors(zero);
            for start in (0..gradient.len()).step_by(zero.len()) {
                let mut parts = [&mut *first, &mut *second, &mut *third];
                let mut state = [zero; PARTS];
                for k in (0..PARTS).filter(|&k| has[k]) {
                    state[k] = zero.load_some(&parts[k][start..]);
                }
                let (p, g) = (zero.load_some(&parameter[start..]), zero.load_some(&gradient[start..]));
                step.lanes(p, g, &mut state, has, &factors).store_some(&mut parameter[start..]);
                for (k, part) in parts.iter_mut().enumerate() {
                    if has[k] {
                        state[k].store_some(&mut part[start..]);
                    }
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
