//! The key for Flight tickets, which servers must agree on without talking to each other.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use deltasplit_common::{Error, Result, random_id};
use deltasplit_rpc::Token;
use deltasplit_rpc::flight::TicketKey;

use crate::args::ServerArgs;

const MIN_KEY_BYTES: usize = 16;

pub fn find(args: &ServerArgs, token: &Token) -> Result<TicketKey> {
    let secret = match (args.ticket_key.as_deref().map(str::trim), token.secret()) {
        (Some(key), _) if key.len() < MIN_KEY_BYTES => {
            return Err(Error::request(format_args!("--ticket-key needs at least {MIN_KEY_BYTES} characters; try `openssl rand -hex 32`")));
        }
        (Some(key), _) => key.into(),
        (None, Some(token)) => token.into(),
        // Without a token all servers are on this machine.
        (None, None) => of_this_user().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot keep a key for Flight tickets, so other servers will refuse ours; give --ticket-key");
            random_secret()
        }),
    };
    Ok(TicketKey::new(&secret))
}

fn random_secret() -> Vec<u8> {
    [(); 4].map(|()| random_id()).concat().into()
}

fn of_this_user() -> io::Result<Vec<u8>> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = named
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        .ok_or(io::ErrorKind::NotFound)?
        .join("deltasplit");
    let (path, draft) = (folder.join("ticket-key"), folder.join(random_id()));
    if !path.exists() {
        std::fs::create_dir_all(&folder)?;
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        // A link fails if another server got there first, and then its key holds.
        let written = file.write_all(&random_secret()).and_then(|()| file.sync_all());
        _ = written.and_then(|()| std::fs::hard_link(&draft, &path));
        std::fs::remove_file(draft)?;
    }
    std::fs::read(path)
}
