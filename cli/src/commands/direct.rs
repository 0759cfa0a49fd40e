//! `scan --direct`: a coordinator plans, and the rows come straight from the workers.

use std::io::IsTerminal;

use deltasplit_client::DirectRead;
use deltasplit_common::{Error, FailureKind};
use deltasplit_proto::{JobStatus, Read};
use futures::TryStreamExt;

use super::scan::client_target;
use crate::args::{Destination, ScanArgs};
use crate::connect;
use crate::exit::{Interrupts, Outcome};
use crate::output::{RowFormat, RowWriter};
use crate::process::cores;
use crate::progress::Progress;

const DEFAULT_STREAMS: u32 = 8;

pub async fn run(read: Read, args: ScanArgs) -> Outcome {
    let destination = args.output.to_destination(false, false)?;
    let (streams, args) = (args.read.tuning.threads.unwrap_or(DEFAULT_STREAMS), args.job);
    let (Destination::Client { file, overwrite, encoding }, None) = (destination, &read.spec_json) else {
        return Err(Error::request("--direct brings a table's rows here; leave it out for a folder or a spec").into());
    };
    let client = connect::cluster(&args.connection, "--direct").await?;
    let (mut read, format) = (client.locate(read).await?, encoding.format);
    let table_rows = format.limit_rows(&mut read);
    let target = client_target(&read, file.as_deref(), overwrite)?;
    let security = args.connection.credentials.to_security()?;
    let progress = Progress::new(args.quiet, format != RowFormat::Table && target.file()?.is_terminal());

    let (mut writer, started) = (None, chrono::Utc::now());
    let receive = async {
        let direct = DirectRead::plan(&client, security, &read).await?;
        let mut status =
            JobStatus { version: direct.version, splits_total: direct.split_count() as u64, ..JobStatus::default() };
        let writer = writer.insert(RowWriter::new(&encoding, direct.schema(), target.file()?, table_rows as usize)?);
        let output = encoding.sent_as();
        let mut pieces = direct.pieces(&output, streams as usize, cores());
        while let Some(piece) = pieces.try_next().await? {
            match piece {
                Some((rows, pieces)) => {
                    status.rows += rows;
                    writer.write(pieces)?;
                }
                None => status.splits_done += 1,
            }
            progress.show_splits(&status);
        }
        Ok(status)
    };
    let timed_out = || Error::new(FailureKind::TimedOut, "the read took longer than --timeout").into();
    let in_time = async {
        match args.timeout {
            Some(timeout) => tokio::time::timeout(timeout, receive).await.unwrap_or_else(|_| Err(timed_out())),
            None => receive.await,
        }
    };
    let outcome = Interrupts::listen()?.guard(in_time).await;
    progress.clear();
    let mut status = outcome.inspect_err(|_| writer.take().into_iter().for_each(RowWriter::abandon))?;
    writer.map_or(Ok(()), RowWriter::finish)?;
    target.commit()?;
    if format == RowFormat::Table {
        status.rows = status.rows.min(table_rows);
    }
    (status.submitted_ms, status.finished_ms) =
        (started.timestamp_millis(), Some(chrono::Utc::now().timestamp_millis()));
    progress.succeeded(&status);
    Ok(())
}
