//! Einstein notation: parsing, sizes, and the order of contraction.

use crate::{Error, Integers, MAX_RANK, Need, Result, Shape};
use core::borrow::Borrow;
use core::ops::{BitAnd, BitOr, Not};
use heapless::Vec;

/// The most operands that one [`Einsum`] can have.
pub const MAX_EINSUM_OPERANDS: usize = 16;

/// The name of an axis in an [`Einsum`]: a letter, or one of the axes that `...` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(u8);

/// The axes of `...` come first, then the letters in ASCII order: an implicit output's order.
const LABELS: &[u8; MAX_RANK + 52] =
    b"........ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

impl Label {
    fn parse(label: char) -> Result<Self> {
        let position = LABELS.iter().position(|&known| known != b'.' && char::from(known) == label);
        let unknown = Error::Label { label, problem: "is not a letter or part of one `...`" };
        position.map(|position| Self(position as u8)).ok_or(unknown)
    }

    fn error(self, problem: &'static str) -> Error {
        Error::Label { label: char::from(LABELS[usize::from(self.0)]), problem }
    }
}

/// The label of each axis of one array.
type Subscripts = Vec<Label, MAX_RANK, u8>;

/// A set of labels, with `&`, `|` and `!`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(u64);

impl Labels {
    /// The set of these labels.
    pub fn of(labels: &[Label]) -> Self {
        Self(labels.iter().fold(0, |set, label| set | 1 << label.0))
    }

    /// Whether `label` is in the set.
    pub fn contains(self, label: Label) -> bool {
        self.0 >> label.0 & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = Label> {
        (0..LABELS.len() as u8).map(Label).filter(move |&label| self.contains(label))
    }
}

impl BitAnd for Labels {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Labels {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Labels {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// A checked einsum, as NumPy reads it: with `...`, repeated labels, an implicit output, and
/// sizes of 1 that broadcast between operands.
///
/// ```
/// # use keepdim_shape::{Einsum, Shape};
/// let shapes = [Shape::new([7, 2, 3])?, Shape::new([3, 4])?];
/// assert_eq!(*Einsum::new("...ij,jk", &shapes)?.output(), [7, 2, 4]);
/// # Ok::<(), keepdim_shape::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Einsum {
    inputs: Vec<Subscripts, MAX_EINSUM_OPERANDS>,
    output_labels: Subscripts,
    output: Shape,
    sizes: [usize; LABELS.len()],
}

impl Einsum {
    /// Parses `spec` for operands of these shapes.
    pub fn new(spec: &str, shapes: impl IntoIterator<Item = impl Borrow<Shape>>) -> Result<Self> {
        const COUNT: Error = Error::Argument("einsum needs one term for each operand, 16 at most");
        let (terms, output) = spec.split_once("->").map_or((spec, None), |(a, b)| (a, Some(b)));
        let mut plan = Self {
            inputs: Vec::new(),
            output_labels: Vec::new(),
            output: Shape::SCALAR,
            sizes: [1; LABELS.len()],
        };
        let (mut seen, mut repeated) = (Labels(0), Labels(0));
        let mut terms = terms.split(',');
        let mut operands = Vec::<Shape, MAX_EINSUM_OPERANDS>::new();
        for shape in shapes {
            let shape = shape.borrow();
            let term = terms.next().ok_or(COUNT)?;
            let letters = term.chars().filter(char::is_ascii_alphabetic).count();
            let subscripts = parse(term, shape.rank().saturating_sub(letters))?;
            shape.require_rank(Need::Exactly(subscripts.len()))?;
            for (axis, &label) in subscripts.iter().enumerate() {
                if let Some(earlier) = subscripts[..axis].iter().position(|&other| other == label) {
                    shape.require_match(earlier, shape, axis)?;
                }
                let size = &mut plan.sizes[usize::from(label.0)];
                if *size == 1 {
                    *size = shape[axis];
                } else if shape[axis] != 1 && shape[axis] != *size {
                    // The error names the operand that gave the label its size.
                    for (other, labels) in operands.iter().zip(&plan.inputs) {
                        let source = labels.iter().position(|&other| other == label);
                        if let Some(source) = source.filter(|&source| other[source] != 1) {
                            other.require_match(source, shape, axis)?;
                        }
                    }
                }
                repeated = repeated | seen & Labels::of(&[label]);
                seen = seen | Labels::of(&[label]);
            }
            plan.inputs.push(subscripts).or(Err(COUNT))?;
            operands.push(*shape).or(Err(COUNT))?;
        }
        if terms.next().is_some() {
            return Err(COUNT);
        }
        let ellipsis = seen & Labels((1 << MAX_RANK) - 1);
        plan.output_labels = match output {
            Some(term) => parse(term, ellipsis.iter().count())?,
            None => collect((ellipsis | seen & !repeated).iter())?,
        };
        for (axis, &label) in plan.output_labels.iter().enumerate() {
            if !seen.contains(label) {
                return Err(label.error("is in the output but in no operand"));
            } else if plan.output_labels[..axis].contains(&label) {
                return Err(label.error("is in the output twice"));
            }
        }
        let sizes = plan.output_labels.iter().map(|&label| plan.size(label));
        plan.output = Shape::new(sizes.collect::<Integers>())?;
        Ok(plan)
    }

