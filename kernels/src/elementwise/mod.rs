//! Elementwise maps. Operands broadcast, and `out` has the shape to which they do.

mod direct;
pub(crate) mod runs;
mod tiles;
mod zip;

use crate::op::{BinaryOp, CompareOp, UnaryOp};
use crate::simd::cache::{Writer, read_ahead, streaming_pays};
use crate::simd::dispatch;
use crate::simd::truncate::{truncate, truncates};
use crate::{Error, Number, ROOMY, Result, TILE, View};
use keepdim_shape::{Layout, Shape};
use num_traits::AsPrimitive;
pub(crate) use tiles::stage;
use tiles::{Reader, Tiles};
use zip::Feed;

/// The most operands that [`map_tiles`] takes.
pub const MAX_OPERANDS: usize = 8;

/// So few elements go one by one. Starting a vector loop takes longer, and slows some processors' clocks.
const FEW: usize = 8;

/// An operand of [`unary`] or [`binary`]: a [`View`], or the output itself.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T> {
    data: Option<&'a [T]>,
    layout: Layout,
}

impl<T> Operand<'_, T> {
    /// What the output holds before the call, so that the kernel works in place. `shape` is the
    /// output's.
    ///
    /// ```
    /// # use keepdim_kernels::{Operand, View, binary, op, shape::Shape};
    /// let mut x = [1, 2, 3, 4];
    /// binary(op::Mul, Operand::output(Shape::new([2, 2])?), View::new(&[10, 100], [2])?, &mut x)?;
    /// assert_eq!(x, [10, 200, 30, 400]);
    /// # Ok::<(), keepdim_kernels::Error>(())
    /// ```
    pub fn output(shape: Shape) -> Self {
        Self { data: None, layout: Layout::contiguous(shape) }
    }

    /// The slice that the layout is over, or nothing for the output.
    #[inline(never)]
    fn elements(&self) -> &[T] {
        self.data.unwrap_or(&[])
    }

    /// All its elements as one row, if they are dense or all the same.
    fn whole(&self) -> Option<Feed<'_, T>> {
        let row = Feed { start: self.layout.offset(), ..Feed::dense(self.data) };
        if self.layout.is_contiguous() {
            return Some(row);
        }
        self.layout.strides().iter().all(|&stride| stride == 0).then_some(Feed { period: 1, ..row })
    }

    fn check(&self, out: &[T]) -> Result {
        match self.data {
            Some(_) => Ok(()),
            None => Error::check_length(self.layout.shape().count(), out.len()),
        }
    }
}

impl<'a, T> From<View<'a, T>> for Operand<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self { data: Some(view.data), layout: view.layout }
    }
}

impl<'a, T> From<&'a [T]> for Operand<'a, T> {
    fn from(data: &'a [T]) -> Self {
        View::from(data).into()
    }
}

/// `out = op(x)`.
pub fn unary<'a, T: Number, O: UnaryOp<T>>(
    _op: O,
    x: impl Into<Operand<'a, T>>,
    out: &mut [T],
) -> Result {
    UnaryKernel::of::<O>().run(&x.into(), out)
}

/// An operation of [`unary`] as a value, so that one piece of code can call any of them.
#[derive(Clone, Copy, Debug)]
pub struct UnaryKernel<T> {
    tile: Option<UnaryLoop<T>>,
    /// Ignores its second argument.
    element: fn(T, T) -> T,
}

type UnaryLoop<T> = fn(&[T], &mut [T]);

impl<T: Number> UnaryKernel<T> {
    /// The kernel of `O`.
    pub const fn of<O: UnaryOp<T>>() -> Self {
        Self { tile: if ROOMY { Some(O::run) } else { None }, element: |x, _| O::apply(x) }
    }

    /// `out = op(x)`.
    #[inline(always)]
    pub fn run(&self, x: &Operand<'_, T>, out: &mut [T]) -> Result {
        match self.tile {
            Some(tile) if ROOMY => run_unary(x, out, tile),
            _ if ROOMY => unreachable!("`of` gives every kernel a loop"),
            _ => direct::arithmetic(x, x, out, self.element, None),
        }
    }
}

