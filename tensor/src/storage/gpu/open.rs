//! Chooses an adapter, and opens it.

use super::{Context, LOST, Result, commands, memory, reported};
use crate::{DType, ErrorKind};
use std::sync::{Arc, Mutex, OnceLock};
use wgpu::{DeviceType, Features};

/// What a user asks of a GPU.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// A part of the adapter's name.
    pub name: Option<String>,
    pub memory_limit: Option<usize>,
    /// Whether to use no more than every adapter has.
    pub is_portable: bool,
}

/// All that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abilities {
    pub has_f64: bool,
    /// Without it, an `i64` takes 8 bytes as ever, and is computed in its low 32 bits.
    pub has_i64: bool,
    /// The most buffers that one shader can bind, and the most bytes in each.
    pub bindings: usize,
    pub buffer_bytes: usize,
    /// The most 32-bit words in a shader's parameters.
    pub parameters: usize,
    /// About how many arithmetic operations it does in a small part of the two seconds that a watchdog allows.
    pub work: u64,
}

impl Abilities {
    pub fn require(&self, dtype: DType) -> Result {
        if dtype == DType::F64 && !self.has_f64 {
            return Err(ErrorKind::Device(
                "this GPU has no f64: `cast` to F32 first, or keep the tensor on the CPU",
            ));
        }
        Ok(())
    }
}

const NO_ADAPTER: ErrorKind = ErrorKind::Device(
    "no GPU was found: it needs a driver for Vulkan, Metal or DirectX 12. On Linux with no GPU, \
     Mesa's lavapipe (the package mesa-vulkan-drivers) stands in for one",
);

/// Drivers are loaded once, since some cannot be loaded and unloaded by several threads at a time. While there is none, each
/// call looks again.
fn adapters() -> Vec<wgpu::Adapter> {
    static ADAPTERS: Mutex<Vec<wgpu::Adapter>> = Mutex::new(Vec::new());
    let mut adapters = super::lock(&ADAPTERS);
    if adapters.is_empty() && !wgpu::Instance::enabled_backend_features().is_empty() {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        *adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    }
    adapters.clone()
}

fn choose(name: Option<&str>) -> Result<wgpu::Adapter> {
    let mut adapters = adapters();
    let least = wgpu::Limits::downlevel_defaults();
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        limits.max_compute_invocations_per_workgroup >= least.max_compute_invocations_per_workgroup
            && limits.max_storage_buffers_per_shader_stage >= 8
    });
    if let (Some(name), false) = (name, adapters.is_empty()) {
        let names = Vec::from_iter(adapters.iter().map(|adapter| adapter.get_info().name));
        adapters.retain(|it| it.get_info().name.to_lowercase().contains(&name.to_lowercase()));
        if adapters.is_empty() {
            return Err(reported(
                &format!("no GPU has {name:?} in its name"),
                format!("{names:?}"),
            ));
        }
    }
    let rank = |adapter: &wgpu::Adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    };
    adapters.into_iter().min_by_key(rank).ok_or(NO_ADAPTER)
}

impl Context {
    pub fn open(request: &Request) -> Result<Arc<Self>> {
        let adapter = choose(request.name.as_deref())?;
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let (mut features, mut used) =
            (adapter.features() & (Features::SHADER_F64 | Features::SHADER_INT64), limits.clone());
        if request.is_portable {
            (features, used) = (Features::empty(), used.or_worse_values_from(&Default::default()));
        }
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| reported("the GPU could not be opened", error))?;

        // Without these handlers, `wgpu` would panic.
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| reported("the GPU failed, and must be opened again", error));
        }));
        device.set_device_lost_callback(move |_, _| _ = on_loss.set(LOST));

        // Positions in a buffer are 32-bit numbers.
        let buffer_bytes = used.max_storage_buffer_binding_size.min(used.max_buffer_size);
        let abilities = Abilities {
            // Shaders reach the bits of an `f64` through an integer.
            has_f64: features.contains(Features::SHADER_F64 | Features::SHADER_INT64),
            has_i64: features.contains(Features::SHADER_INT64),
            bindings: used.max_storage_buffers_per_shader_stage.min(30) as usize,
            buffer_bytes: buffer_bytes.min(u32::MAX.into()) as usize / 8 * 8,
            parameters: used.max_uniform_buffer_binding_size.min(1 << 16) as usize / 4,
            work: if info.device_type == DeviceType::DiscreteGpu { 1 << 35 } else { 1 << 32 },
        };
        let context = Self {
            pool: Mutex::new(memory::Pool::new(request.memory_limit.unwrap_or(usize::MAX))),
            commands: Mutex::new(commands::Commands::new(&device)),
            name: format!("{} ({})", info.name, info.backend),
            is_software: info.device_type == DeviceType::Cpu,
            pipelines: Mutex::default(),
            dispatches: 0.into(),
            bytes_read: 0.into(),
            device,
            queue,
            abilities,
            failure,
        };
        context.status().map(|()| Arc::new(context))
    }
}
