//! Writes each instruction as calls of `keepdim_kernels::planned::Memory`, and the `Place`s of the arrays that those take.

use super::program::{Array, Instruction, Program, Storage, Work, is_comparison};
use super::rows::Cut;
use super::statics::Statics;
use super::{Options, literal};
use crate::cpu::eager;
use crate::cpu::layers::{Callee, Kernel};
use crate::storage::Dense;
use crate::{DType, ErrorKind, Type};
use keepdim_autodiff::backend::{Op, ScalarKernel};
use keepdim_kernels::int8::Geometry;
use keepdim_shape::{Layout, Permutation, Spacing, Span, merge_axes};
use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

/// On fewer elements than this, the fast form of a step takes longer to start than it saves.
const FEWEST_FAST: usize = 16;

/// A user's scalar function, which becomes a parameter of `run`.
pub(super) struct Function {
    /// Its type, and the bytes of its constants.
    identity: (Option<TypeId>, Vec<u8>),
    pub name: &'static str,
    pub arity: usize,
}

pub(super) struct Writer<'a> {
    pub program: &'a Program,
    /// The text of the `Place` items that the calls refer to.
    pub places: String,
    pub statics: Statics,
    pub functions: Vec<Function>,
    /// The number of each `Cut` among the places.
    pub cuts: HashMap<Cut, usize>,
    names: HashMap<Array, String>,
    /// The number of places so far in each storage.
    views: HashMap<usize, usize>,
}

pub(super) type Result<T = String> = std::result::Result<T, ErrorKind>;

impl<'a> Writer<'a> {
    pub fn new(program: &'a Program, options: &Options) -> Self {
        let (places, functions, cuts, names, views) = Default::default();
        Self { program, places, statics: Statics::new(options), functions, cuts, names, views }
    }

    /// The offset of `array` from the start of the arena, in elements.
    pub fn offset(&self, array: &Array) -> usize {
        self.program.offsets[array.storage] * 8 / array.dtype.bytes() + array.layout.offset()
    }

    /// An expression for the `Place` of `array`. The first call for an array declares that.
    pub fn place(&mut self, array: Array) -> Result {
        if let Some(cut) = array.cut {
            return self.part(array, cut);
        } else if let Some(name) = self.names.get(&array) {
            return Ok(name.clone());
        }
        let (start, layout) = match &self.program.storages[array.storage] {
            Storage::Arena(_) => (format!("arena({}", self.offset(&array)), array.layout),
            Storage::Constant(dense) => {
                let (elements, layout) = self.constant(dense, array.layout)?;
                (format!("constant({elements}, {}", layout.offset()), layout)
            }
        };
        let value = format!("Place::{start}, &{:?})", Vec::from_iter(layout.axes()));
        let count = self.views.entry(array.storage).and_modify(|count| *count += 1).or_default();
        let name = match (&self.statics.file, &self.program.storages[array.storage]) {
            (Some(_), Storage::Constant(_)) => return Ok(format!("&planned::{value}")),
            // The numbers of storages depend on which constants are equal, and a fingerprint must not.
            (Some(_), _) => format!("V{}", self.names.len()),
            _ if *count == 0 => format!("V{}", array.storage),
            _ => format!("V{}_{count}", array.storage),
        };
        let element = literal::element(array.dtype);
        self.places += &format!("    pub const {name}: Place<'_, {element}> = {value};\n");
        self.names.insert(array, format!("&{name}"));
        Ok(format!("&{name}"))
    }

    /// An expression that borrows the elements which `layout` picks from `dense`, and the layout within those.
    fn constant(&mut self, dense: &Arc<Dense>, mut layout: Layout) -> Result<(String, Layout)> {
        let (shape, dtype) = (*layout.shape(), dense.ty().dtype());
        let view = dense.view(layout);
        let distinct = *view.first_along(view.stretched())?.layout();
        let size = Type::new(dtype, *distinct.shape()).bytes();
        // Of a larger array, only the part that is read is kept.
        let mut bytes = dense.bytes();
        let part =
            if size < bytes.len() { Some(eager::contiguous(&dense.view(distinct))?) } else { None };
        if let Some(part) = &part {
            (bytes, layout) = (
                &part.bytes()[..size],
                Layout::contiguous(*distinct.shape()).broadcast_to(&shape)?,
            );
        }
        Ok((self.statics.array(dtype, bytes), layout))
    }

    /// One call of `method`, with `before` and `after` around the places of `inputs`.
    fn call(
        &mut self,
        method: &str,
        before: &[String],
        inputs: &[Array],
        after: &[String],
        output: Array,
    ) -> Result {
        let inputs = inputs.iter().map(|&input| self.place(input)).collect::<Result<Vec<_>>>()?;
        let arguments = [before, &inputs, after, &[self.place(output)?]].concat();
        Ok(format!("memory.{method}({});", arguments.join(", ")))
    }

