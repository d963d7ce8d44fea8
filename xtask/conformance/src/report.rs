//! Runs whole suites, and says what went wrong.

use crate::audit::{Suspect, suspect};
use crate::{Cases, EncodeError, Outcome, Suite, encode};
use keepdim_autodiff::{Device, Differentiable};
use std::{collections::BTreeMap, fmt};

/// The number of failures that a report prints.
const SHOWN: usize = 10;

/// Runs every case of `suites` on `device`, and looks for the primitive behind each failure.
///
/// The error is for a line that is not a case. [`SUITES`](crate::SUITES) has none.
pub fn check<B: Differentiable>(
    device: &Device<B>,
    suites: &[Suite<'_>],
) -> Result<Report, EncodeError> {
    let mut report = Report::default();
    for suite in suites {
        for case in Cases::new(&encode(suite.lines)?) {
            match case.run(device) {
                Outcome::Passed => report.passed += 1,
                Outcome::Unsupported(what) | Outcome::Skipped(what) => {
                    *report.unsupported.entry(what).or_default() += 1;
                }
                Outcome::Failed(why) => report.failures.push(Failure {
                    case: case.name().to_string(),
                    why: why.to_string(),
                    suspect: suspect(&case, device),
                }),
            }
        }
    }
    Ok(report)
}

/// What [`check`] found. It prints the first failures, the suspects, what is unsupported, and totals.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The number of cases that passed.
    pub passed: usize,
    /// The cases that failed, in order.
    pub failures: Vec<Failure>,
    /// Each thing that the back end does not support, and the number of cases that stopped there.
    pub unsupported: BTreeMap<&'static str, usize>,
}

/// A case that failed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// Its name.
    pub case: String,
    /// What differed from the expected result.
    pub why: String,
    /// The likely cause. There is none if every primitive agrees with keepdim's kernels, as when
    /// the fault is in an upload, a download or lazy evaluation, or in rounding that builds up.
    pub suspect: Option<Suspect>,
}

impl Report {
    /// Whether none failed and at least one passed. Unsupported cases count neither way.
    pub fn is_success(&self) -> bool {
        self.failures.is_empty() && self.passed > 0
    }

    /// The name of each primitive that is suspected, and the number of failures that it is behind.
    pub fn suspects(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for suspect in self.failures.iter().flat_map(|failure| &failure.suspect) {
            *counts.entry(suspect.op.name()).or_default() += 1;
        }
        counts
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.case, self.why)?;
        self.suspect.iter().try_for_each(|suspect| write!(f, "\n    {suspect}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for failure in self.failures.iter().take(SHOWN) {
            writeln!(f, "FAILED {failure}")?;
        }
        if self.failures.len() > SHOWN {
            writeln!(f, "and {} more", self.failures.len() - SHOWN)?;
        }
        for (title, counts) in [("suspects", &self.suspects()), ("unsupported", &self.unsupported)]
        {
            let items: Vec<_> = counts.iter().map(|(name, n)| format!("{name} ({n})")).collect();
            if !items.is_empty() {
                writeln!(f, "{title}: {}", items.join(", "))?;
            }
        }
        let (failed, unsupported) = (self.failures.len(), self.unsupported.values().sum::<usize>());
        write!(f, "{} passed, {failed} failed, {unsupported} unsupported", self.passed)
    }
}
