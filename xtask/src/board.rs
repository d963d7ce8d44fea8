//! The emulated boards: building firmware for them, and running it under QEMU.

use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub struct Board {
    pub triple: &'static str,
    /// rustc's `-C target-cpu`. Without one, firmware is built for any processor of the target.
    cpu: Option<&'static str>,
    pub emulator: &'static str,
    /// QEMU's arguments for the machine.
    machine: &'static str,
    /// Under `-icount` with this shift, its counter gains this many ticks in 1,000 instructions.
    clock: (u8, u64),
    is_counting: bool,
    /// Whether its chip has DSP instructions that its target does not promise.
    has_optional_dsp: bool,
}

pub const CORTEX_M4: Board = Board {
    triple: "thumbv7em-none-eabihf",
    cpu: None,
    emulator: "qemu-system-arm",
    machine: "-M mps2-an386",
    clock: (7, 3200),
    is_counting: false,
    has_optional_dsp: false,
};
/// A micro:bit as it is sold, with 16 KiB of RAM.
pub const STOCK_CORTEX_M0: Board =
    Board { triple: "thumbv6m-none-eabi", machine: "-M microbit", clock: (8, 4096), ..CORTEX_M4 };

pub const BOARDS: [Board; 4] = [
    Board {
        machine: "-M microbit -global nrf51-soc.sram-size=262144 -global nrf51-soc.flash-size=1048576",
        ..STOCK_CORTEX_M0
    },
    CORTEX_M4,
    Board {
        triple: "thumbv8m.main-none-eabihf",
        machine: "-M mps3-an547",
        clock: (7, 2560),
        has_optional_dsp: true,
        ..CORTEX_M4
    },
    Board {
        triple: "riscv32imac-unknown-none-elf",
        emulator: "qemu-system-riscv32",
        machine: "-M virt -bios none",
        clock: (0, 1000),
        ..CORTEX_M4
    },
];

/// A Cortex-M33 that faults on a DSP instruction. It runs only what has int8 kernels, since the rest is
/// the same on [`BOARDS`].
pub const M33_WITHOUT_DSP: Board = Board {
    triple: "thumbv8m.main-none-eabi",
    machine: "-M mps2-an521 -global sse-200.CPU0_DSP=off",
    clock: (7, 2560),
    ..CORTEX_M4
};

/// The Cortex-M55 of [`BOARDS`], with firmware that is built for it and so uses Helium. It too runs
/// only what has kernels of its own.
pub const HELIUM: Board = Board { cpu: Some("cortex-m55"), ..BOARDS[2] };

/// One board for each target.
pub const TARGETS: [Board; 5] = [BOARDS[0], BOARDS[1], BOARDS[2], M33_WITHOUT_DSP, BOARDS[3]];

/// Those, and Helium.
pub const ALL: [Board; 6] = [BOARDS[0], BOARDS[1], BOARDS[2], HELIUM, M33_WITHOUT_DSP, BOARDS[3]];

/// The flags that choose a board.
#[derive(Args, Default, PartialEq)]
pub struct Choice {
    /// The target of an emulated board.
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Build with this -C target-cpu, such as cortex-m55 for Helium. Most Cortex-M names imply a --target.
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,
}

impl Choice {
    /// The board, unless neither flag was given.
    pub fn board(&self) -> Result<Option<Board>> {
        let named = self.target.as_deref().map(Board::named).transpose()?;
        let Some(cpu) = &self.cpu else { return Ok(named) };
        let implied = match cpu.as_str() {
            "cortex-m0" | "cortex-m0plus" => Some(BOARDS[0]),
            "cortex-m4" => Some(CORTEX_M4),
            "cortex-m33" | "cortex-m52" | "cortex-m55" | "cortex-m85" => Some(BOARDS[2]),
            _ => None,
        };
        let board = named.or(implied).with_context(|| format!("--cpu {cpu} needs a --target"))?;
        // rustc only warns of a name that it does not know.
        ensure!(
            setup::knows_cpu(board.triple, cpu)?,
            "rustc has no CPU {cpu} for {}",
            board.triple
        );
        if let Some(implied) = implied.filter(|&implied| implied != board) {
            anyhow::bail!("the board that runs code for {cpu} is {}", implied.triple);
        }
        Ok(Some(Board { cpu: Some(cpu.clone().leak()), ..board }))
    }
}

/// The example of `keepdim-kernels`, as a package for [`firmware_cargo`].
pub const KERNELS_EXAMPLE: &str = "../../kernels/examples/firmware";

/// Where everything for another processor is built.
pub fn firmware_target() -> PathBuf {
    target().join("firmware")
}

/// Cargo on a package whose path is relative to `xtask/firmware`. Each is a workspace of its own.
pub fn firmware_cargo(package: &str, arguments: &str) -> Command {
    let mut command = cargo(arguments);
    command
        .current_dir(root().join("xtask/firmware").join(package))
        .env("CARGO_TARGET_DIR", firmware_target());
    command
}

