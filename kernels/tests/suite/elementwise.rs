use crate::support::*;
use keepdim_kernels::shape::Shape;
use keepdim_kernels::*;

#[test]
fn rows_of_whole_chunks_beside_a_repeated_value_or_pair() {
    check(30, |mut random| {
        let (period, len) = (1 + random.below(2), random.pick(&[64, 66, 192, 256]));
        let shape = [3, 2, len / period, period];
        let (short, dense) =
            (random.array::<f32>(&[3, 2, 1, period]), random.array::<f32>(&shape[1..]));
        for (a, b) in [(&short, &dense), (&dense, &short)] {
            let expected = tabulate(&shape, |index| a.at(index) - b.at(index));
            assert_writes(&expected, |out| binary(op::Sub, a.view(), b.view(), out));
        }
    });
}

#[test]
fn planes_are_interleaved() {
    check(30, |mut random| {
        let shape = [2, 2 + random.below(4), random.pick(&[15, 16, 77])];
        let x = random.array::<f32>(&shape);
        let expected = tabulate(&[2, shape[2], shape[1]], |at| x.at(&[at[0], at[2], at[1]]));
        assert_writes(&expected, |out| copy(x.view().arrange(|x| x.permute([0, 2, 1]))?, out));
    });
}

#[test]
fn maps_of_one_operand() {
    check(150, |mut random| {
        let rank = random.below(5);
        let shape = random.shape(rank);
        let x = random.array::<f32>(&shape);
        let naive = |f: fn(f32) -> f32| tabulate(&shape, |index| f(x.at(index)));
        assert_writes(&naive(|x| x), |out| copy(x.view(), out));
        assert_writes(&naive(|x| -x), |out| unary(op::Neg, x.view(), out));
        assert_writes(&naive(f32::abs), |out| unary(op::Abs, x.view(), out));
        assert_writes(&naive(f32::sqrt), |out| unary(op::Sqrt, x.view(), out));
        assert_writes(&naive(|x| x.max(0.0)), |out| unary(op::Relu, x.view(), out));
        assert_writes(&naive(|x| x.clamp(-1.0, 1.0)), |out| unary(op::Sign, x.view(), out));
        assert_writes(&naive(|x| x + 0.5), |out| map(x.view(), out, |x| x + 0.5));
        assert_writes(&tabulate(&shape, |index| x.at(index) as i64), |out| cast(x.view(), out));
        assert_writes(&naive(|x| x * x), |out| {
            copy(x.view(), out)?;
            unary(op::Square, Operand::output(*x.view().shape()), out)
        });
    });
}

#[test]
fn maps_that_broadcast() {
    check(200, |mut random| {
        let rank = random.below(5);
        let full = random.shape(rank);
        let [a, b, c] = [(); 3].map(|()| {
            let shape = random.shrink_shape(&full);
            random.array::<f32>(&shape)
        });
        let (x, y, z) = (a.view(), b.view(), c.view());
        let shape = x.shape().broadcast(y.shape()).unwrap();
        let naive = |f: fn(f32, f32) -> f32| tabulate(&shape, |index| f(a.at(index), b.at(index)));
        assert_writes(&naive(|a, b| a + b), |out| binary(op::Add, x, y, out));
        assert_writes(&naive(|a, b| a * b), |out| binary(op::Mul, x, y, out));
        assert_writes(&naive(|a, b| a / b), |out| binary(op::Div, x, y, out));
        assert_writes(&naive(|a, b| a * f32::from(b > 0.0)), |out| binary(op::Gate, x, y, out));
        assert_writes(&naive(f32::max), |out| binary(op::Maximum, x, y, out));
        assert_writes(&naive(|a, b| (a < b).into()), |out| compare(op::Less, x, y, out));
        assert_writes(&naive(|a, b| a - 2.0 * b), |out| map2(x, y, out, |a, b| a - 2.0 * b));
        assert_writes(&naive(|a, b| a - b), |out| {
            copy(y.arrange(|y| y.broadcast_to(&shape))?, out)?;
            binary(op::Sub, x, Operand::output(shape), out)
        });

        let shape = shape.broadcast(z.shape()).unwrap();
        let chosen = tabulate(&shape, |k| if a.at(k) != 0.0 { b.at(k) } else { c.at(k) });
        assert_writes(&chosen, |out| select(x, y, z, out));
        assert_writes(&tabulate(&shape, |k| a.at(k) * b.at(k) - c.at(k)), |out| {
            map_tiles(&[x, y, z], out, |tiles, out| {
                (0..out.len()).for_each(|k| out[k] = tiles[0][k] * tiles[1][k] - tiles[2][k]);
            })
        });
    });
}

