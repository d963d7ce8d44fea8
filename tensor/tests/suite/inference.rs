//! The layers that `jit` makes of constant weights, against eager code in `f64`, which runs no pass.

use crate::support::*;
use keepdim::prelude::*;

/// Draws the same weights at each call, in the dtype of the input.
struct Weights(Rng, DType);

impl Weights {
    fn draw(&mut self, shape: &[usize]) -> Tensor {
        let terms = shape[1..].iter().product::<usize>() as f64;
        (Tensor::uniform(shape, -1.7..1.7, F32, &mut self.0) / terms.sqrt()).cast(self.1)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.next_u64() as usize % choices.len()]
    }

    /// A convolution that keeps the size of the image, unless it has a stride.
    fn convolve(
        &mut self,
        x: &Tensor,
        filters: usize,
        [taps, stride, dilation, groups]: [usize; 4],
    ) -> Tensor {
        let window = Window::new().with_stride([stride; 2]).with_dilation([dilation; 2]);
        let weight = self.draw(&[filters, x.shape().unwrap()[1] / groups, taps, taps]);
        x.conv2d(&weight, window.with_padding([Padding::Same; 2]), groups)
    }

    fn batch_norm(&mut self, x: &Tensor) -> Tensor {
        let [mean, weight, bias] = [(); 3].map(|()| self.draw(&[x.shape().unwrap()[1], 1, 1]));
        (x - mean) / (weight.square() + 0.5).sqrt() * weight + bias
    }
}

/// Holds `network` under `jit` to eager code, and gives its plan.
#[track_caller]
fn plan_of(x: &Tensor, seed: u64, network: impl Fn(&Tensor, &mut Weights) -> Tensor) -> String {
    let f = |x: &Tensor| network(x, &mut Weights(Rng::new(seed), x.dtype().unwrap()));
    let (fused, expected) = (jit(f), f(&x.cast(F64)).check().unwrap());
    let (found, plan) = (fused.call(x), fused.plan(x).unwrap().to_string());
    assert_eq!(found.shape().unwrap(), expected.shape().unwrap());
    let largest =
        values(&expected).into_iter().filter(|it| it.is_finite()).fold(1.0, |a, b| b.abs().max(a));
    for (found, expected) in
        found.as_slice::<f32>().unwrap().iter().map(|&it| f64::from(it)).zip(values(&expected))
    {
        let agrees = (found - expected).abs() <= 1e-5 * largest || found == expected;
        assert!(
            agrees || found.is_nan() && expected.is_nan(),
            "seed {seed}: {found} != {expected} in\n{plan}"
        );
    }
    plan
}

fn normal(shape: &[usize]) -> Tensor {
    Tensor::normal(shape, F32, &mut Rng::new(1))
}

/// Each is recognised whole.
const ACTIVATIONS: &[fn(&Tensor) -> Tensor] = &[
    Tensor::relu,
    Tensor::sigmoid,
    Tensor::tanh,
    Tensor::silu,
    Tensor::gelu,
    Tensor::gelu_tanh,
    |x| x.clamp(0, 0.6),
    |x| x.maximum(-0.5).minimum(0.25),
    |x| x.leaky_relu(0.1),
    |x| x.lt(0).select(x * 3, x),
    |x| x * (x / 6 + 0.5).clamp(0, 1),
    |x| x * (x + 3).relu().clamp_max(6) / 6,
    |x| x * (x * 1.702).sigmoid(),
    |x| x * ((x / 2_f64.sqrt()).erf() + 1) * 0.5,
    |x| x * 0.5 * (((x + x.pow(3.0) * 0.044715) * 0.797_884_56).tanh() + 1),
    |x| 0.5 * x * (1 + (0.797_884_56 * x * (1 + 0.044715 * x * x)).tanh()),
];

