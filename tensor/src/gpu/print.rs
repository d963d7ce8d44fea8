//! A compiled graph as text for people.

use super::part::{Form, Part};
use super::{Executable, Step};
use crate::ir::Kind;
use std::fmt;

/// The operations of each part, each with its count.
pub(super) fn summary<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    let of = |part: &Part| {
        let names = part.terms.iter().map(|term| match &term.form {
            Form::Apply(op) => op.name(),
            Form::MultiplyAdd => "MultiplyAdd",
            Form::Offset { .. } => "Gather",
            Form::Scatter { .. } => "ScatterAdd",
            _ => "",
        });
        let mut counts = Vec::<(&str, usize)>::new();
        for name in
            names.chain(part.outputs.iter().map(|it| it.reducer.name())).filter(|it| !it.is_empty())
        {
            match counts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, count)) => *count += 1,
                None => counts.push((name, 1)),
            }
        }
        let show = |(name, count): (&str, usize)| {
            if count == 1 { name.into() } else { format!("{count} {name}") }
        };
        if counts.is_empty() {
            "Copy".into()
        } else {
            Vec::from_iter(counts.into_iter().map(show)).join(", ")
        }
    };
    format!("{{ {} }}", Vec::from_iter(parts.map(of)).join("; "))
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = &self.slots.types;
        for &(slot, _, ref kind) in &self.given {
            match kind {
                Kind::Argument(position) => {
                    writeln!(f, "%{slot}: {} = argument {position}", types[slot])?
                }
                _ if self.slots.is_scalar[slot] => {
                    writeln!(f, "%{slot}: {} = scalar", types[slot].dtype())?
                }
                _ => writeln!(f, "%{slot}: {} = constant", types[slot])?,
            }
        }
        for (step, _) in &self.steps {
            let (results, inputs): (Vec<_>, Vec<_>) =
                step.slots().into_iter().partition(|&(_, writes)| writes);
            let results = Vec::from_iter(
                results.iter().map(|&(slot, _)| format!("%{slot}: {}", types[slot])),
            );
            let inputs =
                Vec::from_iter(inputs.iter().map(|(slot, _)| format!("%{slot}"))).join(", ");
            write!(f, "{} = ", results.join(", "))?;
            match step {
                Step::Dispatch(kernel) => writeln!(f, "dispatch of ({inputs}): {}", kernel.title),
                Step::Host(call) => writeln!(f, "{}({inputs}), on the host", call.name),
                Step::Reuse(..) => writeln!(f, "the memory of {inputs}"),
            }?;
        }
        let outputs = Vec::from_iter(self.outputs.iter().map(|output| format!("%{}", output.slot)));
        let (results, checks) = outputs.split_at(outputs.len() - self.dependencies.checks.len());
        if !checks.is_empty() {
            writeln!(f, "check {} in the background", checks.join(", "))?;
        }
        write!(f, "return {}", results.join(", "))
    }
}
