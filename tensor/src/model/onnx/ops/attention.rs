//! Attention, and rotary embeddings. Heads are `[batch, heads, length, size]`.

use super::normalize::at_least;
use super::prelude::*;
use crate::model::onnx::attention::count_attention;
use crate::scan;
use keepdim_autodiff::__private::Scoring;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Attention", 23, 3..=7, attention),
    entry("LinearAttention", 27, 3..=6, linear_attention),
    entry("RotaryEmbedding", 23, 3..=4, rotary),
];

/// `x` as heads. One that is `[batch, length, features]` has `count` of them side by side.
fn heads(x: &Tensor, count: Option<usize>) -> Result<Tensor> {
    if rank(x)? == 4 {
        let fits = count.is_none_or(|count| x.shape().is_ok_and(|shape| shape[1] == count));
        return ensure(fits, "its input has another number of heads").map(|()| x.clone());
    }
    let ([batch, length, features], Some(count)) = (sizes_of(x)?, count) else {
        return invalid("it needs a number of heads for an input of rank 3");
    };
    Ok(x.reshape([batch, length, count, features / count]).transpose(1, 2))
}

/// Undoes [`heads`], for an `input` of that form.
fn like(y: &Tensor, input: &Tensor) -> Result<Tensor> {
    Ok(if rank(input)? == 3 { y.transpose(1, 2).flatten(2, 3) } else { y.clone() })
}

/// `x` with each head repeated in place, so that it has `count`.
fn repeated(x: &Tensor, count: usize) -> Result<Tensor> {
    let [batch, own, rows, columns] = sizes_of(x)?;
    ensure(count.checked_rem(own) == Some(0), "its heads do not divide into groups")?;
    Ok(x.unsqueeze(2).broadcast_to([batch, own, count / own, rows, columns]).flatten(1, 2))
}

/// What is added to the scores: 0 where a query may see a key, and −∞ where it may not.
struct Masking {
    /// How far a key may be before its query, and after.
    window: [Option<i64>; 2],
    /// Whether a mask of one column is for every key, as it is before opset 24.
    broadcasts: bool,
}

impl Masking {
    /// If the window only hides later keys: how far past its own position a query sees.
    fn reach(&self, x: &Inputs<'_>) -> Option<usize> {
        let ([None, Some(ahead)], None) = (self.window, x.get(6)) else { return None };
        let cached = x.get(4).map_or(Some(0), |past| past.shape().ok()?.size(2).ok())?;
        cached.checked_add(ahead.try_into().ok()?)
    }

    fn bias(&self, x: &Inputs<'_>, query: &Tensor, key: &Tensor) -> Result<Option<Tensor>> {
        let ([_, _, queries, _], [_, _, keys, _]) = (sizes_of(query)?, sizes_of(key)?);
        let (dtype, mut terms) = (query.dtype()?, Vec::new());
        let allow = |mask: Tensor| mask.select(Tensor::zeros((), dtype), f64::NEG_INFINITY);
        if let Some(mask) = x.get(3) {
            let (shape, mask) = (
                mask.shape()?,
                if mask.dtype()? == Bool { allow(mask.clone()) } else { mask.cast(dtype) },
            );
            // A short mask hides the keys beyond it.
            let mut pads = vec![(0, 0); shape.rank()];
            pads[shape.axis(-1)?].1 = match shape.size(-1)? {
                1 if self.broadcasts => 0,
                columns => keys.saturating_sub(columns),
            };
            terms.push(mask.pad(&pads, f64::NEG_INFINITY));
        }
        let (grid, lengths) =
            (Shape::new([queries, keys])?, x.get(6).map(|it| it.reshape([-1, 1, 1, 1])));
        terms.extend(lengths.iter().map(|lengths| allow(positions(&grid, 1).lt(lengths))));
        if self.window != [None; 2] {
            let cached = match (x.get(4), lengths) {
                (Some(past), _) => Tensor::new(past.shape()?.size(2)? as i64),
                (None, lengths) => lengths.map_or(Tensor::new(0_i64), |lengths| lengths - queries),
            };
            let ahead = super::create::diagonals(&grid)? - cached;
            terms.extend(self.window[0].map(|most| allow(ahead.ge(-most))));
            terms.extend(self.window[1].map(|most| allow(ahead.le(most))));
        }
        Ok(terms.into_iter().reduce(|a, b| a + b))
    }
}

