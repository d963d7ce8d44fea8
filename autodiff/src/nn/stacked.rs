//! Recurrent layers over whole sequences: cells in one or two directions, stacked.

use super::{GruCell, Init, LstmCell};
use crate::{Array, Backend, Caller, ErrorKind, Key, Node, Parameters, Result};
use alloc::vec::Vec;
use keepdim_shape::Need;

macro_rules! names {
    ($($layer:literal)*) => { [$([names!(@cell $layer ""), names!(@cell $layer "_reverse")]),*] };
    (@cell $layer:literal $end:literal) => {
        [
            concat!("weight_ih_l", $layer, $end),
            concat!("weight_hh_l", $layer, $end),
            concat!("bias_ih_l", $layer, $end),
            concat!("bias_hh_l", $layer, $end),
        ]
    };
}

/// PyTorch's names for the arrays of each layer and direction.
const NAMES: [[[&str; 4]; 2]; 16] = names!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

macro_rules! stacked {
    ($(#[$doc:meta])* $name:ident, $cell:ident) => {
        $(#[$doc])*
        ///
        /// Its arrays have PyTorch's names, such as `weight_ih_l0` and `bias_hh_l1_reverse`. It has from 1 to 16 layers.
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name<B: Backend> {
            cells: Vec<$cell<B>>,
            directions: usize,
        }

        impl<B: Backend> $name<B> {
            /// Layers that each go forward in time, and whose states have size `hidden`.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize, layers: usize, init: &mut Init<B>) -> Self {
                Self::with_directions(inputs, hidden, [layers, 1], init)
            }

            /// Layers that also go backward in time. Each one's output is the two states, joined.
            #[track_caller]
            pub fn bidirectional(inputs: usize, hidden: usize, layers: usize, init: &mut Init<B>) -> Self {
                Self::with_directions(inputs, hidden, [layers, 2], init)
            }

            #[track_caller]
            fn with_directions(inputs: usize, hidden: usize, [layers, directions]: [usize; 2], init: &mut Init<B>) -> Self {
                let mut cells = Vec::new();
                for position in 0..layers.clamp(1, NAMES.len()) * directions {
                    let inputs = if position < directions { inputs } else { hidden.saturating_mul(directions) };
                    cells.push($cell::new(inputs, hidden, init));
                }
                if cells.len() / directions != layers {
                    let error = ErrorKind::argument("there must be from 1 to 16 layers");
                    cells[0].weight_ih = cells[0].weight_ih.op(concat!(stringify!($name), "::new"), |_| Err(error.into()));
                }
                Self { cells, directions }
            }

            /// The same layers with no biases.
            pub fn without_bias(self) -> Self {
                Self { cells: self.cells.into_iter().map($cell::without_bias).collect(), ..self }
            }

            /// The cell of each layer, with its forward one before its backward one.
            pub fn cells(&self) -> &[$cell<B>] {
                &self.cells
            }

            /// As [`cells`](Self::cells), to change them.
            pub fn cells_mut(&mut self) -> &mut [$cell<B>] {
                &mut self.cells
            }
        }

        impl<B: Backend> Parameters for $name<B> {
            type Backend = B;

            fn child(&self, position: usize) -> Option<(Key, &Node<'_, B>)> {
                Some((key(position, self.directions)?, self.cells.get(position / 4)?.child(position % 4)?.1))
            }

            fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, B>)> {
                Some((key(position, self.directions)?, self.cells.get_mut(position / 4)?.child_mut(position % 4)?.1))
            }

            fn settings(&self, f: &mut dyn FnMut(&dyn core::fmt::Debug)) {
                f(&self.directions);
            }
        }
    };
}

fn key(position: usize, directions: usize) -> Option<Key> {
    let cell = position / 4;
    Some(Key::Field(NAMES.get(cell / directions)?[cell % directions][position % 4]))
}

