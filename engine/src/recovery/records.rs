//! Writing a record for each live pod that has none.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::Link;

use super::pods::{self, Found};
use crate::liveness;
use crate::liveness::nsid;
use crate::node::Node;
use crate::record::{Firewall, Record, names};
use crate::rules;
use crate::rules::iptables::Saved;
use crate::rules::nftables::{self, Orphan};

#[derive(Default)]
pub struct Rebuilt {
    pub saved: usize,
    /// Attachments that another call is working on, and that were left.
    pub busy: usize,
}

/// The caller holds the rules lock.
pub fn rebuild_missing(node: &Node) -> Result<Rebuilt> {
    let mut rebuilt = Rebuilt::default();
    let (replaceable, current): (Vec<Record>, Vec<Record>) =
        (Record::all(node)?.into_iter()).partition(|record| is_replaceable(node, record));
    let orphans = Orphan::living(node, &current)?;
    let pods = pods::without_record(node, &orphans, &replaceable)?;
    if pods.is_empty() {
        return Ok(rebuilt);
    }
    let evidence = Evidence {
        node,
        orphans,
        iptables: node.warn_on_error(Saved::read(node)).unwrap_or_default(),
        paths: node.warn_on_error(nsid::paths(node)).unwrap_or_default(),
    };
    for pod in pods {
        let tag = pod.record.tag();
        let Some(_lock) = tag.try_lock(node)? else {
            rebuilt.busy += 1;
            continue;
        };
        let record = evidence.describe(pod)?;
        if let Some(earlier) = Record::load(node, &tag)? {
            if !replaceable.contains(&earlier) {
                continue;
            }
            Record::remove(node, &tag, &earlier.addresses)?;
        }
        if !record.is_empty() {
            record.become_last_owner(node)?;
            record.save(node)?;
            rebuilt.saved += 1;
        }
    }
    Ok(rebuilt)
}

/// Whether a live pod of the record's names would be a later one than it describes.
fn is_replaceable(node: &Node, record: &Record) -> bool {
    if record.has_host_link() {
        return liveness::is_outdated(node, record).unwrap_or(false);
    }
    !record.unfinished && !rules::is_attached(node, record)
}

/// What is read once for all the pods.
struct Evidence<'a> {
    node: &'a Node,
    orphans: Vec<Orphan>,
    iptables: Saved,
    paths: HashMap<i32, PathBuf>,
}

impl Evidence<'_> {
    fn describe(&self, pod: Found) -> Result<Record> {
        let rtnl = self.node.rtnl()?;
        let mut record = pod.record;
        let tag = record.tag();
        let orphans: Vec<&Orphan> = self.orphans.iter().filter(|o| o.owner.tag == tag).collect();

        record.rebuilt = true;
        if let Some(nsid) = record.nsid {
            let path = self.paths.get(&nsid).map(|path| path.to_string_lossy());
            record.netns = path.unwrap_or_default().into();
            record.stamp = rtnl.stamp_of(nsid).unwrap_or_default();
        }
        record.addresses = self.with_prefixes(&record, &orphans, &pod.ips)?;
        if let Some(link) = &pod.host_link {
            record.shaped = is_shaped(self.node, &record, link)?;
        }
        self.add_rules(&mut record, &orphans)?;
        Ok(record)
    }

    /// A VM's runtime takes the addresses off the interface. Then the pod's rules, or else the
    /// node's gateways, show the subnet.
    fn with_prefixes(
        &self,
        record: &Record,
        orphans: &[&Orphan],
        ips: &[IpAddr],
    ) -> Result<Vec<Cidr>> {
        let rtnl = self.node.rtnl()?;
        let mut in_pod = Vec::new();
        if let Some(nsid) = record.nsid {
            in_pod = rtnl
                .addresses_in(nsid)
                .unwrap_or_default()
                .unwrap_or_default();
        }
        let mut addresses = Vec::new();
        for &ip in ips {
            let seen = in_pod.iter().find(|address| address.network.ip() == ip);
            let mut subnet = orphans
                .iter()
                .find_map(|orphan| orphan.subnet_of(ip))
                .or_else(|| self.iptables.subnet_of(record, ip))
                .or(seen.map(|address| Cidr(address.network)));
            if subnet.is_none() && record.device.as_ref().is_some_and(|d| d.bridge().is_some()) {
                let of_node = rtnl.all_addresses()?.into_iter();
                subnet = of_node
                    .map(|own| Cidr(own.network))
                    .find(|own| own.contains(ip));
            }
            addresses.push(subnet.map_or(Cidr::host(ip), |subnet| subnet.with_ip(ip)));
        }
        Ok(addresses)
    }

    fn add_rules(&self, record: &mut Record, orphans: &[&Orphan]) -> Result<()> {
        if let Some(orphan) = orphans.iter().find(|orphan| !orphan.is_only_conditional()) {
            orphan.describe_in(record);
        }
        self.iptables.describe_in(record);
        if orphans.iter().any(|orphan| orphan.has_conditions()) {
            record.ports = None;
        }
        if record.firewall.is_none()
            && let Some(isolation) = nftables::isolation_of(self.node, record, orphans)?
        {
            record.firewall = Some(Firewall {
                opening: None,
                isolation: Some(isolation),
            });
        }
        Ok(())
    }
}

/// Another vendor's plugin may have qdiscs of its own on its link, so there only our ifb counts.
fn is_shaped(node: &Node, record: &Record, link: &Link) -> Result<bool> {
    let rtnl = node.rtnl()?;
    if let Some(ifb) = rtnl.link(&names::ifb(&record.owner))?
        && rtnl.redirection(link)? == Some(ifb.index)
    {
        return Ok(true);
    }
    if rtnl.link(&names::ingress_ifb(&record.owner))?.is_some() {
        return Ok(true);
    }
    Ok(record.has_host_link() && rtnl.rate_limit(link)?.is_some())
}
