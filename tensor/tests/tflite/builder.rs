//! Writes the models that no converter would, with Google's FlatBuffers crate.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use keepdim::tflite::{self, Model};

/// The value of a table's field.
#[derive(Clone)]
pub enum Field {
    Byte(u8),
    Int(i32),
    Long(u64),
    Real(f32),
    Bytes(Vec<u8>),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Reals(Vec<f32>),
    Table(Fields),
    Tables(Vec<Fields>),
}
use Field::*;

/// Each with its number in `schema.fbs`.
pub type Fields = Vec<(u16, Field)>;

pub const FLOAT32: u8 = 0;
pub const INT32: u8 = 2;
pub const BOOL: u8 = 6;
pub const INT8: u8 = 9;
pub const RESOURCE: u8 = 13;

fn write(out: &mut FlatBufferBuilder<'_>, fields: &Fields) -> WIPOffset<UnionWIPOffset> {
    let offsets = Vec::from_iter(fields.iter().map(|(_, field)| match field {
        Bytes(items) => Some(out.create_vector(items).as_union_value()),
        Ints(items) => Some(out.create_vector(items).as_union_value()),
        Longs(items) => Some(out.create_vector(items).as_union_value()),
        Reals(items) => Some(out.create_vector(items).as_union_value()),
        Table(fields) => Some(write(out, fields)),
        Tables(tables) => {
            let items = Vec::from_iter(tables.iter().map(|fields| write(out, fields)));
            Some(out.create_vector(&items).as_union_value())
        }
        _ => None,
    }));
    let start = out.start_table();
    for ((number, field), offset) in fields.iter().zip(offsets) {
        let slot = 4 + 2 * number;
        match *field {
            Byte(value) => out.push_slot_always(slot, value),
            Int(value) => out.push_slot_always(slot, value),
            Long(value) => out.push_slot_always(slot, value),
            Real(value) => out.push_slot_always(slot, value),
            _ => out.push_slot_always(slot, offset.unwrap()),
        }
    }
    out.end_table(start).as_union_value()
}

#[derive(Clone, Default)]
pub struct Builder {
    pub tensors: Vec<Fields>,
    /// Those after the first, which is empty.
    pub buffers: Vec<Fields>,
    pub codes: Vec<Fields>,
    pub operators: Vec<Fields>,
    /// Those that are finished. The tensors and operators belong to the next.
    pub graphs: Vec<Fields>,
}

impl Builder {
    pub fn tensor(&mut self, element: u8, sizes: &[i32]) -> i32 {
        self.tensors.push(vec![(0, Ints(sizes.into())), (1, Byte(element))]);
        self.tensors.len() as i32 - 1
    }

    pub fn float(&mut self, sizes: &[i32]) -> i32 {
        self.tensor(FLOAT32, sizes)
    }

    pub fn int8(&mut self, sizes: &[i32], scale: f32, zero_point: i64) -> i32 {
        let tensor = self.tensor(INT8, sizes);
        self.set(tensor, 4, Table(vec![(2, Reals(vec![scale])), (3, Longs(vec![zero_point]))]))
    }

    pub fn set(&mut self, tensor: i32, number: u16, field: Field) -> i32 {
        self.tensors[tensor as usize].push((number, field));
        tensor
    }

    /// Makes `tensor` a constant.
    pub fn fill(&mut self, tensor: i32, values: &[impl bytemuck::Pod]) -> i32 {
        self.buffers.push(vec![(0, Bytes(bytemuck::cast_slice(values).into()))]);
        self.set(tensor, 2, Int(self.buffers.len() as i32))
    }

    pub fn integers(&mut self, values: &[i32]) -> i32 {
        let tensor = self.tensor(INT32, &[values.len() as i32]);
        self.fill(tensor, values)
    }

    /// `kind` is the operator's code, and the tag of its options.
    pub fn operator(&mut self, kind: (i32, u8), inputs: &[i32], output: i32, options: Fields) {
        self.operator_with_outputs(kind, inputs, &[output], options);
    }

    pub fn operator_with_outputs(
        &mut self,
        kind: (i32, u8),
        inputs: &[i32],
        outputs: &[i32],
        options: Fields,
    ) {
        let operands = [(1, Ints(inputs.into())), (2, Ints(outputs.into()))];
        let rest = [(0, Int(self.codes.len() as i32)), (3, Byte(kind.1)), (4, Table(options))];
        self.operators.push([&operands[..], &rest].concat());
        self.codes.push(vec![(3, Int(kind.0))]);
    }

    pub fn finish_graph(&mut self, inputs: &[i32], outputs: &[i32]) {
        let [tensors, operators] =
            [&mut self.tensors, &mut self.operators].map(std::mem::take).map(Tables);
        self.graphs.push(vec![
            (0, tensors),
            (1, Ints(inputs.into())),
            (2, Ints(outputs.into())),
            (3, operators),
        ]);
    }

    /// A file of one graph.
    pub fn bytes(&self, inputs: &[i32], outputs: &[i32]) -> Vec<u8> {
        let mut whole = self.clone();
        whole.finish_graph(inputs, outputs);
        whole.file()
    }

    pub fn file(self) -> Vec<u8> {
        let buffers = Tables([vec![Vec::new()], self.buffers].concat());
        let model =
            vec![(0, Int(3)), (1, Tables(self.codes)), (2, Tables(self.graphs)), (4, buffers)];
        let mut out = FlatBufferBuilder::new();
        let root = write(&mut out, &model);
        out.finish(root, Some("TFL3"));
        out.finished_data().into()
    }

    pub fn load(&self, inputs: &[i32], outputs: &[i32]) -> tflite::Result<Model> {
        Model::from_bytes(&self.bytes(inputs, outputs))
    }
}

pub const ADD: (i32, u8) = (0, 11);
pub const AVERAGE_POOL_2D: (i32, u8) = (1, 5);
pub const CONCATENATION: (i32, u8) = (2, 10);
pub const CONV_2D: (i32, u8) = (3, 1);
pub const DEPTHWISE_CONV_2D: (i32, u8) = (4, 2);
pub const DEQUANTIZE: (i32, u8) = (6, 38);
pub const FULLY_CONNECTED: (i32, u8) = (9, 8);
pub const MAX_POOL_2D: (i32, u8) = (17, 5);
pub const MUL: (i32, u8) = (18, 21);
pub const RELU: (i32, u8) = (19, 0);
pub const RESHAPE: (i32, u8) = (22, 17);
pub const SOFTMAX: (i32, u8) = (25, 9);
pub const CUSTOM: (i32, u8) = (32, 0);
pub const PAD: (i32, u8) = (34, 22);
pub const STRIDED_SLICE: (i32, u8) = (45, 32);
pub const SLICE: (i32, u8) = (65, 48);
pub const SHAPE: (i32, u8) = (77, 55);
pub const UNIQUE: (i32, u8) = (103, 0);
pub const WHILE: (i32, u8) = (119, 93);
pub const CALL_ONCE: (i32, u8) = (129, 103);
pub const VAR_HANDLE: (i32, u8) = (142, 111);
pub const READ_VARIABLE: (i32, u8) = (143, 112);
pub const ASSIGN_VARIABLE: (i32, u8) = (144, 113);
