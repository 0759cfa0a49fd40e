//! Flight SQL's prepared statements. A handle is the query with its parameters, so any coordinator takes it.

use arrow::array::RecordBatch;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, DoPutPreparedStatementResult,
    ProstMessageExt,
};
use bytes::Bytes;
use deltasplit_common::{Error, Result};
use deltasplit_formats::encode::encode_schema;
use deltasplit_proto::{Parameter, Query};
use deltasplit_sql::{Quoting, parameter_of, parameters_in};
use prost::Message;

pub const CREATE: &str = "CreatePreparedStatement";
pub const CLOSE: &str = "ClosePreparedStatement";

pub fn query_of(handle: Bytes) -> Result<Query> {
    Query::decode(handle).map_err(|_| Error::request("that is no handle of a statement; prepare the statement again"))
}

/// The text in the body of a request to prepare it.
pub fn text_in(body: Bytes) -> Result<String> {
    let request =
        Any::decode(body).ok().and_then(|any| any.unpack::<ActionCreatePreparedStatementRequest>().ok().flatten());
    request
        .map(|request| request.query)
        .ok_or_else(|| Error::request(format_args!("{CREATE} takes Flight SQL's request of that name")))
}

async fn parameter_names(query: &Query) -> Result<Vec<String>> {
    let text = query.text.clone();
    tokio::task::spawn_blocking(move || parameters_in(&text, Quoting::Standard)).await?
}

/// Declares its parameters, with no types yet, so that it can be described before they have values.
pub async fn with_open_parameters(query: Query) -> Result<Query> {
    let parameters = parameter_names(&query).await?.into_iter().map(|name| (name, Parameter::default())).collect();
    Ok(Query { parameters, ..query })
}

pub fn created(query: &Query, [result, parameters]: [arrow::datatypes::SchemaRef; 2]) -> Result<Bytes> {
    let (dataset_schema, parameter_schema) = (encode_schema(&result)?, encode_schema(&parameters)?);
    let prepared_statement_handle = query.encode_to_vec().into();
    Ok(ActionCreatePreparedStatementResult { prepared_statement_handle, dataset_schema, parameter_schema }
        .as_any()
        .encode_to_vec()
        .into())
}

/// Gives the handle of the query with `values`, which are matched by their positions.
pub async fn bind(mut query: Query, values: &[RecordBatch]) -> Result<Bytes> {
    let names = parameter_names(&query).await?;
    let rows: usize = values.iter().map(RecordBatch::num_rows).sum();
    let columns = values.iter().find(|batch| batch.num_rows() > 0).map_or(&[][..], RecordBatch::columns);
    if rows > 1 {
        return Err(Error::request("a query takes one row of parameters; run it once for each"));
    } else if columns.len() != names.len() {
        return Err(Error::request(format_args!(
            "the statement has {} parameters, but {} were given",
            names.len(),
            columns.len()
        )));
    }
    for (name, column) in names.into_iter().zip(columns) {
        let value = parameter_of(column).map_err(|error| error.context(format_args!("parameter {name}")))?;
        query.parameters.insert(name, value);
    }
    Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(query.encode_to_vec().into()) }
        .encode_to_vec()
        .into())
}
