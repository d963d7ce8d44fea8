//! How the loops in `int8::helium` and `float::helium` enter their assembly.

/// `asm!` for a loop that uses `lr` and `q0` to `q3`, and no predicate but that of its tail.
macro_rules! vector_loop {
    ($($line:literal),+; $($operands:tt)*) => {
        core::arch::asm!(
            $($line,)+
            $($operands)*
            out("lr") _,
            // Rust has no name for Helium's vector registers, so these are their halves.
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            options(nostack),
        )
    };
}

/// Runs assembly that may use every register, and gives it the values of some, which are listed in ascending
/// order. Each of `q5`, `q6` and `q7` may be given one 32-bit value for all its lanes.
macro_rules! with_registers {
    (@spread $lanes:expr) => { "vdup.32 q5, r1; vdup.32 q6, r2; vdup.32 q7, r3" };
    (
        { $([q5, q6, q7] = $lanes:expr,)? $($register:ident = $value:expr),+ $(,)? },
        $($line:expr),+ $(,)? $(; $($constants:tt)*)?
    ) => {{
        let values = [$($value as usize),+];
        core::arch::asm!(
            // The compiler lends neither r6 and r7 nor the predicate, so the block saves those itself.
            "vmrs r12, p0",
            "push {{r4-r12}}",
            $(with_registers!(@spread $lanes),)?
            concat!("ldm r0, {{", stringify!($($register),+), "}}"),
            $($line,)+
            "pop {{r4-r12}}",
            "vmsr p0, r12",
            $($($constants)*)?
            $(
                in("r1") $lanes[0],
                in("r2") $lanes[1],
                in("r3") $lanes[2],
            )?
            in("r0") &values,
            clobber_abi("C"),
            out("d8") _, out("d9") _, out("d10") _, out("d11") _,
            out("d12") _, out("d13") _, out("d14") _, out("d15") _,
        )
    }};
}
