//! `--exec`: hands a whole batch to a shell command.
//!
//! The batch is spooled first, and `cat` feeds it. So if we are killed, the command still gets all
//! of its input, and never takes a part for the whole.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use deltasplit_common::{Error, Result, random_id};
use deltasplit_proto::{Batch, JobStatus};

use crate::exit::say;

/// A temporary file without a name.
pub fn spool() -> Result<File> {
    let path = std::env::temp_dir().join(format!("deltasplit-{}", random_id()));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|file| std::fs::remove_file(&path).map(|()| file)).map_err(|error| {
        Error::output(format_args!("cannot spool a batch to {}: {error}; set TMPDIR", path.display())).caused_by(error)
    })
}

pub async fn run(command: &str, mut spool: File, batch: &Batch, status: &JobStatus) -> Result<()> {
    let id = format!("{}-{}", batch.state_id, batch.number);
    let mut loader = Command::new("sh");
    loader.args(["-c", command]).envs([
        ("DELTASPLIT_BATCH_ID", id.clone()),
        ("DELTASPLIT_BATCH_NUMBER", batch.number.to_string()),
        ("DELTASPLIT_BATCH_ROWS", status.rows.to_string()),
        ("DELTASPLIT_BATCH_VERSION", status.version.unwrap_or_default().to_string()),
    ]);
    let feed = move || {
        let (size, (mut rest, pipe)) = (spool.metadata()?.len(), io::pipe()?);
        spool.rewind()?;
        let mut feeder = Command::new("cat").stdin(spool).stdout(pipe).spawn()?;
        let ended = loader.stdin(rest.try_clone()?).status();
        let unread = io::copy(&mut rest, &mut io::sink());
        if !feeder.wait()?.success() {
            return Err(io::Error::other("cat did not pass the whole batch on"));
        }
        Ok((ended?, unread?, size))
    };
    let problem = match tokio::task::spawn_blocking(feed).await? {
        Err(error) => format!("could not be run ({error})"),
        Ok((ended, ..)) if !ended.success() => format!("failed ({ended})"),
        Ok((_, 0, _)) => return Ok(()),
        Ok((_, unread, size)) if unread < size => format!("left {unread} of {size} bytes unread"),
        Ok(_) => {
            say(format_args!(
                "warning: the command read nothing of batch {id} and succeeded, so the batch counts as loaded"
            ));
            return Ok(());
        }
    };
    Err(Error::output(format_args!(
        "the --exec command {problem} on batch {id}; the next run gives it the same batch again"
    )))
}
