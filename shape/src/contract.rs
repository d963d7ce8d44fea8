//! Plans for products that sum over shared axes.

use crate::{AxisSet, Error, Integers, IntoIntegers, Need, Permutation, Result, Shape};

/// The plan of NumPy's `matmul`: batch axes broadcast, and an operand of rank 1 is a vector.
///
/// ```
/// # use keepdim_shape::{Matmul, Shape};
/// let plan = Matmul::new(&Shape::new([5, 2, 3])?, &Shape::new([3])?)?;
/// assert_eq!(*plan.product(), [5, 2, 1]);
/// assert_eq!(*plan.output(), [5, 2]);
/// # Ok::<(), keepdim_shape::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matmul {
    matrices: [Shape; 2],
    product: Shape,
    output: Shape,
}

impl Matmul {
    /// Plans `left @ right`.
    pub fn new(left: &Shape, right: &Shape) -> Result<Self> {
        let product = Self::product_of(left, right)?;
        let (left_is_vector, right_is_vector) = (left.rank() == 1, right.rank() == 1);
        let mut matrices = [left.with_rank_at_least(2), *right];
        if right_is_vector {
            matrices[1].push(1);
        }
        let last = product.rank() - 1;
        let dropped = [left_is_vector.then_some(last - 1), right_is_vector.then_some(last)];
        let output = product.select(!dropped.into_iter().flatten().collect::<AxisSet>());
        Ok(Self { matrices, product, output })
    }

    /// The [`product`](Self::product) alone, with the checks of [`new`](Self::new).
    #[doc(hidden)]
    pub fn product_of(left: &Shape, right: &Shape) -> Result<Shape> {
        if left.rank() == 0 || right.rank() == 0 {
            let scalar = if left.rank() == 0 { left } else { right };
            return Err(Error::Rank { shape: scalar.into(), need: Need::AtLeast(1) });
        }
        let (mut rows, mut columns, mut summed) = (*left, *right, -2);
        if right.rank() == 1 {
            columns.push(1);
            summed = -1;
        }
        left.require_match(-1, right, summed)?;
        // With the summed axis as 1, a column of rows broadcasts against a row of columns.
        if let ([.., across], [.., down, _]) = (rows.sizes_mut(), columns.sizes_mut()) {
            (*across, *down) = (1, 1);
        }
        match rows.broadcast(&columns) {
            Err(Error::Broadcast { axis, .. }) => Err(left.mismatch(axis, right, axis)),
            other => other,
        }
    }

    /// The operands as stacks of matrices, before their batch axes stretch: a vector has become a
    /// row on the left, or a column on the right.
    pub fn matrices(&self) -> &[Shape; 2] {
        &self.matrices
    }

    /// The operands after their batch axes stretch: `[..batch, m, k]` and `[..batch, k, n]`.
    pub fn stretched(&self) -> Result<[Shape; 2]> {
        let inner = self.matrices[0].size(-1)?;
        Ok([self.product.with_size(-1, inner)?, self.product.with_size(-2, inner)?])
    }

    /// `[..batch, m, n]`.
    pub fn product(&self) -> &Shape {
        &self.product
    }

    /// The product without the axes that stood in for vectors.
    pub fn output(&self) -> &Shape {
        &self.output
    }
}

/// The plan of NumPy's `tensordot`: permute each operand, reshape it to a matrix, multiply, and
/// reshape the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensordot {
    orders: [Permutation; 2],
    matrices: [Shape; 2],
    output: Shape,
}

impl Tensordot {
    /// Plans the sum over `left_axes[k]` of `left` paired with `right_axes[k]` of `right`.
    pub fn new(
        left: &Shape,
        right: &Shape,
        left_axes: impl IntoIntegers,
        right_axes: impl IntoIntegers,
    ) -> Result<Self> {
        let (left_axes, right_axes) = (left_axes.into_integers(), right_axes.into_integers());
        Self::plan(left, right, left_axes.as_slice()?, right_axes.as_slice()?)
    }

    fn plan(
        left: &Shape,
        right: &Shape,
        left_axes: &[isize],
        right_axes: &[isize],
    ) -> Result<Self> {
        if left_axes.len() != right_axes.len() {
            return Err(Error::Argument("the two lists of axes must have the same length"));
        }
        let (mut left_summed, mut right_summed) = (AxisSet::EMPTY, AxisSet::EMPTY);
        for (&left_axis, &right_axis) in left_axes.iter().zip(right_axes) {
            left_summed.insert_new(left_axis, left)?;
            right_summed.insert_new(right_axis, right)?;
            left.require_match(left_axis, right, right_axis)?;
        }
        let free = |summed: AxisSet, rank| (!summed).iter().filter(move |&axis| axis < rank);
        let left_free = free(left_summed, left.rank()).map(|axis| axis as isize);
        let right_free = free(right_summed, right.rank()).map(|axis| axis as isize);
        let left_order: Integers = left_free.chain(left_axes.iter().copied()).collect();
        let right_order: Integers = right_axes.iter().copied().chain(right_free).collect();

        let (rows, columns) = (left.select(!left_summed), right.select(!right_summed));
        let inner = left.select(left_summed).count();
        Ok(Self {
            orders: [Permutation::new(left_order, left)?, Permutation::new(right_order, right)?],
            matrices: [Shape::new([rows.count(), inner])?, Shape::new([inner, columns.count()])?],
            output: rows.splice(rows.rank()..rows.rank(), &columns)?,
        })
    }

    /// The order of each operand's axes: summed ones last on the left, and first on the right.
    pub fn orders(&self) -> &[Permutation; 2] {
        &self.orders
    }

    /// `[m, k]` and `[k, n]`.
    pub fn matrices(&self) -> &[Shape; 2] {
        &self.matrices
    }

    /// The free axes of the left operand, then those of the right.
    pub fn output(&self) -> &Shape {
        &self.output
    }
}
