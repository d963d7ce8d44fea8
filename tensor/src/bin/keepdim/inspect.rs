//! `keepdim inspect`.

use crate::output::{self, Table};
use crate::{Result, input::Input, layers, model, model::Shapes, options::Options};
use keepdim::{DType, Element, Tensor};
use std::fmt::Debug;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    shapes: Shapes,
    #[command(flatten)]
    options: Options,
}

/// Arrays that cannot be read are listed too, and then reported.
pub fn run(arguments: &Arguments) -> Result {
    if model::is_model(&arguments.input.file) {
        if arguments.input.has_options() {
            return Err("--only and --limit are for files of arrays, and not for a model".into());
        }
        return layers::run(
            &arguments.shapes.load(&arguments.input.file)?,
            &arguments.options.to_export(),
        );
    } else if arguments.shapes.are_given() {
        return Err("--shape is for a model, and not for a file of arrays".into());
    } else if arguments.options.are_given() {
        return Err(
            "flags that say how to compile are for a model, and not for a file of arrays".into()
        );
    }
    let mut reader = arguments.input.open()?;
    let (mut arrays, mut errors) = (Table::new(["name", "dtype", "shape", "range"]), Vec::new());
    let entries = reader.entries().to_vec();
    for entry in &entries {
        let range = reader.read(entry.name()).and_then(|tensor| Ok(range(&tensor)?));
        let range = range.unwrap_or_else(|error| {
            errors.push(error);
            "not read".into()
        });
        arrays.push([entry.name(), entry.stored_as(), &format!("{:?}", entry.shape()), &range]);
    }
    output::print(&arrays)?;
    if !reader.metadata().is_empty() {
        let mut metadata = Table::new(["metadata", "value"]);
        reader.metadata().iter().for_each(|(key, value)| metadata.push([key, value]));
        output::print(format_args!("\n{metadata}"))?;
    }
    let last = errors.pop();
    errors.iter().for_each(|error| output::tell("error", error));
    last.map_or(Ok(()), |error| Err(error.into()))
}

fn range(tensor: &Tensor) -> keepdim::Result<String> {
    match tensor.dtype()? {
        DType::F32 => range_of::<f32>(tensor),
        DType::F64 => range_of::<f64>(tensor),
        DType::Bool => range_of::<bool>(tensor),
        DType::U8 => range_of::<u8>(tensor),
        DType::I8 => range_of::<i8>(tensor),
        _ => range_of::<i64>(&tensor.cast(DType::I64)),
    }
}

/// NaNs are counted apart, so that one of them does not hide the range of the rest.
fn range_of<T: Element + PartialOrd + Debug>(tensor: &Tensor) -> keepdim::Result<String> {
    let (mut ends, mut nans) = (None, 0_usize);
    for value in tensor.to_vec::<T>()? {
        match &mut ends {
            _ if value.partial_cmp(&value).is_none() => nans += 1,
            None => ends = Some((value, value)),
            Some((least, _)) if value < *least => *least = value,
            Some((_, most)) if value > *most => *most = value,
            Some(_) => {}
        }
    }
    Ok(match (ends, nans) {
        (None, 0) => "empty".into(),
        (None, _) => "all NaN".into(),
        (Some((least, most)), 0) => format!("{least:?} to {most:?}"),
        (Some((least, most)), _) => format!("{least:?} to {most:?}, and {nans} NaN"),
    })
}
