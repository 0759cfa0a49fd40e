//! The three calls that we make to a Hive metastore, over Thrift's binary protocol.

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use deltasplit_common::{Error, FailureKind, Result};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier,
    TMessageType, TOutputProtocol, TType,
};
use thrift::transport::{TFramedReadTransport, TFramedWriteTransport};
use url::Url;

use crate::lookup::{listed_location, not_delta};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DEPTH: usize = 32;
/// Hive 3 and later refuse to describe an insert-only table to a client without this capability.
const INSERT_ONLY_TABLES: i32 = 2;

#[derive(Clone)]
pub struct Hive {
    address: String,
    framed: bool,
}

/// As much of a Thrift value as we use.
enum Value {
    Text(String),
    Struct(HashMap<i16, Value>),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Other,
}

struct Connection {
    input: TBinaryInputProtocol<Box<dyn Read>>,
    output: TBinaryOutputProtocol<Box<dyn Write>>,
}

impl Hive {
    pub(super) fn new(url: &Url) -> Result<Self> {
        let host =
            url.host_str().filter(|_| matches!(url.query(), None | Some("transport=framed" | "transport=buffered")));
        let host = host
            .ok_or_else(|| Error::request("write a metastore as thrift://HOST:PORT, perhaps with ?transport=framed"))?;
        let address = format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT));
        Ok(Self { address, framed: url.query() == Some("transport=framed") })
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<Url>> {
        let (database, table) = name.split_once('.').unwrap_or(("default", name));
        let (database, table) = (database.to_owned(), table.to_owned());
        let Some(table) = self.with_connection(move |hive| hive.table(&database, &table)).await? else {
            return Ok(None);
        };
        match delta_location(&table) {
            Ok(location) => listed_location(name, location).map(Some),
            Err(what) => Err(not_delta(name, what)),
        }
    }

    pub(super) async fn list(&self) -> Result<Vec<(String, String)>> {
        self.with_connection(|hive| {
            let (mut found, mut refusal, mut has_answered) = (Vec::new(), None, false);
            for database in hive.names("get_all_databases", &[])? {
                for name in hive.names("get_all_tables", &[&database])? {
                    let table = match hive.table(&database, &name) {
                        // The metastore throws for a table whose classes it lacks, which says nothing of the others.
                        Err(thrift::Error::Application(error)) => {
                            tracing::warn!(database, name, cause = error.message, "a table is left out of the listing");
                            refusal = Some(error);
                            continue;
                        }
                        table => table?,
                    };
                    has_answered = true;
                    let location = table.as_ref().and_then(|table| delta_location(table).ok());
                    found.extend(location.map(|location| (format!("{database}.{name}"), location.to_owned())));
                }
            }
            refusal.filter(|_| !has_answered).map_or(Ok(found), |error| Err(error.into()))
        })
        .await
    }

    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> thrift::Result<T> + Send + 'static,
    ) -> Result<T> {
        let hive = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&mut hive.connect()?)).await?;
        outcome.map_err(|error| {
            let (kind, why) = match error {
                // A socket's timeout comes as "temporarily unavailable".
                thrift::Error::Transport(error) if error.message.contains("temporarily unavailable") => {
                    (FailureKind::Transient, "timed out".to_owned())
                }
                thrift::Error::Transport(error) => (FailureKind::Transient, error.message),
                thrift::Error::Protocol(error) => (FailureKind::Request, error.message),
                thrift::Error::Application(error) => {
                    return Error::table(format_args!("the metastore at {} refused: {}", self.address, error.message));
                }
                thrift::Error::User(error) => (FailureKind::Request, error.to_string()),
            };
            Error::new(kind, format_args!(
                "the metastore at {} did not answer ({why}); check the address and the transport. Kerberos is not supported",
                self.address
            ))
        })
    }

    fn connect(&self) -> std::io::Result<Connection> {
        let mut stream = Err(std::io::ErrorKind::NotFound.into());
        for address in self.address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = stream?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let (reader, writer): (Box<dyn Read>, Box<dyn Write>) = match self.framed {
            true => {
                (Box::new(TFramedReadTransport::new(stream.try_clone()?)), Box::new(TFramedWriteTransport::new(stream)))
            }
            false => (Box::new(BufReader::new(stream.try_clone()?)), Box::new(BufWriter::new(stream))),
        };
        Ok(Connection {
            input: TBinaryInputProtocol::new(reader, true),
            output: TBinaryOutputProtocol::new(writer, true),
        })
    }
}

/// Returns a Delta table's location. For any other table, the error says what it is instead.
fn delta_location(table: &Value) -> Result<&str, &str> {
    let parameter = |key| table.field(9).entry(key).text();
    let provider = parameter("spark.sql.sources.provider").or(parameter("table_type"));
    let has_handler = parameter("storage_handler").is_some_and(|handler| handler.starts_with("io.delta."));
    if !has_handler && !provider.is_some_and(|provider| provider.eq_ignore_ascii_case("delta")) {
        return Err(provider.or(table.field(12).text()).unwrap_or("a Hive table"));
    }
    // Spark may put a placeholder in the descriptor's own location.
    let storage = table.field(7);
    storage.field(7).field(3).entry("path").text().or(storage.field(2).text()).ok_or("having no location")
}

