//! Where `keepdim run` computes.

use crate::Result;
use keepdim::{Device, Dyn};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Choice {
    Cpu,
    /// The best adapter for Vulkan, Metal or DirectX 12. Quantised layers still run on the CPU.
    Gpu,
}

impl Choice {
    pub fn open(self) -> Result<Device<Dyn>> {
        match self {
            Self::Cpu => Ok(Device::default()),
            #[cfg(feature = "gpu")]
            Self::Gpu => {
                let gpu = keepdim::Gpu::open()?;
                if gpu.is_software() {
                    use std::io::Write;
                    let note = "is a software driver, and is slower than --device cpu";
                    _ = writeln!(std::io::stderr(), "note: {} {note}", gpu.name());
                }
                Ok(gpu.into())
            }
            #[cfg(not(feature = "gpu"))]
            Self::Gpu => {
                Err("this build has no GPU support: install it with `--features cli,gpu`".into())
            }
        }
    }
}
