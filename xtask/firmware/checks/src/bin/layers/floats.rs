//! Random float layers against naive loops. Values are small whole numbers, so each sum is exact in any
//! order, and the portable loops and those in Helium must give the same results.

use crate::naive::{Random, taps, window_count};
use core::fmt::Debug;
use keepdim_kernels::float::{self, Filters};
use keepdim_kernels::shape::{Layout, Shape};
use keepdim_kernels::{Result, View};

/// The most elements in an input, an output, or a layer's weights.
const ROOM: usize = 3000;

/// Fewer where floats are emulated.
const CASES: usize = if cfg!(target_abi = "eabihf") { 300 } else { 30 };

const ANY: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
const RANGES: [[f32; 2]; 4] = [ANY, [0.0, ANY[1]], [ANY[0], 3.0], [-5.0, 6.0]];

/// `len` values, one of which may be NaN. So is all that lies around them, which spoils any sum that reads it.
fn numbers<'a>(random: &mut Random, buffer: &'a mut [f32; ROOM + 8], len: usize) -> &'a [f32] {
    buffer[..len + 8].fill(f32::NAN);
    let values = &mut buffer[random.within(1, 4)..][..len];
    values.fill_with(|| random.within(0, 8) as f32 - 4.0);
    if random.within(0, 7) == 0 {
        values[random.within(0, len - 1)] = f32::NAN;
    }
    values
}

/// Runs `kernel` on an output full of junk, and checks it and the elements around it.
#[track_caller]
fn assert_writes(
    len: usize,
    expected: impl Fn(usize) -> f32,
    kernel: impl FnOnce(&mut [f32]) -> Result,
    case: &dyn Debug,
) {
    const JUNK: f32 = 0.3;
    let mut buffer = [JUNK; ROOM + 8];
    kernel(&mut buffer[3..][..len]).unwrap();
    for (k, &found) in buffer[..len + 8].iter().enumerate() {
        let index = k.wrapping_sub(3);
        let expected = if index < len { expected(index) } else { JUNK };
        let is_same = found == expected || found.is_nan() && expected.is_nan();
        assert!(is_same, "[{index}]: {found} != {expected} in {case:?}");
    }
}

pub fn float_convolutions() {
    // A panel holds 64 terms, and a tile 4 filters.
    layers(false, |random| {
        let channels = random.pick(&[1, 2, 3, 4, 5, 8, 63, 64, 65]);
        [random.pick(&[1, 1, 1, 2, 3]), channels, random.pick(&[1, 3, 4, 5, 8, 11])]
    });
}

pub fn float_depthwise() {
    layers(true, |random| [random.pick(&[1, 3, 4, 7, 8, 15, 16, 17, 23, 32, 45]), 1, 1]);
}

/// `draw` gives the number of groups, and the channels and the filters of each.
fn layers(is_depthwise: bool, draw: fn(&mut Random) -> [usize; 3]) {
    let (random, [x, weights, bias, packed]) = (&mut Random(21), &mut [[0.0; ROOM + 8]; 4]);
    let mut cases = CASES;
    while cases > 0 {
        let [groups, seen, each] = draw(random);
        let (geometry, count) = (&random.geometry(groups * seen), groups * each);
        let depth = geometry.taps()[0] * geometry.taps()[1] * seen;
        let lens =
            [geometry.input().iter().product(), count * depth, count * window_count(geometry)];
        if lens.iter().any(|&len| len > ROOM) {
            continue;
        }
        let (x, bias) = (numbers(random, x, lens[0]), numbers(random, bias, count));
        let weights = &mut weights[..lens[1]];
        weights.fill_with(|| random.within(0, 8) as f32 - 4.0);
        let weight = |filter: usize, k: usize| weights[k * count + filter];
        let range = random.pick(&RANGES);
        let expected = |index: usize| {
            let (filter, mut sum) = (index % count, bias[index % count]);
            for (tap, pixel) in taps(geometry, index / count).enumerate() {
                let inputs = pixel.map_or(&[][..], |at| &x[at + filter / each * seen..][..seen]);
                for (channel, x) in inputs.iter().enumerate() {
                    sum += x * weight(filter, tap * seen + channel);
                }
            }
            sum.clamp(range[0], range[1])
        };
        let kernel = |out: &mut [f32]| {
            if is_depthwise {
                return float::convolve_depthwise(
                    geometry,
                    &Filters::new(weights, bias, range),
                    x,
                    out,
                );
            }
            let order = Filters::pack([groups, each, depth], weight);
            packed.iter_mut().zip(order).for_each(|(to, weight)| *to = weight);
            float::convolve(geometry, &Filters::new(&packed[..lens[1]], bias, range), x, out)
        };
        assert_writes(lens[2], expected, kernel, &(geometry, count));
        cases -= 1;
    }
}

/// The right operand's rows or columns are dense, spaced, reversed or repeated.
pub fn float_products() {
    let (random, [a, b]) = (&mut Random(22), &mut [[0.0; ROOM + 8]; 2]);
    for _ in 0..CASES {
        let [rows, columns] = [0; 2].map(|_| random.pick(&[1, 2, 3, 4, 4, 5, 8, 9]));
        let depth = random.pick(&[1, 7, 64, 65, 130]);
        let ([tall, wide], gap) =
            ([depth, columns].map(|it| it as isize), random.pick(&[1, 1, 2, -1, 0]));
        let [down, across] = random.pick(&[
            [gap * wide, 1],
            [wide * gap.abs(), gap],
            [1, gap * tall],
            [gap, 2 * tall],
        ]);
        let reaches = [(tall - 1) * down, (wide - 1) * across];
        let start = -(reaches[0].min(0) + reaches[1].min(0));
        let len = 1 + reaches[0].unsigned_abs() + reaches[1].unsigned_abs();
        let (a, b) = (numbers(random, a, rows * depth), numbers(random, b, len));
        let expected = |index: usize| {
            let at = |k: usize| start + k as isize * down + (index % columns) as isize * across;
            (0..depth).map(|k| a[index / columns * depth + k] * b[at(k) as usize]).sum()
        };
        let layout =
            Layout::new(Shape::new([depth, columns]).unwrap(), [down, across], start as usize, len)
                .unwrap();
        let (left, right) =
            (View::new(a, [rows, depth]).unwrap(), View::strided(b, layout).unwrap());
        assert_writes(rows * columns, expected, |out| float::matmul(left, right, out), &layout);
    }
}
