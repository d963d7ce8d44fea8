//! Constructors.

use crate::dtype::Takes;
use crate::typed::with_element;
use crate::{
    Array, Backend, Caller, Constant, DType, Element, Error, ErrorKind, Result, Rng, Scalar, Type,
};
use core::{borrow::Borrow, fmt, ops::Range};
use keepdim_kernels::random;
use keepdim_shape::{AxisSet, Integer, Integers, IntoIntegers, Shape};

/// Where arrays of back end `B` live, and so what makes new ones.
///
/// Code that is generic over the back end gets one from [`Array::device`]. Where there is a default
/// device, as the CPU is for `Tensor`, the same constructors stand on [`Array`] itself.
pub struct Device<B: Backend>(pub(crate) B::Device);

impl<B: Backend> Clone for Device<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend<Device: Default>> Default for Device<B> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<B: Backend> fmt::Debug for Device<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").finish_non_exhaustive()
    }
}

/// An element, or Rust arrays of elements nested to any depth. It cannot be implemented outside this crate.
pub trait Nested: Constant + Nesting {}

impl<T: Constant + Nesting> Nested for T {}

/// The items of [`Nested`]. It cannot be named outside this crate.
pub trait Nesting {
    /// The dtype of the elements.
    const INNERMOST: DType;

    /// The length at each depth.
    fn lengths() -> impl Iterator<Item = usize>;
}

impl<T: Element> Nesting for T {
    const INNERMOST: DType = T::DTYPE;

    fn lengths() -> impl Iterator<Item = usize> {
        core::iter::empty()
    }
}

impl<T: Nesting, const N: usize> Nesting for [T; N] {
    const INNERMOST: DType = T::INNERMOST;

    fn lengths() -> impl Iterator<Item = usize> {
        core::iter::once(N).chain(T::lengths())
    }
}

impl<B: Backend> Device<B> {
    /// Wraps a back end's device.
    pub fn new(device: B::Device) -> Self {
        Self(device)
    }

    /// The back end's device.
    pub fn handle(&self) -> &B::Device {
        &self.0
    }

    pub(crate) fn fail(&self, error: Error) -> Array<B> {
        Array::from_value(B::fail(&self.0, error))
    }

    /// The array, or one that carries the error.
    pub(crate) fn settle(&self, result: Result<Array<B>>) -> Array<B> {
        result.unwrap_or_else(|error| self.fail(error))
    }

    /// The result of the public operation `caller`, which is blamed if it failed.
    pub(crate) fn finish(&self, caller: Caller, result: Result<Array<B>>) -> Array<B> {
        self.settle(result).blamed_on(caller)
    }

    pub(crate) fn upload(&self, ty: &Type, fill: &mut dyn FnMut(&mut [u8])) -> Result<Array<B>> {
        Ok(Array::from_value(B::upload(&self.0, ty, fill)?))
    }

    /// The array whose element `k`, in row-major order, is `element(k)`.
    pub(crate) fn generate<T: Element>(
        &self,
        shape: &Shape,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Array<B>> {
        self.upload(&Type::new(T::DTYPE, *shape), &mut |bytes| {
            bytes
                .chunks_exact_mut(T::BYTES)
                .enumerate()
                .for_each(|(k, bytes)| element(k).write(bytes));
        })
    }

    /// As [`generate`](Self::generate), for a dtype that is known only at run time.
    pub(crate) fn generate_scalars(
        &self,
        ty: &Type,
        element: &dyn Fn(usize) -> Scalar,
    ) -> Result<Array<B>> {
        let mut outcome = Ok(());
        let array = self.upload(ty, &mut |bytes| {
            let mut elements = bytes.chunks_exact_mut(ty.dtype.bytes()).enumerate();
            outcome = elements.try_for_each(|(k, bytes)| Self::encode(element(k), ty.dtype, bytes));
        })?;
        Ok(outcome.map(|()| array)?)
    }

    fn encode(value: Scalar, dtype: DType, bytes: &mut [u8]) -> Result<(), ErrorKind> {
        // The constant keeps double-precision arithmetic out of firmware that has only `f32`.
        with_element!(dtype, T => if const { <T as Element>::DTYPE.is_among(B::DTYPES) } {
            T::from_scalar(value).map(|value| value.write(bytes)).ok_or(ErrorKind::Scalar { value, dtype })
        } else {
            Err(crate::typed::unsupported(dtype))
        })
    }

    /// An array of type `ty`, which has one element, from the first of `bytes`.
    fn single(&self, ty: &Type, bytes: &[u8; 8]) -> Result<Array<B>> {
        self.upload(ty, &mut |out| out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = *byte))
    }

