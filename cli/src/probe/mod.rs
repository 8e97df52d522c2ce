//! `cleat doctor --probe`: a throwaway pod, attached through a real list and tested with real packets.
//!
//! Its namespace is mounted nowhere. So even after SIGKILL it ends with this process, and what it held is
//! provably dead. Gentler signals are held back until its DEL has run.

mod dns;
mod reach;

use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use cleat_cni::{Args, Code, Error, Outcome, Result, text};
use cleat_net::Namespace;
use nix::sys::signal::{SigSet, Signal, raise};

use serde::Serialize;
use serde_json::json;

use crate::output::listed;
use crate::runtime::{Runtime, Target};
use crate::survey::{Chooser, Network, Survey};

const NAME: &str = "cleat-probe";
/// How long an interrupted probe may take to clean up. After that, some plugin hangs.
const GRACE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Probe {
    /// Attach a throwaway pod, and test its gateway and a host port
    #[arg(long)]
    probe: bool,
    /// Also ask this DNS server, from the pod, for a small and a large answer
    #[arg(long, requires = "probe", value_name = "ADDRESS", value_parser = dns::server)]
    dns: Option<SocketAddr>,
    /// A name that has a large answer on that server [default: the root's keys]
    #[arg(long, requires = "dns", value_name = "NAME", value_parser = dns::Name::parse)]
    dns_name: Option<dns::Name>,
    /// The network to probe [default: the first]
    #[arg(long, requires = "probe", value_name = "NAME")]
    network: Option<String>,
}

#[derive(Serialize)]
pub struct Report {
    pub network: String,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct Step {
    pub step: &'static str,
    pub result: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Skipped,
    Failed,
}

/// A step that did not fail, and what it saw.
type Tested = Result<(Verdict, String)>;

impl Report {
    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(|step| step.result == Verdict::Failed)
    }

    fn note(&mut self, step: &'static str, tested: Tested) {
        let (result, detail) = tested.unwrap_or_else(|error| (Verdict::Failed, error.message));
        self.steps.push(Step {
            step,
            result,
            detail,
        });
    }
}

impl Probe {
    pub fn is_wanted(&self) -> bool {
        self.probe
    }

    /// An error means that the probe could not be made, or was interrupted.
    pub fn run(&self, survey: &Survey) -> Result<Report> {
        let network = self.choose(survey)?;
        if let Some(resource) = fixed_resource(network) {
            let problem = format!(
                "{} gives its pod {resource}, which a probe would take; choose another with --network",
                network.list.name
            );
            return Err(Error::conflict(problem));
        }
        let interrupted = hold_signals()?;
        let (pod, port) = (Namespace::create()?, reach::HostPort::reserve()?);
        let (runtime, target) = (
            Runtime {
                list: &network.list,
                path: &network.plugin_path,
            },
            target(network, &pod, port.number)?,
        );
        let mut report = Report {
            network: network.list.name.to_string(),
            steps: Vec::new(),
        };

        let result = runtime.attach(&target).map_err(|(error, _)| error);
        let outcome = result
            .clone()
            .and_then(|result| Outcome::from_json(&result));
        report.note(
            "attach",
            outcome.as_ref().map_err(Error::clone).map(attached),
        );
        let outcome = outcome.unwrap_or_default();
        let publishes = network
            .stages
            .iter()
            .any(|stage| stage.has_capability("portMappings"));
        let steps: [(&str, &dyn Fn() -> Tested); 4] = [
            ("gateway", &|| {
                reach::gateways(
                    &pod,
                    &outcome,
                    network.wiring.as_ref().is_none_or(|it| it.is_routed()),
                )
            }),
            ("host port", &|| {
                if publishes {
                    port.test(&pod, &outcome)
                } else {
                    skipped("the list publishes no ports")
                }
            }),
            ("small DNS answer", &|| {
                self.dns
                    .map_or(skipped("give a server with --dns"), |server| {
                        dns::small(&pod, server)
                    })
            }),
            ("large DNS answer", &|| {
                self.dns
                    .map_or(skipped("give a server with --dns"), |server| {
                        dns::large(&pod, server, self.dns_name.as_ref())
                    })
            }),
        ];
        for (step, test) in steps {
            if interrupted.get().is_none() && !report.has_failed() {
                report.note(step, test());
            }
        }
        let detached = runtime.detach_fully(&target, result.ok().as_ref());
        // After a failed ADD, a DEL that fails for the same cause is no news.
        if report.steps.len() > 1 {
            report.note(
                "detach",
                detached.map(|()| (Verdict::Passed, "the pod is gone".into())),
            );
        }
        if interrupted.get().is_some() {
            Err(Error::new(
                Code::TRY_AGAIN,
                "the probe was interrupted, and has cleaned up",
            ))
        } else {
            Ok(report)
        }
    }

