//! Chooses the inner loops of the int8 kernels.
//!
//! Stable Rust does not show Arm's `dsp` target feature to `cfg`, so this goes by the target's name.
//! Every Armv7E-M chip has the DSP instructions. On Armv8-M they are optional, and a chip without them
//! would fault, so there the user must ask for them.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(dsp)");
    let read = |name| env::var(name).unwrap_or_default();
    let (directive, is_certain) = match read("TARGET").split('-').next() {
        Some("thumbv7em") => ("", true),
        Some("thumbv8m.main") => (".cpu cortex-m33", false),
        _ => return,
    };
    println!("cargo::rerun-if-env-changed=KEEPDIM_DSP");
    match read("KEEPDIM_DSP").as_str() {
        "1" => {}
        "" if is_certain => {}
        "" | "0" => return,
        other => return println!("cargo::error=KEEPDIM_DSP must be 0 or 1, but is {other:?}"),
    }
    println!("cargo::rustc-cfg=dsp");
    println!("cargo::rustc-env=KEEPDIM_DSP_DIRECTIVE={directive}");
}
