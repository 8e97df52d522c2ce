//! Whether a node needs its rules in iptables rather than in our own nftables tables.

use std::path::Path;

use cleat_cni::Result;
use cleat_net::iptables::{Edit, Flavour, Iptables};
use cleat_net::{Family, tool};

/// Why the node needs the iptables backend, as far as can be seen from here.
pub fn for_iptables() -> Result<Option<String>> {
    for (user, program, trace) in [
        ("nerdctl", "nerdctl", "/var/lib/nerdctl"),
        ("Lima", "lima-guestagent", "/mnt/lima-cidata"),
    ] {
        if tool::find(program).is_some() || Path::new(trace).exists() {
            return Ok(Some(format!(
                "{user} is installed, and reads iptables to find the ports in use"
            )));
        }
    }
    let nft = cleat_net::nft::Nft::open()?;
    for family in Family::BOTH {
        for flavour in [Flavour::Nft, Flavour::Legacy] {
            // Reading a table that is not in use would load it.
            let program = Iptables::find(family, Some(flavour))
                .filter(|_| flavour.has_table(&nft, family, "nat"));
            if let Some(rule) = program
                .map(|program| program.read("nat"))
                .transpose()?
                .as_ref()
                .and_then(exemption)
            {
                return Ok(Some(format!(
                    "iptables exempts traffic from masquerading, with `-t nat -A {rule}`"
                )));
            }
        }
    }
    Ok(None)
}

/// An admin's rule that ends POSTROUTING without NAT. Our own table would masquerade that traffic all the same.
fn exemption(nat: &Edit) -> Option<&str> {
    let mut chains = vec!["POSTROUTING"];
    let mut next = 0;
    while let Some(chain) = chains.get(next).copied() {
        for rule in nat
            .saved()
            .filter(|rule| rule.split(' ').next() == Some(chain) && !rule.contains("flanneld masq"))
        {
            match rule.rsplit_once(" -j ").map(|(_, target)| target) {
                Some("ACCEPT") => return Some(rule),
                Some("RETURN") if next == 0 => return Some(rule),
                Some(target)
                    if nat.has_chain(target)
                        && !is_managed(target)
                        && !chains.contains(&target) =>
                {
                    chains.push(target)
                }
                _ => {}
            }
        }
        next += 1;
    }
    None
}

fn is_managed(chain: &str) -> bool {
    [
        "CNI-", "KUBE-", "FLANNEL-", "cali-", "CILIUM_", "NETAVARK", "DOCKER",
    ]
    .iter()
    .any(|prefix| chain.starts_with(prefix))
}
