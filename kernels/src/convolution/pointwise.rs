//! A convolution whose window is one element is a product of the input itself, with no im2col.

use super::bands::flattened;
use super::{INPUT, OUTPUT, Sum, WEIGHT};
use crate::lookahead::Lookahead;
use crate::matmul::{Matrix, Product, scratch_for};
use crate::{Float, ROOMY};
use keepdim_shape::{Convolution, Layout, Slide};

/// Smaller images are better unfolded, several at a time.
const FEWEST_PLACES: usize = 128;

/// The scratch for packing, or `None` for other windows.
pub(super) fn scratch(plan: &Convolution) -> Option<usize> {
    let is_point = |slide: &Slide| {
        (slide.taps(), slide.stride(), slide.before(), slide.outputs()) == (1, 1, 0, slide.size())
    };
    let (weight, places) =
        (plan.weight(), plan.slides().iter().map(Slide::size).product::<usize>());
    let longest = (weight[0] / plan.groups()).max(weight[1]).max(places);
    let pays = ROOMY && plan.slides().iter().all(is_point) && !(2..FEWEST_PLACES).contains(&places);
    pays.then(|| scratch_for(longest, longest))
}

pub(super) struct Pointwise<'a> {
    sum: &'a Sum<'a>,
    /// The input and the output as images by channels by places.
    layouts: [Layout; 3],
}

impl<'a> Pointwise<'a> {
    /// `None` if the shapes or the layouts do not allow it.
    pub fn new(sum: &'a Sum<'a>) -> Option<Self> {
        scratch(sum.plan).filter(|_| !sum.is_empty())?;
        let [input, weight, output] = &sum.layouts;
        Some(Self {
            sum,
            layouts: [flattened(input, 2)?, flattened(weight, 1)?, flattened(output, 2)?],
        })
    }

    /// One group of one image of `array`, or of the weight.
    fn matrix<'d, T>(
        &self,
        array: usize,
        [image, group]: [usize; 2],
        data: &'d [T],
    ) -> Matrix<'d, T> {
        let layout = &self.layouts[array];
        let [rows, columns] = layout.shape().last_chunk().copied().unwrap_or_default();
        let (each, strides) =
            (rows / self.sum.plan.groups(), layout.strides().last_chunk().copied());
        let offset =
            self.sum.position(array, &[image, group * each][usize::from(array == WEIGHT)..]);
        Matrix { data, offset, sizes: [each, columns], strides: strides.unwrap_or_default() }
    }

    /// Convolves, if `from` is the input. If it is the output, gives the adjoint in the input.
    pub fn correlate<T: Float>(
        &self,
        from: usize,
        source: &[T],
        weight: &[T],
        out: &mut [T],
        scratch: &mut [T],
    ) {
        let (groups, mut queue) = (self.sum.plan.groups(), Lookahead::default());
        let to = self.layouts[if from == INPUT { OUTPUT } else { INPUT }].shape();
        for (number, out) in out.chunks_mut(to[1] / groups * to[2]).enumerate() {
            let place = [number / groups, number % groups];
            let (weight, b) =
                (self.matrix(WEIGHT, place, weight), self.matrix(from, place, source));
            let a = if from == INPUT { weight } else { weight.transposed() };
            Product { a, b, out, out_stride: to[2], accumulates: false }
                .run_cold(scratch, &mut queue, 0);
        }
    }
}
