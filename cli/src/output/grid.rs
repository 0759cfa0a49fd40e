//! Text in columns, fitted to the terminal.

use std::io::IsTerminal;

use console::{Alignment, measure_text_width, pad_str};

use crate::terminal::printable;

const GAP: &str = "  ";
/// Below this, leaving columns out is kinder than squeezing them.
const MIN_COLUMN_WIDTH: usize = 10;

pub struct Grid {
    /// The header first.
    rows: Vec<Vec<String>>,
    right_aligned: Vec<bool>,
}

/// Nothing if `out` is not a terminal, and lines can be any length.
pub fn width_of(out: &impl IsTerminal) -> Option<usize> {
    out.is_terminal().then(|| console::Term::stdout().size().1.into())
}

impl Grid {
    /// Each column's name, and whether it holds numbers.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let (header, right_aligned) = columns.into_iter().map(|(name, is_number)| (printable(name), is_number)).unzip();
        Self { rows: vec![header], right_aligned }
    }

    pub fn len(&self) -> usize {
        self.rows.len() - 1
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    pub fn render(&self, limit: Option<usize>) -> String {
        let columns = self.right_aligned.len();
        let widest = |column: usize| self.rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let mut widths: Vec<_> = (0..columns).map(widest).collect();
        if let Some(limit) = limit {
            self.fit(&mut widths, limit);
        }
        let rule: Vec<_> = widths.iter().map(|width| "-".repeat(*width)).collect();
        let mut text = String::new();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            let cell = |(column, width): (usize, &usize)| {
                let alignment = if self.right_aligned[column] { Alignment::Right } else { Alignment::Left };
                let too_wide = measure_text_width(&row[column]) > *width;
                pad_str(&row[column], *width, alignment, too_wide.then_some("…")).into_owned()
            };
            text += widths.iter().enumerate().map(cell).collect::<Vec<_>>().join(GAP).trim_end();
            text.push('\n');
        }
        if widths.len() < columns {
            text += &format!("({} of {columns} columns fit)\n", widths.len());
        }
        text
    }

    /// Leaves out columns until the rest can fit, then narrows the widest. Numbers are never cut.
    fn fit(&self, widths: &mut Vec<usize>, limit: usize) {
        let capped =
            |column: usize, width: usize, cap: usize| if self.right_aligned[column] { width } else { width.min(cap) };
        let total = |widths: &[usize], cap: usize| {
            widths.iter().enumerate().map(|(column, width)| capped(column, *width, cap) + GAP.len()).sum::<usize>()
        };
        let room = limit + GAP.len();
        widths.truncate(limit);
        while widths.len() > 1 && total(widths, MIN_COLUMN_WIDTH) > room {
            widths.pop();
        }
        let cap = (1..=limit).rev().find(|cap| total(widths, *cap) <= room).unwrap_or(1);
        widths.iter_mut().enumerate().for_each(|(column, width)| *width = capped(column, *width, cap));
    }
}
