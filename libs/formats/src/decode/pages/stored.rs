//! A column chunk's pages as they lie in the file, still compressed.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata};
use parquet::errors::{ParquetError, Result};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::ChunkReader;

use crate::decode::thrift::{Numbers, Reader};

/// How many bytes are read for a page's header, whose length is not known beforehand. Reading a page takes this many
/// more, for the next header.
const HEADER_BYTES: u64 = 512;

pub struct StoredPages<B> {
    bytes: B,
    /// What is left of the chunk, or of the page if there are locations.
    rest: Range<u64>,
    /// The bytes at the start of `rest` that have been read already.
    buffered: Bytes,
    /// The header of the page at the start of `rest`, if it has been read.
    header: Option<Header>,
    /// The pages after `rest`, last first, with their rows. Those that are skipped are not fetched.
    locations: Option<Vec<(Range<u64>, Option<usize>)>>,
}

struct Header {
    /// The page that the header describes, still without its bytes.
    page: StoredPage,
    stored_len: usize,
    checksum: Option<i32>,
}

pub struct StoredPage {
    pub page: Page,
    /// The page's length once it is decompressed.
    pub len: usize,
}

pub fn damaged(what: &str) -> ParquetError {
    ParquetError::General(format!("a page is damaged: {what}"))
}

impl<B: ChunkBytes> StoredPages<B> {
    pub fn new(bytes: B, chunk: Range<u64>, rows: usize, locations: Option<&[PageLocation]>) -> Self {
        let locations = locations.map(|pages| {
            let ends = pages.iter().skip(1).map(|next| next.first_row_index as usize).chain([rows]);
            let located = pages.iter().zip(ends).map(|(page, end)| {
                let start = page.offset as u64;
                (start..start + page.compressed_page_size as u64, Some(end - page.first_row_index as usize))
            });
            let dictionary =
                pages.first().map(|first| chunk.start..first.offset as u64).filter(|range| !range.is_empty());
            let mut all: Vec<_> = dictionary.map(|range| (range, None)).into_iter().chain(located).collect();
            all.reverse();
            all
        });
        Self {
            bytes,
            rest: if locations.is_some() { 0..0 } else { chunk },
            buffered: Bytes::new(),
            header: None,
            locations,
        }
    }

    pub fn has_locations(&self) -> bool {
        self.locations.is_some()
    }

    pub fn peek(&mut self) -> Result<Option<PageMetadata>> {
        if let Some(locations) = &self.locations {
            let metadata =
                |rows: Option<usize>| PageMetadata { num_rows: rows, num_levels: None, is_dict: rows.is_none() };
            return Ok(locations.last().map(|(_, rows)| metadata(*rows)));
        }
        self.read_header()?;
        Ok(self.header.as_ref().map(|header| {
            let page = &header.page.page;
            let num_rows = if let Page::DataPageV2 { num_rows, .. } = page { Some(*num_rows as usize) } else { None };
            let num_levels = page.is_data_page().then(|| page.num_values() as usize);
            PageMetadata { num_rows, num_levels, is_dict: page.is_dictionary_page() }
        }))
    }

    pub fn skip(&mut self) -> Result<()> {
        if let Some(locations) = &mut self.locations {
            locations.pop();
            return Ok(());
        }
        self.read_header()?;
        self.header.take().into_iter().for_each(|header| self.advance(header.stored_len));
        Ok(())
    }

    pub fn take(&mut self) -> Result<Option<StoredPage>> {
        if let Some(locations) = &mut self.locations {
            let Some((range, _)) = locations.pop() else { return Ok(None) };
            self.buffered = self.bytes.get_bytes(range.start, (range.end - range.start) as usize)?;
            self.rest = range;
        }
        self.read_header()?;
        let Some(Header { mut page, stored_len, checksum }) = self.header.take() else {
            return if self.has_locations() { Err(damaged("it is not where its index says")) } else { Ok(None) };
        };
        if self.buffered.len() < stored_len {
            self.fill(stored_len as u64 + HEADER_BYTES)?;
        }
        let body = self.buffered.slice(..stored_len);
        self.advance(stored_len);
        if checksum.is_some_and(|checksum| crc32fast::hash(&body) != checksum as u32) {
            return Err(damaged("its checksum is wrong"));
        }
        *page.bytes() = body;
        Ok(Some(page))
    }

