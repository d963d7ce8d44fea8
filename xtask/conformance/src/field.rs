//! The compact form of a case: JSON that can be read in place, through a small window.
//!
//! A value is a tag byte, then for a number 8 bytes, and for a text, a list or a map a `u32` length
//! and that many bytes, all little-endian. A map is a list of keys and values in turn. The form is
//! made afresh for each run, and is not for storage.

use crate::outcome::{Checked, Stop};
use keepdim_autodiff::Scalar;
use keepdim_autodiff::shape::Integers;

/// Where encoded cases are read from: memory, or a file on the host of an emulated board.
pub trait Stream {
    /// Fills `out` from `offset`, and says whether the stream had that many bytes.
    fn read(&self, offset: usize, out: &mut [u8]) -> bool;
}

impl<T: AsRef<[u8]>> Stream for T {
    fn read(&self, offset: usize, out: &mut [u8]) -> bool {
        let bytes = self.as_ref().get(offset..).and_then(|rest| rest.get(..out.len()));
        bytes.map(|bytes| out.copy_from_slice(bytes)).is_some()
    }
}

pub(crate) mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const LIST: u8 = 6;
    pub const MAP: u8 = 7;
}

/// A text, cut short if it does not fit.
pub(crate) type Text = heapless::String<96>;

/// One value in a stream.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    stream: &'a dyn Stream,
    tag: u8,
    /// Where its content starts and ends.
    start: usize,
    pub end: usize,
}

impl<'a> Field<'a> {
    pub fn at(stream: &'a dyn Stream, offset: usize) -> Option<Self> {
        let (mut tag, mut len) = ([0], [0; 4]);
        stream.read(offset, &mut tag).then_some(())?;
        let (start, len) = match tag[0] {
            tag::INTEGER | tag::FLOAT => (offset + 1, 8),
            tag::TEXT.. => (
                offset + 5,
                stream.read(offset + 1, &mut len).then(|| u32::from_le_bytes(len) as usize)?,
            ),
            _ => (offset + 1, 0),
        };
        Some(Self { stream, tag: tag[0], start, end: start.checked_add(len)? })
    }

    fn expect(self, tag: u8, what: &str) -> Checked<Self> {
        if self.tag == tag { Ok(self) } else { Err(Stop::malformed(what)) }
    }

    pub fn is_list(self) -> bool {
        self.tag == tag::LIST
    }

    pub fn is_text(self) -> bool {
        self.tag == tag::TEXT
    }

    /// Itself, unless it is `null`.
    pub fn optional(self) -> Option<Self> {
        (self.tag != tag::NULL).then_some(self)
    }

    fn children(self) -> impl Iterator<Item = Self> + Clone {
        let child =
            move |offset| if offset < self.end { Self::at(self.stream, offset) } else { None };
        core::iter::successors(child(self.start), move |last| child(last.end))
    }

    pub fn items(self) -> Checked<impl Iterator<Item = Self> + Clone> {
        Ok(self.expect(tag::LIST, "a list")?.children())
    }

    pub fn item(self, position: usize) -> Checked<Self> {
        self.items()?.nth(position).ok_or_else(|| Stop::malformed("a longer list"))
    }

    /// The value of `key`, if this is a map that has one other than `null`.
    pub fn find(self, key: &str) -> Option<Self> {
        let mut children = (self.tag == tag::MAP).then_some(self)?.children();
        loop {
            let (name, value) = (children.next()?, children.next()?);
            if name.end - name.start == key.len() && name.text().is_ok_and(|name| name == key) {
                return value.optional();
            }
        }
    }

    pub fn get(self, key: &str) -> Checked<Self> {
        self.find(key).ok_or_else(|| Stop::malformed(key))
    }

    pub fn text(self) -> Checked<Text> {
        let mut bytes = [0; 96];
        let len = (self.expect(tag::TEXT, "a text")?.end - self.start).min(bytes.len());
        self.stream.read(self.start, &mut bytes[..len]);
        let text = bytes[..len].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Ok(text.try_into().unwrap_or_default())
    }

    pub fn scalar(self) -> Checked<Scalar> {
        let mut bytes = [0; 8];
        Ok(match self.tag {
            tag::FALSE | tag::TRUE => Scalar::Bool(self.tag == tag::TRUE),
            tag::INTEGER if self.stream.read(self.start, &mut bytes) => {
                Scalar::Integer(i64::from_le_bytes(bytes))
            }
            tag::FLOAT if self.stream.read(self.start, &mut bytes) => {
                Scalar::Float(f64::from_le_bytes(bytes))
            }
            _ => Scalar::Float(match self.text().as_deref() {
                Ok("nan") => f64::NAN,
                Ok("inf") => f64::INFINITY,
                Ok("-inf") => f64::NEG_INFINITY,
                _ => return Err(Stop::malformed("a number")),
            }),
        })
    }

    pub fn float(self) -> Checked<f64> {
        self.scalar().map(Scalar::to_f64)
    }

    pub fn flag(self) -> Checked<bool> {
        Ok(self.float()? != 0.0)
    }

    pub fn integer(self) -> Checked<isize> {
        match self.scalar()? {
            Scalar::Integer(value) => value.try_into().or(Err(Stop::TOO_WIDE)),
            _ => Err(Stop::malformed("an integer")),
        }
    }

    /// A size. A negative one becomes a huge one, which is as wrong.
    pub fn size(self) -> Checked<usize> {
        self.integer().map(isize::cast_unsigned)
    }

    pub fn integers(self) -> Checked<Integers> {
        self.items()?.map(Self::integer).collect()
    }

    pub fn list<T, const MOST: usize>(
        self,
        mut read: impl FnMut(Self) -> Checked<T>,
    ) -> Checked<heapless::Vec<T, MOST>> {
        let mut list = heapless::Vec::new();
        for item in self.items()? {
            list.push(read(item)?).or(Err(Stop::malformed("a shorter list")))?;
        }
        Ok(list)
    }

    pub fn array<T, const N: usize>(self, read: impl FnMut(Self) -> Checked<T>) -> Checked<[T; N]> {
        self.list::<T, N>(read)?.into_array().or(Err(Stop::malformed("a longer list")))
    }
}
