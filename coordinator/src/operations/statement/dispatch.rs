//! From a command to the code that runs it, and what commands do to the catalog.

use deltasplit_catalog::{Catalog, CatalogFile};
use deltasplit_common::terms::CATALOG;
use deltasplit_common::{Error, Result, names};
use deltasplit_delta::commit;
use deltasplit_delta::table::{AsOf, Table, block_on};
use deltasplit_sinks::delta::Decision;
use deltasplit_sql::{Action, Command, Place};
use deltasplit_storage::Object;

use super::edit::Edit;
use super::run::Run;
use super::{alter, create, maintain, optimize, rows};

pub fn dispatch(run: &Run, command: Command) -> Result<Decision> {
    let request = &run.request;
    let afterwards: Box<dyn FnOnce() -> Result<()> + Send> = match command {
        Command::OnTable(Place::Name(name), ref action) if let Action::Create(creation) = &**action => {
            let (catalog, root) = (catalog_file(run)?, new_location(run, &name, creation.location.as_ref())?);
            let (url, is_new_name) = (root.url.clone(), catalog.registered(&name)?.is_none());
            let decision = on_table(run, root, *action.clone(), is_new_name)?;
            let afterwards = (!request.is_dry_run).then(|| Box::new(move || catalog.add(&name, &url, false)) as _);
            return Ok(Decision { afterwards, ..decision });
        }
        Command::OnTable(_, action) if matches!(&*action, Action::Create(creation) if creation.location.is_some()) => {
            return Err(Error::request("the table is given by its path; leave out LOCATION"));
        }
        Command::OnTable(place, action) => return on_table(run, request.for_writing(&place)?, *action, false),
        Command::Set(..) => {
            return Err(Error::request("SET lasts for a client's later statements; send its value with those"));
        }
        Command::CreateDatabase { name, location, if_not_exists } => {
            let (catalog, location) =
                (catalog_file(run)?, location.map(|place| request.for_writing(&place)).transpose()?);
            Box::new(move || catalog.add_database(&name, location.as_ref().map(|folder| &folder.url), if_not_exists))
        }
        Command::DropDatabase { name, if_exists, cascades } => {
            let catalog = catalog_file(run)?;
            Box::new(move || catalog.remove_database(&name, if_exists, cascades))
        }
        Command::DropTable { name, if_exists } => {
            let catalog = catalog_file(run)?;
            match catalog.registered(&name)? {
                None if if_exists => return Ok(Decision::default()),
                // Whoever may not change a table may not take its name away either.
                found => found.iter().try_for_each(|url| block_on(request.output.open(url)).map(drop))?,
            }
            Box::new(move || catalog.remove(&name))
        }
    };
    Ok(Decision { afterwards: (!request.is_dry_run).then_some(afterwards), ..Decision::default() })
}

fn catalog_file(run: &Run) -> Result<CatalogFile> {
    match &run.request.tables.catalog {
        Some(Catalog::File(file)) => Ok(file.clone()),
        Some(_) => {
            Err(Error::request("deltasplit changes names only in a catalog file; give the table as delta.`PATH`"))
        }
        None => Err(Error::request(format_args!(
            "a name needs a {CATALOG}, which on a cluster is the coordinator's; give one, or write delta.`PATH`"
        ))),
    }
}

fn new_location(run: &Run, name: &str, given: Option<&Place>) -> Result<Object> {
    let (catalog, request, shown) = (catalog_file(run)?, &run.request, names::excerpt(name));
    let url = match (catalog.registered(name)?, given.map(|place| request.for_writing(place)).transpose()?) {
        (Some(known), Some(given)) if known != given.url => {
            return Err(Error::request(format_args!("{shown} already names another table; drop it first")));
        }
        (_, Some(given)) => return Ok(given),
        (Some(known), None) => Some(known),
        (None, None) => catalog.default_location(name)?,
    };
    let url = url.ok_or_else(|| {
        Error::request(format_args!("{shown} has no folder; add LOCATION 'PATH', or give its database one"))
    })?;
    block_on(request.output.open(&url))
}

fn on_table(run: &Run, root: Object, action: Action, is_new_name: bool) -> Result<Decision> {
    let table = match action {
        Action::Create(_) => commit::open_for_writing(&root)?,
        Action::Convert { .. } if !Table::has_log(&root)? => None,
        _ => Some(Table::open(root.clone(), AsOf::Latest)?),
    };
    if table.as_ref().map_or(Ok(false), |table| run.request.application.is_in(table))? {
        return commit::flush_log(&root).map(|()| Decision { is_repeat: true, ..Decision::default() });
    }
    let edit = Edit::new(run, root, table)?;
    match action {
        Action::Create(creation) => create::create(edit, creation, is_new_name),
        Action::Convert { partitions, has_statistics } => create::convert(edit, partitions, has_statistics),
        Action::Alter(alterations) => alter::alter(edit, &alterations),
        Action::SyncIdentity(column) => alter::sync_identity(edit, &column),
        Action::Insert(insertion) => rows::insert(edit, insertion),
        Action::Delete { condition } => rows::delete(edit, "DELETE", condition),
        Action::Truncate => rows::delete(edit, "TRUNCATE", None),
        Action::Update { condition } => rows::update(edit, condition),
        Action::Merge(merging) => rows::merge(edit, merging),
        Action::Optimize { condition, rewrite } => optimize::optimize(edit, condition, rewrite),
        Action::Restore(commit) => maintain::restore(edit, commit),
        Action::Vacuum { retain_hours, is_dry_run, is_lite } => {
            maintain::vacuum(edit, retain_hours, is_dry_run, is_lite)
        }
        Action::GenerateManifest => maintain::generate_manifest(edit),
        Action::RepairMissing { is_dry_run } => maintain::repair_missing(edit, is_dry_run),
        Action::Analyze => maintain::analyze(edit),
    }
}
