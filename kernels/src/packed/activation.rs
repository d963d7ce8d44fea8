//! Activations beyond a clamp. They are applied in place, to results that are still in the cache.

use crate::TILE;
use crate::number::Format;
use crate::op::{self, sealed::Unary};
use crate::simd::{FloatLanes, Lanes, Two, dispatch};

/// A function of one element `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `x` above 0, and this times `x` elsewhere.
    Leaky(f32),
    /// A hard sigmoid, or `x` times one, which is a hard swish.
    Hard {
        /// The constant and the slope of a line.
        line: [f32; 2],
        /// The bounds of that line.
        range: [f32; 2],
        /// Whether the result is multiplied by `x`.
        is_gate: bool,
    },
    /// A sigmoid, tanh, SiLU or either GELU.
    Smooth(Smooth),
}

/// `a + b * curve(c₀ + c₁t + c₃t³)`, where `t` is `x` clamped. Perhaps that is multiplied by `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Smooth {
    /// The bounds of `t`.
    pub within: [f32; 2],
    /// `c₀`, `c₁` and `c₃`.
    pub polynomial: [f32; 3],
    /// What is applied to the polynomial.
    pub curve: Curve,
    /// `a` and `b`.
    pub line: [f32; 2],
    /// If the result is multiplied by `x`: the bounds that `x` is clamped to for that.
    pub factor: Option<[f32; 2]>,
}

/// A function that has an eager kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// GELU in its exact form.
    Gelu,
}

impl Activation {
    /// Replaces each of `values` by its result.
    pub fn apply(&self, values: &mut [f32]) {
        // Each is a loop of its own, in which nothing but `x` changes.
        macro_rules! map {
            (|$x:ident| $y:expr) => {
                dispatch!(isa => in_place(Two::of(0_f32.spread_float(isa)), values, #[inline(always)] |$x| $y))
            };
        }
        match *self {
            Self::Leaky(slope) => map!(|x| leaky(x, slope)),
            Self::Hard { line, range, is_gate: false } => {
                map!(|x| clamped(on_line(x, line), range))
            }
            Self::Hard { line, range, is_gate: true } => {
                map!(|x| clamped(on_line(x, line), range) * x)
            }
            Self::Smooth(smooth) => smooth.apply(values),
        }
    }
}

impl Smooth {
    /// The curve is a call of its eager kernel. With the rest inlined, its constants would not fit the registers.
    fn apply(&self, values: &mut [f32]) {
        let Self { within, polynomial: [constant, linear, cubic], curve, line, factor } = *self;
        let is_plain =
            (within, self.polynomial) == ([f32::NEG_INFINITY, f32::INFINITY], [0.0, 1.0, 0.0]);
        let mut room = Room([[0.0; TILE]; 2]);
        for values in values.chunks_mut(TILE) {
            let [inner, curved] = room.0.each_mut().map(|room| &mut room[..values.len()]);
            if !is_plain {
                dispatch!(isa => zip(Two::of(0_f32.spread_float(isa)), inner, values, #[inline(always)] |_, x| {
                    let t = clamped(x, within);
                    // A coefficient of 0 would turn an infinity into NaN.
                    let slope = if cubic == 0.0 { x.splat(linear) } else { on_line(t * t, [linear, cubic]) };
                    t.mul_add(slope, x.splat(constant))
                }));
            }
            let run = match curve {
                Curve::Sigmoid => op::Sigmoid::run,
                Curve::Tanh => op::Tanh::run,
                Curve::Erf => op::Erf::run,
                Curve::Gelu => op::Gelu::run,
            };
            run(if is_plain { &*values } else { &*inner }, curved);
            dispatch!(isa => zip(Two::of(0_f32.spread_float(isa)), values, curved, #[inline(always)] |x, curved| match factor {
                Some(range) => on_line(curved, line) * clamped(x, range),
                None => on_line(curved, line),
            }));
        }
    }
}

#[repr(align(64))]
struct Room([[f32; TILE]; 2]);

#[inline(always)]
fn leaky<V: FloatLanes<Scalar = f32>>(x: V, slope: f32) -> V {
    V::select(x.splat(0.0).less(x), x, x * x.splat(slope))
}

#[inline(always)]
fn on_line<V: FloatLanes<Scalar = f32>>(x: V, [constant, slope]: [f32; 2]) -> V {
    x.mul_add(x.splat(slope), x.splat(constant))
}

#[inline(always)]
fn clamped<V: FloatLanes<Scalar = f32>>(x: V, [low, high]: [f32; 2]) -> V {
    x.at_least(x.splat(low)).at_most(x.splat(high))
}

#[inline(always)]
fn in_place<V: Lanes>(zero: V, values: &mut [V::Scalar], f: impl Fn(V) -> V) {
    let mut whole = values.chunks_exact_mut(V::LEN);
    for part in &mut whole {
        f(zero.load(part)).store(part);
    }
    if let rest @ [_, ..] = whole.into_remainder() {
        f(zero.load_part(rest)).store_part(rest);
    }
}

/// `out[k] = f(out[k], other[k])`.
#[inline(always)]
fn zip<V: Lanes>(zero: V, out: &mut [V::Scalar], other: &[V::Scalar], f: impl Fn(V, V) -> V) {
    let (mut whole, others) = (out.chunks_exact_mut(V::LEN), other.chunks_exact(V::LEN));
    let last = others.remainder();
    for (part, other) in (&mut whole).zip(others) {
        f(zero.load(part), zero.load(other)).store(part);
    }
    if let rest @ [_, ..] = whole.into_remainder() {
        f(zero.load_part(rest), zero.load_part(last)).store_part(rest);
    }
}
