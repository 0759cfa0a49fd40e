//! From a command's flags to the client that does its work, and to the storage that it or a server uses.

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use deltasplit_catalog::Catalog;
use deltasplit_client::Client;
use deltasplit_common::{Error, Result, random_id};
use deltasplit_coordinator::Settings;
use deltasplit_storage::{self as storage, Allowed, Connections, Object, Options, Storage, Stores};

use crate::args::Connection;
use crate::process::cores;

/// Settings for the engine in this process, which a cluster does not use.
#[derive(Default)]
pub struct Embedded<'a> {
    pub slots: u32,
    pub may_spill: bool,
    pub scratch: Option<&'a str>,
    pub connections: Connections,
}

/// With an object store, a slot spends much of its time waiting.
pub fn embedded_slots(all_local: bool) -> u32 {
    cores() as u32 * if all_local { 1 } else { 3 }
}

/// A client of the cluster that the flags name, or else of an engine in this process.
pub async fn client(connection: &Connection, engine: Embedded<'_>) -> Result<Client> {
    let urls: Vec<_> =
        connection.coordinator.iter().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty()).collect();
    let catalog = connection.catalog.to_catalog()?;
    if urls.is_empty() {
        let stores =
            stores(&connection.storage_option, &connection.output_option, Allowed::default(), catalog.as_ref())?;
        let stores = Stores { connections: Arc::new(engine.connections), ..stores };
        let scratch = if engine.may_spill { Some(scratch(&stores, engine.scratch).await?) } else { None };
        Ok(Client::embedded(Settings { catalog, scratch, ..Settings::new(stores) }, engine.slots))
    } else if connection.storage_option.is_empty() && connection.output_option.is_empty() && engine.scratch.is_none() {
        Client::cluster(urls, &connection.credentials.to_security()?, connection.reconnect_timeout, catalog)
    } else {
        Err(Error::request(
            "a cluster uses its own storage settings; give --storage-option, --output-option and --scratch to the servers",
        ))
    }
}

/// For the commands that make no sense embedded.
pub async fn cluster(connection: &Connection, command: &str) -> Result<Client> {
    let client = client(connection, Embedded::default()).await?;
    if client.is_embedded() {
        return Err(Error::request(format_args!(
            "`{command}` needs a cluster; give --coordinator URL or set DELTASPLIT_COORDINATOR"
        )));
    }
    Ok(client)
}

pub fn stores(
    table_options: &[String],
    output_options: &[String],
    allowed: Allowed,
    catalog: Option<&Catalog>,
) -> Result<Stores> {
    let vendor = catalog.and_then(Catalog::vendor);
    let storage = |options, allowed, vendor| {
        Ok::<_, Error>(Arc::new(Storage::new(Options::parse(options)?, Arc::new(allowed), vendor)))
    };
    // Credentials that a catalog vends are only for reading.
    let is_shared = output_options.is_empty() && vendor.is_none() && allowed.read_only.is_empty();
    let tables = storage(table_options, allowed.for_reading(), vendor)?;
    let output_options = if output_options.is_empty() { table_options } else { output_options };
    Ok(Stores {
        output: if is_shared { tables.clone() } else { storage(output_options, allowed, None)? },
        tables,
        connections: Arc::default(),
    })
}

pub fn connections(file: Option<&std::path::Path>) -> Result<Connections> {
    let Some(file) = file else { return Ok(Connections::default()) };
    let connections = Connections::parse(&crate::input::text(file)?, file.parent().unwrap_or(file));
    connections.map_err(|error| error.context(format_args!("the connections file {}", file.display())))
}

/// Without a location, a private temporary folder that goes when the process ends.
pub async fn scratch(stores: &Stores, location: Option<&str>) -> Result<Object> {
    let temporary = std::env::temp_dir().join(format!("deltasplit-{}", random_id()));
    if location.is_none() {
        // If this fails, a rollup that needs the folder says so.
        _ = std::fs::DirBuilder::new().mode(0o700).create(&temporary);
        crate::exit::remove_at_exit(temporary.clone());
    }
    stores.output.open(&storage::parse_location(location.unwrap_or(&temporary.to_string_lossy()))?).await
}
