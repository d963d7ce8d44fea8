//! Convolutions, dense layers and pools of floats.

use super::constant::{Constant, Describe, Lend};
use super::{Kernel, Placed};
use crate::ir::layer::{Combine, Float, FloatFilters};
use keepdim_kernels::float::Filters;
use keepdim_kernels::int8::Geometry;

/// What [`Filters`] borrows.
struct Packed {
    weights: Vec<f32>,
    bias: Vec<f32>,
    range: [f32; 2],
}

impl Lend for Packed {
    type Lent<'a> = Filters<'a>;

    fn lend(&self) -> Filters<'_> {
        Filters::new(&self.weights, &self.bias, self.range)
    }
}

impl Describe for Packed {
    fn describe(&self) -> Constant {
        let fields = [self.weights.describe(), self.bias.describe(), self.range.describe()];
        Constant::new("keepdim_kernels::float::Filters<'_>", fields)
    }
}

pub(super) fn float(placed: &Placed<'_>, Float { window, combine }: &Float) -> Kernel {
    let x = &placed.shapes[0];
    let channels = x[x.rank() - 1];
    let geometry = match window {
        Some((spacing, taps)) => placed.geometry(spacing, *taps),
        None => Geometry::new([x.count() / channels, 1, 1, channels], [1, 1], [1, 1]),
    };
    let FloatFilters { weights, bias, range } = match *combine {
        Combine::Max => return function!(float::max_pool(; geometry), [f32] => f32),
        Combine::Sum(factor) => return function!(float::sum_pool(factor; geometry), [f32] => f32),
        Combine::Filters(ref filters) => filters,
    };
    let ([height, width], count) = (geometry.taps(), bias.len());
    let depth = weights.len() / count;
    let (groups, weight) =
        (channels * height * width / depth, |filter: usize, k: usize| weights[filter * depth + k]);
    let packed = |weights: Vec<f32>| Packed { weights, bias: bias.clone(), range: *range };
    if groups > 1 && groups == channels && groups == count {
        let filters = packed((0..weights.len()).map(|at| weight(at % count, at / count)).collect());
        return function!(float::convolve_depthwise(; geometry, filters), [f32] => f32);
    }
    let filters = packed(Filters::pack([groups, count / groups, depth], weight).collect());
    function!(float::convolve(; geometry, filters), [f32] => f32)
}
