//! The grammar of the statements that make, alter and maintain tables, and the way in to all that are no queries.

use deltasplit_common::alteration::{Alteration, ColumnChange};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::changes::{Body, Change};
use super::places::place_of;
use super::reader::{Parsed, Reader};
use crate::command::{Action, CatalogChange, Command, Creation, Existing, Rewrite};
use crate::tables::{Commit, FileFormat, Place};

/// Nothing, with no token taken, if it is a query or a report.
pub fn change(parser: &mut Parser, text: &str) -> Parsed<Option<Change>> {
    let with = parser.maybe_parse(|parser| {
        Reader::new(parser, text).expect("with")?;
        let queries = parser.parse_comma_separated(Parser::parse_cte)?;
        let reader = Reader::new(parser, text);
        if ["insert", "merge", "update", "delete"].iter().any(|word| reader.sees(word)) {
            Ok(queries)
        } else {
            reader.expected("")
        }
    })?;
    let (mut reader, mut body) =
        (Reader::new(parser, text), Body { with: with.unwrap_or_default(), ..Body::default() });
    Ok(reader.command(&mut body)?.map(|command| Change { command, body }))
}

impl Reader<'_, '_> {
    fn command(&mut self, body: &mut Body) -> Parsed<Option<Command>> {
        Ok(Some(match () {
            () if self.eat("insert") => self.insert(body)?,
            () if self.eat("delete") => self.delete(body)?,
            () if self.eat("update") => self.update(body)?,
            () if self.eat("merge") => self.merge(body)?,
            () if self.eat("set") => self.setting()?,
            () if self.eat("create database") || self.eat("create schema") => {
                let (if_not_exists, name) = (self.eat("if not exists"), self.name()?);
                let location = self.after("location", Self::string)?.map(Place::Path);
                Command::OnCatalog(CatalogChange::CreateDatabase { name, location, if_not_exists })
            }
            () if self.eat("drop database") || self.eat("drop schema") => {
                let (if_exists, name) = (self.eat("if exists"), self.name()?);
                let cascades = !self.eat("restrict") && self.eat("cascade");
                Command::OnCatalog(CatalogChange::DropDatabase { name, if_exists, cascades })
            }
            () if self.eat("drop table") => match (self.eat("if exists"), self.table()?.0) {
                (if_exists, Place::Name(name)) => Command::OnCatalog(CatalogChange::DropTable { name, if_exists }),
                _ => return self.refuse("DROP TABLE only takes a name out of the catalog; delete the folder yourself"),
            },
            () if self.eat("create table") => self.create(Existing::Refused, body)?,
            () if self.eat("create or replace table") => self.create(Existing::Replaced, body)?,
            () if self.eat("replace table") => self.create(Existing::Required, body)?,
            () if self.eat("convert to delta") => self.convert()?,
            () => return self.on_table(body),
        }))
    }

    /// The statements whose table comes right after their first words.
    fn on_table(&mut self, body: &mut Body) -> Parsed<Option<Command>> {
        const STARTS: [&str; 11] = [
            "alter table",
            "comment on table",
            "truncate table",
            "optimize",
            "reorg table",
            "restore table",
            "restore",
            "vacuum",
            "generate symlink_format_manifest for table",
            "fsck repair table",
            "analyze table",
        ];
        let Some(start) = STARTS.into_iter().find(|start| self.eat(start)) else { return Ok(None) };
        let place;
        (place, body.qualifier) = self.table()?;
        let action = match start.split(' ').next().unwrap_or_default() {
            "alter" if self.eat("rename to") => return self.renaming(place).map(Some),
            "alter" => self.alter()?,
            "comment" if self.eat("is null") => Action::Alter(vec![Alteration::Describe(None)]),
            "comment" => {
                Action::Alter(vec![Alteration::Describe(Some(self.expect("is").and_then(|()| self.string())?))])
            }
            "truncate" => Action::Truncate,
            "optimize" => {
                let (is_full, condition) = (self.eat("full"), self.condition("where", body)?);
                let rewrite = match self.after("zorder by", |reader| reader.items(Self::path))? {
                    Some(columns) => Rewrite::ZOrder(columns),
                    None if is_full || self.eat("full") => Rewrite::Full,
                    None => Rewrite::Usual,
                };
                Action::Optimize { condition, rewrite }
            }
            "reorg" => {
                let condition = self.condition("where", body)?;
                self.expect("apply ( purge )")?;
                Action::Optimize { condition, rewrite: Rewrite::Purge }
            }
            "restore" => {
                self.eat("to");
                self.as_of(body)?.map_or_else(
                    || self.expected("VERSION AS OF or TIMESTAMP AS OF"),
                    |commit| Ok(Action::Restore(commit)),
                )?
            }
            "vacuum" => self.vacuum()?,
            "generate" => Action::GenerateManifest,
            "fsck" => Action::RepairMissing { is_dry_run: self.eat("dry run") },
            _ if self.eat("compute delta statistics") => Action::Analyze { counts_distinct: false },
            _ => {
                self.expect("compute statistics")?;
                if self.sees("for columns") {
                    return self.refuse("all columns are counted in one pass; write FOR ALL COLUMNS");
                }
                Action::Analyze { counts_distinct: self.eat("for all columns") || !self.eat("noscan") }
            }
        };
        Ok(Some(Command::OnTable(place, action.into())))
    }

