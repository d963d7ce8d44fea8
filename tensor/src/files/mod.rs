//! Tensors, models and checkpoints in `.safetensors`, `.npy` and `.npz` files. It needs the feature
//! `files`.
//!
//! | for | use |
//! |---|---|
//! | one tensor | [`TensorFile`]: `Tensor::load(path)`, `x.save(path)` |
//! | a model's weights | [`WeightsFile`]: `model.load_weights(path)`, `model.save_weights(path)` |
//! | tensors by name, to pick or rename | [`StateDict`] |
//! | resuming training | [`Checkpoint`] |
//! | listing a file, reading part of it, or converting it | [`Reader`] |
//!
//! ```
//! use keepdim::files::prelude::*;
//! use keepdim::prelude::*;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//!
//! let trained = Linear::new(4, 2, &mut Init::new(7));
//! trained.save_weights(&path)?;
//!
//! let mut model = Linear::new(4, 2, &mut Init::new(0));
//! model.load_weights(&path)?;
//! assert_eq!(model.weight.to_vec::<f32>()?, trained.weight.to_vec::<f32>()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To read a model that is in shards, name its index, such as `model.safetensors.index.json`.
//!
//! Reading tells the format from the content, and saving from the extension. Saving is atomic: the
//! path holds either the old file or the whole new one.

pub(crate) mod atomic;
mod checkpoint;
mod convert;
mod encoding;
mod entry;
mod error;
mod format;
mod literal;
mod npy;
mod npz;
mod reader;
mod safetensors;
mod shards;
mod state_dict;
mod traits;
mod writer;

pub use checkpoint::Checkpoint;
pub use convert::Change;
pub use entry::Entry;
pub use error::{Error, ErrorKind, Result};
pub use reader::Reader;
pub use state_dict::StateDict;
pub use traits::{TensorFile, WeightsFile};

/// What most programs use of this module.
pub mod prelude {
    pub use super::{Checkpoint, StateDict, TensorFile, WeightsFile};
}

/// The text that a file holds beside its arrays.
type Metadata = std::collections::BTreeMap<String, String>;
