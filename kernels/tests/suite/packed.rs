//! Products with packed weights, and their epilogues. Inputs are small whole numbers, so every sum is exact.

use crate::support::*;
use keepdim_kernels::packed::*;

#[test]
fn packed_products_with_and_without_an_epilogue() {
    check(120, |mut random| {
        let sizes = loop {
            let rows = random.pick(&[1, 1, 2, 4, 5, 7, 16, 49, 97, 200]);
            let sizes = [
                rows,
                random.pick(&[1, 3, 8, 27, 384, 390, 800]),
                random.pick(&[1, 7, 16, 24, 45, 64, 150]),
            ];
            if sizes.iter().product::<usize>() < 600_000 {
                break sizes;
            }
        };
        let [rows, depth, columns] = sizes;
        let mut draw = |len: usize| Vec::from_iter((0..len).map(|_| random.below(9) as f32 - 4.0));
        let (a, residual) = (draw(rows * depth), draw(rows * columns));
        let (scale, bias) = (draw(columns + PANEL), draw(columns + PANEL));
        let (b, first) =
            (random.array::<f32>(&[depth, columns]), random.below(columns) / PANEL * PANEL);
        let (strides, has_epilogue) = (random.pick(&[[depth, 1], [1, rows]]), random.below(3) > 0);
        let weights = tabulate(&[depth, columns], |at| b.at(at));
        let expected = tabulate(&[rows, columns - first], |at| {
            let (row, column) = (at[0], first + at[1]);
            let term =
                |k: usize| a[row * strides[0] + k * strides[1]] * weights[k * columns + column];
            let sum: f32 = (0..depth).map(term).sum();
            let finished = sum * scale[column] + bias[column] + residual[row * columns + column];
            if has_epilogue { finished.clamp(-90.0, 200.0) } else { sum }
        });
        let room = &mut vec![f32::NAN; Panels::<f32>::packed_len([depth, columns])];
        let (a, b) = (Rows::matrix(&a, [rows, depth], strides), Panels::pack(b.view(), room));
        let epilogue = Epilogue {
            scale: &scale,
            bias: &bias,
            residual: Some((&residual, columns)),
            range: [-90.0, 200.0],
        };
        let epilogue = has_epilogue.then(|| epilogue.starting_at(0, first));
        assert_writes(&expected, |out| {
            let (stride, columns) = (columns - first, first..columns);
            multiply(&a, b, &mut Target { columns, out, stride, accumulates: false, epilogue });
            Ok(())
        });
    });
}

#[test]
#[should_panic = "last < a.data.len()"]
fn rows_that_reach_past_their_slice_are_refused() {
    let (a, b) =
        (Rows::matrix(&[1.0_f32; 11], [3, 4], [4, 1]), Panels::new(&[1.0; 4 * PANEL], [4, 2]));
    multiply(&a, b, &mut Target::plain(&mut [0.0; 6], 2, 2, false));
}
