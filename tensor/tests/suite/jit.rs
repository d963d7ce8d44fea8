//! Tracing, the cache of plans, and `jit` under and over derivatives.

use crate::support::{assert_close, message, positive, values};
use keepdim::prelude::*;
use keepdim::{ErrorKind, Result};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[test]
fn each_set_of_types_is_traced_once() {
    let traces = AtomicUsize::new(0);
    let add = jit(|(a, b): &(Tensor, Tensor)| {
        traces.fetch_add(1, Relaxed);
        a + b
    });
    let (column, row) = (Tensor::new([[1], [2], [3]]), Tensor::new([10, 20, 30]));
    for _ in 0..2 {
        let table = add.call(&(column.clone(), row.clone()));
        assert_eq!(table.to_vec::<i32>().unwrap(), [11, 21, 31, 12, 22, 32, 13, 23, 33]);
        let again = add.call(&(table.transpose(0, 1), row.flip(0)));
        assert_eq!(again.to_vec::<i32>().unwrap(), [41, 32, 23, 51, 42, 33, 61, 52, 43]);
        let empty = add.call(&(Tensor::new([[1]]), Tensor::zeros([0], I32)));
        assert_eq!(empty.shape().unwrap(), [1, 0]);
    }
    assert_eq!(traces.load(Relaxed), 3);
    assert!(message(add.call(&(row.clone(), row.slice(1.., 0)))).contains("do not broadcast"));
    assert!(message(add.call(&(row.squeeze(0), row))).contains("`squeeze`"));
}

#[test]
fn the_cache_is_bounded_and_shared() {
    let traces = AtomicUsize::new(0);
    let total = jit(|x: &Tensor| {
        traces.fetch_add(1, Relaxed);
        (x * 2).sum(..)
    })
    .with_capacity(2);
    let run =
        |len: usize| assert_eq!(values(&total.call(&Tensor::ones([len], F64))), [2.0 * len as f64]);
    [1, 2, 1, 3, 1, 2].into_iter().for_each(run);
    assert_eq!(traces.load(Relaxed), 4, "2 was the oldest when 3 came");
    std::thread::scope(|scope| {
        (0..4).for_each(|thread| {
            drop(scope.spawn(move || (0..200).for_each(|k| run((k + thread) % 5))))
        });
    });
}

#[test]
fn it_composes_with_derivatives_in_both_orders() {
    let rounded = CustomRule::new(|g: Tensor, _| g);
    let f =
        |x: &Tensor| (rounded.apply([x], |[x]| x.round()) * x.sin() * x.detach()).square().sum(..);
    let (x, fast) = (positive(&[3, 4], 1), jit(f));
    let expected = values(&grad(f, &x));
    assert_close(&grad(|x| fast.call(x), &x), &expected, 1e-12);
    assert_close(&jit(|x| grad(f, x)).call(&x), &expected, 1e-12);
    assert_close(&jit(|x| grad(|x| fast.call(x), x)).call(&x), &expected, 1e-12);
    assert_close(&hvp(|x| fast.call(x), &x, &x), &values(&hvp(f, &x, &x)), 1e-12);
}

#[test]
fn captured_tensors_keep_their_gradients_and_their_traces() {
    let (x, w) = (Tensor::new([1.0, 2.0]), Tensor::new([3.0, 4.0]));
    let inner = |w: &Tensor| jit(|x: &Tensor| (x * w).sum(..)).call(&x);
    assert_eq!(values(&grad(inner, &w)), [1.0, 2.0]);
    let outer = jit(inner);
    assert_eq!((values(&outer.call(&w)), values(&outer.call(&x))), (vec![11.0], vec![5.0]));

    // What depends on constants alone is computed once, while tracing.
    let constant = w.lazy().matmul(&w).sqrt();
    let scaled = jit(|x: &Tensor| (x * &constant, w.clone(), x.clone()));
    assert_eq!(scaled.plan(&x).unwrap().steps(), 1);
    let (a, b, c) = scaled.call(&x);
    assert_eq!([a, b, c].each_ref().map(values), [[5.0, 10.0], [3.0, 4.0], [1.0, 2.0]]);
}

#[test]
fn reading_while_tracing_is_an_error() {
    let branch = jit(|x: &Tensor| -> Result<Tensor> {
        Ok(if x.sum(..).item::<f64>()? > 0.0 { -x } else { x.clone() })
    });
    let error = branch.call(&positive(&[2], 1)).unwrap_err();
    assert_eq!((*error.kind(), error.caller().unwrap().operation()), (ErrorKind::Traced, "item"));

    let escaped = std::sync::Mutex::new(Vec::new());
    let leak = jit(|x: &Tensor| {
        escaped.lock().unwrap().push(x.exp());
        x.clone()
    });
    drop(leak.call(&positive(&[2], 1)));
    assert_eq!(*escaped.lock().unwrap()[0].to_vec::<f64>().unwrap_err().kind(), ErrorKind::Traced);
}

