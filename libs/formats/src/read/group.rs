//! Reads one row group, a window of rows at a time.
//!
//! A column is decoded for a window only if the filter needs it or some row of the window passes.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::DataType;
use deltasplit_common::Result;
use deltasplit_common::predicate::{Predicate, Test};
use deltasplit_common::schema::Column;
use deltasplit_common::value::Value;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::page_index::offset_index::PageLocation;

use super::column::{ColumnReader, LeafChunk, LeafChunks};
use super::scan::FileContext;
use super::selection::Selection;
use super::slot::{FieldReader, Window};
use super::source::ChunkBytes;
use super::window::{self, WindowMeter};
use super::{convert, filter};

/// What to read of one row group: its rows, its columns, and what is left of the filter.
pub struct GroupPlan {
    pub index: usize,
    pub residual: Predicate,
    /// The row group's position in the file.
    first_row: u64,
    /// The rows to look at. Every range but the last is a whole number of windows.
    rows: VecDeque<Range<usize>>,
    window_rows: usize,
    /// The fields of the scan's schema that this row group needs.
    fields: Vec<usize>,
    leaves: HashMap<usize, LeafChunk>,
    prefetched_bytes: Option<u64>,
}

impl GroupPlan {
    pub fn new(context: &FileContext, index: usize, first_row: u64, rows: Range<usize>, residual: Predicate) -> Self {
        let used = context.scan.state.projection.iter().chain(residual.columns());
        let mut fields: Vec<_> = used.map(|column| column.indexes[0]).collect();
        fields.sort_unstable();
        fields.dedup();
        let mut plan = Self {
            index,
            residual,
            first_row,
            rows: [rows].into(),
            window_rows: window::MAX_ROWS,
            fields,
            leaves: HashMap::new(),
            prefetched_bytes: None,
        };
        let group = context.metadata.row_group(index);
        let variable = plan.leaves(context).map(|leaf| window::variable_bytes(group.column(leaf)));
        let variable = variable.fold(0, u64::saturating_add) / group.num_rows().max(1) as u64;
        plan.window_rows =
            window::rows_for(context.scan.window_bytes, variable.saturating_add(context.scan.fixed_row_bytes));
        plan
    }

    pub fn leaves<'a>(&'a self, context: &'a FileContext) -> impl Iterator<Item = usize> + 'a {
        let stored = self.fields.iter().filter_map(|field| context.layout.columns[*field].as_ref());
        stored.flat_map(|column| column.leaves.iter().copied())
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(Range::len).sum()
    }

    /// The positions in the file from the first planned row to the last.
    pub fn rows_in_file(&self) -> Range<u64> {
        let [start, end] = [self.rows.front().map(|rows| rows.start), self.rows.back().map(|rows| rows.end)];
        self.first_row + start.unwrap_or(0) as u64..self.first_row + end.unwrap_or(0) as u64
    }

    pub fn bytes_of(&self, leaf: usize) -> Option<&ChunkBytes> {
        self.leaves.get(&leaf).map(|chunk| &chunk.bytes)
    }

    /// Whether the rows span several windows. With only one, skipping pages could save nothing.
    pub fn has_several_windows(&self) -> bool {
        self.row_count() > self.window_rows
    }

    /// Keeps just enough windows to cover `candidates`, which are in order.
    pub fn narrow_to(&mut self, candidates: &[Range<usize>]) {
        let Some(all) = self.rows.pop_front() else { return };
        let mut covered = all.start;
        for candidate in candidates {
            let start = candidate.start.max(covered);
            if start < candidate.end {
                covered = all.end.min(start + (candidate.end - start).next_multiple_of(self.window_rows));
                self.rows.push_back(start..covered);
            }
        }
    }

    /// Settles which bytes each leaf will read.
    pub fn attach(&mut self, context: &FileContext, mut locations: HashMap<usize, Vec<PageLocation>>) {
        let group = context.metadata.row_group(self.index);
        let selection = || RowSelection::from_consecutive_ranges(self.rows.iter().cloned(), group.num_rows() as usize);
        let leaves: Vec<_> = self.leaves(context).collect();
        let ranges = |leaf: &usize| {
            let (start, length) = group.column(*leaf).byte_range();
            let Some(pages) = locations.get(leaf) else { return std::iter::once(start..start + length).collect() };
            let dictionary = Some(start..pages[0].offset as u64).filter(|range| !range.is_empty());
            dictionary.into_iter().chain(selection().scan_ranges(pages)).collect()
        };
        let chunks = context.source.plan(&leaves.iter().map(ranges).collect::<Vec<_>>());
        let is_whole = self.row_count() as i64 == group.num_rows();
        for (leaf, bytes) in leaves.into_iter().zip(chunks) {
            self.leaves.insert(leaf, LeafChunk { bytes, locations: locations.remove(&leaf), is_whole });
        }
    }

