//! Which layers are recovered from a trace, and what is folded into them.

use super::*;
use keepdim::quantize::{ErrorKind, Layers};

fn same() -> Window<2> {
    Window::new().with_padding([1, 1])
}

#[test]
fn norms_pads_scales_and_clamps_fold_and_only_the_ends_transpose() -> Result {
    let network = |x: &Tensor| {
        let padded = (x / 2).pad(&[(0, 0), (0, 0), (1, 1), (1, 1)], 0);
        let sums = padded.conv2d(&normal(&[8, 3, 3, 3], 1), Window::new(), 1);
        let [mean, spread, shift] = [2, 3, 4].map(|seed| normal(&[8, 1, 1], seed) / 4);
        let first = ((sums - mean) / spread.exp() + shift).clamp(0, 6);
        let second = first.conv2d(&normal(&[8, 1, 3, 3], 5), same(), 8);
        (first + second).relu().max_pool2d([2, 2], Window::new().with_stride([2, 2]))
    };
    let x = normal(&[20, 3, 6, 8], 0);
    let quantized = calibrated(network, &x)?;
    assert_eq!(
        operators(&quantized)?,
        ["TRANSPOSE", "CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MAX_POOL_2D", "TRANSPOSE"]
    );
    let model = quantized.model()?;
    assert_eq!(model.inputs()[0].ty().shape().sizes(), [1, 3, 6, 8]);
    assert_eq!(model.outputs()[0].ty().shape().sizes(), [1, 8, 3, 4]);
    assert!(snr(&quantized.forward(&x), &network(&x))? > 30.0);
    Ok(())
}

#[test]
fn a_dense_layer_reads_a_flattened_image_with_no_transpose() -> Result {
    let network = |x: &Tensor| {
        let image = x.conv2d(&normal(&[4, 1, 3, 3], 1), same(), 1).relu();
        image.flatten(1, 3).linear(&normal(&[5, 4 * 3 * 5], 2), None)
    };
    let x = normal(&[20, 1, 3, 5], 0);
    let quantized = calibrated(network, &x)?;
    assert_eq!(operators(&quantized)?, ["CONV_2D", "FULLY_CONNECTED"]);
    assert!(snr(&quantized.forward(&x), &network(&x))? > 30.0);
    Ok(())
}

#[test]
fn an_activation_is_known_by_its_values() -> Result {
    let written: [(&str, Unary); 6] = [
        ("hard_swish", |x| x * (x + 3).clamp(0, 6) / 6),
        ("hard_swish", |x| (x / 6 + 0.5).maximum(0).minimum(1) * x),
        ("sigmoid", |x| ((-x).exp() + 1).reciprocal()),
        ("leaky_relu", |x| x.maximum(x * 0.2)),
        // These only look like standard ones.
        ("function", |x| x * (x + 3).clamp(0, 6.1) / 6),
        ("function", |x| x.clamp(0, 5)),
    ];
    let x = normal(&[30, 16], 0) * 3;
    for (kind, function) in written {
        let quantized = calibrated(function, &x)?;
        let [layer] = quantized.report().layers() else { panic!("{quantized:?}") };
        assert_eq!((layer.kind(), layer.precision()), (kind, Precision::Int8));
        assert!(snr(&quantized.forward(&x), &function(&x))? > 30.0, "{kind}");
    }
    Ok(())
}

#[test]
fn the_steps_of_a_recurrent_layer_share_their_weights() -> Result {
    let cell = LstmCell::new(8, 32, &mut Init::new(0));
    let network = |x: &Tensor| cell.forward_sequence(&x.transpose(0, 1), None).1.0;
    let bytes = |steps: usize| -> Result<usize> {
        let x = normal(&[12, steps, 8], 0);
        let quantized = calibrated(network, &x)?;
        assert!(snr(&quantized.forward(&x), &network(&x))? > 24.0);
        assert!(quantized.report().layers().iter().any(|layer| layer.steps() >= steps - 1));
        Ok(quantized.model()?.export()?.constant_bytes())
    };
    let (few, many) = (bytes(4)?, bytes(40)?);
    assert!(many < few + few / 2, "{few} bytes of constants grew to {many}");
    Ok(())
}

#[test]
fn attention_with_an_embedding_and_a_mask() -> Result {
    let (table, attention) =
        (normal(&[20, 16], 1), MultiheadAttention::new(16, 2, &mut Init::new(0)));
    let mask = Tensor::from_fn([6, 6], |k| k % 6 <= k / 6);
    let network = |tokens: &Tensor| {
        let x = table.take(&tokens.reshape([-1]), 0).reshape([-1, 6, 16]);
        attention.forward(&x, &x, &x, Some(&mask)) + x
    };
    let tokens = Tensor::integers([30, 6], 0..20, &mut Rng::new(0));
    let quantized = calibrated(network, &tokens)?;
    for layer in quantized.report().layers() {
        let is_product = ["embedding", "dense"].contains(&layer.kind());
        assert!(!is_product || layer.precision() == Precision::Int8, "{layer:?}");
    }
    assert!(snr(&quantized.forward(&tokens), &network(&tokens))? > 25.0);
    assert!(operators(&quantized)?.contains(&"BATCH_MATMUL".into()));
    Ok(())
}

