//! Who is measured, and the programs that a runtime runs for each of them.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use clap::ValueEnum;
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Pod, paths};
use serde_json::{Value, json};

use crate::step::{Step, Verb};

/// The subnet is large enough for a full bridge of pods.
pub const SUBNET: &str = "10.1.0.0/22";
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
/// podman's network IDs have this many hex digits.
const NETWORK_ID_DIGITS: usize = 64;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// Cleat alone
    Cleat,
    /// The reference on iptables
    Iptables,
    /// The reference on nftables, if it is recent enough
    Nftables,
    /// netavark on nftables
    Netavark,
    #[value(skip)]
    CleatOnIptables,
    /// Cleat at commit d039a71, which some targets are a fraction of.
    #[value(skip)]
    FirstRelease,
    /// The program in `bench/bare`.
    #[value(skip)]
    Bare,
    /// The same program, which also masquerades, publishes host ports and waits for the link.
    #[value(skip)]
    BareWithRules,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Bridge,
    Ptp,
}

impl Interface {
    pub fn name(self) -> &'static str {
        match self {
            Interface::Bridge => "bridge",
            Interface::Ptp => "ptp",
        }
    }
}

pub struct Contender {
    pub kind: Kind,
    pub name: String,
    pub interface: Interface,
}

impl Contender {
    pub fn cleat() -> Contender {
        Contender::of(Kind::Cleat)
    }

    pub fn of(kind: Kind) -> Contender {
        let name = match kind {
            Kind::Cleat | Kind::CleatOnIptables => "Cleat".into(),
            Kind::FirstRelease => "The first release".into(),
            Kind::Bare => "The bare program".into(),
            Kind::BareWithRules => "The bare program with rules".into(),
            Kind::Iptables => format!("{}, iptables", reference_name()),
            Kind::Nftables => format!("{}, nftables", reference_name()),
            Kind::Netavark => first_line(Command::new(netavark()).arg("--version")),
        };
        Contender {
            kind,
            name,
            interface: Interface::Bridge,
        }
    }

    /// Cleat, and then the peers among `kinds` that this machine has.
    pub fn available(kinds: &[Kind]) -> Vec<Contender> {
        let mut contenders = vec![Contender::cleat()];
        for &kind in kinds {
            if kind != Kind::Cleat && (kind != Kind::Nftables || reference_has_nftables()) {
                contenders.push(Contender::of(kind));
            }
        }
        contenders
    }

    /// The `cleat` command on the contender's node.
    pub fn cleat_program(&self) -> PathBuf {
        match self.kind {
            Kind::FirstRelease => first_release(),
            _ => paths::cleat(),
        }
    }

    /// The calls that attach or detach pod number `index`, in order.
    pub fn steps(&self, verb: Verb, index: u16, pod: &Pod, cleat_dir: &Path) -> Vec<Step> {
        let attach = format!("{} {} {GATEWAY}", self.interface.name(), address_of(index));
        let steps = |dir: &Path, backend| plugin_steps(self.interface, verb, pod, dir, backend);
        match self.kind {
            Kind::Cleat | Kind::FirstRelease => steps(cleat_dir, None),
            Kind::CleatOnIptables => steps(cleat_dir, Some("iptables")),
            Kind::Iptables => steps(&paths::reference_dir(), Some("iptables")),
            Kind::Nftables => steps(&paths::reference_dir(), Some("nftables")),
            Kind::Bare => vec![bare_step(pod, &attach), bare_step(pod, "")],
            Kind::BareWithRules => bare_steps_with_rules(verb, &attach, index, pod),
            Kind::Netavark => vec![netavark_step(verb, pod, &netavark_input(index, pod))],
        }
    }

    /// The one call that puts pod number `index` on the LAN with a macvlan, or takes it off.
    pub fn macvlan_step(&self, verb: Verb, index: u16, pod: &Pod, cleat_dir: &Path) -> Step {
        let ipam = lists::host_local(SUBNET).with(json!({"routes": [{"dst": "0.0.0.0/0"}]}));
        let config = json!({"type": "macvlan", "master": MASTER, "ipam": ipam});
        match self.kind {
            Kind::Cleat | Kind::CleatOnIptables | Kind::FirstRelease => {
                Step::plugin(cleat_dir, verb, pod, config)
            }
            Kind::Bare | Kind::BareWithRules => panic!("the bare program makes only veths"),
            Kind::Iptables | Kind::Nftables => {
                Step::plugin(&paths::reference_dir(), verb, pod, config)
            }
            Kind::Netavark => {
                let network = json!({"driver": "macvlan", "network_interface": MASTER});
                let changes = json!({"network_info": {"testnet": network}});
                netavark_step(verb, pod, &netavark_input(index, pod).with(changes))
            }
        }
    }
}

