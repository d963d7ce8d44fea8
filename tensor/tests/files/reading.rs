use crate::support::{contents, npy, read, safetensors, sample, values};
use keepdim::files::prelude::*;
use keepdim::files::{Reader, Result};
use keepdim::prelude::*;
use serde_json::{Value, json};
use std::fs;

#[test]
fn samples_hold_their_expected_values() -> Result<()> {
    let expected: Value =
        serde_json::from_slice(&fs::read(sample("common/expected.json"))?).unwrap();
    let describe = |x: &Tensor| json!({"shape": x.shape().unwrap().sizes(), "data": values(x)});
    assert_eq!(expected.as_object().unwrap().len(), 12);
    for (name, expected) in expected.as_object().unwrap() {
        let path = sample("common").join(name);
        let found = if expected.is_array() {
            json!([describe(&Tensor::load(path)?)])
        } else {
            StateDict::load(path)?.iter().map(|(name, x)| (name, describe(x))).collect()
        };
        assert_eq!(&found, expected, "{name}");
    }
    Ok(())
}

#[test]
fn the_ends_of_every_dtype_widen_exactly() -> Result<()> {
    let expected = StateDict::from_iter([
        ("b1", Tensor::new([false, true])),
        ("u1", Tensor::new([0, 1, u8::MAX])),
        ("i1", Tensor::new([i8::MIN, 1, i8::MAX])),
        ("u2", Tensor::new([0, 1, 65_535])),
        ("i2", Tensor::new([-32_768, 1, 32_767])),
        ("u4", Tensor::new([0, 1, 4_294_967_295_i64])),
        ("i4", Tensor::new([i32::MIN, 1, i32::MAX])),
        ("u8", Tensor::new([0, 1, i64::MAX])),
        ("i8", Tensor::new([i64::MIN, 1, i64::MAX])),
        ("f2", Tensor::new([-65_504.0, -0.0, 1.0 / 16_777_216.0, f32::INFINITY, f32::NAN])),
        ("f4", Tensor::new([f32::MIN, -0.0, f32::from_bits(1), f32::INFINITY, f32::NAN])),
        ("f8", Tensor::new([f64::MIN, -0.0, f64::from_bits(1), f64::INFINITY, f64::NAN])),
    ]);
    for name in ["little_endian.npz", "big_endian.npz", "dtypes.safetensors"] {
        let found = StateDict::load(sample("python").join(name))?;
        assert_eq!(contents(&found), contents(&expected), "{name}");
    }
    Ok(())
}

#[test]
fn a_big_endian_fortran_cube_of_version_3_loads() -> Result<()> {
    let cube = Tensor::load(sample("python/version3.NPY"))?;
    assert_eq!(cube.to_vec::<i32>()?, Vec::from_iter(0..27));
    Ok(())
}

#[test]
fn headers_load_as_other_writers_spell_them() -> Result<()> {
    let padded = "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 2), }";
    for header in [
        r#"{"shape":(1,2),"fortran_order":False,"descr":"<u1"}"#,
        "{u'descr': u'=u1', u'fortran_order': True, u'shape': (1L, 2L)}\n",
        " {\t'descr' : 'u1' ,\r\n 'fortran_order' : False , 'shape' : [ 1 , 2 , ] , }\r\n",
        &format!("{padded}{}\n", " ".repeat(70_000)),
    ] {
        let expected = StateDict::from_iter([("x", Tensor::new([[7_u8, 9]]))]);
        assert_eq!(
            contents(&read("x.npy", npy(header, &[7, 9]))?),
            contents(&expected),
            "{header}"
        );
    }
    Ok(())
}

#[test]
fn any_byte_but_zero_is_true() -> Result<()> {
    let header = "{'descr': '|b1', 'fortran_order': False, 'shape': (3,)}";
    let all = read("x.npy", npy(header, &[0, 2, 255]))?;
    assert_eq!(values(all.get("x").unwrap()), [0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn the_content_tells_the_format() -> Result<()> {
    for (name, count) in [("plain.npy", 1), ("compressed.npz", 2), ("weights.safetensors", 3)] {
        let bytes = fs::read(sample("common").join(name))?;
        for alias in ["x", "x.bin", "x.npy", "x.npz", "x.safetensors"] {
            assert_eq!(read(alias, bytes.clone())?.len(), count);
        }
    }
    // These lengths start as a pickle and a gzip file do.
    for len in [0x280, 0x8_8b1f] {
        let bytes = safetensors(&format!("{{}}{}", " ".repeat(len - 2)), &[]);
        assert!(read("x", bytes)?.is_empty());
    }
    Ok(())
}

#[test]
fn an_unreadable_array_does_not_stop_the_others() -> Result<()> {
    let mut reader = Reader::open(sample("python/mixed.npz"))?;
    let entry = &reader.entries()[5];
    assert_eq!(
        (entry.name(), entry.stored_as(), entry.shape()),
        ("records", "structured", &[2][..])
    );
    assert_eq!(values(&reader.read("good")?), [1.5]);
    assert!(reader.read_all().is_err());
    assert_eq!(reader.only(["good", "good"])?.read_all()?.len(), 1);
    Ok(())
}

#[test]
fn another_programs_zip_comment_is_kept() -> Result<()> {
    let mut bytes = fs::read(sample("common/compressed.npz"))?;
    bytes.truncate(bytes.len() - 2);
    bytes.extend(b"\x02\0hi");
    assert_eq!(read("x.npz", bytes)?.metadata()["comment"], "hi");
    Ok(())
}
