//! Random programs over random views, with valid and invalid arguments.
//!
//! None may panic. A failure must name this file, and a valid program's gradient must match finite
//! differences. Set `KEEPDIM_PROGRAMS` to run more of them.

use keepdim::prelude::*;
use keepdim::shape::Slice;
use keepdim::{Device, Dyn, Gradcheck};
use quickcheck::{Gen, QuickCheck};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A valid result with more elements than this is not used again, as that could take for ever.
const LARGEST: usize = 2000;

/// The choices of one program. The same seed gives the same program for inputs of the same types.
struct Choices {
    rng: Rng,
    /// One choice in this many is wild.
    wildness: usize,
    device: Device<Dyn>,
}

impl Choices {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.below(options.len())]
    }

    fn is_wild(&mut self) -> bool {
        self.rng.below(self.wildness) == 0
    }

    /// Usually below `limit`.
    fn size(&mut self, limit: usize) -> usize {
        if self.is_wild() {
            self.pick(&[
                0,
                7,
                usize::MAX,
                usize::MAX - 1,
                usize::MAX / 2,
                usize::MAX / 2 - 1,
                usize::MAX / 8,
            ])
        } else {
            self.rng.below(limit.max(1))
        }
    }

    fn positive(&mut self) -> usize {
        self.size(2).wrapping_add(1)
    }

    /// Usually a position among `limit`, from either end.
    fn signed(&mut self, limit: usize) -> isize {
        if self.is_wild() {
            return self.pick(&[
                isize::MIN,
                isize::MIN + 1,
                isize::MAX,
                isize::MAX - 1,
                8,
                -9,
                1 << 32,
            ]);
        }
        self.rng.below(2 * limit.max(1)) as isize - limit as isize
    }

    fn list<T>(&mut self, len: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let len = if self.is_wild() { self.rng.below(11) } else { len };
        (0..len).map(|_| item(self)).collect()
    }

    fn axes(&mut self, rank: usize) -> Axes {
        let len = self.rng.below(3);
        let axes = if self.rng.below(5) == 0 {
            (..).into()
        } else {
            Axes::from(&self.list(len, |c| c.signed(rank))[..])
        };
        if self.rng.below(2) == 0 { keep(axes) } else { axes }
    }

    fn slice(&mut self) -> Slice {
        let [start, stop] = [(); 2].map(|()| (self.rng.below(3) == 0).then(|| self.signed(4)));
        Slice::new(start, stop, self.signed(3))
    }

    fn indices(&mut self, shape: &[usize], limit: usize) -> Tensor {
        let indices = self.device.clone().from_fn(shape, |_| self.size(limit) as i64);
        if self.is_wild() { indices.cast(self.pick(DType::ALL)) } else { indices }
    }

    fn window<const N: usize>(&mut self) -> Window<N> {
        let padding = [(); N].map(|()| {
            if self.rng.below(3) == 0 {
                Padding::Same
            } else {
                Padding::Explicit(self.size(2), self.size(2))
            }
        });
        Window::new()
            .with_stride([(); N].map(|()| self.positive()))
            .with_dilation([(); N].map(|()| self.positive()))
            .with_padding(padding)
    }

    fn view(&mut self, x: &Tensor, shape: &[usize]) -> Tensor {
        let (rank, count) = (shape.len(), shape.iter().product::<usize>());
        let axis = self.signed(rank);
        match self.rng.below(12) {
            0 => x.flip(self.axes(rank)),
            1 => x.slice(self.slice(), axis),
            2 => x.transpose(axis, self.signed(rank)),
            3 => {
                let mut order: Vec<_> = (0..rank as isize)
                    .map(|k| if self.is_wild() { self.signed(rank) } else { k })
                    .collect();
                self.rng.shuffle(&mut order);
                x.permute(&order[..])
            }
            4 => x.unsqueeze(axis),
            5 => x.squeeze(axis),
            6 => x.flatten(axis, self.signed(rank)),
            7 => x.reshape((self.size(count + 1), -1, self.positive())),
            8 => x.broadcast_to(&[&[self.size(3)], shape].concat()[..]),
            9 => x.broadcast_in_dim(
                &[shape, &[self.size(3)]].concat()[..],
                &self.list(rank, |c| c.signed(rank))[..],
            ),
            10 => x.chunk(self.positive(), axis).next().unwrap(),
            _ => {
                let item = |c: &mut Self| {
                    [c.signed(2).into(), c.slice().into(), Index::NewAxis, Index::Ellipsis]
                        [c.rng.below(4)]
                };
                x.index(&self.list(2, item)[..])
            }
        }
    }

    fn elementwise(&mut self, x: &Tensor, y: &Tensor) -> Tensor {
        let soft = || y.square() + 0.5;
        match self.rng.below(26) {
            0 => x + y,
            1 => 1.5 - x * y,
            2 => x / soft(),
            3 => soft().pow(x.tanh()),
            4 => x.atan2(soft()),
            5 => x.maximum(y * 0.7 + 0.1),
            6 => x.gt(0.217).select(y, -x),
            7 => x.sin() * y.cos(),
            8 => x.erf().exp(),
            9 => soft().log() + soft().rsqrt(),
            10 => x.sigmoid().log1p(),
            11 => x.gelu() + y.gelu_tanh(),
            12 => x.softplus() - y.silu(),
            13 => (x + 0.123).elu(0.5).leaky_relu(0.1),
            14 => (x - 0.321).abs().relu(),
            15 => x.clamp(-0.512, 0.734),
            16 => soft().powi(self.signed(3) as i32),
            17 => scalar_fn!(|a, b| if a > 0.193 { a.sin() * b } else { b.exp_m1().tanh() })
                .apply([x, y]),
            18 if self.is_wild() => x.cast(self.pick(&[I64, I32, I8, U8, Bool])),
            19 if self.is_wild() => x / y.cast(I32).cast(x.dtype().unwrap()),
            20 if self.is_wild() => x.isfinite().logical_or(y.isnan()).logical_not(),
            21 if self.is_wild() => x + y.cast(F32),
            22 => x.mse(y) + x.huber(y, 0.567),
            _ => x * y - x,
        }
    }

    fn reduction(&mut self, x: &Tensor, y: &Tensor, shape: &[usize]) -> Tensor {
        let (axes, axis) = (self.axes(shape.len()), self.signed(shape.len()));
        let order = self.pick(&[Order::Ascending, Order::Descending]);
        match self.rng.below(17) {
            0 => x.sum(axes),
            1 => x.mean(axes),
            2 => x.tanh().prod(axes),
            3 => x.max(axes) - x.min(axes),
            4 => x.var(axes, self.size(2)),
            5 => x.std(axes, self.size(2)),
            6 => (x + 0.123).norm(axes, self.pick(&[0.0, 1.0, 2.0, 3.0, f64::INFINITY, f64::NAN])),
            7 => x.logsumexp(axes),
            8 => x.softmax(axes) + x.log_softmax(axes),
            9 => x.standardize(axes, 0.1),
            10 => x.cumsum(axis),
            11 => x.topk(self.size(3), axis, order),
            12 => x.sort(axis, order),
            13 => x.gather(&x.argmax(keep(axis)), axis),
            14 => x.distance(
                &(y + 0.123),
                axes,
                self.pick(&[Metric::Euclidean, Metric::Cosine, Metric::Manhattan, Metric::Dot]),
            ),
            15 => x.cdist(&(y + 0.123), 2.0),
            _ => x.layer_norm(&y.flatten(0, -1), Some(&y.flatten(0, -1)), 0.1).rms_norm(y, 0.1),
        }
    }

    fn structure(&mut self, x: &Tensor, y: &Tensor, shape: &[usize]) -> Tensor {
        let (rank, axis) = (shape.len(), self.signed(shape.len()));
        let size = x.shape().unwrap().size(axis).unwrap_or(1);
        let (channels, blocks) = (
            self.pick(&[Channels::First, Channels::Last]),
            self.pick(&[Blocks::BlockMajor, Blocks::ChannelMajor]),
        );
        let (image, line) = (
            x.reshape(x.shape().unwrap().with_rank_at_least(4)),
            x.reshape(x.shape().unwrap().with_rank_at_least(3)),
        );
        let filters = y.reshape(y.shape().unwrap().with_rank_at_least(4));
        match self.rng.below(24) {
            0 => x.matmul(y),
            1 => x.linear(y, None),
            2 => x.tensordot(
                y,
                &self.list(1, |c| c.signed(rank))[..],
                &self.list(1, |c| c.signed(2))[..],
            ),
            3 => Tensor::einsum(
                self.pick(&[
                    "...i,...i",
                    "...ii,...->...i",
                    "i...,...j->j...i",
                    "ij,jk",
                    "a.,é->",
                    ",",
                    "...,...->",
                ]),
                &[x, y],
            ),
            4 => Tensor::concat(&self.list(2, |c| c.pick(&[x, y])), axis),
            5 => Tensor::stack(&self.list(2, |c| c.pick(&[x, y])), axis),
            6 => x.split(&[self.size(size), self.size(size + 1)], axis).last().unwrap(),
            7 => x.pad(&self.list(rank, |c| (c.size(2), c.size(2))), 0.5),
            8 => x.tile(&self.list(2, |c| c.size(3))[..]),
            9 => x.roll(self.signed(5), axis),
            10 => x.tril(self.signed(2)) + x.triu(self.signed(2)),
            11 => x.take(&self.indices(&[2, 2], size), axis),
            12 => x.gather(&self.indices(shape, size), axis),
            13 => x.scatter_add(&self.indices(shape, size), y, axis),
            14 => x.cross_entropy(&self.indices(&shape[..rank.saturating_sub(1)], 2)),
            15 => x * self.indices(&[1], 2).one_hot(self.size(4), F64),
            16 => image.space_to_depth(self.positive(), channels, blocks),
            17 => image.depth_to_space(self.positive(), channels, blocks),
            18 => image.conv2d(&filters, self.window(), self.positive()),
            19 => {
                image.conv_transpose2d(&filters, self.window(), self.positive(), [self.size(2), 0])
            }
            20 => line.conv1d(&filters.index(0), self.window(), self.positive()),
            21 => image.max_pool2d([self.positive(), self.positive()], self.window()),
            22 => line.avg_pool1d([self.positive()], self.window()),
            _ => x.attention(y, y, None),
        }
    }
}

