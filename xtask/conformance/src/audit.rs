//! Finds the primitive behind a failure.
//!
//! A case names public operations, and those of its derivatives not at all. So a case that has
//! failed runs again on [`Audited`], which compares each primitive with keepdim's own kernel.

use crate::{Case, outcome::is_limit};
use keepdim_autodiff::backend::{Call, HeapTape, Op, Primitive, Source};
use keepdim_autodiff::shape::Layout;
use keepdim_autodiff::{Array, Backend, Constant, DType, Device, Error, ErrorKind, Scalar, Type};
use std::{cell::RefCell, fmt, marker::PhantomData, rc::Rc};

/// A primitive with a larger array goes unchecked, since a stretched one may fit no memory.
const MOST_BYTES: usize = 1 << 28;

/// A primitive that disagrees with keepdim's own kernel on the same inputs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Suspect {
    /// The primitive.
    pub op: Op,
    /// The types of its inputs.
    pub inputs: Vec<Type>,
    /// What it does, and what the kernel does.
    pub difference: String,
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<_> = self.inputs.iter().map(Type::to_string).collect();
        write!(f, "`{}` of {} {}", self.op.name(), inputs.join(", "), self.difference)
    }
}

/// The primitive of `case` that is furthest from its kernel, if any is beyond rounding.
pub(crate) fn suspect<B: Backend>(case: &Case<'_>, device: &Device<B>) -> Option<Suspect> {
    let log = Log::default();
    case.run(&Device::<Audited<B>>::new((device.handle().clone(), log.clone())));
    let Findings { running, worst } = log.take();
    match worst {
        // A panic may only follow from an earlier result that is plainly wrong.
        Some((size, suspect)) if running.is_none() || size.is_infinite() => Some(suspect),
        _ => running,
    }
}

type Log = Rc<RefCell<Findings>>;

#[derive(Default)]
struct Findings {
    /// The primitive that has started, and so has panicked if it is still here at the end.
    running: Option<Suspect>,
    /// The greatest difference so far, and its cause.
    worst: Option<(f64, Suspect)>,
}

/// `B`, with each primitive checked. Nothing is deferred, so that each has a result of its own.
#[derive(Clone, Debug)]
struct Audited<B>(PhantomData<B>);

impl<B: Backend> Backend for Audited<B> {
    type Device = (B::Device, Log);
    type Value = (B::Value, Log);
    type Tape = HeapTape;
    const DTYPES: &'static [DType] = B::DTYPES;

    fn device((value, log): &Self::Value) -> Self::Device {
        (B::device(value), log.clone())
    }

    fn inspect((value, _): &Self::Value) -> Result<Type, Error> {
        B::inspect(value)
    }

    fn fail((device, log): &Self::Device, error: Error) -> Self::Value {
        (B::fail(device, error), log.clone())
    }

    fn upload(
        (device, log): &Self::Device,
        ty: &Type,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Self::Value, ErrorKind> {
        Ok((B::upload(device, ty, fill)?, log.clone()))
    }

    fn download((value, _): &Self::Value, first: usize, out: &mut [u8]) -> Result<(), Error> {
        B::download(value, first, out)
    }

    fn apply<P: Primitive>(
        primitive: &P,
        inputs: &[&Self::Value],
        output: &Type,
    ) -> Result<Self::Value, ErrorKind> {
        let values: Vec<_> = inputs.iter().map(|(value, _)| value).collect();
        let audit = Audit::start::<B>(&inputs[0].1, primitive.descriptor(), &values, output);
        let result = B::apply(primitive, &values, output);
        audit.finish::<B>(Some(result.as_ref().map_err(|kind| *kind)));
        Ok((result?, inputs[0].1.clone()))
    }

    fn apply_in_place<P: Primitive>(
        primitive: &P,
        [(a, log), (b, _)]: [&mut Self::Value; 2],
        target: usize,
    ) -> Option<Result<(), ErrorKind>> {
        let output = B::type_of([&*a, &*b][target])?;
        let audit = Audit::start::<B>(log, primitive.descriptor(), &[a, b], &output);
        let result = B::apply_in_place(primitive, [a, b], target);
        audit.finish::<B>(result.map(|result| result.map(|()| [&*a, &*b][target])));
        result
    }

    fn takes_fast_path(op: &Op, (value, _): &Self::Value) -> bool {
        B::takes_fast_path(op, value)
    }
}

/// One evaluation of a primitive.
struct Audit<'a> {
    log: &'a Log,
    /// What the kernel gives, if the arrays can be copied to it.
    expected: Option<Result<Dense, ErrorKind>>,
}

impl<'a> Audit<'a> {
    fn start<B: Backend>(log: &'a Log, op: Op, inputs: &[&B::Value], output: &Type) -> Self {
        let copies: Option<Vec<_>> = inputs.iter().map(|&input| Dense::of::<B>(input)).collect();
        let expected = copies.and_then(|copies| {
            let mut out = Dense::zeros(*output)?;
            Some(evaluate::<B>(op, &copies, &mut out).map(|()| out))
        });
        let inputs = inputs.iter().filter_map(|&input| B::type_of(input)).collect();
        log.borrow_mut().running = Some(Suspect { op, inputs, difference: "panics".into() });
        Self { log, expected }
    }

