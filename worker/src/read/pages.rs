//! A column chunk's pages, with Snappy undone by our own decompressor, two pages at a time where it can be.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::column::LeafChunk;
use super::snappy::{Stream, as_one_literal};
use super::source::ChunkBytes;

/// A larger page is not worth holding a second of.
const MAX_PAIRED_BYTES: usize = 2 << 20;

pub fn open(chunk: &LeafChunk, metadata: &ColumnChunkMetaData, rows: usize) -> Result<Box<dyn PageReader>> {
    let read = |metadata| SerializedPageReader::new(Arc::clone(&chunk.bytes), metadata, rows, chunk.locations.clone());
    if metadata.compression() != Compression::SNAPPY {
        return Ok(Box::new(read(metadata)?));
    }
    let stored = read(&metadata.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?;
    Ok(Box::new(SnappyPages { stored, may_read_ahead: chunk.is_whole, has_skipped: false, ahead: None }))
}

struct SnappyPages {
    /// Gives pages as they are stored.
    stored: SerializedPageReader<ChunkBytes>,
    may_read_ahead: bool,
    /// Since the last page that was read. If so, the one after the next may well be skipped too.
    has_skipped: bool,
    ahead: Option<(PageMetadata, Page)>,
}

/// A page's bytes, if any of them are compressed, and how many at the start are not.
fn compressed(page: &mut Page) -> Option<(&mut Bytes, usize)> {
    match page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => Some((buf, 0)),
        Page::DataPageV2 { is_compressed: false, .. } => None,
        Page::DataPageV2 { buf, def_levels_byte_len: definition, rep_levels_byte_len: repetition, .. } => {
            Some((buf, *definition as usize + *repetition as usize))
        }
    }
    .filter(|(bytes, levels)| bytes.len() != *levels)
}

/// Returns what is still to be decompressed.
fn unwrap_literal(page: &mut Page) -> Option<(&mut Bytes, usize)> {
    let (bytes, levels) = compressed(page)?;
    let Some(literal) = as_one_literal(bytes).filter(|_| levels == 0) else { return Some((bytes, levels)) };
    *bytes = bytes.slice_ref(literal);
    None
}

fn stream<'a>((bytes, levels): &'a (&mut Bytes, usize)) -> Option<Stream<'a>> {
    bytes.split_at_checked(*levels).and_then(|(levels, rest)| Stream::new(levels, rest))
}

impl SnappyPages {
    fn read_ahead(&mut self) -> Result<()> {
        if let Some(metadata) = self.stored.peek_next_page()? {
            self.ahead = self.stored.get_next_page()?.map(|page| (metadata, page));
        }
        Ok(())
    }
}

impl PageReader for SnappyPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if let Some((_, page)) = self.ahead.take() {
            return Ok(Some(page));
        }
        let Some(mut page) = self.stored.get_next_page()? else { return Ok(None) };
        let is_in_order = self.may_read_ahead && (page.is_dictionary_page() || !std::mem::take(&mut self.has_skipped));
        let Some(first) = unwrap_literal(&mut page) else { return Ok(Some(page)) };
        if is_in_order && first.0.len() <= MAX_PAIRED_BYTES {
            self.read_ahead()?;
        }
        let damaged = || ParquetError::General("a page is damaged: it is not valid Snappy".to_owned());
        match self.ahead.as_mut().and_then(|(_, page)| unwrap_literal(page)) {
            Some(second) => {
                let both = stream(&first).zip(stream(&second)).and_then(|(first, second)| first.finish_both(second));
                [*first.0, *second.0] = both.ok_or_else(damaged)?.map(Bytes::from);
            }
            None => *first.0 = stream(&first).and_then(Stream::finish).ok_or_else(damaged)?.into(),
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        match &self.ahead {
            Some((metadata, _)) => Ok(Some(metadata.clone())),
            None => self.stored.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.has_skipped = true;
        if self.ahead.take().is_some() { Ok(()) } else { self.stored.skip_next_page() }
    }

    /// With page locations, every page starts a record.
    fn at_record_boundary(&mut self) -> Result<bool> {
        match &self.ahead {
            Some((metadata, _)) => Ok(metadata.num_rows.is_some()),
            None => self.stored.at_record_boundary(),
        }
    }
}

impl Iterator for SnappyPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
