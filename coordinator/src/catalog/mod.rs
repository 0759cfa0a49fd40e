//! Tables' names: from a Hive metastore, a Unity Catalog or a plain file.

mod file;
mod hive;
mod unity;

use deltasplit_common::unity::Unity;
use deltasplit_common::{Error, Result, names, storage};
pub use file::CatalogFile;
use hive::Hive;
use url::Url;

#[derive(Clone)]
pub enum Catalog {
    File(CatalogFile),
    Hive(Hive),
    Unity(Unity),
}

/// Whether what a user gave as a table could be a name, and not only a path.
pub fn may_be_name(text: &str) -> bool {
    !text.is_empty() && !text.contains('/') && !text.starts_with(['.', '~'])
}

impl Catalog {
    /// Contacts nobody.
    pub fn new(address: &str, token: Option<&str>) -> Result<Self> {
        let address = address.trim();
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let url =
            || Url::parse(address).map_err(|error| Error::request(format_args!("--catalog is not a URL: {error}")));
        match scheme.as_deref() {
            Some("thrift") => Hive::new(&url()?).map(Self::Hive),
            Some("http" | "https") => Unity::new(url()?, token).map(Self::Unity),
            None | Some("file") => CatalogFile::new(address).map(Self::File),
            Some(_) => Err(Error::request(
                "--catalog takes thrift://HOST:PORT for Hive, https://HOST for Unity Catalog, or a local file's path",
            )),
        }
    }

    /// Nothing if there is no table of this name. One that is not Delta is an error.
    pub async fn find(&self, name: &str) -> Result<Option<Url>> {
        match self {
            Self::File(file) => file.find(name),
            Self::Hive(hive) => hive.find(name).await,
            Self::Unity(unity) => unity::find(unity, name).await,
        }
    }

    /// The Delta tables and their locations, by name.
    pub async fn list(&self) -> Result<Vec<(String, String)>> {
        let mut tables = match self {
            Self::File(file) => file.list()?,
            Self::Hive(hive) => hive.list().await?,
            Self::Unity(unity) => unity::list(unity).await?,
        };
        tables.sort_unstable();
        Ok(tables)
    }

    /// Who lends credentials for its tables.
    pub fn lender(&self) -> Option<&Unity> {
        if let Self::Unity(unity) = self { Some(unity) } else { None }
    }

    pub fn unknown(&self, name: &str) -> Error {
        let hint = match self {
            Self::File(file) => {
                let known = file.list().unwrap_or_default();
                let near = names::nearest(name, known.iter().map(|(name, _)| name.as_str()));
                near.map(|near| format!("did you mean \"{near}\"? ")).unwrap_or_default()
            }
            Self::Hive(_) => "names are DATABASE.TABLE, and ".to_owned(),
            Self::Unity(_) => "names are CATALOG.SCHEMA.TABLE, and ".to_owned(),
        };
        Error::request(format_args!(
            "the catalog has no table \"{}\"; {hint}`deltasplit catalog list` shows its tables",
            names::excerpt(name)
        ))
    }
}

fn not_delta(name: &str, what: &str) -> Error {
    Error::request(format_args!("{name} is not a Delta table: the catalog lists it as {what}; name a Delta table"))
}

/// A location as a metastore gives it.
fn listed_location(name: &str, location: &str) -> Result<Url> {
    storage::parse_listed(location).map_err(|error| error.context(format_args!("the catalog's location for {name}")))
}
