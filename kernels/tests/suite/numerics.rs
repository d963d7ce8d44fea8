//! Factorisations are multiplied back together, and transforms are compared with the plain sum.

use crate::support::{Random, at_every_level};
use keepdim_kernels::fft::Fft;
use keepdim_kernels::{Error, View, linalg};

/// Sizes on both sides of a vector, of the rows that go one at a time, and of a strip.
const SIZES: &[usize] = if cfg!(target_arch = "aarch64") {
    &[1, 2, 5, 13, 25]
} else {
    &[1, 2, 3, 4, 5, 12, 13, 17, 25, 70, 193, 400]
};

#[derive(Clone)]
struct Matrix {
    columns: usize,
    data: Vec<f64>,
}

impl Matrix {
    fn new([rows, columns]: [usize; 2], mut element: impl FnMut(usize, usize) -> f64) -> Self {
        Self {
            columns,
            data: (0..rows * columns).map(|k| element(k / columns, k % columns)).collect(),
        }
    }

    fn random(sizes: [usize; 2], random: &mut Random) -> Self {
        Self::new(sizes, |_, _| random.below(2001) as f64 / 1000.0 - 1.0)
    }

    fn of(data: &[f64], columns: usize) -> Self {
        Self { columns, data: data.to_vec() }
    }

    fn diagonal(values: &[f64]) -> Self {
        Self::new([values.len(); 2], |i, j| if i == j { values[i] } else { 0.0 })
    }

    fn rows(&self) -> usize {
        self.data.len() / self.columns
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.data[row * self.columns + column]
    }

    fn t(&self) -> Self {
        Self::new([self.columns, self.rows()], |i, j| self.at(j, i))
    }

    fn times(&self, other: &Self) -> Self {
        let (columns, depth) = (other.t(), self.columns);
        let dot = |i: usize, j: usize| {
            self.data[i * depth..][..depth]
                .iter()
                .zip(&columns.data[j * depth..])
                .map(|(a, b)| a * b)
                .sum()
        };
        Self::new([self.rows(), other.columns], dot)
    }

    fn view(&self) -> View<'_, f64> {
        View::new(&self.data, [self.rows(), self.columns]).unwrap()
    }

    #[track_caller]
    fn assert_is(&self, expected: &Self) {
        let scale = expected.data.iter().fold(0.0, |most, x| x.abs().max(most));
        let is_close =
            self.data.iter().zip(&expected.data).all(|(a, b)| (a - b).abs() <= 1e-9 * scale);
        assert!(
            is_close && self.data.len() == expected.data.len(),
            "{} by {}",
            self.rows(),
            self.columns
        );
    }

    #[track_caller]
    fn assert_orthonormal_rows(&self) {
        self.times(&self.t()).assert_is(&Self::diagonal(&vec![1.0; self.rows()]));
    }
}

#[test]
fn solves_give_back_their_right_hand_sides() {
    at_every_level(|| {
        let random = &mut Random(1);
        for &n in SIZES {
            let (a, k) = (Matrix::random([n, n], random), random.pick(&[1, 3, 20]));
            let (b, square) = (Matrix::random([n, k], random), a.times(&a.t()));
            let definite = Matrix::new([n, n], |i, j| square.at(i, j) + f64::from(i == j));
            for scratch in [&mut [][..], &mut vec![f64::NAN; linalg::scratch(n, k)]] {
                let (mut factors, mut x) = (vec![f64::NAN; (n + 1) * n], vec![f64::NAN; n * k]);
                linalg::lu(a.view(), &mut factors, scratch).unwrap();
                for (is_transposed, a) in [(false, a.clone()), (true, a.t())] {
                    linalg::solve_lu(
                        View::new(&factors, [n + 1, n]).unwrap(),
                        b.view(),
                        is_transposed,
                        &mut x,
                        scratch,
                    )
                    .unwrap();
                    a.times(&Matrix::of(&x, k)).assert_is(&b);
                }
                let lower_only =
                    Matrix::new([n, n], |i, j| if i >= j { definite.at(i, j) } else { f64::NAN });
                let mut upper = Matrix::new([n, n], |_, _| f64::NAN);
                linalg::cholesky(lower_only.view(), &mut upper.data, scratch).unwrap();
                upper.t().times(&upper).assert_is(&definite);
                for (is_lower, triangle) in [(false, upper.clone()), (true, upper.t())] {
                    linalg::solve_triangular(triangle.view(), b.view(), is_lower, &mut x, scratch)
                        .unwrap();
                    triangle.times(&Matrix::of(&x, k)).assert_is(&b);
                }
            }
        }
    });
}