/// Each is like one of those, up to a point.
const LOOKALIKES: &[fn(&Tensor) -> Tensor] = &[
    |x| x * x.sigmoid() + 1,
    |x| (x + 1) * x.sigmoid(),
    |x| x.relu() * x.relu().sigmoid() * x,
    |x| x.relu() + x,
    |x| 1 - (x + 1).relu(),
    |x| -(x + 1).relu() * x,
    |x| x.square().tanh(),
    |x| x.lt(0).select(0.5, x),
    |x| x.lt(0.5).select(0.5, x * 2),
    |x| x.lt(-0.5).select(-0.5, x.clamp_max(-1)),
    |x| x.gt(0.5).select(x, x * 0.1),
    |x| x.clamp(-0.5, 0.5).clamp(1, 2),
    |x| (x.relu() * 2).clamp_max(1),
    |x| x.sigmoid().relu() - x.mean(..),
    |x| x * 0.0,
];

#[test]
fn activations_join_their_layer_however_they_are_written() {
    for (number, activation) in ACTIVATIONS.iter().chain(LOOKALIKES).enumerate() {
        let plan = plan_of(&(normal(&[9, 11]) * 3), 0, |x, w| {
            activation(&x.linear(&w.draw(&[21, 11]), Some(&w.draw(&[21]))))
        });
        assert!(plan.contains("packed product"), "{plan}");
        assert!(
            number >= ACTIVATIONS.len() || plan.lines().count() == 3,
            "activation {number}:\n{plan}"
        );
    }
}

#[test]
fn a_residual_network_is_nothing_but_layers() {
    let plan = plan_of(&normal(&[2, 3, 30, 26]), 0, |x, w| {
        let stem = w.convolve(x, 16, [5, 2, 1, 1]);
        let x = w
            .batch_norm(&stem)
            .relu()
            .max_pool2d([3, 3], Window::new().with_stride([2, 2]).with_padding([1, 1]));
        let y = w.convolve(&x, 16, [3, 1, 1, 1]);
        let x = (w.batch_norm(&y) + x).relu();
        let y = w
            .convolve(&x, 16, [3, 1, 1, 16])
            .silu()
            .avg_pool2d([3, 3], Window::new().with_padding([1, 1]));
        w.convolve(&y, 8, [1, 1, 1, 1]).permute([0, 2, 3, 1]).contiguous()
    });
    let steps = Vec::from_iter(
        plan.lines()
            .filter_map(|line| line.split_once(" = ")?.1.split_once(" of (").map(|it| it.0)),
    );
    let expected = [
        "packed convolution + scale + bias + clamp",
        "max pool",
        "Winograd convolution + scale + bias + residual + clamp",
        "depthwise convolution + activation",
        "average pool",
        "packed product",
    ];
    assert_eq!(steps[..6], expected, "{plan}");
}

