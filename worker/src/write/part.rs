//! One output file, in any format.

use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltasplit_common::encode::{self, Compressor, Encoder};
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{Format, Output, StagedFile};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::errors::ParquetError;

use super::upload::Upload;

pub struct Part {
    object: Object,
    staged: StagedFile,
    body: Body,
}

enum Body {
    Parquet(Box<ArrowWriter<Upload>>),
    Pieces(Encoder, Compressor<Upload>),
}

impl Part {
    pub fn create(object: Object, staged: StagedFile, output: &Output, schema: &SchemaRef) -> Result<Self> {
        let create = || {
            let (upload, compression) = (Upload::create(&object)?, output.compression());
            if output.format() == Format::Parquet {
                // The Arrow schema would make readers use string views, which older ones lack.
                let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
                let options = options.with_properties(encode::parquet_properties(compression));
                let writer = ArrowWriter::try_new_with_options(upload, schema.clone(), options).map_err(as_io)?;
                return Ok(Body::Parquet(Box::new(writer)));
            }
            let encoder = Encoder::new(output.format(), compression, schema).map_err(io::Error::other)?;
            let mut out = Compressor::new(output.format(), compression, upload)?;
            out.write_pieces(&[encoder.header()])?;
            Ok(Body::Pieces(encoder, out))
        };
        let body = create().map_err(|error| write_error(&object, error))?;
        Ok(Self { object, staged, body })
    }

    /// Holds at most about `buffer_bytes` in memory afterwards.
    pub fn write(&mut self, batch: &RecordBatch, buffer_bytes: usize, file_bytes: u64) -> Result<()> {
        self.staged.rows += batch.num_rows() as u64;
        let written = match &mut self.body {
            Body::Parquet(writer) => {
                let write = |writer: &mut ArrowWriter<Upload>| {
                    writer.write(batch)?;
                    // The size of a row group is only an estimate until it is written.
                    let may_be_full = (writer.bytes_written() + writer.in_progress_size()) as u64 >= file_bytes;
                    if may_be_full || writer.memory_size() > buffer_bytes { writer.flush() } else { Ok(()) }
                };
                write(writer).map_err(as_io)
            }
            Body::Pieces(encoder, out) => {
                let mut pieces = Vec::new();
                encoder.encode(batch, &mut pieces)?;
                out.write_pieces(&pieces)
            }
        };
        written.map_err(|error| write_error(&self.object, error))
    }

    /// Counts a Parquet file a little high, so that one that is nearly full gets no last, tiny row group.
    pub fn size_bytes(&mut self) -> u64 {
        match &mut self.body {
            Body::Parquet(writer) => writer.bytes_written() as u64 * 5 / 4,
            Body::Pieces(_, out) => out.get_mut().size_bytes(),
        }
    }

    pub fn finish(self) -> Result<StagedFile> {
        let upload = match self.body {
            Body::Parquet(writer) => writer.into_inner().map_err(as_io),
            Body::Pieces(encoder, mut out) => out.write_pieces(&[encoder.trailer()]).and_then(|()| out.finish()),
        };
        let size_bytes = upload.and_then(Upload::finish).map_err(|error| write_error(&self.object, error))?;
        Ok(StagedFile { size_bytes, ..self.staged })
    }
}

fn as_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(source) => source.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

pub fn write_error(object: &Object, error: io::Error) -> Error {
    use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
    let cause = match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
        // An upload whose completion was retried, because the first reply got lost, is no longer known.
        (Some(gone @ object_store::Error::NotFound { .. }), _) => object.failure(gone, FailureKind::Transient),
        (Some(from_store), _) => object.failure(from_store, FailureKind::Output),
        (_, StorageFull | QuotaExceeded) => {
            Error::output(format_args!("{error}. Free some space, then run the job again to resume it"))
        }
        (_, NotFound) => Error::output("its folder does not exist here; every worker must see the output folder"),
        _ => Error::output(error),
    };
    cause.context(format_args!("cannot write {object}"))
}
