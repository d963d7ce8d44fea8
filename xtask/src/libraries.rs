//! The crates that are published, and their features.

use crate::shell::{self, cargo};
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub struct Library {
    pub name: String,
    /// Each feature, with those of its own crate that it turns on.
    pub features: BTreeMap<String, Vec<String>>,
}

pub fn all() -> Result<Vec<Library>> {
    let metadata: Value =
        serde_json::from_str(&shell::output(&mut cargo("metadata --no-deps --format-version 1"))?)?;
    let packages = metadata["packages"].as_array().context("Cargo lists no packages")?;
    let library = |package: &Value| {
        let mut features: BTreeMap<String, Vec<String>> =
            serde_json::from_value(package["features"].clone())?;
        features.values_mut().for_each(|implied| implied.retain(|name| !name.contains(['/', ':'])));
        Ok(Library {
            name: package["name"].as_str().context("a package has no name")?.into(),
            features,
        })
    };
    packages.iter().filter(|package| package["publish"].is_null()).map(library).collect()
}

impl Library {
    /// Runs clippy with each of these sets of features.
    pub fn lint(&self, sets: Vec<String>) -> Result<()> {
        sets.iter().try_for_each(|set| {
            let arguments =
                format!("--package {} --no-default-features --features={set}", self.name);
            shell::run(&mut cargo(&format!("clippy --quiet {arguments} -- -D warnings")))
        })
    }

    /// No feature, and each by itself.
    pub fn single_features(&self) -> Vec<String> {
        let features = self.features.keys().filter(|&feature| feature != "default").cloned();
        std::iter::once(String::new()).chain(features).collect()
    }

    /// Every set of features that a build can end up with.
    pub fn combinations(&self) -> Vec<String> {
        let mut sets = vec![BTreeSet::new()];
        for feature in self.features.keys().filter(|&feature| feature != "default") {
            sets.extend(sets.clone().into_iter().map(|set| &set | &BTreeSet::from([feature])));
        }
        let is_closed = |set: &BTreeSet<&String>| {
            set.iter().flat_map(|&name| &self.features[name]).all(|name| set.contains(name))
        };
        sets.into_iter()
            .filter(is_closed)
            .map(|set| Vec::from_iter(set.into_iter().cloned()).join(","))
            .collect()
    }
}
