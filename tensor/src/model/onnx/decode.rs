//! Decodes a model's structure from a stream, and seeks past the elements of its tensors.

use super::{limits, proto};
use crate::model::error::{Error, Result, check_is_content, malformed};
use prost::Message;
use prost::bytes::Buf;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

pub(super) trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

const FROM_PYTORCH: &str = "the file is a zip archive or a pickle, as PyTorch's are. In Python, load the model, and write it as \
    ONNX with `torch.onnx.export(model.eval(), (example_input,), \"model.onnx\")`";

pub(super) fn model(file: &mut dyn Input) -> Result<proto::Model> {
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start)?;
    check_is_content(&start)?;
    match start[..] {
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => return malformed(FROM_PYTORCH),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            return malformed("the file is a TensorFlow Lite model");
        }
        _ => {}
    }
    let left = file.seek(SeekFrom::End(0))?.try_into().unwrap_or(usize::MAX);
    file.rewind()?;
    let mut stream = Stream { reader: BufReader::new(file), left, fields: 0, failure: None };
    stream.advance(0);
    let model = proto::Model::decode(&mut stream);
    stream.failure.map_or(Ok(()), Err)?;
    model.or_else(|error| {
        // The text starts with the path to the field, which can be as long as the nesting is deep.
        let text = error.to_string();
        let cause = text.rsplit(": ").next().unwrap_or_default();
        if cause.contains("recursion") {
            return malformed("its graphs are nested too deeply");
        }
        malformed(format!("the file is not an ONNX model, or is cut short or damaged ({cause})"))
    })
}

/// A file as prost's input. That has no way to fail, so after a `failure` it gives zeros, on which decoding stops.
struct Stream<'a> {
    reader: BufReader<&'a mut dyn Input>,
    left: usize,
    fields: u64,
    failure: Option<Error>,
}

impl Stream<'_> {
    fn skip(&mut self, count: usize) -> Result<()> {
        self.fields += 1;
        limits::check("fields", self.fields, limits::FIELDS)?;
        self.reader.seek_relative(count as i64)?;
        if self.reader.fill_buf()?.is_empty() && self.left > 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(())
    }
}

impl Buf for Stream<'_> {
    fn remaining(&self) -> usize {
        self.left
    }

    fn chunk(&self) -> &[u8] {
        let chunk = if self.failure.is_some() { &[0; 256] } else { self.reader.buffer() };
        &chunk[..chunk.len().min(self.left)]
    }

    fn advance(&mut self, count: usize) {
        self.left -= count;
        if self.failure.is_none() {
            self.failure = self.skip(count).err();
        }
    }
}