#[test]
fn a_whole_training_step_matches_eager_code_as_its_settings_change() {
    type Model = (Linear, LayerNorm, Linear);
    let (x, classes) = (positive(&[8, 5], 1), Tensor::arange(0..8, 1, I64) / 3);
    let step = |(model, adam): &(Model, Adam<Model>)| -> Result<_> {
        let (mut model, mut adam) = (model.clone(), adam.clone());
        let loss = |(a, norm, b): &Model| {
            b.forward(&norm.forward(&a.forward(&x)).relu()).cross_entropy(&classes)
        };
        let gradients = grad(loss, &model);
        adam.step(&mut model, &gradients)?;
        Ok((model, adam))
    };
    let init = &mut Init::new(0).with_dtype(F64);
    let model = (Linear::new(5, 6, init), LayerNorm::new(6, init), Linear::new(6, 3, init));
    let start = (model.clone(), Adam::new(&model, 0.0));
    let (mut eager, mut fused, fast) = (start.clone(), start, jit(step));
    for rate in [0.1, 0.1, 0.01, 0.1] {
        eager.1.set_rate(rate);
        fused.1.set_rate(rate);
        (eager, fused) = (step(&eager).unwrap(), fast.call(&fused).unwrap());
    }
    assert_eq!(fused.1.steps(), Ok(4));
    assert_close(&fused.0.0.weight, &values(&eager.0.0.weight), 1e-9);
}

#[test]
fn plain_fields_are_part_of_the_signature() {
    #[derive(Clone, Debug)]
    enum Sign {
        Plus,
        Minus,
    }
    #[derive(Clone)]
    struct Opaque;
    #[derive(Clone, Parameters)]
    struct Scaled {
        x: Tensor,
        scale: f64,
        #[parameters(skip)]
        sign: Sign,
        #[parameters(skip)]
        _other: Opaque,
    }
    let f =
        jit(|s: &Scaled| if let Sign::Plus = s.sign { &s.x * s.scale } else { &s.x * -s.scale });
    for (scale, sign, expected) in
        [(2.0, Sign::Plus, 2.0), (3.0, Sign::Plus, 3.0), (3.0, Sign::Minus, -3.0)]
    {
        assert_eq!(
            values(&f.call(&Scaled { x: Tensor::new(1.0), scale, sign, _other: Opaque })),
            [expected]
        );
    }
}

#[test]
fn a_tensor_in_a_skipped_field_is_compared_whole() {
    #[derive(Clone, Parameters)]
    struct Masked {
        x: Tensor,
        #[parameters(skip)]
        masks: Vec<Tensor>,
    }
    let pick = jit(|masked: &Masked| (&masked.x * &masked.masks[0]).sum(..));
    for hot in [700, 701, 700] {
        let (x, mask) =
            (Tensor::arange(0..2000, 1, I32), Tensor::from_fn([2000], |k| i32::from(k == hot)));
        assert_eq!(pick.call(&Masked { x, masks: vec![mask] }).item(), Ok(hot as i32));
    }
}

/// The results of `f` for each of `settings` in a skipped field, and how often it was traced.
macro_rules! traced {
    ($type:ty, $settings:expr, $f:expr) => {{
        #[derive(Clone, Parameters)]
        struct Model<'a> {
            x: Tensor,
            #[parameters(skip)]
            setting: $type,
            #[parameters(skip)]
            _name: &'a str,
        }
        let (f, traces): (fn(&$type) -> f64, _) = ($f, std::cell::Cell::new(0));
        let fast = jit(|model: &Model<'_>| {
            traces.set(traces.get() + 1);
            &model.x * f(&model.setting)
        });
        let call =
            |setting| values(&fast.call(&Model { x: Tensor::new(1.0), setting, _name: "" }))[0];
        ($settings.map(call), traces.get())
    }};
}

