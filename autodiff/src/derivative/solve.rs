//! Linear systems, solved by conjugate gradients and differentiated implicitly.

use crate::backend::Saves;
use crate::dtype::Takes;
use crate::tape::{Backward, Pass, Storage, Sweep, Time};
use crate::{Array, Backend, DType, ErrorKind, Result, Saved};

/// Solves `A x + ridge x = b`, where `A` is a symmetric, positive definite, linear function.
///
/// `A` is never formed, so with a [`lazy`](Array::lazy) kernel the memory is linear. The solution
/// has derivatives of every order, in `b` and in whatever `A` captures. Each is one more solve, and
/// does not depend on the iterations that were taken.
///
/// ```
/// # use keepdim::prelude::*;
/// let (a, b) = (Tensor::new([[3.0, 1.0], [1.0, 2.0]]), Tensor::new([6.0, 7.0]));
/// let x = ConjugateGradient::new().with_ridge(1.0).solve(|v| a.matmul(v), &b);
/// assert!(x.allclose(&Tensor::new([1.0, 2.0]), 1e-8, 0.0).item::<bool>()?);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct ConjugateGradient {
    ridge: f64,
    tolerance: Option<f64>,
    max_iterations: usize,
}

impl Default for ConjugateGradient {
    fn default() -> Self {
        Self::new()
    }
}

type Linear<'a, B> = dyn FnMut(&Array<B>) -> Array<B> + 'a;

impl ConjugateGradient {
    /// No ridge, at most 1,000 iterations, and a tolerance of 1e-4 in `f32` and 1e-10 in `f64`.
    pub const fn new() -> Self {
        Self { ridge: 0.0, tolerance: None, max_iterations: 1000 }
    }

    /// Sets what is added to the diagonal. To learn it, add it inside the function instead.
    pub const fn with_ridge(self, ridge: f64) -> Self {
        Self { ridge, ..self }
    }

    /// Sets the longest residual that counts as solved, as a share of the length of `b`.
    pub const fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Sets the number of iterations after which it fails.
    pub const fn with_max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// The solution, which has the type of `b`, as must each result of `a`. All of `b` is one
    /// vector, whatever its shape, so a matrix of right-hand sides is solved at once.
    ///
    /// It fails unless the true residual meets the tolerance. It reads values to know when to stop,
    /// so it cannot be traced, though `a` may call a function that was.
    #[track_caller]
    pub fn solve<B: Backend>(
        &self,
        mut a: impl FnMut(&Array<B>) -> Array<B>,
        b: &Array<B>,
    ) -> Array<B> {
        // An error inside `a` keeps the place where it arose.
        let mut inner = None;
        let mut checked = |v: &Array<B>| {
            let image = a(v).forced();
            if image.is_failed() {
                inner = Some(image.clone());
            }
            image
        };
        let x = b.op("ConjugateGradient::solve", |_| {
            let x = self.iterate(&mut checked, b)?;
            let records = const { <B::Tape as Storage<B>>::RECORDS };
            let probe =
                if records { x.variable(B::Tape::new_level(&x.device().0)) } else { x.clone() };
            probe.set_open(true);
            let image = checked(&probe);
            probe.set_open(false);
            let image = image.check()?;
            self.check_linear(&x, &image.detach(), &b.detach())?;
            Ok(self.record(x, b, &Operator { probe, image }))
        });
        inner.unwrap_or(x)
    }

    /// The solution, as a constant.
    fn iterate<B: Backend>(&self, a: &mut Linear<'_, B>, b: &Array<B>) -> Result<Array<B>> {
        let ty = b.ty()?;
        Takes::Floats.check(ty.dtype)?;
        let tolerance = self.tolerance_for(ty.dtype);
        if !(tolerance > 0.0 && self.ridge.is_finite()) {
            return Err(
                ErrorKind::argument("the tolerance must be above 0, and the ridge finite").into()
            );
        }
        let mut apply = |v: &Array<B>| -> Result<Array<B>> {
            let image = a(v).detach();
            image.ty()?.require(&ty)?;
            Ok(v * self.ridge + image)
        };
        let number = |x: Array<B>| x.nth(0).map(|x| x.to_f64());
        let dot = |u: &Array<B>, v: &Array<B>| number((u * v).sum(..));

        // With its largest element at 1, no square overflows or vanishes.
        let b = b.detach().eval()?;
        let scale = number(b.norm(.., f64::INFINITY))?;
        if !scale.is_finite() {
            return Err(ErrorKind::argument("the right-hand side must be finite").into());
        } else if scale == 0.0 {
            return apply(&b).map(|_| b);
        }
        let b = b / scale;
        let (mut x, mut residual, mut direction) = (b.zeros_like(), b.clone(), b.clone());
        let length = dot(&b, &b)?;
        let (goal, mut error) = (length * tolerance * tolerance, length);
        for _ in 0..self.max_iterations {
            let image = apply(&direction)?;
            let curvature = dot(&direction, &image)?;
            if !(curvature > 0.0 && curvature.is_finite()) {
                let reason = "the function is not finite and positive definite: try a larger ridge";
                return Err(ErrorKind::argument(reason).into());
            }
            x = &direction * (error / curvature) + x;
            residual -= image * (error / curvature);
            let previous = core::mem::replace(&mut error, dot(&residual, &residual)?);
            if error > goal {
                direction = direction * (error / previous) + &residual;
                continue;
            }
            // The running residual drifts from the true one, so check that, and restart from it.
            residual = &b - apply(&x)?;
            (error, direction) = (dot(&residual, &residual)?, residual.clone());
            if error <= goal {
                return (x * scale).check();
            }
        }
        let residual = libm::sqrt(error / length);
        Err(ErrorKind::NotConverged { iterations: self.max_iterations, residual, tolerance }.into())
    }

