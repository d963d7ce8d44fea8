//! Layers that are too large for the boards, on both sides of each size at which a host's vector loops cut their work.

use super::naive::{Random, finish, taps, window_count};
use crate::support::at_every_level;
use keepdim_kernels::Result;
use keepdim_kernels::int8::{self, Add, Filters, Geometry, Mul, Multiplier, Output};

type Kernel = fn(&Geometry, &Filters<'_>, &[i8], &mut [i8], &mut [i8]) -> Result;

const DENSE: Kernel = |_, filters, input, out, scratch| int8::dense(filters, input, out, scratch);

/// Runs `kernel` at every level on drawn numbers, and compares it with a naive loop.
fn compare(random: &mut Random, kernel: Kernel, geometry: Geometry, [groups, count]: [usize; 2]) {
    let channels = geometry.input()[3] / groups;
    let depth = geometry.taps()[0] * geometry.taps()[1] * channels;
    let [input, weights] = [geometry.input().iter().product(), count * depth]
        .map(|len| Vec::from_iter((0..len).map(|_| random.byte())));
    let bias = Vec::from_iter((0..count).map(|_| random.next() as i32 >> 18));
    let shift = -8 - depth.ilog2() as i32 / 2;
    let multipliers = Vec::from_iter((0..count).map(|_| random.multiplier(shift)));
    let (zero, output) = (random.byte() / 4, Output::new(random.byte() / 4, -120, 125));

    let mut expected = Vec::new();
    for window in 0..window_count(&geometry) {
        let pixels = Vec::from_iter(taps(&geometry, window));
        for (filter, weights) in weights.chunks(depth).enumerate() {
            let (first, mut sum) = (filter / (count / groups) * channels, bias[filter]);
            for (pixel, weights) in pixels.iter().zip(weights.chunks(channels)) {
                for (&x, &weight) in
                    pixel.map_or(&[][..], |at| &input[at + first..]).iter().zip(weights)
                {
                    sum += (i32::from(x) - i32::from(zero)) * i32::from(weight);
                }
            }
            expected.push(finish(sum, multipliers[filter], output));
        }
    }
    let mut packed = vec![0; Filters::packed_len(count, depth)];
    Filters::pack(&weights, &bias, zero, &mut packed).unwrap();
    let filters = Filters::new(&packed, depth, &multipliers, zero, output);
    at_every_level(|| {
        let mut out = vec![99; expected.len()];
        kernel(&geometry, &filters, &input, &mut out, &mut vec![-7; 1 << 15]).unwrap();
        assert!(out == expected, "{geometry:?} with {count} filters in {groups} groups");
    });
}

/// A window of `taps` that is centred on each pixel in turn.
fn centred(input: [usize; 4], taps: [usize; 2]) -> Geometry {
    Geometry::new(input, taps, [input[1], input[2]]).with_before(taps.map(|taps| taps / 2))
}

#[test]
fn products_cross_each_block_slice_and_panel() {
    let random = &mut Random(21);
    let mut dense = |rows, depth, count| {
        compare(random, DENSE, centred([rows, 1, 1, depth], [1, 1]), [1, count]);
    };
    for rows in [1, 2, 3, 4, 5, 63, 64, 65, 129] {
        dense(rows, 33, 17);
        dense(rows, 258, 70);
    }
    for rows in [1, 6] {
        for depth in [15, 16, 17, 255, 256, 257, 512, 513] {
            for count in [7, 8, 9, 16, 17, 24, 25, 63, 64, 65, 129] {
                dense(rows, depth, count);
            }
        }
    }
}

#[test]
fn slices_cut_padded_dilated_and_grouped_windows_anywhere() {
    let random = &mut Random(22);
    for _ in 0..40 {
        let (groups, channels) = (random.pick(&[1, 1, 2]), random.pick(&[29, 64, 100, 131]));
        let (geometry, count) = (random.geometry(groups * channels), random.pick(&[3, 18, 67]));
        compare(random, int8::convolve, geometry, [groups, groups * count]);
    }
}

#[test]
fn depthwise_crosses_each_panel_and_length_of_window() {
    let random = &mut Random(23);
    for channels in [1, 2, 7, 8, 15, 16, 17, 127, 128, 129, 265] {
        for taps in [[3, 3], [4, 4], [1, 17], [7, 7]] {
            let count = channels * random.pick(&[1, 1, 2]);
            compare(
                random,
                int8::convolve_depthwise,
                centred([2, 3, 5, channels], taps),
                [channels, count],
            );
        }
    }
    for taps in [[15, 17], [16, 16], [1, 257]] {
        compare(random, int8::convolve_depthwise, centred([1, 9, 10, 35], taps), [35, 35]);
    }
}

/// Any mantissa and any shift, on sums of any size: a filter of zeros gives its bias.
#[test]
fn every_multiplier_rounds_as_the_scalar_rule_does() {
    let (random, output) = (&mut Random(24), Output::new(3, -128, 127));
    let (mut multipliers, mut bias) = (Vec::new(), Vec::new());
    for _ in 0..8000 {
        let (mantissa, shift) = (random.next() as i32, random.within(0, 61) as i32 - 31);
        multipliers.push(Multiplier::new(
            random.pick(&[mantissa, mantissa & 7 << 28, i32::MAX, i32::MIN]),
            shift,
        ));
        // Most sums give a result that does not saturate, so that its rounding shows.
        let sum = random.next() as i32 >> (24 + shift).clamp(0, 31);
        bias.push(random.pick(&[sum, sum, sum, mantissa, i32::MIN, i32::MAX]));
    }
    let expected =
        Vec::from_iter(bias.iter().zip(&multipliers).map(|(&x, &by)| finish(x, by, output)));
    let mut packed = vec![0; Filters::packed_len(bias.len(), 1)];
    Filters::pack(&vec![0; bias.len()], &bias, 0, &mut packed).unwrap();
    at_every_level(|| {
        let (filters, mut out) =
            (Filters::new(&packed, 1, &multipliers, 0, output), vec![0; 2 * bias.len()]);
        int8::dense(&filters, &[5, -5], &mut out, &mut [0; 999]).unwrap();
        assert!(out == expected.repeat(2));
    });
}

#[test]
fn arithmetic_on_rows_equals_that_on_each_pair_whatever_the_multipliers() {
    at_every_level(|| {
        let random = &mut Random(25);
        for len in 1..300 {
            let [a, b] = [0; 2].map(|_| Vec::from_iter((0..len % 50 + 1).map(|_| random.byte())));
            let [x, y, z] = [0; 3]
                .map(|_| Multiplier::new(random.next() as i32, random.within(0, 40) as i32 - 25));
            let (zeros, output, mut out) =
                ([random.byte(), random.byte()], Output::new(-9, -100, 127), a.clone());
            let (add, mul) =
                (Add::new(zeros, [x, y], z, output).difference(), Mul::new(zeros, z, output));
            add.run(&a, &b, &mut out).unwrap();
            assert!((0..out.len()).all(|k| out[k] == add.apply(a[k], b[k])), "{add:?}");
            mul.run(&a, &b, &mut out).unwrap();
            assert!((0..out.len()).all(|k| out[k] == mul.apply(a[k], b[k])), "{mul:?}");
        }
    });
}
