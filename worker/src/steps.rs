//! The one place that knows every kind of step.

use arrow::datatypes::SchemaRef;
use deltasplit_common::schema::Schema;
use deltasplit_common::task::Step;
use deltasplit_common::{Error, Result};
use deltasplit_druid::{Ingestion, LineBreakWarning, Shaping};
use deltasplit_proto::step::Kind;
use deltasplit_sinks::delta::ConstraintCheck;
use deltasplit_sinks::sync::{Conform, CountChanges, Layout, Weigh};

/// `input` is the schema of the batches that the step is given, and `table` that of the table they come from.
pub fn open_step(kind: Kind, input: SchemaRef, table: Option<&Schema>) -> Result<Box<dyn Step>> {
    let table = || table.ok_or_else(|| Error::request("a spec can only shape the rows of a split"));
    Ok(match kind {
        Kind::Shape(spec) => Box::new(Shaping::new(Ingestion::of_task(&spec, table()?)?)),
        Kind::ShapeForRollup(spec) => Box::new(Shaping::for_rollup(Ingestion::of_task(&spec, table()?)?)),
        Kind::WarnOfLineBreaks(_) => Box::new(LineBreakWarning::new(input)),
        Kind::Rules(rules) => Box::new(deltasplit_sql::Rules::new(&rules, &input)?),
        Kind::NoteHits(_) => Box::new(deltasplit_sinks::delta::NoteHits::new(&input)?),
        Kind::Conform(step) => Box::new(Conform::new(&step, &input)?),
        Kind::Weigh(step) => Box::new(Weigh::new(&step, &input)?),
        Kind::CountChanges(layout) => Box::new(CountChanges::new(Layout::of(Some(&layout))?, input)),
        Kind::Constraints(constraints) => Box::new(ConstraintCheck { constraints, schema: input }),
    })
}
