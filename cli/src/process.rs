//! Starting the process's threads, and living within the limits that the system sets on it.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use deltasplit_common::panics::catch_damage;
use deltasplit_common::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};

/// The async threads only wait on sockets and pass buffers on, so a few are enough. Decoding has threads of its own.
const MAX_ASYNC_THREADS: usize = 16;
/// Filters and expressions are evaluated recursively, up to their limits on nesting.
const STACK_BYTES: usize = 16 << 20;
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// macOS refuses a higher soft limit, whatever the hard one is.
const MAX_OPEN_FILES: libc::rlim_t = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };

pub fn cores() -> usize {
    // Asking reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

pub fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::internal(format_args!(
        "cannot start a thread ({cause}); raise the limits on processes (ulimit -u) and on memory (ulimit -d), or lower --threads"
    ))
}

/// Call before any thread is started.
pub fn adjust_limits() {
    // Unlike ignoring the signal, a handler is not passed on to the commands of `--exec`.
    extern "C" fn let_the_write_fail(_: libc::c_int) {}
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the handler does nothing, and the limits are read from and written to a local.
    unsafe {
        libc::signal(libc::SIGXFSZ, let_the_write_fail as *const () as libc::sighandler_t);
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut files) == 0 {
            files.rlim_cur = files.rlim_cur.max(files.rlim_max.min(MAX_OPEN_FILES));
            libc::setrlimit(libc::RLIMIT_NOFILE, &files);
        }
    }
}

/// Tokio panics when it is refused a thread, which is no bug of ours.
pub fn refused_thread(panic: &str) -> Option<Error> {
    panic.split_once("OS can't spawn worker thread: ").map(|(_, cause)| no_thread(cause))
}

/// `on_starving` is called whenever work is stuck for want of a thread.
pub fn start_runtime(cores: usize, on_starving: fn(Error)) -> Result<Runtime> {
    let (sender, handles) = mpsc::channel();
    let watch = move || handles.iter().for_each(|runtime| watch(&runtime, on_starving));
    std::thread::Builder::new().name("watchdog".to_owned()).stack_size(256 << 10).spawn(watch).map_err(no_thread)?;
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cores.min(MAX_ASYNC_THREADS)).max_blocking_threads(8192).thread_stack_size(STACK_BYTES);
    // Tokio panics if it cannot start even one.
    let runtime = catch_damage(|| builder.enable_all().build()).map_err(|_| no_thread("the system refused"))?;
    let runtime = runtime.map_err(|error| match error.kind() {
        std::io::ErrorKind::WouldBlock => no_thread(error),
        _ => Error::internal(format_args!("cannot start: {error}")),
    })?;
    _ = sender.send(runtime.handle().clone());
    Ok(runtime)
}

/// Tokio queues work for which it gets no thread, and the threads that it has may all be waiting for that work.
fn watch(runtime: &Handle, on_starving: fn(Error)) {
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        let Err(refusal) = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| ()) else { continue };
        let ((has_run, probe), used) = (mpsc::channel(), processor_time());
        runtime.spawn_blocking(move || has_run.send(()));
        if probe.recv_timeout(WATCH_INTERVAL).is_err() && processor_time() - used < WATCH_INTERVAL / 10 {
            on_starving(no_thread(refusal));
        }
    }
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
