//! Writes the shader of a group of loops.

use super::Result;
use super::geometry::{Geometry, Order, Phase, RUN};
use super::group::Group;
use super::part::{Output, Part};
use super::print::summary;
use super::reducer::{Reducer, precedes};
use super::shader::{Kernel, Shader, Slots};
use super::terms::Point;
use crate::DType;
use crate::loops::Slot;
use std::collections::HashMap;

/// `is_needed` says whether anything outside the group reads a slot.
pub(super) fn kernel(
    group: &Group,
    slots: &Slots,
    is_needed: &dyn Fn(Slot) -> bool,
) -> Result<Kernel> {
    let (shader, geometry, mut work) = (Shader::new(slots), &group.geometry, 0_usize);
    find_row(&shader, geometry);
    let mut nest =
        Nest { shader: &shader, group, is_needed, held: HashMap::new(), scratch: HashMap::new() };
    for (position, phase) in group.phases.iter().enumerate() {
        nest.phase(phase, if position == 0 { &group.states } else { &[] });
        let points = phase.sizes()[1].min(4 * geometry.span).div_ceil(geometry.lanes);
        work = work.saturating_add(points.saturating_mul(phase.part.cost()[1]));
    }
    let tiled = if matches!(geometry.order, Order::Tiled { .. }) { "tiled " } else { "" };
    let (space, parts) = (group.phases[0].part.space, group.phases.iter().map(|phase| &phase.part));
    shader.finish(format!("{tiled}loop over {space} {}", summary(parts)), geometry.launch(work))
}

/// Declares the thread's `row` and `lane`, and the `start` of its span. A thread past the last row takes that one, and is
/// not `is_row`: it writes nothing, but must still reach every barrier.
fn find_row(shader: &Shader<'_>, geometry: &Geometry) {
    let &Geometry { rows, order, threads, lanes, span, splits, .. } = geometry;
    let [rows, span, splits] = [rows, span, splits].map(|number| shader.number(number));
    emit!(shader, "let rows = {rows}; let span = {span}; let block = group / {splits};");
    emit!(
        shader,
        "let split = group - block * {splits}; let start = (turn * {splits} + split) * span;"
    );
    // There are 2^shift lanes. Where that is 1 or all threads, the compiler can simplify much.
    let shift = match lanes {
        _ if lanes == 1 || lanes == threads => format!("{}u", lanes.ilog2()),
        _ => shader.number(lanes.ilog2() as usize),
    };
    emit!(shader, "let lanes = 1u << {shift}; let teams = {threads}u >> {shift};");
    match order {
        Order::Along => emit!(
            shader,
            "let lane = thread & (lanes - 1u); let team = thread >> {shift}; let pitch = 1u;"
        ),
        _ => emit!(
            shader,
            "let lane = thread / teams; let team = thread & (teams - 1u); let pitch = teams;"
        ),
    }
    if let Order::Tiled { size, .. } = order {
        let [size, blocks] = [size, size.div_ceil(threads)].map(|number| shader.number(number));
        emit!(shader, "let own = (block % {blocks}) * teams + team; let is_row = own < {size};");
        emit!(shader, "let row = (block / {blocks}) * {size} + min(own, {size} - 1u);");
    } else {
        emit!(
            shader,
            "let own = block * teams + team; let is_row = own < rows; let row = min(own, rows - 1u);"
        );
    }
}

struct Nest<'a> {
    shader: &'a Shader<'a>,
    group: &'a Group,
    is_needed: &'a dyn Fn(Slot) -> bool,
    /// The results that have one element for each row, which later phases take from a variable.
    held: HashMap<Slot, String>,
    /// The shared arrays through which lanes merge their states, by their type and their field.
    scratch: HashMap<(&'static str, usize), String>,
}

fn dtype(part: &Part, output: &Output) -> DType {
    part.terms[output.terms[0]].dtype
}