#[test]
fn what_a_file_cannot_hold_still_runs_and_exports() -> Result {
    let (first, last) = (normal(&[12, 17], 1) / 4, normal(&[3, 12], 2));
    let network = |x: &Tensor| {
        let features = (x.rfft().square().sum(-1) + 1e-3).log();
        features.linear(&first, None).relu().linear(&last, None)
    };
    // The recordings differ in loudness by much more than int8 spans.
    let x = normal(&[40, 32], 0) * (normal(&[40, 1], 3) * 2).exp();
    let quantized = quantizer(network, &x)?.with_outliers().calibrate(std::slice::from_ref(&x))?;
    let error = quantized.to_bytes().unwrap_err();
    assert!(error.kind() == ErrorKind::Unwritable && error.to_string().contains("Fft"), "{error}");
    // The gross error of the front end in int8 must not send the rest to wider types.
    assert!(precisions(&quantized).ends_with(&[Precision::Int8; 2]), "{quantized:?}");
    assert!(snr(&quantized.forward(&x), &network(&x))? > 25.0);
    let ends = [quantized.inputs(), quantized.outputs()];
    assert_eq!(ends.map(|ports| ports[0].ty().shape().last().copied()), [Some(32), Some(3)]);
    let all = quantized.forward_all(std::slice::from_ref(&x));
    assert_eq!(all[0].to_vec::<f32>()?, quantized.forward(&x).to_vec::<f32>()?);
    let error = quantized.forward_all(&[]).remove(0).check().unwrap_err();
    assert!(error.to_string().contains("number of inputs"), "{error}");
    let module = quantized.export()?;
    assert!(module.source().contains("Fft::real(32)") && module.source().contains("dense_int8"));
    Ok(())
}

/// Checks `network` in floats and in int8 against its own results, and gives the operators of the latter.
fn checked(network: impl Fn(&Tensor) -> Tensor, x: &Tensor) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (precision, least) in [(Precision::Float, 100.0), (Precision::Int8, 25.0)] {
        let quantizer = quantizer(&network, x)?.with_precision(Layers::All, precision);
        let quantized = quantizer.calibrate(std::slice::from_ref(x))?;
        let found = snr(&quantized.forward(x), &network(x))?;
        assert!(found > least, "{found} dB in {precision}");
        names = operators(&quantized)?;
    }
    Ok(names)
}

fn count(names: &[String], name: &str) -> usize {
    names.iter().filter(|it| *it == name).count()
}

#[test]
fn a_group_norm_stays_channels_last() -> Result {
    let network = |x: &Tensor| {
        let groups = x.conv2d(&normal(&[6, 3, 3, 3], 1), same(), 1).reshape([-1, 2, 3 * 4 * 5]);
        let normed = groups.standardize(2, 1e-5).reshape([-1, 6, 4, 5]) * normal(&[6, 1, 1], 2);
        normed.relu().conv2d(&normal(&[2, 6, 3, 3], 3), same(), 1)
    };
    assert_eq!(count(&checked(network, &normal(&[20, 3, 4, 5], 0))?, "TRANSPOSE"), 2);
    Ok(())
}

#[test]
fn a_pixel_shuffle_is_one_transpose() -> Result {
    let network = |x: &Tensor| {
        let blocks = x.conv2d(&normal(&[24, 1, 3, 3], 1), same(), 1).reshape([-1, 4, 2, 3, 5, 7]);
        let image = blocks.permute([0, 1, 4, 2, 5, 3]).reshape([-1, 4, 10, 21]);
        image.conv2d(&normal(&[1, 4, 3, 3], 2), same(), 1)
    };
    assert_eq!(checked(network, &normal(&[20, 1, 5, 7], 0))?, ["CONV_2D", "TRANSPOSE", "CONV_2D"]);
    Ok(())
}

#[test]
fn an_argmax_over_channels_needs_no_transpose() -> Result {
    let network = |x: &Tensor| x.conv2d(&normal(&[3, 1, 3, 3], 1), same(), 1).argmax(1);
    let x = normal(&[20, 1, 4, 5], 0);
    let quantized = calibrated(network, &x)?;
    assert_eq!(operators(&quantized)?, ["CONV_2D", "ARG_MAX"]);
    let agrees = quantized.forward(&x).cast(I64).eq(network(&x));
    assert!(agrees.cast(F32).mean(..).item::<f32>()? > 0.95);
    Ok(())
}

#[test]
fn a_slope_for_each_channel_is_a_prelu() -> Result {
    let written: [fn(&Tensor, Tensor) -> Tensor; 3] = [
        |x, slopes| x.lt(0).select(x * slopes, x),
        |x, slopes| x.gt(0).select(x, slopes * x),
        |x, slopes| x.relu() + x.minimum(0) * slopes,
    ];
    for prelu in written {
        let network = |x: &Tensor| {
            prelu(&x.conv2d(&normal(&[3, 1, 3, 3], 1), same(), 1), normal(&[3, 1, 1], 2) / 2)
        };
        assert_eq!(
            checked(network, &normal(&[20, 1, 3, 3], 0))?,
            ["CONV_2D", "PRELU", "TRANSPOSE"]
        );
    }
    Ok(())
}

