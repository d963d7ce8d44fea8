//! Fewer, longer loops over the same elements.

use crate::{Error, Layout, Result};

/// Rewrites layouts of one shape with as few axes as they all allow.
///
/// Axes of size 1 go, and two adjacent axes become one where every layout steps through them
/// evenly. Each layout still visits the same positions in the same order.
///
/// ```
/// # use keepdim_shape::{Layout, Shape, merge_axes};
/// let shape = Shape::new([4, 5, 6])?;
/// let row = Layout::contiguous(Shape::new([6])?).broadcast_to(&shape)?;
/// let mut layouts = [Layout::contiguous(shape), row];
/// merge_axes(&mut layouts)?;
/// assert_eq!(*layouts[1].shape(), [20, 6]);
/// assert_eq!(layouts[1].strides(), [0, 1]);
/// # Ok::<(), keepdim_shape::Error>(())
/// ```
pub fn merge_axes(layouts: &mut [Layout]) -> Result<()> {
    let Some(&Layout { shape, .. }) = layouts.first() else { return Ok(()) };
    if layouts.iter().any(|layout| layout.shape != shape) {
        return Err(Error::Argument("layouts must have one shape to be merged"));
    }
    // Bit k is set if axis k continues the last axis before it whose size is not 1.
    let mut continues = 0_u8;
    let mut outer = None;
    for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
        let is_even = |layout: &Layout, outer: usize| {
            layout.strides[axis].checked_mul(size as isize) == Some(layout.strides[outer])
        };
        if outer.is_some_and(|outer| layouts.iter().all(|layout| is_even(layout, outer))) {
            continues |= 1 << axis;
        }
        outer = Some(axis);
    }
    for layout in layouts {
        let mut merged = Layout { offset: layout.offset, ..Layout::SCALAR };
        let mut run = 1;
        for (axis, (size, stride)) in layout.axes().enumerate().filter(|&(_, (n, _))| n != 1) {
            run *= size;
            let next = (axis + 1..shape.rank()).find(|&next| shape[next] != 1);
            if next.is_none_or(|next| continues >> next & 1 == 0) {
                merged.push(run, stride);
                run = 1;
            }
        }
        *layout = merged;
    }
    Ok(())
}
