//! Measures the time and the stack of a call. Under QEMU's `-icount`, time goes by instructions.

use core::arch::asm;

const PAINT: u32 = 0xc5a1_7e3d;
/// The most bytes of stack that can be measured.
const DEEPEST: usize = 32 << 10;

/// The nRF51's TIMER0, or the free-running counter of an MPS2 or MPS3 board.
#[cfg(target_arch = "arm")]
const TIMER: *mut u32 = match env!("TARGET").as_bytes() {
    b"thumbv6m-none-eabi" => 0x4000_8000,
    b"thumbv7em-none-eabihf" => 0x4002_8018,
    b"thumbv8m.main-none-eabi" => 0x5030_2018,
    _ => 0x4930_2018,
} as _;

/// Only the nRF51's needs starting, and is read by a capture.
#[cfg(target_arch = "arm")]
const IS_NRF51: bool = !cfg!(target_has_atomic = "32");

pub fn start() {
    // SAFETY: these registers are the timer's width, prescaler and start task.
    #[cfg(target_arch = "arm")]
    unsafe {
        if IS_NRF51 {
            for (register, value) in [(0x508, 3), (0x510, 0), (0, 1)] {
                TIMER.wrapping_byte_add(register).write_volatile(value);
            }
        }
    }
}

/// The counter, which wraps.
#[inline(always)]
pub fn now() -> u32 {
    // SAFETY: these registers are the timer's capture task and its result, or the counter.
    #[cfg(target_arch = "arm")]
    unsafe {
        if IS_NRF51 {
            TIMER.wrapping_byte_add(0x40).write_volatile(1);
        }
        TIMER.wrapping_byte_add(if IS_NRF51 { 0x540 } else { 0 }).read_volatile()
    }
    // SAFETY: it only reads a register.
    #[cfg(target_arch = "riscv32")]
    unsafe {
        let count;
        asm!("csrr {}, minstret", out(reg) count);
        count
    }
}

/// What `f` gives, with its ticks and its bytes of stack. Those are `u32::MAX` if it overflowed.
pub fn measure<T>(f: impl FnOnce() -> Option<T>) -> (Option<T>, [u32; 2]) {
    let (mut f, mut result) = (Some(f), None);
    let measures = paint_and_time(&mut || result = f.take().and_then(|f| f()));
    (result, measures)
}

#[inline(never)]
fn paint_and_time(f: &mut dyn FnMut()) -> [u32; 2] {
    unsafe extern "C" {
        /// The end of the statics.
        static __sheap: u32;
    }
    let top: *mut u32;
    // SAFETY: it only reads the stack pointer.
    unsafe {
        #[cfg(target_arch = "arm")]
        asm!("mov {}, sp", out(reg) top);
        #[cfg(target_arch = "riscv32")]
        asm!("mv {}, sp", out(reg) top);
    }
    let room = top.addr().saturating_sub((&raw const __sheap).addr()).min(DEEPEST);
    let mut depth = room / 4;
    // The loops call nothing, since a call would use the stack that they work on.
    while depth > 0 {
        // SAFETY: between the statics and the stack pointer is RAM that nothing is using.
        unsafe { top.sub(depth).write_volatile(PAINT) };
        depth -= 1;
    }
    let (f, before) = (core::hint::black_box(f), now());
    f();
    let ticks = now().wrapping_sub(before);
    depth = room / 4;
    // SAFETY: as above.
    while depth > 0 && unsafe { top.sub(depth).read_volatile() } == PAINT {
        depth -= 1;
    }
    [ticks, if depth == room / 4 { u32::MAX } else { 4 * depth as u32 }]
}
