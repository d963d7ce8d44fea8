//! The integer FFT, against the definition of the transform.

use crate::support::{Random, check};
use keepdim_kernels::signal::{self, Fft};
use std::f64::consts::TAU;

#[test]
fn an_fft_is_the_transform_over_its_length() {
    check(60, |mut random: Random| {
        let length = 4 << random.below(9);
        let x = Vec::from_iter(
            (0..=random.below(length))
                .map(|_| random.below(40_000) as i32 - 20_000)
                .map(|x| x as i16),
        );
        let (mut twiddles, mut spectrum) =
            (vec![0; Fft::twiddles_len(length)], vec![0; length + 2]);
        let fft = Fft::prepare(&mut twiddles).unwrap();
        signal::rfft(&fft, &x, &mut spectrum).unwrap();
        for (at, &found) in spectrum.iter().enumerate() {
            let term = |(n, &x): (usize, &i16)| {
                let (sin, cos) = (-TAU * (at / 2 * n) as f64 / length as f64).sin_cos();
                f64::from(x) * if at % 2 == 0 { cos } else { sin }
            };
            let expected = x.iter().enumerate().map(term).sum::<f64>() / length as f64;
            // Each pass rounds, and later passes shrink what earlier ones lost.
            assert!((f64::from(found) - expected).abs() < 4.0, "{found} for {expected}");
        }
    });
}

#[test]
fn an_inverse_fft_of_one_frequency_is_a_cosine_over_the_length() {
    for length in [4, 8, 16, 64] {
        let (mut twiddles, mut spectrum) =
            (vec![0; Fft::twiddles_len(length)], vec![0; length + 2]);
        let (fft, mut samples) = (Fft::prepare(&mut twiddles).unwrap(), vec![0; length]);
        spectrum[2] = 16_000;
        signal::irfft(&fft, &spectrum, &mut samples).unwrap();
        for (n, &found) in samples.iter().enumerate() {
            let expected = 32_000.0 * (TAU * n as f64 / length as f64).cos() / length as f64;
            assert!((f64::from(found) - expected).abs() < 4.0, "{found} for {expected}");
        }
    }
}

#[test]
fn other_lengths_are_errors() {
    for length in [0, 2, 6, 12, 100] {
        assert!(Fft::prepare(&mut vec![0; Fft::twiddles_len(length)]).is_err());
    }
    let mut twiddles = [0; Fft::twiddles_len(8)];
    let fft = Fft::prepare(&mut twiddles).unwrap();
    assert!(signal::rfft(&fft, &[0; 9], &mut [0; 10]).is_err());
    assert!(signal::rfft(&fft, &[0; 8], &mut [0; 8]).is_err());
}
