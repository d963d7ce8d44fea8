//! The constant arguments of kernels. Each can be lent to its kernel, and can say how to make it again.

use keepdim_kernels::int8::{
    Add, Geometry, Mean, Mul, Multiplier, Output, Quantization, Softmax, Table,
};
use keepdim_kernels::quantized::{Bounds, Scaling};
use std::any::Any;
use std::sync::Arc;

/// How to make a value in a `const` context.
#[derive(Clone)]
pub(crate) struct Constant {
    /// Its Rust type. That of a type outside `int8` is a whole path.
    pub ty: String,
    pub form: Form,
}

#[derive(Clone)]
pub(crate) enum Form {
    /// A size or a flag. It is part of a model's structure.
    Literal(String),
    /// Any other number. Training may change it.
    Number(Number),
    /// The arguments of the type's `new`, and then the methods to call on the result.
    New(Vec<Constant>, Vec<(&'static str, Option<Constant>)>),
    /// An array that takes `bytes`. A borrowed one is stored apart from what refers to it.
    Array { items: Vec<Form>, element: String, bytes: usize, is_borrowed: bool },
}

#[derive(Clone)]
pub(crate) struct Number {
    pub text: String,
    bytes: heapless::Vec<u8, 8, u8>,
}

impl Number {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Form {
    pub fn has_numbers(&self) -> bool {
        match self {
            Self::Literal(_) => false,
            Self::Number(_) => true,
            Self::New(fields, methods) => {
                let mut all =
                    fields.iter().chain(methods.iter().flat_map(|(_, argument)| argument));
                all.any(|it| it.form.has_numbers())
            }
            Self::Array { items, .. } => items.iter().any(Self::has_numbers),
        }
    }
}

pub(crate) trait Describe: Any + Send + Sync {
    fn describe(&self) -> Constant;
}

/// Gives the value that a kernel takes, which may borrow from this one.
pub(super) trait Lend {
    type Lent<'a>
    where
        Self: 'a;

    fn lend(&self) -> Self::Lent<'_>;
}

/// A value whose fields cannot be read back, with a record of how it was made.
pub(super) struct Built<T>(pub T, pub Constant);

/// Calls a `new` on some variables, and gives a [`Built`].
macro_rules! built {
    ($($path:ident)::+($($field:ident),*)) => {{
        use $crate::cpu::layers::constant::{Built, Constant, Describe, Lend};
        let ty = concat!("keepdim_kernels", $("::", stringify!($path)),+);
        Built(keepdim_kernels::$($path)::+::new($($field.lend()),*), Constant::new(ty, [$($field.describe()),*]))
    }};
}

impl Constant {
    pub(super) fn new(ty: impl Into<String>, fields: impl Into<Vec<Self>>) -> Self {
        Self { ty: ty.into(), form: Form::New(fields.into(), Vec::new()) }
    }

    fn then(mut self, is_needed: bool, method: &'static str, argument: Option<Self>) -> Self {
        if let (Form::New(_, methods), true) = (&mut self.form, is_needed) {
            methods.push((method, argument));
        }
        self
    }

    /// `items` must not be empty. Each takes `size` bytes.
    pub(super) fn array(items: impl Iterator<Item = Self>, size: usize, is_borrowed: bool) -> Self {
        let mut element = String::new();
        let items = Vec::from_iter(items.map(|Self { ty, form }| {
            element = ty;
            form
        }));
        let (ty, bytes) = (format!("[{element}; {}]", items.len()), size * items.len());
        Self { ty, form: Form::Array { items, element, bytes, is_borrowed } }
    }
}

impl<T: Send + Sync + 'static> Describe for Built<T> {
    fn describe(&self) -> Constant {
        self.1.clone()
    }
}

impl<T: Copy + 'static> Lend for Built<T> {
    type Lent<'a> = T;

    fn lend(&self) -> T {
        self.0
    }
}

impl<T: Describe + Lend, const N: usize> Describe for [T; N] {
    fn describe(&self) -> Constant {
        Constant::array(self.iter().map(T::describe), size_of::<T::Lent<'_>>(), false)
    }
}

impl<T: Lend + 'static, const N: usize> Lend for [T; N] {
    type Lent<'a> = [T::Lent<'a>; N];

    fn lend(&self) -> Self::Lent<'_> {
        self.each_ref().map(T::lend)
    }
}

impl<T: Describe + Lend> Describe for Vec<T> {
    fn describe(&self) -> Constant {
        Constant::array(self.iter().map(T::describe), size_of::<T::Lent<'_>>(), true)
    }
}

impl<T: Lend + 'static> Lend for Vec<T> {
    type Lent<'a> = Vec<T::Lent<'a>>;

    fn lend(&self) -> Self::Lent<'_> {
        self.iter().map(T::lend).collect()
    }
}

impl<T: Describe> Describe for Arc<T> {
    fn describe(&self) -> Constant {
        T::describe(self)
    }
}

/// Each row: a type that is lent as a copy, and its description.
macro_rules! plain {
    ($($($ty:ty),+: |$it:ident| $constant:expr;)*) => {$($(
        impl Describe for $ty {
            fn describe(&self) -> Constant {
                let $it = self;
                $constant
            }
        }

        impl Lend for $ty {
            type Lent<'a> = Self;

            fn lend(&self) -> Self {
                self.clone()
            }
        }
    )+)*};
}

/// The `new` of a type, on these values.
macro_rules! new {
    ($ty:literal $(, $field:expr)*) => { Constant::new($ty, [$($field.describe()),*]) };
}

fn literal<T>(_: &T, text: String) -> Constant {
    Constant { ty: std::any::type_name::<T>().into(), form: Form::Literal(text) }
}

/// `value`, written as `text`.
pub(super) fn number<T: bytemuck::Pod>(value: &T, text: String) -> Constant {
    let bytes = bytemuck::bytes_of(value).iter().copied().collect();
    Constant { ty: std::any::type_name::<T>().into(), form: Form::Number(Number { text, bytes }) }
}

plain! {
    bool, usize: |it| literal(it, it.to_string());
    i8, i16, u16, i32, u32, i64: |it| number(it, it.to_string());
    // A finite float prints as the shortest decimal that reads back as itself.
    f32: |it| number(it, if it.is_finite() { format!("{it:?}") } else { format!("f32::from_bits({:#x})", it.to_bits()) });
    Multiplier: |it| new!("Multiplier", it.mantissa(), it.shift());
    Output: |it| new!("Output", it.zero_point(), it.min(), it.max());
    Quantization: |it| new!("Quantization", it.scale(), it.zero_point());
    Scaling: |it| new!("keepdim_kernels::quantized::Scaling", it.scale(), it.zero_point());
    Bounds: |it| new!("keepdim_kernels::quantized::Bounds", it.zero_point(), it.min(), it.max());
    Mean: |it| new!("Mean", it.count(), it.input_zero_point(), it.multiplier(), it.output());
    Softmax: |it| new!("Softmax", it.multiplier());
    Table: |it| new!("Table", it.entries());
    Mul: |it| new!("Mul", it.zero_points(), it.multiplier(), it.output());
    Add: |it| new!("Add", it.zero_points(), it.operand_multipliers(), it.multiplier(), it.output())
        .then(it.is_difference(), "difference", None);
    Geometry: |it| new!("Geometry", it.input(), it.taps(), it.outputs())
        .then(it.stride() != [1; 2], "with_stride", Some(it.stride().describe()))
        .then(it.dilation() != [1; 2], "with_dilation", Some(it.dilation().describe()))
        .then(it.before() != [0; 2], "with_before", Some(it.before().describe()));
}
