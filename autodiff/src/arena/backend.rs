//! Handles, and the evaluation of primitives in an arena.

use super::slots::Around;
use super::{Arena, DTypes, Mode};
use crate::backend::{Call, MAX_INPUTS, Primitive, Source, primitives::Contiguous};
use crate::{Array, Backend, Caller, DType, Error, ErrorKind, Result, Type};
use core::fmt;
use keepdim_shape::Layout;

/// In place of a slot: the array whose failure is the arena's error, or one made from it.
const FAILED_FIRST: u16 = u16::MAX;
/// An array that failed while the arena already had an error.
pub(super) const FAILED_LATER: u16 = u16::MAX - 1;
/// The stand-in for a gradient that does not exist. It is no error until it is read.
const NO_GRADIENT: u16 = u16::MAX - 2;

const BUSY: ErrorKind =
    ErrorKind::argument("an arena's arrays cannot be used inside the closure of `from_fn`");

/// The value of an array in an arena: a counted index.
pub struct Handle<'a, M: Mode, D: DTypes> {
    pub(super) arena: &'a Arena<'a, M, D>,
    pub(super) slot: u16,
}

impl<M: Mode, D: DTypes> Clone for Handle<'_, M, D> {
    #[inline(never)]
    fn clone(&self) -> Self {
        self.arena.slots.borrow_mut().retain(self.slot);
        Self { arena: self.arena, slot: self.slot }
    }
}

impl<M: Mode, D: DTypes> Drop for Handle<'_, M, D> {
    #[inline(never)]
    fn drop(&mut self) {
        self.arena.slots.borrow_mut().release(self.slot);
    }
}

impl<M: Mode, D: DTypes> fmt::Debug for Handle<'_, M, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.slot).finish()
    }
}

/// A primitive's two methods, erased so that the code around them is linked once.
type View<'p> = dyn Fn(&Layout) -> Option<Layout> + 'p;
type Evaluate<'p> = dyn Fn(&mut Call<'_>) -> Result<(), ErrorKind> + 'p;

impl<'a, M: Mode, D: DTypes> Arena<'a, M, D> {
    fn handle(&'a self, slot: u16) -> Handle<'a, M, D> {
        Handle { arena: self, slot }
    }

    pub(super) fn borrow_bytes(&'a self, ty: &Type, bytes: &'a [u8]) -> Result<Array<&'a Self>> {
        let slot = self.slots.borrow_mut().insert_borrowed(ty, bytes)?;
        Ok(Array::from_value(self.handle(slot)))
    }

    /// A new array, whose bytes `write` fills while it reads those around them.
    #[inline(always)]
    fn create(
        &'a self,
        ty: &Type,
        write: impl FnOnce(&Around<'_>, &mut [u8]) -> Result<(), ErrorKind>,
    ) -> Result<Handle<'a, M, D>, ErrorKind> {
        let mut bytes = self.bytes.try_borrow_mut().or(Err(BUSY))?;
        let (slot, block) = self.slots.borrow_mut().allocate(ty, &mut bytes)?;
        let (handle, (around, output)) = (self.handle(slot), Around::split(&mut bytes, block));
        write(&around, output).map(|()| handle)
    }

    #[inline(never)]
    fn evaluate(
        inputs: &[&Handle<'a, M, D>],
        ty: &Type,
        view: &View<'_>,
        evaluate: &Evaluate<'_>,
    ) -> Result<Handle<'a, M, D>, ErrorKind> {
        let Handle { arena, slot: first } = *inputs[0];
        if inputs.iter().any(|input| !core::ptr::eq(input.arena, arena)) {
            return Err(ErrorKind::argument("the arrays belong to different arenas"));
        }
        let layout = arena.slots.borrow().get(first).and_then(|slot| view(&slot.layout));
        if let Some(layout) = layout {
            let slot = arena.slots.borrow_mut().insert_view(first, &layout)?;
            return Ok(arena.handle(slot));
        }
        arena.create(ty, |around, output| {
            let slots = arena.slots.borrow();
            let mut sources = [slots.source(first, around); MAX_INPUTS];
            sources
                .iter_mut()
                .zip(inputs)
                .for_each(|(source, input)| *source = slots.source(input.slot, around));
            evaluate(&mut Call::new(&sources[..inputs.len()], ty, output))
        })
    }

