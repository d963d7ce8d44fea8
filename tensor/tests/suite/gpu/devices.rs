//! Moving tensors, and what is refused.

use super::{GPU, PORTABLE, assert_near, draw};
use crate::support::values;
use keepdim::export::Export;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{ErrorKind, Gpu, GpuOptions, Plan, Resource};

/// The message of the first read of `x`, which must name this file.
#[track_caller]
fn refusal(x: &Tensor) -> String {
    let error = x.to_cpu().check().unwrap_err();
    assert_eq!(error.caller().map(|caller| caller.location().file()), Some(file!()), "{error}");
    error.to_string()
}

#[test]
fn every_dtype_and_layout_comes_back_as_it_went() {
    let whole = Tensor::from_fn([3, 4, 5], |k| k as i32 * 9 - 200);
    for gpu in [&*GPU, &*PORTABLE] {
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != F64 || gpu.has_f64()) {
            let views = |x: &Tensor| {
                let permuted = x.permute([2, 0, 1]).flip(1);
                [
                    x.clone(),
                    permuted,
                    x.index(1),
                    x.index((.., 2..3)).broadcast_to([3, 4, 5]),
                    x.slice(..0, 1),
                    x.index((1, 1, 1)),
                ]
            };
            let x = whole.cast(dtype);
            for (found, expected) in views(&x.to_device(gpu)).iter().zip(views(&x)) {
                assert_eq!(
                    (found.ty(), values(&found.to_cpu())),
                    (expected.ty(), values(&expected))
                );
                assert_eq!(values(&expected.to_device(gpu).to_cpu()), values(&expected));
            }
        }
    }
    let long = Tensor::from_fn([9_000_001], |k| k as u8);
    assert_eq!(long.to_device(&GPU).to_vec::<u8>(), long.to_vec());
}

#[test]
fn a_move_is_differentiable_and_can_be_traced_and_batched() {
    let x = draw(&[4, 3], 0);
    let f = |x: &Tensor| {
        (x.exp().to_device(&GPU).sin().to_device(&PORTABLE).square().to_cpu() * x).sum(..)
    };
    let plain = |x: &Tensor| (x.exp().sin().square() * x).sum(..);
    let all = |f: &dyn Fn(&Tensor) -> Tensor| {
        [grad(f, &x), jvp(f, &x, &x).1, hvp(f, &x, &x), vmap(|x| grad(f, x), &x)]
    };
    let found = all(&f);
    assert!(found.iter().all(|it| it.device().handle().is_host()));
    assert_near(&found.to_device(&GPU), &all(&plain), 1e-5, "moves");

    let compiled = jit(|x: &Tensor| {
        let y = x.to_device(&GPU).sin();
        (y.to_cpu() + x, y)
    });
    for x in [&x, &-&x] {
        let (here, there) = compiled.call(x);
        assert!(here.device().handle().is_host() && !here.is_lazy());
        assert_near(&[here.to_device(&GPU), there], &[x.sin() + x, x.sin()], 1e-6, "jit");
    }
}

#[test]
fn jit_plans_once_for_each_device() {
    let (x, calls) = (draw(&[5, 3], 0), std::cell::Cell::new(0));
    let compiled = jit(|x: &Tensor| {
        calls.update(|calls| calls + 1);
        x.softmax(0)
    });
    let there = x.to_device(&GPU);
    for x in
        [there.clone(), &there * 1.5, there.flip(1), GPU.ones([5, 3], F32), x.to_device(&PORTABLE)]
    {
        assert_near(&[compiled.call(&x)], &[compiled.call(&x.to_cpu())], 1e-6, "jit");
    }
    assert_eq!(calls.get(), 3);
}

#[test]
fn only_single_numbers_mix_with_another_device() {
    let (here, there) = (draw(&[3], 0), draw(&[3], 1).to_device(&GPU));
    let mixed = [
        &here + &there,
        &there * here.lazy(),
        there.matmul(&here),
        &there - there.to_device(&PORTABLE),
    ];
    let traced = jit(|x: &Tensor| x + &there).call(&here);
    for x in mixed.iter().chain([&traced, &there.take(&Tensor::new([0, 1]), 0)]) {
        assert!(refusal(x).contains("different devices"));
    }
    assert!(refusal(&mixed[0]).contains("a GPU and the CPU"));
    assert!(refusal(&mixed[3]).contains("two GPUs"));
    let sum = Tensor::new(2.0_f32) * &there + Tensor::ones([3], F32);
    assert_near(&[sum], &[there.to_cpu() * 2 + 1], 1e-6, "scalars");
}

#[test]
fn an_adapter_that_is_missing_or_lacks_a_type_says_so() {
    let error = GpuOptions::new().with_name("no such thing").open().unwrap_err();
    assert!(error.to_string().contains("no GPU has \"no such thing\" in its name"), "{error}");
    let x = draw(&[3], 0);
    for wide in [
        x.cast(F64).to_device(&PORTABLE),
        x.to_device(&PORTABLE).cast(F64),
        PORTABLE.zeros([3], F64),
    ] {
        assert!(refusal(&wide).contains("has no f64"));
    }
    let integers = Tensor::new([1_i64, -7]).to_device(&PORTABLE);
    assert_eq!((&integers * 3).to_vec(), Ok(vec![3_i64, -21]));
    for wide in [Tensor::new([1_i64 << 40, 0]).to_device(&PORTABLE), integers + (1_i64 << 40)] {
        assert!(refusal(&wide).contains("32 bits"));
    }
}

