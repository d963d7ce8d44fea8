//! Learning rates that change with the step.

use core::f64::consts::PI;

/// A learning rate for each step, for [`Optimizer::set_rate`](super::Optimizer::set_rate).
///
/// ```
/// # use keepdim::optim::Schedule;
/// let schedule = Schedule::cosine(1.0, 0.0, 100).with_warmup(10);
/// assert_eq!([0, 9, 10, 110, 999].map(|step| schedule.rate(step)), [0.1, 1.0, 1.0, 0.0, 0.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    peak: f64,
    warmup: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    Cosine { last: f64, steps: u64 },
    Staircase { factor: f64, steps: u64 },
}

impl Schedule {
    /// Half a cosine from `peak` to `last` over `steps`, and `last` from then on.
    pub const fn cosine(peak: f64, last: f64, steps: u64) -> Self {
        Self { peak, warmup: 0, decay: Decay::Cosine { last, steps } }
    }

    /// `peak`, multiplied by `factor` after every `steps`.
    pub const fn staircase(peak: f64, factor: f64, steps: u64) -> Self {
        Self { peak, warmup: 0, decay: Decay::Staircase { factor, steps } }
    }

    /// Puts `steps` before the rest, in which the rate rises in a straight line to the peak.
    pub const fn with_warmup(self, steps: u64) -> Self {
        Self { warmup: steps, ..self }
    }

    /// The rate of the step that has `step` steps before it.
    pub fn rate(&self, step: u64) -> f64 {
        match (step.checked_sub(self.warmup), self.decay) {
            (None, _) => self.peak * (step + 1) as f64 / self.warmup as f64,
            (Some(step), Decay::Cosine { last, steps }) if step >= steps => last,
            (Some(step), Decay::Cosine { last, steps }) => {
                last + (self.peak - last) * (1.0 + libm::cos(PI * step as f64 / steps as f64)) / 2.0
            }
            (Some(step), Decay::Staircase { factor, steps }) => {
                self.peak * libm::pow(factor, (step / steps.max(1)) as f64)
            }
        }
    }
}
