//! `keepdim measure`.

use crate::calibration::Calibration;
use crate::model::Shapes;
use crate::options::{Level, Options};
use crate::output::{self, described, tell};
use crate::{Result, compile, input, progress};
use keepdim::Tensor;
use keepdim::export::{Export, Port};
use keepdim::firmware::board::{CORTEX_M4, Choice};
use keepdim::firmware::{
    ArrayFiles, Board, Build, Harness, Job, Outcome, Project, Vectors, Verdict,
};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx file.
    model: PathBuf,
    /// A .npy file with samples along its first axis. Give one for each input, or one .npz file with
    /// the inputs' names, or with `input0`, `input1` and so on.
    #[arg(long, short, value_name = "FILE", required = true)]
    input: Vec<PathBuf>,
    /// A .npy file with the results. Give one for each output, or one .npz file likewise
    /// [default: the host's results].
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// Takes real values of any dtype for --input and --expect, and quantises or casts them.
    #[arg(long)]
    real: bool,
    /// Starts each sample from the model's first state. Without this, state carries over from one to the next.
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    board: Choice,
    /// Cargo's opt-level for the firmware, which is built with LTO.
    #[arg(long, value_name = "LEVEL", default_value = "3")]
    opt_level: Level,
    /// Also counts the instructions of each layer, on the first sample.
    #[arg(long)]
    layers: bool,
    /// Builds in keepdim-harness within this folder, and keeps that so that the next run is quicker [default: a
    /// temporary folder].
    #[arg(long, value_name = "FOLDER")]
    build_dir: Option<PathBuf>,
    #[command(flatten)]
    shapes: Shapes,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    calibration: Calibration,
}

/// A model that is ready for a board.
struct Subject {
    vectors: Vectors,
    /// Whether it rounds computed floats to integers.
    rounds: bool,
    /// For --layers, its module with a hook.
    hooked: Option<Export>,
}

struct Figures {
    outcome: Outcome,
    flash: u64,
    /// The instructions of each layer.
    layers: Vec<u64>,
}

/// The status is a failure if a sample does not match. The figures are printed even then.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let board = arguments.board.board().map_err(described)?.unwrap_or(CORTEX_M4);
    let build = board.settings(arguments.opt_level.profile());
    let checks = [board.check_emulator(), build.check_installed()];
    let missing = Vec::from_iter(checks.into_iter().filter_map(|check| check.err().map(described)));
    if !missing.is_empty() {
        return Err(missing.join("\nerror: ").into());
    }

    let subject = arguments.load()?;
    let figures = arguments.measure(&subject, board, &build).map_err(described)?;
    let verdict = subject.vectors.judge(&figures.outcome.bytes).map_err(described)?;
    if let Some(hooked) = &subject.hooked {
        output::print(profile(hooked.layers(), &figures.layers))?;
    }
    // Before the summary, so that that is last even when the two streams are joined.
    verdict.mismatch.iter().for_each(|mismatch| tell("error", mismatch));
    output::print(summary(&subject, &figures, &verdict))?;
    Ok(if verdict.mismatch.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Arguments {
    fn load(&self) -> Result<Subject> {
        let (model, _) = self.calibration.apply(self.shapes.load(&self.model)?, self.reset)?;
        let (options, is_calibrated) = (self.options.to_export(), self.calibration.is_given());
        let export = compile::export(&model, &options)?;
        let hooked =
            self.layers.then(|| compile::export(&model, &options.with_hook())).transpose()?;

        let admit = |arrays: &mut [Tensor], ports: &[Port]| {
            arrays.iter_mut().zip(ports).for_each(|(x, port)| *x = input::admit_real(x, port));
        };
        let mut inputs = ArrayFiles::new("input", &self.input).inputs(export.inputs())?;
        // With --calibration they are real values in any dtype, as the calibration samples are.
        if self.real || is_calibrated {
            admit(&mut inputs, export.inputs());
        }
        let mut given = ArrayFiles::new("expect", &self.expect).outputs(export.outputs())?;
        if self.real {
            admit(&mut given, export.outputs());
        }
        tell("note", "running the samples on the host");
        let mut vectors =
            Vectors::new(&model, export, &inputs, &given, self.reset).map_err(described)?;
        let rounds = is_calibrated || model.rounds_computed_floats().map_err(described)?;
        if rounds {
            vectors.allow_for_rounding();
        }
        Ok(Subject { vectors, rounds, hooked })
    }

    fn measure(
        &self,
        subject: &Subject,
        board: Board,
        build: &Build<'_>,
    ) -> anyhow::Result<Figures> {
        // It has a folder of its own, since it would replace a Cargo.toml of the user's.
        let kept =
            self.build_dir.as_ref().map(|folder| Project::at(&folder.join("keepdim-harness")));
        let mut harness = Harness::new(kept.unwrap_or_else(Project::temporary)?)?;
        tell("note", format_args!("building the kernels for {}", board.name()));
        let (empty, job) = (harness.flash(build)?, subject.vectors.job()?);

        tell("note", "building the model");
        harness.hold(std::slice::from_ref(&job))?;
        let flash = harness.flash(build)?.saturating_sub(empty);
        tell("note", "running the samples under QEMU");
        let report = progress::reporter();
        let outcome =
            harness.run(board, build, &|done| report("running", done, job.samples))?.0.remove(0);
        drop(report);

        let mut layers = Vec::new();
        if let Some(hooked) = &subject.hooked {
            tell("note", "building and running the model again, with a hook around each layer");
            harness.hold_profiled(Job { source: hooked.source().into(), samples: 1, ..job })?;
            layers = harness.run(board, build, &|_| {})?.1;
        }
        Ok(Figures { outcome, flash, layers })
    }
}

/// A table of the layers of these `names`, which took these `counts` of instructions.
fn profile(names: &[String], counts: &[u64]) -> String {
    let total = counts.iter().sum::<u64>().max(1) as f64;
    let rows = counts.iter().zip(names).map(|(&count, name)| {
        format!("{count:>12} {:>5.1}%  {name}\n", 100.0 * count as f64 / total)
    });
    format!("instructions  share  operator\n{}", String::from_iter(rows))
}

/// A line for people, and one of JSON.
fn summary(subject: &Subject, figures: &Figures, verdict: &Verdict) -> String {
    let Figures { outcome: Outcome { instructions, stack, .. }, flash, .. } = figures;
    let Verdict { matched, strictly_matched, gap, .. } = verdict;
    let (samples, arena) = (subject.vectors.samples, subject.vectors.export.arena_bytes());
    let strictly = match subject.rounds {
        true => format!(", {strictly_matched} of {samples} samples within the strict tolerance"),
        false => String::new(),
    };
    format!(
        r#"arena {arena} bytes, stack {stack} bytes, largest difference {gap:.1e}{strictly}
{{"samples": {samples}, "matched": {matched}, "instructions": {instructions}, "flash": {flash}, "ram": {}}}
"#,
        arena + stack
    )
}
