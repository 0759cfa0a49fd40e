//! What a statement that is no query asks for, as far as its coordinator must know. Its expressions stay in the text.

use deltasplit_common::alteration::{Alteration, Path};
use serde_json::Value as Json;

use crate::tables::{Commit, Place};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// A key and its value, for the statements that follow.
    Set(String, String),
    OnCatalog(CatalogChange),
    OnTable(Place, Box<Action>),
}

/// It changes names, and no table.
#[derive(Clone, Debug, PartialEq)]
pub enum CatalogChange {
    CreateDatabase { name: String, location: Option<Place>, if_not_exists: bool },
    DropDatabase { name: String, if_exists: bool, cascades: bool },
    DropTable { name: String, if_exists: bool },
    RenameTable { name: String, new_name: String },
}

/// A `condition` is as the statement spells it, for the table's history.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create(Creation),
    Alter(Vec<Alteration>),
    SyncIdentity(String),
    Insert(Insertion),
    Delete {
        condition: Option<String>,
    },
    Truncate,
    Update {
        condition: Option<String>,
    },
    Merge(Merging),
    Optimize {
        condition: Option<String>,
        rewrite: Rewrite,
    },
    Restore(Commit),
    Vacuum {
        retain_hours: Option<f64>,
        is_dry_run: bool,
        is_lite: bool,
    },
    /// The partition columns are fields of a Delta schema.
    Convert {
        partitions: Vec<Json>,
        has_statistics: bool,
    },
    GenerateManifest,
    RepairMissing {
        is_dry_run: bool,
    },
    Analyze {
        counts_distinct: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Creation {
    pub existing: Existing,
    /// As a Delta schema has them.
    pub columns: Vec<Json>,
    pub partition_by: Vec<String>,
    /// Its properties, comment, constraints and clustering.
    pub alterations: Vec<Alteration>,
    pub location: Option<Place>,
    pub has_query: bool,
    pub clone_of: Option<(Place, Option<Commit>)>,
}

/// What `CREATE` makes of a table that is there already.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Existing {
    #[default]
    Refused,
    Kept,
    Replaced,
    /// It is replaced, and there must be one.
    Required,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Insertion {
    pub overwrites: bool,
    pub replace_where: Option<String>,
    /// The columns in `PARTITION (...)`, and whether each is given a value there.
    pub partitions: Vec<(String, bool)>,
    /// Whether it names its columns in a list.
    pub has_columns: bool,
    pub is_by_name: bool,
    pub evolves: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Merging {
    pub condition: String,
    pub evolves: bool,
    /// The columns and fields that it sets by name. An empty path stands for `*`.
    pub assigned: Vec<Path>,
    /// The target's columns that may be keys: the names in the condition.
    pub names: Vec<String>,
    /// Each clause's kind, its action, and its condition.
    pub clauses: Vec<(When, &'static str, Option<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rewrite {
    /// Small files, or those that a clustered table has not yet clustered.
    Usual,
    Full,
    ZOrder(Vec<Path>),
    /// The files that have deletion vectors.
    Purge,
}

impl Command {
    /// Those besides the tables of its queries.
    pub(crate) fn places(&self) -> Vec<Place> {
        match self {
            Self::OnCatalog(CatalogChange::CreateDatabase { location, .. }) => Vec::from_iter(location.clone()),
            Self::OnTable(table, action) if let Action::Create(creation) = &**action => {
                let source = creation.clone_of.iter().map(|(source, _)| source);
                // The name is yet to be registered, so it is not looked up as the others are.
                let own = Some(table).filter(|table| matches!(table, Place::Path(_)));
                own.into_iter().chain(&creation.location).chain(source).cloned().collect()
            }
            Self::OnTable(table, _) => vec![table.clone()],
            _ => Vec::new(),
        }
    }
}
