//! Reads: the only places where an array's error comes out.

use crate::typed::with_element;
use crate::{
    Array, Backend, Caller, Constant, DType, Element, Error, ErrorKind, Result, Scalar, Type,
};
use keepdim_shape::Shape;

/// The bytes that are read from a back end at a time.
pub(crate) const CHUNK: usize = if cfg!(target_os = "none") { 64 } else { 4096 };

impl<B: Backend> Array<B> {
    /// The dtype and the shape.
    #[inline]
    pub fn ty(&self) -> Result<Type> {
        B::inspect(&self.value)
    }

    /// The shape.
    pub fn shape(&self) -> Result<Shape> {
        Ok(self.ty()?.shape)
    }

    /// The dtype.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.ty()?.dtype)
    }

    /// The array itself, or the error that it carries.
    pub fn check(self) -> Result<Self> {
        self.status().map(|()| self)
    }

    /// Whether it only holds a place in a structure. The gradient and the optimiser's state of an array
    /// that is frozen or not a float are absent, and so is a [tied](crate::Tied) copy. Reading it is an
    /// error, and a walk over a structure should skip it.
    pub fn is_absent(&self) -> bool {
        self.ty().is_err_and(|error| matches!(error.kind(), ErrorKind::NoGradient))
    }

    /// The error that it carries.
    pub(crate) fn status(&self) -> Result<()> {
        if self.is_failed() { self.ty().map(drop) } else { Ok(()) }
    }

    /// The only element.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        let (caller, mut bytes) = (Caller::of("item"), [0; 8]);
        self.read_one(caller, T::DTYPE, &mut bytes[..T::BYTES]).map(|()| T::read(&bytes))
    }

    fn read_one(&self, caller: Caller, dtype: DType, out: &mut [u8]) -> Result<()> {
        self.check_read(caller, dtype, 1)?;
        self.download(caller, 0, out)
    }

    /// Copies every element to `out`, in row-major order.
    #[track_caller]
    pub fn copy_to<T: Element>(&self, out: &mut [T]) -> Result<()> {
        self.read_all(Caller::of("copy_to"), out)
    }

    /// Every element, in row-major order.
    #[cfg(feature = "alloc")]
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<alloc::vec::Vec<T>> {
        let (caller, ty) = (Caller::of("to_vec"), self.ty()?);
        let mut values = alloc::vec::Vec::new();
        if values.try_reserve_exact(ty.shape.count()).is_err() {
            return Err(Error::from(ErrorKind::OutOfMemory { bytes: ty.bytes() }).blamed_on(caller));
        }
        values.resize(ty.shape.count(), T::default());
        self.read_all(caller, &mut values)?;
        Ok(values)
    }

    /// Every element, in row-major order, with no copy. The array must be dense in memory: a transposed or a broadcast
    /// one, such as `zeros`, needs [`contiguous`](Self::contiguous) first. An arena moves its arrays, and so refuses.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([[1, 2], [3, 4]]);
    /// assert_eq!(x.index(1).as_slice::<i32>()?, [3, 4]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let caller = Caller::of("as_slice");
        self.check_read(caller, T::DTYPE, self.known().shape.count())?;
        let elements = B::elements(&self.value).and_then(|bytes| match bytes {
            [] => Ok(&[][..]),
            _ => bytemuck::checked::try_cast_slice(bytes)
                .map_err(|_| ErrorKind::argument("the bytes are not elements of that type").into()),
        });
        elements.map_err(|error| error.or_blamed_on(caller))
    }

    /// The element that is `nth` in row-major order, whatever the dtype.
    #[track_caller]
    pub fn nth(&self, nth: usize) -> Result<Scalar> {
        let (ty, mut bytes) = (self.ty()?, [0; 8]);
        if nth >= ty.shape.count() {
            let error = Error::from(ErrorKind::argument("the position is past the last element"));
            return Err(error.blamed_on(Caller::of("nth")));
        }
        self.download(Caller::of("nth"), nth, &mut bytes[..ty.dtype.bytes()])?;
        Ok(with_element!(ty.dtype, T => T::read(&bytes).into()))
    }

    fn download(&self, caller: Caller, first: usize, out: &mut [u8]) -> Result<()> {
        B::download(&self.value, first, out).map_err(|error| error.or_blamed_on(caller))
    }

    fn check_read(&self, caller: Caller, dtype: DType, count: usize) -> Result<()> {
        let Some(ty) = &B::type_of(&self.value) else { return self.status() };
        let kind = match ty.shape.count() {
            _ if ty.dtype != dtype => ErrorKind::Read { asked: dtype, found: ty.dtype },
            expected if expected != count => ErrorKind::Length { expected, found: count },
            _ => return Ok(()),
        };
        Err(Error::from(kind).blamed_on(caller))
    }

    fn read_all<T: Element>(&self, caller: Caller, out: &mut [T]) -> Result<()> {
        self.check_read(caller, T::DTYPE, out.len())?;
        let mut bytes = [0; CHUNK];
        for (chunk, out) in out.chunks_mut(CHUNK / T::BYTES).enumerate() {
            let bytes = &mut bytes[..out.len() * T::BYTES];
            self.download(caller, chunk * (CHUNK / T::BYTES), bytes)?;
            out.iter_mut()
                .zip(bytes.chunks_exact(T::BYTES))
                .for_each(|(out, bytes)| *out = T::read(bytes));
        }
        Ok(())
    }
}
