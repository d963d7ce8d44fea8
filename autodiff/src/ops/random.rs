//! Random integers. The random floats are with the other constructors.

use super::prelude::*;
use crate::{Device, Rng};
use core::ops::Range;

impl<B: Backend> Device<B> {
    /// See [`Array::integers`].
    #[track_caller]
    pub fn integers(&self, shape: impl IntoIntegers, range: Range<i64>, rng: &mut Rng) -> Array<B> {
        self.make("integers", || {
            let (shape, count) = (Shape::new(shape)?, range.end.abs_diff(range.start));
            if range.is_empty() {
                return Err(ErrorKind::argument("the range must not be empty").into());
            }
            B::note_draw(rng, None)?;
            self.generate(&shape, |_| range.start.wrapping_add_unsigned(rng.evenly_below(count)))
        })
    }

    /// See [`Array::permutation`].
    #[track_caller]
    pub fn permutation(&self, size: usize, rng: &mut Rng) -> Array<B> {
        self.make("permutation", || {
            B::note_draw(rng, None)?;
            self.upload(&Type::new(DType::I64, Shape::new([size])?), &mut |bytes| {
                let elements = bytes.as_chunks_mut().0;
                (0..)
                    .map(i64::to_ne_bytes)
                    .zip(&mut *elements)
                    .for_each(|(k, element)| *element = k);
                rng.shuffle(elements);
            })
        })
    }
}

impl<B: Backend<Device: Default>> Array<B> {
    /// `i64`s drawn uniformly from `range`.
    #[doc(alias = "randint")]
    #[track_caller]
    pub fn integers(shape: impl IntoIntegers, range: Range<i64>, rng: &mut Rng) -> Self {
        Device::default().integers(shape, range, rng)
    }

    /// The `i64`s below `size`, in a random order.
    #[doc(alias = "randperm")]
    #[track_caller]
    pub fn permutation(size: usize, rng: &mut Rng) -> Self {
        Device::default().permutation(size, rng)
    }
}

impl<B: Backend> Array<B> {
    /// An `i64` class for each row of these logits, drawn with the probabilities of its [`softmax`](Self::softmax).
    /// The last axis is the class. For several draws from one row, broadcast it first.
    #[doc(alias = "multinomial")]
    #[track_caller]
    pub fn categorical(&self, rng: &mut Rng) -> Self {
        self.op("categorical", |ty| {
            Takes::Floats.check(ty.dtype)?;
            ty.shape.require_size(-1, Need::AtLeast(1))?;
            B::note_draw(rng, Some(&self.value))?;
            // The greatest logit, once Gumbel noise is added, has that distribution.
            let uniform = self.device().uniform(ty.shape, 1e-30..1.0, ty.dtype, rng);
            Ok((self.detach() - (-uniform.log()).log()).argmax(-1))
        })
    }
}
