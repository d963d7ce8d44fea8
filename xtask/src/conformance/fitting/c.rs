//! Builds the C program of `xtask/firmware/c` with CMake and GCC, around two libraries that the command compiles.

use super::words;
use crate::board::CORTEX_M4;
use crate::setup;
use crate::shell::{self, root, target};
use anyhow::{Context, Result};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::tflite::Model;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Each model's file, and its flags.
const MODELS: [(&str, &str); 2] = [
    ("operators/wake_word.tflite", "--hook --weights-section .external"),
    (
        "models/convolutions_int8.tflite",
        "--name 2nd-model.v1 --arena-section .fast --weights second.bin --opt-level z",
    ),
];

const TOOLCHAIN: [&str; 4] = [
    "-DCMAKE_SYSTEM_NAME=Generic",
    "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
    "-DCMAKE_CXX_COMPILER=arm-none-eabi-g++",
    "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
];

/// `program` is the `keepdim` command.
pub fn check(program: &Path) -> Result<()> {
    let (folder, data) = (target().join("c"), root().join("tensor/tests/data"));
    fs::create_dir_all(&folder)?;
    for (model, flags) in MODELS {
        let mut compile = Command::new(program);
        compile.current_dir(&folder).arg("compile").arg(data.join(model)).args(flags.split(' '));
        compile.args(["--c", "--output", ".", "--target", CORTEX_M4.triple]);
        shell::run(setup::for_target(&mut compile, CORTEX_M4.triple)?.stdout(std::io::stderr()))?;
    }
    let mut frames = StateDict::load(data.join("operators/wake_word.npz"))?;
    let first =
        ["input0", "output0"].map(|name| frames.remove(name).context("an array is missing"));
    let second = ["in", "out"]
        .map(|side| Ok(Tensor::load(data.join(format!("models/convolutions_int8.{side}.npy")))?));
    let mut text = format!(
        "#include <stdint.h>\nstatic const uint64_t WEIGHTS[] = {{{}}};\n",
        words(&fs::read(folder.join("second.bin"))?)
    );
    for ((name, arrays), (model, _)) in
        [("FIRST", first), ("SECOND", second)].into_iter().zip(MODELS)
    {
        for (side, array) in ["INPUTS", "OUTPUTS"].into_iter().zip(arrays) {
            let bytes = format!("{:?}", array?.cast(U8).to_vec::<u8>()?);
            text += &format!(
                "static const uint8_t {name}_{side}[] = {{{}}};\n",
                bytes.trim_matches(['[', ']'])
            );
        }
        let scaling =
            Model::load(data.join(model))?.inputs()[0].scaling().context("it has no scale")?;
        text += &format!("#define {name}_SCALE {:?}\n", f64::from(scaling.scale()));
        text += &format!("#define {name}_ZERO_POINT {}\n", scaling.zero_point());
    }
    fs::write(folder.join("vectors.h"), text)?;

    let cmake = || {
        let mut command = Command::new("cmake");
        command.current_dir(&folder).stdout(std::io::stderr());
        command
    };
    let models = format!("-DMODELS={}", folder.display());
    shell::run(
        cmake()
            .args(["--log-level=ERROR", "-B", "build", &models])
            .args(TOOLCHAIN)
            .arg(root().join("xtask/firmware/c")),
    )?;
    shell::run(cmake().args(["--build", "build"]))?;
    CORTEX_M4.output_in(&folder.join("build/firmware"), &folder).map(drop)
}
