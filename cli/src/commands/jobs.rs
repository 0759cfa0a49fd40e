//! `jobs` and `workers`.

use deltasplit_common::text;
use deltasplit_coordinator::fronts::views;
use deltasplit_proto::JobState;
use serde_json::Value as Json;

use super::reports::{print_grid, print_pairs};
use crate::args::{JobRef, JobsCommand, ReportArgs};
use crate::connect;
use crate::exit::{Outcome, say};
use crate::output::grid::Grid;
use crate::output::print;
use crate::progress::Progress;

pub async fn run(command: JobsCommand) -> Outcome {
    let JobRef { id, report } = match &command {
        JobsCommand::List(args) => return list(args).await,
        JobsCommand::Status(job) | JobsCommand::Wait(job) | JobsCommand::Cancel(job) | JobsCommand::Retry(job) => job,
    };
    let client = connect::cluster(&report.connection, "jobs").await?;
    let status = match command {
        JobsCommand::Wait(_) => {
            let mut progress = Progress::new(false, false).always_summarize(!report.json);
            let last = client.follow(id, |status| progress.show(status)).await?;
            progress.clear();
            if report.json {
                _ = print(format!("{:#}\n", views::job(&last)));
            }
            deltasplit_client::outcome(&last)?;
            progress.succeeded(&last);
            return Ok(());
        }
        JobsCommand::Cancel(_) => {
            let status = client.cancel(id).await?;
            if status.state() != JobState::Cancelled {
                say(format_args!("job {id} had already {}", status.state().name()));
            }
            status
        }
        JobsCommand::Retry(_) => {
            let status = client.retry(id).await?;
            if status.state() == JobState::Succeeded {
                say(format_args!("job {id} has succeeded, so there is nothing to retry"));
            }
            status
        }
        _ => client.status(id).await?,
    };
    if report.json { print(format!("{:#}\n", views::job(&status))) } else { print_pairs(&views::job(&status)) }
}

async fn list(args: &ReportArgs) -> Outcome {
    let jobs = connect::cluster(&args.connection, "jobs").await?.jobs().await?;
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
    let workers = connect::cluster(&args.connection, "workers").await?.workers().await?;
    let workers: Vec<_> = workers.iter().map(views::worker).collect();
    if args.json {
        return print(format!("{:#}\n", Json::from(workers)));
    }
    print_grid(&["id", "address", "state", "slots", "running", "splits_done"], &workers)
}
