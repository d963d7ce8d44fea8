//! The flags that say how a model is compiled.

use keepdim::export;

#[derive(clap::Args, Default, PartialEq)]
pub struct Options {
    /// The most bytes that the arena may take. The fastest plan that fits is chosen.
    #[arg(long, value_name = "BYTES")]
    max_ram: Option<usize>,
    /// Choose size over speed for floats: some kilobytes less flash, for several times the instructions.
    #[arg(long)]
    small_code: bool,
}

impl Options {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn to_export(&self) -> export::Options {
        let options = export::Options::new();
        let options = if self.small_code { options.with_small_code() } else { options };
        self.max_ram.into_iter().fold(options, export::Options::with_max_ram)
    }
}

/// Cargo's `opt-level`.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Level {
    #[default]
    #[value(name = "3")]
    Speed,
    #[value(name = "z")]
    Size,
}

impl Level {
    /// The harness's profile that has it.
    pub fn profile(self) -> &'static str {
        if let Self::Speed = self { "speed" } else { "release" }
    }

    pub fn in_manifest(self) -> &'static str {
        if let Self::Speed = self { "3" } else { "\"z\"" }
    }
}
