//! The fast path of attention, against the same formula written out.

use crate::support::*;
use keepdim::prelude::*;
use keepdim::{Attention, vmap};

/// Queries of `[2, 4, 5, 3]`, keys and values with `heads` heads and 7 rows, and a mask whose first query sees nothing.
fn operands(heads: usize) -> ([Tensor; 3], Tensor) {
    let shapes = [[2, 4, 5, 3], [2, heads, 7, 3], [1, heads, 7, 2]];
    let mask = Tensor::from_fn([4, 5, 7], |k| k % 35 >= 7 && k % 3 != 1);
    (std::array::from_fn(|k| positive(&shapes[k], k as u64) - 1), mask)
}

fn written_out([query, key, value]: &[Tensor; 3], bias: &Tensor) -> Tensor {
    let heads = key.shape().unwrap()[1];
    let shared = Tensor::from_fn([4], |head| (head * heads / 4) as i64);
    let scores = query.matmul(&key.take(&shared, 1).transpose(-1, -2)) / 3_f64.sqrt();
    let is_seen = Tensor::from_fn([5, 7], |k| k % 7 <= k / 7 + 1);
    let powers = is_seen.select((scores + bias).exp(), 0);
    let totals = powers.sum(keep(-1));
    (powers / totals.eq(0).select(1, &totals)).matmul(&value.take(&shared, 1))
}

#[test]
fn every_way_of_calling_it_gives_the_formula() {
    for (heads, is_bool) in [(4, true), (2, true), (2, false), (1, false)] {
        let (x, allowed) = operands(heads);
        let bias = allowed.select(Tensor::zeros((), F64), f64::NEG_INFINITY);
        let options = Attention::new().causal_after(1).grouped().with_mask(if is_bool {
            &allowed
        } else {
            &bias
        });
        let fast = |[q, k, v]: &[Tensor; 3]| options.apply(q, k, v);
        assert!(jit(fast).plan(&x).unwrap().to_string().contains("Attend("));

        let results = |f: &dyn Fn(&[Tensor; 3]) -> Tensor| {
            let loss = |x: &[Tensor; 3]| f(x).sin().sum(..);
            let pair = x.each_ref().map(|x| Tensor::stack(&[x, &(x * 2)], 0));
            let by_query = |q: &Tensor| f(&[q.clone(), x[1].clone(), x[2].clone()]).sum([0, 1]);
            let gradients = [
                grad(loss, &x),
                jit(|x| grad(loss, x)).call(&x),
                grad(|x| jit(loss).call(x), &x),
                hvp(loss, &x, &x),
                vmap(|x| grad(loss, x), &pair),
            ];
            let others = [f(&x), jit(f).call(&x), jvp(f, &x, &x).1, jacobian(by_query, &x[0])];
            Vec::from_iter(gradients.into_iter().flatten().chain(others))
        };
        for (found, expected) in results(&fast).iter().zip(results(&|x| written_out(x, &bias))) {
            assert_eq!(found.shape().unwrap(), expected.shape().unwrap());
            assert_close(found, &values(&expected), 1e-12);
        }
    }
}

#[test]
fn shared_keys_and_many_tiny_heads() {
    // Queries, keys, and a mask. The first two have heads that become rows, and the last are tiny.
    let cases: [[&[usize]; 3]; 5] = [
        [&[2, 9, 3, 2], &[2, 1, 40, 2], &[2, 1, 1, 40]],
        [&[2, 9, 3, 2], &[40, 2], &[40]],
        [&[2, 9, 3, 2], &[40, 2], &[9, 1, 40]],
        [&[2, 9, 3, 2], &[40, 2], &[3, 40]],
        [&[16, 4, 2], &[16, 5, 2], &[4, 5]],
    ];
    for [queries, keys, mask] in cases {
        let (x, bias) = ([positive(queries, 1), positive(keys, 2)], positive(mask, 3));
        let fast = |[q, k]: &[Tensor; 2]| q.attention(k, &k.sin(), Some(&bias));
        let plain = |[q, k]: &[Tensor; 2]| {
            (q.matmul(&k.transpose(-1, -2)) / 2_f64.sqrt() + &bias).softmax(-1).matmul(&k.sin())
        };
        assert_eq!(fast(&x).shape().unwrap(), plain(&x).shape().unwrap());
        assert_close(&fast(&x), &values(&plain(&x)), 1e-12);
        let [found, expected] =
            [grad(|x| fast(x).square().sum(..), &x), grad(|x| plain(x).square().sum(..), &x)];
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close(found, &values(expected), 1e-12));
    }
}

#[test]
fn a_mask_gets_its_gradient() {
    let (x, bias) = (operands(4).0, positive(&[5, 7], 9));
    let fast =
        |bias: &Tensor| Attention::new().causal_after(1).with_mask(bias).apply(&x[0], &x[1], &x[2]);
    let expected = grad(|bias| written_out(&x, bias).sin().sum(..), &bias);
    assert_close(&grad(|bias| fast(bias).sin().sum(..), &bias), &values(&expected), 1e-12);
}

#[test]
fn factors_of_queries_and_keys_join_the_scale() {
    let x = operands(4).0;
    let scaled = |[q, k, v]: &[Tensor; 3]| {
        (q * 0.5).attention(&(k.transpose(2, 3) * 3).transpose(2, 3), v, None)
    };
    let fused = jit(scaled);
    assert_eq!(fused.plan(&x).unwrap().steps(), 1);
    assert_close(&fused.call(&x), &values(&scaled(&x)), 1e-12);
}
