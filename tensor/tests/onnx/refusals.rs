//! Files that must not load, and runs that must stop.

use crate::{data, field};
use keepdim::onnx::{Error, ErrorKind, Model};
use keepdim::prelude::*;
use std::fs;

#[track_caller]
fn assert_is(error: Error, kind: ErrorKind, text: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{:?}: {error}",
        error.kind()
    );
}

fn bad(name: &str) -> Result<Model, Error> {
    Model::load(data(&format!("bad/{name}.onnx")))
}

#[test]
fn one_message_lists_all_that_is_unsupported() {
    let expected = [
        "Cast with the type complex64",
        r#"Pad with the attribute "extra""#,
        r#"Pad with the mode "mirror""#,
        r#"Relu with the attribute "slope""#,
        r#"the operator "Frobnicate" (2 times)"#,
        r#"the operator "Secret" of the domain "own""#,
        "the type string",
    ];
    assert_eq!(bad("unsupported").unwrap_err().problems(), expected);
    assert_is(bad("future").unwrap_err(), ErrorKind::Unsupported, "opset 99");
}

#[test]
fn graphs_that_contradict_themselves_do_not_load() {
    assert_is(bad("cycle").unwrap_err(), ErrorKind::Malformed, "a cycle through");
    assert_is(
        bad("recursive").unwrap_err(),
        ErrorKind::TooLarge,
        "levels of subgraphs and functions",
    );
    assert_is(bad("wordy").unwrap_err(), ErrorKind::TooLarge, "64 times its size");
    assert_is(bad("hollow").unwrap_err(), ErrorKind::Malformed, "too few elements");
}

#[test]
fn other_files_are_named() {
    let whole = fs::read(data("classifier.onnx")).unwrap();
    // A graph in an attribute of a node of a graph, and so on.
    let nested =
        field(7, &(0..500).fold(Vec::new(), |graph, _| field(1, &field(5, &field(6, &graph)))));
    for (bytes, text) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04archive/data.pkl", "torch.onnx.export"),
        (b"\x80\x02\x8a\x0a", "torch.onnx.export"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
        (&whole[..whole.len() / 2], "cut short"),
        (&nested, "nested too deeply"),
    ] {
        assert_is(Model::from_bytes(bytes).unwrap_err(), ErrorKind::Malformed, text);
    }
    let crowded = field(7, &field(11, &[]).repeat(3 << 20));
    assert_is(Model::from_bytes(&crowded).unwrap_err(), ErrorKind::TooLarge, "fields");
}

#[test]
fn a_run_stops_at_its_limits() {
    let x = Tensor::ones([4], F32);
    let error = |model: Model| model.forward_named([("x", &x)]).unwrap_err();
    assert_is(
        error(bad("huge").unwrap()),
        ErrorKind::TooLarge,
        r#"Expand "a": a tensor would be larger"#,
    );
    assert_is(
        error(bad("outer").unwrap()),
        ErrorKind::TooLarge,
        r#"Mul "y": a tensor would be larger"#,
    );
    assert_is(error(bad("product").unwrap()), ErrorKind::TooLarge, "more work than the limit");
    assert!(
        bad("long_trace")
            .unwrap()
            .export()
            .unwrap_err()
            .to_string()
            .contains("more work than the limit")
    );
    let endless = bad("endless").unwrap();
    assert!(endless.export().unwrap_err().to_string().contains("may never end"));
    assert_is(error(endless), ErrorKind::TooLarge, "may never end");

    // Its largest tensor is the first convolution's, of 6 × 8 × 8 floats.
    let limited = |bytes| {
        Model::load(data("classifier.onnx"))
            .unwrap()
            .with_limit(bytes)
            .forward(&Tensor::ones([1, 1, 8, 8], F32))
    };
    assert!(limited(1535).check().is_err() && limited(1 << 20).check().is_ok());
    // The limit ends with the run.
    assert!((Tensor::ones([1 << 20], F32) + 1).check().is_ok());
}

#[test]
fn a_shape_that_depends_on_elements_runs_only_eagerly() {
    let (model, x) = (bad("nonzero").unwrap(), Tensor::new([0.0_f32, 2.0, 0.0, 1.0]));
    assert_eq!(model.forward(&x).to_vec::<i64>().unwrap(), [1, 3]);
    assert!(
        jit(|x| model.forward(x))
            .call(&x)
            .check()
            .unwrap_err()
            .to_string()
            .contains("runs only eagerly")
    );
    assert!(model.export().unwrap_err().to_string().contains(r#"NonZero "y""#));
}

#[test]
fn a_side_file_must_be_whole_and_in_the_models_folder() {
    const NAME: &[u8] = b"transformer.onnx.data";
    let (root, bytes) = (tempfile::tempdir().unwrap(), fs::read(data("transformer.onnx")).unwrap());
    let (folder, weights) =
        (root.path().join("model"), fs::read(data("transformer.onnx.data")).unwrap());
    fs::create_dir(&folder).unwrap();
    let load = |location: &[u8; NAME.len()]| {
        let mut bytes = bytes.clone();
        while let Some(at) = bytes.windows(NAME.len()).position(|window| window == NAME) {
            bytes[at..][..NAME.len()].copy_from_slice(location);
        }
        fs::write(folder.join("m.onnx"), bytes).unwrap();
        Model::load(folder.join("m.onnx"))
    };
    fs::write(root.path().join("weights_of_it.data"), &weights).unwrap();
    assert_is(
        load(b"../weights_of_it.data").unwrap_err(),
        ErrorKind::Malformed,
        "outside the model's folder",
    );
    assert_is(
        load(b"/a/weights_of_it.data").unwrap_err(),
        ErrorKind::Malformed,
        "outside the model's folder",
    );
    let (inside, path) = (b"././weights_of_it.bin", folder.join("weights_of_it.bin"));
    assert_is(
        load(inside).unwrap_err(),
        ErrorKind::Io(std::io::ErrorKind::NotFound),
        "weights_of_it.bin",
    );
    fs::write(&path, &weights[..weights.len() - 1]).unwrap();
    assert_is(load(inside).unwrap_err(), ErrorKind::Malformed, "cut short");
    fs::write(&path, &weights).unwrap();
    assert!(load(inside).is_ok());
    assert_is(Model::from_bytes(&bytes).unwrap_err(), ErrorKind::Malformed, "from its path");
    #[cfg(unix)]
    {
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("../weights_of_it.data", &path).unwrap();
        assert_is(load(inside).unwrap_err(), ErrorKind::Malformed, "outside the model's folder");
    }
}
