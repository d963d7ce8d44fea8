//! Turns the file's graphs into programs. Each call of a local function is written out in place.

use super::decode::{self, Input};
use super::ops::{self, Attribute, Lowered, Site};
use super::proto::{self, Holds, domain};
use super::run::{Program, Step, Subgraph};
use super::stored::Store;
use super::values::{Frame, Id, Values};
use super::{ValueInfo, attention, limits, order};
use crate::Tensor;
use crate::model::error::{Error, ErrorKind, Result, malformed, quoted};
use crate::model::interpreter::{Node, Slot};
use prost::Message;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

/// What a file holds.
pub(super) struct Imported {
    pub program: Program,
    pub inputs: Vec<(Slot, ValueInfo)>,
    pub outputs: Vec<ValueInfo>,
    pub constants: Vec<(Slot, Tensor)>,
    pub weights: BTreeMap<Arc<str>, (Slot, Tensor)>,
}

struct Importer<'a, 'f> {
    functions: HashMap<[&'a str; 3], &'a proto::Function>,
    store: Store<'f>,
    values: Values,
    /// Each with its name if it is an initializer.
    constants: Vec<(Id, Option<&'a str>, Tensor)>,
    /// The initializers that are not supported. One that nothing reads does no harm.
    unreadable: Vec<(Id, Error)>,
    /// Each thing that is not supported, and how often it occurs.
    refusals: BTreeMap<String, usize>,
    operators: u64,
}

/// The names that a graph or a function's body can read.
struct Scope<'a, 'p> {
    /// `None` is an input that the caller of a function left out.
    names: HashMap<&'a str, Option<Id>>,
    outer: Option<&'p Scope<'a, 'p>>,
    /// The attributes of the function that it is in.
    arguments: &'p HashMap<&'a str, &'a proto::Attribute>,
    opset: Option<i64>,
    depth: u64,
}

impl<'a> Scope<'a, '_> {
    fn find(&self, name: &str) -> Result<Option<Id>> {
        match (self.names.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (None, Some(outer)) => outer.find(name),
            (None, None) => malformed(format!("nothing gives the value {}", quoted(name))),
        }
    }

    fn define(&mut self, name: &'a str, id: Option<Id>) -> Result<()> {
        if !name.is_empty() && self.names.insert(name, id).is_some() {
            return malformed(format!("two values are named {}", quoted(name)));
        }
        Ok(())
    }

    /// The attributes of `node`, with each reference to one of the function's replaced by that.
    fn attributes(
        &self,
        node: &'a proto::Node,
    ) -> impl Iterator<Item = (&'a str, &'a proto::Attribute)> {
        node.attributes.iter().filter_map(|it| {
            let value =
                if it.reference.is_empty() { it } else { self.arguments.get(&*it.reference)? };
            Some((&*it.name, value))
        })
    }
}

fn standard_opset(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().filter(|it| domain(&it.domain).is_empty()).map(|it| it.version).max()
}

pub(super) fn import(file: &mut dyn Input, path: Option<&Path>) -> Result<Imported> {
    let model = decode::model(file)?;
    let Some(graph) = model.graph.as_ref().filter(|graph| !graph.outputs.is_empty()) else {
        return malformed("the file is not an ONNX model: it has no graph with an output");
    };
    limits::check("outputs", graph.outputs.len(), limits::ARRAYS)?;
    let functions =
        model.functions.iter().map(|it| ([domain(&it.domain), &it.name, &it.overload], it));
    let (values, constants, unreadable, refusals, operators) = Default::default();
    let store = Store::new(file, path)?;
    let mut importer = Importer {
        functions: functions.collect(),
        store,
        values,
        constants,
        unreadable,
        refusals,
        operators,
    };
    let (arguments, opset) = (&HashMap::new(), standard_opset(&model.opsets));
    let root = Scope { names: HashMap::new(), outer: None, arguments, opset, depth: 0 };
    let (program, formals, _) = importer.graph(graph, &root)?;
    limits::check("inputs", formals.len(), limits::ARRAYS)?;

    let mut inputs = Vec::new();
    for (slot, info) in formals {
        inputs.extend(importer.note(ValueInfo::new(info))?.map(|info| (slot, info)));
    }
    let mut outputs = Vec::new();
    for info in &graph.outputs {
        outputs.extend(importer.note(ValueInfo::new(info))?);
    }
    importer.finish(Imported {
        program,
        inputs,
        outputs,
        constants: Vec::new(),
        weights: BTreeMap::new(),
    })
}

/// A graph's program, its inputs, and the outer values that it reads.
type Lowering<'a> = (Program, Vec<(Slot, &'a proto::ValueInfo)>, Vec<(Id, Slot)>);