stacked!(
    /// Layers of [`GruCell`]s over a sequence, as `torch.nn.GRU`.
    Gru, GruCell
);
stacked!(
    /// Layers of [`LstmCell`]s over a sequence, as `torch.nn.LSTM`.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let lstm = Lstm::bidirectional(3, 8, 2, &mut Init::new(0));
    /// let (outputs, (hidden, _cell)) = lstm.forward(&Tensor::ones([20, 5, 3], F32), None);
    /// assert_eq!((outputs.shape()?, hidden.shape()?), (Shape::new([20, 5, 16])?, Shape::new([4, 5, 8])?));
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    Lstm, LstmCell
);

impl<B: Backend> Gru<B> {
    /// The last layer's output `[time, ..., directions * hidden]` for `x`, which is `[time, ..., inputs]`, and the last
    /// state. A state is `[layers * directions, ..., hidden]`, and starts as zeros unless it is given.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, state: Option<&Array<B>>) -> (Array<B>, Array<B>) {
        let stack = Stack {
            caller: Caller::of("Gru::forward"),
            cells: self.cells.len(),
            directions: self.directions,
        };
        let (y, [hidden]) = stack.run(x, state.map(|hidden| [hidden]), &|cell, x, state| {
            let (y, hidden) =
                self.cells[cell].forward_sequence(x, state.as_ref().map(|[hidden]| hidden));
            (y, [hidden])
        });
        (y, hidden)
    }
}

impl<B: Backend> Lstm<B> {
    /// As [`Gru::forward`]. The state is `(hidden, cell)`.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Array<B>,
        state: Option<&(Array<B>, Array<B>)>,
    ) -> (Array<B>, (Array<B>, Array<B>)) {
        let stack = Stack {
            caller: Caller::of("Lstm::forward"),
            cells: self.cells.len(),
            directions: self.directions,
        };
        let (y, state) =
            stack.run(x, state.map(|(hidden, cell)| [hidden, cell]), &|cell, x, state| {
                let (y, state) =
                    self.cells[cell].forward_sequence(x, state.map(Into::into).as_ref());
                (y, state.into())
            });
        (y, state.into())
    }
}

struct Stack {
    caller: Caller,
    cells: usize,
    directions: usize,
}

/// The outputs, and the last state, which has `N` arrays.
type Outputs<B, const N: usize> = (Array<B>, [Array<B>; N]);

/// Runs the cell with this number over a sequence, from a state.
type Run<'a, B, const N: usize> =
    dyn Fn(usize, &Array<B>, Option<[Array<B>; N]>) -> Outputs<B, N> + 'a;

impl Stack {
    fn run<B: Backend, const N: usize>(
        &self,
        x: &Array<B>,
        state: Option<[&Array<B>; N]>,
        cell: &Run<'_, B, N>,
    ) -> Outputs<B, N> {
        let (device, mut states) = (x.device(), Vec::new());
        let y = x.operation(self.caller, state.as_ref().map_or(&[], |state| state), |_| {
            let is_whole = |part: &&Array<B>| -> Result<()> {
                Ok(part.shape()?.require_size(0, Need::Exactly(self.cells)).map(drop)?)
            };
            state.iter().flatten().try_for_each(is_whole)?;
            let mut x = x.clone();
            for first in (0..self.cells).step_by(self.directions) {
                let outputs = Vec::from_iter((first..first + self.directions).map(|number| {
                    let in_order =
                        |x: &Array<B>| if number == first { x.clone() } else { x.flip(0) };
                    let (y, last) = cell(
                        number,
                        &in_order(&x),
                        state.map(|state| state.map(|it| it.index(number))),
                    );
                    states.push(last);
                    in_order(&y)
                }));
                x = device.concat(&outputs, -1);
            }
            Ok(x)
        });
        let last = |part: usize| {
            y.operation(self.caller, &[], |_| {
                Ok(device.stack(&Vec::from_iter(states.iter().map(|it| &it[part])), 0))
            })
        };
        (y.clone(), core::array::from_fn(last))
    }
}
