//! What is not supported, what contradicts itself, and what asks for too much.

use crate::builder::{Field::*, *};
use crate::converted::path;
use keepdim::tflite::{self, ErrorKind, Model};

#[track_caller]
pub fn refused(result: tflite::Result<Model>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
}

/// What a model lacks, without the numbers of the operators.
fn lacks(result: tflite::Result<Model>) -> Vec<String> {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    error.problems().iter().map(|it| it.split(" (operator").next().unwrap().into()).collect()
}

#[test]
fn every_unsupported_operator_is_named() {
    let names = ["ATAN2", "SIGN", "TOPK_V2"];
    assert_eq!(
        lacks(Model::load(path("unsupported.tflite"))),
        names.map(|it| format!("the operator {it}"))
    );
}

#[test]
fn one_message_lists_operators_options_and_types() {
    let mut b = Builder::default();
    let (x, real, wide) = (b.int8(&[1, 2], 1.0, 0), b.float(&[1, 2]), b.tensor(8, &[1, 2]));
    let [a, c, d, e] = [0; 4].map(|_| b.int8(&[1, 2], 0.5, 0));
    let (weights, joined, sum) =
        (b.int8(&[2, 2], 1.0, 3), b.int8(&[1, 4], 1.0, 0), b.float(&[1, 2]));
    b.fill(weights, &[1_i8; 4]);
    b.operator(FULLY_CONNECTED, &[x, weights], a, vec![(0, Byte(4)), (1, Byte(1))]);
    b.operator(ADD, &[real, x], sum, vec![(0, Byte(5))]);
    b.operator(ADD, &[x, x], wide, vec![(2, Byte(1))]);
    b.operator(CUSTOM, &[x], c, vec![]);
    b.codes[3].push((1, Bytes(b"Mine\x1b".into())));
    b.operator((9999, 0), &[x], d, vec![]);
    b.operator(CONCATENATION, &[x, a], joined, vec![(0, Int(1)), (1, Byte(1))]);
    b.set(e, 6, Table(vec![]));
    b.operator(RELU, &[x], e, vec![]);
    assert_eq!(
        lacks(b.load(&[x, real], &[joined])),
        [
            "ADD with inputs of FLOAT32, INT8 and an output of FLOAT32",
            "ADD with option number 2, from a later schema",
            "ADD with the fused activation SIGN_BIT",
            "CONCATENATION with a fused activation",
            "FULLY_CONNECTED with shuffled weights",
            "FULLY_CONNECTED with the fused activation TANH",
            "FULLY_CONNECTED with weights whose zero point is not 0",
            "a sparse tensor",
            r#"the custom operator "Mine\u{1b}""#,
            "the operator with code 9999",
            "the type COMPLEX64",
        ]
    );
}

#[test]
fn sizes_from_a_refused_operator_are_not_a_second_fault() {
    let mut b = Builder::default();
    let (x, sizes, count, y) =
        (b.float(&[2, 3]), b.tensor(INT32, &[2]), b.tensor(INT32, &[1]), b.float(&[6]));
    b.operator(SHAPE, &[x], sizes, vec![]);
    b.operator(UNIQUE, &[sizes], count, vec![]);
    b.operator(RESHAPE, &[x, count], y, vec![]);
    assert_eq!(lacks(b.load(&[x], &[y])), ["the operator UNIQUE"]);

    b.operators.drain(..2);
    let expected = ["RESHAPE with sizes that are not constant"];
    assert_eq!(lacks(b.load(&[x, count], &[y])), expected);
}

#[test]
fn contradictions_are_errors() {
    let mut base = Builder::default();
    let (x, y) = (base.float(&[1, 4, 4, 2]), base.float(&[1, 4, 4, 2]));
    let (narrow, unwritten, short) =
        (base.float(&[1, 4, 3, 2]), base.float(&[1]), base.float(&[2]));
    base.fill(short, &[1.0_f32]);
    let window = |stride| vec![(1, Int(stride)), (2, Int(1)), (3, Int(2)), (4, Int(2))];
    for (kind, inputs, output, options, words) in [
        (RELU, &[x][..], narrow, vec![], "operator 0, RELU: its result is f32[1, 4, 4, 2], and"),
        (RELU, &[x], x, vec![], "gets a second value"),
        (RELU, &[x, x], y, vec![], "cannot take these 2 inputs"),
        (RELU, &[99], y, vec![], "refers to tensor 99"),
        (ADD, &[x, unwritten], y, vec![], "read before anything writes it"),
        (ADD, &[x, short], y, vec![], "is f32[2], and has 4 bytes"),
        ((ADD.0, MUL.1), &[x, x], y, vec![(0, Byte(1))], "those of another operator"),
        (MAX_POOL_2D, &[x], y, window(0), "its stride is 0"),
        (MAX_POOL_2D, &[x], y, window(2), "its result is f32[1, 4, 2, 2]"),
        (CONV_2D, &[x, -1, x], y, window(1)[..2].into(), "cannot take"),
    ] {
        let mut b = base.clone();
        b.operator(kind, inputs, output, options);
        refused(b.load(&[x], &[output]), ErrorKind::Malformed, words);
    }
}

#[test]
fn other_files_are_told_apart() {
    let whole = std::fs::read(path("dense_int8.tflite")).unwrap();
    for (bytes, words) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", "convert a Keras model"),
        (&whole[1..], "not a TensorFlow Lite model"),
        (&whole[..whole.len() / 2], "truncated"),
    ] {
        refused(Model::from_bytes(bytes), ErrorKind::Malformed, words);
    }
    let kind = ErrorKind::Io(std::io::ErrorKind::NotFound);
    refused(Model::load(path("absent.tflite")), kind, "absent.tflite: ");
}

#[test]
fn a_small_file_cannot_ask_for_much() {
    let padded = |is_constant: bool, size: i32| {
        let mut b = Builder::default();
        let (x, seed, y) = (b.float(&[1]), b.float(&[1]), b.float(&[size]));
        let (seed, pads) = (b.fill(seed, &[0.0_f32]), b.integers(&[0, size - 1]));
        b.operator(PAD, &[if is_constant { seed } else { x }, pads], y, vec![]);
        b.load(&[x], &[y])
    };
    assert!(padded(false, 1 << 24).is_ok());
    refused(padded(true, 1 << 24), ErrorKind::TooLarge, "unpacks to over");
    refused(padded(false, 1 << 28), ErrorKind::TooLarge, "bytes of activations");
    refused(padded(false, i32::MAX), ErrorKind::TooLarge, "bytes in a tensor");

    let mut b = Builder::default();
    let [x, y] = [0; 2].map(|_| b.float(&[1, 2000, 2000, 1]));
    b.operator(MAX_POOL_2D, &[x], y, (1..).zip([1, 1, 2000, 2000].map(Int)).collect());
    refused(b.load(&[x], &[y]), ErrorKind::TooLarge, "operations in a run");
    b.operators = vec![b.operators[0].clone(); 16_385];
    refused(b.load(&[x], &[y]), ErrorKind::TooLarge, "16385 operators");
}
