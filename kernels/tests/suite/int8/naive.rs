//! Seeded random layers against naive loops. The boards' firmware includes this file, so it has no
//! `std`. Each function checks `cases` of them.

use keepdim_kernels::int8::{
    self, Add, Filters, FrameFilters, Geometry, Mean, Mul, Multiplier, Output, Scratch,
};
use keepdim_kernels::quantized::{self, Bounds};
use keepdim_kernels::{Error, Result, View};

/// The most elements in an input, an output, or a layer's weights.
const ROOM: usize = 4000;
const MOST_FILTERS: usize = 150;
const MOST_SCRATCH: usize = 9000;

pub struct Random(pub u32);

impl Random {
    pub fn next(&mut self) -> u32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 17;
        self.0 ^= self.0 << 5;
        self.0
    }

    /// A number from `least` to `most`.
    pub fn within(&mut self, least: usize, most: usize) -> usize {
        least + (self.next() >> 8) as usize % (most + 1 - least)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(0, choices.len() - 1)]
    }

    /// Any value, and often an extreme one.
    pub fn byte(&mut self) -> i8 {
        match self.next() >> 12 {
            bits if bits & 0xf00 == 0 => i8::MIN,
            bits if bits & 0xf00 == 0x100 => i8::MAX,
            bits => bits as i8,
        }
    }

    /// `len` values of `buffer`, at any alignment, and `bits` short of the full range. Sometimes most
    /// are the least, whose products are the first to overflow a narrow sum.
    fn bytes<'a>(&mut self, buffer: &'a mut [i8], len: usize, bits: usize) -> &'a mut [i8] {
        let values = &mut buffer[self.within(0, 3)..][..len];
        let is_low = self.within(0, 4) == 0;
        values.fill_with(
            || if is_low && self.next() >> 30 > 0 { i8::MIN } else { self.byte() } >> bits,
        );
        values
    }

    /// A multiplier of about `2^shift`. A mantissa with few bits makes many ties.
    pub fn multiplier(&mut self, shift: i32) -> Multiplier {
        let mantissa = (self.next() >> 2 | 1 << 30) as i32;
        match self.within(0, 39) {
            0 => Multiplier::new(0, 0),
            1 => Multiplier::new(mantissa, -31),
            2..20 => Multiplier::new(mantissa & 7 << 28, shift),
            _ => Multiplier::new(mantissa, shift),
        }
    }

    fn output(&mut self) -> Output {
        let (zero, low, high) = (self.byte() / 2, self.byte(), self.byte());
        self.pick(&[
            Output::new(-128, -128, 127),
            Output::new(zero, -128, 127),
            Output::new(zero, -128, 127),
            Output::new(zero, zero, high.max(64)),
            Output::new(zero, low.min(high), low.max(high)),
        ])
    }

    /// Windows that may reach past either edge, or lie wholly outside.
    pub fn geometry(&mut self, channels: usize) -> Geometry {
        let is_pointwise = self.within(0, 5) == 0;
        let [down, across] = [6, 18].map(|longest| {
            let size = self.within(1, longest);
            if is_pointwise {
                return [size, 1, size, 1, 1, 0];
            }
            let (taps, stride) = (self.pick(&[1, 1, 2, 3, 3, 4, 5]), self.pick(&[1, 1, 1, 2, 3]));
            let dilation = self.pick(&[1, 1, 1, 2, 3]);
            let reach = (taps - 1) * dilation;
            let [before, after] = [0; 2].map(|_| self.pick(&[0, reach / 2, reach / 2, reach + 1]));
            let outputs = (before + size + after).saturating_sub(reach + 1) / stride + 1;
            [size, taps, outputs, stride, dilation, before]
        });
        let both = |field: usize| [down[field], across[field]];
        Geometry::new([self.pick(&[1, 1, 2]), down[0], across[0], channels], both(1), both(2))
            .with_stride(both(3))
            .with_dilation(both(4))
            .with_before(both(5))
    }

    /// Runs `kernel` on an output full of junk, and checks it and the bytes around it.
    #[track_caller]
    fn assert_writes(
        &mut self,
        len: usize,
        expected: impl Fn(usize) -> i8,
        kernel: impl FnOnce(&mut [i8]) -> Result,
        case: &dyn core::fmt::Debug,
    ) {
        let (mut buffer, start, junk) = ([0; ROOM + 16], self.within(4, 7), self.byte());
        buffer[..len + 16].fill(junk);
        kernel(&mut buffer[start..][..len]).unwrap();
        for (k, &found) in buffer[..len + 16].iter().enumerate() {
            let index = k.wrapping_sub(start);
            let expected = if index < len { expected(index) } else { junk };
            assert!(found == expected, "[{index}]: {found} != {expected} in {case:?}");
        }
    }
}