    /// An `i64` with rank 0.
    pub(crate) fn counter(&self, count: i64) -> Result<Array<B>> {
        self.single(&Type::new(DType::I64, Shape::SCALAR), &count.to_ne_bytes())
    }

    /// One stored element, stretched to `ty`.
    pub(crate) fn constant(&self, ty: &Type, value: Scalar) -> Array<B> {
        let mut bytes = [0; 8];
        let single = match Self::encode(value, ty.dtype, &mut bytes) {
            Ok(()) => self.single(&Type::new(ty.dtype, ty.shape.reduced(AxisSet::ALL)), &bytes),
            Err(kind) => Err(kind.into()),
        };
        self.settle(single).stretch(&ty.shape)
    }

    #[track_caller]
    pub(crate) fn make(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<Array<B>>,
    ) -> Array<B> {
        self.finish(Caller::of(name), body())
    }

    /// See [`Array::new`].
    #[track_caller]
    pub fn array<N: Nested>(&self, values: N) -> Array<B> {
        self.make("new", || {
            let ty = Type::new(N::INNERMOST, Shape::new(N::lengths().collect::<Integers>())?);
            self.upload(&ty, &mut |bytes| values.write(bytes))
        })
    }

    /// See [`Array::from_slice`].
    #[track_caller]
    pub fn from_slice<T: Element>(
        &self,
        values: &[T],
        shape: impl IntoIntegers,
    ) -> Result<Array<B>> {
        self.make("from_slice", || {
            let shape = Shape::new([values.len()])?.reshape(shape)?;
            self.generate(&shape, |k| values[k])
        })
        .check()
    }

    /// See [`Array::from_fn`].
    #[track_caller]
    pub fn from_fn<T: Element>(
        &self,
        shape: impl IntoIntegers,
        element: impl FnMut(usize) -> T,
    ) -> Array<B> {
        self.make("from_fn", || self.generate(Shape::new(shape).as_ref()?, element))
    }

    #[track_caller]
    fn filled(&self, name: &'static str, shape: Integers, value: Scalar, dtype: DType) -> Array<B> {
        self.make(
            name,
            || Ok(self.constant(&Type::new(dtype, *Shape::new(shape).as_ref()?), value)),
        )
    }

    /// See [`Array::full`].
    #[track_caller]
    pub fn full(
        &self,
        shape: impl IntoIntegers,
        value: impl Into<Scalar>,
        dtype: DType,
    ) -> Array<B> {
        self.filled("full", shape.into_integers(), value.into(), dtype)
    }

    /// See [`Array::zeros`].
    #[track_caller]
    pub fn zeros(&self, shape: impl IntoIntegers, dtype: DType) -> Array<B> {
        self.filled("zeros", shape.into_integers(), 0.into(), dtype)
    }

    /// See [`Array::ones`].
    #[track_caller]
    pub fn ones(&self, shape: impl IntoIntegers, dtype: DType) -> Array<B> {
        self.filled("ones", shape.into_integers(), 1.into(), dtype)
    }

    /// See [`Array::eye`].
    #[track_caller]
    pub fn eye(&self, size: usize, dtype: DType) -> Array<B> {
        self.make("eye", || {
            let ty = Type::new(dtype, Shape::new([size, size])?);
            self.generate_scalars(&ty, &|k| (k % (size + 1) == 0).into())
        })
    }

