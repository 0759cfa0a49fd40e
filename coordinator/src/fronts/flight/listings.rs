//! Flight SQL's listings of the catalog and of the server. The ticket of each is its own command.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    Command as Listing, CommandGetTables, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction,
};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use deltasplit_common::{Error, FailAs, FailureKind, RELEASE, Result};
use deltasplit_proto::{Read, Report};
use deltasplit_rpc::Replies;
use deltasplit_rpc::flight::schema_of;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::browsing;
use super::planning::Flights;

const TABLE_TYPE: &str = "TABLE";
const TABLES_OPENED_AT_ONCE: usize = 4;

/// A name's catalog, schema and table. Those that it lacks are empty.
type Parts = [String; 3];

pub fn plan(listing: Listing, ticket: Bytes) -> Result<FlightInfo> {
    let info = FlightInfo::new().try_with_schema(&build(listing, Vec::new())?.schema())?;
    Ok(info.with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket))))
}

pub async fn rows(flights: &Flights, listing: Listing) -> Result<Replies<FlightData>> {
    let tables = match &listing {
        Listing::CommandGetTables(command) if command.include_schema => with_schemas(flights, command).await?,
        Listing::CommandGetTables(_) | Listing::CommandGetDbSchemas(_) | Listing::CommandGetCatalogs(_) => {
            names(flights).await?
        }
        _ => Vec::new(),
    };
    let batch = build(listing, tables)?;
    let messages = arrow_flight::utils::batches_to_flight_data(&batch.schema(), [&batch])?;
    Ok(stream::iter(messages).map(Ok).boxed())
}

/// With empty schemas.
async fn names(flights: &Flights) -> Result<Vec<(Parts, SchemaRef)>> {
    #[derive(Deserialize)]
    struct Listed {
        name: String,
    }
    let lines = if flights.has_catalog { flights.report(Report::Catalog, None).await? } else { Vec::new() };
    let parse = |line: &String| {
        let Listed { name } = serde_json::from_str(line).fail_as(FailureKind::Internal)?;
        let mut backwards = name.rsplitn(3, '.');
        let [table, schema, catalog] = std::array::from_fn(|_| backwards.next().unwrap_or_default().to_owned());
        Ok(([catalog, schema, table], Arc::new(Schema::empty())))
    };
    lines.iter().map(parse).collect()
}

/// Opens only the tables that the command selects. One that is missing or unreadable is listed without columns.
async fn with_schemas(flights: &Flights, command: &CommandGetTables) -> Result<Vec<(Parts, SchemaRef)>> {
    let brief = Listing::CommandGetTables(CommandGetTables { include_schema: false, ..command.clone() });
    let selected = build(brief, names(flights).await?)?;
    let parts = |row| std::array::from_fn(|column| selected.column(column).as_string::<i32>().value(row).to_owned());
    let open = |parts: Parts| async move {
        let read = Read { table_name: parts.join(".").trim_start_matches('.').to_owned(), ..Read::default() };
        let splits = match flights.splits(read, Report::Schema).await {
            Err(error) if matches!(error.kind, FailureKind::Transient | FailureKind::Unreachable) => return Err(error),
            splits => splits.unwrap_or_default(),
        };
        let schema = splits.first().and_then(|split| schema_of(split, false).ok());
        Ok((parts, schema.unwrap_or_else(|| Arc::new(Schema::empty()))))
    };
    let selected: Vec<Parts> = (0..selected.num_rows()).map(parts).collect();
    stream::iter(selected).map(open).buffered(TABLES_OPENED_AT_ONCE).try_collect().await
}

fn build(listing: Listing, tables: Vec<(Parts, SchemaRef)>) -> Result<RecordBatch> {
    let distinct = |parts: usize| tables.iter().map(|(name, _)| &name[..parts]).collect::<BTreeSet<_>>();
    let built = match listing {
        Listing::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            distinct(1).into_iter().for_each(|name| builder.append(&name[0]));
            builder.build()
        }
        Listing::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            distinct(2).into_iter().for_each(|name| builder.append(&name[0], &name[1]));
            builder.build()
        }
        Listing::CommandGetTables(command) => {
            let mut builder = command.into_builder();
            let added = tables
                .iter()
                .try_for_each(|(name, schema)| builder.append(&name[0], &name[1], &name[2], TABLE_TYPE, schema));
            added.and_then(|()| builder.build())
        }
        Listing::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE_TYPE);
            builder.build()
        }
        Listing::CommandGetSqlInfo(command) => server().and_then(|server| command.into_builder(&server).build()),
        Listing::CommandGetPrimaryKeys(_) => Ok(browsing::primary_keys()),
        Listing::CommandGetImportedKeys(_)
        | Listing::CommandGetExportedKeys(_)
        | Listing::CommandGetCrossReference(_) => Ok(browsing::foreign_keys()),
        Listing::CommandGetXdbcTypeInfo(command) => browsing::types(command),
        other => {
            let name = other.type_url().rsplit('.').next().unwrap_or_default();
            return Err(Error::new(
                FailureKind::Unimplemented,
                format_args!("deltasplit does not answer {name}; it runs queries and lists tables"),
            ));
        }
    };
    built.fail_as(FailureKind::Request)
}

fn server() -> Result<SqlInfoData, FlightError> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "deltasplit");
    info.append(SqlInfo::FlightSqlServerVersion, RELEASE);
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, true);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    // JDBC's driver fails on a question about the database that has no answer here.
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::SqlDefaultTransactionIsolation, 0);
    info.append(SqlInfo::SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32);
    info.append(
        SqlInfo::SqlQuotedIdentifierCase,
        SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32,
    );
    info.append(SqlInfo::SqlNullOrdering, SqlNullOrdering::SqlNullsSortedLow as i32);
    info.append(SqlInfo::SqlSearchStringEscape, "\\");
    info.append(SqlInfo::SqlExtraNameCharacters, "");
    info.append(SqlInfo::SqlCatalogTerm, "catalog");
    info.append(SqlInfo::SqlSchemaTerm, "database");
    info.append(SqlInfo::SqlProcedureTerm, "procedure");
    for list in [
        SqlInfo::SqlKeywords,
        SqlInfo::SqlNumericFunctions,
        SqlInfo::SqlStringFunctions,
        SqlInfo::SqlSystemFunctions,
        SqlInfo::SqlDatetimeFunctions,
    ] {
        info.append(list, &[] as &[&str]);
    }
    for supported in [
        SqlInfo::SqlCatalogAtStart,
        SqlInfo::SqlSupportsColumnAliasing,
        SqlInfo::SqlSupportsTableCorrelationNames,
        SqlInfo::SqlAllTablesAreSelectable,
    ] {
        info.append(supported, true);
    }
    for lacking in [
        SqlInfo::SqlTransactionsSupported,
        SqlInfo::SqlSavepointsSupported,
        SqlInfo::SqlBatchUpdatesSupported,
        SqlInfo::SqlStoredProceduresSupported,
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
        SqlInfo::SqlDdlTable,
    ] {
        info.append(lacking, false);
    }
    info.build()
}
