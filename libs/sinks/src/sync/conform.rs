//! The steps that give rows the target's columns and types, and that prepare them for cancelling.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, RecordBatch, StringViewArray, StringViewBuilder, make_array,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field as ArrowField, SchemaRef};
use arrow::row::{RowConverter, SortField};
use deltasplit_common::schema::Type;
use deltasplit_common::split::{CHANGE_TYPE, DELETE};
use deltasplit_common::task::Step;
use deltasplit_common::{Result, text};
use deltasplit_proto::{self as proto, Chunk, Detail, TargetKind};
use twox_hash::XxHash3_128;

use super::json;
use super::layout::Layout;
use super::limits::check_fit;

pub struct Conform {
    layout: Layout,
    schema: SchemaRef,
    /// For each of the layout's columns, its place in the input.
    sources: Vec<Option<usize>>,
}

impl Conform {
    pub fn new(step: &proto::Conform, input: &SchemaRef) -> Result<Self> {
        let layout = Layout::of(step.layout.as_ref())?;
        let place = |name: &String| (!name.is_empty()).then(|| input.index_of(name)).transpose();
        Ok(Self { schema: layout.schema(), sources: step.columns.iter().map(place).collect::<Result<_, _>>()?, layout })
    }

    fn column(&self, at: usize, field: &ArrowField, values: &ArrayRef) -> Result<ArrayRef> {
        let (kind, wanted) = (&self.layout.fields[at].kind, self.schema.field(at).data_type());
        let is_json = self.layout.is_json(kind);
        let values = match values.data_type() {
            own if own == wanted => values.clone(),
            DataType::Null => new_null_array(wanted, values.len()),
            _ if is_json => as_json(field, values)?,
            _ => cast_with_options(values, wanted, &CastOptions { safe: false, ..CastOptions::default() })?,
        };
        Ok(match self.layout.strips_null_bytes && self.layout.target == TargetKind::Postgres {
            true if is_json => mapped(&values, json::without_nul),
            true if *kind == Type::String => mapped(&values, |text| text.replace('\0', "")),
            _ => values,
        })
    }
}

fn as_json(field: &ArrowField, values: &ArrayRef) -> Result<ArrayRef> {
    let (write, mut text, mut texts) = (text::json::plain_text(field, values)?, Vec::new(), StringViewBuilder::new());
    for row in 0..values.len() {
        text.clear();
        write(row, &mut text);
        texts.append_option(values.is_valid(row).then(|| String::from_utf8_lossy(&text)));
    }
    Ok(make_array(texts.finish().into()))
}

fn mapped(texts: &ArrayRef, change: impl Fn(&str) -> String) -> ArrayRef {
    Arc::new(StringViewArray::from_iter(texts.as_string_view().iter().map(|text| text.map(&change))))
}

impl Step for Conform {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keeps_every_row(&self) -> bool {
        true
    }

    fn apply(&mut self, batch: RecordBatch, _: &mut Chunk) -> Result<RecordBatch> {
        let rows = self.rows(&batch)?;
        // A database's writer checks for itself.
        if self.layout.target == TargetKind::Delta {
            check_fit(&self.layout, &rows)?;
        }
        Ok(rows)
    }
}

impl Conform {
    fn rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(at, source): (usize, &Option<usize>)| match *source {
            Some(source) => self.column(at, batch.schema_ref().field(source), batch.column(source)),
            None => Ok(new_null_array(self.schema.field(at).data_type(), batch.num_rows())),
        };
        let columns = self.sources.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// Conforms rows, and gives them as a sink of runs takes them: the key first, and a weight of +1 or -1 last.
pub struct Weigh {
    conform: Conform,
    detail: Detail,
    /// For every row, unless their change type says.
    weight: i64,
    order: Vec<usize>,
    schema: SchemaRef,
}

impl Weigh {
    pub fn new(step: &proto::Weigh, input: &SchemaRef) -> Result<Self> {
        let conform = Conform::new(&step.conform.clone().unwrap_or_default(), input)?;
        let reduced = conform.layout.reduced(step.detail());
        let (order, schema) = (reduced.key_first(), reduced.grouping().input_schema());
        Ok(Self { conform, detail: step.detail(), weight: step.weight.into(), order, schema })
    }

    fn weights(&self, batch: &RecordBatch) -> Int64Array {
        let Some(kinds) = batch.column_by_name(CHANGE_TYPE).filter(|_| self.weight == 0) else {
            return Int64Array::from_value(self.weight, batch.num_rows());
        };
        let weight = |kind| if matches!(kind, Some(DELETE | "update_preimage")) { -1 } else { 1 };
        Int64Array::from_iter_values(kinds.as_string_view().iter().map(weight))
    }
}

fn digests(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let rows = converter.convert_columns(columns)?;
    Ok(Arc::new(BinaryViewArray::from_iter_values(
        rows.iter().map(|row| XxHash3_128::oneshot(row.data()).to_le_bytes()),
    )))
}

impl Step for Weigh {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn keeps_every_row(&self) -> bool {
        true
    }

    fn apply(&mut self, batch: RecordBatch, _: &mut Chunk) -> Result<RecordBatch> {
        let (weights, rows) = (self.weights(&batch), self.conform.rows(&batch)?);
        let (layout, mut columns) = (&self.conform.layout, rows.columns().to_vec());
        for (field, values) in layout.fields.iter().zip(&mut columns) {
            if layout.target == TargetKind::Postgres && layout.is_json(&field.kind) {
                *values = mapped(values, |text| json::canonical(text).unwrap_or_else(|| text.to_owned()));
            }
        }
        let key = layout.key.iter().map(|at| columns[*at].clone());
        let compared = match self.detail {
            Detail::Rows => columns,
            Detail::Digests => key.chain([digests(&columns)?]).collect(),
            Detail::Keys => check_fit(layout, &rows).map(|()| key.collect())?,
        };
        let columns = self.order.iter().map(|at| compared[*at].clone()).chain([Arc::new(weights) as ArrayRef]);
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }
}
