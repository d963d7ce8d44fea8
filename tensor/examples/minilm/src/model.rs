//! all-MiniLM-L6-v2: a BERT encoder of six layers, whose outputs are averaged and normalised.
//!
//! The fields are named as in the published weights. This file depends on keepdim alone.

use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::{Device, files};
use std::path::Path;

const VOCABULARY: usize = 30_522;
const POSITIONS: usize = 512;
const SIZE: usize = 384;
const INTERMEDIATE: usize = 1536;
const HEADS: usize = 12;
const LAYERS: usize = 6;

#[derive(Parameters)]
pub struct MiniLm {
    embeddings: Embeddings,
    #[parameters(rename = "encoder.layer")]
    layers: [Layer; LAYERS],
}

impl MiniLm {
    pub fn new(init: &mut Init) -> Self {
        Self { embeddings: Embeddings::new(init), layers: [(); LAYERS].map(|()| Layer::new(init)) }
    }

    /// Reads the published `model.safetensors`.
    pub fn load(path: &Path) -> files::Result<Self> {
        let mut weights = StateDict::load(path)?;
        // Sentence embeddings do not use BERT's pooler, and the positions are just 0, 1, 2...
        weights.retain(|name, _| !name.starts_with("pooler.") && name != "embeddings.position_ids");
        let mut model = Self::new(&mut Init::blank(Device::default()));
        weights.restore(&mut model)?;
        Ok(model)
    }

    /// From `[sentences, length]` tokens, and a mask that is false at padding, to a unit vector for
    /// each sentence.
    pub fn embed(&self, tokens: &Tensor, mask: &Tensor) -> keepdim::Result<Tensor> {
        let keys = mask.unsqueeze(1).unsqueeze(1);
        let x = self.embeddings.forward(tokens)?;
        let x = self.layers.iter().try_fold(x, |x, layer| layer.forward(&x, &keys))?;
        // The sum has the direction of the mean.
        let sum = mask.unsqueeze(-1).select(x, 0).sum(1);
        (&sum / sum.square().sum(keep(-1)).sqrt()).check()
    }
}

fn layer_norm(init: &mut Init) -> LayerNorm {
    LayerNorm::new(SIZE, init).with_epsilon(1e-12)
}

#[derive(Parameters)]
pub struct Embeddings {
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    token_type_embeddings: Embedding,
    #[parameters(rename = "LayerNorm")]
    norm: LayerNorm,
}

impl Embeddings {
    fn new(init: &mut Init) -> Self {
        Self {
            word_embeddings: Embedding::new(VOCABULARY, SIZE, init),
            position_embeddings: Embedding::new(POSITIONS, SIZE, init),
            token_type_embeddings: Embedding::new(2, SIZE, init),
            norm: layer_norm(init),
        }
    }

    fn forward(&self, tokens: &Tensor) -> keepdim::Result<Tensor> {
        let positions = tokens.device().arange(0..tokens.shape()?.size(1)?, 1, I64);
        // Every token has type 0, since a sentence is never paired with another.
        let x = self.word_embeddings.forward(tokens)
            + self.token_type_embeddings.forward(&Tensor::new([0]))
            + self.position_embeddings.forward(&positions);
        Ok(self.norm.forward(&x))
    }
}

#[derive(Parameters)]
struct Layer {
    #[parameters(rename = "attention.self.query")]
    query: Linear,
    #[parameters(rename = "attention.self.key")]
    key: Linear,
    #[parameters(rename = "attention.self.value")]
    value: Linear,
    #[parameters(rename = "attention.output")]
    attended: Residual,
    #[parameters(rename = "intermediate.dense")]
    intermediate: Linear,
    output: Residual,
}

impl Layer {
    fn new(init: &mut Init) -> Self {
        Self {
            query: Linear::new(SIZE, SIZE, init),
            key: Linear::new(SIZE, SIZE, init),
            value: Linear::new(SIZE, SIZE, init),
            attended: Residual::new(SIZE, init),
            intermediate: Linear::new(SIZE, INTERMEDIATE, init),
            output: Residual::new(INTERMEDIATE, init),
        }
    }

    fn forward(&self, x: &Tensor, mask: &Tensor) -> keepdim::Result<Tensor> {
        let split = x.shape()?.splice(2..3, &[HEADS, SIZE / HEADS])?;
        let heads = |projection: &Linear| projection.forward(x).reshape(split).transpose(1, 2);
        let context =
            heads(&self.query).attention(&heads(&self.key), &heads(&self.value), Some(mask));
        let x = self.attended.forward(&context.transpose(1, 2).flatten(2, 3), x);
        Ok(self.output.forward(&self.intermediate.forward(&x).gelu(), &x))
    }
}

/// Projects a block's result, adds the block's input, and normalises.
#[derive(Parameters)]
struct Residual {
    dense: Linear,
    #[parameters(rename = "LayerNorm")]
    norm: LayerNorm,
}

impl Residual {
    fn new(inputs: usize, init: &mut Init) -> Self {
        Self { dense: Linear::new(inputs, SIZE, init), norm: layer_norm(init) }
    }

    fn forward(&self, result: &Tensor, input: &Tensor) -> Tensor {
        self.norm.forward(&(self.dense.forward(result) + input))
    }
}
