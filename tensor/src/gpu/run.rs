//! Runs a plan, and moves arrays between the host and a GPU.

use super::shader::{Kernel, Parameter};
use super::{Executable, HostCall, Step};
use crate::Result;
use crate::cpu::eager;
use crate::ir::{Graph, Id, Kind, Value};
use crate::loops::{Operand, Slot};
use crate::storage::Dense;
use crate::storage::gpu::{Checks, Context, Doubt, GpuBuffer, Resident, element_bytes, encode};
use keepdim_autodiff::backend::Op;
use keepdim_shape::Layout;
use std::sync::Arc;

impl Executable {
    /// The outputs, given arguments of the types in the graph, and `constants` in place of its
    /// [stand-ins](Dense::stand_in). It returns once the work has been submitted.
    pub fn run(
        &self,
        gpu: &Arc<Context>,
        arguments: &[Arc<Dense>],
        constants: &[Arc<Dense>],
    ) -> Result<Vec<Arc<Dense>>> {
        gpu.status()?;
        let mut run =
            Run { plan: self, gpu, arrays: vec![None; self.slots.types.len()], doubts: Vec::new() };
        for &(slot, id, ref kind) in &self.given {
            let array = match kind {
                &Kind::Argument(position) if arguments[position].is_on_gpu() => {
                    contiguous(&arguments[position], true)?
                }
                &Kind::Argument(position) => eager::contiguous(&arguments[position])?,
                Kind::Constant(dense) => {
                    dense.stands_for().map_or(dense, |position| &constants[position]).clone()
                }
                _ => unreachable!("only arguments and constants have no inputs"),
            };
            run.admit(slot, id, array)?;
        }
        for (step, frees) in &self.steps {
            match step {
                Step::Dispatch(kernel) => run.dispatch(kernel)?,
                Step::Host(call) => run.call_host(call)?,
                &Step::Reuse(from, to) => run.arrays[to] = run.arrays[from].take(),
            }
            frees.iter().for_each(|&slot| run.arrays[slot] = None);
        }
        run.finish()
    }

    pub fn suits(&self, gpu: &Context) -> bool {
        self.slots.abilities == gpu.abilities
    }

    /// The number of its dispatches and calls of the host. One that is cut for the watchdog counts once.
    pub fn step_count(&self) -> usize {
        self.steps.iter().filter(|(step, _)| !matches!(step, Step::Reuse(..))).count()
    }

    /// The most bytes that the results of its steps hold at one time.
    pub fn peak_bytes(&self) -> usize {
        let (mut sizes, mut live, mut peak) = (vec![0; self.slots.types.len()], 0_usize, 0);
        for (step, frees) in &self.steps {
            if let &Step::Reuse(from, to) = step {
                sizes.swap(from, to);
            }
            for (slot, _) in step.slots().into_iter().filter(|&(_, writes)| writes) {
                let ty = &self.slots.types[slot];
                let bytes = ty.shape().count() * element_bytes(ty.dtype());
                live = live + bytes - std::mem::replace(&mut sizes[slot], bytes);
            }
            peak = peak.max(live);
            live -= frees.iter().map(|&slot| sizes[slot]).sum::<usize>();
        }
        peak
    }
}

struct Run<'a> {
    plan: &'a Executable,
    gpu: &'a Arc<Context>,
    /// By slot. Only scalars are on the host.
    arrays: Vec<Option<Arc<Dense>>>,
    doubts: Vec<(Id, Doubt)>,
}

