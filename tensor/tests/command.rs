//! The `keepdim` command, as a shell sees it.

use keepdim::files::Result;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::quantize::{Layers, Precision, Quantizer};
use std::path::Path;
use std::process::Command;

fn keepdim(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keepdim"));
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    command.current_dir(data).args(arguments.split(' '));
    command
}

/// The status, the standard output and the standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn inspect_lists_arrays_and_metadata() {
    let expected = "\
name       dtype  shape   range
steps      i64    []      7 to 7
fc.weight  bf16   [3, 4]  -2.0 to 0.75
fc.bias    f16    [4]     -2.0 to -1.25

metadata  value
format    pt
";
    assert_eq!(
        run(&mut keepdim("inspect common/weights.safetensors")),
        (0, expected.into(), "".into())
    );
    for (arguments, ending) in [
        ("inspect common/empty.npy", "[2, 0]  empty\n"),
        ("inspect common/mask.npy", "false to true\n"),
        ("inspect python/big_endian.npz --only f2", "-65504.0 to inf, and 1 NaN\n"),
        ("inspect python/big_endian.npz --only u8", "0 to 9223372036854775807\n"),
    ] {
        let (_, listing, _) = run(&mut keepdim(arguments));
        assert!(listing.ends_with(ending), "{listing}");
    }
}

#[test]
fn errors_go_to_standard_error() {
    for (arguments, code, words) in [
        ("inspect common/bad_objects.npy", 1, "bad_objects.npy: the elements are pickled"),
        ("convert common/plain.npy plain.txt", 1, "plain.txt: the name must end in"),
        ("convert python/zeros.npz no/x.npz --limit 100", 1, "the limit is 100"),
        ("convert common/plain.npy", 2, "<OUTPUT>"),
        ("inspect models/unsupported.tflite", 1, "\n  the operator SIGN (operator "),
        ("compile models/squeezed_f32.tflite -o no/x.rs", 1, "axis 1 open"),
        ("inspect models/squeezed_f32.tflite --shape 1,9,1,6", 1, "cannot be [1, 9, 1, 6]"),
        ("compile models/dense_f32.tflite -o no/x.rs --max-ram 9", 1, "the least arena is "),
        ("inspect models/dense_f32.tflite --max-ram 9", 1, "no plan fits in 9 bytes"),
        ("inspect models/dense_f32.tflite --max-ram 9k", 2, "--max-ram"),
        ("inspect common/plain.npy --max-ram 9", 1, "are for a model"),
        ("compile models/dense_f32.tflite -o no/x.tflite", 1, "the name must end in .rs"),
        ("run models/dense_int8.tflite -i models/dense_f32.in.npy -o no/x.npy", 1, "add --real"),
        ("run models/dense_f32.tflite -i models/pools_f32.in.npy -o no/x.npy", 1, "f32[1, 6, 13]"),
        ("run models/pools_f32.tflite -i models/pools_f32.in.npy -o no/x.npy", 1, "5 of --output"),
        ("run models/arithmetic_f32.tflite -i common/plain.npy -o no/x.npz", 1, "3 of --input"),
        ("run models/arithmetic_f32.tflite -i onnx/qdq.npz -o no/x.npz", 1, "or `input0`; it has"),
    ] {
        let (status, listing, errors) = run(&mut keepdim(arguments));
        assert_eq!((status, listing.as_str()), (code, ""));
        assert!(errors.starts_with("error: ") && errors.contains(words), "{errors}");
    }
    let (status, listing, errors) = run(&mut keepdim("inspect python/mixed.npz"));
    assert_eq!((status, listing.lines().count(), errors.lines().count()), (1, 9, 7));
}

#[test]
fn convert_tells_what_it_changed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = keepdim("convert common/weights.safetensors --only fc.weight");
    let (status, _, notes) = run(command.arg(folder.path().join("x.npy")));
    assert_eq!((status, notes.matches("note: ").count()), (0, 3));
    assert_eq!(Tensor::load(folder.path().join("x.npy"))?.shape()?.sizes(), [3, 4]);
    Ok(())
}

#[test]
fn control_characters_are_escaped() -> Result<()> {
    let (folder, name) = (tempfile::tempdir()?, "\x1b[2J\r\n\u{9b}\u{202e}é");
    let [path, npy] = ["x.safetensors", "x.npy"].map(|name| folder.path().join(name));
    let mut all = StateDict::from_iter([(name, Tensor::new(1))]);
    all.metadata_mut().insert(name.into(), name.into());
    all.save(&path)?;
    for (command, count) in [
        (keepdim("inspect").arg(&path), 3),
        (keepdim("inspect --only absent").arg(&path), 1),
        (keepdim("convert").arg(&path).arg(&npy), 2),
        (keepdim("inspect").arg(name), 1),
    ] {
        let (_, listing, errors) = run(command);
        let text = listing + &errors;
        assert_eq!(text.matches(r"\u{1b}[2J\r\n\u{9b}\u{202e}é").count(), count, "{text:?}");
    }
    Ok(())
}

