//! Measures the rows of one table, and prints them.

use super::peers::{self, Launcher};
use super::worker::Worker;
use super::workloads::Workload;
use super::{Contest, Options};
use crate::shell::target;
use anyhow::{Context, Result};
use serde_json::json;
use std::process::Command;

pub const ROUNDS: usize = 12;
const AVX2: &str = "AVX2";
const TWO_THREADS: &str = "2 threads";

struct Column {
    title: &'static str,
    system: &'static str,
    threads: usize,
    is_peer: bool,
    /// `None` if it could not be installed.
    launcher: Option<Launcher>,
}

enum Cell {
    Running(Worker),
    /// The system has no such workload.
    Absent,
    /// The system could not be installed, or could not load or run the model, or could not run on the GPU.
    Missing,
}

impl Cell {
    fn start(column: &Column, workload: &Workload) -> Result<Self> {
        let Some(launcher) = &column.launcher else { return Ok(Self::Missing) };
        match Worker::start(column.system, &mut launcher(), workload.name, column.threads) {
            Err(error) if column.is_peer && ["models", "gpu"].contains(&workload.kind) => {
                eprintln!("{} is missing for {}: {error:#}", column.system, workload.name);
                Ok(Self::Missing)
            }
            started => Ok(started?.map_or(Self::Absent, Self::Running)),
        }
    }

    fn worker(&self) -> Option<&Worker> {
        if let Self::Running(worker) = self { Some(worker) } else { None }
    }

    fn milliseconds(&self) -> String {
        match self {
            Self::Running(worker) => figure(worker.seconds * 1e3),
            Self::Absent => "-".into(),
            Self::Missing => "missing".into(),
        }
    }
}

/// Starts keepdim's worker, at the vector `level` if one is given.
pub fn own(level: Option<&'static str>) -> Launcher {
    Box::new(move || {
        let mut command = Command::new(target().join("release/keepdim-bench"));
        command.envs(level.map(|level| ("KEEPDIM_BENCH_LEVEL", level)));
        command
    })
}

/// keepdim, its variants, and then the peers.
fn columns(&Contest { system, peers, .. }: &Contest, options: &Options) -> Vec<Column> {
    let threads = options.threads.get();
    let ours = |title, threads, level| Column {
        title,
        system,
        threads,
        is_peer: false,
        launcher: Some(own(level)),
    };
    let mut columns = vec![ours(system, threads, None)];
    if options.variants {
        if keepdim::Level::current() == keepdim::Level::Avx512 {
            columns.push(ours(AVX2, threads, Some("avx2")));
        }
        columns.push(ours(TWO_THREADS, 2, None));
    }
    for peer @ &(name, _) in peers {
        if !options.without.iter().any(|other| other == name) {
            let launcher = peers::install(peer)
                .inspect_err(|error| eprintln!("{name} is missing: {error:#}"))
                .ok();
            columns.push(Column { title: name, system: name, threads, is_peer: true, launcher });
        }
    }
    columns
}

/// Times `workload` in each column, and checks that their results agree. It may add a sentence to `notes`.
fn measure(workload: &Workload, columns: &[Column], notes: &mut String) -> Result<Vec<Cell>> {
    let name = workload.name;
    if workload.kind == "models" {
        peers::export(name)?;
    }
    let start = |column| Cell::start(column, workload);
    let mut cells = columns.iter().map(start).collect::<Result<Vec<_>>>()?;
    let has_peak = name == "matmul.1024" && columns[0].threads == 1;
    let mut peak = if has_peak { Worker::start("peak", &mut own(None)(), name, 1)? } else { None };
    for _ in 0..ROUNDS {
        for cell in &mut cells {
            if let Cell::Running(worker) = cell {
                worker.measure()?;
            }
        }
        peak.iter_mut().try_for_each(Worker::measure)?;
    }
    let ours = cells[0].worker().context("keepdim lacks a workload of the table")?;
    for worker in cells.iter().filter_map(Cell::worker) {
        worker.check_against(ours, workload.is_random()).context(name)?;
    }
    if let Some(Worker { seconds, .. }) = &peak {
        let (rate, share) =
            (2.0 * 1024_f64.powi(3) / seconds / 1e9, 100.0 * seconds / ours.seconds);
        *notes += &format!(" `{name}` reaches {share:.0}% of the peak of {rate:.0} GFLOP/s.");
    }
    Ok(cells)
}

