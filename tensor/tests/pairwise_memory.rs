//! Reductions over all pairs, and their first and second derivatives, take linear memory.
//!
//! This is one test in a program of its own, since it counts the whole process's allocations.

use keepdim::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const POINTS: usize = 1500;

/// The most bytes that `work` holds at one time.
fn peak<T: Parameters + Clone>(work: impl FnOnce() -> T) -> usize {
    let before = ALLOCATOR.current_usage();
    ALLOCATOR.reset_peak_usage();
    work().eval().unwrap();
    ALLOCATOR.peak_usage() - before
}

/// It reduces `[batch, n, m]` squared distances over an axis, and may use one point for each `m`.
type Reduction = fn(&Tensor, &Tensor, isize) -> Tensor;

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("sum", |d, _, axis| (-d).exp().sum(axis)),
    ("mean", |d, _, axis| (d + 1).sqrt().mean(axis)),
    ("min", |d, _, axis| d.min(axis)),
    ("max", |d, _, axis| d.max(axis)),
    ("argmin", |d, _, axis| d.argmin(axis).cast(F32)),
    ("argmax", |d, _, axis| d.argmax(axis).cast(F32)),
    ("topk", |d, _, axis| d.topk(4, axis, Order::Ascending)),
    ("argtopk", |d, _, axis| d.argtopk(4, axis, Order::Descending).cast(F32)),
    ("logsumexp", |d, _, axis| (-d).logsumexp(axis)),
    ("softmax-weighted sum", |d, y, axis| ((-d).softmax(axis).unsqueeze(-1) * y).sum(axis - 1)),
    ("product with a thin matrix", |d, y, axis| (-d).softmax(axis).transpose(-1, axis).matmul(y)),
];

#[test]
fn pairwise_reductions_take_linear_memory() {
    keepdim::set_pool_limit(0);
    let rng = &mut Rng::new(0);
    let inputs = [&[2, POINTS, 3][..], &[POINTS, 3]].map(|shape| Tensor::normal(shape, F32, rng));
    // Even an array of `bool` for all the pairs would be over this.
    let limit = 2 * POINTS * POINTS * 3 / 4;
    for (name, reduce) in REDUCTIONS {
        for axis in [-1, -2] {
            let loss = |[x, y]: &[Tensor; 2]| {
                let distances = (x.lazy().unsqueeze(-2) - y).square().sum(-1);
                reduce(&distances, y, axis).eval().unwrap().square().sum(..)
            };
            let peaks = [
                peak(|| loss(&inputs)),
                peak(|| grad(loss, &inputs)),
                peak(|| hvp(loss, &inputs, &inputs)),
            ];
            assert!(peaks.iter().all(|&peak| peak < limit), "{name} over {axis} took {peaks:?}");
        }
    }

    // Attention stores no scores, with or without a mask.
    let (heads, seen) = (
        [(); 3].map(|()| Tensor::normal([2, POINTS, 8], F32, rng)),
        Tensor::from_fn([POINTS], |k| k % 9 > 0),
    );
    for options in [keepdim::Attention::new().causal(), keepdim::Attention::new().with_mask(&seen)]
    {
        let loss = |[q, k, v]: &[Tensor; 3]| options.apply(q, k, v).square().sum(..);
        let peaks = [
            peak(|| loss(&heads)),
            peak(|| grad(loss, &heads)),
            peak(|| jit(|x| grad(loss, x)).call(&heads)),
        ];
        assert!(peaks.iter().all(|&peak| peak < limit), "attention took {peaks:?}");
    }

    // Lone queries that share their keys and values make no copy of those each.
    let shared = [&[100, 1, 64][..], &[200, 64], &[200, 64]].map(|it| Tensor::normal(it, F32, rng));
    let lookups: [fn(&[Tensor; 3]) -> Tensor; 2] = [
        |[q, k, v]| q.attention(k, v, None),
        |[q, k, v]| keepdim::vmap(|q: &Tensor| q.attention(k, v, None), q),
    ];
    for lookup in lookups {
        let peak = peak(|| grad(|x| lookup(x).square().sum(..), &shared));
        assert!(peak < 100 * 200 * 64, "shared keys took {peak}");
    }

    // The plans for several shapes share one packed copy of the weights.
    let weight = Tensor::normal([512, 512], F32, rng);
    let layer = jit(|x: &Tensor| x.linear(&weight, None));
    let peaks = [1, 2, 3].map(|rows| peak(|| layer.call(&Tensor::ones([rows, 512], F32))) >> 20);
    assert_eq!(peaks, [1, 0, 0]);

    // The small results of an unrolled loop do not each hold a block that would fit its widest layer.
    let weights = [[32, 1024], [1024, 32], [32, 32]].map(|shape| Tensor::normal(shape, F32, rng));
    let unrolled = jit(|x: &Tensor| {
        let step = |k: usize| weights.iter().fold(x.index(k), |x, weight| x.matmul(weight).relu());
        Tensor::stack(&Vec::from_iter((0..60).map(step)), 0)
    });
    let sequence = Tensor::normal([60, 64, 32], F32, rng);
    let planned = unrolled.plan(&sequence).unwrap().peak_bytes();
    let taken = peak(|| unrolled.call(&sequence));
    assert!(taken < 2 * planned, "a plan of {planned} bytes took {taken}");

    // An eager distance stores its result, and nothing for each coordinate.
    let points = [[300, 64]; 2].map(|shape| Tensor::normal(shape, F32, rng));
    let eager: [fn(&[Tensor; 2]) -> Tensor; 3] = [
        |[x, y]| x.cdist(y, 2.0),
        |[x, y]| x.cdist(y, 3.0),
        |[x, y]| x.unsqueeze(1).distance(y, -1, Metric::Cosine),
    ];
    for distance in eager {
        let peaks =
            [peak(|| distance(&points)), peak(|| grad(|x| distance(x).square().sum(..), &points))];
        assert!(peaks.iter().all(|&peak| peak < 300 * 300 * 64), "{peaks:?}");
    }
}
