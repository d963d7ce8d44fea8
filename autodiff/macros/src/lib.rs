#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod parameters;
mod regions;
mod scalar;

use proc_macro::TokenStream;
use quote::quote;

fn finish(result: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    result.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The body of `scalar_fn!`, which passes its own crate's path first.
#[proc_macro]
pub fn expand_scalar_fn(input: TokenStream) -> TokenStream {
    finish(syn::parse(input).and_then(scalar::expand))
}

/// Implements the trait `Parameters` for a struct. See that trait.
#[proc_macro_derive(Parameters, attributes(parameters))]
pub fn derive_parameters(input: TokenStream) -> TokenStream {
    finish(
        syn::parse(input).and_then(|input| parameters::expand(&input, &quote!(::keepdim_autodiff))),
    )
}

/// Implements the trait `Parameters` for a struct. See that trait.
// A derive cannot learn which crate it was imported from, so `keepdim` exports this twin.
#[proc_macro_derive(KeepdimParameters, attributes(parameters))]
pub fn derive_keepdim_parameters(input: TokenStream) -> TokenStream {
    finish(syn::parse(input).and_then(|input| parameters::expand(&input, &quote!(::keepdim))))
}
