//! The `deltasplit` command: flags, wiring, progress and printing.

mod allocator;
mod args;
mod backend;
mod commands;
mod exit;
mod input;
mod output;
mod progress;
mod server;
mod status;

use clap::Parser;
use deltasplit_common::Error;

/// They only move bytes: decoding has threads of its own.
const MAX_ASYNC_THREADS: usize = 16;
/// Filters and expressions are evaluated recursively, up to their limits on nesting.
const STACK_BYTES: usize = 16 << 20;

fn main() {
    allocator::keep_freed_buffers();
    forget_empty_settings();
    let command = args::Cli::parse().command;
    if !matches!(command, args::Command::Coordinator(_) | args::Command::Worker(_)) {
        allocator::huge::start();
    }
    // A panic while decoding a damaged file is caught, and reported as that file's error.
    std::panic::set_hook(Box::new(|panic| {
        tracing::warn!(cause = panic.payload_as_str(), at = panic.location().map(ToString::to_string), "unwinding");
    }));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(backend::cores().min(MAX_ASYNC_THREADS))
        .max_blocking_threads(8192)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .unwrap_or_else(|error| {
            exit::finish(Err(Error::internal(format_args!("cannot start threads: {error}")).into()))
        });
    let run = std::panic::AssertUnwindSafe(|| runtime.block_on(commands::run(command)));
    let outcome = std::panic::catch_unwind(run).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format_args!("a bug in deltasplit stopped it: {}", cause.unwrap_or_default())).into())
    });
    exit::finish(outcome)
}

/// Compose and shells make it easier to set a variable to nothing than to unset it.
fn forget_empty_settings() {
    for (name, value) in std::env::vars_os() {
        if value.is_empty() && name.as_encoded_bytes().starts_with(b"DELTASPLIT_") {
            // SAFETY: no other thread has been started.
            unsafe { std::env::remove_var(name) };
        }
    }
}
