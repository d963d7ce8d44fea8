//! Samples, ranges, and the choice of each layer's precision.

use super::*;
use keepdim::quantize::{ErrorKind, Layers};
use std::sync::{Arc, Mutex};

fn plain(x: &Tensor) -> Tensor {
    x.linear(&normal(&[12, 8], 1), None).relu().linear(&normal(&[3, 12], 2), None)
}

#[test]
fn bad_samples_are_errors_that_name_the_cause() -> Result {
    let good = normal(&[10, 8], 0);
    let with = |value: f32| Tensor::concat(&[&good, &(&good * value)], 0);
    let (quantizer, constant) = (quantizer(plain, &good)?, Tensor::ones([10, 8], F32));
    for (samples, kind, words) in [
        (vec![], ErrorKind::Mismatch, "needs calibration samples"),
        (vec![good.slice(..0, 0)], ErrorKind::Calibration, "are empty"),
        (vec![good.slice(..7, 1)], ErrorKind::Mismatch, "[10, 7]"),
        (vec![good.transpose(0, 1)], ErrorKind::Mismatch, "[8, 10]"),
        (vec![good.clone(), good.clone()], ErrorKind::Mismatch, "2"),
        (vec![constant], ErrorKind::Calibration, "one value throughout"),
        (vec![with(f32::NAN)], ErrorKind::Calibration, "sample 10 holds a NaN"),
        (vec![with(f32::INFINITY)], ErrorKind::Calibration, "sample 10 holds a NaN or an infinity"),
    ] {
        let error = quantizer.calibrate(&samples).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    for (layers, words) in
        [(Layers::Number(2), "no layer 2"), ("conv".into(), "the model has dense")]
    {
        let pinned = quantizer.clone().with_precision(layers, Precision::Int16);
        let error = pinned.calibrate(std::slice::from_ref(&good)).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_sample_at_the_wrong_gain_is_left_out() -> Result {
    let good = normal(&[50, 8], 0);
    let samples = [Tensor::concat(&[&good, &(good.slice(..1, 0) * 300)], 0)];
    let quantizer = quantizer(plain, &good)?.with_precision(Layers::All, Precision::Int8);
    let (robust, naive) =
        (quantizer.calibrate(&samples)?, quantizer.with_outliers().calibrate(&samples)?);
    assert_eq!((robust.report().outliers(), naive.report().outliers()), (&[50][..], &[][..]));
    assert!(snr(&robust.forward(&good), &plain(&good))? > 30.0);
    assert!(snr(&naive.forward(&good), &plain(&good))? < 10.0);
    Ok(())
}

#[test]
fn a_rare_large_value_does_not_set_the_range() -> Result {
    // Every sample has the same peak, so that none is an outlier.
    let x = Tensor::concat(&[normal(&[4, 99_999], 0), Tensor::ones([4, 1], F32) * 40], 1);
    let weights = normal(&[2, 10], 1);
    let model = calibrated(|x| x.reshape([-1, 10]).linear(&weights, None), &x)?.model()?;
    let scale = model.inputs()[0].scaling().ok_or("the input has no scale")?.scale();
    let [least, most] = [x.min(..), x.max(..)].map(|it| it.item::<f32>().unwrap());
    assert!(scale < 0.98 * (most - least) / 255.0, "{scale}");
    Ok(())
}

#[test]
fn biases_are_corrected_for_the_rounding_of_weights() -> Result {
    // One large weight meets a small input, and each of the others rounds down by 0.4 of a step.
    let weights = Tensor::from_fn([1, 65], |k| if k == 0 { 127.0_f32 } else { 3.4 });
    let x = Tensor::concat(&[Tensor::zeros([64, 1], F32), normal(&[64, 64], 0) / 4 + 1], 1);
    let network = |x: &Tensor| x.linear(&weights, None);
    let quantizer = quantizer(network, &x)?.with_precision(Layers::All, Precision::Int8);
    let error = quantizer.calibrate(std::slice::from_ref(&x))?.forward(&x) - network(&x);
    // Uncorrected, it would be 64 times 0.4.
    assert!(error.mean(..).abs().item::<f32>()? < 0.5);
    Ok(())
}

/// Its third layer takes the difference of two channels that have a large part in common.
fn fragile(x: &Tensor) -> Tensor {
    let hidden = x.linear(&(normal(&[4, 8], 1) / 3), None).tanh();
    let pair =
        hidden.linear(&Tensor::new([[30.0_f32, 0.0, 0.0, 0.0], [30.0, 1.0, 0.0, 0.0]]), None);
    let difference = pair.leaky_relu(0.9).linear(&Tensor::new([[1.0_f32, -1.0]]), None);
    difference.linear(&normal(&[6, 1], 2), None).relu().linear(&normal(&[3, 6], 3), None)
}

#[test]
fn only_what_int8_would_ruin_is_raised() -> Result {
    let x = [normal(&[64, 8], 0)];
    let (quantizer, real) = (quantizer(fragile, &x[0])?, fragile(&x[0]));
    let measured = quantizer.calibrate(&x)?;
    let (found, reported) = (snr(&measured.forward(&x[0]), &real)?, measured.report().snr());
    assert!(found >= 25.0 && reported.is_some_and(|it| (it - f64::from(found)).abs() < 0.01));
    let chosen = precisions(&measured);
    assert!(chosen[0] == Precision::Int8 && chosen[4] > Precision::Int8, "{measured:?}");
    assert_eq!(chosen.last(), Some(&Precision::Int8));

    let forced = quantizer.clone().with_precision(Layers::All, Precision::Int8).calibrate(&x)?;
    assert!(snr(&forced.forward(&x[0]), &real)? < 20.0);
    let strict = quantizer.with_min_snr(70.0).calibrate(&x)?;
    assert!(snr(&strict.forward(&x[0]), &real)? >= 70.0);
    Ok(())
}

#[test]
fn the_last_override_counts_and_ends_can_stay_floats() -> Result {
    let x = [normal(&[20, 8], 0)];
    let pinned = quantizer(plain, &x[0])?.with_precision("dense", Precision::Float);
    let pinned = pinned.with_precision(0, Precision::Int16);
    assert_eq!(precisions(&pinned.calibrate(&x)?), [Precision::Int16, Precision::Float]);
    let quantized = quantizer(plain, &x[0])?.with_float_ends().calibrate(&x)?;
    assert_eq!(
        operators(&quantized)?,
        ["QUANTIZE", "FULLY_CONNECTED", "FULLY_CONNECTED", "DEQUANTIZE"]
    );
    Ok(())
}

#[test]
fn progress_counts_each_stage_to_its_end() -> Result {
    let (x, calls) = ([normal(&[5, 8], 0)], Arc::new(Mutex::new(Vec::new())));
    let seen = calls.clone();
    let progress = move |_: &str, done, total| seen.lock().unwrap().push((done, total));
    quantizer(plain, &x[0])?.with_progress(progress).calibrate(&x)?;
    let calls = calls.lock().unwrap();
    assert!(
        calls.len() >= 10
            && calls.chunks(5).all(|it| it.iter().copied().eq((1..=5).map(|k| (k, 5))))
    );
    Ok(())
}

#[test]
fn an_output_has_a_margin_for_inputs_beyond_the_samples() -> Result {
    let (network, x) = (|x: &Tensor| x.sum(1), normal(&[100, 16], 0));
    let quantized = calibrated(network, &x)?;
    let sums = network(&x);
    for (extreme, position) in [(sums.max(..), sums.argmax(0)), (sums.min(..), sums.argmin(0))] {
        let found = quantized.forward(&(x.take(&position.reshape([1]), 0) * 1.1));
        assert!((found / extreme).item::<f32>()? > 1.05);
    }
    Ok(())
}
