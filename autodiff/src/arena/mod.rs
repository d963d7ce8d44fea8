//! A back end that lives in memory which the caller lends, for programs with no allocator.
//!
//! It runs every operation, rule and user function. Running out of room is an error like any other.
//!
//! ```
//! use keepdim_autodiff::arena::{Arena, OnlyF32, Tables, Training};
//! use keepdim_autodiff::grad;
//!
//! static WEIGHTS: [f32; 3] = [1.0, 2.0, 3.0];
//!
//! let (mut bytes, mut tables) = ([0; 256], Tables::<_, 12, 6>::new());
//! let arena = Arena::<Training, OnlyF32>::new(&mut bytes, &mut tables);
//!
//! let weights = arena.borrow(&WEIGHTS, [3])?;
//! let x = arena.device().array([1.0_f32, 1.0, 1.0]);
//! let mut dx = [0.0_f32; 3];
//! grad(|x| (x * &weights).square().sum(..), &x).copy_to(&mut dx)?;
//! assert_eq!(dx, [2.0, 8.0, 18.0]);
//! assert!(arena.peak().bytes <= 256);
//! # Ok::<(), keepdim_autodiff::Error>(())
//! ```

mod backend;
mod slots;
mod table;
mod tape;

use crate::backend::{NoTape, Tape, primitives::Reshape};
use crate::parameters::Node;
use crate::{Array, Backend, Caller, DType, Device, Element, Error, ErrorKind, Result, Type};
pub use backend::Handle;
use core::cell::{Cell, RefCell};
use core::{fmt, marker::PhantomData, mem::ManuallyDrop};
use keepdim_shape::{IntoIntegers, Shape};
use slots::{ALIGN, Slot, Slots};
use table::{Gauge, Tag};
pub use tape::ArenaTape;
use tape::{Entries, Entry};

mod sealed {
    pub trait Sealed {}
}

/// Whether an arena can differentiate: [`Training`] or [`Inference`].
pub trait Mode: Sized + sealed::Sealed + 'static {
    /// Its tape.
    type Tape<'a, D: DTypes>: Tape<&'a Arena<'a, Self, D>>;
}

/// An arena that records operations on tracked arrays.
#[derive(Clone, Copy, Debug)]
pub enum Training {}

/// An arena that records nothing, and so links no derivative rule.
#[derive(Clone, Copy, Debug)]
pub enum Inference {}

impl sealed::Sealed for Training {}
impl Mode for Training {
    type Tape<'a, D: DTypes> = ArenaTape;
}

impl sealed::Sealed for Inference {}
impl Mode for Inference {
    type Tape<'a, D: DTypes> = NoTape;
}

/// The dtypes whose kernels an arena links. Implement it for any other choice.
pub trait DTypes: 'static {
    /// See [`Backend::DTYPES`].
    const DTYPES: &'static [DType];
}

/// Arithmetic in `f32` alone. Comparisons and `select` work, and `i64` serves for indices and labels.
#[derive(Clone, Copy, Debug)]
pub enum OnlyF32 {}

/// Arithmetic in every dtype.
#[derive(Clone, Copy, Debug)]
pub enum AllDTypes {}

impl DTypes for OnlyF32 {
    const DTYPES: &'static [DType] = &[DType::F32];
}

impl DTypes for AllDTypes {
    const DTYPES: &'static [DType] = DType::ALL;
}

/// Room for `SLOTS` live arrays and `TAPE` recorded operations, for the back end `A`. Each is at most
/// 65,000. Clones of an array share its slot; a view has its own.
pub struct Tables<'a, A: Backend, const SLOTS: usize, const TAPE: usize> {
    // Neither holds anything to drop, and a destructor would keep an arena from borrowing them for `'a`.
    slots: ManuallyDrop<heapless::Vec<Slot<'a, A>, SLOTS>>,
    entries: ManuallyDrop<heapless::Vec<Entry<A>, TAPE>>,
}

impl<A: Backend, const SLOTS: usize, const TAPE: usize> Tables<'_, A, SLOTS, TAPE> {
    /// Empty tables. It is `const`, so that they can be a `static`.
    pub const fn new() -> Self {
        const {
            assert!(SLOTS <= 65_000 && TAPE <= 65_000, "an arena's tables have at most 65,000 rows")
        };
        Self {
            slots: ManuallyDrop::new(heapless::Vec::new()),
            entries: ManuallyDrop::new(heapless::Vec::new()),
        }
    }
}

impl<A: Backend, const SLOTS: usize, const TAPE: usize> Default for Tables<'_, A, SLOTS, TAPE> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: Backend, const SLOTS: usize, const TAPE: usize> fmt::Debug for Tables<'_, A, SLOTS, TAPE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").field("slots", &SLOTS).field("tape", &TAPE).finish()
    }
}

/// An amount of each thing that an arena can run out of.
///
/// The amounts do not depend on the processor. So the [`peak`](Arena::peak) of a run on the host is
/// enough for the same path through the same code on a board.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The length of the byte buffer. It includes the 7 bytes that aligning its start may cost.
    pub bytes: usize,
    /// `SLOTS` of [`Tables`].
    pub slots: usize,
    /// `TAPE` of [`Tables`].
    pub tape: usize,
}

