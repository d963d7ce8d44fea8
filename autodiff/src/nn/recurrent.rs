//! Recurrent cells. Each takes one step: loop over time to run a sequence.

use super::{Init, layer};
use crate::{Array, Backend, Caller};

macro_rules! cell {
    ($(#[$doc:meta])* $name:ident, $gates:literal) => {
        layer! {
            $(#[$doc])*
            $name {
                #[doc = concat!("`[", $gates, " * hidden, inputs]`.")]
                0 Field weight_ih: Array<B>,
                #[doc = concat!("`[", $gates, " * hidden, hidden]`.")]
                1 Field weight_hh: Array<B>,
                #[doc = concat!("`[", $gates, " * hidden]`.")]
                2 Field bias_ih: Option<Array<B>>,
                #[doc = concat!("`[", $gates, " * hidden]`.")]
                3 Field bias_hh: Option<Array<B>>,
            }
        }

        impl<B: Backend> $name<B> {
            /// A cell whose state has size `hidden`.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize, init: &mut Init<B>) -> Self {
                let rows = hidden.saturating_mul($gates);
                Self {
                    weight_ih: init.standard([rows, inputs], hidden),
                    weight_hh: init.standard([rows, hidden], hidden),
                    bias_ih: Some(init.standard([rows], hidden)),
                    bias_hh: Some(init.standard([rows], hidden)),
                }
            }

            /// The same cell with no biases.
            pub fn without_bias(self) -> Self {
                Self { bias_ih: None, bias_hh: None, ..self }
            }

            /// What the input and the state each add to the gates.
            fn project(&self, x: &Array<B>, hidden: &Array<B>) -> [Array<B>; 2] {
                [x.linear(&self.weight_ih, self.bias_ih.as_ref()), hidden.linear(&self.weight_hh, self.bias_hh.as_ref())]
            }
        }
    };
}

cell!(
    /// A gated recurrent unit. Its gates are in the order reset, update, new.
    GruCell, 3
);
cell!(
    /// A long short-term memory cell. Its gates are in the order input, forget, cell, output.
    LstmCell, 4
);

impl<B: Backend> GruCell<B> {
    /// The next state, from an input `[..., inputs]` and the state `[..., hidden]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, hidden: &Array<B>) -> Array<B> {
        x.operation(Caller::of("GruCell::forward"), &[hidden], |_| {
            let [[xr, xz, xn], [hr, hz, hn]] =
                self.project(x, hidden).map(|gates| gates.chunk(3, -1).into_array());
            let new = ((xr + hr).sigmoid() * hn + xn).tanh();
            Ok((xz + hz).sigmoid() * (hidden - &new) + new)
        })
    }
}

impl<B: Backend> LstmCell<B> {
    /// The next `(hidden, cell)`, from an input `[..., inputs]` and those two, each `[..., hidden]`.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Array<B>,
        (hidden, cell): &(Array<B>, Array<B>),
    ) -> (Array<B>, Array<B>) {
        let caller = Caller::of("LstmCell::forward");
        let gates = x.operation(caller, &[hidden, cell], |_| {
            cell.ty()?.require(&hidden.ty()?)?;
            let [from_input, from_state] = self.project(x, hidden);
            Ok(from_input + from_state)
        });
        let [input, forget, candidate, output] = gates.chunk(4, -1).into_array();
        let cell = gates.operation(caller, &[], |_| {
            Ok(forget.sigmoid() * cell + input.sigmoid() * candidate.tanh())
        });
        (cell.operation(caller, &[], |_| Ok(output.sigmoid() * cell.tanh())), cell)
    }
}