    fn fill(&mut self, len: u64) -> Result<()> {
        self.buffered = self.bytes.get_bytes(self.rest.start, len.min(self.rest.end - self.rest.start) as usize)?;
        Ok(())
    }

    fn advance(&mut self, len: usize) {
        self.rest.start += len as u64;
        if len < self.buffered.len() {
            self.buffered.advance(len);
        } else {
            self.buffered = Bytes::new();
        }
    }

    fn read_header(&mut self) -> Result<()> {
        while self.header.is_none() && !self.rest.is_empty() {
            let (mut reader, mut inner) = (Reader(&self.buffered), [Numbers::default(); 3]);
            let keep = |id, numbers| {
                [5, 7, 8].iter().position(|known| *known == id).into_iter().for_each(|at| inner[at] = numbers)
            };
            let Some(outer) = reader.numbers(keep) else {
                if self.buffered.len() as u64 >= self.rest.end - self.rest.start {
                    return Err(damaged("its header cannot be read"));
                }
                self.fill(self.bytes.free_bytes(&self.rest).max(HEADER_BYTES).max(4 * self.buffered.len() as u64))?;
                continue;
            };
            self.advance(self.buffered.len() - reader.0.len());
            let stored_len = size(outer[3]).filter(|len| u64::from(*len) <= self.rest.end - self.rest.start);
            let stored_len = stored_len.ok_or_else(|| damaged("it runs past the end of its column"))? as usize;
            // Index pages hold no values.
            if outer[1] == Some(1) {
                self.advance(stored_len);
                continue;
            }
            let page = page_of(&outer, &inner).ok_or_else(|| damaged("its header makes no sense"))?;
            self.header = Some(Header { page, stored_len, checksum: outer[4] });
        }
        Ok(())
    }
}

impl StoredPage {
    pub fn bytes(&mut self) -> &mut Bytes {
        let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } | Page::DataPageV2 { buf, .. }) =
            &mut self.page;
        buf
    }
}

fn size(number: Option<i32>) -> Option<u32> {
    number?.try_into().ok()
}

/// Makes an empty page from its header's fields, which are numbered as in the format's `parquet.thrift`.
fn page_of(outer: &Numbers, [first, dictionary, second]: &[Numbers; 3]) -> Option<StoredPage> {
    let encoding = |number: Option<i32>| Encoding::VARIANTS.iter().copied().find(|known| Some(*known as i32) == number);
    let (buf, len) = (Bytes::new(), size(outer[2])? as usize);
    let page = match outer[1]? {
        0 => Page::DataPage {
            buf,
            num_values: size(first[1])?,
            encoding: encoding(first[2])?,
            def_level_encoding: encoding(first[3])?,
            rep_level_encoding: encoding(first[4])?,
            statistics: None,
        },
        2 => Page::DictionaryPage {
            buf,
            num_values: size(dictionary[1])?,
            encoding: encoding(dictionary[2])?,
            is_sorted: dictionary[3] == Some(1),
        },
        3 if size(second[5])? as usize + size(second[6])? as usize <= len => Page::DataPageV2 {
            buf,
            num_values: size(second[1])?,
            num_nulls: size(second[2])?,
            num_rows: size(second[3])?,
            encoding: encoding(second[4])?,
            def_levels_byte_len: size(second[5])?,
            rep_levels_byte_len: size(second[6])?,
            is_compressed: second[7] != Some(0),
            statistics: None,
        },
        _ => return None,
    };
    Some(StoredPage { page, len })
}

/// A file's bytes, as far as one column chunk needs them.
pub trait ChunkBytes: ChunkReader + Clone + 'static {
    /// How much of `range` costs no more to read than its first bytes.
    fn free_bytes(&self, range: &Range<u64>) -> u64;
}

impl ChunkBytes for Bytes {
    fn free_bytes(&self, range: &Range<u64>) -> u64 {
        range.end - range.start
    }
}
