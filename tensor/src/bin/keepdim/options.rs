//! The flags that say how a model is compiled.

use keepdim::export;

#[derive(clap::Args, Default, PartialEq)]
pub struct Options {
    /// The most bytes that the arena may take. The fastest plan that fits is chosen.
    #[arg(long, value_name = "BYTES")]
    max_ram: Option<usize>,
}

impl Options {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn to_export(&self) -> export::Options {
        let options = export::Options::new();
        self.max_ram.into_iter().fold(options, export::Options::with_max_ram)
    }
}