/// The rule as gemmlowp states it, with divisions.
fn scale(x: i32, by: Multiplier) -> i64 {
    let product = i64::from(x << by.shift().max(0)) * i64::from(by.mantissa());
    let high = (product + if product >= 0 { 1 << 30 } else { 1 - (1 << 30) }) / (1 << 31);
    let divisor = 1 << (-by.shift()).max(0);
    (high + high.signum() * (divisor / 2)) / divisor
}

pub fn finish(x: i32, by: Multiplier, output: Output) -> i8 {
    let q = scale(x, by) + i64::from(output.zero_point());
    q.clamp(output.min().into(), output.max().into()) as i8
}

pub fn window_count(geometry: &Geometry) -> usize {
    geometry.input()[0] * geometry.outputs()[0] * geometry.outputs()[1]
}

/// For each tap of a window, where its pixel starts in the input, unless it is padding.
pub fn taps(geometry: &Geometry, window: usize) -> impl Iterator<Item = Option<usize>> {
    let ([_, height, width, channels], [rows, columns]) = (geometry.input(), geometry.outputs());
    let (image, place) = (window / (rows * columns), [window / columns % rows, window % columns]);
    let cells = move |axis: usize, size: usize| {
        (0..geometry.taps()[axis]).map(move |tap| {
            let cell = place[axis] * geometry.stride()[axis] + tap * geometry.dilation()[axis];
            cell.checked_sub(geometry.before()[axis]).filter(|&cell| cell < size)
        })
    };
    cells(0, height).flat_map(move |y| {
        cells(1, width).map(move |x| Some(((image * height + y?) * width + x?) * channels))
    })
}

