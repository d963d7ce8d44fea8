//! Imported models against the results of their own runtimes, on the host and on boards.

use super::fitting;
use super::report::{Cell, Report};
use crate::board::{Board, CORTEX_M4};
use crate::model::{Firmware, Job, Outcome};
use crate::shell::root;
use crate::source;
use anyhow::{Context, Result, anyhow, ensure};
use keepdim::export::Options;
use keepdim::firmware::{ArrayFiles, Vectors, Verdict};
use std::path::Path;

const SUITE: &str = "tflite models";

/// Wraps the module of `dense_int8`, so that its samples pass through real values on the way in and
/// out. The scales are those in the file, as TensorFlow Lite's own reader prints them.
const THROUGH_REALS: &str = "
pub struct Model(inner::Model, [i8; 78], [i8; 5]);
pub struct Ends<'a> { pub input: &'a mut [i8; 78], pub output: &'a [i8; 5] }
impl Model {
    pub const fn new() -> Self { Self(inner::Model::new(), [0; 78], [0; 5]) }
    pub fn inputs(&mut self) -> Ends<'_> { Ends { input: &mut self.1, output: &self.2 } }
    pub fn run(&mut self) -> keepdim_kernels::Result<Ends<'_>> {
        self.0.inputs().quantize_input(&self.1.map(|q| (f32::from(q) + 15.0) * 0.014098605));
        self.2 = self.0.run()?.dequantize_output().map(|share| (share * 256.0 - 128.0) as i8);
        Ok(self.inputs())
    }
}
";

/// The most models in one program, and the most bytes of their constants and arenas beyond the first's.
const BATCH: (usize, usize) = (400, 150_000);

/// How the name of a model ends when it has its least arena, and that takes strips of rows.
const IN_STRIPS: &str = " in strips";

/// How it ends when the module has [every option](fitting::every_option), at its least arena.
const FITTED: &str = " fitted";

type Named = (String, Vectors);

/// Each model in `folder` that has vectors, which are one `.npz` file or `.npy` files, and whose name
/// contains `only`. It is checked on the host as it loads.
fn load(folder: &Path, only: &str, cell: &mut Cell) -> Result<Vec<Named>> {
    let files = std::fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let mut names = files
        .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()))
        .collect::<Result<Vec<_>>>()?;
    names.sort();
    let mut models = Vec::new();
    let split = names.iter().filter_map(|file| {
        Some((file, file.strip_suffix(".tflite").or(file.strip_suffix(".onnx"))?))
    });
    for (file, name) in split.filter(|(_, name)| name.contains(only)) {
        let [inputs, outputs] = [".in", ".out"].map(|side| {
            let is_own = |file: &&String| {
                file.strip_prefix(name).is_some_and(|end| end == ".npz" || end.starts_with(side))
            };
            Vec::from_iter(names.iter().filter(is_own).map(|file| folder.join(file)))
        });
        let mut check = || {
            let model = source::load(&folder.join(file))?;
            let export = model.export_with(&Options::new())?;
            let inputs = ArrayFiles::new("input", &inputs).inputs(export.inputs())?;
            let outputs = ArrayFiles::new("expect", &outputs).outputs(export.outputs())?;
            let vectors = Vectors::new(&model, export, &inputs, &outputs, false)?;
            require(vectors.judge_host()).map(|()| models.push((name.into(), vectors)))?;
            let options = Options::new().with_max_ram(source::least_ram(&model)?);
            let (least, fitted) =
                (model.export_with(&options)?, model.export_with(&fitting::every_option(options))?);
            let in_strips = least.source().contains("for turn").then_some((IN_STRIPS, least));
            for (end, export) in in_strips.into_iter().chain([(FITTED, fitted)]) {
                let vectors = Vectors::new(&model, export, &inputs, &outputs, false)?;
                models.push((format!("{name}{end}"), vectors));
            }
            Ok(())
        };
        if !outputs.is_empty() {
            cell.check(name, check());
        }
    }
    Ok(models)
}

fn require(verdict: Result<Verdict>) -> Result<()> {
    verdict?.mismatch.map_or(Ok(()), |mismatch| Err(anyhow!(mismatch)))
}

