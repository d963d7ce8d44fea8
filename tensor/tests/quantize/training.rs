//! Training through the rounding.

use super::*;
use keepdim::quantize::Layers;
use keepdim::tflite::Model;

const CLASSES: usize = 6;

/// Points about a centre for each class, and their classes.
fn clusters(count: usize, seed: u64) -> (Tensor, Tensor) {
    let labels = Tensor::from_fn([count], |k| (k % CLASSES) as i64);
    (normal(&[CLASSES, 8], 9).take(&labels, 0) + normal(&[count, 8], seed) * 0.4, labels)
}

fn accuracy(scores: &Tensor, labels: &Tensor) -> Result<f32> {
    Ok(scores.argmax(1).eq(labels).cast(F32).mean(..).item()?)
}

/// The accuracy of the file that `quantized` writes.
fn of_file(quantized: &Quantized, (x, labels): &(Tensor, Tensor)) -> Result<f32> {
    let model = Model::from_bytes(&quantized.to_bytes()?)?;
    let scores = model.run_samples(&[model.inputs()[0].quantize(x)])?.remove(0);
    let scores = model.outputs()[0].dequantize(&scores);
    assert_eq!(scores.to_vec::<f32>()?, quantized.forward(x).to_vec::<f32>()?);
    accuracy(&scores, labels)
}

#[test]
fn training_wins_back_the_accuracy_that_rounding_lost() -> Result {
    let ((x, labels), test, init) = (clusters(96, 0), clusters(300, 1), &mut Init::new(0));
    let mut layers = (Linear::new(8, 24, init), Linear::new(24, CLASSES, init));
    let mut adam = Adam::new(&layers, 0.01);
    for _ in 0..100 {
        let loss = |(hidden, last): &(Linear, Linear)| {
            last.forward(&hidden.forward(&x).relu()).cross_entropy(&labels)
        };
        let gradients = grad(loss, &layers);
        adam.step(&mut layers, &gradients)?;
    }
    // Folding a batch norm can leave channels of very different sizes. Floats do not mind, but one int8 scale does.
    let gains = Tensor::from_fn([24], |k| if k % 4 == 0 { 1.0_f32 } else { 0.002 });
    let network = |x: &Tensor| layers.1.forward(&((layers.0.forward(x) * &gains).relu() / &gains));
    let in_floats = accuracy(&network(&test.0), &test.1)?;
    let quantizer = quantizer(network, &x)?.with_precision(Layers::All, Precision::Int8);
    let mut quantized = quantizer.calibrate(std::slice::from_ref(&x))?;
    let rounded = of_file(&quantized, &test)?;

    let mut adam = Adam::new(&quantized, 0.02);
    for _ in 0..40 {
        let gradients =
            grad(|model: &Quantized| model.forward(&x).cross_entropy(&labels), &quantized);
        adam.step(&mut quantized, &gradients)?;
    }
    let trained = of_file(&quantized, &test)?;
    assert!(
        rounded < in_floats - 0.1 && trained > in_floats - 0.03,
        "{in_floats} {rounded} {trained}"
    );
    Ok(())
}

#[test]
fn gradients_are_near_those_of_the_floats_and_stop_beyond_a_range() -> Result {
    let (x, weights) = (normal(&[40, 8], 0), normal(&[3, 8], 1));
    let network = |x: &Tensor| (x.linear(&weights, None) / 4).tanh();
    let quantized = calibrated(network, &x)?;
    let slopes = |f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| grad(|x| f(x).square().sum(..), x);
    let near = &x / 2;
    assert!(snr(&slopes(&|x| quantized.forward(x), &near), &slopes(&network, &near))? > 25.0);
    let far = slopes(&|x| quantized.forward(x), &(x.abs() + 100));
    assert_eq!(far.abs().max(..).item::<f32>()?, 0.0);
    Ok(())
}

#[test]
fn weights_that_training_has_ruined_are_an_error() -> Result {
    let x = normal(&[10, 8], 0);
    let good = calibrated(|x| x.linear(&normal(&[3, 8], 1), None), &x)?;
    let ruins: [(Unary, &str); 2] =
        [(|it| it * f32::NAN, "not finite"), (|it| it.slice(..1, 0), "keep their shapes")];
    for (ruin, words) in ruins {
        let mut quantized = good.clone();
        quantized.visit_mut(|_, weights| *weights = ruin(weights));
        assert!(quantized.to_bytes().is_err_and(|error| error.to_string().contains(words)));
        assert!(quantized.forward(&x).check().is_err());
    }
    Ok(())
}
