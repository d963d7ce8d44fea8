//! Layers, for any back end. Their arrays have PyTorch's names, shapes and initial distributions.
//!
//! A model is a plain struct of layers with `#[derive(Clone, Parameters)]`. The losses are methods
//! of [`Array`](crate::Array): `mse`, `huber`, `binary_cross_entropy` and `cross_entropy`.
//!
//! A layer with bad settings holds failed arrays, so its error comes out at the first read.

mod attention;
mod dropout;
mod init;
mod linear;
mod norm;
mod recurrent;
#[cfg(feature = "alloc")]
mod stacked;

pub use attention::MultiheadAttention;
pub use dropout::Dropout;
pub use init::Init;
pub use linear::{Conv, Embedding, Linear};
pub use norm::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use recurrent::{GruCell, LstmCell};
#[cfg(feature = "alloc")]
pub use stacked::{Gru, Lstm};

/// Declares a layer: a struct with public arrays, which are its `Parameters`, and private settings.
macro_rules! layer {
    (
        $(#[$doc:meta])*
        $name:ident $(<const $n:ident>)? {
            $($(#[$field_doc:meta])* $position:literal $key:ident $field:ident: $type:ty,)*
        }
        $($setting:ident: $setting_type:ty),*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name<B: $crate::Backend $(, const $n: usize)?> {
            $($(#[$field_doc])* pub $field: $type,)*
            $($setting: $setting_type,)*
        }

        $crate::parameters::fields!(
            [B: $crate::Backend $(, const $n: usize)?] $name<B $(, $n)?>, B; $($position $key $field),*; $($setting),*
        );
    };
}
use layer;
