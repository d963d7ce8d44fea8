//! What a `.tflite` file says, with every index in range. The numbers of fields are those of
//! TensorFlow Lite's `schema.fbs`.

use super::flatbuffer::{Buffer, Table};
use super::lower::Entry;
use super::{Result, limits, names};
use crate::model::error::{check_is_content, malformed, quoted};

pub(super) struct File<'a> {
    /// There is at least one. The first is the model, and its operators may call the others.
    pub graphs: Vec<Graph<'a>>,
    /// What it has that is not supported, apart from its tensors and operators.
    pub refusals: Vec<String>,
}

pub(super) struct Graph<'a> {
    pub tensors: Vec<Tensor<'a>>,
    pub operators: Vec<Operator<'a>>,
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
}

/// An input or an output of a graph.
pub(super) struct End {
    pub tensor: usize,
    /// Its key in the signature.
    pub key: Option<String>,
}

pub(super) struct Tensor<'a> {
    pub name: String,
    pub sizes: Vec<i32>,
    /// Its sizes with -1 for each that is open. It may be empty if none is.
    pub signature: Vec<i32>,
    /// Whether it is known to have no more axes than `sizes`. Old files never say so.
    pub has_rank: bool,
    /// Whether an operator keeps its state in it.
    pub is_variable: bool,
    /// A `TensorType`.
    pub element: u8,
    /// It is empty unless the tensor is a constant.
    pub data: &'a [u8],
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    /// The axis that has a scale for each position.
    pub scaled_axis: i32,
    /// What it has that is not supported, apart from its type.
    pub refusals: Vec<&'static str>,
}

pub(super) struct Operator<'a> {
    /// The name of a builtin operator or of a custom one that is supported, or else a description.
    pub name: Result<&'static str, String>,
    /// `None` is an optional input that is left out. The last is never that.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Which member of the union `BuiltinOptions` the `options` are, or 0 if there are none.
    pub options_type: u8,
    pub options: Table<'a>,
    /// The options of a custom operator.
    pub custom: &'a [u8],
    /// Whether it has the fields of StableHLO operators, or others that it should not.
    pub has_extras: bool,
}

/// Whether a file that starts with these bytes claims to be a model.
pub(super) fn check_start(start: &[u8]) -> Result<()> {
    check_is_content(start)?;
    match start {
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Ok(()),
        _ if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\x89HDF") => malformed(
            "the file is a zip or HDF5 archive: convert a Keras model with `tf.lite.TFLiteConverter`",
        ),
        _ => malformed("the file is not a TensorFlow Lite model: it lacks the identifier TFL3"),
    }
}

fn index(what: &str, index: impl Into<i64>, count: usize) -> Result<usize> {
    let index = index.into();
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => malformed(format!("the file refers to {what} {index}, and has only {count}")),
    }
}

impl<'a> File<'a> {
    pub fn read(buffer: Buffer<'a>) -> Result<Self> {
        check_start(buffer.bytes)?;
        let model = buffer.table(0)?;
        let (codes, graphs, data) = (model.tables(1)?, model.tables(2)?, model.tables(4)?);
        if graphs.is_empty() {
            return malformed("the model has no graph");
        }

        let mut refusals = Vec::new();
        let version = model.number::<u32>(0)?;
        if version != 3 {
            refusals.push(format!("version {version} of the schema"));
        }
        for metadata in model.tables(6)? {
            if metadata.bytes(0)? == b"COMPRESSION_METADATA" {
                refusals.push("compressed weights".into());
            }
        }

        let mut signature = buffer.empty_table();
        for candidate in model.tables(7)?.into_iter().rev() {
            if candidate.number::<u32>(4)? == 0 {
                signature = candidate;
            }
        }
        let (mut read, mut count) = (Vec::new(), 0);
        for graph in graphs {
            let tensors =
                graph.tables(0)?.into_iter().map(|table| Tensor::read(table, &data, buffer));
            let (tensors, operators) = (tensors.collect::<Result<Vec<_>>>()?, graph.tables(3)?);
            count += operators.len();
            limits::check("operators", count, limits::OPERATORS)?;
            let operators =
                operators.into_iter().map(|it| Operator::read(it, &codes, tensors.len()));
            let operators = operators.collect::<Result<_>>()?;
            let ends =
                |field, keys| End::read(graph.vector(field)?, signature.tables(keys)?, &tensors);
            let (inputs, outputs) = (ends(1, 0)?, ends(2, 1)?);
            read.push(Graph { tensors, operators, inputs, outputs });
            // Only the first graph's keys are used.
            signature = buffer.empty_table();
        }
        Ok(Self { graphs: read, refusals })
    }
}

