//! Writes a task's rows as staged files, where no reader looks. Only a committer publishes them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltasplit_common::task::Delivery;
use deltasplit_common::terms::{MEMORY, word};
use deltasplit_common::{Error, Result};
use deltasplit_formats::encode::parquet;
use deltasplit_formats::read::{ColumnChunks, CopyTarget};
use deltasplit_proto::{Format, StagedFile, StagedFiles};
use deltasplit_storage::durable::Flushes;
use deltasplit_storage::{AttemptFiles, write_error};

use super::options::{Layout, PartOptions};
use super::part::Part;
use super::partition::{Partition, Partitioner};
use super::spill::Spill;
use crate::outbox::{Outbox, Pulse};
use crate::writer::{SinkWriter, WriterContext};

/// Beyond this many partitions, each flush of a partition makes a file of its own.
const MAX_OPEN_FILES: usize = 32;
/// If memory fills with fewer rows than this for each partition, they wait on disk for more.
const MIN_RUN_ROWS: usize = 256;
/// What the footers of open files may take, however small the budget is.
const MIN_FOOTERS_BYTES: usize = 4 << 20;

pub struct PartsWriter {
    partitioner: Option<Partitioner>,
    /// Once there is one, all further rows go through it.
    spill: Option<Spill>,
    files: Files,
    /// Whether parts were ended because there were too many of them.
    has_closed_early: bool,
}

struct Files {
    options: PartOptions,
    schema: SchemaRef,
    budget_bytes: usize,
    open: HashMap<Partition, Part>,
    closed: Vec<StagedFile>,
    flushes: Flushes,
    /// Whether parts were ended because their footers filled the memory.
    has_outgrown_memory: bool,
    /// After `open`, so that files are closed before they are removed.
    attempt: AttemptFiles,
    pulse: Pulse,
}

impl SinkWriter for PartsWriter {
    fn delivery(&self) -> Delivery {
        Delivery::Staged
    }

    fn write(&mut self, batch: &RecordBatch, outbox: &mut Outbox) -> Result<()> {
        outbox.count_rows(batch.num_rows() as u64);
        self.add(batch)
    }

    /// A table's statistics are taken from the rows, so only a plain folder can do without decoding them.
    fn copy_target(&self) -> Option<CopyTarget> {
        let Files { options, schema, .. } = &self.files;
        if !matches!(options.layout, Layout::Folder { format: Format::Parquet, .. }) || self.partitioner.is_some() {
            return None;
        }
        let (schema, codec) = (parquet::stored_schema(schema).ok()?, parquet::codec(options.compression).into());
        Some(CopyTarget { schema, codec, max_bytes: options.file_bytes })
    }

    fn copy(&mut self, chunks: ColumnChunks, rows: u64, outbox: &mut Outbox) -> Result<()> {
        outbox.count_rows(rows);
        let file_bytes = self.files.options.file_bytes;
        let part = self.files.part(&Partition::default())?;
        part.copy(chunks, rows)?;
        if part.size_bytes() >= file_bytes || self.files.are_footers_too_large() {
            self.files.close(&Partition::default())?;
        }
        Ok(())
    }

    fn finish(&mut self, outbox: &mut Outbox) -> Result<()> {
        outbox.chunk.staged = self.close_all()?;
        outbox.chunk.warnings.extend(self.warnings());
        Ok(())
    }

    fn hand_over(&mut self) {
        self.files.attempt.hand_over();
    }
}

