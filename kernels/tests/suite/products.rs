//! Matrix products and convolutions. Inputs are small whole numbers, so every sum is exact.

use crate::support::*;
use keepdim_kernels::shape::{Convolution, Shape, Spacing, Window};
use keepdim_kernels::*;
use std::ops::{Add, Mul};

fn matmul_property<T: Number + From<i8> + Add<Output = T> + Mul<Output = T>>(mut random: Random) {
    let sizes = [0, 1, 1, 1, 2, 3, 5, 7, 13, 16, 31, 48, 64, 70, 300, 600];
    let [rows, depth, columns] = loop {
        let picked = [(); 3].map(|()| random.pick(&sizes));
        if picked.iter().product::<usize>() < 2_600_000 {
            break picked;
        }
    };
    let batches =
        [(); 2].map(|()| if rows * depth * columns < 5000 { random.pick(&[1, 3]) } else { 1 });
    assert_multiplies::<T>(&mut random, batches, [rows, depth, columns]);
}

fn assert_multiplies<T: Number + From<i8> + Add<Output = T> + Mul<Output = T>>(
    random: &mut Random,
    batches: [usize; 2],
    [rows, depth, columns]: [usize; 3],
) {
    let a = random.array::<T>(&[batches[0], rows, depth]);
    let b = random.array::<T>(&[batches[1], depth, columns]);
    let expected = tabulate(&[batches[0].max(batches[1]), rows, columns], |out| {
        let term = |k| a.at(&[out[0], out[1], k]) * b.at(&[out[0], k, out[2]]);
        (0..depth).fold(T::from(0), |sum, k| sum + term(k))
    });
    let (a, b) = (a.view(), b.view());
    for len in [0, random.below(20_000), matmul_scratch(a.shape(), b.shape())] {
        assert_writes(&expected, |out| matmul(a, b, out, &mut vec![T::from(77); len]));
    }
    #[cfg(feature = "alloc")]
    assert_writes(&expected, |out| matmul_allocating(a, b, out));
}

#[test]
fn matmul_in_each_type() {
    check(250, matmul_property::<f32>);
    check(100, matmul_property::<f64>);
    check(20, matmul_property::<i32>);
}

#[test]
fn batches_of_tiny_matrices() {
    check(60, |mut random| {
        let (batch, sizes) = (random.pick(&[2, 8, 19, 33]), [(); 3].map(|()| 1 + random.below(9)));
        let batches = random.pick(&[[batch, batch], [batch, 1], [1, batch]]);
        assert_multiplies::<f32>(&mut random, batches, sizes);
        assert_multiplies::<f64>(&mut random, batches, sizes);
    });
}

#[test]
fn a_few_rows_times_a_transposed_matrix() {
    fn property<T: Number + From<i8> + Add<Output = T> + Mul<Output = T>>(mut random: Random) {
        let (rows, depth) = (4 + random.below(6), random.pick(&[1, 7, 40, 256, 259]));
        let columns = random.pick(&[15, 16, 21, 43]);
        let a = random.array::<T>(&[rows, depth]);
        let b = Vec::from_iter((0..columns * depth).map(|_| T::from(random.below(17) as i8 - 8)));
        let expected = tabulate(&[rows, columns], |out| {
            (0..depth).fold(T::from(0), |sum, k| sum + a.at(&[out[0], k]) * b[out[1] * depth + k])
        });
        let b = View::new(&b, [columns, depth]).unwrap().arrange(|b| b.permute([1, 0])).unwrap();
        assert_writes(&expected, |out| matmul(a.view(), b, out, &mut []));
    }
    check(40, property::<f32>);
    check(20, property::<f64>);
}

#[test]
fn products_of_several_blocks_and_beyond_the_cache() {
    check(6, |mut random| {
        let (batch, sizes) =
            random.pick(&[(1, [14, 1100, 135]), (1, [19, 2309, 70]), (30, [25, 40, 70])]);
        assert_multiplies::<f64>(&mut random, [batch; 2], sizes);
    });
}

#[test]
fn what_lies_past_the_end_of_a_row_does_not_reach_the_product() {
    let b = tabulate(&[9, 20], |at| if at[1] < 13 { 2.0 } else { f32::NAN });
    let b = View::new(&b, [9, 20]).unwrap().arrange(|b| b.slice(..13, 1)).unwrap();
    let a = View::new(&[1.0; 7 * 9], [7, 9]).unwrap();
    at_every_level(|| assert_writes(&[18.0; 7 * 13], |out| matmul(a, b, out, &mut [])));
}

