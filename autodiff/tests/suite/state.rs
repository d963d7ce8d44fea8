//! Saving and loading.

use crate::support::*;
use keepdim::Tensor;
use keepdim_autodiff::nn::{BatchNorm, Init, Linear};
use keepdim_autodiff::optim::{Adam, Optimizer, Sgd};
use keepdim_autodiff::{
    Backend, DType, Device, Differentiable, ErrorKind, Node, Parameters, state,
};

on_both_back_ends!(
    every_dtype_and_layout_makes_the_round_trip,
    resumed_training_equals_unbroken_training,
    every_truncation_and_corruption_is_refused,
    a_foreign_model_is_refused,
    a_later_version_is_refused,
    a_short_buffer_is_refused_and_left_alone,
    the_format_is_as_documented,
);

/// zlib's CRC-32, from its definition: the bits, lowest first, divided by the polynomial.
fn crc32(bytes: &[u8]) -> u32 {
    let bits = bytes.iter().flat_map(|byte| (0..8).map(move |bit| u32::from(byte >> bit & 1)));
    let divide = |rest: u32, bit| (rest << 1) ^ if rest >> 31 == bit { 0 } else { 0x04c1_1db7 };
    !bits.fold(!0, divide).reverse_bits()
}

/// The message with which `bytes` is refused, which must leave `part` as it was.
#[track_caller]
fn refusal<B: Backend>(part: &mut Node<'_, B>, bytes: &[u8]) -> String {
    let before = saved(&[part]);
    let error = state::load(&mut [part], bytes).unwrap_err();
    assert_eq!(saved(&[part]), before);
    let caller = error.caller().unwrap();
    assert_eq!((caller.operation(), caller.location().file()), ("state::load", file!()));
    error.kind().to_string()
}

fn every_dtype_and_layout_makes_the_round_trip<B: Backend>(device: &Device<B>) {
    let grid = device.array([[0, 1, 2], [3, 4, 5]]);
    let mut arrays: Vec<_> = DType::ALL.iter().map(|&dtype| grid.cast(dtype)).collect();
    arrays.extend([grid.transpose(0, 1), grid.flip(1).slice(1.., 0), grid.slice(..0, 1)]);
    arrays.extend([device.array(7_i64).broadcast_to([2, 2]), device.array(0.1)]);
    arrays.push(device.array([-0.0, f64::NAN, f64::NEG_INFINITY, 5e-324]));
    let mut loaded: Vec<_> = arrays.iter().map(|array| array.zeros_like()).collect();
    // What follows the state, such as the rest of a page of flash, is ignored.
    state::load(&mut [&mut loaded], &[saved(&[&arrays]), vec![0xff; 9]].concat()).unwrap();
    for (loaded, array) in loaded.iter().zip(&arrays) {
        let bits = |array| values(array).into_iter().map(f64::to_bits).collect::<Vec<_>>();
        assert_eq!((loaded.ty(), bits(loaded)), (array.ty(), bits(array)));
    }
}

fn resumed_training_equals_unbroken_training<B: Differentiable>(device: &Device<B>) {
    fn check<B: Differentiable, O: Optimizer<Model<B>>>(
        device: &Device<B>,
        make: fn(&Model<B>) -> O,
    ) {
        for steps in [0, 3] {
            let [mut unbroken, mut resumed] = [Model::new(device, 1), Model::blank(device)];
            let [mut old, mut new] = [make(&unbroken), make(&resumed)];
            unbroken.train(&mut old, steps).unwrap();
            state::load(&mut [&mut resumed, &mut new], &saved(&[&unbroken, &old])).unwrap();
            assert_eq!(new.steps(), Ok(steps as u64));
            assert_eq!(resumed.train(&mut new, 4).unwrap(), unbroken.train(&mut old, 4).unwrap());
            assert_eq!(saved(&[&resumed, &new]), saved(&[&unbroken, &old]));
        }
    }

    check(device, |model| Adam::new(model, 0.1));
    check(device, |model| Sgd::new(model, 0.1).with_momentum(model, 0.9));
}

#[test]
fn training_moves_from_tensors_to_an_arena_and_back() {
    let mut model = Model::new(&host(), 1);
    let mut adam = Adam::new(&model, 0.1);
    model.train(&mut adam, 3).unwrap();
    let there = saved(&[&model, &adam]);
    let (losses, back) = roomy(|arena| {
        let mut model = Model::blank(&arena.device());
        let mut adam = Adam::new(&model, 0.1);
        state::load(&mut [&mut model, &mut adam], &there).unwrap();
        assert_eq!(saved(&[&model, &adam]), there);
        (model.train(&mut adam, 3).unwrap(), saved(&[&model, &adam]))
    });
    let expected = model.train(&mut adam, 5).unwrap();
    state::load(&mut [&mut model, &mut adam], &back).unwrap();
    assert_close(&[losses, model.train(&mut adam, 2).unwrap()].concat(), &expected, "losses");
}

