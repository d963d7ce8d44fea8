//! Marks the *regions* of a scalar function: each `if`, loop and call whose only effects are its value and assignments to
//! plain variables.
//!
//! A tracer for the GPU runs the function once for each way through it. At the end of a region those ways join, so a
//! branch in a loop does not double their number at each turn. What is not marked is only slower to trace.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use std::hash::{DefaultHasher, Hash, Hasher};
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Expr, Ident, Stmt, parse_quote};

/// The methods of floats, integers and ranges that are known to change nothing.
const PURE: &str = "abs abs_sub acos acosh asin asinh atan atan2 atanh cbrt ceil clamp copysign cos cosh erf exp exp2 exp_m1 \
    floor fract hypot is_finite is_infinite is_nan is_sign_negative is_sign_positive len ln ln_1p log log10 log2 max min \
    mul_add pow powf powi recip rev round signum sin sin_cos sinh sqrt step_by tan tanh to_degrees to_radians trunc";

/// Marks `body`, whose function has these `parameters`, perhaps with the rest of its signature. `root` is the path of the crate.
pub fn mark(body: &mut Expr, parameters: TokenStream, root: &TokenTree) {
    let mut whole = Effects::of(body);
    let words =
        Vec::from_iter([parameters.clone(), body.to_token_stream()].map(|it| it.to_string()))
            .join(" ");
    let mentions = |word: &str| words.contains(word);
    // Through any of these, a call could change what the region does not name. And a branch that is coerced to a trait object
    // needs the type that is expected of it.
    let has_aliases = whole.has_impure_closure
        || [
            "& mut", "&mut", "ref mut", "_mut", "by_ref", "Cell", "Atomic", "Mutex", "Lock", "dyn ",
        ]
        .into_iter()
        .any(mentions);
    collect_names(parameters, &mut whole.bound);
    Marker { root, whole, has_aliases }.visit_expr_mut(body);
}

fn collect_names(tokens: TokenStream, names: &mut Vec<Ident>) {
    for token in tokens {
        match token {
            TokenTree::Ident(name) => names.push(name),
            TokenTree::Group(group) => collect_names(group.stream(), names),
            _ => {}
        }
    }
}

/// What an expression does, as far as its syntax shows.
#[derive(Default)]
struct Effects {
    /// The variables that it declares, with repeats, those of them that start with no value, and those that it assigns to.
    bound: Vec<Ident>,
    unset: Vec<Ident>,
    assigned: Vec<Ident>,
    /// Whether it may have other effects, jump out of itself, borrow, or make a closure.
    is_impure: bool,
    has_impure_closure: bool,
    /// The number of its own loops around the place that is being visited.
    loops: usize,
}

impl Effects {
    fn of(expr: &mut Expr) -> Self {
        let mut effects = Self::default();
        effects.visit_expr_mut(expr);
        effects
    }

    fn assign(&mut self, place: &Expr) {
        match place {
            Expr::Path(path) if path.path.get_ident().is_some() => {
                self.assigned.extend(path.path.get_ident().cloned())
            }
            Expr::Index(index) => self.assign(&index.expr),
            Expr::Field(field) => self.assign(&field.base),
            Expr::Tuple(tuple) => tuple.elems.iter().for_each(|part| self.assign(part)),
            _ => self.is_impure = true,
        }
    }
}

fn is_assignment(operator: &BinOp) -> bool {
    let text = operator.to_token_stream().to_string();
    text.ends_with('=') && !["==", "!=", "<=", ">="].contains(&&*text)
}

