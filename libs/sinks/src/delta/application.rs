//! The `txn` by which a table knows that a job has committed to it.

use deltasplit_common::terms::JOB_ID;
use deltasplit_common::{Error, Result};
use deltasplit_delta::table::Table;

use crate::committer::JobInfo;

#[derive(Clone)]
pub struct Application {
    id: String,
    /// Tells this job from another that is given the same id.
    number: i64,
}

impl Application {
    pub fn of(job: &JobInfo) -> Self {
        Self {
            id: format!("deltasplit-job:{}", job.id),
            number: i64::from_str_radix(&job.fingerprint[..12], 16).unwrap_or(0),
        }
    }

    pub fn to_action(&self) -> (String, i64) {
        (self.id.clone(), self.number)
    }

    /// The same for every run of the job.
    pub fn key(&self) -> String {
        format!("{} {}", self.id, self.number)
    }

    pub fn is_in(&self, table: &Table) -> Result<bool> {
        match table.transaction_version(&self.id)? {
            Some(number) if number != self.number => Err(Error::request(format_args!(
                "another job with this id wrote to {}; choose a new {JOB_ID}",
                table.root
            ))),
            recorded => Ok(recorded.is_some()),
        }
    }
}
