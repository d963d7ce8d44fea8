//! A scalar function as a list of steps.

use crate::{DType, Real};
use std::collections::HashMap;

/// The most steps in a formula. A longer one would take a driver too long to compile.
pub(super) const MOST_STEPS: usize = 1 << 14;

/// An argument of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Atom {
    /// The bits of an `f64`.
    Number(u64),
    Truth(bool),
    /// The result of the step at this position.
    Step(usize),
}

impl Atom {
    pub(super) const ZERO: Self = Self::Number(0);

    pub fn number(self) -> Option<f64> {
        if let Self::Number(bits) = self { Some(f64::from_bits(bits)) } else { None }
    }
}

macro_rules! methods {
    ($($unary:ident $one:ident)*; $($binary:ident $two:ident)*) => {
        /// What a step does. Most are the methods of `Float`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Method {
            $($unary,)*
            $($binary,)*
            Powi(i32),
            Less,
            LessEqual,
            Equal,
            IsNan,
            IsNegative,
            /// The second argument where the first is true, and the third elsewhere.
            Select,
            /// The function's argument at this position.
            Argument(usize),
            /// The value numbered `.1` that the region at fork `.0` leaves. A finished formula has none.
            Joined(usize, usize),
        }

        impl Method {
            /// Its result, if it takes numbers and gives one.
            pub(super) fn apply<T: Real>(self, x: &[T]) -> Option<T> {
                match self {
                    $(Self::$unary => Some(x[0].$one()),)*
                    $(Self::$binary => Some(x[0].$two(x[1])),)*
                    Self::Powi(power) => Some(x[0].powi(power)),
                    _ => None,
                }
            }
        }
    };
}
methods! {
    Neg neg Floor floor Ceil ceil Round round Trunc trunc Fract fract Abs abs Signum signum Recip recip Sqrt sqrt Cbrt cbrt
    Exp exp Exp2 exp2 ExpM1 exp_m1 Ln ln Log2 log2 Log10 log10 Ln1p ln_1p Sin sin Cos cos Tan tan Asin asin Acos acos
    Atan atan Sinh sinh Cosh cosh Tanh tanh Asinh asinh Acosh acosh Atanh atanh Erf erf;
    Add add Sub sub Mul mul Div div Rem rem Powf powf Max max Min min Hypot hypot Atan2 atan2
}

pub(crate) type Step = (Method, Vec<Atom>);

pub(crate) struct Formula {
    /// Each comes after its arguments.
    pub steps: Vec<Step>,
    pub results: Vec<Atom>,
}

/// Steps while they are being added. Equal ones are shared, and what is known of constants is computed at once.
pub(super) struct Steps {
    pub list: Vec<Step>,
    known: HashMap<Step, usize>,
    pub dtype: DType,
}

impl Steps {
    pub fn new(dtype: DType) -> Self {
        Self { list: Vec::new(), known: HashMap::new(), dtype }
    }

    /// `value`, rounded to the dtype.
    pub fn number(&self, value: f64) -> Atom {
        Atom::Number(
            if self.dtype == DType::F32 { f64::from(value as f32) } else { value }.to_bits(),
        )
    }

    pub fn add(&mut self, method: Method, arguments: &[Atom]) -> Atom {
        self.fold(method, arguments).unwrap_or_else(|| {
            Atom::Step(*self.known.entry((method, arguments.to_vec())).or_insert_with_key(|step| {
                self.list.push(step.clone());
                self.list.len() - 1
            }))
        })
    }

    pub fn select(&mut self, condition: Atom, yes: Atom, no: Atom) -> Atom {
        self.add(Method::Select, &[condition, yes, no])
    }

    fn fold(&self, method: Method, arguments: &[Atom]) -> Option<Atom> {
        if let (Method::Select, &[condition, yes, no]) = (method, arguments) {
            return match (condition, yes, no) {
                (Atom::Truth(holds), ..) => Some(if holds { yes } else { no }),
                (_, Atom::Truth(true), Atom::Truth(false)) => Some(condition),
                _ => (yes == no).then_some(yes),
            };
        }
        let x = arguments.iter().map(|atom| atom.number()).collect::<Option<Vec<_>>>()?;
        Some(match method {
            Method::Less => Atom::Truth(x[0] < x[1]),
            Method::LessEqual => Atom::Truth(x[0] <= x[1]),
            Method::Equal => Atom::Truth(x[0] == x[1]),
            Method::IsNan => Atom::Truth(x[0].is_nan()),
            Method::IsNegative => Atom::Truth(x[0].is_sign_negative()),
            _ if self.dtype == DType::F32 => {
                self.number(method.apply(&Vec::from_iter(x.iter().map(|&x| x as f32)))?.into())
            }
            _ => self.number(method.apply(&x)?),
        })
    }

    /// Adds the steps of `formula` for these `arguments`, and gives its results.
    pub fn inline(&mut self, formula: &Formula, arguments: &[Atom]) -> Vec<Atom> {
        let mut values = Vec::new();
        for (method, own) in &formula.steps {
            values.push(match *method {
                Method::Argument(position) => arguments[position],
                _ => self.add(*method, &renamed(own, &values)),
            });
        }
        renamed(&formula.results, &values)
    }

    /// The formula of `results`, with just the steps that they need. `joined` gives what each [`Method::Joined`] stands for.
    pub fn finish(
        &self,
        results: &[Atom],
        joined: impl Fn(usize, usize) -> Atom,
    ) -> Option<Formula> {
        let (mut steps, mut values) = (Self::new(self.dtype), vec![None; self.list.len()]);
        let step_of = |atom: &Atom| if let Atom::Step(step) = *atom { Some(step) } else { None };
        let value = |atom: &Atom, values: &[Option<Atom>]| {
            step_of(atom).map_or(Some(*atom), |step| values[step])
        };
        let mut waiting = Vec::from_iter(results.iter().filter_map(step_of));
        while let Some(&step) = waiting.last() {
            let (method, arguments) = match self.list[step] {
                (Method::Joined(fork, position), _) => (None, &[joined(fork, position)][..]),
                (method, ref arguments) => (Some(method), &arguments[..]),
            };
            match arguments.iter().map(|atom| value(atom, &values)).collect::<Option<Vec<_>>>() {
                Some(ready) => {
                    values[step] =
                        Some(method.map_or_else(|| ready[0], |method| steps.add(method, &ready)));
                    waiting.pop();
                }
                None => waiting.extend(
                    arguments.iter().filter_map(step_of).find(|&step| values[step].is_none()),
                ),
            }
        }
        let results = results.iter().map(|atom| value(atom, &values)).collect::<Option<_>>()?;
        (steps.list.len() <= MOST_STEPS).then_some(Formula { steps: steps.list, results })
    }
}

/// `atoms`, with each step replaced by its one of `values`.
pub(super) fn renamed(atoms: &[Atom], values: &[Atom]) -> Vec<Atom> {
    atoms
        .iter()
        .map(|&atom| if let Atom::Step(step) = atom { values[step] } else { atom })
        .collect()
}
