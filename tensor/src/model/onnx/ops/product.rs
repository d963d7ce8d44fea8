//! Products of matrices.

use super::prelude::*;

pub(super) const ENTRIES: &[Entry] = &[
    entry("MatMul", 1, 2..=2, |_| one(|x| matmul(x, &x[0], &x[1]))),
    entry("Gemm", 7, 2..=3, gemm),
    entry("GroupedMatMul", 29, 3..=4, grouped),
    entry("Einsum", 12, 1..=ANY, einsum),
    entry("Det", 11, 1..=1, |_| map(Tensor::det)),
];

/// It counts its work first, since that grows faster than its result does.
pub(super) fn matmul(x: &Inputs<'_>, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let [left, right] = [a.shape()?, b.shape()?];
    let columns = if right.rank() > 1 { right.size(-1)? } else { 1 };
    x.run.spend_on_product(left.count(), columns)?;
    Ok(a.matmul(b))
}

fn gemm(site: &mut Site<'_>) -> Lowered {
    let [alpha, beta] = ["alpha", "beta"].map(|name| site.float(name).unwrap_or(1.0));
    let transposes = ["transA", "transB"].map(|name| site.flag(name, false));
    one(move |x| {
        sizes_of::<2>(&x[1])?;
        let operand = |k: usize| -> Result<_> {
            Ok(if transposes[k] && rank(&x[k])? > 1 {
                x[k].transpose(-1, -2)
            } else {
                x[k].clone()
            })
        };
        let scaled = |y: Tensor, factor: f64| if factor == 1.0 { y } else { y * factor };
        let product = scaled(matmul(x, &operand(0)?, &operand(1)?)?, alpha);
        let Some(bias) = x.get(2).filter(|_| beta != 0.0) else { return Ok(product) };
        let shape = product.shape()?;
        Ok(product + scaled(bias.clone(), beta).broadcast_to(shape))
    })
}

/// It multiplies by every group and then picks, so that it traces, and no weight is copied for each row.
fn grouped(site: &mut Site<'_>) -> Lowered {
    let is_transposed = site.flag("transB", false);
    one(move |x| {
        sizes_of::<2>(&x[0]).and(sizes_of::<3>(&x[1])).and(sizes_of::<2>(&x[2]))?;
        let weights = if is_transposed { x[1].transpose(1, 2) } else { x[1].clone() };
        let picked = matmul(x, &x[0], &weights)?.transpose(0, 1).gather(&x[2].unsqueeze(2), 1);
        Ok(x.get(3).into_iter().fold(picked, |y, bias| y + bias.take(&x[2], 0)))
    })
}

fn einsum(site: &mut Site<'_>) -> Lowered {
    let equation = site.required("equation", Site::text).unwrap_or_default().replace(' ', "");
    one(move |x| Ok(Tensor::einsum(&equation, &Vec::from_iter(x.all()))))
}
