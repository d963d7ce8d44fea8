//! `#[derive(Parameters)]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Field, Fields, LitStr, Member, Result, Type, parse_quote};

/// Field types that hold settings and never arrays.
const PLAIN: &[&str] = &[
    "bool", "f32", "f64", "i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize",
    "String",
];

/// A struct, or one variant of an enum.
struct Variant<'a> {
    /// `Self`, or `Self::Name`.
    path: TokenStream,
    children: Vec<Child<'a>>,
    skipped: Vec<(Member, &'a Type)>,
    /// Whether it is a variant that only wraps one field, which then adds nothing to names.
    is_wrapper: bool,
}

impl<'a> Variant<'a> {
    fn parse(path: TokenStream, fields: &'a Fields, is_enum: bool) -> Result<Self> {
        let is_wrapper = is_enum && matches!(fields, Fields::Unnamed(_)) && fields.len() == 1;
        let mut variant = Self { path, children: Vec::new(), skipped: Vec::new(), is_wrapper };
        for (field, member) in fields.iter().zip(fields.members()) {
            match Child::parse(field, member.clone())? {
                Some(child) => variant.children.push(child),
                None => variant.skipped.push((member, &field.ty)),
            }
        }
        Ok(variant)
    }

    /// The arms of `child` and `child_mut`, which match on `(self, position)`.
    fn child_arms(&self, root: &TokenStream) -> TokenStream {
        let path = &self.path;
        let arm = |(position, Child { member, name, is_frozen, .. }): (usize, &Child<'_>)| {
            let key = match is_frozen {
                true => quote!(Frozen(#name)),
                false if self.is_wrapper && name == "0" => quote!(Inner),
                false => quote!(Field(#name)),
            };
            quote!((#path { #member: __field, .. }, #position) => ::core::option::Option::Some((#root::Key::#key, __field)),)
        };
        self.children.iter().enumerate().map(arm).collect()
    }

    /// For each skipped field, a statement that runs `action` of its type on `__field`.
    fn for_skipped(&self, action: impl Fn(&Type) -> Option<TokenStream>) -> TokenStream {
        let path = &self.path;
        let statement = |(member, ty): &(Member, &Type)| {
            action(ty)
                .map(|action| quote!(if let #path { #member: __field, .. } = self { #action }))
        };
        self.skipped.iter().filter_map(statement).collect()
    }
}

fn is_plain(ty: &Type) -> bool {
    PLAIN.contains(&ty.to_token_stream().to_string().as_str())
}

/// Whether `tokens` name a type or lifetime parameter of `input`, and so may be a type that borrows.
fn may_borrow(tokens: TokenStream, input: &DeriveInput) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => may_borrow(group.stream(), input),
        TokenTree::Ident(word) => {
            word == "Self"
                || input.generics.type_params().any(|parameter| parameter.ident == word)
                || input.generics.lifetimes().any(|parameter| parameter.lifetime.ident == word)
        }
        _ => false,
    })
}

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
        let mut is_skipped = is_plain(&field.ty);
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

fn variants(input: &DeriveInput) -> Result<Vec<Variant<'_>>> {
    let mut attributes = Vec::from_iter(&input.attrs);
    let variants = match &input.data {
        Data::Struct(data) => vec![Variant::parse(quote!(Self), &data.fields, false)],
        Data::Enum(data) => {
            attributes.extend(data.variants.iter().flat_map(|variant| &variant.attrs));
            let variants = data.variants.iter().map(|variant| (&variant.ident, &variant.fields));
            variants
                .map(|(name, fields)| Variant::parse(quote!(Self::#name), fields, true))
                .collect()
        }
        Data::Union(_) => {
            let reason = "`Parameters` can be derived only for a struct or an enum";
            return Err(Error::new_spanned(&input.ident, reason));
        }
    };
    match attributes.iter().find(|attribute| attribute.path().is_ident("parameters")) {
        Some(attribute) => Err(Error::new_spanned(
            attribute,
            "`parameters` goes on a field, not on a type or a variant",
        )),
        None => variants.into_iter().collect(),
    }
}

pub fn expand(input: &DeriveInput, root: &TokenStream) -> Result<TokenStream> {
    let variants = variants(input)?;
    let Some(Child { ty: first, .. }) =
        variants.iter().flat_map(|variant| &variant.children).next()
    else {
        return Err(Error::new_spanned(
            &input.ident,
            "`Parameters` needs a field that holds an array",
        ));
    };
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
    let arms = variants.iter().map(|variant| variant.child_arms(root));
    let children = quote!(match (self, position) { #(#arms)* _ => ::core::option::Option::None });
    let is_enum = matches!(input.data, Data::Enum(_));
    let which = is_enum.then(|| quote!(_f(&::core::mem::discriminant(self));));
    let settings = variants.iter().map(|variant| {
        variant.for_skipped(|_| Some(quote!(#root::__private::Setting(__field).show(_f);)))
    });
    let evidence = variants.iter().map(|variant| {
        variant.for_skipped(|ty| {
            let may_borrow = may_borrow(ty.to_token_stream(), input);
            let field = quote!(#root::__private::evidence::Field::<_, Self::Backend, #may_borrow>);
            (!is_plain(ty))
                .then(|| quote!(_f((&&&#field(__field, ::core::marker::PhantomData)).evidence());))
        })
    });
    let implementation = quote! {
        #[automatically_derived]
        impl #generics #root::Parameters for #name #arguments #bounds {
            type Backend = #backend;

            fn child(&self, position: usize) -> ::core::option::Option<(#root::Key, &#root::Node<'_, Self::Backend>)> {
                #children
            }

            fn settings(&self, _f: &mut dyn ::core::ops::FnMut(&dyn ::core::fmt::Debug)) {
                #[allow(unused_imports)]
                use #root::__private::Opaque as _;
                if const { <Self::Backend as #root::Backend>::DEFERS } {
                    #which
                    #(#settings)*
                }
            }

            #root::__private::with_alloc! {
                fn evidence(&self, _f: &mut dyn ::core::ops::FnMut(#root::__private::evidence::Evidence<'_, Self::Backend>)) {
                    #[allow(unused_imports)]
                    use #root::__private::evidence::{ByArrays as _, ByNothing as _, ByText as _, ByValue as _};
                    if const { <Self::Backend as #root::Backend>::DEFERS } {
                        #(#evidence)*
                    }
                }
            }

            fn child_mut(
                &mut self,
                position: usize,
            ) -> ::core::option::Option<(#root::Key, &mut #root::Node<'_, Self::Backend>)> {
                #children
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
