//! Printing, in the manner of NumPy.

use crate::{Array, Backend, Result, Scalar, Type};
use core::fmt::{self, Write};

/// An array with more elements than this shows only the edges of its long axes.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
/// Every decimal of an `f64` after these is 0. `core` panics on a precision or width near 2^16, so those
/// zeros and the padding are written here.
const MOST_DECIMALS: usize = 1074;

/// Prints the elements, or the error. Floats get as many decimals as they need, up to 4, unless
/// the format gives a precision. A width applies to each element.
///
/// ```
/// # use keepdim::prelude::*;
/// let x = Tensor::new([[1.5, -2.0], [30.25, 4.0]]);
/// assert_eq!(x.to_string(), "[[ 1.50, -2.00],\n [30.25,  4.00]]");
/// assert_eq!(Tensor::arange(0..2000, 1, I32).to_string(), "[   0,    1,    2, ..., 1997, 1998, 1999]");
/// ```
impl<B: Backend> fmt::Display for Array<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = match self.ty() {
            Ok(ty) if ty.shape.count() == 0 => return f.write_str("[]"),
            ty => ty.and_then(|ty| self.nth(0).map(|_| ty)),
        };
        match ty {
            Ok(ty) => {
                let printer = Printer::new(self, &ty, f.precision());
                Printer { width: printer.width.max(f.width().unwrap_or(0)), ..printer }
                    .write(f, 0, 0)
            }
            Err(error) => write!(f, "<failed: {error}>"),
        }
    }
}

/// As `Display`, followed by the dtype and the shape.
impl<B: Backend> fmt::Debug for Array<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `jit` compares settings by this form, in which no element is left out.
        if B::DEFERS && f.sign_minus() {
            return write!(f, "{:?}", (self.ty(), self.is_tracked(), self.digest()));
        }
        fmt::Display::fmt(self, f)?;
        self.ty().map_or(Ok(()), |ty| write!(f, " {ty}"))
    }
}

impl<B: Backend> Array<B> {
    /// The 128-bit FNV-1a hash of its elements.
    fn digest(&self) -> Result<u128> {
        let (ty, mut hash, mut buffer) =
            (self.ty()?, 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d_u128, [0; 1024]);
        for start in (0..ty.bytes()).step_by(buffer.len()) {
            let bytes = &mut buffer[..(ty.bytes() - start).min(1024)];
            B::download(&self.value, start / ty.dtype.bytes(), bytes)?;
            for &byte in &*bytes {
                hash = (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
            }
        }
        Ok(hash)
    }
}

struct Printer<'a, B: Backend> {
    array: &'a Array<B>,
    sizes: &'a [usize],
    abbreviates: bool,
    is_scientific: bool,
    decimals: usize,
    width: usize,
}

impl<'a, B: Backend> Printer<'a, B> {
    fn new(array: &'a Array<B>, ty: &'a Type, precision: Option<usize>) -> Self {
        let abbreviates = ty.shape.count() > THRESHOLD;
        let mut printer = Self {
            array,
            sizes: &ty.shape,
            abbreviates,
            is_scientific: false,
            decimals: 0,
            width: 0,
        };
        let (mut least, mut greatest, mut decimals) = (f64::INFINITY, 0.0_f64, 1);
        printer.for_each_shown(0, 0, &mut |element| {
            if let Scalar::Float(x) = element
                && x.is_finite()
                && x != 0.0
            {
                (least, greatest) = (least.min(x.abs()), greatest.max(x.abs()));
                let digits = libm::round(x * 1e4) as i64;
                decimals = decimals
                    .max(4 - [10, 100, 1000].iter().filter(|&&unit| digits % unit == 0).count());
            }
        });
        printer.is_scientific =
            greatest >= 1e8 || least < 1e-4 || greatest < 1e-2 && least <= greatest;
        printer.decimals = precision.unwrap_or(if printer.is_scientific { 4 } else { decimals });
        let mut width = 0;
        printer.for_each_shown(0, 0, &mut |element| width = width.max(printer.length(element)));
        Self { width, ..printer }
    }

    /// The positions shown on `axis`, with `None` for the gap.
    fn shown(&self, axis: usize) -> impl Iterator<Item = Option<usize>> {
        let size = self.sizes[axis];
        let has_gap = self.abbreviates && size > 2 * EDGE;
        let (head, tail) = if has_gap { (EDGE, size - EDGE) } else { (size, size) };
        (0..head).map(Some).chain(has_gap.then_some(None)).chain((tail..size).map(Some))
    }

    fn for_each_shown(&self, axis: usize, flat: usize, f: &mut dyn FnMut(Scalar)) {
        match self.sizes.get(axis) {
            Some(size) => self
                .shown(axis)
                .flatten()
                .for_each(|k| self.for_each_shown(axis + 1, flat * size + k, f)),
            None => self.array.nth(flat).into_iter().for_each(f),
        }
    }

    fn write_element(&self, out: &mut dyn Write, element: Scalar) -> fmt::Result {
        let decimals = self.decimals.min(MOST_DECIMALS);
        let mut out = Zeros { out, count: self.decimals - decimals };
        match element {
            Scalar::Float(x) if !x.is_finite() => write!(out.out, "{x}"),
            Scalar::Float(x) if self.is_scientific => write!(out, "{x:.decimals$e}"),
            Scalar::Float(x) => write!(out, "{x:.decimals$}").and_then(|()| out.flush()),
            other => write!(out.out, "{other}"),
        }
    }

    fn length(&self, element: Scalar) -> usize {
        let mut length = Length(0);
        let _ = self.write_element(&mut length, element);
        length.0
    }

    fn write(&self, out: &mut dyn Write, axis: usize, flat: usize) -> fmt::Result {
        let Some(size) = self.sizes.get(axis) else {
            let element = self.array.nth(flat).or(Err(fmt::Error))?;
            (self.length(element)..self.width).try_for_each(|_| out.write_char(' '))?;
            return self.write_element(out, element);
        };
        let (indent, inner_axes) = (axis + 1, self.sizes.len() - axis - 1);
        let per_line = ((LINE_WIDTH - indent) / (self.width + 2)).max(1);
        out.write_char('[')?;
        for (count, position) in self.shown(axis).enumerate() {
            match inner_axes {
                _ if count == 0 => {}
                0 if count % per_line != 0 => out.write_str(", ")?,
                _ => write!(out, ",{:\n<lines$}{:indent$}", "", "", lines = inner_axes.max(1))?,
            }
            match position {
                Some(k) => self.write(out, axis + 1, flat * size + k)?,
                None => out.write_str("...")?,
            }
        }
        out.write_char(']')
    }
}

/// Counts what is written to it.
struct Length(usize);

impl Write for Length {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text.len();
        Ok(())
    }
}

/// Passes a number on, with `count` more zeros before its exponent.
struct Zeros<'a> {
    out: &'a mut dyn Write,
    count: usize,
}

impl Zeros<'_> {
    fn flush(&mut self) -> fmt::Result {
        (0..core::mem::take(&mut self.count)).try_for_each(|_| self.out.write_char('0'))
    }
}

impl Write for Zeros<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Some(exponent) = text.find('e') else { return self.out.write_str(text) };
        self.out.write_str(&text[..exponent])?;
        self.flush()?;
        self.out.write_str(&text[exponent..])
    }
}