#[test]
fn a_short_run_repeats_along_long_rows_at_any_alignment() {
    check(60, |mut random| {
        let (period, repeats, skipped) =
            (1 + random.below(9), random.pick(&[1, 9, 70, 700]), random.below(16));
        let shape = [3, repeats, period];
        let (x, run) = (random.array::<i8>(&shape), random.array::<i8>(&[3, 1, period]));
        let expected = tabulate(&shape, |index| run.at(index) - x.at(index));
        let output = Shape::new(shape).unwrap();
        let mut out = vec![0; expected.len()];
        copy(x.view(), &mut out).unwrap();
        binary(op::Sub, run.view(), Operand::output(output), &mut out).unwrap();
        assert_eq!(out, expected);

        let floats: Vec<_> = run.data.iter().map(|&x| f32::from(x)).collect();
        let out = &mut vec![0.0; skipped + expected.len()][skipped..];
        cast(x.view(), out).unwrap();
        binary(op::Sub, View::strided(&floats, run.layout).unwrap(), Operand::output(output), out)
            .unwrap();
        assert!(out.iter().zip(expected).all(|(&out, expected)| out == f32::from(expected)));
    });
}

#[test]
fn a_copy_into_a_layout_touches_nothing_else() {
    check(150, |mut random| {
        let rank = random.below(5);
        let shape = random.shape(rank);
        let (x, mut out) = (random.array::<i32>(&shape), random.array::<i32>(&shape));
        if out.layout.axes().any(|(size, stride)| size > 1 && stride == 0) {
            return;
        }
        let mut expected = out.data.clone();
        out.layout
            .offsets()
            .zip(tabulate(&shape, |k| x.at(k)))
            .for_each(|(at, x)| expected[at] = x);
        copy_into(x.view(), &mut out.data, &out.layout).unwrap();
        assert_eq!(out.data, expected);
    });
}

#[test]
fn a_result_too_large_for_the_cache_is_written_whole() {
    let (x, row): (Vec<_>, Vec<_>) =
        ((0..2001 * 1003).map(f64::from).collect(), (0..1003).map(f64::from).collect());
    let mut out = vec![-1.0; x.len() + 2];
    at_every_level(|| {
        out.fill(-1.0);
        binary(op::Sub, View::new(&x, [2001, 1003]).unwrap(), &row[..], &mut out[1..=x.len()])
            .unwrap();
        let expected = (0..x.len()).map(|k| (k - k % 1003) as f64);
        assert!(out.iter().copied().eq([-1.0].into_iter().chain(expected).chain([-1.0])));
        for start in 0..3 {
            unary(op::Neg, &x[..], &mut out[start..][..x.len()]).unwrap();
            assert!(out[start..].iter().zip(&x).all(|(out, x)| *out == -x));
        }
    });
}

#[test]
fn integers_wrap_and_refuse_a_zero_divisor() {
    let x = &[i8::MIN, 127, -7][..];
    assert_writes(&[0, -2, -14], |out| binary(op::Add, x, x, out));
    assert_writes(&[i8::MIN, 127, 7], |out| unary(op::Abs, x, out));
    assert_writes(&[i8::MIN, 63, -3], |out| binary(op::Div, x, &[-1, 2, 2][..], out));
    assert_eq!(binary(op::Div, x, &[1, 0, 1][..], &mut [0; 3]), Err(Error::DivisionByZero));
}

#[test]
fn wrong_lengths_are_errors() {
    let x = View::new(&[1.0_f32; 6], [2, 3]).unwrap();
    let wrong = Err(Error::Length { expected: 6, found: 5 });
    assert_eq!(unary(op::Exp, x, &mut [0.0; 5]), wrong);
    assert_eq!(View::new(&[0; 5], [2, 3]).map(drop), wrong);
    assert!(View::strided(&[0; 5], *x.layout()).is_err());
    assert!(binary(op::Add, x, &[1.0, 2.0][..], &mut [0.0; 6]).is_err());
    let row = Operand::output(Shape::new([3]).unwrap());
    assert!(binary(op::Add, x, row, &mut [0.0; 6]).is_err(), "the output cannot be stretched");
}

#[test]
fn floats_become_integers_as_rust_casts_them() {
    let ends = (0..66)
        .flat_map(|power| [-1.5, -1.0, -0.5, 0.0, 0.5, 1.0].map(|off| 2_f64.powi(power) + off));
    let special = [f64::NAN, f64::INFINITY, 2_147_483_520.0, 1e-40];
    let wide = Vec::from_iter(ends.chain(special).flat_map(|x| [x, -x]));
    let narrow = Vec::from_iter(wide.iter().map(|&x| x as f32));
    macro_rules! assert_casts {
        ($($int:ty),*) => {$(
            assert_writes(&Vec::from_iter(wide.iter().map(|&x| x as $int as i64)), |out| widened::<f64, $int>(&wide, out));
            assert_writes(&Vec::from_iter(narrow.iter().map(|&x| x as $int as i64)), |out| widened::<f32, $int>(&narrow, out));
        )*};
    }
    fn widened<T: Number + num_traits::AsPrimitive<U>, U: Number + Into<i64>>(
        x: &[T],
        out: &mut [i64],
    ) -> Result {
        let mut whole = vec![U::default(); x.len()];
        cast(x.into(), &mut whole)?;
        out.iter_mut().zip(whole).for_each(|(out, whole)| *out = whole.into());
        Ok(())
    }
    at_every_level(|| {
        assert_casts!(i8, u8, i16, u16, i32, u32, i64);
    });
}
