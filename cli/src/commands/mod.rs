//! The `cleat` command line.

mod doctor;
mod gc;
mod install;
mod log;
mod ls;
mod manual;
mod metrics;
mod network;
mod release;

use std::process::ExitCode;
use std::time::Instant;

use clap::{CommandFactory, Parser};
use cleat_cni::Result;
use cleat_plugins::settings::Settings;
use cleat_plugins::{Node, journal, rollback};

use crate::output::{complain, counted, say};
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
  cleat doctor --probe --dns 10.96.0.10"
    )]
    Doctor(doctor::Doctor),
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
    Rollback,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  cleat completions bash > /etc/bash_completion.d/cleat")]
    Completions { shell: manual::Shell },
    /// Print the manual page
    #[command(after_help = "Example:\n  cleat man | man -l -")]
    Man,
}

#[derive(clap::Args)]
struct OwnerFilter {
    /// Only pods whose namespace/name contains this
    #[arg(long, value_name = "TEXT")]
    pod: Option<String>,
    /// Only containers whose ID starts with this
    #[arg(long, value_name = "ID")]
    container: Option<String>,
}

impl OwnerFilter {
    fn is_set(&self) -> bool {
        self.pod.is_some() || self.container.is_some()
    }

    fn passes(&self, pod: Option<&str>, container: &str) -> bool {
        self.pod
            .as_deref()
            .is_none_or(|part| pod.is_some_and(|pod| pod.contains(part)))
            && self
                .container
                .as_deref()
                .is_none_or(|start| container.starts_with(start))
    }
}

pub fn run() -> ExitCode {
    Command::parse().run().unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Command::Install(install) => install.run()?,
            Command::Ls(ls) => ls.run(),
            Command::Doctor(doctor) => return Ok(doctor.run()),
            Command::Gc(gc) => return gc.run(),
            Command::Release(release) => release.run()?,
            Command::Log(log) => log.run()?,
            Command::Metrics(places) => metrics::run(&places),
            Command::Add(attachment) => attachment.add()?,
            Command::Check(attachment) => attachment.check()?,
            Command::Del(attachment) => attachment.del()?,
            Command::Status(network) => network.status()?,
            Command::Rollback => roll_back()?,
            Command::Completions { shell } => manual::completions(shell, Command::command())?,
            Command::Man => manual::man(Command::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs work that changes the node, and logs it beside the plugins' calls.
fn logged(command: &str, node: &Node, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (started, done) = (Instant::now(), work());
    journal::record_command(node, command, &done, started.elapsed());
    done
}

fn roll_back() -> Result<()> {
    let handed = counted(
        rollback::prepare(&Node::new(Settings::cautious()))?.len(),
        "running attachment",
    );
    say(format_args!(
        "Handed {handed} over. Now copy the reference's plugins over ours."
    ));
    Ok(())
}
