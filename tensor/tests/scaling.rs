//! The memory of a backward pass is that of what the tape saves, however often a value is used.
//!
//! This is one test in a program of its own, since it counts the whole process's allocations.

use keepdim::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const MIB: usize = 1 << 20;

/// The most bytes that `work` holds at one time, and its result.
fn peak<T: Parameters + Clone>(work: impl FnOnce() -> T) -> (usize, T) {
    let before = ALLOCATOR.current_usage();
    ALLOCATOR.reset_peak_usage();
    let result = work().eval().unwrap();
    (ALLOCATOR.peak_usage() - before, result)
}

/// The peaks of the gradient of `loss`, eagerly and under `jit` with its planning. The two must agree.
fn peaks<X: Parameters<Backend = keepdim::Dyn> + Clone>(
    loss: impl Fn(&X) -> Tensor,
    x: &X,
) -> [usize; 2] {
    let ((eager, expected), (fused, found)) =
        (peak(|| grad(&loss, x)), peak(|| jit(|x| grad(&loss, x)).call(x)));
    found.visit(|name, found| {
        let expected = name.find(&expected).unwrap();
        let [gap, size] =
            [&(found - expected), expected].map(|x| x.abs().max(..).item::<f32>().unwrap());
        assert!(gap <= 1e-3 * size, "`jit` is off by {gap} of {size}");
    });
    [eager, fused]
}

#[test]
fn memory_is_linear() {
    keepdim::set_pool_limit(0);
    one_value_is_used_many_times();
    an_lstm_loops();
    samples_share_their_weights();
    an_array_is_filled_by_rows();
    random_programs_reuse_much();
}

fn total(terms: impl Iterator<Item = Tensor>) -> Tensor {
    terms.map(|term| term.sum(..)).reduce(|sum, term| sum + term).unwrap()
}

/// A gradient for each sample would take 256 times the 1 MiB of the weights.
fn samples_share_their_weights() {
    let rng = &mut Rng::new(0);
    let (weights, xs) =
        (Tensor::normal([512, 512], F32, rng) / 23, Tensor::normal([256, 512], F32, rng));
    let losses: [fn(&Tensor, &Tensor) -> Tensor; 3] = [
        |w, x| w.matmul(x).tanh(),
        |w, x| w.take(&x.argtopk(2, 0, Order::Ascending), 0).sin(),
        |w, x| x.reshape([1, 512, 1]).conv1d(&w.unsqueeze(2), Window::new(), 1).tanh(),
    ];
    for loss in losses {
        let peaks = peaks(|w| vmap(|x| loss(w, x), &xs).sum(..), &weights);
        assert!(peaks.iter().all(|&peak| peak < 16 * MIB), "{peaks:?}");
    }
}

fn an_array_is_filled_by_rows() {
    let filled = |x: &Tensor| {
        let mut y = x.zeros_like();
        (0..512).for_each(|row| y.set(row, x.index(row).tanh()));
        y.square().sum(..)
    };
    let peaks = peaks(filled, &Tensor::normal([512, 512], F32, &mut Rng::new(0)));
    assert!(peaks.iter().all(|&peak| peak < 24 * MIB), "{peaks:?}");
}

