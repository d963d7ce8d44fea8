//! Seeded initial values.

use crate::{Array, Backend, Caller, DType, Device, Rng};
use core::fmt;
use keepdim_shape::{Integers, IntoIntegers, Need, Shape};

/// What layers draw their first values from: a device, a dtype and a seeded generator.
#[derive(Clone)]
pub struct Init<B: Backend> {
    device: Device<B>,
    dtype: DType,
    /// `None` gives zeros.
    rng: Option<Rng>,
}

impl<B: Backend<Device: Default>> Init<B> {
    /// Draws `f32` values from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::on(Device::default(), seed)
    }
}

impl<B: Backend> Init<B> {
    /// Draws `f32` values on `device` from `seed`.
    pub fn on(device: Device<B>, seed: u64) -> Self {
        Self { rng: Some(Rng::new(seed)), ..Self::blank(device) }
    }

    /// Gives zeros, which take no room, in place of random values: for a model about to be loaded.
    pub fn blank(device: Device<B>) -> Self {
        Self { device, dtype: DType::F32, rng: None }
    }

    /// Sets the dtype.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The device.
    pub fn device(&self) -> &Device<B> {
        &self.device
    }

    /// `value` everywhere.
    #[track_caller]
    pub fn constant(&self, shape: impl IntoIntegers, value: f64) -> Array<B> {
        self.device.full(shape, value, self.dtype)
    }

    /// Uniform within `bound` of 0.
    #[track_caller]
    pub fn uniform(&mut self, shape: impl IntoIntegers, bound: f64) -> Array<B> {
        match &mut self.rng {
            Some(rng) => self.device.uniform(shape, -bound..bound, self.dtype, rng),
            None => self.constant(shape, 0.0),
        }
    }

    /// Normal, with mean 0 and this standard deviation.
    #[track_caller]
    pub fn normal(&mut self, shape: impl IntoIntegers, deviation: f64) -> Array<B> {
        match &mut self.rng {
            Some(rng) => self.device.normal(shape, self.dtype, rng) * deviation,
            None => self.constant(shape, 0.0),
        }
    }

    /// He's uniform values for a weight of `[outputs, inputs, ...]` that feeds a ReLU.
    #[track_caller]
    pub fn kaiming_uniform(&mut self, shape: impl IntoIntegers) -> Array<B> {
        self.by_fans(Caller::of("kaiming_uniform"), Shape::new(shape), |inputs, _| inputs)
    }

    /// Glorot's uniform values for a weight of `[outputs, inputs, ...]`.
    #[track_caller]
    pub fn xavier_uniform(&mut self, shape: impl IntoIntegers) -> Array<B> {
        self.by_fans(Caller::of("xavier_uniform"), Shape::new(shape), |inputs, outputs| {
            inputs + outputs
        })
    }

    fn by_fans(
        &mut self,
        caller: Caller,
        shape: keepdim_shape::Result<Shape>,
        fan: fn(usize, usize) -> usize,
    ) -> Array<B> {
        let drawn = shape.and_then(|shape| {
            shape.require_rank(Need::AtLeast(2))?;
            let taps: usize = shape[2..].iter().product();
            Ok(self.uniform(shape, bound(6.0, fan(shape[1] * taps, shape[0] * taps))))
        });
        self.device.finish(caller, drawn.map_err(Into::into))
    }

    /// Uniform within `1 / sqrt(inputs)` of 0, which is what most of PyTorch's layers start from.
    #[track_caller]
    pub(super) fn standard(&mut self, shape: impl IntoIntegers, inputs: usize) -> Array<B> {
        self.within_root(shape.into_integers(), inputs)
    }

    #[track_caller]
    fn within_root(&mut self, shape: Integers, inputs: usize) -> Array<B> {
        self.uniform(shape, bound(1.0, inputs))
    }
}

/// `sqrt(scale / fan)`, in single precision so that firmware links no `f64` routine.
fn bound(scale: f32, fan: usize) -> f64 {
    let root = keepdim_kernels::sqrtf(scale / fan.max(1) as f32);
    // It is positive and normal, so widening it only moves its bits and changes its bias.
    f64::from_bits((u64::from(root.to_bits()) << 29) + ((1023 - 127) << 52))
}

impl<B: Backend> fmt::Debug for Init<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Init")
            .field("dtype", &self.dtype)
            .field("rng", &self.rng)
            .finish_non_exhaustive()
    }
}
