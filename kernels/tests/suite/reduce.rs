use crate::support::*;
use keepdim_kernels::*;

/// The inputs behind each output, in order.
fn groups(x: &Strided<f32>, axes: &[usize]) -> Vec<Vec<f64>> {
    let mut kept = x.layout.shape().to_vec();
    axes.iter().for_each(|&axis| kept[axis] = 1);
    let mut groups = vec![Vec::new(); kept.iter().product()];
    tabulate(x.layout.shape(), |index| groups[flat(&kept, index)].push(x.at(index).into()));
    groups
}

fn mean_and_variance(group: &[f64], correction: usize) -> (f64, f64) {
    let mean = group.iter().sum::<f64>() / group.len() as f64;
    let squares: f64 = group.iter().map(|x| (x - mean).powi(2)).sum();
    (mean, squares / group.len().saturating_sub(correction) as f64)
}

/// The first NaN, or else the first of the greatest after scaling by `sign`.
fn best(group: &[f64], sign: f64) -> usize {
    let first_best = (0..group.len())
        .fold(0, |best, k| if sign * group[k] > sign * group[best] { k } else { best });
    group.iter().position(|x| x.is_nan()).unwrap_or(first_best)
}

fn with_rare_nan(random: &mut Random, rank: usize) -> Strided<f32> {
    let shape = random.shape(rank);
    random.array_of(&shape, |random| match random.below(3000) {
        0 => f32::NAN,
        value => (value / 8) as f32 - 200.0,
    })
}

#[test]
fn reductions_along_any_axes() {
    check(300, |mut random| {
        let rank = random.below(5);
        let x = with_rare_nan(&mut random, rank);
        let axes: Vec<_> = (0..rank).filter(|_| random.below(2) == 0).collect();
        let (groups, axes) = (groups(&x, &axes), &axes[..]);
        let naive =
            |f: fn(&[f64]) -> f64| groups.iter().map(|group| f(group) as f32).collect::<Vec<_>>();
        assert_writes(&naive(|group| group.iter().sum()), |out| {
            reduce(op::Sum, x.view(), axes, out)
        });

        let mut out = vec![0.0; groups.len()];
        let correction = random.below(2);
        variance(x.view(), axes, correction, &mut out).unwrap();
        let expected: Vec<_> =
            groups.iter().map(|group| mean_and_variance(group, correction).1).collect();
        assert_close(&out, &expected, 2e-6);

        if axes.iter().any(|&axis| x.layout.shape()[axis] == 0) {
            return assert!(reduce(op::Max, x.view(), axes, &mut out).is_err());
        }
        assert_writes(&naive(|group| group[best(group, 1.0)]), |out| {
            reduce(op::Max, x.view(), axes, out)
        });
        assert_writes(&naive(|group| group[best(group, -1.0)]), |out| {
            reduce(op::Min, x.view(), axes, out)
        });
    });
}

#[test]
fn every_short_length_along_and_across() {
    check(1, |mut random| {
        for len in 1..=130 {
            let count = 64 + random.below(200);
            let x: Vec<_> = (0..count * len).map(|_| random.below(200) as f32 - 100.0).collect();
            let x = Strided {
                data: x,
                layout: shape::Layout::contiguous(shape::Shape::new([count, len]).unwrap()),
            };
            for axis in [0, 1] {
                let groups = groups(&x, &[axis]);
                let sums =
                    Vec::from_iter(groups.iter().map(|group| group.iter().sum::<f64>() as f32));
                assert_writes(&sums, |out| reduce(op::Sum, x.view(), axis, out));
                let least =
                    Vec::from_iter(groups.iter().map(|group| group[best(group, -1.0)] as f32));
                assert_writes(&least, |out| reduce(op::Min, x.view(), axis, out));
            }
        }
    });
}

#[test]
fn integer_products_wrap() {
    check(100, |mut random| {
        let shape = random.shape(2);
        let x = random.array_of(&shape, |random| random.below(50) as i32 * 2 + 1);
        let column = |k: &[usize]| {
            (0..shape[0]).fold(1_i32, |product, row| product.wrapping_mul(x.at(&[row, k[0]])))
        };
        assert_writes(&tabulate(&shape[1..], column), |out| reduce(op::Product, x.view(), 0, out));
    });
}

