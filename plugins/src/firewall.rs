//! `firewall`: lets a pod's traffic through the node's own firewall, and keeps bridges apart.

use cleat_cni::{Call, Code, Error, Outcome, Result, json};
use cleat_net::firewalld::Firewalld;
use cleat_net::{Family, iptables::flavours_dropping_forwarded};
use serde::Deserialize;

use crate::attachment::teardown::{Reason, Teardown};
use crate::attachment::{Record, chained};
use crate::pod::Pod;
use crate::rules::{self, Backend, Firewall, Isolation, Opening, Parts, iptables};
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "firewall",
    restored: true,
    keys: json::keys_of::<Keys>,
    add,
    del,
    check,
    gc: chained::gc,
    status,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    backend: Option<Program>,
    iptables_admin_chain_name: Option<String>,
    firewalld_zone: Option<String>,
    ingress_policy: Option<Policy>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Program {
    Iptables,
    Firewalld,
    /// Lists give it to match portmap's, and the reference takes it for no choice.
    Nftables,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Policy {
    Open,
    SameBridge,
    Isolated,
}

impl Keys {
    /// Without a `backend`: firewalld if it runs, else iptables if it is installed, else nothing to open.
    fn opening(&self, node: &Node) -> Result<Option<Opening>> {
        let admin = self
            .iptables_admin_chain_name
            .as_deref()
            .unwrap_or("CNI-ADMIN");
        iptables::check_chain_name("iptablesAdminChainName", admin)?;
        if self
            .backend
            .filter(|backend| *backend != Program::Nftables)
            .map_or_else(
                || Firewalld::connect().is_some(),
                |backend| backend == Program::Firewalld,
            )
        {
            return Ok(Some(Opening::Firewalld(
                self.firewalld_zone.clone().unwrap_or("trusted".into()),
            )));
        }
        // If iptables drops by default, its absence from PATH must be an error and not a cut-off pod.
        let drops = |family| {
            node.nft().is_ok_and(|nft| {
                flavours_dropping_forwarded(nft, family).is_ok_and(|found| !found.is_empty())
            })
        };
        Ok(
            (iptables::is_installed() || Family::BOTH.into_iter().any(drops))
                .then(|| Opening::Iptables(admin.into())),
        )
    }

    fn firewall(&self, node: &Node, previous: &Outcome) -> Result<Firewall> {
        let isolation = self
            .ingress_policy
            .filter(|policy| *policy != Policy::Open)
            .map(|policy| {
                let bridge = previous
                    .interfaces
                    .first()
                    .and_then(|first| first.name.parse::<cleat_cni::IfName>().ok());
                let bridge = bridge.ok_or_else(|| {
                    Error::config(
                        "ingressPolicy",
                        "needs a bridge; list firewall after the bridge plugin",
                    )
                })?;
                let backend = if iptables::is_installed() {
                    Backend::Iptables
                } else {
                    Backend::Nftables
                };
                Ok::<_, Error>(Isolation {
                    bridge: bridge.to_string(),
                    within: policy == Policy::Isolated,
                    backend,
                })
            });
        Ok(Firewall {
            opening: self.opening(node)?,
            isolation: isolation.transpose()?,
        })
    }
}

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (keys, previous, owner) = (
        call.typed::<Keys>()?,
        call.required_previous()?,
        call.attachment()?,
    );
    let firewall = keys.firewall(node, &previous)?;
    let (_lock, mut record) = chained::begin(node, call, &previous.addresses_of(&owner.ifname))?;
    if record
        .firewall
        .as_ref()
        .is_some_and(|earlier| *earlier != firewall)
    {
        Teardown::new(node, &owner, Reason::Undo).part(Parts::FIREWALL)?;
    }
    let isolated = firewall
        .isolation
        .as_ref()
        .is_some_and(|isolation| isolation.within);
    record.firewall = Some(firewall);
    let added = rules::add(node, &mut record, Parts::FIREWALL, false).and_then(|_| {
        if isolated {
            isolate_port(node, call)
        } else {
            Ok(())
        }
    });
    chained::undo_on_error(node, &owner, Parts::FIREWALL, added).map(|()| previous)
}

/// Traffic between two ports of a bridge meets the firewall only with br_netfilter. This holds without it.
fn isolate_port(node: &Node, call: &Call) -> Result<()> {
    let port = Pod::if_present(call)?
        .map(|pod| pod.host_link(node))
        .transpose()?
        .flatten()
        .filter(|link| link.master.is_some());
    Ok(port.map_or(Ok(()), |port| {
        node.rtnl()
            .map_err(std::io::Error::other)?
            .set_port_modes(&port, port.hairpin, true)
    })?)
}

/// The record that an ADD with this config and result would have made.
fn described(node: &Node, call: &Call) -> Result<Record> {
    let (previous, mut record) = (call.required_previous()?, Record::new(call, None)?);
    record.addresses = previous.addresses_of(&record.owner.ifname);
    record.firewall = Some(call.typed::<Keys>()?.firewall(node, &previous)?);
    Ok(record)
}

fn del(node: &Node, call: &Call) -> Result<()> {
    let recorded = Record::load(node, &crate::attachment::Tag::of(&call.attachment()?))?
        .is_some_and(|record| record.firewall.is_some());
    // Only the config knows the zone in which the reference put a pod. Its addresses may be another's by now.
    if let Some(mut record) = (!recorded).then(|| described(node, call).ok()).flatten() {
        let unclaimed = Record::still_with(node, Some(&record.tag()), record.ips());
        record
            .addresses
            .retain(|address| unclaimed.contains(&address.ip()));
        rules::zones::set(&record, false)?;
    }
    chained::del(node, call, Parts::FIREWALL)
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let mut wanted = described(node, call)?;
    wanted.firewall = Record::load(node, &wanted.tag())?
        .and_then(|record| record.firewall)
        .or(wanted.firewall);
    rules::check(node, &wanted)
}

fn status(node: &Node, call: &Call) -> Result<()> {
    match call.typed::<Keys>()?.opening(node)? {
        Some(Opening::Firewalld(_)) if Firewalld::connect().is_none() => Err(Error::new(
            Code::NOT_READY,
            "firewalld is not running; start it",
        )),
        Some(Opening::Iptables(_)) if !iptables::is_installed() => Err(Error::new(
            Code::NOT_READY,
            "FORWARD drops by default, and iptables is not on PATH; install it",
        )),
        _ => Ok(()),
    }
}
