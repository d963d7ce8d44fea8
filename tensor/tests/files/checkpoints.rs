use crate::support::{assert_refused, contents, sample};
use keepdim::files::prelude::*;
use keepdim::files::{ErrorKind, Result};
use keepdim::prelude::*;

type Model = (Linear, BatchNorm, Linear);

fn model(seed: u64) -> Model {
    let init = &mut Init::new(seed);
    (Linear::new(5, 8, init), BatchNorm::new(8, init), Linear::new(8, 3, init))
}

/// Depends on every part of the state: frozen statistics, the generator, and the last rate.
fn train(model: &mut Model, optimizer: &mut impl Optimizer<Model>, rng: &mut Rng) -> Result<()> {
    for _ in 0..5 {
        *model = model.clone().tracked();
        let hidden = model.1.forward_training(&model.0.forward(&Tensor::normal([6, 5], F32, rng)));
        let output = model.2.forward(&Dropout::new(0.3).forward(&hidden, Some(rng)));
        let gradients = output.square().mean(..).backward(model)?;
        optimizer.step(model, &gradients)?;
        optimizer.set_rate(optimizer.rate() * 0.9);
    }
    Ok(())
}

fn resume<O: Optimizer<Model>>(name: &str, optimizer: impl Fn(&Model) -> O) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let start = |seed| (model(seed), optimizer(&model(seed)), Rng::new(seed));
    let (mut unbroken, mut resumed) = (start(1), start(2));
    train(&mut unbroken.0, &mut unbroken.1, &mut unbroken.2)?;
    let checkpoint = Checkpoint::of(&unbroken.0, &unbroken.1, &unbroken.2)?;
    train(&mut unbroken.0, &mut unbroken.1, &mut unbroken.2)?;

    checkpoint.save(folder.path().join(name))?;
    let checkpoint = Checkpoint::load(folder.path().join(name))?;
    checkpoint.restore(&mut resumed.0, &mut resumed.1, &mut resumed.2)?;
    train(&mut resumed.0, &mut resumed.1, &mut resumed.2)?;
    assert_eq!(contents(&StateDict::of(&resumed.0)?), contents(&StateDict::of(&unbroken.0)?));
    assert_eq!((resumed.1.steps()?, resumed.2), (10, unbroken.2));
    Ok(())
}

#[test]
fn resumed_training_equals_unbroken_training() -> Result<()> {
    resume("run.safetensors", |model| Adam::new(model, 0.05).with_decoupled_weight_decay(0.1))?;
    resume("run.npz", |model| Sgd::new(model, 0.05).with_momentum(model, 0.9))
}

#[test]
fn version_1_carries_on_as_pytorch_does() -> Result<()> {
    let mut model = Linear::new(2, 1, &mut Init::new(0)).without_bias();
    model.weight = model.weight.cast(F64);
    let (mut adam, mut rng) = (Adam::new(&model, 1.0), Rng::new(0));
    let checkpoint = Checkpoint::load(sample("python/checkpoint_1.safetensors"))?;
    checkpoint.restore(&mut model, &mut adam, &mut rng)?;
    let gradients = grad(|model: &Linear| model.weight.square().sum(..), &model);
    adam.step(&mut model, &gradients)?;
    let difference = model.weight - checkpoint.extra().get("next").unwrap();
    assert!(difference.abs().max(..).item::<f64>()? < 1e-12);
    assert_eq!((adam.steps()?, rng.state()), (3, u64::MAX - 1));
    Ok(())
}

#[test]
fn the_programs_own_state_comes_back() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, model(0));
    let path = folder.path().join("run.npz");
    let mut checkpoint = Checkpoint::of(&model, &Sgd::new(&model, 0.1), &Rng::new(0))?;
    checkpoint.extra_mut().extend([("rate", Tensor::new(7)), ("model.x", Tensor::new(8))]);
    checkpoint.extra_mut().metadata_mut().insert("data".into(), "digits".into());
    checkpoint.save(&path)?;
    let found = Checkpoint::load(&path)?;
    assert_eq!(contents(found.extra()), contents(checkpoint.extra()));
    assert_eq!(found.extra().metadata(), checkpoint.extra().metadata());
    assert_eq!(contents(found.weights()), contents(&StateDict::of(&model)?));

    checkpoint.extra_mut().metadata_mut().insert("keepdim.checkpoint".into(), "7".into());
    assert_refused(checkpoint.save(&path), ErrorKind::Unsupported, "reserved");
    Ok(())
}

#[test]
fn another_optimisers_checkpoint_changes_nothing() -> Result<()> {
    let checkpoint = Checkpoint::of(&model(1), &Sgd::new(&model(1), 0.1), &Rng::new(1))?;
    let (mut other, mut adam, mut rng) = (model(2), Adam::new(&model(2), 0.5), Rng::new(2));
    let outcome = checkpoint.restore(&mut other, &mut adam, &mut rng);
    assert_refused(outcome, ErrorKind::Mismatch, "missing: `optimizer.exp_avg.0.weight`");
    assert_eq!(contents(&StateDict::of(&other)?), contents(&StateDict::of(&model(2))?));
    assert_eq!((adam.rate(), rng), (0.5, Rng::new(2)));
    Ok(())
}

#[test]
fn what_is_not_a_checkpoint_of_this_release_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let edited = |edit: &dyn Fn(&mut StateDict)| {
        let mut all = StateDict::load(sample("python/checkpoint_1.safetensors"))?;
        edit(&mut all);
        all.save(folder.path().join("x.npz"))?;
        Checkpoint::load(folder.path().join("x.npz"))
    };
    let version = |text: &str| {
        edited(&|all| _ = all.metadata_mut().insert("keepdim.checkpoint".into(), text.into()))
    };
    assert_refused(version("2"), ErrorKind::Unsupported, "x.npz: the checkpoint has version 2");
    assert_refused(version("one"), ErrorKind::Malformed, "`one` is not a version");
    assert_refused(edited(&|all| all.metadata_mut().clear()), ErrorKind::Mismatch, "load_weights");
    assert_refused(edited(&|all| _ = all.remove("rng")), ErrorKind::Malformed, "`rng`");
    let stray = edited(&|all| _ = all.insert("stray", Tensor::new(1)));
    assert_refused(stray, ErrorKind::Malformed, "`stray`");
    Ok(())
}
