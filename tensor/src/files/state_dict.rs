//! Tensors by name, and matching them with a model's.

use super::format::Format;
use super::{Error, ErrorKind, Metadata, Reader, Result, writer};
use crate::{DType, Dyn, Name, Node, Parameters, Tensor, ToDevice};
use keepdim_autodiff::__private::for_each_child;
use std::collections::BTreeMap;
use std::path::Path;

/// Tensors by name, as in PyTorch's `state_dict`, with a file's metadata.
///
/// Use it where a file's names are not quite the model's:
///
/// ```
/// use keepdim::files::prelude::*;
/// use keepdim::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// # let (weight, bias) = (Tensor::ones([2, 4], F32), Tensor::ones([2], F32));
/// # StateDict::from_iter([("module.weight", weight), ("module.bias", bias.clone()), ("head", bias)]).save(&path)?;
///
/// let file = StateDict::load(&path)?;
/// let weights: StateDict =
///     file.iter().filter_map(|(name, x)| Some((name.strip_prefix("module.")?, x.clone()))).collect();
///
/// let mut model = Linear::new(4, 2, &mut Init::new(0));
/// weights.restore(&mut model)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct StateDict {
    tensors: BTreeMap<String, Tensor>,
    metadata: Metadata,
}

impl StateDict {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every array of `model`, frozen ones included, under a name such as `layers.0.weight`. The
    /// elements are shared, not copied.
    pub fn of(model: &impl Parameters<Backend = Dyn>) -> Result<Self> {
        let (mut all, mut outcome) = (Self::new(), Ok(()));
        model.visit(|name, tensor| {
            let name = name.to_string();
            let error = match tensor.ty() {
                Err(_) if tensor.is_absent() => return,
                Err(error) => Error::from(error),
                Ok(_) if all.insert(&name, tensor.detach()).is_none() => return,
                Ok(_) => ErrorKind::Mismatch.because("two arrays of the model have this name"),
            };
            if outcome.is_ok() {
                outcome = Err(error.in_array(&name));
            }
        });
        outcome.map(|()| all)
    }

