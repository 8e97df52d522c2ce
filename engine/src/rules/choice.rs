//! Whether a node needs its rules in iptables rather than in our own nftables tables.

use std::path::Path;

use cleat_cni::Result;
use cleat_net::iptables::{Edit, Flavour, Iptables};
use cleat_net::nft::Nft;
use cleat_net::{Family, tool};

/// Software that reads iptables to find the host ports in use.
struct PortReader {
    name: &'static str,
    program: &'static str,
    /// Shows that it is installed, even if its program is not on PATH.
    directory: &'static str,
}

const PORT_READERS: [PortReader; 2] = [
    PortReader {
        name: "nerdctl",
        program: "nerdctl",
        directory: "/var/lib/nerdctl",
    },
    PortReader {
        name: "Lima",
        program: "lima-guestagent",
        directory: "/mnt/lima-cidata",
    },
];

/// Chains whose names start with one of these are written by a program, and not by an admin.
const MANAGED_PREFIXES: [&str; 7] = [
    "CNI-", "KUBE-", "FLANNEL-", "cali-", "CILIUM_", "NETAVARK", "DOCKER",
];
/// The comment on the rules that flanneld writes directly into POSTROUTING.
const FLANNELD_COMMENT: &str = "flanneld masq";
const POSTROUTING: &str = "POSTROUTING";

/// Why the node needs the iptables backend, as far as can be seen from here.
pub fn reason_for_iptables() -> Result<Option<String>> {
    for reader in PORT_READERS {
        if tool::find(reader.program).is_some() || Path::new(reader.directory).exists() {
            return Ok(Some(format!(
                "{} is installed, and reads iptables to find the ports in use",
                reader.name
            )));
        }
    }
    let nft = Nft::open()?;
    for family in Family::BOTH {
        for flavour in [Flavour::Nft, Flavour::Legacy] {
            let Some(program) = Iptables::find(family, Some(flavour)) else {
                continue;
            };
            // Reading a table that is not in use would load it.
            if !flavour.has_table(&nft, family, "nat") {
                continue;
            }
            if let Some(rule) = exemption(&program.read("nat")?) {
                return Ok(Some(format!(
                    "iptables exempts traffic from masquerading, with `-t nat -A {rule}`"
                )));
            }
        }
    }
    Ok(None)
}

/// An admin's rule that ends POSTROUTING without NAT. Our own table would masquerade that traffic
/// all the same.
fn exemption(nat: &Edit) -> Option<&str> {
    // The list grows as jumps to the admin's own chains are found.
    let mut chains = vec![POSTROUTING];
    let mut next = 0;
    while let Some(&chain) = chains.get(next) {
        for rule in nat.saved() {
            if rule.split(' ').next() != Some(chain) || rule.contains(FLANNELD_COMMENT) {
                continue;
            }
            let Some((_, target)) = rule.rsplit_once(" -j ") else {
                continue;
            };
            if target == "ACCEPT" || (target == "RETURN" && chain == POSTROUTING) {
                return Some(rule);
            }
            if nat.has_chain(target) && !is_managed(target) && !chains.contains(&target) {
                chains.push(target);
            }
        }
        next += 1;
    }
    None
}

fn is_managed(chain: &str) -> bool {
    let mut prefixes = MANAGED_PREFIXES.iter();
    prefixes.any(|prefix| chain.starts_with(prefix))
}
