//! Runs one case: its program, then each of its derivatives.

use crate::arrays::{compare, filled, input};
use crate::field::{Field, Stream};
use crate::outcome::{Checked, Message, Outcome, Stop, is_limit};
use crate::step;
use core::{cell::Cell, fmt};
use keepdim_autodiff::{Array, Backend, DType, Device, Differentiable, grad, hvp, jvp};

/// Only a board may skip a case.
pub(crate) const IS_BOARD: bool = cfg!(target_os = "none");
const MOST_INPUTS: usize = 12;
const MOST_VALUES: usize = if IS_BOARD { 96 } else { 1024 };

/// A case's inputs, or the results of one of its programs.
pub type Arrays<B> = [Option<Array<B>>; MOST_INPUTS];

/// The inputs, the direction of a derivative, and the weights of the output.
pub type Arguments<B> = (Arrays<B>, Arrays<B>, Option<Array<B>>);

/// A case's program, or one of its derivatives.
pub type Program<'a, B> = dyn Fn(&Arguments<B>) -> Arrays<B> + 'a;

/// Gives the results of a program for some arguments, in its own way.
pub type Runner<'a, B> = dyn FnMut(&Program<'_, B>, &Arguments<B>) -> Arrays<B> + 'a;

/// The cases of a stream, in order.
pub struct Cases<'a> {
    stream: &'a dyn Stream,
    offset: usize,
}

impl<'a> Cases<'a> {
    /// Starts at the first case.
    pub fn new(stream: &'a impl Stream) -> Self {
        Self { stream, offset: 0 }
    }
}

impl<'a> Iterator for Cases<'a> {
    type Item = Case<'a>;

    fn next(&mut self) -> Option<Case<'a>> {
        let field = Field::at(self.stream, self.offset)?;
        self.offset = field.end;
        Some(Case(field))
    }
}

impl fmt::Debug for Cases<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cases").field("offset", &self.offset).finish_non_exhaustive()
    }
}

/// A program with its expected result and derivatives, or its expected error.
#[derive(Clone, Copy)]
pub struct Case<'a>(Field<'a>);

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.name().as_str()).finish()
    }
}

