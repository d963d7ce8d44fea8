//! What takes room in an arena, and when that comes back. Every arena is checked to end empty.

use crate::support::*;
use keepdim_autodiff::arena::{Arena, Tables};
use keepdim_autodiff::nn::{Init, Linear};
use keepdim_autodiff::optim::{Adam, Optimizer, Sgd};
use keepdim_autodiff::{Array, Backend, DType, ErrorKind, Parameters, Resource, Rng, grad};

#[test]
fn usage_is_constant_over_many_steps() {
    roomy(|arena| {
        let mut model = Model::new(&arena.device(), 1);
        let mut adam = Adam::new(&model, 0.05);
        let first = model.train(&mut adam, 2).unwrap()[0];
        let settled = (arena.usage(), arena.peak());
        for _ in 0..200 {
            model.train(&mut adam, 1).unwrap();
            assert_eq!((arena.usage(), arena.peak()), settled);
        }
        assert_eq!(arena.usage().tape, 0);
        assert!(model.loss().item::<f64>().unwrap() < first / 4.0);
    });
}

#[test]
fn usage_is_constant_when_tracking_by_hand() {
    roomy(|arena| {
        let mut model = Model::new(&arena.device(), 1);
        let mut sgd = Sgd::new(&model, 0.05).with_momentum(&model, 0.9);
        let mut settled = None;
        for _ in 0..50 {
            model = model.tracked();
            let gradients = model.loss().backward(&model).unwrap();
            sgd.step(&mut model, &gradients).unwrap();
            drop(gradients);
            assert_eq!(arena.usage(), *settled.get_or_insert(arena.usage()));
        }
        assert_eq!(arena.usage().tape, 0);
    });
}

#[test]
fn training_goes_on_unharmed_after_a_failed_step() {
    roomy(|arena| {
        let mut models = [1, 1].map(|seed| Model::new(&arena.device(), seed));
        let mut adams = models.each_ref().map(|model| Adam::new(model, 0.1));
        models[0].train(&mut adams[0], 3).unwrap();
        models[1].train(&mut adams[1], 1).unwrap();

        let before = arena.usage();
        let taken = arena.device().from_fn([BYTES - before.bytes - 200], |_| 0_u8).check().unwrap();
        assert_eq!(exhausted(models[1].train(&mut adams[1], 1).unwrap_err()), Resource::Bytes);
        drop(taken);
        assert_eq!(arena.usage(), before);

        models[1].train(&mut adams[1], 2).unwrap();
        assert_eq!(saved(&[&models[0], &adams[0]]), saved(&[&models[1], &adams[1]]));
    });
}

#[test]
fn an_allocation_fails_only_if_the_live_arrays_do_not_fit() {
    const LEN: usize = 512;
    arena_of(LEN, |arena| {
        let (mut rng, mut live, mut refused) = (Rng::new(3), Vec::new(), 0);
        for round in 0..2000 {
            let (len, is_view) = (rng.below(100), rng.below(2) == 0);
            let mut expected: Vec<_> = (0..len).map(|k| (round + k) as u8).collect();
            let used: usize = live.iter().map(|(_, bytes)| Vec::len(bytes).div_ceil(8) * 8).sum();
            assert_eq!(bytes_in_use(arena), used);
            let made = arena.device().from_slice(&expected, [len]);
            assert_eq!(made.is_ok(), used + len <= LEN);
            match made {
                Ok(array) if is_view => {
                    expected.reverse();
                    live.push((array.flip(0), expected));
                }
                Ok(array) => live.push((array, expected)),
                Err(_) => {
                    drop(live.swap_remove(rng.below(live.len())));
                    refused += 1;
                }
            }
            for (array, expected) in &live {
                assert_eq!(array.to_vec().as_ref(), Ok(expected));
            }
        }
        assert!(refused > 500);
    });
}

