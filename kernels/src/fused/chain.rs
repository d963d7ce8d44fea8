//! Runs a chain of elementwise operations, its *links*, with the running value in vector registers.
//!
//! Half the registers or more hold a piece of a row, and each opcode is decoded once for all of them. So a
//! chain costs about what its arithmetic does, and stores nothing until its end.

use super::{Lookahead, Plane, Tile};
use crate::Float;
use crate::math::abs;
use crate::op::sealed::{Reduce, Unary};
use crate::op::{self, Max, Min};
use crate::simd::cache::Hints;
use crate::simd::cache::Writer;
use crate::simd::{FloatLanes, Isa, Lanes, MAX_LANES, dispatch};

/// What a link does to the running value `x`, with its operands `p` and `q`. A comparison gives 1
/// or 0. Only the last two fuse a multiply with an add, so the others round as the plain kernels do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the body of `piece` reads as their definitions")]
pub enum Opcode {
    Neg,
    Abs,
    Square,
    Relu,
    Sqrt,
    Load,
    Add,
    Sub,
    SubFrom,
    Mul,
    Div,
    DivInto,
    Max,
    Min,
    Gate,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    KeepIf,
    ReplaceIf,
    AddAbsoluteDifference,
    AddSquaredDifference,
    AddProduct,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Gelu,
    GeluSlope,
    Sin,
    Cos,
    Sign,
}

type Function<T> = fn(&[T], &mut [T], Hints);

impl Opcode {
    /// Its plain kernel, if it is too long to share the registers and so is a call of that.
    #[inline(always)]
    pub fn function<T: Float>(self) -> Option<Function<T>> {
        macro_rules! among {
            ($($name:ident)*) => {
                match self {
                    $(Self::$name => Some(op::$name::run_with),)*
                    _ => None,
                }
            };
        }
        among!(Exp Expm1 Log Log1p Tanh Sigmoid Erf Gelu GeluSlope Sin Cos Sign)
    }

    /// Fills the dense tile `out` with its [`function`](Self::function) of `x`, and asks for what is `ahead` meanwhile.
    pub fn map<T: Float>(
        self,
        x: Plane<'_, T>,
        [rows, len]: Tile,
        out: &mut [T],
        ahead: &mut Lookahead,
    ) {
        let function = self.function().expect("the opcode is a function");
        let [rows, len] = if x.pitch == len { [1, rows * len] } else { [rows, len] };
        for (row, out) in out.chunks_mut(len).take(rows).enumerate() {
            let x = x.row(row, len);
            function(x, out, ahead.hints(size_of_val(x), x.as_ptr().addr()));
            ahead.advance(len);
        }
    }
}

/// The elements that [`Room::spill`] needs.
pub const SPILL: usize = 2 * 16 * MAX_LANES;

/// What a chain works with, besides its operands.
#[derive(Debug)]
pub struct Room<'a, T> {
    /// For a piece on its way to a function, and back.
    pub spill: &'a mut [T],
    /// What to ask for meanwhile.
    pub ahead: &'a mut Lookahead,
}

/// An opcode and its operands. An opcode with one operand reads `q`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the sentence above names them")]
pub struct Link<'a, T> {
    pub opcode: Opcode,
    pub p: Plane<'a, T>,
    pub q: Plane<'a, T>,
}

/// What becomes of the result of a chain.
#[derive(Debug)]
pub struct End<'a, T> {
    /// Rows that it is written to, or nothing if this is empty.
    pub rows: &'a mut [T],
    /// From one of those to the next.
    pub pitch: usize,
    /// Whether it is added to them.
    pub adds: bool,
    /// Whether they go past the cache. They must then lie in rising order, and not be added to.
    pub is_streamed: bool,
    /// Where the sum of each row goes, or nothing if this is empty.
    pub sums: &'a mut [T],
}

