//! The statements of a run, under their comments, and between the calls of a user's hook.

use super::calls::Writer;
use crate::Caller;

#[derive(Default)]
pub(super) struct Body {
    pub text: String,
    /// The calls alone.
    pub calls: String,
    /// The name of each layer that the hook is told of.
    pub layers: Vec<String>,
    pub problems: Vec<String>,
    has_hook: bool,
    /// Whether the hook has been told that the last of `layers` has begun, and not yet that it has ended.
    is_in_layer: bool,
    depth: usize,
}

impl Body {
    /// Each of `headings` is a serial, and a comment that goes above the code for the values from that serial on.
    ///
    /// A layer is the code under one heading. With no headings, it is that of one of the user's calls.
    pub fn write(writer: &mut Writer<'_>, mut headings: &[(u64, String)], has_hook: bool) -> Self {
        let (program, mut body) = (writer.program, Self { has_hook, depth: 2, ..Self::default() });
        let (mut heading, mut last, has_headings) = (None, None, !headings.is_empty());
        for (position, instruction) in
            program.instructions.iter().enumerate().filter(|(_, it)| !it.output.is_empty())
        {
            let due = headings.partition_point(|&(serial, _)| Some(serial) < instruction.serial);
            let new = headings.split_off(..due).and_then(<[_]>::last).map(|(_, text)| text.clone());
            heading = new.clone().or(heading);
            let caller = instruction.caller.filter(|&caller| last.replace(caller) != Some(caller));
            let layer = if has_headings { new.clone() } else { caller.map(describe) };

            let chain = program.chain_at(position);
            let opened = chain.filter(|chain| chain.instructions.start == position);
            if layer.is_some() || opened.is_some() {
                body.leave();
            }
            if let Some(chain) = opened {
                body.call(&format!("for turn in 0..{} {{", chain.turns));
                body.depth += 1;
            }
            // A loop that starts within an operator says again which that is.
            let comments = [
                heading.clone().filter(|_| new.is_some() || opened.is_some()),
                caller.map(describe),
            ];
            comments.iter().flatten().for_each(|comment| body.line(&format!("// {comment}")));
            body.enter(layer);
            match writer.instruction(instruction) {
                Ok(calls) => calls.iter().for_each(|call| body.call(call)),
                Err(kind) => {
                    let step = instruction.caller.map_or("a step".into(), describe);
                    body.problems.push(format!("{step}: {kind}"));
                }
            }
            if chain.is_some_and(|chain| chain.instructions.end == position + 1) {
                body.leave();
                body.depth -= 1;
                body.call("}");
            }
        }
        body.leave();
        body
    }

    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "    ".repeat(self.depth));
    }

    fn call(&mut self, call: &str) {
        self.line(call);
        self.calls += call;
    }

    /// Begins a `new` layer, or else goes on with the last.
    fn enter(&mut self, new: Option<String>) {
        if self.has_hook && !std::mem::replace(&mut self.is_in_layer, true) {
            self.layers.extend(new.or_else(|| self.layers.is_empty().then(|| "copy".into())));
            self.line(&format!("hook(planned::Event::Begin({}));", self.layers.len() - 1));
        }
    }

    fn leave(&mut self) {
        if std::mem::take(&mut self.is_in_layer) {
            self.line(&format!("hook(planned::Event::End({}));", self.layers.len() - 1));
        }
    }
}

/// The call, without the folders of its file, which differ from one machine to the next.
fn describe(caller: Caller) -> String {
    let file = caller.location().file().rsplit(['/', '\\']).next().unwrap_or_default();
    format!(
        "{}, {}:{}",
        caller.operation().escape_default(),
        file.escape_default(),
        caller.location().line()
    )
}