impl<'a> Importer<'a, '_> {
    fn refuse(&mut self, what: impl ToString) {
        *self.refusals.entry(what.to_string()).or_default() += 1;
    }

    /// Notes an outcome that is unsupported, so that importing can go on to find the others.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                error.problems().iter().for_each(|what| self.refuse(what));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Reports what was refused, or else sorts the stored tensors into weights and constants.
    fn finish(mut self, mut imported: Imported) -> Result<Imported> {
        // Once an operator is refused, the program no longer shows all that is read.
        let is_whole = self.refusals.is_empty();
        for (id, error) in std::mem::take(&mut self.unreadable) {
            if !is_whole || imported.program.needs(self.values.home(id)) {
                self.note::<()>(Err(error))?;
            }
        }
        if !self.refusals.is_empty() {
            let line =
                |(what, count)| if count > 1 { format!("{what} ({count} times)") } else { what };
            return Err(
                ErrorKind::Unsupported.listing(self.refusals.into_iter().map(line).collect())
            );
        }
        for (id, name, tensor) in self.constants {
            let (slot, ty) = (self.values.home(id), tensor.ty()?);
            let trains =
                ty.dtype().is_float() && ty.shape().rank() > 0 && !self.values.is_fixed(id);
            match name.filter(|_| trains) {
                _ if !imported.program.needs(slot) => {}
                None => imported.constants.push((slot, tensor)),
                Some(name) => {
                    // Subgraphs may use the same name.
                    let mut name = name.to_owned();
                    while imported.weights.contains_key(&*name) {
                        name += &format!("#{}", imported.weights.len());
                    }
                    imported.weights.insert(name.into(), (slot, tensor));
                }
            }
        }
        Ok(imported)
    }

    fn read(&mut self, stored: &proto::Stored) -> Result<Tensor> {
        self.store.read(stored).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error,
            _ => error.at(format_args!("tensor {}", quoted(&stored.header.name))),
        })
    }

    fn graph(&mut self, graph: &'a proto::Graph, outer: &Scope<'a, '_>) -> Result<Lowering<'a>> {
        let mut scope =
            Scope { names: HashMap::new(), outer: Some(outer), depth: outer.depth + 1, ..*outer };
        self.values.enter();
        for stored in &graph.initializers {
            let (name, id) = (&*stored.header.name, self.values.constant());
            match self.read(stored) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.unreadable.push((id, error))
                }
                outcome => self.constants.push((id, Some(name), outcome?)),
            }
            scope.define(name, Some(id))?;
        }
        for stored in graph.sparse_initializers.iter().filter_map(|it| it.values.as_ref()) {
            self.refuse("a sparse initializer");
            scope.define(&stored.header.name, None)?;
        }
        // Older files list their initializers among the inputs.
        let inputs =
            Vec::from_iter(graph.inputs.iter().filter(|it| !scope.names.contains_key(&*it.name)));
        let mut formals = Vec::new();
        for info in inputs {
            let id = self.values.input();
            scope.define(&info.name, Some(id))?;
            formals.push((self.values.home(id), info));
        }
        self.nodes(&graph.nodes, &mut scope)?;
        let results = graph.outputs.iter().map(|it| Ok(self.values.slot(scope.find(&it.name)?)));
        let results = results.collect::<Result<Vec<_>>>()?;
        let Frame { slots, mut nodes, captures, .. } = self.values.leave();
        attention::recover(&mut nodes, &results, slots);
        self.store
            .spend(slots * size_of::<Slot>() + graph.outputs.len() * size_of::<ValueInfo>())?;
        Ok((Program::new(slots, nodes, results), formals, captures))
    }

    fn nodes(&mut self, nodes: &'a [proto::Node], scope: &mut Scope<'a, '_>) -> Result<()> {
        limits::check("levels of subgraphs and functions", scope.depth, limits::NESTING)?;
        self.operators += nodes.len() as u64;
        limits::check("operators", self.operators, limits::OPERATORS)?;
        // A function's body counts at each call.
        self.store.spend(nodes.iter().map(Message::encoded_len).sum())?;
        for node in order::sorted(nodes)? {
            self.store
                .spend(16 * (node.inputs.len() + node.outputs.len() + node.attributes.len()))?;
            let inputs =
                node.inputs.iter().map(|name| scope.find(name)).collect::<Result<Vec<_>>>()?;
            let outputs =
                match self.functions.get(&[domain(&node.domain), &node.operator, &node.overload]) {
                    Some(function) => self.call(function, node, inputs, scope)?,
                    None => self.operator(node, inputs, scope)?.into_iter().map(Some).collect(),
                };
            node.outputs.iter().zip(outputs).try_for_each(|(name, id)| scope.define(name, id))?;
        }
        Ok(())
    }

    fn call(
        &mut self,
        function: &'a proto::Function,
        node: &'a proto::Node,
        inputs: Vec<Option<Id>>,
        caller: &Scope<'a, '_>,
    ) -> Result<Vec<Option<Id>>> {
        let name = quoted(&function.name);
        if inputs.len() > function.inputs.len() || node.outputs.len() > function.outputs.len() {
            return malformed(format!("a call of {name} has too many inputs or outputs"));
        }
        self.store.spend(
            function.encoded_len() + 16 * (function.inputs.len() + function.outputs.len()),
        )?;
        let declared: HashSet<&str> = function.attributes.iter().map(String::as_str).collect();
        let mut arguments = HashMap::from_iter(function.defaults.iter().map(|it| (&*it.name, it)));
        for (attribute, value) in caller.attributes(node) {
            if arguments.insert(attribute, value).is_none() && !declared.contains(attribute) {
                self.refuse(format_args!(
                    "the attribute {} of the function {name}",
                    quoted(attribute)
                ));
            }
        }
        let (opset, depth) = (standard_opset(&function.opsets).or(caller.opset), caller.depth + 1);
        let mut scope =
            Scope { names: HashMap::new(), outer: None, arguments: &arguments, opset, depth };
        let given = inputs.into_iter().chain(std::iter::repeat(None));
        function.inputs.iter().zip(given).try_for_each(|(name, id)| scope.define(name, id))?;
        self.nodes(&function.nodes, &mut scope)?;
        function.outputs.iter().map(|name| scope.find(name)).collect()
    }

    /// The value of an attribute. What a subgraph captures is added to the node's `inputs`.
    fn attribute(
        &mut self,
        attribute: &'a proto::Attribute,
        inputs: &mut Vec<Option<Id>>,
        scope: &Scope<'a, '_>,
    ) -> Result<Attribute<'a>> {
        self.store
            .spend(attribute.encoded_len() + 8 * (attribute.ints.len() + attribute.floats.len()))?;
        Ok(match (attribute.holds(), &attribute.tensor, &attribute.graph) {
            (Holds::Float, ..) => Attribute::Float(attribute.float),
            (Holds::Int, ..) => Attribute::Int(attribute.int),
            (Holds::Text, ..) => Attribute::Text(&attribute.text),
            (Holds::Floats, ..) => Attribute::Floats(&attribute.floats),
            (Holds::Ints, ..) => Attribute::Ints(&attribute.ints),
            (Holds::Texts, ..) => Attribute::Texts(&attribute.texts),
            // One that was refused never runs, so anything can stand for it.
            (Holds::Tensor, Some(stored), _) => {
                let tensor = self.read(stored);
                Attribute::Tensor(self.note(tensor)?.unwrap_or(Tensor::new(0)))
            }
            (Holds::Graph, _, Some(graph)) => {
                let (program, formals, captures) = self.graph(graph, scope)?;
                let numbered = captures
                    .iter()
                    .zip(inputs.len()..)
                    .map(|(&(_, slot), position)| (slot, position));
                let rank = |info| {
                    ValueInfo::new(info).ok().and_then(|it| Some(it.sizes()?.len())).unwrap_or(0)
                };
                let subgraph = Subgraph {
                    program,
                    inputs: formals.into_iter().map(|(slot, info)| (slot, rank(info))).collect(),
                    captures: numbered.collect(),
                    outputs: graph.outputs.iter().map(|it| ValueInfo::new(it).ok()).collect(),
                };
                inputs.extend(captures.into_iter().map(|(id, _)| Some(id)));
                Attribute::Graph(Box::new(subgraph))
            }
            _ => Attribute::Other,
        })
    }

    fn operator(
        &mut self,
        node: &'a proto::Node,
        mut inputs: Vec<Option<Id>>,
        scope: &Scope<'a, '_>,
    ) -> Result<Vec<Id>> {
        let (given, mut attributes) =
            (Vec::from_iter(inputs.iter().map(Option::is_some)), Vec::new());
        for (name, attribute) in scope.attributes(node) {
            attributes.push((name, self.attribute(attribute, &mut inputs, scope)?));
        }
        let label = quoted(if node.name.is_empty() {
            node.outputs.first().unwrap_or(&node.name)
        } else {
            &node.name
        });
        let options = ops::describe(&attributes);
        let lowered = ops::find(domain(&node.domain), &node.operator, scope.opset).and_then(
            |(entry, opset)| {
                let wanted = node.outputs.iter().map(|name| !name.is_empty()).collect();
                Site::lower(entry, opset, attributes, given, wanted)
            },
        );
        let at_node = |error: Error| error.at(format_args!("node {label}"));
        let Some((name, lowered, roles)) = self.note(lowered).map_err(at_node)? else {
            return Ok(self.values.results(Vec::new(), node.outputs.len()));
        };
        roles.settings.iter().filter_map(|&k| *inputs.get(k)?).for_each(|id| self.values.fix(id));
        let function = match lowered {
            Lowered::Function(function, _) => function,
            Lowered::Constant(tensor) => {
                let id = self.values.constant();
                self.constants.push((id, None, tensor));
                return Ok(vec![id]);
            }
        };
        let read = inputs.iter().enumerate().filter(|&(k, _)| Some(k) != roles.type_only);
        let outputs =
            self.values.results(read.filter_map(|(_, id)| *id).collect(), node.outputs.len());
        let node = Node {
            heading: name.into(),
            function: Step { name, label, options, axis: roles.axis, function },
            inputs: inputs.into_iter().map(|id| self.values.slot(id)).collect(),
            outputs: outputs.iter().map(|&id| self.values.home(id)).collect(),
        };
        self.values.emit(node);
        Ok(outputs)
    }
}
