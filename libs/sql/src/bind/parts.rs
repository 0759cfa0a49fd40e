//! Binds each of the queries that a statement is made of.

use std::rc::Rc;

use arrow::array::AsArray;
use datafusion::logical_expr::{SortExpr, lit};
use deltasplit_common::{Error, Result};
use deltasplit_proto::{PartKind, StatementPart};

use super::binder::Binder;
use super::scope::{Named, Relation, Scope};
use super::select::filter;
use super::target::Target;
use crate::command::{Action, Command};
use crate::syntax::changes::Change;
use crate::typed::Typed;
use crate::types::Kind;

/// How finely Z-order tells a column's values apart.
const RANK_BITS: usize = 16;

impl Binder<'_> {
    /// With the version or the time that it goes back to.
    pub fn command(&mut self, Change { mut command, body }: Change) -> Result<Command> {
        if let (Some((expr, is_time)), Command::OnTable(_, action)) = (&body.as_of, &mut command) {
            let commit = if *is_time { self.time(expr)? } else { self.version(expr)? };
            match &mut **action {
                Action::Create(creation) => creation.clone_of.iter_mut().for_each(|(_, at)| *at = Some(commit)),
                other => *other = Action::Restore(commit),
            }
        }
        Ok(command)
    }

    pub fn part(&mut self, Change { command, body }: &Change, part: &StatementPart) -> Result<Relation> {
        self.with_queries.extend(body.with.iter().cloned().map(Rc::new));
        let Command::OnTable(_, action) = command else { return Err(Error::internal("the statement has no table")) };
        match (part.kind(), &body.query, &body.source) {
            (PartKind::Source, Some(query), _) => self.query(query, &Scope::default()),
            (PartKind::Source, _, Some((factor, _))) => self.from(
                &[sqlparser::ast::TableWithJoins { relation: factor.clone(), joins: Vec::new() }],
                &Scope::default(),
            ),
            (PartKind::Source, ..) => Err(Error::internal("the statement has no source")),
            (PartKind::KeyBounds, ..) => self.key_bounds(body),
            (PartKind::Hits, ..) => self.hits(body, part),
            (PartKind::Inserts, Some(query), _) => self.inserted(
                body,
                query,
                matches!(&**action, Action::Insert(insertion) if insertion.is_by_name),
                part.evolves,
            ),
            (PartKind::Inserts, ..) => self.merge_inserts(body, part.evolves),
            (PartKind::Rows | PartKind::Sample | PartKind::Ordered | PartKind::Extremes, ..) => self.copied(part),
        }
    }

    fn copied(&mut self, part: &StatementPart) -> Result<Relation> {
        let Target { rows: Relation { plan, columns }, position, tracking, .. } = self.target(&[])?;
        let key = |path: &deltasplit_proto::ColumnPath| {
            self.column(
                &Vec::from_iter(path.names.iter().map(String::as_str)),
                &Scope { columns: &columns, ..Scope::default() },
            )
        };
        let values = part.columns.iter().map(key).collect::<Result<Vec<_>>>()?;
        let keys = values.iter().cloned().map(Typed::sortable).collect::<Result<Vec<_>>>()?;
        match part.kind() {
            PartKind::Extremes => self.bounds(plan, Vec::new(), values),
            PartKind::Sample => {
                let draw = self.call(
                    "pmod",
                    vec![
                        self.call("xxhash64", vec![position])?,
                        Typed::literal(part.sample_step.max(1) as i64, Kind::Long)?,
                    ],
                )?;
                self.project(
                    filter(plan, draw.expr.eq(lit(0i64)))?,
                    keys.into_iter().map(|key| Named::new("key", key)).collect(),
                )
            }
            PartKind::Ordered => {
                let key = SortExpr::new(z_value(keys, part)?.expr, true, true);
                self.sorted(plan, [columns, tracking].concat(), vec![key], false)
            }
            _ => self.project(plan, [columns, tracking].concat()),
        }
    }
}

/// Interleaves the bits of each key's rank in the sample, so that all keys count alike whatever their values are.
fn z_value(mut keys: Vec<Typed>, part: &StatementPart) -> Result<Typed> {
    if keys.len() == 1 {
        return Ok(keys.remove(0));
    }
    let batches = crate::gathered::batches(part)?;
    let sample_of = |key: usize| {
        let values = batches.iter().flat_map(|batch| batch.column(key).as_binary_view());
        let mut values: Vec<_> = values.map(|value| value.unwrap_or_default().to_vec()).collect();
        values.sort_unstable();
        values
    };
    let samples: Vec<_> = (0..keys.len()).map(sample_of).collect();
    let bits = RANK_BITS.min(63 / keys.len());
    Ok(Typed::by_row_with_nulls("try_z_value", keys, Kind::Long, move |a| {
        let mut z_value = 0;
        for (index, (value, sample)) in a.iter().zip(&samples).enumerate() {
            let rank = (sample.partition_point(|other| &other[..] < value.bytes()) << bits) / (sample.len() + 1);
            z_value |= (0..bits).map(|bit| (rank >> bit & 1) << (bit * a.len() + a.len() - 1 - index)).sum::<usize>();
        }
        Ok(z_value.into())
    }))
}
