//! `jobs` and `workers`.

use deltasplit_common::{Error, text};
use deltasplit_coordinator::views;
use deltasplit_proto::{JobState, JobStatus};
use futures::StreamExt;
use serde_json::Value as Json;

use super::print;
use super::reports::{print_grid, print_pairs};
use crate::args::{JobRef, JobsCommand, ReportArgs};
use crate::backend::Backend;
use crate::exit::{Outcome, say};
use crate::output::grid::Grid;
use crate::progress::Progress;
use crate::status;

pub async fn run(command: JobsCommand) -> Outcome {
    let JobRef { id, report } = match &command {
        JobsCommand::List(args) => return list(args).await,
        JobsCommand::Status(job) | JobsCommand::Wait(job) | JobsCommand::Cancel(job) | JobsCommand::Retry(job) => job,
    };
    let backend = Backend::cluster(&report.connection, "jobs").await?;
    let status = match command {
        JobsCommand::Wait(_) => {
            let mut progress = Progress::new(false, false).always_summarize(!report.json);
            let last = follow(&backend, id, &mut progress).await?;
            progress.clear();
            if report.json {
                _ = print(format!("{:#}\n", views::job(&last)));
            }
            status::outcome(&last)?;
            progress.succeeded(&last);
            return Ok(());
        }
        JobsCommand::Cancel(_) => {
            let status = backend.call(|api| async move { api.cancel_job(id.clone()).await }).await?;
            if status.state() != JobState::Cancelled {
                say(format_args!("job {id} had already {}", status.state().name()));
            }
            status
        }
        JobsCommand::Retry(_) => {
            let status = backend.call(|api| async move { api.retry_job(id.clone()).await }).await?;
            if status.state() == JobState::Succeeded {
                say(format_args!("job {id} has succeeded, so there is nothing to retry"));
            }
            status
        }
        _ => {
            let ended_early = || Err(Error::unreachable("the reply ended early"));
            backend
                .call(|api| async move { api.watch_job(id.clone()).await?.next().await.unwrap_or_else(ended_early) })
                .await?
        }
    };
    if report.json { print(format!("{:#}\n", views::job(&status))) } else { print_pairs(&views::job(&status)) }
}

/// Returns the status that ends the job, whichever coordinators it takes to hear of it.
pub async fn follow(backend: &Backend, id: &str, progress: &mut Progress) -> Outcome<JobStatus> {
    loop {
        let mut statuses = backend.call(|api| async move { api.watch_job(id.to_owned()).await }).await?;
        let error = loop {
            match statuses.next().await.unwrap_or_else(|| Err(Error::unreachable("the reply ended early"))) {
                Ok(status) => {
                    progress.show(&status);
                    if status.state().has_ended() {
                        return Ok(status);
                    }
                }
                Err(error) => break error,
            }
        };
        backend.ride_out(error).await?;
    }
}

async fn list(args: &ReportArgs) -> Outcome {
    let jobs =
        Backend::cluster(&args.connection, "jobs").await?.call(|api| async move { api.list_jobs().await }).await?;
    if args.json {
        return print(format!("{:#}\n", jobs.iter().map(views::job).collect::<Json>()));
    }
    let mut grid = Grid::new([
        ("id", false),
        ("state", false),
        ("splits", true),
        ("rows", true),
        ("submitted", false),
        ("table", false),
    ]);
    for job in jobs {
        let (state, splits) = (job.state().name().to_owned(), format!("{}/{}", job.splits_done, job.splits_total));
        grid.push([
            job.id,
            state,
            splits,
            job.rows.to_string(),
            text::of_millis(job.submitted_ms / 1000 * 1000),
            job.table,
        ]);
    }
    // Ids are for copying, so nothing is cut to fit.
    print(grid.render(None))
}

pub async fn workers(args: ReportArgs) -> Outcome {
    let workers = Backend::cluster(&args.connection, "workers")
        .await?
        .call(|api| async move { api.list_workers().await })
        .await?;
    let workers: Vec<_> = workers.iter().map(views::worker).collect();
    if args.json {
        return print(format!("{:#}\n", Json::from(workers)));
    }
    print_grid(&["id", "address", "state", "slots", "running", "splits_done"], &workers)
}
