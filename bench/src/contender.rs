//! Who is measured, and the programs that a runtime runs for each of them.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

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
}

pub struct Contender {
    pub kind: Kind,
    pub name: String,
}

impl Contender {
    pub fn cleat() -> Contender {
        Contender {
            kind: Kind::Cleat,
            name: "Cleat".into(),
        }
    }

    /// Cleat, and then the peers among `kinds` that this machine has.
    pub fn available(kinds: &[Kind]) -> Vec<Contender> {
        let mut contenders = vec![Contender::cleat()];
        for &kind in kinds {
            let name = match kind {
                Kind::Cleat => continue,
                Kind::Nftables if !reference_has_nftables() => continue,
                Kind::Iptables => format!("{}, iptables", reference_name()),
                Kind::Nftables => format!("{}, nftables", reference_name()),
                Kind::Netavark => first_line(Command::new(netavark()).arg("--version")),
            };
            contenders.push(Contender { kind, name });
        }
        contenders
    }

    /// The calls that attach or detach pod number `index`, in order.
    pub fn steps(&self, verb: Verb, index: u16, pod: &Pod, cleat_dir: &Path) -> Vec<Step> {
        match self.kind {
            Kind::Cleat => plugin_steps(verb, pod, cleat_dir, None),
            Kind::Iptables => plugin_steps(verb, pod, &paths::reference_dir(), Some("iptables")),
            Kind::Nftables => plugin_steps(verb, pod, &paths::reference_dir(), Some("nftables")),
            Kind::Netavark => vec![netavark_step(verb, pod, &netavark_input(index, pod))],
        }
    }

    /// The one call that puts pod number `index` on the LAN with a macvlan, or takes it off.
    pub fn macvlan_step(&self, verb: Verb, index: u16, pod: &Pod, cleat_dir: &Path) -> Step {
        let ipam = lists::host_local(SUBNET).with(json!({"routes": [{"dst": "0.0.0.0/0"}]}));
        let config = json!({"type": "macvlan", "master": MASTER, "ipam": ipam});
        match self.kind {
            Kind::Cleat => Step::plugin(cleat_dir, verb, pod, config),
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

/// The calls of bridge and portmap. With no `backend`, the plugins use their default.
fn plugin_steps(verb: Verb, pod: &Pod, plugin_dir: &Path, backend: Option<&str>) -> Vec<Step> {
    let bridge = lists::bridge(SUBNET).with(json!({"ipMasqBackend": backend}));
    let portmap = lists::portmap().with(json!({
        "backend": backend,
        "runtimeConfig": {"portMappings": pod.capabilities["portMappings"]},
    }));
    let mut steps = vec![
        Step::plugin(plugin_dir, verb, pod, bridge),
        Step::plugin(plugin_dir, verb, pod, portmap),
    ];
    if verb == Verb::Del {
        steps.reverse();
    }
    steps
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
    let first_address = GATEWAY.to_bits() + 1;
    let address = Ipv4Addr::from_bits(first_address + u32::from(index));
    let mut port_mappings = Vec::new();
    if let Some(mappings) = pod.capabilities["portMappings"].as_array() {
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
