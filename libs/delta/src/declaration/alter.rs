//! Applies what `ALTER TABLE` asks for. Whether the table's rows allow it is for the caller to check.

use deltasplit_common::alteration::{Alteration, ColumnChange, DEFAULT, GENERATED, IDENTITY_START, Path, Placement};
use deltasplit_common::schema::chars::DECLARED_TYPE;
use deltasplit_common::schema::{ColumnMapping, Field, Type};
use deltasplit_common::{Error, FailAs, FailureKind, Result, names};
use serde_json::{Value as Json, json};

use super::columns::{self, name_of};
use super::protocol::Protocol;
use super::settings::{self, CONSTRAINT};
use super::whole::Declaration;
use crate::table::definition::is_widening;
use crate::table::features::READER_FEATURES;
use crate::table::properties::{
    COLUMN_MAPPING, IN_COMMIT_TIMESTAMPS, INDEXED_COLUMN_NAMES, TIMED_SINCE, TYPE_WIDENING,
};

const MAX_CLUSTERING_COLUMNS: usize = 4;

impl Declaration {
    /// If it `has_files`, those must stay readable. Call [`settle`](Self::settle) after the last change.
    pub fn alter(&mut self, alteration: &Alteration, has_files: bool) -> Result<()> {
        match alteration {
            Alteration::SetProperty(key, value) => self.set_property(key, value, has_files)?,
            Alteration::UnsetProperty(key) => self.unset_property(key)?,
            Alteration::Describe(text) => self.metadata["description"] = json!(text),
            Alteration::AddColumn { parents, field, placement } => {
                check_addable(field)?;
                let fields = columns::fields_at(&mut self.schema, parents)?;
                fields.insert(place_in(fields, placement.as_ref())?, field.clone());
            }
            Alteration::DropColumn { path, if_exists } => {
                match self.locate(path).map(|(fields, at)| (fields.len(), at)) {
                    Err(_) if *if_exists => {}
                    found => self
                        .drop_column(path, found?.0)
                        .map_err(|error| error.context(format_args!("cannot drop {}", path.join("."))))?,
                }
            }
            Alteration::ChangeColumn(path, change) => self
                .change_column(path, change)
                .map_err(|error| error.context(format_args!("cannot alter {}", path.join("."))))?,
            Alteration::ReplaceColumns(wanted) => self.replace_columns(&[], wanted)?,
            Alteration::AddConstraint { name, condition } => match self.checks().get(&name.to_lowercase()) {
                Some(known) => {
                    return Err(Error::request(format_args!(
                        "the constraint {name} exists, as CHECK ({known}); drop it first"
                    )));
                }
                None => _ = self.properties.0.insert(format!("{CONSTRAINT}{}", name.to_lowercase()), condition.clone()),
            },
            Alteration::DropConstraint { name, if_exists } => {
                if !if_exists && !self.checks().contains_key(&name.to_lowercase()) {
                    return Err(Error::request(format_args!(
                        "there is no constraint {name}; SHOW TBLPROPERTIES lists them"
                    )));
                }
                self.properties.0.retain(|key, _| key.to_lowercase() != format!("{CONSTRAINT}{}", name.to_lowercase()));
            }
            Alteration::ClusterBy(paths) => self.cluster(paths).map_err(|error| error.context("CLUSTER BY"))?,
            Alteration::DropFeature(name) => self.drop_feature(Protocol::feature_called(name)?)?,
        }
        Ok(())
    }

    fn set_property(&mut self, key: &str, value: &str, has_files: bool) -> Result<()> {
        let version = |most: u64| {
            let wrong =
                || Error::request(format_args!("{key} cannot be \"{}\"; give 1 to {most}", names::excerpt(value)));
            value.parse().ok().filter(|version| (1..=most).contains(version)).ok_or_else(wrong)
        };
        match key.to_lowercase().as_str() {
            "delta.minreaderversion" => self.protocol.raise(version(3)?, 1),
            "delta.minwriterversion" => self.protocol.raise(1, version(7)?),
            lowered if let Some(feature) = lowered.strip_prefix("delta.feature.") => {
                if !["supported", "enabled"].contains(&value.to_lowercase().as_str()) {
                    return Err(Error::request(format_args!("{key} can only be \"supported\"")));
                }
                self.protocol.require(Protocol::feature_called(feature)?);
            }
            _ => {
                let (key, value) = settings::checked(key, value)?;
                if key == COLUMN_MAPPING && has_files && value != self.mapping().name() {
                    if self.mapping() != ColumnMapping::None || value != "name" {
                        return Err(Error::request(format_args!(
                            "{key} can only change from none to name; copy the table instead"
                        )));
                    }
                    self.map_columns(true)?;
                } else if key == IN_COMMIT_TIMESTAMPS && value == "false" {
                    self.unset_property(&key)?;
                }
                self.properties.0.retain(|known, _| !key.starts_with("delta.") || !known.eq_ignore_ascii_case(&key));
                self.properties.0.insert(key, value);
            }
        }
        Ok(())
    }

