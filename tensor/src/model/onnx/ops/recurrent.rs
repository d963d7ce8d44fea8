//! `RNN`, `GRU` and `LSTM`. Each is a [`scan`], and so exports as a loop.

use super::activation::{hard_sigmoid, softsign, thresholded};
use super::prelude::*;
use crate::model::error::quoted;
use crate::runtime::is_exported;
use crate::scan;

pub(super) const ENTRIES: &[Entry] = &[
    entry("RNN", 7, 3..=6, |site| recurrent(site, Cell::Plain)),
    entry("GRU", 7, 3..=6, |site| {
        let resets_product = site.flag("linear_before_reset", false);
        recurrent(site, Cell::Gru { resets_product })
    }),
    entry("LSTM", 7, 3..=8, |site| {
        let couples_gates = site.flag("input_forget", false);
        recurrent(site, Cell::Lstm { couples_gates })
    }),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    /// With `resets_product`, the reset gate scales the product with the state, and not the state.
    Gru {
        resets_product: bool,
    },
    /// With `couples_gates`, it forgets as much as it takes in.
    Lstm {
        couples_gates: bool,
    },
}

type Activation = Box<dyn Fn(&Tensor) -> Tensor + Send + Sync>;

/// The activations of each direction in turn. Those that have an alpha or a beta take the next from its list.
fn activations(site: &mut Site<'_>, defaults: &[&str], directions: usize) -> Vec<Activation> {
    let count = defaults.len() * directions;
    let names = site
        .texts("activations")
        .unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    if names.len() < count {
        site.fault("it has too few activations");
    }
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|it| site.floats(it).unwrap_or_default().into_iter());
    let activation = |name: &String| -> Activation {
        let (mut alpha, mut beta) =
            (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
        let bind =
            |f: fn(&Tensor, f64, f64) -> Tensor, a, b| Box::new(move |x: &Tensor| f(x, a, b));
        match &*name.to_ascii_lowercase() {
            "relu" => Box::new(Tensor::relu),
            "tanh" => Box::new(Tensor::tanh),
            "sigmoid" => Box::new(Tensor::sigmoid),
            "softsign" => Box::new(softsign),
            "softplus" => Box::new(Tensor::softplus),
            "affine" => bind(|x, a, b| x * a + b, alpha(1.0), beta(0.0)),
            "scaledtanh" => bind(|x, a, b| (x * b).tanh() * a, alpha(1.0), beta(1.0)),
            "hardsigmoid" => bind(hard_sigmoid, alpha(0.2), beta(0.5)),
            "leakyrelu" => bind(|x, a, _| x.leaky_relu(a), alpha(0.01), 0.0),
            "thresholdedrelu" => bind(|x, a, _| thresholded(x, a), alpha(1.0), 0.0),
            "elu" => bind(|x, a, _| x.elu(a), alpha(1.0), 0.0),
            _ => {
                site.refuse(format!("the activation {}", quoted(name)));
                Box::new(Tensor::clone)
            }
        }
    };
    names.iter().take(count).map(activation).collect()
}

/// One direction of a layer.
struct Direction<'a> {
    cell: Cell,
    activations: &'a [Activation],
    clip: Option<f64>,
    hidden: usize,
    /// The weights and the bias for the state.
    weight: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<[Tensor; 3]>,
}

impl Direction<'_> {
    /// The activation at `position`, of a gate's sum.
    fn gate(&self, position: usize, sum: Tensor) -> Tensor {
        self.activations[position](
            &self.clip.into_iter().fold(sum, |sum, clip| sum.clamp(-clip, clip)),
        )
    }

    /// What `state` adds to a range of the gates.
    fn recur(&self, state: &Tensor, gates: std::ops::Range<usize>) -> Tensor {
        let rows = |x: &Tensor| x.slice(gates.start * self.hidden..gates.end * self.hidden, 0);
        state.linear(&rows(&self.weight), self.bias.as_ref().map(rows).as_ref())
    }

    /// The next state, from what the input adds to the gates. The first array of a state is also the output.
    fn step(&self, projected: &Tensor, state: &[Tensor]) -> Vec<Tensor> {
        let hidden = &state[0];
        match self.cell {
            Cell::Plain => vec![self.gate(0, projected + self.recur(hidden, 0..1))],
            Cell::Gru { resets_product } => {
                let sums = projected.slice(..2 * self.hidden, 1) + self.recur(hidden, 0..2);
                let [update, reset] = self.gate(0, sums).chunk(2, 1).into_array();
                let kept = if resets_product {
                    reset * self.recur(hidden, 2..3)
                } else {
                    self.recur(&(reset * hidden), 2..3)
                };
                let new = self.gate(1, projected.slice(2 * self.hidden.., 1) + kept);
                vec![update * (hidden - &new) + new]
            }
            Cell::Lstm { couples_gates } => {
                let [input, output, forget, candidate] =
                    (projected + self.recur(hidden, 0..4)).chunk(4, 1).into_array();
                let peek = |k: usize, sum: Tensor, cell: &Tensor| {
                    self.gate(
                        0,
                        self.peepholes.iter().fold(sum, |sum, weights| sum + &weights[k] * cell),
                    )
                };
                let input = peek(0, input, &state[1]);
                let forget = if couples_gates { 1.0 - &input } else { peek(2, forget, &state[1]) };
                let cell = forget * &state[1] + input * self.gate(1, candidate);
                vec![peek(1, output, &cell) * self.activations[2](&cell), cell]
            }
        }
    }
}

