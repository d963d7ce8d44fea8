//! Memory stays flat in training, and the pool stays within its limit.
//!
//! This is one test in a program of its own, since it counts the whole process's allocations.

use keepdim::prelude::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn live_bytes() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[test]
fn memory_is_bounded() {
    let init = &mut Init::new(0);
    let mut model = (Linear::new(64, 80, init), LayerNorm::new(80, init), Linear::new(80, 4, init));
    let mut adam = Adam::new(&model, 1e-3);
    let (mut rng, classes) = (Rng::new(1), Tensor::new([0, 1, 2, 3]));
    let mut at_step_100 = 0;
    for step in 1..=10_000 {
        let x = Tensor::normal([4, 64], F32, &mut rng);
        let loss = |(a, norm, b): &(Linear, LayerNorm, Linear)| {
            b.forward(&norm.forward(&a.forward(&x)).relu()).cross_entropy(&classes)
        };
        let gradients = if step % 2 == 0 {
            grad(loss, &model)
        } else {
            model = model.tracked();
            loss(&model).backward(&model).unwrap()
        };
        adam.step(&mut model, &gradients).unwrap();
        match step {
            100 => at_step_100 = live_bytes(),
            10_000 => assert_eq!(live_bytes(), at_step_100),
            _ => {}
        }
    }

    keepdim::set_pool_limit(0);
    let mut total = Tensor::arange(0..1 << 16, 1, F32);
    let kept = total.clone();
    total += &kept;
    let allocated = ALLOCATOR.stats().bytes_allocated;
    total *= 3;
    total -= &kept;
    assert!(ALLOCATOR.stats().bytes_allocated - allocated < 1 << 14, "assignments work in place");
    assert_eq!(total.to_vec::<f32>(), (&kept * 5).to_vec());
    assert_eq!(kept.index(7).item::<f32>(), Ok(7.0));

    let before = live_bytes();
    keepdim::set_pool_limit(1 << 20);
    (10..100).for_each(|rows| drop(Tensor::ones([rows, 1000], F32).contiguous()));
    assert!(
        (500_000..1_100_000).contains(&(live_bytes() - before)),
        "the pool keeps blocks, up to its limit"
    );
}
