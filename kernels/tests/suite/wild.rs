//! Arguments that a damaged model could give to the kernels of `quantized` and `signal`. None may panic, even with
//! overflow checks on. Their results are checked through whole models, in `tensor/tests/data/operators`.

use crate::support::Random;
use keepdim_kernels::int8::{Filters, FrameFilters, Geometry, Multiplier, Output, Softmax};
use keepdim_kernels::quantized::{self as q, *};
use keepdim_kernels::{Result, Suppression, signal};

struct Wild(Random);

impl Wild {
    fn size(&mut self) -> usize {
        let huge = self.0.pick(&[0, 1 << 16, usize::MAX / 2, usize::MAX]);
        self.0.pick(&[1, 1, 1, 1, 2, 2, 2, 4, huge])
    }

    fn int(&mut self) -> i32 {
        let any = (self.0.below(1 << 31) as i32).wrapping_mul(3);
        self.0.pick(&[0, 1, -1, any % 40, any % 40, any >> 16, any, i32::MIN, i32::MAX])
    }

    fn bits(&mut self) -> u32 {
        self.int() as u32
    }

    fn of<T: bytemuck::Pod>(&mut self, len: usize) -> Vec<T> {
        let mut element = |_| {
            bytemuck::pod_read_unaligned(
                &i64::from(self.int()).rotate_right(self.0.pick(&[0, 0, 16, 24])).to_le_bytes()
                    [..size_of::<T>()],
            )
        };
        (0..len).map(&mut element).collect()
    }

    /// An array whose length often fits the others.
    fn any<T: bytemuck::Pod>(&mut self) -> Vec<T> {
        let len = self.0.pick(&[0, 1, 1, 2, 4, 4, 4, 4, 8]);
        self.of(len)
    }

    fn by(&mut self) -> Multiplier {
        Multiplier::new(self.int(), self.int())
    }

    fn term(&mut self) -> Term {
        Term::new(self.int(), self.bits(), self.by())
    }
}

fn each_kernel(w: &mut Wild) -> Vec<Result> {
    let (bounds, by, terms) =
        (&Bounds::new(w.int(), w.int(), w.int()), &w.by(), &[w.term(), w.term()]);
    let (zeros, stretch, gain) =
        (&[w.int(), w.int()], &Stretch::new(w.size(), w.size()), &Gain::new(w.int(), w.bits()));
    let (a, b, out): (&[i16], &[i16], &mut [i16]) = (&w.any(), &w.any(), &mut w.any());
    let (x, y, bytes): (&[i8], &[i8], &mut [i8]) = (&w.any(), &w.any(), &mut w.any());
    let (levels, noise, wide): (&[u32], &[u32], &mut [u32]) = (&w.any(), &w.any(), &mut w.any());
    let (table, size) = (&w.of(513).try_into().unwrap(), w.size());
    let geometry = &Geometry::new([1, w.size(), w.size(), w.size()], [1, w.size()], [1, w.size()])
        .with_before([0, w.size().saturating_sub(1)]);
    let (packed, biases, words, multipliers) =
        (&w.of::<i8>(4), &w.any::<i64>(), &w.of::<u32>(8), &[w.by()]);
    let weights = Weights::new(packed, w.size(), biases, multipliers);
    let filters = Filters::new(words, w.size(), multipliers, 0, Output::new(0, -128, 127));
    let cell =
        &Cell::new([w.by(), w.by(), w.by()], [w.int() as i16, w.int() as i16], *gain, *bounds);
    let sampling = [0; 2].map(|_| Sampling::new(w.size(), w.size(), w.int(), w.int()));
    let (softmax, bits) = (&Softmax::new(w.by()), &[w.bits(), w.bits()]);
    let bands =
        [0; 2].map(|_| signal::Band::new(w.size() as u16, w.size() as u16, w.size() as u16));
    let scalings = [0; 2].map(|_| Scaling::new(w.int() as f32, w.int()));
    vec![
        q::rescale(&terms[0], bounds, a, bytes),
        q::rectify(true, terms, bounds, a, out),
        q::sqrt(&scalings, a, out),
        q::rsqrt(zeros[0], by, bounds, a, out),
        q::interpolate(table, a, out),
        q::logistic(gain, a, out),
        q::tanh(gain, a, out),
        q::squared_difference(stretch, terms, by, bounds, a, b, out),
        q::multiply(stretch, zeros, by, bounds, a, b, out),
        q::divide(stretch, zeros, by, bounds, x, y, bytes),
        q::prelu(stretch, zeros, &[*by; 2], bounds, a, x, out),
        q::convolve(geometry, &weights, bounds, a, out),
        q::convolve_depthwise(geometry, &weights, bounds, a, out),
        q::dense(&filters, bounds, x, out),
        q::matmul(&[size, w.size(), w.size()], zeros, by, bounds, a, b, out),
        q::max_pool(geometry, bounds, a, out),
        q::average_pool(geometry, bounds, a, out),
        q::sum(size, w.size(), &terms[0], bounds, a, out),
        q::softmax(size, by, table, table, a, out),
        q::softmax_widening(size, softmax, x, out),
        q::log_softmax(size, softmax, by, x, bytes),
        q::normalize(size, zeros[0], x, bytes),
        q::resize_bilinear(size, &sampling, a, out),
        q::lstm(&[filters; 2], cell, x, &w.of(1), &w.of(1), bytes),
        q::lstm_wide(&[weights; 2], cell, a, &w.of(1), &w.of(1), out),
        q::filter_memory(size, &terms[0], bounds, a, b, &w.any(), bytes),
        FrameFilters::new(words, w.size(), multipliers, Output::new(0, -128, 127))
            .run(x, size, bytes),
        signal::window(bits[0], a, b, out),
        signal::headroom(a, &mut w.any()),
        signal::amplify(a, &w.any(), out),
        signal::rfft(&signal::Fft::new(&w.of(6)), a, &mut w.of(6)),
        signal::irfft(&signal::Fft::new(&w.of(6)), &w.of(6), out),
        signal::energy(size, w.size(), a, wide),
        signal::filter_bank(&bands, levels, a, b, &mut w.any()),
        signal::square_root(&w.any(), &w.any(), wide),
        signal::log(bits[0], bits[1], levels, out),
        signal::track_noise(true, bits, &[[w.bits(), w.bits()]; 2], levels, noise, wide),
        signal::subtract_noise(w.bits(), bits, levels, noise, wide),
        signal::normalize_gain(bits[0], levels, noise, &w.of(125), wide),
        keepdim_kernels::lstm(size, 1.0_f32, &w.any(), &w.of(2), &w.of(12), &mut w.any()),
        keepdim_kernels::suppress(
            &Suppression::new(0.0, 0.5, size),
            &w.any(),
            &w.any(),
            &mut w.of(14),
        ),
    ]
}

#[test]
fn no_argument_causes_a_panic() {
    let (wild, mut ran) = (&mut Wild(Random(1)), Vec::new());
    for _ in 0..20_000 {
        let results = each_kernel(wild);
        ran.resize(results.len(), false);
        ran.iter_mut().zip(results).for_each(|(ran, result)| *ran |= result.is_ok());
    }
    assert_eq!(ran.iter().position(|ran| !ran), None, "a kernel refused every case");
}
