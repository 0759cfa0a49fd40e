//! What a statement asks to read. Whoever plans it finds the tables, since this crate performs no I/O.

use deltasplit_common::Result;
use deltasplit_proto::{CsvOptions, QueryTable};

use crate::types::Kind;

/// Gives a table's columns and size. It is asked once for each different request, in the order of the text.
pub type Tables<'a> = dyn FnMut(&TableRequest) -> Result<QueryTable> + Send + 'a;

/// As the statement spells it.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Path(String),
    Name(String),
}

impl Place {
    pub fn of_text(text: &str) -> Self {
        if text.contains('/') { Self::Path(text.to_owned()) } else { Self::Name(text.to_owned()) }
    }

    /// Its key among a query's `locations`.
    pub fn key(&self) -> String {
        match self {
            Self::Path(path) => format!("path:{path}"),
            Self::Name(name) => format!("name:{name}"),
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Path(text) | Self::Name(text)) = self;
        text
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Version(u64),
    AtMicros(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableRequest {
    /// The latest snapshot, unless a commit is given.
    Delta(Place, Option<Commit>),
    /// The change data feed, from one commit up to and including another.
    Changes(Place, Commit, Option<Commit>),
    /// A file, a folder or a glob. The struct, if one is given, has its columns.
    Files(Place, FileFormat, Option<Kind>),
    Range {
        start: i64,
        end: i64,
        step: i64,
    },
    Report(Report),
    /// The table that a statement changes, with the columns of [`positions`](deltasplit_common::positions) after its own.
    Target,
    /// The source of a `MERGE`, with its rows' positions.
    Spooled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FileFormat {
    Parquet,
    Json,
    Csv { options: CsvOptions, infers_types: bool },
}

impl FileFormat {
    /// As Spark reads it when it is given no options.
    pub fn from_name(name: &str) -> Option<Self> {
        let options = CsvOptions { delimiter: ",".to_owned(), has_header: false, null_text: String::new() };
        match name.to_ascii_lowercase().as_str() {
            "parquet" => Some(Self::Parquet),
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv { options, infers_types: false }),
            _ => None,
        }
    }
}

/// The rows of a statement that is no query.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Columns(Place),
    Detail(Place),
    /// With the most commits to show.
    History(Place, Option<u64>),
    /// With the one key to show.
    Properties(Place, Option<String>),
    Tables {
        database: Option<String>,
        pattern: Option<String>,
    },
    Functions,
}

impl Report {
    pub fn table(&self) -> Option<&Place> {
        match self {
            Self::Columns(table) | Self::Detail(table) | Self::History(table, _) | Self::Properties(table, _) => {
                Some(table)
            }
            Self::Tables { .. } | Self::Functions => None,
        }
    }
}