#[test]
fn pointwise_convolutions() {
    check(20, |mut random| {
        let (groups, channels, filters) =
            (1 + random.below(2), 1 + random.below(9), 4 + random.below(5));
        let [height, width] = [(); 2].map(|()| 1 + random.below(20));
        let x = random.array::<f32>(&[2, groups * channels, height, width]);
        let w = random.array::<f32>(&[groups * filters, channels, 1, 1]);
        let padding = [(0, 0), (0, random.below(4) / 3)];
        assert_convolves(&mut random, [x, w], [[1; 2]; 2], padding, groups);
    });
}

#[test]
fn convolution_and_its_adjoints() {
    check(100, |mut random| {
        let mut pair = |from: usize, choices| [(); 2].map(|()| from + random.below(choices));
        let ([groups, channels], taps, sizes) = (pair(1, 3), pair(1, 3), pair(5, 14));
        let (stride, dilation, before, after) = (pair(1, 2), pair(1, 2), pair(0, 3), pair(0, 3));
        let filters = random.pick(&[1, 2, 4, 7]);
        let x = random.array::<f32>(&[2, groups * channels, sizes[0], sizes[1]]);
        let w = random.array::<f32>(&[groups * filters, channels, taps[0], taps[1]]);
        let padding = [0, 1].map(|k| (before[k], after[k]));
        assert_convolves(&mut random, [x, w], [stride, dilation], padding, groups);
    });
}

#[test]
fn wide_three_by_three_convolutions() {
    check(5, |mut random| {
        let ([height, width], groups) =
            (random.pick(&[[25, 26], [64, 11], [6, 135]]), 1 + random.below(2));
        let [channels, filters] = random.pick(&[[16, 19], [21, 16]]);
        let x = random.array::<f32>(&[3 - groups, groups * channels, height, width]);
        let w = random.array::<f32>(&[groups * filters, channels, 3, 3]);
        let padding = [(); 2].map(|()| (random.below(4), random.below(4)));
        assert_convolves(&mut random, [x, w], [[1; 2]; 2], padding, groups);
    });
}

#[test]
fn an_infinite_input_gives_infinite_outputs_in_its_own_windows() {
    let (shape, w) = ([2, 16, 24, 24], vec![1.0_f32; 16 * 16 * 9]);
    let (mut x, w) = (vec![1.0; 2 * 16 * 24 * 24], View::new(&w, [16, 16, 3, 3]).unwrap());
    x[flat(&shape, &[1, 3, 5, 8])] = f32::INFINITY;
    let x = View::new(&x, shape).unwrap();
    let ones = View::scalar(&1.0).arrange(|one| one.broadcast_to(x.shape())).unwrap();
    let plan =
        Convolution::new(x.shape(), w.shape(), &Window::new().with_padding([1, 1]), 1).unwrap();
    let expected = tabulate(&shape, |at| match at {
        [1, _, 4..=6, 7..=9] => f32::INFINITY,
        _ => at[2..].iter().map(|k| if k % 23 == 0 { 2.0 } else { 3.0 }).product::<f32>() * 16.0,
    });
    let scratch = &mut vec![0.0; convolution_scratch(&plan)];
    assert_writes(&expected, |out| convolve(&plan, x, w, out, scratch));
    assert_writes(&expected, |out| convolve_input_adjoint(&plan, x, w, out, scratch));
    let expected = tabulate(w.shape(), |at| match at[1] {
        3 => f32::INFINITY,
        _ => at[2..].iter().map(|&k| if k == 1 { 24.0 } else { 23.0 }).product::<f32>() * 2.0,
    });
    assert_writes(&expected, |out| convolve_weight_adjoint(&plan, x, ones, out, scratch));
}

