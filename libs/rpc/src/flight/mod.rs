//! Arrow Flight, as far as workers, coordinators and our own client all speak it.

mod fetch;
mod service;
mod ticket;

use std::fmt;

use arrow::datatypes::SchemaRef;
use deltasplit_common::schema::views;
use deltasplit_common::split::result_schema;
use deltasplit_common::{Error, Result, names};
use deltasplit_proto::{Cursor, DeltaSplit};
pub use fetch::{Fetcher, location_of, url_of};
pub use service::{FlightApi, flight_service};
pub use ticket::TicketKey;

pub const CURSOR_HEADER: &str = "deltasplit-cursor";

/// How far a client has read a ticket. Each batch carries the cursor that follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TicketCursor {
    pub cursor: Cursor,
    /// The rows sent so far. They are counted only if the split has a limit.
    pub rows_sent: u64,
}

impl TicketCursor {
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

impl fmt::Display for TicketCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.cursor.file, self.cursor.row)?;
        if self.rows_sent > 0 { write!(f, ":{}", self.rows_sent) } else { Ok(()) }
    }
}

/// The schema that a plan announces and each of its tickets gives.
pub fn schema_of(split: &DeltaSplit, views: bool) -> Result<SchemaRef> {
    let schema = result_schema(split.state.as_ref().ok_or_else(|| Error::request("the split has no state"))?)?;
    Ok(if views { schema } else { views::plain_schema(&schema) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_being_text() {
        for text in ["0:0", "7:18446744073709551615", "1:2:3"] {
            assert_eq!(TicketCursor::parse(text.as_bytes()).unwrap().to_string(), text);
        }
        for text in ["", "7", "a:b", "-1:0", "4294967296:0", "1:2:3:4"] {
            assert!(TicketCursor::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
