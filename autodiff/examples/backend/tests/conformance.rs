//! The back end passes the project's cases, and stops passing them when one primitive is wrong.

use keepdim_autodiff::backend::{HeapTape, Primitive};
use keepdim_autodiff::{Array, Backend, Device, Error, ErrorKind, Type, grad, scalar_fn};
use keepdim_conformance::{Report, SUITES, Suite, check};
use naive_backend::Naive;

fn small_suites() -> Vec<Suite<'static>> {
    SUITES.iter().copied().filter(|suite| suite.name != "large").collect()
}

#[test]
fn it_passes_every_case_that_it_supports() {
    let report = check(&Device::<Naive>::default(), &small_suites()).unwrap();
    println!("{report}");
    assert!(report.is_success(), "{report}");
    let lacking = "ArgMax ArgMin ArgTopK Atan2 Convolve ConvolveInputAdjoint CumSum Div Erf \
                   WindowArgMax i32 i8 overflow";
    assert!(report.unsupported.keys().copied().eq(lacking.split(' ')), "{report}");
}

/// No case has a scalar function with constants.
#[test]
fn a_scalar_function_gets_its_constants() -> Result<(), Error> {
    let (device, slope) = (Device::<Naive>::default(), 0.25);
    let leaky = scalar_fn!(|x| if x > 0.0 { x * x } else { slope * x });
    let slopes = |x: Array<Naive>| grad(|x| x.map(leaky).sum(..), &x);
    assert_eq!(slopes(device.array([-1.0_f32, 3.0])).to_vec::<f32>()?, [0.25, 6.0]);
    assert_eq!(slopes(device.array([-1.0_f64, 3.0])).to_vec::<f64>()?, [0.25, 6.0]);
    Ok(())
}

type Value = <Naive as Backend>::Value;

/// Turns the inputs and the right result of a primitive into a wrong result.
type Mistake =
    fn(&[Array<Naive>], Result<Array<Naive>, ErrorKind>) -> Result<Array<Naive>, ErrorKind>;

/// [`Naive`], with a mistake in the primitive that its device names.
#[derive(Clone, Debug)]
struct Wrong;

impl Backend for Wrong {
    type Device = (&'static str, Mistake);
    type Value = (Value, Self::Device);
    type Tape = HeapTape;
    const DTYPES: &'static [keepdim_autodiff::DType] = Naive::DTYPES;

    fn device(value: &Self::Value) -> Self::Device {
        value.1
    }

    fn inspect(value: &Self::Value) -> Result<Type, Error> {
        Naive::inspect(&value.0)
    }

    fn fail(device: &Self::Device, error: Error) -> Self::Value {
        (Err(error), *device)
    }

    fn upload(
        device: &Self::Device,
        ty: &Type,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Self::Value, ErrorKind> {
        Ok((Naive::upload(&(), ty, fill)?, *device))
    }

    fn download(value: &Self::Value, first: usize, out: &mut [u8]) -> Result<(), Error> {
        Naive::download(&value.0, first, out)
    }

    fn apply<P: Primitive>(
        op: &P,
        inputs: &[&Self::Value],
        output: &Type,
    ) -> Result<Self::Value, ErrorKind> {
        let (values, (name, mistake)): (Vec<_>, _) =
            (inputs.iter().map(|x| &x.0).collect(), inputs[0].1);
        let mut result = Naive::apply(op, &values, output).map(Array::from_value);
        if op.descriptor().name() == name {
            let arrays: Vec<_> = values.into_iter().cloned().map(Array::from_value).collect();
            result = mistake(&arrays, result);
        }
        Ok((result?.value().clone(), (name, mistake)))
    }
}

#[track_caller]
fn assert_named(name: &'static str, mistake: Mistake) -> Report {
    let report = check(&Device::<Wrong>::new((name, mistake)), &small_suites()).unwrap();
    assert!(!report.is_success(), "a wrong {name} passed");
    assert_eq!(Vec::from_iter(report.suspects()), [(name, report.failures.len())], "{report}");
    report
}

#[test]
fn a_wrong_primitive_is_named() {
    assert_named("Exp", |_, y| Ok(y? * 1.001));
    assert_named("Sub", |x, _| Ok(&x[1] - &x[0]));
    assert_named("Max", |_, y| Ok(y?.abs()));
    assert_named("Cos", |_, y| Ok(-y?));
    assert_named("Unslice", |_, y| Ok(y?.flip(..)));
    assert_named("Matmul", |_, y| Ok(y?.flip(-1)));
    assert_named("Map", |_, y| Ok(-y?));
    assert_named("Sum", |_, y| Ok(y?.unsqueeze(0)));
    assert_named("Gather", |x, y| y.or(Ok(x[0].clone())));
    assert_named("Tanh", |_, _| panic!("a loop went astray"));
}

#[test]
fn a_primitive_that_is_wrong_only_in_a_gradient_is_named() {
    let report = assert_named("Gate", |x, _| Ok(x[0].clone()));
    // The output of this case is right, and none of its steps is a `Gate`.
    let relu = report.failures.iter().find(|failure| failure.case == "relu/plain").unwrap();
    assert!(relu.why.starts_with("grads[0] of relu"), "{relu}");
    assert!(relu.to_string().contains("`Gate` of f64[2, 4]"), "{relu}");
}