#[test]
fn positions_and_running_sums_along_one_axis() {
    check(200, |mut random| {
        let rank = 1 + random.below(3);
        let (x, axis) = (with_rare_nan(&mut random, rank), random.below(rank));
        let (shape, groups) = (x.layout.shape(), groups(&x, &[axis]));
        let mut kept = shape.to_vec();
        kept[axis] = 1;
        let mut sums = vec![0.0; groups.len()];
        let running = tabulate(shape, |index| {
            sums[flat(&kept, index)] += x.at(index);
            sums[flat(&kept, index)]
        });
        assert_writes(&running, |out| cumsum(x.view(), axis, out));
        if shape[axis] > 0 {
            let naive =
                |sign| groups.iter().map(|group| best(group, sign) as i64).collect::<Vec<_>>();
            assert_writes(&naive(1.0), |out| arg_reduce(op::Max, x.view(), axis, out));
            assert_writes(&naive(-1.0), |out| arg_reduce(op::Min, x.view(), axis, out));
        }
    });
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    check(60, |mut random| {
        let x = with_rare_nan(&mut random, 2);
        let k = random.below(x.layout.shape()[1] + 1);
        let naive = |is_falling: bool| {
            let sorted = |group: Vec<f64>| {
                let mut order: Vec<_> = (0..group.len()).collect();
                order.sort_by(|&a, &b| {
                    if is_falling {
                        group[b].total_cmp(&group[a])
                    } else {
                        group[a].total_cmp(&group[b])
                    }
                });
                order.into_iter().take(k).map(|position| position as i64)
            };
            groups(&x, &[1]).into_iter().flat_map(sorted).collect::<Vec<_>>()
        };
        assert_writes(&naive(true), |out| arg_top_k(op::Max, x.view(), k, out));
        assert_writes(&naive(false), |out| arg_top_k(op::Min, x.view(), k, out));
    });
}

#[test]
fn long_rows_of_each_type_sort_with_any_scratch() {
    fn assert_sorts<T: Number>(random: &mut Random, value: fn(&mut Random) -> T) {
        let len = random.pick(&[1023, 1024, 3000]);
        let (x, k) =
            (random.array_of(&[len], value), random.pick(&[1, 40, len / 16 - 1, len / 16, len]));
        let is_nan = |x: T| x.partial_cmp(&x).is_none();
        let rising = |a: usize, b: usize| {
            let (a, b) = (x.at(&[a]), x.at(&[b]));
            a.partial_cmp(&b).unwrap_or(is_nan(a).cmp(&is_nan(b)))
        };
        let [mut least, mut most] = [(); 2].map(|()| Vec::from_iter(0..len as i64));
        least.sort_by(|&a, &b| rising(a as usize, b as usize));
        most.sort_by(|&a, &b| rising(b as usize, a as usize));
        for scratch in [0, arg_top_k_scratch(len, k)] {
            let scratch = &mut vec![7; scratch];
            assert_writes(&least[..k], |out| arg_top_k_with(op::Min, x.view(), k, out, scratch));
            assert_writes(&most[..k], |out| arg_top_k_with(op::Max, x.view(), k, out, scratch));
        }
    }
    fn float(random: &mut Random) -> f64 {
        let special = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        // Many differ only in their last bits.
        let plain = (random.below(900) as f64 - 400.0) / 7.0 + random.below(5) as f64 * 1e-14;
        if random.below(200) == 0 { random.pick(&special) } else { plain }
    }
    check(12, |mut random| {
        assert_sorts(&mut random, float);
        assert_sorts(&mut random, |random| float(random) as f32);
        assert_sorts(&mut random, |random| {
            (random.below(2000) as i64 - 900) << random.pick(&[0, 50])
        });
        assert_sorts(&mut random, |random| random.below(256) as u8);
    });
}

