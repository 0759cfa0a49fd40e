//! What a statement does to a client's own catalog, which its cluster may not have.

use deltasplit_catalog::{Naming, Registry};
use deltasplit_common::Result;
use deltasplit_coordinator::operations::NameChange;
use deltasplit_proto::{Query, Statement};
use deltasplit_sql::{Action, CatalogChange, Command, Place};
use deltasplit_storage::parse_location;

use crate::client::Client;

impl Client {
    fn own_registry(&self) -> Result<Option<Registry>> {
        self.own_catalog().map(|catalog| catalog.registry()).transpose()
    }

    /// False if it is for the coordinator to make.
    pub async fn change_own_catalog(&self, change: &CatalogChange, statement: &Statement) -> Result<bool> {
        let Some(registry) = self.own_registry()? else { return Ok(false) };
        let (change, statement, locate) =
            (change.clone(), statement.clone(), |place: &Place| parse_location(place.text()));
        let apply = move || NameChange { registry, statement: &statement, locate: &locate }.apply(&change);
        tokio::task::spawn_blocking(apply).await?.map(|()| true)
    }

    /// Tells `query` where the table goes that it creates by name. The caller registers it once the job has succeeded.
    pub async fn name_new_table(&self, command: &Command, query: &mut Query) -> Result<Option<Naming>> {
        let Command::OnTable(place @ Place::Name(name), action) = command else { return Ok(None) };
        let Action::Create(creation) = &**action else { return Ok(None) };
        let Some(registry) = self.own_registry()? else { return Ok(None) };
        let given = creation.location.as_ref().map(|folder| parse_location(folder.text())).transpose()?;
        let naming = registry.naming(name, given).await?;
        query.locations.insert(place.key(), naming.location.to_string());
        Ok(Some(naming))
    }
}
