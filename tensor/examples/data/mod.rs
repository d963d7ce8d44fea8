//! The handwritten digits that the examples share. `README.md`, beside this file, has their credit.

use keepdim::Result;
use keepdim::prelude::*;

const COUNT: usize = 1797;

pub struct Digits {
    /// `[n, 64]` pixels from 0 to 1.
    pub images: Tensor,
    /// `[n]` classes from 0 to 9.
    pub labels: Tensor,
}

/// The digits to train on, and every fifth one, which is held out for testing.
pub fn digits() -> Result<(Digits, Digits)> {
    let images = elements(include_bytes!("digits_images.npy"), 64)?.cast(F32) / 16;
    let labels = elements(include_bytes!("digits_labels.npy"), 1)?.squeeze(1).cast(I64);
    let part = |is_held_out: bool| -> Result<Digits> {
        let rows: Vec<i64> =
            (0..COUNT as i64).filter(|row| (row % 5 == 0) == is_held_out).collect();
        let rows = Tensor::from_vec(rows, [-1])?;
        Ok(Digits { images: images.take(&rows, 0), labels: labels.take(&rows, 0) })
    };
    Ok((part(false)?, part(true)?))
}

/// The bytes that follow the header of a `.npy` file.
fn elements(file: &[u8], columns: usize) -> Result<Tensor> {
    Tensor::from_slice(&file[file.len() - COUNT * columns..], [COUNT, columns])
}