impl<'a> Nest<'a> {
    fn phase(&mut self, phase: &'a Phase, states: &[Vec<(Slot, usize)>]) {
        let (shader, part) = (self.shader, &phase.part);
        let (mut row, movements) = (Point::new(shader, part, &self.held), part.movements());
        row.locate("row", &phase.outer);
        row.compute((0..part.terms.len()).filter(|&term| !phase.is_inner(movements[term])));
        let totals =
            Vec::from_iter(part.outputs.iter().map(|it| it.reducer.start(shader, dtype(part, it))));
        if !phase.inner.is_empty() {
            self.walk_row(phase, &row, &totals, states);
        }
        for (position, (output, mut total)) in part.outputs.iter().zip(totals).enumerate() {
            let (reducer, dtype) = (output.reducer, dtype(part, output));
            if phase.inner.is_empty() {
                // Every lane has the row's only point.
                reducer.merge(shader, dtype, &total, &row.names(&output.terms));
            } else if self.group.geometry.lanes > 1 && !total.is_empty() {
                total = self.merge_lanes(reducer, dtype, &total);
            }
            let mut results = reducer.results(shader, output.slot, &total);
            if reducer == Reducer::Store && phase.inner.is_empty() {
                results.push((0, row.names(&output.terms).remove(0)));
            }
            match states.get(position).filter(|states| !states.is_empty() && !total.is_empty()) {
                Some(states) => self.save(reducer, dtype, &total, states),
                None => self.finish(output, &mut row, &results),
            }
        }
    }

    /// Takes each of the thread's points into `totals`, a run at a time.
    fn walk_row(
        &self,
        phase: &Phase,
        row: &Point<'_>,
        totals: &[Vec<String>],
        states: &[Vec<(Slot, usize)>],
    ) {
        let (shader, part, geometry) = (self.shader, &phase.part, &self.group.geometry);
        let points = shader.number(phase.sizes()[1]);
        let end = if geometry.has_whole_rows() {
            points
        } else {
            shader.bind(format!("min(start + span, {points})"))
        };
        let run = if let Order::Tiled { tile, .. } = geometry.order { tile } else { RUN };
        emit!(shader, "for (var first = start; first < {end}; first += {run}u * lanes) {{");
        emit!(shader, "let last = min(first + {run}u * lanes, {end});");
        let tiles = if matches!(geometry.order, Order::Tiled { .. }) {
            self.fill_tiles(phase, row, run)
        } else {
            Vec::new()
        };
        let runs = Vec::from_iter(part.outputs.iter().zip(totals).map(|(output, total)| {
            if output.reducer.adds() {
                output.reducer.start(shader, dtype(part, output))
            } else {
                total.clone()
            }
        }));

        emit!(
            shader,
            "for (var at = select(last, first + lane, is_row); at < last; at += lanes) {{"
        );
        let mut point = row.clone();
        point.locate("at", &phase.inner);
        for (terms, vector) in &tiles {
            let vector = shader.bind(vector);
            terms
                .iter()
                .enumerate()
                .for_each(|(k, &term)| point.set(term, &format!("{vector}[{k}]")));
        }
        point.store(|output| output.reducer == Reducer::Store);
        for (position, (output, run)) in part.outputs.iter().zip(&runs).enumerate() {
            output.reducer.merge(shader, dtype(part, output), run, &point.names(&output.terms));
            if let Reducer::TopK { .. } = output.reducer {
                insert(shader, output, &mut point, states[position][0]);
            }
        }
        emit!(shader, "}}");
        for ((output, total), run) in
            part.outputs.iter().zip(totals).zip(&runs).filter(|((_, a), b)| a != b)
        {
            output.reducer.merge(shader, dtype(part, output), total, run);
        }
        emit!(shader, "}}");
    }

    /// Has each thread load one point of the run into shared memory. It gives those terms in fours, each with its vector for `at`.
    fn fill_tiles(&self, phase: &Phase, row: &Point<'_>, tile: usize) -> Vec<(Vec<usize>, String)> {
        let (shader, mut point, mut elements) = (self.shader, row.clone(), Vec::new());
        let mut terms = phase.shared_along(phase.outer[phase.outer.len() - 1]);
        let ty = |&term: &usize| shader.ty(phase.part.terms[term].dtype);
        terms.sort_by_key(ty);
        emit!(shader, "workgroupBarrier();\nif first + thread < last {{ let at = first + thread;");
        point.locate("at", &phase.inner);
        point.compute(terms.iter().copied());
        for terms in terms.chunk_by(|a, b| ty(a) == ty(b)) {
            // Four terms take one read.
            let (vector, len) = (format!("vec4<{}>", ty(&terms[0])), terms.len().div_ceil(4));
            let shared = shader.shared(&vector, tile * len);
            for (k, terms) in terms.chunks(4).enumerate() {
                let four =
                    Vec::from_iter(point.names(terms).into_iter().cycle().take(4)).join(", ");
                emit!(shader, "{shared}[thread * {len}u + {k}u] = {vector}({four});");
                elements.push((terms.to_vec(), format!("{shared}[(at - first) * {len}u + {k}u]")));
            }
        }
        emit!(shader, "}}\nworkgroupBarrier();");
        elements
    }

