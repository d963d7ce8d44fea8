//! `cargo xtask bench --scaling`: how time and memory grow with the work.

use super::table::{ROUNDS, figure, own};
use super::worker::Worker;
use super::workloads::Workload;
use anyhow::{Context, Result};

pub fn table(system: &'static str, workloads: &[&Workload], threads: usize) -> Result<()> {
    println!("\n{system} on ten times the work. Memory is the rise over the inputs.\n");
    println!("| workload | ms | ms ×10 | growth | MiB | MiB ×10 |\n|---|--:|--:|--:|--:|--:|");
    for workload in workloads.iter().map(|workload| workload.name) {
        let start = |factor: &str| {
            Worker::start(
                system,
                own(None)().env("KEEPDIM_BENCH_SCALE", factor),
                workload,
                threads,
            )?
            .context("keepdim lacks a workload of the table")
        };
        let mut workers = [start("1")?, start("10")?];
        for _ in 0..ROUNDS {
            workers.iter_mut().try_for_each(Worker::measure)?;
        }
        let [small, large] = workers.each_ref().map(|worker| worker.seconds * 1e3);
        let [less, more] = workers.each_ref().map(|worker| {
            worker
                .extra_bytes
                .map_or("-".into(), |bytes| format!("{:.1}", bytes as f64 / 1_048_576.0))
        });
        let growth = large / small;
        println!(
            "| `{workload}` | {} | {} | {growth:.1} | {less} | {more} |",
            figure(small),
            figure(large)
        );
    }
    Ok(())
}