    /// Notes how the back end's result differs. It has none if it declined to work in place.
    fn finish<B: Backend>(self, found: Option<Result<&B::Value, ErrorKind>>) {
        let found = found.map(|found| found.and_then(readable::<B>));
        let difference = match (found, self.expected) {
            (Some(Ok(found)), Some(Ok(expected))) => {
                Dense::of::<B>(found).and_then(|found| found.difference(&expected))
            }
            (Some(Ok(_)), Some(Err(error))) if !is_limit(&error) => {
                Some((f64::INFINITY, format!("succeeds, where keepdim's kernel fails: {error}")))
            }
            (Some(Err(error)), Some(Ok(_))) if !is_limit(&error) => {
                Some((f64::INFINITY, format!("fails, where keepdim's kernel succeeds: {error}")))
            }
            _ => None,
        };
        let Findings { running, worst } = &mut *self.log.borrow_mut();
        if let (Some(suspect), Some((size, difference))) = (running.take(), difference)
            && worst.as_ref().is_none_or(|(greatest, _)| size > *greatest)
        {
            *worst = Some((size, Suspect { difference, ..suspect }));
        }
    }
}

/// `value`, unless it has an error, which may show only at a read.
fn readable<B: Backend>(value: &B::Value) -> Result<&B::Value, ErrorKind> {
    let array = Array::<B>::from_value(value.clone());
    crate::case::readable(&array).map(|()| value).map_err(|error| *error.kind())
}

/// Runs keepdim's kernel for `op`.
fn evaluate<B: Backend>(op: Op, inputs: &[Dense], out: &mut Dense) -> Result<(), ErrorKind> {
    let sources: Vec<_> = inputs
        .iter()
        .map(|input| Source::new(input.ty.dtype(), &input.layout, input.bytes()))
        .collect();
    let ty = out.ty;
    match op.view(sources[0].layout(), ty.shape()) {
        Some(layout) => sources[0].with_layout(&layout).download(0, out.bytes_mut()),
        None => op.evaluate::<B>(&mut Call::new(&sources, &ty, out.bytes_mut())),
    }
}

/// A row-major array in host memory that is aligned for any dtype.
struct Dense {
    ty: Type,
    layout: Layout,
    memory: Vec<u8>,
    start: usize,
}

impl Dense {
    fn zeros(ty: Type) -> Option<Self> {
        let memory = (ty.bytes() <= MOST_BYTES).then(|| vec![0_u8; ty.bytes() + 8])?;
        let start = memory.as_ptr().addr().wrapping_neg() % 8;
        Some(Self { ty, layout: Layout::contiguous(*ty.shape()), memory, start })
    }

    fn of<B: Backend>(value: &B::Value) -> Option<Self> {
        let mut copy = Self::zeros(B::type_of(value)?)?;
        if copy.ty.bytes() > 0 {
            B::download(value, 0, copy.bytes_mut()).ok()?;
        }
        Some(copy)
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.ty.bytes()]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.ty.bytes()]
    }

    fn elements(&self) -> impl Iterator<Item = Scalar> {
        self.bytes().chunks_exact(self.ty.dtype().bytes()).map(|bytes| match self.ty.dtype() {
            DType::F32 => f32::read(bytes).into(),
            DType::F64 => f64::read(bytes).into(),
            DType::I32 => i32::read(bytes).into(),
            DType::I64 => i64::read(bytes).into(),
            DType::I16 => i16::read(bytes).into(),
            DType::I8 => i8::read(bytes).into(),
            DType::U8 => u8::read(bytes).into(),
            _ => bool::read(bytes).into(),
        })
    }

    /// The size and a description of its greatest difference from `expected`, by the cases' tolerances.
    fn difference(&self, expected: &Self) -> Option<(f64, String)> {
        if self.ty != expected.ty {
            return Some((f64::INFINITY, format!("gives {}, not {}", self.ty, expected.ty)));
        }
        let gap = |found: Scalar, expected: Scalar| match (found, expected) {
            _ if found == expected => 0.0,
            (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() && b.is_nan() => 0.0,
            (Scalar::Float(a), Scalar::Float(b)) if (a - b).is_finite() => (a - b).abs(),
            _ => f64::INFINITY,
        };
        let magnitudes = expected.elements().map(|x| x.to_f64().abs());
        let scale = magnitudes.filter(|x| x.is_finite()).fold(0.0, f64::max);
        let tolerance = scale * if self.ty.dtype() == DType::F64 { 2e-11 } else { 2e-5 };
        let pairs = self.elements().zip(expected.elements()).enumerate();
        let (gap, index, found, expected) = pairs
            .map(|(index, (found, expected))| (gap(found, expected), index, found, expected))
            .filter(|&(gap, ..)| gap > tolerance)
            .reduce(|worst, next| if next.0 > worst.0 { next } else { worst })?;
        // A sum that cancels is far from its kernel in proportion, and must not outrank a real fault.
        let size = gap / scale.max(1.0);
        Some((
            size,
            format!("gives {found} at index {index}, where keepdim's kernel gives {expected}"),
        ))
    }
}
