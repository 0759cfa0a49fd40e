//! Flushes that make local writes survive a power cut. The functions here block.
//!
//! The order is always the same: a file's data, then the name that publishes it, then that name's
//! folder, and only then is anything reported as done. An object store keeps this promise by itself.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, mpsc};

/// The most flushes at once. Disks merge flushes that come together, and this bounds the files that are open only to be
/// flushed.
pub const MAX_FLUSHERS: usize = 8;
const FLUSHER_STACK_BYTES: usize = 256 << 10;

static IS_ENABLED: AtomicBool = AtomicBool::new(true);

/// Turns flushing off for the whole process. Call it before any storage is opened.
pub fn disable() {
    IS_ENABLED.store(false, Ordering::Relaxed);
}

pub fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

/// Flushes a file or a folder. What cannot be flushed, such as a pipe, is left as it is.
pub fn flush(file: &File) -> io::Result<()> {
    if !is_enabled() {
        return Ok(());
    }
    match file.sync_all() {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        flushed => flushed,
    }
}

/// Flushes `folders`, so that the names that were made or removed in them survive a power cut.
pub fn flush_folders(folders: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    let mut flushes = Flushes::default();
    for folder in folders.into_iter().filter(|_| is_enabled()).collect::<BTreeSet<_>>() {
        match File::open(folder) {
            Ok(folder) => flushes.start(folder),
            // A folder that is gone needs no flush, and one that we may only write to cannot be opened.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            Err(error) => return Err(error),
        }
    }
    flushes.wait()
}

/// The folders that hold `path`, up to and including `root`.
pub fn folders_above<'a>(path: &'a Path, root: &'a Path) -> impl Iterator<Item = PathBuf> {
    path.ancestors().skip(1).take_while(move |folder| folder.starts_with(root)).map(Path::to_owned)
}

/// Makes `folder`, which is `root` or lies in it, and flushes the names that lead to it.
///
/// The folders from `root` down are flushed even if they exist, since a killed process may have made them.
pub fn create_folder(folder: &Path, root: &Path) -> io::Result<()> {
    let existing = root.ancestors().skip(1).find(|above| above.exists()).unwrap_or(root);
    std::fs::create_dir_all(folder)?;
    flush_folders(folders_above(folder, existing))
}

/// Flushes that run on threads of their own while the caller goes on writing.
#[derive(Default)]
pub struct Flushes(Vec<mpsc::Receiver<io::Result<()>>>);

type Request = (File, mpsc::SyncSender<io::Result<()>>);

/// The process's flushing threads, which are started as they are needed.
struct Flushers {
    threads: usize,
    waiting: Vec<Request>,
    /// Requests that are waiting or running.
    unfinished: usize,
}

static FLUSHERS: Mutex<Flushers> = Mutex::new(Flushers { threads: 0, waiting: Vec::new(), unfinished: 0 });
static HAS_WORK: Condvar = Condvar::new();
static HAS_ROOM: Condvar = Condvar::new();

impl Flushes {
    /// Starts flushing `file` in the background. Blocks only if every flushing thread is busy.
    pub fn start(&mut self, file: File) {
        if !is_enabled() {
            return;
        }
        let (done, outcome) = mpsc::sync_channel(1);
        self.0.push(outcome);
        let is_full = |flushers: &mut Flushers| flushers.unfinished >= MAX_FLUSHERS;
        let mut flushers = HAS_ROOM.wait_while(FLUSHERS.lock().expect("not poisoned"), is_full).expect("not poisoned");
        if flushers.threads <= flushers.unfinished {
            let thread = std::thread::Builder::new().name("flush".to_owned()).stack_size(FLUSHER_STACK_BYTES);
            flushers.threads += usize::from(thread.spawn(serve).is_ok());
        }
        if flushers.threads == 0 {
            drop(flushers);
            _ = done.send(flush(&file));
            return;
        }
        flushers.unfinished += 1;
        flushers.waiting.push((file, done));
        HAS_WORK.notify_one();
    }

    /// Returns when all that was started is on disk.
    pub fn wait(&mut self) -> io::Result<()> {
        self.0.drain(..).try_for_each(|outcome| outcome.recv().map_err(io::Error::other)?)
    }
}

fn serve() {
    loop {
        let is_idle = |flushers: &mut Flushers| flushers.waiting.is_empty();
        let next =
            HAS_WORK.wait_while(FLUSHERS.lock().expect("not poisoned"), is_idle).expect("not poisoned").waiting.pop();
        let Some((file, done)) = next else { continue };
        let outcome = flush(&file);
        drop(file);
        FLUSHERS.lock().expect("not poisoned").unfinished -= 1;
        HAS_ROOM.notify_one();
        _ = done.send(outcome);
    }
}
