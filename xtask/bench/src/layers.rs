//! The rows of `workloads.txt` that are layers of real models, run eagerly.

use crate::table::{Workload, positions};
use crate::workloads::Work;
use keepdim::{Attention, prelude::*};
use std::cell::RefCell;

pub fn prepare(workload: &Workload, mut arguments: Vec<Tensor>) -> Work {
    let (name, numbers) = (workload.work, workload.numbers.clone());
    if name == "adam" {
        let (gradient, weights) = (arguments.remove(1), arguments.remove(0));
        let state = RefCell::new((Adam::new(&weights, 1e-6), weights));
        return Box::new(move || {
            let (adam, weights) = &mut *state.borrow_mut();
            adam.step(weights, &gradient).unwrap();
            vec![weights.clone()]
        });
    }
    if name == "matmul64" {
        arguments = arguments.iter().map(|x| x.cast(F64)).collect();
    }
    if !workload.is_backward() {
        return Box::new(move || vec![forward(name, &arguments, &numbers)]);
    }
    let w = arguments.pop().unwrap();
    Box::new(move || grad(|x| (forward(name, x, &numbers) * &w).sum(..), &arguments))
}

fn forward(name: &str, arguments: &[Tensor], numbers: &[usize]) -> Tensor {
    let square =
        |stride, padding| Window::new().with_stride([stride; 2]).with_padding([padding; 2]);
    let size = |x: &Tensor, axis: usize| x.shape().unwrap()[axis];
    let indices = |count, limit| Tensor::from_vec(positions(count, limit), [count]).unwrap();
    match (name, arguments, numbers) {
        ("conv2d", [x, w], &[stride, padding, groups]) => {
            x.conv2d(w, square(stride, padding), groups)
        }
        ("conv1d", [x, w], &[stride, padding, groups]) => {
            x.conv1d(w, Window::new().with_stride([stride]).with_padding([padding]), groups)
        }
        ("convt2d", [x, w], &[stride, padding]) => {
            x.conv_transpose2d(w, square(stride, padding), 1, [0, 0])
        }
        ("maxpool", [x], &[side, stride, padding]) => {
            x.max_pool2d([side; 2], square(stride, padding))
        }
        ("avgpool", [x], &[side, stride, padding]) => {
            x.avg_pool2d([side; 2], square(stride, padding))
        }
        ("batchnorm", [x, weight, bias], []) => {
            let mut norm = BatchNorm::new(size(x, 1), &mut Init::new(0));
            (norm.weight, norm.bias) = (weight.clone(), bias.clone());
            norm.forward_training(x)
        }
        ("linear", [x, weight, bias], []) => x.linear(weight, Some(bias)),
        ("ffn", [x, weight, bias], []) => x.linear(weight, Some(bias)).gelu(),
        ("attention", [q, k, v], []) => q.attention(k, v, None),
        ("causal", [q, k, v], []) => Attention::new().causal().apply(q, k, v),
        ("embed", [table], &[count]) => table.take(&indices(count, size(table, 0)), 0),
        ("entropy", [x], []) => x.cross_entropy(&indices(size(x, 0), size(x, 1))),
        ("rms", [x, weight], []) => x.rms_norm(weight, 1e-5),
        ("lstm", [x, input, hidden], []) => lstm(x, &(input * 0.1), &(hidden * 0.1)),
        ("gelu", [x], []) => x.gelu(),
        ("sincos", [x], []) => (x * 20.0).sin() + (x * 20.0).cos(),
        ("pow", [x], []) => x.abs().pow(1.7),
        ("sort", [x], []) => x.sort(-1, Order::Ascending),
        ("topk", [x], &[count]) => x.topk(count, -1, Order::Descending),
        ("cumsum", [x], []) => x.cumsum(-1),
        ("concat", _, &[axis]) => Tensor::concat(arguments, axis),
        ("nhwc", [x], []) => x.permute([0, 2, 3, 1]).contiguous(),
        ("cdist", [x, y], []) => x.cdist(y, 2.0),
        ("logsumexp", [x], []) => x.logsumexp(-1),
        ("matmul" | "matmul64", [a, b], []) => a.matmul(b),
        ("normal", [], &[count]) => Tensor::normal([count], F32, &mut Rng::new(1)),
        ("dropout", [x], []) => Dropout::new(0.1).forward(x, Some(&mut Rng::new(1))),
        _ => panic!("there is no layer called {name} with these arguments and numbers"),
    }
}

/// The last output of an LSTM with no biases, whose gates are written out. `x` is `[steps, batch, inputs]`.
fn lstm(x: &Tensor, input_weight: &Tensor, hidden_weight: &Tensor) -> Tensor {
    let (shape, units) = (x.shape().unwrap(), hidden_weight.shape().unwrap()[1]);
    let zeros = Tensor::zeros([shape[1], units], F32);
    let step = |(output, cell): (Tensor, Tensor), t: usize| {
        let gates = x.index(t).linear(input_weight, None) + output.linear(hidden_weight, None);
        let [i, f, g, o] = gates.chunk(4, -1).into_array();
        let cell = f.sigmoid() * cell + i.sigmoid() * g.tanh();
        (o.sigmoid() * cell.tanh(), cell)
    };
    (0..shape[0]).fold((zeros.clone(), zeros), step).0
}
