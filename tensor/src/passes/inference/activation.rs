//! Recognises activations by algebra, since exporters write each in many ways.
//!
//! GELU may be one operator or five, with its factor of a half first or last, and a cube may be a power or two products.
//! So each value gets a [`Form`], which says what function it is of one variable `x`, from the forms of its inputs.

use crate::ir::inference::UNBOUNDED;
use crate::ir::{Graph, Id};
use crate::passes::stored::constant;
use keepdim_autodiff::backend::Op;
use keepdim_kernels::packed::{Activation, Curve, Smooth};

/// A polynomial in `x`, once that is clamped.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Polynomial {
    within: [f32; 2],
    /// From the constant up.
    coefficients: [f32; 4],
}

/// What bends a polynomial.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bend {
    Clamp([f32; 2]),
    Curve(Curve),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Polynomial(Polynomial),
    /// `line[0] + line[1] * bend(inner)`. With a `factor`, that is multiplied by `x` clamped to it.
    Gate {
        inner: Polynomial,
        bend: Bend,
        line: [f32; 2],
        factor: Option<[f32; 2]>,
    },
    /// `x` above 0, and this times `x` elsewhere.
    Leaky(f32),
    /// Whether `input` is below `bound`, or else above it. They may also be equal.
    Test {
        input: Id,
        bound: f32,
        is_below: bool,
    },
}

const X: Polynomial = Polynomial { within: UNBOUNDED, coefficients: [0.0, 1.0, 0.0, 0.0] };

/// Gives the form of a value that has one.
type Forms<'a> = &'a dyn Fn(Id) -> Option<Form>;

impl Form {
    pub const IDENTITY: Self = Self::Polynomial(X);

    /// The form of the primitive `id`, if it has one.
    pub fn of(graph: &Graph, id: Id, forms: Forms<'_>) -> Option<Self> {
        let value = &graph.values[id];
        let form = |k: usize| forms(*value.inputs.get(k)?);
        let number = |k: usize| number(graph, *value.inputs.get(k)?);
        // For an operation whose operands may come in either order.
        let pair = || form(0).zip(number(1)).or_else(|| form(1).zip(number(0)));
        let curved = |curve| form(0)?.bent(Bend::Curve(curve));
        match value.op()? {
            Op::Reshape { .. } => form(0).filter(|form| !matches!(form, Self::Test { .. })),
            Op::Neg { .. } => form(0)?.on_line([0.0, -1.0]),
            Op::Add { .. } => match pair() {
                Some((form, term)) => form.on_line([term, 1.0]),
                None => form(0)?.polynomial()?.plus(form(1)?.polynomial()?).map(Self::Polynomial),
            },
            Op::Sub { .. } => form(0)?.on_line([-number(1)?, 1.0]),
            Op::Mul { .. } => match pair() {
                Some((form, factor)) => form.on_line([0.0, factor]),
                None => form(0)?.times(form(1)?).or_else(|| form(1)?.times(form(0)?)),
            },
            Op::Div { .. } => form(0)?.on_line([0.0, number(1)?.recip()]),
            Op::Square { .. } => form(0)?.times(form(0)?),
            Op::Pow { .. } if number(1)? == 2.0 => form(0)?.times(form(0)?),
            Op::Pow { .. } if number(1)? == 3.0 => form(0)?.times(form(0)?)?.times(form(0)?),
            Op::Sigmoid { .. } => curved(Curve::Sigmoid),
            Op::Tanh { .. } => curved(Curve::Tanh),
            Op::Erf { .. } => curved(Curve::Erf),
            Op::Gelu { .. } => curved(Curve::Gelu),
            Op::Relu { .. } => form(0)?.bounded(0.0, true),
            Op::Maximum { .. } => pair().and_then(|(form, bound)| form.bounded(bound, true)),
            Op::Minimum { .. } => pair().and_then(|(form, bound)| form.bounded(bound, false)),
            Op::Less { .. } | Op::LessEqual { .. } => {
                let is_below = form(0).is_some();
                Some(Self::Test {
                    input: value.inputs[usize::from(!is_below)],
                    bound: pair()?.1,
                    is_below,
                })
            }
            Op::Select { .. } => {
                let Self::Test { input, bound, is_below } = form(0)? else { return None };
                let (tested, other) = (forms(input)?, form(2)?);
                if number(1) == Some(bound) {
                    return other
                        .agrees_with(tested, bound, is_below)
                        .then(|| other.bounded(bound, is_below))?;
                }
                let [negative, positive] =
                    if is_below { [form(1)?, other] } else { [other, form(1)?] };
                let (within, slope) = negative.polynomial()?.as_multiple()?;
                (bound == 0.0 && within == UNBOUNDED && [tested, positive] == [Self::IDENTITY; 2])
                    .then_some(Self::Leaky(slope))
            }
            _ => None,
        }
    }

