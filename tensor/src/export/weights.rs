//! The file of weights that a module may read in place of statics. `keepdim_kernels::weights` has the format.
//!
//! Each use of a number or an array gets a slot of its own, so the module's text does not depend on which happen to be equal.
//! Equal arrays are stored once behind their slots.

use crate::cpu::layers::constant::Form;
use keepdim_kernels::int8::Multiplier;
use keepdim_kernels::weights::{HEADER, PACKING, seal};
use std::collections::HashMap;

/// The module's variable for the open file.
pub(super) const FILE: &str = "weights.0";

#[derive(Default)]
pub(super) struct Weights {
    slots: Vec<[u8; 4]>,
    /// Each slot that points to an array, and the position of that in `arrays`.
    pointers: Vec<(usize, usize)>,
    arrays: Vec<u8>,
    positions: HashMap<Vec<u8>, usize>,
}

impl Weights {
    /// An expression for the number of type `ty` that has these `bytes`.
    pub fn number(&mut self, ty: &str, bytes: &[u8]) -> String {
        let slot = self.slots.len();
        let padded = |part: &[u8]| std::array::from_fn(|k| part.get(k).copied().unwrap_or(0));
        self.slots.extend(bytes.chunks(4).map(padded));
        format!("{FILE}.number::<{ty}>({slot})")
    }

    /// An expression for a slice of `len` elements that has these `bytes`.
    pub fn array(&mut self, element: &str, len: usize, bytes: &[u8]) -> String {
        format!("{FILE}.array::<{element}>({}, {len})", self.pointer(bytes))
    }

    /// An expression for an array of a layer's, if its `items` are numbers or multipliers.
    pub fn items(&mut self, element: &str, items: &[Form], is_borrowed: bool) -> Option<String> {
        let (mut bytes, len) = (Vec::new(), items.len());
        for item in items {
            match item {
                Form::Number(number) => bytes.extend(number.bytes()),
                Form::New(fields, _) if element == "Multiplier" && is_borrowed => {
                    let field = |k: usize| match &fields[k].form {
                        Form::Number(number) => {
                            number.bytes().try_into().ok().map(i32::from_le_bytes)
                        }
                        _ => None,
                    };
                    let pair = Multiplier::new(field(0)?, field(1)?).to_pair();
                    bytes.extend(pair.map(i32::to_le_bytes).as_flattened());
                }
                _ => return None,
            }
        }
        Some(match (element, is_borrowed) {
            ("Multiplier", _) => format!("{FILE}.multipliers({}, {len})", self.pointer(&bytes)),
            (_, true) => self.array(element, len, &bytes),
            (_, false) => format!("{FILE}.table::<{element}, {len}>({})", self.pointer(&bytes)),
        })
    }

    fn pointer(&mut self, bytes: &[u8]) -> usize {
        let position = *self.positions.entry(bytes.into()).or_insert(self.arrays.len());
        if position == self.arrays.len() {
            self.arrays.extend(bytes);
            self.arrays.resize(self.arrays.len().next_multiple_of(8), 0);
        }
        self.pointers.push((self.slots.len(), position));
        self.slots.push([0; 4]);
        self.slots.len() - 1
    }

    /// The bytes of the file.
    pub fn len(&self) -> usize {
        (HEADER + 4 * self.slots.len()).next_multiple_of(8) + self.arrays.len()
    }

    pub fn into_file(mut self, fingerprint: u64) -> Vec<u8> {
        let start = self.len() - self.arrays.len();
        for &(slot, position) in &self.pointers {
            self.slots[slot] = ((start + position) as u32).to_le_bytes();
        }
        let mut file = [&[0; HEADER], self.slots.as_flattened()].concat();
        file.resize(start, 0);
        file.extend(self.arrays);
        seal(&mut file, fingerprint);
        file
    }
}

/// The 64-bit FNV-1a hash of the text that gives a module its `structure`. It must be the same on every machine.
pub(super) fn fingerprint(structure: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    structure.bytes().chain([PACKING]).fold(0xcbf2_9ce4_8422_2325, step)
}