    /// The iterations ran at another scale, so a function that is not linear misses `b` here.
    fn check_linear<B: Backend>(&self, x: &Array<B>, image: &Array<B>, b: &Array<B>) -> Result<()> {
        let largest = |x: &Array<B>| x.norm(.., f64::INFINITY).nth(0).map(|x| x.to_f64());
        let ty = b.ty()?;
        let allowed =
            self.tolerance_for(ty.dtype).max(1e-4) * 10.0 * libm::sqrt(ty.shape.count() as f64);
        if largest(&(x * self.ridge + image - b))? <= allowed * largest(b)? {
            return Ok(());
        }
        Err(ErrorKind::argument("the function is not linear").into())
    }

    fn tolerance_for(&self, dtype: DType) -> f64 {
        self.tolerance.unwrap_or(if dtype == DType::F32 { 1e-4 } else { 1e-10 })
    }

    fn record<B: Backend>(&self, x: Array<B>, b: &Array<B>, a: &Operator<B>) -> Array<B> {
        if !b.is_tracked() && !a.is_tracked() {
            return x;
        }
        let step = Backward::Solve(*self, Self::rule);
        // An entry links only to what is open.
        a.probe.set_open(true);
        let x = x.record(&step, &[b, &a.probe, &a.image], Saves::INPUTS.and(Saves::OUTPUT));
        a.probe.set_open(false);
        x
    }

    /// With `A λ = g`, the gradient of `b` is `λ`, and that of what `A` captured is the gradient of
    /// `-λ · A x` with `λ` and `x` held still.
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>, sweep: &mut Sweep<B>) {
        let (b, a) =
            (at.linked_input(0), Operator { probe: at.linked_input(1), image: at.linked_input(2) });
        let mut lambda = match self.iterate(&mut |v| a.apply(v).forced(), &g) {
            Ok(lambda) => self.record(lambda, &g, &a),
            Err(error) => g.fail(error),
        };
        if !g.is_tracked() {
            lambda = at.pass().release(lambda);
        }
        if a.is_tracked() {
            // Only the new entries are swept here. What reaches `x` stays there, since the sweep
            // has passed its entry.
            let floor = B::Tape::new_level(&g.device().0);
            let image = a.apply(&at.output());
            if let Some(link) = image.link.clone() {
                sweep.add(link, -&lambda);
                sweep.run_above(floor);
            }
        }
        if let Some(link) = b.link.clone() {
            sweep.add(link, lambda);
        }
    }
}

/// A symmetric linear function as the tape holds it: one call of it, on a variable of its own. The
/// pullback of that call is the function again, so the closure need not outlive the solve.
struct Operator<B: Backend> {
    probe: Array<B>,
    image: Array<B>,
}

impl<B: Backend> Operator<B> {
    fn level(&self) -> Time {
        self.probe.link.as_ref().map_or(0, |link| B::Tape::header(link).levels.highest)
    }

    /// Whether the function captured a tracked array.
    fn is_tracked(&self) -> bool {
        self.image.levels().is_some_and(|levels| levels.lowest < self.level())
    }

    fn apply(&self, v: &Array<B>) -> Array<B> {
        let mut sweep = Sweep::new(v.device(), Pass::at(self.level()));
        if let Some(link) = self.image.link.clone() {
            sweep.add(link, v.clone());
        }
        sweep.run();
        sweep.gradient(&self.probe).unwrap_or_else(|| v.zeros_like())
    }
}
