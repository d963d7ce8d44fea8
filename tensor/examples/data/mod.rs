//! The handwritten digits that the examples share. `README.md`, beside this file, has their credit.

use keepdim::files::prelude::*;
use keepdim::prelude::*;
use std::error::Error;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data");

#[derive(Parameters)]
pub struct Digits {
    /// `[n, 64]` pixels from 0 to 1.
    pub images: Tensor,
    /// `[n]` classes from 0 to 9.
    pub labels: Tensor,
}

/// The digits to train on, and every fifth one, which is held out for testing.
pub fn digits() -> Result<(Digits, Digits), Box<dyn Error>> {
    let images =
        Tensor::load(format!("{FOLDER}/digits_images.npy"))?.reshape([-1, 64]).cast(F32) / 16;
    let labels = Tensor::load(format!("{FOLDER}/digits_labels.npy"))?.cast(I64);
    let part = |is_held_out: bool| -> keepdim::Result<Digits> {
        let rows = (0..labels.shape()?[0] as i64).filter(|row| (row % 5 == 0) == is_held_out);
        let rows = Tensor::from_vec(rows.collect(), [-1])?;
        Ok(Digits { images: images.take(&rows, 0), labels: labels.take(&rows, 0) })
    };
    Ok((part(false)?, part(true)?))
}