fn is_small(ty: &keepdim::Type) -> bool {
    ty.shape().iter().map(|&size| size.max(1)).product::<usize>() <= LARGEST
}

/// Whether a step is valid, small and finite. It counts one that is refused.
pub fn is_usable(step: &Tensor, refused: &AtomicUsize) -> bool {
    // A lazy step may fail only once it is computed.
    match step.ty().and_then(|ty| if is_small(&ty) { step.eval()?.ty() } else { Ok(ty) }) {
        Err(error) => {
            assert_eq!(
                error.caller().map(|caller| caller.location().file()),
                Some(file!()),
                "{error}"
            );
            refused.fetch_add(1, Relaxed);
            false
        }
        // A mean of nothing, or an overflow, has no derivative to compare.
        Ok(ty) => is_small(&ty) && step.isfinite().all(..).item::<bool>().unwrap(),
    }
}

/// One weighted sum of every step that was valid. The others are counted and dropped.
pub fn run(seed: u64, inputs: &[Tensor; 2], refused: &AtomicUsize) -> Tensor {
    run_with(seed, inputs, &mut |step| is_usable(step, refused))
}

/// The same for the steps that `is_kept`.
pub fn run_with(
    seed: u64,
    inputs: &[Tensor; 2],
    is_kept: &mut dyn FnMut(&Tensor) -> bool,
) -> Tensor {
    let (wildness, device) = ([3, 12, 60][seed as usize % 3], inputs[0].device());
    let mut choices = Choices { rng: Rng::new(seed), wildness, device };
    let (mut values, mut total) = (inputs.to_vec(), Tensor::new(0.0));
    for _ in 0..12 {
        let [x, y] = [(); 2].map(|()| &values[choices.rng.below(values.len())]);
        let shape = x.shape().unwrap();
        let result = match choices.rng.below(5) {
            0 | 1 => choices.view(x, &shape),
            2 => choices.elementwise(x, y),
            3 => choices.reduction(x, y, &shape),
            _ => choices.structure(x, y, &shape),
        };
        if is_kept(&result) {
            if let Ok(ty) = result.ty().as_ref()
                && ty.dtype() == F64
            {
                total += (result.tanh()
                    * choices.device.uniform(ty.shape(), -1.0..1.0, F64, &mut choices.rng))
                .sum(..);
            }
            values.push(result);
        }
    }
    total
}