/// The memory of some arrays. A reference to it is their [`Backend`].
///
/// Memory comes back as soon as the last array that uses it is dropped. Allocation compacts when it
/// must, so it fails only if the live arrays do not fit. A failed array holds just a flag: the arena
/// keeps the first error, and every failed array reports that one, until [`clear_error`](Self::clear_error).
pub struct Arena<'a, M: Mode, D: DTypes> {
    bytes: RefCell<&'a mut [u8]>,
    slots: Slots<'a, &'a Self>,
    entries: Entries<'a, &'a Self>,
    /// What failed arrays refer to, in place of slots.
    flags: [Tag<&'a Self>; backend::FLAGS],
    /// The first error, and the call that is blamed for it.
    error: Cell<Option<ErrorKind>>,
    caller: Cell<Option<Caller>>,
    profile: PhantomData<(M, D)>,
}

impl<'a, M: Mode, D: DTypes> Arena<'a, M, D> {
    /// An empty arena over `bytes`, which may hold anything, and `tables`.
    pub fn new<const SLOTS: usize, const TAPE: usize>(
        bytes: &'a mut [u8],
        tables: &'a mut Tables<'a, &'a Self, SLOTS, TAPE>,
    ) -> Self {
        let skipped = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        let slots = Slots::new(tables.slots.as_mut_view(), bytes.len(), skipped);
        Self {
            bytes: RefCell::new(bytes.get_mut(skipped..).unwrap_or_default()),
            slots,
            entries: Entries::new(tables.entries.as_mut_view()),
            flags: [const { Tag::free() }; _],
            error: Cell::new(None),
            caller: Cell::new(None),
            profile: PhantomData,
        }
    }

    /// What makes arrays in this arena.
    pub fn device(&'a self) -> Device<&'a Self> {
        Device::new(self)
    }

    /// An array that reads `values` where they lie, such as in flash. It takes a slot and no bytes.
    #[track_caller]
    pub fn borrow<T: Element>(
        &'a self,
        values: &'a [T],
        shape: impl IntoIntegers,
    ) -> Result<Array<&'a Self>> {
        let shape =
            Shape::new([values.len()]).and_then(|line| line.reshape(shape)).map_err(Error::from);
        let array = shape.and_then(|shape| {
            self.borrow_bytes(&Type::new(T::DTYPE, shape), bytemuck::cast_slice(values))
        });
        self.device().finish(Caller::of("borrow"), array).check()
    }

    /// As [`state::load`](crate::state::load), but the arrays read `bytes` where they lie, which must
    /// be aligned to 8. An optimiser copies into the arena only those that it trains.
    #[track_caller]
    pub fn borrow_state(
        &'a self,
        parts: &mut [&mut Node<'_, &'a Self>],
        bytes: &'a [u8],
    ) -> Result<()> {
        let caller = Caller::of("borrow_state");
        if cfg!(target_endian = "big") || !bytes.as_ptr().addr().is_multiple_of(ALIGN) {
            let reason =
                "to be borrowed, state must be aligned to 8 bytes, on a little-endian processor";
            return Err(Error::from(ErrorKind::State(reason)).blamed_on(caller));
        }
        // A view gives each array a slot of its own, which its replacement will free.
        let prepare = |array: &mut Array<&'a Self>| {
            let ty = array.ty()?;
            array.value = <&Self>::apply(&Reshape { from: ty.shape }, &[&array.value], &ty)?;
            Ok(())
        };
        crate::state::restore(caller, parts, bytes, &prepare, &|_, ty, bytes| {
            self.borrow_bytes(ty, bytes)
        })
    }

    /// The first error since the last [`clear_error`](Self::clear_error).
    pub fn error(&self) -> Option<Error> {
        let error = Error::from(self.error.get()?);
        Some(self.caller.get().map_or(error, |caller| error.blamed_on(caller)))
    }

    /// Forgets the error. Arrays stay as they are.
    pub fn clear_error(&self) {
        self.error.set(None);
    }

    /// Starts the [`peak`](Self::peak) again, from what is in use now.
    pub fn reset_peak(&self) {
        self.gauges().into_iter().for_each(|gauge| gauge.peak.set(gauge.now.get()));
    }

    /// What is in use now.
    pub fn usage(&self) -> Usage {
        self.measure(|gauge| gauge.now.get())
    }

    /// The most of each that has been in use since the last [`reset_peak`](Self::reset_peak).
    pub fn peak(&self) -> Usage {
        self.measure(|gauge| gauge.peak.get())
    }

    fn gauges(&self) -> [&Gauge; 3] {
        [&self.slots.bytes, &self.slots.table.count, &self.entries.table.count]
    }

    fn measure(&self, read: fn(&Gauge) -> usize) -> Usage {
        let [bytes, slots, tape] = self.gauges().map(read);
        Usage { bytes: bytes + ALIGN - 1, slots, tape }
    }
}

impl<M: Mode, D: DTypes> fmt::Debug for Arena<'_, M, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("usage", &self.usage()).field("error", &self.error()).finish()
    }
}
