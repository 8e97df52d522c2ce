//! A pod's addresses, held in the kernel as alternative names of its host link.
//!
//! Two links cannot share a name, and a name ends with its link. So the kernel itself refuses a duplicate
//! address, whatever became of the lease store, and a claim cannot go stale.

use std::net::IpAddr;

use cleat_cni::{Error, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Tolerate};

use super::life::Fading;
use super::{Record, Tag};
use crate::Node;
use crate::node::Mark;
use crate::node::census::FarEnd;

const PREFIX: &str = "cleat-ip-";
/// Beyond this many unknown link indexes, listing all links is quicker than asking for each.
const FEW_LINKS: u32 = 64;

/// Where an address must be unique: one VLAN of one bridge, or among the node's routed pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Segment {
    /// The bridge's index, or 0.
    pub bridge: u32,
    pub vlan: u16,
    /// The index of the link by which the node itself is on it, or 0.
    pub node_link: u32,
}

impl Segment {
    fn name(self, ip: IpAddr) -> String {
        format!(
            "{PREFIX}{}.{}-{}",
            self.bridge,
            self.vlan.max(1),
            ip.to_string().replace(':', "_")
        )
    }

    pub fn holder(self, node: &Node, ip: IpAddr) -> Result<Option<Link>> {
        Ok(node.rtnl()?.link(&self.name(ip))?)
    }

    /// Whether the node itself has the address, as it has a former gateway while older pods use that.
    pub fn is_the_nodes(self, node: &Node, ip: IpAddr) -> Result<bool> {
        Ok(match (self.bridge, self.node_link) {
            (0, _) => node.rtnl()?.route_to(ip)?.is_some_and(|route| route.local),
            (_, 0) => false,
            (_, link) => node
                .rtnl()?
                .addresses(link)?
                .iter()
                .any(|address| address.network.ip() == ip),
        })
    }

    /// Fails if a pod other than the one behind `own` holds the address, and is not just about to go.
    pub fn await_free(self, node: &Node, ip: IpAddr, own: &Link, remedy: &str) -> Result<()> {
        let Some(holder) = self
            .holder(node, ip)?
            .filter(|holder| holder.index != own.index)
        else {
            return Ok(());
        };
        if Fading::await_any(node, Fading::of_link(node, &holder)?.as_slice())? {
            return Ok(());
        }
        let record = Tag::of_link(&holder)
            .map(|tag| Record::load(node, &tag))
            .transpose()?
            .flatten();
        let who = record.map_or(format!("the pod behind {}", holder.name), |record| {
            record.describe()
        });
        Err(Error::conflict(format!(
            "the address {ip} is held by {who}; stop that, or {remedy}"
        )))
    }

    /// Returns false if the address is claimed already.
    pub fn claim(self, node: &Node, link: &Link, ip: IpAddr) -> Result<bool> {
        Ok(node.rtnl()?.add_altname(link, &self.name(ip))?)
    }
}

pub fn held_by(link: &Link) -> Vec<IpAddr> {
    let address = |name: &String| {
        name.strip_prefix(PREFIX)?
            .split_once('-')?
            .1
            .replace('_', ":")
            .parse()
            .ok()
    };
    link.altnames.iter().filter_map(address).collect()
}

/// Claims the addresses of pods that other plugins have attached. The kernel numbers links in order, so
/// unless `all` are wanted, only those between the last such look and our `newest` link are examined.
pub fn adopt_foreign_pods(node: &Node, newest: &Link, all: bool) -> Result<()> {
    let (rtnl, bridged) = (node.rtnl()?, newest.master.is_some());
    let mark = if bridged {
        Mark::BridgePortsSeen
    } else {
        Mark::RoutedLinksSeen
    };
    let seen = node.hints()?.get(mark)? as u32;
    let links = if all || seen == 0 || newest.index.abs_diff(seen) > FEW_LINKS {
        rtnl.links()?
    } else {
        (seen + 1..newest.index)
            .filter_map(|index| rtnl.link_at(index).transpose())
            .collect::<Result<_, _>>()?
    };
    for link in links
        .iter()
        .filter(|link| link.master.is_some() == bridged && Tag::of_link(link).is_none())
    {
        let FarEnd::Pod(addresses) = FarEnd::of(node, link)? else {
            continue;
        };
        let bridge = link
            .master
            .map(|index| rtnl.link_at(index))
            .transpose()?
            .flatten();
        // A trunk's addresses are on the pod's own VLAN links, so only a port of few VLANs matters.
        let vlans = if bridge.is_some_and(|bridge| bridge.vlan_filtering) {
            rtnl.vlans(link)?
        } else {
            vec![0]
        };
        for (address, vlan) in addresses
            .iter()
            .flat_map(|address| vlans.iter().take(2).map(move |vlan| (address, *vlan)))
        {
            let segment = Segment {
                bridge: link.master.unwrap_or(0),
                vlan,
                node_link: 0,
            };
            // The link may be gone by now, or have no room for more names.
            rtnl.add_altname(link, &segment.name(address.ip()))
                .tolerate(&[Errno::ENODEV, Errno::EINVAL])?;
        }
    }
    if newest.index > seen || seen - newest.index > FEW_LINKS {
        node.hints()?.set(mark, newest.index.into())
    } else {
        Ok(())
    }
}
