//! PyTorch's answers. `python -m layers`, in `xtask/python`, writes the file.

use crate::support::{assert_close, values};
use keepdim_autodiff::{Array, Backend, Device, ErrorKind, Parameters};
use serde_json::{Map, Value};
use std::{collections::BTreeSet, sync::LazyLock};

/// The number of steps of training in each case, and their learning rate.
pub const STEPS: usize = 5;
pub const RATE: f64 = 0.1;

static CASES: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../data/layers.json")).unwrap());

/// Groups of named arrays.
pub struct Case<B: Backend> {
    name: &'static str,
    device: Device<B>,
}

impl<B: Backend> Case<B> {
    pub fn new(name: &'static str, device: &Device<B>) -> Self {
        Self { name, device: device.clone() }
    }

    fn group(&self, group: &str) -> &'static Map<String, Value> {
        let found = CASES[self.name][group].as_object();
        found.unwrap_or_else(|| panic!("{} has no {group}", self.name))
    }

    pub fn array(&self, group: &str, name: &str) -> Array<B> {
        let array = &self.group(group)[name];
        let sizes = array["shape"].as_array().unwrap().iter();
        let shape: Vec<_> = sizes.map(|size| size.as_u64().unwrap() as usize).collect();
        let (device, shape, values) = (&self.device, shape.as_slice(), &array["values"]);
        match array["dtype"].as_str().unwrap() {
            "float64" => device.from_fn(shape, |k| values[k].as_f64().unwrap()),
            "int64" => device.from_fn(shape, |k| values[k].as_i64().unwrap()),
            "bool" => device.from_fn(shape, |k| values[k].as_bool().unwrap()),
            other => panic!("unknown dtype {other}"),
        }
    }

    pub fn inputs(&self) -> Vec<Array<B>> {
        self.group("inputs").keys().map(|name| self.array("inputs", name)).collect()
    }

    /// Gives `model` PyTorch's state dict, which must have the same names, dtypes and shapes.
    pub fn load(&self, model: &mut impl Parameters<Backend = B>) {
        self.assert_names("state", model);
        model.visit_mut(|name, array| {
            let loaded = self.array("state", &name.to_string());
            assert_eq!(array.ty(), loaded.ty(), "{}: {name}", self.name);
            *array = loaded;
        });
    }

    /// Checks that `found` has just the arrays of `group`, besides stand-ins for no gradient.
    pub fn assert_group(&self, group: &str, found: &impl Parameters<Backend = B>) {
        self.assert_names(group, found);
        found.visit(|name, array| {
            if exists(array) {
                self.assert_array(group, &name.to_string(), array);
            }
        });
    }

    pub fn assert_array(&self, group: &str, name: &str, found: &Array<B>) {
        let (expected, what) = (self.array(group, name), format!("{}: {group}: {name}", self.name));
        assert_eq!(found.ty(), expected.ty(), "{what}");
        assert_close(&values(found), &values(&expected), &what);
    }

    fn assert_names(&self, group: &str, found: &impl Parameters<Backend = B>) {
        let mut names = BTreeSet::new();
        found.visit(|name, array| assert!(!exists(array) || names.insert(name.to_string())));
        assert_eq!(names, self.group(group).keys().cloned().collect(), "{}: {group}", self.name);
    }
}

fn exists<B: Backend>(array: &Array<B>) -> bool {
    !array.ty().is_err_and(|error| *error.kind() == ErrorKind::NoGradient)
}