#[test]
fn closed_pipes_cause_no_panic() -> Result<()> {
    for (arguments, code) in [("inspect common/plain.npy", 0), ("inspect python/mixed.npz", 1)] {
        let (_, closed) = std::io::pipe()?;
        let status = keepdim(arguments).stdout(closed.try_clone()?).stderr(closed).status()?;
        assert_eq!(status.code(), Some(code));
    }
    Ok(())
}

#[test]
fn inspect_lists_a_models_layers() {
    let (status, listing, _) = run(&mut keepdim("inspect models/dense_int8.tflite"));
    let words = listing.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(status, 0);
    for part in [
        "output output i8[1, 5] 0.00390625 -128 StatefulPartitionedCall_1:0",
        "0 FULLY_CONNECTED [1, 6, 13] [9, 13] [9] i8[1, 6, 9]",
        "702 153 RELU",
        "MACs 1290 weights 700 bytes",
    ] {
        assert!(words.contains(part), "{listing}");
    }
    let (_, residual, _) = run(&mut keepdim("inspect models/residual_int8.tflite"));
    assert!(
        residual.contains("Micro would differ at operator 1, RELU6") && !listing.contains("note")
    );
    assert!(
        run(&mut keepdim("inspect models/convolutions_f16.tflite")).1.contains("runs in floats")
    );
}

#[test]
fn run_gives_tflite_micros_results() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [a, b, real] = ["a.npy", "b.npy", "real.npy"].map(|name| folder.path().join(name));
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/models");
    let inputs = [0, 1, 2].map(|k| format!("-i models/arithmetic_int8.in{k}.npy")).join(" ");
    let mut command = keepdim(&format!("run models/arithmetic_int8.tflite {inputs}"));
    assert_eq!(run(command.arg("--output").arg(&a).arg("--output").arg(&b)).0, 0);
    for (path, name) in [(&a, "arithmetic_int8.out0.npy"), (&b, "arithmetic_int8.out1.npy")] {
        assert_eq!(
            Tensor::load(path)?.to_vec::<i8>()?,
            Tensor::load(data.join(name))?.to_vec::<i8>()?
        );
    }

    let all = folder.path().join("all.npz");
    let load = |k| Tensor::load(data.join(format!("arithmetic_int8.in{k}.npy"))).unwrap();
    StateDict::from_iter([2, 0, 1].map(|k| (format!("input{k}"), load(k)))).save(&all)?;
    let mut command = keepdim("run models/arithmetic_int8.tflite -i");
    assert_eq!(run(command.arg(&all).arg("-o").arg(&all)), (0, "".into(), "".into()));
    let model = keepdim::tflite::Model::load(data.join("arithmetic_int8.tflite")).unwrap();
    let by_name = StateDict::load(&all)?;
    for (port, path) in model.outputs().iter().zip([&a, &b]) {
        let found = by_name.get(port.name()).unwrap();
        assert_eq!(found.to_vec::<i8>()?, Tensor::load(path)?.to_vec::<i8>()?);
    }

    let model = keepdim::tflite::Model::load(data.join("dense_int8.tflite")).unwrap();
    let meaning = model.inputs()[0].quantization().unwrap();
    let steps = Tensor::load(data.join("dense_int8.in.npy"))?.cast(F64);
    ((steps - i32::from(meaning.zero_point())) * meaning.scale()).save(&real)?;
    let mut command = keepdim("run models/dense_int8.tflite --real");
    assert_eq!(run(command.arg("--input").arg(&real).arg("--output").arg(&a)).0, 0);
    let shares = (Tensor::load(data.join("dense_int8.out.npy"))?.cast(F32) + 128) / 256;
    assert_eq!(Tensor::load(&a)?.to_vec::<f32>()?, shares.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn compile_writes_a_module() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.rs");
    assert_eq!(run(keepdim("compile models/dense_int8.tflite --output").arg(&path)).0, 0);
    assert!(std::fs::read_to_string(path)?.contains("pub fn dequantize_output(&self) -> [f32; 5]"));
    Ok(())
}