#[test]
fn running_sums_stay_accurate_and_never_fall() {
    let mut x = Vec::from_iter((0..100_000).map(|k| (k * k % 7_u64) as f32 * 0.1));
    x[99_000] = f32::INFINITY;
    let exact = x.iter().scan(0.0, |sum, &x| {
        *sum += f64::from(x);
        Some(*sum)
    });
    let (exact, mut out) = (Vec::from_iter(exact), x.clone());
    at_every_level(|| {
        cumsum(View::from(&x[..]), 0, &mut out).unwrap();
        assert_close(&out[..99_000], &exact[..99_000], 2e-7);
        assert!(out.is_sorted() && out[99_000..].iter().all(|&sum| sum == f32::INFINITY));
        assert!((1..x.len()).all(|k| x[k] > 0.0 || out[k] == out[k - 1]));
    });
}

#[test]
fn peaks_and_sums_of_powers() {
    check(40, |mut random| {
        let (shape, axis) = (random.shape(3), random.below(3));
        let x = random.array_of(&shape, |random| 500.0 + random.below(64) as f32 / 8.0);
        let (mut kept, groups) = (shape.clone(), groups(&x, &[axis]));
        kept[axis] = 1;
        let mut both = kept.clone();
        both[axis] = 2;
        let expected = tabulate(&both, |index| {
            let group = &groups[flat(&kept, index)];
            let peak = group.iter().copied().fold(0.0, f64::max);
            [peak, group.iter().map(|x| (x - peak).exp()).sum()][index[axis]]
        });
        let mut out = vec![0.0; expected.len()];
        assert_eq!(exp_sum(x.view(), axis, &mut out).is_ok(), shape[axis] > 0);
        if shape[axis] > 0 {
            assert_close(&out, &expected, 1e-6);
        }
    });
}

#[test]
fn norms_and_their_gradients() {
    check(40, |mut random| {
        let (shape, is_centred) = (random.shape(2), random.below(2) == 0);
        let mut draw = |len: usize, mean: f32| {
            Vec::from_iter((0..len).map(|_| mean + random.below(64) as f32 / 32.0))
        };
        let (len, count) = (shape[1], shape[0] * shape[1]);
        let (x, g, weight, bias) =
            (draw(count, 500.0), draw(count, -1.0), draw(len, -1.0), draw(len, 0.0));
        let (mut results, mut slopes) = (Vec::new(), Vec::new());
        for (x, g) in x.chunks(len.max(1)).zip(g.chunks(len.max(1))) {
            let mean = |term: &dyn Fn(usize) -> f64| (0..len).map(term).sum::<f64>() / len as f64;
            let level = |term: &dyn Fn(usize) -> f64| if is_centred { mean(term) } else { 0.0 };
            let centre = level(&|k| x[k].into());
            let root = (mean(&|k| (f64::from(x[k]) - centre).powi(2)) + 0.25).sqrt();
            let (y, pull) = (
                |k: usize| (f64::from(x[k]) - centre) / root,
                |k: usize| f64::from(g[k] * weight[k]),
            );
            let (shift, tilt) = (level(&pull), mean(&|k| pull(k) * y(k)));
            results.extend((0..len).map(|k| y(k) * f64::from(weight[k]) + f64::from(bias[k])));
            slopes.extend((0..len).map(|k| (pull(k) - shift - y(k) * tilt) / root));
        }
        let ([x, g], mut out) =
            ([&x, &g].map(|x| View::new(x, &shape[..]).unwrap()), vec![0.0; count]);
        let kernel = Normalization { epsilon: 0.25, is_centred };
        kernel.apply(x, &weight, Some(&bias), &mut out).unwrap();
        assert_close(&out, &results, 2e-6);
        kernel.adjoint(g, x, &weight, &mut out).unwrap();
        assert_close(&out, &slopes, 2e-6);
    });
}

