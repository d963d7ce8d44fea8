//! A compiled graph as text for people.

use super::Executable;
use super::step::Step;
use super::task::{Task, Whole, Work};
use crate::ir::Kind;
use crate::loops::Slot;
use std::fmt;

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |slot: Slot| format!("%{slot}");
        for (slot, ty, kind) in &self.given {
            match kind {
                Kind::Argument(position) => writeln!(f, "%{slot}: {ty} = argument {position}")?,
                _ => writeln!(f, "%{slot}: {ty} = constant")?,
            }
        }
        for Step { tasks, bands, .. } in &self.steps {
            let indent =
                if tasks.len() > 1 { writeln!(f, "in {bands} bands:").map(|()| "  ")? } else { "" };
            for task @ Task { work, results, .. } in tasks {
                write!(f, "{indent}{} = ", list(results, |(slot, ty)| format!("%{slot}: {ty}")))?;
                let inputs = list(task.inputs(), name);
                match work {
                    Work::Kernel(kernel) => writeln!(f, "{}({inputs})", kernel.op.name()),
                    Work::Whole(whole, operands) => match &**whole {
                        #[cfg(feature = "export")]
                        Whole::Layer(kernel) => writeln!(f, "{}({inputs})", kernel.name()),
                        Whole::Inference { kernel, .. } => {
                            writeln!(f, "{} of ({inputs})", kernel.describe(operands.len() > 1))
                        }
                        Whole::Accumulate(op) => writeln!(f, "Add{}({inputs})", op.name()),
                        Whole::SetSlice(op) => writeln!(f, "{}({inputs})", op.name()),
                        Whole::Part(start) => writeln!(f, "the part of {inputs} from byte {start}"),
                        Whole::Scan(scan, body) => {
                            let body = body.to_string().replace('\n', "\n    ");
                            writeln!(f, "{} steps from ({inputs}) of:\n    {body}", scan.steps)
                        }
                        Whole::Join(_) => writeln!(f, "Concat({inputs})"),
                    },
                    Work::Loop(tiled) => {
                        let ops = list(&tiled.summary, |&(op, count)| {
                            if count == 1 { op.into() } else { format!("{count} {op}") }
                        });
                        writeln!(f, "loop over {} of ({inputs}) {{ {ops} }}", tiled.space)
                    }
                }?;
            }
        }
        write!(f, "return {}", list(&self.outputs, |output| name(output.slot)))
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}
