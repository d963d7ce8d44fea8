use keepdim::files::prelude::*;
use keepdim::files::{ErrorKind, Reader, Result};
use keepdim::prelude::*;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn values(x: &Tensor) -> Vec<f64> {
    x.cast(F64).to_vec().unwrap()
}

/// Each array's name, type and values, with floats in a form that tells all their bits but a NaN's.
pub fn contents(all: &StateDict) -> Vec<String> {
    let describe = |(name, x): (&str, &Tensor)| {
        let elements: Vec<_> = (0..).map_while(|k| x.nth(k).ok()).collect();
        format!("{name} {} {elements:?}", x.ty().unwrap())
    };
    all.iter().map(describe).collect()
}

pub fn read(name: &str, bytes: Vec<u8>) -> Result<StateDict> {
    Reader::from_bytes(name, bytes)?.read_all()
}

/// A `.npy` file of version 2.
pub fn npy(header: &str, elements: &[u8]) -> Vec<u8> {
    let len = (header.len() as u32).to_le_bytes();
    [&b"\x93NUMPY\x02\0"[..], &len, header.as_bytes(), elements].concat()
}

pub fn safetensors(header: &str, elements: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), elements].concat()
}

#[track_caller]
pub fn assert_refused(outcome: Result<impl Debug>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}
