//! A loop over sequences.

use super::Graph;
use crate::{DType, Type};
use keepdim_shape::Shape;

/// Runs a `body` for each row of some sequences.
///
/// Its inputs are the first values of the *carries*, and then the sequences. The body takes the carries and a row of each
/// sequence, and gives the next carries and a row of each output. A value that it only reads is a carry that stays the same.
///
/// A value has one type, so its result is all its `parts` as bytes, and a [`Part`](super::Kind::Part) picks one out.
pub(crate) struct Scan {
    pub body: Graph,
    pub steps: usize,
    pub carries: usize,
    /// The number of carries, from the first on, that may change.
    pub changing: usize,
    /// The first byte and the type of the last value of each of those, and then of each whole output.
    pub parts: Vec<(usize, Type)>,
    pub packed: Type,
}

impl Scan {
    /// `None` if the outputs would be too large, or have too many axes.
    pub fn new(body: Graph, steps: usize, [changing, fixed]: [usize; 2]) -> Option<Self> {
        let (carries, mut parts, mut bytes) = (changing + fixed, Vec::new(), 0_usize);
        for position in (0..changing).chain(carries..body.outputs.len()) {
            let mut ty = body.values[body.outputs[position]].ty;
            if position >= carries {
                ty = Type::new(ty.dtype(), ty.shape().splice(0..0, &[steps]).ok()?);
            }
            parts.push((bytes, ty));
            bytes = bytes.checked_add(ty.bytes().checked_next_multiple_of(8)?)?;
        }
        Some(Self {
            body,
            steps,
            carries,
            changing,
            parts,
            packed: Type::new(DType::U8, Shape::new([bytes]).ok()?),
        })
    }
}