fn run_unary<T: Number>(x: &Operand<'_, T>, out: &mut [T], run: UnaryLoop<T>) -> Result {
    let (mut layouts, is_streamed) = ([x.layout], is_streamed(&[x], out));
    let is_staged = x.data.is_none() || !x.layout.is_contiguous() || is_streamed;
    let mut tiles = Tiles::new(&mut layouts, out.len(), is_staged)?;
    let (mut reader, mut outbound) = (Reader::new(x.elements(), &layouts[0], &tiles), None);
    Writer::scope(out, is_streamed, |writer| {
        while let Some(tile) = tiles.advance() {
            if !is_streamed {
                let out = writer.take(tile.len());
                run(
                    if x.data.is_some() { reader.slice(&tiles) } else { reader.snapshot(out) },
                    out,
                );
                continue;
            }
            // Short pieces let the stores of one drain while the next is computed.
            let outbound = stage(&mut outbound, T::NOUGHT);
            for x in reader.slice(&tiles)[..tile.len()].chunks(TILE / 4) {
                let results = &mut outbound[..x.len()];
                read_ahead(x);
                run(x, results);
                dispatch!(if T::IS_FLOAT, isa => writer.push(isa, results));
            }
        }
    });
    Ok(())
}

/// Whether to write `out` past the cache, since it would not stay there beside the `operands`. An output
/// that is also an operand never is.
#[inline]
fn is_streamed<T>(operands: &[&Operand<'_, T>], out: &[T]) -> bool {
    let add = |touched: usize, x: &&Operand<'_, T>| {
        Some(touched.saturating_add(x.layout.shape().count().min(x.data?.len())))
    };
    ROOMY
        && out.len() > TILE
        && operands
            .iter()
            .try_fold(out.len(), add)
            .is_some_and(|touched| streaming_pays(touched.saturating_mul(size_of::<T>())))
}

/// `out = op(a, b)`.
pub fn binary<'a, T: Number, O: BinaryOp<T>>(
    _op: O,
    a: impl Into<Operand<'a, T>>,
    b: impl Into<Operand<'a, T>>,
    out: &mut [T],
) -> Result {
    BinaryKernel::of::<O>().run(&a.into(), &b.into(), out)
}

/// An operation of [`binary`] as a value, so that one piece of code can call any of them.
///
/// ```
/// # use keepdim_kernels::{BinaryKernel, Operand, op};
/// let (x, mut out) = (Operand::from(&[2, 3][..]), [0; 2]);
/// for (kernel, expected) in [(BinaryKernel::of::<op::Add>(), [4, 6]), (BinaryKernel::of::<op::Mul>(), [4, 9])] {
///     kernel.run(&x, &x, &mut out)?;
///     assert_eq!(out, expected);
/// }
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BinaryKernel<T> {
    tile: Option<BinaryLoop<T>>,
    element: fn(T, T) -> T,
    accepts: Option<Accepts<T>>,
}

/// Whether these are allowed as right operands.
type Accepts<T> = fn(&[T]) -> bool;

impl<T: Number> BinaryKernel<T> {
    /// The kernel of `O`.
    pub const fn of<O: BinaryOp<T>>() -> Self {
        Self {
            tile: if ROOMY { Some(binary_rows::<T, O>) } else { None },
            element: if ROOMY && O::BASIC.is_none() { as_in_a_row::<T, O> } else { O::apply },
            accepts: if T::IS_FLOAT { None } else { Some(O::accepts) },
        }
    }

    /// `out = op(a, b)`.
    #[inline(always)]
    pub fn run(&self, a: &Operand<'_, T>, b: &Operand<'_, T>, out: &mut [T]) -> Result {
        match self.tile {
            Some(tile) if ROOMY => self.run_tiles([a, b], out, tile),
            _ if ROOMY => unreachable!("`of` gives every kernel a loop"),
            _ => direct::arithmetic(a, b, out, self.element, self.accepts),
        }
    }

    /// `O` with no layouts to plan. An operand is as long as `out`, or is one value, or is `None` for what
    /// `out` holds.
    #[doc(hidden)]
    pub fn run_dense<O: BinaryOp<T>>(operands: [Option<&[T]>; 2], out: &mut [T]) -> Result {
        let len = out.len();
        let [a, b] = operands.map(|data| Feed {
            period: data.is_some_and(|it| it.len() == 1 && len > 1).into(),
            ..Feed::dense(data)
        });
        if T::IS_FLOAT && O::BASIC.is_some() && len <= FEW {
            (0..len).for_each(|k| out[k] = O::apply(*a.at(k, out), *b.at(k, out)));
            return Ok(());
        }
        Writer::scope(out, false, |writer| binary_rows::<T, O>(&[a, b], [len; 2], writer))
    }

