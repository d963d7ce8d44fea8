//! Losses. The classes lie along axis 1.

use super::prelude::*;

pub(super) const ENTRIES: &[Entry] = &[
    entry("NegativeLogLikelihoodLoss", 12, 2..=3, |site| {
        let loss = likelihood(site);
        one(move |x| loss(&x[0], x))
    }),
    entry("SoftmaxCrossEntropyLoss", 12, 2..=3, |site| {
        let loss = likelihood(site);
        several(2, move |x| {
            let logarithms = x[0].log_softmax(1);
            Ok(vec![loss(&logarithms, x)?, logarithms])
        })
    }),
];

/// The loss of some log-probabilities, for the node's targets and weights.
fn likelihood(site: &mut Site<'_>) -> impl Fn(&Tensor, &Inputs<'_>) -> Result<Tensor> + use<> {
    type Reduce = fn(Tensor, Tensor) -> Tensor;
    let mean: Reduce = |terms, weights| terms.sum(..) / weights.sum(..);
    let reduce = site.choice(
        "reduction",
        &[("mean", mean), ("sum", |terms, _| terms.sum(..)), ("none", |terms, _| terms)],
    );
    let ignored = site.int("ignore_index");
    site.fix([2]);
    move |logarithms, x| {
        let (targets, dtype) = (x[1].cast(I64), logarithms.dtype()?);
        let counts = ignored.map_or_else(|| targets.eq(&targets), |class| targets.ne(class));
        let classes = counts.select(&targets, 0);
        let weights = x
            .get(2)
            .map_or_else(|| counts.cast(dtype), |it| counts.select(it.take(&classes, 0), 0));
        let picked = logarithms.gather(&classes.unsqueeze(1), 1).squeeze(1);
        Ok(reduce(-counts.select(picked, 0) * &weights, weights))
    }
}
