//! Arrow's IPC stream format. Batches hold no dictionaries, so each message stands alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteViewType, DataType, SchemaRef};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{StreamDecoder, StreamReader};
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder, StreamWriter};
use bytes::{Buf, Bytes};
use deltasplit_common::Result;
use deltasplit_proto::Compression;

pub(super) const END: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
/// A message that announces 64 bytes and has only 4, so that readers fail. They would take a stream that merely stops
/// for a complete one.
pub(super) const TRUNCATED_MESSAGE: &[u8] = &[0xff, 0xff, 0xff, 0xff, 64, 0, 0, 0, 0, 0, 0, 0];

pub struct IpcEncoder {
    header: Bytes,
    encoder: StreamEncoder,
}

impl IpcEncoder {
    pub(super) fn new(schema: &SchemaRef, compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::Zstd => Some(CompressionType::ZSTD),
            Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
            _ => None,
        };
        let options = IpcWriteOptions::default().try_with_compression(codec)?;
        let mut encoder = StreamEncoder::try_new_with_options(schema, options)?;
        // The encoder writes the schema before its first batch. Discard that here, so that later batches come alone.
        encoder.encode(&RecordBatch::new_empty(schema.clone()))?;
        Ok(Self { header: encode_schema(schema)?, encoder })
    }

    pub(super) fn header(&self) -> Bytes {
        self.header.clone()
    }

    /// Appends the batch's message to `out`, sharing its buffers instead of copying them.
    pub(super) fn encode(&mut self, batch: &RecordBatch, out: &mut Vec<Bytes>) -> Result<()> {
        out.extend(self.encoder.encode(&compact(batch)?)?.into_iter().map(Bytes::from));
        Ok(())
    }
}

pub fn encode_schema(schema: &SchemaRef) -> Result<Bytes> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.get_ref().clone().into())
}

pub fn decode_schema(message: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(message, None)?.schema())
}

/// Splits one encoded message into its metadata and its body, as Flight sends them.
pub fn unframe(pieces: &[Bytes]) -> (Bytes, Bytes) {
    let mut message = Bytes::from(pieces.concat());
    let length = message.get_u64_le() >> 32;
    (message.split_to(length as usize), message)
}

/// The reverse of `unframe`.
pub fn frame(metadata: &[u8], body: Bytes) -> Vec<Bytes> {
    let length = metadata.len().next_multiple_of(8);
    let mut head = [&END[..4], &(length as u32).to_le_bytes(), metadata].concat();
    head.resize(8 + length, 0);
    vec![head.into(), body]
}

/// Turns a header and encoded batches back into batches.
#[derive(Default)]
pub struct IpcDecoder(StreamDecoder);

impl IpcDecoder {
    pub fn decode(&mut self, pieces: impl IntoIterator<Item = Bytes>) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for mut piece in pieces.into_iter().map(Buffer::from) {
            while !piece.is_empty() {
                batches.extend(self.0.decode(&mut piece)?);
            }
        }
        Ok(batches)
    }
}

/// Copies the strings of a batch whose views keep large Parquet pages alive but use little of them.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compact_array).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

fn compact_array(array: &ArrayRef) -> Result<ArrayRef> {
    fn views<T: ByteViewType>(array: &ArrayRef) -> ArrayRef {
        let views: &GenericByteViewArray<T> = array.as_byte_view();
        let held: usize = views.data_buffers().iter().map(Buffer::len).sum();
        let wasteful = held > 1024 && held > views.total_buffer_bytes_used() * 3 / 2;
        if wasteful { Arc::new(views.gc()) } else { array.clone() }
    }
    Ok(match array.data_type() {
        DataType::Utf8View => views::<arrow::datatypes::StringViewType>(array),
        DataType::BinaryView => views::<arrow::datatypes::BinaryViewType>(array),
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
            let data = array.to_data();
            let compacted = |child: &arrow::array::ArrayData| Ok(compact_array(&make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(compacted).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
