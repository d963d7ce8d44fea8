//! Forms that the converted models lack. The expected values are worked out from the schema.

use crate::Result;
use crate::builder::{Field::*, *};
use keepdim::prelude::*;

#[test]
fn slices_follow_their_masks() -> Result {
    let x = Tensor::arange(0..24, 1, F32).reshape([2, 3, 4]);
    let slice = |bounds: [&[i32]; 3], masks: [i32; 5], sizes: &[i32]| -> Result<Vec<f32>> {
        let mut b = Builder::default();
        let (input, output) = (b.float(&[2, 3, 4]), b.float(sizes));
        let [begin, end, step] = bounds.map(|list| b.integers(list));
        let options = (0..).zip(masks.map(Int)).collect();
        b.operator(STRIDED_SLICE, &[input, begin, end, step], output, options);
        Ok(b.load(&[input], &[output])?.forward(&x).to_vec()?)
    };
    // x[..., -1], x[None, 1, :0:-1, 9::-3] and x[-9:1, 2]
    assert_eq!(
        slice([&[0, -1], &[0, 0], &[1, 1]], [0, 0, 1, 0, 2], &[2, 3])?,
        [3., 7., 11., 15., 19., 23.]
    );
    let bounds: [&[i32]; 3] = [&[0, 1, 0, 9], &[0, 2, 0, 0], &[1, 1, -1, -3]];
    assert_eq!(slice(bounds, [4, 8, 0, 1, 2], &[1, 2, 2])?, [23., 20., 19., 16.]);
    assert_eq!(slice([&[-9, 2], &[1, 3], &[1, 1]], [0, 0, 0, 0, 2], &[1, 4])?, [8., 9., 10., 11.]);
    Ok(())
}

#[test]
fn what_depends_on_no_input_folds() -> Result {
    let mut b = Builder::default();
    let (x, stored, weights) = (b.float(&[4, 1]), b.int8(&[1, 2], 0.5, 1), b.float(&[1, 2]));
    let (sizes, scaled) = (b.tensor(INT32, &[2]), b.tensor(INT32, &[2]));
    let (rows, y, unused, zeros) =
        (b.float(&[2, 2]), b.float(&[2, 1]), b.float(&[4, 1]), b.float(&[1]));
    b.fill(stored, &[3_i8, -5]);
    b.fill(zeros, &[0.0_f32]);
    b.operator(DEQUANTIZE, &[stored], weights, vec![]);
    b.operator(SHAPE, &[x], sizes, vec![]);
    let change = b.integers(&[-2, 1]);
    b.operator(ADD, &[sizes, change], scaled, vec![]);
    b.operator(RESHAPE, &[x, scaled], rows, vec![]);
    b.operator(FULLY_CONNECTED, &[rows, weights, -1], y, vec![]);
    b.operator(MUL, &[x, zeros], unused, vec![]);
    let model = b.load(&[x], &[y])?;
    let result = model.forward(&Tensor::new([[1.0_f32], [2.0], [3.0], [4.0]]));
    assert_eq!(result.to_vec::<f32>()?, [1.0 - 2.0 * 3.0, 3.0 - 4.0 * 3.0]);
    assert_eq!(model.weights().len(), 1);
    assert_eq!(model.export()?.source().matches("memory.").count(), 2, "a product, and `finish`");
    Ok(())
}

#[test]
fn softmax_scales_by_beta() -> Result {
    let mut b = Builder::default();
    let (x, y) = (b.float(&[2]), b.float(&[2]));
    b.operator(SOFTMAX, &[x], y, vec![(0, Real(3.0_f32.ln()))]);
    let shares = b.load(&[x], &[y])?.forward(&Tensor::new([0.0_f32, 1.0]));
    assert!(shares.allclose(&Tensor::new([0.25_f32, 0.75]), 0.0, 1e-6).item::<bool>()?);
    Ok(())
}

#[test]
fn weights_may_follow_the_tables() -> Result {
    let mut b = Builder::default();
    let (x, weight, y) = (b.float(&[1]), b.float(&[1]), b.float(&[1]));
    b.set(weight, 2, Int(1));
    b.buffers.push(vec![(1, Long(1001)), (2, Long(4))]);
    b.operator(MUL, &[x, weight], y, vec![]);
    let mut bytes = b.bytes(&[x], &[y]);
    bytes.resize(1001, 0);
    bytes.extend(2.5_f32.to_le_bytes());
    let model = keepdim::tflite::Model::from_bytes(&bytes)?;
    assert_eq!(model.forward(&Tensor::new([2.0_f32])).item::<f32>()?, 5.0);
    Ok(())
}