#[test]
fn run_carries_state_unless_it_is_reset() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [input, output] = ["in.npy", "out.npy"].map(|name| folder.path().join(name));
    let vectors = StateDict::load(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/operators/wake_word.npz"),
    )?;
    let [frames, scores] = ["input0", "output0"].map(|name| vectors.get(name).unwrap());
    let results = |flag: &str, frames: &Tensor| -> Result<Vec<u8>> {
        frames.save(&input)?;
        let mut command = keepdim(&format!("run operators/wake_word.tflite{flag}"));
        assert_eq!(run(command.arg("-i").arg(&input).arg("-o").arg(&output)).0, 0);
        Ok(Tensor::load(&output)?.to_vec::<u8>()?)
    };
    let scores = scores.to_vec::<u8>()?;
    assert_eq!(results("", frames)?, scores);
    assert_eq!(results(" --reset", &frames.flip(0))?.last(), scores.first());
    Ok(())
}

#[test]
fn run_takes_a_device() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"));
    let [input, output] = ["in.npy", "out.npy"].map(|name| folder.path().join(name));
    let arrays = StateDict::load(format!("{data}/onnx/classifier.npz"))?;
    let mut runs =
        vec![("onnx/classifier.onnx".into(), ["x", "y"].map(|it| arrays.get(it).unwrap().clone()))];
    for name in ["convolutions_f32", "dense_int8"] {
        let load = |side| Tensor::load(format!("{data}/models/{name}.{side}.npy"));
        runs.push((format!("models/{name}.tflite"), [load("in")?, load("out")?]));
    }
    for (model, [x, y]) in runs {
        x.save(&input)?;
        let mut command = keepdim(&format!("run {model} --device gpu"));
        let (status, _, message) = run(command.arg("-i").arg(&input).arg("-o").arg(&output));
        if cfg!(feature = "gpu") {
            assert_eq!(status, 0, "{message}");
            assert!(
                Tensor::load(&output)?
                    .cast(F32)
                    .allclose(&y.cast(F32), 0.0, 1e-5)
                    .item::<bool>()?,
                "{model}"
            );
            // With no back end allowed, there is no adapter.
            let (status, _, message) = run(command.env("WGPU_BACKEND", "noop"));
            assert!(status == 1 && message.contains("no GPU was found"), "{message}");
        } else {
            assert!(status == 1 && message.contains("--features cli,gpu"), "{message}");
        }
    }
    Ok(())
}

#[test]
fn an_onnx_model_runs_on_arrays_by_name_or_on_samples() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let at = |name: &str| folder.path().join(name);
    let arrays =
        StateDict::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/onnx/transformer.npz"))?;
    let [x, y] = ["x", "y"].map(|name| arrays.get(name).unwrap());
    StateDict::from_iter([("x", x.clone())]).save(at("in.npz"))?;
    x.save(at("in.npy"))?;
    let call = |model: &str, input: &str, output: &str| {
        run(keepdim(&format!("run onnx/{model}.onnx --input"))
            .arg(at(input))
            .arg("--output")
            .arg(at(output)))
    };
    for (input, output) in [("in.npz", "out.npz"), ("in.npy", "out.npy")] {
        assert_eq!(call("transformer", input, output), (0, "".into(), "".into()));
        assert!(Tensor::load(at(output))?.allclose(y, 0.0, 1e-5).item::<bool>()?);
    }
    assert!(StateDict::load(at("out.npz"))?.get("y").is_some());

    let (status, _, message) = call("bad/unsupported", "in.npz", "none.npz");
    assert!(status == 1 && message.lines().count() == 8 && !at("none.npz").exists(), "{message}");
    std::fs::write(at("model.pt"), b"PK\x03\x04")?;
    assert!(run(keepdim("inspect").arg(at("model.pt"))).2.contains("torch.onnx.export"));
    Ok(())
}

#[test]
fn an_onnx_model_compiles_once_its_sizes_are_fixed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let compile = |flags: &str| {
        run(keepdim(&format!("compile onnx/transformer.onnx {flags}--output"))
            .arg(folder.path().join("m.rs")))
    };
    let (status, _, message) = compile("");
    assert!(
        status == 1 && message.contains("f32[batch, length, 8]") && message.contains("--shape"),
        "{message}"
    );
    assert_eq!(compile("--shape 1,4,8 ").0, 0);
    assert!(
        std::fs::read_to_string(folder.path().join("m.rs"))?.contains("pub output: &'a [f32; 32]")
    );

    assert!(run(&mut keepdim("inspect onnx/transformer.onnx")).1.contains("--shape"));
    let (_, listing, _) = run(&mut keepdim("inspect onnx/classifier.onnx"));
    // Two convolutions and the head.
    let macs = format!("MACs     {}\n", 6 * 64 * 9 + 8 * 4 * 54 + 4 * 32);
    assert!(
        ["head.weight", "f32[1, 6, 8, 8]", &macs, "RAM"].iter().all(|it| listing.contains(it)),
        "{listing}"
    );
    Ok(())
}

