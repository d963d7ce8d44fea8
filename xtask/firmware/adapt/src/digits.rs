//! The handwritten digits, which stand in for a sensor. Replace this file with your own source.
//!
//! Their credit is in the `README.md` beside the data.

use keepdim_autodiff::{Array, Backend, Device, Rng};

const COUNT: usize = 1797;
static IMAGES: &[u8] =
    elements(include_bytes!("../../../../tensor/examples/data/digits_images.npy"), COUNT * 64);
static LABELS: &[u8] =
    elements(include_bytes!("../../../../tensor/examples/data/digits_labels.npy"), COUNT);

/// What follows the header of a `.npy` file of bytes.
const fn elements(file: &[u8], count: usize) -> &[u8] {
    file.split_at(file.len() - count).1
}

/// One image of the data.
#[derive(Clone, Copy)]
pub struct Digit(usize);

impl Digit {
    /// Every fifth digit. None is ever trained on.
    pub fn held_out() -> impl Iterator<Item = Self> {
        (0..COUNT).step_by(5).map(Self)
    }

    /// One of the others.
    pub fn sample(rng: &mut Rng) -> Self {
        let k = rng.below(COUNT - COUNT.div_ceil(5));
        Self(k + k / 4 + 1)
    }

    /// The digit that it shows.
    pub fn label(self) -> i64 {
        LABELS[self.0].into()
    }
}

/// `[n, 64]` pixels from 0 to 1, moved `slip` pixels to the right.
pub fn images<B: Backend>(device: &Device<B>, batch: &[Digit], slip: usize) -> Array<B> {
    let pixel =
        |k: usize| if k % 8 < slip { 0 } else { IMAGES[batch[k / 64].0 * 64 + k % 64 - slip] };
    device.from_fn([batch.len(), 64], |k| f32::from(pixel(k)) / 16.0)
}

/// `[n]` classes.
pub fn labels<B: Backend>(device: &Device<B>, batch: &[Digit]) -> Array<B> {
    device.from_fn([batch.len()], |k| batch[k].label())
}
