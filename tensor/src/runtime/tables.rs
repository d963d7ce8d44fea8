//! The tables of the Fourier transforms that were used last. Making one takes longer than many transforms.

use super::{Tensor, Value};
use crate::DType;
use keepdim_autodiff::__private::floats;
use keepdim_kernels::fft::Fft;
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

/// At most this many tables are kept, and fewer if those before the newest would pass `MOST_ENTRIES` in all.
const MOST_TABLES: usize = 16;
const MOST_ENTRIES: usize = 1 << 22;

pub(super) fn fft_table(fft: &Fft, dtype: DType) -> Value {
    static TABLES: Mutex<VecDeque<(Fft, DType, Tensor)>> = Mutex::new(VecDeque::new());
    let lock = || TABLES.lock().unwrap_or_else(PoisonError::into_inner);
    let known = lock().iter().find(|it| (&it.0, it.1) == (fft, dtype)).map(|it| it.2.clone());
    let table = known.unwrap_or_else(|| {
        let table =
            floats!(dtype, T => Tensor::from_fn([fft.table_len()], |k| fft.table_entry::<T>(k)));
        let mut tables = lock();
        while tables.len() >= MOST_TABLES
            || tables.iter().map(|it| it.0.table_len()).sum::<usize>() > MOST_ENTRIES
        {
            tables.pop_front();
        }
        tables.extend(table.clone().check().ok().map(|table| (*fft, dtype, table)));
        table
    });
    table.value().clone()
}
