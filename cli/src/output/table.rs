//! Aligned columns.

use cleat_cni::text;

use super::{Style, print, styled};

pub struct Table<const COLUMNS: usize> {
    rows: Vec<([String; COLUMNS], Option<Style>)>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Table {
            rows: vec![(headings.map(String::from), Some(Style::Bold))],
        }
    }

    pub fn row(&mut self, cells: [String; COLUMNS], style: Option<Style>) {
        let shown = |cell: String| {
            if cell.is_empty() {
                "-".into()
            } else {
                text::printable(&cell)
            }
        };
        self.rows.push((cells.map(shown), style));
    }

    pub fn print(&self) {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.rows
                .iter()
                .map(|(cells, _)| cells[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        for (cells, style) in &self.rows {
            let padded = cells.iter().zip(widths).map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
            });
            let line = padded.collect::<String>().trim_end().to_owned();
            print((style.map_or(line.clone(), |style| styled(style, &line)) + "\n").as_bytes());
        }
    }
}
