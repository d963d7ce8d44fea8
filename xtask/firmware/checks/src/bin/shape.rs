//! `keepdim-shape` alone, where `usize` has 32 bits.

#![no_std]
#![no_main]

use keepdim_board_checks::{Random, suite};
use keepdim_shape::*;

suite!(
    sizes_overflow_at_32_bits,
    derived_shapes_overflow,
    strides_overflow,
    windows_overflow,
    errors_keep_large_shapes,
    views_stay_in_bounds,
    plans_match_numpy
);

fn shape<const N: usize>(sizes: [usize; N]) -> Shape {
    Shape::new(sizes).unwrap()
}

fn sizes_overflow_at_32_bits() {
    assert_eq!(shape([46_340, 46_340]).count(), 2_147_395_600);
    assert!(Shape::new([46_341, 46_341]).is_err());
    assert!(Shape::new([65_536, 65_536]).is_err(), "it would wrap to 0");
    assert!(Shape::new([65_536, 0, 65_536]).is_err());
    assert!(Shape::new([(1_u64 << 32) + 2]).is_err(), "it would truncate to 2");
    assert!(shape([2, 3]).axis(1_i64 << 32).is_err());
}

fn derived_shapes_overflow() {
    let (column, row, half) = (shape([65_536, 1]), shape([1, 65_536]), shape([1 << 30]));
    assert!(column.broadcast(&row).is_err());
    assert!(Matmul::new(&column, &row).is_err());
    assert!(Tensordot::new(&column, &row, [1], [0]).is_err());
    assert!(Einsum::new("ia,aj", [column, row]).is_err());
    assert!(half.concat(&half, 0).is_err());
    assert!(shape([0]).reshape([65_536, 65_536]).is_err());
}

fn strides_overflow() {
    assert!(Layout::new(shape([5]), [1 << 30], 0, 100).is_err(), "its reach would wrap to 0");
    assert!(Layout::new(shape([2]), [-1], 0, 100).is_err());
    let line = Layout::contiguous(shape([1 << 30]));
    assert!(line.slice(step(.., isize::MIN), 0).unwrap().offsets().eq([(1 << 30) - 1]));
    assert!(line.slice(step(.., (1 << 30) - 1), 0).unwrap().offsets().eq([0, (1 << 30) - 1]));
}

fn windows_overflow() {
    assert!(Window::new().with_dilation([1 << 31]).slides([9], [3]).is_err());
    assert!(Window::new().with_padding([1 << 31]).slides([9], [3]).is_err());
    assert!(Window::new().with_stride([1 << 31]).transposed_slides([3], [1], [0]).is_err());
    assert_eq!(Window::new().with_stride([usize::MAX]).slides([9], [3]).unwrap()[0].outputs(), 1);
}

fn errors_keep_large_shapes() {
    let large = shape([1, (1 << 31) - 2, 0]);
    let Err(Error::Axis { axis: -4, shape }) = large.axis(-4) else { panic!("another error") };
    assert_eq!(Shape::new(shape), Ok(large));
}

fn views_stay_in_bounds() {
    let mut random = Random(1);
    for _ in 0..300 {
        let whole = shape([(); 3].map(|()| random.below(5)));
        let mut layout = Layout::contiguous(whole);
        for _ in 0..3 {
            let mut any = || [isize::MIN, -3, -2, -1, 1, 2, 3, isize::MAX][random.below(8)];
            let slice = Slice::new(Some(any()), None, any());
            layout = layout.slice(slice, random.below(3)).unwrap().permute([2, 0, 1]).unwrap();
        }
        let mut merged = [layout];
        merge_axes(&mut merged).unwrap();
        assert!(
            layout.offsets().all(|offset| offset < whole.count())
                && layout.offsets().eq(merged[0].offsets())
        );
    }
}

fn plans_match_numpy() {
    assert_eq!(shape([3, 1]).broadcast(&shape([0])).unwrap(), [3, 0]);
    assert_eq!(*Reduction::new(&shape([2, 4, 8]), keep([0, -1])).unwrap().output(), [1, 4, 1]);
    assert_eq!(
        *Matmul::new(&shape([5, 1, 2, 3]), &shape([7, 3, 4])).unwrap().output(),
        [5, 7, 2, 4]
    );
    assert_eq!(
        *Indexing::new(&shape([2, 3, 4]), (-1, Index::Ellipsis, 1..3)).unwrap().output(),
        [3, 2]
    );
}