    /// Starts fetching the first block of each column, unless that was done already. Returns the bytes requested.
    pub fn prefetch(&mut self) -> u64 {
        *self.prefetched_bytes.get_or_insert_with(|| self.leaves.values().map(|leaf| leaf.bytes.prefetch()).sum())
    }
}

pub struct GroupReader {
    index: usize,
    /// The page locations of the leaves that have them, kept for planning the rest of the row group again.
    locations: HashMap<usize, Vec<PageLocation>>,
    meter: Arc<WindowMeter>,
    first_row: u64,
    rows: VecDeque<Range<usize>>,
    window_rows: usize,
    /// Boxed so that it does not move, because slots identify its tests by their addresses.
    residual: Box<Predicate>,
    /// One for each field of the scan's schema.
    slots: Vec<FieldReader>,
    /// What is left of a window that was too large for one batch.
    slices: VecDeque<(RecordBatch, Range<u64>)>,
}

struct Fields<'a> {
    slots: &'a mut [FieldReader],
    window: Window<'a>,
}

impl filter::Columns for Fields<'_> {
    fn array(&mut self, column: &Column) -> Result<ArrayRef> {
        convert::descend(self.slots[column.indexes[0]].array(&self.window, None)?, &column.indexes[1..])
    }

    fn test_codes(&mut self, column: &Column, tests: &[&Test]) -> Result<Option<BooleanBuffer>> {
        self.slots[column.indexes[0]].test_codes(tests, &self.window)
    }
}