    /// See [`Array::arange`].
    #[track_caller]
    pub fn arange<S: Into<Scalar>>(&self, range: Range<S>, step: S, dtype: DType) -> Array<B> {
        const ENDLESS: ErrorKind =
            ErrorKind::argument("the range must be finite, and its step not 0");
        let line = |count: usize| Shape::new([count]).map(|shape| Type::new(dtype, shape));
        self.make("arange", || match [range.start, range.end, step].map(Into::into) {
            [Scalar::Integer(start), Scalar::Integer(end), Scalar::Integer(step)] if step != 0 => {
                let distance = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
                let count = distance.div_ceil(step.unsigned_abs()).saturate().unsigned_abs();
                self.generate_scalars(&line(count)?, &|k| {
                    start.wrapping_add(step.wrapping_mul(k as i64)).into()
                })
            }
            scalars => {
                let [start, end, step] = scalars.map(Scalar::to_f64);
                let scale = headroom(start, end);
                let count = Some(libm::ceil((end / scale - start / scale) / step * scale))
                    .filter(|n| n.is_finite() && step.is_finite());
                self.generate_scalars(&line(count.ok_or(ENDLESS)? as usize)?, &|k| {
                    ((start / scale + k as f64 * (step / scale)) * scale).into()
                })
            }
        })
    }

    /// See [`Array::linspace`].
    #[track_caller]
    pub fn linspace(&self, first: f64, last: f64, count: usize, dtype: DType) -> Array<B> {
        let scale = headroom(first, last);
        let step = (last / scale - first / scale) / (count.max(2) - 1) as f64;
        let point = |k| match k {
            0 => first,
            _ if k + 1 == count => last,
            _ => (first / scale + k as f64 * step) * scale,
        };
        self.make("linspace", || {
            self.generate_scalars(&Type::new(dtype, Shape::new([count])?), &|k| point(k).into())
        })
    }

    /// See [`Array::uniform`].
    #[track_caller]
    pub fn uniform(
        &self,
        shape: impl IntoIntegers,
        range: Range<f64>,
        dtype: DType,
        rng: &mut Rng,
    ) -> Array<B> {
        self.draw_uniform(shape.into_integers(), range, dtype, rng)
    }

    #[track_caller]
    fn draw_uniform(
        &self,
        shape: Integers,
        range: Range<f64>,
        dtype: DType,
        rng: &mut Rng,
    ) -> Array<B> {
        self.make("uniform", || {
            let shape = Shape::new(shape);
            let shape = shape.as_ref()?;
            Takes::Floats.check(dtype)?;
            B::note_draw(rng, None)?;
            crate::typed::floats!(B, dtype, T => {
                let (low, high) = (range.start as T, range.end as T);
                if !(low < high && (high - low).is_finite()) {
                    return Err(ErrorKind::argument("the range must be finite and not empty").into());
                }
                // Rounding could otherwise reach the end of the range.
                let last = high.next_down();
                let spread = move |unit: T| {
                    let value = low + (high - low) * unit;
                    if value < last { value } else { last }
                };
                if const { B::DEFERS && size_of::<T>() == 4 } {
                    let (low, high) = (range.start as f32, range.end as f32);
                    let there = self.draw_there(shape, rng, Some([low, high - low, high.next_down()]));
                    return there.unwrap_or_else(|| self.draw_many(shape, rng, random::uniform, move |unit| spread(unit as T)));
                }
                self.generate(shape, move |_| spread(rng.unit()))
            })
        })
    }

    /// See [`Array::normal`].
    #[track_caller]
    pub fn normal(&self, shape: impl IntoIntegers, dtype: DType, rng: &mut Rng) -> Array<B> {
        self.make("normal", || {
            let shape = Shape::new(shape)?;
            Takes::Floats.check(dtype)?;
            B::note_draw(rng, None)?;
            if const { B::DEFERS && DType::F32.is_among(B::DTYPES) } && dtype == DType::F32 {
                let there = self.draw_there(&shape, rng, None);
                return there
                    .unwrap_or_else(|| self.draw_many(&shape, rng, random::normal, |draw| draw));
            }
            crate::typed::floats!(B, dtype, T => self.generate(&shape, |_| rng.gaussian::<T>()))
        })
    }
}

/// What to divide the ends of a range by, so that its width does not overflow.
fn headroom(start: f64, end: f64) -> f64 {
    if (end - start).is_finite() { 1.0 } else { 2.0 }
}

impl<B: Backend> Array<B> {
    /// The device that holds it, which makes more arrays like it.
    pub fn device(&self) -> Device<B> {
        Device(B::device(&self.value))
    }

