//! The work of each row of `workloads.txt`, as a user would write it.

use crate::minilm::MiniLm;
use crate::onnx::{self, Input};
use crate::protocol::Numbers;
use crate::table::{Workload, minilm_scale, minilm_tokens, positions};
use keepdim::prelude::*;
use keepdim::{Device, Dyn};

/// One timed run, which gives its results.
pub type Work = Box<dyn Fn() -> Vec<Tensor>>;

/// Gives `workload` so many times the work, along an axis in which that is linear.
pub fn scale(workload: &mut Workload, factor: usize) {
    let (last, is_backward) = (workload.shapes.len().saturating_sub(1), workload.is_backward());
    let axes: &[(usize, usize)] = match workload.work {
        "add" if workload.shapes[1].len() == 1 => &[(0, 0)],
        "matmul" if workload.shapes[1].len() == 2 => &[(0, 0)],
        "add" | "sub" | "nearest" | "matmul" => &[(0, 0), (1, 0)],
        "add_t" => &[(0, 1), (1, 0)],
        "matmul_t" => &[(0, 1)],
        "cell" => &[(0, 0), (1, 0), (2, 0), (3, 0)],
        "chain" => &[(0, 0), (1, 0), (2, 0)],
        "mlp" => &[(4, 0)],
        "lstm" => &[(5, 0)],
        "minilm" => &[],
        _ => &[(0, 0)],
    };
    for (argument, axis) in axes.iter().copied().chain(is_backward.then_some((last, 0))) {
        workload.shapes[argument][axis] *= factor;
    }
}

/// `factor` is what `workload` was scaled by.
pub fn prepare(workload: &Workload, factor: usize, is_fused: bool) -> Work {
    if workload.kind == "models" {
        return model(workload);
    }
    let mut numbers = Numbers::default();
    let mut draw = |shape: &[usize]| Tensor::from_vec(numbers.draw(shape), shape).unwrap();
    if workload.work == "minilm" {
        return minilm(8 * factor, &Device::default());
    }
    let mut arguments: Vec<_> = workload.shapes.iter().map(|shape| draw(shape)).collect();
    let name = workload.work;
    if matches!(workload.kind, "layers" | "large") {
        return crate::layers::prepare(workload, arguments);
    }
    if let Some(work) = crate::numerics::prepare(name, &arguments) {
        return work;
    }
    arguments.extend((name == "mlp").then(|| Tensor::from_fn([64 * factor], |k| k as i64 % 10)));
    if name == "lstm" {
        // Only the shape of the last argument counts.
        let (shape, words) = (&workload.shapes[5][..], workload.shapes[0][0]);
        arguments[5] = Tensor::from_vec(positions(shape.iter().product(), words), shape).unwrap();
    }
    let f = function(workload);
    if !is_fused {
        return Box::new(move || f(&arguments));
    }
    let compiled = jit(f);
    Box::new(move || compiled.call(&arguments))
}

pub fn function(workload: &Workload) -> impl Fn(&Vec<Tensor>) -> Vec<Tensor> + use<> {
    let (name, is_backward) = (workload.work, workload.is_backward());
    move |arguments: &Vec<Tensor>| match arguments.split_last() {
        _ if name == "mlp" => mlp(arguments),
        Some((tokens, weights)) if name == "lstm" => grad(|p| lstm(p, tokens), &weights.to_vec()),
        Some((w, rest)) if is_backward => grad(|x| (forward(name, x) * w).sum(..), &rest.to_vec()),
        _ => vec![forward(name, arguments)],
    }
}

fn forward(name: &str, arguments: &[Tensor]) -> Tensor {
    match (name, arguments) {
        ("add", [a, b]) => a + b,
        ("sub", [a, b]) => a - b,
        ("add_t", [a, b]) => a.transpose(0, 1) + b,
        ("sum_0", [x]) => x.sum(0),
        ("sum_1", [x]) => x.sum(1),
        ("sum_2", [x]) => x.sum(2),
        ("var_0", [x]) => x.var(0, 0),
        ("var_1", [x]) => x.var(1, 0),
        ("var_2", [x]) => x.var(2, 0),
        ("norm", [x, weight, bias]) => {
            let centred = x - x.mean(keep(-1));
            let deviation = (centred.square().mean(keep(-1)) + 1e-5).sqrt();
            centred / deviation * weight + bias
        }
        ("layer_norm", [x, weight, bias]) => x.layer_norm(weight, Some(bias), 1e-5),
        ("softmax", [x]) => x.softmax(-1),
        ("cell", [c, f, i, g, b]) => (f + b).sigmoid() * c + i.sigmoid() * g.tanh(),
        ("nearest", [x, codes]) => (x - codes).square().sum(-1).argmin(-1),
        ("gauss", [x, y, b]) => ((-(x.unsqueeze(1) - y).square().sum(-1)).exp() * b).sum(1),
        ("laplace", [x, y, b]) => {
            ((-(x.unsqueeze(1) - y).square().sum(-1).sqrt()).exp() * b).sum(1)
        }
        ("matmul", [a, b]) => a.matmul(b),
        ("matmul_t", [a, b]) => a.transpose(0, 1).matmul(&b.transpose(0, 1)),
        ("attend", [query, key, value]) => query.attention(key, value, None),
        ("chain", [x, a, b]) => (0..500).fold(x.clone(), |x, _| x * a + b),
        ("conv", [x, weight]) => x.conv2d(weight, Window::new().with_padding([1, 1]), 1),
        _ => panic!("there is no work called {name} with {} arguments", arguments.len()),
    }
}

