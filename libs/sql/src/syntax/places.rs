//! How a statement names its tables.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, ObjectName};

use crate::tables::{FileFormat, Place};

pub fn parts_of(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.as_str()).collect()
}

/// Also gives the format, unless it is a Delta table.
pub fn place_of(name: &ObjectName) -> (Option<FileFormat>, Place) {
    let quote = name.0.last().and_then(|part| part.as_ident()?.quote_style);
    match parts_of(name)[..] {
        [path] if quote == Some('\'') => (None, Place::of_text(path)),
        [format, path] if quote.is_some() && format.eq_ignore_ascii_case("delta") => {
            (None, Place::Path(path.to_owned()))
        }
        [format, path] if quote.is_some() && FileFormat::from_name(format).is_some() => {
            (FileFormat::from_name(format), Place::Path(path.to_owned()))
        }
        ref parts => (None, Place::Name(parts.join("."))),
    }
}

/// The table or the files that a table function's first argument names, if it is one that reads any.
pub fn place_in_call(function: &str, arguments: &[FunctionArg]) -> Option<Place> {
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(first)) = arguments.first()? else { return None };
    let text = match first {
        Expr::Value(value) => value.value.clone().into_string()?,
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) => return Some(place_of(&parts.clone().into()).1),
        _ => return None,
    };
    match function {
        "table_changes" => Some(match text.strip_prefix("delta.`").and_then(|quoted| quoted.strip_suffix('`')) {
            Some(path) => Place::Path(path.to_owned()),
            None => Place::of_text(&text),
        }),
        "table_changes_by_path" | "read_csv" | "read_json" | "read_parquet" => Some(Place::Path(text)),
        _ => None,
    }
}
