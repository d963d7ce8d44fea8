//! A bitonic sort of keys with their positions, which break ties.
//!
//! Each line counts as the next power of 2 long. Every comparison puts the lesser first, so the elements past the end never
//! move, and need no memory. Comparisons within a block are done in shared memory, many to a dispatch.

use super::Call;
use crate::gpu::Result;
use crate::gpu::compile::Planner;
use crate::gpu::part::{Form, Part, dense};
use crate::gpu::reducer::{Reducer, precedes};
use crate::gpu::shader::{Kernel, Launch, Shader, Slots, THREADS};
use crate::loops::{Operand, Slot};
use crate::{DType, Type};
use keepdim_autodiff::backend::primitives as p;
use keepdim_shape::AxisSet;

const BLOCK: usize = 2 * THREADS;

pub(super) fn plan_top_k(call: &Call<'_>, largest: bool, planner: &mut Planner) -> Result {
    let (x, shape) = (&call.inputs[0], call.ty.shape());
    let (axis, width) = (shape.rank() - 1, shape[shape.rank() - 1]);
    // With rows enough for a thread each, a short list is cheaper to keep than the whole row is to sort.
    if width <= 32 && x.layout.shape()[axis] >= 8 * width && shape.count() / width >= THREADS {
        return call.reduce(
            Reducer::TopK { largest, width, stride: 1 },
            AxisSet::single(axis),
            planner,
        );
    }
    let (mut part, [_, order]) = (Part::over(*shape), sort(x, largest, planner)?);
    let position = part.term(Form::Load(order, dense(x.layout.shape())), DType::I32, &[]);
    let term = part.term(Form::Apply(p::Cast { from: DType::I32 }.into()), DType::I64, &[position]);
    planner.add(part.store(term, call.result))
}

/// Sorts `x` along its last axis. It gives the slots of the keys and of their `i32` positions, both in row-major order.
pub(super) fn sort(x: &Operand, largest: bool, planner: &mut Planner) -> Result<[Slot; 2]> {
    let shape = *x.layout.shape();
    let slots = [x.dtype, DType::I32].map(|dtype| planner.slots.add(Type::new(dtype, shape)));
    let mut part = Part { is_partial: true, ..Part::over(shape) };
    let terms = [part.load(x), part.coordinate(shape.rank() - 1)];
    planner.add(part.store(terms[0], slots[0]).store(terms[1], slots[1]))?;

    let len = shape[shape.rank() - 1];
    let network = Network {
        slots,
        largest,
        len,
        padded: len.next_power_of_two(),
        lines: shape.count() / len,
    };
    let mut kernels = vec![network.in_blocks([2, network.padded.min(BLOCK)], &planner.slots)?];
    for size in (BLOCK.ilog2() + 1..=network.padded.ilog2()).map(|power| 1 << power) {
        for half in (BLOCK.ilog2()..usize::ilog2(size)).rev().map(|power| 1 << power) {
            kernels.push(network.across_blocks(size, half, &planner.slots)?);
        }
        kernels.push(network.in_blocks([size; 2], &planner.slots)?);
    }
    kernels.into_iter().for_each(|kernel| planner.dispatch(kernel));
    Ok(slots)
}

struct Network {
    slots: [Slot; 2],
    largest: bool,
    len: usize,
    padded: usize,
    lines: usize,
}

impl Network {
    /// Whether the element at `index` of the padded lines exists, and where it is.
    fn find(&self, shader: &Shader<'_>, index: &str) -> [String; 2] {
        let [len, padded, lines] = [self.len, self.padded, self.lines].map(|n| shader.number(n));
        let (line, own) = (
            shader.bind(format!("({index}) / {padded}")),
            shader.bind(format!("({index}) & ({padded} - 1u)")),
        );
        [
            format!("({own} < {len}) & ({line} < {lines})"),
            shader.bind(format!("{line} * {len} + {own}")),
        ]
    }

    /// Declares `low` and `high`, the pair numbered `pair` of the step that compares halves of `half` elements, to merge
    /// runs into ones of `size`. The first such step mirrors the second half.
    fn pair(shader: &Shader<'_>, pair: &str) {
        emit!(shader, "let low = {pair} * 2u - ({pair} & (half - 1u));");
        emit!(shader, "let high = low ^ select(half, size - 1u, 2u * half == size);");
    }

