//! `keepdim-kernels` alone, against naive loops. A microcontroller has loops of its own.

#![no_std]
#![no_main]

use keepdim_board_checks::{Random, suite};
use keepdim_kernels::shape::{AxisSet, Convolution, Layout, Permutation, Shape, Window, step};
use keepdim_kernels::*;

suite!(
    maps,
    reductions,
    many_axes,
    empty_axes_and_refusals,
    long_sums,
    products,
    convolution,
    indexing,
    functions,
    overflow_is_an_error
);

/// Small whole numbers, whose sums are exact.
fn numbers(random: &mut Random) -> [f32; 1600] {
    core::array::from_fn(|_| random.below(17) as f32 - 8.0)
}

/// A matrix that may be transposed, stepped or reversed.
fn matrix<'a>(
    random: &mut Random,
    data: &'a [f32; 1600],
    [rows, columns]: [usize; 2],
) -> View<'a, f32> {
    let order = [[0, 1], [1, 0]][random.below(2)];
    let layout = Layout::contiguous(Shape::new([40, 40]).unwrap()).permute(order).unwrap();
    let layout = layout.slice(step(.., [1, 2, -1][random.below(3)]), 0).unwrap();
    View::strided(data, layout.slice(..rows, 0).unwrap().slice(..columns, 1).unwrap()).unwrap()
}

fn at(x: View<'_, f32>, row: usize, column: usize) -> f32 {
    let (layout, strides) = (x.layout(), x.layout().strides());
    x.data()[(layout.offset() as isize + row as isize * strides[0] + column as isize * strides[1])
        as usize]
}

/// Runs `check` on random pairs of matrices of one shape.
fn for_random(check: fn(View<'_, f32>, View<'_, f32>, [usize; 2])) {
    let random = &mut Random(7);
    let data = [numbers(random), numbers(random)];
    for _ in 0..40 {
        let sizes = [1 + random.below(20), 1 + random.below(37)];
        check(matrix(random, &data[0], sizes), matrix(random, &data[1], sizes), sizes);
    }
}

#[track_caller]
fn assert_writes(
    [rows, columns]: [usize; 2],
    expected: impl Fn(usize, usize) -> f32,
    kernel: impl FnOnce(&mut [f32]) -> Result,
) {
    let out = &mut [99.0; 1600][..rows * columns];
    kernel(out).unwrap();
    for (k, &found) in out.iter().enumerate() {
        let expected = expected(k / columns, k % columns);
        assert!((found - expected).abs() <= 1e-5 * expected.abs(), "[{k}]: {found} != {expected}");
    }
}

fn maps() {
    for_random(|a, b, sizes| {
        let column = b.arrange(|b| b.slice(..1, 1)).unwrap();
        assert_writes(sizes, |i, j| at(a, i, j), |out| copy(a, out));
        assert_writes(sizes, |i, j| at(a, i, j).max(0.0), |out| unary(op::Relu, a, out));
        assert_writes(
            sizes,
            |i, j| at(a, i, j) - at(b, i, 0),
            |out| binary(op::Sub, a, column, out),
        );
        assert_writes(
            sizes,
            |i, j| at(if at(a, i, j) == 0.0 { b } else { a }, i, j),
            |out| select(a, a, b, out),
        );
        assert_writes(
            sizes,
            |i, j| at(a, i, j) * at(b, i, j),
            |out| {
                copy(a, out)?;
                binary(op::Mul, Operand::output(*a.shape()), b, out)
            },
        );
    });
}

fn reductions() {
    for_random(|x, _, [rows, columns]| {
        let row = |i| (0..columns).map(move |j| at(x, i, j));
        let mean = |i| row(i).sum::<f32>() / columns as f32;
        assert_writes(
            [1, columns],
            |_, j| (0..rows).map(|i| at(x, i, j)).sum(),
            |out| reduce(op::Sum, x, 0, out),
        );
        assert_writes(
            [rows, 1],
            |i, _| row(i).fold(-9.0, f32::max),
            |out| reduce(op::Max, x, 1, out),
        );
        assert_writes([rows, columns], |i, j| row(i).take(j + 1).sum(), |out| cumsum(x, 1, out));
        let spread =
            |i, _| row(i).map(|x| (x - mean(i)) * (x - mean(i))).sum::<f32>() / columns as f32;
        assert_writes([rows, 1], spread, |out| variance(x, 1, 0, out));
        let places = &mut [0; 20][..rows];
        arg_reduce(op::Min, x, 1, places).unwrap();
        assert!(
            (0..rows).all(|i| row(i).position(|x| x == row(i).fold(9.0, f32::min))
                == Some(places[i] as usize))
        );
    });
}

