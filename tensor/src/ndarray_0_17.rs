//! Copies to and from the arrays of `ndarray` 0.17. It needs the feature `ndarray-0_17`.

use crate::shape::{Need, Shape};
use crate::{Caller, Element, Error, ErrorKind, Result, Tensor};
use ndarray::{Array, ArrayRef, Dimension};

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Tensor {}
}

/// Conversions to and from `ndarray`.
///
/// ```
/// use keepdim::ndarray_0_17::TensorNdarray;
/// use keepdim::prelude::*;
/// use ndarray::{Array1, array};
///
/// let x = Tensor::from_ndarray(&array![[1.0, 2.0], [3.0, 4.0]].t())?;
/// let sums: Array1<f64> = x.sum(1).to_ndarray()?;
/// assert_eq!(sums, array![4.0, 6.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
pub trait TensorNdarray: Sized + sealed::Sealed {
    /// A copy of an array or a view, whatever its strides.
    fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self>;

    /// A copy in row-major order. `T` must be the dtype, and `D` the rank or `IxDyn`.
    fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<Array<T, D>>;
}

impl TensorNdarray for Tensor {
    #[track_caller]
    fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self> {
        let caller = Caller::of("from_ndarray");
        let mut elements = array.iter().copied();
        let tensor = Shape::new(array.shape()).map_err(Error::from).and_then(|shape| {
            Self::from_fn(shape, |_| elements.next().unwrap_or_default()).check()
        });
        tensor.map_err(|error| error.blamed_on(caller))
    }

    #[track_caller]
    fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<Array<T, D>> {
        let (caller, shape) = (Caller::of("to_ndarray"), self.shape()?);
        let copy = || -> Result<_> {
            let rank = D::NDIM.unwrap_or(shape.rank());
            shape.require_rank(Need::Exactly(rank))?;
            let mut sizes = D::zeros(rank);
            shape.iter().enumerate().for_each(|(axis, &size)| sizes[axis] = size);
            Array::from_shape_vec(sizes, self.to_vec()?)
                .map_err(|_| ErrorKind::OutOfMemory { bytes: usize::MAX }.into())
        };
        copy().map_err(|error| error.blamed_on(caller))
    }
}
