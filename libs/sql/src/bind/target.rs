//! The table that a statement changes, and the new values of its columns.

use deltasplit_common::alteration::{DEFAULT, GENERATED, IDENTITY_ALLOWS_INSERT};
use deltasplit_common::positions::{FRESH_ROW_ID, FRESH_VERSION, IS_PARTITION, OVERRIDES, POSITION};
use deltasplit_common::schema::{Field, Schema, chars};
use deltasplit_common::{Error, Result, names};
use sqlparser::ast;

use super::binder::Binder;
use super::scope::{Named, Relation, Scope};
use crate::functions::collections::{field_at, make_struct};
use crate::logic::case;
use crate::storing::Pairing;
use crate::syntax::{Quoting, parse};
use crate::tables::TableRequest;
use crate::typed::Typed;
use crate::types::Kind;

pub struct Target {
    /// With the table's own columns only.
    pub rows: Relation,
    pub fields: Vec<Field>,
    pub position: Typed,
    /// If the table tracks rows: the id and the commit version, under the names with which files store them.
    pub tracking: Vec<Named>,
}

/// A value for a column, or for the field at a path within it.
pub struct Assignment<'a> {
    pub column: usize,
    pub path: &'a [String],
    /// Nothing for `DEFAULT`.
    pub value: Option<Typed>,
}

pub fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

pub fn kind_of(field: &Field) -> Result<Kind> {
    Kind::of_stored(&field.kind).ok_or_else(|| {
        Error::table(format_args!("{} has the type {}, which deltasplit cannot write", field.name, field.kind))
    })
}

/// As the table will give it: a `CHAR` is padded, and an empty partition value is null. Rules must see it so.
pub fn as_read_back(value: Typed, field: &Field) -> Typed {
    let length = field.text_lengths().first().filter(|text| text.is_padded).map(|text| text.length);
    if value.kind != Kind::String || (length.is_none() && !field.metadata.contains_key(IS_PARTITION)) {
        return value;
    }
    Typed::by_row(&format!("try_read_back<{length:?}>"), vec![value], Kind::String, move |a| {
        let text = a[0].text();
        Ok(match length {
            Some(length) => chars::padded(chars::cut(text, length).unwrap_or(text), length).into(),
            None => Some(text).filter(|text| !text.is_empty()).into(),
        })
    })
}

/// Takes the column of positions out of a table's.
pub fn take_position(columns: &mut Vec<Named>) -> Result<Typed> {
    let at = columns.iter().rposition(|column| column.name == POSITION);
    at.map(|at| columns.remove(at).value).ok_or_else(|| Error::internal("the statement's table has no positions"))
}

impl Target {
    pub fn find(&self, name: &str) -> Result<usize> {
        let scope = Scope { columns: &self.rows.columns, ..Scope::default() };
        names::position(name, self.fields.iter().map(|field| field.name.as_str())).ok_or_else(|| scope.unknown(&[name]))
    }
}

impl Binder<'_> {
    pub(super) fn target(&mut self, qualifier: &[String]) -> Result<Target> {
        let mut fields = Schema::parse(&self.find_table(TableRequest::Target)?.1.schema)?.fields;
        let mut rows = self.scan(TableRequest::Target)?;
        let own = fields.iter().position(|field| field.name == POSITION).unwrap_or(fields.len());
        let (mut hidden, hidden_fields) = (rows.columns.split_off(own), fields.split_off(own));
        let mut tracking = Vec::new();
        for fresh in [FRESH_ROW_ID, FRESH_VERSION] {
            let stored = hidden_fields.iter().position(|field| field.rule(OVERRIDES) == Some(fresh));
            if let Some((stored, fresh)) =
                stored.map(|at| &hidden[at]).zip(hidden.iter().find(|column| column.name == fresh))
            {
                tracking.push(Named::new(
                    &stored.name,
                    self.call("coalesce", vec![stored.value.clone(), fresh.value.clone()])?,
                ));
            }
        }
        rows.columns.iter_mut().for_each(|column| column.qualifier = qualifier.to_vec());
        Ok(Target { rows, fields, position: take_position(&mut hidden)?, tracking })
    }

    /// Binds SQL that a table declares, over one row's `columns`.
    pub fn declared(&mut self, text: &str, columns: &[Named]) -> Result<Typed> {
        let expr = parse(text, Quoting::Spark, |parser| parser.parse_expr())?;
        self.without_pointing(|binder| binder.expr(&expr, &Scope { columns, ..Scope::default() }))
    }

    /// The value that `key` in the field's metadata gives it, or else null.
    pub fn by_rule(&mut self, field: &Field, key: &str, columns: &[Named]) -> Result<Typed> {
        let Some(text) = field.rule(key) else { return Typed::null(kind_of(field)?) };
        let context =
            |error: Error| error.context(format_args!("{} is declared as {}", field.name, names::excerpt(text)));
        self.declared(text, columns).map_err(context)?.stored_in(&field.name, &kind_of(field)?, Pairing::ByPosition)
    }

    /// A value for each of the target's columns. One that is not assigned stays as it is if the row `is_updated`.
    pub(super) fn new_row(
        &mut self,
        target: &Target,
        assignments: &[Assignment],
        is_updated: bool,
        pairing: Pairing,
    ) -> Result<Vec<Named>> {
        let (mut row, mut generated) = (Vec::new(), Vec::new());
        for (at, (field, old)) in target.fields.iter().zip(&target.rows.columns).enumerate() {
            let own: Vec<_> = assignments.iter().filter(|assignment| assignment.column == at).collect();
            let given: Vec<_> =
                own.iter().filter_map(|assignment| Some((assignment.path, assignment.value.clone()?))).collect();
            let may_be_given =
                !is_updated && field.metadata.get(IDENTITY_ALLOWS_INSERT).is_some_and(|allows| allows == true);
            if field.next_identity().is_some()
                && !may_be_given
                && (!given.is_empty() || (is_updated && !own.is_empty()))
            {
                return Err(Error::request(format_args!(
                    "{} is an identity column, whose values the table gives; leave it out",
                    field.name
                )));
            }
            generated.extend((given.is_empty() && field.rule(GENERATED).is_some()).then_some(at));
            let base = if is_updated { old.value.clone() } else { Typed::null(kind_of(field)?)? };
            let value = match given.is_empty() {
                true if is_updated && own.is_empty() => base,
                true => self.by_rule(field, DEFAULT, &[])?,
                false => as_read_back(assigned(base, &field.name, &given, pairing)?, field),
            };
            row.push(Named::new(&field.name, value));
        }
        for at in generated {
            row[at].value = self.by_rule(&target.fields[at], GENERATED, &row)?;
        }
        Ok(row)
    }
}

