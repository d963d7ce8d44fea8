//! `#[derive(Parameters)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Field, LitStr, Member, Result, Type, parse_quote};

/// Field types that hold settings and never arrays.
const PLAIN: &[&str] = &[
    "bool", "f32", "f64", "i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize",
    "String",
];

struct Child<'a> {
    member: Member,
    ty: &'a Type,
    name: String,
    is_frozen: bool,
}

impl<'a> Child<'a> {
    fn parse(field: &'a Field, member: Member) -> Result<Option<Self>> {
        let name = match &member {
            Member::Named(ident) => ident.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        };
        let mut child = Self { member, ty: &field.ty, name, is_frozen: false };
        let mut is_skipped = PLAIN.contains(&field.ty.to_token_stream().to_string().as_str());
        let mut saving = None;
        for attribute in
            field.attrs.iter().filter(|attribute| attribute.path().is_ident("parameters"))
        {
            attribute.parse_nested_meta(|option| {
                match option.path.to_token_stream().to_string().as_str() {
                    "skip" => is_skipped = true,
                    "frozen" => child.is_frozen = true,
                    "rename" => child.name = option.value()?.parse::<LitStr>()?.value(),
                    _ => {
                        return Err(option.error("expected `skip`, `frozen` or `rename = \"...\"`"));
                    }
                }
                saving = saving.take().or((!option.path.is_ident("skip")).then_some(option.path));
                Ok(())
            })?;
        }
        if let Some(option) = saving.filter(|_| is_skipped) {
            let reason = "this field is skipped, and so is never saved: to save a number, keep it in an array";
            return Err(Error::new_spanned(option, reason));
        }
        Ok((!is_skipped).then_some(child))
    }
}

pub fn expand(input: &DeriveInput, root: &TokenStream) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(
            &input.ident,
            "`Parameters` can be derived only for a struct",
        ));
    };
    if let Some(attribute) =
        input.attrs.iter().find(|attribute| attribute.path().is_ident("parameters"))
    {
        return Err(Error::new_spanned(
            attribute,
            "`parameters` goes on a field, not on the struct",
        ));
    }
    let fields = data.fields.iter().zip(data.fields.members());
    let children: Vec<_> = fields
        .filter_map(|(field, member)| Child::parse(field, member).transpose())
        .collect::<Result<_>>()?;
    let Some(Child { ty: first, .. }) = children.first() else {
        return Err(Error::new_spanned(
            &input.ident,
            "`Parameters` needs a field that holds an array",
        ));
    };
    let settings =
        data.fields.members().filter(|member| children.iter().all(|child| child.member != *member));
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    let is_backend = |parameter: &&syn::TypeParam| {
        let bounds = parameter.bounds.to_token_stream().to_string();
        !bounds.contains("Parameters")
            && (bounds.contains("Backend") || bounds.contains("Differentiable"))
    };
    let (backend, helper) = match input.generics.type_params().find(is_backend) {
        Some(parameter) => (parameter.ident.to_token_stream(), None),
        None => (quote!(<Self as __OnBackend>::Backend), Some(backend_of(input, first, root))),
    };
    let arms = |borrow: TokenStream| {
        let arms = children.iter().enumerate().map(|(position, Child { member, name, is_frozen, .. })| {
            let key = if *is_frozen { quote!(Frozen) } else { quote!(Field) };
            quote!(#position => ::core::option::Option::Some((#root::Key::#key(#name), #borrow self.#member)),)
        });
        quote!(match position { #(#arms)* _ => ::core::option::Option::None })
    };
    let (shared, unique) = (arms(quote!(&)), arms(quote!(&mut)));
    let implementation = quote! {
        #[automatically_derived]
        impl #generics #root::Parameters for #name #arguments #bounds {
            type Backend = #backend;

            fn child(&self, position: usize) -> ::core::option::Option<(#root::Key, &#root::Node<'_, Self::Backend>)> {
                #shared
            }

            fn settings(&self, _f: &mut dyn ::core::ops::FnMut(&dyn ::core::fmt::Debug)) {
                #[allow(unused_imports)]
                use #root::__private::Opaque as _;
                if const { <Self::Backend as #root::Backend>::DEFERS } {
                    #(#root::__private::Setting(&self.#settings).show(_f);)*
                }
            }

            fn child_mut(
                &mut self,
                position: usize,
            ) -> ::core::option::Option<(#root::Key, &mut #root::Node<'_, Self::Backend>)> {
                #unique
            }
        }
    };
    Ok(quote!(const _: () = { #helper #implementation };))
}

/// A trait that gives the struct the back end of `field`. The associated type of a public struct
/// may not mention a private type, but a `where` clause may.
fn backend_of(input: &DeriveInput, field: &Type, root: &TokenStream) -> TokenStream {
    let mut extended = input.generics.clone();
    extended.params.push(parse_quote!(__Backend: #root::Backend));
    let bound = parse_quote!(#field: #root::Parameters<Backend = __Backend>);
    extended.make_where_clause().predicates.push(bound);
    let (generics, _, bounds) = extended.split_for_impl();
    let (name, (_, arguments, _)) = (&input.ident, input.generics.split_for_impl());
    quote! {
        pub trait __OnBackend {
            type Backend: #root::Backend;
        }

        impl #generics __OnBackend for #name #arguments #bounds {
            type Backend = __Backend;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_would_do_nothing_is_refused() {
        let inputs: [(DeriveInput, _); 3] = [
            (
                parse_quote!(
                    struct M {
                        x: Tensor,
                        #[parameters(frozen)]
                        steps: usize,
                    }
                ),
                "never saved",
            ),
            (
                parse_quote!(
                    struct M {
                        x: Tensor,
                        #[parameters(rename = "z", skip)]
                        y: Tensor,
                    }
                ),
                "never saved",
            ),
            (
                parse_quote!(
                    #[parameters(frozen)]
                    struct M {
                        x: Tensor,
                    }
                ),
                "on a field",
            ),
        ];
        for (input, part) in inputs {
            assert!(expand(&input, &quote!(root)).unwrap_err().to_string().contains(part));
        }
    }
}