    /// Sets `to` to the constant `first`, with `repeat`, which links less code than a strided copy. The state of a
    /// quantised model is large beside the work of a run, and so gets the faster `fill` where that will do.
    pub fn start(&mut self, first: &Arc<Dense>, to: Array) -> Result {
        if let Some(value) = first.uniform().filter(|_| to.dtype.is_integer()) {
            let (element, value) = (literal::element(to.dtype), value as i32);
            let in_file =
                self.statics.file.as_mut().map(|it| it.number(element, &value.to_le_bytes()));
            return self.call("fill", &[in_file.unwrap_or(value.to_string())], &[], &[], to);
        }
        let is_uniform = first.layout().strides().iter().all(|&stride| stride == 0);
        let first = if is_uniform { first.clone() } else { eager::contiguous(first)? };
        let (elements, _) = self.constant(&first, *first.layout())?;
        self.call("repeat", &[elements], &[], &[], to)
    }

    /// Whether the two arrays lie in one block, which only a state and its extension do.
    fn shares_block(&self, a: &Array, b: &Array) -> bool {
        let block = |array: &Array| {
            matches!(self.program.storages[array.storage], Storage::Arena(_))
                .then(|| self.program.offsets[array.storage])
        };
        block(a) == block(b)
    }

    pub fn copy(&mut self, from: Array, to: Array) -> Result {
        if self.shares_block(&from, &to) {
            return self.call("shift", &[], &[from], &[], to);
        }
        if to.dtype == DType::I8 {
            let part = Array { layout: Layout::contiguous(*from.layout.shape()), ..to };
            return self.copy_int8(from, part, to);
        }
        self.call("copy", &[], &[from], &[], to)
    }

    /// Copies `input` to the positions `span` on `axis` of `output`.
    fn copy_into(&mut self, input: Array, axis: usize, span: Span, output: Array) -> Result {
        let cut = output.cut.zip(input.cut).map(|(cut, Cut { window, .. })| Cut { window, ..cut });
        let part = Array { layout: output.layout.span(span, axis)?, cut, ..output };
        let call = if self.shares_block(&input, &output) {
            self.copy(input, part)?
        } else if output.dtype == DType::I8 {
            self.copy_int8(input, part, output)?
        } else {
            self.call("copy_into", &[], &[input, part], &[], output)?
        };
        let rows = span.start()..span.start() + span.len();
        let is_in_some_strips = cut.is_some_and(|cut| cut.axis == axis);
        Ok(if is_in_some_strips { format!("if strip.meets({rows:?}) {{ {call} }}") } else { call })
    }

    /// Beside an int8 layer, a copy of an element at a time would be slow. This one goes by runs.
    fn copy_int8(&mut self, mut from: Array, mut part: Array, output: Array) -> Result {
        let mut layouts = [from.layout, part.layout];
        merge_axes(&mut layouts)?;
        [from, part] = [from.merged(layouts[0]), part.merged(layouts[1])];
        self.call("copy_int8", &[], &[from, part], &[], output)
    }

    /// The statements for `instruction`.
    pub fn instruction(&mut self, instruction: &Instruction) -> Result<Vec<String>> {
        let calls = self.calls(instruction)?;
        Ok(match instruction.pace {
            Some(pace) => self.turn(instruction, pace, calls),
            None => calls,
        })
    }

