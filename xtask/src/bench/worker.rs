//! One system running one workload, in a process of its own.
//!
//! A worker says `ready`, and then for each line that it reads, runs for a while and answers with its
//! best time and a sample of its results.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// The time after which a worker takes no more turns.
const BUDGET: Duration = Duration::from_secs(6);
/// How far a peer's results may be from keepdim's, as a share of the largest.
const TOLERANCE: f64 = 2e-3;
/// The same for the distributions of random results. Those of 600,000 draws differ by about 0.001.
const RANDOM_TOLERANCE: f64 = 6e-3;

pub struct Worker {
    pub system: &'static str,
    process: Child,
    answers: BufReader<ChildStdout>,
    pub seconds: f64,
    spent: Duration,
    /// How far its resident memory rose above what the inputs took, where the system tells.
    pub extra_bytes: Option<u64>,
    resident_at_start: Option<u64>,
    samples: Vec<Vec<f64>>,
}

impl Worker {
    /// `None` if the system has no such workload.
    pub fn start(
        system: &'static str,
        command: &mut Command,
        workload: &str,
        threads: usize,
    ) -> Result<Option<Self>> {
        for variable in [
            "RAYON_NUM_THREADS",
            "OMP_NUM_THREADS",
            "MKL_NUM_THREADS",
            "OPENBLAS_NUM_THREADS",
            "MATMUL_NUM_THREADS",
            "RTEN_NUM_THREADS",
        ] {
            command.env(variable, threads.to_string());
        }
        let mut process = command
            .args([system, workload])
            .env("KEEPDIM_BENCH_MODELS", super::peers::models())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("a worker has no output")?);
        let mut worker = Self {
            system,
            process,
            answers,
            seconds: f64::INFINITY,
            spent: Duration::ZERO,
            extra_bytes: None,
            resident_at_start: None,
            samples: Vec::new(),
        };
        if worker.answer()?.trim() != "ready" {
            return Ok(None);
        }
        // Writing 5 resets the peak to the present.
        let is_reset =
            std::fs::write(format!("/proc/{}/clear_refs", worker.process.id()), "5").is_ok();
        worker.resident_at_start = worker.memory("VmRSS:").filter(|_| is_reset);
        Ok(Some(worker))
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, "the worker of {} stopped", self.system);
        Ok(line)
    }

    fn memory(&self, key: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        let kibibytes: u64 = status
            .lines()
            .find_map(|line| line.strip_prefix(key))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()?;
        Some(kibibytes * 1024)
    }

    pub fn measure(&mut self) -> Result<()> {
        // A time of seconds varies little, and twenty of them would take minutes.
        if self.spent > BUDGET {
            return Ok(());
        }
        let start = Instant::now();
        writeln!(self.process.stdin.as_ref().context("a worker has no input")?)?;
        let mut answer: Value = serde_json::from_str(&self.answer()?)?;
        self.seconds =
            self.seconds.min(answer["seconds"].as_f64().context("a worker gave no time")?);
        self.spent += start.elapsed();
        self.samples = serde_json::from_value(answer["samples"].take())?;
        self.extra_bytes = self
            .memory("VmHWM:")
            .zip(self.resident_at_start)
            .map(|(peak, start)| peak.saturating_sub(start));
        Ok(())
    }

    pub fn check_against(&self, own: &Self, is_random: bool) -> Result<()> {
        let tolerance = if is_random { RANDOM_TOLERANCE } else { TOLERANCE };
        let lengths = |worker: &Self| worker.samples.iter().map(Vec::len).collect::<Vec<_>>();
        ensure!(
            !own.samples.is_empty() && lengths(self) == lengths(own),
            "{} gives results of other sizes",
            self.system
        );
        for (result, (theirs, ours)) in self.samples.iter().zip(&own.samples).enumerate() {
            let allowed = tolerance * ours.iter().fold(0.0, |largest, x| x.abs().max(largest));
            if let Some((theirs, ours)) =
                theirs.iter().zip(ours).find(|(theirs, ours)| (*theirs - *ours).abs() > allowed)
            {
                bail!("result {result} has {theirs} from {}, but {ours} from keepdim", self.system);
            }
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
