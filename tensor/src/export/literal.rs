//! Values as Rust source.

use crate::DType;
use std::fmt::{Debug, Write};

const WIDTH: usize = 96;

/// The type that holds elements of `dtype`.
pub(super) fn element(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "u8" } else { dtype.name() }
}

/// A string literal, all in printable ASCII whatever `text` holds.
pub(super) fn string(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

/// The attribute that places a static in the section of this `name`.
pub(super) fn link_section(name: &str) -> String {
    format!("#[allow(unsafe_code)] #[unsafe(link_section = {})]", string(name))
}

/// An array expression of `items`, in lines.
pub(super) fn array(items: impl Iterator<Item = String>) -> String {
    let (mut text, mut line) = (String::from("["), 0);
    for item in items {
        if line == 0 || line + item.len() > WIDTH {
            text += "\n   ";
            line = 3;
        }
        let _ = write!(text, " {item},");
        line += item.len() + 2;
    }
    text + if line == 0 { "]" } else { "\n]" }
}

/// An array expression with exactly these bits.
pub(super) fn elements(dtype: DType, bytes: &[u8]) -> String {
    fn each<T: bytemuck::Pod + Debug>(
        bytes: &[u8],
        special: impl Fn(T) -> Option<String>,
    ) -> String {
        let values = bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
        array(values.map(|value| special(value).unwrap_or_else(|| format!("{value:?}"))))
    }
    // A finite float prints as the shortest decimal that reads back as itself.
    match dtype {
        DType::F32 => each(bytes, |x: f32| {
            (!x.is_finite()).then(|| format!("f32::from_bits({:#x})", x.to_bits()))
        }),
        DType::F64 => each(bytes, |x: f64| {
            (!x.is_finite()).then(|| format!("f64::from_bits({:#x})", x.to_bits()))
        }),
        _ => keepdim_autodiff::__private::ordered!(dtype, T => each(bytes, |_: T| None)),
    }
}
