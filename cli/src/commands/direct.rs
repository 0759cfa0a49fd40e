//! `scan --direct`: a coordinator plans, and the rows come straight from the workers.

use std::io::IsTerminal;

use arrow_flight::{FlightData, FlightDescriptor, FlightEndpoint, FlightInfo};
use bytes::Bytes;
use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_coordinator::flight::Command;
use deltasplit_formats::encode::{self, Encoder, IpcDecoder};
use deltasplit_proto::{Compression, Format, JobStatus, Output, Read};
use deltasplit_rpc::flight::{Fetcher, TicketCursor, url_of};
use futures::{StreamExt, TryStreamExt, stream};

use super::scan::client_target;
use crate::args::{Destination, RowFormat, ScanArgs};
use crate::backend::{Backend, cores};
use crate::exit::{Interrupts, Outcome};
use crate::output::RowWriter;
use crate::progress::Progress;

const DEFAULT_STREAMS: u32 = 8;

pub async fn run(read: Read, args: ScanArgs) -> Outcome {
    let (streams, args) = (args.read.tuning.threads.unwrap_or(DEFAULT_STREAMS), args.job);
    let destination = args.output.to_destination(false, false)?;
    let (Destination::Client { file, overwrite, format, compression }, None) = (destination, &read.spec_json) else {
        return Err(Error::request("--direct brings a table's rows here; leave it out for a folder or a spec").into());
    };
    let backend = Backend::cluster(&args.connection, "--direct").await?;
    let mut read = backend.locate(read).await?;
    let table_rows = format.limit_rows(&mut read);
    let target = client_target(&read, file.as_deref(), overwrite)?;
    let security = args.connection.credentials.to_security()?;
    let coordinators = backend.urls().iter().map(|url| security.full_url(url)).collect();
    let source = Source { fetcher: Fetcher::new(security, args.connection.reconnect_timeout), coordinators };
    let progress = Progress::new(args.quiet, format != RowFormat::Table && target.file()?.is_terminal());

    let (mut writer, started) = (None, chrono::Utc::now());
    let receive = async {
        let info = backend.call(|_| source.plan(&read)).await?;
        let version =
            serde_json::from_slice::<serde_json::Value>(&info.app_metadata).map_err(Error::internal)?["version"]
                .as_u64();
        let mut status = JobStatus { version, splits_total: info.endpoint.len() as u64, ..JobStatus::default() };
        let writer = writer.insert(RowWriter::new(
            format,
            compression,
            info.schema.clone(),
            target.file()?,
            table_rows as usize,
        )?);
        let output = format.sent_as(compression);
        let batches = stream::iter(info.endpoint)
            .flat_map_unordered(streams as usize, |endpoint| source.batches(endpoint).boxed());
        let mut pieces = batches.map(|batch| recode(batch, &info.schema, &output)).buffer_unordered(cores());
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

struct Source {
    fetcher: Fetcher,
    coordinators: Vec<String>,
}

impl Source {
    async fn plan(&self, read: &Read) -> Result<FlightInfo> {
        let command = serde_json::to_vec(&Command { views: true, ..Command::of(read)? }).map_err(Error::internal)?;
        let mut outcome = Err(Error::unreachable("there is no coordinator"));
        for url in &self.coordinators {
            let reply = self.fetcher.client(url)?.get_flight_info(FlightDescriptor::new_cmd(command.clone())).await;
            outcome = reply.map(tonic::Response::into_inner).map_err(Error::from);
            if !outcome.as_ref().is_err_and(|error| error.kind == FailureKind::Unreachable) {
                break;
            }
        }
        outcome
    }

    /// Ends with `None` once the split is whole.
    fn batches(&self, endpoint: FlightEndpoint) -> impl futures::Stream<Item = Result<Option<FlightData>>> + use<> {
        // Whoever asked for TLS does not want the token sent in the clear.
        let only_tls = self.coordinators.iter().all(|url| url.starts_with("https:"));
        let workers = endpoint.location.iter().filter_map(|location| url_of(&location.uri));
        let urls: Vec<_> =
            workers.filter(|url| !only_tls || url.starts_with("https:")).chain(self.coordinators.clone()).collect();
        let ticket = endpoint.ticket.unwrap_or_default().ticket;
        let messages =
            self.fetcher.fetch(ticket, TicketCursor::default(), move || std::future::ready(Ok(urls.clone())));
        messages
            .try_filter(|message| std::future::ready(!message.app_metadata.is_empty()))
            .map_ok(Some)
            .chain(stream::iter([Ok(None)]))
    }
}

/// Turns a batch into what a worker would have sent for `output`, and counts its rows.
async fn recode(
    batch: Result<Option<FlightData>>,
    schema: &Bytes,
    output: &Output,
) -> Result<Option<(u64, Vec<Bytes>)>> {
    let Some(batch) = batch? else { return Ok(None) };
    let message = arrow::ipc::root_as_message(&batch.data_header).map_err(Error::internal)?;
    let rows = message.header_as_record_batch().map_or(0, |batch| batch.length() as u64);
    let (pieces, schema) = (encode::frame(&batch.data_header, batch.data_body), schema.clone());
    let (format, compression) = (output.format(), output.compression());
    if format == Format::Arrow && matches!(compression, Compression::None | Compression::Default) {
        return Ok(Some((rows, pieces)));
    }
    let work = move || {
        let mut out = Vec::new();
        for batch in IpcDecoder::default().decode([schema].into_iter().chain(pieces))? {
            Encoder::new(format, compression, batch.schema_ref())?.encode(&batch, &mut out)?;
        }
        Ok(Some((rows, out)))
    };
    tokio::task::spawn_blocking(work).await?
}