#[test]
fn an_image_is_rounded_alike_whatever_else_is_in_its_batch() {
    // Every output of the first image is finite, but their sum is not.
    let draw = |len: usize, scale: f32| -> Vec<f32> {
        (0..len).map(|k| (0.9 + (k * k % 101) as f32 * 0.002) * scale).collect()
    };
    let (w, len) = (draw(16 * 16 * 9, 1.0), 16 * 32 * 32);
    let w = View::new(&w, [16, 16, 3, 3]).unwrap();
    let first_beside = |other: f32| {
        let x = [draw(len, 3e32), vec![other; len]].concat();
        let x = View::new(&x, [2, 16, 32, 32]).unwrap();
        let plan =
            Convolution::new(x.shape(), w.shape(), &Window::new().with_padding([1, 1]), 1).unwrap();
        let mut out = vec![0.0; 2 * len];
        convolve(&plan, x, w, &mut out, &mut vec![0.0; convolution_scratch(&plan)]).unwrap();
        out[..len].to_vec()
    };
    at_every_level(|| assert!(first_beside(f32::NAN) == first_beside(0.0)));
}

#[test]
fn operands_have_exactly_the_shapes_of_the_plan() {
    let (x, w) = (View::new(&[1.0, 2.0, 4.0, 8.0], [1, 1, 4]).unwrap(), [1.0, 0.0, 2.0, 3.0]);
    let (w, short) = (View::new(&w, [2, 1, 2]).unwrap(), View::new(&w[..2], [1, 1, 2]).unwrap());
    let plan = Convolution::new(x.shape(), w.shape(), &Window::<1>::new(), 1).unwrap();
    assert_writes(&[1.0, 2.0, 4.0, 8.0, 16.0, 32.0], |out| convolve(&plan, x, w, out, &mut []));
    assert!(convolve(&plan, x, short, &mut [0.0; 6], &mut []).is_err());

    let (spacing, [input, weight]) = (Spacing::of(plan.slides()), [plan.input(), plan.weight()]);
    assert_eq!(Convolution::between([&input, &weight, &plan.output()], &spacing, 1), Ok(plan));
    for output in
        [&[1, 3, 1, 3][..], &[2, 2, 1, 3], &[2, 1, 3]].map(|sizes| Shape::new(sizes).unwrap())
    {
        assert!(Convolution::between([&input, &weight, &output], &spacing, 1).is_err());
    }
}

/// Holds the three kernels to a naive loop, with scratch and, if that is quick, without.
fn assert_convolves(
    random: &mut Random,
    [x, w]: [Strided<f32>; 2],
    [stride, dilation]: [[usize; 2]; 2],
    padding: [(usize, usize); 2],
    groups: usize,
) {
    let window = Window::new().with_stride(stride).with_dilation(dilation).with_padding(padding);
    let plan = Convolution::new(x.layout.shape(), w.layout.shape(), &window, groups).unwrap();
    let y = random.array::<f32>(&plan.output());
    let shapes = [plan.input(), plan.weight(), plan.output()];
    let (filters, channels) = (shapes[1][0] / groups, shapes[1][1]);
    let [mut dx, mut dw, mut product] = shapes.map(|shape| vec![0.0; shape.count()]);
    let [xs, ws, ys] = [&x, &w, &y].map(|array| tabulate(array.layout.shape(), |at| array.at(at)));
    let [x_plane, w_plane] = [0, 1].map(|k| shapes[k][2] * shapes[k][3]);
    tabulate(&shapes[2], |out| {
        tabulate(&shapes[1][2..], |tap| {
            let [row, column] = [0, 1].map(|k| {
                (out[k + 2] * stride[k] + tap[k] * dilation[k]).wrapping_sub(padding[k].0)
            });
            if row < shapes[0][2] && column < shapes[0][3] {
                let x = flat(&shapes[0], &[out[0], out[1] / filters * channels, row, column]);
                let (w, y) =
                    (flat(&shapes[1], &[out[1], 0, tap[0], tap[1]]), flat(&shapes[2], out));
                for (x, w) in (0..channels).map(|k| (x + k * x_plane, w + k * w_plane)) {
                    product[y] += xs[x] * ws[w];
                    dx[x] += ys[y] * ws[w];
                    dw[w] += ys[y] * xs[x];
                }
            }
        })
    });
    let (x, w, y) = (x.view(), w.view(), y.view());
    let is_small = product.len() * channels < 1 << 16;
    for len in is_small.then_some(0).into_iter().chain([convolution_scratch(&plan)]) {
        let scratch = &mut vec![77.0; len];
        assert_writes(&product, |out| convolve(&plan, x, w, out, scratch));
        assert_writes(&dx, |out| convolve_input_adjoint(&plan, y, w, out, scratch));
        assert_writes(&dw, |out| convolve_weight_adjoint(&plan, x, y, out, scratch));
    }
}

