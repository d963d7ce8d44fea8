//! Einstein summation, as views, sums and batched matrix products.

use super::prelude::*;
use crate::Device;
use core::borrow::Borrow;
use heapless::Vec;
use keepdim_shape::{Einsum, Integers, Label, Labels, MAX_EINSUM_OPERANDS, MAX_RANK, step};

type Subscripts = Vec<Label, MAX_RANK, u8>;

/// An array with a label on each axis. No label is repeated, and no axis has size 1, which is how
/// such axes broadcast.
struct Term<B: Backend> {
    array: Array<B>,
    labels: Subscripts,
}

impl<B: Backend> Term<B> {
    fn new(array: &Array<B>, labels: &[Label]) -> Result<Self> {
        let shape = array.shape()?;
        let wide: AxisSet = (0..shape.rank()).filter(|&axis| shape[axis] != 1).collect();
        let mut term = Self {
            array: array.reshaped(&shape.select(wide)),
            labels: wide.iter().map(|k| labels[k]).collect(),
        };
        while let Some(pair) = term.repeated() {
            term = term.diagonal(pair)?;
        }
        Ok(term)
    }

    fn repeated(&self) -> Option<[usize; 2]> {
        let mut pairs = (0..self.labels.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        pairs.find(|&[a, b]| self.labels[a] == self.labels[b])
    }

    /// Joins two axes at the end, where their diagonal is every `size + 1`th element.
    fn diagonal(&self, [a, b]: [usize; 2]) -> Result<Self> {
        let others = (0..self.labels.len()).filter(|&axis| axis != a && axis != b);
        let flat =
            self.array.permute(others.clone().chain([a, b]).collect::<Integers>()).flatten(-2, -1);
        let array = flat.slice(step(.., self.array.shape()?[a] + 1), -1);
        Ok(Self { array, labels: others.chain([a]).map(|axis| self.labels[axis]).collect() })
    }

    fn set(&self) -> Labels {
        Labels::of(&self.labels)
    }

    fn among(&self, set: Labels) -> Subscripts {
        self.labels.iter().copied().filter(|&label| set.contains(label)).collect()
    }

    fn axes(&self, labels: &[Label]) -> impl Iterator<Item = usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label))
    }

    /// Sums away the labels outside `needed`.
    fn keeping(&self, needed: Labels) -> Self {
        Self {
            array: self.array.sum(self.axes(&self.among(!needed)).collect::<AxisSet>()),
            labels: self.among(needed),
        }
    }

    /// The array with one axis for each group of labels.
    fn grouped(&self, groups: [&[Label]; 3], plan: &Einsum) -> Array<B> {
        let order: Integers = groups.iter().flat_map(|labels| self.axes(labels)).collect();
        self.array.permute(order).reshape(
            groups.map(|labels| labels.iter().map(|&label| plan.size(label)).product::<usize>()),
        )
    }

    fn contract(&self, other: &Self, needed: Labels, plan: &Einsum) -> Result<Self> {
        let (a, b) = (self.keeping(needed | other.set()), other.keeping(needed | self.set()));
        let shared = a.set() & b.set();
        let (batch, summed) = (a.among(shared & needed), a.among(shared & !needed));
        let (rows, columns) = (a.among(!shared), b.among(!shared));
        let labels = || batch.iter().chain(&rows).chain(&columns).copied();
        let shape = Shape::new(labels().map(|label| plan.size(label)).collect::<Integers>())?;
        let (a, b) = (
            a.grouped([&batch, &rows, &summed], plan),
            b.grouped([&batch, &summed, &columns], plan),
        );
        let product = if summed.is_empty() { a * b } else { a.product(&b, [false; 2]) };
        Ok(Self { array: product.reshaped(&shape), labels: labels().take(MAX_RANK).collect() })
    }
}

impl<B: Backend> Device<B> {
    /// See [`Array::einsum`].
    #[track_caller]
    pub fn einsum(&self, spec: &str, arrays: &[impl Borrow<Array<B>>]) -> Array<B> {
        self.on_list(Caller::of("einsum"), arrays, |ty| {
            let plan = Einsum::new(spec, arrays.iter().flat_map(|array| array.borrow().shape()))?;
            let mut terms = Vec::<_, MAX_EINSUM_OPERANDS>::new();
            for (array, labels) in arrays.iter().map(Borrow::borrow).zip(plan.input_labels()) {
                Takes::Numbers.check(ty.dtype).and(ty.require_dtype(array.dtype()?))?;
                let _ = terms.push(Term::new(array, labels)?);
            }
            loop {
                let sets: Vec<_, MAX_EINSUM_OPERANDS> = terms.iter().map(Term::set).collect();
                let Some([a, b]) = plan.cheapest_pair(&sets) else { break };
                terms[a] = terms[a].contract(&terms[b], plan.needed(&sets, &[a, b]), &plan)?;
                terms.swap_remove(b);
            }
            let result = terms[0].keeping(Labels::of(plan.output_labels()));
            Ok(result
                .array
                .permute(result.axes(plan.output_labels()).collect::<Integers>())
                .reshaped(plan.output()))
        })
    }
}