    #[inline(never)]
    fn overwrite(
        inputs: [&mut Handle<'a, M, D>; 2],
        target: usize,
        evaluate: &Evaluate<'_>,
    ) -> Option<Result<(), ErrorKind>> {
        let (overwritten, other) = (&*inputs[target % 2], &*inputs[1 - target % 2]);
        let arena = Some(overwritten.arena).filter(|&arena| core::ptr::eq(arena, other.arena))?;
        let (slots, mut bytes) = (arena.slots.borrow(), arena.bytes.try_borrow_mut().ok()?);
        let (slot, _) = (slots.get(overwritten.slot)?, slots.get(other.slot)?);
        let (around, output) = Around::split(&mut bytes, slots.exclusive(overwritten.slot)?);
        let mut sources = [slots.source(other.slot, &around); 2];
        sources[target % 2] = Source::output(slot.dtype, &slot.layout);
        Some(evaluate(&mut Call::new(
            &sources,
            &Type::new(slot.dtype, *slot.layout.shape()),
            output,
        )))
    }
}

impl<'a, M: Mode, D: DTypes> Backend for &'a Arena<'a, M, D> {
    type Device = Self;
    type Value = Handle<'a, M, D>;
    type Tape = M::Tape<'a, D>;
    const DTYPES: &'static [DType] = D::DTYPES;

    fn device(value: &Self::Value) -> Self {
        value.arena
    }

    #[inline(always)]
    fn inspect(value: &Self::Value) -> Result<Type> {
        match value.arena.slots.borrow().get(value.slot) {
            Some(slot) => Ok(Type::new(slot.dtype, *slot.layout.shape())),
            None if value.slot == NO_GRADIENT => Err(ErrorKind::NoGradient.into()),
            None => Err(value.arena.error().unwrap_or(
                ErrorKind::argument("the array failed before the arena was reset").into(),
            )),
        }
    }

    #[inline(never)]
    fn fail(arena: &Self, error: Error) -> Self::Value {
        arena.handle(match arena.error() {
            _ if matches!(error.kind(), ErrorKind::NoGradient) => NO_GRADIENT,
            None => {
                arena.error.set(Some(error));
                FAILED_FIRST
            }
            // An error that has a caller was read from a failed array, and is being passed on.
            Some(first) if error.caller().is_some() && error.caller() == first.caller() => {
                FAILED_FIRST
            }
            Some(first) if first.caller().is_none() => FAILED_FIRST,
            Some(_) => FAILED_LATER,
        })
    }

    fn blame(value: &mut Self::Value, caller: Caller) {
        if value.slot == FAILED_FIRST {
            value.arena.error.set(value.arena.error().map(|error| error.blamed_on(caller)));
        }
    }

    fn upload(
        arena: &Self,
        ty: &Type,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Self::Value, ErrorKind> {
        arena.create(ty, |_, output| {
            fill(output);
            Ok(())
        })
    }

    fn download(value: &Self::Value, first: usize, out: &mut [u8]) -> Result<()> {
        Self::inspect(value)?;
        let bytes = value.arena.bytes.try_borrow().or(Err(BUSY))?;
        Ok(value
            .arena
            .slots
            .borrow()
            .source(value.slot, &Around::nothing(&bytes))
            .download(first, out)?)
    }

    fn apply<P: Primitive>(
        primitive: &P,
        inputs: &[&Self::Value],
        output: &Type,
    ) -> Result<Self::Value, ErrorKind> {
        Arena::evaluate(inputs, output, &|input| primitive.view(input, &output.shape), &|call| {
            primitive.evaluate::<Self>(call)
        })
    }

    fn apply_in_place<P: Primitive>(
        primitive: &P,
        inputs: [&mut Self::Value; 2],
        target: usize,
    ) -> Option<Result<(), ErrorKind>> {
        Arena::overwrite(inputs, target, &|call| primitive.evaluate::<Self>(call))
    }

    fn make_unique(value: &mut Self::Value) -> Result<(), ErrorKind> {
        let is_unique = value.arena.slots.borrow().exclusive(value.slot).is_some();
        if !is_unique && let Ok(ty) = Self::inspect(value) {
            *value = Arena::evaluate(&[value], &ty, &|_| None, &|call| {
                Contiguous.evaluate::<Self>(call)
            })?;
        }
        Ok(())
    }
}
