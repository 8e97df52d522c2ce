//! What we know about a bridge, or a VLAN's gateway link, beyond what the kernel keeps.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::PathBuf;

use cleat_cni::{Cidr, IoContext, Result};
use cleat_ipam::store;
use cleat_net::rtnl::Link;
use serde::{Deserialize, Serialize};

use crate::Node;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The gateways that the latest ADD's config calls for.
    pub current: Vec<Cidr>,
    /// The addresses that we added or adopted, and so may remove. Before Linux 5.18 this is their only mark.
    pub ours: Vec<Cidr>,
    pub mtu: Option<u32>,
}

/// Filed by index, so that a bridge made again under the same name starts afresh. The 1 is the format.
fn path(node: &Node, link: &Link) -> Result<PathBuf> {
    Ok(node
        .directory()?
        .join(format!("bridge-{}.1.json", link.index)))
}

impl Ledger {
    pub fn load(node: &Node, link: &Link) -> Result<Option<Ledger>> {
        let path = path(node, link)?;
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            contents => Ok(Some(
                serde_json::from_slice(&contents.on("read", &path)?).unwrap_or_default(),
            )),
        }
    }

    /// Notes that the bridge has been prepared, without touching what another call has written.
    pub(super) fn begin(node: &Node, link: &Link) -> Result<()> {
        node.create(&path(node, link)?, |path| {
            OpenOptions::new().append(true).create(true).open(path)
        })
        .map(drop)
    }

    /// The caller holds the bridge's lock, exclusively.
    pub(super) fn save(&self, node: &Node, link: &Link) -> Result<()> {
        let path = path(node, link)?;
        let fresh = path.with_extension("new");
        node.create(&fresh, |fresh| fs::write(fresh, serde_json::to_vec(self)?))?;
        fs::rename(&fresh, &path).on("write", &path)
    }

    pub(super) fn remove(node: &Node, link: &Link) -> Result<()> {
        store::remove(&path(node, link)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        let saved = r#"{"current":["10.1.0.1/24"],"ours":["10.1.0.1/24","fd00::1/64"],"mtu":1450}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<super::Ledger>(saved).unwrap()).unwrap(),
            saved
        );
    }
}
