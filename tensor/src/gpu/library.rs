//! Adds to a shader the functions under `wgsl` that it calls.
//!
//! WGSL has no generics, so each function's name ends in a type. In those files, one that ends in `_T` stands for any type,
//! `_F` for any float and `_I` for any integer, and in its body `T` is that type. The most specific one is taken.

use keepdim_kernels::coefficients::{f32 as single, f64 as double};
use std::collections::{HashMap, HashSet};
use std::fmt::LowerExp;
use std::sync::LazyLock;

const FILES: [&str; 4] = [
    include_str!("wgsl/bits.wgsl"),
    include_str!("wgsl/arithmetic.wgsl"),
    include_str!("wgsl/functions.wgsl"),
    include_str!("wgsl/random.wgsl"),
];

/// The text of each function, by its name. The polynomials are those of the CPU's kernels.
static FUNCTIONS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let mut functions = HashMap::new();
    for file in FILES {
        for function in file.split("\nfn ").skip(1) {
            let name = function.split('(').next().unwrap_or_default();
            let lines = function.lines().filter(|line| !line.trim_start().starts_with("//"));
            functions.insert(name.to_owned(), format!("fn {}\n", Vec::from_iter(lines).join("\n")));
        }
    }
    let series = [
        ("exp", single::EXP, double::EXP),
        ("log", single::LOG, double::LOG),
        ("erf", single::ERF, double::ERF),
        ("sin", single::SIN, double::SIN),
        ("cos", single::COS, double::COS),
        ("atan", single::ATAN, double::ATAN),
    ];
    for (name, single, double) in series {
        functions.extend([polynomial(name, "f32", single), polynomial(name, "f64", double)]);
    }
    functions
});

fn polynomial(name: &str, ty: &str, coefficients: &[impl LowerExp]) -> (String, String) {
    let terms = coefficients.iter().rev().map(|coefficient| format!("{ty}({coefficient:e})"));
    let sum = terms.reduce(|sum, term| format!("({sum}) * x + {term}")).unwrap_or_default();
    let name = format!("{name}_series_{ty}");
    let text = format!("fn {name}(x: {ty}) -> {ty} {{ return {sum}; }}\n");
    (name, text)
}

/// Words and what is between them, in turn.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let chunks = text.as_bytes().chunk_by(move |a, b| is_word(a) == is_word(b));
    chunks.filter_map(|piece| str::from_utf8(piece).ok())
}

fn function(name: &str) -> Option<String> {
    let (stem, ty) = name.rsplit_once('_')?;
    let class = if ty.starts_with('f') { "F" } else { "I" };
    let text = [ty, class, "T"].iter().find_map(|end| FUNCTIONS.get(&format!("{stem}_{end}")))?;
    let concrete = |word: &str| match word.rsplit_once('_') {
        _ if word == "T" => ty.to_owned(),
        Some((stem, "T" | "F" | "I")) => format!("{stem}_{ty}"),
        _ => word.to_owned(),
    };
    Some(pieces(text).map(concrete).collect())
}

pub(super) fn link(shader: &str) -> String {
    let (mut whole, mut waiting, mut seen) =
        (String::new(), vec![shader.to_owned()], HashSet::new());
    while let Some(text) = waiting.pop() {
        let names =
            pieces(&text).filter(|word| word.contains('_') && seen.insert(word.to_string()));
        waiting.extend(names.filter_map(function));
        whole += &text;
    }
    if whole.contains("f64") { format!("enable wgpu_f64;\n{whole}") } else { whole }
}