/// Prints the table, and gives each row's speed over that of the peer that it is compared with.
pub fn run(
    contest: &Contest,
    workloads: &[&Workload],
    options: &Options,
) -> Result<Vec<(&'static str, Option<f64>)>> {
    let (columns, against) = (columns(contest, options), contest.against());
    let say = |text: String| (!options.json).then(|| println!("{text}"));
    let two_threads = columns.iter().position(|column| column.title == TWO_THREADS);
    let two_threads = two_threads.filter(|_| contest.kinds == ["models"]);
    let shows_memory = |column: &Column| contest.shows_memory && column.title == column.system;

    let mut titles = Vec::from_iter(columns.iter().map(|column| column.title.to_string()));
    titles.push("ratio".into());
    titles.extend(two_threads.map(|_| "speed-up on 2 threads".into()));
    titles.extend(options.gpu.then(|| "keepdim's GB/s".into()));
    let sized = columns.iter().filter(|column| shows_memory(column));
    titles.extend(sized.map(|column| format!("{} MiB", column.title)));
    let threads =
        if options.gpu { String::new() } else { format!(" on {} thread(s)", options.threads) };
    say(format!("\nMilliseconds{threads}. The ratio is keepdim's time over {against}'s.\n"));
    say(format!("| workload | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(titles.len())));

    let (mut speeds, mut notes) = (Vec::new(), String::new());
    for workload in workloads {
        let cells = measure(workload, &columns, &mut notes)?;
        let running =
            || columns.iter().zip(&cells).filter_map(|(it, cell)| Some((it, cell.worker()?)));
        let seconds = |column: usize| cells[column].worker().map(|worker| worker.seconds);
        let rival = running()
            .filter(|(it, _)| it.is_peer && contest.rival.is_none_or(|rival| rival == it.system))
            .map(|(_, worker)| worker.seconds)
            .reduce(f64::min);
        let ours_over = |other: Option<f64>| Some(seconds(0)? / other?);
        let show = |value: Option<f64>, decimals: usize| {
            value.map_or("-".into(), |value| format!("{value:.decimals$}"))
        };
        let mut row = Vec::from_iter(cells.iter().map(Cell::milliseconds));
        row.push(show(ours_over(rival), 2));
        row.extend(two_threads.map(|column| show(ours_over(seconds(column)), 2)));
        let rate =
            workload.traffic().zip(seconds(0)).map(|(bytes, seconds)| bytes as f64 / seconds / 1e9);
        row.extend(options.gpu.then(|| show(rate, 1)));
        for (_, cell) in columns.iter().zip(&cells).filter(|(column, _)| shows_memory(column)) {
            let bytes = cell.worker().and_then(|worker| worker.extra_bytes);
            row.push(show(bytes.map(|bytes| bytes as f64 / 1_048_576.0), 1));
        }
        say(format!("| `{}` | {} |", workload.name, row.join(" | ")));
        if options.json {
            running().for_each(|(column, worker)| print_json(workload.name, column, worker));
        }
        speeds.push((workload.name, ours_over(rival).map(f64::recip)));
    }
    if contest.shows_memory {
        notes += " MiB is the rise in resident memory over the inputs, and includes the results.";
    }
    let logs: Vec<_> = speeds.iter().filter_map(|(_, speed)| speed.map(f64::ln)).collect();
    if !logs.is_empty() {
        let speed = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        say(format!(
            "\nIn the geometric mean, {} is {speed:.2} times as fast as {against}.{notes}",
            contest.system
        ));
    }
    Ok(speeds)
}

fn print_json(workload: &str, Column { title, system, threads, .. }: &Column, worker: &Worker) {
    let level = if *title == AVX2 { "-avx2" } else { "" };
    let (seconds, extra_bytes) = (worker.seconds, json!(worker.extra_bytes));
    println!(
        r#"{{"workload": "{workload}", "system": "{system}{level}", "threads": {threads}, "seconds": {seconds}, "extra_bytes": {extra_bytes}}}"#
    );
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize)
}
