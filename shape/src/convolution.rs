//! The plan of a convolution.

use crate::{Error, Need, Result, Shape, Slide, Spacing, Window};

/// The plan of a grouped 2-D cross-correlation of `[n, c, h, w]` with `[o, c / groups, kh, kw]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    batch: usize,
    channels: usize,
    filters: usize,
    groups: usize,
    slides: [Slide; 2],
}

impl Convolution {
    /// Plans the convolution of `input` with `weight`. With `N` = 1 they have rank 3, and the plan
    /// gives them a height of 1.
    pub fn new<const N: usize>(
        input: &Shape,
        weight: &Shape,
        window: &Window<N>,
        groups: usize,
    ) -> Result<Self> {
        let slides = window.slides(spatial(input)?, spatial(weight)?)?;
        weight.require_size(0, Need::MultipleOf(groups))?;
        if weight[1].checked_mul(groups) != Some(input[1]) {
            input.require_size(1, Need::MultipleOf(groups))?;
            let need = Need::Exactly(weight[1].saturating_mul(groups));
            return Err(Error::Size { shape: input.into(), axis: 1, need });
        }
        Self::checked(input[0], input[1], weight[0], groups, &slides)
    }

    /// Plans the convolution with `weight` that has `output` as its output. See
    /// [`Window::transposed_slides`] for `extra`.
    pub fn transposed<const N: usize>(
        output: &Shape,
        weight: &Shape,
        window: &Window<N>,
        groups: usize,
        extra: [usize; N],
    ) -> Result<Self> {
        let slides = window.transposed_slides(spatial(output)?, spatial(weight)?, extra)?;
        weight.require_size(0, Need::MultipleOf(groups))?;
        output.require_match(1, weight, 0)?;
        Self::checked(output[0], weight[1].saturating_mul(groups), weight[0], groups, &slides)
    }

    /// The plan of which these are the input, the weight and the output, all of rank 4.
    pub fn between(
        [input, weight, output]: [&Shape; 3],
        spacing: &Spacing,
        groups: usize,
    ) -> Result<Self> {
        let slides = spacing.slides(input, spatial(weight)?, output)?;
        weight.require_size(0, Need::MultipleOf(groups))?;
        input.require_size(1, Need::Exactly(weight[1].saturating_mul(groups)))?;
        Self::checked(input[0], input[1], weight[0], groups, &slides)
    }

    fn checked(
        batch: usize,
        channels: usize,
        filters: usize,
        groups: usize,
        slides: &[Slide],
    ) -> Result<Self> {
        let slides = match *slides {
            [across] => [Slide::UNIT, across],
            [down, across] => [down, across],
            _ => return Err(Error::Argument("a convolution has one or two spatial axes")),
        };
        let plan = Self { batch, channels, filters, groups, slides };
        Shape::new(plan.sizes(channels, Slide::size))?;
        Shape::new(plan.sizes(filters, Slide::outputs))?;
        Ok(plan)
    }

    fn sizes(&self, channels: usize, size: fn(&Slide) -> usize) -> [usize; 4] {
        [self.batch, channels, size(&self.slides[0]), size(&self.slides[1])]
    }

    /// `[n, c, h, w]`.
    pub fn input(&self) -> Shape {
        trusted(self.sizes(self.channels, Slide::size))
    }

    /// `[o, c / groups, kh, kw]`.
    pub fn weight(&self) -> Shape {
        let [down, across] = self.slides;
        trusted([self.filters, self.channels / self.groups, down.taps(), across.taps()])
    }

    /// `[n, o, oh, ow]`.
    pub fn output(&self) -> Shape {
        trusted(self.sizes(self.filters, Slide::outputs))
    }

    /// The number of groups. Each filter sees only the channels of its own.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The window along the height and along the width.
    pub fn slides(&self) -> &[Slide; 2] {
        &self.slides
    }
}

fn spatial<const N: usize>(shape: &Shape) -> Result<[usize; N]> {
    shape.require_rank(Need::Exactly(N + 2))?;
    Ok(core::array::from_fn(|axis| shape[axis + 2]))
}

/// A shape from sizes that were checked when the plan was made.
fn trusted(sizes: [usize; 4]) -> Shape {
    let mut shape = Shape::SCALAR;
    sizes.into_iter().for_each(|size| shape.push(size));
    shape
}