/// Counts the work of a scan over `steps`. Each takes time however small it is.
pub(super) fn count_steps(x: &Inputs<'_>, steps: usize) -> Result<()> {
    x.run.spend(steps.saturating_mul(8 * crate::model::onnx::limits::OPERATOR_COST))
}

fn recurrent(site: &mut Site<'_>, cell: Cell) -> Lowered {
    let (gates, arrays, defaults) = match cell {
        Cell::Plain => (1, 1, &["Tanh"][..]),
        Cell::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"][..]),
        Cell::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"][..]),
    };
    let reversals = site.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    );
    let (activations, clip) = (activations(site, defaults, reversals.len()), site.float("clip"));
    let (declared, is_batch_first) = (site.count("hidden_size"), site.flag("layout", false));
    several(1 + arrays, move |x| {
        let time_first = |y: &Tensor| if is_batch_first { y.transpose(0, 1) } else { y.clone() };
        let (sequence, dtype) = (time_first(&x[0]), x[0].dtype()?);
        let ([steps, batch, features], [_, _, hidden]) = (sizes_of(&sequence)?, sizes_of(&x[2])?);
        let fits = |k: usize, columns| {
            x[k].shape().is_ok_and(|it| it == [reversals.len(), gates * hidden, columns])
        };
        ensure(
            fits(1, features) && fits(2, hidden) && declared.unwrap_or(hidden) == hidden,
            "its weights have the wrong shapes",
        )?;
        count_steps(x, steps)?;
        // Whether each step of each sequence is within its length.
        let shape = sequence.shape()?;
        let is_live =
            x.get(4).map(|lengths| positions(&shape, 0).lt(lengths.cast(I64).reshape([batch, 1])));
        let mut results = vec![Vec::new(); 1 + arrays];
        for (k, &is_reversed) in reversals.iter().enumerate() {
            let own = |input: usize| x.get(input).map(|all| all.index(k));
            let [input_bias, bias] =
                own(3).map_or([None, None], |both| both.chunk(2, 0).into_array().map(Some));
            let (activations, peepholes) =
                (&activations[k * defaults.len()..], own(7).map(|it| it.chunk(3, 0).into_array()));
            let direction = Direction {
                cell,
                activations,
                clip,
                hidden,
                weight: x[2].index(k),
                bias,
                peepholes,
            };
            let first = |input| {
                x.get(input)
                    .map_or(Tensor::zeros([batch, hidden], dtype), |all| time_first(all).index(k))
            };
            let (weight, oriented) =
                (x[1].index(k), |y: &Tensor| if is_reversed { y.flip(0) } else { y.clone() });
            // One product for all the steps is faster, but a microcontroller has no room for it.
            let (project, is_projected) =
                (|y: &Tensor| y.linear(&weight, input_bias.as_ref()), !is_exported(&sequence));
            let advance = |state: &Vec<Tensor>, (row, is_live): &(Tensor, Option<Tensor>)| {
                let next =
                    direction.step(&if is_projected { row.clone() } else { project(row) }, state);
                let Some(is_live) = is_live else { return (next.clone(), next[0].clone()) };
                (
                    next.iter().zip(state).map(|(new, old)| is_live.select(new, old)).collect(),
                    is_live.select(&next[0], 0),
                )
            };
            let rows = oriented(&if is_projected { project(&sequence) } else { sequence.clone() });
            let (last, all) = scan(
                advance,
                &(5..5 + arrays).map(first).collect(),
                &(rows, is_live.as_ref().map(oriented)),
            );
            results
                .iter_mut()
                .zip([oriented(&all)].into_iter().chain(last))
                .for_each(|(parts, part)| parts.push(part));
        }
        let all = Tensor::stack(&results[0], 1);
        let all = if is_batch_first { all.permute([2, 0, 1, 3]) } else { all };
        Ok([all]
            .into_iter()
            .chain(results[1..].iter().map(|parts| time_first(&Tensor::stack(parts, 0))))
            .collect())
    })
}
