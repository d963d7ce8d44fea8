//! The `Map` primitive: a scalar function, or one of its partial derivatives, over arrays.

use crate::array::align;
use crate::backend::{Call, MAX_INPUTS, Primitive, Rule, Saves, primitives as p};
use crate::dtype::Takes;
use crate::typed::floats;
use crate::{Array, Backend, Caller, Constant, DType, Dual, ErrorKind, Real, Result, Saved, Type};
use core::any::{Any, TypeId, type_name};
use core::{array, fmt};
use keepdim_kernels::{MAX_OPERANDS, View, map_tiles};
use keepdim_shape::Shape;

/// The highest order of derivative. Each order compiles the function once more.
const MAX_ORDER: usize = 3;

/// A function of `N` numbers that can be mapped over arrays and differentiated, up to third order.
///
/// It is a trait because a closure cannot take both floats and dual numbers. `scalar_fn!` writes one.
pub trait ScalarFn<const N: usize>: Sized + 'static {
    /// What it needs that is known only at run time.
    type Constants: Constant;

    /// The values of those constants.
    fn constants(&self) -> Self::Constants;

    /// The function.
    fn call<T: Real>(constants: Self::Constants, arguments: [T; N]) -> T;

    /// Fills `out` from a slice of each argument, with the partial derivative in the arguments at
    /// the positions `wrt`, or with the function itself if there are none. Exported code calls this.
    ///
    /// # Panics
    /// If an argument is shorter than `out`, or there are more than three positions.
    #[inline]
    fn partial<T: Real>(&self, wrt: &[u8], arguments: [&[T]; N], out: &mut [T]) {
        assert!(wrt.len() <= MAX_ORDER, "a scalar function has derivatives only up to third order");
        differentiate::<Self, T, N>(wrt, self.constants(), arguments, out);
    }

    /// Broadcasts `arrays`, 1 to 8 of one float dtype, and evaluates the function in one pass.
    ///
    /// It is one entry on the tape. The backward pass runs it on dual numbers, once for each array
    /// that needs a gradient, so a branch that is not taken adds nothing, not even NaN.
    #[track_caller]
    fn apply<B: Backend>(&self, arrays: [&Array<B>; N]) -> Array<B> {
        const { assert!(N >= 1 && N <= MAX_OPERANDS, "a scalar function takes 1 to 8 arguments") };
        let kernel = ScalarKernel {
            f32: const {
                if DType::F32.is_among(B::DTYPES) { Some(run::<Self, f32, N> as _) } else { None }
            },
            f64: const {
                if DType::F64.is_among(B::DTYPES) { Some(run::<Self, f64, N> as _) } else { None }
            },
            identity: const {
                if B::DEFERS {
                    Some(
                        (|| (TypeId::of::<Self>(), type_name::<Self>(), B::describe::<Self, N>()))
                            as _,
                    )
                } else {
                    None
                }
            },
            arity: N as u8,
            order: 0,
            wrt: [0; MAX_ORDER],
        };
        kernel.map(Caller::of("map"), &arrays, Self::Constants::BYTES, &mut |bytes| {
            self.constants().write(bytes)
        })
    }
}

impl<B: Backend> Array<B> {
    /// A scalar function of each element. For several arguments, see [`ScalarFn::apply`].
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let root = scalar_fn!(|v| if v > 0.0 { v.sqrt() } else { v * v });
    /// let dx = grad(|x| x.map(root).sum(..), &Tensor::new([-3.0, 0.0, 4.0]));
    /// assert_eq!(dx.to_vec::<f64>()?, [-6.0, 0.0, 0.25]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn map(&self, f: impl ScalarFn<1>) -> Self {
        f.apply([self])
    }
}

/// Fills a slice of results from the variables of differentiation, the constants and a slice of
/// each argument.
type Loop<T> = fn(&[u8], &[u8], &[&[T]], &mut [T]);

/// The function's type, the name of that, and what the back end keeps of it.
type Identity = (TypeId, &'static str, Option<&'static dyn Any>);