#[test]
fn orthogonal_factors_multiply_back() {
    at_every_level(|| {
        let random = &mut Random(2);
        for (&n, more) in
            SIZES.iter().filter(|&&n| n < 100).zip([0, 3, 300, 0, 1].into_iter().cycle())
        {
            let (m, rank) = (n + more, random.pick(&[n, n.div_ceil(2)]));
            let low = Matrix::random([m, rank], random).times(&Matrix::random([rank, n], random));
            let scale = random.pick(&[1.0, 1e-200, 1e200]);
            let a = Matrix::new([m, n], |i, j| low.at(i, j) * scale);

            let mut out = vec![f64::NAN; (m + n + 2) * n];
            linalg::qr(a.view(), &mut out[..(m + n) * n]).unwrap();
            let (qt, rt) = (Matrix::of(&out[..n * m], m), Matrix::of(&out[n * m..][..n * n], n));
            qt.assert_orthonormal_rows();
            rt.times(&qt).assert_is(&a.t());

            linalg::svd(a.view(), true, &mut out).unwrap();
            let (ut, vt, s) = (
                Matrix::of(&out[..n * m], m),
                Matrix::of(&out[n * m..][..n * n], n),
                out[(m + n) * n..][..n].to_vec(),
            );
            ut.assert_orthonormal_rows();
            vt.assert_orthonormal_rows();
            assert!(s.is_sorted_by(|a, b| a >= b) && s[n - 1] >= 0.0);
            ut.t().times(&Matrix::diagonal(&s)).times(&vt).assert_is(&a);
            linalg::svd(a.view(), false, &mut out).unwrap();
            assert_eq!(out[(m + n) * n..][..n], s);

            let symmetric = Matrix::new([n, n], |i, j| a.at(i, j) + a.at(j, i));
            linalg::eigh(symmetric.view(), true, &mut out[..(n + 2) * n]).unwrap();
            let (vt, values) = (Matrix::of(&out[..n * n], n), &out[n * n..][..n]);
            vt.assert_orthonormal_rows();
            assert!(values.is_sorted());
            vt.t().times(&Matrix::diagonal(values)).times(&vt).assert_is(&symmetric);
        }
    });
}

#[test]
fn a_bad_matrix_is_named() {
    let matrices = View::new(&[1.0, 2.0, -3.0, f32::NAN], [2, 2, 1, 1]).unwrap();
    let error = linalg::cholesky(matrices, &mut [0.0; 4], &mut []).unwrap_err();
    assert_eq!(error, Error::Matrix { position: 2, problem: "is not positive definite" });
    assert_eq!(
        linalg::eigh(matrices, true, &mut [0.0; 12]).unwrap_err().to_string(),
        "matrix 3 of the batch is not finite"
    );
}

#[test]
fn transforms_equal_the_plain_sum() {
    at_every_level(|| {
        let random = &mut Random(3);
        for length in (1..=130).chain([400, 512, 686, 1024]) {
            for (is_real, fft) in [(false, Fft::complex(length)), (true, Fft::real(length))] {
                let x = Matrix::random([length, if is_real { 1 } else { 2 }], random);
                let table = Vec::from_iter((0..fft.table_len()).map(|k| fft.table_entry::<f64>(k)));
                let mut spectrum =
                    Matrix::new([if is_real { length / 2 + 1 } else { length }, 2], |_, _| {
                        f64::NAN
                    });
                if !fft.is_supported() {
                    assert!(fft.forward(&table, &x.data, &mut spectrum.data, &mut []).is_err());
                    continue;
                }
                let narrow = |data: &[f64], rows: usize| {
                    Vec::from_iter(data.iter().map(|&x| x as f32)).repeat(rows)
                };
                let turns = Vec::from_iter(
                    (0..length)
                        .map(|k| (-std::f64::consts::TAU * k as f64 / length as f64).sin_cos()),
                );
                let expected = Matrix::new([spectrum.rows(), 2], |k, part| {
                    let term = |j: usize| {
                        let ((sine, cosine), im) =
                            (turns[j * k % length], if is_real { 0.0 } else { x.at(j, 1) });
                        [x.at(j, 0) * cosine - im * sine, x.at(j, 0) * sine + im * cosine][part]
                    };
                    (0..length).map(term).sum()
                });
                let mut found = narrow(&spectrum.data, 17);
                fft.forward(
                    &narrow(&table, 1),
                    &narrow(&x.data, 17),
                    &mut found,
                    &mut vec![f32::NAN; fft.scratch_len()],
                )
                .unwrap();
                assert!(
                    found.iter().zip(narrow(&expected.data, 17)).all(|(a, b)| (a - b).abs() < 1e-4),
                    "{fft:?}"
                );
                for scratch in [&mut [][..], &mut vec![f64::NAN; fft.scratch_len()]] {
                    // Some rows fill the lanes of a vector, and one is left over. Each is a multiple of the first.
                    let rows = |one: &Matrix| {
                        Matrix::new([17, one.data.len()], |row, k| one.data[k] * (row + 1) as f64)
                    };
                    let (mut found, mut back) =
                        (rows(&spectrum), rows(&Matrix::new([length, x.columns], |_, _| f64::NAN)));
                    fft.forward(&table, &rows(&x).data, &mut found.data, scratch).unwrap();
                    found.assert_is(&rows(&expected));
                    fft.inverse(&table, &rows(&expected).data, &mut back.data, scratch).unwrap();
                    back.assert_is(&rows(&x));
                }
            }
        }
    });
}
