//! Random strided arrays, and a runner that forces each level in turn.

use keepdim_kernels::shape::{Layout, Shape, step};
use keepdim_kernels::{Level, View};
use quickcheck::{Arbitrary, Gen, QuickCheck};
use std::sync::{Mutex, PoisonError};

/// 64-bit Arm always has NEON. It is tested under slow emulation, and so with fewer cases.
const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// Runs `test` once at each level that this processor has, or on 64-bit Arm with NEON alone.
///
/// The level belongs to the whole process, and tests run at once. So a test that compares the bits of two calls must
/// make both in here, or another test may change the level between them.
pub fn at_every_level(mut test: impl FnMut()) {
    static LEVEL: Mutex<()> = Mutex::new(());
    let _guard = LEVEL.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(!IS_ARM || Level::available().any(|level| level == Level::Neon));
    for level in Level::available().skip(IS_ARM.into()) {
        level.force().unwrap();
        assert_eq!(Level::current(), level);
        test();
    }
}

/// Holds `property`, which asserts, for `cases` seeds at each level. A failure prints its seed.
pub fn check(cases: u64, property: fn(Random)) {
    let cases = if IS_ARM { cases.div_ceil(2) } else { cases };
    let seeded = || QuickCheck::new().rng(Gen::from_size_and_seed(8, 7)).tests(cases);
    at_every_level(|| seeded().quickcheck(property));
}

/// A source of random choices that quickcheck can print and replay.
#[derive(Clone, Debug)]
pub struct Random(pub u64);

impl Arbitrary for Random {
    fn arbitrary(g: &mut Gen) -> Self {
        Self(u64::arbitrary(g))
    }
}

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A shape of this rank whose sizes lie around the vector widths and tile lengths.
    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let sizes = [1, 1, 2, 2, 3, 3, 3, 5, 8, 16, 17, 33, 67, 130, 1100];
        loop {
            let mut shape: Vec<_> = (0..rank).map(|_| self.pick(&sizes)).collect();
            if rank > 0 && self.below(20) == 0 {
                shape[self.below(rank)] = 0;
            }
            if shape.iter().map(|size| size.max(&1)).product::<usize>() < 40_000 {
                return shape;
            }
        }
    }

    /// A shape that broadcasts to `shape`.
    pub fn shrink_shape(&mut self, shape: &[usize]) -> Vec<usize> {
        let dropped = self.below(2) * self.below(shape.len() + 1);
        shape[dropped..].iter().map(|&size| if self.below(3) == 0 { 1 } else { size }).collect()
    }

    /// Small whole numbers, whose sums are exact and often tie, in a random layout.
    pub fn array<T: From<i8>>(&mut self, shape: &[usize]) -> Strided<T> {
        self.array_of(shape, |random| T::from(random.below(17) as i8 - 8))
    }

    /// Half are dense. The rest are permuted, stepped, reversed or stretched.
    pub fn array_of<T>(
        &mut self,
        shape: &[usize],
        mut value: impl FnMut(&mut Self) -> T,
    ) -> Strided<T> {
        let is_plain = self.below(2) == 0;
        let mut order: Vec<_> = (0..shape.len()).collect();
        let mut steps = vec![1_isize; shape.len()];
        for axis in (0..shape.len()).filter(|_| !is_plain) {
            order.swap(axis, self.below(axis + 1));
            steps[axis] = self.pick(&[1, 1, 1, 1, -1, 2, -2, 0]);
        }
        let mut stored = vec![0; shape.len()];
        for axis in 0..shape.len() {
            stored[order[axis]] =
                if steps[axis] == 0 { 1 } else { shape[axis] * steps[axis].unsigned_abs() };
        }
        let stored = Shape::new(&stored[..]).unwrap();
        let mut layout = Layout::contiguous(stored).permute(&order[..]).unwrap();
        for (axis, &by) in steps.iter().enumerate().filter(|&(_, &by)| by != 0) {
            layout = layout.slice(step(.., by), axis).unwrap();
        }
        let layout = layout.broadcast_to(&Shape::new(shape).unwrap()).unwrap();
        Strided { data: (0..stored.count()).map(|_| value(self)).collect(), layout }
    }
}

pub struct Strided<T> {
    pub data: Vec<T>,
    pub layout: Layout,
}

impl<T: Copy> Strided<T> {
    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, self.layout).unwrap()
    }

    /// The element at `index`, which may have more axes, or larger ones, than this broadcasts from.
    pub fn at(&self, index: &[usize]) -> T {
        let steps = self.layout.strides().iter().rev().zip(index.iter().rev());
        let offset: isize = steps.map(|(stride, &k)| stride * k as isize).sum();
        self.data[(self.layout.offset() as isize + offset) as usize]
    }
}

/// `f` of each index of `shape`, in row-major order.
pub fn tabulate<T>(shape: &[usize], mut f: impl FnMut(&[usize]) -> T) -> Vec<T> {
    let mut index = vec![0; shape.len()];
    let each = |mut flat: usize| {
        for (k, size) in index.iter_mut().zip(shape).rev() {
            (*k, flat) = (flat % size, flat / size);
        }
        f(&index)
    };
    (0..shape.iter().product()).map(each).collect()
}

/// The row-major position of `index`, with axes of size 1 broadcast.
pub fn flat(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |flat, (size, k)| flat * size + k % size)
}

/// Runs `kernel` on an output full of junk, and compares it exactly. NaN equals NaN.
#[track_caller]
pub fn assert_writes<T: Copy + From<i8> + PartialOrd + std::fmt::Debug>(
    expected: &[T],
    kernel: impl FnOnce(&mut [T]) -> keepdim_kernels::Result,
) {
    let mut out = vec![T::from(99); expected.len()];
    kernel(&mut out).unwrap();
    for (k, (found, expected)) in out.iter().zip(expected).enumerate() {
        let is_nan = |x: &T| x.partial_cmp(x).is_none();
        assert!(
            found == expected || is_nan(found) && is_nan(expected),
            "[{k}]: {found:?} != {expected:?}"
        );
    }
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (k, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (f64::from(found) - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(is_close || found.is_nan() && expected.is_nan(), "[{k}]: {found} != {expected}");
    }
}
