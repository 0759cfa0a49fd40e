//! Arrow Flight, as far as workers, coordinators and our own client all speak it.

mod fetch;
mod service;
mod ticket;

use std::fmt;

use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::{FlightData, SchemaAsIpc};
use deltasplit_proto::Cursor;
pub use fetch::{Fetcher, location_of, url_of};
pub use service::{FlightApi, flight_service};
pub use ticket::TicketKey;

use crate::{Error, Result, names};

const CURSOR_HEADER: &str = "deltasplit-cursor";

/// How far a client has read a ticket. Each batch carries the one after it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bookmark {
    pub cursor: Cursor,
    /// Counted only under a limit.
    pub rows_sent: u64,
}

impl Bookmark {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(text);
        let numbers: Option<Vec<u64>> = text.split(':').map(|number| number.parse().ok()).collect();
        let at =
            |file: u64, row, rows_sent| Some(Self { cursor: Cursor { file: file.try_into().ok()?, row }, rows_sent });
        let parsed = match numbers.as_deref() {
            Some(&[file, row]) => at(file, row, 0),
            Some(&[file, row, rows_sent]) => at(file, row, rows_sent),
            _ => None,
        };
        parsed.ok_or_else(|| Self::refusal(&text))
    }

    pub fn refusal(text: &str) -> Error {
        Error::request(format_args!(
            "\"{}\" is not a cursor of this ticket; give the app_metadata of the last batch received",
            names::excerpt(text)
        ))
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.cursor.file, self.cursor.row)?;
        if self.rows_sent > 0 { write!(f, ":{}", self.rows_sent) } else { Ok(()) }
    }
}

/// The first message of every stream.
pub fn schema_message(schema: &Schema) -> FlightData {
    SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_survives_being_text() {
        for text in ["0:0", "7:18446744073709551615", "1:2:3"] {
            assert_eq!(Bookmark::parse(text.as_bytes()).unwrap().to_string(), text);
        }
        for text in ["", "7", "a:b", "-1:0", "4294967296:0", "1:2:3:4"] {
            assert!(Bookmark::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