    fn run_tiles(&self, [a, b]: [&Operand<'_, T>; 2], out: &mut [T], run: BinaryLoop<T>) -> Result {
        a.check(out)?;
        b.check(out)?;
        let (is_streamed, len) = (is_streamed(&[a, b], out), out.len());
        // On small arrays, planning tiles would take longer than the work.
        if a.layout.shape() == b.layout.shape()
            && a.layout.shape().count() == out.len()
            && let (Some(a), Some(b)) = (a.whole(), b.whole())
        {
            if T::IS_FLOAT && out.len() <= FEW {
                (0..out.len()).for_each(|k| out[k] = (self.element)(*a.at(k, out), *b.at(k, out)));
                return Ok(());
            }
            return Writer::scope(out, is_streamed, |writer| run(&[a, b], [len; 2], writer));
        }
        let mut layouts = [a.layout, b.layout];
        let mut tiles = Tiles::new(&mut layouts, out.len(), false)?;
        let mut left = Reader::new(a.elements(), &layouts[0], &tiles);
        let mut right = Reader::new(b.elements(), &layouts[1], &tiles);
        let row_len = (left.is_direct() && right.is_direct()).then(|| tiles.widen()).flatten();
        Writer::scope(out, is_streamed, |writer| {
            while let Some(tile) = tiles.advance() {
                let a = if a.data.is_some() { left.feed(&tiles) } else { Feed::dense(None) };
                let b = if b.data.is_some() { right.feed(&tiles) } else { Feed::dense(None) };
                run(&[a, b], [tile.len(), row_len.unwrap_or(tile.len())], writer)?;
            }
            Ok(())
        })
    }
}

/// One result with the bits that it would have among many.
fn as_in_a_row<T: Number, O: BinaryOp<T>>(a: T, b: T) -> T {
    let mut out = [a];
    O::run(&[a], &[b], &mut out);
    out[0]
}

fn binary_rows<T: Number, O: BinaryOp<T>>(
    feeds: &[Feed<'_, T>; 2],
    [count, len]: [usize; 2],
    writer: &mut Writer<'_, T>,
) -> Result {
    if const { T::IS_FLOAT }
        && O::BASIC.is_some_and(|op| zip::by_vectors(op, feeds, [count, len], writer))
    {
        return Ok(());
    }
    zip::by_tiles(feeds, len, writer.take(count), |a, b, out| {
        O::run(a, b, out);
        O::accepts(b)
    })
}

/// It writes some elements, in rows of some length.
type BinaryLoop<T> = fn(&[Feed<'_, T>; 2], [usize; 2], &mut Writer<'_, T>) -> Result;

/// `out = op(a, b)`, as `bool`, or as 0 and 1 in a number type.
pub fn compare<T: Number, U: From<bool>, O: CompareOp>(
    _op: O,
    a: View<'_, T>,
    b: View<'_, T>,
    out: &mut [U],
) -> Result {
    if !ROOMY {
        return direct::map2(&a, &b, out, |a, b| O::holds(a, b).into());
    }
    run_pairs(
        &a,
        &b,
        out.len(),
        erased!(|a, b, start| {
            dispatch!(narrow if T::IS_FLOAT, for ((out, &a), &b) in out[start..].iter_mut().zip(a).zip(b) {
                *out = O::holds(a, b).into();
            });
        }),
    )
}

/// `out = if condition { a } else { b }`, where any `condition` but the default is true.
pub fn select<C: Copy + Default + PartialEq, T: Copy>(
    condition: View<'_, C>,
    a: View<'_, T>,
    b: View<'_, T>,
    out: &mut [T],
) -> Result {
    map3(condition, a, b, out, |condition, a, b| if condition != C::default() { a } else { b })
}

/// `out = x as U`: a float rounds toward zero and saturates, and an integer wraps.
pub fn cast<T: Number + AsPrimitive<U>, U: Number>(x: View<'_, T>, out: &mut [U]) -> Result {
    if !ROOMY {
        return direct::map2(&x, &x, out, |x, _| x.as_());
    }
    run_singles(
        &x,
        out.len(),
        erased!(|x, start| {
            if truncates::<T, U>() {
                return truncate(x, &mut out[start..]);
            }
            dispatch!(narrow if U::IS_FLOAT, for (out, x) in out[start..].iter_mut().zip(x) { *out = x.as_() });
        }),
    )
}

/// `out = f(x)`. The closure is compiled for each [`Level`](crate::Level), so simple ones vectorise.
pub fn map<A: Copy, U>(x: View<'_, A>, out: &mut [U], mut f: impl FnMut(A) -> U) -> Result {
    if !ROOMY {
        return direct::map2(&x, &x, out, |x, _| f(x));
    }
    run_singles(
        &x,
        out.len(),
        erased!(|x, start| {
            dispatch!(_isa => for (out, &x) in out[start..].iter_mut().zip(x) { *out = f(x); });
        }),
    )
}

/// Gives `run` each tile of `x`, and where that starts in an output of `len`.
#[inline(never)]
fn run_singles<A: Copy>(x: &View<'_, A>, len: usize, run: &mut dyn FnMut(&[A], usize)) -> Result {
    let mut layouts = [x.layout];
    let mut tiles = Tiles::new(&mut layouts, len, !x.layout.is_contiguous())?;
    let mut x = Reader::new(x.data, &layouts[0], &tiles);
    while let Some(tile) = tiles.advance() {
        run(x.slice(&tiles), tile.start);
    }
    Ok(())
}

/// `out = f(a, b)`.
///
/// ```
/// # use keepdim_kernels::{View, map2};
/// let (column, row) = (View::new(&[1, 2], [2, 1])?, View::new(&[0.5, 2.0, 4.0], [3])?);
/// let mut out = [0.0; 6];
/// map2(column, row, &mut out, |n, x: f64| x.powi(n))?;
/// assert_eq!(out, [0.5, 2.0, 4.0, 0.25, 4.0, 16.0]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn map2<A: Copy, B: Copy, U>(
    a: View<'_, A>,
    b: View<'_, B>,
    out: &mut [U],
    mut f: impl FnMut(A, B) -> U,
) -> Result {
    if !ROOMY {
        return direct::map2(&a, &b, out, f);
    }
    run_pairs(
        &a,
        &b,
        out.len(),
        erased!(|a, b, start| {
            dispatch!(_isa => for ((out, &a), &b) in out[start..].iter_mut().zip(a).zip(b) { *out = f(a, b) });
        }),
    )
}

/// Gets a tile of each operand, and where that starts in the output.
type PairLoop<'f, A, B> = dyn FnMut(&[A], &[B], usize) + 'f;

#[inline(never)]
fn run_pairs<A: Copy, B: Copy>(
    a: &View<'_, A>,
    b: &View<'_, B>,
    len: usize,
    run: &mut PairLoop<'_, A, B>,
) -> Result {
    let mut layouts = [a.layout, b.layout];
    let mut tiles = Tiles::new(&mut layouts, len, true)?;
    let mut a = Reader::new(a.data, &layouts[0], &tiles);
    let mut b = Reader::new(b.data, &layouts[1], &tiles);
    while let Some(tile) = tiles.advance() {
        run(a.slice(&tiles), b.slice(&tiles), tile.start);
    }
    Ok(())
}

/// `out = f(a, b, c)`.
pub fn map3<A: Copy, B: Copy, C: Copy, U>(
    a: View<'_, A>,
    b: View<'_, B>,
    c: View<'_, C>,
    out: &mut [U],
    mut f: impl FnMut(A, B, C) -> U,
) -> Result {
    if !ROOMY {
        return direct::map3(&a, &b, &c, out, f);
    }
    let mut layouts = [a.layout, b.layout, c.layout];
    let mut tiles = Tiles::new(&mut layouts, out.len(), true)?;
    let mut a = Reader::new(a.data, &layouts[0], &tiles);
    let mut b = Reader::new(b.data, &layouts[1], &tiles);
    let mut c = Reader::new(c.data, &layouts[2], &tiles);
    while let Some(tile) = tiles.advance() {
        let (a, b, c, out) = (a.slice(&tiles), b.slice(&tiles), c.slice(&tiles), &mut out[tile]);
        dispatch!(_isa => for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
            *out = f(a, b, c);
        });
    }
    Ok(())
}

/// Calls `f` on successive tiles of up to [`MAX_OPERANDS`] operands. It gets one slice for each,
/// as long as the part of `out` that it must fill.
pub fn map_tiles<T: Copy, U>(
    operands: &[View<'_, T>],
    out: &mut [U],
    mut f: impl FnMut(&[&[T]], &mut [U]),
) -> Result {
    let mut layouts = [Layout::SCALAR; MAX_OPERANDS];
    let layouts = layouts.get_mut(..operands.len()).ok_or(Error::argument("too many operands"))?;
    layouts.iter_mut().zip(operands).for_each(|(layout, operand)| *layout = operand.layout);
    let mut tiles = Tiles::new(layouts, out.len(), true)?;
    let mut readers = [const { None }; MAX_OPERANDS];
    for ((reader, operand), layout) in readers.iter_mut().zip(operands).zip(&*layouts) {
        *reader = Some(Reader::new(operand.data, layout, &tiles));
    }
    while let Some(tile) = tiles.advance() {
        let mut slices: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        for (slice, reader) in slices.iter_mut().zip(readers.iter_mut().flatten()) {
            *slice = reader.slice(&tiles);
        }
        f(&slices[..operands.len()], &mut out[tile]);
    }
    Ok(())
}
