//! The names that an expression can use.

use datafusion::common::Column;
use datafusion::logical_expr::LogicalPlan;
use deltasplit_common::{Error, Result, names};

use crate::functions::collections::{field, field_at};
use crate::typed::Typed;
use crate::types::Kind;

/// A column as the user knows it.
#[derive(Clone)]
pub struct Named {
    /// The names of its table, such as the database's and its own.
    pub qualifier: Vec<String>,
    pub name: String,
    pub value: Typed,
    /// Only its qualifier reaches it, because `USING` has merged it with another.
    pub is_merged: bool,
    /// Its struct's fields, if a table can give them without the rest.
    pub fields: Vec<Named>,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Typed) -> Self {
        Self { qualifier: Vec::new(), name: name.into(), value, is_merged: false, fields: Vec::new() }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || (self.name.len() == name.len() && self.name.to_lowercase() == name.to_lowercase())
    }

    pub fn is_under(&self, qualifier: &[&str]) -> bool {
        let mut own = self.qualifier.iter().rev();
        match qualifier {
            [] => !self.is_merged,
            _ => qualifier.iter().rev().all(|part| own.next().is_some_and(|own| own.eq_ignore_ascii_case(part))),
        }
    }
}

pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

/// Lists of columns. A name means the one in the first list that has it.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub columns: &'a [Named],
    pub next: Option<&'a Scope<'a>>,
    /// Whether `columns` are those of the query around a subquery.
    pub is_outer: bool,
}

pub struct Found<'a, 'p> {
    pub column: &'a Named,
    /// The rest of the path, which leads into the column's value.
    pub fields: &'p [&'p str],
    pub is_outer: bool,
}

impl<'a> Scope<'a> {
    pub fn before(columns: &'a [Named], next: &'a Self) -> Self {
        Self { columns, next: Some(next), is_outer: false }
    }

    /// What a subquery sees of this scope.
    pub fn around_subquery(&'a self) -> Self {
        Self { columns: &[], next: Some(self), is_outer: true }
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.next)
    }

    pub fn find<'p>(&self, path: &'p [&'p str]) -> Result<Option<Found<'a, 'p>>> {
        let mut is_outer = false;
        for scope in self.levels() {
            is_outer |= scope.is_outer;
            for at in (0..path.len()).rev() {
                let mut found =
                    scope.columns.iter().filter(|column| column.is_called(path[at]) && column.is_under(&path[..at]));
                let Some(mut column) = found.next() else { continue };
                if found.any(|other| other.value.expr != column.value.expr) {
                    let name = names::excerpt(path[at]);
                    return Err(Error::request(format_args!(
                        "{name} is ambiguous; put its table's name or alias before it"
                    )));
                }
                let mut fields = &path[at + 1..];
                while let Some(field) =
                    column.fields.iter().find(|field| fields.first().is_some_and(|name| field.is_called(name)))
                {
                    (column, fields) = (field, &fields[1..]);
                }
                return Ok(Some(Found { column, fields, is_outer }));
            }
        }
        Ok(None)
    }

    /// `*`, a table's `t.*` or a struct's `s.*`, in the first list.
    pub fn wildcard(&self, qualifier: &[&str]) -> Result<Vec<Named>> {
        let under = self.columns.iter().filter(|column| column.is_under(qualifier));
        let found: Vec<_> = under.map(|column| Named { is_merged: false, ..column.clone() }).collect();
        if !found.is_empty() || qualifier.is_empty() {
            return Ok(found);
        }
        let wrong =
            || Error::request(format_args!("{} is no table or struct here", names::excerpt(&qualifier.join("."))));
        let path = Scope { next: None, ..*self }.find(qualifier)?.ok_or_else(wrong)?;
        let record = path.fields.iter().try_fold(path.column.value.clone(), |value, name| field(value, name))?;
        let Kind::Struct(fields) = &record.kind else { return Err(wrong()) };
        Ok(fields
            .iter()
            .enumerate()
            .map(|(index, (name, _))| Named::new(name, field_at(record.clone(), index)))
            .collect())
    }

    /// The type of a column of the plan that some name in this scope stands for.
    pub fn kind_of(&self, column: &Column) -> Option<Kind> {
        let mut pending: Vec<_> = self.levels().flat_map(|scope| scope.columns).collect();
        while let Some(named) = pending.pop() {
            if named.value.expr.try_as_col() == Some(column) {
                return Some(named.value.kind.clone());
            }
            pending.extend(&named.fields);
        }
        None
    }

    pub fn unknown(&self, path: &[&str]) -> Error {
        let all = || self.levels().flat_map(|scope| scope.columns);
        let advice =
            match path.iter().rev().find_map(|name| names::nearest(name, all().map(|column| column.name.as_str()))) {
                Some(near) => {
                    let table = all()
                        .find(|column| column.name == near && path.len() > 1)
                        .and_then(|column| column.qualifier.last());
                    format!("did you mean {}{near}?", table.map_or(String::new(), |table| format!("{table}.")))
                }
                None if all().next().is_none() => "text goes in single quotes".to_owned(),
                None => format!(
                    "there are {}",
                    names::excerpt(&Vec::from_iter(all().map(|column| column.name.as_str())).join(", "))
                ),
            };
        Error::request(format_args!("there is no column {}; {advice}", names::excerpt(&path.join("."))))
    }
}