impl Connection {
    fn table(&mut self, database: &str, table: &str) -> thrift::Result<Option<Value>> {
        let mut reply = self.call("get_table_req", |output| {
            output.write_field_begin(&TFieldIdentifier::new("req", TType::Struct, 1))?;
            write_strings(output, &[database, table])?;
            output.write_field_begin(&TFieldIdentifier::new("capabilities", TType::Struct, 3))?;
            output.write_field_begin(&TFieldIdentifier::new("values", TType::List, 1))?;
            output.write_list_begin(&TListIdentifier::new(TType::I32, 1))?;
            output.write_i32(INSERT_ONLY_TABLES)?;
            output.write_field_stop()?;
            output.write_field_stop()
        })?;
        // Field 0 is the result. A missing table has field 2 instead, a NoSuchObjectException.
        Ok(match reply.remove(&0) {
            Some(Value::Struct(mut result)) => result.remove(&1),
            _ => None,
        })
    }

    fn names(&mut self, method: &str, arguments: &[&str]) -> thrift::Result<Vec<String>> {
        let reply = self.call(method, |output| write_strings(output, arguments))?;
        let Some(Value::List(names)) = reply.get(&0) else { return Ok(Vec::new()) };
        Ok(names.iter().filter_map(Value::text).map(String::from).collect())
    }

    /// Calls `method`, and returns the reply's fields: 0 is the result, and the others are exceptions.
    fn call(
        &mut self,
        method: &str,
        arguments: impl FnOnce(&mut dyn TOutputProtocol) -> thrift::Result<()>,
    ) -> thrift::Result<HashMap<i16, Value>> {
        self.output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        arguments(&mut self.output)?;
        self.output.write_field_stop()?;
        self.output.flush()?;
        if self.input.read_message_begin()?.message_type == TMessageType::Exception {
            return Err(thrift::Error::read_application_error_from_in_protocol(&mut self.input)?.into());
        }
        let reply = read_fields(&mut self.input, 0)?;
        self.input.read_message_end()?;
        match reply.get(&1) {
            Some(meta_exception) => Err(meta_exception.field(1).text().unwrap_or("MetaException").into()),
            None => Ok(reply),
        }
    }
}

/// Writes `strings` as the Thrift fields 1, 2 and so on.
fn write_strings(output: &mut dyn TOutputProtocol, strings: &[&str]) -> thrift::Result<()> {
    (1..).zip(strings).try_for_each(|(id, text): (i16, _)| {
        output.write_field_begin(&TFieldIdentifier::new("", TType::String, id))?;
        output.write_string(text)
    })
}

fn read_fields(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<HashMap<i16, Value>> {
    let mut fields = HashMap::new();
    loop {
        match input.read_field_begin()? {
            TFieldIdentifier { field_type: TType::Stop, .. } => return Ok(fields),
            field => fields.insert(field.id.unwrap_or(-1), read_value(input, field.field_type, depth + 1)?),
        };
    }
}

fn read_value(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Value> {
    Ok(match kind {
        _ if depth > MAX_DEPTH => input.skip(kind).map(|()| Value::Other)?,
        TType::String => Value::Text(String::from_utf8_lossy(&input.read_bytes()?).into_owned()),
        TType::Struct => Value::Struct(read_fields(input, depth)?),
        TType::List => {
            let list = input.read_list_begin()?;
            Value::List(
                (0..list.size).map(|_| read_value(input, list.element_type, depth + 1)).collect::<Result<_, _>>()?,
            )
        }
        TType::Map => {
            let map = input.read_map_begin()?;
            let mut next = |kind: Option<TType>| read_value(input, kind.unwrap_or(TType::String), depth + 1);
            let entries = (0..map.size).map(|_| Ok((next(map.key_type)?, next(map.value_type)?)));
            Value::Map(entries.collect::<thrift::Result<_>>()?)
        }
        _ => input.skip(kind).map(|()| Value::Other)?,
    })
}

impl Value {
    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn field(&self, id: i16) -> &Self {
        if let Self::Struct(fields) = self { fields.get(&id).unwrap_or(&Self::Other) } else { &Self::Other }
    }

    fn entry(&self, wanted: &str) -> &Self {
        let Self::Map(entries) = self else { return &Self::Other };
        let is_wanted = |key: &Self| key.text().is_some_and(|key| key.eq_ignore_ascii_case(wanted));
        entries.iter().find(|(key, _)| is_wanted(key)).map_or(&Self::Other, |(_, value)| value)
    }
}
