//! The plan of a reduction.

use crate::{Axes, AxisSet, Need, Result, Shape};

/// The shapes and counts of a reduction over some axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    input: Shape,
    axes: AxisSet,
    kept: Shape,
    output: Shape,
}

impl Reduction {
    /// Plans the reduction of `input` over `axes`.
    pub fn new(input: &Shape, axes: impl Into<Axes>) -> Result<Self> {
        Self::plan(input, &axes.into())
    }

    fn plan(input: &Shape, given: &Axes) -> Result<Self> {
        let axes = given.resolve(input)?;
        let kept = input.reduced(axes);
        let output = if given.is_kept() { kept } else { input.select(!axes) };
        Ok(Self { input: *input, axes, kept, output })
    }

    /// Refuses an empty axis, for a reduction with no identity, such as a maximum.
    pub fn require_elements(&self) -> Result<()> {
        let mut axes = self.axes.iter();
        axes.try_for_each(|axis| self.input.require_size(axis, Need::AtLeast(1)).map(drop))
    }

    /// The axes that are reduced.
    pub fn axes(&self) -> AxisSet {
        self.axes
    }

    /// The input's shape with size 1 on the reduced axes.
    pub fn kept(&self) -> &Shape {
        &self.kept
    }

    /// The shape that the caller asked for: [`kept`](Self::kept), or that without the reduced axes.
    pub fn output(&self) -> &Shape {
        &self.output
    }

    /// The number of input elements behind each output element.
    pub fn count(&self) -> usize {
        self.input.select(self.axes).count()
    }
}

impl Shape {
    /// This shape with size 1 on `axes`.
    #[must_use]
    pub fn reduced(&self, axes: AxisSet) -> Self {
        let mut kept = *self;
        for (axis, size) in kept.sizes_mut().iter_mut().enumerate() {
            if axes.contains(axis) {
                *size = 1;
            }
        }
        kept
    }
}
