//! Everything that reaches the terminal. `println!` would panic on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};

/// A longer cell pushes the rest of its own row along, and not every other.
const MAX_WIDTH: usize = 80;

/// Writes to standard output. A reader that has seen enough, as `head` may have, is no error.
pub fn print(text: impl Display) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn tell(label: &str, message: impl Display) {
    let _ = io::stderr().write_all(format!("{label}: {message}\n").as_bytes());
}

/// Aligned columns of text that may come from a file, and so has its control characters escaped.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(titles: [&str; N]) -> Self {
        Self { rows: vec![titles.map(escape)] }
    }

    pub fn push(&mut self, cells: [&str; N]) {
        self.rows.push(cells.map(escape));
    }
}

/// As Rust would write it in a string, but with quotes as they are, since metadata is often JSON.
pub fn escape(text: &str) -> String {
    text.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widths = self.rows.iter().map(|row| row[column].chars().count());
            widths.filter(|&width| width <= MAX_WIDTH).max().unwrap_or(0)
        });
        for (last, others) in self.rows.iter().filter_map(|row| row.split_last()) {
            let padded = others.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            let start = String::from_iter(padded);
            writeln!(f, "{}{last}", if last.is_empty() { start.trim_end() } else { &start })?;
        }
        Ok(())
    }
}

/// `error` with its causes, safe to print. It keeps its lines, since a compiler's message has many.
pub fn described(error: anyhow::Error) -> String {
    Vec::from_iter(format!("{error:#}").lines().map(|line| escape(line).to_string())).join("\n")
}
