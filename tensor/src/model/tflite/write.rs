//! Writes a `.tflite` file. The numbers of fields are those of TensorFlow Lite's `schema.fbs`.

use super::lower::Entry;
use super::{import, names};
use crate::DType;
use crate::export::Port;
use crate::model::samples;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use keepdim_shape::Shape;
use std::collections::HashMap;

/// The schema aligns each buffer to this many bytes, and kernels may rely on that.
const ALIGNMENT: usize = 16;

/// The value of a table's field.
#[derive(Clone)]
pub(crate) enum Field {
    /// A `bool` or an enumeration.
    Byte(u8),
    Int(i32),
    Real(f32),
    Text(String),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Reals(Vec<f32>),
    Table(Fields),
    Tables(Vec<Fields>),
    /// The bytes of the buffer that has this position among the file's.
    Data(usize),
}
use Field::*;

/// Each with its number.
pub(crate) type Fields = Vec<(u16, Field)>;

#[derive(Clone)]
pub(crate) struct Tensor {
    /// `None` is the handle of a variable.
    pub dtype: Option<DType>,
    pub shape: Shape,
    /// None, one, or one for each position along `scaled_axis`.
    pub scales: Vec<f32>,
    pub scaled_axis: usize,
    pub zero_point: i32,
    /// What [`File::buffer`] gave, or 0 unless it is a constant.
    pub buffer: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    pub tensors: Vec<Tensor>,
    operators: Vec<(&'static str, Fields)>,
    /// Each is a tensor of its own.
    pub inputs: Vec<(usize, Port)>,
    pub outputs: Vec<(usize, Port)>,
}

#[derive(Default)]
pub(crate) struct File {
    /// The number of each, which counts from 1.
    buffers: HashMap<Vec<u8>, usize>,
}

impl Graph {
    pub fn tensor(&mut self, tensor: Tensor) -> usize {
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }

    /// Adds the builtin operator of this `name`, and gives its position.
    pub fn operator(
        &mut self,
        name: &'static str,
        inputs: &[usize],
        outputs: &[usize],
        options: Fields,
    ) -> usize {
        let mut fields = vec![(1, ints(inputs)), (2, ints(outputs))];
        let tag = Entry::named(name).map(|entry| entry.options.0).or(import::control_tag(name));
        if let Some(tag @ 1..) = tag {
            fields.extend([(3, Byte(tag)), (4, Table(options))]);
        }
        self.operators.push((name, fields));
        self.operators.len() - 1
    }

    /// `codes` gains the name of each operator that it lacks.
    fn fields(&self, codes: &mut Vec<&'static str>) -> Fields {
        let operator = |(name, fields): &(&'static str, Fields)| {
            codes.extend((!codes.contains(name)).then_some(name));
            let code = codes.iter().take_while(|&code| code != name).count();
            [&[(0, Int(code as i32))], &fields[..]].concat()
        };
        let mut tensors = Vec::from_iter(self.tensors.iter().map(Tensor::fields));
        for (tensor, port) in self.inputs.iter().chain(&self.outputs) {
            tensors[*tensor].push((3, Text(samples::name(port).into())));
        }
        let ends = |ends: &[(usize, Port)]| ints(&Vec::from_iter(ends.iter().map(|end| end.0)));
        let operators = Tables(self.operators.iter().map(operator).collect());
        vec![
            (0, Tables(tensors)),
            (1, ends(&self.inputs)),
            (2, ends(&self.outputs)),
            (3, operators),
        ]
    }

    /// It keeps the names of a module's fields as they were in the source.
    fn signature(&self) -> Fields {
        let key = |(tensor, port): &(usize, Port)| {
            vec![(0, Text(port.field().into())), (1, Int(*tensor as i32))]
        };
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|ends| Tables(ends.iter().map(key).collect()));
        vec![(0, inputs), (1, outputs), (2, Text("serving_default".into()))]
    }
}

fn ints(numbers: &[usize]) -> Field {
    Ints(numbers.iter().map(|&number| number as i32).collect())
}

impl Tensor {
    fn fields(&self) -> Fields {
        let element = match self.dtype {
            None => "RESOURCE",
            Some(DType::I8) => "INT8",
            Some(DType::U8) => "UINT8",
            Some(DType::I16) => "INT16",
            Some(DType::I32) => "INT32",
            Some(DType::I64) => "INT64",
            Some(DType::Bool) => "BOOL",
            Some(_) => "FLOAT32",
        };
        let (element, buffer) = (Byte(names::type_code(element)), Int(self.buffer as i32));
        let mut fields = vec![(0, ints(&self.shape)), (1, element), (2, buffer), (8, Byte(1))];
        if !self.scales.is_empty() {
            let zero_points = Longs(vec![self.zero_point.into(); self.scales.len()]);
            let axis = Int(self.scaled_axis as i32);
            fields.push((
                4,
                Table(vec![(2, Reals(self.scales.clone())), (3, zero_points), (6, axis)]),
            ));
        }
        fields
    }
}