impl VisitMut for Effects {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let is_loop = matches!(expr, Expr::ForLoop(_) | Expr::While(_) | Expr::Loop(_));
        match expr {
            Expr::Assign(assignment) => self.assign(&assignment.left),
            Expr::Binary(binary) if is_assignment(&binary.op) => self.assign(&binary.left),
            Expr::Break(jump) => self.is_impure |= self.loops == 0 || jump.label.is_some(),
            Expr::Continue(jump) => self.is_impure |= self.loops == 0 || jump.label.is_some(),
            Expr::MethodCall(call) => {
                self.is_impure |= !PURE.split(' ').any(|name| call.method == name)
            }
            Expr::Return(_) | Expr::Try(_) | Expr::Reference(_) | Expr::Unsafe(_) => {
                self.is_impure = true
            }
            Expr::Closure(closure) => {
                let own = Self::of(&mut closure.body);
                // Its parameters may take their types from what is expected of the region.
                self.is_impure = true;
                self.has_impure_closure |=
                    own.is_impure || own.assigned.iter().any(|name| !own.bound.contains(name));
            }
            _ => {}
        }
        self.loops += usize::from(is_loop);
        visit_mut::visit_expr_mut(self, expr);
        self.loops -= usize::from(is_loop);
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        if local.init.is_none() {
            collect_names(local.pat.to_token_stream(), &mut self.unset);
        }
        visit_mut::visit_local_mut(self, local);
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.bound.push(pattern.ident.clone());
        self.is_impure |= pattern.by_ref.is_some();
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_macro_mut(&mut self, _: &mut syn::Macro) {
        self.is_impure = true;
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

struct Marker<'a> {
    root: &'a TokenTree,
    whole: Effects,
    has_aliases: bool,
}

impl Marker<'_> {
    fn note(&self, event: TokenStream) -> TokenStream {
        let root = self.root;
        quote!(#root::__private::note_region::<__Real>(#root::__private::Region::#event);)
    }

    /// The variables from outside that `expr` assigns to, if it is a region.
    fn variables(&self, expr: &mut Expr) -> Option<Vec<Ident>> {
        let is_helper = |call: &syn::ExprCall| {
            let Expr::Path(path) = &*call.func else { return false };
            !call.args.is_empty()
                && path
                    .path
                    .get_ident()
                    .is_some_and(|name| name.to_string().starts_with(char::is_lowercase))
        };
        let may_be =
            matches!(expr, Expr::If(_) | Expr::Match(_) | Expr::ForLoop(_) | Expr::While(_))
                || matches!(expr, Expr::Call(call) if is_helper(call));
        // As the value of a `let`, it could have no attribute.
        let may_be = may_be && !expr.to_token_stream().to_string().starts_with('#');
        let own = (may_be && !self.has_aliases)
            .then(|| Effects::of(expr))
            .filter(|own| !own.is_impure)?;
        let mut variables = Vec::new();
        for name in own.assigned {
            match [&own.bound, &self.whole.bound]
                .map(|names| names.iter().filter(|&it| *it == name).count())
            {
                [inside, all] if inside > 0 && inside == all => {}
                [0, all] if all > 0 && !self.whole.unset.contains(&name) => {
                    variables.extend((!variables.contains(&name)).then_some(name))
                }
                _ => return None,
            }
        }
        Some(variables)
    }
}

/// Whether a macro may print or panic, which a tracer must not let happen on a way that no element takes.
fn has_effects(call: &syn::Macro) -> bool {
    !["matches", "vec"].iter().any(|name| call.path.is_ident(name))
}

impl VisitMut for Marker<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let variables = self.variables(expr);
        match expr {
            Expr::Macro(call) if has_effects(&call.mac) => {
                let opaque = self.note(quote!(Opaque));
                return *expr = parse_quote!(({ #opaque #call }));
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
        let (root, Some(variables)) = (self.root, variables) else { return };
        let mut hasher = DefaultHasher::new();
        expr.to_token_stream().to_string().hash(&mut hasher);
        let mark = hasher.finish();
        let (enter, leave) = (self.note(quote!(Enter(#mark))), self.note(quote!(Leave)));
        let block = quote!({
            #[allow(unused_imports)]
            use #root::__private::Unjoinable as _;
            #enter
            let mut __value = #expr;
            #root::__private::Left::<__Real, _>(&mut __value, ::core::marker::PhantomData).note();
            #(#root::__private::Left::<__Real, _>(&mut #variables, ::core::marker::PhantomData).note();)*
            #leave
            __value
        });
        *expr =
            if let Expr::Call(_) = expr { parse_quote!((#block)) } else { parse_quote!(#block) };
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        visit_mut::visit_block_mut(self, block);
        let opaque = self.note(quote!(Opaque));
        for statement in std::mem::take(&mut block.stmts) {
            if matches!(&statement, Stmt::Macro(call) if has_effects(&call.mac)) {
                block.stmts.push(parse_quote!(#opaque));
            }
            block.stmts.push(statement);
        }
    }

    // These cannot see the type parameter, or must be constant.

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_pat_mut(&mut self, _: &mut syn::Pat) {}

    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