/// Runs `links` over a tile, with a running value that starts at 0.
pub fn chain<T: Float>(
    links: &[Link<'_, T>],
    tile: Tile,
    end: &mut End<'_, T>,
    room: &mut Room<'_, T>,
) {
    let streamed = if end.is_streamed { core::mem::take(&mut end.rows) } else { &mut [] };
    Writer::scope(streamed, end.is_streamed, |writer| {
        dispatch!(isa => rows(isa, links, tile, end, writer, room));
    });
}

#[inline(always)]
fn rows<T: Float, I: Isa>(
    isa: I,
    links: &[Link<'_, T>],
    [rows, len]: Tile,
    end: &mut End<'_, T>,
    writer: &mut Writer<'_, T>,
    room: &mut Room<'_, T>,
) {
    let zero = T::NOUGHT.spread_float(isa);
    for row in 0..rows {
        let mut at = Cursor { isa, links, row, column: 0, len, total: zero };
        if const { I::REGISTERS >= 32 } {
            at.pieces::<16>(end, writer, room);
            at.pieces::<4>(end, writer, room);
        } else {
            if const { T::Vector::<I>::LEN > 1 } {
                at.pieces::<12>(end, writer, room);
            }
            at.pieces::<8>(end, writer, room);
        }
        at.pieces::<1>(end, writer, room);
        if let Some(sum) = end.sums.get_mut(row) {
            *sum = at.total.sum_lanes();
        }
    }
}

/// A place in a row, and the sum of what came before it.
struct Cursor<'a, I, V: Lanes> {
    isa: I,
    links: &'a [Link<'a, V::Scalar>],
    row: usize,
    column: usize,
    len: usize,
    total: V,
}

impl<I: Isa, V: FloatLanes<Scalar: Float>> Cursor<'_, I, V> {
    /// Moves on by pieces of `N` vectors while they fit. Single vectors go to the very end.
    #[inline(always)]
    fn pieces<const N: usize>(
        &mut self,
        end: &mut End<'_, V::Scalar>,
        writer: &mut Writer<'_, V::Scalar>,
        room: &mut Room<'_, V::Scalar>,
    ) {
        while match self.len - self.column {
            left if N == 1 => left > 0,
            // Two pieces of 8 are faster than one of 12 and four single vectors.
            left => left >= N * V::LEN && !(N == 12 && left / (4 * V::LEN) == 4),
        } {
            let width = if N == 1 { V::LEN.min(self.len - self.column) } else { N * V::LEN };
            let zero = self.total.constant(0.0);
            let mut x = piece::<V, N>(zero, self.links, room, self.row, self.column, width);
            room.ahead.advance(width);
            if !end.sums.is_empty() {
                let mut sums =
                    [if N == 1 { x[0].first_lanes(width, zero) } else { x[0] }, zero, zero, zero];
                for k in 1..N {
                    sums[k % 4] = if k < 4 { x[k] } else { sums[k % 4] + x[k] };
                }
                self.total = self.total + ((sums[0] + sums[1]) + (sums[2] + sums[3]));
            }
            let start = self.row * end.pitch + self.column;
            match end.rows.get_mut(start..start + width) {
                None if writer.is_streamed() => {
                    let mut lanes = [V::Scalar::default(); 16 * MAX_LANES];
                    unrolled!(for k in N => {
                        x[k].store(&mut lanes[k * V::LEN..]);
                    });
                    writer.skip_to(start);
                    writer.push(self.isa, &lanes[..width]);
                }
                None => {}
                Some(out) if N == 1 => {
                    (if end.adds { x[0] + zero.load_part(out) } else { x[0] }).store_part(out)
                }
                Some(out) => {
                    let out = &mut out[..N * V::LEN];
                    if end.adds {
                        unrolled!(for k in N => {
                            x[k] = x[k] + zero.load(&out[k * V::LEN..]);
                        });
                    }
                    unrolled!(for k in N => {
                        x[k].store(&mut out[k * V::LEN..]);
                    });
                }
            }
            self.column += width;
        }
    }
}

