//! How the process ends: its exit status, its last message, and signals.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltasplit_common::{Error, FailAs, FailureKind, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// How long a command gets to wind down. It may be stuck writing to a full pipe.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// Files and folders to remove however the process ends.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub enum Stop {
    Failed(Error),
    /// By the signal of this number.
    Interrupted(i32),
    /// Whoever reads our output has had enough.
    PipeClosed,
    /// A comparison has found differences, and shown them.
    Differs,
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// For errors in writing the output.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::PipeClosed,
            io::ErrorKind::FileTooLarge => Self::Failed(Error::output(format_args!(
                "cannot write the output: {error}. Raise the file size limit (ulimit -f), or write a folder with --file-size"
            ))),
            _ => Self::Failed(Error::output(format_args!("cannot write the output: {error}"))),
        }
    }
}

pub fn remove_at_exit(path: PathBuf) {
    UNFINISHED.lock().expect("not poisoned").push(path);
}

/// Writes a line to standard error, which may be closed. Tables' text cannot steer the terminal through it.
pub fn say(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{}", crate::terminal::printable(&line.to_string()));
}

/// An error is one line, but for the two that show a place in SQL: the text, and a mark under it.
pub fn say_error(error: &Error) {
    let text = format!("error: {error}");
    let lines = if text.ends_with(" ^") { 3 } else { 1 };
    Vec::from_iter(text.rsplitn(lines, '\n')).into_iter().rev().for_each(say);
}

pub fn finish(outcome: Outcome) -> ! {
    for path in UNFINISHED.lock().expect("not poisoned").iter() {
        _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    }
    std::process::exit(match outcome {
        Ok(()) | Err(Stop::PipeClosed) => 0,
        Err(Stop::Interrupted(signal)) => 128 + signal,
        Err(Stop::Differs) => 3,
        Err(Stop::Failed(error)) => {
            say_error(&error);
            match error.kind {
                FailureKind::Request | FailureKind::Denied => 2,
                FailureKind::Unreachable | FailureKind::Busy => 75,
                _ => 1,
            }
        }
    })
}

/// Starts listening at once. The future gives the number of the next SIGINT or SIGTERM.
pub fn next_signal() -> Result<impl Future<Output = i32>> {
    let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
    let (mut interrupts, mut terminations) =
        (signal(interrupt).fail_as(FailureKind::Internal)?, signal(terminate).fail_as(FailureKind::Internal)?);
    Ok(async move {
        tokio::select! {
            _ = interrupts.recv() => interrupt.as_raw_value(),
            _ = terminations.recv() => terminate.as_raw_value(),
        }
    })
}

/// Set while an export is being stopped, which may mean waiting for a commit that has begun.
pub static SETTLING: AtomicBool = AtomicBool::new(false);

/// A client's view of Ctrl-C.
#[derive(Clone)]
pub struct Interrupts(watch::Receiver<Option<i32>>);

impl Interrupts {
    /// For the shell, in which Ctrl-C ends only the statement.
    pub fn listen_without_leaving() -> Result<Self> {
        let (kind, (sender, receiver)) = (SignalKind::interrupt(), watch::channel(None));
        let mut interrupts = signal(kind).fail_as(FailureKind::Internal)?;
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupts.recv() => { sender.send_replace(Some(kind.as_raw_value())); }
                () = sender.closed() => {}
            }
        });
        Ok(Self(receiver))
    }

    pub fn listen() -> Result<Self> {
        let (signal, (sender, receiver)) = (next_signal()?, watch::channel(None));
        tokio::spawn(async move {
            let number = signal.await;
            sender.send_replace(Some(number));
            tokio::time::sleep(WIND_DOWN).await;
            if SETTLING.load(Ordering::Relaxed)
                && let Ok(second) = next_signal()
            {
                say("waiting for the export to settle; interrupt again to leave now");
                second.await;
            }
            finish(Err(Stop::Interrupted(number)))
        });
        Ok(Self(receiver))
    }

    pub async fn guard<T>(&self, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let mut signals = self.0.clone();
        tokio::select! {
            biased;
            Ok(number) = signals.wait_for(Option::is_some) => Err(Stop::Interrupted(number.unwrap_or_default())),
            outcome = work => outcome,
        }
    }
}
