//! Constructors, reads and printing. Expected values are NumPy's.

use crate::support::*;
use keepdim::prelude::*;

#[test]
fn every_dtype_round_trips() {
    fn round_trip<T: keepdim::Element + PartialEq + std::fmt::Debug>([a, b]: [T; 2]) {
        let x = Tensor::from_vec(vec![a, a, b, b], [2, 2]).unwrap();
        assert_eq!(x.dtype().unwrap(), T::DTYPE);
        assert_eq!(x.transpose(0, 1).to_vec::<T>().unwrap(), [a, b, a, b]);
        assert_eq!(Tensor::new([[a], [b]]).index((1, 0)).item::<T>().unwrap(), b);
    }
    round_trip([1.5_f32, f32::MIN]);
    round_trip([1e300, -0.1]);
    round_trip([i32::MIN, 7]);
    round_trip([i64::MAX, -1]);
    round_trip([-128_i8, 5]);
    round_trip([255_u8, 0]);
    round_trip([true, false]);
}

#[test]
fn ranges_and_constants() {
    assert_eq!(values(&Tensor::arange(0..7, 3, I32)), [0.0, 3.0, 6.0]);
    assert_eq!(values(&Tensor::arange(0.0..-1.0, -0.25, F32)), [0.0, -0.25, -0.5, -0.75]);
    assert!(values(&Tensor::arange(0..5, -1, I64)).is_empty());
    assert_eq!(
        Tensor::arange(i64::MAX - 2..i64::MAX, 1, I64).to_vec::<i64>().unwrap(),
        [i64::MAX - 2, i64::MAX - 1]
    );
    assert_eq!(values(&Tensor::linspace(1.0, 2.0, 5, F64)), [1.0, 1.25, 1.5, 1.75, 2.0]);
    assert_eq!(values(&Tensor::linspace(1.0, 2.0, 1, F64)), [1.0]);
    assert_eq!(values(&Tensor::eye(2, U8)), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(values(&Tensor::full([2], -3, I8)), [-3.0, -3.0]);
    assert!(message(Tensor::arange(0..5, 0, I32)).contains("step"));
    assert!(message(Tensor::arange(0..300, 1, U8)).contains("256 does not fit u8"));
}

#[test]
fn random_values_are_seeded_and_have_the_right_moments() {
    // The first outputs of the reference SplitMix64 for this seed.
    let mut rng = Rng::new(1_234_567);
    assert_eq!(
        [rng.next_u64(), rng.next_u64()],
        [6_457_827_717_110_365_317, 3_203_168_211_198_807_973]
    );
    for dtype in [F32, F64] {
        let uniform = Tensor::uniform([100_000], 2.0..5.0, dtype, &mut Rng::new(1));
        let moments = |x: &Tensor| Tensor::stack(&[x.mean(..), x.var(.., 0)], 0);
        assert_close(&moments(&uniform), &[3.5, 0.75], 0.01);
        assert!(values(&uniform).iter().all(|x| (2.0..5.0).contains(x)));
        let normal = |seed| Tensor::normal([100_000], dtype, &mut Rng::new(seed));
        assert_close(&moments(&normal(1)), &[0.0, 1.0], 0.015);
        assert_close(&normal(1).powi(4).mean(..), &[3.0], 0.03);
        assert_eq!(values(&normal(1)), values(&normal(1)));
        assert_ne!(values(&normal(1)), values(&normal(2)));
    }
}

#[test]
fn scalars_stand_on_either_side_and_take_the_dtype() {
    let x = Tensor::new([1.0_f32, 4.0]);
    assert_eq!((2.0 / (&x + 0.0).sqrt() - 1).to_vec::<f32>().unwrap(), [1.0, 0.0]);
    assert_eq!((1 - Tensor::new([3_u8])).to_vec::<u8>().unwrap(), [254]);
    assert!(message(Tensor::new([3]) * 0.5).contains("0.5 does not fit i32"));
}

#[test]
fn an_operation_never_writes_over_what_is_still_held() {
    let x = Tensor::arange(0..100, 1, F32) + 0;
    let (mut copy, view) = (x.clone(), x.reshape([10, 10]));
    copy += 1;
    let results = [view * 2, x.slice(..50, 0) * 2, x.clone() + x.clone(), copy];
    assert_eq!(results.map(|result| values(&result)[3]), [6.0, 6.0, 6.0, 4.0]);
    assert_eq!(values(&x)[3], 3.0);
}

#[test]
fn printing_follows_numpy() {
    let print = |x: Tensor| x.to_string();
    assert_eq!(print(Tensor::new(2.0)), "2.0");
    assert_eq!(print(Tensor::new([true, false])), "[ true, false]");
    assert_eq!(
        print(Tensor::new([f64::NAN, 0.12345678, -f64::INFINITY])),
        "[   NaN, 0.1235,   -inf]"
    );
    assert_eq!(print(Tensor::new([1e-7, 1.0])), "[1.0000e-7,  1.0000e0]");
    assert_eq!(print(Tensor::zeros([2, 0], F32)), "[]");
    assert_eq!(print(Tensor::arange(0..4, 1, I32).reshape([2, 1, 2])), "[[[0, 1]],\n\n [[2, 3]]]");
    assert_eq!(format!("{:.1?}", Tensor::new([0.26_f32])), "[0.3] f32[1]");
    assert_eq!(format!("{:6.2}", Tensor::new(2.0)), "  2.00");
    let row = "[0, 0, 0, ..., 0, 0, 0]";
    let rows = [row, row, row, "...", row, row, row].join(",\n ");
    assert_eq!(print(Tensor::zeros([1 << 30, 1 << 30], U8)), format!("[{rows}]"));
    assert!(print(Tensor::arange(0..100, 1, I32)).lines().all(|line| line.len() <= 80));
}

#[test]
fn intermediate_results_do_not_overflow_for_tame_inputs() {
    assert_close(&Tensor::new([8.0_f32, 0.125]).tile([64]).prod(..), &[1.0], 0.0);
    for dtype in [U8, Bool] {
        assert_eq!(
            values(&Tensor::zeros([256], dtype).distance(
                &Tensor::ones([256], dtype),
                ..,
                Metric::Hamming
            )),
            [256.0]
        );
    }
}

#[test]
fn a_layer_without_biases_equals_one_whose_biases_are_zero() {
    fn check<L: Parameters<Backend = keepdim::Dyn> + Clone>(
        mut layer: L,
        strip: fn(L) -> L,
        run: impl Fn(&L) -> Tensor,
    ) {
        let bare = strip(layer.clone());
        bare.visit(|name, _| assert!(!name.to_string().contains("bias")));
        layer.visit_mut(|name, array| *array *= i32::from(!name.to_string().contains("bias")));
        assert_eq!(run(&bare).to_vec::<f32>().unwrap(), run(&layer).to_vec::<f32>().unwrap());
    }
    let (init, x) = (&mut Init::new(0), Tensor::normal([3, 4], F32, &mut Rng::new(1)));
    check(LayerNorm::new(4, init), LayerNorm::without_bias, |layer| layer.forward(&x));
    check(GruCell::new(4, 4, init), GruCell::without_bias, |layer| layer.forward(&x, &x));
    check(MultiheadAttention::new(4, 2, init), MultiheadAttention::without_bias, |layer| {
        layer.forward(&x, &x, &x, None)
    });
}
