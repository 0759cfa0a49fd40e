//! One field of a row group, for the current window: decoded when first asked for, and no further than needed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use deltasplit_common::predicate::Test;
use deltasplit_common::schema::chars;
use deltasplit_common::{Error, Result};

use super::column::ColumnReader;
use super::flat::{FlatReader, Piece, Values, gather};
use super::layout::{Shape, StoredColumn};
use super::scan::FileContext;
use super::selection::Selection;
use super::{convert, filter};

/// How many sets of verdicts a field caches. Each takes a byte for every dictionary entry.
const MAX_TESTS_REMEMBERED: usize = 16;

pub struct Window<'a> {
    pub context: &'a FileContext,
    pub rows: Range<usize>,
    /// Starts with `rows`, and holds every row that may be asked for later.
    pub remaining: &'a VecDeque<Range<usize>>,
}

/// The decoding state of one field in a row group. It is unrelated to a worker's slots.
pub struct FieldReader {
    field: usize,
    target: DataType,
    /// The parquet crate's reader. It is `None` for a constant, such as a partition value.
    general: Option<ColumnReader>,
    flat: Option<FlatReader>,
    pieces: Option<Vec<Piece>>,
    /// All of the window's rows. A constant keeps its array for all windows.
    array: Option<ArrayRef>,
    verdicts: Vec<Verdicts>,
}

/// Which entries of a dictionary pass some tests. The tests are identified by the first one's address and their count.
type Verdicts = ((usize, usize), Arc<Values>, Vec<bool>);

impl FieldReader {
    pub fn new(field: usize, general: Option<ColumnReader>, context: &FileContext) -> Self {
        let flat = match (&general, &context.layout.columns[field]) {
            (Some(general), Some(StoredColumn { shape: Shape::Leaf(leaf), .. })) => general.flat(leaf),
            _ => None,
        };
        let target = context.scan.state.schema.fields[field].kind.arrow_type();
        Self { field, target, general, flat, pieces: None, array: None, verdicts: Vec::new() }
    }

    pub fn leave_window(&mut self) {
        if self.general.is_some() {
            (self.pieces, self.array) = (None, None);
        }
    }

    /// The window's rows, or just the selected ones.
    pub fn array(&mut self, window: &Window, selection: Option<&mut Selection>) -> Result<ArrayRef> {
        self.decode(window)?;
        match (&self.pieces, selection) {
            (Some(pieces), Some(selection)) => self.join(pieces, Some(selection), window),
            (Some(pieces), None) if self.array.is_none() => {
                Ok(self.array.insert(self.join(pieces, None, window)?).clone())
            }
            (_, selection) => {
                let array = self.array.as_ref().ok_or_else(|| Error::internal("a window was not decoded"))?;
                selection.map_or(Ok(array.clone()), |selection| selection.apply(array))
            }
        }
    }

    /// Which rows pass all of `tests`, or `None` unless the window is all dictionary codes. Verdicts are cached by
    /// address, so the tests must not move between calls.
    pub fn test_codes(&mut self, tests: &[&Test], window: &Window) -> Result<Option<BooleanBuffer>> {
        self.decode(window)?;
        let Some(pieces) = self.pieces.as_ref().filter(|pieces| pieces.iter().all(|piece| piece.is_dictionary)) else {
            return Ok(None);
        };
        let (address, mut passed) =
            ((std::ptr::from_ref(tests[0]).addr(), tests.len()), BooleanBufferBuilder::new(window.rows.len()));
        for piece in pieces {
            let known = self
                .verdicts
                .iter()
                .position(|(known, values, _)| *known == address && Arc::ptr_eq(values, &piece.values));
            if known.is_none() {
                if self.verdicts.len() == MAX_TESTS_REMEMBERED || piece.values.len() == 0 {
                    return Ok(None);
                }
                let entries = self.join(&[Piece::of_entries(piece.values.clone())], None, window)?;
                let kind = &window.context.scan.state.schema.fields[self.field].kind;
                let narrow = |left: BooleanBuffer, test| {
                    filter::test_values(test, &entries, kind, &left).map(|passed| &passed & &left)
                };
                let verdicts = tests.iter().copied().try_fold(BooleanBuffer::new_set(entries.len()), narrow)?;
                self.verdicts.push((address, piece.values.clone(), verdicts.iter().collect()));
            }
            let verdicts = &self.verdicts[known.unwrap_or(self.verdicts.len() - 1)].2;
            let Some(rows) = piece.codes.as_ref().map(|codes| codes.test(verdicts)) else { return Ok(None) };
            passed.append_buffer(&piece.present.as_ref().map_or(rows.clone(), |present| &rows & present));
        }
        Ok(Some(passed.finish()))
    }

    fn decode(&mut self, window: &Window) -> Result<()> {
        if self.pieces.is_some() || self.array.as_ref().is_some_and(|array| array.len() == window.rows.len()) {
            return Ok(());
        }
        let context = window.context;
        let (Some(general), Some(stored)) = (&mut self.general, &context.layout.columns[self.field]) else {
            let kind = &context.scan.state.schema.fields[self.field].kind;
            let constant = convert::constant(context.constants[self.field].as_ref(), kind, window.rows.len())?;
            self.array = Some(self.padded(constant, context)?);
            return Ok(());
        };
        if let Some(flat) = &mut self.flat {
            self.pieces =
                flat.read(&window.rows).filter(|_| window.rows.end < general.group_rows() || flat.is_exhausted());
        }
        if self.pieces.is_none() {
            // If the fast reader gave up because of a storage fault, report that instead of trying the other reader.
            context.source.check()?;
            self.flat = None;
            let decoded = general.read(stored, &window.rows, window.remaining)?;
            self.array =
                Some(self.padded(convert::conform(&decoded, &stored.shape, &self.target, context.hybrid)?, context)?);
        }
        Ok(())
    }

    fn join(&self, pieces: &[Piece], selection: Option<&mut Selection>, window: &Window) -> Result<ArrayRef> {
        let array = self.flat.as_ref().and_then(|flat| gather(pieces, selection, &flat.kind));
        let stored = window.context.layout.columns[self.field].as_ref();
        let (array, stored) = array.zip(stored).ok_or_else(|| Error::internal("a page does not fit its type"))?;
        self.padded(convert::conform(&array, &stored.shape, &self.target, window.context.hybrid)?, window.context)
    }

    /// Spark pads a CHAR when it reads it, since other writers store it short.
    fn padded(&self, array: ArrayRef, context: &FileContext) -> Result<ArrayRef> {
        context.scan.chars[self.field].iter().try_fold(array, |array, text| {
            chars::map_strings(&array, &text.path[1..], &|value| Ok(chars::padded(value, text.length)))
        })
    }
}
