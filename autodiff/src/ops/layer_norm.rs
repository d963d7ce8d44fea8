//! The fast paths of layer norm and RMS norm, and of their gradient. `normalize.rs` has the composites that
//! define them.

use super::prelude::*;
use crate::typed::floats;
use keepdim_kernels::Normalization;

impl Primitive for p::Normalize {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let kernel = Normalization { epsilon: self.epsilon as T, is_centred: self.is_centred };
            let bias = (call.inputs.len() > 2).then(|| call.dense(2));
            kernel.apply(call.view(0), call.dense(1), bias, call.output())
        }))
    }
}

impl Rule for p::Normalize {
    fn saves(wrt: usize) -> Saves {
        [Saves::input(0).and(Saves::input(1)), Saves::input(0), Saves::NOTHING][wrt]
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let rows = p::NormalizeAdjoint { epsilon: self.epsilon, is_centred: self.is_centred };
        match at.wrt() {
            0 => {
                let (x, weight) = (at.input(0), at.input(1));
                Array::fast_path_of(rows, &[&g, &x, &weight])
                    .unwrap_or_else(|| rows.project(&(g * weight), &x))
            }
            1 => over_rows(&(g * rows.normalized(&at.input(0)))),
            _ => over_rows(&g),
        }
    }
}

impl Primitive for p::NormalizeAdjoint {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let kernel = Normalization { epsilon: self.epsilon as T, is_centred: self.is_centred };
            kernel.adjoint(call.view(0), call.view(1), call.dense(2), call.output())
        }))
    }
}

impl Rule for p::NormalizeAdjoint {
    fn saves(_: usize) -> Saves {
        Saves::INPUTS
    }

    /// The primitive is `project(g * weight, x)`, and `h` is its gradient.
    fn rule<B: Backend>(&self, h: Array<B>, at: &Saved<B>) -> Array<B> {
        let [g, x, weight] = [0, 1, 2].map(|position| at.input(position));
        let projected = self.project(&h, &x);
        match at.wrt() {
            0 => projected * weight,
            1 => {
                let (pull, y) = (g * weight, self.normalized(&x));
                let dot = |a: &Array<B>, b: &Array<B>| (a * b).mean(keep(-1));
                let result = self.project(&pull, &x);
                let terms =
                    dot(&h, &result) * &y + dot(&pull, &y) * projected + dot(&h, &y) * result;
                terms * -self.scale(&x)
            }
            _ => over_rows(&(projected * g)),
        }
    }
}

impl p::NormalizeAdjoint {
    /// What each row is multiplied by.
    fn scale<B: Backend>(&self, x: &Array<B>) -> Array<B> {
        let square = if self.is_centred { x.var(keep(-1), 0) } else { x.square().mean(keep(-1)) };
        (square + self.epsilon).rsqrt()
    }

    fn normalized<B: Backend>(&self, x: &Array<B>) -> Array<B> {
        if self.is_centred { x.standardize(-1, self.epsilon) } else { x * self.scale(x) }
    }

    /// The Jacobian of [`normalized`](Self::normalized), which is symmetric, times `pull`.
    fn project<B: Backend>(&self, pull: &Array<B>, x: &Array<B>) -> Array<B> {
        let y = self.normalized(x);
        let level = if self.is_centred { pull - pull.mean(keep(-1)) } else { pull.clone() };
        (level - (pull * &y).mean(keep(-1)) * y) * self.scale(x)
    }
}

/// The sum over every axis but the last.
fn over_rows<B: Backend>(x: &Array<B>) -> Array<B> {
    x.sum(AxisSet::all(x.known().shape.rank().saturating_sub(1)))
}