impl Board {
    fn named(triple: &str) -> Result<Self> {
        let known = || TARGETS.map(|board| board.triple).join(", ");
        let found = TARGETS.into_iter().find(|board| board.triple == triple);
        found.with_context(|| format!("no board has the target {triple}; they are {}", known()))
    }

    /// What reports call it.
    pub fn name(&self) -> &'static str {
        self.cpu.unwrap_or(self.triple)
    }

    /// The most products that one instruction can make. A chosen CPU may have Helium.
    pub fn most_products(&self) -> u64 {
        if self.cpu.is_some() { 16 } else { 2 }
    }

    /// Where its firmware is built. A CPU has a folder of its own, since a change of flags would
    /// rebuild everything.
    fn folder(&self) -> PathBuf {
        self.cpu.map_or_else(firmware_target, |cpu| firmware_target().join(cpu))
    }

    /// Readies a Cargo command to build for this board.
    pub fn configure<'a>(&self, command: &'a mut Command) -> Result<&'a mut Command> {
        setup::for_cpu(command.env("CARGO_TARGET_DIR", self.folder()), self.triple, self.cpu)
    }

    /// The same board, with time that goes by instructions.
    pub fn counting(self) -> Self {
        Self { is_counting: true, ..self }
    }

    /// The instructions in which the counter of a [`counting`](Self::counting) board gains `ticks`.
    pub fn instructions(&self, ticks: u32) -> u64 {
        (u64::from(ticks) * 1000 + self.clock.1 / 2) / self.clock.1
    }

    /// Builds one program of a firmware package, and gives its path.
    pub fn build(
        &self,
        package: &str,
        profile: &str,
        program: &str,
        features: &str,
    ) -> Result<PathBuf> {
        self.build_with(&[], package, profile, program, features)
    }

    /// Like [`Board::build`], with environment variables.
    pub fn build_with(
        &self,
        variables: &[(&str, &str)],
        package: &str,
        profile: &str,
        program: &str,
        features: &str,
    ) -> Result<PathBuf> {
        let arguments = format!(
            "build --quiet --locked --target {} --profile {profile} --bin {program} --features={features}",
            self.triple
        );
        let mut command = firmware_cargo(package, &arguments);
        if self.has_optional_dsp && std::env::var_os("KEEPDIM_DSP").is_none() {
            command.env("KEEPDIM_DSP", "1");
        }
        shell::run(self.configure(command.envs(variables.iter().copied()))?)?;
        Ok(self.folder().join(self.triple).join(profile).join(program))
    }

    /// Starts `firmware`, which sees the files in `folder`.
    pub fn start(&self, firmware: &Path, folder: &Path) -> Result<Running> {
        let mut command = Command::new(self.emulator);
        command
            .args(self.machine.split(' '))
            .args("-display none -serial none -monitor none".split(' '));
        if self.is_counting {
            command.args(["-icount", &format!("shift={}", self.clock.0)]);
        }
        command.args(["-semihosting-config", "enable=on,target=native", "-kernel"]).arg(firmware);
        let started =
            command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut process = started.with_context(|| {
            format!("could not start {}: run `cargo xtask setup`", self.emulator)
        })?;
        let (output, (sender, lines)) =
            (process.stdout.take().context("QEMU has no output")?, channel());
        std::thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Running { process, lines })
    }

    /// All that `firmware` prints. It must exit with success.
    pub fn output(&self, firmware: &Path) -> Result<String> {
        self.output_in(firmware, root())
    }

    /// As [`output`](Self::output), for firmware that sees the files in `folder`.
    pub fn output_in(&self, firmware: &Path, folder: &Path) -> Result<String> {
        let (mut running, mut text) = (self.start(firmware, folder)?, String::new());
        loop {
            match running.line() {
                Ok(line) => text += &(line + "\n"),
                Err(Silence::Exited { is_success: true }) => return Ok(text),
                Err(silence) => anyhow::bail!("{silence} after printing: {text}"),
            }
        }
    }
}

pub struct Running {
    process: Child,
    lines: Receiver<String>,
}

/// Why there is no next line.
pub enum Silence {
    Exited { is_success: bool },
    Hung,
}

impl std::fmt::Display for Silence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Hung = self {
            "the firmware hung"
        } else {
            "the firmware panicked or faulted"
        })
    }
}

impl Running {
    pub fn line(&mut self) -> Result<String, Silence> {
        self.line_within(Duration::from_secs(120))
    }

    pub fn line_within(&mut self, patience: Duration) -> Result<String, Silence> {
        self.lines.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => Silence::Hung,
            RecvTimeoutError::Disconnected => Silence::Exited {
                is_success: self.process.wait().is_ok_and(|status| status.success()),
            },
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