#[test]
fn a_transposed_convolution_may_have_groups_and_dilation() -> Result {
    for (groups, dilation) in [(2, [1, 1]), (4, [1, 1]), (1, [2, 3]), (2, [3, 1])] {
        let window = same().with_stride([2, 3]).with_dilation(dilation);
        let network =
            |x: &Tensor| x.conv_transpose2d(&normal(&[4, 3, 2, 3], 1), window, groups, [1, 0]);
        let names = checked(network, &normal(&[20, 4, 3, 5], 0))?;
        // The zeros between the pixels are not stored.
        assert_eq!(count(&names, "CONCATENATION"), 0);
    }
    Ok(())
}

#[test]
fn steps_that_nothing_reads_are_not_kept() -> Result {
    let cell = LstmCell::new(3, 8, &mut Init::new(0));
    for step in [2, 4] {
        let network = |x: &Tensor| cell.forward_sequence(&x.transpose(0, 1), None).0.index(step);
        assert_eq!(count(&checked(network, &normal(&[20, 5, 3], 0))?, "CONCATENATION"), 0);
    }
    Ok(())
}

#[test]
fn a_finite_mask_does_not_set_the_range_of_the_scores() -> Result {
    let is_seen = Tensor::from_fn([6, 6], |k| k % 6 <= k / 6);
    let x = normal(&[20, 6, 6], 0);
    checked(|x| is_seen.select(x, -1e9).softmax(-1), &x)?;
    checked(|x| (x + (is_seen.cast(F32) - 1) * 1e4).softmax(-1), &x).map(drop)
}

#[test]
fn integers_go_through_floats_where_tensorflow_lite_micro_has_no_operator() -> Result {
    let networks: [(DType, &str, Unary); 8] = [
        (I64, "SUM", |x| x.gt(100).cast(I64).sum(1)),
        (I64, "SELECT_V2", |x| x.gt(100).select(x, 3)),
        (I64, "ABS", |x| (x - 100).abs() * (x - 90).sign()),
        (I64, "TRANSPOSE", |x| x.gt(100).transpose(1, 2)),
        (I64, "ARG_MAX", |x| x.argmax(2)),
        (U8, "SLICE", |x| x.slice(1.., 2).cast(I64)),
        (U8, "ADD", |x| x + x.flip(1)),
        (F32, "FLOOR", |x| (x / 3).cast(U8)),
    ];
    for (dtype, name, network) in networks {
        let x = Tensor::integers([12, 3, 4], 0..256, &mut Rng::new(0)).cast(dtype);
        let quantizer = quantizer(network, &x)?.with_precision(Layers::All, Precision::Float);
        let quantized = quantizer.calibrate(std::slice::from_ref(&x))?;
        let model = keepdim::tflite::Model::from_bytes(&quantized.to_bytes()?)?;
        let operator = model.operators().iter().find(|it| it.name() == name).ok_or(name)?;
        assert!(operator.inputs().iter().any(|ty| ty.dtype() == F32), "{name}");
        let [found, real] =
            [quantized.forward(&x), network(&x)].map(|it| it.cast(I64).to_vec::<i64>());
        assert_eq!(found?, real?, "{name}");
    }
    Ok(())
}

#[test]
fn a_negative_base_may_have_several_whole_exponents() -> Result {
    let x = Tensor::new([[-2.0_f32], [0.0], [3.0]]);
    let powers = quantizer(|x| x.pow(Tensor::new([0.0_f32, 1.0, 2.0, 3.0])), &x)?;
    let quantized =
        powers.with_precision(Layers::All, Precision::Float).calibrate(std::slice::from_ref(&x))?;
    let real =
        Tensor::new([[1.0_f32, -2.0, 4.0, -8.0], [1.0, 0.0, 0.0, 0.0], [1.0, 3.0, 9.0, 27.0]]);
    assert!(snr(&quantized.forward(&x), &real)? > 100.0);
    Ok(())
}

#[test]
fn too_many_steps_are_refused_before_calibration() -> Result {
    let cell = LstmCell::new(1, 2, &mut Init::new(0));
    let network = |x: &Tensor| cell.forward_sequence(&x.transpose(0, 1), None).1.0;
    let error = quantizer(network, &normal(&[1, 1300, 1], 0))?.calibrate(&[]).unwrap_err();
    assert!(error.to_string().contains("each step of a recurrent layer"), "{error}");
    Ok(())
}

#[test]
fn a_model_in_doubles_is_quantised_too() -> Result {
    let network = |x: &Tensor| {
        let [first, last] = [normal(&[6, 4], 1), normal(&[3, 6], 2)].map(|it| it.cast(F64));
        (x.cast(F64).linear(&first, None) + 0.5).clamp(0, 6).linear(&last, None).cast(F32)
    };
    for dtype in [F32, F64] {
        assert_eq!(checked(network, &normal(&[30, 4], 0).cast(dtype))?, ["FULLY_CONNECTED"; 2]);
    }
    Ok(())
}
