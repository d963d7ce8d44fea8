//! An optimiser's step and a load change everything or nothing, however little room there is.

use crate::support::*;
use keepdim_autodiff::DType::{F32, F64};
use keepdim_autodiff::optim::{Adam, Optimizer, Sgd};
use keepdim_autodiff::{Array, DType, Device, Parameters, Resource, Result, Rng, state};

type Arrays<'a> = Vec<Array<Trainer<'a>>>;
type Form = &'static [(DType, &'static [usize])];

/// The forms of the models: with the largest array in the middle, with several as large, with one
/// of another dtype as large, and with arrays so small that bytes are no guide to what they need.
const FORMS: [Form; 7] = [
    &[(F64, &[3]), (F64, &[3, 4]), (F64, &[]), (F64, &[2, 5])],
    &[(F32, &[5]), (F32, &[6]), (F32, &[2, 3])],
    &[(F64, &[4]), (F32, &[8])],
    &[(F64, &[]), (F64, &[1])],
    &[(F32, &[1]), (F64, &[])],
    &[(F64, &[1]), (F32, &[2])],
    &[(F32, &[1]), (F32, &[0])],
];

/// The bytes in which a trial is set up.
const SETUP: usize = 2048;

fn draw<'a>(device: &Device<Trainer<'a>>, form: Form, seed: u64) -> Arrays<'a> {
    let rng = &mut Rng::new(seed);
    form.iter().map(|&(dtype, shape)| device.uniform(shape, -1.0..1.0, dtype, rng)).collect()
}

/// What a trial starts from.
#[derive(Clone, Copy, Debug)]
struct Start {
    form: Form,
    /// Before its first step, an optimiser's state takes no room.
    steps: usize,
    /// A model whose arrays have other owners frees nothing when they are replaced.
    is_shared: bool,
}

#[derive(Clone, Copy)]
enum Change {
    Step,
    Load,
}

/// Runs `change` with `spare` of `resource`. Gives its result, and the state before and after.
fn trial<'a, O: Optimizer<Arrays<'a>>>(
    arena: Trainer<'a>,
    make: fn(&Arrays<'a>) -> O,
    (start, change): (Start, Change),
    (resource, spare): (Resource, usize),
) -> (Result<()>, [Vec<u8>; 2]) {
    let (device, gradients) = (arena.device(), draw(&arena.device(), start.form, 0));
    let trained = |seed, steps| {
        let mut model = draw(&device, start.form, seed);
        let mut optimizer = make(&model);
        (0..steps).for_each(|_| optimizer.step(&mut model, &gradients).unwrap());
        (model, optimizer)
    };
    let other = matches!(change, Change::Load).then(|| {
        let (model, optimizer) = trained(2, 2);
        saved(&[&model, &optimizer])
    });
    let (mut model, mut optimizer) = trained(1, start.steps);
    let _owners = start.is_shared.then(|| model.clone().tracked());
    let before = saved(&[&model, &optimizer]);

    let _taken = match resource {
        Resource::Slots => leave_slots(arena, spare),
        _ => vec![device.from_fn([SETUP - bytes_in_use(arena)], |_| 0_u8).check().unwrap()],
    };
    let result = match &other {
        Some(other) => state::load(&mut [&mut model, &mut optimizer], other),
        None => optimizer.step(&mut model, &gradients),
    };
    let after = saved(&[&model, &optimizer]);
    assert!(result.is_err() || other.is_none_or(|other| other == after));
    (result, [before, after])
}

type Trial =
    for<'a> fn(Trainer<'a>, (Start, Change), (Resource, usize)) -> (Result<()>, [Vec<u8>; 2]);

const SGD: Trial = |arena, task, room| {
    trial(
        arena,
        |model| Sgd::new(model, 0.1).with_momentum(model, 0.9).with_weight_decay(0.01),
        task,
        room,
    )
};
const ADAM: Trial = |arena, task, room| trial(arena, |model| Adam::new(model, 0.1), task, room);

/// Tries every amount of `resource` from none to a little more than enough.
fn sweep(trial: Trial, change: Change, resource: Resource) {
    for form in FORMS {
        for (steps, is_shared) in [(0, false), (1, false), (1, true)] {
            let start = Start { form, steps, is_shared };
            let run = |spare| {
                let len = SETUP + if resource == Resource::Slots { SETUP } else { spare };
                arena_of(len, |arena| trial(arena, (start, change), (resource, spare)))
            };
            let (result, [old, new]) = run(SETUP);
            assert!(result.is_ok() && old != new);
            let mut enough = None;
            for spare in 0.. {
                let (result, [_, after]) = run(spare);
                let what = format!("{start:?} with {spare} spare: {result:?}");
                match result {
                    Ok(()) => assert!(after == new && spare > 0, "wrong state from {what}"),
                    Err(error) => {
                        assert!(after == old, "a partial change from {what}");
                        assert_eq!((exhausted(error), enough), (resource, None), "{what}");
                        continue;
                    }
                }
                if spare == *enough.get_or_insert(spare) + 8 {
                    break;
                }
            }
        }
    }
}

#[test]
fn a_step_of_sgd_is_atomic_for_any_number_of_bytes() {
    sweep(SGD, Change::Step, Resource::Bytes);
}

#[test]
fn a_step_of_sgd_is_atomic_for_any_number_of_slots() {
    sweep(SGD, Change::Step, Resource::Slots);
}

#[test]
fn a_step_of_adam_is_atomic_for_any_number_of_bytes() {
    sweep(ADAM, Change::Step, Resource::Bytes);
}

#[test]
fn a_step_of_adam_is_atomic_for_any_number_of_slots() {
    sweep(ADAM, Change::Step, Resource::Slots);
}

#[test]
fn a_load_is_atomic_for_any_number_of_bytes() {
    sweep(ADAM, Change::Load, Resource::Bytes);
}

#[test]
fn a_load_is_atomic_for_any_number_of_slots() {
    sweep(ADAM, Change::Load, Resource::Slots);
}
