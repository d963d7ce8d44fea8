//! Sums of bytes are exact at any length, though floats compute them. ONNX's own tests have only short ones.

use crate::field;
use keepdim::onnx::Model;
use keepdim::prelude::*;

/// `operator` of two `uint8` inputs of any shape, and of their zero points.
fn model(operator: &str) -> Model {
    let names = ["a", "b", "a_zero", "b_zero"].map(str::as_bytes);
    let port =
        |tag, name, dtype| field(tag, &[field(1, name), field(2, &field(1, &[8, dtype]))].concat());
    let node =
        [names.map(|name| field(1, name)).concat(), field(2, b"y"), field(4, operator.as_bytes())];
    let graph =
        [field(1, &node.concat()), names.map(|name| port(11, name, 2)).concat(), port(12, b"y", 6)];
    // Version 8 of the format, and opset 13.
    Model::from_bytes(&[vec![8, 8], field(7, &graph.concat()), field(8, &[16, 13])].concat())
        .unwrap()
}

#[test]
fn long_sums_of_the_largest_products_are_exact() {
    let (product, convolution) = (model("MatMulInteger"), model("ConvInteger"));
    // Less their zero points of 0 and 255, these are all near 255 and -255.
    let (left, right) = (|k: usize| 255 - (k % 7 / 6) as u8, |k: usize| (k % 11 / 10) as u8);
    let run = |model: &Model, a: Tensor, b: Tensor| {
        let inputs = [a, b, Tensor::new(0_u8), Tensor::new(255_u8)];
        model.forward_all(&inputs)[0].to_vec::<i32>().unwrap()
    };
    for depth in [1, 256, 257, 289, 513, 3001] {
        let (a, b) = (Tensor::from_fn([3, depth], left), Tensor::from_fn([5, depth], right));
        let sum = |row: usize, column: usize| -> i32 {
            let term =
                |k| i32::from(left(row * depth + k)) * (i32::from(right(column * depth + k)) - 255);
            (0..depth).map(term).sum()
        };
        let expected = Vec::from_iter((0..15).map(|k| sum(k / 5, k % 5)));
        assert_eq!(run(&product, a.clone(), b.transpose(0, 1)), expected, "{depth}");
        // The same sums run over the channels of one pixel, and over the taps of one channel.
        for [channels, taps] in [[depth, 1], [1, depth]] {
            let (images, filters) =
                (a.reshape([3, channels, taps]), b.reshape([5, channels, taps]));
            assert_eq!(run(&convolution, images, filters), expected, "{channels} × {taps}");
        }
    }
}