#[test]
fn samples_lie_along_the_first_axis() -> Result {
    let shape_for = |sizes: &[i32], samples: &[usize]| -> Result<Shape> {
        let mut b = Builder::default();
        let (x, y) = (b.float(sizes), b.float(sizes));
        b.operator(RELU, &[x], y, vec![]);
        let given = Tensor::from_fn(samples, |k| k as f32);
        let result = b.load(&[x], &[y])?.run_samples(std::slice::from_ref(&given))?.remove(0);
        assert_eq!(result.to_vec::<f32>()?, given.to_vec::<f32>()?);
        Ok(result.shape()?)
    };
    assert_eq!(shape_for(&[1, 3], &[5, 1, 3])?, [5, 3]);
    assert_eq!(shape_for(&[2, 3], &[6, 3])?, [6, 3]);
    assert_eq!(shape_for(&[3], &[5, 3])?, [5, 3]);
    assert_eq!(shape_for(&[], &[5])?, [5]);
    assert!(shape_for(&[2, 3], &[5, 3]).is_err());
    Ok(())
}

#[test]
fn a_table_works_in_place() -> Result {
    let mut b = Builder::default();
    let (x, y) = (b.int8(&[800], 1.0, 0), b.int8(&[800], 1.0, 0));
    b.operator(RELU, &[x], y, vec![]);
    assert_eq!(b.load(&[x], &[y])?.export()?.arena_bytes(), 800);
    Ok(())
}

#[test]
fn names_stay_data() -> Result {
    let mut b = Builder::default();
    let [x, y, z] = [&b"fn"[..], b"\"); }\n/* \x1b\xff", b""].map(|name| {
        let tensor = b.int8(&[1], 1.0, 0);
        b.set(tensor, 3, Bytes(name.into()))
    });
    b.operator(ADD, &[x, y], z, vec![]);
    let export = b.load(&[x, y], &[z])?.export()?;
    assert_eq!(Vec::from_iter(export.inputs().iter().map(|it| it.field())), ["input_fn", "input"]);
    assert!(export.source().contains(r#"("\"); }\n/* \u{1b}\u{fffd}", &[1])"#));
    assert_eq!(export.source().matches("/*").count(), 1);
    Ok(())
}

#[test]
fn an_output_with_another_scale_keeps_the_real_values() -> Result {
    // These stand for -2, 1, 4 and 9.
    let x = Tensor::new([-1_i8, 5, 11, 21]).reshape([1, 2, 2, 1]);
    let run = |kind, second: &[i32], sizes: &[i32], options: Fields| -> Result<Vec<f32>> {
        let mut b = Builder::default();
        let (mut inputs, y) = (vec![b.int8(&[1, 2, 2, 1], 0.5, 3)], b.int8(sizes, 0.25, -10));
        inputs.extend((!second.is_empty()).then(|| b.integers(second)));
        b.operator(kind, &inputs, y, options);
        let model = b.load(&inputs[..1], &[y])?;
        assert!(model.operators()[0].differs_from_micro());
        Ok(model.outputs()[0].dequantize(&model.forward(&x)).to_vec()?)
    };
    let pool = |activation| {
        vec![
            (0, Byte(1)),
            (1, Int(1)),
            (2, Int(1)),
            (3, Int(2)),
            (4, Int(2)),
            (5, Byte(activation)),
        ]
    };
    let (average_pool, relu6, transpose) = ((1, 5), (21, 0), (39, 26));
    assert_eq!(run(relu6, &[], &[1, 2, 2, 1], vec![])?, [0.0, 1.0, 4.0, 6.0]);
    assert_eq!(run(MAX_POOL_2D, &[], &[1; 4], pool(0))?, [9.0]);
    assert_eq!(run(MAX_POOL_2D, &[], &[1; 4], pool(3))?, [6.0]);
    assert_eq!(run(average_pool, &[], &[1; 4], pool(0))?, [3.0]);
    assert_eq!(run(RESHAPE, &[4], &[4], vec![])?, [-2.0, 1.0, 4.0, 9.0]);
    assert_eq!(run(transpose, &[0, 2, 1, 3], &[1, 2, 2, 1], vec![])?, [-2.0, 4.0, 1.0, 9.0]);
    assert_eq!(
        run(PAD, &[1, 0, 0, 0, 0, 0, 0, 0], &[2, 2, 2, 1], vec![])?,
        [0., 0., 0., 0., -2., 1., 4., 9.]
    );
    Ok(())
}

#[test]
fn dynamic_range_weights_run_in_floats() -> Result {
    let mut b = Builder::default();
    let (x, weights, y) = (b.float(&[1, 2]), b.tensor(INT8, &[2, 2]), b.float(&[1, 2]));
    b.set(weights, 4, Table(vec![(2, Reals(vec![0.5, 0.25])), (3, Longs(vec![0, 0]))]));
    b.fill(weights, &[1_i8, -2, 3, 4]);
    b.operator(FULLY_CONNECTED, &[x, weights], y, vec![]);
    let model = b.load(&[x], &[y])?;
    assert_eq!(model.forward(&Tensor::new([[1.0_f32, 10.0]])).to_vec::<f32>()?, [-9.5, 10.75]);
    assert!(model.operators()[0].widens_weights());
    Ok(())
}
