//! A damaged ONNX model gives no panic, hang or large allocation, whether it is loaded, run or exported. It is a
//! program of its own, since it watches the whole process's memory. `MUTATION_MODELS` may name a folder of more models.

mod seeds;

use keepdim::onnx::{Model, Size, ValueInfo};
use keepdim::prelude::*;
use peak_alloc::PeakAlloc;
use prost::encoding::{decode_varint, encode_varint};
use std::{fs, path::Path};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

const CASES: u64 = 5_000;
const LARGEST_TENSOR: usize = 1 << 20;
/// Importing may keep 16 MiB and more, and a run has several tensors at once.
const MOST_BYTES: usize = 64 << 20;
const EXTREMES: [i64; 10] =
    [-1, -2, -3, 127, 1 << 12, 1 << 24, 1 << 31, 1 << 40, i64::MAX, i64::MIN];

/// A protobuf message, decoded with no schema. Editing this keeps the lengths in the file right.
#[derive(Clone)]
enum Field {
    Number(u64),
    Bytes(Vec<u8>),
    Message(Vec<(u64, Field)>),
}

fn decode(mut bytes: &[u8]) -> Option<Vec<(u64, Field)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| (8..256).contains(key))?;
        let field = match key & 7 {
            0 => Field::Number(decode_varint(&mut bytes).ok()?),
            2 => {
                let len = decode_varint(&mut bytes).ok()? as usize;
                let content = bytes.split_off(..len)?;
                decode(content).map_or(Field::Bytes(content.into()), Field::Message)
            }
            5 => Field::Bytes(bytes.split_off(..4)?.into()),
            _ => return None,
        };
        fields.push((key, field));
    }
    Some(fields)
}

fn encode(fields: &[(u64, Field)]) -> Vec<u8> {
    let mut out = Vec::new();
    for (key, field) in fields {
        encode_varint(*key, &mut out);
        let content = match field {
            Field::Number(number) => {
                encode_varint(*number, &mut out);
                continue;
            }
            Field::Bytes(bytes) => bytes.clone(),
            Field::Message(fields) => encode(fields),
        };
        if key & 7 == 2 {
            encode_varint(content.len() as u64, &mut out);
        }
        out.extend(content);
    }
    out
}

fn count(field: &Field) -> usize {
    if let Field::Message(fields) = field {
        1 + fields.iter().map(|it| count(&it.1)).sum::<usize>()
    } else {
        1
    }
}

fn number(rng: &mut Rng) -> i64 {
    if rng.below(2) == 0 { rng.below(9) as i64 } else { EXTREMES[rng.below(EXTREMES.len())] }
}

/// Changes the field that comes `nth` in a walk of `fields`.
fn mutate(fields: &mut Vec<(u64, Field)>, mut nth: usize, rng: &mut Rng) {
    let mut at = 0;
    while nth >= count(&fields[at].1) {
        (nth, at) = (nth - count(&fields[at].1), at + 1);
    }
    let other = fields[rng.below(fields.len())].clone();
    match (&mut fields[at], rng.below(8)) {
        ((_, Field::Message(inner)), _) if nth > 0 => mutate(inner, nth - 1, rng),
        (_, 0) => drop(fields.remove(at)),
        (_, 1) => fields.insert(at, other),
        (field, 2) if field.0 == other.0 => *field = other,
        ((_, Field::Number(value)), _) => *value = number(rng) as u64,
        ((_, Field::Bytes(bytes)), 3) if !bytes.is_empty() => {
            let at = rng.below(bytes.len());
            bytes[at] ^= 1 << rng.below(8);
        }
        ((_, Field::Bytes(bytes)), _) if bytes.len() % 8 == 0 && !bytes.is_empty() => {
            let words = bytes.as_chunks_mut().0;
            words[rng.below(words.len())] = number(rng).to_le_bytes();
        }
        ((_, Field::Bytes(bytes)), _) if bytes.len() == 4 => {
            *bytes = [0.0, -1.0, 1e-30, 1e30, f32::INFINITY, f32::NAN][rng.below(6)]
                .to_le_bytes()
                .into();
        }
        _ => {}
    }
}

/// An input of the declared type. Short lists are often settings, and so they get extreme values.
fn input(info: &ValueInfo, rng: &mut Rng) -> Option<Tensor> {
    let sizes =
        info.sizes()?.iter().map(|size| if let Size::Fixed(size) = size { *size } else { 2 });
    let shape = Shape::new(&Vec::from_iter(sizes)).ok()?;
    shape
        .iter()
        .try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)))
        .filter(|&count| count <= 1 << 16)?;
    let is_wild = shape.count() <= 8 && rng.below(3) == 0;
    Some(
        Tensor::from_fn(shape, |_| if is_wild { number(rng) } else { rng.below(3) as i64 })
            .cast(info.dtype()?),
    )
}

fn try_case(samples: &[Vec<(u64, Field)>], seed: u64) -> bool {
    let rng = &mut Rng::new(seed);
    let mut fields = samples[rng.below(samples.len())].clone();
    for _ in 0..=rng.below(6) {
        let total: usize = fields.iter().map(|it| count(&it.1)).sum();
        if total > 0 {
            mutate(&mut fields, rng.below(total), rng);
        }
    }
    let mut bytes = encode(&fields);
    match (rng.below(bytes.len().max(1)), rng.below(12)) {
        (at, 0) => bytes.truncate(at),
        (at, 1) if !bytes.is_empty() => bytes[at] = rng.next_u64() as u8,
        _ => {}
    }
    ALLOCATOR.reset_peak_usage();
    let before = ALLOCATOR.current_usage();
    let outcome = Model::from_bytes(&bytes).map(|model| model.with_limit(LARGEST_TENSOR));
    match &outcome {
        Err(error) => assert!(!error.problems().concat().contains(char::is_control), "{error}"),
        Ok(model) => {
            if let Some(inputs) =
                model.inputs().iter().map(|info| input(info, rng)).collect::<Option<Vec<_>>>()
            {
                assert_eq!(model.forward_all(&inputs).len(), model.outputs().len());
            }
            let _ = (model.operators(), model.export());
        }
    }
    let taken = ALLOCATOR.peak_usage().saturating_sub(before);
    assert!(taken < MOST_BYTES, "{:?} took {taken} bytes", outcome.map(|model| model.operators()));
    outcome.is_ok()
}

#[test]
fn damaged_models_do_no_harm() {
    keepdim::set_pool_limit(0);
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/onnx");
    let folders = [data.join("bad"), data.join("boards"), data]
        .into_iter()
        .chain(std::env::var_os("MUTATION_MODELS").map(Into::into));
    let mut paths = Vec::from_iter(
        folders.flat_map(|folder| fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path()),
    );
    paths.retain(|path| path.extension().is_some_and(|it| it == "onnx"));
    // These take long to load, though within the limits.
    paths.retain(|path| !path.ends_with("wordy.onnx") && !path.ends_with("long_trace.onnx"));
    paths.sort();
    let samples =
        Vec::from_iter(paths.iter().map(|path| decode(&fs::read(path).unwrap()).unwrap()));
    assert!(samples.len() >= 20);
    seeds::try_each(CASES, move |seed| try_case(&samples, seed));
}
