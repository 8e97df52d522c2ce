//! The probe's options, and its steps from attaching the pod to detaching it.

use std::net::SocketAddr;

use cleat_cni::{Args, Code, Error, Outcome, Result, text};
use cleat_net::Namespace;
use serde_json::json;

use super::host_port::{self, ReservedPort};
use super::report::{Report, Tested, passed, skipped};
use super::{dns, gateway, signals};
use crate::advertisements;
use crate::output::listed;
use crate::runtime::{Runtime, Target};
use crate::survey::{Chooser, Network, Survey};

const POD_NAME: &str = "cleat-probe";
const NO_DNS_SERVER: &str = "give a server with --dns";

#[derive(clap::Args)]
pub struct Probe {
    /// Attach a throwaway pod, and test its gateway and a host port
    #[arg(long)]
    probe: bool,
    /// Also ask this DNS server, from the pod, for a small and a large answer
    #[arg(long, requires = "probe", value_name = "ADDRESS", value_parser = dns::parse_server)]
    dns: Option<SocketAddr>,
    /// A name that has a large answer on that server [default: the root's keys]
    #[arg(long, requires = "dns", value_name = "NAME", value_parser = dns::parse_name)]
    dns_name: Option<simple_dns::Name<'static>>,
    /// The network to probe [default: the first]
    #[arg(long, requires = "probe", value_name = "NAME")]
    network: Option<String>,
}

impl Probe {
    pub fn is_wanted(&self) -> bool {
        self.probe
    }

    /// An error means that the probe could not be made, or was interrupted.
    pub fn run(&self, survey: &Survey) -> Result<Report> {
        let network = self.choose_network(survey)?;
        if let Some(resource) = fixed_resource(network) {
            return Err(Error::conflict(format!(
                "{} gives its pod {resource}, which a probe would take; choose another with --network",
                network.list.name
            )));
        }
        if advertisements::would_forward_ipv6(survey, network)
            && let Some(threat) = advertisements::threat(survey)?
            && !threat.is_route_gone
        {
            return Err(Error::conflict(format!(
                "it would end the node's IPv6 default route; first set accept_ra of {} to 2",
                threat.link.name
            )));
        }
        signals::hold()?;
        let pod = Namespace::create()?;
        let port = ReservedPort::new()?;
        let target = target(network, &pod, port.number)?;
        let runtime = Runtime {
            list: &network.list,
            path: &network.plugin_path,
        };
        let mut report = Report {
            network: network.list.name.to_string(),
            steps: Vec::new(),
        };

        let result = runtime.attach(&target).map_err(|(error, _)| error);
        let outcome = match &result {
            Ok(result) => Outcome::from_json(result),
            Err(error) => Err(error.clone()),
        };
        match outcome {
            Ok(outcome) => {
                report.note("attach", passed(describe_addresses(&outcome)));
                run_step(&mut report, "gateway", || {
                    gateway::test(network, &pod, &outcome)
                });
                run_step(&mut report, "host port", || {
                    host_port::test(network, &pod, &outcome, port.number)
                });
                run_step(&mut report, "small DNS answer", || {
                    self.test_small_answer(&pod)
                });
                run_step(&mut report, "large DNS answer", || {
                    self.test_large_answer(&pod)
                });
                match runtime.detach_fully(&target, result.as_ref().ok()) {
                    Ok(()) => report.note("detach", passed("the pod is gone".into())),
                    Err(error) => report.note("detach", Err(error)),
                }
            }
            Err(error) => {
                report.note("attach", Err(error));
                // After a failed ADD, a DEL that fails for the same cause is not worth reporting.
                let _ = runtime.detach_fully(&target, result.as_ref().ok());
            }
        }

        if signals::is_interrupted() {
            return Err(Error::new(
                Code::TRY_AGAIN,
                "the probe was interrupted, and has cleaned up",
            ));
        }
        Ok(report)
    }

    fn test_small_answer(&self, pod: &Namespace) -> Tested {
        match self.dns {
            Some(server) => dns::test_small_answer(pod, server),
            None => skipped(NO_DNS_SERVER),
        }
    }

    fn test_large_answer(&self, pod: &Namespace) -> Tested {
        match self.dns {
            Some(server) => dns::test_large_answer(pod, server, self.dns_name.as_ref()),
            None => skipped(NO_DNS_SERVER),
        }
    }

    fn choose_network<'a>(&self, survey: &'a Survey) -> Result<&'a Network> {
        let Some(name) = &self.network else {
            // The list that containerd or CRI-O takes is preferred to any other.
            let first = survey
                .in_effect()
                .min_by_key(|network| network.chooser != Chooser::FirstFile);
            return first.ok_or_else(|| {
                Error::new(Code::CONFIG, "the node has no network; see `cleat ls`")
            });
        };
        let named = survey.network_named(name);
        named.ok_or_else(|| {
            let name = text::quoted(name);
            let problem = format!("the node has no network named {name}; see `cleat ls`");
            Error::new(Code::CONFIG, problem)
        })
    }
}

/// Runs a test and notes its result, unless an earlier step has failed or a signal to stop has come.
fn run_step(report: &mut Report, step: &'static str, test: impl FnOnce() -> Tested) {
    if !signals::is_interrupted() && !report.has_failed() {
        report.note(step, test());
    }
}

/// What a second pod on the network would take from the one that it is meant for.
fn fixed_resource(network: &Network) -> Option<&'static str> {
    let requests_address = match &network.ipam {
        Some(ipam) => ipam.requested.iter().any(Option::is_some),
        None => false,
    };
    if requests_address || network.has_plugin("static") {
        Some("a fixed address")
    } else if network.has_plugin("host-device") {
        Some("a device of the node")
    } else {
        None
    }
}

fn describe_addresses(outcome: &Outcome) -> String {
    if outcome.ips.is_empty() {
        return "the pod has no address".into();
    }
    let addresses = outcome.ips.iter().map(|ip| ip.address.ip());
    format!("the pod has {}", listed(addresses))
}

fn target(network: &Network, pod: &Namespace, port: u16) -> Result<Target> {
    // The pod may be the one that creates the bridge, which must come out as it would for the runtime's pods. So
    // it has a Kubernetes name, but not for another vendor's plugin, which would look that up in the cluster.
    let args = if network.veth_plugin.is_some() && network.chooser == Chooser::FirstFile {
        format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=cleat;K8S_POD_NAME={POD_NAME}")
    } else {
        "IgnoreUnknown=1".into()
    };
    let container = format!("{POD_NAME}-{}-{port}", std::process::id());
    let mapping = json!({ "hostPort": port, "containerPort": port, "protocol": "tcp" });
    let invalid = |problem| Error::new(Code::ENVIRONMENT, problem);
    Ok(Target {
        container: container.parse().map_err(invalid)?,
        ifname: "eth0".parse().map_err(invalid)?,
        netns: pod.path(),
        args: Args(args),
        capability_args: json!({ "portMappings": [mapping] }),
    })
}
