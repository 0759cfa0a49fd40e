//! Taking up the jobs that earlier leaders recorded.

use super::leader::Leader;
use super::records::Stored;
use super::registry::Handle;
use super::{attached, detached, resumed};

impl Leader {
    pub(crate) fn recover(&self, stored: Vec<Stored>) {
        for stored in stored {
            let handle = match stored {
                Stored::Job(record, packed_job) => Handle::new(*record, packed_job, true),
                Stored::Sync(record) => {
                    self.start_sync(*record);
                    continue;
                }
                Stored::Unreadable { id, why } => {
                    self.0.registry.unreadable.lock().expect("not poisoned").insert(id, why);
                    continue;
                }
            };
            self.0.registry.jobs.lock().expect("not poisoned").insert(handle.id.clone(), handle.clone());
            if handle.finished_ms().is_some() {
                continue;
            }
            let resume = || {
                resumed::verdict(&handle).map_or(Ok(()), Err)?;
                let Some(job) = handle.stored_job()? else {
                    attached::await_client(self, handle.clone());
                    return Ok(());
                };
                self.assemble(&job, None).map(|assembly| detached::start(self, handle.clone(), job, assembly))
            };
            if let Err(error) = resume() {
                self.conclude(&handle, Err(error));
            }
        }
    }
}
