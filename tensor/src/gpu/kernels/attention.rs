//! Attention in one pass, with an online softmax, as FlashAttention has it. Each thread keeps one query and its result in
//! registers, and the keys and values go through shared memory.

use super::{Ending, element};
use crate::DType;
use crate::gpu::shader::Launch;
use keepdim_autodiff::backend::Op;
use keepdim_shape::Shape;

/// The queries of a workgroup, and the keys in a tile.
const QUERIES: usize = 64;
const KEYS: usize = 16;

/// Whether this shader suits queries and values of these shapes. Wider ones would not fit its registers, fewer queries
/// would leave it idle, and more keys would take one thread too long.
pub(crate) fn fits_attention(dtype: DType, [query, value]: [&Shape; 2]) -> bool {
    let (&[.., queries, depth], &[.., keys, width]) = (query.sizes(), value.sizes()) else {
        return false;
    };
    dtype == DType::F32 && depth.max(width) <= 128 && queries >= 16 && keys <= 8192
}

pub(super) fn write(ending: &Ending<'_>) -> Launch {
    let (shader, head) = (ending.shader, ending.head);
    let (&Op::Attend { scale, fill, reach, .. }, [query, key, value, masks @ ..]) =
        (&head.op, &head.inputs[..])
    else {
        unreachable!("attention has three operands")
    };
    let ([batch @ .., queries, depth], &[.., keys, width]) =
        (query.layout.shape().sizes(), value.layout.shape().sizes())
    else {
        unreachable!("they are matrices")
    };
    let (blocks, columns) = (queries.div_ceil(QUERIES), head.ty.shape()[batch.len() + 1]);
    emit!(
        shader,
        "let head = group / {0}; let corner = (group - head * {0}) * {QUERIES}u;",
        shader.number(blocks)
    );
    emit!(
        shader,
        "let queries = {}; let row = min(corner + thread, queries - 1u);",
        shader.number(*queries)
    );
    emit!(
        shader,
        "let keys = {}; let reach = {};",
        shader.number(keys),
        shader.number(reach.map_or(keys, |it| it.min(keys)))
    );
    emit!(shader, "let end = min(keys, corner + {QUERIES}u + reach);");
    let heads = shader.coordinates("head", batch);
    let read = |operand, row: &str, column: &str| {
        element(
            shader,
            operand,
            &Vec::from_iter(heads.iter().map(String::as_str).chain([row, column])),
        )
    };
    // Four neighbours in a row of `len`, from the one numbered 4 times `quad`, with zeros past the end.
    let four = |operand, row: &str, quad: &str, len: usize| {
        let four = shader.variable("vec4<f32>()");
        emit!(shader, "for (var k = 0u; k < 4u; k++) {{ let column = {quad} * 4u + k;");
        emit!(shader, "if column < {len}u {{ {four}[k] = {}; }} }}", read(operand, row, "column"));
        four
    };
    let scale = shader.float(scale);
    emit!(
        shader,
        "var query: array<vec4<f32>, {0}>;\nfor (var quad = 0u; quad < {0}u; quad++) {{",
        depth.div_ceil(4)
    );
    emit!(shader, "query[quad] = {} * {scale}; }}", four(query, "row", "quad", *depth));
    let own = Vec::from_iter((0..depth.div_ceil(4)).map(|k| shader.bind(format!("query[{k}]"))));
    let sums = Vec::from_iter((0..width.div_ceil(4)).map(|_| shader.variable("vec4<f32>()")));
    emit!(shader, "var greatest = -greatest_finite_f32(); var total = 0f;");

    emit!(shader, "for (var first = 0u; first < end; first += {KEYS}u) {{\nworkgroupBarrier();");
    let [key_tile, value_tile] = [(key, *depth), (value, width)].map(|(operand, len)| {
        let quads = len.div_ceil(4);
        let tile = shader.shared("vec4<f32>", KEYS * quads);
        emit!(shader, "for (var at = thread; at < {}u; at += {QUERIES}u) {{", KEYS * quads);
        emit!(shader, "let key = min(first + at / {quads}u, keys - 1u); let quad = at % {quads}u;");
        emit!(shader, "{tile}[at] = {}; }}", four(operand, "key", "quad", len));
        move |quad: usize| format!("{tile}[(key - first) * {quads}u + {quad}u]")
    });
    emit!(
        shader,
        "workgroupBarrier();\nlet last = min(min(first + {KEYS}u, keys), row + 1u + reach);"
    );
    emit!(shader, "for (var key = first; key < last; key++) {{ var products = vec4<f32>();");
    own.iter()
        .enumerate()
        .for_each(|(k, query)| emit!(shader, "products += {query} * {};", key_tile(k)));
    emit!(shader, "var score = (products.x + products.y) + (products.z + products.w);");
    for mask in masks {
        match (mask.dtype, read(mask, "row", "key")) {
            (DType::Bool, is_allowed) => {
                emit!(shader, "score = select({}, score, {is_allowed} != 0);", shader.float(fill))
            }
            (_, bias) => emit!(shader, "score += {bias};"),
        }
    }
    emit!(
        shader,
        "if score > greatest {{ let factor = exp_f32(greatest - score); greatest = score; total *= factor;"
    );
    sums.iter().for_each(|sum| emit!(shader, "{sum} *= factor;"));
    emit!(shader, "}}\nlet power = exp_f32(score - greatest); total += power;");
    sums.iter()
        .enumerate()
        .for_each(|(k, sum)| emit!(shader, "{sum} += power * {};", value_tile(k)));
    emit!(shader, "}} }}");

    // With a mask, a query that sees nothing gives zeros. Two more columns take the statistics for a backward pass.
    emit!(shader, "let is_blind = {} & is_equal_f32(total, 0f);", !masks.is_empty());
    emit!(shader, "let statistics = select(vec2(greatest, 1 / total), vec2<f32>(), is_blind);");
    emit!(shader, "var sums = array({});", sums.join(", "));
    emit!(shader, "for (var k = 0u; (k < {columns}u) & (corner + thread < queries); k++) {{");
    emit!(shader, "var y = select(statistics.y, statistics.x, k == {width}u);");
    emit!(shader, "if k < {width}u {{ y *= sums[k / 4u][k % 4u]; }}");
    ending.write(&format!("(head * queries + row) * {columns}u + k"), "y");
    emit!(shader, "}}");
    let groups = batch.iter().product::<usize>() * blocks;
    Launch { threads: QUERIES, groups, passes: 1, work: keys * (3 * (depth + width) + 32) }
}
