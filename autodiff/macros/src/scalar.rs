//! `scalar_fn!`: makes float code generic over `Real`.
//!
//! In generic code `1.0 / (1.0 + x)` does not compile, so each float literal, float constant and
//! mention of a float type is rewritten in terms of one type parameter.

use crate::regions;
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, ExprClosure, Ident, ItemFn, Lit, Pat, Result, Token, Type, parse_quote};

pub struct Input {
    root: TokenTree,
    body: Body,
}

enum Body {
    Closure { declared: Vec<(Ident, Type)>, closure: Box<ExprClosure> },
    Functions(Vec<ItemFn>),
}

impl Parse for Input {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let root = input.parse()?;
        input.parse::<Token![;]>()?;
        if input.peek(Token![fn]) || input.peek(Token![pub]) || input.peek(Token![#]) {
            let functions = std::iter::from_fn(|| (!input.is_empty()).then(|| input.parse()))
                .collect::<Result<_>>()?;
            return Ok(Self { root, body: Body::Functions(functions) });
        }
        let mut declared = Vec::new();
        if input.peek(syn::token::Bracket) {
            let list;
            syn::bracketed!(list in input);
            let declaration = |item: ParseStream<'_>| {
                Ok((item.parse()?, item.parse::<Token![:]>().and(item.parse())?))
            };
            declared.extend(Punctuated::<_, Token![,]>::parse_terminated_with(&list, declaration)?);
        }
        Ok(Self { root, body: Body::Closure { declared, closure: input.parse()? } })
    }
}

