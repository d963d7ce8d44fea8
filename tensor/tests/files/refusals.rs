use crate::support::{assert_refused, npy, read, safetensors, sample};
use keepdim::files::ErrorKind::{Io, LfsPointer, Malformed, Mismatch, Pickle};
use keepdim::files::ErrorKind::{TooLarge, Truncated, Unsupported};
use keepdim::files::prelude::*;
use keepdim::files::{Reader, Result};
use keepdim::prelude::*;
use std::{fs, io};

#[test]
fn bad_files_are_named_with_their_cause() {
    for (name, kind, words) in [
        ("common/bad_lfs_pointer.safetensors", LfsPointer, "git lfs pull"),
        ("common/bad_objects.npy", Pickle, "pickled Python objects"),
        ("common/bad_truncated.npy", Truncated, "96 bytes, and only 93"),
        ("common/bad_truncated.safetensors", Truncated, "8 bytes, and only 7"),
        ("common/expected.json", Unsupported, "not in the .safetensors"),
        ("python/torch.pt", Pickle, "torch.save"),
        ("python/pickle.npy", Pickle, "pickle"),
        ("python/repeated.npz", Malformed, "same name"),
        ("python/two_arrays.npy", Malformed, "136 bytes follow"),
        ("python", Io(io::ErrorKind::InvalidInput), "not a file"),
        ("absent.npy", Io(io::ErrorKind::NotFound), "absent.npy"),
    ] {
        let error = StateDict::load(sample(name)).unwrap_err();
        assert_eq!(error.path(), Some(sample(name).as_path()));
        assert_refused(Err::<(), _>(error.clone()), kind, name);
        assert_refused(Err::<(), _>(error), kind, words);
    }
    assert_refused(read("x.safetensors", b"\n<!DOCTYPE html>".into()), Unsupported, "web page");
    assert_refused(Tensor::load(sample("common/compressed.npz")), Mismatch, "2 arrays, not one");
}

#[test]
fn every_cut_is_a_truncation() -> Result<()> {
    for name in ["plain.npy", "version2.npy", "compressed.npz", "weights.safetensors"] {
        let bytes = fs::read(sample("common").join(name))?;
        for len in 0..bytes.len() {
            assert_refused(read(name, bytes[..len].into()), Truncated, name);
        }
    }
    Ok(())
}

#[test]
fn arrays_that_no_tensor_holds_say_why() -> Result<()> {
    let mut reader = Reader::open(sample("python/mixed.npz"))?;
    for (name, kind, words) in [
        ("huge", Unsupported, "`huge`: element 1 is the u64 9223372036854775808"),
        ("complex", Unsupported, "real and imaginary"),
        ("text", Unsupported, "is text"),
        ("dates", Unsupported, "is a date"),
        ("records", Unsupported, "structured"),
        ("objects", Pickle, "pickled"),
        ("deep", Unsupported, "9 axes"),
        ("absent", Mismatch, "no array is named `absent`, among 8\n  good\n"),
    ] {
        assert_refused(reader.read(name), kind, words);
    }
    Ok(())
}

#[test]
fn npy_headers_are_checked() {
    let with =
        |shape: &str| format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
    for (header, kind, words) in [
        (with("(1000000000,)"), Truncated, "1000000000 bytes, and only 1 "),
        (with("(2147483648, 2147483648, 4)"), TooLarge, "more than any file"),
        (with("(0, 2147483648, 2147483648, 4)"), TooLarge, "more than any file"),
        (with("(-1,)"), Malformed, "`shape`"),
        (with("(1.0,)"), Malformed, "not a Python literal"),
        (with("(1,), 'shape': (2,)"), Malformed, "repeated"),
        (with("(1,)").replace("False", "0"), Malformed, "`fortran_order`"),
        (with(&"(".repeat(500_000)), Malformed, "not a Python literal"),
        (with("(1,)") + &" ".repeat(1 << 20), TooLarge, "the limit is 1048576"),
        ("{}".into(), Malformed, "`descr` is missing"),
    ] {
        assert_refused(read("x.npy", npy(&header, &[0])), kind, words);
    }
    assert_refused(read("x.npy", b"\x93NUMPY\x04\0\0\0".into()), Unsupported, "version 4.0");
}

#[test]
fn safetensors_headers_are_checked() {
    let array = |name: &str, dtype: &str, size: u32, first: u32, end: u32| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{size}],"data_offsets":[{first},{end}]}}"#)
    };
    let first = array("a", "U8", 1, 0, 1);
    for (second, kind, words) in [
        (array("a", "U8", 1, 1, 2), Malformed, "`a`: two arrays have this name"),
        (array("b", "U8", 2, 0, 2), Malformed, "invalid offset for tensor `b`"),
        (array("b", "U8", 0, 2, 2), Malformed, "invalid offset for tensor `b`"),
        (array("b", "U8", 0, 1, 1), Malformed, "1 bytes of the file are in no array"),
        (array("b", "F32", 1, 1, 2), Malformed, "f32[1] takes 4 bytes"),
        (array("b", "U8", 99_999_999, 1, 100_000_000), Truncated, "100000000 bytes, and only 2"),
        (array("b", "F8_E5M2", 1, 1, 2), Unsupported, "`b`: the dtype F8_E5M2"),
        (array("\\u001b[2J", "\\n", 1, 1, 2), Malformed, "`\\u{1b}[2J`: unknown variant `\\n`"),
        (r#""__metadata__":{"k":"a","k":"b"}"#.into(), Malformed, "`k` is repeated"),
        (r#""__metadata__":{},"__metadata__":{}"#.into(), Malformed, "duplicate field"),
    ] {
        let bytes = safetensors(&format!("{{{first},{second}}}"), &[0, 0]);
        assert_refused(read("x.safetensors", bytes), kind, words);
    }
    assert_refused(read("x.safetensors", vec![0xff; 9]), Truncated, "18446744073709551615 bytes");
}

#[test]
fn damage_to_an_archive_is_found() -> Result<()> {
    let bytes = fs::read(sample("python/little_endian.npz"))?;
    let find = |text: &[u8]| bytes.windows(text.len()).position(|found| found == text).unwrap();
    let (directory, end) = (find(b"PK\x01\x02"), find(b"PK\x05\x06"));
    for (at, new, kind, words) in [
        (directory - 1, &[0x55][..], Malformed, "`f8`: the archive is damaged"),
        (directory + 20, &[0, 0, 0, 1], Truncated, "claims more than it holds"),
        (directory + 24, &[0, 0, 0, 1], Truncated, "claims more than it holds"),
        (directory + 46, b"z", Malformed, "filename mismatch"),
        // The directory's count of members, which must not leave one out.
        (end + 8, &[11, 0, 11, 0], Malformed, "more members than it counts"),
    ] {
        let mut bytes = bytes.clone();
        bytes[at..at + new.len()].copy_from_slice(new);
        assert_refused(read("x.npz", bytes), kind, words);
    }
    Ok(())
}

#[test]
fn the_limit_bounds_what_one_call_unpacks() -> Result<()> {
    let open =
        |limit| Reader::open(sample("python/zeros.npz")).map(|reader| reader.with_limit(limit));
    assert_eq!(open(200_000)?.read_all()?.len(), 2);
    assert_refused(open(199_999)?.read_all(), TooLarge, "unpack to 200000");
    assert_eq!(open(100_000)?.read("a")?.shape()?.count(), 100_000);
    assert_refused(open(99_999)?.read("a"), TooLarge, "unpack to 100000");
    Ok(())
}
