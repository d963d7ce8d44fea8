//! Matrix products, and `tensordot`, which lowers to one.

use super::prelude::*;
use crate::backend::Source;
use crate::typed::numbers;
use keepdim_kernels::View;
use keepdim_shape::{Layout, Matmul, Tensordot};

impl p::Matmul {
    fn layout(&self, inputs: &[Source<'_>], side: usize) -> Option<Layout> {
        let layout = inputs.get(side)?.layout();
        if self.transposes[side] { layout.transposed() } else { Some(*layout) }
    }
}

impl Primitive for p::Matmul {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        let layouts = self.layout(inputs, 0).zip(self.layout(inputs, 1));
        layouts.map_or(0, |(a, b)| kernels::matmul_scratch(a.shape(), b.shape()))
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let (Some(a), Some(b)) = (&self.layout(call.inputs, 0), &self.layout(call.inputs, 1))
        else {
            return Err(ErrorKind::argument("a product needs two matrices"));
        };
        numbers!(B, call.ty.dtype, T => call.run(|call| {
            let a = call.view_of(Some(&call.inputs[0].with_layout(a)));
            let b = call.view_of(Some(&call.inputs[1].with_layout(b)));
            let (out, scratch) = call.output_and_scratch();
            multiply::<B, T>(a, b, out, scratch)
        }))
    }
}

#[cfg_attr(not(feature = "alloc"), expect(clippy::extra_unused_type_parameters))]
fn multiply<B: Backend, T: kernels::Number>(
    a: View<'_, T>,
    b: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> kernels::Result {
    // With no vector level, `matrixmultiply` is twice as fast. With AVX-512, it is the slower.
    #[cfg(feature = "alloc")]
    if const { B::MAY_ALLOCATE } && kernels::Level::current() == kernels::Level::Portable {
        return kernels::matmul_allocating(a, b, out);
    }
    kernels::matmul(a, b, out, scratch)
}

impl Rule for p::Matmul {
    fn saves(wrt: usize) -> Saves {
        Saves::input(1 - wrt)
    }

    /// `g bᵀ` and `aᵀ g`, each transposed if its input was, so that it is dense like that input.
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let (other, [left, right]) = (&at.input(1 - at.wrt()), self.transposes);
        let g = &g;
        match (at.wrt(), self.transposes[at.wrt()]) {
            (0, false) => g.product(other, [false, !right]),
            (0, true) => other.product(g, [right, true]),
            (_, false) => other.product(g, [!left, false]),
            (_, true) => g.product(other, [true, left]),
        }
    }
}

impl<B: Backend> Array<B> {
    /// The product of two stacks of matrices that are known to fit.
    pub(crate) fn product(&self, other: &Self, transposes: [bool; 2]) -> Self {
        if let Some(failed) = self.first_failed(&[other]) {
            return failed;
        }
        let (mut left, mut right) = (self.known(), other.known());
        if let Err(kind) =
            Takes::Numbers.check(left.dtype).and_then(|()| left.require_dtype(right.dtype))
        {
            return self.fail(kind);
        }
        if transposes[0] {
            left.shape = left.shape.transposed();
        }
        if transposes[1] {
            right.shape = right.shape.transposed();
        }
        let shape = &Matmul::product_of(&left.shape, &right.shape);
        self.apply_shaped(p::Matmul { transposes }, &[self, other], shape)
    }

    /// Multiplies the last axis by one matrix, to give `output`. The other axes fold into rows, which
    /// makes it one product, and the matrix's gradient one too.
    fn times_matrix(&self, matrix: &Self, is_transposed: bool, output: &Shape) -> Self {
        let shape = &self.known().shape;
        let (&inner, outer) = shape.split_last().unwrap_or((&1, &[]));
        let rows =
            self.reshaped(Shape::new([outer.iter().product(), inner]).as_ref().unwrap_or(shape));
        rows.product(matrix, [false, is_transposed]).reshaped(output)
    }

    /// NumPy's `matmul`: batch axes broadcast, and an operand of rank 1 is a vector.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        self.operation(Caller::of("matmul"), &[other], |ty| {
            let plan = Matmul::new(&ty.shape, &other.shape()?)?;
            let right = other.reshaped(&plan.matrices()[1]);
            // Folding a batch into rows would store a lazy array that is meant to stay a formula.
            let may_fold = ty.shape.rank() <= 2 || !B::is_expanded(&self.value);
            let product = if plan.matrices()[1].rank() == 2 && may_fold {
                self.times_matrix(&right, false, plan.output())
            } else {
                let [rows, columns] = plan.stretched()?;
                self.stretch(&rows).product(&right.stretch(&columns), [false; 2])
            };
            Ok(product.reshaped(plan.output()))
        })
    }

    /// `self @ weightᵀ + bias`, for a `weight` of `[outputs, inputs]`, as PyTorch stores it.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        self.linear_as(Caller::of("linear"), weight, bias)
    }

    pub(crate) fn linear_as(&self, caller: Caller, weight: &Self, bias: Option<&Self>) -> Self {
        self.operation(caller, &[weight, bias.unwrap_or(weight)], |ty| {
            let shape = &weight.known().shape;
            shape.require_rank(Need::Exactly(2))?;
            ty.shape.require_match(-1, shape, 1)?;
            let product =
                self.times_matrix(weight, true, ty.shape.with_size(-1, shape[0]).as_ref()?);
            let Some(bias) = bias else { return Ok(product) };
            bias.known().require(&ty.with_shape(&shape.select(AxisSet::single(0))))?;
            // The operator `+` would put this file's path in firmware.
            Ok(product.binary(caller, &p::Add, bias.into(), Takes::Numbers))
        })
    }

    /// Sums products over `axes[k]` paired with `other_axes[k]`. The free axes of `self` come first.
    #[track_caller]
    pub fn tensordot(
        &self,
        other: &Self,
        axes: impl IntoIntegers,
        other_axes: impl IntoIntegers,
    ) -> Self {
        self.operation(Caller::of("tensordot"), &[other], |ty| {
            let plan = Tensordot::new(&ty.shape, &other.shape()?, axes, other_axes)?;
            let matrix = |x: &Self, side: usize| {
                x.permuted(plan.orders()[side]).reshaped(&plan.matrices()[side])
            };
            Ok(matrix(self, 0).product(&matrix(other, 1), [false; 2]).reshaped(plan.output()))
        })
    }
}
