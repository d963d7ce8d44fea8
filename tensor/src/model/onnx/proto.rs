//! The messages of `onnx.proto`, with only the fields that a run depends on.

use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

#[derive(Message)]
pub(super) struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Message)]
pub(super) struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub outputs: Vec<String>,
    /// The names of the attributes that have no default.
    #[prost(string, repeated, tag = "6")]
    pub attributes: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub domain: String,
    #[prost(message, repeated, tag = "11")]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Stored>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<Sparse>,
}

#[derive(Message)]
pub(super) struct Sparse {
    #[prost(message, optional, boxed, tag = "1")]
    pub values: Option<Box<Stored>>,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub int: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub text: Vec<u8>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<Stored>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub texts: Vec<Vec<u8>>,
    /// Which of the other fields holds its value.
    #[prost(enumeration = "Holds", tag = "20")]
    pub holds: i32,
    /// In a function's body, the function's attribute that it stands for.
    #[prost(string, tag = "21")]
    pub reference: String,
}

#[derive(Clone, Copy, Debug, prost::Enumeration)]
pub(super) enum Holds {
    Other = 0,
    Float = 1,
    Int = 2,
    Text = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Texts = 8,
}

#[derive(Message)]
pub(super) struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub ty: Option<Type>,
}

#[derive(Message)]
pub(super) struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
    #[prost(message, optional, tag = "4")]
    pub sequence: Option<()>,
    #[prost(message, optional, tag = "5")]
    pub map: Option<()>,
    #[prost(message, optional, tag = "8")]
    pub sparse: Option<()>,
    #[prost(message, optional, boxed, tag = "9")]
    pub optional: Option<Box<OptionalType>>,
}

#[derive(Message)]
pub(super) struct OptionalType {
    #[prost(message, optional, tag = "1")]
    pub ty: Option<Type>,
}

#[derive(Message)]
pub(super) struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub(super) struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub sizes: Vec<Size>,
}

#[derive(Message)]
pub(super) struct Size {
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// All of a `TensorProto` but its elements.
#[derive(Message)]
pub(super) struct Header {
    #[prost(int64, repeated, tag = "1")]
    pub sizes: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(message, optional, tag = "3")]
    pub segment: Option<()>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(message, repeated, tag = "13")]
    pub side_file: Vec<KeyValue>,
    #[prost(bool, tag = "14")]
    pub is_in_side_file: bool,
}

/// A `TensorProto`. Decoding only notes where its elements are, so that they can later be read straight into a
/// tensor, and are never in memory twice.
#[derive(Debug, Default)]
pub(super) struct Stored {
    pub header: Header,
    pub extents: Vec<Extent>,
}

/// Some bytes of the file that hold elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    /// The distance from its start to the end of the file, which is all that a decoder knows of its place.
    pub from_end: u64,
    pub len: u64,
    /// Otherwise they are little-endian, and of one size.
    pub are_varints: bool,
}

impl Message for Stored {
    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let are_varints = match tag {
            // `raw_data`, `float_data` and `double_data`
            9 | 4 | 10 => false,
            // `int32_data`, `int64_data` and `uint64_data`
            5 | 7 | 11 => true,
            _ => return self.header.merge_field(tag, wire, buf, context),
        };
        let mut from_end = buf.remaining() as u64;
        if wire == WireType::LengthDelimited {
            let len = encoding::decode_varint(buf)?;
            from_end = buf.remaining() as u64;
            // An extent that is too long uses up the file, and then the message around it fails.
            buf.advance(len.min(from_end) as usize);
        } else {
            encoding::skip_field(wire, tag, buf, context)?;
        }
        self.extents.push(Extent { from_end, len: from_end - buf.remaining() as u64, are_varints });
        Ok(())
    }

    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.header.encode_raw(buf);
    }

    fn encoded_len(&self) -> usize {
        self.header.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// ONNX's own operators have two names for their domain.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}
