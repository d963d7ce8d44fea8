//! The rows of `workloads.txt` for linear algebra, transforms and batched derivatives.

use crate::workloads::Work;
use keepdim::prelude::*;

/// `None` if `name` is other work. Making the matrices from the drawn numbers is not timed.
pub fn prepare(name: &str, arguments: &[Tensor]) -> Option<Work> {
    let (x, rest) = (arguments.first()?.clone(), arguments[1..].to_vec());
    let size = x.shape().ok()?.size(-1).ok()?;
    let definite = || x.matmul(&x.transpose(-1, -2)) / size + Tensor::eye(size, F32);
    Some(match name {
        "cholesky" => once(definite(), Tensor::cholesky),
        "eigh" => once(definite(), |a| a.eigh().0),
        "svd" => once(x, |a| a.svd().1),
        "rfft" => once(x, Tensor::rfft),
        // The large elements are off the diagonal, so every row is swapped.
        "solve" => {
            once(x + Tensor::eye(size, F32).roll(1, 0) * (3.0 * (size as f64).sqrt()), move |a| {
                a.solve(&rest[0])
            })
        }
        "jacobian" => once(x, move |p| {
            let residuals =
                |p: &Tensor| p.index(0) * (-p.index(1) * &rest[0]).exp() + p.index(2) - &rest[1];
            jacobian(residuals, p)
        }),
        "per_sample" => {
            let samples = (x.clone(), Tensor::from_fn([x.shape().ok()?[0]], |k| k as i64 % 10));
            let loss = |p: &Vec<Tensor>, (x, class): &(Tensor, Tensor)| {
                x.linear(&p[0], Some(&p[1])).relu().linear(&p[2], Some(&p[3])).cross_entropy(class)
            };
            Box::new(move || vmap(|sample| grad(|p| loss(p, sample), &rest), &samples))
        }
        _ => return None,
    })
}

fn once(argument: Tensor, f: impl Fn(&Tensor) -> Tensor + 'static) -> Work {
    Box::new(move || vec![f(&argument)])
}
