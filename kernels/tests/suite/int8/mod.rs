//! The int8 kernels: against naive loops, against TensorFlow Lite Micro, and on bad arguments.

mod hostile;
mod naive;
mod oracle;
mod vectors;

use crate::support::at_every_level;

/// Each check of `naive`, which the emulated boards run too.
macro_rules! against_naive_loops {
    ($($check:ident),*) => {$(
        #[test]
        fn $check() {
            at_every_level(|| naive::$check(2000));
        }
    )*};
}

against_naive_loops!(multipliers, convolutions, depthwise, dense, frames, pools, arithmetic, means);
