//! Chooses the inner loops of the int8 kernels: a host's vectors, or those for Arm's microcontrollers.
//!
//! Stable Rust shows neither the `dsp` nor the `mve` (Helium) target feature to `cfg`. So this asks the
//! compiler about Helium, and goes by the target's name for the DSP instructions. Every Armv7E-M chip has
//! those. On Armv8-M they are optional, and a chip without them would fault, so there the user must ask for them.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(dsp, helium, helium_float, thumb, thumb1, vectors)");
    for name in choose() {
        println!("cargo::rustc-cfg={name}");
    }
}

/// The `cfg` names to set. `thumb` is a Cortex-M with neither DSP instructions nor Helium, and `thumb1` is one
/// that also lacks most 32-bit instructions, such as the 64-bit product.
fn choose() -> &'static [&'static str] {
    let (directive, is_certain) = match read("TARGET").split('-').next() {
        Some("thumbv7em") => ("", true),
        Some("thumbv8m.main") => (".cpu cortex-m33", false),
        Some("thumbv7m") => return &["thumb"],
        Some("thumbv6m" | "thumbv8m.base") => return &["thumb", "thumb1"],
        _ if has_vectors() => return &["vectors"],
        _ => return &[],
    };
    println!("cargo::rerun-if-env-changed=KEEPDIM_DSP");
    println!("cargo::rustc-env=KEEPDIM_DSP_DIRECTIVE={directive}");
    let uses_dsp = match read("KEEPDIM_DSP").as_str() {
        "1" => true,
        "" => is_certain,
        "0" => return &["thumb"],
        other => {
            println!("cargo::error=KEEPDIM_DSP must be 0 or 1, but is {other:?}");
            return &[];
        }
    };
    match helium_level() {
        Some(2..) => &["helium", "helium_float"],
        Some(1) => &["helium"],
        _ if uses_dsp => &["dsp"],
        _ => &["thumb"],
    }
}

/// Whether the target may have AVX2 or NEON. Those loops read packed words as bytes, from the low one up.
fn has_vectors() -> bool {
    let has = |feature| read("CARGO_CFG_TARGET_FEATURE").split(',').any(|it| it == feature);
    match read("CARGO_CFG_TARGET_ARCH").as_str() {
        "x86_64" => has("sse2"),
        "aarch64" => has("neon") && read("CARGO_CFG_TARGET_ENDIAN") == "little",
        _ => false,
    }
}

fn read(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Arm's build attribute `Tag_MVE_arch` for an empty crate, compiled with this build's flags. It is 1 if the
/// CPU has Helium's integer instructions, and 2 if it has those for floats too.
///
/// Cargo runs a build script again whenever the flags change.
fn helium_level() -> Option<u32> {
    let mut rustc = Command::new(read("RUSTC"))
        .args(["-", "--crate-type=lib", "--emit=asm=-", "--target", &read("TARGET")])
        .args(["--out-dir", &read("OUT_DIR")])
        .args(read("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()))
        .arg("--cap-lints=allow")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    rustc.stdin.take()?.write_all(b"#![no_std]").ok()?;
    let assembly = String::from_utf8(rustc.wait_with_output().ok()?.stdout).ok()?;
    assembly.lines().find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [".eabi_attribute", "48,", level, ..] => level.parse().ok(),
        _ => None,
    })
}
