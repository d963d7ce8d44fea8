//! Liveness: which values of a straight-line program are needed, and which step is the last to read each.
//!
//! A graph uses it to drop dead values, a plan and an imported model to free arrays, and the exporter to
//! share out its arena. Each numbers its own values and steps from 0.

pub(crate) struct Liveness {
    last_reads: Vec<Option<usize>>,
}

impl Liveness {
    /// The last read of an output, which comes after every step.
    pub const END: usize = usize::MAX;

    /// Analyses a program that has `count` values. Each of `steps` is what it reads and what it writes.
    ///
    /// A step that writes nothing that is needed is dead, and its reads do not count.
    pub fn new<R, W>(
        count: usize,
        steps: impl DoubleEndedIterator<Item = (R, W)> + ExactSizeIterator,
        outputs: impl IntoIterator<Item = usize>,
    ) -> Self
    where
        R: IntoIterator<Item = usize>,
        W: IntoIterator<Item = usize>,
    {
        let mut last_reads = vec![None; count];
        outputs.into_iter().for_each(|output| last_reads[output] = Some(Self::END));
        for (step, (reads, writes)) in steps.enumerate().rev() {
            if writes.into_iter().any(|value| last_reads[value].is_some()) {
                reads.into_iter().for_each(|value| _ = last_reads[value].get_or_insert(step));
            }
        }
        Self { last_reads }
    }

    /// The last live step that reads `value`, or [`END`](Self::END) if it is an output.
    #[cfg(feature = "export")]
    pub fn last_read(&self, value: usize) -> Option<usize> {
        self.last_reads[value]
    }

    pub fn is_needed(&self, value: usize) -> bool {
        self.last_reads[value].is_some()
    }

    /// Whether `value` must still be there once `step` is done.
    pub fn outlives(&self, value: usize, step: usize) -> bool {
        self.last_reads[value] > Some(step)
    }
}
