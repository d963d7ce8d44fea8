//! The Rust that gives a module the functions of its header.

use super::{Library, STATUSES};

pub(super) fn write(library: &Library<'_>) -> String {
    let (name, words) = (&library.prefix, library.words());
    let (has_state, has_file) = (!library.export.state().is_empty(), library.has_weights_file());
    let only = |is_wanted: bool, text: &'static str| if is_wanted { text } else { "" };
    // Statements that give `model`, and `weights` if it takes them, or else return a status.
    let ready = format!(
        "if context.arena.is_null() {{ return BAD_ARENA }}
    {}
    let Some(mut model) = context.model() else {{ return BAD_ARENA }};",
        only(has_file, "let Some(weights) = context.weights else { return NO_WEIGHTS };"),
    );
    let mut functions = String::new();
    let mut add = |suffix: &str, rest: &str| {
        functions +=
            &format!("\n#[unsafe(no_mangle)]\npub unsafe extern \"C\" fn {name}_{suffix}{rest}\n");
    };
    for (side, position, port) in library.ports() {
        let (field, own) = (port.field(), format!("{side}_{position}"));
        let pointer = match side {
            "input" => format!("model.inputs().{field}.as_mut_ptr()"),
            _ => format!("model.outputs().{field}.as_ptr().cast_mut()"),
        };
        let body = format!("context.model().map_or(null_mut(), |mut model| {pointer}.cast())");
        add(&own, &format!("(context: &mut Context) -> *mut c_void {{ {body} }}"));
        if port.scaling().is_some() {
            let (count, weights) = (port.ty().shape().count(), only(has_file, "&weights, "));
            let (verb, pointer, statement) = match side {
                "input" => {
                    ("quantize", "&", format!("model.inputs().quantize_{field}({weights}values)"))
                }
                _ => (
                    "dequantize",
                    "&mut ",
                    format!("*values = model.outputs().dequantize_{field}({weights})"),
                ),
            };
            let body = format!("{ready}\n    {statement};\n    OK");
            add(
                &format!("{own}_{verb}"),
                &format!(
                    "(context: &mut Context, values: {pointer}[f32; {count}]) -> c_int {{\n    {body}\n}}"
                ),
            );
        }
        for (part, ty) in [("scale", "f32"), ("zero_point", "i32")] {
            let owner = if side == "input" { "Inputs" } else { "Outputs" };
            let value = format!("model::{owner}::{field}_quantization(&weights).{part}().into()");
            let body = format!("context.weights.map(|weights| {value}).unwrap_or_default()");
            if has_file && port.scaling().is_some() {
                add(&format!("{own}_{part}"), &format!("(context: &Context) -> {ty} {{ {body} }}"));
            }
        }
    }
    add(
        "init",
        &format!(
            "(context: *mut Context, arena: *mut u64, bytes: usize) -> c_int {{
    let is_good = !arena.is_null() && arena.addr() % 8 == 0 && bytes >= model::ARENA_BYTES;
    let arena = if is_good {{ arena }} else {{ null_mut() }};
    context.write(Context {{ arena, {}{}{}}});
    if is_good {{ OK }} else {{ BAD_ARENA }}
}}",
            only(has_state, "saved: model::Saved::new(), "),
            only(has_file, "weights: None, "),
            only(library.has_hook, "hook: (None, null_mut()), "),
        ),
    );
    let reset = only(has_state, "if let Some(mut model) = context.model() { model.reset() }");
    add("reset", &format!("(context: &mut Context) {{ {reset} }}"));
    add(
        "run",
        &format!(
            "(context: &mut Context) -> c_int {{
    {}
    {ready}
    if model.run({}{}).is_ok() {{ OK }} else {{ FAILED }}
}}",
            only(library.has_hook, TELL),
            only(has_file, "&weights, "),
            only(library.has_hook, "&mut tell"),
        ),
    );
    for (is_wanted, suffix, rest) in [
        (has_file, "set_weights", SET_WEIGHTS),
        (
            library.has_hook,
            "set_hook",
            "(context: &mut Context, hook: Hook, data: *mut c_void) { context.hook = (hook, data) }",
        ),
        (library.has_own_arena, "arena", "() -> *mut u64 { model::arena().as_mut_ptr() }"),
    ] {
        if is_wanted {
            add(suffix, rest);
        }
    }
    let status = |(number, (status, _))| format!("const {status}: c_int = {number};\n");
    format!(
        "#![no_std]
#![allow(unused, unsafe_op_in_unsafe_fn)]

mod model;

use core::ffi::{{c_int, c_void}};
use core::ptr::null_mut;

{}
type Hook = Option<unsafe extern \"C\" fn(*mut c_void, usize, c_int)>;

pub struct Context {{
    /// Null unless it is good.
    arena: *mut u64,
    {}{}{}
}}

const _: () = assert!(size_of::<Context>() <= size_of::<[u64; {words}]>());
const _: () = assert!(align_of::<Context>() <= align_of::<u64>());

impl Context {{
    unsafe fn model(&mut self) -> Option<model::Model<'_>> {{
        let arena = core::ptr::slice_from_raw_parts_mut(self.arena, model::ARENA_WORDS).as_mut()?;
        model::Model::new(arena{}).ok()
    }}
}}

/// The kernels give errors and do not panic, but a library with no `std` must have this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {{
    loop {{}}
}}
{functions}",
        String::from_iter(STATUSES.into_iter().enumerate().map(status)),
        only(has_state, "saved: model::Saved, "),
        only(has_file, "weights: Option<model::Weights<'static>>, "),
        only(library.has_hook, "hook: (Hook, *mut c_void),"),
        only(has_state, ", &mut self.saved"),
    )
}

const TELL: &str = "
    let (hook, data) = context.hook;
    let mut tell = |event| match (hook, event) {
        (Some(hook), keepdim_kernels::planned::Event::Begin(layer)) => hook(data, layer, 0),
        (Some(hook), keepdim_kernels::planned::Event::End(layer)) => hook(data, layer, 1),
        _ => {}
    };";

const SET_WEIGHTS: &str = "(context: &mut Context, file: *const u8, bytes: usize) -> c_int {
    use keepdim_kernels::weights::Error;
    let Some(file) = core::ptr::slice_from_raw_parts(file, bytes.min(isize::MAX as usize)).as_ref() else {
        return WEIGHTS_NOT_FOUND;
    };
    match model::Weights::open(file) {
        Ok(weights) => {
            context.weights = Some(weights);
            OK
        }
        Err(Error::Misaligned) => WEIGHTS_MISALIGNED,
        Err(Error::Version) => WEIGHTS_VERSION,
        Err(Error::Truncated) => WEIGHTS_TRUNCATED,
        Err(Error::Damaged) => WEIGHTS_DAMAGED,
        Err(Error::OtherModel) => WEIGHTS_OTHER_MODEL,
        Err(_) => WEIGHTS_NOT_FOUND,
    }
}";
