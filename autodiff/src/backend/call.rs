//! The arguments of a primitive that is evaluated in host memory.

use crate::{DType, ErrorKind, Type};
use bytemuck::Pod;
use keepdim_kernels::{self as kernels, Number, Operand, View};
use keepdim_kernels::{BinaryKernel, ReduceKernel, UnaryKernel};
use keepdim_shape::{self as shape, AxisSet, Layout, Shape};

const MISALIGNED: &str = "a buffer is not a whole, aligned run of elements";
const TOO_FEW: &str = "a primitive has too few inputs";

/// An input in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    dtype: DType,
    layout: &'a Layout,
    bytes: Option<&'a [u8]>,
}

impl<'a> Source<'a> {
    /// The elements of `bytes` that `layout` picks. `bytes` must be aligned for `dtype`.
    pub fn new(dtype: DType, layout: &'a Layout, bytes: &'a [u8]) -> Self {
        Self { dtype, layout, bytes: Some(bytes) }
    }

    /// What the output holds before the call, for [`Backend::apply_in_place`](super::Backend).
    pub fn output(dtype: DType, layout: &'a Layout) -> Self {
        Self { dtype, layout, bytes: None }
    }

    /// The dtype.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The layout.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The same bytes through another layout.
    #[must_use]
    pub fn with_layout(&self, layout: &'a Layout) -> Self {
        Self { layout, ..*self }
    }

    /// Does the work of [`Backend::download`](super::Backend::download).
    pub fn download(&self, mut first: usize, mut out: &mut [u8]) -> Result<(), ErrorKind> {
        let (size, bytes) = (self.dtype.bytes(), self.bytes.unwrap_or(&[]));
        let (row_len, stride) = match (self.shape().last(), self.layout.strides().last()) {
            (Some(&len), Some(&stride)) if !self.layout.is_contiguous() => (len, stride),
            _ => (self.shape().count(), 1),
        };
        // The place of element `first`, and the number of elements from it to the end of its row.
        let (mut at, mut left) = (0, 0);
        while out.len() >= size {
            if left == 0 {
                let Some(start) = self.layout.nth_offset(first) else { break };
                (at, left) = (start, row_len - first % row_len);
            }
            let len = if stride == 1 { left.min(out.len() / size) } else { 1 };
            let Some(from) = bytes.get(at * size..(at + len) * size) else { break };
            let run;
            (run, out) = out.split_at_mut(from.len());
            run.copy_from_slice(from);
            (at, left, first) = (at.wrapping_add_signed(stride), left - len, first + len);
        }
        if out.len() < size {
            return Ok(());
        }
        Err(ErrorKind::argument("a read goes past the end of the array"))
    }

    pub(crate) fn is_output(&self) -> bool {
        self.bytes.is_none()
    }

    pub(crate) fn shape(&self) -> &'a Shape {
        self.layout.shape()
    }
}

/// The inputs of a primitive, and the memory for its result.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) inputs: &'a [Source<'a>],
    pub(crate) ty: &'a Type,
    output: &'a mut [u8],
    scratch: &'a mut [u8],
    /// Why an argument could not be had. The kernel gets an empty one, and [`run`](Self::run) reports
    /// this, so that views need not travel through a `Result`.
    problem: Option<shape::Error>,
}

