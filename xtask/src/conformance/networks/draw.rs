//! Random float networks, of the layers that people train.

use keepdim::prelude::*;
use keepdim::shape::Padding;

/// The same seed always gives the same function.
#[derive(Clone, Copy)]
pub struct Network(pub u64);

impl Network {
    /// The shape of its input: images, channels first.
    pub fn input(self) -> [usize; 4] {
        let mut draw = Draw { rng: Rng::new(!self.0), dtype: F32 };
        [
            draw.pick(&[1, 1, 1, 2]),
            draw.pick(&[1, 3, 4]),
            draw.pick(&[1, 7, 12]),
            draw.pick(&[5, 8, 13]),
        ]
    }

    /// Some inputs, joined along the first axis.
    pub fn samples(self, count: usize, seed: u64) -> Tensor {
        let [batch, channels, height, width] = self.input();
        Tensor::normal([count * batch, channels, height, width], F32, &mut Rng::new(seed))
    }

    /// Its outputs, in the dtype of `x`. Now and then a value from the middle is one too.
    pub fn forward(self, x: &Tensor) -> keepdim::Result<Vec<Tensor>> {
        let (mut draw, mut x) = (Draw { rng: Rng::new(self.0), dtype: x.dtype()? }, x.clone());
        let mut outputs = Vec::new();
        for _ in 0..draw.pick(&[2, 4, 6]) {
            x = draw.block(&x)?;
            outputs.extend((draw.rng.below(8) == 0).then(|| x.clone()));
        }
        outputs.push(draw.head(&x)?);
        Ok(outputs)
    }
}

