//! The shaders of matrix products and convolutions.

use super::factors::Factors;
use super::{Call, Ending};
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::geometry::MOST_TURNS;
use crate::gpu::part::{Form, Part, dense, with_stride};
use crate::gpu::reducer::Reducer;
use crate::gpu::shader::{Launch, THREADS};
use crate::loops::Affine;
use keepdim_autodiff::backend::Op;
use keepdim_shape::Shape;

/// The most terms that one thread adds, which bounds both its error and its time. It is the second if the partial results would
/// otherwise have more than `MOST_PARTIAL` elements.
const MOST_DEPTHS: [usize; 2] = [4096, MOST_TURNS];
const MOST_PARTIAL: usize = 1 << 22;
/// A product with fewer workgroups than this is also cut along its depth, into parts of at least `LEAST_DEPTH`.
const BUSY: usize = 128;
const LEAST_DEPTH: usize = 512;

/// The side of a workgroup's square of results, or `None` if the matrices are too narrow for tiles. A thread has a 16th of
/// each side.
fn tile(factors: &Factors<'_>) -> Option<usize> {
    match factors.rows.min(factors.columns) {
        ..8 => None,
        128.. if groups(factors, Some(128)) >= BUSY => Some(128),
        _ => Some(64),
    }
}

fn groups(&Factors { batch, rows, columns, .. }: &Factors<'_>, tile: Option<usize>) -> usize {
    tile.map_or((batch * rows * columns).div_ceil(THREADS), |side| {
        batch * rows.div_ceil(side) * columns.div_ceil(side)
    })
}

pub(super) fn plan(op: Op, call: &Call<'_>, planner: &mut Planner) -> Result {
    let factors = Factors::new(op, call.inputs, &call.ty);
    let wanted = (BUSY / groups(&factors, tile(&factors))).min(factors.depth / LEAST_DEPTH);
    let [fine, coarse] = MOST_DEPTHS.map(|most| factors.depth.div_ceil(most));
    let splits = wanted.max(fine).min(MOST_PARTIAL / call.ty.shape().count()).max(coarse);
    if splits == 1 {
        call.headed(op, call.result, 1, planner);
        return Ok(());
    }
    let mut sum = Part::over(Shape::new([splits, call.ty.shape().count()])?);
    let partial = planner.slots.temporary(call.ty.dtype(), sum.space.count())?;
    call.headed(op, partial, splits, planner);
    let term = sum.term(Form::Load(partial, dense(&sum.space)), call.ty.dtype(), &[]);
    planner.add(sum.output(
        Reducer::Sum(1.0),
        &[term],
        call.result,
        with_stride(Affine::default(), 1, 1),
    ))
}

pub(super) fn write(ending: &Ending<'_>) -> Launch {
    let (shader, head) = (ending.shader, ending.head);
    let factors = Factors::new(head.op, &head.inputs, &head.ty);
    let (tile, span) = (tile(&factors), factors.depth.div_ceil(head.splits));
    let (blocks, count) = (groups(&factors, tile), head.ty.shape().count());
    let [rows, columns, depth] =
        [factors.rows, factors.columns, factors.depth].map(|n| shader.number(n));
    emit!(shader, "let rows = {rows}; let columns = {columns};");
    emit!(
        shader,
        "let split = group / {0}; let block = group - split * {0};",
        shader.number(blocks)
    );
    emit!(
        shader,
        "let start = split * {0}; let end = min(start + {0}, {depth});",
        shader.number(span)
    );
    let finish = |value: &str| {
        ending
            .write(&format!("split * {} + {}", shader.number(count), factors.index(shader)), value);
    };
    let results = match tile {
        Some(side) => in_tiles(ending, &factors, side, &finish),
        None => one_by_one(ending, &factors, &finish),
    };
    Launch {
        threads: THREADS,
        groups: blocks * head.splits,
        passes: 1,
        work: span * (2 * results + 16),
    }
}