impl<'a> Call<'a> {
    /// A call that writes a dense array of type `ty` to `output`, which is aligned for its dtype.
    pub fn new(inputs: &'a [Source<'a>], ty: &'a Type, output: &'a mut [u8]) -> Self {
        Self { inputs, ty, output, scratch: &mut [], problem: None }
    }

    /// Lends working memory, aligned like the output. See [`Primitive::scratch`](super::Primitive).
    #[must_use]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn with_scratch(self, scratch: &'a mut [u8]) -> Self {
        Self { scratch, ..self }
    }

    #[inline(always)]
    pub(crate) fn input(&self, position: usize) -> Result<&'a Source<'a>, ErrorKind> {
        self.inputs.get(position).ok_or_else(|| ErrorKind::argument(TOO_FEW))
    }

    /// Runs `kernel`, which fetches its arguments with the methods below.
    #[inline(always)]
    pub(crate) fn run(
        &mut self,
        kernel: impl FnOnce(&mut Self) -> kernels::Result,
    ) -> Result<(), ErrorKind> {
        let result = kernel(self);
        self.outcome(&result)
    }

    fn outcome(&self, result: &kernels::Result) -> Result<(), ErrorKind> {
        match (&self.problem, result) {
            (Some(problem), _) => Err(problem.into()),
            (None, Err(error)) => Err((*error).into()),
            (None, Ok(())) => Ok(()),
        }
    }

    pub(crate) fn view<T: Pod>(&mut self, position: usize) -> View<'a, T> {
        self.view_of(self.inputs.get(position))
    }

    /// The elements of an input that must be dense and row-major.
    pub(crate) fn dense<T: Pod>(&mut self, position: usize) -> &'a [T] {
        let view = self.view::<T>(position);
        if !view.layout().is_contiguous() {
            self.problem = Some(shape::Error::Argument("an input is not contiguous"));
        }
        let elements = view.data().get(view.layout().offset()..).unwrap_or_default();
        elements.get(..view.shape().count()).unwrap_or_default()
    }

    pub(crate) fn view_of<'b, T: Pod>(&mut self, source: Option<&Source<'b>>) -> View<'b, T> {
        let (bytes, layout) = self.admit(source, size_of::<T>(), align_of::<T>());
        View::strided_or_empty(bytemuck::try_cast_slice(bytes).unwrap_or(&[]), layout)
    }

    /// The bytes and the layout of `source`, if it can be viewed as elements of this size.
    #[inline(never)]
    fn admit<'b>(
        &mut self,
        source: Option<&Source<'b>>,
        size: usize,
        align: usize,
    ) -> (&'b [u8], &'b Layout) {
        let is_whole = |bytes: &[u8]| {
            bytes.is_empty()
                || (bytes.as_ptr().addr() & (align - 1) | bytes.len() & (size - 1)) == 0
        };
        self.problem = Some(match source {
            Some(&Source { bytes: Some(bytes), layout, .. }) if is_whole(bytes) => {
                let len = bytes.len() >> size.trailing_zeros();
                if layout.buffer_len() <= len {
                    return (bytes, layout);
                }
                shape::Error::Buffer { shape: layout.shape().into(), len }
            }
            Some(_) => shape::Error::Argument(MISALIGNED),
            None => shape::Error::Argument(TOO_FEW),
        });
        (&[], &Layout::EMPTY)
    }

    fn operand<T: Pod>(&mut self, position: usize) -> Operand<'a, T> {
        match self.inputs.get(position) {
            Some(input) if input.bytes.is_none() => Operand::output(*input.shape()),
            _ => self.view(position).into(),
        }
    }

    pub(crate) fn output<T: Pod>(&mut self) -> &mut [T] {
        self.output_and_scratch().0
    }

    #[inline(always)]
    pub(crate) fn output_and_scratch<T: Pod>(&mut self) -> (&mut [T], &mut [T]) {
        let output = match self.output {
            [] => &mut [],
            ref mut bytes => bytemuck::try_cast_slice_mut(bytes).unwrap_or_else(|_| {
                self.problem = Some(shape::Error::Argument(MISALIGNED));
                &mut []
            }),
        };
        (output, bytemuck::try_cast_slice_mut(self.scratch).unwrap_or(&mut []))
    }

    // The primitives of a family share one of these, and differ only in `kernel`.

    #[inline(never)]
    pub(crate) fn unary<T: Pod + Number>(
        &mut self,
        kernel: &UnaryKernel<T>,
    ) -> Result<(), ErrorKind> {
        self.run(|call| kernel.run(&call.operand(0), call.output()))
    }

    #[inline(never)]
    pub(crate) fn binary<T: Pod + Number>(
        &mut self,
        kernel: &BinaryKernel<T>,
    ) -> Result<(), ErrorKind> {
        self.run(|call| kernel.run(&call.operand(0), &call.operand(1), call.output()))
    }

    #[inline(never)]
    pub(crate) fn reduce<T: Pod + Number>(
        &mut self,
        kernel: &ReduceKernel<T>,
        axes: AxisSet,
    ) -> Result<(), ErrorKind> {
        self.run(|call| kernel.run(&call.view(0), axes, call.output()))
    }
}
