//! The `cleat` command line.

mod install;
mod manual;
mod network;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use cleat_cni::{Result, text};
use cleat_plugins::settings::Settings;
use cleat_plugins::{Node, rollback};

use crate::output::say;

/// CNI plugins that never leak an address, and the commands to operate them.
#[derive(Parser)]
#[command(name = "cleat", version)]
enum Command {
    /// Put every plugin into a directory, in place of the reference's
    #[command(after_help = "Example:\n  cleat install /opt/cni/bin")]
    Install(install::Install),
    /// Attach a namespace to a network, and print the result
    #[command(after_help = r#"Examples:
  ip netns add web && cleat add mynet /run/netns/web
  cleat add mynet /run/netns/web --cap-args '{"portMappings":[{"hostPort":8080,"containerPort":80,"protocol":"tcp"}]}'"#)]
    Add(network::Attachment),
    /// Compare an attachment with the kernel
    Check(network::Attachment),
    /// Detach a namespace from a network
    Del(network::Attachment),
    /// Ask a network's plugins whether they are ready for a pod
    Status(network::Network),
    /// Hand running pods over to the reference's plugins
    Rollback,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  cleat completions bash > /etc/bash_completion.d/cleat")]
    Completions { shell: manual::Shell },
    /// Print the manual page
    #[command(after_help = "Example:\n  cleat man | man -l -")]
    Man,
}

pub fn run() -> ExitCode {
    let done = match Command::parse() {
        Command::Install(install) => install.run(),
        Command::Add(attachment) => attachment.add(),
        Command::Check(attachment) => attachment.check(),
        Command::Del(attachment) => attachment.del(),
        Command::Status(network) => network.status(),
        Command::Rollback => roll_back(),
        Command::Completions { shell } => manual::completions(shell, Command::command()),
        Command::Man => manual::man(Command::command()),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "cleat: {}", text::printable(&error.message));
            ExitCode::FAILURE
        }
    }
}

fn roll_back() -> Result<()> {
    let pods = rollback::prepare(&Node::new(Settings::cautious()))?.len();
    say(format_args!("Handed {pods} running attachments over. Now copy the reference's plugins over ours."));
    Ok(())
}