    /// An array of the same dtype and shape, with `value` everywhere.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Self {
        self.op("full_like", |ty| Ok(self.device().constant(ty, value.into())))
    }

    /// This `i64` counter plus 1, even on a back end that has no integer kernels.
    #[track_caller]
    pub(crate) fn incremented(&self) -> Result<Self> {
        if const { DType::I64.is_among(B::DTYPES) } {
            return (self + 1).check();
        }
        self.device().counter(self.item::<i64>()?.wrapping_add(1))
    }

    /// Zeros of the same dtype and shape.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        self.op("zeros_like", |ty| Ok(self.device().constant(ty, 0.into())))
    }
}

/// Constructors, for a back end with a default device. See [`Device`] for the others.
impl<B: Backend<Device: Default>> Array<B> {
    /// An array from one element or from nested Rust arrays. Literals are `f64` or `i32` unless one
    /// has a suffix.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    /// assert_eq!(x.ty()?.to_string(), "f32[2, 3]");
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn new(values: impl Nested) -> Self {
        Device::default().array(values)
    }

    /// A copy of `values`, in row-major order. One size may be −1.
    #[track_caller]
    pub fn from_slice<T: Element>(values: &[T], shape: impl IntoIntegers) -> Result<Self> {
        Device::default().from_slice(values, shape)
    }

    /// As [`from_slice`](Self::from_slice). The elements are copied to aligned memory.
    #[cfg(feature = "alloc")]
    #[track_caller]
    pub fn from_vec<T: Element>(
        values: alloc::vec::Vec<T>,
        shape: impl IntoIntegers,
    ) -> Result<Self> {
        Self::from_slice(&values, shape)
    }

    /// The array whose element `k`, in row-major order, is `element(k)`.
    #[track_caller]
    pub fn from_fn<T: Element>(shape: impl IntoIntegers, element: impl FnMut(usize) -> T) -> Self {
        Device::default().from_fn(shape, element)
    }

    /// `value` everywhere. Only one element is stored.
    #[track_caller]
    pub fn full(shape: impl IntoIntegers, value: impl Into<Scalar>, dtype: DType) -> Self {
        Device::default().full(shape, value, dtype)
    }

    /// 0 everywhere.
    #[track_caller]
    pub fn zeros(shape: impl IntoIntegers, dtype: DType) -> Self {
        Device::default().zeros(shape, dtype)
    }

    /// 1 everywhere.
    #[track_caller]
    pub fn ones(shape: impl IntoIntegers, dtype: DType) -> Self {
        Device::default().ones(shape, dtype)
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(size: usize, dtype: DType) -> Self {
        Device::default().eye(size, dtype)
    }

    /// From the start of `range`, by `step`, short of its end: `arange(0..10, 2, I64)`.
    #[track_caller]
    pub fn arange<S: Into<Scalar>>(range: Range<S>, step: S, dtype: DType) -> Self {
        Device::default().arange(range, step, dtype)
    }

    /// `count` evenly spaced values, with both ends included.
    #[track_caller]
    pub fn linspace(first: f64, last: f64, count: usize, dtype: DType) -> Self {
        Device::default().linspace(first, last, count, dtype)
    }

    /// Floats drawn uniformly from `range`.
    #[track_caller]
    pub fn uniform(
        shape: impl IntoIntegers,
        range: Range<f64>,
        dtype: DType,
        rng: &mut Rng,
    ) -> Self {
        Device::default().uniform(shape, range, dtype, rng)
    }

    /// Floats drawn from the normal distribution with mean 0 and variance 1.
    #[track_caller]
    pub fn normal(shape: impl IntoIntegers, dtype: DType, rng: &mut Rng) -> Self {
        Device::default().normal(shape, dtype, rng)
    }

    /// Joins arrays along an axis that they have. All their other sizes must agree.
    #[track_caller]
    pub fn concat(arrays: &[impl Borrow<Self>], axis: impl Integer) -> Self {
        Device::default().concat(arrays, axis)
    }

    /// Joins arrays of one shape along a new axis.
    #[track_caller]
    pub fn stack(arrays: &[impl Borrow<Self>], axis: impl Integer) -> Self {
        Device::default().stack(arrays, axis)
    }

    /// NumPy's `einsum`, of up to 16 operands, contracted two at a time in a cheap order.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([[1, 2], [3, 4]]);
    /// assert_eq!(Tensor::einsum("ij,ji", &[&x, &x]).item::<i32>()?, 29);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(spec: &str, arrays: &[impl Borrow<Self>]) -> Self {
        Device::default().einsum(spec, arrays)
    }
}
