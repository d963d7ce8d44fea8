//! A damaged model gives no panic, hang or large allocation, and one that still loads also runs and
//! exports. It is a program of its own, since it watches the whole process's memory.

mod seeds;

use keepdim::export::Port;
use keepdim::prelude::*;
use keepdim::tflite::Model;
use peak_alloc::PeakAlloc;
use std::{fs, path::Path};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const CASES: u64 = 20_000;
/// No sample has over 50 KB, and importing may unpack 64 times that plus 16 MiB.
const MOST_BYTES: usize = 20 << 20;
const EXTREMES: [i32; 8] = [-1, -2, 127, 255, 1 << 16, 1 << 24, i32::MAX, i32::MIN];
const SCALES: [f32; 7] = [0.0, -1.0, 1e-44, 1e-20, 1e30, f32::INFINITY, f32::NAN];

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let words = bytes.as_chunks_mut::<4>().0;
    if words.is_empty() {
        return;
    }
    // Small numbers are sizes, options, indices and offsets, where most of the rest is weights.
    let is_small = |at: &usize| i32::from_le_bytes(words[*at]).unsigned_abs() < 1 << 20;
    let anywhere = rng.below(words.len());
    let small = (anywhere..words.len()).find(is_small).unwrap_or(anywhere);
    let old = i32::from_le_bytes(words[small]);
    match rng.below(16) {
        0..3 => words[small] = (rng.below(12) as i32).to_le_bytes(),
        3..6 => words[small] = old.wrapping_add([-4, -1, 1, 4][rng.below(4)]).to_le_bytes(),
        6..9 => words[small] = EXTREMES[rng.below(EXTREMES.len())].to_le_bytes(),
        9 => words[small][rng.below(4)] ^= 1 << rng.below(8),
        10 => words[anywhere][rng.below(4)] = rng.next_u64() as u8,
        11 => words[anywhere] = words[rng.below(words.len())],
        12 => words[anywhere] = SCALES[rng.below(SCALES.len())].to_le_bytes(),
        // The same change to every copy of a size keeps the shapes in agreement.
        13 | 14 => {
            let (old, new) = ((rng.below(14) as i32 + 2).to_le_bytes(), rng.below(20) as i32);
            let copies = words[anywhere..].iter_mut().filter(|word| **word == old);
            copies.for_each(|word| *word = new.to_le_bytes());
        }
        _ => bytes.truncate(4 * anywhere + rng.below(4)),
    }
}

fn try_case(samples: &[Vec<u8>], seed: u64) -> bool {
    let rng = &mut Rng::new(seed);
    let mut bytes = samples[rng.below(samples.len())].clone();
    (0..=rng.below(4)).for_each(|_| mutate(&mut bytes, rng));
    ALLOCATOR.reset_peak_usage();
    let outcome = Model::from_bytes(&bytes);
    assert!(ALLOCATOR.peak_usage() < MOST_BYTES, "it took {} bytes", ALLOCATOR.peak_usage());
    match &outcome {
        Err(error) => {
            assert!(!error.problems().is_empty());
            assert!(!error.problems().concat().contains(char::is_control), "{error}");
        }
        // An input that only SHAPE reads, or none does, may have been given any size.
        Ok(model) if model.export().unwrap().arena_bytes() > MOST_BYTES => {}
        Ok(model) => {
            let ones = |port: &Port| Tensor::ones(port.ty().shape(), port.ty().dtype());
            let outputs = model.forward_all(&Vec::from_iter(model.inputs().iter().map(ones)));
            for (output, port) in outputs.iter().zip(model.outputs()) {
                match output.ty() {
                    Ok(ty) => assert_eq!(ty, *port.ty()),
                    // These two depend on the values.
                    Err(error) => assert!(
                        ["index", "division"].iter().any(|it| error.to_string().contains(it)),
                        "{error}"
                    ),
                }
            }
        }
    }
    outcome.is_ok()
}

#[test]
fn damaged_models_do_no_harm() {
    keepdim::set_pool_limit(0);
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let files = ["models", "operators"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(data.join(folder)).unwrap());
    let mut paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
    paths.retain(|path| path.extension().unwrap() == "tflite");
    paths.sort();
    let samples = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    assert!(samples.len() > 20);
    seeds::try_each(CASES, move |seed| try_case(&samples, seed));
}
