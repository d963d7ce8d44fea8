//! Errors that only the elements show, such as an index that is out of range.
//!
//! Waiting for each such check would stall the GPU. So a run carries on, and sends the few numbers that settle its checks
//! to the host in the background. Each result keeps a [`Doubt`] for each check that it depends on, and a read waits for those.

use super::transfer::Readback;
use super::{Context, GpuBuffer, Result, lock};
use crate::{Caller, Error, ErrorKind};
use keepdim_shape::Shape;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// The number must be a position on `axis` of `shape`.
    Index { axis: usize, shape: Shape },
    /// The number is 0 if some divisor was.
    NoZeroDivisor,
}

/// A rule for one `i64` that a run computes.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub rule: Rule,
    pub caller: Option<Caller>,
}

impl Check {
    fn verdict(&self, number: i64) -> crate::Result<()> {
        let kind = match self.rule {
            Rule::Index { axis, shape } if !(0..shape[axis] as i64).contains(&number) => {
                keepdim_shape::Error::Index { index: number, axis, shape: (&shape).into() }.into()
            }
            Rule::NoZeroDivisor if number == 0 => ErrorKind::DivisionByZero,
            _ => return Ok(()),
        };
        Err(self.caller.into_iter().fold(Error::from(kind), Error::blamed_on))
    }
}

/// The checks of one run.
pub(crate) struct Checks {
    list: Arc<[Check]>,
    numbers: Mutex<Numbers>,
}

enum Numbers {
    Coming(Readback),
    Arrived(Vec<i64>),
}

impl Checks {
    /// `numbers` has the buffer of each check's number, and its position there.
    pub fn start(
        context: &Context,
        list: Arc<[Check]>,
        numbers: &[(&GpuBuffer, usize)],
    ) -> Result<Arc<Self>> {
        let parts = numbers.iter().map(|&(buffer, at)| (buffer, 8 * at..8 * at + 8));
        let readback = context.read_later(&Vec::from_iter(parts))?;
        Ok(Arc::new(Self { list, numbers: Mutex::new(Numbers::Coming(readback)) }))
    }
}

#[derive(Clone)]
pub(crate) enum Doubt {
    /// The check at this position.
    Open(Arc<Checks>, usize),
    Failed(Arc<Error>),
}

impl Doubt {
    /// Whether [`verdict`](Self::verdict) would return at once.
    pub fn is_settled(&self) -> bool {
        let Self::Open(checks, _) = self else { return true };
        !matches!(&*lock(&checks.numbers), Numbers::Coming(readback) if !readback.is_ready())
    }

    pub fn verdict(&self, context: &Context) -> crate::Result<()> {
        let (checks, position) = match self {
            Self::Open(checks, position) => (checks, *position),
            Self::Failed(error) => return Err(**error),
        };
        let mut numbers = lock(&checks.numbers);
        loop {
            match &*numbers {
                Numbers::Arrived(numbers) => {
                    return checks.list[position].verdict(numbers[position]);
                }
                Numbers::Coming(readback) => {
                    let arrived = readback.read(context, bytemuck::pod_collect_to_vec)?;
                    *numbers = Numbers::Arrived(arrived);
                }
            }
        }
    }

    /// The same for each copy of one doubt, and different for others.
    pub fn identity(&self) -> (usize, usize) {
        match self {
            Self::Open(checks, position) => (Arc::as_ptr(checks).addr(), *position),
            Self::Failed(error) => (Arc::as_ptr(error).addr(), 0),
        }
    }
}