/// Axes that merge in some operands and not in others, held to what `View::iter` visits.
fn many_axes() {
    let random = &mut Random(11);
    let data = numbers(random);
    for _ in 0..200 {
        let shape = Shape::new([(); 4].map(|()| 1 + random.below(4))).unwrap();
        let mut operand = || {
            let (own, order) =
                (shape.reduced(axes(random)), [[0, 1, 2, 3], [1, 2, 0, 3]][random.below(2)]);
            let order = Permutation::new(order, &own).unwrap();
            let stored = Layout::contiguous(order.inverse().apply(&own).unwrap());
            let layout = stored.permute_by(&order).unwrap().flip(axes(random)).unwrap();
            View::strided(&data[random.below(99)..], layout.broadcast_to(&shape).unwrap()).unwrap()
        };
        let (a, b, line) = (operand(), operand(), [1, shape.count()]);
        let nth = |x: View<'_, f32>, k| x.data()[x.layout().nth_offset(k).unwrap()];
        assert_writes(line, |_, k| nth(a, k), |out| copy(a, out));
        assert_writes(line, |_, k| nth(a, k) - nth(b, k), |out| binary(op::Sub, a, b, out));
        assert_writes(
            line,
            |_, k| (nth(a, k) < nth(b, k)).into(),
            |out| compare(op::Less, a, b, out),
        );

        let summed = axes(random);
        let targets = Layout::contiguous(shape.reduced(summed));
        let (count, targets) = (targets.shape().count(), targets.broadcast_to(&shape).unwrap());
        let sum =
            |_, k| targets.offsets().zip(a.iter()).filter(|(at, _)| *at == k).map(|(_, x)| x).sum();
        assert_writes([1, count], sum, |out| reduce(op::Sum, a, summed, out));

        let (rows, depth) = (shape[2], shape[3]);
        let dot = |i, j| {
            let j = i / rows * rows + j;
            (0..depth).map(|k| nth(a, i * depth + k) * nth(b, j * depth + k)).sum()
        };
        let turned = View::strided(b.data(), b.layout().transposed().unwrap()).unwrap();
        assert_writes([shape.count() / depth, rows], dot, |out| matmul(a, turned, out, &mut []));

        let zeros = View::scalar(&0_i64).arrange(|x| x.broadcast_to(&shape)).unwrap();
        let row_sum = |i, _| (0..depth).map(|k| nth(a, i * depth + k)).sum();
        assert_writes([shape.count() / depth, 1], row_sum, |out| {
            out.fill(0.0);
            scatter_add(a, zeros, -1, &shape.with_size(-1, 1)?, out)
        });
    }
}

fn axes(random: &mut Random) -> AxisSet {
    (0..4).filter(|_| random.below(3) == 0).collect()
}

fn empty_axes_and_refusals() {
    let (empty, three) = (View::new(&[0.0_f32; 0], [3, 0]).unwrap(), View::from(&[1, 0, 2][..]));
    assert_writes([3, 1], |_, _| 0.0, |out| reduce(op::Sum, empty, 1, out));
    assert_writes([3, 1], |_, _| 1.0, |out| reduce(op::Product, empty, 1, out));
    assert_eq!(reduce(op::Max, empty, 0, &mut []).and(unary(op::Neg, empty, &mut [])), Ok(()));
    assert!(reduce(op::Max, empty, 1, &mut [0.0; 3]).is_err());
    assert_eq!(binary(op::Div, three, three, &mut [0; 3]), Err(Error::DivisionByZero));
    assert!(binary(op::Add, three, &[1, 2][..], &mut [0; 3]).is_err());
    assert!(binary(op::Add, three, three, &mut [0; 2]).is_err());
    assert!(binary(op::Add, three, Operand::output(Shape::SCALAR), &mut [0; 3]).is_err());
}

