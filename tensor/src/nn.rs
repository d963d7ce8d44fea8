//! The layers of `keepdim-autodiff`, for [`Tensor`](crate::Tensor)s.
//!
//! A model that must also run on another back end uses those in [`generic`].

use crate::Dyn;
pub use keepdim_autodiff::nn as generic;

macro_rules! aliases {
    ($($alias:ident = $layer:ident $(<$n:literal>)?;)*) => {$(
        #[doc = concat!("[`generic::", stringify!($layer), "`] for tensors.")]
        pub type $alias = generic::$layer<Dyn $(, $n)?>;
    )*};
}

aliases! {
    BatchNorm = BatchNorm;
    Conv1d = Conv<1>;
    Conv2d = Conv<2>;
    Conv3d = Conv<3>;
    Dropout = Dropout;
    Embedding = Embedding;
    GroupNorm = GroupNorm;
    Gru = Gru;
    GruCell = GruCell;
    Init = Init;
    LayerNorm = LayerNorm;
    Linear = Linear;
    Lstm = Lstm;
    LstmCell = LstmCell;
    MultiheadAttention = MultiheadAttention;
    RmsNorm = RmsNorm;
}