/// A [`ScalarFn`] with its type erased, or a partial derivative of one. It is called once for a
/// slice, never for an element.
#[derive(Clone, Copy)]
pub struct ScalarKernel {
    f32: Option<Loop<f32>>,
    f64: Option<Loop<f64>>,
    identity: Option<fn() -> Identity>,
    arity: u8,
    order: u8,
    wrt: [u8; MAX_ORDER],
}

impl ScalarKernel {
    /// The number of arguments.
    pub fn arity(&self) -> usize {
        self.arity.into()
    }

    /// The positions of the arguments in which it is differentiated, in order.
    pub fn wrt(&self) -> &[u8] {
        &self.wrt[..self.order.into()]
    }

    /// The type of the function and that type's name, on a back end that [defers](Backend::DEFERS).
    pub fn function(&self) -> Option<(TypeId, &'static str)> {
        self.identity.map(|identity| identity()).map(|(id, name, _)| (id, name))
    }

    /// What [`Backend::describe`] gave for the function.
    #[doc(hidden)]
    pub fn description(&self) -> Option<&'static dyn Any> {
        self.identity?().2
    }

    /// Fills `out` from a slice of each argument, and the bytes of the constants if there are any.
    pub fn run_f32(
        &self,
        arguments: &[&[f32]],
        constants: &[u8],
        out: &mut [f32],
    ) -> Result<(), ErrorKind> {
        self.run(self.f32, arguments, constants, out)
    }

    /// As [`run_f32`](Self::run_f32).
    pub fn run_f64(
        &self,
        arguments: &[&[f64]],
        constants: &[u8],
        out: &mut [f64],
    ) -> Result<(), ErrorKind> {
        self.run(self.f64, arguments, constants, out)
    }

    fn run<T>(
        &self,
        run: Option<Loop<T>>,
        arguments: &[&[T]],
        constants: &[u8],
        out: &mut [T],
    ) -> Result<(), ErrorKind> {
        ErrorKind::check_length(self.arity(), arguments.len())?;
        arguments
            .iter()
            .try_for_each(|argument| ErrorKind::check_length(out.len(), argument.len()))?;
        let run = run.ok_or(ErrorKind::Unsupported { what: "this dtype in a scalar function" })?;
        run(self.wrt(), constants, arguments, out);
        Ok(())
    }

    fn map<B: Backend>(
        self,
        caller: Caller,
        arrays: &[&Array<B>],
        bytes: usize,
        constants: &mut dyn FnMut(&mut [u8]),
    ) -> Array<B> {
        arrays[0].operation(caller, arrays, |ty| {
            let joint = align(ty, arrays.iter().copied(), Takes::Floats)?;
            let mut inputs = heapless::Vec::<_, MAX_INPUTS>::new();
            for array in arrays {
                let _ = inputs.push(array.stretch(&joint.shape));
            }
            if bytes > 0 {
                let _ = inputs.push(
                    arrays[0]
                        .device()
                        .upload(&Type::new(DType::U8, Shape::new([bytes])?), constants)?,
                );
            }
            Ok(self.over(&inputs))
        })
    }

    fn over<B: Backend>(self, inputs: &[Array<B>]) -> Array<B> {
        let references: heapless::Vec<_, MAX_INPUTS> = inputs.iter().collect();
        Array::apply(p::Map { kernel: self }, &references, &inputs[0].known())
    }

    fn evaluate<T: bytemuck::Pod>(
        &self,
        run: Option<Loop<T>>,
        call: &mut Call<'_>,
    ) -> Result<(), ErrorKind> {
        let mut views = heapless::Vec::<View<'_, T>, MAX_OPERANDS>::new();
        for position in 0..self.arity() {
            let _ = views.push(call.view(position));
        }
        let constants = call.inputs.get(self.arity()).map(|input| call.view_of::<u8>(Some(input)));
        let constants = constants.map_or(&[][..], |view| &view.data()[view.layout().offset()..]);
        let mut outcome = Ok(());
        call.run(|call| {
            map_tiles(&views, call.output(), |tiles, out| {
                outcome = self.run(run, tiles, constants, out)
            })
        })?;
        outcome
    }
}

