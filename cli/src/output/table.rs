//! The first rows of a scan, for eyes.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use deltasplit_common::Result;
use deltasplit_common::text::json::plain_text;

use super::grid::Grid;

pub const DEFAULT_TABLE_ROWS: u64 = 40;
pub const MAX_TABLE_ROWS: u64 = 10_000;
/// More than any terminal shows.
const MAX_CELL_BYTES: usize = 2000;

pub struct Table {
    grid: Grid,
    max_rows: usize,
    has_more: bool,
}

impl Table {
    pub fn new(schema: SchemaRef, max_rows: usize) -> Self {
        let columns = schema.fields().iter().map(|field| (field.name().as_str(), field.data_type().is_numeric()));
        Self { grid: Grid::new(columns), max_rows, has_more: false }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows().min(self.max_rows - self.grid.len());
        self.has_more |= rows < batch.num_rows();
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let cells = columns
            .map(|(field, array)| Ok((plain_text(field, array)?, array.logical_nulls())))
            .collect::<Result<Vec<_>>>()?;
        for row in 0..rows {
            self.grid.push(cells.iter().map(|(cell, nulls)| {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    return "NULL".to_owned();
                }
                let mut text = Vec::new();
                cell(row, &mut text);
                let shown = String::from_utf8_lossy(&text[..text.len().min(MAX_CELL_BYTES)]);
                if text.len() > MAX_CELL_BYTES { format!("{shown}…") } else { shown.into_owned() }
            }));
        }
        Ok(())
    }

    pub fn render(&self, width: Option<usize>) -> String {
        let mut text = self.grid.render(width);
        if self.has_more {
            text += &format!("(the first {} rows only; see --limit, --format)\n", self.max_rows);
        } else if self.grid.len() == 0 {
            text += "(no rows)\n";
        }
        text
    }
}