/// A count that needs more products in one instruction than the board can make is a broken counter.
fn check_measures(board: Board, vectors: &Vectors, outcome: &Outcome) -> Result<()> {
    let Outcome { instructions, stack, .. } = *outcome;
    // A chosen CPU may have Helium.
    let most_products = if board.cpu.is_some() { 16 } else { 2 };
    ensure!(
        instructions > vectors.macs / most_products,
        "only {instructions} instructions were counted"
    );
    ensure!((1..8192).contains(&stack), "it took {stack} bytes of stack");
    Ok(())
}

/// The project's own models.
pub fn run(boards: &[Board], only: &str, report: &mut Report) -> Result<()> {
    let (cell, data) = (report.cell(SUITE, "eager"), root().join("tensor/tests/data"));
    let mut models = load(&data.join("models"), only, cell)?;
    models.extend(load(&data.join("operators"), only, cell)?);
    models.extend(load(&data.join("onnx/boards"), only, cell)?);
    let mut checks = models.iter().map(Check::of).collect::<Result<Vec<_>>>()?;
    if let Some((_, vectors)) = models.iter().find(|(name, _)| name == "dense_int8") {
        let source = format!("mod inner {{\n{}}}{THROUGH_REALS}", vectors.export.source());
        let job = Job { source, ..vectors.job()? };
        checks.push(Check { name: "dense_int8 through reals", vectors, job });
    }
    on_boards(&checks, boards, report)
}

/// The models in `folder`.
pub fn run_folder(folder: &Path, boards: &[Board], only: &str, report: &mut Report) -> Result<()> {
    let models = load(folder, only, report.cell(SUITE, "eager"))?;
    on_boards(&models.iter().map(Check::of).collect::<Result<Vec<_>>>()?, boards, report)
}

#[derive(Clone)]
struct Check<'a> {
    name: &'a str,
    vectors: &'a Vectors,
    job: Job,
}

impl<'a> Check<'a> {
    fn of((name, vectors): &'a Named) -> Result<Self> {
        let mut job = vectors.job()?;
        if name.ends_with(FITTED) {
            job.source = fitting::wrapped(&vectors.export);
        }
        Ok(Self { name, vectors, job })
    }
}

/// Many models share one program, since building is what takes the time.
fn on_boards(checks: &[Check<'_>], boards: &[Board], report: &mut Report) -> Result<()> {
    for &board in boards {
        // These call the same kernels, so one board is enough for them.
        let is_wanted = |check: &&Check<'_>| {
            let is_variant = [IN_STRIPS, FITTED].iter().any(|end| check.name.ends_with(end));
            board == CORTEX_M4 || boards.len() == 1 || !is_variant
        };
        let checks = Vec::from_iter(checks.iter().filter(is_wanted).cloned());
        let (cell, mut left) = (report.cell(SUITE, board.name()), &checks[..]);
        while !left.is_empty() {
            let mut bytes = 0;
            let fits = |Check { vectors: Vectors { export, .. }, .. }: &&Check<'_>| {
                bytes += export.constant_bytes() + export.arena_bytes();
                bytes <= BATCH.1
            };
            let batch;
            (batch, left) =
                left.split_at(left.iter().take(BATCH.0).take_while(fits).count().max(1));
            run_batch(batch, board, cell)?;
        }
    }
    Ok(())
}

fn run_batch(checks: &[Check<'_>], board: Board, cell: &mut Cell) -> Result<()> {
    let jobs = Vec::from_iter(checks.iter().map(|check| check.job.clone()));
    let firmware = Firmware::write(&jobs)?;
    if board == CORTEX_M4 {
        cell.check("clippy", firmware.lint(board));
    }
    match firmware.run(board, "release") {
        Ok((outcomes, _)) => {
            for (Check { name, vectors, .. }, outcome) in checks.iter().zip(outcomes) {
                let result = require(vectors.judge(&outcome.bytes));
                cell.check(name, result.and_then(|()| check_measures(board, vectors, &outcome)));
            }
        }
        Err(error) => cell.check(&format!("the firmware from {} on", checks[0].name), Err(error)),
    }
    Ok(())
}
