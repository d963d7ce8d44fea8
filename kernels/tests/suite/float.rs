//! The float layers, and the faster planned steps. Inputs are small whole numbers, so every sum is exact.

use crate::support::*;
use keepdim_kernels::float::{self, Filters};
use keepdim_kernels::int8::Geometry;
use keepdim_kernels::op;
use keepdim_kernels::planned::{Memory, Place};

const ANY: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

fn numbers(random: &mut Random, len: usize) -> Vec<f32> {
    (0..len).map(|_| random.below(9) as f32 - 4.0).collect()
}

/// Its windows may lie partly or wholly in the padding, on any side.
fn geometry(random: &mut Random, channels: usize) -> Geometry {
    let mut pair = |choices: &[usize]| [random.pick(choices), random.pick(choices)];
    let ([height, width], taps, outputs) =
        (pair(&[1, 3, 6, 11]), pair(&[1, 2, 3, 5]), pair(&[1, 3, 4, 9]));
    let (stride, dilation, before) =
        (pair(&[1, 1, 2, 3]), pair(&[1, 1, 2, 4]), pair(&[0, 0, 1, 2, 7]));
    Geometry::new([random.pick(&[0, 1, 1, 1, 2, 5]), height, width, channels], taps, outputs)
        .with_stride(stride)
        .with_dilation(dilation)
        .with_before(before)
}

/// `combine` gets a result's channel, and for each tap inside the image its number and its pixel.
fn naive(
    geometry: &Geometry,
    x: &[f32],
    count: usize,
    combine: impl Fn(usize, &[(usize, &[f32])]) -> f32,
) -> Vec<f32> {
    let ([batch, height, width, channels], taps) = (geometry.input(), geometry.taps());
    tabulate(&[batch, geometry.outputs()[0], geometry.outputs()[1], count], |at| {
        let source = |axis: usize, tap: usize| {
            (at[1 + axis] * geometry.stride()[axis] + tap * geometry.dilation()[axis])
                .checked_sub(geometry.before()[axis])
                .filter(|&position| position < [height, width][axis])
        };
        let inside = (0..taps[0] * taps[1]).filter_map(|tap| {
            let (row, column) = (source(0, tap / taps[1])?, source(1, tap % taps[1])?);
            Some((tap, &x[((at[0] * height + row) * width + column) * channels..][..channels]))
        });
        combine(at[3], &Vec::from_iter(inside))
    })
}

fn range(random: &mut Random) -> [f32; 2] {
    random.pick(&[ANY, [0.0, ANY[1]], [ANY[0], 3.0], [-5.0, 6.0]])
}

#[test]
fn convolutions() {
    check(300, |mut random| {
        // A panel holds 64 terms, and a tile 4 filters.
        let (groups, seen) =
            (random.pick(&[1, 1, 1, 2, 3]), random.pick(&[1, 2, 3, 7, 16, 63, 64, 65, 130]));
        let (each, geometry) =
            (random.pick(&[1, 3, 4, 5, 8, 11]), geometry(&mut random, groups * seen));
        let (count, depth) = (groups * each, geometry.taps().iter().product::<usize>() * seen);
        let x = numbers(&mut random, geometry.input().iter().product());
        let (weights, bias, range) =
            (numbers(&mut random, count * depth), numbers(&mut random, count), range(&mut random));
        let expected = naive(&geometry, &x, count, |filter, taps| {
            let terms = taps.iter().flat_map(|&(tap, pixel)| {
                let weights = &weights[filter * depth + tap * seen..][..seen];
                weights.iter().zip(&pixel[filter / each * seen..]).map(|(weight, x)| weight * x)
            });
            (terms.sum::<f32>() + bias[filter]).clamp(range[0], range[1])
        });
        let packed = Filters::pack([groups, each, depth], |filter, k| weights[filter * depth + k]);
        let packed = Vec::from_iter(packed);
        let filters = Filters::new(&packed, &bias, range);
        assert_writes(&expected, |out| float::convolve(&geometry, &filters, &x, out));
    });
}

#[test]
fn depthwise_convolutions_and_pools() {
    check(200, |mut random| {
        let channels = random.pick(&[1, 3, 4, 7, 15, 16, 17, 23, 32]);
        let geometry = geometry(&mut random, channels);
        let mut x = numbers(&mut random, geometry.input().iter().product());
        if let len @ 1.. = x.len() {
            x[random.below(len)] = f32::NAN;
        }
        let weights = numbers(&mut random, geometry.taps().iter().product::<usize>() * channels);
        let (bias, range) = (numbers(&mut random, channels), range(&mut random));
        let expected = naive(&geometry, &x, channels, |k, taps| {
            let terms = taps.iter().map(|(tap, pixel)| weights[tap * channels + k] * pixel[k]);
            (terms.sum::<f32>() + bias[k]).clamp(range[0], range[1])
        });
        let filters = Filters::new(&weights, &bias, range);
        assert_writes(&expected, |out| float::convolve_depthwise(&geometry, &filters, &x, out));

        let sums =
            naive(&geometry, &x, channels, |k, taps| taps.iter().map(|it| it.1[k] / 4.0).sum());
        assert_writes(&sums, |out| float::sum_pool(0.25, &geometry, &x, out));
        // The total order has NaN above every number.
        let greatest = naive(&geometry, &x, channels, |k, taps| {
            taps.iter().map(|it| it.1[k]).max_by(f32::total_cmp).unwrap_or(ANY[0])
        });
        assert_writes(&greatest, |out| float::max_pool(&geometry, &x, out));
    });
}