#[test]
fn quantize_reports_and_run_takes_the_same_road() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [model, direct, through] = ["m.tflite", "a.npy", "b.npy"].map(|it| folder.path().join(it));
    let source = "quantize/model.onnx --calibration quantize/samples.npy --precision 2=int16";
    let mut quantize =
        keepdim(&format!("quantize {source} --float-ends --labels quantize/labels.npy -o"));
    let (status, report, _) = run(quantize.arg(&model));
    assert_eq!(
        (status, report.matches(" int16 ").count(), report.matches(" dB").count()),
        (0, 1, 7)
    );
    // The labelled samples are the calibration samples, so two measurements of the noise must agree.
    let after = |words| report.split_once(words).and_then(|it| it.1.split(' ').next());
    assert_eq!(after("\nSNR      ").unwrap(), after("where the SNR is ").unwrap(), "{report}");
    assert!(report.contains("accuracy 99.0% before, and 9"), "{report}");

    assert_eq!(run(keepdim(&format!("run {source} -i quantize/samples.npy -o")).arg(&direct)).0, 0);
    assert_eq!(run(keepdim("run -i quantize/samples.npy -o").arg(&through).arg(&model)).0, 0);
    assert_eq!(std::fs::read(direct)?, std::fs::read(through)?);
    let (_, compiled, _) =
        run(keepdim(&format!("compile {source} -o")).arg(folder.path().join("m.rs")));
    assert!(compiled.lines().take(8).eq(report.lines().take(8)), "{compiled}");
    Ok(())
}

#[test]
fn quantize_takes_data_as_it_is_usually_saved() -> Result<()> {
    let (folder, data) =
        (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/quantize"));
    let [x, labels] =
        ["samples.npy", "labels.npy"].map(|name| Tensor::load(data.join(name)).unwrap());
    let [path, model] = ["data.npz", "m.tflite"].map(|name| folder.path().join(name));
    let quantize = |arrays: &[(&str, Tensor)]| {
        StateDict::from_iter(arrays.iter().cloned()).save(&path).unwrap();
        let mut command = keepdim("quantize quantize/model.onnx --calibration");
        run(command.arg(&path).arg("--labels").arg(&path).arg("-o").arg(&model))
    };
    let one_hot = labels.unsqueeze(1).eq(Tensor::new([0_i64, 1, 2, 3])).cast(F32);
    for arrays in [
        [("input", x.cast(F64)), ("labels", one_hot)],
        [("calibration", x.unsqueeze(-1)), ("labels", labels.cast(F64))],
    ] {
        let (_, report, errors) = quantize(&arrays);
        assert!(report.contains("accuracy 99.0% before"), "{report}{errors}");
    }
    let (status, _, notes) = quantize(&[("input", x.index(0)), ("labels", labels.slice(..1, 0))]);
    assert!(status == 0 && notes.contains("had 1 of the 100"), "{notes}");
    let (_, _, errors) = quantize(&[("x", x.clone()), ("labels", labels)]);
    assert!(errors.contains("`input` or `calibration` or `input0`; it has `"), "{errors}");

    StateDict::from_iter([("unread", x.flip(0)), ("input", x)]).save(&path)?;
    let mut command = keepdim("run quantize/model.onnx --calibration quantize/samples.npy -i");
    assert_eq!(run(command.arg(&path).arg("-o").arg(&path)).0, 0);
    assert_eq!(StateDict::load(&path)?.get("output").unwrap().shape()?.sizes(), [100, 4]);
    Ok(())
}

#[test]
fn a_single_score_is_for_class_1() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [source, samples, labels, model] =
        ["f.tflite", "x.npy", "y.npy", "m.tflite"].map(|name| folder.path().join(name));
    let x = Tensor::new([[-2.0_f32, 0.0], [0.25, 0.0], [1.0, 1.0], [0.0, -0.25]]);
    x.save(&samples)?;
    Tensor::new([0.0_f32, 1.0, 1.0, 1.0]).save(&labels)?;
    let scores: [fn(&Tensor) -> Tensor; 2] = [|x| x.sum(1), |x| x.sum(1).sigmoid()];
    for score in scores {
        let quantizer = Quantizer::new(|x| Ok(score(x)), &x.slice(..1, 0)).unwrap();
        let floats = quantizer.with_precision(Layers::All, Precision::Float);
        floats.calibrate(std::slice::from_ref(&x)).unwrap().save(&source).unwrap();
        let mut command = keepdim("quantize --calibration");
        command.arg(&samples).arg(&source).arg("--labels").arg(&labels);
        let (_, report, errors) = run(command.arg("-o").arg(&model));
        assert!(report.contains("75.0% before, and 75.0% after"), "{report}{errors}");
    }
    Ok(())
}

