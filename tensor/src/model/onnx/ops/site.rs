//! A node as its operator's entry sees it.
//!
//! Reading an attribute never fails. A bad one is noted and a default stands in, so that one message can list them
//! all. Any attribute that is left unread is refused.

use super::{Entry, Lowered};
use crate::model::error::{ErrorKind, Result, malformed, quoted};
use crate::model::onnx::run::Subgraph;
use crate::model::onnx::{element, limits};
use crate::{DType, Tensor};

pub(in crate::model::onnx) enum Attribute<'a> {
    Int(i64),
    Float(f32),
    Text(&'a [u8]),
    Ints(&'a [i64]),
    Floats(&'a [f32]),
    Texts(&'a [Vec<u8>]),
    Tensor(Tensor),
    Graph(Box<Subgraph>),
    Other,
}

/// How an operator reads its inputs. It decides which of a model's floats are weights.
#[derive(Default)]
pub(in crate::model::onnx) struct Roles {
    /// Those that training must leave alone, or whose elements must be known under a trace.
    pub settings: Vec<usize>,
    /// One whose elements are not read at all.
    pub type_only: Option<usize>,
    /// The axis that a softmax is over.
    pub axis: Option<i64>,
}

pub(in crate::model::onnx) struct Site<'a> {
    pub opset: i64,
    attributes: Vec<(&'a str, Attribute<'a>)>,
    /// Whether each input is given, and each output has a name.
    given: Vec<bool>,
    wanted: Vec<bool>,
    roles: Roles,
    faults: Vec<String>,
    refusals: Vec<String>,
}

fn text(bytes: &[u8]) -> String {
    quoted(&String::from_utf8_lossy(&bytes[..bytes.len().min(400)]))
}

/// The first few short attributes, ready to print.
pub(in crate::model::onnx) fn describe(attributes: &[(&str, Attribute<'_>)]) -> String {
    let shown = attributes.iter().take(8).filter_map(|(name, value)| {
        let value = match value {
            Attribute::Int(value) => value.to_string(),
            Attribute::Float(value) => format!("{value:?}"),
            Attribute::Text(value) => text(value),
            Attribute::Ints(values) if values.len() <= 16 => format!("{values:?}"),
            _ => return None,
        };
        Some(format!("{} {value}", quoted(name).trim_matches('"')))
    });
    Vec::from_iter(shown).join(", ")
}

/// Methods that take an attribute of one kind, if the node has it.
macro_rules! getters {
    ($($method:ident -> $output:ty: $variant:ident($value:ident) => $convert:expr;)*) => {$(
        pub fn $method(&mut self, name: &str) -> Option<$output> {
            let position = self.attributes.iter().position(|it| it.0 == name)?;
            let Attribute::$variant($value) = self.attributes.remove(position).1 else {
                self.fault(format!("its attribute {name} has the wrong type"));
                return None;
            };
            Some($convert)
        }
    )*};
}

impl<'a> Site<'a> {
    /// The operator's name, what its entry makes of a node, and how that reads its inputs.
    pub fn lower(
        entry: &'static Entry,
        opset: i64,
        attributes: Vec<(&'a str, Attribute<'a>)>,
        given: Vec<bool>,
        wanted: Vec<bool>,
    ) -> Result<(&'static str, Lowered, Roles)> {
        let (name, needed, (roles, faults, refusals)) =
            (entry.name, *entry.inputs.start(), Default::default());
        if !entry.inputs.contains(&given.len()) {
            return malformed(format!("{name} cannot have {} inputs", given.len()));
        } else if given[..needed].contains(&false) {
            return malformed(format!("{name} lacks an input that it needs"));
        }
        let mut site = Self { opset, attributes, given, wanted, roles, faults, refusals };
        let lowered = (entry.lower)(&mut site);
        let unread = site.attributes.iter().map(|it| format!("the attribute {}", quoted(it.0)));
        let refusals = Vec::from_iter(
            site.refusals.into_iter().chain(unread).map(|what| format!("{name} with {what}")),
        );
        let outputs = if let Lowered::Function(_, outputs) = lowered { outputs } else { 1 };
        match site.faults.first() {
            _ if !refusals.is_empty() => Err(ErrorKind::Unsupported.listing(refusals)),
            Some(fault) => malformed(format!("{name}: {fault}")),
            None if site.wanted.len() > outputs => {
                malformed(format!("{name} cannot have {} outputs", site.wanted.len()))
            }
            None => Ok((name, lowered, site.roles)),
        }
    }

    /// Notes that the node is not valid.
    pub fn fault(&mut self, cause: impl Into<String>) {
        self.faults.push(cause.into());
    }

    /// Notes that the node has `what`, which is not supported.
    pub fn refuse(&mut self, what: impl Into<String>) {
        self.refusals.push(what.into());
    }

    pub fn inputs(&self) -> usize {
        self.given.len()
    }

    pub fn has_input(&self, position: usize) -> bool {
        self.given.get(position) == Some(&true)
    }

    pub fn outputs(&self) -> usize {
        self.wanted.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// Says that these inputs are [settings](Roles::settings).
    pub fn fix(&mut self, inputs: impl IntoIterator<Item = usize>) {
        self.roles.settings.extend(inputs);
    }

    pub fn normalizes_along(&mut self, axis: i64) {
        self.roles.axis = Some(axis);
    }

    pub fn reads_only_type_of(&mut self, input: usize) {
        self.roles.type_only = Some(input);
    }

    getters! {
        int -> i64: Int(value) => value;
        float -> f64: Float(value) => value.into();
        text -> String: Text(value) => String::from_utf8_lossy(value).into();
        ints -> Vec<i64>: Ints(values) => values.into();
        floats -> Vec<f64>: Floats(values) => values.iter().map(|&it| it.into()).collect();
        texts -> Vec<String>: Texts(values) => values.iter().map(|it| String::from_utf8_lossy(it).into()).collect();
        tensor -> Tensor: Tensor(value) => value;
        graph -> Box<Subgraph>: Graph(value) => value;
    }

    /// Takes an attribute that the node must have, with one of the methods above.
    pub fn required<T>(&mut self, name: &str, take: fn(&mut Self, &str) -> Option<T>) -> Option<T> {
        let value = take(self, name);
        if value.is_none() {
            self.fault(format!("it lacks the attribute {name}"));
        }
        value
    }

    /// Takes an attribute of any kind that has no bearing on a run.
    pub fn skip(&mut self, name: &str) {
        self.attributes.retain(|it| it.0 != name);
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    pub fn axis(&mut self, default: i64) -> i64 {
        self.int("axis").unwrap_or(default)
    }

    fn checked(&mut self, name: &str, value: i64, least: i64) -> usize {
        if !(least..=limits::SETTING).contains(&value) {
            self.fault(format!(
                "its {name} must be from {least} to {}, and not {value}",
                limits::SETTING
            ));
        }
        value.clamp(least, limits::SETTING) as usize
    }

    /// An integer that may be 0.
    pub fn size(&mut self, name: &str) -> Option<usize> {
        self.int(name).map(|value| self.checked(name, value, 0))
    }

    /// An integer that is at least 1.
    pub fn count(&mut self, name: &str) -> Option<usize> {
        self.int(name).map(|value| self.checked(name, value, 1))
    }

    pub fn sizes(&mut self, name: &str) -> Option<Vec<usize>> {
        Some(self.ints(name)?.into_iter().map(|value| self.checked(name, value, 0)).collect())
    }

    pub fn counts(&mut self, name: &str) -> Option<Vec<usize>> {
        Some(self.ints(name)?.into_iter().map(|value| self.checked(name, value, 1)).collect())
    }

    /// What a word stands for. The first of the `choices` is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> T {
        let Some(word) = self.text(name) else { return choices[0].1 };
        let found = choices.iter().find(|choice| choice.0 == word);
        if found.is_none() {
            self.refuse(format!("the {name} {}", quoted(&word)));
        }
        found.unwrap_or(&choices[0]).1
    }

    /// An element type, unless it is left undefined.
    pub fn dtype(&mut self, name: &str) -> Option<DType> {
        let code = self.int(name).filter(|&code| code != 0)?;
        Some(element::dtype(code).map_err(|what| self.refuse(what)).unwrap_or(DType::F32))
    }
}
