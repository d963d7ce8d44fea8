//! Whole training loops, and the memory that they hold.

use super::{GPU, assert_near, draw};
use keepdim::Gpu;
use keepdim::prelude::*;

#[derive(Clone, Parameters)]
struct Network {
    words: Embedding,
    conv: Conv1d,
    norm: BatchNorm,
    cell: Gru,
    head: Linear,
}

impl Network {
    fn loss(&mut self, tokens: &Tensor, labels: &Tensor, rng: &mut Rng) -> Tensor {
        let x = self.conv.forward(&self.words.forward(tokens).transpose(1, 2));
        let x = Dropout::new(0.2).forward(&self.norm.forward_training(&x).relu(), Some(rng));
        self.head
            .forward(&self.cell.forward(&x.permute([2, 0, 1]), None).0.mean(0))
            .cross_entropy(labels)
    }
}

#[test]
fn a_training_step_matches_the_cpu_and_reads_back_only_its_loss() {
    let init = &mut Init::new(0);
    let start = Network {
        words: Embedding::new(20, 8, init),
        conv: Conv1d::new(8, 8, [3], Window::new(), init),
        norm: BatchNorm::new(8, init),
        cell: Gru::new(8, 8, 1, init),
        head: Linear::new(8, 4, init),
    };
    let data = [
        Tensor::integers([12, 5], 0..20, &mut Rng::new(0)),
        Tensor::integers([12], 0..4, &mut Rng::new(1)),
    ];
    let train = |mut network: Network, [tokens, labels]: [Tensor; 2]| {
        let (mut sgd, mut rng) =
            (Sgd::new(&network, 0.3).with_momentum(&network, 0.9), Rng::new(2));
        for _ in 0..3 {
            let forward = |network: &Network| {
                let mut network = network.clone();
                Ok((network.loss(&tokens, &labels, &mut rng), network))
            };
            let ((loss, next), mut gradients) = try_value_and_grad(forward, &network).unwrap();
            network = next;
            clip_norm(&mut gradients, 0.2).unwrap();
            sgd.step(&mut network, &gradients).unwrap();
            assert!(loss.item::<f32>().unwrap() > 0.0);
        }
        vec![
            network.words.weight,
            network.conv.weight,
            network.norm.running_var,
            network.head.weight,
        ]
    };
    let gpu = Gpu::open().unwrap();
    let found = train(start.to_device(&gpu), data.to_device(&gpu));
    assert_eq!(gpu.usage().bytes_read, 3 * size_of::<f32>());
    assert_near(&found, &train(start, data), 1e-5, "training");
}

#[test]
fn ten_thousand_steps_hold_memory_constant() {
    let gpu = Gpu::open().unwrap();
    let (x, labels) = (draw(&[8, 4], 0).to_device(&gpu), gpu.array([0_i64, 1, 2, 0, 1, 2, 0, 1]));
    let mut weights = gpu.zeros([4, 3], F32);
    let (mut adam, mut usages, mut first_loss) = (Adam::new(&weights, 0.01), Vec::new(), None);
    for step in 1..=10_000 {
        let (loss, gradient) = value_and_grad(
            |w| (x.matmul(w).exp().gather(&labels.unsqueeze(1), 1) - 2).square().sum(..),
            &weights,
        );
        adam.step(&mut weights, &gradient).unwrap();
        // A loss that is kept, and not yet read, holds no more than its own element.
        first_loss.get_or_insert(loss);
        usages.extend(
            (step % 1000 == 0).then(|| gpu.usage()).map(|usage| (usage.bytes, usage.peak_bytes)),
        );
    }
    assert!(usages.iter().all(|&usage| usage == usages[0] && usage.1 < 10_000), "{usages:?}");
    assert_eq!((first_loss.unwrap().item(), adam.steps()), (Ok(8.0_f32), Ok(10_000)));
}

#[test]
fn a_loop_that_never_reads_is_computed_as_it_goes() {
    let gpu = keepdim::GpuOptions::new().with_memory_limit(4 << 20).open().unwrap();
    let (batch, mut total) = (Tensor::from_fn([50_000], |k| (k % 2) as f32), gpu.zeros((), F32));
    for _ in 0..100 {
        total += batch.to_device(&gpu).sum(..);
    }
    assert_eq!(total.item(), Ok(2_500_000.0_f32));
}

#[test]
fn what_has_been_read_is_not_computed_again() {
    let gpu = Gpu::open().unwrap();
    let (mut x, mut counts) = (draw(&[100], 0).to_device(&gpu), Vec::new());
    for _ in 0..5 {
        let before = gpu.usage().dispatches;
        x = x.cumsum(0).tanh();
        assert!(x.sum(..).item::<f32>().is_ok());
        counts.push(gpu.usage().dispatches - before);
    }
    assert!(counts.iter().all(|&count| count == counts[0]), "{counts:?}");
}

#[test]
fn per_sample_gradients_and_solves_match_the_cpu() {
    let f = |[weights, x]: &[Tensor; 2]| {
        let each = vmap(|x| grad(|w| x.matmul(w).tanh().sum(..), weights), x);
        let kernel = (-(x.unsqueeze(1) - x).square().sum(-1)).exp();
        let solved = ConjugateGradient::new().solve(|v| kernel.matmul(v) + v, &x.index((.., 0)));
        let scanned = jit(|x: &Tensor| {
            scan(|sum: &Tensor, row: &Tensor| (sum + row, sum * row), &x.index(0), x).1
        })
        .call(x);
        [each, solved, scanned, x.rfft()]
    };
    let x = [draw(&[6, 3], 0), draw(&[9, 6], 1)];
    assert_near(&f(&x.to_device(&GPU)), &f(&x), 1e-4, "transforms");
}
