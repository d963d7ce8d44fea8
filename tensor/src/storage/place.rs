//! Which device holds a value.

#[cfg(feature = "gpu")]
use {super::gpu::Context, std::sync::Arc};

/// Where a [`Tensor`](crate::Tensor) lives: in the host's memory, which is the default, or on a GPU. It is the
/// [handle](crate::Device::handle) of a tensor's device. `Cpu` is an alias.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    #[cfg(feature = "gpu")]
    gpu: Option<Arc<Context>>,
}

impl Place {
    pub(crate) const HOST: Self = Self {
        #[cfg(feature = "gpu")]
        gpu: None,
    };

    /// Whether it is the host's memory.
    #[inline]
    pub fn is_host(&self) -> bool {
        *self == Self::HOST
    }

    /// The first of `places` that is a GPU, or else the host.
    pub(crate) fn among<'a>(places: impl IntoIterator<Item = &'a Self>) -> Self {
        places.into_iter().find(|place| !place.is_host()).cloned().unwrap_or_default()
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn gpu(&self) -> Option<&Arc<Context>> {
        self.gpu.as_ref()
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn on(gpu: &Arc<Context>) -> Self {
        Self { gpu: Some(gpu.clone()) }
    }
}
