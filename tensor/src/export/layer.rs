//! The constant arguments of layers, as statics.

use super::literal;
use crate::cpu::layers::constant::{Constant, Form};
use std::collections::HashMap;

/// An array with more items than this is a table: it is written in lines, and counts among the constants' bytes.
const MOST_INLINE: usize = 8;

/// The statics of a module's layers. Equal ones are written once.
#[derive(Default)]
pub(super) struct Statics {
    pub text: String,
    /// The size of the weights, multipliers and tables among them.
    pub bytes: usize,
    /// The number of each, by its type and value.
    numbers: HashMap<String, usize>,
}

impl Statics {
    /// An expression for an argument: a number itself, or else a reference to a static.
    pub fn argument(&mut self, Constant { ty, form }: &Constant) -> String {
        let mut bytes = 0;
        let value = self.expression(ty, form, &mut bytes);
        match form {
            Form::Literal(_) | Form::Array { is_borrowed: true, .. } => value,
            _ => self.add(ty, &value, bytes),
        }
    }

    /// An expression of type `ty`. It adds to `inline` the bytes of the tables that it holds.
    fn expression(&mut self, ty: &str, form: &Form, inline: &mut usize) -> String {
        match form {
            Form::Literal(text) => text.clone(),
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
                let items =
                    Vec::from_iter(items.iter().map(|item| self.expression(element, item, inline)));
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
        let next = self.numbers.len();
        let number = self.numbers.entry(format!("{ty} = {value}")).or_insert_with_key(|item| {
            self.text += &format!("    pub static L{next}: {};\n", item.replace('\n', "\n    "));
            self.bytes += bytes;
            next
        });
        format!("&L{number}")
    }
}