fn every_truncation_and_corruption_is_refused<B: Backend>(device: &Device<B>) {
    let layer = |seed| Linear::new(2, 1, &mut Init::on(device.clone(), seed));
    let (bytes, mut model) = (saved(&[&layer(1)]), layer(2));
    for at in 0..bytes.len() {
        refusal(&mut model, &bytes[..at]);
        // A torn write to flash leaves the rest erased.
        refusal(&mut model, &[&bytes[..at], &vec![0xff; bytes.len()]].concat());
        for flipped in 1..=u8::MAX {
            let mut damaged = bytes.clone();
            damaged[at] ^= flipped;
            let reason = refusal(&mut model, &damaged);
            assert!(reason.contains(if at < 4 { "not hold keepdim state" } else { "damaged" }));
        }
    }
    state::load(&mut [&mut model], &bytes).unwrap();
}

fn a_foreign_model_is_refused<B: Backend>(device: &Device<B>) {
    let init = &mut Init::on(device.clone(), 1);
    let (layer, mut model) = (Linear::new(2, 3, init), Linear::new(2, 3, init));
    let mut other_bias = layer.clone();
    other_bias.bias = Some(device.zeros([3], DType::I32));
    for (foreign, name) in [
        (saved(&[&Linear::new(3, 2, init)]), "weight"),
        (saved(&[&BatchNorm::new(3, init)]), "weight"),
        (saved(&[&(layer.clone(),)]), "weight"),
        (saved::<B>(&[]), "weight"),
        (saved(&[&other_bias]), "bias"),
        (saved(&[&layer.clone().without_bias()]), "bias"),
    ] {
        let expected = format!("`{name}` has no counterpart of the same dtype and shape");
        assert_eq!(refusal(&mut model, &foreign), expected);
    }
    assert!(refusal(&mut model, &saved(&[&layer, &layer])).contains("more arrays"));
}

fn a_later_version_is_refused<B: Backend>(device: &Device<B>) {
    let mut bytes = saved(&[&Model::new(device, 1)]);
    bytes[4] = 2;
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32(&bytes).to_le_bytes());
    assert!(refusal(&mut Model::new(device, 2), &bytes).contains("later version"));
}

fn a_short_buffer_is_refused_and_left_alone<B: Backend>(device: &Device<B>) {
    let model = Model::new(device, 1);
    let needed = state::bytes(&[&model]).unwrap();
    for available in 0..needed {
        let mut out = vec![0xaa; available];
        let error = state::save(&[&model], &mut out).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Buffer { needed, available });
        assert_eq!(out, vec![0xaa; available]);
    }
    let mut out = vec![0xaa; needed + 5];
    assert_eq!(state::save(&[&model], &mut out), Ok(needed));
    assert_eq!(out, [saved(&[&model]), vec![0xaa; 5]].concat());
}

#[test]
fn a_lazy_array_that_fails_leaves_the_old_state() {
    let (x, mut page) = (keepdim::Tensor::new([1, 2]), [7; 128]);
    assert!(state::save(&[&x, &(x.lazy() / (&x - 1))], &mut page).is_err());
    assert_eq!(page, [7; 128]);
}

#[test]
fn a_failed_array_is_not_saved() {
    let (parts, mut out) = ([Tensor::new(1.0), Tensor::new(1.0).reshape([2])], [0xaa; 256]);
    assert_eq!(state::save(&[&parts], &mut out), Err(parts[1].ty().unwrap_err()));
    assert_eq!(out, [0xaa; 256]);
}

fn the_format_is_as_documented<B: Backend>(device: &Device<B>) {
    assert_eq!(crc32(b"123456789"), 0xcbf4_3926);
    let mut expected = b"KDST\x01\0\0\0....".to_vec();
    let mut record = |part: u8, name: &str, dtype: &str, sizes: &[u32], elements: &[u8]| {
        expected.push(part);
        expected.extend(format!("{name}\0{dtype}\0").bytes());
        expected.push(sizes.len() as u8);
        expected.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        expected.resize(expected.len().next_multiple_of(8), 0);
        expected.extend(elements);
    };
    let weight = [1.0_f32, -2.0, 0.5];
    record(0, "0.weight", "f32", &[1, 3], weight.map(f32::to_le_bytes).as_flattened());
    record(0, "1", "bool", &[3], &[1, 0, 1]);
    record(1, "", "i64", &[], &(-2_i64).to_le_bytes());
    let len = expected.len() as u32 + 4;
    expected[8..12].copy_from_slice(&len.to_le_bytes());
    expected.extend(crc32(&expected).to_le_bytes());

    let mut layer = Linear::new(3, 1, &mut Init::blank(device.clone())).without_bias();
    layer.visit_mut(|_, array| *array = device.array([weight]));
    let first = (layer, device.array([true, false, true]));
    assert_eq!(saved(&[&first, &device.array(-2_i64)]), expected);
}