fn attention(site: &mut Site<'_>) -> Lowered {
    let [query_heads, key_heads] = ["q_num_heads", "kv_num_heads"].map(|name| site.count(name));
    let (scale, cap, precision) = (
        site.float("scale"),
        site.float("softcap").filter(|&it| it > 0.0),
        site.dtype("softmax_precision"),
    );
    let [left, right] =
        ["left_window_size", "right_window_size"].map(|name| site.int(name).filter(|&it| it >= 0));
    let masking = Masking {
        broadcasts: site.opset < 24,
        window: [left, if site.flag("is_causal", false) { Some(0) } else { right }],
    };
    let shown = site.size("qk_matmul_output_mode").unwrap_or(0);
    if shown > 3 {
        site.refuse(format!("the qk_matmul_output_mode {shown}"));
    }
    let needs_scores = cap.is_some() || precision == Some(F64) || site.wants(3);
    several(4, move |x| {
        let with_past = |k: usize| -> Result<Tensor> {
            let new = heads(&x[k], key_heads)?;
            Ok(x.get(k + 3).into_iter().fold(new, |new, past| Tensor::concat(&[past, &new], 2)))
        };
        let (query, key, value) = (heads(&x[0], query_heads)?, with_past(1)?, with_past(2)?);
        let [_, count, _, size] = sizes_of(&query)?;
        let scale = scale.unwrap_or(1.0 / (size as f64).sqrt());
        if !needs_scores && !crate::runtime::is_exported(&query) {
            let reach = masking.reach(x);
            let rest = Masking {
                window: if reach.is_some() { [None; 2] } else { masking.window },
                ..masking
            };
            let (bias, fill) = (rest.bias(x, &query, &key)?, f64::NEG_INFINITY);
            count_attention(x.run, &query, &key, &value)?;
            let scoring = Scoring { scale, allowed: None, fill, bias, reach };
            if let Some(y) = scoring.apply_grouped(&query, &key, &value) {
                return Ok(vec![like(&y, &x[0])?, key, value]);
            }
        }
        let scores = (&query * scale).matmul(&repeated(&key, count)?.transpose(2, 3));
        let capped =
            cap.into_iter().fold(scores.clone(), |scores, cap| (scores / cap).tanh() * cap);
        let softmax = |scores: &Tensor| at_least(scores, precision).softmax(-1);
        let (biased, weights) = match masking.bias(x, &query, &key)? {
            None => (capped.clone(), softmax(&capped)),
            Some(bias) => {
                // A query that may see no key gives zeros.
                let sees = bias.ne(f64::NEG_INFINITY).any(keep(-1));
                (&capped + &bias, sees.select(softmax(&(&capped + sees.select(&bias, 0))), 0))
            }
        };
        let weights = weights.cast(query.dtype()?);
        let y = like(&weights.cast(value.dtype()?).matmul(&repeated(&value, count)?), &x[0])?;
        Ok(vec![
            y.cast(query.dtype()?),
            key,
            value,
            [scores, capped, biased, weights][shown].clone(),
        ])
    })
}

