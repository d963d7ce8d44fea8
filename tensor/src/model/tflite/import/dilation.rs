//! Recovers dilated convolutions.
//!
//! With an open batch, the converter writes one as `SPACE_TO_BATCH_ND`, a plain convolution, and
//! `BATCH_TO_SPACE_ND`. Those would work as they stand, but with two copies of the activations, and with
//! windows that are computed only to be cropped.

use super::operators::Call;
use super::{Frame, Importer, Position, Value};
use crate::Type;
use crate::model::tflite::lower::{Dilation, Entry, Lowered, pairs};
use crate::model::tflite::operand::Operand;
use crate::model::tflite::runner::Slot;
use crate::model::tflite::{Result, schema};
use crate::runtime::placeholder;
use keepdim_shape::{Padding, Shape};

impl<'a> Importer<'a> {
    /// If the operator at `position` is the last of those three, the one convolution that replaces them. It has been
    /// lowered as `plain`, on `inputs`.
    pub(super) fn recover_dilation(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        plain: &Lowered,
        inputs: &[(Slot, Operand<'a>)],
    ) -> Result<Option<Call<'a>>> {
        let Some((index, entry, replaced)) = self.find_dilation(frame, position, inputs) else {
            return Ok(None);
        };
        let Ok(result) = (plain.function)(&[placeholder(inputs[0].1.ty)])[0].shape() else {
            return Ok(None);
        };
        let (images, convolution) =
            (*replaced.0.ty.shape(), Position { operator: index, ..position });
        let Call { lowered, inputs, record } =
            self.lower(frame, convolution, entry, Some(replaced), &mut Vec::new())?;
        // A sequence lacks the axis of size 1 that the convolution has.
        let lowered =
            lowered.before(0, move |x| x.reshape(images)).then(move |y| y.reshape(result));
        // The convolution has already been counted, with all its windows.
        self.operators
            .entry(convolution)
            .and_modify(|it| (it.macs, it.options) = (record.macs, record.options.clone()));
        Ok(Some(Call { lowered: Lowered { macs: 0, ..lowered }, inputs, record }))
    }

    /// The convolution's place in the graph, its entry, and its new input with the dilation.
    fn find_dilation(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        inputs: &[(Slot, Operand<'a>)],
    ) -> Option<(usize, &'static Entry, (Value, Dilation))> {
        (frame.graph.operators[position.operator].name == Ok("BATCH_TO_SPACE_ND")).then_some(())?;
        let index = producer(frame, position.operator)?;
        let (convolution, spread) =
            (&frame.graph.operators[index], &frame.graph.operators[producer(frame, index)?]);
        let (name, dilation_field) = match convolution.name {
            Ok(name @ "CONV_2D") => (name, 4),
            Ok(name @ "DEPTHWISE_CONV_2D") => (name, 5),
            _ => return None,
        };
        let is_one =
            |field| convolution.options.number_or(field, 1_i32).is_ok_and(|number| number == 1);
        let is_plain = convolution.options.flag(0).ok()?
            && [1, 2, dilation_field, dilation_field + 1].into_iter().all(is_one);
        (is_plain && spread.name == Ok("SPACE_TO_BATCH_ND")).then_some(())?;
        let ([source, blocks, paddings], [batched]) = spread.operands().ok()?;
        let (source, blocks, paddings) = (
            self.read(frame, source).ok()?,
            self.read(frame, blocks).ok()?.1,
            self.read(frame, paddings).ok()?.1,
        );
        let (batched, windows) =
            (self.read(frame, batched).ok()?.1, self.read(frame, convolution.inputs[0]?).ok()?.1);
        let (sums, count) = (
            self.read(frame, convolution.outputs[0]).ok()?.1,
            batched.shape().rank().checked_sub(2)?,
        );
        let factors = blocks.naturals("blocks", count).ok()?;
        let result = &frame.graph.tensors[frame.graph.operators[position.operator].outputs[0]];
        let is_unscaled = source.1.scaling().ok()? == windows.scaling().ok()?
            && sums.scaling().ok()? == result.scaling(sums.dtype()).ok()?;
        (is_unscaled && inputs[1].1.naturals("blocks", count).ok()? == factors).then_some(())?;

        // A sequence becomes an image whose height or width is 1, and back.
        let axes = match count {
            2 => &[1, 2][..],
            _ if windows.shape()[1] == 1 && sums.shape()[1] == 1 => &[2],
            _ => &[1],
        };
        let as_images = |shape: &Shape| {
            let mut sizes = [shape[0], 1, 1, *shape.last()?];
            axes.iter().zip(&shape[1..]).for_each(|(&axis, &size)| sizes[axis] = size);
            Shape::new(sizes).ok()
        };
        (as_images(batched.shape())? == *windows.shape()
            && as_images(inputs[0].1.shape())? == *sums.shape())
        .then_some(())?;
        let mut dilation = Dilation { factors: [1; 2], padding: [Padding::Explicit(0, 0); 2] };
        let (paddings, crops) = (pairs(&paddings, count).ok()?, pairs(&inputs[2].1, count).ok()?);
        for (k, &axis) in axes.iter().enumerate() {
            let (before, after) =
                (paddings[k].0.checked_sub(crops[k].0)?, paddings[k].1.checked_sub(crops[k].1)?);
            (dilation.factors[axis - 1], dilation.padding[axis - 1]) =
                (factors[k], Padding::Explicit(before, after));
        }
        let ty = Type::new(source.1.dtype(), as_images(source.1.shape())?);
        Some((
            index,
            Entry::named(name)?,
            (Value { slot: source.0, ty, known: source.1.known }, dilation),
        ))
    }
}

/// The operator that computes the first input of operator `index`, apart from reshapes that keep its scaling.
fn producer(frame: &Frame<'_>, mut index: usize) -> Option<usize> {
    let schema::Graph { operators, tensors, .. } = frame.graph;
    loop {
        let tensor = (*operators[index].inputs.first()?)?;
        index = operators[..index].iter().rposition(|operator| operator.outputs == [tensor])?;
        if !matches!(operators[index].name, Ok("RESHAPE" | "EXPAND_DIMS" | "SQUEEZE")) {
            return Some(index);
        }
        let (from, to) = (&tensors[(*operators[index].inputs.first()?)?], &tensors[tensor]);
        (from.scales == to.scales && from.zero_points == to.zero_points).then_some(())?;
    }
}
