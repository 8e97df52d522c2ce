//! Who is measured, and the programs that a runtime runs for each of them.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Pod, paths};
use serde_json::{Value, json};

/// Holds a full bridge of pods.
const SUBNET: &str = "10.1.0.0/22";
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);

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

/// One run of a program, with its input ready so that the driver does no work on the clock.
pub struct Step {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub input: String,
}

impl Step {
    pub fn plugin(plugins: &Path, verb: &str, pod: &Pod, config: Value) -> Step {
        let env = vec![
            ("CNI_COMMAND", verb.into()),
            ("CNI_CONTAINERID", pod.container_id.clone()),
            ("CNI_NETNS", pod.cni_netns.clone()),
            ("CNI_IFNAME", pod.ifname.clone()),
            (
                "CNI_ARGS",
                format!(
                    "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={}",
                    pod.name()
                ),
            ),
            ("CNI_PATH", plugins.display().to_string()),
        ];
        let program = plugins.join(config["type"].as_str().expect("a plugin has a type"));
        Step {
            program,
            args: vec![],
            env,
            input: lists::single(config).to_string(),
        }
    }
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
        let peers = kinds.iter().filter_map(|&kind| {
            let name = match kind {
                Kind::Cleat => return None,
                Kind::Nftables if !reference_has_nftables() => return None,
                Kind::Iptables => format!("{}, iptables", reference_name()),
                Kind::Nftables => format!("{}, nftables", reference_name()),
                Kind::Netavark => first_line(Command::new(netavark()).arg("--version")),
            };
            Some(Contender { kind, name })
        });
        [Contender::cleat()].into_iter().chain(peers).collect()
    }

    /// The programs that attach pod number `index` (ADD) or detach it (DEL), in order.
    pub fn steps(&self, verb: &str, index: u16, pod: &Pod, cleat_dir: &Path) -> Vec<Step> {
        let mappings = &pod.capabilities["portMappings"];
        let (plugins, backend) = match self.kind {
            Kind::Cleat => (cleat_dir.into(), None),
            Kind::Iptables => (paths::reference_dir(), Some("iptables")),
            Kind::Nftables => (paths::reference_dir(), Some("nftables")),
            Kind::Netavark => return vec![netavark_step(verb, index, pod, mappings)],
        };
        let mut configs = vec![
            lists::bridge(SUBNET).with(json!({"ipMasqBackend": backend})),
            lists::portmap()
                .with(json!({"backend": backend, "runtimeConfig": {"portMappings": mappings}})),
        ];
        if verb == "DEL" {
            configs.reverse();
        }
        configs
            .into_iter()
            .map(|config| Step::plugin(&plugins, verb, pod, config))
            .collect()
    }
}

/// netavark leaves the choice of an address to podman, so that work is not in its figures.
fn netavark_step(verb: &str, index: u16, pod: &Pod, mappings: &Value) -> Step {
    let address = Ipv4Addr::from_bits(GATEWAY.to_bits() + 1 + u32::from(index));
    let ports = mappings.as_array().into_iter().flatten().map(|mapping| {
        json!({
            "host_ip": "", "host_port": mapping["hostPort"], "container_port": mapping["containerPort"],
            "protocol": mapping["protocol"], "range": 1,
        })
    });
    let input = json!({
        "container_id": pod.container_id, "container_name": pod.name(),
        "port_mappings": ports.collect::<Value>(),
        "networks": {"testnet": {"interface_name": pod.ifname, "static_ips": [address]}},
        "network_info": {"testnet": {
            "name": "testnet", "id": "ab".repeat(32), "driver": "bridge", "network_interface": "cni0",
            "subnets": [{"subnet": SUBNET, "gateway": GATEWAY}],
            "ipv6_enabled": false, "internal": false, "dns_enabled": false,
            "ipam_options": {"driver": "host-local"},
        }},
    });
    let action = if verb == "ADD" { "setup" } else { "teardown" };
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
        env: vec![],
        input: input.to_string(),
    }
}

fn netavark() -> PathBuf {
    paths::peer("lib/podman/netavark")
}

/// Debian's build does not know its version.
fn reference_name() -> String {
    let about = first_line(&mut Command::new(paths::reference_dir().join("bridge")));
    match about.rsplit_once(" v") {
        Some((_, version)) if version.starts_with(char::is_numeric) => {
            format!("reference {version}")
        }
        _ => "reference".into(),
    }
}

/// An older reference would ignore the key and use iptables.
fn reference_has_nftables() -> bool {
    let binary =
        fs::read(paths::reference_dir().join("bridge")).expect("the reference has a bridge plugin");
    String::from_utf8_lossy(&binary).contains("ipMasqBackend")
}

fn first_line(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        .lines()
        .next()
        .unwrap_or("")
        .into()
}
