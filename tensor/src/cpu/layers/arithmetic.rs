//! Functions of two arrays.

use super::constant::Describe;
use super::{Kernel, Placed, multiplier, narrow, ratio};
use crate::DType;
use crate::ir::layer::{self, Arithmetic};
use keepdim_kernels::int8::{Add, Mul, Multiplier};
use keepdim_kernels::{Error, Result, View};

pub(super) fn arithmetic(placed: &Placed<'_>, which: Arithmetic) -> Result<Kernel> {
    let ((a, to), b) = (placed.ends(), placed.layer.inputs[1]);
    let product = || Multiplier::of_product(a.scale(), b.scale(), to.scale());
    match (to.dtype, which) {
        (DType::I8, Arithmetic::Add | Arithmetic::Sub) => {
            let (operands, by) = common_scale(placed, which, 20)?;
            let add =
                Add::new([a, b].map(|it| narrow(it).zero_point()), operands, by, placed.output()?);
            let add = if which == Arithmetic::Sub { add.difference() } else { add };
            return Ok(int8(
                placed,
                add,
                ["add_int8", "add_broadcast_int8"],
                Add::run,
                Add::broadcast,
            ));
        }
        (DType::I8, Arithmetic::Mul) => {
            let mul = Mul::prepare([narrow(a), narrow(b)], narrow(to), placed.layer.activation)?;
            return Ok(int8(
                placed,
                mul,
                ["mul_int8", "mul_broadcast_int8"],
                Mul::run,
                Mul::broadcast,
            ));
        }
        _ => {}
    }
    let [Some(first), Some(second)] =
        [0, 1].map(|k| layer::stretch(&placed.shapes[k], placed.result))
    else {
        return Err(Error::Argument("an operand is stretched between its own axes"));
    };
    let (stretch, bounds) = (built!(quantized::Stretch(first, second)), placed.bounds()?);
    let zero_points = [a.zero_point(), b.zero_point()];
    let terms = |headroom: u32| {
        let (operands, by) = common_scale(placed, which, headroom)?;
        let term = |k: usize| {
            let (zero_point, by) = (zero_points[k], operands[k]);
            built!(quantized::Term(zero_point, headroom, by))
        };
        Ok::<_, Error>(([term(0), term(1)], by))
    };
    Ok(match which {
        Arithmetic::Add => {
            let (terms, by) = terms(15)?;
            function!(quantized::add(; stretch, terms, by, bounds), [i16, i16] => i16)
        }
        Arithmetic::Sub => {
            let (terms, by) = terms(15)?;
            function!(quantized::subtract(; stretch, terms, by, bounds), [i16, i16] => i16)
        }
        Arithmetic::SquaredDifference => {
            let (terms, by) = terms(if to.dtype == DType::I8 { 7 } else { 0 })?;
            activations!(to.dtype, T => function!(quantized::squared_difference(; stretch, terms, by, bounds), [T, T] => T))
        }
        Arithmetic::Mul => {
            let by = product()?;
            function!(quantized::multiply(; stretch, zero_points, by, bounds), [i16, i16] => i16)
        }
        Arithmetic::Div => {
            let by =
                multiplier(f64::from(a.scale()) / (f64::from(b.scale()) * f64::from(to.scale())))?;
            integers!(to.dtype, T => function!(quantized::divide(; stretch, zero_points, by, bounds), [T, T] => T); I8 i8)
        }
        Arithmetic::Prelu => {
            let by = [ratio(a, to)?, product()?];
            activations!(to.dtype, T => activations!(b.dtype, S => {
                function!(quantized::prelu(; stretch, zero_points, by, bounds), [T, S] => T)
            }))
        }
    })
}

/// What takes each operand to twice the larger scale, and what takes the result to the output's. The operands
/// have gained `headroom` bits.
fn common_scale(
    placed: &Placed<'_>,
    which: Arithmetic,
    headroom: u32,
) -> Result<([Multiplier; 2], Multiplier)> {
    let [a, b, to] = [placed.layer.inputs[0], placed.layer.inputs[1], placed.layer.output]
        .map(|it| f64::from(it.scale()));
    let (common, gain) = (2.0 * a.max(b), f64::from(1 << headroom));
    let result = if which == Arithmetic::SquaredDifference {
        common * common / (gain * gain * to)
    } else {
        common / (gain * to)
    };
    if result >= 1.0 && which != Arithmetic::SquaredDifference {
        return Err(Error::Argument("a sum's output scale is too small for its operands'"));
    }
    Ok(([multiplier(a / common)?, multiplier(b / common)?], multiplier(result)?))
}

type OnSlices<A> = fn(&A, &[i8], &[i8], &mut [i8]) -> Result;
type OnViews<A> = fn(&A, View<'_, i8>, View<'_, i8>, &mut [i8]) -> Result;

/// The first of the two kernels is the faster, and serves where the shorter operand just repeats from end to end.
fn int8<A: Describe>(
    placed: &Placed<'_>,
    layer: A,
    names: [&'static str; 2],
    run: OnSlices<A>,
    broadcast: OnViews<A>,
) -> Kernel {
    let [a, b] = [placed.shapes[0], placed.shapes[1]];
    if [a, b]
        .iter()
        .all(|shape| shape.count() == 1 || layer::stretch(shape, placed.result) == Some(1))
    {
        return Kernel::method((names[0], None), layer, move |layer, x, out| {
            run(layer, x[0], x[1], out)
        });
    }
    Kernel::method((names[1], None), layer, move |layer, x, out| {
        broadcast(layer, View::new(x[0], a)?, View::new(x[1], b)?, out)
    })
}
