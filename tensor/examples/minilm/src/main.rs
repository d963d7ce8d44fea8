//! Ranks sentences by how close they are in meaning to the first.
//!
//! ```sh
//! cargo run -- "How do I bake bread?" "Knead the dough." "The train is late."
//! ```
//!
//! `cargo test` compares the embeddings with PyTorch's. With `--features gpu`, both run on a GPU.

mod download;
mod model;

use clap::Parser;
use keepdim::prelude::*;
use model::MiniLm;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WEIGHTS: &str = "model.safetensors";
const TOKENIZER: &str = "tokenizer.json";
/// Where sentence-transformers cuts a text for this model.
const MAX_TOKENS: usize = 256;
const SENTENCES: [&str; 5] = [
    "A man is eating food.",
    "A cheetah chases its prey across a field.",
    "A man is riding a horse.",
    "A man is eating a piece of bread.",
    "The central bank raised interest rates.",
];

/// Ranks sentences by how close they are in meaning to the first.
#[derive(Parser)]
struct Arguments {
    /// A folder with model.safetensors and tokenizer.json [default: download them, 91 MB].
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// The query, and then the sentences to rank.
    #[arg(num_args = 2.., default_values = SENTENCES, hide_default_value = true)]
    sentences: Vec<String>,
}

/// A unit vector for each sentence.
fn embed(folder: &Path, sentences: &[&str]) -> Result<Tensor> {
    #[cfg(feature = "gpu")]
    let device = &keepdim::Gpu::open()?;
    #[cfg(not(feature = "gpu"))]
    let device = &keepdim::Device::default();
    let (model, path) =
        (MiniLm::load(&folder.join(WEIGHTS))?.into_device(device), folder.join(TOKENIZER));
    let mut tokenizer =
        Tokenizer::from_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    tokenizer
        .with_padding(Some(PaddingParams::default()))
        .with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
    let (mut tokens, mut mask) = (Vec::new(), Vec::new());
    for (position, encoding) in tokenizer.encode_batch(sentences.to_vec(), true)?.iter().enumerate()
    {
        if !encoding.get_overflowing().is_empty() {
            eprintln!("only the first {MAX_TOKENS} tokens of sentence {} count", position + 1);
        }
        tokens.extend(encoding.get_ids().iter().map(|&token| i64::from(token)));
        mask.extend(encoding.get_attention_mask().iter().map(|&flag| flag == 1));
    }
    let shape = (sentences.len(), -1);
    let embeddings =
        model.embed(&device.from_slice(&tokens, shape)?, &device.from_slice(&mask, shape)?)?;
    Ok(embeddings.to_cpu().check()?)
}

/// The sentences after the first, with their cosine similarity to it, closest first.
fn rank<'a>(folder: &Path, sentences: &[&'a str]) -> Result<Vec<(f32, &'a str)>> {
    let embeddings = embed(folder, sentences)?;
    let scores = (&embeddings * embeddings.slice(..1, 0)).sum(1).to_vec::<f32>()?;
    let mut ranking: Vec<_> = scores.into_iter().zip(sentences.iter().copied()).skip(1).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(ranking)
}

fn run(arguments: Arguments) -> Result<()> {
    let folder = arguments.model.map_or_else(download::folder, Ok)?;
    let sentences: Vec<_> = arguments.sentences.iter().map(String::as_str).collect();
    let ranking = rank(&folder, &sentences)?;
    writeln!(io::stdout(), "closest to: {}", sentences[0])?;
    for (score, sentence) in ranking {
        writeln!(io::stdout(), "{score:6.3}  {sentence}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The reference holds each embedding under its sentence. `xtask/python/minilm.py` writes it.
#[test]
fn embeddings_and_ranking_are_pytorchs() -> Result<()> {
    use keepdim::files::StateDict;
    let (folder, reference) = (download::folder()?, StateDict::load("reference.safetensors")?);
    let (sentences, expected): (Vec<_>, Vec<_>) = reference.iter().unzip();
    let difference = embed(&folder, &sentences)? - Tensor::stack(&expected, 0);
    let largest = difference.abs().max(..).item::<f32>()?;
    println!("the largest difference is {largest:e}");
    assert!(largest < 1e-4);

    let order: Vec<_> = rank(&folder, &SENTENCES)?.iter().map(|&(_, sentence)| sentence).collect();
    assert_eq!(order.join("\n"), reference.metadata()["ranking"]);
    Ok(())
}
