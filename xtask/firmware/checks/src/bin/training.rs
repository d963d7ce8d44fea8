//! Trains the budget's network with SGD, and fails unless it learns its batch.

#![no_std]
#![no_main]

use keepdim_autodiff::arena::{Arena, OnlyF32, Tables, Training};
use keepdim_autodiff::optim::{Optimizer, Sgd};
use keepdim_autodiff::{Device, Result, value_and_grad};
use keepdim_board_checks::budget::{Network, report};

type Board = Arena<'static, Training, OnlyF32>;

#[keepdim_board_checks::entry]
fn main() -> ! {
    static mut BYTES: [u8; 8439] = [0; 8439];
    static mut TABLES: Tables<'static, &Board, 32, 40> = Tables::new();
    static mut ARENA: Option<Board> = None;
    let arena: &Board = ARENA.insert(Arena::new(BYTES, TABLES));
    report(train(&arena.device()))
}

fn train(device: &Device<&'static Board>) -> Result<bool> {
    let mut network = Network::new(device);
    let (mut sgd, mut last) = (Sgd::new(&network, 0.1), f32::NAN);
    for _ in 0..100 {
        let (loss, gradients) = value_and_grad(|network| network.loss(device), &network);
        sgd.step(&mut network, &gradients)?;
        last = loss.item()?;
    }
    Ok(last < 0.05)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(1)
}