pub fn expand(Input { root, body }: Input) -> Result<TokenStream> {
    let mut rewriter = Rewriter { root: &root, bound: Vec::new(), free: Vec::new(), error: None };
    match body {
        Body::Functions(mut functions) => {
            for function in &mut functions {
                rewriter.visit_item_fn_mut(function);
                let block = &function.block;
                let mut body = parse_quote!(#block);
                regions::mark(&mut body, function.sig.to_token_stream(), &root);
                function.block = parse_quote!(#body);
                function.sig.generics.params.push(parse_quote!(__Real: #root::Real));
            }
            rewriter
                .error
                .map_or(Ok(quote!(#(#[allow(unreachable_code, unused_parens)] #functions)*)), Err)
        }
        Body::Closure { declared, closure } => expand_closure(rewriter, &declared, *closure),
    }
}

fn expand_closure(
    mut rewriter: Rewriter<'_>,
    declared: &[(Ident, Type)],
    mut closure: ExprClosure,
) -> Result<TokenStream> {
    let (root, arity) = (rewriter.root, closure.inputs.len());
    if !(1..=8).contains(&arity) {
        return Err(Error::new_spanned(&closure, "a scalar function takes 1 to 8 arguments"));
    }
    rewriter.bound.extend(declared.iter().map(|(name, _)| name.clone()));
    rewriter.visit_expr_closure_mut(&mut closure);
    rewriter.error.take().map_or(Ok(()), Err)?;
    let names = declared.iter().map(|(name, _)| name);
    let inputs = &closure.inputs;
    regions::mark(&mut closure.body, quote!(#inputs #(#names)*), root);
    let arguments = closure.inputs.iter().map(|argument| match argument {
        Pat::Type(typed) => &*typed.pat,
        plain => plain,
    });

    let captured = rewriter.free.iter().map(|(name, value)| {
        (name, quote!(f64), quote!(#root::__private::Capture::capture(&#value)))
    });
    let declared =
        declared.iter().map(|(name, ty)| (name, ty.to_token_stream(), name.to_token_stream()));
    let (mut pattern, mut types, mut values, mut lifts) =
        (quote!(()), quote!(()), quote!(()), quote!());
    for (name, ty, value) in captured.chain(declared) {
        (pattern, types, values) =
            (quote!((#name, #pattern)), quote!((#ty, #types)), quote!((#value, #values)));
        lifts.extend(quote!(let #name = #root::__private::Lift::<__Real>::lift(#name);));
    }
    let body = &closure.body;
    Ok(quote!({
        #[derive(Clone, Copy)]
        struct Function(#types);

        impl #root::ScalarFn<#arity> for Function {
            type Constants = #types;

            fn constants(&self) -> Self::Constants {
                self.0
            }

            #[inline]
            #[allow(unreachable_code, unused_braces, unused_parens)]
            fn call<__Real: #root::Real>(#pattern: Self::Constants, [#(#arguments),*]: [__Real; #arity]) -> __Real {
                #lifts
                #body
            }
        }

        Function(#values)
    }))
}

/// Rewrites floats, and finds the variables that a body uses but does not bind.
struct Rewriter<'a> {
    root: &'a TokenTree,
    /// The variables in scope, innermost last.
    bound: Vec<Ident>,
    /// Each captured value, and its name in the body.
    free: Vec<(Ident, Expr)>,
    error: Option<Error>,
}

impl Rewriter<'_> {
    /// Whether this is a variable from outside the body, or a field of one.
    fn is_free(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Field(field) => self.is_free(&field.base),
            Expr::Path(path) => path.path.get_ident().is_some_and(|name| {
                !name.to_string().starts_with(char::is_uppercase) && !self.bound.contains(name)
            }),
            _ => false,
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.bound.len();
        visit(self);
        self.bound.truncate(outer);
    }
}

/// The constants whose value depends on the float type, and the method that gives each.
const LIMITS: [(&str, &str); 4] = [
    ("EPSILON", "epsilon"),
    ("MIN_POSITIVE", "min_positive_value"),
    ("MAX", "max_value"),
    ("MIN", "min_value"),
];

fn is_float(ident: &Ident) -> bool {
    ident == "f32" || ident == "f64"
}

fn is_float_type(ty: &Type) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.get_ident().is_some_and(is_float))
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let root = self.root;
        let is_free = self.is_free(expr);
        match expr {
            Expr::Lit(literal) => {
                let digits = match &literal.lit {
                    Lit::Float(float) => float.base10_digits(),
                    Lit::Int(int) if int.suffix().starts_with('f') => int.base10_digits(),
                    _ => return,
                };
                let value = syn::LitFloat::new(&format!("{digits}f64"), literal.lit.span());
                *expr = parse_quote!(<__Real as #root::Real>::constant(#value));
            }
            Expr::Cast(cast) => {
                self.visit_expr_mut(&mut cast.expr);
                let (inner, ty) = (&cast.expr, &cast.ty);
                if is_float_type(ty) {
                    *expr = parse_quote!(#root::__private::AsReal::<__Real>::convert(#inner));
                } else if !matches!(**inner, Expr::Lit(_)) {
                    *expr = parse_quote!((#root::__private::AsPlain::convert(#inner) as #ty));
                }
            }
            Expr::Path(path) => {
                let segments = &mut path.path.segments;
                let Some(last) = segments.last().map(|last| last.ident.clone()) else { return };
                let name = last.to_string();
                let limit = LIMITS.iter().find(|(constant, _)| {
                    name == *constant && segments.iter().any(|part| is_float(&part.ident))
                });
                if let Some((_, method)) = limit {
                    let method = Ident::new(method, last.span());
                    *expr = parse_quote!(<__Real as #root::num_traits::Float>::#method());
                } else if !name.contains(char::is_lowercase) && name.contains(char::is_uppercase) {
                    *expr = parse_quote!(#root::__private::Lift::<__Real>::lift(#path));
                } else if segments.len() == 2 && is_float(&segments[0].ident) {
                    *expr = if last == "from" {
                        parse_quote!((|x| <__Real as #root::Real>::constant(f64::from(x))))
                    } else {
                        parse_quote!(__Real::#last)
                    };
                } else if is_free && self.free.iter().all(|(name, _)| *name != last) {
                    self.free.push((last, expr.clone()));
                }
            }
            Expr::Field(_) if is_free => {
                let name = quote::format_ident!("__captured{}", self.free.len());
                self.free.push((name.clone(), std::mem::replace(expr, parse_quote!(#name))));
            }
            // A bare name that is called is a function, and not a variable to capture.
            Expr::Call(call) if matches!(&*call.func, Expr::Path(path) if path.path.segments.len() == 1) =>
            {
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            Expr::Let(binding) => {
                self.visit_expr_mut(&mut binding.expr);
                self.visit_pat_mut(&mut binding.pat);
            }
            Expr::ForLoop(looped) => self.scoped(|this| {
                this.visit_expr_mut(&mut looped.expr);
                this.visit_pat_mut(&mut looped.pat);
                this.visit_block_mut(&mut looped.body);
            }),
            Expr::If(_) | Expr::While(_) | Expr::Closure(_) => {
                self.scoped(|this| visit_mut::visit_expr_mut(this, expr))
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        local.init.iter_mut().for_each(|init| self.visit_local_init_mut(init));
        self.visit_pat_mut(&mut local.pat);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| visit_mut::visit_arm_mut(this, arm));
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        let is_float = |expr: &Expr| {
            expr.to_token_stream()
                .into_iter()
                .any(|token| matches!(syn::parse2(token.into()), Ok(Lit::Float(_))))
        };
        let has_float = match &*pattern {
            Pat::Lit(literal) => matches!(literal.lit, Lit::Float(_)),
            Pat::Range(range) => range.start.iter().chain(&range.end).any(|bound| is_float(bound)),
            _ => return visit_mut::visit_pat_mut(self, pattern),
        };
        if has_float {
            self.error = Some(Error::new_spanned(
                pattern,
                "a pattern cannot match a dual number: compare in an `if` or a guard",
            ));
        }
    }

    /// Rewrites the arguments of a macro that takes expressions, such as `assert!` or `vec!`.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let Ok(mut arguments) =
            call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        else {
            return;
        };
        let expressions = if call.path.is_ident("matches") { 1 } else { arguments.len() };
        arguments.iter_mut().take(expressions).for_each(|argument| self.visit_expr_mut(argument));
        call.tokens = arguments.to_token_stream();
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.bound.push(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            _ if is_float_type(ty) => *ty = parse_quote!(__Real),
            Type::Array(array) => self.visit_type_mut(&mut array.elem),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }

    /// An inner item cannot see the type parameter. Its constants are lifted where they are used.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
