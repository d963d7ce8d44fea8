//! An int8 `PAD` before a convolution or a pool. An eager run makes the padded copy, and so is the reference.

use crate::Result;
use crate::builder::{Field::*, *};
use keepdim::prelude::*;

#[test]
fn folding_a_pad_keeps_every_bit() -> Result {
    for seed in 0..400 {
        let rng = &mut Rng::new(seed);
        let kind = [CONV_2D, DEPTHWISE_CONV_2D, MAX_POOL_2D, AVERAGE_POOL_2D][seed as usize % 4];
        let mut draw = |range: std::ops::Range<i32>| range.start + rng.below(range.len()) as i32;
        let (batch, channels, zero_point) = (draw(1..3), draw(1..10), draw(-128..128).into());
        let (sizes, taps) = ([draw(3..8), draw(3..8)], [draw(1..4), draw(1..4)]);
        let (pads, stride, is_same) =
            ([draw(0..4), draw(0..4), draw(1..4), draw(0..4)], draw(1..4), draw(0..4) == 0);
        let padded = [0, 1].map(|axis| sizes[axis] + pads[2 * axis] + pads[2 * axis + 1]);
        let outputs =
            [0, 1].map(|axis| (padded[axis] - if is_same { 1 } else { taps[axis] }) / stride + 1);

        let mut b = Builder::default();
        let [x, wide] = [sizes, padded]
            .map(|[height, width]| b.int8(&[batch, height, width, channels], 0.1, zero_point));
        let paddings = b.integers(&[&[0, 0], &pads[..], &[0, 0]].concat());
        b.operator(PAD, &[x, paddings], wide, vec![]);
        let mut options = vec![(0, Byte(u8::from(!is_same))), (1, Int(stride)), (2, Int(stride))];
        let (shape, is_pool) = ([batch, outputs[0], outputs[1], channels], kind.1 == MAX_POOL_2D.1);
        let y = b.int8(&shape, if is_pool { 0.1 } else { 0.4 }, zero_point);
        if is_pool {
            options.extend([(3, Int(taps[1])), (4, Int(taps[0])), (5, Byte(draw(0..2) as u8))]);
            b.operator(kind, &[wide], y, options);
        } else {
            let sizes = [if kind == CONV_2D { channels } else { 1 }, taps[0], taps[1], channels];
            let weights = b.int8(&sizes, 0.01, 0);
            b.fill(
                weights,
                &Vec::from_iter((0..sizes.iter().product()).map(|_| draw(-127..128) as i8)),
            );
            b.operator(kind, &[wide, weights], y, options);
        }
        let model = b.load(&[x], &[y])?;
        let input = Tensor::from_fn(model.inputs()[0].ty().shape(), |_| draw(-128..128) as i8);
        let folded = jit(|x| model.forward(x));
        assert_eq!(
            folded.call(&input).to_vec::<i8>()?,
            model.forward(&input).to_vec::<i8>()?,
            "seed {seed}"
        );
        // A pool with padding of its own ignores that, but not the border, so the two cannot be joined.
        if !(is_pool && is_same) {
            assert_eq!(folded.plan(&input)?.steps(), 1, "seed {seed}");
            assert!(!model.export()?.source().contains("copy"), "seed {seed}");
        }
    }
    Ok(())
}