    /// The clamp and the activation that compute it, if there are any.
    pub fn as_epilogue(&self) -> Option<([f32; 2], Option<Activation>)> {
        let activation = match *self {
            Self::Polynomial(it) => {
                return (it.coefficients == X.coefficients).then_some((it.within, None));
            }
            Self::Leaky(slope) => Activation::Leaky(slope),
            Self::Test { .. } => return None,
            Self::Gate { inner: Polynomial { within, coefficients }, bend, line, factor } => {
                let [constant, linear, square, cubic] = coefficients;
                (square == 0.0 && linear != 0.0).then_some(())?;
                match bend {
                    Bend::Curve(curve) => {
                        let polynomial = [constant, linear, cubic];
                        Activation::Smooth(Smooth { within, polynomial, curve, line, factor })
                    }
                    Bend::Clamp(range) => {
                        let is_plain =
                            within == UNBOUNDED && factor.is_none_or(|it| it == UNBOUNDED);
                        (is_plain && cubic == 0.0 && line[1] > 0.0).then_some(())?;
                        // A rising line after a clamp is the same line before it.
                        let moved = |y: f32| line[0] + line[1] * y;
                        let (line, range) = ([moved(constant), line[1] * linear], range.map(moved));
                        Activation::Hard { line, range, is_gate: factor.is_some() }
                    }
                }
            }
        };
        Some((UNBOUNDED, Some(activation)))
    }

    fn polynomial(self) -> Option<Polynomial> {
        if let Self::Polynomial(polynomial) = self { Some(polynomial) } else { None }
    }

    /// `constant + slope * self`.
    fn on_line(mut self, [constant, slope]: [f32; 2]) -> Option<Self> {
        let terms: &mut [f32] = match &mut self {
            Self::Polynomial(polynomial) => &mut polynomial.coefficients,
            Self::Gate { line, factor, .. } if factor.is_none() || constant == 0.0 => line,
            _ => return None,
        };
        terms.iter_mut().for_each(|term| *term *= slope);
        terms[0] += constant;
        (slope.is_normal() && are_moderate(terms)).then_some(self)
    }

    /// `self * other`, where `self` is one power of `x`. Multiplying sums out could cancel where they did not.
    fn times(self, other: Self) -> Option<Self> {
        let own = self.polynomial()?;
        match other {
            Self::Polynomial(other) => own.times(other).map(Self::Polynomial),
            Self::Gate { inner, bend, line, factor: None } => {
                let (within, slope) = own.as_multiple()?;
                Self::Gate { inner, bend, line, factor: Some(within) }.on_line([0.0, slope])
            }
            _ => None,
        }
    }

    fn bent(self, bend: Bend) -> Option<Self> {
        Some(Self::Gate { inner: self.polynomial()?, bend, line: [0.0, 1.0], factor: None })
    }

    /// The bounds that it was last clamped to, if it is nothing but that clamp.
    fn range(&mut self) -> Option<&mut [f32; 2]> {
        match self {
            Self::Polynomial(it) if it.coefficients == X.coefficients => Some(&mut it.within),
            Self::Gate { bend: Bend::Clamp(range), line: [0.0, 1.0], factor: None, .. } => {
                Some(range)
            }
            _ => None,
        }
    }

    /// It, but no less than `bound`, or else no more.
    fn bounded(mut self, bound: f32, is_lower: bool) -> Option<Self> {
        if self.range().is_none() {
            self = self.bent(Bend::Clamp(UNBOUNDED))?;
        }
        let range = self.range()?;
        *range = range.map(|end| if is_lower { end.max(bound) } else { end.min(bound) });
        Some(self)
    }

    /// Whether testing `tested` against `bound` is the same as testing `self`. That holds too if `self` is
    /// `tested` with a clamp on the far side, as in our own `gelu`.
    fn agrees_with(mut self, tested: Self, bound: f32, is_below: bool) -> bool {
        let far = self.range().map(|range| range[usize::from(is_below)]);
        let far = far.filter(|&far| if is_below { bound < far } else { far < bound });
        self == tested || far.and_then(|far| tested.bounded(far, !is_below)) == Some(self)
    }
}

impl Polynomial {
    /// The bounds of `x` and its coefficient, if it has no other term.
    fn as_multiple(self) -> Option<([f32; 2], f32)> {
        let [0.0, slope, 0.0, 0.0] = self.coefficients else { return None };
        Some((self.within, slope))
    }

    fn plus(self, other: Self) -> Option<Self> {
        let coefficients = std::array::from_fn(|k| self.coefficients[k] + other.coefficients[k]);
        (self.within == other.within && are_moderate(&coefficients))
            .then_some(Self { coefficients, ..self })
    }

    fn times(self, other: Self) -> Option<Self> {
        let mut terms = self.coefficients.into_iter().enumerate().filter(|&(_, it)| it != 0.0);
        let ((power, factor), None) = (terms.next()?, terms.next()) else { return None };
        let (kept, lost) = other.coefficients.split_at(4 - power);
        let mut coefficients = [0.0; 4];
        coefficients[power..].iter_mut().zip(kept).for_each(|(out, it)| *out = it * factor);
        let is_valid = self.within == other.within && lost.iter().all(|&it| it == 0.0);
        (is_valid && are_moderate(&coefficients)).then_some(Self { coefficients, ..self })
    }
}

/// Whether products of a few of these can neither overflow nor vanish.
fn are_moderate(numbers: &[f32]) -> bool {
    numbers.iter().all(|it| *it == 0.0 || (1e-9..1e9).contains(&it.abs()))
}

/// The value of every element of `id`, if it is such a constant.
fn number(graph: &Graph, id: Id) -> Option<f32> {
    constant(graph, id)?.uniform().map(|it| it as f32).filter(|it| !it.is_nan())
}
