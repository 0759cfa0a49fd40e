//! The sampler's reply: a few rows before and after a spec.

use arrow::array::RecordBatch;
use deltasplit_aggregate::GroupTable;
use deltasplit_common::Result;
use deltasplit_common::schema::Schema;
use serde_json::{Value as Json, json};

use crate::shape::Columns;
use crate::{Ingestion, Spec};

/// Builds the sampler's reply for `batch`, which must have all the columns of `table`. The spec's intervals are
/// ignored.
pub fn sample(mut spec: Spec, table: &Schema, batch: &RecordBatch, now_micros: i64) -> Result<Json> {
    let inputs = Columns::new(batch);
    let mut data = Vec::new();
    let Some(schema) = &mut spec.data else {
        for row in 0..batch.num_rows() {
            data.push(json!({"input": inputs.row_json(row)?, "parsed": inputs.row_json(row)?}));
        }
        return Ok(json!({"numRowsRead": data.len(), "numRowsIndexed": data.len(), "data": data}));
    };
    schema.intervals.clear();
    // Every unparseable row needs its message.
    spec.tuning.log_parse_errors = true;
    let ingestion = Ingestion::new(spec, table, now_micros)?;
    let shaped = ingestion.shape(batch)?;
    let (kept, unparseable) = (shaped.kept.clone(), shaped.unparseable.clone());
    // Which input rows start an output row, counted among those kept.
    let mut firsts: Vec<u32> = (0..kept.count_set_bits() as u32).collect();
    let rows = if ingestion.data.rollup {
        let grouping = ingestion.grouping();
        let mut groups = GroupTable::new(&grouping)?;
        let (group_of, mut next) = (groups.add(&shaped.to_rollup_input(grouping.input_schema())?)?, 0);
        firsts.retain(|row| (group_of[*row as usize] == next).then(|| next += 1).is_some());
        let keys = arrow::compute::take_arrays(&shaped.keys, &arrow::array::UInt32Array::from(firsts.clone()), None)?;
        RecordBatch::try_new(ingestion.schema().clone(), [keys, groups.into_metrics()?].concat())?
    } else {
        ingestion.rows(shaped)?
    };
    let (outputs, sources) = (Columns::new(&rows), kept.set_indices().collect::<Vec<_>>());
    let mut entries = Vec::new();
    for (output, first) in firsts.iter().enumerate() {
        let row = sources[*first as usize];
        entries.push((row, json!({"input": inputs.row_json(row)?, "parsed": outputs.row_json(output)?})));
    }
    for (row, error) in unparseable {
        entries.push((row, json!({"input": inputs.row_json(row)?, "unparseable": true, "error": error})));
    }
    entries.sort_by_key(|(row, _)| *row);
    data.extend(entries.into_iter().map(|(_, entry)| entry));
    Ok(json!({"numRowsRead": batch.num_rows(), "numRowsIndexed": sources.len(), "data": data}))
}
