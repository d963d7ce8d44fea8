//! An open GPU: its memory, its queue of commands, and copies to and from it. Only this folder calls `wgpu`.
//!
//! | file | holds |
//! |---|---|
//! | `open` | The choice of an adapter, and what it can do |
//! | `memory` | Buffers, and the pool that reuses them |
//! | `commands` | Dispatches, and their submission in batches |
//! | `pipelines` | Compiled shaders, by their text |
//! | `transfer` | Uploads and downloads |
//! | `checks` | Errors that only the elements show, which arrive after the work that met them |

mod checks;
mod commands;
mod memory;
mod open;
mod pipelines;
mod transfer;

use crate::ErrorKind;
pub(crate) use checks::{Check, Checks, Doubt, Rule};
pub(crate) use commands::FIRST_PARAMETER;
pub(crate) use memory::{GpuBuffer, Resident, element_bytes};
pub(crate) use open::{Abilities, Request};
pub(crate) use pipelines::Module;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
pub(crate) use transfer::encode;

type Result<T = ()> = std::result::Result<T, ErrorKind>;

pub(crate) struct Context {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pub name: String,
    pub is_software: bool,
    pub abilities: Abilities,
    /// Why nothing more can run on it.
    failure: Arc<OnceLock<ErrorKind>>,
    pool: Mutex<memory::Pool>,
    commands: Mutex<commands::Commands>,
    pipelines: Mutex<pipelines::Pipelines>,
    /// The number of dispatches so far, and the bytes of the arrays that have been downloaded.
    pub dispatches: AtomicUsize,
    pub bytes_read: AtomicUsize,
}

impl Context {
    /// An error, if the device has been lost or closed, or has refused a command.
    pub fn status(&self) -> Result {
        self.failure.get().map_or(Ok(()), |failure| Err(*failure))
    }

    /// Frees all its memory now. Nothing runs on it afterwards.
    pub fn close(&self) {
        self.device.destroy();
        self.fail(LOST);
    }

    /// Marks it as unusable, and gives the first cause of that.
    fn fail(&self, failure: ErrorKind) -> ErrorKind {
        *self.failure.get_or_init(|| failure)
    }

    /// The result of `f`, or the error of one of these `kinds` that it raised. The device stays usable.
    fn catching<T, const N: usize>(
        &self,
        kinds: [wgpu::ErrorFilter; N],
        f: impl FnOnce() -> T,
    ) -> std::result::Result<T, wgpu::Error> {
        let mut scopes = kinds.map(|kind| self.device.push_error_scope(kind));
        let result = f();
        // Every scope must be popped, the innermost first.
        scopes.reverse();
        let errors = scopes.map(|scope| pollster::block_on(scope.pop()));
        errors.into_iter().flatten().next_back().map_or(Ok(result), Err)
    }
}

const LOST: ErrorKind = ErrorKind::Device(
    "the GPU was lost or closed, and its tensors with it: open it again, and restore them from the host",
);

/// An error with the driver's own words. Errors are `Copy`, so the text is never freed, and callers keep the result.
fn reported(what: &str, cause: impl fmt::Display) -> ErrorKind {
    ErrorKind::Device(format!("{what}: {}", cause.to_string().trim()).leak())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

// A tensor may be used across `catch_unwind`, and a feature must not take that away.
impl RefUnwindSafe for Context {}
impl UnwindSafe for Context {}
impl RefUnwindSafe for Resident {}
impl UnwindSafe for Resident {}
