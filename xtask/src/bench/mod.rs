//! `cargo xtask bench`. The workers of one workload take turns, so that a noisy spell hits them all.

mod chart;
mod peers;
mod scaling;
mod worker;

use crate::shell::{self, cargo, target};
use anyhow::{Context, Result, ensure};
use clap::Args;
use peers::{Launcher, Peer};
use serde_json::json;
use std::path::PathBuf;
use std::process::Command;
use worker::Worker;

const ROUNDS: usize = 12;

/// The kinds of workload in each table, its own system, and that one's peers. Both tables of long loops are
/// beside eager PyTorch, since the peers' compilers are not meant to unroll those.
const TABLES: [(&[&str], &str, &[Peer]); 5] = [
    (&["eager", "both"], "keepdim", peers::EAGER),
    (&["compiled", "both"], "keepdim-fused", peers::COMPILED),
    (&["loops"], "keepdim", peers::TORCH_ALONE),
    (&["loops"], "keepdim-fused", peers::TORCH_ALONE),
    (&["numerics"], "keepdim", peers::TORCH_ALONE),
];

#[derive(Args)]
pub struct Options {
    /// Keep only the workloads whose name contains this, or whose kind it is, such as `numerics`.
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// The number of threads that each system may use.
    #[arg(long, value_name = "N", default_value = "1")]
    threads: std::num::NonZeroUsize,
    /// Print one JSON object for each workload and system, in place of the tables.
    #[arg(long)]
    json: bool,
    /// Leave out these peers, such as `burn,candle`, which take 20 CPU minutes to build.
    #[arg(long, value_name = "PEERS", value_delimiter = ',')]
    without: Vec<String>,
    /// Add columns for keepdim on two threads, and with AVX-512 switched off if there is any.
    #[arg(long)]
    variants: bool,
    /// Compare keepdim with itself on ten times the work, and run no peer.
    #[arg(long, conflicts_with_all = ["json", "without", "variants", "chart"])]
    scaling: bool,
    /// Where to draw the chart [default: target/bench.svg].
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

struct Table {
    system: &'static str,
    rows: Vec<Row>,
}

struct Row {
    workload: &'static str,
    seconds: f64,
    fastest_peer: Option<f64>,
}

impl Row {
    fn ratio(&self) -> Option<f64> {
        Some(self.seconds / self.fastest_peer?)
    }
}

/// A column of a table.
struct Column {
    title: &'static str,
    system: &'static str,
    threads: usize,
    /// `None` if it could not be installed.
    launcher: Option<Launcher>,
}

pub fn run(options: &Options) -> Result<()> {
    let workloads =
        std::fs::read_to_string(shell::root().join("xtask/bench/workloads.txt"))?.leak();
    let rows = workloads.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace);
    let known: Vec<_> = rows.filter_map(|mut words| words.next().zip(words.next())).collect();
    let wanted = || {
        known.iter().filter(|(name, kind)| name.contains(&options.only) || *kind == options.only)
    };
    let names = || known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ");
    ensure!(
        wanted().count() > 0,
        "no workload has `{}` in its name; they are: {}",
        options.only,
        names()
    );
    for name in &options.without {
        ensure!(
            TABLES.iter().flat_map(|table| table.2).any(|peer| peer.0 == name),
            "no peer is called `{name}`"
        );
    }
    shell::run(&mut cargo("build --release --package keepdim-bench"))?;
    let mut tables = Vec::new();
    for (kinds, system, peers) in TABLES {
        let workloads = wanted().filter(|(_, kind)| kinds.contains(kind));
        let workloads: Vec<_> = workloads.map(|(name, _)| *name).collect();
        if options.scaling {
            // A factorisation has no axis along which its work is linear.
            if kinds != ["numerics"] {
                scaling::table(system, &workloads, options.threads.get())?;
            }
        } else if !workloads.is_empty() {
            let table = table(system, peers, &workloads, options)?;
            tables.extend(kinds.contains(&"both").then_some(table));
        }
    }
    if options.scaling {
        return Ok(());
    }
    let path = options.chart.clone().unwrap_or_else(|| target().join("bench.svg"));
    std::fs::write(&path, chart::draw(&tables))
        .with_context(|| format!("could not write {}", path.display()))
}