#[test]
fn products_in_any_layout() {
    check(300, |mut random| {
        let [batch, rows, columns] = [(); 3].map(|()| random.pick(&[0, 1, 1, 2, 3, 4, 5, 9]));
        let depth = random.pick(&[0, 1, 7, 64, 65, 200]);
        let a = random.array::<f32>(&[batch, rows, depth]);
        let b = random.array::<f32>(&[batch, depth, columns]);
        let expected = tabulate(&[batch, rows, columns], |at| {
            (0..depth).map(|k| a.at(&[at[0], at[1], k]) * b.at(&[at[0], k, at[2]])).sum()
        });
        assert_writes(&expected, |out| float::matmul(a.view(), b.view(), out));
    });
}

#[test]
fn parts_that_do_not_fit_are_errors() {
    let (geometry, x) = (Geometry::new([1, 2, 2, 4], [2, 2], [1, 1]), [0.0; 16]);
    for (weights, count) in [(0, 0), (0, 2), (31, 2), (24, 2), (40, 2), (24, 3)] {
        let (weights, bias) = (vec![0.0; weights], vec![0.0; count]);
        let (filters, out) = (Filters::new(&weights, &bias, ANY), &mut vec![0.0; count]);
        assert!(float::convolve(&geometry, &filters, &x, out).is_err());
        assert!(float::convolve_depthwise(&geometry, &filters, &x, out).is_err());
    }
    assert!(float::max_pool(&geometry, &x[1..], &mut [0.0; 4]).is_err());
    let view = |shape: [usize; 2]| keepdim_kernels::View::new(&x, shape).unwrap();
    assert!(float::matmul(view([2, 8]), view([4, 4]), &mut [0.0; 8]).is_err());
}

#[test]
fn fast_steps() {
    check(200, |mut random| {
        // A run has 32 elements, and a reduction of more than a tile is compensated.
        let shape =
            [random.pick(&[1, 2, 5]), random.pick(&[1, 3]), random.pick(&[1, 2, 31, 33, 70, 1100])];
        let other = random.shrink_shape(&shape);
        let (a, b) = (random.array::<f32>(&shape), random.array::<f32>(&other));
        let axes = [&a, &b].map(|it| Vec::from_iter(it.layout.axes()));
        let [left, right] = [(&a, &axes[0]), (&b, &axes[1])]
            .map(|(it, axes)| Place::constant(&it.data, it.layout.offset(), axes));
        let dense = [
            (shape[0], (shape[1] * shape[2]) as isize),
            (shape[1], shape[2] as isize),
            (shape[2], 1),
        ];
        let (out, count) = (Place::arena(0, &dense), shape.iter().product::<usize>());
        let run = |steps: &dyn Fn(&mut Memory<'_>), len: usize| {
            let mut words = vec![u64::MAX; count];
            let mut memory = Memory::new(&mut words);
            steps(&mut memory);
            memory.finish().unwrap();
            Vec::from_iter(
                words
                    .iter()
                    .flat_map(|&word| [word as u32, (word >> 32) as u32])
                    .map(f32::from_bits)
                    .take(len),
            )
        };
        let maps = |memory: &mut Memory<'_>| {
            memory.unary_f32(op::Neg, &left, &out);
            memory.binary_f32(op::Sub, &right, &out, &out);
            memory.binary_f32(op::Mul, &out, &left, &out);
            memory.unary_f32(op::Abs, &out, &out);
        };
        assert_eq!(
            run(&maps, count),
            tabulate(&shape, |at| ((b.at(at) + a.at(at)) * a.at(at)).abs())
        );

        let reduced = random.pick::<&[usize]>(&[&[0], &[1], &[2], &[0, 2], &[1, 2]]);
        let kept = Vec::from_iter(
            (0..3).map(|axis| if reduced.contains(&axis) { 1 } else { shape[axis] }),
        );
        let mut sums = vec![0.0; kept.iter().product()];
        tabulate(&shape, |at| sums[flat(&kept, at)] += a.at(at));
        let axes = [(sums.len(), 1)];
        let sum = |memory: &mut Memory<'_>| {
            memory.reduce_f32(op::Sum, &left, reduced, &Place::arena(0, &axes))
        };
        assert_eq!(run(&sum, sums.len()), sums);
    });
}
