//! `keepdim compile`.

use crate::calibration::{Calibration, describe};
use crate::model::{HINT, Model, Shapes, hint_if_open};
use crate::options::{Level, Options};
use crate::paths::{require_extension, shown};
use crate::{Result, output};
use keepdim::export::{self, Export};
use keepdim::firmware::{Target, c::Library};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx file.
    model: PathBuf,
    /// The .rs file to write, or to replace. With --c, the folder for the library and its header.
    #[arg(long, short, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    shapes: Shapes,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    fit: Fit,
    #[command(flatten)]
    c: ForC,
    #[command(flatten)]
    calibration: Calibration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fitting into firmware")]
struct Fit {
    /// Runs in an arena that the caller lends, so that models can share one. A C library always does.
    #[arg(long)]
    shared_arena: bool,
    /// Also has an arena to lend, in this link section.
    #[arg(long, value_name = "NAME")]
    arena_section: Option<String>,
    /// Places the weights in this link section.
    #[arg(long, value_name = "NAME", conflicts_with = "weights")]
    weights_section: Option<String>,
    /// Writes the weights and their scales to this .weights or .bin file, which the firmware reads in place.
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Has each run call a function of yours before and after each layer.
    #[arg(long)]
    hook: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For C")]
struct ForC {
    /// Writes libNAME.a and NAME.h. It needs Cargo, and the Rust target.
    #[arg(long, requires = "target")]
    c: bool,
    /// Rust's name for the target, such as thumbv7em-none-eabihf for a Cortex-M4F.
    #[arg(long, value_name = "TRIPLE", requires = "c")]
    target: Option<String>,
    /// Builds for this processor alone, such as cortex-m55 for Helium.
    #[arg(long, value_name = "NAME", requires = "c")]
    cpu: Option<String>,
    /// Optimises for speed or for size [default: 3].
    #[arg(long, value_name = "LEVEL", requires = "c")]
    opt_level: Option<Level>,
    /// What the files and the functions are named after [default: the model's file].
    #[arg(long, requires = "c")]
    name: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result {
    let Arguments { model, output: path, fit, c, .. } = arguments;
    let target = c.target.as_deref().map(|triple| Target { triple, cpu: c.cpu.as_deref() });
    match target {
        Some(target) => target.check().map_err(output::described)?,
        None => require_extension(path, &["rs"])?,
    }
    fit.weights.iter().try_for_each(|path| require_extension(path, &["weights", "bin"]))?;
    let (loaded, report) = arguments.calibration.apply(arguments.shapes.load(model)?, false)?;
    let module = export(&loaded, &fit.add_to(arguments.options.to_export(), c.c))?;

    let mut text = report.as_ref().map(describe).unwrap_or_default();
    text += &match target {
        Some(target) => c.save(&module, target, model, path)?,
        None => module.save(path).map(|()| shown(path))?,
    };
    let (constants, arena) = (module.constant_bytes(), module.arena_bytes());
    text += &format!(": {constants} bytes of constants, and an arena of {arena} bytes\n");
    if let Some((path, bytes)) = fit.weights.as_ref().zip(module.weights_file()) {
        module.save_weights(path)?;
        text += &format!("{}: {} bytes of those constants\n", shown(path), bytes.len());
    }
    Ok(output::print(text)?)
}

pub fn export(model: &Model, options: &export::Options) -> Result<Export> {
    Ok(match model {
        Model::Tflite(model) => match model.open_axes().first() {
            Some(open) => return Err(format!("{open}; {HINT}").into()),
            None => model.export_with(options)?,
        },
        Model::Onnx(model) => {
            model.fixed_inputs().map_err(hint_if_open)?;
            model.export_with(options)?
        }
    })
}

impl Fit {
    fn add_to(&self, mut options: export::Options, is_for_c: bool) -> export::Options {
        if self.shared_arena || is_for_c {
            options = options.with_shared_arena();
        }
        if self.weights.is_some() {
            options = options.with_weights_file();
        }
        if self.hook {
            options = options.with_hook();
        }
        options = self.arena_section.iter().fold(options, export::Options::with_arena_section);
        self.weights_section.iter().fold(options, export::Options::with_weights_section)
    }
}

impl ForC {
    /// Writes the library of the `model` at that path into `folder`, and says what it wrote.
    fn save(
        &self,
        module: &Export,
        target: Target<'_>,
        model: &Path,
        folder: &Path,
    ) -> Result<String> {
        let stem = || model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = self.name.clone().unwrap_or_else(stem);
        if name.is_empty() || name.contains(std::path::is_separator) {
            return Err("--name must be a name, and not a path".into());
        }
        std::fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", shown(folder)))?;
        let [archive, header] =
            [format!("lib{name}.a"), format!("{name}.h")].map(|it| folder.join(it));
        output::tell("note", format_args!("building the library for {}", target.triple));
        let (library, level) = (Library::new(module, &name), self.opt_level.unwrap_or_default());
        library.save(target, level.in_manifest(), &archive, &header).map_err(output::described)?;
        Ok(format!("{} and {}, with {}_run", shown(&archive), shown(&header), library.prefix()))
    }
}
