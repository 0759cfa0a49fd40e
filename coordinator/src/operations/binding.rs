//! Binds a read's columns, filters and spec to a snapshot. Blocks.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use deltasplit_common::Result;
use deltasplit_common::predicate::Predicate;
use deltasplit_common::schema::Schema;
use deltasplit_common::terms::{FILTER, WHERE};
use deltasplit_delta::plan::{LimitBy, Packing, Scan, ScanBuilder, SplitPlan};
use deltasplit_delta::sql_filter;
use deltasplit_proto::Read;
use deltasplit_storage::Object;

use super::ingest::{self, Ingest};

pub struct BoundRead {
    pub scan: Scan,
    /// Set if a spec shapes the rows.
    pub ingest: Option<Arc<Ingest>>,
}

impl BoundRead {
    pub fn open(root: Object, read: &Read) -> Result<Self> {
        let spec = ingest::spec_of(read)?;
        let snapshot = ScanBuilder::open(root, read)?;
        let schema = snapshot.schema();
        let ingest = spec.map(|spec| Ingest::new(spec, read, schema).map(Arc::new)).transpose()?;
        let (predicate, steps) = (predicate_of(read, schema)?, ingest.as_ref().map(|ingest| ingest.input(schema)));
        Ok(Self { scan: snapshot.build(predicate, steps)?, ingest })
    }

    /// That of the job's rows.
    pub fn schema(&self) -> SchemaRef {
        self.ingest.as_ref().map_or(&self.scan.schema, |ingest| ingest.schema()).clone()
    }

    pub fn splits(&self, read: &Read, limit_by: LimitBy) -> Result<SplitPlan> {
        let packing = self.ingest.as_ref().map(|ingest| ingest.packing()).unwrap_or_default();
        SplitPlan::new(&self.scan, read, Packing { limit_by, ..packing })
    }
}

/// A row must pass both kinds of filter.
fn predicate_of(read: &Read, schema: &Schema) -> Result<Predicate> {
    let in_sql = read
        .where_sql
        .iter()
        .map(|text| sql_filter::bind(text, schema, read.now_micros).map_err(|error| error.context(WHERE)));
    let in_json = (read.filter_json.iter())
        .map(|text| deltasplit_druid::bind_input_filter(text, schema).map_err(|error| error.context(FILTER)));
    Ok(Predicate::and(in_sql.chain(in_json).collect::<Result<Vec<_>>>()?))
}
