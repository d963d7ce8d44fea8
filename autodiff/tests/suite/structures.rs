//! Enums, maps and tied models as `Parameters`.

use crate::support::*;
use keepdim::Dyn;
use keepdim_autodiff::optim::{Adam, Optimizer, Sgd};
use keepdim_autodiff::{Array, Backend, Device, Differentiable, Parameters, Tied, grad};
use std::collections::{BTreeMap, HashMap};

on_both_back_ends!(an_enum_has_its_variants_fields, maps_pair_by_key, tied_weights_stay_tied);

fn names(model: &impl Parameters) -> Vec<String> {
    let mut names = Vec::new();
    model.visit(|name, array| names.extend((!array.is_absent()).then(|| name.to_string())));
    names
}

#[derive(Clone, Parameters)]
struct Scale<B: Backend> {
    weight: Array<B>,
}

#[derive(Clone, Parameters)]
enum Layer<B: Backend> {
    Square,
    Scale(Scale<B>),
    Shift { by: Array<B>, times: f64 },
    Affine(Array<B>, #[parameters(frozen)] Array<B>),
}

fn an_enum_has_its_variants_fields<B: Differentiable>(device: &Device<B>) {
    let [two, three] = [2.0, 3.0].map(|x| device.array(x));
    let layers = [
        Layer::Scale(Scale { weight: two.clone() }),
        Layer::Shift { by: two.clone(), times: 0.5 },
        Layer::Square,
        Layer::Affine(two, three.clone()),
    ];
    assert_eq!(names(&layers), ["0.weight", "1.by", "3.0", "3.1"]);
    let forward = |x: Array<B>, layer: &Layer<B>| match layer {
        Layer::Square => x.square(),
        Layer::Scale(Scale { weight }) => x * weight,
        Layer::Shift { by, times } => x + by * *times,
        Layer::Affine(a, b) => x * a + b,
    };
    let mut found = Vec::new();
    grad(|layers| layers.iter().fold(three.clone(), forward), &layers)
        .visit(|_, gradient| found.extend(gradient.item::<f64>()));
    // The result is 2 (3 w + 0.5 b)² + 3.
    assert_eq!(found, [84.0, 14.0, 49.0]);
}

fn maps_pair_by_key<B: Differentiable>(device: &Device<B>) {
    let entries =
        || (0..12).map(|k| (format!("head{k}"), Scale { weight: device.array(f64::from(k)) }));
    let (mut model, sorted) =
        (HashMap::<_, _>::from_iter(entries()), BTreeMap::from_iter(entries()));
    assert_eq!(names(&model)[..3], ["head0.weight", "head1.weight", "head10.weight"]);
    assert_eq!(names(&model), names(&sorted));
    // This map has another hasher, and so another order.
    let mut gradients = HashMap::from_iter(entries());
    let mut sgd = Sgd::new(&model, 0.5).with_momentum(&model, 0.9);
    sgd.step(&mut model, &gradients).unwrap();
    assert!((0..12).all(|k| values(&model[&format!("head{k}")].weight) == [f64::from(k) / 2.0]));
    gradients.remove("head7");
    let error = sgd.step(&mut model, &gradients).unwrap_err();
    assert!(error.to_string().contains("`head7.weight` has no counterpart"), "{error}");
}

#[test]
fn a_large_map_is_walked_in_good_time() {
    let mut model = HashMap::<_, Array<Dyn>>::from_iter(
        (0..30_000).map(|k| (k.to_string(), host().array(1.0))),
    );
    let gradients = grad(|model| &model["7"] * 2, &model);
    Sgd::new(&model, 1.0).step(&mut model, &gradients).unwrap();
    assert_eq!([&model["7"], &model["8"]].map(values), [[-1.0], [1.0]]);
}

fn tied_weights_stay_tied<B: Differentiable>(device: &Device<B>) {
    let pair = [2.0, 9.0].map(|x| Scale { weight: device.array(x) });
    let mut tied = Tied::new(pair.clone(), &[("1.weight", "0.weight")]).unwrap();
    assert_eq!(names(&tied), ["0.weight"]);
    let loss = |[a, b]: [Scale<B>; 2]| a.weight.square() + b.weight * 3;
    let gradients = grad(|tied| loss(tied.model()), &tied);
    assert_eq!(values(&gradients.model()[0].weight), [7.0]);
    Adam::new(&tied, 0.5).with_epsilon(0.0).step(&mut tied, &gradients).unwrap();
    tied.model().iter().for_each(|layer| assert_close(&values(&layer.weight), &[1.5], "weight"));

    let unlike = [pair[0].clone(), Scale { weight: device.array([1.0]) }];
    let refusals: [(_, &'static [_], _); 4] = [
        (&pair, &[("1.wieght", "0.weight")], "no array is named `1.wieght`"),
        (&pair, &[("1.weight", "1.weight")], "cannot be a source"),
        (&pair, &[("1.weight", "0.weight"), ("0.weight", "1.weight")], "cannot be a source"),
        (&unlike, &[("1.weight", "0.weight")], "`1.weight` has no counterpart"),
    ];
    for (model, ties, words) in refusals {
        let error = Tied::new(model.clone(), ties).map(drop).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