impl Primitive for p::Map {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => self.kernel.evaluate(T::pick(&self.kernel), call))
    }
}

trait Pick: Sized {
    fn pick(kernel: &ScalarKernel) -> Option<Loop<Self>>;
}

impl Pick for f32 {
    fn pick(kernel: &ScalarKernel) -> Option<Loop<Self>> {
        kernel.f32
    }
}

impl Pick for f64 {
    fn pick(kernel: &ScalarKernel) -> Option<Loop<Self>> {
        kernel.f64
    }
}

impl Rule for p::Map {
    fn saves(_: usize) -> Saves {
        Saves::INPUTS
    }

    /// The partial derivative is itself a `Map`, so that the next order is right too.
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let mut partial = self.kernel;
        let Some(slot) = partial.wrt.get_mut(usize::from(partial.order)) else {
            return at.refuse("a scalar function has derivatives only up to third order");
        };
        (*slot, partial.order) = (at.wrt() as u8, partial.order + 1);
        let inputs: heapless::Vec<_, MAX_INPUTS> =
            (0..at.inputs()).map(|position| at.input(position)).collect();
        g * partial.over(&inputs)
    }
}

fn run<F: ScalarFn<N>, T: Real, const N: usize>(
    wrt: &[u8],
    constants: &[u8],
    arguments: &[&[T]],
    out: &mut [T],
) {
    let arguments = array::from_fn(|position| arguments[position]);
    differentiate::<F, T, N>(wrt, F::Constants::read(constants), arguments, out);
}

#[inline]
fn differentiate<F: ScalarFn<N>, T: Real, const N: usize>(
    wrt: &[u8],
    constants: F::Constants,
    arguments: [&[T]; N],
    out: &mut [T],
) {
    let arguments = arguments.map(|argument| &argument[..out.len()]);
    let each = |f: &dyn Fn([T; N]) -> T, out: &mut [T]| {
        out.iter_mut()
            .enumerate()
            .for_each(|(k, out)| *out = f(arguments.map(|argument| argument[k])));
    };
    match *wrt {
        [] => out
            .iter_mut()
            .enumerate()
            .for_each(|(k, out)| *out = F::call(constants, arguments.map(|x| x[k]))),
        [a] => out.iter_mut().enumerate().for_each(|(k, out)| {
            *out = F::call(constants, seed(arguments.map(|x| x[k]), a)).derivative();
        }),
        [a, b] => each(&|x| F::call(constants, seed(seed(x, a), b)).derivative().derivative(), out),
        [a, b, c, ..] => each(
            &|x| {
                F::call(constants, seed(seed(seed(x, a), b), c))
                    .derivative()
                    .derivative()
                    .derivative()
            },
            out,
        ),
    }
}

/// The arguments as dual numbers, of which only the one at `wrt` varies.
#[inline(always)]
fn seed<T: Real, const N: usize>(arguments: [T; N], wrt: u8) -> [Dual<T>; N] {
    array::from_fn(|k| {
        if N == 1 || k == usize::from(wrt) {
            Dual::variable(arguments[k])
        } else {
            arguments[k].into()
        }
    })
}

/// Equal kernels compute the same thing. The converse can fail, as a function may have two addresses.
impl PartialEq for ScalarKernel {
    fn eq(&self, other: &Self) -> bool {
        let key = |kernel: &Self| {
            (
                kernel.f32.map(|f| f as usize),
                kernel.f64.map(|f| f as usize),
                kernel.order,
                kernel.wrt,
            )
        };
        key(self) == key(other) && self.arity == other.arity
    }
}

impl fmt::Debug for ScalarKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wrt = self.wrt();
        f.debug_struct("ScalarKernel")
            .field("arity", &self.arity)
            .field("wrt", &wrt)
            .finish_non_exhaustive()
    }
}
