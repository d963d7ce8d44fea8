//! Recurrent cells, for one step or for a whole sequence.

use super::{Init, layer};
use crate::backend::primitives as p;
use crate::{Array, Backend, Caller, Parameters, Result, scan};
use keepdim_shape::Need;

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

            /// What the input adds to the gates.
            fn project(&self, x: &Array<B>) -> Array<B> {
                x.linear(&self.weight_ih, self.bias_ih.as_ref())
            }

            /// What the state adds to the gates.
            fn recur(&self, hidden: &Array<B>) -> Array<B> {
                hidden.linear(&self.weight_hh, self.bias_hh.as_ref())
            }

            /// Scans `x` with `step`. Where memory is plentiful, one product first projects all the inputs.
            fn run<S: Parameters<Backend = B> + Clone>(
                &self,
                x: &Array<B>,
                first: &S,
                step: impl Fn(&Array<B>, &S) -> (S, Array<B>),
            ) -> (S, Array<B>) {
                if B::takes_fast_path(&p::Matmul { transposes: [false, true] }.into(), &x.value) {
                    scan(|state, projected| step(projected, state), first, &self.project(x))
                } else {
                    scan(|state, x| step(&self.project(x), state), first, x)
                }
            }

            /// The state before a sequence `x`: the `given` one, or zeros.
            fn first_state(&self, x: &Array<B>, given: Option<&Array<B>>) -> Result<Array<B>> {
                let mut ty = x.ty()?;
                ty.shape.require_rank(Need::AtLeast(2)).and(ty.shape.require_match(-1, &self.weight_ih.shape()?, 1))?;
                ty.shape = ty.shape.splice(0..1, &[])?.with_size(-1, self.weight_hh.shape()?.size(-1)?)?;
                let state = given.cloned().unwrap_or_else(|| x.device().constant(&ty, 0.into()));
                state.ty()?.require(&ty)?;
                Ok(state)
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
    fn step(&self, projected: &Array<B>, hidden: &Array<B>) -> Array<B> {
        let [[xr, xz, xn], [hr, hz, hn]] =
            [projected, &self.recur(hidden)].map(|gates| gates.chunk(3, -1).into_array());
        let new = ((xr + hr).sigmoid() * hn + xn).tanh();
        (xz + hz).sigmoid() * (hidden - &new) + new
    }

    /// The next state, from an input `[..., inputs]` and the state `[..., hidden]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, hidden: &Array<B>) -> Array<B> {
        x.operation(Caller::of("GruCell::forward"), &[hidden], |_| {
            Ok(self.step(&self.project(x), hidden))
        })
    }

    /// The state after each step of `x`, which is `[time, ..., inputs]`, and the last state. The first is zeros unless it
    /// is given. This is a [`scan`], and so exports as a loop.
    #[track_caller]
    pub fn forward_sequence(
        &self,
        x: &Array<B>,
        hidden: Option<&Array<B>>,
    ) -> (Array<B>, Array<B>) {
        let (caller, mut last) = (Caller::of("GruCell::forward_sequence"), None);
        let outputs = x.operation(caller, hidden.as_slice(), |_| {
            let step = |projected: &Array<B>, hidden: &Array<B>| {
                let next = self.step(projected, hidden);
                (next.clone(), next)
            };
            let (hidden, outputs) = self.run(x, &self.first_state(x, hidden)?, step);
            last = Some(hidden);
            Ok(outputs)
        });
        let last = outputs.operation(caller, &[], |_| Ok(last.unwrap_or_else(|| outputs.clone())));
        (outputs, last)
    }
}

/// An LSTM's `(hidden, cell)`.
type State<B> = (Array<B>, Array<B>);

impl<B: Backend> LstmCell<B> {
    fn step(&self, projected: &Array<B>, (hidden, cell): &State<B>) -> State<B> {
        let [input, forget, candidate, output] =
            (projected + self.recur(hidden)).chunk(4, -1).into_array();
        let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
        (output.sigmoid() * cell.tanh(), cell)
    }

    /// The next `(hidden, cell)`, from an input `[..., inputs]` and those two, each `[..., hidden]`.
    #[track_caller]
    pub fn forward(&self, x: &Array<B>, state: &(Array<B>, Array<B>)) -> (Array<B>, Array<B>) {
        let (caller, mut next) = (Caller::of("LstmCell::forward"), None);
        let hidden = x.operation(caller, &[&state.0, &state.1], |_| {
            state.1.ty()?.require(&state.0.ty()?)?;
            Ok(next.insert(self.step(&self.project(x), state)).0.clone())
        });
        let cell = hidden
            .operation(caller, &[], |_| Ok(next.map_or_else(|| hidden.clone(), |next| next.1)));
        (hidden, cell)
    }

    /// As [`GruCell::forward_sequence`]. The outputs are the `hidden` of each step.
    #[track_caller]
    pub fn forward_sequence(
        &self,
        x: &Array<B>,
        state: Option<&(Array<B>, Array<B>)>,
    ) -> (Array<B>, (Array<B>, Array<B>)) {
        let (caller, mut last) = (Caller::of("LstmCell::forward_sequence"), None);
        let (hidden, cell) = state.map(|(hidden, cell)| (hidden, cell)).unzip();
        let outputs = x.operation(caller, &[hidden.unwrap_or(x), cell.unwrap_or(x)], |_| {
            let step = |projected: &Array<B>, state: &State<B>| {
                let next = self.step(projected, state);
                (next.clone(), next.0)
            };
            let first = (self.first_state(x, hidden)?, self.first_state(x, cell)?);
            let (state, outputs) = self.run(x, &first, step);
            last = Some(<[_; 2]>::from(state));
            Ok(outputs)
        });
        let last = last.unwrap_or_else(|| [outputs.clone(), outputs.clone()]);
        (outputs.clone(), last.map(|part| outputs.operation(caller, &[], |_| Ok(part))).into())
    }
}