struct Draw {
    rng: Rng,
    dtype: DType,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len())]
    }

    fn normal(&mut self, shape: &[usize], deviation: f64) -> Tensor {
        (Tensor::normal(shape, F32, &mut self.rng) * deviation).cast(self.dtype)
    }

    /// They keep the size of a signal, if their first axis is the filters'.
    fn weights(&mut self, shape: &[usize]) -> Tensor {
        self.normal(shape, (1.5 / shape[1..].iter().product::<usize>() as f64).sqrt())
    }

    fn linear(&mut self, x: &Tensor, count: usize) -> keepdim::Result<Tensor> {
        let weights = self.weights(&[count, x.shape()?.size(-1)?]);
        Ok(x.linear(&weights, Some(&self.normal(&[count], 0.3))))
    }

    fn activation(&mut self, x: &Tensor) -> Tensor {
        match self.rng.below(12) {
            0..3 => x.relu(),
            3 => x.clamp(0, 6),
            4 => x.maximum(-1).minimum(1),
            5 => x.leaky_relu(0.1),
            6 => x * (x + 3).clamp(0, 6) / 6,
            7 => x.tanh(),
            8 => x.silu(),
            9 => x.gelu(),
            _ => x.clone(),
        }
    }

    /// With a bias or a batch norm or neither, and an activation. With `keeps_shape` it suits a residual connection.
    fn convolution(&mut self, x: &Tensor, keeps_shape: bool) -> keepdim::Result<Tensor> {
        let (channels, taps) = (x.shape()?[1], [self.pick(&[1, 2, 3]), self.pick(&[1, 3, 4])]);
        let groups = self.pick(&[1, 1, channels, if channels % 2 == 0 { 2 } else { 1 }]);
        let each = if groups == 1 { self.pick(&[3, 8, 18]) } else { self.pick(&[1, 1, 2]) };
        let count = if keeps_shape { channels } else { groups * each };
        let dilation = [1, self.pick(&[1, 1, 2])];
        let reach = |k: usize| (taps[k] - 1) * dilation[k];
        let causal = [0, 1].map(|k| Padding::Explicit(reach(k), 0));
        let (padding, window) = (self.pick(&[[Padding::Same; 2], causal]), Window::new());
        let stride =
            if keeps_shape { [1; 2] } else { [self.pick(&[1, 1, 2]), self.pick(&[1, 1, 2])] };
        let window = window.with_stride(stride).with_dilation(dilation);
        let weights = self.weights(&[count, channels / groups, taps[0], taps[1]]);
        let y = match self.rng.below(4) {
            0 => x
                .pad(&[(0, 0), (0, 0), (reach(0), 0), (0, reach(1))], 0)
                .conv2d(&weights, window, groups),
            _ => x.conv2d(&weights, window.with_padding(padding), groups),
        };
        let [mean, spread, scale, shift] = [(); 4].map(|()| self.normal(&[count, 1, 1], 0.3));
        let y = match self.rng.below(4) {
            0 => y,
            1 => (y - mean) / spread.exp() * (scale + 1) + shift,
            _ => y + shift,
        };
        Ok(self.activation(&y))
    }

    fn block(&mut self, x: &Tensor) -> keepdim::Result<Tensor> {
        let shape = x.shape()?;
        let (channels, taps) = (shape[1], [shape[2].min(2), shape[3].min(self.pick(&[2, 3]))]);
        let window = Window::new().with_stride(self.pick(&[[1; 2], taps]));
        let pooling = window.with_padding(self.pick(&[[0; 2], taps.map(|taps| taps / 2)]));
        Ok(match self.rng.below(14) {
            0 | 1 => {
                let sum = self.convolution(x, true)? + x;
                self.activation(&sum)
            }
            2 => x.max_pool2d(taps, pooling),
            3 => x.avg_pool2d(taps, pooling),
            4 if channels < 20 => Tensor::concat(&[&self.convolution(x, true)?, x], 1),
            5 => {
                let gates = self.linear(&x.mean([2, 3]), channels)?.sigmoid();
                x * gates.reshape([shape[0], channels, 1, 1])
            }
            6 if shape.count() < 600 => {
                let weights = self.weights(&[4, channels, 2, 3]).transpose(0, 1);
                x.conv_transpose2d(&weights, Window::new().with_stride([2; 2]), 1, [0; 2])
            }
            // A constant that is not the same across a channel is no bias.
            7 => self.convolution(x, true)? + self.normal(&[shape[3]], 0.5),
            8 if shape[3] > 2 => self.convolution(x, true)?.slice(1.., 3),
            _ => self.convolution(x, false)?,
        })
    }

    fn head(&mut self, x: &Tensor) -> keepdim::Result<Tensor> {
        let (shape, classes) = (x.shape()?, self.pick(&[3, 4, 10]));
        // `[batch, time, channels]`.
        let sequence = x.mean(2).transpose(1, 2);
        Ok(match self.rng.below(7) {
            0 => x.clone(),
            1 => self.linear(&x.reshape((shape[0], -1)), classes)?.softmax(-1),
            2 => self.weights(&[classes, shape[1]]).matmul(&x.mean([2, 3]).transpose(0, 1)),
            3 => {
                let [query, key, value] = [(); 3].map(|()| self.linear(&sequence, 8));
                let mixed = (query?.matmul(&key?.transpose(1, 2)) / 8).softmax(-1).matmul(&value?);
                let normalized = mixed.layer_norm(&(self.normal(&[8], 0.2) + 1), None, 1e-5);
                self.linear(&normalized, classes)?
            }
            4 => {
                let (steps, feedback) = (self.linear(&sequence, 6)?, self.weights(&[6, 6]) / 2);
                let step = |hidden: &Tensor, x: &Tensor| {
                    let next = (hidden.linear(&feedback, None) + x).tanh();
                    (next.clone(), next)
                };
                scan(step, &Tensor::zeros([shape[0], 6], self.dtype), &steps.transpose(0, 1)).0
            }
            _ => {
                let hidden = self.linear(&x.reshape((shape[0], -1)), 9)?;
                let hidden = self.activation(&hidden);
                self.linear(&hidden, classes)?
            }
        })
    }
}
