//! The `cleat` command line.

mod doctor;
mod exit;
mod gc;
mod install;
mod kernel_trial;
mod log;
mod logged;
mod ls;
mod manual;
mod metrics;
mod network;
mod owner_filter;
mod release;
mod rollback;
mod serve;
mod trace;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use cleat_cni::Result;

use crate::container;
use crate::output::{self, complain};
use crate::survey::Places;

/// CNI plugins that never leak an address, and the commands to operate them.
#[derive(Parser)]
#[command(name = "cleat", version)]
#[command(after_help = "Examples:
  cleat install /opt/cni/bin   # replace the node's plugins
  cleat doctor                 # a pod is stuck: what is wrong?
  cleat ls 10.244.1.7          # whose address is this?
  cleat log --failed           # which calls failed, and why?")]
enum Command {
    /// Put every plugin into a directory, in place of the reference's
    #[command(after_help = "Example:\n  cleat install /opt/cni/bin")]
    Install(install::Install),
    /// List the networks and their attachments
    #[command(after_help = "Examples:
  cleat ls
  cleat ls 10.244.1.7
  cleat ls --port 53/udp
  cleat ls --pod kube-system/ --json")]
    Ls(ls::Ls),
    /// Find what is wrong with the node, and say how to put it right
    #[command(
        after_help = "Exits 0 if the node is healthy, 1 if it has problems, and 2 if it could not be examined.

Examples:
  cleat doctor
  cleat doctor --fix
  cleat doctor --probe --dns 10.96.0.10
  cleat doctor --bundle node.tar.gz"
    )]
    Doctor(doctor::Doctor),
    /// Follow a pod's packet across the node, and show what stops it. Nothing is sent
    #[command(
        after_help = "Exits 0 if the packet and its answer would pass, 1 if not, and 2 if that could not be examined.

Examples:
  cleat trace default/web 10.96.0.10:53 --udp
  cleat trace 10.244.1.7 '[2001:db8::1]:443'"
    )]
    Trace(trace::Trace),
    /// Reclaim what provably dead pods hold
    #[command(after_help = "Examples:\n  cleat gc --dry-run\n  cleat gc")]
    Gc(gc::Gc),
    /// Free an address or host port whose holder cannot be proved dead
    #[command(after_help = "Examples:\n  cleat release 10.244.1.7\n  cleat release 8080/tcp")]
    Release(release::Release),
    /// Show the calls that changed something or failed
    #[command(after_help = "Examples:\n  cleat log -n 20\n  cleat log --failed --pod coredns")]
    Log(log::Log),
    /// Print range use and findings for Prometheus
    #[command(after_help = "Example:\n  cleat metrics > cleat.new && mv cleat.new cleat.prom")]
    Metrics(Places),
    /// Keep looking at the node, repair it, and serve its metrics
    #[command(
        after_help = "Examples:\n  cleat serve\n  cleat serve --listen 192.0.2.10 --report-only"
    )]
    Serve(serve::Serve),
    /// Attach a namespace to a network, and print the result
    #[command(after_help = r#"Examples:
  ip netns add web && cleat add mynet /run/netns/web
  cleat add mynet /run/netns/web --cap-args '{"portMappings":[{"hostPort":8080,"containerPort":80,"protocol":"tcp"}]}'"#)]
    Add(network::Attachment),
    /// Compare an attachment with the kernel
    #[command(after_help = "Example:\n  cleat check mynet /run/netns/web")]
    Check(network::Attachment),
    /// Detach a namespace from a network
    #[command(after_help = "Example:\n  cleat del mynet /run/netns/web")]
    Del(network::Attachment),
    /// Ask a network's plugins whether they are ready for a pod
    #[command(after_help = "Example:\n  cleat status mynet")]
    Status(network::Network),
    /// Hand running pods over to the reference's plugins
    #[command(
        after_help = "Example:\n  cleat rollback && tar -C /opt/cni/bin -xzf cni-plugins-linux-amd64-v1.9.1.tgz"
    )]
    Rollback(rollback::Options),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  cleat completions bash > /etc/bash_completion.d/cleat")]
    Completions { shell: manual::Shell },
    /// Print the manual page
    #[command(after_help = "Example:\n  cleat man | man -l -")]
    Man,
}

pub fn run() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(command) => command.run(),
        Err(misuse) if misuse.use_stderr() => misuse.exit(),
        // This is the help or the version. clap would not report a failure to print it.
        Err(text) => {
            output::print(text.to_string().as_bytes());
            Ok(ExitCode::SUCCESS)
        }
    };
    let code = result.unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    });
    if let Some(error) = output::failure() {
        complain(format_args!(
            "cannot write the output: {error}; send it elsewhere, or make room for it"
        ));
        return ExitCode::FAILURE;
    }
    code
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match (&self, container::enter_the_node()) {
            (Command::Completions { .. } | Command::Man, _) | (_, Ok(())) => {}
            (Command::Doctor(_) | Command::Trace(_), Err(error)) => {
                complain(error);
                return Ok(ExitCode::from(exit::EXIT_INCOMPLETE));
            }
            (_, Err(error)) => return Err(error),
        }
        match self {
            Command::Install(install) => install.run()?,
            Command::Ls(ls) => ls.run(),
            Command::Doctor(doctor) => return Ok(doctor.run()),
            Command::Trace(trace) => return Ok(trace.run()),
            Command::Gc(gc) => return gc.run(),
            Command::Release(release) => release.run()?,
            Command::Log(log) => log.run()?,
            Command::Metrics(places) => metrics::run(&places)?,
            Command::Serve(serve) => serve.run()?,
            Command::Add(attachment) => attachment.add()?,
            Command::Check(attachment) => attachment.check()?,
            Command::Del(attachment) => attachment.del()?,
            Command::Status(network) => network.status()?,
            Command::Rollback(options) => rollback::run(&options)?,
            Command::Completions { shell } => manual::completions(shell, Command::command())?,
            Command::Man => manual::man(Command::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
