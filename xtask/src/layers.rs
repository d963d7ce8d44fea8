//! Checks that each folder of `tensor/src` imports only from those before it.
//!
//! It reads tokens and not syntax trees, so that it sees the paths inside macros too.

use crate::shell::root;
use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::HashMap;
use std::fs;
use std::path::Path;

/// The modules of `keepdim`. `docs/architecture.md` says what each holds.
const ORDER: &[&str] = &[
    "printable",
    "storage",
    "ir",
    "passes",
    "loops",
    "cpu",
    "gpu",
    "runtime",
    "nn",
    "prelude",
    "ndarray_0_17",
    "export",
    "model",
    "quantize",
    "files",
    "firmware",
];

/// The modules that describe work for any target, and so must not name the CPU's vector kernels.
const NEUTRAL: [&str; 3] = ["ir", "passes", "loops"];

pub fn run() -> Result<()> {
    let sources = root().join("tensor/src");
    let (homes, mut problems) = (homes(&fs::read_to_string(sources.join("lib.rs"))?)?, Vec::new());
    let mut waiting = vec![sources.clone()];
    while let Some(path) = waiting.pop() {
        let relative = path.strip_prefix(&sources)?;
        // The command is a crate of its own.
        if path.is_dir() && relative != Path::new("bin") {
            waiting.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        } else if path.extension().is_some_and(|it| it == "rs") && relative != Path::new("lib.rs") {
            let found = violations(relative, &fs::read_to_string(&path)?, &homes)?;
            problems.extend(
                found.iter().map(|problem| format!("tensor/src/{}: {problem}", relative.display())),
            );
        }
    }
    problems.sort();
    problems.dedup();
    ensure!(
        problems.is_empty(),
        "imports must follow the order {}:\n{}",
        ORDER.join(", "),
        problems.join("\n")
    );
    Ok(())
}

fn tokens(source: &str) -> Result<Vec<TokenTree>> {
    Ok(source.parse::<TokenStream>().map_err(|error| anyhow!("{error}"))?.into_iter().collect())
}

/// The module of each name that `lib.rs` declares or re-exports from one.
fn homes(lib: &str) -> Result<HashMap<String, String>> {
    let mut homes =
        HashMap::from_iter(ORDER.iter().map(|&name| (name.to_owned(), name.to_owned())));
    let tokens = tokens(lib)?;
    for (position, pair) in tokens.windows(2).enumerate() {
        let module = pair[1].to_string();
        if pair[0].to_string() == "use" && ORDER.contains(&&*module) {
            homes.extend(
                heads(&tokens[position + 2..]).into_iter().map(|(name, _)| (name, module.clone())),
            );
        }
    }
    Ok(homes)
}

/// If `tokens` start with `::`, each name that comes next, with the tokens after it. Braces give several.
fn heads(tokens: &[TokenTree]) -> Vec<(String, Vec<TokenTree>)> {
    fn of_item(tokens: &[TokenTree]) -> Vec<(String, Vec<TokenTree>)> {
        match tokens {
            [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
                let inner = Vec::from_iter(group.stream());
                inner.split(|token| token.to_string() == ",").flat_map(of_item).collect()
            }
            // No path is longer than this.
            [name, rest @ ..] => vec![(name.to_string(), rest.iter().take(48).cloned().collect())],
            [] => Vec::new(),
        }
    }
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..]
            if [a.as_char(), b.as_char()] == [':'; 2] =>
        {
            of_item(rest)
        }
        _ => Vec::new(),
    }
}

/// The names in the crate's root that a path reaches, given what follows its start in a module at `depth`.
fn root_names(tokens: &[TokenTree], depth: usize) -> Vec<String> {
    let each = |(name, rest): (String, Vec<TokenTree>)| match depth {
        0 => vec![name],
        _ if name == "super" => root_names(&rest, depth - 1),
        _ => Vec::new(),
    };
    heads(tokens).into_iter().flat_map(each).collect()
}

/// Collects the root's names that `tokens` use. Another crate's module `fused` is listed under that name.
fn collect(tokens: &[TokenTree], depth: usize, names: &mut Vec<String>) {
    for (position, token) in tokens.iter().enumerate() {
        let rest = &tokens[position + 1..];
        match token {
            TokenTree::Group(group) => {
                let is_module = position >= 2
                    && matches!(&tokens[position - 2], TokenTree::Ident(word) if word == "mod");
                collect(&Vec::from_iter(group.stream()), depth + usize::from(is_module), names);
            }
            TokenTree::Ident(word) if word == "crate" => names.extend(root_names(rest, 0)),
            TokenTree::Ident(word) if word == "super" => names.extend(root_names(rest, depth - 1)),
            TokenTree::Ident(word) if word == "keepdim_kernels" || word == "kernels" => {
                names.extend(root_names(rest, 0).into_iter().filter(|name| name == "fused"));
            }
            _ => {}
        }
    }
}

/// What is wrong with the file at `path` within `tensor/src`.
fn violations(path: &Path, source: &str, homes: &HashMap<String, String>) -> Result<Vec<String>> {
    let stem = path.with_extension("");
    let modules =
        Vec::from_iter(stem.iter().map(|part| part.to_string_lossy()).filter(|part| part != "mod"));
    let rank = |module: &str| ORDER.iter().position(|&known| known == module);
    let own = rank(&modules[0])
        .with_context(|| format!("give `{}` a place in xtask/src/layers.rs", modules[0]))?;
    let mut names = Vec::new();
    collect(&tokens(source)?, modules.len(), &mut names);
    let problem = |name: &String| match homes.get(name) {
        Some(home) if rank(home) > Some(own) => {
            Some(format!("`{name}` belongs to `{home}`, which comes later"))
        }
        None if name == "*" || name == "self" => {
            Some("it imports the whole crate, which hides what it uses".into())
        }
        None if name == "fused" && NEUTRAL.contains(&ORDER[own]) => {
            Some("it uses the CPU's `kernels::fused`".into())
        }
        _ => None,
    };
    Ok(names.iter().filter_map(problem).collect())
}

#[test]
fn every_form_of_a_downward_import_is_found() {
    let homes =
        homes("pub use runtime::{Dyn, Tensor}; pub use storage::Cpu; pub use keepdim_autodiff::*;")
            .unwrap();
    let count =
        |path: &str, source: &str| violations(Path::new(path), source, &homes).unwrap().len();
    for source in [
        "use crate::cpu::eager;",
        "use crate::{Type, storage::Dense, runtime::{Lazy, Plan}};",
        "fn f() -> crate::Tensor { todo!() }",
        "fn f() { assert!(crate::loops::distinct(vec![]).is_empty()) }",
        "use super::super::cpu;",
        "use super::{Graph, super::Dyn};",
        "use crate::*;",
        "use keepdim_kernels::{View, fused::Tile};",
    ] {
        assert_eq!(count("ir/value.rs", source), 1, "{source}");
    }
    assert_eq!(count("ir/mod.rs", "use super::passes;"), 1);
    for source in [
        "use crate::{Cpu, Type, ir::Graph, storage::Dense};",
        "/// See [`crate::Tensor`].\npub(crate) fn f() {}",
        "use super::*; mod tests { use super::super::*; }",
    ] {
        assert_eq!(count("ir/value.rs", source), 0, "{source}");
    }
    assert!(violations(Path::new("npu/mod.rs"), "", &homes).is_err());
}
