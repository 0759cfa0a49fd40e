//! The rows of a file that are not to be read, as a mask for each window of it.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use deltasplit_common::{Error, Result};
use roaring::RoaringTreemap;

/// The rows of a file that are not to be read, by their positions in the whole file.
pub struct DeletedRows {
    listed: RoaringTreemap,
    /// If set, `listed` holds the only rows to read, and not those to leave out.
    inverted: bool,
}

impl DeletedRows {
    pub fn listed(rows: RoaringTreemap) -> Self {
        Self { listed: rows, inverted: false }
    }

    pub fn all_but(rows: RoaringTreemap) -> Self {
        Self { listed: rows, inverted: true }
    }

    pub(super) fn check_fits(&self, file_rows: u64) -> Result<()> {
        match self.listed.max() {
            Some(last) if last >= file_rows => {
                Err(Error::table(format_args!("its deletion vector names row {last}, but it has {file_rows} rows")))
            }
            _ => Ok(()),
        }
    }

    /// A mask of those of `rows` that are to be read. Returns `None` if none of them is deleted.
    pub(super) fn live(&self, rows: Range<u64>) -> Option<BooleanBuffer> {
        let mut listed = self.listed.iter();
        listed.advance_to(rows.start);
        let mut listed = listed.take_while(|row| *row < rows.end).peekable();
        if listed.peek().is_none() && !self.inverted {
            return None;
        }
        let len = (rows.end - rows.start) as usize;
        let mut mask = BooleanBufferBuilder::new(len);
        mask.append_n(len, !self.inverted);
        listed.for_each(|row| mask.set_bit((row - rows.start) as usize, self.inverted));
        Some(mask.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_gets_its_own_part_of_the_mask() {
        let live = |deleted: &DeletedRows, rows| deleted.live(rows).map(|mask| mask.set_indices().collect::<Vec<_>>());
        let (listed, all_but) = (DeletedRows::listed([1, 5].into()), DeletedRows::all_but([1, 5].into()));
        assert_eq!([live(&listed, 4..7), live(&listed, 2..5)], [Some(vec![0, 2]), None]);
        assert_eq!([live(&all_but, 4..7), live(&all_but, 2..5)], [Some(vec![1]), Some(vec![])]);
        assert!(listed.check_fits(6).is_ok() && listed.check_fits(5).is_err());
    }
}