    /// The statements that compute its result, or one strip of that.
    fn calls(&mut self, instruction: &Instruction) -> Result<Vec<String>> {
        let (inputs, output) = (&instruction.inputs[..], instruction.output);
        let op = match &instruction.work {
            Work::Op(op) if !op.is_view() && !matches!(op, Op::Contiguous { .. }) => *op,
            Work::MaxPool { spacing, taps } => {
                let after = window(spacing, taps)?;
                return Ok(vec![self.call("window_max", &[], inputs, &after, output)?]);
            }
            Work::Layer(kernel) => return Ok(vec![self.layer(kernel, instruction)?]),
            Work::Move => return Ok(Vec::from_iter(self.moving(&inputs[0], &output))),
            Work::Loop(scan) => return self.looping(scan, instruction),
            _ => return Ok(vec![self.copy(inputs[0], output)?]),
        };
        // Floats have a faster form of some steps.
        let is_long =
            inputs.iter().chain([&output]).any(|it| it.layout.shape().count() >= FEWEST_FAST);
        let is_fast = output.dtype == DType::F32 && is_long && !self.program.has_small_code;
        let fast_or = |fast, small| if is_fast { fast } else { small };
        let named = |name: &str| vec![format!("op::{name}")];
        let extreme = |is_max: bool| named(if is_max { "Max" } else { "Min" });
        let (method, before, after) = match op {
            Op::Concat { axis, ends, .. } => {
                let span =
                    |k: usize| (k.checked_sub(1).map_or(0, |before| ends[before])..ends[k]).into();
                let is_there =
                    |input: &Array| self.shares_block(input, &output) && input.layout.offset() == 0;
                let parts = inputs.iter().enumerate();
                let parts = Vec::from_iter(
                    parts.filter(|(_, input)| input.layout.shape().count() > 0 && !is_there(input)),
                );
                return parts
                    .into_iter()
                    .map(|(k, &input)| self.copy_into(input, axis, span(k), output))
                    .collect();
            }
            Op::Unslice { axis, span, .. } => {
                let mut calls = vec![self.call("clear", &[], &[], &[], output)?];
                if inputs[0].layout.shape().count() > 0 {
                    calls.push(self.copy_into(inputs[0], axis, span, output)?);
                }
                return Ok(calls);
            }
            Op::SetSlice { axis, span, .. } => {
                let mut calls = Vec::new();
                if !self.shares_block(&inputs[1], &output) {
                    calls.push(self.copy(inputs[1], output)?);
                }
                calls.push(self.copy_into(inputs[0], axis, span, output)?);
                return Ok(calls);
            }
            Op::Matmul { transposes, .. } => {
                let mut operands = [inputs[0], inputs[1]];
                for (operand, _) in
                    operands.iter_mut().zip(transposes).filter(|&(_, is_transposed)| is_transposed)
                {
                    operand.layout = operand.layout.permute_by(&Permutation::swap(
                        -1,
                        -2,
                        operand.layout.shape(),
                    )?)?;
                }
                return Ok(vec![self.call(
                    fast_or("matmul_f32", "matmul"),
                    &[],
                    &operands,
                    &[],
                    output,
                )?]);
            }
            Op::Map { kernel, .. } => return Ok(vec![self.map(&kernel, inputs, output)?]),
            Op::Cast { .. } => {
                (if output.dtype == DType::Bool { "nonzero" } else { "cast" }, vec![], vec![])
            }
            Op::Select { .. } => ("select", vec![], vec![]),
            _ if is_comparison(&op) => ("compare", named(op.name()), vec![]),
            _ if op.is_elementwise() && inputs.len() == 1 => {
                (fast_or("unary_f32", "unary"), named(op.name()), vec![])
            }
            _ if op.is_elementwise() => (fast_or("binary_f32", "binary"), named(op.name()), vec![]),
            Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. } => {
                (fast_or("reduce_f32", "reduce"), named(op.name()), vec![format!("&{axes:?}")])
            }
            Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => {
                ("arg_reduce", extreme(matches!(op, Op::ArgMax { .. })), vec![axis.to_string()])
            }
            Op::ArgTopK { largest, .. } => {
                ("arg_top_k", extreme(largest), vec![output.layout.shape().size(-1)?.to_string()])
            }
            Op::CumSum { axis, .. } => ("cumsum", vec![], vec![axis.to_string()]),
            Op::Gather { axis, .. } => ("gather", vec![], vec![axis.to_string()]),
            Op::ScatterAdd { axis, .. } => ("scatter_add", vec![], vec![axis.to_string()]),
            Op::Convolve { spacing, groups, .. } => ("convolve", vec![], window(&spacing, groups)?),
            Op::ConvolveInputAdjoint { spacing, groups, .. } => {
                ("convolve_input_adjoint", vec![], window(&spacing, groups)?)
            }
            Op::ConvolveWeightAdjoint { spacing, groups, .. } => {
                ("convolve_weight_adjoint", vec![], window(&spacing, groups)?)
            }
            Op::WindowArgMax { spacing, taps, .. } => {
                ("window_argmax", vec![], window(&spacing, taps)?)
            }
            _ => return Ok(vec![self.function(&op, inputs, output)?]),
        };
        Ok(vec![self.call(method, &before, inputs, &after, output)?])
    }

    /// A call of a kernel that `Memory` has no method for.
    fn function(&mut self, op: &Op, inputs: &[Array], output: Array) -> Result {
        let places = inputs.iter().map(|&input| self.place(input)).collect::<Result<Vec<_>>>()?;
        let views =
            Vec::from_iter(places.iter().map(|place| format!("x.view({place})?"))).join(", ");
        let call = match *op {
            Op::Cholesky { .. } => format!("linalg::cholesky({views}, out, &mut [])"),
            Op::Lu { .. } => format!("linalg::lu({views}, out, &mut [])"),
            Op::Qr { .. } => format!("linalg::qr({views}, out)"),
            Op::Eigh { has_vectors, .. } => format!("linalg::eigh({views}, {has_vectors}, out)"),
            Op::Svd { has_vectors, .. } => format!("linalg::svd({views}, {has_vectors}, out)"),
            Op::Determinant { is_logarithm, .. } => {
                format!("linalg::determinant({views}, {is_logarithm}, out)")
            }
            Op::LuSolve { is_transposed, .. } => {
                format!("linalg::solve_lu({views}, {is_transposed}, out, &mut [])")
            }
            Op::TriangularSolve { is_lower, .. } => {
                format!("linalg::solve_triangular({views}, {is_lower}, out, &mut [])")
            }
            Op::ScatterMax { axis, .. } => {
                let sizes = Vec::from_iter(
                    output.layout.shape().iter().map(|size| format!("{size}_usize")),
                );
                format!(
                    "scatter_max({views}, {axis}, &shape::Shape::new([{}])?, out)",
                    sizes.join(", ")
                )
            }
            Op::Fft { length, is_real, is_inverse, .. } => format!(
                "fft::Fft::{}({length}).{}(x.get({})?, x.get({})?, out, &mut [])",
                if is_real { "real" } else { "complex" },
                if is_inverse { "inverse" } else { "forward" },
                places[1],
                places[0],
            ),
            _ => return Err(ErrorKind::Unsupported { what: op.name() }),
        };
        Ok(format!("memory.call({}, &|x, out| keepdim_kernels::{call});", self.place(output)?))
    }

    fn layer(&mut self, kernel: &Kernel, instruction: &Instruction) -> Result {
        let Instruction { inputs, scratch, output, pace, .. } = instruction;
        let mut arguments = Vec::from_iter(kernel.arguments.iter().map(|argument| {
            let whole = self.statics.argument(&argument.describe());
            match pace.filter(|_| (&**argument as &dyn Any).is::<Geometry>()) {
                Some(pace) => format!("&strip.geometry({whole}, {})", pace.axis),
                None => whole,
            }
        }));
        let (path, types) = match &kernel.callee {
            Callee::Method { name, size } => {
                let (places, after) =
                    ([inputs, scratch.as_slice()].concat(), size.map(|size| size.to_string()));
                return self.call(name, &arguments, &places, after.as_slice(), *output);
            }
            Callee::Function { path, types } => (path, types),
        };
        let mut typed = |array: Array, ty: &str| {
            self.place(array).map(|place| {
                if ty == literal::element(array.dtype) { place } else { place + ".cast()" }
            })
        };
        for (&input, ty) in inputs.iter().zip(types) {
            arguments.push(format!("x.get({})?", typed(input, ty)?));
        }
        let (out, arguments) = (typed(*output, types[inputs.len()])?, arguments.join(", "));
        Ok(format!("memory.call({out}, &|x, out| keepdim_kernels{path}({arguments}, out));"))
    }

    fn map(&mut self, kernel: &ScalarKernel, inputs: &[Array], output: Array) -> Result {
        let (operands, constants) = inputs.split_at(kernel.arity());
        let constants = match constants.first().map(|array| &self.program.storages[array.storage]) {
            Some(Storage::Constant(dense)) => dense.bytes().to_vec(),
            _ => Vec::new(),
        };
        let (id, name) = kernel.function().unzip();
        let function = Function {
            identity: (id, constants),
            name: name.unwrap_or_default(),
            arity: kernel.arity(),
        };
        let number = self
            .functions
            .iter()
            .position(|known| known.identity == function.identity)
            .unwrap_or_else(|| {
                self.functions.push(function);
                self.functions.len() - 1
            });
        let operands =
            operands.iter().map(|&operand| self.place(operand)).collect::<Result<Vec<_>>>()?;
        let closure = format!("|x, out| function_{number}.partial(&{:?}, x, out)", kernel.wrt());
        self.call("map", &[closure, format!("[{}]", operands.join(", "))], &[], &[], output)
    }
}

fn window(spacing: &Spacing, more: impl std::fmt::Debug) -> Result<Vec<String>> {
    let (stride, dilation, before) = (spacing.stride(), spacing.dilation(), spacing.before());
    if [stride, dilation, before].as_flattened().iter().any(|&size| size > i32::MAX as usize) {
        return Err(ErrorKind::Unsupported {
            what: "a window that is too large for a 32-bit processor",
        });
    }
    Ok(vec![
        format!("&shape::Spacing::new({stride:?}, {dilation:?}, {before:?})"),
        format!("{more:?}"),
    ])
}