    /// Swaps two elements if they are out of order. `read` and `write` take the number of a slot and a place.
    fn order(
        &self,
        shader: &Shader<'_>,
        places: [&str; 2],
        read: &dyn Fn(usize, &str) -> String,
        write: &dyn Fn(usize, &str, &str),
    ) {
        let [[a, b], [i, j]] =
            [0, 1].map(|slot| places.map(|place| shader.bind(read(slot, place))));
        let ty = shader.ty(shader.slots.dtype(self.slots[0]));
        let [is_right, is_wrong] =
            [(&a, &b), (&b, &a)].map(|(a, b)| precedes(ty, self.largest, a, b));
        emit!(shader, "if {is_wrong} | (!{is_right} & ({j} < {i})) {{");
        for (slot, values) in [[b, a], [j, i]].iter().enumerate() {
            places.iter().zip(values).for_each(|(place, value)| write(slot, place, value));
        }
        emit!(shader, "}}");
    }

    fn across_blocks(&self, size: usize, half: usize, slots: &Slots) -> Result<Kernel> {
        let (shader, pairs) = (Shader::new(slots), self.lines * self.padded / 2);
        emit!(shader, "let size = {}; let half = {};", shader.number(size), shader.number(half));
        Self::pair(&shader, &shader.each_element(&[pairs]).0);
        let ([_, low], [exists, high]) = (self.find(&shader, "low"), self.find(&shader, "high"));
        emit!(shader, "if {exists} {{");
        let write =
            |slot: usize, place: &str, value: &str| shader.store(self.slots[slot], place, value);
        self.order(
            &shader,
            [&low, &high],
            &|slot, place| shader.load(self.slots[slot], place),
            &write,
        );
        emit!(shader, "}}");
        shader.finish("Sort, across blocks".into(), Launch::each(pairs, 64))
    }

    /// The steps within blocks, for each size of run from `first` to `last`.
    fn in_blocks(&self, [first, last]: [usize; 2], slots: &Slots) -> Result<Kernel> {
        let shader = Shader::new(slots);
        let shared = self.slots.map(|slot| shader.shared(shader.ty(slots.dtype(slot)), BLOCK));
        let for_own_elements = |f: &dyn Fn(Slot, &str, &str)| {
            emit!(shader, "for (var k = thread; k < {BLOCK}u; k += {THREADS}u) {{");
            let [exists, place] = self.find(&shader, &format!("group * {BLOCK}u + k"));
            emit!(shader, "if {exists} {{");
            self.slots
                .iter()
                .zip(&shared)
                .for_each(|(&slot, shared)| f(slot, &place, &format!("{shared}[k]")));
            emit!(shader, "}} }}");
        };
        for_own_elements(&|slot, place, own| {
            emit!(shader, "{own} = {};", shader.load(slot, place))
        });
        let [first, last] = [first, last].map(|size| shader.number(size.ilog2() as usize));
        emit!(
            shader,
            "for (var power = {first}; power <= {last}; power++) {{ let size = 1u << power;"
        );
        emit!(
            shader,
            "for (var half = min(size / 2u, {THREADS}u); half > 0u; half /= 2u) {{\nworkgroupBarrier();"
        );
        Self::pair(&shader, "thread");
        emit!(shader, "if {} {{", self.find(&shader, &format!("group * {BLOCK}u + high"))[0]);
        let write = |slot: usize, place: &str, value: &str| {
            emit!(shader, "{}[{place}] = {value};", shared[slot])
        };
        self.order(
            &shader,
            ["low", "high"],
            &|slot, place| format!("{}[{place}]", shared[slot]),
            &write,
        );
        emit!(shader, "}} }} }}\nworkgroupBarrier();");
        for_own_elements(&|slot, place, own| shader.store(slot, place, own));
        shader.finish(
            "Sort, in blocks".into(),
            Launch::each((self.lines * self.padded).div_ceil(2), 2048),
        )
    }
}
