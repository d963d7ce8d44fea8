//! The formula behind a lazy tensor: values of the [IR](crate::ir) that point to their inputs.

use super::capture;
use crate::ir::{self, Kind};
use crate::passes::{Builder, simplify};
use crate::storage::Dense;
use crate::{Caller, Error, Type};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Lazy {
    pub value: ir::Value<Arc<Lazy>>,
    /// What it is traced for, if it depends on an argument of a traced function.
    pub purpose: Option<Purpose>,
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
                if new.is_exported() { None } else { simplify::expand_thin_matmul(self, &new) }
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
        let value = ir::Value {
            kind,
            inputs,
            ty,
            footprint,
            serial: next_serial(),
            caller: OnceLock::new(),
        };
        Self { value, purpose, result: OnceLock::new() }
    }

    /// It gets its position when a graph is captured.
    pub fn argument(ty: Type, purpose: Purpose) -> Arc<Self> {
        let mut argument = Self::new(Kind::Argument(0), Vec::new(), ty);
        argument.purpose = Some(purpose);
        Arc::new(argument)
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