    fn unset_property(&mut self, key: &str) -> Result<()> {
        let lowered = key.to_lowercase();
        let is_kept_by_delta = ["delta.rowtracking.materialized", "delta.incommittimestampenablement"]
            .iter()
            .any(|start| lowered.starts_with(start));
        if is_kept_by_delta || (lowered.starts_with("delta.columnmapping.") && self.mapping() != ColumnMapping::None) {
            return Err(Error::request(format_args!("the table's files cannot be read without {key}; leave it")));
        }
        let is_meant = |known: &str| known == key || (lowered.starts_with("delta.") && known.eq_ignore_ascii_case(key));
        let ends_timing = is_meant(IN_COMMIT_TIMESTAMPS);
        self.properties.0.retain(|known, _| !(is_meant(known) || ends_timing && TIMED_SINCE.contains(&known.as_str())));
        Ok(())
    }

    /// The fields among which `path` ends, and its place there.
    fn locate(&mut self, path: &[String]) -> Result<(&mut Vec<Json>, usize)> {
        let (name, parents) = path.split_last().ok_or_else(|| Error::request("a column's name is empty"))?;
        let fields = columns::fields_at(&mut self.schema, parents)?;
        let at = columns::find(fields, name)?;
        Ok((fields, at))
    }

    fn check_mapped(&self) -> Result<()> {
        match self.mapping() {
            ColumnMapping::None => {
                Err(Error::request(format_args!("that needs column mapping; first set {COLUMN_MAPPING} to name")))
            }
            _ => Ok(()),
        }
    }

    /// Gives the column at `path` another last name in the list of those with statistics, or takes it out.
    fn rename_indexed(&mut self, path: &[String], name: Option<&String>) {
        let Some(mut paths) = self.properties.get(INDEXED_COLUMN_NAMES).map(settings::paths_in) else { return };
        paths.retain_mut(|listed| {
            let is_within = listed.len() >= path.len()
                && listed.iter().zip(path).all(|(a, b)| a.to_lowercase() == b.to_lowercase());
            name.filter(|_| is_within).into_iter().for_each(|name| listed[path.len() - 1].clone_from(name));
            name.is_some() || !is_within
        });
        self.properties.0.retain(|key, _| !key.eq_ignore_ascii_case(INDEXED_COLUMN_NAMES));
        self.properties
            .0
            .extend((!paths.is_empty()).then(|| (INDEXED_COLUMN_NAMES.to_owned(), settings::list_of(&paths))));
    }

    fn drop_column(&mut self, path: &[String], siblings: usize) -> Result<()> {
        self.check_mapped()?;
        if names::position(&path[0], self.partition_by.iter().map(String::as_str)).is_some() {
            return Err(Error::request("the table is partitioned by it"));
        } else if siblings == 1 {
            return Err(Error::request("it is the only field there; drop what holds it"));
        }
        self.locate(path).map(|(fields, at)| fields.remove(at))?;
        self.rename_indexed(path, None);
        self.cluster_by().map(drop)
    }

