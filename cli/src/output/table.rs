//! Aligned columns.

use std::io::{self, Write};

use cleat_cni::text;
use tabwriter::TabWriter;

use super::style::Style;
use super::terminal::print;

/// The spaces between two columns.
const GAP: usize = 2;

pub struct Table<const COLUMNS: usize> {
    rows: Vec<Row>,
}

struct Row {
    /// The cells, separated by tabs. A tab or a newline inside a cell is escaped.
    cells: String,
    style: Option<Style>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        let mut table = Table { rows: Vec::new() };
        table.row(headings.map(String::from), Some(Style::Bold));
        table
    }

    /// Adds a row. An empty cell is shown as a dash.
    pub fn row(&mut self, cells: [String; COLUMNS], style: Option<Style>) {
        let shown = |cell: String| {
            if cell.is_empty() {
                "-".into()
            } else {
                text::printable(&cell)
            }
        };
        let cells = cells.map(shown).join("\t");
        self.rows.push(Row { cells, style });
    }

    pub fn print(&self) {
        // Writing to memory does not fail.
        let aligned = self.aligned().unwrap_or_default();
        for (line, row) in aligned.lines().zip(&self.rows) {
            let line = match row.style {
                Some(style) => style.apply(line.trim_end()),
                None => line.trim_end().into(),
            };
            print(format!("{line}\n").as_bytes());
        }
    }

    /// One line for each row, without colour.
    fn aligned(&self) -> io::Result<String> {
        let mut aligned = Vec::new();
        let mut writer = TabWriter::new(&mut aligned).minwidth(0).padding(GAP);
        for row in &self.rows {
            writeln!(writer, "{}", row.cells)?;
        }
        writer.flush()?;
        Ok(String::from_utf8_lossy(&aligned).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_start_a_column_or_a_row() {
        let mut table = Table::new(["A", "B", "C"]);
        table.row(["x\ty\n".into(), String::new(), "z".into()], None);
        assert_eq!(table.aligned().unwrap(), "A       B  C\nx\\ty\\n  -  z\n");
    }
}
