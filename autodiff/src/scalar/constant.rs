//! Plain values that can travel as bytes.

/// A number, a `bool`, or an array or pair of them. A [`ScalarFn`](crate::ScalarFn) carries its
/// run-time constants as one, in an array of bytes, so that no back end needs a heap to keep them.
pub trait Constant: Copy {
    /// The length of its encoding.
    const BYTES: usize;

    /// Writes it to the first [`BYTES`](Self::BYTES) of `bytes`, which has at least that many.
    fn write(&self, bytes: &mut [u8]);

    /// Reads what [`write`](Self::write) wrote.
    fn read(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Constant for $number {
            const BYTES: usize = size_of::<Self>();

            #[inline]
            fn write(&self, bytes: &mut [u8]) {
                if let Some(bytes) = bytes.first_chunk_mut() {
                    *bytes = self.to_ne_bytes();
                }
            }

            #[inline]
            fn read(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.first_chunk().copied().unwrap_or_default())
            }
        }
    )*};
}
numbers!(f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl Constant for bool {
    const BYTES: usize = 1;

    #[inline]
    fn write(&self, bytes: &mut [u8]) {
        u8::from(*self).write(bytes);
    }

    #[inline]
    fn read(bytes: &[u8]) -> Self {
        u8::read(bytes) != 0
    }
}

impl Constant for () {
    const BYTES: usize = 0;

    fn write(&self, _: &mut [u8]) {}

    fn read(_: &[u8]) {}
}

impl<A: Constant, B: Constant> Constant for (A, B) {
    const BYTES: usize = A::BYTES + B::BYTES;

    fn write(&self, bytes: &mut [u8]) {
        self.0.write(bytes);
        self.1.write(bytes.get_mut(A::BYTES..).unwrap_or_default());
    }

    fn read(bytes: &[u8]) -> Self {
        (A::read(bytes), B::read(bytes.get(A::BYTES..).unwrap_or_default()))
    }
}

impl<T: Constant, const N: usize> Constant for [T; N] {
    const BYTES: usize = N * T::BYTES;

    fn write(&self, bytes: &mut [u8]) {
        for (k, item) in self.iter().enumerate() {
            item.write(bytes.get_mut(k * T::BYTES..).unwrap_or_default());
        }
    }

    fn read(bytes: &[u8]) -> Self {
        core::array::from_fn(|k| T::read(bytes.get(k * T::BYTES..).unwrap_or_default()))
    }
}
