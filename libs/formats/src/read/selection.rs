//! The rows of a window that pass.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, FilterPredicate};
use deltasplit_common::Result;

pub struct Selection {
    mask: BooleanBuffer,
    /// Arrow's filter for the mask, prepared once for all the columns that need it.
    filter: Option<FilterPredicate>,
}

impl Selection {
    pub fn new(mask: BooleanBuffer) -> Self {
        Self { mask, filter: None }
    }

    pub fn mask(&self) -> &BooleanBuffer {
        &self.mask
    }

    pub fn apply(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let build = || FilterBuilder::new(&BooleanArray::new(self.mask.clone(), None)).optimize().build();
        Ok(self.filter.get_or_insert_with(build).filter(array)?)
    }
}