#[test]
fn a_failed_quantize_leaves_its_output_whole() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("m.tflite");
    std::fs::write(&path, "earlier")?;
    for (arguments, words) in [
        ("", "give them with --calibration"),
        (" --calibration common/empty.npy", "are empty"),
        (" --calibration models/dense_f32.in.npy", "f32[1, 3, 32]"),
        (" --calibration quantize/samples.npy --labels common/plain.npy", "labels of"),
        (" --calibration quantize/samples.npy --precision 9=float", "no layer 9"),
    ] {
        let (status, report, errors) =
            run(keepdim(&format!("quantize quantize/model.onnx{arguments} -o")).arg(&path));
        assert_eq!((status, report.as_str()), (1, ""));
        assert!(errors.contains(words), "{errors}");
        assert_eq!(std::fs::read(&path)?, b"earlier");
    }
    Ok(())
}

#[test]
fn compile_refuses_what_cannot_fit_before_it_writes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (arguments, code, words) in [
        ("--weights dense.tflite", 1, "must end in .weights or .bin"),
        ("--weights-section a\"b", 1, "the name of a section"),
        ("--weights-section .a --arena-section .a", 1, "two sections"),
        ("--c", 2, "--target"),
        ("--c --target cortex-m4", 1, "Rust has no target \"cortex-m4\""),
        ("--c --target thumbv7em-none-eabihf --cpu m4", 1, "no CPU \"m4\""),
        ("--c --target thumbv7em-none-eabihf --name ../x", 1, "not a path"),
    ] {
        let mut compile = keepdim(&format!("compile models/dense_int8.tflite {arguments} -o"));
        let (status, _, errors) = run(compile.arg(folder.path().join("m.rs")));
        assert!(status == code && errors.contains(words), "{errors}");
        assert_eq!(folder.path().read_dir()?.count(), 0);
    }
    Ok(())
}

#[test]
fn names_stay_text_in_a_header() {
    #[derive(Clone, Parameters)]
    struct Awkward {
        #[parameters(rename = "*/ \"??/\\\né1")]
        x: Tensor,
    }
    let (x, options) = (Awkward { x: Tensor::new(1.0_f32) }, keepdim::export::Options::new());
    let export = options.with_shared_arena().export(|it| Ok(-&it.x), &x).unwrap();
    for (name, prefix) in [("_Int--main */", "int_main"), ("7", "model_7"), ("名前", "model")] {
        let header = keepdim::firmware::c::Library::new(&export, name).header("target");
        let name = r#"_INPUT_0_NAME "*/ \042\077\077/\134\012\303\2511""#;
        assert!(header.is_ascii() && header.contains(name), "{header}");
        assert!(
            header.contains(&format!("\nint {prefix}_run(")) && header.contains("_SHAPE {1}\n")
        );
    }
}

#[test]
fn measure_says_what_is_wrong_before_it_loads_the_model() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (no_programs, sysroot) = (folder.path().display().to_string(), "CARGO_ENCODED_RUSTFLAGS");
    let no_targets = format!("--sysroot={no_programs}");
    for (flags, variable, words) in [
        ("", Some(("PATH", &no_programs)), "could not start qemu-system-arm: install QEMU"),
        (
            " --target riscv32imac-unknown-none-elf",
            Some(("PATH", &no_programs)),
            "`apt install qemu-system-misc`",
        ),
        ("", Some((sysroot, &no_targets)), "run `rustup target add thumbv7em-none-eabihf`"),
        (" --target thumbv9", None, "no board has the target \"thumbv9\"; they are thumbv6m"),
        (" --cpu cortex-m7", None, "--cpu \"cortex-m7\" needs a --target"),
        (" --cpu z80 --target thumbv6m-none-eabi", None, "rustc has no CPU \"z80\""),
        (" --cpu cortex-m55 --target thumbv6m-none-eabi", None, "is thumbv8m.main-none-eabihf"),
    ] {
        let mut command = keepdim(&format!("measure absent.tflite --input absent.npy{flags}"));
        let (status, figures, errors) = run(command.envs(variable));
        assert_eq!((status, figures.as_str()), (1, ""));
        assert!(errors.starts_with("error: ") && errors.contains(words), "{errors}");
    }
    Ok(())
}
