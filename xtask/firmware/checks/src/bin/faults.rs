//! A suite that goes wrong in every way, for xtask's test of itself.

#![no_std]
#![no_main]

keepdim_board_checks::suite!(panics, faults, hangs, skips, passes);

fn panics() {
    panic!("on purpose");
}

fn faults() {
    // SAFETY: the instruction only traps, and the handler exits.
    unsafe {
        core::arch::asm!(".2byte 0xdeff * {arm}", arm = const cfg!(target_arch = "arm") as u32, options(noreturn))
    }
}

fn hangs() {
    loop {
        core::hint::spin_loop();
    }
}

fn skips() {
    semihosting::println!("skipped for no good reason");
}

fn passes() {}