#[test]
fn row_kernels() {
    check(100, |mut random| {
        let rank = 1 + random.below(3);
        let shape = random.shape(rank);
        let x = random.array_of(&shape, |random| 500.0 + random.below(64) as f32 / 8.0);
        let rows = groups(&x, &[rank - 1]);
        let mut out = vec![0.0; shape.iter().product()];
        let naive =
            |f: fn(&[f64]) -> Vec<f64>| rows.iter().flat_map(|row| f(row)).collect::<Vec<_>>();
        let shares = naive(|row| {
            let total: f64 = row.iter().map(|x| x.exp()).sum();
            row.iter().map(|x| x.exp() / total).collect()
        });
        softmax(x.view(), &mut out).unwrap();
        assert_close(&out, &shares, 1e-6);
        log_softmax(x.view(), &mut out).unwrap();
        assert_close(&out, &shares.iter().map(|share| share.ln()).collect::<Vec<_>>(), 1e-6);
        standardize(x.view(), 0.25, &mut out).unwrap();
        let scores = naive(|row| {
            let (mean, variance) = mean_and_variance(row, 0);
            row.iter().map(|x| (x - mean) / (variance + 0.25).sqrt()).collect()
        });
        assert_close(&out, &scores, 2e-6);
    });
}

#[test]
fn long_sums_stay_accurate_along_either_axis() {
    let (x, exact) = (vec![0.1_f32; 32 * 50_000], f64::from(0.1_f32) * 50_000.0);
    at_every_level(|| {
        for (shape, axis) in [([32, 50_000], 1), ([50_000, 32], 0)] {
            let (x, mut out) = (View::new(&x, shape).unwrap(), [0.0; 32]);
            reduce(op::Sum, x, axis, &mut out).unwrap();
            assert_close(&out, &[exact; 32], 1e-6);
            assert_writes(&[0.0; 32], |out| variance(x, axis, 0, out));
        }
    });
}

#[test]
fn a_variance_stays_accurate_under_a_large_mean_a_trend_or_an_outlier() {
    let series: [fn(usize) -> f32; 3] = [
        |k| 1e6 + (k * k % 7) as f32,
        |k| k as f32 * 0.37,
        |k| if k == 0 { 3e3 } else { (k % 5) as f32 },
    ];
    for value in series {
        let line: Vec<_> = (0..20_003).map(value).collect();
        let (_, expected) =
            mean_and_variance(&line.iter().map(|&x| x.into()).collect::<Vec<_>>(), 0);
        let across: Vec<_> = line.iter().flat_map(|&x| [x; 19]).collect();
        let (along, mut out) = (line.repeat(19), [0.0; 19]);
        at_every_level(|| {
            for (x, shape, axis) in [(&along, [19, 20_003], 1), (&across, [20_003, 19], 0)] {
                variance(View::new(x, shape).unwrap(), axis, 0, &mut out).unwrap();
                assert_close(&out, &[expected; 19], 2e-6);
            }
        });
    }
}

#[test]
fn a_variance_across_rows_is_right_wherever_a_stretch_ends() {
    for rows in 1..140 {
        let line =
            Vec::from_iter((0..rows).map(|k| if k == 0 { 9e3 } else { 1e4 + (k % 7) as f32 }));
        let (_, expected) = mean_and_variance(&Vec::from_iter(line.iter().map(|&x| x.into())), 0);
        let (x, mut out) = (Vec::from_iter(line.iter().flat_map(|&x| [x; 19])), [0.0; 19]);
        variance(View::new(&x, [rows, 19]).unwrap(), 0, 0, &mut out).unwrap();
        assert_close(&out, &[expected; 19], 2e-6);
    }
}

#[test]
fn a_variance_that_overflows_is_infinite_and_that_of_an_infinity_is_nan() {
    let mut x = [[1.0f32; 3]; 40];
    x[21] = [1e30, f32::INFINITY, 1.0];
    let mut out = [0.0; 3];
    variance(View::new(x.as_flattened(), [40, 3]).unwrap(), 0, 0, &mut out).unwrap();
    assert!(out[0] == f32::INFINITY && out[1].is_nan() && out[2] == 0.0, "{out:?}");
}

#[test]
fn an_infinite_term_gives_an_infinite_sum() {
    let mut x = vec![1.0; 64 * 2000];
    x[..64].fill(f32::INFINITY);
    let x = View::new(&x, [2000, 64]).unwrap();
    assert_writes(&[f32::INFINITY], |out| reduce(op::Sum, x, .., out));
    assert_writes(&[f32::INFINITY; 64], |out| reduce(op::Sum, x, 0, out));
}
