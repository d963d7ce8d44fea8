//! Non-maximum suppression: picks a detector's best boxes that do not overlap much.

use crate::quantized::count_rows;
use crate::{Error, Result};

/// The floats of one detection: its box, its class and its score, and then 1, or 0 if it is unused.
const FIELDS: usize = 7;

/// Which boxes [`suppress`] keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suppression {
    least_score: f32,
    most_overlap: f32,
    per_class: usize,
}

impl Suppression {
    /// A box is dropped if it scores below `least_score`, or if its intersection over union with a better one is
    /// above `most_overlap`.
    ///
    /// If `per_class` is 0, each box stands for its best class, and competes with every other. Otherwise each box
    /// stands for every class, competes only within a class, and no class gets more than that many.
    pub const fn new(least_score: f32, most_overlap: f32, per_class: usize) -> Self {
        Self { least_score, most_overlap, per_class }
    }

    /// Whether the detections that are `kept` leave room for one more.
    fn admits(&self, kept: &[[f32; FIELDS]], corners: &[f32; 4], class: usize) -> bool {
        let rivals = || kept.iter().filter(|it| self.per_class == 0 || it[4] == class as f32);
        (self.per_class == 0 || rivals().count() < self.per_class)
            && !rivals()
                .any(|it| overlap(&[it[0], it[1], it[2], it[3]], corners) > self.most_overlap)
    }
}

/// Writes the best detections, in order. It needs no scratch, and scans the scores once for each detection.
///
/// `boxes` is rows of `[top, left, bottom, right]`, and `scores` has a row for each box with a score for each class.
/// Each row of `out` is a box, its class, its score and then 1. Rows that are left over are zeros.
///
/// ```
/// use keepdim_kernels::{Suppression, suppress};
/// let boxes = [[0.0, 0.0, 4.0, 4.0], [0.0, 1.0, 4.0, 4.0], [5.0, 5.0, 6.0, 6.0]];
/// let mut out = [[0.0; 7]; 3];
/// suppress(&Suppression::new(0.1, 0.5, 0), boxes.as_flattened(), &[0.8, 0.9, 0.3], out.as_flattened_mut())?;
/// assert_eq!(out.map(|detection| detection[5]), [0.9, 0.3, 0.0]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn suppress(rule: &Suppression, boxes: &[f32], scores: &[f32], out: &mut [f32]) -> Result {
    let classes = count_rows(scores.len(), count_rows(boxes.len(), 4)?)?;
    count_rows(out.len(), FIELDS)?;
    if classes == 0 {
        return Err(Error::argument("a box needs a class"));
    }
    out.fill(0.0);
    let (boxes, out) = (boxes.as_chunks::<4>().0, out.as_chunks_mut::<FIELDS>().0);
    // Candidates rank by score. Of equal ones, the lower class wins if classes are apart, and then the earlier box.
    let rank =
        |(score, class, row): (f32, usize, usize)| (-score, class * rule.per_class.min(1), row);
    let mut last = None;
    for count in 0..out.len() {
        let mut best = None;
        for (row, scores) in scores.chunks_exact(classes).enumerate() {
            let top =
                || (0..classes).fold(0, |top, k| if scores[k] > scores[top] { k } else { top });
            for class in if rule.per_class == 0 { top()..top() + 1 } else { 0..classes } {
                let candidate = (scores[class], class, row);
                if scores[class] >= rule.least_score
                    && last.is_none_or(|last| rank(last) < rank(candidate))
                    && best.is_none_or(|best| rank(candidate) < rank(best))
                    && rule.admits(&out[..count], &boxes[row], class)
                {
                    best = Some(candidate);
                }
            }
        }
        let Some((score, class, row)) = best else { break };
        let [top, left, bottom, right] = boxes[row];
        (out[count], last) = ([top, left, bottom, right, class as f32, score, 1.0], best);
    }
    Ok(())
}

/// The intersection of two boxes over their union, or 0 if either is empty.
fn overlap(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let area =
        |[top, left, bottom, right]: [f32; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(*a) + area(*b) - shared) } else { 0.0 }
}
