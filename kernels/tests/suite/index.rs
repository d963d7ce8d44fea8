use crate::support::*;
use keepdim_kernels::shape::Window;
use keepdim_kernels::*;

#[test]
fn gather_and_scatter_add() {
    check(150, |mut random| {
        let rank = 1 + random.below(3);
        let (picked, axis) = (random.shape(rank), random.below(rank));
        let mut shape = picked.clone();
        shape[axis] = 1 + random.below(5);
        let indices = random.array_of(&picked, |random| random.below(shape[axis]) as i32);
        let source = |index: &[usize]| {
            let mut source = index.to_vec();
            source[axis] = indices.at(index) as usize;
            source
        };
        let (x, values) = (random.array::<f32>(&shape), random.array::<f32>(&picked));
        let gathered = tabulate(&picked, |index| x.at(&source(index)));
        assert_writes(&gathered, |out| gather(x.view(), indices.view(), axis, out));

        let mut sums = vec![1.0; shape.iter().product()];
        tabulate(&picked, |index| sums[flat(&shape, &source(index))] += values.at(index));
        assert_writes(&sums, |out| {
            out.fill(1.0);
            scatter_add(values.view(), indices.view(), axis, x.layout.shape(), out)
        });
    });
}

#[test]
fn an_index_outside_the_axis_is_named() {
    for (x, index) in [(&[1, 2][..], 2), (&[1, 2], -1), (&[1, 2], 1 << 32), (&[], 0_i64)] {
        let error = gather(x.into(), View::from(&[index][..]), 0, &mut [0]).unwrap_err();
        assert!(error.to_string().starts_with(&format!("index {index} is out of range")));
    }
}

#[test]
fn each_window_gives_its_first_greatest() {
    check(100, |mut random| {
        let planes = random.pick(&[1, 2, 3, 9, 33, 70]);
        let height = if planes == 3 { 150 } else { 3 + random.below(6) };
        let (shape, taps) = ([planes, height, 3 + random.below(16)], [2, 3]);
        let (stride, padding) = ([1 + random.below(3), 2], [random.below(2), random.below(3)]);
        let slides = Window::new()
            .with_stride(stride)
            .with_padding(padding)
            .slides([shape[1], shape[2]], taps)
            .unwrap();
        let x = random.array::<i32>(&shape);
        let expected = tabulate(&[planes, slides[0].outputs(), slides[1].outputs()], |out| {
            let cells = tabulate(&taps, |tap| {
                [0, 1].map(|k| (out[k + 1] * stride[k] + tap[k]).wrapping_sub(padding[k]))
            });
            let inside =
                cells.into_iter().filter(|&[row, column]| row < shape[1] && column < shape[2]);
            let [row, column] =
                inside.min_by_key(|&[row, column]| -x.at(&[out[0], row, column])).unwrap();
            (row * shape[2] + column) as i64
        });
        // The same order among floats, in which NaN is the greatest.
        let float = |&k: &i32| match k {
            8 => f32::NAN,
            7 => f32::INFINITY,
            -8 => f32::NEG_INFINITY,
            _ => k as f32,
        };
        let floats = Strided { data: x.data.iter().map(float).collect(), layout: x.layout };
        let scratch = &mut vec![77.0; window_argmax_scratch(x.layout.shape(), &slides)];
        assert_writes(&expected, |out| window_argmax_with(floats.view(), &slides, out, scratch));
        assert_writes(&expected, |out| window_argmax(x.view(), &slides, out));
    });
}
