//! A blocking writer to a new file, local or in an object store.

use std::fs::File;
use std::io::{self, BufWriter, IoSlice, Write};
use std::path::PathBuf;

use deltasplit_common::terms::FILE_SIZE;
use deltasplit_common::{Error, FailureKind};
use object_store::buffered;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use crate::Object;

/// The size of a multipart upload's parts. S3 takes up to 10,000 parts of at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub struct Upload {
    target: Target,
    size_bytes: u64,
}

enum Target {
    Local(BufWriter<Local>),
    Remote(Remote),
}

/// A local file that is open only while it is being written, so that many partitions need few descriptors.
struct Local {
    path: PathBuf,
    file: Option<File>,
}

impl Local {
    fn file(&mut self) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok)?;
        Ok(self.file.insert(file))
    }
}

impl Write for Local {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.file()?.write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Holds the writer until it is asked to finish.
struct Remote(Option<Box<buffered::BufWriter>>);

impl Upload {
    /// Starts a new file. It creates no folder, since a missing one means that this worker does not share it with the
    /// coordinator.
    pub fn create(object: &Object) -> io::Result<Self> {
        let target = match object.local_path() {
            Some(path) => {
                let file = Some(File::create_new(&path)?);
                Target::Local(BufWriter::with_capacity(64 << 10, Local { path, file }))
            }
            None => {
                let writer = buffered::BufWriter::with_capacity(object.store.clone(), object.path.clone(), PART_BYTES);
                Target::Remote(Remote(Some(Box::new(writer.with_max_concurrency(PARTS_IN_FLIGHT)))))
            }
        };
        Ok(Self { target, size_bytes: 0 })
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Closes a local file's descriptor until the next write.
    pub fn pause(&mut self) {
        if let Target::Local(local) = &mut self.target {
            local.get_mut().file = None;
        }
    }

    /// Completes the file. Returns its size and, if it is local, the open file so that it can be flushed.
    pub fn finish(mut self) -> io::Result<(u64, Option<File>)> {
        match &mut self.target {
            Target::Local(local) => {
                local.flush()?;
                local.get_mut().file()?;
                return Ok((self.size_bytes, local.get_mut().file.take()));
            }
            Target::Remote(remote) => {
                let mut writer = remote.0.take().ok_or(io::ErrorKind::BrokenPipe)?;
                Handle::current().block_on(writer.shutdown())?;
            }
        }
        Ok((self.size_bytes, None))
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let written = match &mut self.target {
            Target::Local(file) => file.write_vectored(pieces)?,
            Target::Remote(remote) => {
                let writer = remote.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
                let written = Handle::current().block_on(writer.write_vectored(pieces));
                // A writer that has failed cannot be used again, not even to abort.
                written.inspect_err(|_| remote.0 = None)?
            }
        };
        self.size_bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Remote {
    /// Aborts an unfinished multipart upload, which would be invisible but still billed.
    fn drop(&mut self) {
        if let Some(mut writer) = self.0.take() {
            _ = Handle::current().block_on(writer.abort());
        }
    }
}

/// Converts a fault in writing `object` into an error that gives the remedy and says whether to retry.
pub fn write_error(object: &Object, error: io::Error) -> Error {
    use io::ErrorKind::{FileTooLarge, NotFound, QuotaExceeded, StorageFull};
    let cause = match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
        // An upload whose completion was retried, because the first reply got lost, is no longer known.
        (Some(gone @ object_store::Error::NotFound { .. }), _) => object.explain(gone, FailureKind::Transient),
        (Some(from_store), _) => object.explain(from_store, FailureKind::Output),
        (_, StorageFull | QuotaExceeded) => {
            Error::output(format_args!("{error}. Free some space, then run the job again to resume it"))
        }
        (_, FileTooLarge) => {
            Error::output(format_args!("{error}. Lower {FILE_SIZE}, or raise the file size limit (ulimit -f)"))
        }
        (_, NotFound) => Error::output("its folder does not exist here; every worker must see the output folder"),
        _ => Error::output(&error),
    };
    cause.context(format_args!("cannot write {object}")).caused_by(error)
}
