//! The text of a module's `Model`. It owns its arena, or else borrows one and has its state saved elsewhere between runs.

use super::calls::Function;
use super::module::QUIET;
use super::side::Side;
use super::{Options, literal};

/// What its methods are made of.
pub(super) struct Parts<'a> {
    pub inputs: Side<'a>,
    pub outputs: Side<'a>,
    pub state: Side<'a>,
    /// The statements of a run.
    pub body: String,
    /// The statements that give the state its first values.
    pub resets: String,
    pub functions: &'a [Function],
}

/// How a module knows whether its state has been given its first values.
struct Flag {
    ty: &'static str,
    unset: &'static str,
    /// An expression that sets the flag at some place, and says whether it was set already.
    set: fn(&str) -> String,
}

impl Flag {
    /// The integers of a state mean something else under other weights, so then it starts again.
    fn new(options: &Options) -> Self {
        match options.has_weights_file {
            true => Self {
                ty: "Option<u32>",
                unset: "None",
                set: |flag| {
                    format!("{flag}.replace(weights.checksum()) == Some(weights.checksum())")
                },
            },
            false => Self {
                ty: "bool",
                unset: "false",
                set: |flag| format!("core::mem::replace(&mut {flag}, true)"),
            },
        }
    }
}

/// The text that differs between a model that owns its arena and one that borrows it.
struct Owner {
    /// The struct, and any items that go with it.
    items: String,
    /// The header of its `impl`, with its `new` and any other methods of its own.
    opening: String,
    /// Expressions that borrow the arena to read, and to write.
    words: [&'static str; 2],
    /// The place of the [`Flag`].
    started: &'static str,
    /// The body of `state`.
    state: String,
    /// The statements that bring the state into the arena, and that save it again.
    load: String,
    save: String,
}

/// For an arena of this many `words`.
pub(super) fn write(parts: &Parts<'_>, words: usize, options: &Options) -> String {
    let (flag, has_state) = (Flag::new(options), !parts.state.ports.is_empty());
    let own_flag = has_state.then_some(&flag);
    let Owner { items, opening, words: [read, write], started, state, load, save } =
        match options.has_shared_arena {
            true => borrowing(parts, words, own_flag, options.arena_section.as_deref()),
            false => owning(parts, words, own_flag),
        };
    let (weights, passed) =
        if options.has_weights_file { (", weights: &Weights<'_>", "weights") } else { ("", "") };
    let start = if has_state { format!("        self.start({passed});\n") } else { String::new() };
    let (mut parameters, mut notes, mut imports) = (weights.to_owned(), String::new(), "");
    for (number, function) in parts.functions.iter().enumerate() {
        parameters +=
            &format!(", function_{number}: &impl keepdim_autodiff::ScalarFn<{}>", function.arity);
        notes += &format!(
            "    ///\n    /// `function_{number}` is `{}`.\n",
            function.name.replace('`', "").escape_default()
        );
    }
    if options.has_hook {
        parameters += ", hook: &mut dyn FnMut(planned::Event)";
        notes += "    ///\n    /// `hook` is called before and after each of the [`LAYERS`].\n";
    }
    if options.has_weights_file {
        imports = "        #[allow(unused_imports)]\n        use keepdim_kernels::int8::*;\n";
    }
    let (unset, has_started) = (flag.unset, (flag.set)(started));
    let state_methods = format!(
        "
    /// The arrays that one run leaves for the next, to save or to replace.
    pub fn state(&mut self{weights}) -> State<'_> {{
{start}{state}    }}

    /// Puts the state back as it was exported.
    pub fn reset(&mut self) {{
        {started} = {unset};
    }}

    fn start(&mut self{weights}) {{
        if {has_started} {{
            return;
        }}
        let memory = &mut planned::Memory::new({write});
{}{save}    }}
",
        parts.resets
    );
    format!(
        "{items}
#[allow(unused_mut, unused_variables, clippy::too_many_arguments)]
{QUIET}
{opening}
    /// Where to write the inputs. A run uses their memory, so write all of them before each.
    pub fn inputs(&mut self) -> Inputs<'_> {{
{}    }}
{}
    /// Computes the outputs. It fails only for an index out of range, an integer division by zero,
    /// or a matrix that cannot be factorised.
{notes}    pub fn run(&mut self{parameters}) -> keepdim_kernels::Result<Outputs<'_>> {{
{imports}{start}{load}        let mut memory = planned::Memory::new({write});
{}        memory.finish()?;
{save}{}    }}
}}
",
        parts.inputs.value(write, "", ""),
        if has_state { &state_methods } else { "" },
        parts.body,
        parts.outputs.value(read, "Ok(", ")"),
    )
}

