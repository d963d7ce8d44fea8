//! Loops that read one array many times: their gradients, and the plans for them.

use crate::support::*;
use keepdim::Plan;
use keepdim::prelude::*;

/// Ways to read step `t` of a `[24, 16, 3]` array, some through a view that each step makes anew.
const READS: &[fn(&Tensor, usize) -> Tensor] = &[
    |x, t| x.index(t),
    |x, t| x.index((1.., t)),
    |x, t| x.index((t, t, step(.., -1))),
    |x, t| x.slice(t..t + 3, 0),
    |x, t| x.permute([1, 2, 0]).index((.., .., t)),
    |x, t| x.flatten(1, 2).unsqueeze(0).index((.., t)),
    |x, t| x.reshape([16, 24, 3]).index(t),
    |x, t| x.flip(0).index(t),
    |x, t| {
        x.slice(2.., 0)
            .flip(0)
            .slice(keepdim::shape::Slice::new(Some(t as isize + 4), Some(t as isize), -2), 0)
    },
    |x, t| x.take(&Tensor::new([t as i64, 3, 3]), 0),
    |x, t| x.gather(&Tensor::full([24, 2, 3], t, I64), 1),
    |x, t| if t % 3 == 0 { x * t } else { x.index(t) },
];

#[test]
fn gradients_of_parts_add_up() {
    let x = positive(&[24, 16, 3], 1);
    let places = Tensor::arange(0..24 * 16 * 3, 1, F64).reshape([24, 16, 3]);
    for (number, read) in READS.iter().enumerate() {
        let loss = |x: &Tensor| {
            (0..16).fold(Tensor::new(0.0), |sum, t| sum + read(x, t).powi(3).sum(..) * (t + 1))
        };
        // The same reads of an array of positions say which elements each step takes, and by what factor.
        let (mut first, mut second, elements) =
            (vec![0.0; 24 * 16 * 3], vec![0.0; 24 * 16 * 3], values(&x));
        for t in 0..16 {
            let factors = values(&read(&x.full_like(1), t));
            for (place, factor) in
                values(&read(&places, t)).into_iter().zip(factors).filter(|it| it.1 != 0.0)
            {
                let (k, weight) = ((place / factor) as usize, factor.powi(3) * (t + 1) as f64);
                first[k] += 3.0 * elements[k].powi(2) * weight;
                second[k] += 6.0 * elements[k] * weight;
            }
        }
        println!("read {number}");
        let twice = |x: &Tensor| grad(|x| grad(loss, x).sum(..), x);
        for found in [grad(loss, &x), grad(loss, &x.lazy()), jit(|x| grad(loss, x)).call(&x)] {
            assert_close(&found, &first, 1e-12);
        }
        for found in [twice(&x), jit(twice).call(&x), jvp(|x| grad(loss, x), &x, &x.full_like(1)).1]
        {
            assert_close(&found, &second, 1e-12);
        }
    }
}

#[test]
fn an_update_leaves_its_operand_to_other_readers() {
    let (base, rows) = (positive(&[6, 2], 1), Tensor::new([[4, 4]]));
    let update = |base: &Tensor| {
        let doubled = base.exp().cumsum(0);
        (
            doubled.scatter_add(&rows, &base.slice(..1, 0), 0),
            doubled,
            base.scatter_add(&rows, &base.slice(..1, 0), 0),
        )
    };
    let (expected, fast, before) = (update(&base), jit(update), values(&base));
    for found in [fast.call(&base), fast.call(&base), update(&base.lazy()).eval().unwrap()] {
        for (found, expected) in
            [(&found.0, &expected.0), (&found.1, &expected.1), (&found.2, &expected.2)]
        {
            assert_close(found, &values(expected), 1e-15);
        }
    }
    assert_eq!(values(&base), before);
    let outside = base.lazy().exp().scatter_add(&Tensor::new([[6, 0]]), &base.slice(..1, 0), 0);
    assert!(outside.eval().unwrap_err().to_string().starts_with("`scatter_add` at"));
}

/// A large gradient makes the pass lazy, and it is computed in parts, or whole if lazy code is pending.
#[test]
fn a_long_lazy_pass_gives_the_same_gradient() {
    let (x, weights) = (positive(&[1 << 17], 1), positive(&[1 << 17], 2));
    for is_pending in [false, true] {
        let loss = |x: &Tensor| {
            let scale = if is_pending { x.lazy() * 2 } else { x * 2 }.eval().unwrap();
            ((0..100).fold(x.clone(), |y, _| y * 0.5 + &scale) * &weights).sum(..)
        };
        assert_close(&grad(loss, &x), &values(&(&weights * 4)), 1e-12);
    }
}

/// The operations in the loops of a plan, each counted once for every loop that has it.
fn fused_operations(plan: &Plan) -> usize {
    let text = plan.to_string();
    let lists = text
        .lines()
        .filter_map(|line| line.split_once("{ "))
        .flat_map(|(_, list)| list.split(", "));
    lists.map(|item| item.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(1)).sum()
}

#[test]
fn a_chain_of_stencils_over_pairs_is_stored_now_and_then() {
    let smooth = |x: &Tensor| {
        let step = |y: Tensor, _| {
            (y.index((1.., 1..)) + y.index((..-1, 1..)) + y.index((1.., ..-1))) * 0.33
        };
        (0..50).fold(x.unsqueeze(1) * x, step)
    };
    let x = positive(&[400], 1);
    for f in [&smooth as &dyn Fn(&Tensor) -> Tensor, &|x| smooth(x).sum(..)] {
        let fast = jit(f);
        assert_close(&fast.call(&x), &values(&f(&x)), 1e-12);
        assert!(fast.plan(&x).unwrap().steps() >= 25, "no loop holds more than two stencils");
    }
    // One difference of pairs is still never stored.
    let pairs = x.lazy().unsqueeze(1) * &x;
    assert!(
        Plan::of(&(pairs.index(1..) - pairs.index(..-1)).abs().sum(..)).unwrap().peak_bytes() < 100
    );
}

#[test]
fn pairs_that_many_reductions_read_are_not_computed_for_each() {
    let balance = |x: &Tensor| {
        (0..60)
            .fold((x.unsqueeze(1) * x).exp(), |y, step| &y / y.sum(keep(step % 2)))
            .square()
            .sum(..)
    };
    let (x, fast) = (positive(&[400], 1), jit(balance));
    assert_close(&fast.call(&x), &values(&balance(&x)), 1e-12);
    assert!(fused_operations(&fast.plan(&x).unwrap()) < 60 * 16);
}
