//! The methods that tensors and models gain.

use super::format::sole_name;
use super::{Metadata, Reader, Result, StateDict, writer};
use crate::{Dyn, Parameters, Tensor};
use std::path::Path;

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Tensor {}
}

/// One tensor to and from a file.
///
/// ```
/// use keepdim::files::prelude::*;
/// use keepdim::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("x.npy");
///
/// Tensor::new([[1, 2], [3, 4]]).transpose(0, 1).save(&path)?;
/// assert_eq!(Tensor::load(&path)?.to_vec::<i32>()?, [1, 3, 2, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait TensorFile: Sized + sealed::Sealed {
    /// The array of a file that holds just one, as [`Reader::read`] gives it.
    fn load(path: impl AsRef<Path>) -> Result<Self>;

    /// Saves it as `.npy`, or as `.safetensors` or `.npz`, in which it is named after the file.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>;
}

impl TensorFile for Tensor {
    fn load(path: impl AsRef<Path>) -> Result<Self> {
        Reader::open(path)?.read_sole()
    }

    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        writer::save_tensors(path, &[(&sole_name(path), self)], &Metadata::new())
    }
}

/// A model's arrays to and from a `.safetensors` or `.npz` file, under PyTorch's names.
pub trait WeightsFile: Parameters<Backend = Dyn> + Sized {
    /// Replaces every array by the file's array of the same name, or, on an error, none. See
    /// [`StateDict::restore`].
    fn load_weights(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        StateDict::load(path)?.restore(self).map_err(|error| error.in_file(path))
    }

    /// Saves every array, frozen ones included.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        StateDict::of(self).map_err(|error| error.in_file(path))?.save(path)
    }
}

impl<M: Parameters<Backend = Dyn>> WeightsFile for M {}

#[cfg(feature = "export")]
impl crate::export::Export {
    /// Writes its [`source`](Self::source) to a file, atomically. It needs the feature `files`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        super::atomic::write(path.as_ref(), self.source().as_bytes())
    }

    /// Likewise for its [file of weights](Self::weights_file). It is an error if there is none.
    pub fn save_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        let missing = || std::io::Error::other("the module was not exported `with_weights_file`");
        super::atomic::write(path.as_ref(), self.weights_file().ok_or_else(missing)?)
    }
}

#[cfg(feature = "quantize")]
impl crate::quantize::Quantized {
    /// Writes [its `.tflite` file](Self::to_bytes), atomically. It needs the feature `files`.
    pub fn save(&self, path: impl AsRef<Path>) -> crate::quantize::Result<()> {
        super::atomic::write(path.as_ref(), &self.to_bytes()?).map_err(|error| {
            let kind = match error.kind() {
                super::ErrorKind::Io(kind) => kind,
                _ => std::io::ErrorKind::Other,
            };
            std::io::Error::new(kind, error).into()
        })
    }
}