impl PartsWriter {
    pub fn new(files: Option<StagedFiles>, layout: Layout, context: WriterContext) -> Result<Self> {
        let (files, WriterContext { schema, storage, budget_bytes, pulse, .. }) = (files.unwrap_or_default(), context);
        let options = PartOptions::new(&files, layout);
        let partitioner =
            (!options.partition_by.is_empty()).then(|| Partitioner::new(&options, &schema)).transpose()?;
        let files = Files {
            options,
            schema: Arc::clone(partitioner.as_ref().map_or(&schema, Partitioner::stored_schema)),
            budget_bytes: budget_bytes as usize,
            open: HashMap::new(),
            closed: Vec::new(),
            flushes: Flushes::default(),
            has_outgrown_memory: false,
            attempt: AttemptFiles::open(storage, &files.prefix)?,
            pulse,
        };
        Ok(Self { partitioner, spill: None, files, has_closed_early: false })
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(partitioner) = &mut self.partitioner else { return self.files.write(&Partition::default(), batch) };
        partitioner.push(batch)?;
        if partitioner.held.size_bytes >= self.files.budget_bytes {
            let has_short_runs =
                partitioner.held.partitions.len() > 1 && partitioner.held.rows_per_partition() < MIN_RUN_ROWS;
            if self.spill.is_none() && has_short_runs && self.files.options.format() == Format::Parquet {
                let folder = self.files.attempt.folder().local_path().unwrap_or_else(std::env::temp_dir);
                self.spill = Spill::create(&folder, &self.files.schema);
            }
            self.has_closed_early |= self.flush(false)?;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<Vec<StagedFile>> {
        self.flush(true)?;
        if let Some(spill) = self.spill.take() {
            spill.drain(|partition, batch, is_last| {
                self.files.write(partition, batch)?;
                if is_last { self.files.close(partition) } else { (self.files.pulse)() }
            })?;
        }
        let mut open: Vec<_> = self.files.open.keys().cloned().collect();
        open.sort_unstable();
        open.iter().try_for_each(|partition| self.files.close(partition))?;
        self.files.flushes.wait().map_err(|error| write_error(self.files.attempt.folder(), error))?;
        Ok(std::mem::take(&mut self.files.closed))
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let emptied = self.partitioner.as_ref().and_then(Partitioner::emptied_column).map(|column| {
            format!("empty strings in \"{column}\" became null, since Delta's partitions cannot tell the two apart")
        });
        let crowded = || {
            word(format_args!(
                "a split had more than {MAX_OPEN_FILES} partitions and did not fit in memory, so parts are small; raise {MEMORY}"
            ))
        };
        let outgrown = || {
            word(format_args!(
                "the footers of so many columns did not fit in memory, so parts are small; raise {MEMORY}"
            ))
        };
        emptied
            .into_iter()
            .chain(self.has_closed_early.then(crowded))
            .chain(self.files.has_outgrown_memory.then(outgrown))
    }

    /// Returns whether there were too many partitions to keep open.
    fn flush(&mut self, is_last: bool) -> Result<bool> {
        let Some(partitioner) = &mut self.partitioner else { return Ok(false) };
        if let Some(spill) = &mut self.spill {
            return spill.add(partitioner.take()).map(|()| false);
        }
        let mut is_crowded = false;
        for (partition, batches) in partitioner.take().by_partition() {
            for batch in batches {
                self.files.write(&partition, &batch?)?;
            }
            let is_one_too_many = self.files.open.len() > MAX_OPEN_FILES;
            is_crowded |= is_one_too_many;
            match self.files.open.get_mut(&partition) {
                Some(part) if !is_last && !is_one_too_many => part.pause(),
                _ => self.files.close(&partition)?,
            }
        }
        Ok(is_crowded)
    }
}

impl Files {
    fn write(&mut self, partition: &Partition, batch: &RecordBatch) -> Result<()> {
        let file_bytes = self.options.file_bytes;
        // A small target must be checked more often than once a batch.
        let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
        let step = (file_bytes as usize / 8 / row_bytes.max(1)).max(16);
        for start in (0..batch.num_rows()).step_by(step) {
            let share_bytes = self.budget_bytes / self.open.len().max(1);
            let part = self.part(partition)?;
            part.write(&batch.slice(start, step.min(batch.num_rows() - start)), share_bytes, file_bytes)?;
            if part.size_bytes() >= file_bytes {
                self.close(partition)?;
            } else if self.are_footers_too_large() {
                self.has_outgrown_memory = true;
                self.close(partition)?;
            }
        }
        Ok(())
    }

    /// A footer stays in memory until its file is closed, and grows by every column with each row group.
    fn are_footers_too_large(&self) -> bool {
        let (all, schemas) = self
            .open
            .values()
            .map(Part::footer_bytes)
            .fold((0, 0), |(all, most), (schema, groups)| (all + schema + groups, schema.max(most)));
        // One file's schema is needed in any case.
        all - schemas > (self.budget_bytes / 2).max(MIN_FOOTERS_BYTES)
    }

    fn part(&mut self, partition: &Partition) -> Result<&mut Part> {
        if !self.open.contains_key(partition) {
            let (name, object) = self.attempt.new_file()?;
            let staged = StagedFile {
                name,
                partition: partition.folder.clone(),
                partition_values: partition.values.clone(),
                ..StagedFile::default()
            };
            self.open.insert(partition.to_owned(), Part::create(object, staged, &self.options, &self.schema)?);
        }
        self.open.get_mut(partition).ok_or_else(|| Error::internal("a part was not opened"))
    }

    fn close(&mut self, partition: &Partition) -> Result<()> {
        if let Some(part) = self.open.remove(partition) {
            self.closed.push(part.finish(&mut self.flushes)?);
        }
        (self.pulse)()
    }
}
