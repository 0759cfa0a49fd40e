//! A catalog that is one JSON file of names and locations, which people may edit too.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use deltasplit_common::terms::{ADD_TO_CATALOG, CATALOG, REPLACE};
use deltasplit_common::{Error, Result, names, random_id, text_file};
use deltasplit_storage::{self as storage, durable};
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::lookup::{may_be_name, no_table};

/// A file has version 2 only while it has databases, so that the first release can read any other.
const FORMAT_VERSION: u32 = 2;
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct CatalogFile(PathBuf);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(default = "first_version")]
    format_version: u32,
    #[serde(deserialize_with = "distinct_names")]
    tables: BTreeMap<String, String>,
    /// Each with the folder for its new tables, or with the empty string.
    #[serde(default, deserialize_with = "distinct_names", skip_serializing_if = "BTreeMap::is_empty")]
    databases: BTreeMap<String, String>,
}

fn first_version() -> u32 {
    1
}

/// Reads the tables, and refuses a repeated name. A plain map would silently keep the last entry.
fn distinct_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object of names and locations")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let (mut tables, mut seen) = (BTreeMap::new(), std::collections::HashSet::new());
            while let Some((name, location)) = entries.next_entry::<String, String>()? {
                if !seen.insert(name.trim().to_lowercase()) {
                    return Err(A::Error::custom(format_args!("\"{}\" is there twice", names::excerpt(&name))));
                }
                tables.insert(name.trim().to_owned(), location.trim().to_owned());
            }
            Ok(tables)
        }
    }
    deserializer.deserialize_map(Entries)
}

impl Contents {
    fn key_of(&self, name: &str) -> Option<String> {
        self.tables.keys().nth(names::position(name, self.tables.keys().map(String::as_str))?).cloned()
    }
}

impl CatalogFile {
    pub(crate) fn unknown(&self, name: &str) -> Error {
        let known = self.list().unwrap_or_default();
        let near = names::nearest(name, known.iter().map(|(name, _)| name.as_str()));
        no_table(name, &near.map(|near| format!("did you mean \"{near}\"? ")).unwrap_or_default())
    }

    pub(super) fn new(address: &str) -> Result<Self> {
        let path = storage::parse_location(address)?
            .to_file_path()
            .map_err(|()| Error::request(format_args!("{CATALOG} is not a path")))?;
        let path: PathBuf = path.components().collect();
        Ok(Self(path.canonicalize().unwrap_or(path)))
    }

    fn problem(&self, what: impl std::fmt::Display) -> Error {
        Error::request(format_args!("the catalog file {}: {what}", self.0.display()))
    }

