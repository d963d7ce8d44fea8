//! Reads the elements of stored tensors, from the model's own file or from side files.

use super::decode::Input;
use super::element;
use super::limits::Allowance;
use super::proto::{Extent, Header, Stored};
use crate::model::error::{Classify, Error, ErrorKind, Result, malformed, quoted};
use crate::{Backend, Dyn, Place, Tensor, Type};
use half::{bf16, f16};
use keepdim_shape::Shape;
use std::collections::HashSet;
use std::fs::File;
use std::io::SeekFrom;
use std::path::{Component, Path, PathBuf};

pub(super) struct Store<'a> {
    file: &'a mut dyn Input,
    /// The model's path, if it has one.
    path: Option<&'a Path>,
    side_files: HashSet<PathBuf>,
    allowance: Allowance,
}

impl<'a> Store<'a> {
    pub fn new(file: &'a mut dyn Input, path: Option<&'a Path>) -> Result<Self> {
        let allowance = Allowance::for_file(file.seek(SeekFrom::End(0))?);
        Ok(Self { file, path, side_files: HashSet::new(), allowance })
    }

    /// Counts `bytes` that the importer keeps.
    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.allowance.spend(bytes)
    }

    pub fn read(&mut self, Stored { header, extents }: &Stored) -> Result<Tensor> {
        let dtype = element::dtype(header.element.into()).or_kind(ErrorKind::Unsupported)?;
        if header.segment.is_some() {
            return Err(ErrorKind::Unsupported.because("a tensor in segments"));
        } else if header.sizes.len() > keepdim_shape::MAX_RANK {
            return Err(ErrorKind::Unsupported.because("a tensor of over 8 axes"));
        }
        let ty = Type::new(dtype, Shape::new(&header.sizes).or_malformed()?);
        let widen: Option<fn(u16) -> f32> = match element::name(header.element.into()) {
            Some("float16") => Some(|bits| f16::from_bits(bits).to_f32()),
            Some("bfloat16") => Some(|bits| bf16::from_bits(bits).to_f32()),
            _ => None,
        };
        let size = if widen.is_some() { 2 } else { dtype.bytes() };
        let needed = (ty.shape().count() as u64).saturating_mul(size as u64);
        let (mut side_file, side_extent);
        let (file, extents): (&mut dyn Input, _) = if header.is_in_side_file {
            (side_file, side_extent) = self.open(header, needed)?;
            (&mut side_file, std::slice::from_ref(&side_extent))
        } else {
            (self.file, &extents[..])
        };
        // A varint has at least one byte, so this bounds the tensor by the file before it is allocated.
        let most = extents.iter().map(|it| it.len * if it.are_varints { size as u64 } else { 1 });
        if most.sum::<u64>() < needed {
            return malformed(format!("it is {ty}, and the file has too few elements for that"));
        }
        self.allowance.spend(ty.bytes())?;
        let mut outcome = Ok(());
        let value = Dyn::upload(&Place::HOST, &ty, &mut |bytes| {
            outcome = fill(&mut bytes[..needed as usize], size, file, extents);
            normalize(bytes, ty, widen);
        });
        outcome.and_then(|()| Ok(Tensor::from_value(value.map_err(crate::Error::from)?)))
    }

    /// The side file of a tensor of `needed` bytes, and the part of it that holds those.
    fn open(&mut self, header: &Header, needed: u64) -> Result<(File, Extent)> {
        let field = |key| header.side_file.iter().rfind(|it| it.key == key).map(|it| &*it.value);
        let number =
            |key, default| field(key).map_or(Ok(default), |it| it.parse::<u64>().or_malformed());
        let location = field("location").unwrap_or_default();
        let in_file = |error: Error| error.at(format_args!("side file {}", quoted(location)));
        let path = self.locate(location).map_err(in_file)?;
        let file = File::open(&path).map_err(|error| in_file(error.into()))?;
        let (total, len) = (file.metadata()?.len(), number("length", needed)?);
        if self.side_files.insert(path) {
            self.allowance.add_file(total);
        }
        match total.checked_sub(number("offset", 0)?) {
            Some(from_end) if len <= from_end => {
                Ok((file, Extent { from_end, len, are_varints: false }))
            }
            _ => malformed("it is cut short").map_err(in_file),
        }
    }

    /// The real path of a side file, which must be in the model's folder. If the model is a link, as in a download
    /// cache, the folder that it points into counts too.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.path else {
            return malformed("a model that has side files must be loaded from its path");
        };
        let (location, outside) = (Path::new(location), "it is outside the model's folder");
        if !location.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            return malformed(outside);
        }
        let path = model.with_file_name(location).canonicalize()?;
        let folders =
            [model.with_file_name(".").canonicalize()?, model.canonicalize()?.with_file_name("")];
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return malformed(outside);
        } else if !path.is_file() {
            return malformed("it is not a plain file");
        }
        Ok(path)
    }
}

/// Fills `out` with the little-endian elements, each of `size` bytes, that `extents` hold.
fn fill(mut out: &mut [u8], size: usize, file: &mut dyn Input, extents: &[Extent]) -> Result<()> {
    let too_many = || ErrorKind::Malformed.because("it has more elements than its shape does");
    for extent in extents {
        file.seek(SeekFrom::End(-(extent.from_end as i64)))?;
        if !extent.are_varints {
            file.read_exact(out.split_off_mut(..extent.len as usize).ok_or_else(too_many)?)?;
            continue;
        }
        let mut bytes = vec![0; extent.len as usize];
        file.read_exact(&mut bytes)?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let value = prost::encoding::decode_varint(&mut rest).or_malformed()?;
            out.split_off_mut(..size)
                .ok_or_else(too_many)?
                .copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }
    if out.is_empty() { Ok(()) } else { malformed("it has fewer elements than its shape does") }
}

/// Turns the file's elements, which lie at the start of `bytes`, into those of `ty`.
fn normalize(bytes: &mut [u8], ty: Type, widen: Option<fn(u16) -> f32>) {
    if let Some(widen) = widen {
        // Going backward, no element is overwritten before it is read.
        for k in (0..ty.shape().count()).rev() {
            let value = widen(u16::from_le_bytes([bytes[2 * k], bytes[2 * k + 1]]));
            bytes[4 * k..][..4].copy_from_slice(&value.to_ne_bytes());
        }
    } else if ty.dtype() == crate::DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(ty.dtype().bytes()).for_each(<[u8]>::reverse);
    }
}
