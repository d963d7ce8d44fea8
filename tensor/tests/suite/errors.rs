//! What a failed array says, and how far it travels.

use crate::support::*;
use keepdim::ErrorKind;
use keepdim::prelude::*;

#[test]
fn an_error_names_the_call_the_shapes_and_the_line() {
    let x = Tensor::zeros([2, 4, 8], F32);
    let (failed, line) = (&x - x.mean(-1), line!());
    let expected = format!(
        "`sub` at {}:{line}: [2, 4, 8] and [2, 4] do not broadcast: they differ on axis -1; \
         if an axis was reduced away, keep it, as in `mean(keep(-1))`",
        file!()
    );
    let later = Tensor::stack(&[x.clone(), (2.0 * failed.exp()).sum(99)], 0);
    assert_eq!(later.to_vec::<f32>().unwrap_err().to_string(), expected);
    assert_eq!(later.shape().unwrap_err().to_string(), expected);
    assert_eq!(later.to_string(), format!("<failed: {expected}>"));
    assert_eq!(message(grad(|x| (x + &later).sum(..), &x)), expected);
    assert_eq!(later.backward(&x.tracked()).unwrap_err().to_string(), expected);
}

#[test]
fn a_composite_is_blamed_and_not_its_steps() {
    let x = Tensor::zeros([2, 3], F32);
    let failures = [
        ("std", x.std(5, 0)),
        ("cross_entropy", x.cross_entropy(&Tensor::new([0, 3]))),
        ("layer_norm", x.layer_norm(&x.index((.., 0)), Some(&x.index((.., 0))), 1e-5)),
        ("gelu", x.cast(I32).gelu()),
        ("chunk", x.chunk(2, 1).next().unwrap()),
        ("grad", grad(|x| x.exp(), &x)),
        ("concat", Tensor::concat(&[] as &[Tensor], 0)),
    ];
    for (name, failed) in failures {
        let caller = failed.check().unwrap_err().caller().unwrap();
        assert_eq!((caller.operation(), caller.location().file()), (name, file!()));
    }
}

#[test]
fn memory_that_the_system_refuses_is_an_error() {
    for shape in [[1_usize << 29, 1 << 29], [1 << 31, 1 << 31]] {
        let huge = Tensor::zeros(shape, F64);
        assert!(matches!(
            huge.contiguous().check().unwrap_err().kind(),
            ErrorKind::OutOfMemory { .. }
        ));
        assert!(matches!(huge.to_vec::<f64>().unwrap_err().kind(), ErrorKind::OutOfMemory { .. }));
    }
    assert!(message(Tensor::zeros([usize::MAX, 2], F32)).contains("too many elements"));
}

#[test]
fn reads_check_the_dtype_and_the_length() {
    let x = Tensor::zeros([2], F32);
    assert!(x.to_vec::<f64>().unwrap_err().to_string().contains("are f32, not f64"));
    assert!(x.item::<f32>().is_err() && x.nth(2).is_err() && x.copy_to(&mut [0.0_f32; 3]).is_err());
    assert!(Tensor::from_vec(vec![1, 2, 3], [2, 2]).is_err());
    assert!(x.chunk(2, 0).into_array::<3>().iter().all(|piece| piece.shape().is_err()));
}

#[test]
fn an_operation_that_was_cut_for_threads_names_the_whole_shape() {
    let indices = Tensor::from_fn([1024, 1024], |k| k as i64);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let error = message(pool.install(|| Tensor::zeros([1024, 1024], F32).gather(&indices, 1)));
    assert!(error.ends_with("index 1024 is out of range for axis 1 of [1024, 1024]"), "{error}");
}

#[test]
fn a_window_of_padding_alone_is_refused_wherever_it_is() {
    let (x, window) =
        (Tensor::ones([1, 1, 1], F32), Window::new().with_dilation([2]).with_padding([2]));
    for pooled in [x.avg_pool1d([2], window), x.max_pool1d([2], window)] {
        assert!(message(pooled).contains("nothing but padding"));
    }
}

#[test]
fn a_window_far_longer_than_its_axis_takes_no_longer() {
    let (x, window) =
        (Tensor::new([[[1.0, 2.0, 6.0]]]), Window::new().with_padding([Padding::Same]));
    assert_eq!(values(&x.avg_pool1d([1 << 60], window)), [3.0; 3]);
    assert_eq!(values(&x.max_pool1d([1 << 60], window)), [6.0; 3]);
}

#[test]
fn an_empty_axis_has_no_endless_chunks() {
    let pieces: Vec<_> = Tensor::zeros([0], F32).chunk(usize::MAX, 0).collect();
    assert!(matches!(pieces[0].ty().unwrap_err().kind(), keepdim::ErrorKind::Argument(_)));
    assert!(Tensor::zeros([0], F32).chunk(3, 0).map(|piece| piece.shape().unwrap()).eq([[0]; 3]));
}
