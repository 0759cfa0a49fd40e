//! Remembers where the latest bug started, since a panic's payload does not say.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

thread_local! {
    /// Where the bug that is unwinding this thread started.
    static ON_THIS_THREAD: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The same for the whole process, since a task's panic is seen by another thread.
static ON_ANY_THREAD: Mutex<String> = Mutex::new(String::new());

/// `bug_at` is nothing for a panic that is no bug of ours.
pub fn record(bug_at: Option<String>) {
    if let Some(at) = &bug_at {
        ON_ANY_THREAD.lock().unwrap_or_else(PoisonError::into_inner).clone_from(at);
    }
    ON_THIS_THREAD.set(bug_at);
}

/// Whether what unwinds this thread is a bug of ours.
pub fn is_bug() -> bool {
    ON_THIS_THREAD.with_borrow(Option::is_some)
}

pub fn take_location() -> String {
    ON_THIS_THREAD.take().unwrap_or_else(|| ON_ANY_THREAD.lock().unwrap_or_else(PoisonError::into_inner).clone())
}

pub fn cause(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}
