//! An export that ends in a commit to a Delta table.

use std::sync::Arc;

use deltasplit_common::{Error, FailureKind, Result};
use deltasplit_proto::{Output, Task};
use deltasplit_storage::Object;

use super::export::{Export, for_workers};
use super::progress::Progress;
use super::rollup::Scratch;
use crate::delta::{Committed, Target};
use crate::folder::workshop::StagingFolder;
use crate::folder::{Folder, Opened};
use crate::plan::Scan;

impl Export<'_> {
    pub async fn to_table(&self, root: Object, scan: Option<Arc<Scan>>) -> Result<()> {
        let target = Arc::new(Target::new(root.clone(), &self.job, &self.fingerprint));
        let workshop = StagingFolder::new(root, target.key());
        let Opened::Owned(mut folder) = self.open(workshop.folder()?).await? else {
            return Err(Error::output(format_args!("{} holds a _SUCCESS; delete it", workshop.folder()?)));
        };
        let mut scratch = Scratch::new(folder.staging().ok(), &self.job.id);
        let outcome = self.stage_and_commit(target, &workshop, &mut folder, &mut scratch, scan).await;
        scratch.clear().await;
        match &outcome {
            // The same job can go on from what is staged.
            Err(error) if !matches!(error.kind, FailureKind::Request | FailureKind::Table | FailureKind::Rows) => {
                folder.release(false).await
            }
            _ => workshop.clear().await,
        }
        let Committed { version, warnings } = outcome?;
        self.leader.report(self.handle, |status| {
            status.committed_version = version;
            status.is_repeat = version.is_none() && self.may_be_repeat();
            status.warnings.extend(warnings);
            status.warnings.extend(
                version
                    .is_none()
                    .then(|| "an earlier attempt has made this commit, so it was not made again".to_owned()),
            );
        });
        Ok(())
    }

    async fn on_log<T: Send + 'static>(
        &self,
        work: impl Fn() -> Result<T> + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        self.leader.at_own_risk(self.handle, self.leader.0.planner.blocking(work)).await
    }

    async fn stage_and_commit(
        &self,
        target: Arc<Target>,
        workshop: &StagingFolder,
        folder: &mut Folder,
        scratch: &mut Scratch,
        scan: Option<Arc<Scan>>,
    ) -> Result<Committed> {
        let plan = self.plan(folder, scan).await?;
        let context = (target, plan.output_schema.clone());
        let (target, rows) = context.clone();
        let Some(terms) = folder.while_renewing(self.on_log(move || target.terms(&rows))).await? else {
            self.leader.report(self.handle, |status| status.version = status.version.or(Some(plan.id.version)));
            return Ok(Committed::default());
        };
        let output = Output { partition_by: terms.partition_by.clone(), ..self.job.output.clone().unwrap_or_default() };
        let mut progress = Progress::new(self.leader, self.handle, &plan, folder.warnings.clone());
        let writing = Task {
            output: Some(for_workers(&output, &plan.output_schema)?),
            required: terms.required.clone(),
            text_lengths: terms.text_lengths.clone(),
            ..Task::default()
        };
        self.stage(folder, &plan, writing, &mut progress, scratch).await?;
        drop(progress);

        // What is refused here leaves no file in the table.
        let staged: Arc<[_]> = folder.winners().flat_map(|(_, winner)| winner.files.clone()).collect();
        let ((target, rows), agreed) = (context.clone(), terms.clone());
        folder.while_renewing(self.on_log(move || target.check_files(&rows, &agreed, &staged))).await?;
        folder.while_renewing(self.still_leading()).await?;
        let (files, (target, rows)) = (Arc::new(workshop.deliver(folder, &terms.partition_by).await?), context);
        // The transaction's id guards the commit, so from here the folder's lease does not matter.
        self.on_log(move || target.commit(&rows, &terms, &files)).await
    }
}