fn long_sums() {
    let tenths =
        View::scalar(&0.1_f32).arrange(|x| x.broadcast_to(&Shape::new([200_000])?)).unwrap();
    assert_writes([1, 1], |_, _| 20_000.0, |out| reduce(op::Sum, tenths, .., out));
}

fn products() {
    for_random(|a, b, [rows, depth]| {
        let dot = |i, j| (0..depth).map(|k| at(a, i, k) * at(b, j, k)).sum();
        assert_writes([rows, rows], dot, |out| {
            matmul(a, b.arrange(|b| b.permute([1, 0]))?, out, &mut [])
        });
    });
}

fn convolution() {
    let data = numbers(&mut Random(3));
    let (x, w) =
        (View::new(&data[..22], [1, 2, 11]).unwrap(), View::new(&data[22..40], [3, 2, 3]).unwrap());
    let plan = Convolution::new(
        x.shape(),
        w.shape(),
        &Window::new().with_stride([2]).with_padding([1]),
        1,
    )
    .unwrap();
    let padded = |channel: usize, cell: usize| {
        if (1..12).contains(&cell) { data[channel * 11 + cell - 1] } else { 0.0 }
    };
    let expected =
        |o, at| (0..6).map(|k| padded(k / 3, 2 * at + k % 3) * data[22 + o * 6 + k]).sum();
    let (x, w) =
        (View::new(x.data(), plan.input()).unwrap(), View::new(w.data(), plan.weight()).unwrap());
    assert_writes([3, 6], expected, |out| convolve(&plan, x, w, out, &mut []));
}

fn indexing() {
    for_random(|x, _, [rows, columns]| {
        let order = &mut [0; 740][..rows * columns];
        arg_top_k(op::Min, x, columns, order).unwrap();
        let rank = |i, value: f32| (0..columns).filter(|&j| at(x, i, j) <= value).count();
        let sorted = |i, j| {
            (0..columns)
                .map(|k| at(x, i, k))
                .filter(|&value| rank(i, value) > j)
                .fold(9.0, f32::min)
        };
        assert_writes([rows, columns], sorted, |out| {
            gather(x, View::new(order, [rows, columns])?, 1, out)
        });
    });
}

fn functions() {
    fn check(op: impl op::UnaryOp<f32>, reference: fn(f32) -> f32) {
        let mut x: [f32; 1000] = core::array::from_fn(|k| {
            if k % 2 == 0 { f32::from_bits(k as u32 * 4_294_967) } else { k as f32 / 50.0 - 10.0 }
        });
        x[..3].copy_from_slice(&[f32::INFINITY, f32::NEG_INFINITY, 1e-42]);
        let mut out = [0.0; 1000];
        unary(op, &x[..], &mut out).unwrap();
        for (x, found) in x.into_iter().zip(out) {
            let expected = reference(x);
            assert!(
                found.to_bits().abs_diff(expected.to_bits()) <= 4
                    || found.is_nan() && expected.is_nan(),
                "at {x}"
            );
        }
    }
    check(op::Sqrt, libm::sqrtf);
    check(op::Exp, libm::expf);
    check(op::Log, libm::logf);
    check(op::Tanh, libm::tanhf);
    check(op::Erf, libm::erff);
    check(op::Sigmoid, |x| (1.0 / (1.0 + libm::exp(-f64::from(x)))) as f32);
}

fn overflow_is_an_error() {
    let stretch =
        |sizes| View::scalar(&1.0_f32).arrange(|x| x.broadcast_to(&Shape::new(sizes)?)).unwrap();
    let (column, row) = (stretch([65_536, 1]), stretch([1, 65_536]));
    assert!(binary(op::Add, column, row, &mut []).is_err(), "the count would wrap to 0");
    assert!(matmul(column, row, &mut [], &mut []).is_err());
    assert!(gather(View::from(&[1, 2][..]), View::from(&[1_i64 << 32][..]), 0, &mut [0]).is_err());
}
