//! Faster forms of some steps, for `f32`. Each gives its operation a loop of its own, and so takes more flash.

use super::{Memory, Place};
use crate::elementwise::runs::{RunLoop, by_runs};
use crate::op::{BinaryOp, ReduceOp, UnaryOp};

impl Memory<'_> {
    #[inline(never)]
    fn map_runs(
        &mut self,
        a: &Place<'_, f32>,
        b: Option<&Place<'_, f32>>,
        out: &Place<'_, f32>,
        run: RunLoop<f32>,
    ) {
        self.step(out, &|rest, out| {
            let b = b.map(|b| rest.operand(b)).transpose()?;
            by_runs(&rest.operand(a)?, b.as_ref(), out, run)
        });
    }

    /// As [`unary`](Self::unary), with more code and fewer instructions.
    pub fn unary_f32<O: UnaryOp<f32>>(&mut self, _op: O, x: &Place<'_, f32>, out: &Place<'_, f32>) {
        self.map_runs(x, None, out, |[x, _], out| {
            out.iter_mut().zip(x).for_each(|(out, &x)| *out = O::apply(x));
        });
    }

    /// As [`binary`](Self::binary), with more code and fewer instructions.
    pub fn binary_f32<O: BinaryOp<f32>>(
        &mut self,
        _op: O,
        a: &Place<'_, f32>,
        b: &Place<'_, f32>,
        out: &Place<'_, f32>,
    ) {
        self.map_runs(a, Some(b), out, |[a, b], out| {
            out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = O::apply(a, b));
        });
    }

    /// As [`reduce`](Self::reduce), with more code and fewer instructions.
    #[inline(never)]
    pub fn reduce_f32<R: ReduceOp>(
        &mut self,
        _op: R,
        x: &Place<'_, f32>,
        axes: &[usize],
        out: &Place<'_, f32>,
    ) {
        self.step(out, &|rest, out| {
            crate::reduce::inlined::<f32, R>(&rest.view(x)?, axes.iter().copied().collect(), out)
        });
    }

    /// [`float::matmul`](crate::float::matmul).
    #[inline(never)]
    pub fn matmul_f32(&mut self, a: &Place<'_, f32>, b: &Place<'_, f32>, out: &Place<'_, f32>) {
        self.step(out, &|rest, out| crate::float::matmul(rest.view(a)?, rest.view(b)?, out));
    }
}
