//! Text from a file, on its way to a terminal.

use std::fmt;

/// Text with whatever a terminal might act on escaped. Quotes and backslashes stay as they are.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const KEPT: [char; 3] = ['\'', '"', '\\'];
        self.0.split_inclusive(KEPT).try_for_each(|piece| {
            let text = piece.strip_suffix(KEPT).unwrap_or(piece);
            write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])
        })
    }
}
