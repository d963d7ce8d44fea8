//! Writes the memory map of the emulated board for this target. The firmware in `xtask/firmware/checks` shares it.

use std::{env, fs, path::PathBuf};

fn main() {
    let target = env::var("TARGET").unwrap();
    let map =
        |flash, ram| format!("MEMORY {{\nFLASH : ORIGIN = {flash}\nRAM : ORIGIN = {ram}\n}}\n");
    let script = match target.as_str() {
        // The table of boards enlarges this one to match.
        "thumbv6m-none-eabi" => map("0, LENGTH = 1M", "0x20000000, LENGTH = 256K"),
        "thumbv7em-none-eabihf" => map("0, LENGTH = 4M", "0x20000000, LENGTH = 4M"),
        "thumbv8m.main-none-eabihf" => map("0, LENGTH = 512K", "0x20000000, LENGTH = 512K"),
        "thumbv8m.main-none-eabi" => map("0x10000000, LENGTH = 4M", "0x38000000, LENGTH = 2M"),
        "riscv32imac-unknown-none-elf" => {
            println!("cargo::rustc-link-arg=-Tmemory.x");
            let regions =
                ["TEXT FLASH", "RODATA FLASH", "DATA RAM", "BSS RAM", "HEAP RAM", "STACK RAM"];
            let aliases = regions
                .map(|pair| format!("REGION_ALIAS(\"REGION_{});\n", pair.replace(' ', "\", ")));
            map("0x80000000, LENGTH = 4M", "0x80400000, LENGTH = 4M") + &aliases.concat()
        }
        other => panic!("there is no emulated board for {other}"),
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out.join("memory.x"), script).unwrap();
    // `cortex-m-rt` reads the names of a chip's interrupts from here, and none is used.
    fs::write(out.join("device.x"), "").unwrap();
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg=-Tlink.x");
    // Functions with the same code, such as `child` and `child_mut`, are linked once.
    println!("cargo::rustc-link-arg=--icf=all");
    println!("cargo::rustc-env=TARGET={target}");
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap();
    let cpu = flags.split('\x1f').find_map(|flag| flag.strip_prefix("-Ctarget-cpu="));
    println!("cargo::rustc-env=TARGET_CPU={}", cpu.unwrap_or_default());
    // Cargo runs this again in any case when it has changed.
    println!("cargo::rerun-if-changed=Cargo.toml");
}
