//! Writes the terms of a part as WGSL.

use super::part::{Form, Output, Part, Term};
use super::shader::Shader;
use crate::DType;
use crate::loops::{Affine, Slot, TermId};
use keepdim_autodiff::backend::Op;
use keepdim_shape::MAX_RANK;
use std::collections::HashMap;

/// The terms of a part at one point. A clone serves a nested block.
#[derive(Clone)]
pub(super) struct Point<'a> {
    shader: &'a Shader<'a>,
    part: &'a Part,
    coordinates: Vec<String>,
    /// The name of each term that has been written.
    names: Vec<Option<String>>,
    /// For each array and its strides, a position that has been computed, and its offset. The loads of an unrolled loop
    /// differ from that by a constant.
    positions: HashMap<(Option<Slot>, [isize; MAX_RANK]), (String, usize)>,
}

impl<'a> Point<'a> {
    /// `held` has the slots whose element for this point is already in a variable.
    pub fn new(shader: &'a Shader<'a>, part: &'a Part, held: &HashMap<Slot, String>) -> Self {
        let name = |term: &Term| match term.form {
            Form::Load(slot, _) => held.get(&slot).cloned(),
            _ => None,
        };
        let (coordinates, names) =
            (vec!["0u".into(); MAX_RANK], part.terms.iter().map(name).collect());
        Self { shader, part, coordinates, names, positions: HashMap::new() }
    }

    /// Finds the coordinates on `axes` from a row-major `index` over them. Each division is slow, so neighbours are taken
    /// as one axis if every position allows it.
    pub fn locate(&mut self, index: &str, axes: &[usize]) {
        let (space, terms) = (&self.part.space, self.part.terms.iter());
        let affines = terms.filter_map(|term| match &term.form {
            Form::Load(_, at) | Form::Position(at) => Some(at),
            _ => None,
        });
        let affines = affines.chain(self.part.outputs.iter().map(|output| &output.place));
        let are_one = |&a: &usize, &b: &usize| {
            affines.clone().all(|at| at.strides[a] == at.strides[b].wrapping_mul(space[b] as isize))
        };
        let runs = Vec::from_iter(axes.chunk_by(are_one));
        let sizes =
            Vec::from_iter(runs.iter().map(|run| run.iter().map(|&axis| space[axis]).product()));
        for (run, coordinate) in runs.iter().zip(self.shader.coordinates(index, &sizes)) {
            self.coordinates[run[run.len() - 1]] = coordinate;
        }
    }

    fn position(&mut self, slot: Option<Slot>, at: &Affine) -> String {
        let (name, offset) = self.positions.entry((slot, at.strides)).or_insert_with(|| {
            (self.shader.bind(self.shader.position(at, &self.coordinates)), at.offset)
        });
        match at.offset.wrapping_sub(*offset) as u32 {
            0 => name.clone(),
            distance => format!("{name} + {distance}u"),
        }
    }

    /// The position that `output` writes.
    pub fn place(&mut self, output: &Output) -> String {
        self.position(Some(output.slot), &output.place)
    }

    /// Gives `term` a value from elsewhere.
    pub fn set(&mut self, term: TermId, value: &str) {
        self.names[term] = Some(self.shader.bind(value));
    }

    /// The names of terms that have been written.
    pub fn names(&self, terms: &[TermId]) -> Vec<String> {
        terms
            .iter()
            .map(|&term| self.names[term].clone().expect("a term follows its arguments"))
            .collect()
    }

    /// Writes those of `terms` that have not been written.
    pub fn compute(&mut self, terms: impl IntoIterator<Item = TermId>) {
        for id in terms {
            if self.names[id].is_none() {
                let term = &self.part.terms[id];
                let mut value = self.expression(term);
                if self.part.is_exact && term.dtype.is_float() && !term.arguments.is_empty() {
                    value = format!("exact_{}({value})", self.shader.ty(term.dtype));
                }
                self.set(id, &value);
            }
        }
    }

    /// Writes every term, and stores the outputs that `is_kept`.
    pub fn store(&mut self, is_kept: impl Fn(&Output) -> bool) {
        self.compute(0..self.part.terms.len());
        for output in self.part.outputs.iter().filter(|output| is_kept(output)) {
            let place = self.place(output);
            self.shader.store(output.slot, &place, &self.names(&output.terms)[0]);
        }
    }