impl Case<'_> {
    /// Its name.
    pub fn name(&self) -> Message {
        Message::new(format_args!(
            "{}",
            self.0.get("name").and_then(Field::text).unwrap_or_default()
        ))
    }

    /// Whether it expects an error.
    #[doc(hidden)]
    pub fn is_refusal(&self) -> bool {
        self.0.find("error").is_some()
    }

    /// Runs it on `device`. With the `std` feature, a panic is a failure.
    pub fn run<B: Differentiable>(&self, device: &Device<B>) -> Outcome {
        self.run_with(device, &mut |program, arguments| program(arguments))
    }

    /// As [`run`](Self::run), with `runner` in place of a plain call of the program, and of each of
    /// its derivatives. That tests keepdim's own compilers, and may change in any release.
    #[doc(hidden)]
    pub fn run_with<B: Differentiable>(
        &self,
        device: &Device<B>,
        runner: &mut Runner<'_, B>,
    ) -> Outcome {
        let mut report = Message::default();
        #[cfg(not(feature = "std"))]
        let checked = self.check(device, runner, &mut report);
        #[cfg(feature = "std")]
        let checked = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            self.check(device, runner, &mut report)
        })) {
            Ok(checked) => checked,
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
                return Outcome::Failed(Message::new(format_args!("it panicked: {text}")));
            }
        };
        Outcome::Failed(match checked {
            Ok(()) => return Outcome::Passed,
            Err(Stop::Unfit(reason)) if IS_BOARD => return Outcome::Skipped(reason),
            Err(Stop::Unfit(reason)) => Message::new(format_args!("{reason}")),
            Err(Stop::Unsupported(what)) => return Outcome::Unsupported(what),
            Err(Stop::Malformed(what)) => {
                Message::new(format_args!("the case is malformed: expected {what}"))
            }
            Err(Stop::Error(error)) => Message::new(format_args!("{error}")),
            Err(Stop::Reported) => report,
        })
    }

    fn check<B: Differentiable>(
        &self,
        device: &Device<B>,
        runner: &mut Runner<'_, B>,
        report: &mut Message,
    ) -> Checked {
        let mut arguments: Arguments<B> = Default::default();
        for (position, field) in self.0.get("inputs")?.items()?.enumerate() {
            *arguments.0.get_mut(position).ok_or_else(|| Stop::malformed("at most 12 inputs"))? =
                Some(input(device, field)?);
        }
        // An array cannot carry every reason to stop, so the reason waits here.
        let stop = Cell::new(None);
        let f = |x: &Arrays<B>| {
            self.evaluate(device, x).unwrap_or_else(|reason| {
                stop.set(Some(reason));
                device.zeros([-1], DType::F32)
            })
        };
        let mut run = |arguments: &Arguments<B>, program: &Program<'_, B>| {
            let results = runner(program, arguments);
            stop.take().map_or(Ok(results), Err)
        };
        let ty = {
            let output = first(run(&arguments, &|(x, ..)| alone(f(x)))?)?;
            if let Some(expected) = self.0.find("error") {
                return Self::check_refusal(&output, expected, report);
            }
            compare(
                format_args!("output of {}", Ops(self.0)),
                &output,
                self.0.get("output")?,
                report,
            )?;
            output.ty()?
        };
        let weights = || filled(device, ty.shape(), ty.dtype(), 1000, 0.0).map(Some);
        let loss = |x: &Arrays<B>, weights: &Option<Array<B>>| {
            weights.iter().fold(f(x), |y, w| y * w).sum(..)
        };
        if let Some(expected) = self.0.find("grads") {
            arguments.2 = weights()?;
            let gradients = run(&arguments, &|(x, _, weights)| grad(|x| loss(x, weights), x))?;
            self.compare_each("grads", &gradients, expected, report)?;
        }
        if let Some(expected) = self.0.find("jvp") {
            arguments.2 = None;
            arguments.1 = direction(device, &arguments.0)?;
            let tangent =
                first(run(&arguments, &|(x, direction, _)| alone(jvp(f, x, direction).1))?)?;
            compare(format_args!("jvp of {}", Ops(self.0)), &tangent, expected, report)?;
        }
        if let Some(expected) = self.0.find("hvp") {
            (arguments.1, arguments.2) = Default::default();
            (arguments.1, arguments.2) = (direction(device, &arguments.0)?, weights()?);
            let product = run(&arguments, &|(x, direction, weights)| {
                hvp(|x| loss(x, weights), x, direction)
            })?;
            self.compare_each("hvp", &product, expected, report)?;
        }
        Ok(())
    }

    /// The last value. Each is dropped after its last use, as a user's temporaries are.
    fn evaluate<B: Backend>(&self, device: &Device<B>, inputs: &Arrays<B>) -> Checked<Array<B>> {
        let steps = self.0.get("steps")?.items()?;
        let mut last_use = [0_u16; MOST_VALUES];
        for (number, step) in (0..).zip(steps.clone()) {
            for argument in step.get("args")?.items()? {
                *last_use
                    .get_mut(argument.size()?)
                    .ok_or_else(|| Stop::malformed("fewer values"))? = number;
            }
        }
        let mut values: heapless::Vec<_, MOST_VALUES> =
            inputs.iter().flatten().cloned().map(Some).collect();
        let last = steps.clone().count();
        for (number, step) in (0..).zip(steps) {
            let earlier = |value: Field<'_>| {
                values
                    .get(value.size()?)
                    .cloned()
                    .flatten()
                    .ok_or_else(|| Stop::malformed("an earlier value"))
            };
            let result = step::apply(device, step, &step.get("args")?.list::<_, 32>(earlier)?)?;
            if usize::from(number) + 1 < last && self.0.find("error").is_some() {
                if result.is_lazy() { result.ty().map(drop) } else { readable(&result) }?;
            }
            values
                .iter_mut()
                .zip(last_use)
                .filter(|&(_, last)| last <= number)
                .for_each(|(value, _)| *value = None);
            values.push(Some(result)).or(Err(Stop::malformed("fewer values")))?;
        }
        values.pop().flatten().ok_or_else(|| Stop::malformed("a step"))
    }

    fn check_refusal<B: Backend>(
        output: &Array<B>,
        expected: Field<'_>,
        report: &mut Message,
    ) -> Checked {
        let Err(error) = readable(output) else {
            *report = Message::new(format_args!("expected an error, found {}", output.ty()?));
            return Err(Stop::Reported);
        };
        if is_limit(error.kind()) {
            return Err(error.into());
        }
        // The place of the call is left out, as its digits could match by chance.
        let message = Message::new(format_args!("{}", error.kind()));
        for part in expected.items()? {
            let part = part.text()?;
            if !message.as_str().contains(part.as_str()) {
                *report = Message::new(format_args!("expected \"{part}\" in the error: {error}"));
                return Err(Stop::Reported);
            }
        }
        if !error.caller().is_some_and(|caller| step::is_own(caller.location())) {
            *report = Message::new(format_args!("the error does not point at its caller: {error}"));
            return Err(Stop::Reported);
        }
        Ok(())
    }

    fn compare_each<B: Backend>(
        &self,
        what: &str,
        found: &Arrays<B>,
        expected: Field<'_>,
        report: &mut Message,
    ) -> Checked {
        for (position, found) in found.iter().flatten().enumerate() {
            let is_float = input_is_float(self.0, position)?;
            match expected.item(position)?.optional() {
                Some(expected) => compare(
                    format_args!("{what}[{position}] of {}", Ops(self.0)),
                    found,
                    expected,
                    report,
                )?,
                None if is_float => return Err(Stop::malformed("an array for each float")),
                None => {}
            }
        }
        Ok(())
    }
}

