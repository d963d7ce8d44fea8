//! Where a module keeps its constants: in statics, or in a [file of weights](super::weights).

use super::weights::Weights;
use super::{Options, literal};
use crate::DType;
use crate::cpu::layers::constant::{Constant, Form};
use std::collections::HashMap;

/// An array with more items than this is a table: it is written in lines, and counts among the constants' bytes.
const MOST_INLINE: usize = 8;

/// Equal statics are written once.
#[derive(Default)]
pub(super) struct Statics {
    /// The text of those that hold constant arrays.
    pub arrays: String,
    /// The text of those that hold the arguments of layers.
    pub layers: String,
    /// The size of the weights, multipliers and tables among them.
    pub bytes: usize,
    /// If it is there, it takes whatever training could change.
    pub file: Option<Weights>,
    /// What goes before each static.
    attribute: String,
    /// The number of each array, by its elements.
    array_numbers: HashMap<(DType, Vec<u8>), usize>,
    /// The number of each argument, by its type and value.
    layer_numbers: HashMap<String, usize>,
}

impl Statics {
    pub fn new(options: &Options) -> Self {
        let attribute = |name: &String| format!("    {}\n", literal::link_section(name));
        Self {
            file: options.has_weights_file.then(Weights::default),
            attribute: options.weights_section.as_ref().map(attribute).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// An expression that borrows the elements which have these `bytes`.
    pub fn array(&mut self, dtype: DType, bytes: &[u8]) -> String {
        let (element, len) = (literal::element(dtype), bytes.len() / dtype.bytes());
        if let Some(file) = &mut self.file {
            return file.array(element, len, bytes);
        }
        let next = self.array_numbers.len();
        let number = *self.array_numbers.entry((dtype, bytes.to_vec())).or_insert(next);
        if number == next {
            let items = literal::elements(dtype, bytes).replace('\n', "\n    ");
            self.arrays += &self.attribute;
            self.arrays += &format!("    pub static C{number}: [{element}; {len}] = {items};\n");
            self.bytes += bytes.len();
        }
        format!("&C{number}")
    }

    /// An expression for an argument: a number itself, or else a reference.
    pub fn argument(&mut self, Constant { ty, form }: &Constant) -> String {
        let mut bytes = 0;
        let value = self.expression(ty, form, &mut bytes);
        match form {
            Form::Literal(_) | Form::Number(_) | Form::Array { is_borrowed: true, .. } => value,
            _ if self.file.is_some() && form.has_numbers() => format!("&{value}"),
            _ => self.add(ty, &value, bytes),
        }
    }

    /// An expression of type `ty`. It adds to `inline` the bytes of the tables that it holds.
    fn expression(&mut self, ty: &str, form: &Form, inline: &mut usize) -> String {
        match form {
            Form::Literal(text) => text.clone(),
            Form::Number(number) => match &mut self.file {
                Some(file) => file.number(ty, number.bytes()),
                None => number.text.clone(),
            },
            Form::New(fields, methods) => {
                let mut list = |fields: &[Constant]| {
                    Vec::from_iter(
                        fields.iter().map(|it| self.expression(&it.ty, &it.form, inline)),
                    )
                    .join(", ")
                };
                let new = format!("{}::new({})", ty.split('<').next().unwrap_or(ty), list(fields));
                methods.iter().fold(new, |text, (name, argument)| {
                    format!("{text}.{name}({})", list(argument.as_slice()))
                })
            }
            Form::Array { items, element, bytes, is_borrowed } => {
                let file = self.file.as_mut().filter(|_| *is_borrowed || items.len() > MOST_INLINE);
                if let Some(read) = file.and_then(|file| file.items(element, items, *is_borrowed)) {
                    return read;
                }
                // Any other slice, such as the bands of a filter bank, is part of the structure.
                let file = self.file.take_if(|_| *is_borrowed);
                let items =
                    Vec::from_iter(items.iter().map(|item| self.expression(element, item, inline)));
                self.file = self.file.take().or(file);
                if *is_borrowed {
                    self.add(ty, &literal::array(items.into_iter()), *bytes)
                } else if items.len() > MOST_INLINE {
                    *inline += bytes;
                    literal::array(items.into_iter())
                } else {
                    format!("[{}]", items.join(", "))
                }
            }
        }
    }

    /// An expression that borrows a static with this `value`, whose tables take `bytes`.
    fn add(&mut self, ty: &str, value: &str, bytes: usize) -> String {
        let next = self.layer_numbers.len();
        let number =
            self.layer_numbers.entry(format!("{ty} = {value}")).or_insert_with_key(|item| {
                self.layers += &self.attribute;
                self.layers +=
                    &format!("    pub static L{next}: {};\n", item.replace('\n', "\n    "));
                self.bytes += bytes;
                next
            });
        format!("&L{number}")
    }
}
