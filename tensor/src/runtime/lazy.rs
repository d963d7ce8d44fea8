//! The formula behind a lazy tensor: values of the [IR](crate::ir) that point to their inputs.

use super::capture;
use crate::ir::{self, Kind};
use crate::passes::{Builder, simplify};
use crate::storage::{Dense, Place};
use crate::{Caller, Error, Type};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Lazy {
    pub value: ir::Value<Arc<Lazy>>,
    /// What it is traced for, if it depends on an argument of a traced function.
    pub purpose: Option<Purpose>,
    /// Where the program has it.
    pub place: Place,
    /// Where it is computed. That differs only if a traced function has moved it, or one of its inputs, off a GPU: the whole
    /// plan then runs there.
    pub target: Place,
    /// What the first read found. Other formulas never use it: a gradient compares a recomputed
    /// array with its maximum, so both must come from one plan.
    result: OnceLock<Box<Result<Arc<Dense>, Error>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Fusion,
    /// Exported code uses the fewest kernels, and so no fast path.
    Export,
    /// As `Export`, but models keep the form that shows their layers and their scales.
    #[cfg(feature = "quantize")]
    Quantize,
}

/// A number above the serial of each value so far, and below that of each later one.
pub(crate) fn next_serial() -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    SERIAL.fetch_add(1, Relaxed)
}

#[cfg(feature = "onnx")]
thread_local! {
    static TRACED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// How many values this thread has traced so far.
#[cfg(feature = "onnx")]
pub(crate) fn traced_values() -> usize {
    TRACED.get()
}

/// Builds lazy values, and simplifies each as it is added.
pub(super) struct Simplifier;

impl Builder for Simplifier {
    type Id = Arc<Lazy>;

    fn get<'a>(&'a self, id: &'a Arc<Lazy>) -> &'a ir::Value<Arc<Lazy>> {
        &id.value
    }

    fn add(&mut self, kind: Kind, inputs: Vec<Arc<Lazy>>, ty: Type) -> Arc<Lazy> {
        let new = Arc::new(Lazy::new(kind, inputs, ty));
        simplify::drop_factor_of_one(self, &new)
            .or_else(|| simplify::delay_broadcast(self, &new))
            // Exported code has no fused loops, so there a matmul is always the better form.
            .or_else(|| {
                // A GPU's threads have registers for only a short sum.
                let widest = if new.target.is_host() { 256 } else { 64 };
                if new.is_exported() {
                    None
                } else {
                    simplify::expand_thin_matmul(self, &new, widest)
                }
            })
            .unwrap_or(new)
    }
}

impl Lazy {
    fn new(kind: Kind, inputs: Vec<Arc<Self>>, ty: Type) -> Self {
        let footprint = ir::footprint(&kind, &ty, inputs.iter().map(|input| &input.value));
        let purpose = inputs.iter().filter_map(|input| input.purpose).max();
        #[cfg(feature = "onnx")]
        TRACED.set(TRACED.get().wrapping_add(purpose.is_some().into()));
        let own = if let Kind::Constant(dense) = &kind { dense.place() } else { Place::HOST };
        let place = Place::among(inputs.iter().map(|input| &input.place).chain([&own]));
        let target = Place::among(inputs.iter().map(|input| &input.target).chain([&own]));
        #[cfg(feature = "gpu")]
        let footprint = match (&kind, &inputs[..]) {
            (Kind::Op(op), [_, indices])
                if !target.is_host() && crate::gpu::stores_scatter(op, &indices.value) =>
            {
                ty.shape().count()
            }
            _ => footprint,
        };
        let value = ir::Value {
            kind,
            inputs,
            ty,
            footprint,
            serial: next_serial(),
            caller: OnceLock::new(),
        };
        Self { value, purpose, place, target, result: OnceLock::new() }
    }

    /// It gets its position when a graph is captured.
    pub fn argument(ty: Type, purpose: Purpose, place: &Place) -> Arc<Self> {
        let mut argument = Self::new(Kind::Argument(0), Vec::new(), ty);
        argument.purpose = Some(purpose);
        argument.at(place)
    }

    fn at(mut self, place: &Place) -> Arc<Self> {
        (self.place, self.target) = (place.clone(), Place::among([place, &self.target]));
        Arc::new(self)
    }

    pub fn is_exported(&self) -> bool {
        self.purpose >= Some(Purpose::Export)
    }

    /// Its elements, which are computed at the first call.
    pub fn read(self: &Arc<Self>) -> Result<&Arc<Dense>, Error> {
        // `get_or_init` would hold a lock while this thread helps rayon, perhaps with the same read.
        let result = self.result.get().unwrap_or_else(|| {
            let result = capture::evaluate(vec![self.clone()]).map(|mut all| all.remove(0));
            self.result.get_or_init(|| Box::new(result))
        });
        (**result).as_ref().map_err(|error| *error)
    }

    /// Names `caller` as the cause of this value, and of those behind it that have none yet.
    pub fn blame(&self, caller: Caller) {
        if caller.is_internal() || caller.location().file().starts_with(crate::SOURCES) {
            return;
        }
        let (mut next, mut waiting) = (Some(self), Vec::new());
        while let Some(node) = next {
            if node.value.caller.set(caller).is_ok() {
                waiting.extend(
                    node.value
                        .inputs
                        .iter()
                        .map(|input| &**input)
                        .filter(|input| input.value.caller.get().is_none()),
                );
            }
            next = waiting.pop();
        }
    }
}

#[cfg(feature = "gpu")]
impl Lazy {
    pub fn constant(&self) -> Option<&Arc<Dense>> {
        if let Kind::Constant(dense) = &self.value.kind { Some(dense) } else { None }
    }

    /// `array` as a constant at `place`. One that is on the host is uploaded by each plan that needs it, unless it is a scalar.
    pub fn constant_on(array: Arc<Dense>, place: &Place) -> Arc<Self> {
        let ty = array.ty();
        Self::new(Kind::Constant(array), Vec::new(), ty).at(place)
    }

    /// The same value at `place`. The step between the two is a view, which costs nothing.
    pub fn placed(self: Arc<Self>, place: &Place) -> Arc<Self> {
        let ty = self.value.ty;
        match self.constant() {
            _ if self.place == *place => self,
            Some(array) => Self::constant_on(array.clone(), place),
            None => {
                let same = keepdim_autodiff::backend::primitives::Reshape { from: *ty.shape() };
                Self::new(Kind::Op(same.into()), vec![self], ty).at(place)
            }
        }
    }

    /// The same operation on `inputs`, which have the same values as its own. It keeps its footprint, since that decides how
    /// a sum is rounded.
    pub fn with_inputs(self: &Arc<Self>, inputs: Vec<Arc<Self>>) -> Arc<Self> {
        if inputs.iter().zip(&self.value.inputs).all(|(new, old)| Arc::ptr_eq(new, old)) {
            return self.clone();
        }
        let mut new = Self::new(self.value.kind.clone(), inputs, self.value.ty);
        (new.value.footprint, new.value.caller) = (self.value.footprint, self.value.caller.clone());
        new.at(&self.place)
    }
}

/// Frees a chain in a loop, since a recursive drop would overflow the stack.
impl Drop for Lazy {
    fn drop(&mut self) {
        while let Some(input) = self.value.inputs.pop() {
            if let Some(mut input) = Arc::into_inner(input) {
                self.value.inputs.append(&mut input.value.inputs);
            }
        }
    }
}
