//! The emulated boards, and the flags that choose one. Their memory maps are in `harness/build.rs`.

use super::{Build, Target};
use anyhow::{Context, Result};
use clap::Args;

#[derive(Clone, Copy, PartialEq)]
pub struct Board {
    pub triple: &'static str,
    /// rustc's `-C target-cpu`. Without one, firmware is built for any processor of the target.
    pub cpu: Option<&'static str>,
    pub(super) emulator: &'static str,
    /// QEMU's arguments for the machine.
    pub(super) machine: &'static str,
    /// Under `-icount` with this shift, its counter gains this many ticks in 1,000 instructions.
    pub(super) clock: (u8, u64),
    pub(super) is_counting: bool,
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
    pub target: Option<String>,
    /// Build with this -C target-cpu, such as cortex-m55 for Helium. Most Cortex-M names imply a --target.
    #[arg(long, value_name = "NAME")]
    pub cpu: Option<String>,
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
        let board = named.or(implied).with_context(|| format!("--cpu {cpu:?} needs a --target"))?;
        Target { triple: board.triple, cpu: Some(cpu) }.check()?;
        if let Some(implied) = implied.filter(|&implied| implied != board) {
            anyhow::bail!("the board that runs code for {cpu} is {}", implied.triple);
        }
        Ok(Some(Board { cpu: Some(cpu.clone().leak()), ..board }))
    }
}

impl Board {
    fn named(triple: &str) -> Result<Self> {
        let known = || TARGETS.map(|board| board.triple).join(", ");
        let found = TARGETS.into_iter().find(|board| board.triple == triple);
        found.with_context(|| format!("no board has the target {triple:?}; they are {}", known()))
    }

    /// What reports call it.
    pub fn name(&self) -> &'static str {
        self.cpu.unwrap_or(self.triple)
    }

    /// How to build for it in this `profile`.
    pub fn settings<'a>(&self, profile: &'a str) -> Build<'a> {
        let mut build = Build::new(Target { triple: self.triple, cpu: self.cpu });
        if self.has_optional_dsp && std::env::var_os("KEEPDIM_DSP").is_none() {
            build.variables.push(("KEEPDIM_DSP", "1"));
        }
        // A CPU has a folder of its own, since a change of flags would rebuild everything.
        build.folder.extend(self.cpu);
        Build { profile, ..build }
    }

    /// The same board, with time that goes by instructions.
    pub fn counting(self) -> Self {
        Self { is_counting: true, ..self }
    }

    /// The instructions in which the counter of a [`counting`](Self::counting) board gains `ticks`.
    pub fn instructions(&self, ticks: u32) -> u64 {
        (u64::from(ticks) * 1000 + self.clock.1 / 2) / self.clock.1
    }
}
