//! What the firmware has in common. There is no allocator, so code that needed one would not link.
//!
//! A suite prints `> NAME` before each check, and `passed`, `failed WHY` or `skipped WHY` after it.
//! It starts after the number of checks in the host's file `skip`, which lets xtask go on after a
//! fault, and it ends with `done`.

#![no_std]

#[cfg(all(feature = "autodiff", target_arch = "arm"))]
pub mod budget;
#[path = "../../../../tensor/harness/runtime.rs"]
mod runtime;

pub use runtime::entry;
use semihosting::io::Read;
use semihosting::{fs::File, println, process::exit};

/// The number of checks that have already run.
pub fn skipped() -> usize {
    let mut count = [0; 4];
    File::open(c"skip")
        .and_then(|mut file| file.read_exact(&mut count))
        .expect("xtask writes `skip`");
    u32::from_le_bytes(count) as usize
}

/// Ends a suite.
pub fn finish() -> ! {
    println!("done");
    exit(0)
}

/// Runs functions that assert, and makes a panic the failure of the one that was running.
#[macro_export]
macro_rules! suite {
    ($($check:ident),* $(,)?) => {
        $crate::report_panics!();

        #[$crate::entry]
        fn main() -> ! {
            for (name, check) in [$((stringify!($check), $check as fn())),*].into_iter().skip($crate::skipped()) {
                semihosting::println!("> {name}");
                check();
                semihosting::println!("passed");
            }
            $crate::finish()
        }
    };
}

/// Defines the panic handler of a suite.
#[macro_export]
macro_rules! report_panics {
    () => {
        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
            semihosting::println!("{info}");
            semihosting::process::exit(1)
        }
    };
}

/// Seeded choices for the suites.
pub struct Random(pub u32);

impl Random {
    /// A number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 12) as usize % limit
    }
}