fn one_value_is_used_many_times() {
    let rng = &mut Rng::new(0);
    let (x, batch) = (Tensor::normal([1024, 1024], F32, rng), Tensor::normal([32, 1024], F32, rng));
    type Loss<'a> = &'a dyn Fn(&Tensor) -> Tensor;
    let losses: [(_, Loss<'_>); 6] = [
        ("rows", &|x| {
            Tensor::stack(&Vec::from_iter((0..1024).map(|t| x.index(t).tanh())), 0).sum(..)
        }),
        ("columns", &|x| total((0..1024).map(|t| x.transpose(0, 1).index(t).tanh()))),
        ("takes", &|x| total((0..300).map(|t| x.take(&Tensor::new([t, 7]), 0).tanh()))),
        ("a chain of products", &|w| {
            (0..40).fold(batch.clone(), |h, _| (h.matmul(w) / 40).tanh()).sum(..)
        }),
        ("separate products", &|w| {
            total((0..40).map(|t| (&batch + t).matmul(&w.transpose(0, 1)).sin()))
        }),
        ("a mask", &|w| {
            total((0..40).map(|t| (&batch + t).matmul(&(w * 0.01).contiguous()).sin()))
        }),
    ];
    for (name, loss) in losses {
        // The array has 4 MiB, and each program saves at most 10.
        let peaks = peaks(loss, &x);
        assert!(peaks.iter().all(|&peak| peak < 56 * MIB), "{name} took {peaks:?}");
    }
}

fn an_lstm_loops() {
    /// By how much PyTorch 2.16's resident memory grew for the same gradient, with `nn.LSTMCell`, on one
    /// thread. That is the least of a run with one embedding and a run with one for each step.
    const PYTORCH: [(usize, usize); 2] = [(200, 38_576_128), (2000, 414_400_512)];
    let init = &mut Init::new(0);
    let model = (Embedding::new(5000, 64, init), LstmCell::new(64, 128, init));
    for is_embedded_at_once in [true, false] {
        let [short, long] = PYTORCH.map(|(steps, pytorch)| {
            let tokens = Tensor::from_fn([steps, 32], |k| (k * 7919 % 5000) as i64);
            let loss = |(table, cell): &(Embedding, LstmCell)| {
                let (inputs, zeros) = (
                    is_embedded_at_once.then(|| table.forward(&tokens)),
                    Tensor::zeros([32, 128], F32),
                );
                let mut state = (zeros.clone(), zeros);
                let step = |t| {
                    let x = inputs
                        .as_ref()
                        .map_or_else(|| table.forward(&tokens.index(t)), |all| all.index(t));
                    state = cell.forward(&x, &state);
                    state.0.clone()
                };
                Tensor::stack(&Vec::from_iter((0..steps).map(step)), 0).square().mean(..)
            };
            let peaks = peaks(loss, &model);
            println!("{steps} steps: {peaks:?} bytes, and PyTorch {pytorch}");
            assert!(peaks.iter().all(|&peak| peak <= pytorch), "{steps} steps took {peaks:?}");
            peaks
        });
        assert!((0..2).all(|mode| long[mode] <= 12 * short[mode]), "{short:?} grew to {long:?}");
    }
}

/// Each program reads two large arrays again and again, whole or in part. Every step saves a known
/// number of elements, and nothing else may pile up.
fn random_programs_reuse_much() {
    for seed in 0..12 {
        let rng = &mut Rng::new(seed);
        // Gradients turn lazy from 2^17 elements on.
        let (side, batch) = ([300, 362, 363, 512][rng.below(4)], [1, 16, 17, 40][rng.below(4)]);
        let arrays = [(); 2].map(|()| Tensor::normal([side, side], F32, rng) / side);
        let steps =
            Vec::from_iter((0..150).map(|_| (rng.below(9), rng.below(2), rng.below(side - batch))));
        let loss = |arrays: &[Tensor; 2]| {
            let mut states = vec![Tensor::full([batch, side], 0.5, F32)];
            for &(kind, which, at) in &steps {
                let (w, h) = (&arrays[which], &states[states.len() - 1]);
                let earlier = &states[at % states.len()];
                let change = match kind {
                    0 => w.index(at),
                    1 => w.slice(at..at + batch, 0),
                    2 => w.transpose(0, 1).slice(at..at + batch, 0),
                    3 => w.take(&Tensor::from_fn([batch], |k| (at * k % side) as i64), 0),
                    4 => earlier.matmul(w),
                    5 => h.linear(w, None),
                    6 => h.matmul(&w.transpose(0, 1)),
                    7 => w.sum(at % 2),
                    _ => (w * at + &arrays[1 - which]).mean(0) / side,
                };
                states.push((change + h * 0.5).tanh());
            }
            total(states.into_iter())
        };
        // Each step saves its result. Beside those come the two gradients, and a few arrays in flight.
        let (saved, large) = (4 * steps.len() * batch * side, 4 * side * side);
        let (peaks, bound) = (peaks(loss, &arrays), 2 * saved + 10 * large + 2 * MIB);
        assert!(
            peaks.iter().all(|&peak| peak <= bound),
            "seed {seed} took {peaks:?}, over {bound}"
        );
    }
}
