//! Passes from a graph to a better graph. Each is one or more [rules](rewrite), and knows no target's
//! instructions. A target calls the passes that suit it.

mod accumulate;
mod attention;
mod concat;
#[cfg(feature = "export")]
mod floats;
mod inference;
mod layout;
mod max_pool;
mod pad;
#[cfg(feature = "quantize")]
mod recover;
mod rewrite;
mod share;
pub(crate) mod simplify;
mod stored;
#[cfg(feature = "quantize")]
mod unroll;

pub(crate) use accumulate::accumulate_in_place;
pub(crate) use attention::fold_attention_scales;
pub(crate) use concat::flatten_concats;
pub(crate) use inference::make_inference_layers;
pub(crate) use pad::fold_pads;
pub(crate) use rewrite::Builder;
#[cfg(any(feature = "gpu", feature = "quantize"))]
pub(crate) use rewrite::{Editor, rewrite};
pub(crate) use share::Interner;
#[cfg(feature = "export")]
pub(crate) use {floats::make_float_layers, max_pool::recover_max_pools};
#[cfg(feature = "quantize")]
pub(crate) use {
    pad::reads_padding,
    recover::recover_layers,
    share::share_values,
    unroll::{unroll_scans, unrolled_len},
};
