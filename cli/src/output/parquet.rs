//! One Parquet file, whose row groups are encoded on all cores and written in turn.

use std::collections::VecDeque;
use std::fs::File;
use std::thread::JoinHandle;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltasplit_common::Error;
use deltasplit_common::encode::parquet_properties;
use deltasplit_proto::Compression;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriter, ArrowWriterOptions, compute_leaves,
};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use crate::backend::cores;
use crate::exit::{Outcome, Stop};

const GROUP_ROWS: usize = 1 << 20;
/// Before encoding.
const GROUP_BYTES: usize = 32 << 20;
const MAX_ENCODERS: usize = 8;

pub struct ParquetFile {
    writer: SerializedFileWriter<File>,
    factory: ArrowRowGroupWriterFactory,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    groups_started: usize,
    encoding: VecDeque<JoinHandle<Result<Vec<ArrowColumnChunk>, ParquetError>>>,
}

impl From<ParquetError> for Stop {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(source) if source.is::<std::io::Error>() => {
                (*source.downcast::<std::io::Error>().expect("checked above")).into()
            }
            other => Error::output(format_args!("cannot write Parquet: {other}")).into(),
        }
    }
}

impl ParquetFile {
    pub fn new(out: File, schema: SchemaRef, compression: Compression) -> Outcome<Self> {
        let options =
            ArrowWriterOptions::new().with_skip_arrow_metadata(true).with_properties(parquet_properties(compression));
        let (writer, factory) = ArrowWriter::try_new_with_options(out, schema, options)?.into_serialized_writer()?;
        Ok(Self {
            writer,
            factory,
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            groups_started: 0,
            encoding: VecDeque::new(),
        })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Outcome {
        // A decoded batch's columns share one buffer, which `get_array_memory_size` would count for each.
        let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        (self.rows, self.bytes) = (self.rows + batch.num_rows(), self.bytes + sizes.sum::<usize>());
        self.batches.push(batch);
        if self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES { self.start_group() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Outcome {
        if self.rows > 0 {
            self.start_group()?;
        }
        self.write_groups(0)?;
        self.writer.close()?;
        Ok(())
    }

    fn start_group(&mut self) -> Outcome {
        self.write_groups(cores().min(MAX_ENCODERS) - 1)?;
        let (writers, batches) =
            (self.factory.create_column_writers(self.groups_started)?, std::mem::take(&mut self.batches));
        (self.rows, self.bytes, self.groups_started) = (0, 0, self.groups_started + 1);
        self.encoding.push_back(std::thread::spawn(move || encode(writers, batches)));
        Ok(())
    }

    /// Waits until at most `leave` row groups are still being encoded.
    fn write_groups(&mut self, leave: usize) -> Outcome {
        for encoder in self.encoding.drain(..self.encoding.len().saturating_sub(leave)) {
            let chunks = encoder.join().map_err(|_| Error::internal("encoding Parquet failed"))??;
            let mut group = self.writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}

fn encode(
    mut writers: Vec<ArrowColumnWriter>,
    batches: Vec<RecordBatch>,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    for batch in batches {
        let mut writers = writers.iter_mut();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            for (leaf, writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
                writer.write(leaf)?;
            }
        }
    }
    writers.into_iter().map(ArrowColumnWriter::close).collect()
}