    fn expression(&mut self, term: &Term) -> String {
        let (shader, x, ty) =
            (self.shader, self.names(&term.arguments), self.shader.ty(term.dtype));
        let moved =
            |position: String| x.iter().fold(position, |at, by| format!("{at} + u32({by})"));
        let first =
            term.arguments.first().map_or(term.dtype, |&first| self.part.terms[first].dtype);
        match &term.form {
            Form::Zero => format!("{ty}(P[0].x)"),
            Form::Lowest => match narrow_range(term.dtype) {
                Some([low, _]) => format!("i32({low})"),
                None => format!("lowest_{ty}()"),
            },
            &Form::Load(slot, _) if shader.slots.is_scalar[slot] => shader.load(slot, ""),
            Form::Load(slot, at) => shader.load(*slot, &moved(self.position(Some(*slot), at))),
            Form::Position(at) => format!("i32({})", moved(self.position(None, at))),
            &Form::Offset { size, stride } => {
                let (last, stride) =
                    (shader.number(size.saturating_sub(1)), shader.number(stride as usize));
                format!("i32(min(u32({}), {last}) * {stride})", x[0])
            }
            Form::MultiplyAdd => format!("{} + {} * {}", x[0], x[1], x[2]),
            Form::Apply(op) => {
                shader.wrapped(term.dtype, &apply(shader, op, [first, term.dtype], &x))
            }
            Form::Scatter { lines, count } => {
                let sum = shader.variable(format!("{ty}(0)"));
                let [index, value] = [0, 1].map(|k| {
                    let (slot, stride) = lines[k];
                    shader.load(
                        slot,
                        &format!("u32({}) + k * {}", x[k], shader.number(stride as usize)),
                    )
                });
                emit!(shader, "for (var k = 0u; k < {}; k++) {{", shader.number(*count));
                emit!(shader, "if i32({index}) == {} {{ {sum} += {value}; }} }}", x[2]);
                shader.wrapped(term.dtype, &sum)
            }
        }
    }
}

/// The least and the greatest value of a dtype that is narrower than the `i32` in which it is computed.
fn narrow_range(dtype: DType) -> Option<[i32; 2]> {
    match dtype {
        DType::I8 => Some([-128, 127]),
        DType::I16 => Some([-32768, 32767]),
        DType::U8 => Some([0, 255]),
        DType::Bool => Some([0, 1]),
        _ => None,
    }
}

/// Whether the elementwise `op` can be a term.
pub(super) fn has_expression(op: &Op) -> bool {
    !matches!(op, Op::Map { .. } | Op::Gelu { .. } | Op::GeluSlope { .. })
}

/// The elementwise `op` of `x`, whose first has the dtype `from`.
fn apply(shader: &Shader<'_>, op: &Op, [from, to]: [DType; 2], x: &[String]) -> String {
    let (ty, all) = (shader.ty(from), x.join(", "));
    match op {
        Op::Neg { .. } => format!("-{all}"),
        Op::Square { .. } => format!("{all} * {all}"),
        Op::Add { .. } => x.join(" + "),
        Op::Sub { .. } => x.join(" - "),
        Op::Mul { .. } => x.join(" * "),
        Op::Div { .. } => x.join(" / "),
        Op::Equal { .. } => format!("i32(is_equal_{ty}({all}))"),
        Op::NotEqual { .. } => format!("i32(!is_equal_{ty}({all}))"),
        Op::Less { .. } => format!("i32(is_less_{ty}({all}))"),
        Op::LessEqual { .. } => format!("i32(is_at_most_{ty}({all}))"),
        Op::Select { .. } => format!("select({}, {}, {} != 0)", x[2], x[1], x[0]),
        Op::Cast { .. } if to == DType::Bool => format!("i32(!is_equal_{ty}({all}, {ty}(0)))"),
        Op::Cast { .. } if from.is_float() && !to.is_float() => {
            let whole = format!("to_{}_{ty}({all})", shader.ty(to));
            narrow_range(to)
                .map_or(whole.clone(), |[low, high]| format!("clamp({whole}, {low}, {high})"))
        }
        // After a plain conversion, Mesa 22 takes a negative number for a positive one in comparisons.
        Op::Cast { .. } if (ty, shader.ty(to)) == ("i32", "i64") => {
            format!("from_words_i64(u32({all}), u32({all} >> 31u))")
        }
        Op::Cast { .. } => format!("{}({all})", shader.ty(to)),
        // The library has a function of the same name for each of the others.
        _ => format!("{}_{ty}({all})", op.name().to_lowercase()),
    }
}
