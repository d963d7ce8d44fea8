//! The CPU's pipeline: its passes, fusion, and then a task for each call and loop.

use super::bands::Bands;
use super::task::{Kernel, Task, Whole, Work};
use super::tiled::TiledLoop;
use super::{Executable, memory};
use crate::cpu::inference;
use crate::ir::{Graph, Kind, Value};
use crate::loops::{self, Fusion, Loop, Operand};
use crate::{Error, Level, Result, Type, passes};
use keepdim_autodiff::backend::Op;

impl Executable {
    pub fn new(graph: Graph) -> Result<Self> {
        Self::compile(graph, false)
    }

    /// For a graph that will run many times on the same constants, which repays packing those.
    pub fn for_many_runs(graph: Graph) -> Result<Self> {
        Self::compile(graph, true)
    }

    fn compile(mut graph: Graph, is_kept: bool) -> Result<Self> {
        passes::accumulate_in_place(&mut graph);
        passes::fold_pads(&mut graph);
        passes::flatten_concats(&mut graph);
        passes::fold_attention_scales(&mut graph);
        // With no vectors, the eager kernels are the faster.
        if is_kept && Level::current() != Level::Portable {
            passes::make_inference_layers(&mut graph);
        }

        let fusion = Fusion::new(&graph);
        let owners = || fusion.owners().iter().map(|&id| &graph.values[id]);
        let types = Vec::from_iter(owners().map(Value::stored_type));
        let mut bands = Bands::new(&types);
        fusion.for_each_task(|task| {
            match task {
                loops::Task::Loop(fused) => bands.push(looping(*fused, &types), || None),
                loops::Task::Call(id, inputs) => {
                    let value = &graph.values[id];
                    let results = vec![(fusion.operand(id).slot, value.ty)];
                    let task = Task {
                        work: call(value, inputs, is_kept)?,
                        results,
                        caller: value.caller(),
                    };
                    bands.push(task, || Some(looping(fusion.call_as_loop(id)?, &types)));
                }
            }
            Ok::<_, Error>(())
        })?;
        let outputs = Vec::from_iter(graph.outputs.iter().map(|&id| fusion.operand(id)));
        let mut steps = bands.finish(outputs.iter().map(|output| output.slot));
        if is_kept {
            memory::share_blocks(&mut steps);
        }
        let given = owners().enumerate().filter(|(_, value)| value.inputs.is_empty());
        let given = given.map(|(slot, value)| (slot, types[slot], value.kind.clone())).collect();
        Ok(Self { slots: types.len(), given, steps, outputs })
    }
}

fn looping(mut fused: Loop, types: &[Type]) -> Task {
    let (results, caller) = (std::mem::take(&mut fused.results), fused.caller);
    Task { work: Work::Loop(Box::new(TiledLoop::new(fused, &results, types))), results, caller }
}

fn call(value: &Value, inputs: Vec<Operand>, is_kept: bool) -> Result<Work> {
    let whole = match &value.kind {
        &Kind::Op(op @ Op::SetSlice { .. }) => Whole::SetSlice(op),
        &Kind::Op(op) => return Ok(Work::Kernel(Box::new(Kernel::new(op, inputs)))),
        #[cfg(not(feature = "export"))]
        Kind::Layer(_) => unreachable!("only a model has quantised layers"),
        #[cfg(feature = "export")]
        Kind::Layer(layer) => {
            let shapes = Vec::from_iter(inputs.iter().map(|input| *input.layout.shape()));
            Whole::Layer(
                crate::cpu::layers::Kernel::new(layer, &shapes, value.shape())
                    .map_err(crate::ErrorKind::from)?,
            )
        }
        Kind::Inference(layer) => {
            let kernel = inference::Kernel::new(layer, inputs[0].layout.shape(), value.shape())?;
            Whole::Inference { kernel, capacity: 0 }
        }
        &Kind::Accumulate(op) => Whole::Accumulate(op),
        &Kind::Join(axis) => Whole::Join(axis),
        Kind::Scan(scan) => {
            Whole::Scan(scan.clone(), Executable::compile(scan.body.clone(), is_kept)?)
        }
        &Kind::Part(start) => Whole::Part(start),
        Kind::Argument(_) | Kind::Constant(_) => unreachable!("these are in memory from the start"),
        #[cfg(feature = "gpu")]
        Kind::Opaque(_) | Kind::Random { .. } => unreachable!("these are only on a GPU"),
        Kind::MaxPool { .. } | Kind::Recovered(_) => unreachable!("the CPU's passes make none"),
    };
    Ok(Work::Whole(Box::new(whole), inputs))
}