/// One step of SGD, always from the same weights.
fn mlp(arguments: &[Tensor]) -> Vec<Tensor> {
    let (model, [x, classes]) = arguments.split_last_chunk().unwrap();
    let loss = |p: &Vec<Tensor>| {
        x.linear(&p[0], Some(&p[1])).relu().linear(&p[2], Some(&p[3])).cross_entropy(classes)
    };
    model
        .iter()
        .zip(grad(loss, &model.to_vec()))
        .map(|(parameter, gradient)| parameter - gradient * 0.1)
        .collect()
}

/// An embedding and an LSTM cell, looped over the first axis of `tokens`. The weights are scaled down, so
/// that the gradients do not explode.
fn lstm(p: &[Tensor], tokens: &Tensor) -> Tensor {
    let (shape, hidden) = (tokens.shape().unwrap(), p[2].shape().unwrap()[1]);
    let (steps, batch) = (shape[0], shape[1]);
    let mut cell = LstmCell::new(0, 0, &mut Init::blank(Default::default()));
    (cell.weight_ih, cell.weight_hh) = (&p[1] * 0.1, &p[2] * 0.1);
    (cell.bias_ih, cell.bias_hh) = (Some(p[3].clone()), Some(p[4].clone()));
    let (inputs, zeros) = (p[0].take(tokens, 0), Tensor::zeros([batch, hidden], F32));
    let mut state = (zeros.clone(), zeros);
    let step = |t| {
        state = cell.forward(&inputs.index(t), &state);
        state.0.clone()
    };
    Tensor::stack(&Vec::from_iter((0..steps).map(step)), 0).square().mean(..) * 1000
}

/// It has so many `sentences`, and runs on `device`.
fn minilm(sentences: usize, device: &Device<Dyn>) -> Work {
    let mut numbers = Numbers::default();
    let mut model = MiniLm::new(&mut Init::blank(Default::default()));
    model.visit_mut(|_, weight| {
        let shape = weight.shape().unwrap();
        *weight = (Tensor::from_vec(numbers.draw(&shape), shape).unwrap() * minilm_scale(&shape))
            .into_device(device);
    });
    let (tokens, mask) = (
        device
            .from_slice(
                &minilm_tokens().repeat(sentences.div_ceil(8))[..sentences * 128],
                [sentences, 128],
            )
            .unwrap(),
        device.from_fn([sentences, 128], |_| true),
    );
    Box::new(move || vec![model.embed(&tokens, &mask).unwrap()])
}

/// A whole ONNX model under `jit`, whose weights are constants of the plan.
fn model(workload: &Workload) -> Work {
    let model = keepdim::onnx::Model::load(onnx::path(workload)).unwrap();
    let inputs = Vec::from_iter(onnx::inputs(workload).map(|(shape, input)| match input {
        Input::Floats(floats) => Tensor::from_vec(floats, shape).unwrap(),
        Input::Integers(integers) => Tensor::from_vec(integers, shape).unwrap(),
    }));
    let compiled = jit(move |inputs: &Vec<Tensor>| model.forward_all(inputs));
    Box::new(move || compiled.call(&inputs))
}

/// The example's model on drawn weights, which needs no download.
#[test]
fn minilm_gives_pytorchs_embeddings() {
    /// The samples that `echo | python -m bench torch minilm` prints in `xtask/python`, with PyTorch 2.16.
    const PYTORCH: [f32; 64] = [
        0.030979, -0.013301, -0.069090, -0.007238, 0.043826, -0.047493, 0.003882, -0.007683,
        -0.003754, 0.023294, -0.057775, -0.001477, -0.026902, -0.021232, 0.077981, -0.010950,
        0.049981, -0.013229, 0.043021, -0.006645, 0.078031, 0.020929, 0.021916, 0.054993,
        -0.043912, 0.011533, 0.036412, 0.078247, -0.046294, -0.112088, 0.034135, 0.075469,
        -0.024679, 0.106691, -0.055964, -0.034648, -0.034868, -0.067887, -0.049751, -0.097242,
        -0.027729, -0.013255, -0.048025, -0.024515, -0.008389, 0.032065, 0.051641, -0.016249,
        0.015590, -0.018278, -0.029114, -0.022422, 0.060119, 0.012293, 0.088189, -0.046946,
        0.020226, 0.033294, -0.047884, 0.005651, -0.047776, 0.005387, -0.004200, -0.018830,
    ];
    let check = |sentences: usize, device: &Device<Dyn>| {
        let found = minilm(sentences, device)()[0].to_vec::<f32>().unwrap();
        for (found, expected) in
            crate::protocol::spread(8 * 384).map_while(|at| found.get(at)).zip(PYTORCH)
        {
            assert!((found - expected).abs() < 1e-5, "{found} != {expected}");
        }
    };
    check(8, &Device::default());
    // A software driver takes seconds for each sentence.
    #[cfg(feature = "gpu")]
    check(1, &keepdim::Gpu::open().unwrap());
}
