//! Builds the text of a compute shader, with its bindings and its parameters.
//!
//! Sizes, offsets and scalars are parameters, so the text depends only on the structure of the work, and a compiled
//! shader serves again. Positions are `u32`, whose arithmetic wraps, so a negative stride needs no care.

use super::{Result, library};
use crate::loops::{Affine, Slot};
use crate::storage::gpu::{Abilities, FIRST_PARAMETER, Module};
use crate::{DType, ErrorKind, Type};
use keepdim_shape::Shape;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

/// The threads in a workgroup, and the bytes of memory that they share. Every adapter has this much.
pub(super) const THREADS: usize = 256;
pub(super) const SHARED_BYTES: usize = 16_000;

/// The buffers of a plan.
pub(super) struct Slots {
    pub abilities: Abilities,
    pub types: Vec<Type>,
    /// Whether each is one number on the host, which a shader gets as a parameter.
    pub is_scalar: Vec<bool>,
}

impl Slots {
    pub fn add(&mut self, ty: Type) -> Slot {
        self.types.push(ty);
        self.is_scalar.push(false);
        self.types.len() - 1
    }

    /// A new slot of `count` elements.
    pub fn temporary(&mut self, dtype: DType, count: usize) -> Result<Slot> {
        Ok(self.add(Type::new(dtype, Shape::new([count])?)))
    }

    pub fn dtype(&self, slot: Slot) -> DType {
        self.types[slot].dtype()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Word(u32),
    /// One of the words of a scalar.
    Scalar(Slot, usize),
}

/// A shader, and how to launch it.
pub(super) struct Kernel {
    pub module: Module,
    pub parameters: Vec<Parameter>,
    pub arrays: Vec<Slot>,
    pub launch: Launch,
    /// For printing.
    pub title: String,
}

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub threads: usize,
    pub groups: usize,
    /// All the workgroups run this many times, one time after another.
    pub passes: usize,
    /// About how many operations each thread does in a pass.
    pub work: usize,
}

impl Launch {
    /// One thread for each of `count` items.
    pub fn each(count: usize, work: usize) -> Self {
        Self { threads: THREADS, groups: count.div_ceil(THREADS), passes: 1, work }
    }
}

impl Kernel {
    /// Each slot that it uses, and whether it writes that.
    pub fn slots(&self) -> Vec<(Slot, bool)> {
        let scalars = self.parameters.iter().filter_map(|parameter| match *parameter {
            Parameter::Scalar(slot, 0) => Some((slot, false)),
            _ => None,
        });
        self.arrays.iter().copied().zip(self.module.writes.iter().copied()).chain(scalars).collect()
    }

    /// Adds the functions that it calls. `known` has the texts so far, which equal kernels share.
    pub fn link(&mut self, known: &mut HashMap<Arc<str>, Arc<str>>) {
        let entry = known.entry(self.module.text.clone());
        self.module.text = entry.or_insert_with_key(|text| library::link(text).into()).clone();
    }
}

/// The entry point has `group`, `thread` and `turn`, which is the number of the pass.
pub(super) struct Shader<'a> {
    pub slots: &'a Slots,
    text: RefCell<Text>,
}

#[derive(Default)]
struct Text {
    globals: String,
    body: String,
    arrays: Vec<(Slot, bool)>,
    parameters: Vec<Parameter>,
    scalars: HashMap<Slot, String>,
    names: usize,
}

impl<'a> Shader<'a> {
    pub fn new(slots: &'a Slots) -> Self {
        let parameters = vec![Parameter::Word(0); FIRST_PARAMETER];
        Self { slots, text: RefCell::new(Text { parameters, ..Text::default() }) }
    }

    pub fn line(&self, text: &str) {
        let body = &mut self.text.borrow_mut().body;
        body.extend([text, "\n"]);
    }

    /// A name that nothing has yet.
    pub fn name(&self) -> String {
        let names = &mut self.text.borrow_mut().names;
        *names += 1;
        format!("v{names}")
    }

    /// Names the value of `expression`.
    pub fn bind(&self, expression: impl AsRef<str>) -> String {
        let name = self.name();
        emit!(self, "let {name} = {};", expression.as_ref());
        name
    }

    /// Declares a variable.
    pub fn variable(&self, first: impl AsRef<str>) -> String {
        let name = self.name();
        emit!(self, "var {name} = {};", first.as_ref());
        name
    }

    /// Declares an array that the threads of a workgroup share.
    pub fn shared(&self, element: &str, len: usize) -> String {
        let name = self.name();
        let globals = &mut self.text.borrow_mut().globals;
        _ = writeln!(globals, "var<workgroup> {name}: array<{element}, {len}>;");
        name
    }

    fn parameter(&self, parameter: Parameter) -> String {
        let parameters = &mut self.text.borrow_mut().parameters;
        parameters.push(parameter);
        format!("p{}", parameters.len() - 1)
    }

    /// A `u32` that is given at run time.
    pub fn number(&self, number: usize) -> String {
        self.parameter(Parameter::Word(number as u32))
    }

    /// The same for a float. It is an `f32`, whatever the shader computes in.
    pub fn float(&self, number: f64) -> String {
        format!("bitcast<f32>({})", self.parameter(Parameter::Word((number as f32).to_bits())))
    }

