//! Where the client's bytes go. A file appears only when it is complete.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use deltasplit_common::{Error, FailAs, FailureKind, Result, random_id};
use deltasplit_storage::durable;

use crate::exit::{self, Outcome};

/// The most that Linux gives without privileges, by default.
#[cfg(target_os = "linux")]
const PIPE_BYTES: libc::c_int = 1 << 20;

pub struct Target {
    file: File,
    /// The temporary name, and the real one.
    rename: Option<(PathBuf, PathBuf)>,
}

/// Devices and pipes cannot be replaced, and `/dev/stdout` must not be, whatever it leads to.
pub fn is_written_directly(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|special| path.starts_with(special))
        || path.metadata().is_ok_and(|found| !found.is_file())
}

impl Target {
    /// Unbuffered, since what is written comes in large pieces.
    pub fn stdout() -> Result<Self> {
        let descriptor = std::io::stdout().as_fd().try_clone_to_owned().fail_as(FailureKind::Output)?;
        Ok(Self::direct(descriptor.into()))
    }

    pub fn direct(file: File) -> Self {
        // A pipe's usual 64 KiB halve its speed. Anything else refuses this, as does a user who is out of pipe memory.
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and these calls take only numbers.
        unsafe {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
            if (0..PIPE_BYTES).contains(&libc::fcntl(descriptor, libc::F_GETPIPE_SZ)) {
                libc::fcntl(descriptor, libc::F_SETPIPE_SZ, PIPE_BYTES);
            }
        }
        Self { file, rename: None }
    }

    pub fn create(path: &Path, overwrite: bool) -> Result<Self> {
        let unwritable = |error| {
            Error::request(format_args!("cannot write {}: {error}; check its folder", path.display())).caused_by(error)
        };
        if is_written_directly(path) {
            return Ok(Self::direct(File::options().append(true).open(path).map_err(unwritable)?));
        }
        let earlier = path.metadata().ok();
        if !overwrite && earlier.as_ref().is_some_and(|found| found.len() > 0) {
            return Err(Error::request(format_args!("{} exists; add --mode overwrite to replace it", path.display())));
        }
        let path = path.canonicalize().unwrap_or(path.to_owned());
        let temporary = path.with_file_name(format!(".deltasplit-{}.tmp", random_id()));
        let file = File::create_new(&temporary).map_err(unwritable)?;
        exit::remove_at_exit(temporary.clone());
        if let Some(earlier) = earlier {
            _ = file.set_permissions(earlier.permissions());
        }
        Ok(Self { file, rename: Some((temporary, path)) })
    }

    pub fn file(&self) -> Outcome<File> {
        Ok(self.file.try_clone()?)
    }

    pub fn is_still_missing(&self) -> bool {
        self.rename.as_ref().is_some_and(|(_, path)| !path.exists())
    }

    /// Puts what has been written on disk, if this is a file.
    pub fn flush(&self) -> Outcome {
        if self.file.metadata()?.is_file() { Ok(durable::flush(&self.file)?) } else { Ok(()) }
    }

    pub fn commit(self) -> Outcome {
        let Some((temporary, path)) = &self.rename else { return Ok(()) };
        self.flush()?;
        fs::rename(temporary, path)?;
        Ok(durable::flush_folders(std::path::absolute(path)?.parent().map(Path::to_owned))?)
    }
}
