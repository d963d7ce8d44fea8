//! Runs exported modules on an emulated board, and measures them. The program around them is in `tensor/harness`.

use super::{Board, Build, Project};
use crate::export::{Export, Port};
use crate::{DType, Tensor};
use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSegment};
use std::fs;
use std::path::PathBuf;

/// The path in the project and the text of each file of that program.
const FILES: [(&str, &str); 6] = [
    ("Cargo.toml", include_str!("../../harness/manifest.toml")),
    ("Cargo.lock", include_str!("../../harness/versions.lock")),
    ("build.rs", include_str!("../../harness/build.rs")),
    ("src/main.rs", include_str!("../../harness/main.rs")),
    ("src/meter.rs", include_str!("../../harness/meter.rs")),
    ("src/runtime.rs", include_str!("../../harness/runtime.rs")),
];

/// The source of a module, the fields of its inputs and outputs, and what to run it on.
#[derive(Clone)]
pub struct Job {
    pub source: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub samples: usize,
    /// Whether to reset the module's state before each sample.
    pub resets: bool,
    /// The bytes of each input of each sample in turn.
    pub bytes: Vec<u8>,
}

/// What a board made of a job.
#[derive(Default)]
pub struct Outcome {
    /// The bytes of each output of each sample in turn.
    pub bytes: Vec<u8>,
    /// The most that one run took.
    pub instructions: u64,
    pub stack: usize,
}

impl Job {
    pub fn of(export: &Export, samples: usize, bytes: Vec<u8>) -> Self {
        let fields = |ports: &[Port]| ports.iter().map(|port| port.field().into()).collect();
        let (inputs, outputs) = (fields(export.inputs()), fields(export.outputs()));
        Self { source: export.source().into(), inputs, outputs, samples, resets: false, bytes }
    }
}

/// A project that makes one program of the modules of some jobs. Its profiles are `speed`, and `release` for size.
pub struct Harness {
    project: Project,
    /// The number of samples of each job.
    samples: Vec<usize>,
}

impl Harness {
    /// At first it holds a module that does nothing, so its [`flash`](Self::flash) is that of the harness alone.
    pub fn new(project: Project) -> Result<Self> {
        FILES.iter().try_for_each(|(path, text)| project.write(path, text))?;
        let nothing = Export::new(|x: &Tensor| Ok(x.clone()), &Tensor::zeros([1], DType::I8))?;
        let mut harness = Self { project, samples: Vec::new() };
        harness.hold(&[Job::of(&nothing, 0, Vec::new())]).map(|()| harness)
    }

    /// Replaces its jobs.
    pub fn hold(&mut self, jobs: &[Job]) -> Result<()> {
        self.write(jobs, "")
    }

    /// Replaces its jobs with one whose module has a hook, by which a run counts the instructions of each layer.
    pub fn hold_profiled(&mut self, job: Job) -> Result<()> {
        self.write(&[job], "time_layer")
    }

    fn write(&mut self, jobs: &[Job], hook: &str) -> Result<()> {
        let (mut modules, mut rows, mut bytes) = (String::new(), String::new(), Vec::new());
        for (number, job) in jobs.iter().enumerate() {
            let (inputs, outputs) = (job.inputs.join(", "), job.outputs.join(", "));
            modules += &format!("mod module_{number} {{\n{}}}\n", job.source);
            let before = if job.resets { " reset" } else { "" };
            rows += &format!("    module_{number}: [{inputs}] [{outputs}] ({hook}){before};\n");
            bytes.extend(u32::try_from(job.samples)?.to_le_bytes().iter().chain(&job.bytes));
        }
        self.samples = jobs.iter().map(|job| job.samples).collect();
        self.project.write("src/modules.rs", format!("{modules}jobs! {{\n{rows}}}\n"))?;
        self.project.write("inputs", bytes)
    }

    /// Holds the modules, and the program around them, to clippy.
    pub fn lint(&self, build: &Build<'_>) -> Result<()> {
        self.project.lint(build)
    }

    fn build(&self, build: &Build<'_>) -> Result<PathBuf> {
        let folder = self.project.build_with(build).map_err(|error| {
            // The rest of the linker's message is about files that the user has never seen.
            let printed = error.to_string();
            match printed.lines().filter_map(|line| line.split_once("will not fit in ")).next_back()
            {
                Some((_, overflow)) => {
                    anyhow::anyhow!("the model does not fit the board's {overflow}")
                }
                None => error,
            }
        })?;
        Ok(folder.join("harness"))
    }

    /// The bytes of the whole program in flash.
    pub fn flash(&self, build: &Build<'_>) -> Result<u64> {
        let bytes = fs::read(self.build(build)?)?;
        let elf = object::File::parse(&*bytes).map_err(anyhow::Error::msg)?;
        Ok(elf.segments().map(|segment| segment.file_range().1).sum())
    }

    /// The outcome of each job, and with a hook the instructions of each layer, summed over its strips. After each
    /// sample, `progress` gets the number that have run.
    pub fn run(
        &self,
        board: Board,
        build: &Build<'_>,
        progress: &dyn Fn(usize),
    ) -> Result<(Vec<Outcome>, Vec<u64>)> {
        let (folder, mut done, mut layers) = (self.project.folder(), 0, Vec::new());
        board.counting().watch(&self.build(build)?, folder, &mut |line| {
            if let Some((layer, ticks)) = parse_timing(line) {
                layers.resize(layers.len().max(layer + 1), 0);
                layers[layer] += board.instructions(ticks);
            } else {
                done += 1;
                progress(done);
            }
        })?;
        let (outputs, measures) =
            (fs::read(folder.join("outputs"))?, fs::read(folder.join("measures"))?);
        let words = Vec::from_iter(measures.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let (mut runs, mut outputs) = (words.as_chunks().0.iter(), &outputs[..]);
        let mut outcomes = Vec::new();
        for &samples in &self.samples {
            let mut outcome = Outcome::default();
            for _ in 0..samples {
                let &[ticks, stack, len] = runs.next().context("the board left out a sample")?;
                ensure!(stack != u32::MAX, "the stack overflowed");
                outcome.bytes.extend(outputs.split_off(..len as usize).context("no output")?);
                outcome.instructions = outcome.instructions.max(board.instructions(ticks));
                outcome.stack = outcome.stack.max(stack as usize);
            }
            outcomes.push(outcome);
        }
        Ok((outcomes, layers))
    }
}

/// The number of a layer and its ticks, if the hook printed this `line`.
fn parse_timing(line: &str) -> Option<(usize, u32)> {
    let (layer, ticks) = line.split_once(' ')?;
    layer.parse().ok().zip(ticks.parse().ok())
}