/// `old`, with each of the values at its path.
fn assigned(old: Typed, label: &str, given: &[(&[String], Typed)], pairing: Pairing) -> Result<Typed> {
    match (given, old.kind.clone()) {
        ([], _) => Ok(old),
        ([([], value)], kind) => value.clone().stored_in(label, &kind, pairing),
        _ if given.iter().any(|(path, _)| path.is_empty()) => {
            Err(Error::request(format_args!("{label} is assigned more than once; keep one")))
        }
        (_, Kind::Struct(fields)) => {
            let place = |name: &String| names::position(name, fields.iter().map(|(name, _)| name.as_str()));
            if let Some((path, _)) = given.iter().find(|(path, _)| place(&path[0]).is_none()) {
                return Err(Error::request(format_args!("{label} has no field {}", names::excerpt(&path[0]))));
            }
            let field = |(at, (name, _)): (usize, &(String, Kind))| {
                let own = given
                    .iter()
                    .filter(|(path, _)| place(&path[0]) == Some(at))
                    .map(|(path, value)| (&path[1..], value.clone()));
                Ok((
                    name.clone(),
                    assigned(field_at(old.clone(), at), &format!("{label}.{name}"), &Vec::from_iter(own), pairing)?,
                ))
            };
            make_struct(fields.iter().enumerate().map(field).collect::<Result<_>>()?)
        }
        (_, kind) => {
            Err(Error::request(format_args!("{label} is of type {kind}, and only a struct's fields can be assigned")))
        }
    }
}

/// `new`, with `old`'s values for the fields that it lacks at any depth.
pub fn overlaid(old: Typed, new: Typed) -> Result<Typed> {
    let (Kind::Struct(fields), Kind::Struct(given)) = (&old.kind, &new.kind) else { return Ok(new) };
    let (mut merged, mut keeps_any) = (Vec::new(), false);
    for (at, (name, _)) in fields.iter().enumerate() {
        let theirs =
            names::position(name, given.iter().map(|(name, _)| name.as_str())).map(|at| field_at(new.clone(), at));
        let own = field_at(old.clone(), at);
        let value = theirs.clone().map_or(Ok(own.clone()), |theirs| overlaid(own, theirs))?;
        keeps_any |= theirs.is_none_or(|theirs| theirs.expr != value.expr);
        merged.push((name.clone(), value));
    }
    match keeps_any {
        true => case(vec![(old.expr.is_not_null().or(new.expr.is_not_null()), make_struct(merged)?)], None),
        false => Ok(new),
    }
}

/// For each column, the value in the row of the first clause whose condition holds.
pub fn chosen(rows: Vec<(datafusion::logical_expr::Expr, Vec<Named>)>, is_certain: bool) -> Result<Vec<Named>> {
    let Some((_, first)) = rows.first() else { return Ok(Vec::new()) };
    let column = |(at, column): (usize, &Named)| {
        let is_same = rows.iter().all(|(_, row)| row[at].value.expr == column.value.expr);
        // A column cannot fail, so it may as well be there for the rows that no clause takes.
        if is_same && (is_certain || column.value.expr.try_as_col().is_some()) {
            return Ok(column.clone());
        }
        Ok(Named::new(
            &column.name,
            case(rows.iter().map(|(test, row)| (test.clone(), row[at].value.clone())).collect(), None)?,
        ))
    };
    first.iter().enumerate().map(column).collect()
}