    fn change_column(&mut self, path: &[String], change: &ColumnChange) -> Result<()> {
        let may_widen = self.properties.is_enabled(TYPE_WIDENING);
        if let ColumnChange::Rename(name) = change {
            self.check_mapped()?;
            self.rename_indexed(path, Some(name));
            let partition = names::position(&path[0], self.partition_by.iter().map(String::as_str));
            partition.into_iter().for_each(|at| self.partition_by[at].clone_from(name));
        }
        if let ColumnChange::Retype(wanted) = change {
            self.check_retypable(&path[0], wanted)?;
        }
        let (fields, at) = self.locate(path)?;
        let is_computed = [GENERATED, IDENTITY_START].iter().any(|key| fields[at]["metadata"].get(key).is_some());
        match change {
            ColumnChange::Default(Some(_)) if is_computed => {
                return Err(Error::request("the table gives it its values"));
            }
            ColumnChange::Rename(name) => fields[at]["name"] = json!(name),
            ColumnChange::Comment(text) => fields[at]["metadata"]["comment"] = json!(text),
            ColumnChange::Nullable(true) => fields[at]["nullable"] = true.into(),
            ColumnChange::Nullable(false) if fields[at]["nullable"] == false => {}
            ColumnChange::Nullable(false) => {
                return Err(Error::request("Delta cannot make a column NOT NULL; add a CHECK constraint"));
            }
            ColumnChange::Default(_) if path.len() > 1 => {
                return Err(Error::request("a struct's field cannot have a default"));
            }
            ColumnChange::Default(Some(value)) => fields[at]["metadata"][DEFAULT] = json!(value),
            ColumnChange::Default(None) => {
                _ = fields[at]["metadata"].as_object_mut().map(|metadata| metadata.remove(DEFAULT))
            }
            ColumnChange::Move(placement) => {
                let field = fields.remove(at);
                fields.insert(place_in(fields, Some(placement))?, field);
            }
            ColumnChange::Retype(wanted) => retype(&mut fields[at], wanted, may_widen)?,
        }
        Ok(())
    }

    /// Refuses a new type for a column, or within one, under which what the table already holds would be wrong.
    fn check_retypable(&self, name: &str, wanted: &Json) -> Result<()> {
        let schema = self.to_schema()?;
        let field = &schema.fields[schema.column(&[name])?.indexes[0]];
        if json!(field.kind) == wanted["type"] {
            return Ok(());
        }
        let generated = schema.fields.iter().filter_map(|field| Some(field.rule(GENERATED)?.to_owned()));
        let names_it = |rule: &String| {
            let mut words = rule.split('`').chain(rule.split(|c: char| !c.is_alphanumeric() && c != '_'));
            words.any(|word| word.to_lowercase() == name.to_lowercase())
        };
        if let Some(rule) =
            self.checks().into_values().chain(generated).find(names_it).as_deref().or(field.rule(GENERATED))
        {
            return Err(Error::request(format_args!("the table's rule {} depends on its type", names::excerpt(rule))));
        } else if self.partition_by.contains(&field.name)
            && !matches!(wanted["type"].as_str(), Some("short" | "integer" | "long"))
        {
            return Err(Error::request(
                "other readers could not parse the partition values that the log has as that type",
            ));
        }
        Ok(())
    }

    fn replace_columns(&mut self, parents: &[String], wanted: &[Json]) -> Result<()> {
        let may_widen = self.properties.is_enabled(TYPE_WIDENING);
        let own = columns::fields_at(&mut self.schema, parents)?.clone();
        if let Some(lost) = own.iter().map(name_of).find(|name| columns::position(wanted, name).is_none()) {
            return Err(Error::request(format_args!("REPLACE COLUMNS leaves out {lost}; list it, or use DROP COLUMN")));
        }
        let mut fields = Vec::new();
        for wanted in wanted {
            let mut field = match columns::position(&own, name_of(wanted)) {
                Some(at) => own[at].clone(),
                None => check_addable(wanted).map(|()| wanted.clone())?,
            };
            if own.contains(&field) && field["type"].is_string() && field["type"] != wanted["type"] {
                self.check_retypable(parents.first().map_or(name_of(wanted), String::as_str), wanted)?;
            }
            match wanted["type"]["fields"]
                .as_array()
                .filter(|_| own.contains(&field) && field["type"]["fields"].is_array())
            {
                Some(inner) => {
                    let path = [parents, &[name_of(wanted).to_owned()]].concat();
                    self.replace_columns(&path, inner)?;
                    field = self.locate(&path).map(|(fields, at)| fields[at].clone())?;
                }
                None => retype(&mut field, wanted, may_widen).map_err(|error| error.context(name_of(wanted)))?,
            }
            field["nullable"] = (field["nullable"] != false || wanted["nullable"] != false).into();
            wanted["metadata"]
                .get("comment")
                .into_iter()
                .for_each(|comment| field["metadata"]["comment"] = comment.clone());
            fields.push(field);
        }
        *columns::fields_at(&mut self.schema, parents)? = fields;
        Ok(())
    }