    /// Reads every array of a file, as [`Reader::read`] does.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Reader::open(path)?.read_all()
    }

    /// Saves it as `.safetensors` or `.npz`. The same content gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if writer::format(path)? == Format::Npy {
            let cause = "a .npy file holds one array and no names: use .safetensors or .npz";
            return Err(ErrorKind::Unsupported.because(cause).in_file(path));
        }
        writer::save_tensors(path, &self.iter().collect::<Vec<_>>(), &self.metadata)
    }

    /// Replaces every array of `model` by the tensor of the same name, or, on an error, none.
    ///
    /// One error lists all that is missing, unexpected, or of another shape or dtype. A tensor is
    /// widened where that loses nothing, from `f32` to `f64` or to a larger integer, and never narrowed. It goes to
    /// the device of the array that it replaces.
    ///
    /// A [tied](crate::Tied) weight may be under any of its names. A batch norm's `num_batches_tracked`
    /// may have the shape `[1]`, or be absent, which leaves it as it is.
    pub fn restore(&self, model: &mut impl Parameters<Backend = Dyn>) -> Result<()> {
        let (wanted, mut given) = (Self::of(model)?, self.clone());
        given.merge_ties(model, &Name::ROOT)?;
        given.mend_counters(&wanted);
        given.fitted_to(&wanted, "the weights do not fit the model", widens)?.assign(model);
        Ok(())
    }

    /// Moves each tied copy under `node` to the name of its source.
    fn merge_ties(&mut self, node: &Node<'_, Dyn>, name: &Name<'_>) -> Result<()> {
        for &(copy, source) in node.ties() {
            let [copy, source] = [copy, source].map(|tail| match name.to_string() {
                head if head.is_empty() => tail.to_owned(),
                head => format!("{head}.{tail}"),
            });
            let Some(tensor) = self.remove(&copy) else { continue };
            let kept = self.tensors.entry(source.clone()).or_insert_with(|| tensor.clone());
            let is_same = |a: &Tensor, b: &Tensor| {
                a.eq(b).logical_or(a.isnan().logical_and(b.isnan())).all(..).item::<bool>()
            };
            if kept.ty()? != tensor.ty()? || !is_same(kept, &tensor)? {
                let cause = format!("the model ties it to `{source}`, and the two differ");
                return Err(ErrorKind::Mismatch.because(cause).in_array(&copy));
            }
        }
        let mut outcome = Ok(());
        let _ = for_each_child(node, name, |name, child| {
            outcome = outcome.clone().and_then(|()| self.merge_ties(child, name));
            Ok(())
        });
        outcome
    }

    /// Old versions of PyTorch saved no counter for a batch norm, and some converters give it an axis.
    fn mend_counters(&mut self, wanted: &Self) {
        let is_counter = |(name, own): &(&str, &Tensor)| {
            name.rsplit('.').next() == Some("num_batches_tracked")
                && own.shape().is_ok_and(|shape| shape.rank() == 0)
        };
        for (name, own) in wanted.iter().filter(is_counter) {
            let given = self.tensors.entry(name.into()).or_insert_with(|| own.clone());
            if given.shape().is_ok_and(|shape| shape == [1]) {
                *given = given.squeeze(0);
            }
        }
    }

    /// These tensors, checked against the names and types of `wanted`. Those whose dtype `may_cast`
    /// to the wanted one are cast.
    pub(super) fn fitted_to(
        &self,
        wanted: &Self,
        complaint: &str,
        may_cast: fn(DType, DType) -> bool,
    ) -> Result<Self> {
        let (mut fitted, mut problems) = (Self::new(), Vec::new());
        let ty = |name, tensor: &Tensor| tensor.ty().map_err(|e| Error::from(e).in_array(name));
        for (name, old) in wanted.iter() {
            let needed = old.ty()?;
            let Some(tensor) = self.get(name) else {
                problems.push(format!("missing: `{name}`, {needed}"));
                continue;
            };
            let (found, device) = (ty(name, tensor)?, old.device());
            let placed = |tensor: Tensor| {
                tensor.into_device(&device).check().map_err(|e| Error::from(e).in_array(name))
            };
            if found.shape() != needed.shape() {
                problems.push(format!("wrong shape: `{name}` is {found}, and must be {needed}"));
            } else if found.dtype() == needed.dtype() {
                fitted.insert(name, placed(tensor.detach())?);
            } else if may_cast(found.dtype(), needed.dtype()) || was_i16(tensor, needed.dtype()) {
                fitted.insert(name, placed(tensor.detach().cast(needed.dtype()))?);
            } else {
                problems.push(format!("wrong dtype: `{name}` is {found}, and must be {needed}"));
            }
        }
        for (name, tensor) in self.iter().filter(|(name, _)| wanted.get(name).is_none()) {
            problems.push(format!("unexpected: `{name}`, {}", ty(name, tensor)?));
        }
        if problems.is_empty() {
            return Ok(fitted);
        }
        problems.sort();
        Err(ErrorKind::Mismatch.because(complaint).listing(problems))
    }

    /// Gives each array of `model` the tensor of its name, if there is one.
    pub(super) fn assign(&self, model: &mut impl Parameters<Backend = Dyn>) {
        model.visit_mut(|name, array| {
            if let Some(tensor) = self.get(&name.to_string()) {
                *array = tensor.clone();
            }
        });
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Adds a tensor, and returns the one that had its name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        self.tensors.insert(name.into(), tensor)
    }

    /// Takes out the tensor of this name.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name)
    }

    /// Keeps only the tensors that pass `test`.
    pub fn retain(&mut self, mut test: impl FnMut(&str, &Tensor) -> bool) {
        self.tensors.retain(|name, tensor| test(name, tensor));
    }

    /// Each name and its tensor, in the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there is no tensor.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The text that is saved beside the tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// As [`metadata`](Self::metadata), to change it.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }
}

/// Whether `tensor` is `i32` that fit the `wanted` dtype `i16`. That is how a saved `i16` tensor loads.
fn was_i16(tensor: &Tensor, wanted: DType) -> bool {
    let fits = || tensor.cast(wanted).cast(DType::I32).eq(tensor).all(..).item() == Ok(true);
    wanted == DType::I16 && tensor.dtype() == Ok(DType::I32) && fits()
}

/// Whether `to` is a wider dtype of the same kind as `from`.
fn widens(from: DType, to: DType) -> bool {
    let is_same_kind = from.is_float() && to.is_float() || from.is_integer() && to.is_integer();
    is_same_kind && from.bytes() < to.bytes()
}

/// As in any map, the last tensor of a name is the one that stays.
impl<N: Into<String>> Extend<(N, Tensor)> for StateDict {
    fn extend<I: IntoIterator<Item = (N, Tensor)>>(&mut self, tensors: I) {
        self.tensors.extend(tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)));
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> Self {
        let mut all = Self::new();
        all.extend(tensors);
        all
    }
}
