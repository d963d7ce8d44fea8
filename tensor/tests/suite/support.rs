use keepdim::prelude::*;

/// Seeded `f64` values between 0.3 and 1.7, far from every kink.
pub fn positive(shape: &[usize], seed: u64) -> Tensor {
    Tensor::uniform(shape, 0.3..1.7, F64, &mut Rng::new(seed))
}

pub fn values(x: &Tensor) -> Vec<f64> {
    x.cast(F64).to_vec().unwrap()
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &[f64], tolerance: f64) {
    let found = values(found);
    let agrees = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(agrees),
        "{found:?} != {expected:?}"
    );
}

#[track_caller]
pub fn message(x: Tensor) -> String {
    x.check().unwrap_err().to_string()
}
