//! What a Druid ingestion spec adds to a scan: a step, limits on its tasks, counts of bad rows, and a load spec.

use arrow::datatypes::SchemaRef;
use deltasplit_common::schema::Schema;
use deltasplit_common::terms::{CHANGES, SKIP_CHANGE_COMMITS};
use deltasplit_common::{Error, Result};
use deltasplit_delta::plan::{Packing, StepInput};
use deltasplit_druid::{Ingestion, Spec, Tuning};
use deltasplit_proto::{Chunk, Counters, Format, IngestionSpec, JobStatus, ParseError, Read, WarnOfLineBreaks, step};
use deltasplit_sinks::{FolderShape, Loader};

use super::operation::Observer;

/// The read's spec, if it has one.
pub fn spec_of(read: &Read) -> Result<Option<Spec>> {
    match &read.spec_json {
        None => Ok(None),
        Some(_) if !read.splits.is_empty() => {
            Err(Error::request("a spec plans its own splits; give its table instead"))
        }
        Some(_) if read.changes => Err(Error::request(format_args!(
            "a spec would count deleted rows like inserted ones; leave out {CHANGES}, and use {SKIP_CHANGE_COMMITS} if need be"
        ))),
        Some(json) => Spec::parse(json).map(Some),
    }
}

/// A spec that is bound to a table.
pub struct Ingest {
    ingestion: Ingestion,
    /// As tasks carry it.
    pub spec: IngestionSpec,
    pub warnings: Vec<String>,
}

impl Ingest {
    pub fn new(spec: Spec, read: &Read, table: &Schema) -> Result<Self> {
        let mut warnings = spec.warnings.clone();
        let ingestion = Ingestion::new(spec, table, read.now_micros)?;
        warnings.extend(ingestion.data.warnings(table));
        let spec = IngestionSpec { json: read.spec_json.clone().unwrap_or_default(), now_micros: read.now_micros };
        Ok(Self { ingestion, spec, warnings })
    }

    pub fn input(&self, table: &Schema) -> StepInput {
        StepInput {
            columns: self.ingestion.data.columns(table),
            pruning: self.ingestion.data.pruning(table),
            computation: None,
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        self.ingestion.schema()
    }

    pub fn packing(&self) -> Packing {
        Packing { is_rollup: self.ingestion.data.rollup, hint: self.tuning().split_limits, ..Packing::default() }
    }

    pub fn tuning(&self) -> &Tuning {
        &self.ingestion.tuning
    }
}

/// A folder of a spec's rows gets the spec with which Druid loads it.
impl Loader for Ingest {
    fn objection(&self, folder: FolderShape) -> Option<String> {
        let why = match self.ingestion.unloadable(folder.format, folder.lacks_columns) {
            Some(why) => why,
            None if folder.has_csv_options => "it would need CSV with commas, a header and empty nulls".to_owned(),
            None if folder.replaces_partitions => "Druid would keep the rows of the replaced partitions".to_owned(),
            None => return None,
        };
        Some(format!("no spec for Druid to load this output is written: {why}"))
    }

    fn steps(&self, format: Format) -> Vec<step::Kind> {
        Vec::from_iter((format == Format::Csv).then_some(step::Kind::WarnOfLineBreaks(WarnOfLineBreaks {})))
    }

    fn instructions(&self, folder: &str, format: Format, parts: &[String], is_increment: bool) -> String {
        format!("{:#}\n", self.ingestion.load_spec(folder, format, parts, is_increment))
    }
}

/// Sums the tasks' counters, and holds the job as a whole to `maxParseExceptions`.
pub struct ParseErrors {
    tuning: Tuning,
    /// Shown with the counters, whether or not the spec asks to save any.
    first: Option<ParseError>,
}

impl ParseErrors {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, first: None }
    }
}

impl Observer for ParseErrors {
    fn observe(&mut self, chunk: &Chunk, counts: &mut JobStatus) -> Result<()> {
        let room = self.tuning.saved_parse_errors.saturating_sub(counts.parse_errors.len());
        counts.parse_errors.extend(chunk.parse_errors.iter().take(room).cloned());
        self.first = self.first.take().or_else(|| chunk.parse_errors.first().cloned());
        Counters::add(&mut counts.counters, chunk.counters);
        self.tuning.check_parse_errors(counts.counters.unwrap_or_default().parse_errors(), self.first.as_ref())
    }

    fn conclude(&self, counts: &mut JobStatus) {
        let counters = counts.counters.unwrap_or_default();
        if counters.parse_errors() > 0 {
            let Counters { unparseable, processed_with_error, .. } = counters;
            let example = self.first.as_ref().map(|error| format!("; for example, {}", error.message));
            counts.warnings.push(format!(
                "rows dropped as unparseable: {unparseable}; rows kept with a parse error: {processed_with_error}{}",
                example.unwrap_or_default()
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_bad_rows_is_for_all_tasks_together() {
        let mut errors =
            ParseErrors::new(Tuning { max_parse_errors: Some(3), saved_parse_errors: 1, ..Tuning::default() });
        let chunk = |message: &str| Chunk {
            counters: Some(Counters { unparseable: 2, ..Counters::default() }),
            parse_errors: vec![ParseError { message: message.to_owned(), ..ParseError::default() }],
            ..Chunk::default()
        };
        let mut counts = JobStatus::default();
        assert_eq!(errors.observe(&chunk("first"), &mut counts), Ok(()));
        assert!(errors.observe(&chunk("second"), &mut counts).unwrap_err().to_string().contains("for example, first"));
        assert_eq!((counts.parse_errors.len(), counts.counters.unwrap().unparseable), (1, 4));
    }
}
