//! `sql`: each statement of a script as a job of its own.

use std::io::IsTerminal;
use std::path::Path;

use deltasplit_client::Client;
use deltasplit_common::Error;
use deltasplit_proto::{Parameter, Query, Read};

use super::scan::{Launch, connect_for, run_job};
use super::shell::Shell;
use crate::args::{Destination, JobArgs, SqlArgs};
use crate::exit::{Interrupts, Outcome, Stop, say, say_error};
use crate::input;

pub async fn run(mut args: SqlArgs, job: JobArgs) -> Outcome {
    args.output.locate(job.connection.catalog.to_catalog()?).await?;
    let script = match (args.text.as_deref(), &args.file) {
        (_, Some(file)) => Some(input::text(file)?),
        (None, None) if std::io::stdin().is_terminal() => None,
        (None | Some("-"), None) => Some(input::text(Path::new("-"))?),
        (Some(text), None) => Some(text.to_owned()),
    };
    let statements = script.as_deref().map(deltasplit_sql::statements).transpose()?.map(|(statements, _)| statements);
    let destination = args.output.to_destination(false, false)?;
    let is_for_one = !matches!(destination, Destination::Client { file: None, .. }) || job.report.is_some();
    match statements.as_ref().map(Vec::len) {
        Some(0) => return Err(Error::request("there is no statement; give one such as \"SELECT 1\"").into()),
        None | Some(2..) if is_for_one => {
            return Err(Error::request("--output and --report take one statement; give each its own command").into());
        }
        None if job.job_id.is_some() => {
            return Err(Error::request("--job-id names one job; give its statement too").into());
        }
        _ => {}
    }
    let read = read_of(&args, script.unwrap_or_default());
    let client = connect_for(&read, args.tuning, &job, &destination, Launch::Foreground).await?;
    let Some(statements) = statements else { return converse(&client, &args, &job).await };
    let interrupts = Interrupts::listen()?;
    if let [only] = &statements[..] {
        return run_one(&client, only, &args, job.job_id.clone(), &job, interrupts).await;
    }
    for (statement, number) in statements.iter().zip(1..) {
        let id = job.job_id.as_ref().map(|id| format!("{id}-{number}"));
        run_one(&client, statement, &args, id, &job, interrupts.clone()).await.map_err(|stop| match stop {
            Stop::Failed(error) => {
                Stop::Failed(error.context(format_args!("statement {number} of {}", statements.len())))
            }
            other => other,
        })?;
    }
    Ok(())
}

fn read_of(args: &SqlArgs, text: String) -> Read {
    let parameter = |(name, value): &(String, String)| {
        (name.clone(), Parameter { value: Some(value.clone()), sql_type: "STRING".to_owned() })
    };
    let query = Query { text, parameters: args.param.iter().map(parameter).collect(), ..Query::default() };
    Read {
        query: Some(query),
        now_micros: chrono::Utc::now().timestamp_micros(),
        memory_bytes: args.tuning.memory,
        split_size_bytes: args.splitting.split_size,
        split_files: args.splitting.split_files,
        ..Read::default()
    }
}

async fn run_one(
    client: &Client,
    statement: &str,
    args: &SqlArgs,
    id: Option<String>,
    job: &JobArgs,
    interrupts: Interrupts,
) -> Outcome {
    let mut read = read_of(args, statement.to_owned());
    read.query = Some(client.locate_in(read.query.take().unwrap_or_default()).await?);
    run_job(client, read, args.output.to_destination(false, false)?, id, job, Launch::Foreground, interrupts).await
}

/// A statement that fails or is interrupted ends only itself, and those that were entered with it.
async fn converse(client: &Client, args: &SqlArgs, job: &JobArgs) -> Outcome {
    let mut shell = Shell::open()?;
    while let Some(statements) = shell.read()? {
        for statement in statements {
            match run_one(client, &statement, args, None, job, Interrupts::listen_without_leaving()?).await {
                Ok(()) => continue,
                Err(Stop::Failed(error)) => say_error(&error),
                Err(Stop::Interrupted(_)) => say("interrupted"),
                Err(stop) => return Err(stop),
            }
            break;
        }
    }
    Ok(())
}
