//! Evaluates the budget's network. It must link no derivative rule.

#![no_std]
#![no_main]

use keepdim_autodiff::arena::{Arena, Inference, OnlyF32, Tables};
use keepdim_board_checks::budget::{Network, report};

type Board = Arena<'static, Inference, OnlyF32>;

#[keepdim_board_checks::entry]
fn main() -> ! {
    static mut BYTES: [u8; 6887] = [0; 6887];
    static mut TABLES: Tables<'static, &Board, 15, 0> = Tables::new();
    static mut ARENA: Option<Board> = None;
    let arena: &Board = ARENA.insert(Arena::new(BYTES, TABLES));
    let loss = Network::new(&arena.device()).loss(&arena.device());
    // An untrained guess among four classes costs about ln 4.
    report(loss.item().map(|loss: f32| (1.0..2.0).contains(&loss)))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(1)
}
