//! The `deltasplit` command: flags, wiring, progress and printing.

mod allocator;
mod args;
mod commands;
mod connect;
mod exit;
mod input;
mod output;
mod process;
mod progress;
mod server;
mod status;
mod terminal;
mod wording;

use clap::Parser;
use deltasplit_common::panics;
use deltasplit_storage::durable;

fn main() {
    allocator::keep_freed_buffers();
    deltasplit_common::terms::set_default_wording(wording::on_command_line);
    forget_empty_settings();
    process::adjust_limits();
    let args::Cli { command, no_fsync } = args::Cli::parse();
    if no_fsync {
        durable::disable();
    }
    let runtime = if matches!(command, args::Command::Coordinator(_) | args::Command::Worker(_)) {
        panics::set_hook(|bug| match process::refused_thread(bug) {
            Some(error) => tracing::error!(%error, "work has failed"),
            None => tracing::error!(bug, "a bug in deltasplit"),
        });
        process::start_runtime(process::cores(), |error| tracing::error!(%error, "work is stuck"))
    } else {
        allocator::huge::start();
        panics::set_hook(|bug| match process::refused_thread(bug) {
            Some(error) => exit::finish(Err(error.into())),
            None => exit::say(format_args!("deltasplit {bug}")),
        });
        process::start_runtime(process::cores(), |error| exit::finish(Err(error.into())))
    };
    let runtime = runtime.unwrap_or_else(|error| exit::finish(Err(error.into())));
    let outcome = panics::catch_bug(|| Ok(runtime.block_on(commands::run(command))));
    exit::finish(outcome.unwrap_or_else(|bug| Err(bug.into())))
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