    fn choose<'a>(&self, survey: &'a Survey) -> Result<&'a Network> {
        let chosen = match &self.network {
            Some(name) => survey
                .networks
                .iter()
                .find(|network| *network.list.name == *name),
            None => survey
                .in_effect()
                .min_by_key(|network| network.chooser != Chooser::FirstFile),
        };
        let named = self
            .network
            .as_deref()
            .map(|name| format!(" named {}", text::quoted(name)))
            .unwrap_or_default();
        chosen.ok_or_else(|| {
            Error::new(
                Code::CONFIG,
                format!("the node has no network{named}; see `cleat ls`"),
            )
        })
    }
}

/// Returns where a signal to stop is noted. The plugins inherit the mask, so Ctrl-C stops none half way.
fn hold_signals() -> Result<&'static OnceLock<Signal>> {
    static RECEIVED: OnceLock<Signal> = OnceLock::new();
    let stops = SigSet::from_iter([
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ]);
    stops.thread_block().map_err(std::io::Error::from)?;
    thread::Builder::new().spawn(move || {
        let signal = stops
            .wait()
            .map(|signal| *RECEIVED.get_or_init(|| signal))?;
        thread::sleep(GRACE);
        stops.thread_unblock().and_then(|()| raise(signal))
    })?;
    Ok(&RECEIVED)
}

/// What a second pod on the network would take from the one that it is meant for.
fn fixed_resource(network: &Network) -> Option<&'static str> {
    let requested = network
        .ipam
        .iter()
        .flat_map(|ipam| &ipam.requested)
        .any(Option::is_some);
    let address = (requested || network.has_plugin("static")).then_some("a fixed address");
    address.or(network
        .has_plugin("host-device")
        .then_some("a device of the node"))
}

fn skipped(why: &str) -> Tested {
    Ok((Verdict::Skipped, why.into()))
}

fn attached(outcome: &Outcome) -> (Verdict, String) {
    let addresses: Vec<IpAddr> = outcome.ips.iter().map(|ip| ip.address.ip()).collect();
    (
        Verdict::Passed,
        if addresses.is_empty() {
            "the pod has no address".into()
        } else {
            format!("the pod has {}", listed(addresses))
        },
    )
}

fn target(network: &Network, pod: &Namespace, port: u16) -> Result<Target> {
    // The pod may be the one that creates the bridge, which must come out as it would for the runtime's. Another
    // vendor's plugin would look such a pod up in the cluster.
    let args = match (network.wiring.is_some(), network.chooser) {
        (true, Chooser::FirstFile) => {
            format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=cleat;K8S_POD_NAME={NAME}")
        }
        _ => "IgnoreUnknown=1".into(),
    };
    let invalid = |problem| Error::new(Code::ENVIRONMENT, problem);
    Ok(Target {
        container: format!("{NAME}-{}-{port}", std::process::id())
            .parse()
            .map_err(invalid)?,
        ifname: "eth0".parse().map_err(invalid)?,
        netns: pod.path(),
        args: Args(args),
        capability_args: json!({ "portMappings": [{ "hostPort": port, "containerPort": port, "protocol": "tcp" }] }),
    })
}
