//! The arrays that go into a module, and come out of it.

use crate::ir::Layer;
use crate::ir::layer::{Encoding, Operation};
use crate::runtime::PreparedLayer;
use crate::{Backend, Caller, DType, Dyn, Parameters, Tensor, Type};
use keepdim_kernels::int8::Quantization;
use keepdim_kernels::quantized::Scaling;
use std::collections::HashSet;

/// An input, an output, or an array of the state.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    name: String,
    field: String,
    ty: Type,
    scaling: Option<Scaling>,
}

// A scale is never NaN.
impl Eq for Port {}

/// The words that no field can be called, in any edition.
const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern \
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static \
    struct super trait true try type typeof unsafe unsized use virtual where while yield";

impl Port {
    /// Its name in the structure that was traced, such as `hidden.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its field in the module, such as `hidden_weight`: the ASCII letters and digits of the name, in
    /// lower case. The role goes before one that would be no identifier, and a number after a repeat.
    /// An imported model's fields are named by the rules in `keepdim::tflite` or `keepdim::onnx`.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// Its dtype and shape.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// What its integers stand for, if it is a quantised `i8` array of an imported model.
    pub fn quantization(&self) -> Option<Quantization> {
        let scaling = self.scaling.filter(|_| self.ty.dtype() == DType::I8)?;
        Some(Quantization::new(scaling.scale(), scaling.zero_point() as i8))
    }

    /// The same, for integers of any width.
    pub fn scaling(&self) -> Option<Scaling> {
        self.scaling
    }

    /// The integers nearest to these real `values`, of any dtype and shape. If it is not quantised, they
    /// stay as they are.
    #[track_caller]
    pub fn quantize(&self, values: &Tensor) -> Tensor {
        let Some(to) = self.encoding() else { return values.clone() };
        let layer = Layer::new(Operation::Quantize, &[Encoding::plain(DType::F32)], to);
        convert(layer, &values.cast(DType::F32), Caller::of("quantize"))
    }

    /// The `f32` values that these integers of its dtype stand for. If it is not quantised, they stay as they are.
    #[track_caller]
    pub fn dequantize(&self, integers: &Tensor) -> Tensor {
        let Some(from) = self.encoding() else { return integers.clone() };
        let layer = Layer::new(Operation::Dequantize, &[from], Encoding::plain(DType::F32));
        convert(layer, integers, Caller::of("dequantize"))
    }

    fn encoding(&self) -> Option<Encoding> {
        self.scaling.map(|scaling| Encoding { dtype: self.ty.dtype(), scaling })
    }

    /// The same field, for an array that a file describes.
    #[cfg(any(feature = "onnx", feature = "tflite"))]
    pub(crate) fn imported(self, name: String, scaling: Option<Scaling>) -> Self {
        Self { name, scaling, ..self }
    }

    /// The arrays of `tensors`, which have this `role`. Those that have failed are `problems`.
    pub(super) fn list(
        tensors: &impl Parameters<Backend = Dyn>,
        role: &str,
        problems: &mut Vec<String>,
    ) -> Vec<Self> {
        let mut named = Vec::new();
        tensors.visit(|name, tensor| match (name.to_string(), tensor.ty()) {
            (name, Ok(ty)) => named.push((name, ty)),
            _ if tensor.is_absent() => {}
            (name, Err(error)) => problems.push(format!("{}: {error}", describe(role, &name))),
        });
        Self::named(named, role)
    }

    pub(crate) fn named(arrays: Vec<(String, Type)>, role: &str) -> Vec<Self> {
        let mut taken = HashSet::new();
        let port = |(name, ty): (String, Type)| {
            let words =
                name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let mut stem = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
            stem.truncate(64);
            if !stem.starts_with(|c: char| c.is_ascii_alphabetic())
                || KEYWORDS.split(' ').any(|word| word == stem)
            {
                stem = format!("{role}_{stem}");
            }
            let stem = stem.trim_end_matches('_');
            let mut choices = std::iter::once(stem.to_owned())
                .chain((2..).map(|count| format!("{stem}_{count}")));
            Self {
                name,
                field: choices.find(|field| taken.insert(field.clone())).unwrap_or_default(),
                ty,
                scaling: None,
            }
        };
        arrays.into_iter().map(port).collect()
    }
}

fn convert(layer: Layer, x: &Tensor, caller: Caller) -> Tensor {
    let Ok(shape) = x.shape() else { return x.clone() };
    let mut result = match PreparedLayer::new(layer, &[shape], shape) {
        Ok(layer) => layer.apply(std::slice::from_ref(x)).value().clone(),
        Err(error) => Dyn::fail(&crate::Place::HOST, crate::ErrorKind::from(error).into()),
    };
    Dyn::blame(&mut result, caller);
    Tensor::from_value(result)
}

fn describe(role: &str, name: &str) -> String {
    if name.is_empty() { format!("the {role}") } else { format!("{role} {name:?}") }
}

/// Checks that a run leaves the state with the same names and types.
pub(super) fn compare(first: &[Port], next: &[Port], problems: &mut Vec<String>) {
    if !first.iter().map(Port::name).eq(next.iter().map(Port::name)) {
        return problems.push("the state gains or loses arrays".into());
    }
    let changed = first.iter().zip(next).filter(|(first, next)| first.ty != next.ty);
    problems.extend(changed.map(|(first, next)| {
        format!("{} changes from {} to {}", describe("state", &first.name), first.ty, next.ty)
    }));
}
