//! The places that know every kind of database.

use arrow::array::RecordBatch;
use deltasplit_common::Result;
use deltasplit_proto::{DatabaseRows, DatabaseSink, DatabaseTable};
use deltasplit_storage::{Connections, DatabaseKind};

use super::database::Database;
use super::{clickhouse, postgres};
use crate::outbox::Pulse;
use crate::writer::{SinkWriter, WriterContext};

/// Blocks.
pub fn open_database(target: &DatabaseTable, connections: &Connections) -> Result<Box<dyn Database>> {
    let connection = connections.find(&target.connection)?;
    Ok(match connection.kind()? {
        DatabaseKind::Postgres => Box::new(postgres::Target::open(target, connection)?),
        DatabaseKind::ClickHouse => Box::new(clickhouse::Target::open(target, connection)?),
    })
}

pub fn writer(sink: DatabaseSink, context: WriterContext) -> Result<Box<dyn SinkWriter>> {
    let connection = context.connections.find(&sink.connection)?;
    Ok(match connection.kind()? {
        DatabaseKind::Postgres => Box::new(postgres::Writer::open(sink, connection, context.pulse)?),
        DatabaseKind::ClickHouse => Box::new(clickhouse::Writer::open(sink, connection, context.pulse)?),
    })
}

/// Some of a target's rows, conformed.
pub fn read_rows(
    rows: DatabaseRows,
    connections: &Connections,
    pulse: Pulse,
) -> Result<Box<dyn FnMut() -> Result<Option<RecordBatch>>>> {
    let connection = connections.find(&rows.connection)?;
    Ok(match connection.kind()? {
        DatabaseKind::Postgres => Box::new(postgres::read_rows(rows, connection, pulse)?),
        DatabaseKind::ClickHouse => Box::new(clickhouse::read_rows(rows, connection, pulse)?),
    })
}