/// Each thread has one result.
fn one_by_one(ending: &Ending<'_>, factors: &Factors<'_>, finish: &dyn Fn(&str)) -> usize {
    let (shader, ty) = (ending.shader, ending.shader.ty(ending.head.ty.dtype()));
    emit!(
        shader,
        "let own = block * {THREADS}u + thread; if own >= {} {{ return; }}",
        shader.number(ending.head.ty.shape().count())
    );
    emit!(
        shader,
        "let column = own % columns; let row = own / columns % rows; let batch = own / columns / rows;"
    );
    emit!(
        shader,
        "var sum = {ty}(0);\nfor (var k = start; k < end; k++) {{ var a = {ty}(0); var b = {ty}(0);"
    );
    factors.read(shader, 0, ["row", "k"], "a");
    factors.read(shader, 1, ["column", "k"], "b");
    emit!(shader, "sum += a * b; }}");
    finish("sum");
    1
}

/// The factors go through shared memory a few terms at a time, as vectors of four rows or four columns, one from each thread.
/// Each thread keeps its results in registers. It gives their number.
fn in_tiles(
    ending: &Ending<'_>,
    factors: &Factors<'_>,
    side: usize,
    finish: &dyn Fn(&str),
) -> usize {
    let (shader, dtype) = (ending.shader, ending.head.ty.dtype());
    let (vector, quads) = (format!("vec4<{}>", shader.ty(dtype)), side / 4);
    // The extra vector spreads a column over the banks of shared memory. Wide elements have no room for it.
    let (terms, own, pitch) =
        (THREADS / quads, quads / 16, quads + usize::from(dtype.bytes() <= 4));
    let tiles = [0, 1].map(|_| shader.shared(&vector, terms * pitch));
    let at = shader.coordinates(
        "block",
        &[factors.batch, factors.rows.div_ceil(side), factors.columns.div_ceil(side)],
    );
    emit!(shader, "let batch = {}; let corner = vec2({}, {}) * {side}u;", at[0], at[1], at[2]);
    emit!(shader, "let cell = vec2(thread / 16u, thread % 16u);");
    let sums = Vec::from_iter((0..4 * own * own).map(|_| shader.variable(format!("{vector}()"))));

    emit!(shader, "for (var first = start; first < end; first += {terms}u) {{");
    let loaded =
        [("rows", 'x'), ("columns", 'y')].into_iter().enumerate().map(|(side, (size, axis))| {
            // Neighbouring threads read neighbouring elements.
            let (term, quad) = match factors.is_deep(side) {
                true => (format!("thread % {terms}u"), format!("thread / {terms}u")),
                false => (format!("thread / {quads}u"), format!("thread % {quads}u")),
            };
            let (k, four) =
                (shader.bind(format!("first + {term}")), shader.variable(format!("{vector}()")));
            for (step, component) in ['x', 'y', 'z', 'w'].into_iter().enumerate() {
                let line = shader.bind(format!("corner.{axis} + ({quad}) * 4u + {step}u"));
                emit!(shader, "if ({k} < end) & ({line} < {size}) {{");
                factors.read(shader, side, [&line, &k], &format!("{four}.{component}"));
                emit!(shader, "}}");
            }
            format!("{}[({term}) * {pitch}u + {quad}] = {four};", tiles[side])
        });
    let stores = Vec::from_iter(loaded).join("\n");
    emit!(shader, "workgroupBarrier();\n{stores}\nworkgroupBarrier();");
    for term in 0..terms {
        let [left, right] = [(0, 'x'), (1, 'y')].map(|(side, axis): (usize, char)| {
            let read = |k: usize| {
                shader.bind(format!("{}[{}u + cell.{axis}]", tiles[side], term * pitch + 16 * k))
            };
            Vec::from_iter((0..own).map(read))
        });
        for (number, sum) in sums.iter().enumerate() {
            let row = number / own;
            emit!(shader, "{sum} += {}[{}] * {};", left[row / 4], row % 4, right[number % own]);
        }
    }
    emit!(shader, "}}");

    emit!(
        shader,
        "var sums = array({});\nfor (var k = 0u; k < {}u; k++) {{",
        sums.join(", "),
        4 * sums.len()
    );
    emit!(
        shader,
        "let line = k / {}u; let row = corner.x + line / 4u * 64u + cell.x * 4u + line % 4u;",
        4 * own
    );
    emit!(shader, "let column = corner.y + k / 4u % {own}u * 64u + cell.y * 4u + k % 4u;");
    emit!(shader, "if (row < rows) & (column < columns) {{");
    finish("sums[k / 4u][k % 4u]");
    emit!(shader, "}} }}");
    4 * sums.len()
}
