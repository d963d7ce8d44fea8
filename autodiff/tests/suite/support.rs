//! Arenas to run in, and a model to run there.

use keepdim::DType::F64;
use keepdim::Dyn;
use keepdim_autodiff::arena::{AllDTypes, Arena, Tables, Training};
use keepdim_autodiff::nn::{Init, Linear};
use keepdim_autodiff::optim::Optimizer;
use keepdim_autodiff::{
    Array, Backend, Device, Differentiable, Error, ErrorKind, Node, Parameters, Resource, Result,
    state, value_and_grad,
};

pub type Trainer<'a> = &'a Arena<'a, Training, AllDTypes>;

/// The sizes of the arena of [`roomy`].
pub const BYTES: usize = 1 << 16;
pub const SLOTS: usize = 400;
pub const TAPE: usize = 600;

pub fn host() -> Device<Dyn> {
    Device::default()
}

/// Runs `f` in an arena over `len` bytes of junk that start `offset` past a multiple of 8.
pub fn arena_at<const SLOTS: usize, const TAPE: usize, T>(
    offset: usize,
    len: usize,
    f: impl for<'a> FnOnce(Trainer<'a>) -> T,
) -> T {
    // As floats, these bytes are NaN.
    let mut buffer = vec![0xff; len + 8];
    let start = offset.wrapping_sub(buffer.as_ptr().addr()) % 8;
    let mut tables = Box::new(Tables::<_, SLOTS, TAPE>::new());
    let arena = Arena::new(&mut buffer[start..start + len], &mut tables);
    let empty = arena.usage();
    let result = f(&arena);
    assert_eq!(arena.usage(), empty, "something was not freed");
    result
}

/// Runs `f` in an arena of `len` aligned bytes, and checks that it ends empty.
pub fn arena_of<T>(len: usize, f: impl for<'a> FnOnce(Trainer<'a>) -> T) -> T {
    arena_at::<SLOTS, TAPE, T>(0, len, f)
}

pub fn roomy<T>(f: impl for<'a> FnOnce(Trainer<'a>) -> T) -> T {
    arena_of(BYTES, f)
}

/// Makes a test on each back end of each function that takes a device.
macro_rules! on_both_back_ends {
    ($($test:ident),* $(,)?) => {
        mod tensor {$(
            #[test]
            fn $test() {
                super::$test(&crate::support::host());
            }
        )*}

        mod arena {$(
            #[test]
            fn $test() {
                crate::support::roomy(|arena| super::$test(&arena.device()));
            }
        )*}
    };
}
pub(crate) use on_both_back_ends;

/// Arrays that leave just `free` slots, and take nothing else. The sizes of the tables are
/// constants, so this is how a test varies them.
pub fn leave_slots<'a>(arena: Trainer<'a>, free: usize) -> Vec<Array<Trainer<'a>>> {
    (arena.usage().slots + free..SLOTS).map(|_| arena.borrow(&[0.0], [1]).unwrap()).collect()
}

/// The bytes that arrays take, without the allowance for alignment.
pub fn bytes_in_use(arena: Trainer<'_>) -> usize {
    arena.usage().bytes - 7
}

#[track_caller]
pub fn exhausted(error: Error) -> Resource {
    match *error.kind() {
        ErrorKind::Exhausted { resource, needed, available } if needed > available => resource,
        _ => panic!("not for want of room: {error}"),
    }
}

#[track_caller]
pub fn values<B: Backend>(x: &Array<B>) -> Vec<f64> {
    (0..x.shape().unwrap().count()).map(|k| x.nth(k).unwrap().to_f64()).collect()
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], what: &str) {
    let agrees = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-10 * b.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(agrees),
        "{what}: {found:?} != {expected:?}"
    );
}

/// The state of `parts`, which is equal only if every array is, bit for bit.
#[track_caller]
pub fn saved<B: Backend>(parts: &[&Node<'_, B>]) -> Vec<u8> {
    let mut bytes = vec![0xaa; state::bytes(parts).unwrap()];
    assert_eq!(state::save(parts, &mut bytes), Ok(bytes.len()));
    bytes
}

/// Two layers, of which the second has the largest array, and a frozen scale.
#[derive(Clone, Parameters)]
pub struct Model<B: Backend> {
    pub hidden: Linear<B>,
    pub output: Linear<B>,
    #[parameters(frozen)]
    pub scale: Array<B>,
}

impl<B: Backend> Model<B> {
    pub fn new(device: &Device<B>, seed: u64) -> Self {
        Self::from_init(Init::on(device.clone(), seed))
    }

    pub fn blank(device: &Device<B>) -> Self {
        Self::from_init(Init::blank(device.clone()))
    }

    fn from_init(init: Init<B>) -> Self {
        let init = &mut init.with_dtype(F64);
        let (hidden, output) = (Linear::new(2, 4, init), Linear::new(4, 3, init));
        Self { hidden, output, scale: init.uniform([3], 2.0) }
    }

    /// The loss on a fixed batch.
    pub fn loss(&self) -> Array<B> {
        let device = self.scale.device();
        let x = device.from_fn([5, 2], |k| (k % 7) as f64 / 4.0 - 0.5);
        let logits = self.output.forward(&self.hidden.forward(&x).tanh()) * &self.scale;
        logits.cross_entropy(&device.array([0_i64, 2, 1, 1, 0]))
    }
}

impl<B: Differentiable> Model<B> {
    /// Takes `steps`, and gives the loss before each.
    pub fn train(
        &mut self,
        optimizer: &mut impl Optimizer<Self>,
        steps: usize,
    ) -> Result<Vec<f64>> {
        let step = |_| {
            let (loss, gradients) = value_and_grad(Self::loss, self);
            optimizer.step(self, &gradients)?;
            loss.item()
        };
        (0..steps).map(step).collect()
    }
}