impl Run<'_> {
    /// Puts `array` in `slot`, as the value `id`. Its doubts go on to the results, unless they are known to be needless.
    fn admit(&mut self, slot: Slot, id: Id, mut array: Arc<Dense>) -> Result<()> {
        if let Some(resident) = array.resident() {
            let has_passed = |doubt: &&Doubt| doubt.is_settled() && doubt.verdict(self.gpu).is_ok();
            for doubt in resident.doubts.iter().filter(|doubt| !has_passed(doubt)) {
                self.doubts.push((id, doubt.clone()));
                // One error is enough, and a list of them could grow without end.
                if doubt.is_settled() {
                    break;
                }
            }
        } else if !self.plan.slots.is_scalar[slot] {
            array = Dense::on_gpu(array.dtype(), *array.layout(), self.gpu.upload(&array)?.into());
        }
        self.arrays[slot] = Some(array);
        Ok(())
    }

    /// The array in `slot`, which is allocated at its first use.
    fn array(&mut self, slot: Slot) -> Result<Arc<Dense>> {
        if let Some(array) = &self.arrays[slot] {
            return Ok(array.clone());
        }
        let ty = &self.plan.slots.types[slot];
        let array = Dense::on_gpu(
            ty.dtype(),
            Layout::contiguous(*ty.shape()),
            self.gpu.allocate(ty)?.into(),
        );
        Ok(self.arrays[slot].insert(array).clone())
    }

    fn dispatch(&mut self, kernel: &Kernel) -> Result<()> {
        let arrays =
            kernel.arrays.iter().map(|&slot| self.array(slot)).collect::<Result<Vec<_>>>()?;
        let word = |parameter: &Parameter| match *parameter {
            Parameter::Word(word) => Ok(word),
            Parameter::Scalar(slot, word) => {
                let (array, size) = (self.array(slot)?, self.plan.slots.dtype(slot).bytes());
                let bytes = &array.bytes()[array.layout().offset() * size..][..size];
                Ok(bytemuck::pod_read_unaligned(
                    &encode(bytes, array.dtype(), &self.gpu.abilities)?[4 * word..][..4],
                ))
            }
        };
        let mut parameters = kernel.parameters.iter().map(word).collect::<Result<Vec<_>>>()?;
        let (buffers, launch) =
            (Vec::from_iter(arrays.iter().map(|array| buffer(array))), kernel.launch);
        let work = (launch.work as u64).saturating_mul(launch.threads as u64);
        Ok(self.gpu.dispatch(
            &kernel.module,
            &mut parameters,
            &buffers,
            [launch.groups, launch.passes],
            work,
        )?)
    }

    /// If the call fails, only what depends on it does.
    fn call_host(&mut self, call: &HostCall) -> Result<()> {
        let download = |input: &Operand| download(&self.array(input.slot)?.view(input.layout));
        let inputs = call.inputs.iter().map(download).collect::<Result<Vec<_>>>()?;
        match call.plan.run(&inputs) {
            Ok(results) => self.admit(call.result, call.id, eager::contiguous(&results[0])?)?,
            Err(error) => self.doubts.push((call.id, Doubt::Failed(Arc::new(error)))),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Arc<Dense>>> {
        let (plan, dependencies) = (self.plan, &self.plan.dependencies);
        let outputs =
            plan.outputs.iter().map(|output| Ok(self.array(output.slot)?.view(output.layout)));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let numbers = outputs.split_off(outputs.len() - dependencies.checks.len());
        if numbers.is_empty() {
            self.gpu.start()?;
        } else {
            let numbers =
                Vec::from_iter(numbers.iter().map(|it| (buffer(it), it.layout().offset())));
            let checks = Checks::start(self.gpu, dependencies.checks.clone(), &numbers)?;
            let each = dependencies.checked.iter().enumerate();
            self.doubts.extend(each.map(|(k, &id)| (id, Doubt::Open(checks.clone(), k))));
        }
        for (output, doubts) in outputs.iter_mut().zip(dependencies.spread(self.doubts)) {
            if let Some(resident) =
                output.resident().filter(|it| it.doubts.len() + doubts.len() > 0)
            {
                let resident = Resident { buffer: resident.buffer.clone(), doubts };
                *output = Dense::on_gpu(output.dtype(), *output.layout(), resident);
            }
        }
        Ok(outputs)
    }
}

fn buffer(array: &Dense) -> &GpuBuffer {
    &array.resident().expect("a shader binds only arrays that are on the GPU").buffer
}

/// An array on a GPU in row-major order, and perhaps `from_the_start` of its buffer. It copies only if it must.
fn contiguous(array: &Arc<Dense>, from_the_start: bool) -> Result<Arc<Dense>> {
    let layout = array.layout();
    if layout.is_contiguous() && !(from_the_start && layout.offset() > 0) {
        return Ok(array.clone());
    }
    let (gpu, ty, mut graph) = (&buffer(array).context, array.ty(), Graph::default());
    let value = |kind, inputs| Value {
        kind,
        inputs,
        ty,
        footprint: ty.shape().count(),
        serial: 0,
        caller: Default::default(),
    };
    let input = graph.push(value(Kind::Constant(array.clone()), Vec::new()));
    graph.outputs = vec![graph.push(value(Kind::Op(Op::COPY), vec![input]))];
    Ok(Executable::new(graph, gpu.abilities)?.run(gpu, &[], &[])?.remove(0))
}

/// `f` of `array` without the repeats of a broadcast, which is then broadcast again.
fn compactly(
    array: &Arc<Dense>,
    f: impl FnOnce(&Arc<Dense>) -> Result<Arc<Dense>>,
) -> Result<Arc<Dense>> {
    let result = f(&array.first_along(array.stretched())?)?;
    Ok(result.view(result.layout().broadcast_to(array.layout().shape())?))
}

/// The elements of `array` on the host, whether or not they are right.
fn download(array: &Arc<Dense>) -> Result<Arc<Dense>> {
    if !array.is_on_gpu() {
        return Ok(array.clone());
    }
    compactly(array, |array| {
        let array = contiguous(array, false)?;
        Ok(buffer(&array).context.download(buffer(&array), array.layout().offset(), &array.ty())?)
    })
}

/// `array` on the host, or the first error that its computation met.
pub(crate) fn to_host(array: &Arc<Dense>) -> Result<Arc<Dense>> {
    let result = download(array)?;
    if let Some(Resident { buffer, doubts }) = array.resident() {
        doubts.iter().try_for_each(|doubt| doubt.verdict(&buffer.context))?;
    }
    Ok(result)
}

/// An array of the host's on `gpu`. A scalar stays where it is, since a shader takes it as a parameter.
pub(crate) fn to_gpu(array: &Arc<Dense>, gpu: &Arc<Context>) -> Result<Arc<Dense>> {
    gpu.abilities.require(array.dtype())?;
    if array.is_scalar() {
        return Ok(array.clone());
    }
    compactly(array, |array| {
        let ty = array.ty();
        gpu.abilities.bytes_of(&ty)?;
        let is_whole = array.layout().is_contiguous() && array.bytes().len() == ty.bytes();
        let whole = if is_whole { array.clone() } else { eager::copy(array)? };
        Ok(Dense::on_gpu(ty.dtype(), Layout::contiguous(*ty.shape()), gpu.upload(&whole)?.into()))
    })
}