fn own(level: Option<&'static str>) -> Launcher {
    Box::new(move || {
        let mut command = Command::new(target().join("release/keepdim-bench"));
        command.envs(level.map(|level| ("KEEPDIM_BENCH_LEVEL", level)));
        command
    })
}

fn table(
    system: &'static str,
    peers: &[Peer],
    workloads: &[&'static str],
    options: &Options,
) -> Result<Table> {
    let threads = options.threads.get();
    let mut columns = vec![Column { title: system, system, threads, launcher: Some(own(None)) }];
    if options.variants {
        if keepdim::Level::current() == keepdim::Level::Avx512 {
            columns.push(Column {
                title: "AVX2",
                system,
                threads,
                launcher: Some(own(Some("avx2"))),
            });
        }
        columns.push(Column { title: "2 threads", system, threads: 2, launcher: Some(own(None)) });
    }
    let first_peer = columns.len();
    for peer @ &(name, _) in
        peers.iter().filter(|(name, _)| !options.without.iter().any(|other| other == name))
    {
        let launcher = peers::install(peer)
            .inspect_err(|error| eprintln!("{name} is missing: {error:#}"))
            .ok();
        columns.push(Column { title: name, system: name, threads, launcher });
    }
    let say = |text: String| (!options.json).then(|| println!("{text}"));
    say(format!(
        "\nMilliseconds on {threads} thread(s). The ratio is keepdim's time over the fastest peer's.\n"
    ));
    let titles: String = columns.iter().map(|column| format!(" {} |", column.title)).collect();
    say(format!("| workload |{titles} ratio |\n|---|{}", "--:|".repeat(columns.len() + 1)));

    let (mut rows, mut notes) = (Vec::new(), String::new());
    for &workload in workloads {
        let start = |column: &Column| match &column.launcher {
            Some(launcher) => {
                Worker::start(column.system, &mut launcher(), workload, column.threads)
            }
            None => Ok(None),
        };
        let mut workers = columns.iter().map(start).collect::<Result<Vec<_>>>()?;
        let has_peak = workload == "matmul.1024" && threads == 1;
        let mut peak =
            if has_peak { Worker::start("peak", &mut own(None)(), workload, 1)? } else { None };
        for _ in 0..ROUNDS {
            workers.iter_mut().chain([&mut peak]).flatten().try_for_each(Worker::measure)?;
        }
        let ours = workers[0].as_ref().context("keepdim lacks a workload of the table")?;
        workers
            .iter()
            .flatten()
            .try_for_each(|worker| worker.check_against(ours).context(workload))?;
        if let Some(peak) = peak {
            let (rate, share) =
                (2.0 * 1024_f64.powi(3) / peak.seconds / 1e9, 100.0 * peak.seconds / ours.seconds);
            notes +=
                &format!(" `{workload}` reaches {share:.0}% of the peak of {rate:.0} GFLOP/s.");
        }
        let fastest_peer =
            workers[first_peer..].iter().flatten().map(|peer| peer.seconds).reduce(f64::min);
        let row = Row { workload, seconds: ours.seconds, fastest_peer };
        let mut cells = String::new();
        for (worker, Column { title, system, threads, launcher }) in workers.iter().zip(&columns) {
            let absent = if launcher.is_some() { "-" } else { "missing" };
            cells += &format!(
                " {} |",
                worker.as_ref().map_or(absent.into(), |worker| figure(worker.seconds * 1e3))
            );
            if let Some(Worker { seconds, extra_bytes, .. }) =
                worker.as_ref().filter(|_| options.json)
            {
                let (system, extra_bytes) = (
                    format!("{system}{}", if *title == "AVX2" { "-avx2" } else { "" }),
                    json!(extra_bytes),
                );
                println!(
                    r#"{{"workload": "{workload}", "system": "{system}", "threads": {threads}, "seconds": {seconds}, "extra_bytes": {extra_bytes}}}"#
                );
            }
        }
        say(format!(
            "| `{workload}` |{cells} {} |",
            row.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"))
        ));
        rows.push(row);
    }
    let logs: Vec<_> = rows.iter().filter_map(Row::ratio).map(f64::ln).collect();
    if !logs.is_empty() {
        let speed = (-logs.iter().sum::<f64>() / logs.len() as f64).exp();
        say(format!(
            "\nIn the geometric mean, {system} is {speed:.2} times as fast as the fastest peers.{notes}"
        ));
    }
    Ok(Table { system, rows })
}

/// Three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize)
}
