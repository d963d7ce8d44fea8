//! Runs each program and each of its derivatives under `vmap`, as the middle one of three samples.

use super::{Report, Suite};
use keepdim::shape::{MAX_RANK, Shape};
use keepdim::{Dyn, Parameters, Tensor, vmap};
use keepdim_conformance::{Arguments, Arrays, Cases, Program};

pub fn run(suites: &[Suite], report: &mut Report) {
    for suite in suites {
        let cell = report.cell(&suite.name, "vmap");
        for case in Cases::new(&suite.stream) {
            // A refusal's message names shapes and places, which a batch would change.
            let outcome = match case.is_refusal() {
                true => case.run::<Dyn>(&Default::default()),
                false => case.run_with::<Dyn>(&Default::default(), &mut batched),
            };
            cell.record(case.name().as_str(), &outcome);
        }
    }
}

/// The other two samples have each float argument reversed. Other arguments are shared.
fn batched(program: &Program<'_, Dyn>, arguments: &Arguments<Dyn>) -> Arrays<Dyn> {
    let is_float = |x: &Tensor| x.dtype().is_ok_and(|dtype| dtype.is_float());
    // A program with no float argument still has a batch.
    let mut stacks = vec![Tensor::zeros([3], keepdim::DType::F32)];
    arguments.visit(|_, x| {
        if is_float(x) {
            let (own, reversed) = (with_room(x), with_room(&x.flip(..)));
            stacks.push(Tensor::stack(&[&reversed, &own, &reversed], 0));
        }
    });
    let mut shapes = Vec::new();
    let sample = |samples: &Vec<Tensor>| {
        let (mut arguments, mut samples) = (arguments.clone(), samples.iter().skip(1));
        arguments.visit_mut(|_, x| {
            if let Some((shape, sample)) =
                x.shape().ok().filter(|_| is_float(x)).and_then(|it| Some((it, samples.next()?)))
            {
                *x = sample.reshape(shape);
            }
        });
        let mut results = program(&arguments);
        results.visit_mut(|_, y| {
            shapes.push(y.shape().unwrap_or(Shape::SCALAR));
            *y = with_room(y);
        });
        results
    };
    let mut results = vmap(sample, &stacks);
    let mut shapes = shapes.into_iter();
    results.visit_mut(|_, y| *y = y.index(1).reshape(shapes.next().unwrap_or_default()));
    results
}

/// `x`, flattened if it has no room for another axis.
fn with_room(x: &Tensor) -> Tensor {
    if x.shape().is_ok_and(|shape| shape.rank() == MAX_RANK) { x.flatten(0, -1) } else { x.clone() }
}
