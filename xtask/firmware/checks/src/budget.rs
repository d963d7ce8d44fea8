//! The 16-32-4 network whose flash, RAM and stack are measured, and a report with no formatting code.

use keepdim_autodiff::nn::{Init, LayerNorm, Linear};
use keepdim_autodiff::{Array, Backend, DType, Device, Parameters, Result, Rng};
use semihosting::io::Write;
use semihosting::process::exit;

/// The number of samples in a batch.
const BATCH: usize = 8;

/// Linear, layer norm, ReLU, linear.
#[derive(Clone, Parameters)]
pub struct Network<B: Backend> {
    hidden: Linear<B>,
    norm: LayerNorm<B>,
    output: Linear<B>,
}

impl<B: Backend> Network<B> {
    /// Random weights.
    pub fn new(device: &Device<B>) -> Self {
        let init = &mut Init::on(device.clone(), 0);
        Self {
            hidden: Linear::new(16, 32, init),
            norm: LayerNorm::new(32, init),
            output: Linear::new(32, 4, init),
        }
    }

    /// The cross-entropy of one fixed batch.
    pub fn loss(&self, device: &Device<B>) -> Array<B> {
        let mut x = device.uniform(
            [BATCH, 16],
            -1.0..1.0,
            DType::F32,
            &mut Rng::new(core::hint::black_box(1)),
        );
        // Each assignment frees the last activation, where nested calls would keep them all.
        x = self.hidden.forward(&x);
        x = self.norm.forward(&x);
        x = x.relu();
        x = self.output.forward(&x);
        x.cross_entropy(&device.from_fn([BATCH], |k| (k % 4) as i64))
    }
}

/// Prints the most stack that was used, in hexadecimal, and exits with 0 if `outcome` is true.
pub fn report(outcome: Result<bool>) -> ! {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (mut word, top) = (&raw const _stack_end, &raw const _stack_start);
    // SAFETY: the words between the two symbols are RAM, which the runtime painted before `main`.
    while word < top && unsafe { word.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        word = word.wrapping_add(1);
    }
    let used = top.addr() - word.addr();
    let digits: [u8; 8] = core::array::from_fn(|k| b"0123456789abcdef"[used >> (28 - 4 * k) & 15]);
    let is_written = semihosting::io::stdout().and_then(|mut out| out.write_all(&digits)).is_ok();
    exit(i32::from(!(is_written && outcome.is_ok_and(|is_right| is_right))))
}