impl File {
    /// The number of a buffer that holds `bytes`. Equal ones are stored once.
    pub fn buffer(&mut self, bytes: Vec<u8>) -> usize {
        let next = self.buffers.len() + 1;
        *self.buffers.entry(bytes).or_insert(next)
    }

    /// The bytes of all its buffers.
    pub fn data_len(&self) -> usize {
        self.buffers.keys().map(Vec::len).sum()
    }

    /// The file that has these `graphs`, of which the first is the model.
    pub fn finish(&self, graphs: &[&Graph]) -> Vec<u8> {
        let mut codes = Vec::new();
        let subgraphs = Tables(graphs.iter().map(|graph| graph.fields(&mut codes)).collect());
        let code = |name: &&str| {
            let code = names::operator_code(name);
            // Old readers know only the first field, which holds up to 127.
            vec![(0, Byte(code.min(127) as u8)), (3, Int(code))]
        };
        let buffers = (0..self.buffers.len()).map(|position| vec![(0, Data(position))]);
        let model = vec![
            (0, Int(3)),
            (1, Tables(codes.iter().map(code).collect())),
            (2, subgraphs),
            (3, Text("Quantised by keepdim".into())),
            (4, Tables([Vec::new()].into_iter().chain(buffers).collect())),
            (7, Tables(vec![graphs[0].signature()])),
        ];
        // The builder works from the end of the file, so the buffers are aligned only if its whole length is.
        let unaligned = self.serialize(&model, 0);
        match unaligned.len() % ALIGNMENT {
            0 => unaligned,
            over => self.serialize(&model, ALIGNMENT - over),
        }
    }

    /// `padding` goes before the buffers.
    fn serialize(&self, model: &Fields, padding: usize) -> Vec<u8> {
        let (mut out, mut buffers) = (FlatBufferBuilder::new(), Vec::from_iter(&self.buffers));
        buffers.sort_by_key(|&(_, number)| number);
        let pad =
            |out: &mut FlatBufferBuilder<'_>, count| (0..count).for_each(|_| _ = out.push(0_u8));
        let data = Vec::from_iter(buffers.into_iter().map(|(bytes, _)| {
            let end = out.unfinished_data().len() + bytes.len();
            pad(&mut out, end.next_multiple_of(ALIGNMENT) - end);
            out.create_vector(bytes).as_union_value()
        }));
        pad(&mut out, padding);
        // With a word of 8 bytes, the padding that the builder adds does not depend on ours.
        out.push(0_u64);
        let root = table(&mut out, model, &data);
        out.finish(root, Some("TFL3"));
        out.finished_data().into()
    }
}

type Offset = WIPOffset<UnionWIPOffset>;

fn table(out: &mut FlatBufferBuilder<'_>, fields: &Fields, data: &[Offset]) -> Offset {
    // What a table refers to is written before the table is begun.
    let offsets = Vec::from_iter(fields.iter().map(|(_, field)| match field {
        Byte(_) | Int(_) | Real(_) => None,
        Text(text) => Some(out.create_string(text).as_union_value()),
        Ints(items) => Some(out.create_vector(items).as_union_value()),
        Longs(items) => Some(out.create_vector(items).as_union_value()),
        Reals(items) => Some(out.create_vector(items).as_union_value()),
        Table(fields) => Some(table(out, fields, data)),
        Tables(tables) => {
            let items = Vec::from_iter(tables.iter().map(|fields| table(out, fields, data)));
            Some(out.create_vector(&items).as_union_value())
        }
        Data(position) => Some(data[*position]),
    }));
    let start = out.start_table();
    for ((number, field), offset) in fields.iter().zip(offsets) {
        let slot = flatbuffers::field_index_to_field_offset(*number);
        match *field {
            Byte(value) => out.push_slot_always(slot, value),
            Int(value) => out.push_slot_always(slot, value),
            Real(value) => out.push_slot_always(slot, value),
            _ => offset.into_iter().for_each(|offset| out.push_slot_always(slot, offset)),
        }
    }
    out.end_table(start).as_union_value()
}
