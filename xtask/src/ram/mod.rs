//! `cargo xtask ram`: what a model takes on a Cortex-M4 under each of a range of bounds on its arena.

mod chart;

use crate::board::CORTEX_M4;
use crate::model::{Firmware, Job};
use crate::shell::target;
use crate::source;
use anyhow::{Context, Result, ensure};
use keepdim::export::{self, Export};
use std::path::{Path, PathBuf};

/// The number of bounds, from the least to the arena of the fastest plan.
const BOUNDS: usize = 12;

#[derive(clap::Args)]
pub struct Options {
    /// .tflite or .onnx files.
    #[arg(required = true)]
    models: Vec<PathBuf>,
    /// Where to draw the chart [default: target/ram.svg].
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// The plans of one model.
struct Curve {
    name: String,
    /// From the smallest to the fastest.
    bounded: Vec<Point>,
    default: Point,
}

#[derive(Clone, Copy)]
struct Point {
    arena: usize,
    stack: usize,
    instructions: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let curves = options.models.iter().map(|path| curve(path)).collect::<Result<Vec<_>>>()?;
    println!("| model | plan | arena | stack | instructions |\n|---|---|--:|--:|--:|");
    for Curve { name, bounded, default } in &curves {
        let plans = bounded.iter().map(|point| ("bounded", point)).chain([("default", default)]);
        for (plan, Point { arena, stack, instructions }) in plans {
            println!("| `{name}` | {plan} | {arena} | {stack} | {instructions} |");
        }
    }
    let path = options.chart.clone().unwrap_or_else(|| target().join("ram.svg"));
    std::fs::write(&path, chart::draw(&curves)).with_context(|| path.display().to_string())
}

fn curve(path: &Path) -> Result<Curve> {
    let model = source::load(path)?;
    let within = |bytes| Ok(model.export_with(&export::Options::new().with_max_ram(bytes))?);
    let (default, outputs) = measure(&model.export_with(&export::Options::new())?)?;
    let (least, most) =
        (source::least_ram(&model)? as f64, within(usize::MAX)?.arena_bytes() as f64);
    // Time rises fastest near the least, so the bounds are closest there.
    let bound = |k: usize| least + (most - least) * (k as f64 / (BOUNDS - 1) as f64).powi(2);
    let mut exports = (0..BOUNDS).map(|k| within(bound(k) as usize)).collect::<Result<Vec<_>>>()?;
    exports.dedup_by(|a, b| a.source() == b.source());
    let point = |export: &Export| {
        let (point, own) = measure(export)?;
        ensure!(own == outputs, "in {} bytes, the outputs are not the default plan's", point.arena);
        Ok(point)
    };
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
    Ok(Curve { name, bounded: exports.iter().map(point).collect::<Result<_>>()?, default })
}

/// Runs `export` once, and also gives its outputs. The bytes of the inputs make small numbers in any dtype.
fn measure(export: &Export) -> Result<(Point, Vec<u8>)> {
    let len: usize = export.inputs().iter().map(|port| port.ty().bytes()).sum();
    let jobs = [Job::of(export, 1, (0..len).map(|k| (k * k % 61) as u8).collect())];
    let outcome = Firmware::write(&jobs)?.run(CORTEX_M4, "speed")?.0.remove(0);
    let (arena, stack) = (export.arena_bytes(), outcome.stack);
    Ok((Point { arena, stack, instructions: outcome.instructions }, outcome.bytes))
}