#[test]
fn a_skipped_field_is_compared_or_else_traced_again() {
    /// Its text leaves out the middle, as that of an `ndarray` does.
    #[derive(Clone, PartialEq)]
    struct Long(Vec<f64>);
    impl std::fmt::Debug for Long {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("[0, ..., 0]")
        }
    }
    #[derive(Clone)]
    enum Mute {
        One,
        Two,
    }
    let long = [0.0, 7.0, 0.0].map(|middle| Long(vec![0.0, middle, 0.0]));
    assert_eq!(traced!(Long, long, |it| it.0[1]), ([0.0, 7.0, 0.0], 2));
    let mute = [Mute::One, Mute::Two, Mute::One];
    assert_eq!(
        traced!(Mute, mute, |it| if let Mute::One = it { 1.0 } else { 2.0 }),
        ([1.0, 2.0, 1.0], 3)
    );
    let functions: [fn(f64) -> f64; 3] = [f64::sqrt, f64::recip, f64::sqrt];
    assert_eq!(traced!(fn(f64) -> f64, functions, |f| f(4.0)).0, [2.0, 0.25, 2.0]);
    let layers = [1.0, 2.0, 1.0].map(|x| Some(Tensor::new(x)));
    assert_eq!(
        traced!(Option<Tensor>, layers, |it| values(it.as_ref().unwrap())[0]),
        ([1.0, 2.0, 1.0], 2)
    );
    // Zeros of both signs are equal, and still give different results.
    let zeros = [vec![0.0], vec![-0.0]];
    assert_eq!(traced!(Vec<f64>, zeros, |it| it[0].signum()), ([1.0, -1.0], 2));
}

#[test]
fn variants_and_keys_are_part_of_the_signature() {
    #[derive(Clone, Parameters)]
    enum Step {
        Add(Tensor),
        Multiply(Tensor),
    }
    let f = jit(|step: &Step| match step {
        Step::Add(x) => x + 3,
        Step::Multiply(x) => x * 3,
    });
    assert_eq!(
        [Step::Add, Step::Multiply].map(|step| values(&f.call(&step(Tensor::new(2.0))))),
        [[5.0], [6.0]]
    );
    type Map = std::collections::BTreeMap<&'static str, Tensor>;
    let f = jit(|map: &Map| map.get("a").map_or(Tensor::new(0.0), |x| x * 2));
    assert_eq!(
        ["a", "b"].map(|key| values(&f.call(&Map::from([(key, Tensor::new(2.0))])))),
        [[4.0], [0.0]]
    );
}

#[test]
fn random_numbers_are_drawn_at_each_call() {
    let draws: [fn(&Tensor, &mut Rng) -> Tensor; 3] = [
        |x, rng| Dropout::new(0.5).forward(x, Some(rng)),
        |x, rng| x + Tensor::normal([40], F64, rng),
        |x, rng| x * Tensor::uniform([40], 0.0..1.0, F64, rng),
    ];
    let x = positive(&[40], 1);
    for draw in draws {
        let (shared, mut own) = (std::cell::RefCell::new(Rng::new(5)), Rng::new(5));
        let fast = jit(|x: &Tensor| draw(x, &mut shared.borrow_mut()));
        (0..3).for_each(|_| assert_eq!(values(&fast.call(&x)), values(&draw(&x, &mut own))));
    }
    let traces = std::cell::Cell::new(0);
    let seeded = jit(|x: &Tensor| {
        traces.set(traces.get() + 1);
        draws[1](x, &mut Rng::new(3))
    });
    (0..4).for_each(|_| {
        assert_eq!(values(&seeded.call(&x)), values(&draws[1](&x, &mut Rng::new(3))))
    });
    assert_eq!(traces.get(), 2);
    let refused =
        keepdim::export::Export::new(|x| Ok(draws[0](x, &mut Rng::new(0))), &x).unwrap_err();
    assert!(refused.to_string().contains("`forward_with_noise`"), "{refused}");
    let dropped =
        Dropout::new(0.5).forward_with_noise(&Tensor::new([1.0, 2.0]), &Tensor::new([0.4, 0.5]));
    assert_eq!(values(&dropped), [0.0, 4.0]);
}

#[test]
fn formulas_that_could_share_a_plan_blame_their_own_lines() {
    let x = Tensor::new([1.0, 2.0, 3.0, 4.0]);
    let first = |picks: &Tensor| ((-x.lazy()).take(picks, 0).eval(), line!());
    let second = |picks: &Tensor| ((-x.lazy()).take(picks, 0).eval(), line!());
    let (good, bad) = (Tensor::new([3_i64, 2]), Tensor::new([0_i64, 9]));
    assert!(first(&good).0.is_ok());
    for (result, line) in [first(&bad), second(&bad)] {
        assert_eq!(result.unwrap_err().caller().unwrap().location().line(), line);
    }
    assert_eq!(values(&first(&good).0.unwrap()), [-4.0, -3.0]);
}
