//! All the state of a training run, in one file.

use super::{ErrorKind, Reader, Result, StateDict};
use crate::optim::Optimizer;
use crate::{Dyn, Element, Parameters, Rng, Tensor};
use std::path::{Path, PathBuf};

const VERSION_KEY: &str = "keepdim.checkpoint";
const VERSION: u64 = 1;
const MODEL: &str = "model.";
const OPTIMIZER: &str = "optimizer.";
const EXTRA: &str = "extra.";
const RATE: &str = "rate";
const RNG: &str = "rng";

/// A model, its optimiser's state and rate, and a random generator, from which training carries on
/// bit for bit as if it had not stopped.
///
/// The optimiser's other settings, such as its betas, belong to the program. Anything else that the
/// loop depends on, such as its place in the data, goes in [`extra_mut`](Self::extra_mut).
///
/// ```
/// use keepdim::files::prelude::*;
/// use keepdim::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
///
/// let mut model = Linear::new(4, 2, &mut Init::new(0));
/// let (mut adam, mut rng) = (Adam::new(&model, 1e-3), Rng::new(1));
///
/// let mut checkpoint = Checkpoint::of(&model, &adam, &rng)?;
/// checkpoint.extra_mut().insert("epoch", Tensor::new(3_i64));
/// checkpoint.save(&path)?;
///
/// let checkpoint = Checkpoint::load(&path)?;
/// checkpoint.restore(&mut model, &mut adam, &mut rng)?;
/// assert!(checkpoint.extra().get("epoch").is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Format, version 1
///
/// It is an ordinary `.safetensors` or `.npz` file. Every later release will read this version.
///
/// | name | content |
/// |---|---|
/// | metadata `keepdim.checkpoint` | the version, in decimal |
/// | `model.NAME` | each array of the model |
/// | `optimizer.NAME` | each array of the optimiser |
/// | `rate` | the learning rate, an `f64` of rank 0 |
/// | `rng` | the bits of [`Rng::state`], an `i64` of rank 0 |
/// | `extra.NAME`, and all other metadata | the program's own |
#[derive(Clone, Debug)]
pub struct Checkpoint {
    model: StateDict,
    optimizer: StateDict,
    extra: StateDict,
    rate: f64,
    rng: Rng,
    /// The file that it came from, for errors to name.
    path: Option<PathBuf>,
}

impl Checkpoint {
    /// The state as it is now. The elements are shared, and later steps do not change them.
    pub fn of<M: Parameters<Backend = Dyn>>(
        model: &M,
        optimizer: &impl Optimizer<M>,
        rng: &Rng,
    ) -> Result<Self> {
        Ok(Self {
            model: StateDict::of(model)?,
            optimizer: StateDict::of(optimizer)?,
            extra: StateDict::new(),
            rate: optimizer.rate(),
            rng: rng.clone(),
            path: None,
        })
    }

    /// Reads what [`save`](Self::save) wrote, in this release or an earlier one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(&mut Reader::open(path)?).map_err(|error| error.in_file(path))
    }

    fn read(reader: &mut Reader) -> Result<Self> {
        check_version(reader.metadata().get(VERSION_KEY))?;
        let mut all = reader.read_all()?;
        let mut checkpoint = Self {
            rate: take_scalar(&mut all, RATE)?,
            rng: Rng::new(take_scalar::<i64>(&mut all, RNG)?.cast_unsigned()),
            model: take_prefixed(&mut all, MODEL),
            optimizer: take_prefixed(&mut all, OPTIMIZER),
            extra: take_prefixed(&mut all, EXTRA),
            path: Some(reader.path.clone()),
        };
        if let Some((name, _)) = all.iter().next() {
            return Err(ErrorKind::Malformed
                .because("it is no part of a checkpoint")
                .in_array(name));
        }
        all.metadata_mut().remove(VERSION_KEY);
        std::mem::swap(checkpoint.extra.metadata_mut(), all.metadata_mut());
        Ok(checkpoint)
    }

    /// Saves it as `.safetensors` or `.npz`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut all = self.state();
        all.extend(prefixed(&self.extra, EXTRA));
        all.insert(RATE, Tensor::new(self.rate));
        all.insert(RNG, Tensor::new(self.rng.state().cast_signed()));
        all.metadata_mut().clone_from(self.extra.metadata());
        if all.metadata_mut().insert(VERSION_KEY.into(), VERSION.to_string()).is_some() {
            let cause = format!("the metadata key `{VERSION_KEY}` is reserved");
            return Err(ErrorKind::Unsupported.because(cause).in_file(path.as_ref()));
        }
        all.save(path)
    }

    /// Puts all three back as they were, or, on an error, changes nothing. One error lists every
    /// array that is missing, unexpected, or of another shape or dtype.
    pub fn restore<M: Parameters<Backend = Dyn>>(
        &self,
        model: &mut M,
        optimizer: &mut impl Optimizer<M>,
        rng: &mut Rng,
    ) -> Result<()> {
        let complaint = "the checkpoint does not fit the model and its optimiser";
        let wanted = Self::of(model, optimizer, rng)?.state();
        if let Err(error) = self.state().fitted_to(&wanted, complaint, |_, _| false) {
            return Err(if let Some(path) = &self.path { error.in_file(path) } else { error });
        }
        self.model.assign(model);
        self.optimizer.assign(optimizer);
        optimizer.set_rate(self.rate);
        rng.clone_from(&self.rng);
        Ok(())
    }

    /// The model's arrays alone, as for inference.
    pub fn weights(&self) -> &StateDict {
        &self.model
    }

    /// The program's own tensors and metadata.
    pub fn extra(&self) -> &StateDict {
        &self.extra
    }

    /// As [`extra`](Self::extra), to change them.
    pub fn extra_mut(&mut self) -> &mut StateDict {
        &mut self.extra
    }

    /// The arrays of the model and the optimiser, under their names in the file.
    fn state(&self) -> StateDict {
        prefixed(&self.model, MODEL).chain(prefixed(&self.optimizer, OPTIMIZER)).collect()
    }
}

fn check_version(version: Option<&String>) -> Result<()> {
    let Some(version) = version else {
        return Err(ErrorKind::Mismatch.because(format_args!(
            "the file is not a checkpoint, since its metadata lacks `{VERSION_KEY}`: \
             for weights alone, use `load_weights`"
        )));
    };
    match version.parse::<u64>() {
        Ok(1..=VERSION) => Ok(()),
        Ok(0) | Err(_) => Err(ErrorKind::Malformed
            .because(format_args!("`{version}` is not a version of the checkpoint format"))),
        Ok(_) => Err(ErrorKind::Unsupported.because(format_args!(
            "the checkpoint has version {version}, and this release reads up to {VERSION}: update keepdim"
        ))),
    }
}

fn prefixed(part: &StateDict, prefix: &str) -> impl Iterator<Item = (String, Tensor)> {
    part.iter().map(move |(name, tensor)| (format!("{prefix}{name}"), tensor.clone()))
}

fn take_prefixed(all: &mut StateDict, prefix: &str) -> StateDict {
    let mut part = StateDict::new();
    all.retain(|name, tensor| {
        name.strip_prefix(prefix).map(|name| part.insert(name, tensor.clone())).is_none()
    });
    part
}

fn take_scalar<T: Element>(all: &mut StateDict, name: &str) -> Result<T> {
    all.remove(name).and_then(|tensor| tensor.item().ok()).ok_or_else(|| {
        let cause = format!("a checkpoint must hold one {} of this name", T::DTYPE);
        ErrorKind::Malformed.because(cause).in_array(name)
    })
}
