//! Modules that are fitted into firmware: as C libraries, in shared arenas, and with their weights in files.

pub mod c;
mod weights;

use super::Report;
use crate::board::CORTEX_M4;
use crate::shell::{self, cargo, target};
use anyhow::Result;
use keepdim::export::{Export, Options};

pub fn run(report: &mut Report) -> Result<()> {
    shell::run(&mut cargo("build --quiet --workspace --all-features --bin keepdim"))?;
    let cell = report.cell("fitting", CORTEX_M4.triple);
    cell.check("weights", weights::check());
    cell.check("C", c::check(&target().join("debug/keepdim")));
    Ok(())
}

/// `options` with all that changes how a module is called. `cortex-m-rt` leaves that section as it finds it.
pub fn every_option(options: Options) -> Options {
    options.with_arena_section(".uninit.arena").with_weights_file().with_hook()
}

/// Words that hold `bytes`, as the items of an array in Rust or in C.
fn words(bytes: &[u8]) -> String {
    let each = bytes.as_chunks().0.iter().map(|&word| format!("{:#x}", u64::from_le_bytes(word)));
    Vec::from_iter(each).join(", ")
}

/// The source of a module with [`every_option`], wrapped so that it is called as a plain one is. A run fails unless its
/// hook sees each layer end before the next begins.
pub fn wrapped(export: &Export) -> String {
    let file = export.weights_file().unwrap_or_default();
    let (saved, argument) = match export.state() {
        [] => ("", ""),
        _ => (
            "static mut SAVED: inner::Saved = inner::Saved::new();",
            ", (&raw mut SAVED).as_mut().unwrap()",
        ),
    };
    format!(
        "mod inner {{\n{source}}}
use keepdim_kernels::planned::Event;
static FILE: [u64; {len}] = [{words}];
{saved}
pub struct Model(Option<(inner::Model<'static>, inner::Weights<'static>)>);
impl Model {{
    pub const fn new() -> Self {{ Self(None) }}
    pub fn inputs(&mut self) -> inner::Inputs<'_> {{
        // SAFETY: there is one model, and this runs once.
        let new = || unsafe {{ inner::Model::new(inner::arena(){argument}).unwrap() }};
        self.0.get_or_insert_with(|| (new(), inner::Weights::open(bytemuck::cast_slice(&FILE)).unwrap())).0.inputs()
    }}
    pub fn run(&mut self) -> Result<inner::Outputs<'_>, ()> {{
        let ((model, weights), mut open, mut is_right) = (self.0.as_mut().unwrap(), None, true);
        let outputs = model.run(weights, &mut |event| is_right &= match event {{
            Event::Begin(layer) => open.replace(layer).is_none() && inner::LAYERS.get(layer).is_some(),
            Event::End(layer) => open.take() == Some(layer),
        }});
        outputs.ok().filter(|_| is_right && open.is_none()).ok_or(())
    }}
}}
",
        source = export.source(),
        len = file.len() / 8,
        words = words(file),
    )
}
