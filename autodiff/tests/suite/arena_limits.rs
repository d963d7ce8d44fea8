//! Running out of room, and knowing how much is enough.

use crate::support::*;
use keepdim_autodiff::optim::Adam;
use keepdim_autodiff::{Array, Error, ErrorKind, Parameters, Resource, Result, grad};

#[track_caller]
fn assert_blamed(error: Error, operation: &str, line: u32) {
    let caller = error.caller().unwrap();
    let found = (caller.operation(), caller.location().file(), caller.location().line());
    assert_eq!(found, (operation, file!(), line), "{error}");
}

fn short_of(resource: Resource, needed: usize, available: usize) -> ErrorKind {
    ErrorKind::Exhausted { resource, needed, available }
}

#[test]
fn running_out_of_bytes_gives_the_amounts_and_the_line() {
    // Aligning the second buffer costs 5 bytes.
    for (offset, needed) in [(0, 160), (3, 165)] {
        arena_at::<8, 8, _>(offset, 100, |arena| {
            let x = arena.device().array([1.0; 10]);
            let (y, line) = (x.exp(), line!());
            let error = y.sum(..).item::<f64>().unwrap_err();
            assert_eq!(*error.kind(), short_of(Resource::Bytes, needed, 100));
            assert_blamed(error, "exp", line);
            assert!(error.to_string().ends_with(&format!("at least {needed} bytes, and has 100")));
            assert_eq!(values(&x), [1.0; 10]);
        });
    }
}

#[test]
fn running_out_of_slots_gives_the_amounts_and_the_line() {
    arena_at::<2, 8, _>(0, BYTES, |arena| {
        let x = arena.device().array([1.0, 2.0]);
        let (_view, _clone) = (x.flip(0).check().unwrap(), x.clone());
        let (error, line) = (x.exp().check().unwrap_err(), line!());
        assert_eq!(*error.kind(), short_of(Resource::Slots, 3, 2));
        assert_blamed(error, "exp", line);
    });
}

#[test]
fn running_out_of_tape_gives_the_amounts_and_the_line() {
    arena_at::<16, 3, _>(0, BYTES, |arena| {
        let x = arena.device().array(1.0).tracked();
        let fits = x.sin().cos().check().unwrap();
        let (y, line) = (fits.exp(), line!());
        let error = y.backward(&x).unwrap_err();
        assert_eq!(*error.kind(), short_of(Resource::Tape, 4, 3));
        assert_blamed(error, "exp", line);
    });
}

#[test]
fn running_out_inside_a_loss_or_a_backward_pass_is_blamed_on_the_user() {
    let mut failures = 0;
    for len in (0..2048).step_by(8) {
        arena_of(len, |arena| {
            let x = arena.device().from_fn([4, 3], |k| k as f64);
            let classes = arena.device().array([0_i64, 2, 1, 1]);
            if let Err(error) = grad(|x| x.tanh().cross_entropy(&classes), &x).check() {
                assert_eq!(exhausted(error), Resource::Bytes);
                assert_eq!(error.caller().map(|caller| caller.location().file()), Some(file!()));
                failures += 1;
            }
        });
    }
    assert!((40..256).contains(&failures), "{failures} failures");
}

#[test]
fn the_first_error_stays_until_reset() {
    arena_of(100, |arena| {
        let x = arena.device().array([1.0; 10]);
        assert_eq!(arena.error(), None);
        let first = x.exp().check().unwrap_err();
        assert_eq!(x.reshape([3]).check().unwrap_err(), first);
        assert_eq!(x.sum(..).item(), Ok(10.0));
        assert_eq!(arena.error(), Some(first));

        let stale = x.sin();
        arena.clear_error();
        arena.reset_peak();
        assert_eq!((arena.error(), arena.peak()), (None, arena.usage()));
        assert!(stale.check().unwrap_err().to_string().contains("before the arena was reset"));
        let (second, line) = (x.reshape([3]).check().unwrap_err(), line!());
        assert!(matches!(second.kind(), ErrorKind::Shape(_)));
        assert_blamed(second, "reshape", line);
        assert_eq!((arena.error(), values(&x)), (Some(second), vec![1.0; 10]));
    });
}

/// A whole run of training, and the state that it ends in.
fn run<'a>(arena: Trainer<'a>) -> Result<Vec<u8>> {
    let mut model = Model::new(&arena.device(), 1);
    let mut adam = Adam::new(&model, 0.1);
    model.train(&mut adam, 2)?;
    Ok(saved(&[&model, &adam]))
}

/// Variables that leave just `free` tape entries.
fn leave_tape<'a>(arena: Trainer<'a>, free: usize) -> Vec<Array<Trainer<'a>>> {
    let variables = vec![arena.borrow(&[0.0], [1]).unwrap(); TAPE - free].tracked();
    assert_eq!(arena.usage().tape, TAPE - free);
    variables
}

#[test]
fn the_peak_is_enough_at_any_alignment() {
    let (expected, peak) = roomy(|arena| (run(arena).unwrap(), arena.peak()));
    for offset in 0..8 {
        arena_at::<SLOTS, TAPE, _>(offset, peak.bytes, |arena| {
            let _taken = (leave_tape(arena, peak.tape), leave_slots(arena, peak.slots));
            assert_eq!(run(arena).as_ref(), Ok(&expected));
            assert_eq!(arena.error(), None);
        });
    }
}

#[test]
fn any_less_than_the_peak_is_an_error_that_leaks_nothing() {
    let peak = roomy(|arena| run(arena).map(|_| arena.peak()).unwrap());
    for len in (0..=peak.bytes - 8).rev().step_by(8) {
        let error = arena_at::<SLOTS, TAPE, _>(len / 8 % 8, len, |arena| run(arena).unwrap_err());
        assert_eq!(exhausted(error), Resource::Bytes);
    }
    for free in 0..peak.slots {
        roomy(|arena| {
            let _taken = leave_slots(arena, free);
            assert_eq!(exhausted(run(arena).unwrap_err()), Resource::Slots);
        });
    }
    for free in 0..peak.tape {
        roomy(|arena| {
            let _taken = leave_tape(arena, free);
            assert_eq!(exhausted(run(arena).unwrap_err()), Resource::Tape);
        });
    }
}