pub fn multipliers(cases: usize) {
    let random = &mut Random(1);
    for _ in 0..20 * cases {
        let (mantissa, x) = (random.next() as i32, random.next() as i32 >> random.within(0, 31));
        let mantissa = random.pick(&[mantissa, mantissa & 7 << 28, i32::MAX, i32::MIN]);
        let by = Multiplier::new(mantissa, random.within(0, 61) as i32 - 31);
        let x = random.pick(&[x, x, x, i32::MIN, i32::MAX]);
        assert_eq!(i64::from(by.apply(x)), scale(x, by), "{x} by {by:?}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Convolution,
    Depthwise,
    Dense,
    /// The same sums as `Dense`, by `quantized::dense`.
    Sums,
    Frames,
}

pub fn convolutions(cases: usize) {
    layers(cases, Kind::Convolution, |random| {
        let (groups, channels) =
            (random.pick(&[1, 1, 1, 2, 3]), random.pick(&[1, 2, 3, 4, 4, 5, 8, 12, 16, 17]));
        (random.geometry(groups * channels), groups, groups * random.pick(&[1, 2, 3, 4, 5, 8, 9]))
    });
}

pub fn depthwise(cases: usize) {
    layers(cases, Kind::Depthwise, |random| {
        let channels = random.pick(&[1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 19, 67, 133]);
        (random.geometry(channels), channels, channels * random.pick(&[1, 1, 2, 3]))
    });
}

pub fn dense(cases: usize) {
    layers(cases, Kind::Dense, draw_dense);
    layers(cases / 4, Kind::Sums, draw_dense);
}

fn draw_dense(random: &mut Random) -> (Geometry, usize, usize) {
    let longest = random.pick(&[9, 80, 80, 1300]);
    let input = [random.pick(&[1, 1, 1, 2, 4, 5, 9, 13]), 1, 1, random.within(1, longest)];
    (Geometry::new(input, [1, 1], [1, 1]), 1, random.pick(&[1, 2, 3, 4, 5, 11, 32, 33, 70]))
}

pub fn frames(cases: usize) {
    layers(cases / 4, Kind::Frames, |random| {
        // The frames are every row of the image, or every other.
        let (frames, step, channels) =
            (random.within(1, 9), random.within(1, 2), 4 * random.within(1, 20));
        let geometry = Geometry::new([1, frames * step, 1, channels], [frames, 1], [1, 1]);
        (geometry.with_dilation([step, 1]), channels, channels)
    });
}

/// `draw` gives a geometry, and the numbers of groups and of filters.
fn layers(mut cases: usize, kind: Kind, draw: fn(&mut Random) -> (Geometry, usize, usize)) {
    let random = &mut Random(2 + kind as u32);
    while cases > 0 {
        let (geometry, groups, count) = draw(random);
        let depth = geometry.taps()[0] * geometry.taps()[1] * geometry.input()[3] / groups;
        let lens =
            [geometry.input().iter().product(), count * depth, count * window_count(&geometry)];
        if count <= MOST_FILTERS && lens.iter().all(|&len| len <= ROOM) {
            layer(random, kind, &geometry, [groups, count, depth]);
            cases -= 1;
        }
    }
}

fn layer(random: &mut Random, kind: Kind, geometry: &Geometry, [groups, count, depth]: [usize; 3]) {
    // Small values go with large multipliers, so that few results saturate.
    let (bits, zero) = (random.pick(&[0, 0, 3, 6]), random.byte());
    let shift = 2 * bits as i32 - 7 - depth.ilog2() as i32 / 2;
    let (zero, buffers) = (zero >> bits, &mut [[random.byte(); ROOM + 3]; 2]);
    let [input, weights] = buffers;
    let input = random.bytes(input, geometry.input().iter().product(), bits);
    let weights = random.bytes(weights, count * depth, bits);
    let bias = [0; MOST_FILTERS].map(|_| random.next() as i32 >> random.pick(&[0, 20, 26, 30, 30]));
    let multipliers = &mut [0; MOST_FILTERS].map(|_| random.multiplier(shift));
    let multipliers = &mut multipliers[..random.pick(&[1, count, count])];
    // One unusual multiplier changes how a whole layer is requantised.
    let odd = &mut multipliers[random.within(0, multipliers.len() - 1)];
    match random.within(0, 15) {
        0 => *odd = Multiplier::new(-odd.mantissa(), odd.shift()),
        shift @ 1..4 => *odd = Multiplier::new(odd.mantissa(), shift as i32 - 2),
        _ => {}
    }
    let multipliers = &*multipliers;

    let packed =
        &mut [0x5a5a_5a5a; ROOM / 4 + 2 * MOST_FILTERS][..Filters::packed_len(count, depth)];
    let pack = match kind {
        Kind::Depthwise => Filters::pack_depthwise,
        Kind::Frames => FrameFilters::pack,
        _ => Filters::pack,
    };
    pack(weights, &bias[..count], zero, packed).unwrap();
    let output = random.output();
    let filters = Filters::new(packed, depth, multipliers, zero, output);

    let channels = geometry.input()[3] / groups;
    let expected = |index: usize| {
        let (filter, mut sum) = (index % count, bias[index % count]);
        let first = filter / (count / groups) * channels;
        for (tap, pixel) in taps(geometry, index / count).enumerate() {
            for (channel, &x) in
                pixel.map_or(&[][..], |at| &input[at + first..][..channels]).iter().enumerate()
            {
                let k = tap * channels + channel;
                let is_depthwise = matches!(kind, Kind::Depthwise | Kind::Frames);
                let weight =
                    weights[if is_depthwise { k * count + filter } else { filter * depth + k }];
                sum = sum.wrapping_add((i32::from(x) - i32::from(zero)) * i32::from(weight));
            }
        }
        finish(sum, multipliers[filter % multipliers.len()], output)
    };
    let run = |out: &mut [i8], scratch: &mut [i8]| match kind {
        Kind::Convolution => int8::convolve(geometry, &filters, input, out, scratch),
        Kind::Depthwise => int8::convolve_depthwise(geometry, &filters, input, out, scratch),
        Kind::Dense => int8::dense(&filters, input, out, scratch),
        Kind::Sums => {
            let [zero, min, max] = [output.zero_point(), output.min(), output.max()].map(i32::from);
            quantized::dense(&filters, &Bounds::new(zero, min, max), input, out)
        }
        Kind::Frames => {
            let step = geometry.dilation()[0] * count;
            FrameFilters::new(packed, depth, multipliers, output).run(input, step, out)
        }
    };
    let needs = match kind {
        Kind::Convolution => Scratch::convolve(geometry, &filters),
        Kind::Depthwise => Scratch::convolve_depthwise(geometry, &filters),
        Kind::Dense => Scratch::dense(&filters, geometry.input()[0]),
        Kind::Sums | Kind::Frames => {
            let len = count * window_count(geometry);
            return random.assert_writes(
                len,
                expected,
                |out| run(out, &mut []),
                &(geometry, count),
            );
        }
    };
    let (least, fastest) =
        needs.map(|needs| (needs.least(), needs.fastest().min(MOST_SCRATCH))).unwrap();
    let between = random.within(least, fastest);
    let len = random.pick(&[least, between, fastest, fastest]);
    let buffer = &mut [0; MOST_SCRATCH + 16];
    let scratch = random.bytes(buffer, len + 8, 0);
    let kernel = |out: &mut [i8]| {
        let short = run(out, &mut scratch[..least - 1]);
        assert_eq!(short, Err(Error::Scratch { needed: least, found: least - 1 }));
        let around = |all: &[i8]| (all.first_chunk::<4>().copied(), all.last_chunk::<4>().copied());
        let before = around(scratch);
        run(out, &mut scratch[4..][..len]).map(|()| assert_eq!(around(scratch), before))
    };
    random.assert_writes(count * window_count(geometry), expected, kernel, &(geometry, count, len));
}

pub fn pools(mut cases: usize) {
    let (random, buffer) = (&mut Random(5), &mut [0; ROOM + 3]);
    while cases > 0 {
        let channels = random.pick(&[1, 2, 3, 4, 5, 8, 11, 16, 17, 33, 38]);
        let (geometry, output) = (&random.geometry(channels), random.output());
        let (input_len, len) =
            (geometry.input().iter().product(), channels * window_count(geometry));
        if input_len > ROOM || len > ROOM {
            continue;
        }
        let input = &*random.bytes(buffer, input_len, 0);
        let cells = |k: usize| {
            taps(geometry, k / channels).flatten().map(move |at| input[at + k % channels])
        };
        let (fill, clamp) = (random.next() as i8, |x: i8| x.clamp(output.min(), output.max()));
        let rounded = |sum: i32, count: usize| {
            clamp(((2 * sum + sum.signum() * count as i32) / (2 * count as i32)) as i8)
        };
        let filled = |k: usize| {
            taps(geometry, k / channels)
                .map(move |at| at.map_or(fill, |at| input[at + k % channels]))
        };
        let max = |out: &mut [i8]| int8::max_pool_filled(geometry, output, fill, input, out);
        random.assert_writes(len, |k| clamp(filled(k).max().unwrap()), max, geometry);
        let average =
            |out: &mut [i8]| int8::average_pool_filled(geometry, output, fill, input, out);
        random.assert_writes(
            len,
            |k| rounded(filled(k).map(i32::from).sum(), filled(k).count()),
            average,
            geometry,
        );

        let max = |out: &mut [i8]| int8::max_pool(geometry, output, input, out);
        let average = |out: &mut [i8]| int8::average_pool(geometry, output, input, out);
        if (0..len).step_by(channels).any(|k| cells(k).next().is_none()) {
            assert!(max(&mut [0; ROOM][..len]).is_err() && average(&mut [0; ROOM][..len]).is_err());
            continue;
        }
        random.assert_writes(len, |k| clamp(cells(k).max().unwrap()), max, geometry);
        let mean = |k| rounded(cells(k).map(i32::from).sum(), cells(k).count());
        random.assert_writes(len, mean, average, geometry);
        cases -= 1;
    }
}

pub fn arithmetic(cases: usize) {
    let (random, [a, b]) = (&mut Random(6), &mut [[0; ROOM]; 2]);
    for _ in 0..cases {
        let (rows, columns) = (random.within(1, 9), random.pick(&[1, 1, 3, 16, 31, 32, 70]));
        let mut shapes = [[rows, columns], [random.pick(&[1, rows]), columns]];
        shapes.rotate_left(random.within(0, 1));
        let a = &*random.bytes(a, shapes[0][0] * columns, 0);
        let b = &*random.bytes(b, shapes[1][0] * columns, 0);
        let views = [View::new(a, shapes[0]).unwrap(), View::new(b, shapes[1]).unwrap()];
        let (zeros, output, len) =
            ([random.byte(), random.byte()], random.output(), rows * columns);
        let centred = |side: usize, k: usize| {
            i32::from([a, b][side][k % [a, b][side].len()]) - i32::from(zeros[side])
        };

        // Preparation makes one of them a half.
        let scales = [0, -1, -4, 1].map(|shift| random.multiplier(shift));
        let (half, other) = (Multiplier::new(1 << 30, 0), random.pick(&scales));
        let scales = random.pick(&[[half, other], [other, half], [half, half], [scales[1], other]]);
        let (by, sign) = (random.multiplier(-19), random.pick(&[1, -1]));
        let add = Add::new(zeros, scales, by, output);
        let add = if sign < 0 { add.difference() } else { add };
        let term = |side: usize, k| scale(centred(side, k) << 20, scales[side]) as i32;
        let sum = |k| finish(term(0, k) + sign * term(1, k), by, output);
        random.assert_writes(len, sum, |out| add.run(a, b, out), &add);
        random.assert_writes(len, sum, |out| add.broadcast(views[0], views[1], out), &add);

        // Only with a tiny operand and a large multiplier does an operand's last bit show.
        let shift = random.pick(&[-1, -1, 0, 1]);
        let (tiny, by, nothing) = (random.multiplier(-20), random.multiplier(shift), [zeros[0]]);
        let add = Add::new(zeros, [half, tiny], by, output);
        let alone = |k| finish(scale(centred(1, k) << 20, tiny) as i32, by, output);
        random.assert_writes(b.len(), alone, |out| add.run(&nothing, b, out), &add);

        let shift = random.pick(&[-7, -7, -7, 0, 1]);
        let mul = Mul::new(zeros, random.multiplier(shift), output);
        let product = |k| finish(centred(0, k) * centred(1, k), mul.multiplier(), output);
        random.assert_writes(len, product, |out| mul.run(a, b, out), &mul);
        random.assert_writes(len, product, |out| mul.broadcast(views[0], views[1], out), &mul);
    }
}

pub fn means(cases: usize) {
    let (random, buffer) = (&mut Random(7), &mut [0; ROOM + 3]);
    for _ in 0..cases {
        let [outer, count, inner] = [3, 30, 40].map(|most| random.within(1, most));
        let (input, zero) = (&*random.bytes(buffer, outer * count * inner, 0), random.byte());
        let (by, output) = (random.multiplier(-(count.ilog2() as i32)), random.output());
        let expected = |k: usize| {
            let term = |n| i32::from(input[(k / inner * count + n) * inner + k % inner]);
            finish((0..count).map(|n| term(n) - i32::from(zero)).sum(), by, output)
        };
        let mean = Mean::new(count, zero, by, output);
        random.assert_writes(outer * inner, expected, |out| mean.run(input, inner, out), &mean);
    }
}
