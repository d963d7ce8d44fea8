//! Every primitive must have its derivative checked. A back end that watches tells which have.

use keepdim::backend::{HeapTape, Op, Primitive};
use keepdim::shape::{Window, keep, step};
use keepdim::{Array, Backend, DType, Dyn, Error, ErrorKind, Order, Rng, Type, Value};
use keepdim::{grad, gradcheck, scalar_fn};
use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local!(static SEEN: RefCell<BTreeSet<&'static str>> = RefCell::default());

/// `Dyn`, but it notes each primitive.
#[derive(Clone, Debug)]
struct Watched;

impl Backend for Watched {
    type Device = ();
    type Value = Value;
    type Tape = HeapTape;
    const DTYPES: &'static [DType] = DType::ALL;
    // Some fast paths are offered only to a back end that has lazy values.
    const DEFERS: bool = true;

    fn device(_: &Value) {}

    fn inspect(value: &Value) -> Result<Type, Error> {
        Dyn::inspect(value)
    }

    fn fail((): &(), error: Error) -> Value {
        Dyn::fail(&Default::default(), error)
    }

    fn upload((): &(), ty: &Type, fill: &mut dyn FnMut(&mut [u8])) -> Result<Value, ErrorKind> {
        Dyn::upload(&Default::default(), ty, fill)
    }

    fn download(value: &Value, first: usize, out: &mut [u8]) -> Result<(), Error> {
        Dyn::download(value, first, out)
    }

    fn apply<P: Primitive>(
        primitive: &P,
        inputs: &[&Value],
        output: &Type,
    ) -> Result<Value, ErrorKind> {
        SEEN.with_borrow_mut(|seen| seen.insert(primitive.descriptor().name()));
        Dyn::apply(primitive, inputs, output)
    }

    fn takes_fast_path(_: &Op, _: &Value) -> bool {
        true
    }
}

type X = Array<Watched>;
type Function = fn(&X, &X) -> X;

fn indices(x: &X) -> X {
    x.argsort(-1, Order::Descending).slice(1.., -1).tile([2])
}

fn square(x: &X) -> X {
    x.slice(1.., -1) + X::eye(2, DType::F64) * 2
}

fn gram(x: &X) -> X {
    x.matmul(&x.transpose(1, 2))
}

/// For each primitive, a function of two `[2, 2, 3]` arrays whose forward pass applies it.
const CHECKS: &[(&str, Function)] = &[
    ("Neg", |a, _| -a),
    ("Abs", |a, b| (a - b).abs()),
    ("Sign", |a, b| (a - b).sign() * a),
    ("Square", |a, _| a.square()),
    ("Relu", |a, b| (a - b).relu()),
    ("Sqrt", |a, _| a.sqrt()),
    ("Exp", |a, _| a.exp()),
    ("Expm1", |a, _| a.expm1()),
    ("Log", |a, _| a.log()),
    ("Log1p", |a, _| a.log1p()),
    ("Sin", |a, _| a.sin()),
    ("Cos", |a, _| a.cos()),
    ("Tanh", |a, _| a.tanh()),
    ("Erf", |a, _| a.erf()),
    ("Sigmoid", |a, _| a.sigmoid()),
    ("Floor", |a, _| a.floor() * a),
    ("Ceil", |a, _| a.ceil() * a),
    ("Round", |a, _| a.round() * a),
    // Between floats, the gradient is checked by the conformance cases: f32 is too coarse here.
    ("Cast", |a, _| a.cast(DType::I32).cast(DType::F64) * a),
    ("Add", |a, b| a + b),
    ("Sub", |a, b| a - b),
    ("Mul", |a, b| a * b),
    ("Div", |a, b| a / b),
    ("Pow", |a, b| a.pow(b)),
    ("Atan2", |a, b| a.atan2(b - 1)),
    ("Maximum", |a, b| a.maximum(b)),
    ("Minimum", |a, b| a.minimum(b)),
    ("Gate", |a, b| grad(|a| ((a - 1).relu() * b).sum(..), a)),
    ("Equal", |a, b| a.eq(b).select(a, b)),
    ("NotEqual", |a, b| a.ne(b).select(a, b)),
    ("Less", |a, b| a.lt(b).select(a, b)),
    ("LessEqual", |a, b| a.le(b).select(a, b)),
    ("Select", |a, b| a.gt(1).select(a, b)),
    ("Map", |a, b| keepdim::ScalarFn::apply(&scalar_fn!(|a, b| a.sin() / b), [a, b])),
    ("Sum", |a, _| a.sum([0, 2])),
    ("Max", |a, _| a.max([0, 2])),
    ("Min", |a, _| a.min(1)),
    ("ArgMax", |a, b| b.gather(&a.argmax(keep(1)), 1)),
    ("ArgMin", |a, b| b.gather(&a.argmin(keep(2)), 2)),
    ("ArgTopK", |a, _| a.topk(2, -1, Order::Ascending)),
    ("CumSum", |a, _| a.cumsum(-1)),
    ("Reshape", |a, _| a.reshape([3, 4])),
    ("Broadcast", |a, _| a.unsqueeze(1).broadcast_to([2, 2, 2, 3])),
    ("Permute", |a, _| a.permute([2, 0, 1])),
    ("Slice", |a, _| a.slice(step(.., -2), -1)),
    ("Unslice", |a, _| grad(|a| a.slice(step(.., -2), -1).exp().sum(..), a)),
    ("Contiguous", |a, _| a.flip(0).contiguous()),
    ("Concat", |a, b| X::concat(&[a, &b.slice(1.., 1), a], 1)),
    ("Gather", |a, b| a.gather(&indices(b), -1)),
    ("ScatterAdd", |a, b| {
        a.scatter_add(&indices(b), &b.reshape([2, 2, 3]).tile([2]).slice(..4, -1), -1)
    }),
    ("Matmul", |a, b| a.matmul(&b.transpose(1, 2)).linear(&b.index((0, .., 1..)), None)),
    ("Convolve", |a, b| a.conv1d(b, Window::new().with_padding([2]).with_stride([2]), 1)),
    ("ConvolveInputAdjoint", |a, b| a.conv_transpose1d(b, Window::new().with_stride([2]), 2, [1])),
    ("ConvolveWeightAdjoint", |a, b| {
        grad(|b| a.conv1d(b, Window::new().with_padding([1]), 1).sin().sum(..), b)
    }),
    ("WindowArgMax", |a, _| a.max_pool1d([2], Window::new())),
    ("Lgamma", |a, _| (a - 2.1).lgamma()),
    ("Remainder", |a, b| (a * 3) % b),
    ("SetSlice", |a, b| {
        let mut a = a.clone();
        a.set_slice(step(.., -2), -1, b.slice(1.., -1));
        a
    }),
    ("ScatterMax", |a, b| a.scatter_max(&indices(b).slice(1.., -1), b, -1)),
    ("Cholesky", |a, _| gram(a).cholesky()),
    ("Lu", |a, _| square(a).inv()),
    ("LuSolve", |a, b| square(a).solve(b)),
    ("TriangularSolve", |a, b| square(a).solve_triangular(b, keepdim::Triangle::Upper)),
    ("Determinant", |a, b| square(a).det() * square(b).logabsdet()),
    ("Qr", |a, _| X::concat(&<[_; 2]>::from(a.qr()), -1)),
    ("Eigh", |a, _| gram(a).eigh().1.square() * gram(a).eigvalsh().unsqueeze(1)),
    ("Svd", |a, _| a.svd().0.matmul(&a.svd().2) * a.svdvals().unsqueeze(2)),
    ("Fft", |a, b| X::stack(&[a, b], -1).fft().ifft().irfft(4).rfft()),
    ("Variance", |a, _| a.var([0, 1], 1)),
    ("ExpSum", |a, _| a.logsumexp([0, 2])),
    ("Distances", |a, b| a.cdist(b, 2.0)),
    ("Gelu", |a, b| (a - b).gelu()),
    ("GeluSlope", |a, b| grad(|a| (a.gelu() * b).sum(..), a)),
    ("Normalize", |a, b| a.layer_norm(&b.index((0, 0)), Some(&b.index((1, 0))), 0.1)),
    ("NormalizeAdjoint", |a, b| grad(|a| (a.rms_norm(&b.index((0, 0)), 0.1) * b).sum(..), a)),
    ("Softmax", |a, _| a.softmax(-1)),
    ("LogSoftmax", |a, _| a.log_softmax(-1)),
    ("Standardize", |a, _| a.standardize(-1, 0.1)),
    ("Attend", |a, b| keepdim::Attention::new().causal().apply(a, b, &(a * b))),
    ("AttendAdjoint", |a, b| grad(|a| (a.attention(&(a * b), b, None) * b).sum(..), a)),
];

#[test]
fn every_primitive_has_its_first_and_second_derivatives_checked() {
    let mut rng = Rng::new(3);
    let inputs = [(); 2].map(|()| X::uniform([2, 2, 3], 0.3..1.7, DType::F64, &mut rng));
    for name in Op::NAMES {
        let (_, f) = CHECKS
            .iter()
            .find(|(checked, _)| checked == name)
            .unwrap_or_else(|| panic!("{name} has no check"));
        SEEN.take();
        drop(f(&inputs[0], &inputs[1]).check().unwrap());
        assert!(SEEN.take().contains(name), "the check of {name} does not apply it");

        let gradient = |inputs: &[X; 2]| X::stack(&grad(|[a, b]| f(a, b).sin().sum(..), inputs), 0);
        gradcheck(|[a, b]| f(a, b), &inputs).unwrap_or_else(|error| panic!("{name}: {error}"));
        gradcheck(gradient, &inputs)
            .unwrap_or_else(|error| panic!("{name}, second order: {error}"));
    }
}