    fn renaming(&mut self, table: Place) -> Parsed<Command> {
        match (table, self.table()?.0) {
            (Place::Name(name), Place::Name(new_name)) => {
                Ok(Command::OnCatalog(CatalogChange::RenameTable { name, new_name }))
            }
            _ => self.refuse("RENAME TO only changes a name in the catalog; move the folder yourself"),
        }
    }

    /// The commit stands in for the one that binding finds.
    fn as_of(&mut self, body: &mut Body) -> Parsed<Option<Commit>> {
        let is_time = self.eat("timestamp as of");
        if is_time || self.eat("version as of") {
            body.as_of = Some((self.parser.parse_expr()?, is_time));
        }
        Ok(body.as_of.as_ref().map(|_| Commit::Version(0)))
    }

    /// As in Spark, the value is the rest of the text, whatever that is.
    fn setting(&mut self) -> Parsed<Command> {
        let key = self.path()?.join(".");
        let start = self.parser.peek_token_ref().span.end;
        self.expect("=")?;
        while !matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
            self.parser.advance_token();
        }
        Ok(Command::Set(key, self.text_since(start)))
    }

    fn vacuum(&mut self) -> Parsed<Action> {
        let (mut retain_hours, mut is_dry_run, mut is_lite) = (None, false, false);
        loop {
            if self.eat("retain") {
                let hours = self
                    .parser
                    .next_token()
                    .to_string()
                    .parse()
                    .or_else(|_| self.refuse("RETAIN takes a number of hours"))?;
                retain_hours = Some(self.expect("hours").map(|()| hours)?);
            } else if self.eat("dry run") {
                is_dry_run = true;
            } else if self.eat("lite") {
                is_lite = true;
            } else if !self.eat("full") {
                return Ok(Action::Vacuum { retain_hours, is_dry_run, is_lite });
            }
        }
    }

    fn named_column(&mut self) -> Parsed<serde_json::Value> {
        self.name().and_then(|name| self.column(&name))
    }

    fn convert(&mut self) -> Parsed<Command> {
        let (None | Some(FileFormat::Parquet), place) = place_of(&self.parser.parse_object_name(false)?) else {
            return self.refuse("only Parquet files can be converted; use CREATE TABLE AS SELECT");
        };
        let has_statistics = !self.eat("no statistics");
        let partitions = self.after("partitioned by", |reader| reader.items(Self::named_column))?.unwrap_or_default();
        Ok(Command::OnTable(place, Action::Convert { partitions, has_statistics }.into()))
    }

    fn constraint(&mut self) -> Parsed<Alteration> {
        let name = self.name()?;
        self.expect("check")?;
        Ok(Alteration::AddConstraint { name, condition: self.enclosed(Self::expr)?.1 })
    }

    fn set_properties(&mut self) -> Parsed<Vec<Alteration>> {
        Ok(self.properties()?.into_iter().map(|(key, value)| Alteration::SetProperty(key, value)).collect())
    }

    fn create(&mut self, existing: Existing, body: &mut Body) -> Parsed<Command> {
        let existing =
            if existing == Existing::Refused && self.eat("if not exists") { Existing::Kept } else { existing };
        let (place, mut creation) = (self.table()?.0, Creation { existing, ..Creation::default() });
        if self.eat("shallow clone") {
            creation.clone_of = Some((self.table()?.0, self.as_of(body)?));
        } else if self.sees("(") && !self.sees("( select") {
            self.items(|reader| {
                match reader.after("constraint", Self::constraint)? {
                    Some(constraint) => creation.alterations.push(constraint),
                    None => creation.columns.push(reader.named_column()?),
                }
                Ok(())
            })?;
        }
        let mut clustering = None;
        loop {
            if let Some(format) = self.after("using", Self::name)? {
                if !format.eq_ignore_ascii_case("delta") {
                    return self.refuse("only Delta tables can be created; for files, give the query an output");
                }
            } else if self.eat("partitioned by") {
                creation.partition_by = self.items(|reader| {
                    let name = reader.name()?;
                    let has_type = matches!(reader.parser.peek_token().token, Token::Word(_));
                    creation.columns.extend(has_type.then(|| reader.column(&name)).transpose()?);
                    Ok(name)
                })?;
            } else if self.eat("cluster by") {
                clustering = Some(Alteration::ClusterBy(self.items(Self::path)?));
            } else if self.eat("comment") {
                creation.alterations.push(Alteration::Describe(Some(self.string()?)));
            } else if self.eat("location") {
                creation.location = Some(Place::Path(self.string()?));
            } else if self.eat("tblproperties") {
                creation.alterations.extend(self.set_properties()?);
            } else {
                break;
            }
        }
        // It goes by physical names, which the properties decide.
        creation.alterations.extend(clustering);
        creation.has_query = creation.clone_of.is_none() && (self.eat("as") || self.sees("select") || self.sees("("));
        if creation.has_query && !creation.columns.is_empty() {
            return self.refuse("AS SELECT gives the table its columns; leave out their list");
        }
        body.query = creation.has_query.then(|| self.parser.parse_query()).transpose()?;
        Ok(Command::OnTable(place, Action::Create(creation).into()))
    }

    fn alter(&mut self) -> Parsed<Action> {
        Ok(Action::Alter(match () {
            () if self.eat("set tblproperties") => self.set_properties()?,
            () if self.eat("unset tblproperties") => {
                self.eat("if exists");
                self.items(Self::property_key)?.into_iter().map(Alteration::UnsetProperty).collect()
            }
            () if self.eat("add constraint") => vec![self.constraint()?],
            () if self.eat("drop constraint") => {
                vec![Alteration::DropConstraint { if_exists: self.eat("if exists"), name: self.name()? }]
            }
            () if self.eat("drop feature") => vec![Alteration::DropFeature(self.property_key()?)],
            () if self.eat("cluster by none") => vec![Alteration::ClusterBy(Vec::new())],
            () if self.eat("cluster by") => vec![Alteration::ClusterBy(self.items(Self::path)?)],
            () if self.eat("replace columns") => vec![Alteration::ReplaceColumns(self.items(Self::named_column)?)],
            () if self.eat("add columns") || self.eat("add column") => self.items(|reader| {
                let mut parents = reader.path()?;
                let field = reader.column(&parents.pop().unwrap_or_default())?;
                Ok(Alteration::AddColumn { parents, field, placement: reader.placement()? })
            })?,
            () if self.eat("drop columns") || self.eat("drop column") => {
                let if_exists = self.eat("if exists");
                self.items(|reader| Ok(Alteration::DropColumn { path: reader.path()?, if_exists }))?
            }
            () if self.eat("rename column") => {
                let path = self.path()?;
                self.expect("to")?;
                vec![Alteration::ChangeColumn(path, ColumnChange::Rename(self.name()?))]
            }
            () if self.eat("alter") || self.eat("change") => {
                self.eat("column");
                let mut path = self.path()?;
                if self.eat("sync identity") {
                    return Ok(Action::SyncIdentity(path.join(".")));
                }
                let mut changes = vec![Alteration::ChangeColumn(path, self.column_change()?)];
                while self.eat(",") {
                    path = self.path()?;
                    changes.push(Alteration::ChangeColumn(path, self.column_change()?));
                }
                changes
            }
            () => {
                return self.expected(
                    "SET or UNSET TBLPROPERTIES, ADD, DROP, ALTER COLUMN, RENAME COLUMN, REPLACE COLUMNS or CLUSTER BY",
                );
            }
        }))
    }

    fn column_change(&mut self) -> Parsed<ColumnChange> {
        Ok(match () {
            () if self.eat("type") => ColumnChange::Retype(self.column("")?),
            () if self.eat("comment") => ColumnChange::Comment(self.string()?),
            () if self.eat("set not null") => ColumnChange::Nullable(false),
            () if self.eat("drop not null") => ColumnChange::Nullable(true),
            () if self.eat("set default") => ColumnChange::Default(Some(self.expr()?.1)),
            () if self.eat("drop default") => ColumnChange::Default(None),
            () => match self.placement()? {
                Some(placement) => ColumnChange::Move(placement),
                None => {
                    return self
                        .expected("TYPE, COMMENT, FIRST, AFTER, DROP NOT NULL, SET or DROP DEFAULT, or SYNC IDENTITY");
                }
            },
        })
    }
}