/// One random block, which may change the channels and shrink the image.
fn block(x: &Tensor, w: &mut Weights) -> Tensor {
    let (channels, filters) = (x.shape().unwrap()[1], w.pick(&[2, 4, 12, 16, 20, 36]));
    let [taps, stride, dilation] =
        [w.pick(&[1, 2, 3, 3, 3, 5]), w.pick(&[1, 1, 1, 2]), w.pick(&[1, 1, 1, 2])];
    let window = Window::new().with_stride([stride; 2]).with_padding([1, 1]);
    let y = match w.pick(&[0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) {
        0 => w.convolve(x, filters, [taps, stride, dilation, 1]),
        1 => w.convolve(x, channels, [taps, stride, dilation, channels]),
        2 => w.convolve(x, filters, [taps, stride, dilation, 2 - channels % 2]),
        3 => w.convolve(x, channels, [taps, 1, dilation, 1]) + x,
        4 => w.convolve(x, filters, [3, stride, 1, 1]) + w.convolve(x, filters, [1, stride, 1, 1]),
        5 => Tensor::concat(&[&w.convolve(x, filters, [taps, 1, 1, 1]).relu(), x], 1),
        6 => x * w.convolve(&x.mean(keep([2, 3])), channels, [1; 4]).sigmoid(),
        7 => x.max_pool2d([3, 2], window),
        8 => x.avg_pool2d([2, 3], window),
        _ => x.conv_transpose2d(&w.draw(&[channels, filters, 2, 2]), Window::new(), 1, [0; 2]) / 2,
    };
    let y = if w.pick(&[false, true]) { w.batch_norm(&y) } else { y };
    if w.pick(&[false, true, true]) { w.pick(ACTIVATIONS)(&y) } else { y }
}

#[test]
fn random_networks_agree_with_eager_code() {
    for seed in 0..150 {
        let w = &mut Weights(Rng::new(!seed), F32);
        let x = normal(&[
            w.pick(&[1, 1, 3]),
            w.pick(&[1, 3, 16, 34]),
            w.pick(&[1, 5, 6, 13]),
            w.pick(&[1, 6, 7, 18]),
        ]);
        plan_of(&x, seed, |x, w| (0..4).fold(x.clone(), |x, _| block(&x, w)));
    }
}

#[test]
fn sequences_and_transposed_operands() {
    let plan = plan_of(&normal(&[2, 6, 41]), 0, |x, w| {
        let x = x
            .conv1d(&w.draw(&[20, 6, 3]), Window::new().with_stride([2]).with_padding([(2, 0)]), 1)
            .gelu();
        let x = x.max_pool1d([2], Window::new()).conv1d(
            &w.draw(&[20, 1, 4]),
            Window::new().with_dilation([2]),
            20,
        );
        let x = x.transpose(1, 2) + w.draw(&[14, 20]);
        let x = x.matmul(&w.draw(&[20, 20])) * 0.3 + x;
        x.index(1).transpose(0, 1).matmul(&w.draw(&[5, 28]).slice(step(.., -2), 1).transpose(0, 1))
    });
    assert_eq!(
        (plan.matches("packed").count(), plan.matches("max pool").count()),
        (3, 1),
        "{plan}"
    );
}

#[test]
fn what_is_read_twice_or_differentiated_stays_out_of_an_epilogue() {
    plan_of(&normal(&[1, 16, 8, 8]), 0, |x, w| {
        let y = w.convolve(x, 16, [3, 1, 1, 1]);
        let z = w.batch_norm(&y);
        z.relu() + z.flip(3) + y.flip(2)
    });
    plan_of(&normal(&[2, 4, 9, 9]), 0, |x, w| {
        let seed = w.0.next_u64();
        let network = |x: &Tensor| {
            let w = &mut Weights(Rng::new(seed), x.dtype().unwrap());
            let y = w.convolve(x, 8, [3, 1, 1, 1]).tanh().max_pool2d([2, 2], Window::new());
            w.convolve(&y, 8, [3, 1, 1, 8]).silu().sum(..)
        };
        grad(network, x)
    });
}

#[test]
fn an_infinity_stays_in_its_own_windows() {
    let x = normal(&[2, 16, 8, 8]);
    let is_odd = Tensor::from_fn([2, 16, 8, 8], |k| k == 1024 + 3 * 64 + 29);
    for odd in [f64::INFINITY, f64::NAN] {
        let plan =
            plan_of(&is_odd.select(odd, &x), 0, |x, w| w.convolve(x, 16, [3, 1, 1, 1]).relu());
        assert!(plan.contains("Winograd"), "{plan}");
    }
}

#[test]
fn a_plan_keeps_the_weights_that_it_was_traced_with() {
    let (x, mut weight) = (normal(&[3, 8]), normal(&[8, 8]));
    for _ in 0..3 {
        let expected = values(&x.cast(F64).matmul(&weight.cast(F64)));
        assert_close(&jit(|x: &Tensor| x.matmul(&weight)).call(&x), &expected, 1e-5);
        // Nothing else holds it now, so it changes in place, at the address that its packed copy was found by.
        weight *= 2;
    }
}
