//! Compiled shaders, kept by their text. Sizes are parameters and not text, so one serves many shapes.

use super::{Context, Result, lock, reported};
use std::collections::HashMap;
use std::sync::Arc;
use wgpu::{BufferBindingType, ErrorFilter};

/// When this many are kept, the half that was used longest ago goes.
const CAPACITY: usize = 1024;

/// The WGSL of a compute shader. Binding 0 has its parameters, and the others its arrays.
pub(crate) struct Module {
    pub text: Arc<str>,
    /// For each array, whether it is written.
    pub writes: Vec<bool>,
}

#[derive(Clone)]
pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub(super) struct Pipelines {
    /// Each with the time of its last use.
    known: HashMap<Arc<str>, (Result<Pipeline>, u64)>,
    clock: u64,
}

impl Context {
    pub(super) fn pipeline(&self, module: &Module) -> Result<Pipeline> {
        let Pipelines { known, clock } = &mut *lock(&self.pipelines);
        *clock += 1;
        if let Some((pipeline, last_use)) = known.get_mut(&module.text) {
            *last_use = *clock;
            return pipeline.clone();
        }
        if known.len() >= CAPACITY {
            let mut times = Vec::from_iter(known.values().map(|&(_, time)| time));
            let median = *times.select_nth_unstable(CAPACITY / 2).1;
            known.retain(|_, (_, time)| *time >= median);
        }
        let kinds = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let mut messages = Vec::new();
        let pipeline =
            self.catching(kinds, || self.compile(module, &mut messages)).map_err(|error| {
                let cause =
                    messages.into_iter().next().map_or_else(|| error.to_string(), |it| it.message);
                let cause = Vec::from_iter(cause.split_whitespace().take(40)).join(" ");
                reported("the GPU could not compile a shader", cause)
            });
        known.insert(module.text.clone(), (pipeline.clone(), *clock));
        pipeline
    }

    /// It leaves what the compiler said in `messages`.
    fn compile(
        &self,
        Module { text, writes }: &Module,
        messages: &mut Vec<wgpu::CompilationMessage>,
    ) -> Pipeline {
        let arrays = writes.iter().map(|writes| BufferBindingType::Storage { read_only: !writes });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries = [BufferBindingType::Uniform].into_iter().chain(arrays).zip(0..).map(entry);
        let layout = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &Vec::from_iter(entries),
        });
        let module = self.device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl((&**text).into()),
        });
        *messages = pollster::block_on(module.get_compilation_info()).messages;
        let raw = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            })),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { raw, layout }
    }
}
