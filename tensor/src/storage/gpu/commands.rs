//! Dispatches, and their submission in batches.
//!
//! A driver resets a GPU that spends about two seconds on one submission. So long work is cut into several dispatches,
//! and a batch is submitted once it holds [`Abilities::work`](super::Abilities::work).

use super::{Context, GpuBuffer, LOST, Module, Result, lock};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use wgpu::{BindingResource, BufferUsages};

/// The words before this one are 0, which no compiler can know, the number of the dispatch's first workgroup, and the
/// number of its pass.
pub(crate) const FIRST_PARAMETER: usize = 3;

const MOST_GROUPS: usize = 65_535;
/// The bytes of parameters in a batch, and the alignment of each dispatch's, which suits every adapter.
const PARAMETER_BYTES: usize = 1 << 17;
const ALIGNMENT: usize = 256;
/// The host waits rather than run further ahead than this many batches, which bounds the driver's memory.
const MOST_IN_FLIGHT: usize = 16;

pub(super) struct Commands {
    /// The batch so far, with its parameters and its work.
    waiting: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, u32)>,
    parameters: Vec<u8>,
    work: u64,
    /// The bytes of the uploads that go with it.
    pub uploaded: usize,
    uniforms: wgpu::Buffer,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
}

impl Commands {
    pub fn new(device: &wgpu::Device) -> Self {
        let uniforms = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: PARAMETER_BYTES as u64,
            usage: BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let (waiting, parameters, work, uploaded, in_flight) = Default::default();
        Self { waiting, parameters, work, uploaded, uniforms, in_flight }
    }

    pub fn has_dispatches(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Context {
    /// Runs `module` on so many workgroups, each of which does about `work` operations, once for each pass.
    pub fn dispatch(
        &self,
        module: &Module,
        parameters: &mut [u32],
        arrays: &[&GpuBuffer],
        [groups, passes]: [usize; 2],
        work: u64,
    ) -> Result {
        self.status()?;
        let pipeline = self.pipeline(module)?;
        let step = (self.abilities.work / work.max(1)).clamp(1, MOST_GROUPS as u64) as usize;
        let (commands, bytes) = (&mut *lock(&self.commands), size_of_val(parameters));
        for pass in 0..passes {
            for first in (0..groups).step_by(step) {
                let count = step.min(groups - first);
                if commands.parameters.len() + bytes > PARAMETER_BYTES
                    || commands.work >= self.abilities.work
                {
                    self.submit(commands, |_| {})?;
                }
                let offset = commands.parameters.len();
                parameters[..FIRST_PARAMETER].copy_from_slice(&[0, first as u32, pass as u32]);
                commands.parameters.extend(bytemuck::cast_slice(parameters));
                commands.parameters.resize((offset + bytes).next_multiple_of(ALIGNMENT), 0);
                let uniforms = BindingResource::Buffer(wgpu::BufferBinding {
                    buffer: &commands.uniforms,
                    offset: offset as u64,
                    size: wgpu::BufferSize::new(bytes as u64),
                });
                let arrays = arrays.iter().map(|array| array.raw.as_entire_binding());
                let entries = [uniforms].into_iter().chain(arrays).zip(0..);
                let entries =
                    entries.map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource });
                let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                    label: None,
                    layout: &pipeline.layout,
                    entries: &Vec::from_iter(entries),
                });
                commands.waiting.push((pipeline.raw.clone(), group, count as u32));
                commands.work = commands.work.saturating_add(work.saturating_mul(count as u64));
                self.dispatches.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    /// Starts the waiting dispatches.
    pub fn start(&self) -> Result {
        let commands = &mut *lock(&self.commands);
        if commands.has_dispatches() { self.submit(commands, |_| {}) } else { self.status() }
    }

    /// Returns once everything so far has run.
    pub fn wait(&self) -> Result {
        self.submit(&mut lock(&self.commands), |_| {})?;
        self.poll(None)
    }

    /// Submits the batch, and after it the commands that `more` adds.
    pub(super) fn submit(
        &self,
        commands: &mut Commands,
        more: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result {
        let (waiting, parameters) =
            (std::mem::take(&mut commands.waiting), std::mem::take(&mut commands.parameters));
        self.status()?;
        let mut encoder = self.device.create_command_encoder(&Default::default());
        if !waiting.is_empty() {
            self.queue.write_buffer(&commands.uniforms, 0, &parameters);
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, group, count) in &waiting {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[]);
                pass.dispatch_workgroups(*count, 1, 1);
            }
        }
        more(&mut encoder);
        commands.in_flight.extend(self.queue.submit([encoder.finish()]));
        (commands.work, commands.uploaded) = (0, 0);
        match commands.in_flight.len() > MOST_IN_FLIGHT {
            true => self.poll(commands.in_flight.pop_front()),
            false => self.status(),
        }
    }

    /// Waits for one submission, or else for all.
    pub(super) fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result {
        self.status()?;
        // `wgpu` panics if the device is lost during the wait, and has no call that would return that as an error.
        let wait = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        match catch_unwind(AssertUnwindSafe(wait)) {
            Ok(Ok(_)) => self.status(),
            _ => Err(self.fail(LOST)),
        }
    }
}