    fn cluster(&mut self, paths: &[Path]) -> Result<()> {
        if !self.partition_by.is_empty() {
            return Err(Error::request("a table that is partitioned cannot be clustered too"));
        } else if paths.len() > MAX_CLUSTERING_COLUMNS {
            return Err(Error::request(format_args!("give at most {MAX_CLUSTERING_COLUMNS} columns")));
        } else if paths.is_empty() && self.clustering.is_none() {
            return Ok(());
        }
        self.settle()?;
        let (schema, mapping, mut physical) = (self.to_schema()?, self.mapping(), Vec::new());
        for path in paths {
            let column = schema.column(path)?;
            let names: Path = schema.fields_to(&column).map(|field| field.physical_name(mapping).to_owned()).collect();
            if !column.kind.is_primitive()
                || matches!(column.kind, Type::Boolean | Type::Binary)
                || physical.contains(&names)
            {
                return Err(Error::request(format_args!(
                    "{column} has no statistics to cluster by, or is named twice"
                )));
            }
            physical.push(names);
        }
        self.clustering = Some(physical);
        Ok(())
    }

    fn drop_feature(&mut self, feature: &str) -> Result<()> {
        let key = settings::features(&self.properties).find(|(_, needed)| *needed == feature).map(|(key, _)| key);
        if READER_FEATURES.contains(&feature) || ["domainMetadata", "rowTracking"].contains(&feature) {
            return Err(Error::request(format_args!(
                "deltasplit cannot drop {feature}, which the table's history may depend on; copy the table with CREATE TABLE AS SELECT"
            )));
        } else if !self.protocol.has(feature) {
            return Err(Error::request(format_args!("the table does not have the feature {feature}")));
        }
        key.into_iter().try_for_each(|key| self.unset_property(key))?;
        if self.used_features()?.contains(&feature) {
            return Err(Error::request(format_args!("the table still uses {feature}; first drop what needs it")));
        }
        self.protocol.remove(feature);
        Ok(())
    }
}

fn check_addable(field: &Json) -> Result<()> {
    let field: Field = serde_json::from_value(field.clone()).fail_as(FailureKind::Request)?;
    let has_required = |kind: &Type| matches!(kind, Type::Struct(fields) if fields.iter().any(|field| !field.nullable));
    match field.nullable && !field.fills_itself() && !field.kind.holds(&has_required) {
        true => Ok(()),
        false => Err(Error::request(format_args!(
            "{} is null in the rows that exist, so it cannot be NOT NULL, generated or have a default; add it without",
            names::excerpt(&field.name)
        ))),
    }
}

fn place_in(fields: &[Json], placement: Option<&Placement>) -> Result<usize> {
    match placement {
        None => Ok(fields.len()),
        Some(Placement::First) => Ok(0),
        Some(Placement::After(name)) => columns::find(fields, name).map(|at| at + 1),
    }
}

fn retype(field: &mut Json, wanted: &Json, may_widen: bool) -> Result<()> {
    let parse = |field: &Json| serde_json::from_value::<Field>(field.clone()).fail_as(FailureKind::Table);
    let (from, to) = (parse(field)?, parse(wanted)?);
    let holds_its_texts = |wanted: &deltasplit_proto::TextLength| {
        let fits =
            |own: &deltasplit_proto::TextLength| own == wanted || (!wanted.is_padded && own.length <= wanted.length);
        from.text_lengths().iter().any(|own| own.path[1..] == wanted.path[1..] && fits(own))
    };
    let is_same = from.kind.to_string() == to.kind.to_string();
    if !(is_same || is_widening(&from.kind, &to.kind)) || !to.text_lengths().iter().all(holds_its_texts) {
        let shown = |field: &Field| field.rule(DECLARED_TYPE).map_or(field.kind.to_string(), String::from);
        return Err(Error::request(format_args!(
            "{} cannot become {} without a rewrite; use CREATE OR REPLACE TABLE AS SELECT",
            shown(&from),
            shown(&to)
        )));
    } else if !is_same && !may_widen {
        return Err(Error::request(format_args!(
            "a wider type needs type widening; first set {TYPE_WIDENING} to true"
        )));
    }
    let mut metadata = from.metadata.clone();
    metadata.remove(DECLARED_TYPE);
    metadata.extend(to.metadata.get(DECLARED_TYPE).map(|declared| (DECLARED_TYPE.to_owned(), declared.clone())));
    if !is_same {
        let changes = metadata.entry("delta.typeChanges").or_insert(json!([])).as_array_mut();
        changes.into_iter().for_each(|changes| changes.push(json!({"fromType": from.kind, "toType": to.kind})));
        field["type"] = json!(to.kind);
    }
    field["metadata"] = metadata.into();
    Ok(())
}
