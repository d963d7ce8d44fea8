//! The plan of a convolution.

use crate::{Error, Integers, Need, Result, Shape, Slide, Spacing, Window};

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
    /// gives them a height of 1: all its shapes have rank 4.
    pub fn new<const N: usize>(
        input: &Shape,
        weight: &Shape,
        window: &Window<N>,
        groups: usize,
    ) -> Result<Self> {
        let slides = window.slides(spatial(input)?, spatial(weight)?)?;
        require_channels(input, weight, groups)?;
        Self::checked(input[0], input[1], weight[0], groups, &slides)
    }

    /// The shape of the result alone. It has the rank of `input`, and `N` may be above 2.
    ///
    /// ```
    /// # use keepdim_shape::{Convolution, Shape, Window};
    /// let (audio, filters) = (Shape::new([1, 2, 100])?, Shape::new([8, 2, 5])?);
    /// let output = Convolution::output_of(&audio, &filters, &Window::new().with_stride([2]), 1)?;
    /// assert_eq!(output, [1, 8, 48]);
    /// # Ok::<(), keepdim_shape::Error>(())
    /// ```
    pub fn output_of<const N: usize>(
        input: &Shape,
        weight: &Shape,
        window: &Window<N>,
        groups: usize,
    ) -> Result<Shape> {
        let slides = window.slides(spatial(input)?, spatial(weight)?)?;
        require_channels(input, weight, groups)?;
        let sizes = [input[0], weight[0]].into_iter().chain(slides.iter().map(Slide::outputs));
        Shape::new(sizes.collect::<Integers>())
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
        require_groups(weight, groups)?;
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
        spatial::<2>(input).and(spatial::<2>(output))?;
        output.require_match(0, input, 0).and(output.require_match(1, weight, 0))?;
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

fn require_groups(weight: &Shape, groups: usize) -> Result<()> {
    if groups == 0 {
        return Err(Error::Argument("a convolution has at least one group"));
    }
    weight.require_size(0, Need::MultipleOf(groups)).map(drop)
}

fn require_channels(input: &Shape, weight: &Shape, groups: usize) -> Result<()> {
    require_groups(weight, groups)?;
    if groups == 1 {
        return input.require_match(1, weight, 1).map(drop);
    }
    input.require_size(1, Need::MultipleOf(groups))?;
    input.require_size(1, Need::Exactly(weight[1].saturating_mul(groups))).map(drop)
}

/// A shape from sizes that were checked when the plan was made.
fn trusted(sizes: [usize; 4]) -> Shape {
    let mut shape = Shape::SCALAR;
    sizes.into_iter().for_each(|size| shape.push(size));
    shape
}
