//! Results and messages for fixed inputs. Expected shapes are NumPy's.

use keepdim_shape::*;

fn shape(sizes: &[usize]) -> Shape {
    Shape::new(sizes).unwrap()
}

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn sizes_are_checked() {
    assert_eq!(shape(&[]).count(), 1);
    assert_eq!(message(Shape::new([1; 9])), "9 axes are over the limit of 8");
    assert_eq!(message(Shape::new([2, -3])), "[2, -3] has a negative size");
    assert!(Shape::new([usize::MAX]).is_err());
    assert!(Shape::new([0, usize::MAX / 4, 4]).is_err(), "a 0 must not hide an overflow");
    assert!(shape(&[usize::MAX / 4, 1]).broadcast(&shape(&[4])).is_err());
}

#[test]
fn errors_name_the_shapes_and_the_axis_as_given() {
    let x = shape(&[2, 4, 8]);
    assert_eq!(message(Reduction::new(&x, -4)), "axis -4 is out of range for [2, 4, 8]");
    assert_eq!(message(Reduction::new(&x, [2, -1])), "axis -1 of [2, 4, 8] is repeated");
    assert!(message(x.broadcast(&shape(&[2, 4]))).contains("keep(-1)"));
    assert!(!message(x.broadcast(&shape(&[3]))).contains("keep"));
    let conflict = Shape::broadcast_all([&shape(&[3, 1]), &shape(&[5]), &shape(&[4])]);
    assert!(message(conflict).starts_with("[5] and [4]"));
}

#[test]
fn slices_follow_python() {
    let picked = |slice: Slice| -> Vec<usize> {
        Layout::contiguous(shape(&[5])).slice(slice, 0).unwrap().offsets().collect()
    };
    assert_eq!(picked((-2..).into()), [3, 4]);
    assert_eq!(picked((..=-1).into()), [0, 1, 2, 3, 4]);
    assert_eq!(picked((1..usize::MAX).into()), [1, 2, 3, 4]);
    assert_eq!(picked(step(.., -2)), [4, 2, 0]);
    assert_eq!(picked(step(..=1, -1)), [4, 3, 2, 1]);
    assert_eq!(picked(Slice::new(Some(3), Some(-9), -1)), [3, 2, 1, 0]);
    assert_eq!(picked(step(.., isize::MIN)), [4]);
    assert_eq!(picked(step(1..1, -1)), []);
}

#[test]
fn indexing_follows_numpy() {
    let x = shape(&[2, 3, 4, 5]);
    let plan = Indexing::new(&x, (-1, Index::NewAxis, Index::Ellipsis, 1..3)).unwrap();
    assert_eq!(*plan.output(), [1, 3, 4, 2]);
    assert_eq!(plan.spans()[0].start(), 1);
    assert_eq!(
        message(Indexing::new(&x, (.., 3))),
        "index 3 is out of range for axis 1 of [2, 3, 4, 5]"
    );
    assert!(Indexing::new(&x, (0, 0, 0, 0, 0)).is_err());
}

#[test]
fn contractions_follow_numpy() {
    let output = |a: &[usize], b: &[usize]| Matmul::new(&shape(a), &shape(b)).map(|p| *p.output());
    assert_eq!(output(&[3], &[3]).unwrap(), []);
    assert_eq!(output(&[3], &[7, 3, 4]).unwrap(), [7, 4]);
    assert_eq!(output(&[5, 1, 2, 3], &[7, 3, 4]).unwrap(), [5, 7, 2, 4]);
    assert!(output(&[2, 1], &[3, 4]).is_err(), "the summed axis does not broadcast");

    let plan = Tensordot::new(&shape(&[2, 3, 4]), &shape(&[4, 5, 2]), [0, -1], [2, 0]).unwrap();
    assert_eq!(*plan.output(), [3, 5]);
    assert_eq!(plan.orders().map(|order| order.to_vec()), [[1, 0, 2], [2, 0, 1]]);
}

#[test]
fn einsum_multiplies_a_chain_from_its_thin_end() {
    let shapes = [shape(&[100, 100]), shape(&[100, 100]), shape(&[100])];
    let plan = Einsum::new("ij,jk,k", shapes).unwrap();
    let terms: Vec<_> = plan.input_labels().map(Labels::of).collect();
    assert_eq!(plan.cheapest_pair(&terms), Some([1, 2]));
    assert_eq!(*plan.output(), [100]);
    assert!(message(Einsum::new("ij->iQ", [shapes[0]])).contains("'Q'"));
}

#[test]
fn an_einsum_mismatch_names_both_operands() {
    let shapes = [shape(&[1]), shape(&[2, 3]), shape(&[4, 5])];
    assert_eq!(
        message(Einsum::new("j,ij,jk", shapes)),
        "axis 1 of [2, 3] and axis 0 of [4, 5] must have the same size"
    );
}

#[test]
fn a_convolution_gives_an_output_of_any_rank() {
    let (input, window) = (shape(&[2, 4, 5, 6, 7]), Window::new().with_stride([1, 2, 3]));
    let output = |weight, groups| Convolution::output_of(&input, &shape(weight), &window, groups);
    assert_eq!(output(&[6, 2, 3, 3, 3], 2).unwrap(), [2, 6, 3, 2, 2]);
    assert_eq!(
        message(output(&[6, 2, 3, 3, 3], 1)),
        "axis 1 of [2, 4, 5, 6, 7] and axis 1 of [6, 2, 3, 3, 3] must have the same size"
    );
    assert!(message(output(&[6, 1, 3, 3, 3], 2)).ends_with("must be 2"));
    assert!(message(output(&[6, 2, 3, 3, 3], 0)).contains("at least one group"));
}

#[test]
fn a_layout_transposes_and_shrinks_to_its_first_position() {
    let x = Layout::contiguous(shape(&[2, 3, 4])).flip(1).unwrap();
    assert_eq!(x.transposed(), x.permute([0, 2, 1]).ok());
    assert_eq!(Layout::contiguous(shape(&[3])).transposed(), None);
    assert_eq!(Ok(x.first(1)), x.slice(..1, 1));
    assert_eq!((x.first(3), Layout::EMPTY.first(0)), (x, Layout::contiguous(shape(&[0]))));
}