    /// Reads and parses the file. Returns `None` if it does not exist.
    fn read(&self) -> Result<Option<Contents>> {
        let mut bytes = Vec::new();
        match File::open(&self.0).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.problem(error)),
            Ok(len) if len as u64 > MAX_FILE_BYTES => return Err(self.problem("it is larger than the limit of 16 MiB")),
            Ok(_) => {}
        }
        let text = text_file::decode(bytes).map_err(|why| self.problem(why))?;
        if text.trim().is_empty() {
            return Ok(Some(Contents::default()));
        }
        let version =
            serde_json::from_str::<serde_json::Value>(&text).ok().and_then(|json| json["format_version"].as_u64());
        if let Some(newer) = version.filter(|version| *version > FORMAT_VERSION.into()) {
            return Err(self.problem(format_args!(
                "it has format version {newer}, and this release reads up to {FORMAT_VERSION}; upgrade deltasplit"
            )));
        }
        let form = r#"{"format_version": 1, "tables": {"NAME": "LOCATION"}}"#;
        serde_json::from_str(&text)
            .map(Some)
            .map_err(|error| self.problem(format_args!("{error}; write it as {form}")).caused_by(error))
    }

    fn existing(&self) -> Result<Contents> {
        self.read()?.ok_or_else(|| self.problem(format!("it does not exist; {ADD_TO_CATALOG} makes it")))
    }

    fn resolve(&self, location: &str) -> Result<Url> {
        let is_relative = !location.contains(":/") && !location.starts_with(['/', '~']);
        match self.0.parent().filter(|_| is_relative) {
            Some(folder) => storage::parse_location(&folder.join(location).to_string_lossy()),
            None => storage::parse_location(location),
        }
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Url>> {
        let contents = self.existing()?;
        contents
            .key_of(name)
            .map(|key| self.resolve(&contents.tables[&key]).map_err(|error| self.problem(error)))
            .transpose()
    }

    pub(super) fn list(&self) -> Result<Vec<(String, String)>> {
        let shown = |location: String| self.resolve(&location).map_or(location, |url| storage::display(&url));
        Ok(self.existing()?.tables.into_iter().map(|(name, location)| (name, shown(location))).collect())
    }

    /// Like a lookup, except that a file which is yet to be made has no tables.
    pub fn registered(&self, name: &str) -> Result<Option<Url>> {
        if self.read()?.is_some() { self.find(name) } else { Ok(None) }
    }

    /// Where a new table of this name goes, if its database has a folder.
    pub fn default_location(&self, name: &str) -> Result<Option<Url>> {
        let ((database, table), databases) =
            (name.rsplit_once('.').unwrap_or(("default", name)), self.read()?.unwrap_or_default().databases);
        let folder =
            databases.into_iter().find(|(known, folder)| known.eq_ignore_ascii_case(database) && !folder.is_empty());
        let in_folder = |(_, folder): (_, String)| {
            storage::parse_folder_url(storage::append(&self.resolve(&folder)?, &table.to_lowercase())?.as_str())
        };
        folder.map(in_folder).transpose()
    }

    pub fn add_database(&self, name: &str, location: Option<&Url>, may_exist: bool) -> Result<()> {
        self.change(|contents| match contents.databases.keys().any(|known| known.eq_ignore_ascii_case(name)) {
            true if may_exist => Ok(()),
            true => Err(self.problem(format_args!("the database {name} exists; add IF NOT EXISTS"))),
            false => {
                Ok(_ = contents.databases.insert(name.to_owned(), location.map(storage::display).unwrap_or_default()))
            }
        })
    }

    /// If it `cascades`, the names of its tables go too.
    pub fn remove_database(&self, name: &str, may_be_missing: bool, cascades: bool) -> Result<()> {
        self.change(|contents| {
            let is_in_it = |table: &String, _: &mut String| {
                table.rsplit_once('.').is_some_and(|(own, _)| own.eq_ignore_ascii_case(name))
            };
            let table = contents.tables.extract_if(.., is_in_it).last();
            let was_there = contents.databases.extract_if(.., |known, _| known.eq_ignore_ascii_case(name)).count() > 0;
            match table {
                Some((table, _)) if !cascades => {
                    Err(self.problem(format_args!("{name} still has {table}; drop that, or add CASCADE")))
                }
                None if !was_there && !may_be_missing => Err(self.problem(format_args!("there is no database {name}"))),
                _ => Ok(()),
            }
        })
    }

    pub fn add(&self, name: &str, location: &Url, replace: bool) -> Result<()> {
        if !may_be_name(name) || name != name.trim() || name.contains(char::is_control) {
            return Err(Error::request(format_args!(
                "\"{}\" cannot be a table's name: it must not hold a slash, or start with a dot, a tilde or a space",
                names::excerpt(name)
            )));
        }
        self.change(|contents| {
            let earlier = contents.key_of(name).and_then(|key| contents.tables.remove(&key));
            if let Some(earlier) = earlier.filter(|earlier| !replace && self.resolve(earlier).as_ref() != Ok(location))
            {
                return Err(self.problem(format_args!("{name} already names {earlier}; add {REPLACE} to change that")));
            }
            let text = if location.scheme() == "file" { storage::display(location) } else { location.to_string() };
            contents.tables.insert(name.to_owned(), text);
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.change(|contents| {
            let key = contents.key_of(name).ok_or_else(|| self.unknown(name))?;
            contents.tables.remove(&key);
            Ok(())
        })
    }

    fn change(&self, change: impl FnOnce(&mut Contents) -> Result<()>) -> Result<()> {
        let unwritable =
            |error: io::Error| self.problem(format_args!("it cannot be written: {error}")).caused_by(error);
        let folder = self.0.parent().unwrap_or(&self.0);
        // The file itself is replaced, so the lock is on its folder.
        let lock = durable::create_folder(folder, folder).and_then(|()| File::open(folder)).map_err(unwritable)?;
        lock.lock().map_err(unwritable)?;
        let mut contents = self.read()?.unwrap_or_default();
        change(&mut contents)?;
        contents.format_version = if contents.databases.is_empty() { first_version() } else { FORMAT_VERSION };
        let temporary = folder.join(format!(".deltasplit-{}.tmp", random_id()));
        let replace = || {
            let mut file = File::create_new(&temporary)?;
            self.0.metadata().map_or(Ok(()), |earlier| file.set_permissions(earlier.permissions()))?;
            writeln!(file, "{}", serde_json::to_string_pretty(&contents)?)?;
            durable::flush(&file)?;
            fs::rename(&temporary, &self.0)?;
            durable::flush(&lock)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&temporary)).map_err(unwritable)
    }
}
