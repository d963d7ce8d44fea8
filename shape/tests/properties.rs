//! The shape algebra, held against naive index arithmetic on seeded random inputs.

use keepdim_shape::*;
use quickcheck::{Arbitrary, Gen, QuickCheck, Testable};

fn check(property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(16, 1)).tests(3000).quickcheck(property);
}

fn below(g: &mut Gen, limit: usize) -> usize {
    u32::arbitrary(g) as usize % limit
}

#[derive(Clone, Debug)]
struct Small(Shape);

impl Arbitrary for Small {
    fn arbitrary(g: &mut Gen) -> Self {
        let sizes = (0..below(g, 5)).map(|_| [0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 4, 6][below(g, 12)]);
        Self(Shape::new(sizes.collect::<Integers>()).unwrap())
    }
}

/// A layout reached by random views of a contiguous buffer, and that buffer's length.
#[derive(Clone, Debug)]
struct Strided(Layout, usize);

impl Arbitrary for Strided {
    fn arbitrary(g: &mut Gen) -> Self {
        let shape = Small::arbitrary(g).0;
        let mut layout = Layout::contiguous(shape);
        for _ in 0..below(g, 6) {
            let any = |g: &mut Gen| match below(g, 8) {
                0 => isize::arbitrary(g),
                _ => below(g, 9) as isize - 4,
            };
            let next = match below(g, 4) {
                0 => Permutation::swap(any(g), any(g), layout.shape())
                    .and_then(|order| layout.permute_by(&order)),
                1 => {
                    let bounds = [any(g), any(g)].map(|bound| bool::arbitrary(g).then_some(bound));
                    layout.slice(Slice::new(bounds[0], bounds[1], any(g)), any(g))
                }
                2 => layout.flip(any(g)),
                _ => (layout.shape().broadcast(&Small::arbitrary(g).0))
                    .and_then(|shape| layout.broadcast_to(&shape)),
            };
            layout = next.unwrap_or(layout);
        }
        Self(layout, shape.count())
    }
}

fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |prefixes, &size| {
        let extend =
            |prefix: &Vec<usize>| (0..size).map(|i| [&prefix[..], &[i]].concat()).collect();
        prefixes.iter().flat_map::<Vec<_>, _>(extend).collect()
    })
}

fn naive_offsets(layout: &Layout) -> Vec<usize> {
    let offset = |index: &Vec<usize>| {
        let steps = index.iter().zip(layout.strides()).map(|(&i, stride)| i as isize * stride);
        usize::try_from(layout.offset() as isize + steps.sum::<isize>()).unwrap()
    };
    indices(layout.shape()).iter().map(offset).collect()
}

#[test]
fn broadcasting_is_commutative_and_associative() {
    fn property(Small(a): Small, Small(b): Small, Small(c): Small) -> bool {
        let left_first = a.broadcast(&b).and_then(|ab| ab.broadcast(&c)).ok();
        let right_first = b.broadcast(&c).and_then(|bc| a.broadcast(&bc)).ok();
        a.broadcast(&b).ok() == b.broadcast(&a).ok()
            && left_first == right_first
            && left_first == Shape::broadcast_all([&a, &b, &c]).ok()
    }
    check(property as fn(_, _, _) -> _);
}

#[test]
fn summing_the_stretched_axes_is_the_adjoint_of_broadcasting() {
    fn property(Small(from): Small, Small(other): Small, seed: u8) -> bool {
        let Ok(to) = from.broadcast(&other) else { return true };
        let value = |k: usize| (k as i64 * 31 + i64::from(seed)) % 17 - 8;
        let stretched = Layout::contiguous(from).broadcast_to(&to).unwrap();
        let left: i64 = stretched.offsets().enumerate().map(|(k, x)| value(x) * value(k + 5)).sum();

        let plan = Broadcast::new(&from, &to).unwrap();
        let kept = *Reduction::new(&to, keep(plan.stretched())).unwrap().output();
        let mut sums = vec![0; kept.count()];
        for (k, index) in indices(&to).iter().enumerate() {
            let place = |flat, (axis, &i): (usize, &usize)| {
                flat * kept[axis] + if plan.stretched().contains(axis) { 0 } else { i }
            };
            sums[index.iter().enumerate().fold(0, place)] += value(k + 5);
        }
        let right: i64 = sums.iter().enumerate().map(|(x, sum)| value(x) * sum).sum();
        kept == *plan.aligned() && left == right
    }
    check(property as fn(_, _, _) -> _);
}

