//! A fast encoder for the commonest columns: numbers and strings that are not nested.
//!
//! It starts with a dictionary, and turns to plain pages as soon as that proves not to pay. It
//! writes statistics for the chunk, and no page index.

use std::cell::RefCell;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{Compression as Codec, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::EncodedChunk;
use super::decimals::WideDecimals;
use super::hybrid;
use super::leaf::Leaf;
use super::numbers::Numbers;
use super::texts::Texts;

const PAGE_ROWS: usize = 32_768;
const PAGE_BYTES: usize = 256 << 10;
const DICTIONARY_BYTES: usize = 1 << 20;
/// After this many values, the dictionary is given up if nearly all of them were distinct.
const TRIAL_VALUES: usize = 6000;

thread_local! {
    static SNAPPY: RefCell<(snap::raw::Encoder, Vec<u8>)> = RefCell::new((snap::raw::Encoder::new(), Vec::new()));
    // Making a context costs more than compressing a small page.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

pub trait FlatEncoder: Send {
    fn write(&mut self, array: &ArrayRef) -> Result<()>;
    /// The chunk's size in memory, and its estimated size in the file.
    fn size_bytes(&self) -> (usize, usize);
    fn finish(self: Box<Self>) -> Result<EncodedChunk>;
}

/// The fast encoder for a column. Returns `None` for the columns and codecs that are left to the parquet crate.
pub fn encoder(kind: &DataType, column: ColumnDescPtr, codec: Codec) -> Option<Box<dyn FlatEncoder>> {
    use DataType::*;
    if column.max_def_level() != 1 || !matches!(codec, Codec::UNCOMPRESSED | Codec::SNAPPY | Codec::ZSTD(_)) {
        return None;
    }
    Some(match (kind, column.physical_type()) {
        (Int8 | Int16 | Int32 | Date32 | Decimal128(..), Physical::INT32) | (Float32, Physical::FLOAT) => {
            Chunk::start(Numbers::<4>::new(kind.is_floating()), column, codec)
        }
        (Int64 | Timestamp(..) | Decimal128(..), Physical::INT64) | (Float64, Physical::DOUBLE) => {
            Chunk::start(Numbers::<8>::new(kind.is_floating()), column, codec)
        }
        (Decimal128(..), Physical::FIXED_LEN_BYTE_ARRAY) if (1..=16).contains(&column.type_length()) => {
            Chunk::start(WideDecimals::new(column.type_length() as usize), column, codec)
        }
        (Utf8View | BinaryView, Physical::BYTE_ARRAY) => Chunk::start(Texts::default(), column, codec),
        _ => return None,
    })
}

struct Chunk<L> {
    leaf: L,
    column: ColumnDescPtr,
    codec: Codec,
    dictionary: Vec<u8>,
    is_plain: bool,
    /// The open page: its rows, their levels once one is null, and their codes or plain values.
    page_rows: usize,
    levels: Option<BooleanBufferBuilder>,
    codes: Vec<u32>,
    plain: Vec<u8>,
    pages: Vec<CompressedPage>,
    pages_bytes: usize,
    rows: usize,
    nulls: usize,
}

impl<L: Leaf> Chunk<L> {
    fn start(leaf: L, column: ColumnDescPtr, codec: Codec) -> Box<dyn FlatEncoder> {
        let (dictionary, is_plain, page_rows, levels, codes, plain, pages, pages_bytes, rows, nulls) =
            Default::default();
        Box::new(Self {
            leaf,
            column,
            codec,
            dictionary,
            is_plain,
            page_rows,
            levels,
            codes,
            plain,
            pages,
            pages_bytes,
            rows,
            nulls,
        })
    }

    fn close_page(&mut self) -> Result<()> {
        if self.page_rows == 0 {
            return Ok(());
        }
        let mut body = vec![0; 4];
        match self.levels.take() {
            None => hybrid::repeated(1, self.page_rows, 1, &mut body),
            Some(levels) => hybrid::encode_bits(levels.as_slice(), self.page_rows, &mut body),
        }
        let levels_len = body.len() as u32 - 4;
        body[..4].copy_from_slice(&levels_len.to_le_bytes());
        let encoding = if self.codes.is_empty() {
            body.append(&mut self.plain);
            Encoding::PLAIN
        } else {
            let width = (self.leaf.distinct() - 1).max(1).ilog2() as usize + 1;
            body.push(width as u8);
            hybrid::encode(&self.codes, width, &mut body);
            Encoding::RLE_DICTIONARY
        };
        let (len, buf, num_values) =
            (body.len(), compress(body, self.codec)?, std::mem::take(&mut self.page_rows) as u32);
        self.pages_bytes += buf.len();
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        self.pages.push(CompressedPage::new(
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None },
            len,
        ));
        self.codes.clear();
        Ok(())
    }
}

impl<L: Leaf> FlatEncoder for Chunk<L> {
    fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if nulls.is_some() || self.levels.is_some() {
            let levels = self.levels.get_or_insert_with(|| BooleanBufferBuilder::new(0));
            levels.append_n(self.page_rows - levels.len(), true);
            match nulls {
                Some(nulls) => levels.append_buffer(nulls.inner()),
                None => levels.append_n(array.len(), true),
            }
        }
        let values = nulls.map_or(Ok(array.clone()), |nulls| {
            arrow::compute::filter(array, &BooleanArray::new(nulls.inner().clone(), None))
        })?;
        (self.page_rows, self.rows, self.nulls) =
            (self.page_rows + array.len(), self.rows + array.len(), self.nulls + array.null_count());
        if self.is_plain {
            self.leaf.plain(&values, &mut self.plain);
        } else {
            self.leaf.intern(&values, &mut self.codes, &mut self.dictionary);
        }
        let (seen, distinct) = (self.rows - self.nulls, self.leaf.distinct());
        let gives_up = !self.is_plain
            && (self.dictionary.len() > DICTIONARY_BYTES || (seen > TRIAL_VALUES && distinct > seen / 8 * 7));
        if gives_up || self.page_rows >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES {
            self.close_page()?;
        }
        self.is_plain |= gives_up;
        Ok(())
    }

    fn size_bytes(&self) -> (usize, usize) {
        let settled = self.pages_bytes + self.dictionary.len() + self.plain.len();
        (settled + self.codes.len() * 4 + self.leaf.size_bytes(), settled + self.codes.len())
    }

    fn finish(mut self: Box<Self>) -> Result<EncodedChunk> {
        self.close_page()?;
        let mut out =
            TrackedWrite::new(Vec::with_capacity(self.pages_bytes + self.dictionary.len() + 64 * self.pages.len()));
        let (mut writer, mut uncompressed, mut data_offset) = (SerializedPageWriter::new(&mut out), 0, 0);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        if self.leaf.distinct() > 0 {
            let (len, num_values) = (self.dictionary.len(), self.leaf.distinct() as u32);
            let page = Page::DictionaryPage {
                buf: compress(self.dictionary, self.codec)?,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = writer.write_page(CompressedPage::new(page, len))?;
            (uncompressed, data_offset) = (written.uncompressed_size, written.bytes_written);
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        for page in self.pages {
            uncompressed += writer.write_page(page)?.uncompressed_size;
        }
        let data = out.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.codec)
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(data.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset as i64)
            .set_statistics(self.leaf.statistics(self.nulls as u64));
        Ok(EncodedChunk::Raw { data: data.into(), metadata: Box::new(metadata.build()?) })
    }
}

fn compress(data: Vec<u8>, codec: Codec) -> Result<Bytes> {
    if i32::try_from(data.len()).is_err() {
        return Err(ParquetError::General("a page would be larger than 2 GiB".to_owned()));
    }
    // Copy the result out, since a compressor's buffer is as large as its input.
    Ok(match codec {
        Codec::SNAPPY => SNAPPY.with_borrow_mut(|(encoder, buffer)| {
            buffer.resize(buffer.len().max(snap::raw::max_compress_len(data.len())), 0);
            let len = encoder.compress(&data, buffer).map_err(|error| ParquetError::External(error.into()))?;
            let compressed = Bytes::copy_from_slice(&buffer[..len]);
            if buffer.len() > 4 * DICTIONARY_BYTES {
                *buffer = Vec::new();
            }
            Ok::<_, ParquetError>(compressed)
        })?,
        Codec::ZSTD(level) => ZSTD.with_borrow_mut(|compressor| {
            compressor.set_compression_level(level.compression_level())?;
            compressor.compress(&data).map(|compressed| Bytes::copy_from_slice(&compressed))
        })?,
        _ => Bytes::copy_from_slice(&data),
    })
}