    /// The labels of each operand.
    pub fn input_labels(&self) -> impl ExactSizeIterator<Item = &[Label]> {
        self.inputs.iter().map(|labels| &labels[..])
    }

    /// The labels of the result.
    pub fn output_labels(&self) -> &[Label] {
        &self.output_labels
    }

    /// The shape of the result.
    pub fn output(&self) -> &Shape {
        &self.output
    }

    /// The size of the axes with this label, once they have broadcast.
    pub fn size(&self, label: Label) -> usize {
        self.sizes[usize::from(label.0)]
    }

    /// The labels that the output, or one of `terms` outside `skipped`, still needs.
    pub fn needed(&self, terms: &[Labels], skipped: &[usize]) -> Labels {
        let others = terms.iter().enumerate().filter(|(k, _)| !skipped.contains(k));
        others.fold(Labels::of(&self.output_labels), |needed, (_, &term)| needed | term)
    }

    /// The two of `terms` to contract next, lower position first, if there are two.
    ///
    /// The choice is greedy. It avoids a result of too many axes, then outer products, and then
    /// takes the result that saves the most memory, with the least work on a tie.
    pub fn cheapest_pair(&self, terms: &[Labels]) -> Option<[usize; 2]> {
        let count = |labels: Labels| {
            let sizes = labels.iter().map(|label| self.size(label) as i64);
            sizes.fold(1, i64::saturating_mul)
        };
        let pairs = (0..terms.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        pairs.min_by_key(|&[a, b]| {
            let result = (terms[a] | terms[b]) & self.needed(terms, &[a, b]);
            let growth =
                count(result).saturating_sub(count(terms[a]).saturating_add(count(terms[b])));
            let is_outer = terms[a] & terms[b] == Labels(0);
            (result.iter().count() > MAX_RANK, is_outer, growth, count(terms[a] | terms[b]))
        })
    }
}

/// The labels of one term, in which `...` stands for the last `ellipsis` of its axes.
fn parse(term: &str, ellipsis: usize) -> Result<Subscripts> {
    let (before, hidden, after) = match term.split_once("...") {
        Some((before, after)) => (before, ellipsis, after),
        None => (term, 0, ""),
    };
    let letters = [before, after].map(|text| text.chars().filter(|c| !c.is_whitespace()));
    for letter in letters.clone().into_iter().flatten() {
        Label::parse(letter)?;
    }
    let [before, after] = letters.map(|letters| letters.flat_map(Label::parse));
    collect(before.chain((MAX_RANK - hidden..MAX_RANK).map(|k| Label(k as u8))).chain(after))
}

fn collect(labels: impl Iterator<Item = Label>) -> Result<Subscripts> {
    let mut subscripts = Subscripts::new();
    let excess = labels.filter(|&label| subscripts.push(label).is_err()).count();
    if excess == 0 { Ok(subscripts) } else { Err(Error::TooManyAxes { rank: MAX_RANK + excess }) }
}
