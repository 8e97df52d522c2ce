//! The one binary. Under a plugin's file name it is that plugin; under any other it is the `cleat` command.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod commands;
mod doctor;
mod output;
mod probe;
mod runtime;
mod survey;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

fn main() -> ExitCode {
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = program.file_name().and_then(|name| name.to_str());
    let Some(plugin) = name.and_then(cleat_plugins::find) else {
        return commands::run();
    };
    let succeeded = cleat_plugins::dispatch::serve_call(
        plugin,
        |name| env::var_os(name),
        io::stdin().lock(),
        io::stdout().lock(),
    );
    if succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