#[test]
fn a_convolution_of_several_bands_equals_the_plain_loops() {
    check(2, |mut random| {
        let (x, w) = (random.array::<f32>(&[1, 16, 40, 40]), vec![1.0; 4 * 16 * 9]);
        let (x, w) = (x.view(), View::new(&w, [4, 16, 3, 3]).unwrap());
        let plan =
            Convolution::new(x.shape(), w.shape(), &Window::new().with_padding([1, 1]), 1).unwrap();
        let (mut y, mut dx, mut dw) = (vec![0.0; 6400], vec![0.0; 25_600], vec![0.0; 576]);
        let scratch = &mut vec![0.0; convolution_scratch(&plan)];
        convolve(&plan, x, w, &mut y, &mut []).unwrap();
        assert_writes(&y, |out| convolve(&plan, x, w, out, scratch));
        let y = View::new(&y, plan.output()).unwrap();
        convolve_input_adjoint(&plan, y, w, &mut dx, &mut []).unwrap();
        assert_writes(&dx, |out| convolve_input_adjoint(&plan, y, w, out, scratch));
        let y = x.arrange(|x| x.slice(..4, 1)).unwrap();
        convolve_weight_adjoint(&plan, x, y, &mut dw, &mut []).unwrap();
        assert_writes(&dw, |out| convolve_weight_adjoint(&plan, x, y, out, scratch));
    });
}

#[test]
fn depthwise_convolutions() {
    check(60, |mut random| {
        let (images, channels) =
            random.pick(&[(1, 1), (3, 3), (1, 4), (9, 1), (2, 13), (1, 37), (3, 24)]);
        let sizes = match channels {
            ..=4 => random.pick(&[[1, 300], [40, 63], [9, 67], [5, 3]]),
            _ => random.pick(&[[1, 130], [7, 7], [12, 5], [2, 3]]),
        };
        let [taps, stride, dilation] =
            [5, 3, 2].map(|most| [(); 2].map(|()| 1 + random.below(most)));
        let padding = [0, 1].map(|k| {
            let (before, span) = (random.below(4), (taps[k] - 1) * dilation[k] + 1);
            (before, span.saturating_sub(before + sizes[k]) + random.below(3))
        });
        let x = random.array::<f32>(&[images, channels, sizes[0], sizes[1]]);
        let w = random.array::<f32>(&[channels, 1, taps[0], taps[1]]);
        assert_convolves(&mut random, [x, w], [stride, dilation], padding, channels);
    });
}

#[test]
fn wide_windows_that_lie_far_apart() {
    check(12, |mut random| {
        let (taps, stride) =
            ([1 + random.below(3), random.pick(&[7, 8, 19])], [2, random.pick(&[3, 16])]);
        let (height, width) = (random.pick(&[3, 40]), random.pick(&[19, 90]));
        let (x, w) = (
            random.array::<f32>(&[2, 3, height, width]),
            random.array::<f32>(&[5, 3, taps[0], taps[1]]),
        );
        let padding = [(0, 0), (0, random.below(4) / 3 * 9)];
        assert_convolves(&mut random, [x, w], [stride, [1; 2]], padding, 1);
    });
}

#[test]
fn bands_of_several_images_and_of_several_runs_of_channels() {
    check(16, |mut random| {
        // On either side of a band's places, of the taps that are unfolded together, and of Winograd's least image.
        let (input, taps) = random.pick(&[
            ([19, 3, 4, 5], 3),
            ([3, 2, 16, 16], 2),
            ([2, 2, 1, 530], 1),
            ([2, 45, 3, 6], 3),
            ([9, 17, 7, 9], 3),
            ([8, 17, 8, 8], 3),
            ([1, 400, 9, 8], 3),
        ]);
        let (filters, stride) = (random.pick(&[2, 7, 16, 19]), 1 + random.below(4) / 3);
        let (x, w) =
            (random.array::<f32>(&input), random.array::<f32>(&[filters, input[1], taps, taps]));
        assert_convolves(&mut random, [x, w], [[stride; 2], [1; 2]], [(1, 1); 2], 1);
    });
}
