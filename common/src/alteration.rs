//! What `CREATE TABLE` and `ALTER TABLE` can say about a table, apart from how SQL spells it.

use serde_json::Value as Json;

/// A column, or a field within one. A step into a list is `element`, and into a map `key` or `value`.
pub type Path = Vec<String>;

/// The keys in a field's metadata that writers must honour.
pub const DEFAULT: &str = "CURRENT_DEFAULT";
pub const GENERATED: &str = "delta.generationExpression";
pub const INVARIANT: &str = "delta.invariants";
pub const IDENTITY_START: &str = "delta.identity.start";
pub const IDENTITY_STEP: &str = "delta.identity.step";
pub const IDENTITY_MARK: &str = "delta.identity.highWaterMark";
pub const IDENTITY_ALLOWS_INSERT: &str = "delta.identity.allowExplicitInsert";

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    First,
    After(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Alteration {
    SetProperty(String, String),
    UnsetProperty(String),
    Describe(Option<String>),
    /// The field is as a Delta schema has it, and goes into the struct at `parents`.
    AddColumn {
        parents: Path,
        field: Json,
        placement: Option<Placement>,
    },
    DropColumn {
        path: Path,
        if_exists: bool,
    },
    ChangeColumn(Path, ColumnChange),
    /// The columns that the table is to have. They must include all that it has.
    ReplaceColumns(Vec<Json>),
    AddConstraint {
        name: String,
        condition: String,
    },
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    ClusterBy(Vec<Path>),
    DropFeature(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnChange {
    Rename(String),
    Comment(String),
    Move(Placement),
    Nullable(bool),
    /// An expression in SQL.
    Default(Option<String>),
    /// A field that has the new type.
    Retype(Json),
}

impl crate::schema::Field {
    /// For an identity column: its next value, and its step.
    pub fn next_identity(&self) -> Option<(i128, i128)> {
        let number = |key| self.metadata.get(key)?.as_i64().map(i128::from);
        let (start, step) = (number(IDENTITY_START)?, number(IDENTITY_STEP).filter(|step| *step != 0)?);
        // The mark may lie between two steps, after `SYNC IDENTITY`.
        let steps_taken =
            number(IDENTITY_MARK).map_or(0, |mark| ((mark - start) * step.signum()).div_euclid(step.abs()) + 1);
        Some((start + steps_taken.max(0) * step, step))
    }

    /// The SQL under one of the keys above.
    pub fn rule(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// Whether a row that lacks this column gets a value for it all the same.
    pub fn fills_itself(&self) -> bool {
        [DEFAULT, GENERATED, IDENTITY_START].iter().any(|key| self.metadata.contains_key(*key))
    }
}
