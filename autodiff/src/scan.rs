//! A loop over the first axis of a sequence.

use crate::parameters::{Node, walk, walk_mut};
use crate::tape::{common_length, map_arrays};
use crate::{Array, Backend, Caller, Error, ErrorKind, Parameters, Problem, Result};
use core::ops::Range;

/// The results of up to this many steps, or runs of steps, are joined at a time.
const FAN: usize = 8;

/// Calls `f` with a *carry* and each row of `xs` in turn. It gives the last carry, and the other results of `f`, stacked.
///
/// `f` gives the next carry, which has the types of `init`, and that step's result. All three may be structures of
/// arrays, and those of `xs` have one length. To go backward, flip them.
///
/// Under `jit` and export, `f` is traced once and stays a loop, so a long sequence takes no more planning or flash than a
/// short one. Under a derivative or `vmap`, each step is traced.
///
/// ```
/// # use keepdim::prelude::*;
/// let decay = |level: &Tensor, x: &Tensor| {
///     let next = level * 0.5 + x;
///     (next.clone(), next)
/// };
/// let (last, all) = scan(decay, &Tensor::new(0.0), &Tensor::new([4.0, 0.0, 1.0]));
/// assert_eq!((last.item::<f64>()?, all.to_vec::<f64>()?), (2.0, vec![4.0, 2.0, 2.0]));
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
#[must_use]
pub fn scan<C, X, Y>(f: impl Fn(&C, &X) -> (C, Y), init: &C, xs: &X) -> (C, Y)
where
    C: Parameters + Clone,
    X: Parameters<Backend = C::Backend> + Clone,
    Y: Parameters<Backend = C::Backend>,
{
    let scan = Scan { caller: Caller::of("scan"), f: &f, xs };
    match common_length(scan.caller, xs) {
        Ok(0) => (init.clone(), scan.of_nothing(init)),
        Ok(steps) => {
            let mut body =
                Body { scan: &scan, arguments: (init.clone(), xs.clone()), results: None };
            let is_loop = C::Backend::trace_loop(&mut body, steps, scan.caller);
            body.results.filter(|_| is_loop).unwrap_or_else(|| scan.run(init.clone(), 0..steps))
        }
        Err(error) => {
            let mut xs = xs.clone();
            map_arrays(&mut xs, |x| x.device().fail(error));
            let mut results = f(init, &xs);
            map_arrays(&mut results, |y| y.device().fail(error));
            results
        }
    }
}

/// The function of a [`scan`], for a back end that traces it.
pub trait LoopBody<B: Backend> {
    /// The carry, and the sequences. The back end replaces them by the arguments of one step.
    fn arguments(&mut self) -> [&mut Node<'_, B>; 2];

    /// Calls the function. The back end replaces its two results by those of the whole loop.
    fn call(&mut self) -> [&mut Node<'_, B>; 2];
}

struct Body<'a, C, X, Y> {
    scan: &'a Scan<'a, C, X, Y>,
    arguments: (C, X),
    results: Option<(C, Y)>,
}

impl<B: Backend, C, X, Y> LoopBody<B> for Body<'_, C, X, Y>
where
    C: Parameters<Backend = B> + Clone,
    X: Parameters<Backend = B> + Clone,
    Y: Parameters<Backend = B>,
{
    fn arguments(&mut self) -> [&mut Node<'_, B>; 2] {
        [&mut self.arguments.0, &mut self.arguments.1]
    }

    fn call(&mut self) -> [&mut Node<'_, B>; 2] {
        let (carry, y) = self.results.insert(self.scan.step(&self.arguments.0, &self.arguments.1));
        [carry, y]
    }
}

struct Scan<'a, C, X, Y> {
    caller: Caller,
    f: &'a dyn Fn(&C, &X) -> (C, Y),
    xs: &'a X,
}

impl<B: Backend, C, X, Y> Scan<'_, C, X, Y>
where
    C: Parameters<Backend = B> + Clone,
    X: Parameters<Backend = B> + Clone,
    Y: Parameters<Backend = B>,
{
    /// One call of the function, whose results all fail if the carry changes its types.
    fn step(&self, carry: &C, x: &X) -> (C, Y) {
        let mut results = (self.f)(carry, x);
        if let Err(error) =
            require_same_types(carry, &results.0).and(require_same_types(&results.0, carry))
        {
            map_arrays(&mut results, |y| y.operation(self.caller, &[], |_| Err(error)));
        }
        results
    }

    fn run(&self, mut carry: C, steps: Range<usize>) -> (C, Y) {
        if steps.len() == 1 {
            let mut x = self.xs.clone();
            map_arrays(&mut x, |x| x.operation(self.caller, &[], |_| Ok(x.index(steps.start))));
            let (carry, mut y) = self.step(&carry, &x);
            map_arrays(&mut y, |y| y.operation(self.caller, &[], |_| Ok(y.unsqueeze(0))));
            return (carry, y);
        }
        let (length, mut joined, mut rest) =
            (steps.len().div_ceil(FAN), None, heapless::Vec::<Y, FAN>::new());
        for start in steps.clone().step_by(length) {
            let part;
            (carry, part) = self.run(carry, start..steps.end.min(start + length));
            if joined.is_none() { joined = Some(part) } else { drop(rest.push(part)) }
        }
        let mut joined = joined.expect("there is a step");
        let _ = walk_mut(&mut joined, |name, first| {
            if !first.is_absent() {
                let missing =
                    || first.device().fail(name.error(Problem::Mismatched).blamed_on(self.caller));
                let others =
                    rest.iter().map(|part| name.find(part).cloned().unwrap_or_else(missing));
                let parts: heapless::Vec<_, FAN> =
                    [first.clone()].into_iter().chain(others).collect();
                *first = first
                    .device()
                    .on_list(self.caller, &parts, |_| Ok(first.device().concat(&parts, 0)));
            }
            Ok(())
        });
        (carry, joined)
    }

    /// The stacked results of no steps. One call, on zeros, tells their types.
    fn of_nothing(&self, init: &C) -> Y {
        let mut x = self.xs.clone();
        map_arrays(&mut x, |x| {
            x.operation(self.caller, &[], |ty| {
                Ok(x.device().zeros(&ty.shape[1..], ty.dtype).lazy_like(x))
            })
        });
        let (_, mut y) = self.step(init, &x);
        map_arrays(&mut y, |y| {
            y.operation(self.caller, &[], |ty| {
                Ok(y.device().zeros(ty.shape.splice(0..0, &[0])?, ty.dtype))
            })
        });
        y
    }
}

/// Whether `next` has each array of `carry`, with the same type. An array that has failed keeps its own error.
fn require_same_types<B: Backend>(carry: &Node<'_, B>, next: &Node<'_, B>) -> Result<()> {
    walk(carry, |name, array| match name.find(next).map(Array::ty).zip(Some(array.ty())) {
        Some((Ok(next), Ok(own))) => next.require(&own).map_err(Error::from),
        Some(_) => Ok(()),
        None => Err(ErrorKind::argument("the carry must keep its structure").into()),
    })
}
