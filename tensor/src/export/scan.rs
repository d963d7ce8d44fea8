//! A scan as a `for` loop.
//!
//! Its body is planned as a program of its own, whose state is the carries. The arena of that is the scratch of one
//! instruction of the outer program, which takes over its storages.

use super::Options;
use super::calls::{Result, Writer};
use super::program::{Array, Instruction, Program, Work};
use crate::Type;
use crate::ir::Scan;
use keepdim_shape::Layout;

#[derive(Clone)]
pub(super) struct Loop {
    pub steps: usize,
    /// Its storages are those of the outer program from number `first` on.
    pub body: Program,
    pub first: usize,
    changing: usize,
    parts: Vec<(usize, Type)>,
}

impl Program {
    pub fn plan_loop(
        &mut self,
        scan: &Scan,
        inputs: &[Array],
        options: &Options,
    ) -> keepdim_kernels::Result<Loop> {
        let ty = |array: &Array, skipped: usize| {
            array.layout.shape().splice(0..skipped, &[]).map(|shape| Type::new(array.dtype, shape))
        };
        let (carries, sequences) = inputs.split_at(scan.carries);
        let carries =
            carries.iter().map(|carry| ty(carry, 0)).collect::<std::result::Result<Vec<_>, _>>()?;
        let rows = sequences
            .iter()
            .map(|sequence| ty(sequence, 1))
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let (mut body, first) = (
            Self::new(scan.body.clone(), &carries, &rows, options)?.allocate(None),
            self.storages.len(),
        );
        self.storages.append(&mut body.storages);
        body.renumber(first);
        Ok(Loop {
            steps: scan.steps,
            body,
            first,
            changing: scan.changing,
            parts: scan.parts.clone(),
        })
    }

    /// Adds `first` to the number of each storage.
    fn renumber(&mut self, first: usize) {
        let shift = |array: &mut Array| array.storage += first;
        self.state.iter_mut().chain(&mut self.inputs).chain(&mut self.outputs).for_each(shift);
        for Instruction { work, inputs, output, scratch, .. } in &mut self.instructions {
            inputs.iter_mut().chain([output]).chain(scratch).for_each(shift);
            if let Work::Loop(inner) = work {
                inner.body.renumber(first);
            }
        }
    }
}

impl Array {
    /// The array of type `ty` that begins at byte `start` of this one.
    pub fn part(&self, start: usize, ty: &Type) -> keepdim_kernels::Result<Self> {
        let (dense, offset) = (Layout::contiguous(*ty.shape()), start / ty.dtype().bytes());
        let layout =
            Layout::new(*ty.shape(), dense.strides(), offset, offset + ty.shape().count())?;
        Ok(Self { storage: self.storage, dtype: ty.dtype(), layout, cut: None })
    }

    pub fn is_empty(&self) -> bool {
        self.layout.shape().count() == 0
    }
}

impl Writer<'_> {
    pub fn looping(&mut self, scan: &Loop, instruction: &Instruction) -> Result<Vec<String>> {
        let Loop { steps, body, changing, .. } = scan;
        let (firsts, sequences) = instruction.inputs.split_at(body.state.len());
        let parts = scan.parts.iter().map(|(start, ty)| instruction.output.part(*start, ty));
        let parts = parts.collect::<keepdim_kernels::Result<Vec<_>>>()?;
        let (mut lines, mut inside) = (Vec::new(), Vec::new());
        for (first, carry) in pairs(firsts, &body.state) {
            lines.push(self.copy(first, carry)?);
        }
        for (sequence, row) in pairs(sequences, &body.inputs) {
            inside.push(format!(
                "memory.copy({}.row(step), {});",
                self.place(sequence)?,
                self.place(row)?
            ));
        }
        for instruction in
            body.instructions.iter().filter(|instruction| !instruction.output.is_empty())
        {
            inside.extend(self.instruction(instruction)?);
        }
        for (row, whole) in pairs(&body.outputs, &parts[*changing..]) {
            let (row, whole) = (self.place(row)?, self.place(whole)?);
            inside.push(format!("memory.copy_into({row}, {whole}.row(step), {whole});"));
        }
        lines.push(format!("for step in 0..{steps} {{"));
        lines.extend(inside.into_iter().map(|line| format!("    {line}")).chain(["}".into()]));
        for (carry, last) in pairs(&body.state, &parts[..*changing]) {
            lines.push(self.copy(carry, last)?);
        }
        Ok(lines)
    }
}

/// Each array with its counterpart, unless they are empty.
fn pairs<'a>(from: &'a [Array], to: &'a [Array]) -> impl Iterator<Item = (Array, Array)> + 'a {
    from.iter().copied().zip(to.iter().copied()).filter(|(from, _)| !from.is_empty())
}
