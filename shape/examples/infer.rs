//! Infers the shapes in another library's network, with no elements, and shows what mistakes say.
//!
//! Run it with `cargo run --package keepdim-shape --example infer`.

use keepdim_shape::{Convolution, Einsum, Matmul, Padding, Reduction, Result, Shape, Window, keep};

/// The other library's array, of which only the sizes matter here.
struct Foreign {
    sizes: Vec<i64>,
}

/// A convolution, a bias, centring, attention between rows of pixels, a mean, and a linear layer.
fn infer(arrays: &[Foreign; 4]) -> Result<Shape> {
    let [images, filters, bias, head] = arrays.each_ref().map(|array| Shape::new(&array.sizes));
    let window = Window::new().with_stride([2, 2]).with_padding([Padding::Same; 2]);
    let x = Convolution::output_of(&images?, &filters?, &window, 1)?.broadcast(&bias?)?;
    let x = x.broadcast(Reduction::new(&x, keep([2, 3]))?.output())?;
    let x = *Einsum::new("nciw,ncjw,ncjv->nciv", [x, x, x])?.output();
    let features = *Reduction::new(&x, [-2, -1])?.output();
    Ok(*Matmul::new(&features, &head?)?.output())
}

fn main() -> Result<()> {
    let network = || {
        [vec![8, 3, 32, 32], vec![24, 3, 5, 5], vec![24, 1, 1], vec![24, 10]]
            .map(|sizes| Foreign { sizes })
    };
    let logits = infer(&network())?;
    println!("logits: {logits}");
    assert_eq!(logits, [8, 10]);

    for (position, sizes, expected) in [
        (0, vec![-1, 3, 32, 32], "[-1, 3, 32, 32] has a negative size"),
        (1, vec![24, 1, 5, 5], "axis 1 of [8, 3, 32, 32] and axis 1 of [24, 1, 5, 5] must"),
        (2, vec![24], "[8, 24, 16, 16] and [24] do not broadcast"),
        (3, vec![10, 24], "axis -1 of [8, 24] and axis -2 of [10, 24] must"),
    ] {
        let mut mistaken = network();
        mistaken[position] = Foreign { sizes };
        let message = infer(&mistaken).unwrap_err().to_string();
        println!("error: {message}");
        assert!(message.starts_with(expected));
    }
    Ok(())
}