impl End {
    fn read(list: Vec<i32>, keys: Vec<Table<'_>>, tensors: &[Tensor<'_>]) -> Result<Vec<Self>> {
        limits::check("inputs or outputs", list.len().max(keys.len()), limits::ARRAYS)?;
        let keys = keys.iter().map(|key| Ok((key.number::<u32>(1)? as usize, key.string(0)?)));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        let end = |tensor| {
            let tensor = index("tensor", tensor, tensors.len())?;
            let found = keys.iter().position(|&(keyed, _)| keyed == tensor);
            Ok(Self { tensor, key: found.map(|position| keys.remove(position).1) })
        };
        list.into_iter().map(end).collect()
    }
}

impl<'a> Tensor<'a> {
    fn read(table: Table<'a>, data: &[Table<'a>], buffer: Buffer<'a>) -> Result<Self> {
        let data = match table.number::<u32>(2)? {
            0 => &[],
            number => {
                let stored = data[index("buffer", number, data.len())?];
                // Some converters put the bytes after the tables, and give their place in the file.
                match stored.number::<u64>(1)? {
                    0 | 1 => stored.bytes(0)?,
                    offset => buffer.slice(offset, stored.number(2)?)?,
                }
            }
        };
        let quantization = table.table(4)?;
        let features = [
            (quantization.flag(4)?, "custom or blockwise quantisation"),
            (table.has(6), "a sparse tensor"),
            (table.number::<u32>(10)? != 0, "weights in another file"),
        ];
        Ok(Self {
            name: table.string(3)?,
            sizes: table.vector(0)?,
            signature: table.vector(7)?,
            has_rank: table.flag(8)?,
            is_variable: table.flag(5)?,
            element: table.number(1)?,
            data,
            scales: quantization.vector(2)?,
            zero_points: quantization.vector(3)?,
            scaled_axis: quantization.number(6)?,
            refusals: features.iter().filter_map(|&(has, what)| has.then_some(what)).collect(),
        })
    }
}

impl<'a> Operator<'a> {
    fn read(table: Table<'a>, codes: &[Table<'a>], tensors: usize) -> Result<Self> {
        let code = codes[index("operator code", table.number::<u32>(0)?, codes.len())?];
        // Codes outgrew their first field, and a file may fill in either one.
        let number = code.number::<i32>(3)?.max(code.number::<i8>(0)?.into());
        let name = match names::operator(number) {
            Some("CUSTOM") => {
                let name = code.string(1)?;
                // The names of builtin operators are all in capitals.
                let known = Entry::named(&name).filter(|_| name.contains(char::is_lowercase));
                known
                    .map(|entry| entry.name)
                    .ok_or_else(|| format!("the custom operator {}", quoted(&name)))
            }
            Some(name) => Ok(name),
            None => Err(format!("the operator with code {number}")),
        };
        let (mut inputs, outputs) = (table.vector::<i32>(1)?, table.vector::<i32>(2)?);
        limits::check("operands", inputs.len().max(outputs.len()), limits::ARRAYS)?;
        while inputs.pop_if(|input| *input == -1).is_some() {}
        let tensor = |number| index("tensor", number, tensors);
        let optional = |number| (number != -1).then(|| tensor(number)).transpose();
        let custom = table.bytes(5)?;
        let has_extras = !custom.is_empty() && names::operator(number) != Some("CUSTOM")
            || table.number::<u64>(10)? != 0
            || table.flag(11)?;
        Ok(Self {
            name,
            inputs: inputs.into_iter().map(optional).collect::<Result<_>>()?,
            outputs: outputs.into_iter().map(tensor).collect::<Result<_>>()?,
            options_type: table.number(3)?,
            options: table.table(4)?,
            custom,
            has_extras,
        })
    }

    /// Its inputs and its outputs, of which it must have exactly these numbers.
    pub fn operands<const INPUTS: usize, const OUTPUTS: usize>(
        &self,
    ) -> Result<([usize; INPUTS], [usize; OUTPUTS])> {
        let inputs = self.inputs.iter().copied().collect::<Option<Vec<_>>>().unwrap_or_default();
        match (inputs.try_into(), self.outputs[..].try_into()) {
            (Ok(inputs), Ok(outputs)) => Ok((inputs, outputs)),
            _ => malformed(format!("it needs {INPUTS} inputs and {OUTPUTS} outputs")),
        }
    }
}
