//! What export plans, writes and refuses. `cargo xtask conformance` compiles and runs its modules.

use crate::support::positive;
use keepdim::export::Export;
use keepdim::prelude::*;

#[test]
fn a_chain_works_in_place_and_views_are_free() {
    let x = Tensor::zeros([10, 100], F32);
    let export =
        Export::new(|x| Ok(((x * 2).tanh() + 1).square().reshape([-1]).slice(5.., 0)), &x).unwrap();
    assert_eq!((export.arena_bytes(), export.constant_bytes()), (4000, 8));

    // Only the rows that are read are kept, and those once.
    let table = positive(&[1000, 100], 1).cast(F32);
    let rows = table.slice(..10, 0);
    let export = Export::new(|x| Ok((x + &rows) * rows.contiguous()), &x).unwrap();
    assert_eq!(export.constant_bytes(), 4000);
}

#[test]
fn the_text_is_the_same_each_time() {
    let source = || {
        let model = (Linear::new(6, 5, &mut Init::new(1)), LayerNorm::new(5, &mut Init::new(2)));
        let step = |(model, adam): &mut (_, Adam<_>), x: &Tensor| {
            let (loss, gradients) = value_and_grad(
                |(a, b): &(Linear, LayerNorm)| b.forward(&a.forward(x)).gelu().mean(..),
                model,
            );
            adam.step(model, &gradients).map(|()| loss)
        };
        let state = (model.clone(), Adam::new(&model, 0.1));
        Export::with_state(step, &state, &Tensor::zeros([3, 6], F32)).unwrap().source().to_owned()
    };
    let first = source();
    assert!(first == source() && first == std::thread::spawn(source).join().unwrap());
    assert!(!first.contains("unsafe") && !first.contains(env!("CARGO_MANIFEST_DIR")));
}

#[test]
fn one_message_lists_every_problem() {
    let x = positive(&[4], 1);
    let outputs = |x: &Tensor| {
        let huge = x.broadcast_to([1 << 30, 4]).cumsum(0).sum(..);
        Ok((x.matmul(&x.slice(1.., 0)), x.squeeze(0), huge))
    };
    let message = Export::new(outputs, &x).unwrap_err().to_string();
    for part in
        ["output \"0\": `matmul`", "output \"1\": `squeeze`", "f64[1073741824, 4] of `cumsum`"]
    {
        assert!(message.contains(part), "{message}");
    }
    let reads = Export::new(|x| Ok(x * x.sum(..).item::<f64>()?), &x).unwrap_err();
    assert!(reads.to_string().contains("while its function is traced"), "{reads}");
    let grows =
        |state: &mut Tensor, x: &Tensor| Ok(std::mem::replace(state, Tensor::concat(&[x, x], 0)));
    let message = Export::with_state(grows, &x, &x).unwrap_err().to_string();
    assert!(message.contains("the state changes from f64[4] to f64[8]"), "{message}");
}
