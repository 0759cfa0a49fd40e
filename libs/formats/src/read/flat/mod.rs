//! A fast reader for the commonest columns: not nested, and plain or dictionary-encoded.
//!
//! It stops short of making an array. A window stays as dictionary codes or page bytes, so that a
//! filter can test each dictionary entry once, and only the rows that pass are ever copied. For
//! anything that it does not understand, damage included, it gives up, and the parquet crate's
//! reader takes over from the same row.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod codes;
mod gather;
mod hybrid;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use bytes::{Buf, Bytes};
use codes::Codes;
pub use gather::gather;
use hybrid::RleDecoder;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use values::Form;
pub use values::{Piece, Values};

pub struct FlatReader {
    pages: Box<dyn PageReader>,
    form: Form,
    is_optional: bool,
    /// The Arrow type that `gather` is to make of this reader's pieces.
    pub kind: DataType,
    dictionary: Option<Arc<Values>>,
    page: Option<DataPage>,
    next_row: usize,
}

struct DataPage {
    rows_left: usize,
    levels: Option<RleDecoder>,
    body: Body,
}

enum Body {
    Plain(Bytes),
    Coded(RleDecoder),
}

impl FlatReader {
    /// A fast reader for `chunk`, or `None` if there is none for its kind. `decoded` is the type that the parquet crate
    /// would give.
    pub fn new(
        chunk: &ColumnChunkMetaData,
        decoded: &DataType,
        pages: impl FnOnce() -> Option<Box<dyn PageReader>>,
    ) -> Option<Self> {
        use DataType::*;
        let column = chunk.column_descr();
        let (form, kind) = match (chunk.column_type(), decoded) {
            (Physical::INT32, Int8 | Int16) => (Form::Four, Int32),
            (Physical::INT32, Int32 | Date32 | Decimal128(..)) | (Physical::FLOAT, Float32) => {
                (Form::Four, decoded.clone())
            }
            (Physical::INT64, Int64 | Timestamp(..) | Decimal128(..)) | (Physical::DOUBLE, Float64) => {
                (Form::Eight, decoded.clone())
            }
            (Physical::INT96, Timestamp(TimeUnit::Microsecond, _)) => (Form::Int96, decoded.clone()),
            (Physical::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&column.type_length()) => {
                (Form::BigEndian(column.type_length() as usize), decoded.clone())
            }
            (Physical::BOOLEAN, Boolean) => (Form::Boolean, Boolean),
            (Physical::BYTE_ARRAY, Utf8View) => (Form::Text, Utf8View),
            (Physical::BYTE_ARRAY, BinaryView) => (Form::Binary, BinaryView),
            _ => return None,
        };
        if column.max_rep_level() > 0 || column.max_def_level() > 1 {
            return None;
        }
        Some(Self {
            pages: pages()?,
            form,
            is_optional: column.max_def_level() == 1,
            kind,
            dictionary: (form == Form::Boolean).then(|| Arc::new(Values::Truths)),
            page: None,
            next_row: 0,
        })
    }

    /// Reads `rows`, which must not start before the end of the last ones read. Returns `None` if it gives up.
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

    /// Skips `rows` rows. Whole pages are passed over without being decompressed.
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
                        None if next.is_dict && self.pages.supports_deferred_dictionary() => {
                            self.pages.skip_next_page().ok()?
                        }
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
        if self.dictionary.is_none() && matches!(self.page.as_ref()?.body, Body::Coded(_)) {
            let skipped = self.pages.take_deferred_dictionary().ok()??;
            self.load_dictionary(skipped)?;
        }
        let page = self.page.as_mut()?;
        let rows = most.min(page.rows_left);
        let present = page.next_levels(rows)?;
        let count = present.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
        let (values, mut codes) = match &mut page.body {
            Body::Plain(data) => (Arc::new(Values::take(data, count, self.form)?), None),
            Body::Coded(hybrid) => {
                let dictionary = self.dictionary.clone()?;
                let codes = Codes::new(hybrid.read(count)?, dictionary.len())?;
                (dictionary, Some(codes))
            }
        };
        let is_dictionary = codes.is_some();
        if let Some(present) = &present {
            codes = Some(codes.unwrap_or_else(|| Codes::counting(count)).spread(present));
        }
        Some(Piece { values, codes, present, rows, is_dictionary })
    }

    fn load_dictionary(&mut self, page: Page) -> Option<()> {
        let Page::DictionaryPage {
            mut buf, num_values, encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY, ..
        } = page
        else {
            return None;
        };
        self.dictionary = Some(Arc::new(Values::take(&mut buf, num_values as usize, self.form)?));
        (buf.is_empty() || !matches!(self.form, Form::BigEndian(_))).then_some(())
    }

    fn load_page(&mut self) -> Option<()> {
        let (mut data, rows, encoding, levels_len) = match self.pages.get_next_page().ok()?? {
            dictionary @ Page::DictionaryPage { .. } => return self.load_dictionary(dictionary),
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
        let levels = RleDecoder::new(levels, 1).filter(|_| self.is_optional);
        // Some releases of arrow-rs put a length before each value, which only the page's size gives away.
        if let (Encoding::PLAIN, Form::BigEndian(width)) = (encoding, self.form) {
            let values = levels.clone().map_or(Some(rows as usize), |levels| levels.count_ones(rows as usize))?;
            (values * width == data.len()).then_some(())?;
        }
        let body = match encoding {
            Encoding::PLAIN if self.form == Form::Boolean => Body::Coded(RleDecoder::of_bits(data)),
            Encoding::RLE if self.form == Form::Boolean => {
                let len = data.try_get_u32_le().ok()?;
                Body::Coded(RleDecoder::new(data.slice_ref(data.get(..len as usize)?), 1)?)
            }
            _ if self.form == Form::Boolean => return None,
            Encoding::PLAIN => Body::Plain(data),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let width = data.try_get_u8().unwrap_or(0);
                Body::Coded(RleDecoder::new(data, width)?)
            }
            _ => return None,
        };
        self.page = Some(DataPage { rows_left: rows as usize, levels, body });
        Some(())
    }
}

impl DataPage {
    /// A mask of which of the next `rows` are not null. Returns `Some(None)` if none is null, and `None` on damage.
    fn next_levels(&mut self, rows: usize) -> Option<Option<BooleanBuffer>> {
        self.rows_left -= rows;
        let Some(levels) = &mut self.levels else { return Some(None) };
        if levels.skip_if_all(1, rows)? {
            return Some(None);
        }
        Some(Some(levels.read_bits(rows)?).filter(|present| present.count_set_bits() < rows))
    }
}
