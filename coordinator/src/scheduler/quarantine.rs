//! Finds out whether a split kills workers, by running it on one that runs nothing else.
//!
//! A worker's death says little about any one of the splits on it. Once a split has been present at
//! two, it waits for a worker to be emptied for it. If that one dies too, only this job can be to blame.

use super::decisions::{Quarantine, Scheduler};
use super::ids::{JobKey, Time};
use super::job::Job;

impl Scheduler {
    pub(super) fn advance_quarantine(&mut self, now: Time) {
        if let Some(Quarantine { job, split, worker, attempt }) = self.quarantine {
            let is_suspect = self.jobs.get(&job).is_some_and(|job| job.is_suspect(split));
            if is_suspect && attempt.is_some_and(|attempt| self.is_live(attempt)) {
                return;
            }
            // One that is still waiting chooses anew, and takes whichever worker is emptiest by now.
            self.pool.set_reserved(worker, false);
            self.quarantine = None;
        }
        let suspect = |(key, job): (&JobKey, &Job)| Some((*key, job.suspects().find(|split| job.can_start(*split))?));
        let Some((job, split)) = self.jobs.iter().find_map(suspect) else { return };
        let avoided = self.jobs[&job].avoided(split);
        let emptiest = self.pool.usable().min_by_key(|(worker, load)| (avoided.contains(worker), load.running));
        let Some((worker, load)) = emptiest else { return };
        self.pool.set_reserved(worker, true);
        let attempt = (load.running == 0).then(|| self.start(job, split, worker, now));
        self.quarantine = Some(Quarantine { job, split, worker, attempt });
    }
}
