//! A job that needs no client, as every export does. Its request is on record, so any leader can continue it.

use std::sync::Arc;

use deltasplit_common::FailureKind;
use deltasplit_proto::Job;

use super::leader::Leader;
use super::lifecycle::Run;
use super::registry::Handle;
use crate::operations::Assembly;

pub fn start(leader: &Leader, handle: Arc<Handle>, job: Job, assembly: Assembly) {
    let (runner, mut run, timeout_ms) = (leader.clone(), Run::new(leader, &handle, &job, assembly), job.timeout_ms);
    leader.0.tasks.spawn(async move {
        let outcome = run.execute().await;
        let outcome = run.close(outcome).await;
        // The end is saved in etcd before anyone is told of it. The user may then remove the output, and a
        // next leader that found the job unfinished would write it again.
        runner.record_end(&handle, &outcome);
        let saved = runner.0.records.saved_at_last();
        match &outcome {
            Ok(()) => {
                if runner.0.stepping_down.run_until_cancelled(saved).await.is_none() {
                    return;
                }
            }
            // A leader that was frozen may have lost the output to its successor, for whom the job goes on.
            Err(error) if error.kind != FailureKind::Cancelled => tokio::select! {
                biased;
                _ = runner.interruption(&handle, timeout_ms) => {}
                () = saved => {}
            },
            Err(_) => {}
        }
        runner.conclude(&handle, outcome);
    });
}