/// The result of `links` for `width` elements, which fill `N` vectors unless that is 1.
#[inline(always)]
fn piece<V: FloatLanes<Scalar: Float>, const N: usize>(
    zero: V,
    links: &[Link<'_, V::Scalar>],
    room: &mut Room<'_, V::Scalar>,
    row: usize,
    column: usize,
    width: usize,
) -> [V; N] {
    let mut vectors = [zero; N];
    for link in links {
        macro_rules! elements {
            ($plane:expr) => {
                &$plane.data[row * $plane.pitch + column..][..width]
            };
        }
        macro_rules! vector {
            ($elements:ident, $k:ident) => {
                if N == 1 {
                    zero.load_part($elements)
                } else {
                    zero.load(&$elements[$k * V::LEN..])
                }
            };
        }
        macro_rules! each {
            (|$x:pat_param| $body:expr) => {
                for vector in &mut vectors {
                    let $x = *vector;
                    *vector = $body;
                }
            };
            (|$x:pat_param, $q:ident $(, $p:ident)?| $body:expr) => {{
                $(let $p = elements!(link.p);)?
                if link.q.is_scalar {
                    let $q = zero.splat(link.q.data[row * link.q.pitch]);
                    unrolled!(for _k in N => {
                        let $x = vectors[_k];
                        $(let $p = vector!($p, _k);)?
                        vectors[_k] = $body;
                    });
                } else {
                    let $q = elements!(link.q);
                    unrolled!(for k in N => {
                        let ($x, $q) = (vectors[k], vector!($q, k));
                        $(let $p = vector!($p, k);)?
                        vectors[k] = $body;
                    });
                }
            }};
        }
        macro_rules! flag {
            ($mask:expr) => {
                V::select($mask, zero.constant(1.0), zero)
            };
        }
        match link.opcode {
            Opcode::Neg => each!(|x| -x),
            Opcode::Abs => each!(|x| abs(x)),
            Opcode::Square => each!(|x| x * x),
            Opcode::Relu => each!(|x| V::select(x.less_equal(zero), zero, x)),
            Opcode::Sqrt => each!(|x| x.sqrt()),
            Opcode::Load => each!(|_, q| q),
            Opcode::Add => each!(|x, q| x + q),
            Opcode::Sub => each!(|x, q| x - q),
            Opcode::SubFrom => each!(|x, q| q - x),
            Opcode::Mul => each!(|x, q| x * q),
            Opcode::Div => each!(|x, q| x / q),
            Opcode::DivInto => each!(|x, q| q / x),
            Opcode::Max => each!(|x, q| Max::combine(x, q)),
            Opcode::Min => each!(|x, q| Min::combine(x, q)),
            Opcode::Gate => each!(|x, q| V::select(q.less_equal(zero), zero, x)),
            Opcode::Equal => each!(|x, q| flag!(x.equal(q))),
            Opcode::NotEqual => each!(|x, q| V::select(x.equal(q), zero, zero.constant(1.0))),
            Opcode::Less => each!(|x, q| flag!(x.less(q))),
            Opcode::LessEqual => each!(|x, q| flag!(x.less_equal(q))),
            Opcode::Greater => each!(|x, q| flag!(q.less(x))),
            Opcode::GreaterEqual => each!(|x, q| flag!(q.less_equal(x))),
            Opcode::KeepIf => each!(|x, q, p| V::select(p.equal(zero), q, x)),
            Opcode::ReplaceIf => each!(|x, q, p| V::select(p.equal(zero), x, q)),
            Opcode::AddAbsoluteDifference => each!(|x, q, p| x + abs(p - q)),
            Opcode::AddSquaredDifference => each!(|x, q, p| (p - q).mul_add(p - q, x)),
            Opcode::AddProduct => each!(|x, q, p| p.mul_add(q, x)),
            _ => {
                let (x, y) = room.spill[..2 * N * V::LEN].split_at_mut(N * V::LEN);
                unrolled!(for k in N => {
                    vectors[k].store(&mut x[k * V::LEN..]);
                });
                if let Some(function) = link.opcode.function() {
                    function(x, y, room.ahead.hints(size_of_val(x), x.as_ptr().addr()));
                }
                unrolled!(for k in N => {
                    vectors[k] = zero.load(&y[k * V::LEN..]);
                });
            }
        }
    }
    vectors
}
