//! Comparisons, logic, and choosing by a condition.

use super::prelude::*;
use crate::array::{Given, align};
use crate::typed::{movable, ordered};

macro_rules! comparisons {
    ($($name:ident),*) => {$(
        impl Primitive for p::$name {
            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                ordered!(B, call.input(0)?.dtype(), T => call.run(|call| kernels::compare(op::$name, call.view::<T>(0), call.view(1), call.output::<u8>())))
            }
        }
    )*};
}
comparisons!(Equal, NotEqual, Less, LessEqual);

impl Primitive for p::Select {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        movable!(B, call.ty.dtype, T => call.run(|call| kernels::select(call.view::<u8>(0), call.view::<T>(1), call.view(2), call.output())))
    }
}

impl Rule for p::Select {
    fn saves(_: usize) -> Saves {
        Saves::input(0)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        if at.wrt() == 1 { at.input(0).select(g, 0) } else { at.input(0).select(0, g) }
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident: $name:ident [$left:literal, $right:literal];)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self, other: impl Operand<B>) -> Self {
            self.clone().pairwise(Caller::of(stringify!($method)), other.into(), Takes::Any, &|a, b, ty| {
                let pair = [&*a, b];
                Self::apply_constant(p::$name, &[pair[$left], pair[$right]], &Type::new(DType::Bool, ty.shape))
            })
        }
    )*};
}

impl<B: Backend> Array<B> {
    methods! {
        /// `self == other`, as `bool` elements.
        eq: Equal [0, 1];
        /// `self != other`, as `bool` elements.
        ne: NotEqual [0, 1];
        /// `self < other`, as `bool` elements.
        lt: Less [0, 1];
        /// `self <= other`, as `bool` elements.
        le: LessEqual [0, 1];
        /// `self > other`, as `bool` elements.
        gt: Less [1, 0];
        /// `self >= other`, as `bool` elements.
        ge: LessEqual [1, 0];
    }

    /// Whether both are true.
    #[track_caller]
    pub fn logical_and(&self, other: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("logical_and"), &p::Minimum, other.into(), Takes::Bools)
    }

    /// Whether either is true.
    #[track_caller]
    pub fn logical_or(&self, other: impl Operand<B>) -> Self {
        self.clone().binary(Caller::of("logical_or"), &p::Maximum, other.into(), Takes::Bools)
    }

    /// Whether just one is true.
    #[track_caller]
    pub fn logical_xor(&self, other: impl Operand<B>) -> Self {
        self.clone()
            .pairwise(Caller::of("logical_xor"), other.into(), Takes::Bools, &|a, b, _| a.ne(&*b))
    }

    /// Whether each is false.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        self.op("logical_not", |ty| Ok(Takes::Bools.check(ty.dtype).map(|()| self.eq(false))?))
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        self.op("isnan", |_| Ok(self.ne(self)))
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        self.op("isfinite", |ty| {
            Ok(if ty.dtype.is_float() {
                self.detach().abs().lt(f64::INFINITY)
            } else {
                self.eq(self)
            })
        })
    }

    /// Whether each pair is equal, or finite with `|self - other| <= absolute + relative * |other|`.
    #[track_caller]
    pub fn isclose(&self, other: &Self, relative: f64, absolute: f64) -> Self {
        self.operation(Caller::of("isclose"), &[other], |ty| {
            align(ty, [other], Takes::Floats)?;
            let (a, b) = (self.detach(), other.detach());
            let is_near = (&a - &b).abs().le(b.abs() * relative + absolute);
            Ok(is_near.logical_and(b.isfinite()).logical_or(a.eq(b)))
        })
    }

    /// Whether every pair [`isclose`](Self::isclose), as one `bool`.
    #[track_caller]
    pub fn allclose(&self, other: &Self, relative: f64, absolute: f64) -> Self {
        self.operation(Caller::of("allclose"), &[other], |_| {
            Ok(self.isclose(other, relative, absolute).all(..))
        })
    }

    /// NumPy's `where`: `if_true` where this `bool` array is true, and `if_false` elsewhere. All
    /// three broadcast. At least one of the two must be an array, which sets the dtype.
    ///
    /// Both sides are computed, and an infinite slope on the side not taken still makes the gradient
    /// NaN. Guard that side's operand too, or use [`map`](Self::map), which takes one branch.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([-1, 2]);
    /// assert_eq!(x.gt(0).select(&x, 9).to_vec::<i32>()?, [9, 2]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn select(&self, if_true: impl Operand<B>, if_false: impl Operand<B>) -> Self {
        self.choose(Caller::of("select"), if_true.into(), if_false.into())
    }

    fn choose(&self, caller: Caller, a: Given<B>, b: Given<B>) -> Self {
        let first = a.array().or(b.array()).cloned();
        let second = b.array().unwrap_or(self).clone();
        self.operation(caller, &[first.as_ref().unwrap_or(self), &second], |ty| {
            Takes::Bools.check(ty.dtype)?;
            let first = first
                .as_ref()
                .ok_or(ErrorKind::argument("two scalars have no dtype: make one an array"))?;
            let joint = align(&first.ty()?, b.array(), Takes::Any)?;
            let (joint, device) =
                (joint.with_shape(&ty.shape.broadcast(&joint.shape)?), self.device());
            let (a, b) = (a.stretched(&device, &joint), b.stretched(&device, &joint));
            Ok(Self::apply(p::Select, &[&self.stretch(&joint.shape), &a, &b], &joint))
        })
    }

    /// `low` where an element is at or below it. The element's gradient there is 0.
    #[track_caller]
    pub fn clamp_min(&self, low: impl Operand<B>) -> Self {
        self.clone().pairwise(Caller::of("clamp_min"), low.into(), Takes::Numbers, &|x, low, _| {
            x.le(&*low).select(&*low, &*x)
        })
    }

    /// `high` where an element is at or above it. The element's gradient there is 0.
    #[track_caller]
    pub fn clamp_max(&self, high: impl Operand<B>) -> Self {
        self.clone().pairwise(
            Caller::of("clamp_max"),
            high.into(),
            Takes::Numbers,
            &|x, high, _| x.ge(&*high).select(&*high, &*x),
        )
    }

    /// [`clamp_min`](Self::clamp_min), then [`clamp_max`](Self::clamp_max).
    #[track_caller]
    pub fn clamp(&self, low: impl Operand<B>, high: impl Operand<B>) -> Self {
        let (low, high): (Given<B>, Given<B>) = (low.into(), high.into());
        let bounds = [&low, &high].map(|bound| bound.array().unwrap_or(self).clone());
        self.operation(Caller::of("clamp"), &bounds.each_ref(), |_| {
            Ok(self.clamp_min(low).clamp_max(high))
        })
    }
}