fn linear_attention(site: &mut Site<'_>) -> Lowered {
    // It is only a hint for speed.
    site.int("chunk_size");
    let [query_heads, key_heads] =
        ["q_num_heads", "kv_num_heads"].map(|name| site.required(name, Site::count).unwrap_or(1));
    let value_heads = site.size("v_num_heads").filter(|&count| count > 0).unwrap_or(key_heads);
    let (scale, wants_states) = (site.float("scale").filter(|&scale| scale != 0.0), site.wants(2));
    let rules = [
        ("gated_delta", [true, true]),
        ("gated", [true, false]),
        ("delta", [false, true]),
        ("linear", [false, false]),
    ];
    if site.choice("update_rule", &rules) != [site.has_input(4), site.has_input(5)] {
        site.fault("its inputs do not fit its update_rule");
    }
    several(3, move |x| {
        let readers = query_heads.max(value_heads);
        // Each as `[length, batch, heads, size, 1]`.
        let columns = |k: usize, own: usize, count: usize| -> Result<Tensor> {
            Ok(repeated(&heads(&x[k], Some(own))?, count)?.permute([2, 0, 1, 3]).unsqueeze(4))
        };
        let mut rows = vec![
            Some(columns(0, query_heads, readers)?),
            Some(columns(1, key_heads, value_heads)?),
        ];
        rows.push(Some(columns(2, value_heads, value_heads)?.transpose(3, 4)));
        rows.push(
            x.get(4).map(|_| columns(4, value_heads, value_heads)).transpose()?.map(|it| it.exp()),
        );
        rows.push(x.get(5).map(|rates| rates.transpose(0, 1).unsqueeze(3).unsqueeze(4)));
        let ([batch, steps, features], values) = (sizes_of(&x[0])?, sizes_of::<3>(&x[2])?[2]);
        let (size, dtype) = (features / query_heads, x[0].dtype()?);
        super::recurrent::count_steps(x, steps)?;
        let advance = |state: &Tensor, row: &Vec<Option<Tensor>>| {
            let [Some(query), Some(key), Some(value), decay, rate] = &row[..] else {
                unreachable!("a row has this form")
            };
            let decayed = decay.iter().fold(state.clone(), |state, decay| state * decay);
            let written = rate
                .iter()
                .fold(value.clone(), |value, rate| rate * (value - (&decayed * key).sum(keep(2))));
            let next = decayed + key * written;
            let read = repeated(&next, readers).unwrap_or_else(super::inputs::fail) * query;
            (next.clone(), (read.sum(2), wants_states.then_some(next)))
        };
        let first = x
            .get(3)
            .cloned()
            .unwrap_or(Tensor::zeros([batch, value_heads, size, values / value_heads], dtype));
        let (last, (outputs, states)) = scan(advance, &first, &rows);
        let y = outputs.transpose(0, 1).flatten(2, 3) * scale.unwrap_or(1.0 / (size as f64).sqrt());
        Ok([y, last].into_iter().chain(states.map(|states| states.transpose(0, 1))).collect())
    })
}

fn rotary(site: &mut Site<'_>) -> Lowered {
    site.fix(1..3);
    let (count, width) = (
        site.size("num_heads").filter(|&it| it > 0),
        site.size("rotary_embedding_dim").filter(|&it| it > 0),
    );
    let is_interleaved = site.flag("interleaved", false);
    one(move |x| {
        let input = heads(&x[0], count)?;
        let width = width.unwrap_or(input.shape()?[3]);
        let [cos, sin] = [1, 2].map(|k| {
            x.get(3).map_or(x[k].clone(), |positions| x[k].take(positions, 0)).unsqueeze(1)
        });
        let turned = input.slice(..width, 3);
        let [a, b] = if is_interleaved {
            [0, 1].map(|k| turned.slice(step(k.., 2), 3))
        } else {
            turned.chunk(2, 3).into_array()
        };
        let pairs = [&cos * &a - &sin * &b, sin * a + cos * b];
        let turned = Tensor::stack(&pairs, if is_interleaved { 4 } else { 3 }).flatten(3, 4);
        like(&Tensor::concat(&[turned, input.slice(width.., 3)], 3), &x[0])
    })
}