/// There is a `flag` if there is state.
fn owning(parts: &Parts<'_>, words: usize, flag: Option<&Flag>) -> Owner {
    let items = format!(
        "
/// The function, and all the memory that it needs.
{QUIET}
pub struct Model {{
    words: [u64; {words}],
{}}}

#[rustfmt::skip]
impl Default for Model {{
    fn default() -> Self {{
        Self::new()
    }}
}}
",
        flag.map(|flag| format!("    has_started: {},\n", flag.ty)).unwrap_or_default()
    );
    let opening = format!(
        "impl Model {{
    /// A model that is all zeros, so that a `static` of it takes no flash.
    pub const fn new() -> Self {{
        Self {{ words: [0; {words}]{} }}
    }}
",
        flag.map(|flag| format!(", has_started: {}", flag.unset)).unwrap_or_default()
    );
    let (words, (load, save)) = (["&self.words", "&mut self.words"], Default::default());
    let state = parts.state.value(words[1], "", "");
    Owner { items, opening, words, started: "self.has_started", state, load, save }
}

/// There is a `flag` if there is state. With a `section`, the module has an arena there to lend.
fn borrowing(parts: &Parts<'_>, words: usize, flag: Option<&Flag>, section: Option<&str>) -> Owner {
    let (mut load, mut save, mut offsets, mut total) =
        (String::new(), String::new(), Vec::new(), 0);
    for (port, offset) in parts.state.ports.iter().zip(&parts.state.offsets) {
        let (size, len) = (port.ty().dtype().bytes(), port.ty().bytes().div_ceil(8));
        let in_arena = format!("self.words[{}..{}]", offset * size / 8, offset * size / 8 + len);
        let saved = format!("self.saved.words[{total}..{}]", total + len);
        if len > 0 {
            load += &format!("        {in_arena}.copy_from_slice(&{saved});\n");
            save += &format!("        {saved}.copy_from_slice(&{in_arena});\n");
        }
        offsets.push(total * 8 / size);
        total += len;
    }
    let with_state = |text: &'static str| if flag.is_some() { text } else { "" };
    let items = format!(
        "
/// The least length of an arena.
{QUIET}
pub const ARENA_WORDS: usize = {words};
{}{}
/// The function, in an arena that it has been lent.
{QUIET}
pub struct Model<'a> {{
    words: &'a mut [u64],
{}}}
",
        section.map(placed_arena).unwrap_or_default(),
        flag.map(|flag| saved_item(total, flag)).unwrap_or_default(),
        with_state("    saved: &'a mut Saved,\n"),
    );
    let opening = format!(
        "impl<'a> Model<'a> {{
    /// It fails if `arena` has fewer than [`ARENA_WORDS`]. That may hold anything, and this writes nothing to it.
    pub fn new(arena: &'a mut [u64]{}) -> keepdim_kernels::Result<Self> {{
        Ok(Self {{ words: planned::first_words(arena, ARENA_WORDS)?{} }})
    }}

    /// The outputs of the last run, if nothing has written to the arena since.
    pub fn outputs(&self) -> Outputs<'_> {{
{}    }}
",
        with_state(", saved: &'a mut Saved"),
        with_state(", saved"),
        parts.outputs.value("self.words", "", ""),
    );
    let state = Side { offsets, ..parts.state }.value("&mut self.saved.words", "", "");
    Owner {
        items,
        opening,
        words: ["self.words"; 2],
        started: "self.saved.has_started",
        state,
        load,
        save,
    }
}

fn saved_item(words: usize, Flag { ty, unset, .. }: &Flag) -> String {
    format!(
        "
/// The state of a model between its runs, while the arena serves others.
#[derive(Clone)]
{QUIET}
pub struct Saved {{
    words: [u64; {words}],
    has_started: {ty},
}}

{QUIET}
impl Saved {{
    /// The first state. It is all zeros, so that a `static` of it takes no flash.
    pub const fn new() -> Self {{
        Self {{ words: [0; {words}], has_started: {unset} }}
    }}
}}

#[rustfmt::skip]
impl Default for Saved {{
    fn default() -> Self {{
        Self::new()
    }}
}}
"
    )
}

/// It is cleared here, since start-up code knows nothing of the section.
fn placed_arena(section: &str) -> String {
    format!(
        "
/// An arena in this module's link section.
///
/// # Safety
/// Nothing from an earlier call may still be in use.
#[allow(unsafe_code)]
{QUIET}
pub unsafe fn arena() -> &'static mut [u64] {{
    {}
    static mut WORDS: core::mem::MaybeUninit<[u64; ARENA_WORDS]> = core::mem::MaybeUninit::uninit();
    let words = (&raw mut WORDS).cast::<u64>();
    // SAFETY: the caller has the only access, and the words are written before they are lent.
    unsafe {{
        words.write_bytes(0, ARENA_WORDS);
        core::slice::from_raw_parts_mut(words, ARENA_WORDS)
    }}
}}
",
        literal::link_section(section)
    )
}