#[test]
fn a_layout_never_leaves_its_buffer() {
    fn property(Strided(layout, len): Strided) -> bool {
        let offsets = naive_offsets(&layout);
        let needed = offsets.iter().max().map_or(0, |last| last + 1);
        let rebuild = |len| Layout::new(*layout.shape(), layout.strides(), layout.offset(), len);
        layout.offsets().eq(offsets.iter().copied())
            && (0..=offsets.len()).all(|k| layout.nth_offset(k) == offsets.get(k).copied())
            && layout.is_contiguous() == offsets.windows(2).all(|pair| pair[1] == pair[0] + 1)
            && (needed == layout.buffer_len() && needed <= len)
            && rebuild(needed) == Ok(layout)
            && (needed == 0 || rebuild(needed - 1).is_err())
    }
    check(property as fn(_) -> _);
}

#[test]
fn wild_strides_are_refused_or_in_bounds() {
    fn property(Small(shape): Small, strides: [isize; 4], offset: usize, len: usize) -> bool {
        let layout = Layout::new(shape, &strides[..shape.rank()], offset, len);
        layout.is_err() || layout.is_ok_and(|layout| layout.offsets().all(|offset| offset < len))
    }
    check(property as fn(_, _, _, _) -> _);
}

#[test]
fn reshape_is_a_view_exactly_when_strides_exist() {
    fn property(Strided(layout, _): Strided, Small(leading): Small) -> bool {
        let sizes: Integers = leading.iter().map(|&size| size as isize).chain([-1]).collect();
        let Ok(shape) = layout.shape().reshape(sizes) else { return true };
        let offsets = naive_offsets(&layout);
        if let Some(view) = layout.reshape(&shape) {
            return *view.shape() == shape && naive_offsets(&view) == offsets;
        }
        // The only strides that could work are the first step along each axis.
        let first_step = |&flat: &isize| offsets[flat as usize] as isize - offsets[0] as isize;
        let strides: Integers =
            Layout::contiguous(shape).strides().iter().map(first_step).collect();
        Layout::new(shape, strides, offsets[0], 1 << 30)
            .map_or(true, |candidate| naive_offsets(&candidate) != offsets)
    }
    check(property as fn(_, _) -> _);
}

#[test]
fn merging_keeps_every_position_and_leaves_nothing_to_merge() {
    fn property(Strided(layout, _): Strided) -> bool {
        let before = [layout, Layout::contiguous(*layout.shape())];
        let mut after = before;
        merge_axes(&mut after).unwrap();
        let axes: Vec<_> = after[0].axes().collect();
        before.iter().zip(&after).all(|(a, b)| naive_offsets(a) == naive_offsets(b))
            && axes.iter().all(|&(size, _)| size != 1)
            && axes.windows(2).all(|pair| pair[0].1 != pair[1].0 as isize * pair[1].1)
    }
    check(property as fn(_) -> _);
}

#[test]
fn errors_keep_any_valid_shape_exactly() {
    fn property(bits: [u8; 8], noise: usize) -> bool {
        let mut left = 62;
        let sizes = bits.map(|bits| {
            let bits = (u32::from(bits) % 64).min(left);
            left -= bits;
            (1_usize << bits) - (noise & 1)
        });
        let shape = Shape::new(sizes).unwrap();
        let compact = Compact::from(&shape);
        Shape::new(compact) == Ok(shape) && compact.to_string() == shape.to_string()
    }
    check(property as fn(_, _) -> _);
}

#[test]
fn a_window_reads_the_cells_that_the_formula_gives() {
    fn property(numbers: [u8; 6]) -> bool {
        let [size, taps, stride, dilation, before, after] = numbers.map(|n| usize::from(n) % 6);
        let window = Window::new()
            .with_stride([stride])
            .with_dilation([dilation])
            .with_padding([(before, after)]);
        let Ok([slide]) = window.slides([size], [taps]) else {
            return taps * stride * dilation == 0 || (taps - 1) * dilation >= before + size + after;
        };
        let fits = |output: &usize| output * stride + (taps - 1) * dilation < before + size + after;
        let cells = indices(&[slide.outputs(), taps]);
        let is_useful =
            |&tap: &usize| (0..slide.outputs()).any(|output| slide.source(output, tap).is_some());
        (0..).take_while(fits).count() == slide.outputs()
            && slide.useful_taps().eq((0..taps).filter(is_useful))
            && cells.iter().map(|cell| (cell[0], cell[1])).all(|(output, tap)| {
                let source = (output * stride + tap * dilation).checked_sub(before);
                let source = source.filter(|&position| position < size);
                slide.source(output, tap) == source
                    && slide.outputs_reading(tap).contains(&output) == source.is_some()
                    && slide.taps_reading(output).contains(&tap) == source.is_some()
            })
    }
    check(property as fn(_) -> _);
}
