//! What we know about a bridge, or about its link into a VLAN, beyond what the kernel keeps.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::{Cidr, IoContext, Result};
use cleat_ipam::files;
use cleat_net::rtnl::Link;
use serde::{Deserialize, Serialize};

use crate::node::Node;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The gateways that the latest ADD's config calls for.
    pub current: Vec<Cidr>,
    /// The addresses that we added or adopted, and so may remove. Before Linux 5.18 the kernel
    /// cannot mark an address, and only this list does.
    pub ours: Vec<Cidr>,
    /// The MTU that the latest ADD's config calls for.
    pub mtu: Option<u32>,
    /// The gateways that another machine on the bridge has, and that the node must not take.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routers: Vec<IpAddr>,
}

/// The name has the link's index, so that a bridge which is made again starts afresh. The 1 is the
/// format.
fn path(node: &Node, link: &Link) -> Result<PathBuf> {
    let name = format!("bridge-{}.1.json", link.index);
    Ok(node.directory()?.join(name))
}

impl Ledger {
    /// `None` means that no ADD of ours has prepared the link yet.
    pub fn load(node: &Node, link: &Link) -> Result<Option<Ledger>> {
        let path = path(node, link)?;
        match fs::read(&path) {
            Ok(contents) => Ok(Some(serde_json::from_slice(&contents).unwrap_or_default())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).on("read", &path),
        }
    }

    pub fn load_or_empty(node: &Node, link: &Link) -> Result<Ledger> {
        Ok(Ledger::load(node, link)?.unwrap_or_default())
    }

    /// Notes that the link has been prepared, without touching what another call has written.
    pub fn begin(node: &Node, link: &Link) -> Result<()> {
        let mut options = OpenOptions::new();
        options.append(true).create(true);
        node.create(&path(node, link)?, |path| options.open(path))?;
        Ok(())
    }

    /// The caller holds the lock on the bridge's ports, exclusively.
    pub fn save(&self, node: &Node, link: &Link) -> Result<()> {
        let path = path(node, link)?;
        let replacement = path.with_extension("new");
        node.create(&replacement, |path| {
            fs::write(path, serde_json::to_vec(self)?)
        })?;
        fs::rename(&replacement, &path).on("write", &path)
    }

    pub fn remove(node: &Node, link: &Link) -> Result<()> {
        files::remove(&path(node, link)?)
    }
}

#[cfg(test)]
mod tests {
    use super::Ledger;

    #[test]
    fn format_1_opens_whole() {
        let saved = r#"{"current":["10.1.0.1/24"],"ours":["10.1.0.1/24","fd00::1/64"],"mtu":1450}"#;
        let ledger: Ledger = serde_json::from_str(saved).unwrap();
        assert_eq!(serde_json::to_string(&ledger).unwrap(), saved);
    }
}
