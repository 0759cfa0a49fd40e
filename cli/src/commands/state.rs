//! `state show`, `set` and `reset`.

use std::sync::Arc;

use deltasplit_client::Client;
use deltasplit_client::state::{self, Held, State};
use deltasplit_common::{Error, Result};
use deltasplit_delta::plan::batches::Offset;
use deltasplit_proto::Read;
use deltasplit_storage::{self as storage, Object, Options, Storage};
use serde_json::json;

use super::reports::print_pairs;
use crate::args::{Connection, StateCommand, StateRef, read_of};
use crate::connect::{self, Embedded};
use crate::exit::{Outcome, say};
use crate::output::print;

/// Of what `state show --json` prints.
const FORMAT_VERSION: u32 = 1;

/// The client keeps the state itself, also when a cluster does the reading.
pub async fn open(location: &str, options: &[String], connection: &Connection) -> Result<Object> {
    let options = [options, &connection.output_option, &connection.storage_option]
        .into_iter()
        .find(|options| !options.is_empty());
    Storage::new(Options::parse(options.unwrap_or_default())?, Arc::default(), None)
        .open(&storage::parse_location(location)?)
        .await
}

pub async fn run(command: StateCommand) -> Outcome {
    let (StateCommand::Show(args) | StateCommand::Reset(args) | StateCommand::Set { state: args, .. }) = &command;
    let location = open(&args.location, &args.state_option, &args.report.connection).await?;
    let client = connect::client(&args.report.connection, Embedded::default()).await?;
    let found = state::read(&location).await?;
    let missing = || {
        Error::request(format_args!(
            "there is no state at {location}; check the location, or start one with `state set --table`"
        ))
    };
    let state = match &command {
        StateCommand::Show(_) => found.ok_or_else(missing)?,
        StateCommand::Reset(_) => {
            found.ok_or_else(missing)?;
            change(location, |state| *state = State::default()).await?
        }
        StateCommand::Set { version, table, .. } => {
            let known = found.filter(|state| !state.table.is_empty());
            let read = match table {
                Some(table) => client.locate(read_of(table)?).await?,
                None => table_of(known.as_ref().ok_or_else(missing)?),
            };
            let latest = client.latest(&read).await?;
            if *version > latest.version {
                return Err(Error::request(format_args!(
                    "the table has no version {version}; its latest is {}",
                    latest.version
                ))
                .into());
            } else if table.is_none() && known.is_some_and(|known| known.table_id != latest.id) {
                return Err(Error::request(
                    "the table has been replaced; add --table to follow the new one from that version",
                )
                .into());
            }
            let set = |state: &mut State| {
                if let Some(pending) = state.pending.take() {
                    state.batches += 1;
                    say(format_args!(
                        "warning: batch {}, up to version {}, was begun and may be in the output",
                        state.batches, pending.to.version
                    ));
                }
                (state.table, state.table_name, state.table_id) = (latest.table, read.table_name, latest.id);
                state.done = Some(Offset { version: *version, partial: None });
            };
            change(location, set).await?
        }
    };
    show(&state, &client, args).await
}

fn table_of(state: &State) -> Read {
    Read { table: state.table.clone(), table_name: state.table_name.clone(), ..Read::default() }
}

async fn change(location: Object, change: impl FnOnce(&mut State)) -> Result<State> {
    let mut held = Held::take(location).await?;
    let changed = held.change(change).await.map(|()| held.get().clone());
    held.release().await;
    changed
}

async fn show(state: &State, client: &Client, args: &StateRef) -> Outcome {
    let mut latest_version = None;
    if !state.table.is_empty() {
        match client.latest(&table_of(state)).await {
            Ok(latest) if latest.id == state.table_id => latest_version = Some(latest.version),
            Ok(_) => {
                say("warning: the table has been replaced, so the next run will stop; see `deltasplit state --help`")
            }
            Err(error) => say(format_args!("warning: the lag is unknown: {error}")),
        }
    }
    let done = state.done.as_ref();
    let lag = |(latest, done): (i64, &Offset)| latest - done.version + i64::from(done.partial.is_some());
    let shown = json!({
        "format_version": FORMAT_VERSION,
        "id": state.id,
        "table": storage::parse_folder_url(&state.table).ok().map(|url| storage::display(&url)),
        "table_id": Some(&state.table_id).filter(|id| !id.is_empty()),
        "version": done.map(|done| done.version),
        "partial": done.and_then(|done| done.partial.as_ref()),
        "batches": state.batches,
        "definition": state.definition,
        "pending": state.pending.as_ref().map(|pending| json!({"batch": state.batches + 1, "version": pending.to.version})),
        "updated": state.updated,
        "latest_version": latest_version,
        "lag_versions": latest_version.zip(done).map(lag),
    });
    if args.report.json { print(format!("{shown:#}\n")) } else { print_pairs(&shown) }
}