#[test]
fn compaction_keeps_views_and_the_inputs_of_the_operation_that_causes_it() {
    arena_of(4 * 48, |arena| {
        let block = |first: f64| arena.device().from_fn([2, 3], |k| first + k as f64);
        let [gap, a, other_gap, b] = [0.0, 10.0, 20.0, 30.0].map(block);
        let (transposed, row) = (a.transpose(0, 1), b.slice(1.., 0));
        drop((gap, a, other_gap, b));
        // The product needs more than either gap.
        let product = transposed.unsqueeze(-1).slice(1.., 0) * &row;
        let expected = [11.0, 14.0, 12.0, 15.0].map(|x| [33.0, 34.0, 35.0].map(|y| x * y));
        assert_eq!(values(&product), expected.as_flattened());
        assert_eq!(values(&transposed), [10.0, 13.0, 11.0, 14.0, 12.0, 15.0]);
        assert_eq!(values(&row), [33.0, 34.0, 35.0]);
    });
}

#[test]
fn a_borrowed_array_takes_a_slot_and_no_bytes() {
    static FLASH: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    arena_of(0, |arena| {
        let x = arena.borrow(&FLASH, [2, 3]).unwrap();
        assert_eq!((bytes_in_use(arena), arena.usage().slots), (0, 1));
        assert_eq!(values(&x.transpose(0, 1)), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        assert!(matches!(arena.borrow(&FLASH, [4]).unwrap_err().kind(), ErrorKind::Shape(_)));
    });
}

#[test]
fn borrowed_state_takes_no_bytes_until_it_is_trained() {
    #[repr(align(8))]
    struct Flash([u8; 1024]);

    let mut original = Model::new(&host(), 1);
    let (state, mut flash) = (saved(&[&original]), Flash([0xff; 1024]));
    flash.0[..state.len()].copy_from_slice(&state);
    let (mut bytes, mut tables) = (vec![0; BYTES], Tables::<_, 64, 32>::new());
    let arena: Trainer = &Arena::new(&mut bytes, &mut tables);
    let mut model = Model::blank(&arena.device());

    let misaligned = arena.borrow_state(&mut [&mut model], &flash.0[1..]).unwrap_err();
    assert!(misaligned.to_string().contains("aligned to 8"));
    arena.borrow_state(&mut [&mut model], &flash.0).unwrap();
    assert_eq!((bytes_in_use(arena), arena.usage().slots), (0, 5));
    assert_eq!(saved(&[&model]), state);

    let losses = model.train(&mut Sgd::new(&model, 0.1), 3).unwrap();
    assert_close(&losses, &original.train(&mut Sgd::new(&original, 0.1), 3).unwrap(), "losses");
    // The weights and the biases, but not the frozen scale.
    assert_eq!(bytes_in_use(arena), (8 + 4 + 12 + 3) * 8);
}

#[derive(Clone, Parameters)]
struct FineTuned<B: Backend> {
    #[parameters(frozen)]
    body: Linear<B>,
    head: Array<B>,
}

#[test]
fn frozen_parameters_get_no_gradient_and_no_optimiser_state() {
    const BODY: usize = (32 * 32 + 32) * 8;
    // There is no room for a second copy of the body.
    arena_of(BODY * 3 / 2, |arena| {
        let init = &mut Init::on(arena.device(), 1).with_dtype(DType::F64);
        let mut model =
            FineTuned { body: Linear::new(32, 32, init), head: init.uniform([32], 1.0) };
        let (mut adam, x) = (Adam::new(&model, 0.1), init.uniform([32], 1.0));
        let (body, head) = (saved(&[&model.body]), values(&model.head));

        let gradients = grad(|model| (model.body.forward(&x) * &model.head).sum(..), &model);
        assert_eq!(*gradients.body.weight.ty().unwrap_err().kind(), ErrorKind::NoGradient);
        adam.step(&mut model, &gradients).unwrap();
        drop((gradients, x));

        assert_eq!((saved(&[&model.body]), arena.error()), (body, None));
        assert_ne!(values(&model.head), head);
        // The head and its two averages, then the count of steps and two corrections.
        assert_eq!(bytes_in_use(arena), BODY + 3 * 32 * 8 + 3 * 8);
    });
}
