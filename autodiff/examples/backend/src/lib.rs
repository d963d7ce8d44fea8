//! A back end with its own storage and its own loops, which run none of keepdim's kernels.
//!
//! This file is the storage, and `loops.rs` has the primitives. `cargo test --package naive-backend`
//! checks both against the conformance cases.

mod loops;

use keepdim_autodiff::backend::{HeapTape, Primitive};
use keepdim_autodiff::{Backend, Constant, DType, Error, ErrorKind, Type};
use std::rc::Rc;

/// The back end. `Array<Naive>` has keepdim's operations and all their derivatives.
#[derive(Clone, Debug)]
pub struct Naive;

/// A row-major array. Every dtype is held as `f64`, so that one loop serves them all.
#[derive(Debug)]
pub struct Buffer {
    ty: Type,
    elements: Vec<f64>,
}

/// A back end's value is an array, or the error that took its place.
type Value = Result<Rc<Buffer>, Error>;

impl Backend for Naive {
    type Device = ();
    type Value = Value;
    type Tape = HeapTape;
    const DTYPES: &'static [DType] =
        &[DType::F32, DType::F64, DType::I32, DType::I64, DType::I8, DType::U8, DType::Bool];

    fn device(_: &Value) {}

    fn inspect(value: &Value) -> Result<Type, Error> {
        Ok(buffer(value)?.ty)
    }

    fn fail(_: &(), error: Error) -> Value {
        Err(error)
    }

    fn upload(_: &(), ty: &Type, fill: &mut dyn FnMut(&mut [u8])) -> Result<Value, ErrorKind> {
        let mut bytes = filled(ty.bytes(), 0)?;
        fill(&mut bytes);
        let elements = bytes.chunks(ty.dtype().bytes()).map(|bytes| match ty.dtype() {
            DType::F32 => f32::read(bytes).into(),
            DType::F64 => f64::read(bytes),
            DType::I64 => i64::read(bytes) as f64,
            _ => u8::read(bytes).into(),
        });
        store(ty, elements.collect())
    }

    fn download(value: &Value, first: usize, out: &mut [u8]) -> Result<(), Error> {
        let Buffer { ty, elements } = buffer(value)?;
        for (bytes, &x) in out.chunks_mut(ty.dtype().bytes()).zip(&elements[first..]) {
            match ty.dtype() {
                DType::F32 => (x as f32).write(bytes),
                DType::F64 => x.write(bytes),
                DType::I64 => (x as i64).write(bytes),
                _ => (x as u8).write(bytes),
            }
        }
        Ok(())
    }

    fn apply<P: Primitive>(op: &P, inputs: &[&Value], output: &Type) -> Result<Value, ErrorKind> {
        // No input has failed.
        let inputs: Vec<_> = inputs.iter().flat_map(|value| buffer(value)).collect();
        store(output, loops::evaluate(op.descriptor(), &inputs, output)?)
    }
}

fn buffer(value: &Value) -> Result<&Buffer, Error> {
    value.as_deref().map_err(|error| *error)
}

/// Rounds `elements` to the dtype of `ty`, or refuses what an `f64` cannot stand for.
fn store(ty: &Type, mut elements: Vec<f64>) -> Result<Value, ErrorKind> {
    for x in &mut elements {
        *x = match ty.dtype() {
            DType::F32 => (*x as f32).into(),
            DType::F64 => *x,
            DType::I64 if x.abs() < 2_f64.powi(53) => x.trunc(),
            // The constants of a scalar function are bytes.
            DType::U8 if (0.0..256.0).contains(x) => x.trunc(),
            DType::Bool => (*x != 0.0).into(),
            DType::I64 | DType::U8 => return Err(ErrorKind::Unsupported { what: "overflow" }),
            other => return Err(ErrorKind::Unsupported { what: other.name() }),
        };
    }
    Ok(Ok(Rc::new(Buffer { ty: *ty, elements })))
}

/// As `vec!`, with an error for a size that no memory holds.
fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>, ErrorKind> {
    let (mut items, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    items.try_reserve_exact(len).or(Err(ErrorKind::OutOfMemory { bytes }))?;
    items.resize(len, value);
    Ok(items)
}
