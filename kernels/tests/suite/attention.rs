//! Attention in tiles, and its adjoint, against the plain formulas in `f64`.

use crate::support::*;
use keepdim_kernels::*;

#[test]
fn attention_and_its_adjoint() {
    check(40, |mut random| {
        // On either side of the queries and the keys in a tile, and of the fewest queries that repay packing.
        let [n, m] =
            random.pick(&[[1, 300], [4, 17], [5, 1], [50, 33], [100, 40], [7, 530], [99, 260]]);
        let (heads, d, e) =
            (1 + usize::from(n * m < 5000), random.pick(&[1, 5, 18]), random.pick(&[1, 8, 19]));
        let mut draw = |rows, columns| {
            random.array_of(&[heads, rows, columns], |it| it.below(200) as f32 / 50.0 - 2.0)
        };
        let (q, k, v, g) = (draw(n, d), draw(m, d), draw(m, e), draw(n, e));
        let is_seen = |random: &mut Random| random.below(3) > 0;
        let allowed = random.array_of(&[heads, n, m], |it| u8::from(is_seen(it)));
        let bias = random.array_of(&[heads, n, m], |it| {
            if is_seen(it) { it.below(9) as f32 } else { f32::NEG_INFINITY }
        });
        let attention = Attention {
            query: q.view(),
            key: k.view(),
            value: v.view(),
            scale: 0.6,
            allowed: (random.below(2) == 0).then(|| allowed.view()),
            fill: random.pick(&[f32::NEG_INFINITY, -3.0]),
            bias: (random.below(2) == 0).then(|| bias.view()),
            reach: random.pick(&[None, Some(0), Some(m.saturating_sub(n))]),
        };

        let (mut expected, mut gradients) = (Vec::new(), Vec::new());
        for head in 0..heads {
            let dense = |x: &Strided<f32>| {
                tabulate(&x.layout.shape()[1..], |at| f64::from(x.at(&[head, at[0], at[1]])))
            };
            let [q, k, v, g] = [&q, &k, &v, &g].map(dense);
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let [mut dq, mut dk, mut dv] = [n * d, m * d, m * e].map(|len| vec![0.0; len]);
            for i in 0..n {
                let is_filled = |j| attention.allowed.is_some() && allowed.at(&[head, i, j]) == 0;
                let power = |j: usize| {
                    let score = if is_filled(j) {
                        attention.fill.into()
                    } else {
                        0.6 * dot(&q[i * d..][..d], &k[j * d..])
                    };
                    let term = attention.bias.map_or(0.0, |_| bias.at(&[head, i, j]).into());
                    if attention.reach.is_some_and(|reach| j > i + reach) {
                        0.0
                    } else {
                        f64::exp(score + term)
                    }
                };
                let total = (0..m).map(power).sum::<f64>().max(f64::MIN_POSITIVE);
                let weights = Vec::from_iter((0..m).map(|j| power(j) / total));
                let y = Vec::from_iter(
                    (0..e).map(|c| (0..m).map(|j| weights[j] * v[j * e + c]).sum::<f64>()),
                );
                for (j, weight) in weights.into_iter().enumerate() {
                    let own = &g[i * e..][..e];
                    let slope = if is_filled(j) {
                        0.0
                    } else {
                        0.6 * weight * (dot(own, &v[j * e..]) - dot(own, &y))
                    };
                    (0..e).for_each(|c| dv[j * e + c] += weight * own[c]);
                    (0..d).for_each(|c| dq[i * d + c] += slope * k[j * d + c]);
                    (0..d).for_each(|c| dk[j * d + c] += slope * q[i * d + c]);
                }
                expected.extend(y);
            }
            gradients.extend([dq, dk, dv].concat());
        }

        let scratch = &mut vec![f32::NAN; attention_scratch(q.layout.shape(), v.layout.shape())];
        let (mut y, mut longer) = (vec![9.0; heads * n * e], vec![9.0; heads * n * (e + 2)]);
        attention.run(&mut y, scratch).and(attention.run(&mut longer, scratch)).unwrap();
        assert_close(&y, &expected, 1e-5);
        let statistics = tabulate(&[heads, n], |at| {
            let row = &longer[(at[0] * n + at[1]) * (e + 2)..][..e + 2];
            [row[e], row[e + 1], (0..e).map(|c| row[c] * g.at(&[at[0], at[1], c])).sum()]
        });
        let (statistics, mut found) = (
            View::new(statistics.as_flattened(), [heads, n, 3]).unwrap(),
            vec![9.0; gradients.len()],
        );
        attention.adjoint(g.view(), statistics, &mut found, scratch).unwrap();
        assert_close(&found, &gradients, 1e-4);
        assert!(
            attention.run(&mut y, &mut []).is_err()
                && Attention { key: statistics, ..attention }.run(&mut y, scratch).is_err()
        );
    });
}
