//! The gRPC client for one worker.

use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::capabilities::first_missing;
use deltasplit_proto::worker_client::WorkerClient;
use deltasplit_proto::{Chunk, KINDS_OF_FIRST_RELEASE, Task, TaskV1, WorkerInfo};
use futures::{StreamExt, TryStreamExt};

use crate::upgrade::NeedsUpgrade;
use crate::{Connection, Replies, Security, WorkerApi, rows};

pub struct RemoteWorker {
    info: WorkerInfo,
    connection: Connection,
}

/// A task in the newest form that its worker understands in full.
#[derive(Debug, PartialEq)]
enum Form {
    Current(Task),
    FirstRelease(TaskV1),
}

fn form_for(worker: &WorkerInfo, task: Task) -> Result<Form, NeedsUpgrade> {
    let needs = task.needs();
    let Some(missing) = first_missing(&needs, &worker.capabilities) else { return Ok(Form::Current(task)) };
    task.to_first_release().map(Form::FirstRelease).ok_or_else(|| {
        // A worker of the first release announces no capabilities, so look for the step that its form cannot hold, to
        // name that in the error.
        let is_to_blame = |at: &usize| {
            let mut without = task.clone();
            without.steps.remove(*at);
            without.to_first_release().is_some()
        };
        let step = (0..task.steps.len()).find(is_to_blame).and_then(|at| needs.get(1 + at).copied());
        let is_lacking = |need: &&str| {
            !KINDS_OF_FIRST_RELEASE.contains(need) && !worker.capabilities.iter().any(|offered| offered == need)
        };
        let capability = needs.iter().copied().find(is_lacking).or(step).unwrap_or(missing);
        NeedsUpgrade { role: "worker", address: worker.address.clone(), capability }
    })
}

impl RemoteWorker {
    /// Makes a client for the worker. It does not connect until a task is run.
    pub fn new(info: &WorkerInfo, security: &Security) -> Result<Self> {
        Ok(Self { info: info.clone(), connection: security.connect(&info.address)? })
    }
}

#[async_trait::async_trait]
impl WorkerApi for RemoteWorker {
    async fn run(&self, task: Task) -> Result<Replies<Chunk>> {
        let address = self.info.address.clone();
        let named = move |status: tonic::Status| {
            // A worker with another token is one bad worker, not a bad job.
            let misconfigured = status.code() == tonic::Code::Unauthenticated;
            let error = Error::from(status).context(format_args!("worker {address}"));
            if misconfigured { error.with_kind(FailureKind::Unreachable) } else { error }
        };
        let form = form_for(&self.info, task)?;
        let run = |connection| async {
            match form {
                Form::Current(task) => WorkerClient::new(connection).run_v2(task).await,
                Form::FirstRelease(task) => WorkerClient::new(connection).run(task).await,
            }
        };
        Ok(rows::receive(&self.connection, run).await.map_err(named.clone())?.map_err(named).boxed())
    }
}

#[cfg(test)]
mod tests {
    use deltasplit_proto::capabilities::OF_WORKER;
    use deltasplit_proto::{Constraints, CountSink, DeltaSplit, TextLength, sink, source, step};

    use super::*;

    #[test]
    fn a_worker_is_sent_only_what_it_understands() {
        let old = WorkerInfo { address: "http://old:7071".to_owned(), ..WorkerInfo::default() };
        let new = WorkerInfo { capabilities: OF_WORKER.iter().map(ToString::to_string).collect(), ..old.clone() };
        let plain = Task::new(source::Kind::Split(DeltaSplit::default())).with_sink(sink::Kind::Count(CountSink {}));
        let lengths = Constraints { text_lengths: vec![TextLength::default()], ..Constraints::default() };
        let checked = plain.clone().with_steps([step::Kind::Constraints(lengths)]);

        assert_eq!(form_for(&new, checked.clone()), Ok(Form::Current(checked.clone())));
        assert!(matches!(form_for(&old, plain), Ok(Form::FirstRelease(_))));
        let refusal = form_for(&old, checked).unwrap_err().to_string();
        assert!(refusal.starts_with("the worker at http://old:7071 lacks \"step.constraints\""), "{refusal}");
    }
}