/// The calls of the interface's plugin and of portmap. With no `backend`, they use their default.
fn plugin_steps(
    interface: Interface,
    verb: Verb,
    pod: &Pod,
    plugin_dir: &Path,
    backend: Option<&str>,
) -> Vec<Step> {
    let first = match interface {
        Interface::Bridge => lists::bridge(SUBNET),
        Interface::Ptp => lists::ptp(SUBNET),
    };
    let first = first.with(json!({"ipMasq": true, "ipMasqBackend": backend}));
    let portmap = lists::portmap().with(json!({
        "backend": backend,
        "runtimeConfig": {"portMappings": pod.capabilities["portMappings"]},
    }));
    let mut steps = vec![
        Step::plugin(plugin_dir, verb, pod, first),
        Step::plugin(plugin_dir, verb, pod, portmap),
    ];
    if verb == Verb::Del {
        steps.reverse();
    }
    steps
}

/// The bare program runs twice, as for a list of two plugins.
fn bare_step(pod: &Pod, line: &str) -> Step {
    let program = env::var_os("CLEAT_BARE").expect("scripts/bench sets CLEAT_BARE");
    Step {
        program: program.into(),
        args: line.split_whitespace().map(String::from).collect(),
        env: vec![("CNI_NETNS", pod.cni_netns.clone())],
        input: "{}".into(),
    }
}

/// The pod's host ports are a range. Only they have a DEL.
fn bare_steps_with_rules(verb: Verb, attach: &str, index: u16, pod: &Pod) -> Vec<Step> {
    let mappings = pod.capabilities["portMappings"].as_array().expect("a list");
    let [first, last] = [0, mappings.len() - 1].map(|place| &mappings[place]["hostPort"]);
    let ports = format!("{} {first} {last}", address_of(index));
    match verb {
        Verb::Add => vec![
            bare_step(pod, &format!("{attach} masquerade")),
            bare_step(pod, &format!("publish {ports}")),
        ],
        Verb::Del => vec![bare_step(pod, &format!("withdraw {ports}"))],
    }
}

/// For a contender that chooses no address itself.
pub fn address_of(index: u16) -> Ipv4Addr {
    Ipv4Addr::from_bits(GATEWAY.to_bits() + 1 + u32::from(index))
}

fn netavark_step(verb: Verb, pod: &Pod, input: &Value) -> Step {
    let action = match verb {
        Verb::Add => "setup",
        Verb::Del => "teardown",
    };
    let args = [
        "--firewall-driver",
        "nftables",
        "--config",
        "/run/netavark",
        action,
        &pod.cni_netns,
    ];
    Step {
        program: netavark(),
        args: args.map(String::from).into(),
        env: Vec::new(),
        input: input.to_string(),
    }
}

/// netavark leaves the choice of an address to podman, so that work is not in its figures.
fn netavark_input(index: u16, pod: &Pod) -> Value {
    let address = address_of(index);
    let mut port_mappings = Vec::new();
    if let Some(Value::Array(mappings)) = pod.capabilities.get("portMappings") {
        for mapping in mappings {
            port_mappings.push(json!({
                "host_ip": "",
                "host_port": mapping["hostPort"],
                "container_port": mapping["containerPort"],
                "protocol": mapping["protocol"],
                "range": 1,
            }));
        }
    }
    let network = json!({
        "name": "testnet",
        "id": "ab".repeat(NETWORK_ID_DIGITS / 2),
        "driver": "bridge",
        "network_interface": "cni0",
        "subnets": [{"subnet": SUBNET, "gateway": GATEWAY}],
        "ipv6_enabled": false,
        "internal": false,
        "dns_enabled": false,
        "ipam_options": {"driver": "host-local"},
    });
    json!({
        "container_id": pod.container_id,
        "container_name": pod.name(),
        "port_mappings": port_mappings,
        "networks": {"testnet": {"interface_name": pod.ifname, "static_ips": [address]}},
        "network_info": {"testnet": network},
    })
}

fn netavark() -> PathBuf {
    paths::peer("lib/podman/netavark")
}

/// An optimised build, unlike the one that the tests of upgrades use.
fn first_release() -> PathBuf {
    let path = env::var_os("CLEAT_BASELINE_BIN").expect("scripts/bench sets CLEAT_BASELINE_BIN");
    let path = std::path::absolute(path).expect("CLEAT_BASELINE_BIN is a path");
    let remedy = "run `scripts/setup bench`, or set CLEAT_BASELINE_BIN";
    assert!(path.exists(), "{} is missing: {remedy}", path.display());
    path
}

fn reference_bridge() -> PathBuf {
    paths::reference_dir().join("bridge")
}

/// The name includes the version, unless the build does not know it. Debian's does not.
fn reference_name() -> String {
    let banner = first_line(&mut Command::new(reference_bridge()));
    if let Some((_, version)) = banner.rsplit_once(" v")
        && version.starts_with(char::is_numeric)
    {
        return format!("reference {version}");
    }
    "reference".into()
}

/// Looks for the key in the binary, because an older reference would ignore it and use iptables.
fn reference_has_nftables() -> bool {
    let binary = fs::read(reference_bridge()).expect("the reference has a bridge plugin");
    String::from_utf8_lossy(&binary).contains("ipMasqBackend")
}

/// The first line that the command prints, on standard output or else on standard error.
fn first_line(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&printed);
    text.lines().next().unwrap_or_default().into()
}
