//! Conversions to and from `ndarray`.

use keepdim::Result;
use keepdim::ndarray_0_17::TensorNdarray;
use keepdim::prelude::*;
use ndarray::{Array, ArrayD, Ix1, Ix2, IxDyn, arr0, array, s};

#[test]
fn views_convert_in_their_logical_order() -> Result<()> {
    let cube = Array::from_iter(0..8).into_shape_with_order([2, 2, 2]).unwrap();
    let x = Tensor::from_ndarray(&cube.view().permuted_axes([1, 2, 0]))?;
    assert_eq!(x.to_vec::<i32>()?, [0, 4, 1, 5, 2, 6, 3, 7]);
    assert_eq!(Tensor::from_ndarray(&cube.slice(s![..;-1, .., 1]))?.to_vec::<i32>()?, [5, 7, 1, 3]);

    let x = Tensor::new([[1_u8, 2, 3], [4, 5, 6]]).transpose(0, 1);
    assert_eq!(x.to_ndarray::<u8, _>()?, array![[1, 4], [2, 5], [3, 6]]);
    Ok(())
}

#[test]
fn rank_0_and_empty_arrays_convert() -> Result<()> {
    assert_eq!(Tensor::from_ndarray(&arr0(true))?.to_ndarray::<bool, _>()?, arr0(true));
    let empty = Tensor::from_ndarray(&Array::<f32, _>::zeros([2, 0, 3]))?;
    assert_eq!(empty.to_ndarray::<f32, IxDyn>()?.shape(), [2, 0, 3]);
    Ok(())
}

#[test]
fn errors_blame_the_call_that_failed() {
    let x = Tensor::zeros([2, 3], F32);
    for (error, operation) in [
        (x.to_ndarray::<f32, Ix1>().unwrap_err(), "to_ndarray"),
        (x.to_ndarray::<f64, Ix2>().unwrap_err(), "to_ndarray"),
        (x.reshape([5]).to_ndarray::<f32, Ix1>().unwrap_err(), "reshape"),
        (Tensor::from_ndarray(&ArrayD::<f32>::zeros(vec![1; 9])).unwrap_err(), "from_ndarray"),
    ] {
        let caller = error.caller().unwrap();
        assert_eq!((caller.operation(), caller.location().file()), (operation, file!()));
    }
}
