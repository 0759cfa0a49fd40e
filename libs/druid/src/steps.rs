//! The steps that a spec adds to a task.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use deltasplit_common::Result;
use deltasplit_common::schema::Schema;
use deltasplit_common::task::Step;
use deltasplit_common::terms::{FORMAT_NDJSON, word};
use deltasplit_proto::{Chunk, Counters, IngestionSpec};

use crate::shape::{Ingestion, Shaped};
use crate::spec::Spec;

const MAX_LOGGED_PARSE_ERRORS: usize = 20;
const IGNORED_ZONE: &str = "a zone name after a timestamp is ignored, as in Druid, and the time is taken as UTC; a pattern with z or ZZZ reads it";

impl Ingestion {
    /// Binds a task's spec to the columns that its splits read.
    pub fn of_task(spec: &IngestionSpec, table: &Schema) -> Result<Self> {
        Self::new(Spec::parse(&spec.json)?, table, spec.now_micros)
    }
}

/// Turns a table's rows into those that Druid would ingest.
pub struct Shaping {
    ingestion: Ingestion,
    /// The rollup's input schema, if the rows go on to a rollup.
    rollup_input: Option<SchemaRef>,
    /// The number of parse errors in this task so far.
    parse_errors: u64,
}

impl Shaping {
    pub fn new(ingestion: Ingestion) -> Self {
        Self { ingestion, rollup_input: None, parse_errors: 0 }
    }

    pub fn for_rollup(ingestion: Ingestion) -> Self {
        Self { rollup_input: Some(ingestion.grouping().input_schema()), ..Self::new(ingestion) }
    }

    /// Adds a batch's counters and parse errors to `notes`, for the coordinator. Fails once there are too many errors.
    fn take_notes(&mut self, shaped: &mut Shaped, notes: &mut Chunk) -> Result<()> {
        let tuning = &self.ingestion.tuning;
        Counters::add(&mut notes.counters, Some(shaped.counters));
        self.parse_errors += shaped.counters.parse_errors();
        let verdict = tuning.check_parse_errors(self.parse_errors, shaped.parse_errors.first());
        if tuning.log_parse_errors {
            for error in &shaped.parse_errors {
                tracing::warn!(input = error.input, cause = error.message, "parse error");
            }
            let room = MAX_LOGGED_PARSE_ERRORS.saturating_sub(notes.warnings.len());
            notes.warnings.extend(shaped.parse_errors.iter().take(room).map(|error| error.message.clone()));
        }
        // At least one error is always kept, to show with the counts.
        let room = tuning.saved_parse_errors.max(1).saturating_sub(notes.parse_errors.len());
        notes.parse_errors.extend(shaped.parse_errors.drain(..).take(room));
        if shaped.saw_zone_name && !notes.warnings.iter().any(|warning| warning == IGNORED_ZONE) {
            notes.warnings.push(IGNORED_ZONE.to_owned());
        }
        verdict
    }
}

impl Step for Shaping {
    fn schema(&self) -> SchemaRef {
        self.rollup_input.as_ref().unwrap_or(self.ingestion.schema()).clone()
    }

    fn keeps_every_row(&self) -> bool {
        false
    }

    fn apply(&mut self, batch: RecordBatch, notes: &mut Chunk) -> Result<RecordBatch> {
        let mut shaped = self.ingestion.shape(&batch)?;
        self.take_notes(&mut shaped, notes)?;
        match &self.rollup_input {
            Some(schema) => shaped.to_rollup_input(schema.clone()),
            None => self.ingestion.rows(shaped),
        }
    }
}

/// A step that warns of line breaks in values that go to CSV, since Druid splits CSV at each line even within quotes.
pub struct LineBreakWarning {
    schema: SchemaRef,
    has_warned: bool,
}

impl LineBreakWarning {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, has_warned: false }
    }
}

impl Step for LineBreakWarning {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keeps_every_row(&self) -> bool {
        true
    }

    fn apply(&mut self, batch: RecordBatch, notes: &mut Chunk) -> Result<RecordBatch> {
        let has_break = |at: &usize| {
            let texts = batch.column(*at).as_string_view_opt();
            texts.is_some_and(|texts| texts.iter().flatten().any(|text| text.contains(['\n', '\r'])))
        };
        if !self.has_warned
            && let Some(at) = (0..batch.num_columns()).find(has_break)
        {
            self.has_warned = true;
            notes.warnings.push(word(format_args!(
                "a value of \"{}\" has a line break, at which Druid would split its row when it loads this CSV; \
                 use {FORMAT_NDJSON} or parquet",
                self.schema.field(at).name()
            )));
        }
        Ok(batch)
    }
}
