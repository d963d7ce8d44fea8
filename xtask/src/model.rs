//! Runs exported modules on an emulated board, and measures them.

use crate::board::{Board, firmware_cargo};
use crate::shell::{self, target};
use anyhow::{Context, Result, ensure};
use keepdim::export::{Export, Port};
use keepdim::{DType, Tensor};
use object::{Object, ObjectSegment};
use std::fs::{self, File};
use std::path::PathBuf;

/// The variable that tells `xtask/firmware/exported/src/bin/model.rs` which file to include.
const VARIABLE: &str = "KEEPDIM_JOBS";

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

/// The flash that a program takes around a module that does nothing.
pub fn harness_flash(board: Board, profile: &str) -> Result<u64> {
    let nothing = Export::new(|x: &Tensor| Ok(x.clone()), &Tensor::zeros([1], DType::I8))?;
    Firmware::write(&[Job::of(&nothing, 0, Vec::new())])?.flash(board, profile)
}

/// One program that holds the modules of some jobs. Only one exists at a time, since all are built
/// in one place.
pub struct Firmware<'a> {
    jobs: &'a [Job],
    folder: PathBuf,
    _lock: File,
}

impl<'a> Firmware<'a> {
    pub fn write(jobs: &'a [Job]) -> Result<Self> {
        let folder = target().join("firmware/model");
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        let (mut modules, mut rows, mut bytes) = (String::new(), String::new(), Vec::new());
        for (number, job) in jobs.iter().enumerate() {
            let (inputs, outputs) = (job.inputs.join(", "), job.outputs.join(", "));
            modules += &format!("mod module_{number} {{\n{}}}\n", job.source);
            let before = if job.resets { " reset" } else { "" };
            rows += &format!("    module_{number}: [{inputs}] [{outputs}]{before};\n");
            bytes.extend(u32::try_from(job.samples)?.to_le_bytes().iter().chain(&job.bytes));
        }
        fs::write(folder.join("modules.rs"), format!("{modules}jobs! {{\n{rows}}}\n"))?;
        fs::write(folder.join("inputs"), bytes)?;
        Ok(Self { jobs, folder, _lock: lock })
    }

    /// Holds the modules, and the program around them, to clippy.
    pub fn lint(&self, board: Board) -> Result<()> {
        let arguments = format!(
            "clippy --quiet --release --locked --target {} --bin model -- -D warnings",
            board.triple
        );
        let mut command = firmware_cargo("exported", &arguments);
        command.env(VARIABLE, self.folder.join("modules.rs"));
        shell::run(board.configure(&mut command)?)
    }

    fn build(&self, board: Board, profile: &str) -> Result<PathBuf> {
        let path = self.folder.join("modules.rs");
        board.build_with(&[(VARIABLE, &path.to_string_lossy())], "exported", profile, "model", "")
    }

    /// The bytes of the whole program in flash.
    pub fn flash(&self, board: Board, profile: &str) -> Result<u64> {
        let bytes = fs::read(self.build(board, profile)?)?;
        let elf = object::File::parse(&*bytes).map_err(anyhow::Error::msg)?;
        Ok(elf.segments().map(|segment| segment.file_range().1).sum())
    }

    /// The outcome of each job, and the instructions from each call of `mark` to the next.
    pub fn run(&self, board: Board, profile: &str) -> Result<(Vec<Outcome>, Vec<u64>)> {
        let printed = board.counting().output_in(&self.build(board, profile)?, &self.folder)?;
        let marks = printed.lines().filter_map(|line| line.parse().ok());
        let (outputs, measures) =
            (fs::read(self.folder.join("outputs"))?, fs::read(self.folder.join("measures"))?);
        let words = Vec::from_iter(measures.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let (mut runs, mut outputs) = (words.as_chunks().0.iter(), &outputs[..]);
        let mut outcomes = Vec::new();
        for job in self.jobs {
            let mut outcome = Outcome::default();
            for _ in 0..job.samples {
                let &[ticks, stack, len] = runs.next().context("the board left out a sample")?;
                ensure!(stack != u32::MAX, "the stack overflowed");
                outcome.bytes.extend(outputs.split_off(..len as usize).context("no output")?);
                outcome.instructions = outcome.instructions.max(board.instructions(ticks));
                outcome.stack = outcome.stack.max(stack as usize);
            }
            outcomes.push(outcome);
        }
        Ok((outcomes, marks.map(|ticks| board.instructions(ticks)).collect()))
    }
}