    /// The type in which an element is computed. A `bool` is 0 or 1.
    pub fn ty(&self, dtype: DType) -> &'static str {
        match dtype {
            DType::F32 => "f32",
            DType::F64 => "f64",
            DType::I64 if self.slots.abilities.has_i64 => "i64",
            _ => "i32",
        }
    }

    /// Whether its elements take two words, of which only the first is computed.
    fn is_halved(&self, slot: Slot) -> bool {
        self.slots.dtype(slot) == DType::I64 && !self.slots.abilities.has_i64
    }

    fn array(&self, slot: Slot, writes: bool) -> String {
        let arrays = &mut self.text.borrow_mut().arrays;
        let position = arrays.iter().position(|it| it.0 == slot).unwrap_or_else(|| {
            arrays.push((slot, false));
            arrays.len() - 1
        });
        arrays[position].1 |= writes;
        format!("a{position}")
    }

    pub fn load(&self, slot: Slot, position: &str) -> String {
        if self.slots.is_scalar[slot] {
            return self.scalar(slot);
        }
        let half = if self.is_halved(slot) { ".x" } else { "" };
        format!("{}[{position}]{half}", self.array(slot, false))
    }

    fn scalar(&self, slot: Slot) -> String {
        if let Some(known) = self.text.borrow().scalars.get(&slot) {
            return known.clone();
        }
        let (ty, word) =
            (self.ty(self.slots.dtype(slot)), |k| self.parameter(Parameter::Scalar(slot, k)));
        let value = match ty {
            "f64" | "i64" => format!("from_words_{ty}({}, {})", word(0), word(1)),
            _ => format!("bitcast<{ty}>({})", word(0)),
        };
        self.text.borrow_mut().scalars.insert(slot, value.clone());
        value
    }

    pub fn store(&self, slot: Slot, position: &str, value: &str) {
        let (array, value) = (self.array(slot, true), self.wrapped(self.slots.dtype(slot), value));
        match self.is_halved(slot) {
            true => emit!(self, "{array}[{position}] = vec2({value}, ({value}) >> 31u);"),
            false => emit!(self, "{array}[{position}] = {value};"),
        }
    }

    /// An `i32`, wrapped into the range of a narrower `dtype`.
    pub fn wrapped(&self, dtype: DType, value: &str) -> String {
        match dtype {
            DType::I8 => format!("((({value}) << 24u) >> 24u)"),
            DType::I16 => format!("((({value}) << 16u) >> 16u)"),
            DType::U8 => format!("(({value}) & 255)"),
            _ => value.into(),
        }
    }

    /// The coordinates of the element that is number `index` in row-major order.
    pub fn coordinates(&self, index: &str, sizes: &[usize]) -> Vec<String> {
        let (mut rest, mut coordinates) = (index.to_owned(), vec!["0u".to_owned(); sizes.len()]);
        let first = sizes.iter().position(|&size| size > 1);
        for (axis, &size) in sizes.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            if Some(axis) == first {
                coordinates[axis] = rest;
                break;
            }
            let size = self.number(size);
            let quotient = self.bind(format!("{rest} / {size}"));
            coordinates[axis] = self.bind(format!("{rest} - {quotient} * {size}"));
            rest = quotient;
        }
        coordinates
    }

    /// The position that `at` gives to a point.
    pub fn position(&self, at: &Affine, coordinates: &[impl AsRef<str>]) -> String {
        let mut position = self.number(at.offset);
        for (coordinate, &stride) in coordinates.iter().map(AsRef::as_ref).zip(&at.strides) {
            _ = match (coordinate, stride) {
                ("0u", _) | (_, 0) => Ok(()),
                (_, 1) => write!(position, " + {coordinate}"),
                _ => write!(position, " + {coordinate} * {}", self.number(stride as usize)),
            };
        }
        position
    }

    /// Starts a shader in which each thread has one element of an array of these sizes. It gives the element's number
    /// and its coordinates.
    pub fn each_element(&self, sizes: &[usize]) -> (String, Vec<String>) {
        let index = self.bind(format!("group * {THREADS}u + thread"));
        emit!(self, "if {index} >= {} {{ return; }}", self.number(sizes.iter().product()));
        let coordinates = self.coordinates(&index, sizes);
        (index, coordinates)
    }

    pub fn finish(self, title: String, launch: Launch) -> Result<Kernel> {
        let (mut text, abilities) = (String::new(), &self.slots.abilities);
        let Text { globals, body, arrays, mut parameters, .. } = self.text.take();
        if parameters.len() > abilities.parameters || launch.groups > u32::MAX as usize {
            return Err(TOO_LARGE);
        }
        let vectors = parameters.len().div_ceil(4);
        _ = writeln!(text, "@group(0) @binding(0) var<uniform> P: array<vec4<u32>, {vectors}>;");
        for (k, &(slot, writes)) in arrays.iter().enumerate() {
            let access = if writes { "read_write" } else { "read" };
            let ty =
                if self.is_halved(slot) { "vec2<i32>" } else { self.ty(self.slots.dtype(slot)) };
            _ = writeln!(
                text,
                "@group(0) @binding({}) var<storage, {access}> a{k}: array<{ty}>;",
                k + 1
            );
        }
        _ = writeln!(
            text,
            "{globals}@compute @workgroup_size({})
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {{
let group = P[0].y + id.x;
let turn = P[0].z;",
            launch.threads
        );
        for k in FIRST_PARAMETER..parameters.len() {
            _ = writeln!(text, "let p{k} = P[{}].{};", k / 4, ['x', 'y', 'z', 'w'][k % 4]);
        }
        text.extend([&body, "}\n"]);
        parameters.resize(4 * vectors, Parameter::Word(0));
        let (arrays, writes) = arrays.into_iter().unzip();
        Ok(Kernel {
            module: Module { text: text.into(), writes },
            parameters,
            arrays,
            launch,
            title,
        })
    }
}

pub(super) const TOO_LARGE: ErrorKind = ErrorKind::Device(
    "the formula is too large for one shader on this GPU: reduce fewer axes at a time, or `eval` a part of it",
);
