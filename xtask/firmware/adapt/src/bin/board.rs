//! The firmware. It has no allocator, and the frozen layers never leave flash.

#![no_std]
#![no_main]

use adapt::{Event, Network, adapt};
use keepdim_autodiff::Result;
use keepdim_autodiff::arena::{Arena, OnlyF32, Tables, Training};
use keepdim_autodiff::nn::Init;
use semihosting::{println, process::exit};

// The peak that the host's program prints.
const BYTES: usize = 5400;
const SLOTS: usize = 24;
const TAPE: usize = 14;

#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

static MODEL: &Aligned<[u8]> = &Aligned(*include_bytes!("../../target/model.state"));

#[cortex_m_rt::entry]
fn main() -> ! {
    if let Err(error) = run() {
        println!("error: {error}");
        exit(1);
    }
    exit(0)
}

fn run() -> Result<()> {
    // With everything on the stack, running out of RAM is a fault and not silent damage.
    let (mut bytes, mut tables) = ([0; BYTES], Tables::<_, SLOTS, TAPE>::new());
    let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);

    let mut network = Network::new(&mut Init::blank(arena.device()));
    arena.borrow_state(&mut [&mut network], &MODEL.0)?;
    adapt(&mut network, &arena.device(), |event| {
        println!("{event}");
        if let Event::Loss { .. } = event {
            println!("in use: {:?}", arena.usage());
        }
    })?;
    println!("peak: {:?}", arena.peak());
    Ok(())
}

#[cortex_m_rt::exception]
unsafe fn HardFault(_: &cortex_m_rt::ExceptionFrame) -> ! {
    exit(2)
}