    /// Merges the states of a row's lanes in a tree, and gives them all the result.
    fn merge_lanes(&mut self, reducer: Reducer, dtype: DType, total: &[String]) -> Vec<String> {
        let (shader, threads) = (self.shader, self.group.geometry.threads);
        let arrays =
            Vec::from_iter(reducer.fields(dtype).into_iter().enumerate().map(|(k, dtype)| {
                let ty = shader.ty(dtype);
                self.scratch.entry((ty, k)).or_insert_with(|| shader.shared(ty, threads)).clone()
            }));
        let read = |at: &str| {
            Vec::from_iter(arrays.iter().map(|array| shader.bind(format!("{array}[{at}]"))))
        };
        let write = || {
            arrays
                .iter()
                .zip(total)
                .for_each(|(array, field)| emit!(shader, "{array}[thread] = {field};"))
        };
        write();
        emit!(
            shader,
            "workgroupBarrier();\nfor (var half = lanes / 2u; half > 0u; half /= 2u) {{ if lane < half {{"
        );
        reducer.merge(shader, dtype, total, &read("thread + half * pitch"));
        write();
        emit!(shader, "}} workgroupBarrier(); }}");
        let merged = read("thread - lane * pitch");
        emit!(shader, "workgroupBarrier();");
        merged
    }

    /// Merges the state of a span with that of the passes before, and stores it.
    fn save(&self, reducer: Reducer, dtype: DType, total: &[String], states: &[(Slot, usize)]) {
        let shader = self.shader;
        emit!(shader, "if is_row & (lane == 0u) {{");
        let total = Vec::from_iter(total.iter().map(|field| shader.variable(field)));
        let place = |&(slot, start): &(Slot, usize)| {
            (slot, shader.bind(format!("{} + split * rows + row", shader.number(start))))
        };
        let places = Vec::from_iter(states.iter().map(place));
        emit!(shader, "if turn > 0u {{");
        let earlier =
            Vec::from_iter(places.iter().map(|(slot, at)| shader.bind(shader.load(*slot, at))));
        reducer.merge(shader, dtype, &total, &earlier);
        emit!(shader, "}}");
        places.iter().zip(&total).for_each(|((slot, at), field)| shader.store(*slot, at, field));
        emit!(shader, "}}");
    }

    /// Stores the results of a row, if anything else needs them.
    fn finish(&mut self, output: &Output, row: &mut Point<'_>, results: &[(isize, String)]) {
        let shader = self.shader;
        for (distance, value) in results {
            let value = shader.bind(value);
            if (self.is_needed)(output.slot) {
                let mut place = row.place(output);
                if *distance != 0 {
                    place = format!("{place} + {}", shader.number(*distance as usize));
                }
                emit!(shader, "if is_row & (lane == 0u) {{");
                shader.store(output.slot, &place, &value);
                emit!(shader, "}}");
            }
            self.held.insert(output.slot, value);
        }
    }
}

/// Inserts the point into its row's sorted list, if it is among the best so far. Few are, after the first few.
fn insert(
    shader: &Shader<'_>,
    output: &Output,
    point: &mut Point<'_>,
    (values, start): (Slot, usize),
) {
    let Reducer::TopK { largest, width, stride } = output.reducer else { return };
    let [start, width, stride] =
        [start, width, stride as usize].map(|number| shader.number(number));
    let (place, names, ty) =
        (point.place(output), point.names(&output.terms), shader.ty(shader.slots.dtype(values)));
    let (value, position) = (
        |k: &str| format!("{start} + ({k}) * rows + row"),
        |k: &str| format!("{place} + ({k}) * {stride}"),
    );
    let put = |x: &str, at: &str| {
        emit!(shader, "if k < {width} {{");
        shader.store(values, &value("k"), x);
        shader.store(output.slot, &position("k"), at);
        emit!(shader, "}}");
    };
    emit!(shader, "{{ var k = min(at, {width}); for (; k > 0u; k--) {{");
    let other = shader.bind(shader.load(values, &value("k - 1u")));
    emit!(shader, "if !{} {{ break; }}", precedes(ty, largest, &names[0], &other));
    put(&other, &shader.load(output.slot, &position("k - 1u")));
    emit!(shader, "}}");
    put(&names[0], &format!("{}({})", shader.ty(DType::I64), names[1]));
    emit!(shader, "}}");
}
