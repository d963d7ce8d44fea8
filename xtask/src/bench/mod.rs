//! `cargo xtask bench`. The workers of one workload take turns, so that a noisy spell hits them all.

mod chart;
mod peers;
mod scaling;
mod table;
mod worker;
#[path = "../../bench/src/table.rs"]
mod workloads;

use crate::shell::{self, cargo, target};
use anyhow::{Context, Result, ensure};
use clap::Args;
use peers::Peer;
use std::path::PathBuf;
use workloads::Workload;

/// What a table compares.
struct Contest {
    /// The kinds of workload that are its rows.
    kinds: &'static [&'static str],
    system: &'static str,
    peers: &'static [Peer],
    /// The peer that the ratio is against, or `None` for the fastest on each row.
    rival: Option<&'static str>,
    /// The title of its panel, if the chart has one for it.
    panel: Option<&'static str>,
    /// Whether `--scaling` can give its rows ten times their work.
    scales: bool,
    /// Whether the table also shows each system's memory.
    shows_memory: bool,
}

const BESIDE_TORCH: Contest = Contest {
    kinds: &[],
    system: "keepdim",
    peers: peers::TORCH_ALONE,
    rival: Some("torch"),
    panel: None,
    scales: false,
    shows_memory: false,
};

const CONTESTS: [Contest; 8] = [
    Contest {
        kinds: &["eager", "both"],
        peers: peers::EAGER,
        rival: None,
        panel: Some("Eager"),
        scales: true,
        ..BESIDE_TORCH
    },
    Contest {
        kinds: &["compiled", "both"],
        system: "keepdim-fused",
        peers: peers::COMPILED,
        rival: None,
        panel: Some("Fused"),
        scales: true,
        ..BESIDE_TORCH
    },
    // Both are beside eager PyTorch, since the peers' compilers are not meant to unroll long loops.
    Contest { kinds: &["loops"], scales: true, ..BESIDE_TORCH },
    Contest { kinds: &["loops"], system: "keepdim-fused", scales: true, ..BESIDE_TORCH },
    Contest { kinds: &["numerics"], ..BESIDE_TORCH },
    Contest { kinds: &["layers"], panel: Some("Layers"), ..BESIDE_TORCH },
    Contest { kinds: &["large"], shows_memory: true, ..BESIDE_TORCH },
    Contest {
        kinds: &["models"],
        system: "keepdim-fused",
        peers: peers::RUNTIMES,
        rival: Some("onnxruntime"),
        panel: Some("Whole models"),
        ..BESIDE_TORCH
    },
];

const ON_GPU: Contest = Contest {
    kinds: &["gpu"],
    system: "keepdim-gpu",
    peers: peers::ON_GPU,
    rival: None,
    ..BESIDE_TORCH
};

impl Contest {
    /// What keepdim is compared with, in words.
    fn against(&self) -> &'static str {
        self.rival.unwrap_or("the fastest peer")
    }
}

#[derive(Args)]
pub struct Options {
    /// Keep only the workloads whose name contains this, or whose kind it is, such as `layers` or `models`. Commas separate several.
    #[arg(long, value_name = "TEXT", default_value = "", value_delimiter = ',')]
    only: Vec<String>,
    /// The number of threads that each system may use.
    #[arg(long, value_name = "N", default_value = "1")]
    threads: std::num::NonZeroUsize,
    /// Print one JSON object for each workload and system, in place of the tables.
    #[arg(long)]
    json: bool,
    /// Leave out these peers, such as `burn,candle,tract`, which take half an hour of CPU time to build.
    #[arg(long, value_name = "PEERS", value_delimiter = ',')]
    without: Vec<String>,
    /// Add columns for keepdim on two threads, and with AVX-512 switched off if there is any.
    #[arg(long)]
    variants: bool,
    /// Compare keepdim with itself on ten times the work, and run no peer.
    #[arg(long, conflicts_with_all = ["json", "without", "variants", "chart"])]
    scaling: bool,
    /// Time the rows of kind `gpu` on the GPU, beside those of PyTorch, torch.compile and KeOps that find it too.
    #[arg(long, conflicts_with_all = ["variants", "scaling", "chart"])]
    gpu: bool,
    /// Where to draw the chart [default: target/bench.svg].
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let known = Vec::from_iter(Workload::all().filter(|row| (row.kind == "gpu") == options.gpu));
    let matches = |row: &Workload, text: &str| row.name.contains(text) || row.kind == text;
    for text in &options.only {
        ensure!(
            known.iter().any(|row| matches(row, text)),
            "no workload has `{text}` in its name or as its kind; they are: {}",
            Vec::from_iter(known.iter().map(|row| row.name)).join(" ")
        );
    }
    for name in &options.without {
        ensure!(
            CONTESTS.iter().flat_map(|contest| contest.peers).any(|peer| peer.0 == name),
            "no peer is called `{name}`"
        );
    }
    let is_wanted = |row: &&Workload| options.only.iter().any(|text| matches(row, text));
    if options.gpu {
        return run_on_gpu(known.iter().filter(is_wanted).cloned().collect(), options);
    }
    shell::run(&mut cargo("build --release --package keepdim-bench"))?;
    let mut panels = Vec::new();
    for contest in &CONTESTS {
        let workloads = Vec::from_iter(
            known.iter().filter(is_wanted).filter(|row| contest.kinds.contains(&row.kind)),
        );
        if workloads.is_empty() || options.scaling && !contest.scales {
            continue;
        }
        if options.scaling {
            scaling::table(contest.system, &workloads, options.threads.get())?;
            continue;
        }
        let speeds = table::run(contest, &workloads, options)?;
        panels.extend(contest.panel.map(|title| chart::Panel {
            title: format!("{title}: times as fast as {}", contest.against()),
            speeds,
        }));
    }
    if options.scaling {
        return Ok(());
    }
    let path = options.chart.clone().unwrap_or_else(|| target().join("bench.svg"));
    std::fs::write(&path, chart::draw(&panels))
        .with_context(|| format!("could not write {}", path.display()))
}

fn run_on_gpu(mut workloads: Vec<Workload>, options: &Options) -> Result<()> {
    let (gpu, mut contest) = (keepdim::Gpu::open()?, ON_GPU);
    let mut heading = format!("On {}.", gpu.name());
    if gpu.is_software() {
        heading += " That is a software driver, so these are not a GPU's times. Each long axis is a 16th of its size, and no peer runs.";
        workloads.iter_mut().for_each(Workload::shrink);
        (contest.system, contest.peers) = ("keepdim-software", &[]);
    }
    shell::run(&mut cargo("build --release --package keepdim-bench --features gpu"))?;
    if options.json {
        eprintln!("{heading}")
    } else {
        println!("{heading}")
    }
    table::run(&contest, &Vec::from_iter(&workloads), options).map(drop)
}
