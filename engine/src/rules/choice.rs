//! Whether a node needs its rules in iptables rather than in our own nftables tables.

use std::path::Path;

use cleat_cni::{Cidr, Code, Error, Result};
use cleat_net::iptables::Iptables;
use cleat_net::nft::Nft;
use cleat_net::{Family, tool};

use super::bypass::Bypass;
pub use super::bypass::Purpose;
use crate::node::{Backend, Node, settings};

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

/// Names software on the node that needs the iptables backend.
pub fn reader_of_ports() -> Option<&'static str> {
    let is_installed = |reader: &PortReader| {
        tool::find(reader.program).is_some() || Path::new(reader.directory).exists()
    };
    Some(PORT_READERS.into_iter().find(is_installed)?.name)
}

/// Why the node needs the iptables backend, as far as can be seen from here.
pub fn reason_for_iptables() -> Result<Option<String>> {
    if let Some(name) = reader_of_ports() {
        return Ok(Some(format!(
            "{name} is installed, and reads iptables to find the ports in use"
        )));
    }
    let nft = Nft::open()?;
    for family in Family::BOTH {
        for purpose in [Purpose::HostPorts, Purpose::Masquerade] {
            if let Some(bypass) = Bypass::find(&nft, family, purpose)? {
                return Ok(Some(bypass.describe()));
            }
        }
    }
    Ok(None)
}

/// The backend for a new pod's rules, where its config chooses none.
///
/// If the settings choose none either, each ADD looks at the node. An installer may have been
/// unable to, or have never run, and the admin's rules may have changed since.
pub fn for_new_pod(node: &Node, purpose: Purpose, addresses: &[Cidr]) -> Result<Backend> {
    if let Some(backend) = node.settings.backend {
        return Ok(backend);
    }
    for family in Family::BOTH {
        let mut families = addresses.iter().map(|address| Family::of(address.ip()));
        if families.any(|used| used == family) && needs_iptables(node, family, purpose)? {
            return Ok(Backend::Iptables);
        }
    }
    Ok(Backend::Nftables)
}

fn needs_iptables(node: &Node, family: Family, purpose: Purpose) -> Result<bool> {
    let is_installed = || Iptables::find(family, None).is_some();
    let bypass = match Bypass::find(node.nft()?, family, purpose) {
        Ok(None) => return Ok(false),
        Ok(Some(bypass)) => bypass,
        // Whatever the table holds, iptables respects it.
        Err(_) if is_installed() => return Ok(true),
        Err(error) => return Err(error),
    };
    if is_installed() {
        return Ok(true);
    }
    let problem = format!(
        "{}, and is not on PATH; put it there, or set `backend` to nftables in {} to overrule that",
        bypass.describe(),
        settings::FILE
    );
    if bypass.has_guarded_ports {
        return Err(Error::new(Code::IO, problem));
    }
    // Without iptables the reference uses nftables too.
    node.warn(&problem);
    Ok(false)
}
