//! Weights as hubs publish them: in shards, tied, and with batch norms of any age.

use crate::support::*;
use keepdim::Tied;
use keepdim::files::prelude::*;
use keepdim::files::{ErrorKind, Reader, Result};
use keepdim::prelude::*;
use std::fs;

#[test]
fn an_index_reads_as_one_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (trained, index) =
        (Linear::new(3, 2, &mut Init::new(1)), folder.path().join("model.safetensors.index.json"));
    let whole = StateDict::of(&trained)?;
    for (name, tensor) in whole.iter() {
        StateDict::from_iter([(name, tensor.clone())])
            .save(folder.path().join(format!("{name}.safetensors")))?;
    }
    whole.save(folder.path().join("both.safetensors"))?;
    let write = |weight: &str, bias: &str| {
        let map = format!(r#"{{"weight": "{weight}", "bias": "{bias}"}}"#);
        fs::write(
            &index,
            format!("\u{feff}{{\r\n\"metadata\": {{\"total_size\": 32}}, \"weight_map\": {map}}}"),
        )
    };
    write("weight.safetensors", "./bias.safetensors")?;
    let mut model = Linear::new(3, 2, &mut Init::new(2));
    model.load_weights(&index)?;
    assert_eq!(contents(&StateDict::of(&model)?), contents(&whole));
    assert_eq!(
        values(&Reader::open(&index)?.only(["weight"])?.read_sole()?),
        values(&trained.weight)
    );
    assert_refused(
        Reader::open(&index)?.with_limit(31).read_all(),
        ErrorKind::TooLarge,
        "limit is 31",
    );
    assert_refused(
        Reader::from_bytes("index.json", fs::read(&index)?),
        ErrorKind::Unsupported,
        "by its path",
    );

    for (weight, bias, kind, words) in [
        (
            "weight.safetensors",
            "gone.safetensors",
            ErrorKind::Io(std::io::ErrorKind::NotFound),
            "gone.safetensors",
        ),
        (
            "weight.safetensors",
            "weight.safetensors",
            ErrorKind::Mismatch,
            "no array is named `bias`",
        ),
        ("both.safetensors", "bias.safetensors", ErrorKind::Malformed, "the index does not say so"),
        (
            "../weight.safetensors",
            "bias.safetensors",
            ErrorKind::Malformed,
            "not a shard in the index's folder",
        ),
        (
            "/weight.safetensors",
            "bias.safetensors",
            ErrorKind::Malformed,
            "not a shard in the index's folder",
        ),
        ("model.safetensors.index.json", "bias.safetensors", ErrorKind::Malformed, "not a shard"),
    ] {
        write(weight, bias)?;
        assert_refused(StateDict::load(&index), kind, words);
    }
    fs::write(&index, r#"{"hidden_size": 384}"#)?;
    assert_refused(StateDict::load(&index), ErrorKind::Malformed, "no `weight_map`");
    Ok(())
}

#[test]
fn a_tied_weight_loads_under_any_of_its_names() -> Result<()> {
    let init = &mut Init::new(0);
    let pair = (Embedding::new(2, 1, init), Linear::new(1, 2, init).without_bias());
    let mut model = vec![Tied::new(pair, &[("1.weight", "0.weight")])?];
    assert_eq!(
        Vec::from_iter(StateDict::of(&model)?.iter().map(|(name, _)| name.to_owned())),
        ["0.0.weight"]
    );
    let file = |entries: &[(&str, f32)]| {
        StateDict::from_iter(entries.iter().map(|&(name, x)| (name, Tensor::new([[x], [0.0]]))))
    };
    for entries in [
        &[("0.0.weight", 1.0)][..],
        &[("0.1.weight", 2.0)],
        &[("0.0.weight", 3.0), ("0.1.weight", 3.0)],
    ] {
        file(entries).restore(&mut model)?;
        let (table, head) = model[0].model();
        assert_eq!([&table.weight, &head.weight].map(values), [[entries[0].1.into(), 0.0]; 2]);
    }
    let apart = file(&[("0.0.weight", 4.0), ("0.1.weight", 5.0)]);
    assert_refused(apart.restore(&mut model), ErrorKind::Mismatch, "the two differ");
    assert_refused(file(&[]).restore(&mut model), ErrorKind::Mismatch, "missing: `0.0.weight`");
    Ok(())
}

#[test]
fn a_batch_norms_counter_may_be_absent_or_have_an_axis() -> Result<()> {
    let mut model = [BatchNorm::new(2, &mut Init::new(0))];
    let mut file = StateDict::of(&model)?;
    file.insert("0.num_batches_tracked", Tensor::new([7_i64]));
    file.restore(&mut model)?;
    file.remove("0.num_batches_tracked");
    file.restore(&mut model)?;
    assert_eq!(
        (model[0].num_batches_tracked.shape()?.rank(), model[0].num_batches_tracked.item::<i64>()?),
        (0, 7)
    );
    file.insert("0.num_batches_tracked", Tensor::new([7_i64, 8]));
    assert_refused(file.restore(&mut model), ErrorKind::Mismatch, "wrong shape");
    Ok(())
}
