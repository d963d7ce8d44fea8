//! Recovers look-up tables.
//!
//! TensorFlow Lite Micro has few functions of int8, so the quantiser writes any other as `CAST` to int32, `ADD` of 128, and
//! `GATHER` from its 256 results. Those would work as they stand, but slowly, and with wide copies of the activations.

use super::operators::Call;
use super::{Frame, Importer, Position};
use crate::DType;
use crate::ir::layer::{Encoding, Layer, Operation};
use crate::model::tflite::lower::Lowered;
use crate::runtime::PreparedLayer;

impl<'a> Importer<'a> {
    /// If the operator at `position` is the last of those three, makes its `call` one look-up.
    pub(super) fn recover_table(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
        call: &mut Call<'a>,
    ) -> Option<()> {
        let operators = &frame.graph.operators[..=position.operator];
        let gather = operators.last().filter(|it| it.name == Ok("GATHER"))?;
        let ([table, indices], [result]) = gather.operands().ok()?;
        let producer = |tensor: usize, name| {
            operators.iter().rfind(|it| it.outputs == [tensor]).filter(|it| it.name == Ok(name))
        };
        let sum = producer(indices, "ADD").filter(|it| matches!(it.options.flag(0), Ok(false)))?;
        let ([widened, offset], [_]) = sum.operands().ok()?;
        let ([source], [_]) = producer(widened, "CAST")?.operands().ok()?;

        let [table, result, indices] = [table, result, indices].map(|it| &frame.graph.tensors[it]);
        let (offset, (slot, source)) =
            (self.read(frame, offset).ok()?.1, self.read(frame, source).ok()?);
        let is_table = indices.is("INT32")
            && source.dtype() == DType::I8
            && source.shape() == call.inputs[1].1.shape()
            && offset.integers("offsets").ok()? == [128]
            && table.sizes == [256]
            && (&table.scales, &table.zero_points) == (&result.scales, &result.zero_points);
        is_table.then_some(())?;
        let entries = call.inputs[0].1.constant("entries").ok()?.to_vec::<i8>().ok()?;
        let bytes = Encoding::plain(DType::I8);
        let layer = Layer::new(Operation::LookUp(entries.try_into().ok()?), &[bytes], bytes);
        let layer = PreparedLayer::new(layer, &[*source.shape()], *source.shape()).ok()?;
        (call.lowered, call.inputs) =
            (Lowered::new([0], move |x| layer.apply(x)), vec![(slot, source)]);
        Some(())
    }
}
