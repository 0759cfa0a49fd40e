//! Tells a library's panic on a damaged file from a bug of ours.
//!
//! A panic is damage only if it starts in another crate's code while `catch_damage` runs. Any other
//! is a bug: it is reported at once, with the word "panicked" and its location, and is never blamed
//! on the user's table.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use crate::{Error, Result, last_panic};

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Call once, at the start. `report` is given each bug as it happens, even one that nothing waits for.
pub fn set_hook(report: fn(&str)) {
    std::panic::set_hook(Box::new(move |panic| {
        let cause = panic.payload_as_str().unwrap_or_default();
        let at = panic.location().map(ToString::to_string).unwrap_or_default();
        if IS_DECODING.get() && !is_our_file(&at) {
            tracing::debug!(cause, at, "a decoder gave up");
            last_panic::record(None);
            return;
        }
        report(&format!("panicked at {at}: {cause}"));
        last_panic::record(Some(at));
    }));
}

/// Cargo gives our files paths that start as this one's does, which is usually with nothing.
fn is_our_file(path: &str) -> bool {
    match file!().strip_suffix("common/src/panics.rs").unwrap_or_default() {
        "" => !path.starts_with('/') && !path.starts_with("library/"),
        root => path.starts_with(root),
    }
}

/// Runs our own code, so that a bug fails one job and not its server.
pub fn catch_bug<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::bug(&*payload)))
}

/// Makes one call to another crate's decoder, which may panic on a damaged file.
pub fn catch_damage<T>(decode: impl FnOnce() -> T) -> Result<T> {
    let was_decoding = IS_DECODING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    outcome.map_err(|payload| {
        // Decoders call back into our code, whose bugs must go on unwinding.
        if last_panic::is_bug() {
            std::panic::resume_unwind(payload);
        }
        Error::table(format_args!("it is damaged: decoding failed ({})", last_panic::cause(&*payload)))
    })
}

/// Panics if `DELTASPLIT_TEST_PANIC` names this place, so that tests can see their guard against panics fire.
#[track_caller]
pub fn planted(place: &str) {
    static PLANTED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("DELTASPLIT_TEST_PANIC").ok());
    assert!(PLANTED.as_deref() != Some(place), "DELTASPLIT_TEST_PANIC is {place}");
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;

    use super::*;
    use crate::FailureKind;

    #[test]
    fn only_a_library_s_panic_in_a_decoder_is_damage() {
        set_hook(|bug| eprintln!("{bug}"));
        let in_library = || Int32Array::from(vec![1]).slice(5, 5).values().len();
        let in_ours = || -> usize { panic!("ours") };

        assert_eq!(catch_bug(|| catch_damage(in_library)).unwrap_err().kind, FailureKind::Table);
        assert_eq!(catch_bug(|| Ok(in_library())).unwrap_err().kind, FailureKind::Internal);
        let bug = catch_bug(|| catch_damage(in_ours)).unwrap_err();
        assert_eq!(bug.kind, FailureKind::Internal);
        assert!(bug.to_string().contains(&format!("panicked at {}", file!())), "{bug}");
    }
}
