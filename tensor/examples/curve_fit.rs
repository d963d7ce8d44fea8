//! Fits a curve with a branch in it to noisy data, and takes error bars from the Hessian.
//!
//! No derivative is written by hand. Run it with `cargo run --release --example curve_fit`.

use keepdim::prelude::*;

const NAMES: [&str; 4] = ["baseline", "height", "onset", "duration"];
const TRUTH: [f64; 4] = [0.5, 2.0, 3.0, 1.5];
const POINTS: usize = 400;

/// Flat until the onset, and then a smooth rise that levels off.
fn curve(time: &Tensor, parameters: &Tensor) -> Tensor {
    let response = scalar_fn!(|t, baseline, height, onset, duration| {
        if t < onset {
            baseline
        } else {
            let elapsed = (t - onset) / duration;
            baseline + height * (1.0 - (-elapsed * elapsed).exp())
        }
    });
    let [baseline, height, onset, duration] = parameters.chunk(4, 0).into_array();
    response.apply([time, &baseline, &height, &onset, &duration])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let time = Tensor::linspace(0.0, 10.0, POINTS, F64);
    let observed =
        curve(&time, &Tensor::new(TRUTH)) + Tensor::normal([POINTS], F64, &mut Rng::new(0)) * 0.1;
    let misfit = |parameters: &Tensor| (curve(&time, parameters) - &observed).square().sum(..) / 2;

    // Adam gets near from a rough guess, and Newton's method finishes.
    let mut fit = Tensor::new([0.0, 1.0, 2.0, 1.0]);
    let mut adam = Adam::new(&fit, 0.05);
    for _ in 0..300 {
        let gradient = grad(misfit, &fit);
        adam.step(&mut fit, &gradient)?;
    }
    for _ in 0..5 {
        fit -= hessian(misfit, &fit).solve(&grad(misfit, &fit));
    }

    // The covariance of a least-squares fit is the noise's variance times the inverse Hessian.
    let noise = misfit(&fit) * 2 / (POINTS - 4);
    let covariance = hessian(misfit, &fit).inv() * noise;
    let errors = covariance.diagonal(0).sqrt();

    let (values, bars) = (fit.to_vec::<f64>()?, errors.to_vec::<f64>()?);
    for (k, name) in NAMES.iter().enumerate() {
        println!("{name:>8} = {:.3} ± {:.3}   (true value {})", values[k], bars[k], TRUTH[k]);
    }
    if !(fit - Tensor::new(TRUTH)).abs().lt(errors * 3).all(..).item::<bool>()? {
        return Err("the fit is more than three error bars from the truth".into());
    }
    Ok(())
}
