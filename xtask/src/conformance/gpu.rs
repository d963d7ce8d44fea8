//! Runs the cases with every input on the GPU. A machine with no adapter fails, and skips nothing.

use super::{Report, Suite};
use anyhow::{Context, Result};
use keepdim::{Dyn, Gpu, Parameters, Tensor, ToDevice};
use keepdim_conformance::{Cases, Outcome};

/// What an adapter that lacks a type says. Only for these may a case be skipped.
const LACKS: [&str; 2] = ["this GPU has no f64", "this GPU has no 64-bit integers"];

pub fn run(suites: &[Suite], report: &mut Report) -> Result<()> {
    let gpu = Gpu::open().context("`cargo xtask setup` installs a software driver")?;
    println!("on {}", gpu.name());
    for suite in suites {
        let cell = report.cell(&suite.name, "gpu");
        for case in Cases::new(&suite.stream) {
            let mut is_there = true;
            let outcome = case.run_with::<Dyn>(&gpu, &mut |program, arguments| {
                let results = program(arguments);
                results.visit(|_, y: &Tensor| {
                    is_there &= y.ty().is_err() || !y.device().handle().is_host()
                });
                results.to_cpu()
            });
            let name = case.name();
            match &outcome {
                Outcome::Failed(why) if LACKS.iter().any(|lack| why.as_str().contains(lack)) => {
                    cell.skip(name.as_str(), why.as_str())
                }
                _ if !is_there => cell.fail(name.as_str(), "a result was not on the GPU"),
                _ => cell.record(name.as_str(), &outcome),
            }
        }
    }
    Ok(())
}
