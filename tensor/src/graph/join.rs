//! Flattens a tree of `Concat`s, each of which has at most 8 inputs, so that every part is copied once.

use super::{Graph, Id, Kind};
use keepdim_autodiff::backend::Op;

impl Graph {
    pub fn flatten_joins(&mut self) {
        let mut readers = vec![0; self.values.len()];
        let inputs = self.values.iter().flat_map(|value| &value.inputs);
        inputs.chain(&self.outputs).for_each(|&id| readers[id] += 1);
        let mut is_changed = false;
        for id in (0..self.values.len()).rev() {
            let Some(&Op::Concat { axis, .. }) = self.values[id].op() else { continue };
            let is_inner = |&part: &Id| {
                readers[part] == 1
                    && matches!(self.values[part].op(), Some(Op::Concat { axis: own, .. }) if *own == axis)
            };
            if readers[id] == 0 || !self.values[id].inputs.iter().any(is_inner) {
                continue;
            }
            let (mut parts, mut inner, mut waiting) =
                (Vec::new(), Vec::new(), self.values[id].inputs.clone());
            while let Some(part) = waiting.pop() {
                if is_inner(&part) {
                    inner.push(part);
                    waiting.extend(&self.values[part].inputs);
                } else {
                    parts.push(part);
                }
            }
            parts.reverse();
            inner.into_iter().for_each(|part| readers[part] = 0);
            (self.values[id].kind, self.values[id].inputs, is_changed) =
                (Kind::Join(axis), parts, true);
        }
        if is_changed {
            self.prune();
        }
    }
}
