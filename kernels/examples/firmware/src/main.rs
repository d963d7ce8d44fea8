//! Tells a push from a shake in an accelerometer's readings. There is no allocator: the weights
//! stay in flash, and every result is an array on the stack.
//!
//! `cargo run --release` in this folder runs it under QEMU.

#![no_std]
#![no_main]

use keepdim_kernels::shape::{Convolution, Shape, Window};
use keepdim_kernels::{Error, Operand, Result, View, op};
use keepdim_kernels::{convolve, matmul, reduce, softmax, unary};
use semihosting::{println, process::exit};

const SAMPLES: usize = 8;

/// Two filters of two taps: the level of the signal, and its slope.
static FILTERS: [f32; 4] = [0.5, 0.5, -0.5, 0.5];

/// A row for each class, and a column for each filter.
static WEIGHTS: [f32; 4] = [2.0, -1.0, -1.0, 2.0];

/// The probabilities of a push and of a shake.
fn classify(readings: &[f32]) -> Result<[f32; 2]> {
    let (input, weight) = (Shape::new([1, 1, SAMPLES])?, Shape::new([2, 1, 2])?);
    let plan = Convolution::new(&input, &weight, &Window::<1>::new(), 1)?;
    let signal = View::new(readings, plan.input())?;
    let filters = View::new(&FILTERS, plan.weight())?;

    // Scratch only buys speed on a large processor, so none is lent.
    let mut responses = [0.0; 2 * (SAMPLES - 1)];
    convolve(&plan, signal, filters, &mut responses, &mut [])?;
    unary(op::Abs, Operand::output(plan.output()), &mut responses)?;

    let (mut peaks, mut scores, mut probabilities) = ([0.0; 2], [0.0; 2], [0.0; 2]);
    reduce(op::Max, View::new(&responses, plan.output())?, -1, &mut peaks)?;
    matmul(View::new(&WEIGHTS, [2, 2])?, View::from(&peaks), &mut scores, &mut [])?;
    softmax(View::from(&scores), &mut probabilities)?;
    Ok(probabilities)
}

fn run() -> Result {
    // Each signal excites one filter, so the scores differ by 3, and this is 1 / (1 + e^-3).
    let is_sure = |probability: f32| (probability - 0.952_574_1).abs() < 1e-6;
    let [push, _] = classify(&[1.0; SAMPLES])?;
    let [_, shake] = classify(&[1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 1.0, -1.0])?;
    assert!(is_sure(push) && is_sure(shake));
    // Printing a float would link float formatting, which is large.
    println!("push {}%, shake {}%", (100.0 * push) as u8, (100.0 * shake) as u8);

    assert!(matches!(classify(&[1.0; 5]), Err(Error::Length { expected: SAMPLES, found: 5 })));
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    if let Err(error) = run() {
        println!("error: {error}");
        exit(1);
    }
    exit(0)
}
