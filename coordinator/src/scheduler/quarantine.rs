//! Finds out whether a split kills workers, by running it on one that runs nothing else.
//!
//! A worker's death says little about any one of the splits on it. Once two workers have died while running a split, it
//! waits for a worker to be emptied for it. If that one dies too, only this job can be to blame.

use super::decisions::{Quarantine, Scheduler};
use super::ids::{StageKey, Time};
use super::stage::StageState;

impl Scheduler {
    pub(super) fn advance_quarantine(&mut self, now: Time) {
        if let Some(Quarantine { stage, split, worker, attempt }) = self.quarantine {
            let is_suspect = self.stages.get(&stage).is_some_and(|stage| stage.is_suspect(split));
            if is_suspect && attempt.is_some_and(|attempt| self.is_live(attempt)) {
                return;
            }
            // Release the worker. A split that is still waiting then chooses again, and takes the emptiest one.
            self.pool.set_reserved(worker, false);
            self.quarantine = None;
        }
        let suspect = |(key, stage): (&StageKey, &StageState)| {
            Some((*key, stage.suspects().find(|split| stage.can_start(*split))?))
        };
        let Some((stage, split)) = self.stages.iter().find_map(suspect) else { return };
        let avoided = self.stages[&stage].avoided(split);
        let emptiest = self.pool.usable().min_by_key(|(worker, load)| (avoided.contains(worker), load.running));
        let Some((worker, load)) = emptiest else { return };
        self.pool.set_reserved(worker, true);
        let attempt = (load.running == 0).then(|| self.start(stage, split, worker, now));
        self.quarantine = Some(Quarantine { stage, split, worker, attempt });
    }
}