static REFUSED: AtomicUsize = AtomicUsize::new(0);

/// Two small inputs, and the seed of a program for them.
pub fn draw(random: u32) -> ([Tensor; 2], u64) {
    let mut rng = Rng::new(random.into());
    let sizes = if rng.below(2) == 0 { [2, 2, 2, 2, 2, 2, 1] } else { [0, 1, 2, 2, 3, 3, 4] };
    let inputs = [(); 2].map(|()| {
        let shape: Vec<_> = (0..rng.below(5)).map(|_| sizes[rng.below(7)]).collect();
        Tensor::normal(&shape[..], F64, &mut rng)
    });
    (inputs, rng.next_u64())
}

fn property(random: u32) {
    let (inputs, seed) = draw(random);
    let f = |inputs: &[Tensor; 2]| run(seed, inputs, &AtomicUsize::new(0));
    run(seed, &inputs, &REFUSED).check().map(drop).unwrap();
    // A step may straddle a kink, but then a much shorter one does not.
    let checked =
        gradcheck(f, &inputs).or_else(|_| Gradcheck::new().with_step(1e-8).run(f, &inputs));
    assert_eq!(checked, Ok(()), "program {random}");
}

#[test]
fn random_programs_never_panic_and_have_the_right_gradients() {
    let count = std::env::var("KEEPDIM_PROGRAMS").map_or(1500, |count| count.parse().unwrap());
    let tests = QuickCheck::new().rng(Gen::from_size_and_seed(100, 5)).tests(count as u64);
    tests.max_tests(count as u64).quickcheck(property as fn(u32));
    assert!(
        (2 * count..8 * count).contains(&REFUSED.load(Relaxed)),
        "the programs are too one-sided"
    );
}
