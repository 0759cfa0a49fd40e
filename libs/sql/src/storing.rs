//! Casts a value to the type of the column that it is stored in.

use deltasplit_common::{Error, Result, names};

use crate::cast::{convert, is_widening};
use crate::typed::Typed;
use crate::types::Kind;
use crate::value::Value;

/// How a struct's fields are paired with those of its column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    ByPosition,
    /// If both have the same names; otherwise by position.
    ByName,
    /// By name, with nulls for the fields that the value lacks.
    Evolving,
}

type Fields = [(String, Kind)];

impl Pairing {
    /// For each of the column's fields, the value's that goes there.
    fn pair(self, from: &Fields, to: &Fields) -> Option<Vec<Option<usize>>> {
        let by_name: Vec<_> =
            to.iter().map(|(name, _)| names::position(name, from.iter().map(|(name, _)| name.as_str()))).collect();
        let uses_all = by_name.iter().flatten().count() == from.len();
        match self {
            Self::Evolving if uses_all => Some(by_name),
            Self::ByName if uses_all && from.len() == to.len() => Some(by_name),
            // A field that has its own name in another place would be stored under the wrong one.
            Self::ByName | Self::Evolving
                if by_name.iter().enumerate().any(|(at, found)| found.is_some_and(|found| found != at)) =>
            {
                None
            }
            _ => (from.len() == to.len()).then(|| (0..to.len()).map(Some).collect()),
        }
    }
}

/// What is done to each value.
enum Store {
    Cast(Kind, Kind),
    /// A struct's fields, or an entry's key and value.
    Fields(Vec<Option<(usize, Store)>>),
    Items(Box<Store>),
}

impl Store {
    fn new(from: &Kind, to: &Kind, pairing: Pairing) -> Option<Self> {
        let part = |from, to| Self::new(from, to, pairing);
        Some(match (from, to) {
            (Kind::Struct(from), Kind::Struct(to)) => {
                let field = |(found, (_, to)): (Option<usize>, &(String, Kind))| match found {
                    Some(at) => Some(Some((at, Self::new(&from[at].1, to, pairing)?))),
                    None => Some(None),
                };
                Self::Fields(pairing.pair(from, to)?.into_iter().zip(to).map(field).collect::<Option<_>>()?)
            }
            (Kind::Array(from), Kind::Array(to)) => Self::Items(part(from, to)?.into()),
            (Kind::Map(k1, v1), Kind::Map(k2, v2)) => {
                Self::Items(Self::Fields(vec![Some((0, part(k1, k2)?)), Some((1, part(v1, v2)?))]).into())
            }
            _ if from.is_nested() => return None,
            _ => Typed::null(from.clone())
                .and_then(|null| null.cast(to))
                .ok()
                .map(|_| Self::Cast(from.clone(), to.clone()))?,
        })
    }

    fn apply<'a>(&self, value: &'a Value<'a>) -> Result<Value<'a>> {
        let field = |field: &Option<(usize, Self)>| {
            field.as_ref().map_or(Ok(Value::Null), |(at, store)| store.apply(value.item(*at)))
        };
        match self {
            _ if value.is_null() => Ok(Value::Null),
            Self::Cast(from, to) => convert(value, from, to, false),
            Self::Fields(fields) => fields.iter().map(field).collect::<Result<_>>().map(Value::List),
            Self::Items(store) => {
                value.items().iter().map(|item| store.apply(item)).collect::<Result<_>>().map(Value::List)
            }
        }
    }
}

impl Typed {
    /// Errors name the `column`.
    pub fn stored_in(self, column: &str, to: &Kind, pairing: Pairing) -> Result<Self> {
        if self.kind == *to || self.kind == Kind::Null || is_widening(&self.kind, to) {
            return self.cast(to);
        }
        let Some(store) = Store::new(&self.kind, to, pairing) else {
            let (column, from) = (names::excerpt(column), &self.kind);
            return Err(Error::request(format_args!(
                "{column} is of type {to}, and cannot take a value of type {from}"
            )));
        };
        let (name, column) = (format!("store<{column} {pairing:?}>"), format!("column {}", names::excerpt(column)));
        Ok(Self::by_row(&name, vec![self], to.clone(), move |a| {
            store.apply(&a[0]).map_err(|error| error.context(&column))
        }))
    }
}
