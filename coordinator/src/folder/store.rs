//! The few storage operations that a folder needs, by relative path, retried while their faults may pass.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use deltasplit_common::retry::while_transient;
use deltasplit_common::storage::Object;
use deltasplit_common::{Error, FailureKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{AlreadyExists, NotFound, Precondition};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

pub const PRIVATE: &str = "_deltasplit";
pub const STAGED: &str = "_deltasplit/_staged";
pub const IN_FLIGHT: usize = 16;

pub fn staged_path(name: &str) -> String {
    format!("{STAGED}/{name}")
}

#[derive(Clone)]
pub struct Store {
    root: Object,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}

impl Store {
    pub fn new(root: Object) -> Self {
        Self { root }
    }

    pub fn staging(&self) -> Result<Object> {
        self.root.child(STAGED)
    }

    /// Nothing in an object store.
    pub fn local_path(&self, path: &str) -> Result<Option<PathBuf>> {
        Ok(self.root.child(path)?.local_path())
    }

    pub fn is_local(&self) -> bool {
        self.root.url.scheme() == "file"
    }

    async fn attempt<T, F>(&self, verb: &str, path: &str, operation: impl Fn(Object) -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let object = if path.is_empty() { self.root.clone() } else { self.root.child(path)? };
        let explain =
            |error| object.failure(&error, FailureKind::Output).context(format_args!("cannot {verb} {object}"));
        while_transient(Duration::from_millis(200), || async { operation(object.clone()).await.map_err(explain) }).await
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.attempt("read", path, |object| async move {
            match object.store.get(&object.path).await {
                Err(NotFound { .. }) => Ok(None),
                found => found?.bytes().await.map(Some),
            }
        })
        .await
    }

    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.attempt("read", path, |object| async move {
            match object.store.head(&object.path).await {
                Err(NotFound { .. }) => Ok(None),
                found => found.map(|meta| Some(meta.size)),
            }
        })
        .await
    }

    /// Returns whether the file is now ours. `bytes` must be unlike what anyone else would write.
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let created = self.attempt("write", path, |object| {
            let bytes = bytes.clone();
            async move {
                match object.store.put_opts(&object.path, bytes.into(), PutMode::Create.into()).await {
                    Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
                    put => put.map(|_| true),
                }
            }
        });
        // A put that was retried can collide with itself.
        Ok(created.await? || self.get(path).await?.is_some_and(|found| found == bytes))
    }

    /// The files in a subfolder, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let listing = self
            .attempt("list", path, |object| async move { object.store.list_with_delimiter(Some(&object.path)).await });
        let named = |meta: ObjectMeta| Some((meta.location.filename()?.to_owned(), meta));
        Ok(listing.await?.objects.into_iter().filter_map(named).collect())
    }

    /// The size of each staged file.
    pub async fn staged(&self) -> Result<HashMap<String, u64>> {
        Ok(self.list(STAGED).await?.into_iter().map(|(name, meta)| (name, meta.size)).collect())
    }

    /// The names of the files and folders directly in the folder.
    pub async fn top_level(&self) -> Result<Vec<String>> {
        let listing = self
            .attempt("list", "", |object| async move { object.store.list_with_delimiter(Some(&object.path)).await });
        let listing = listing.await?;
        let paths = listing.objects.iter().map(|meta| &meta.location).chain(&listing.common_prefixes);
        // A console's "create folder" leaves an object with the folder's own name.
        Ok(paths
            .filter(|path| **path != self.root.path)
            .filter_map(|path| path.filename())
            .map(str::to_owned)
            .collect())
    }

    /// Everything below a subfolder, by its path from there.
    pub async fn list_below(&self, path: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let listing = self.attempt("list", path, |object| async move {
            let relative = |meta: ObjectMeta| {
                let segments: Vec<_> =
                    meta.location.prefix_match(&object.path)?.map(|segment| segment.as_ref().to_owned()).collect();
                Some((segments.join("/"), meta))
            };
            Ok(object
                .store
                .list(Some(&object.path))
                .try_collect::<Vec<_>>()
                .await?
                .into_iter()
                .filter_map(relative)
                .collect())
        });
        listing.await
    }

    /// The paths that are named as we name parts, for when `_SUCCESS` is not there to list them.
    pub async fn own_parts(&self) -> Result<Vec<String>> {
        let is_part = |name: &str| match name.split(['-', '.']).collect::<Vec<_>>()[..] {
            ["part", split, index, run, _, ..] => {
                split.parse::<u32>().is_ok()
                    && index.parse::<u32>().is_ok()
                    && run.len() == 16
                    && u64::from_str_radix(run, 16).is_ok()
            }
            _ => false,
        };
        // Any other subfolder may be the output of another job.
        let is_ours = |path: &String| {
            let mut segments = path.rsplit('/');
            segments.next().is_some_and(is_part) && segments.all(|folder| folder.contains('='))
        };
        let mut paths: Vec<_> = self.list_below("").await?.into_iter().map(|(path, _)| path).filter(is_ours).collect();
        let mut others = Vec::new();
        for folder in paths
            .iter()
            .flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..=at]))
            .collect::<std::collections::BTreeSet<_>>()
        {
            if self.size(&format!("{folder}{}", super::manifest::NAME)).await?.is_some() {
                others.push(folder.to_owned());
            }
        }
        paths.retain(|path| !others.iter().any(|folder| path.starts_with(folder)));
        Ok(paths)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.attempt("delete", path, |object| async move {
            match object.store.delete(&object.path).await {
                Err(NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        })
        .await
    }

    pub async fn delete_all(&self, paths: impl Iterator<Item = String>) -> Result<()> {
        let paths: Vec<_> = paths.collect();
        stream::iter(paths)
            .map(|path| async move { self.delete(&path).await })
            .buffer_unordered(IN_FLIGHT)
            .try_collect()
            .await
    }

    /// Gives a staged file its visible name. Repeating this is harmless, and once the staged file
    /// has been cleared away it cannot put anything in view, however late it comes.
    pub async fn reveal(&self, staged_name: &str, path: &str, size_bytes: u64) -> Result<()> {
        self.adopt(self, staged_name, path, size_bytes).await
    }

    /// `reveal` for a file that was staged in another folder of the same store.
    pub async fn adopt(&self, staged_in: &Self, staged_name: &str, path: &str, size_bytes: u64) -> Result<()> {
        let (from, local) = (staged_in.root.child(&staged_path(staged_name))?.path, self.is_local());
        let moved = self.attempt("write", path, |to| {
            let from = from.clone();
            async move {
                match if local { to.store.rename(&from, &to.path).await } else { to.store.copy(&from, &to.path).await }
                {
                    Err(NotFound { .. }) => Ok(false),
                    moved => moved.map(|()| true),
                }
            }
        });
        let moved = moved.await?;
        let whole = || async {
            match self.size(path).await? {
                Some(size) if size == size_bytes => Ok(()),
                // Azure may answer before a copy is complete.
                _ if moved => {
                    Err(Error::new(FailureKind::Transient, format_args!("{self}/{path} is not complete yet")))
                }
                _ => Err(Error::output(format_args!(
                    "a staged file of {self} was removed before it became {path}; delete the folder and run the job again"
                ))),
            }
        };
        if moved && local { Ok(()) } else { while_transient(Duration::from_secs(2), whole).await }
    }
}