impl GroupReader {
    pub fn new(mut plan: GroupPlan, context: &FileContext) -> Self {
        let meter = WindowMeter::new(plan.window_rows, context.scan.window_bytes);
        let located = plan.leaves.iter().filter_map(|(leaf, chunk)| Some((*leaf, chunk.locations.clone()?)));
        let locations = located.collect();
        let slot = |index: usize| {
            let stored = context.layout.columns[index].as_ref().filter(|_| plan.fields.binary_search(&index).is_ok());
            let reader = stored.map(|stored| {
                let leaves = stored.leaves.iter().filter_map(|leaf| plan.leaves.remove_entry(leaf)).collect();
                let chunks = LeafChunks {
                    metadata: context.metadata.clone(),
                    group: plan.index,
                    first_leaf: stored.first_leaf,
                    leaves,
                    meter: meter.clone(),
                };
                ColumnReader::new(chunks, plan.window_rows)
            });
            FieldReader::new(index, reader, context)
        };
        let slots = (0..context.scan.state.schema.fields.len()).map(slot).collect();
        Self {
            index: plan.index,
            locations,
            meter,
            first_row: plan.first_row,
            rows: plan.rows,
            window_rows: plan.window_rows,
            residual: Box::new(plan.residual),
            slots,
            slices: VecDeque::new(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.rows.is_empty() && self.slices.is_empty()
    }

    /// The rows of the next window that pass, and the window's place in the file.
    pub fn next_batch(&mut self, context: &FileContext) -> Result<(RecordBatch, Range<u64>)> {
        if let Some(slice) = self.slices.pop_front() {
            return Ok(slice);
        }
        let start = self.rows[0].start;
        let end = self.rows[0].end.min(start + self.window_rows);
        let in_file = self.first_row + start as u64..self.first_row + end as u64;
        self.meter.start_window(start);
        let (batch, mask) = match (self.read_window(start..end, &in_file, context), self.meter.smaller_window()) {
            (Err(_), Some(window_rows)) => {
                self.start_again(window_rows, context);
                return self.next_batch(context);
            }
            (read, _) => read?,
        };
        self.rows[0].start = end;
        self.rows.pop_front_if(|rows| Range::is_empty(rows));
        self.slots.iter_mut().for_each(FieldReader::leave_window);
        // A dictionary lets a small file hold large rows, which cost memory once they are written out.
        let step = batch.num_rows().div_ceil(
            (batch.columns().iter().map(text_bytes).sum::<usize>() / (2 * window::MAX_BYTES as usize)).max(1),
        );
        if step >= batch.num_rows() {
            return Ok((batch, in_file));
        }
        let positions: Vec<_> = in_file
            .clone()
            .filter(|row| mask.as_ref().is_none_or(|mask| mask.value((row - in_file.start) as usize)))
            .collect();
        let edge = |at: usize| if at == 0 { in_file.start } else { positions.get(at).copied().unwrap_or(in_file.end) };
        let slice = |at: usize| (batch.slice(at, step.min(batch.num_rows() - at)), edge(at)..edge(at + step));
        self.slices = (step..batch.num_rows()).step_by(step).map(slice).collect();
        Ok(slice(0))
    }

    /// Goes on with smaller windows. That takes new readers, since the old ones stopped within a window.
    fn start_again(&mut self, window_rows: usize, context: &FileContext) {
        self.slots.clear();
        let mut plan = GroupPlan::new(context, self.index, self.first_row, 0..0, Predicate::clone(&self.residual));
        (plan.rows, plan.window_rows) = (std::mem::take(&mut self.rows), window_rows);
        plan.attach(context, std::mem::take(&mut self.locations));
        *self = Self::new(plan, context);
    }

    fn read_window(
        &mut self,
        window: Range<usize>,
        in_file: &Range<u64>,
        context: &FileContext,
    ) -> Result<(RecordBatch, Option<BooleanBuffer>)> {
        let mut fields =
            Fields { slots: &mut self.slots, window: Window { context, rows: window.clone(), remaining: &self.rows } };
        let mut mask = context.candidates(in_file.clone());
        if !self.residual.is_true() {
            let live = mask.unwrap_or_else(|| BooleanBuffer::new_set(window.len()));
            mask = Some(filter::evaluate(&self.residual, live, &mut fields)?);
        }
        let schema = context.scan.output_schema.clone();
        let passed = mask.as_ref().map_or(window.len(), BooleanBuffer::count_set_bits);
        if passed == 0 {
            return Ok((RecordBatch::new_empty(schema), mask));
        }
        let mask = mask.filter(|_| passed < window.len());
        let mut selection = mask.clone().map(Selection::new);
        let output = |column: &Column| match (&column.indexes[..], &mut selection) {
            ([field], _) if context.scan.state.counted_fields.contains(field) => {
                Ok(counted(context.constants[*field].as_ref(), in_file, mask.as_ref()))
            }
            ([field], selection) => fields.slots[*field].array(&fields.window, selection.as_mut()),
            (_, Some(selection)) => selection.apply(&filter::Columns::array(&mut fields, column)?),
            (_, None) => filter::Columns::array(&mut fields, column),
        };
        let columns = context.scan.state.projection.iter().map(output).collect::<Result<_>>()?;
        Ok((
            RecordBatch::try_new_with_options(
                schema,
                columns,
                &RecordBatchOptions::new().with_row_count(Some(passed)),
            )?,
            mask,
        ))
    }
}

/// `first` plus the position in the file of each of the `rows` that `mask` passes.
fn counted(first: Option<&Value>, rows: &Range<u64>, mask: Option<&BooleanBuffer>) -> ArrayRef {
    let count = mask.map_or((rows.end - rows.start) as usize, BooleanBuffer::count_set_bits);
    let Some(Value::Int(first)) = first else { return Arc::new(Int64Array::new_null(count)) };
    let start = (*first as i64).wrapping_add(rows.start as i64);
    let number = |offset: usize| start.wrapping_add(offset as i64);
    Arc::new(match mask {
        Some(mask) => Int64Array::from_iter_values(mask.set_indices().map(number)),
        None => Int64Array::from_iter_values((0..count).map(number)),
    })
}

/// The size of the strings and binary values that are too long to sit in their views.
fn text_bytes(array: &ArrayRef) -> usize {
    // No value is longer than its buffer, so with small buffers there is no need to add them up.
    let long = |buffers: &[Buffer], used: &dyn Fn() -> usize| {
        if buffers.iter().all(|buffer| buffer.len() <= 256) { 0 } else { used() }
    };
    match array.data_type() {
        DataType::Utf8View => {
            long(array.as_string_view().data_buffers(), &|| array.as_string_view().total_buffer_bytes_used())
        }
        DataType::BinaryView => {
            long(array.as_binary_view().data_buffers(), &|| array.as_binary_view().total_buffer_bytes_used())
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(text_bytes).sum(),
        DataType::List(_) => text_bytes(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns().iter().map(text_bytes).sum(),
        _ => 0,
    }
}