fn alone<B: Backend>(array: Array<B>) -> Arrays<B> {
    let mut arrays: Arrays<B> = Default::default();
    arrays[0] = Some(array);
    arrays
}

fn first<B: Backend>([first, ..]: Arrays<B>) -> Checked<Array<B>> {
    first.ok_or_else(|| Stop::malformed("a result"))
}

fn input_is_float(case: Field<'_>, position: usize) -> Checked<bool> {
    Ok(case.get("inputs")?.item(position)?.get("dtype")?.text()?.starts_with('f'))
}

/// The error of `array`, even if it shows only once the elements are computed.
pub(crate) fn readable<B: Backend>(array: &Array<B>) -> keepdim_autodiff::Result<()> {
    if array.shape()?.count() > 0 { array.nth(0).map(drop) } else { Ok(()) }
}

/// The direction of `jvp` and `hvp`.
fn direction<B: Backend>(device: &Device<B>, inputs: &Arrays<B>) -> Checked<Arrays<B>> {
    let mut direction = inputs.clone();
    for (position, part) in (0..).zip(direction.iter_mut().flatten()) {
        let ty = part.ty()?;
        if ty.dtype().is_float() {
            *part = filled(device, ty.shape(), ty.dtype(), 2000 + 1000 * position, 0.0)?;
        }
    }
    Ok(direction)
}

/// Prints the last few ops of a case, so that a failure names them.
struct Ops<'a>(Field<'a>);

impl fmt::Display for Ops<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(steps) = self.0.get("steps").and_then(Field::items) else { return Ok(()) };
        let skipped = steps.clone().count().saturating_sub(6);
        for (position, step) in steps.enumerate().skip(skipped) {
            let separator = if position == 0 {
                ""
            } else if position == skipped {
                "..., "
            } else {
                ", "
            };
            write!(f, "{separator}{}", step.get("op").and_then(Field::text).unwrap_or_default())?;
        }
        Ok(())
    }
}