#[test]
fn a_tensor_past_the_limits_fails_alone() {
    let exhausts = |x: Tensor, wanted| {
        let error = x.eval().unwrap_err();
        assert!(
            matches!(*error.kind(), ErrorKind::Exhausted { resource, .. } if resource == wanted),
            "{error}"
        );
    };
    let line = draw(&[6000], 0).to_device(&PORTABLE);
    let (pairs, waiting) = (line.unsqueeze(1) * &line, &line + 1);
    exhausts(pairs.clone(), Resource::GpuBuffer);
    exhausts(PORTABLE.normal([1 << 26], F32, &mut Rng::new(0)), Resource::GpuBuffer);
    assert_near(
        &[waiting, pairs.index(7)],
        &[line.to_cpu() + 1, line.to_cpu() * line.to_cpu().index(7)],
        1e-6,
        "the others",
    );

    let gpu = GpuOptions::new().with_memory_limit(1 << 20).open().unwrap();
    let first = draw(&[150_000], 0).to_device(&gpu);
    exhausts(draw(&[150_000], 1).to_device(&gpu), Resource::GpuMemory);
    exhausts(first.exp(), Resource::GpuMemory);
    assert!(first.exp().sum(..).item::<f32>().is_ok());
    drop(first);
    assert!(draw(&[250_000], 1).to_device(&gpu).check().is_ok());
    assert!(gpu.usage().peak_bytes <= 1 << 20);
}

#[test]
fn a_lost_device_is_an_error() {
    let gpu = Gpu::open().unwrap();
    let x = draw(&[100], 0).to_device(&gpu);
    let (waiting, other) = (x.exp(), gpu.clone());
    gpu.close();
    for y in [
        waiting,
        x.sin(),
        x.clone(),
        draw(&[2], 0).to_device(&other),
        jit(|x: &Tensor| -x).call(&x),
    ] {
        assert!(y.to_vec::<f32>().unwrap_err().to_string().contains("lost or closed"));
    }
    assert!(other.wait().is_err());
}

#[test]
fn an_error_in_the_elements_reaches_only_what_depends_on_it() {
    for gpu in [&*GPU, &*PORTABLE] {
        let (x, indices) = (gpu.array([1.0_f32, 2.0, 3.0]), gpu.array([0_i64, 3]));
        let (bad, good) = (x.take(&indices, 0), x.take(&(&indices / 2), 0));
        let (quotient, factor) = (7 / &indices, (-&x * gpu.eye(3, F32)).cholesky());
        let mut later = bad.eval().unwrap();
        for _ in 0..40 {
            later = (later + 1).eval().unwrap();
        }
        assert!(
            refusal(&later).contains("`take`") && refusal(&bad).contains("index 3 is out of range")
        );
        assert!(refusal(&x.scatter_add(&-&indices, &good, 0)).contains("index -3"));
        assert!(refusal(&quotient).contains("division by zero"));
        assert!(refusal(&factor.sum(..)).contains("positive definite"));
        assert_eq!(good.to_vec(), Ok(vec![1.0_f32, 2.0]));
    }
}

#[test]
fn a_factorisation_goes_through_the_host_and_the_plan_shows_it() {
    let x = draw(&[4, 4], 0).to_device(&GPU);
    let plan = Plan::of(&x.matmul(&x.transpose(0, 1)).cholesky().exp()).unwrap().to_string();
    assert!(
        plan.lines().any(|line| line.contains("Cholesky") && line.ends_with("on the host")),
        "{plan}"
    );
}

#[test]
fn a_model_is_saved_restored_and_exported_where_it_is() -> Result<(), Box<dyn std::error::Error>> {
    let (here, folder) = (Linear::new(20, 30, &mut Init::new(0)), tempfile::tempdir()?);
    let (there, path) = (here.to_device(&GPU), folder.path().join("weights.safetensors"));
    there.save_weights(&path)?;
    let mut restored = Linear::new(20, 30, &mut Init::blank(GPU.clone().into()));
    restored.load_weights(&path)?;
    let x = draw(&[1, 20], 1);
    assert_near(&[restored.forward(&x.to_device(&GPU))], &[here.forward(&x)], 1e-6, "restored");
    let export = |layer: &Linear, x| {
        Export::new(|x: &Tensor| Ok(layer.forward(x)), x).map(|it| it.source().to_owned())
    };
    let shifted = |x: &Tensor| Ok(there.forward(&x.device().arange(0..20, 1, F32)) + x.sum(..));
    assert!(Export::new(shifted, &x).is_ok());
    assert_eq!(export(&there, &x.to_device(&GPU))?, export(&here, &x)?);
    Ok(())
}

#[test]
fn threads_share_a_device_and_its_tensors() {
    let x = draw(&[300], 0);
    let waiting = x.to_device(&GPU).tanh();
    std::thread::scope(|scope| {
        for k in 0..4 {
            let (x, waiting) = (&x, &waiting);
            scope.spawn(move || {
                for turn in 0..20 {
                    let own = draw(&[300], 20 * k + turn);
                    assert_near(
                        &[own.to_device(&GPU) * waiting],
                        &[own * x.tanh()],
                        1e-6,
                        "a thread",
                    );
                }
            });
        }
    });
}
