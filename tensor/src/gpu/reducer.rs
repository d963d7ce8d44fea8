//! What a loop does with a term: its running state, how two states merge, and what is written at the end.

use super::shader::Shader;
use crate::DType;
use crate::loops::Slot;
use keepdim_autodiff::backend::Op;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reducer {
    Store,
    /// It is multiplied by this at the end.
    Sum(f64),
    Extreme {
        largest: bool,
    },
    /// Its fields are the best value and its position.
    ArgBest {
        largest: bool,
    },
    /// Its fields are the greatest value and the sum of powers, which are written `stride` apart.
    ExpSum {
        stride: isize,
    },
    /// It keeps a sorted list in memory, and has no fields.
    TopK {
        largest: bool,
        width: usize,
        stride: isize,
    },
}

impl Reducer {
    /// That of `Sum`, `Max` or `Min`.
    pub fn folding(op: &Op) -> Self {
        match op {
            Op::Sum { .. } => Self::Sum(1.0),
            _ => Self::Extreme { largest: matches!(op, Op::Max { .. }) },
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "",
            Self::Sum(_) => "Sum",
            Self::Extreme { largest } => ["Min", "Max"][usize::from(largest)],
            Self::ArgBest { largest } => ["ArgMin", "ArgMax"][usize::from(largest)],
            Self::ExpSum { .. } => "ExpSum",
            Self::TopK { .. } => "ArgTopK",
        }
    }

    /// The dtypes of its state, for values of `dtype`.
    pub fn fields(self, dtype: DType) -> Vec<DType> {
        match self {
            Self::Store | Self::TopK { .. } => Vec::new(),
            Self::Sum(_) | Self::Extreme { .. } => vec![dtype],
            Self::ArgBest { .. } => vec![dtype, DType::I32],
            Self::ExpSum { .. } => vec![dtype; 2],
        }
    }

    /// Whether its rounding errors add up, so that it should take short runs of points, and then merge those.
    pub fn adds(self) -> bool {
        matches!(self, Self::Sum(_) | Self::ExpSum { .. })
    }

    /// Declares a state that has seen no point.
    pub fn start(self, shader: &Shader<'_>, dtype: DType) -> Vec<String> {
        let ty = shader.ty(dtype);
        let worst = |largest| format!("{}_{ty}()", if largest { "lowest" } else { "highest" });
        let fields = match self {
            Self::Store | Self::TopK { .. } => Vec::new(),
            Self::Sum(_) => vec![format!("{ty}(0)")],
            Self::Extreme { largest } => vec![worst(largest)],
            Self::ArgBest { largest } => vec![worst(largest), "highest_i32()".into()],
            Self::ExpSum { .. } => vec![format!("-greatest_finite_{ty}()"), format!("{ty}(0)")],
        };
        fields.into_iter().map(|field| shader.variable(field)).collect()
    }

    /// Merges `next` into the variables `state`. `next` is another state, or the terms of a point.
    pub fn merge(self, shader: &Shader<'_>, dtype: DType, state: &[String], next: &[String]) {
        let ty = shader.ty(dtype);
        match (self, state, next) {
            (Self::Sum(_), [sum], [x]) => emit!(shader, "{sum} += {x};"),
            (Self::Extreme { largest }, [best], [x]) => {
                let pick = if largest { "maximum" } else { "minimum" };
                emit!(shader, "{best} = {pick}_{ty}({best}, {x});");
            }
            (Self::ArgBest { largest }, [best, place], [x, at]) => {
                let wins = if largest { "is_higher" } else { "is_lower" };
                emit!(
                    shader,
                    "if {wins}_{ty}({x}, {best}) | (!{wins}_{ty}({best}, {x}) & ({at} < {place})) {{ {best} = {x}; {place} = {at}; }}"
                );
            }
            (Self::ExpSum { .. }, _, [x]) => {
                let own =
                    ["held", "own_power"].map(|name| shader.bind(format!("{name}_{ty}({x})")));
                self.merge(shader, dtype, state, &own);
            }
            (Self::ExpSum { .. }, [greatest, sum], [x, more]) => {
                let factor = shader.bind(format!("exp_{ty}(-abs({greatest} - {x}))"));
                emit!(
                    shader,
                    "{sum} = select({sum} + {more} * {factor}, {sum} * {factor} + {more}, {x} > {greatest});"
                );
                emit!(shader, "{greatest} = max({greatest}, {x});");
            }
            _ => {}
        }
    }

    /// The result for a final state, as an element of `slot`. An `ExpSum` has two, each with its distance from the first.
    pub fn results(
        self,
        shader: &Shader<'_>,
        slot: Slot,
        state: &[String],
    ) -> Vec<(isize, String)> {
        let dtype = shader.slots.dtype(slot);
        match self {
            Self::Sum(1.0) | Self::Extreme { .. } => vec![(0, shader.wrapped(dtype, &state[0]))],
            Self::Sum(scale) => vec![(0, format!("{} * {scale:?}", state[0]))],
            Self::ArgBest { .. } => vec![(0, format!("{}({})", shader.ty(dtype), state[1]))],
            Self::ExpSum { stride } => vec![(0, state[0].clone()), (stride, state[1].clone())],
            Self::Store | Self::TopK { .. } => Vec::new(),
        }
    }
}

/// Whether `a` comes before `b` in a sort, where NaN counts as the greatest.
pub(super) fn precedes(ty: &str, largest: bool, a: &str, b: &str) -> String {
    if largest { format!("is_higher_{ty}({a}, {b})") } else { format!("is_higher_{ty}({b}, {a})") }
}
