//! A fast reader for the commonest columns: not nested, and plain or dictionary-encoded.
//!
//! It stops short of making an array. A window stays as dictionary codes or page bytes, so that a
//! filter can test each dictionary entry once, and only the rows that pass are ever copied. For
//! anything that it does not understand, damage included, it gives up, and the parquet crate's
//! reader takes over from the same row.

mod gather;
mod hybrid;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
pub use gather::gather;
use hybrid::Hybrid;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use values::Form;
pub use values::{Piece, Values};

pub struct FlatReader {
    pages: Box<dyn PageReader>,
    form: Form,
    is_optional: bool,
    /// What its pieces are to be made into.
    pub kind: DataType,
    dictionary: Option<Arc<Values>>,
    page: Option<DataPage>,
    next_row: usize,
}

struct DataPage {
    rows_left: usize,
    levels: Option<Hybrid>,
    body: Body,
}

enum Body {
    Plain(Bytes),
    Coded(Hybrid),
}

impl FlatReader {
    /// `decoded` is the type that the parquet crate would give.
    pub fn new(
        chunk: &ColumnChunkMetaData,
        decoded: &DataType,
        pages: impl FnOnce() -> Option<Box<dyn PageReader>>,
    ) -> Option<Self> {
        use DataType::*;
        let (form, kind) = match (chunk.column_type(), decoded) {
            (Physical::INT32, Int8 | Int16) => (Form::Four, Int32),
            (Physical::INT32, Int32 | Date32 | Decimal128(..)) | (Physical::FLOAT, Float32) => {
                (Form::Four, decoded.clone())
            }
            (Physical::INT64, Int64 | Timestamp(..) | Decimal128(..)) | (Physical::DOUBLE, Float64) => {
                (Form::Eight, decoded.clone())
            }
            (Physical::BYTE_ARRAY, Utf8View) => (Form::Text, Utf8View),
            (Physical::BYTE_ARRAY, BinaryView) => (Form::Binary, BinaryView),
            _ => return None,
        };
        let column = chunk.column_descr();
        if column.max_rep_level() > 0 || column.max_def_level() > 1 {
            return None;
        }
        Some(Self {
            pages: pages()?,
            form,
            is_optional: column.max_def_level() == 1,
            kind,
            dictionary: None,
            page: None,
            next_row: 0,
        })
    }

    /// `rows` must not start before the end of the last ones read.
    pub fn read(&mut self, rows: &Range<usize>) -> Option<Vec<Piece>> {
        self.skip(rows.start.checked_sub(self.next_row)?)?;
        let (mut pieces, mut left) = (Vec::new(), rows.len());
        while left > 0 {
            let piece = self.next_piece(left)?;
            left -= piece.rows;
            pieces.push(piece);
        }
        self.next_row = rows.end;
        Some(pieces)
    }

    /// Whether every row has been read, as it must have been at the end of the row group.
    pub fn is_exhausted(&mut self) -> bool {
        self.page.as_ref().is_none_or(|page| page.rows_left == 0) && matches!(self.pages.peek_next_page(), Ok(None))
    }

    /// Whole pages are passed over without being decompressed.
    fn skip(&mut self, mut rows: usize) -> Option<()> {
        while rows > 0 {
            match self.page.as_mut().filter(|page| page.rows_left > 0) {
                Some(page) if page.rows_left <= rows => rows -= std::mem::take(&mut page.rows_left),
                Some(page) => {
                    let values = page.next_levels(rows)?.map_or(rows, |present| present.count_set_bits());
                    return match &mut page.body {
                        Body::Plain(data) => Values::skip(data, values, self.form),
                        Body::Coded(codes) => codes.skip(values),
                    };
                }
                None => {
                    let next = self.pages.peek_next_page().ok()??;
                    match next.num_rows.or(next.num_levels).filter(|page_rows| !next.is_dict && *page_rows <= rows) {
                        Some(page_rows) => rows -= self.pages.skip_next_page().ok().map(|()| page_rows)?,
                        None => self.load_page()?,
                    }
                }
            }
        }
        Some(())
    }

    fn next_piece(&mut self, most: usize) -> Option<Piece> {
        while self.page.as_ref().is_none_or(|page| page.rows_left == 0) {
            self.load_page()?;
        }
        let page = self.page.as_mut()?;
        let rows = most.min(page.rows_left);
        let present = page.next_levels(rows)?;
        let count = present.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
        let (values, mut codes) = match &mut page.body {
            Body::Plain(data) => (Arc::new(Values::take(data, count, self.form)?), None),
            Body::Coded(hybrid) => {
                let (dictionary, mut codes) = (self.dictionary.clone()?, vec![0; count]);
                hybrid.read(&mut codes)?;
                let size = u32::try_from(dictionary.len()).ok()?;
                if codes.iter().fold(false, |beyond, code| beyond | (*code >= size)) {
                    return None;
                }
                (dictionary, Some(codes))
            }
        };
        let is_dictionary = codes.is_some();
        if let Some(present) = &present {
            let mut spread = vec![0; rows];
            match &codes {
                Some(codes) => present.set_indices().zip(codes).for_each(|(row, code)| spread[row] = *code),
                None => present.set_indices().zip(0..).for_each(|(row, place)| spread[row] = place),
            }
            codes = Some(spread);
        }
        Some(Piece { values, codes, present, rows, is_dictionary })
    }

    fn load_page(&mut self) -> Option<()> {
        let (mut data, rows, encoding, levels_len) = match self.pages.get_next_page().ok()?? {
            Page::DictionaryPage {
                mut buf,
                num_values,
                encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                ..
            } => {
                self.dictionary = Some(Arc::new(Values::take(&mut buf, num_values as usize, self.form)?));
                return Some(());
            }
            Page::DataPage { buf, num_values, encoding, .. } if !self.is_optional => (buf, num_values, encoding, 0),
            Page::DataPage { mut buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. } => {
                let levels_len = buf.try_get_u32_le().ok()?;
                (buf, num_values, encoding, levels_len)
            }
            Page::DataPageV2 { buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf.slice_ref(buf.get(rep_levels_byte_len as usize..)?), num_values, encoding, def_levels_byte_len)
            }
            _ => return None,
        };
        let levels = (levels_len as usize <= data.len()).then(|| data.split_to(levels_len as usize))?;
        let body = match encoding {
            Encoding::PLAIN => Body::Plain(data),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let width = data.try_get_u8().unwrap_or(0);
                Body::Coded(Hybrid::new(data, width)?)
            }
            _ => return None,
        };
        self.page = Some(DataPage {
            rows_left: rows as usize,
            levels: Hybrid::new(levels, 1).filter(|_| self.is_optional),
            body,
        });
        Some(())
    }
}

impl DataPage {
    /// Which of the next rows are not null, unless all are.
    fn next_levels(&mut self, rows: usize) -> Option<Option<BooleanBuffer>> {
        self.rows_left -= rows;
        let Some(levels) = &mut self.levels else { return Some(None) };
        if levels.skip_if_all(1, rows)? {
            return Some(None);
        }
        let mut read = vec![0; rows];
        levels.read(&mut read)?;
        Some(
            Some(BooleanBuffer::collect_bool(rows, |row| read[row] == 1))
                .filter(|present| present.count_set_bits() < rows),
        )
    }
}
