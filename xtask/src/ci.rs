//! `cargo xtask ci`.

use crate::shell::{cargo, run as check};
use crate::{conformance, python};
use anyhow::Result;

const LIBRARIES: &[&str] =
    &["keepdim-shape", "keepdim-kernels", "keepdim-autodiff", "keepdim", "keepdim-conformance"];

pub fn run() -> Result<()> {
    check(&mut cargo("fmt --all --check"))?;
    python::lint()?;
    check(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    for library in LIBRARIES {
        check(&mut cargo(&format!(
            "clippy --package {library} --no-default-features -- -D warnings"
        )))?;
    }
    check(cargo("doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;
    check(&mut cargo("test --workspace --all-features"))?;
    check(&mut cargo("test --package keepdim-kernels --test suite allocation"))?;
    check(&mut cargo("test --release --package keepdim --test suite"))?;
    for example in ["digits", "curve_fit"] {
        check(&mut cargo(&format!("run --release --example {example}")))?;
    }
    conformance::run(&conformance::Options::default())
}
