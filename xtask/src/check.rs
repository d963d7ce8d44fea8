//! `cargo xtask check`: the part of CI that an edit in `tensor` is most likely to break.

use crate::shell::{self, cargo};
use crate::{conformance, layers};
use anyhow::Result;

pub fn run() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    layers::run()?;
    // With the whole workspace selected, the features are those that xtask itself was built with, and so
    // nothing is built twice.
    shell::run(&mut cargo(
        "clippy --quiet --workspace --all-targets --all-features -- -D warnings",
    ))?;
    shell::run(&mut cargo("test --quiet --workspace --all-features --tests"))?;
    conformance::quick()
}
