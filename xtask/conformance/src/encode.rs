//! From JSON lines to the compact form.

use crate::field::tag;
use serde_json::Value;
use std::fmt;

/// A line that is not a case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodeError {
    line: usize,
    reason: String,
}

impl fmt::Display for EncodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.reason)
    }
}

impl std::error::Error for EncodeError {}

/// Encodes a file with one case a line, for [`Cases`](crate::Cases). Blank lines are ignored.
pub fn encode(lines: &str) -> Result<Vec<u8>, EncodeError> {
    let mut stream = Vec::new();
    let lines = lines.strip_prefix('\u{feff}').unwrap_or(lines).lines();
    for (line, text) in (1..).zip(lines).filter(|(_, text)| !text.trim().is_empty()) {
        let error = |reason: String| EncodeError { line, reason };
        let case: Value = serde_json::from_str(text).map_err(|cause| {
            error(format!(
                "not one whole JSON object (column {}); a file has one case a line",
                cause.column()
            ))
        })?;
        if !case["name"].is_string() {
            return Err(error("a case is an object with a `name`".into()));
        }
        write(&case, &mut stream);
    }
    Ok(stream)
}

fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(tag::NULL),
        Value::Bool(flag) => out.push(if *flag { tag::TRUE } else { tag::FALSE }),
        Value::Number(number) => {
            let float = || (tag::FLOAT, number.as_f64().unwrap_or(f64::NAN).to_le_bytes());
            let (tag, bytes) =
                number.as_i64().map_or_else(float, |whole| (tag::INTEGER, whole.to_le_bytes()));
            out.push(tag);
            out.extend(bytes);
        }
        Value::String(text) => sized(tag::TEXT, out, |out| out.extend(text.bytes())),
        Value::Array(items) => {
            sized(tag::LIST, out, |out| items.iter().for_each(|item| write(item, out)))
        }
        Value::Object(fields) => sized(tag::MAP, out, |out| {
            for (key, value) in fields {
                write(&key.as_str().into(), out);
                write(value, out);
            }
        }),
    }
}

fn sized(tag: u8, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.extend([tag, 0, 0, 0, 0]);
    let start = out.len();
    content(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}
