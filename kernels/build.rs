//! Chooses the inner loops for Arm's microcontrollers.
//!
//! Stable Rust shows neither the `dsp` nor the `mve` (Helium) target feature to `cfg`. So this asks the
//! compiler about Helium, and goes by the target's name for the DSP instructions. Every Armv7E-M chip has
//! those. On Armv8-M they are optional, and a chip without them would fault, so there the user must ask for them.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(dsp, helium, helium_float, thumb1)");
    let (directive, is_certain) = match read("TARGET").split('-').next() {
        Some("thumbv7em") => ("", true),
        Some("thumbv8m.main") => (".cpu cortex-m33", false),
        // These have no 64-bit product, and the compiler's routine for one is slow.
        Some("thumbv6m" | "thumbv8m.base") => return println!("cargo::rustc-cfg=thumb1"),
        _ => return,
    };
    println!("cargo::rerun-if-env-changed=KEEPDIM_DSP");
    let uses_dsp = match read("KEEPDIM_DSP").as_str() {
        "1" => true,
        "" => is_certain,
        "0" => return,
        other => return println!("cargo::error=KEEPDIM_DSP must be 0 or 1, but is {other:?}"),
    };
    if let Some(level @ 1..) = helium_level() {
        println!("cargo::rustc-cfg=helium");
        if level > 1 {
            println!("cargo::rustc-cfg=helium_float");
        }
    } else if uses_dsp {
        println!("cargo::rustc-cfg=dsp");
        println!("cargo::rustc-env=KEEPDIM_DSP_DIRECTIVE={directive}");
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
