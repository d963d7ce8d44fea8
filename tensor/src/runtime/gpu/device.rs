//! A GPU, as users see it.

use super::Queued;
use crate::storage::Place;
use crate::storage::gpu::{Context, Request};
use crate::{Device, Dyn, Result};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// An open GPU. It is a [`Device`], so it makes tensors, and [`to_device`](crate::ToDevice::to_device) takes it.
///
/// An operation on a tensor that is on a GPU returns at once. The operations so far are fused and run when some tensor is
/// read or [evaluated](crate::Parameters::eval), as an optimiser's step does. A clone is the same device.
///
/// ```
/// # use keepdim::{Gpu, prelude::*};
/// let gpu = Gpu::open()?;
/// let x = Tensor::new([1.0_f32, 2.0, 3.0]).to_device(&gpu);
/// let dx = grad(|x| (x * gpu.array([4.0_f32, 5.0, 6.0])).sum(..), &x);
/// assert_eq!(dx.to_vec::<f32>()?, [4.0, 5.0, 6.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone)]
pub struct Gpu {
    device: Device<Dyn>,
    context: Arc<Context>,
}

/// How to open a [`Gpu`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GpuOptions(Request);

/// What a [`Gpu`] has done since it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuUsage {
    /// The memory that tensors hold now.
    pub bytes: usize,
    /// The most memory that it has held, with the buffers that wait to be reused.
    pub peak_bytes: usize,
    /// The number of times that a shader has been launched.
    pub dispatches: usize,
    /// The bytes of all the tensors that have been copied to the host.
    pub bytes_read: usize,
}

impl GpuOptions {
    /// The best adapter, with all its memory and all its abilities.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes only an adapter whose name contains `part`, in upper or lower case.
    pub fn with_name(self, part: impl Into<String>) -> Self {
        Self(Request { name: Some(part.into()), ..self.0 })
    }

    /// Sets the most `bytes` that its tensors may take together.
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self(Request { memory_limit: Some(bytes), ..self.0 })
    }

    /// Uses only what every adapter has, to try a program as it would run on the least of them: no `f64`, `i64`s of 32
    /// bits, tensors of 128 MiB, and 8 tensors to a shader.
    pub fn with_portable_limits(self) -> Self {
        Self(Request { is_portable: true, ..self.0 })
    }

    /// Opens the adapter. Each call gives a device of its own, whose tensors do not mix with another's.
    pub fn open(&self) -> Result<Gpu> {
        let context = Context::open(&self.0)?;
        Ok(Gpu { device: Device::new(Place::on(&context)), context })
    }
}

impl Gpu {
    /// Opens a discrete GPU if there is one, or else an integrated one, or else a software driver. [`GpuOptions`] has more choices.
    pub fn open() -> Result<Self> {
        GpuOptions::new().open()
    }

    /// The names of its adapter and of the interface to that.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// Whether it is a driver that runs on the CPU, such as lavapipe, and so is much slower than tensors on the host.
    pub fn is_software(&self) -> bool {
        self.context.is_software
    }

    /// Whether it computes in `f64`.
    pub fn has_f64(&self) -> bool {
        self.context.abilities.has_f64
    }

    /// Runs this thread's operations so far, and returns when they are done. Only timing needs this.
    pub fn wait(&self) -> Result<()> {
        Queued::run_all()?;
        Ok(self.context.wait()?)
    }

    /// Its memory, and its work so far.
    pub fn usage(&self) -> GpuUsage {
        let ([bytes, peak_bytes], context) = (self.context.memory(), &self.context);
        let [dispatches, bytes_read] =
            [&context.dispatches, &context.bytes_read].map(|count| count.load(Relaxed));
        GpuUsage { bytes, peak_bytes, dispatches, bytes_read }
    }

    /// Gives up the device at once, and not only when its last tensor is dropped. Using those is then an error.
    pub fn close(self) {
        self.context.close();
    }
}

impl Deref for Gpu {
    type Target = Device<Dyn>;

    fn deref(&self) -> &Device<Dyn> {
        &self.device
    }
}

impl From<Gpu> for Device<Dyn> {
    fn from(gpu: Gpu) -> Self {
        gpu.device
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.name()).finish()
    }
}
