//! The steps that slide a window.

use super::{Memory, Place};
use crate::convolution::patches::{convolve, max_pool};
use crate::{Float, Number};
use keepdim_shape::{Convolution, Spacing};

impl Memory<'_> {
    /// As [`convolve`](crate::convolve) on a microcontroller.
    pub fn convolve<T: Float>(
        &mut self,
        x: &Place<'_, T>,
        weights: &Place<'_, T>,
        spacing: &Spacing,
        groups: usize,
        out: &Place<'_, T>,
    ) {
        self.step(out, &|rest, elements| {
            let (x, weights) = (rest.view(x)?, rest.view(weights)?);
            let shapes = [x.shape(), weights.shape(), &out.shape()?];
            convolve(&Convolution::between(shapes, spacing, groups)?, [&x, &weights], elements)
        });
    }

    /// The elements of `[planes, 1, height, width]` that [`window_argmax`](crate::window_argmax)
    /// would point to, with no room needed for their positions.
    pub fn window_max<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        spacing: &Spacing,
        taps: [usize; 2],
        out: &Place<'_, T>,
    ) {
        self.step(out, &|rest, elements| {
            let x = rest.view(x)?;
            max_pool(&x, &spacing.slides(x.shape(), taps, &out.shape()?)?, elements)
        });
    }
}
