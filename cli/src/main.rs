//! The one binary. Under a file name that ends in a plugin's it is that plugin; under any other it
//! is the `cleat` command.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod advertisements;
mod bundle;
mod commands;
mod container;
mod doctor;
mod firewall;
mod journey;
mod kube_proxy;
mod metrics;
mod output;
mod probe;
mod rerun;
mod runtime;
mod serve;
mod survey;
mod trace;

use std::process::ExitCode;
use std::{env, io};

use cleat_engine::plugin::Plugin;
use cleat_plugins::ipam::dhcp;

/// The plugin that this run is to be.
fn plugin() -> Option<&'static Plugin> {
    let program = cleat_plugins::files::started_as();
    let name = program.file_name()?.to_str()?;
    // Runtimes give a plugin no arguments. With some, a file such as `cleat-static` is the command.
    if env::args_os().len() > 1 {
        cleat_plugins::find(name)
    } else {
        cleat_plugins::for_file_name(name)
    }
}

fn main() -> ExitCode {
    let Some(plugin) = plugin() else {
        return commands::run();
    };
    if plugin.name == dhcp::PLUGIN.name && env::args_os().nth(1).is_some_and(|it| it == "daemon") {
        return dhcp::keeper::main(env::args_os().skip(2));
    }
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
