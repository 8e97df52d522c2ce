//! What bridge and ptp share: a veth pair into the pod, its addresses, and its masquerading.

mod addressing;
mod interface;

use cleat_cni::{Attachment, Call, Code, Dns, Error, Errors, Mac, Outcome, Result, Verb};
use cleat_net::rtnl::{Link, LinkChange, Veth};
use cleat_net::{Errno, Family, sysctl};
use serde::Deserialize;

pub use addressing::Ipam;
pub use interface::{Interface, check_interface, wait_until_local};

use crate::attachment::claim::Segment;
use crate::attachment::life::{self, Fading};
use crate::attachment::teardown::{LinkKind, Reason, Teardown};
use crate::attachment::{Record, Tag, Wire, reclaim};
use crate::pod::Pod;
use crate::rules::{self, Backend, Parts};
use crate::{Node, host_local, tuning};

/// Set last, the alias also says that the ADD was completed.
const ALIAS: &str = "cleat ";

/// The keys that bridge and ptp have in common.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    pub ip_masq: bool,
    pub ip_masq_backend: Option<Backend>,
    pub mtu: u32,
    pub dns: Dns,
}

impl Keys {
    pub fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        if keys.mtu != 0 && !(68..=65535).contains(&keys.mtu) {
            return Err(Error::config(
                "mtu",
                format!(
                    "{} is out of range; use 68 to 65535, or 0 for the default",
                    keys.mtu
                ),
            ));
        }
        Ok(keys)
    }

    pub fn mtu(&self) -> Option<u32> {
        (self.mtu != 0).then_some(self.mtu)
    }

    fn masquerade(&self, node: &Node) -> Option<Backend> {
        self.ip_masq.then(|| {
            self.ip_masq_backend
                .or(node.settings.backend)
                .unwrap_or(Backend::Nftables)
        })
    }
}

/// The attachment that a host link's alias names.
pub fn owner_of(link: &Link) -> Option<Attachment> {
    let mut names = link.alias.strip_prefix(ALIAS)?.split('/');
    let owner = Attachment {
        network: names.next()?.parse().ok()?,
        container: names.next()?.parse().ok()?,
        ifname: names.next()?.parse().ok()?,
    };
    (Tag::of_link(link) == Some(Tag::of(&owner))).then_some(owner)
}

/// An ADD in progress.
pub struct Wiring<'a> {
    pub node: &'a Node,
    pub call: &'a Call,
    pub keys: Keys,
    pub ipam: Ipam,
    pub pod: Pod,
    pub record: Record,
    asked_ipam: bool,
}

/// Runs an ADD's `steps`, and undoes them if one fails.
pub fn add(
    node: &Node,
    call: &Call,
    wire: Wire,
    ipam: Ipam,
    steps: impl FnOnce(&mut Wiring) -> Result<Outcome>,
) -> Result<Outcome> {
    let (keys, pod, tag) = (
        Keys::read(call)?,
        Pod::open(call)?,
        Tag::of(&call.attachment()?),
    );
    let _lock = node.lock_attachment(&tag)?;
    let mut record = Record::new(call, Some(life::witness(node, &pod.namespace)?))?;
    record.wire = Some(Wire {
        store: ipam.store().map(Into::into),
        ..wire
    });
    record.files.extend(
        node.container_files
            .get()
            .map(|directory| directory.join(&*record.owner.container)),
    );
    let mut wiring = Wiring {
        node,
        call,
        keys,
        ipam,
        pod,
        record,
        asked_ipam: false,
    };
    wiring.clear_earlier(&tag)?;
    node.in_passing(reclaim::sweep(node, &tag));
    let outcome = wiring.record.save(node).and_then(|()| steps(&mut wiring));
    if outcome.is_err() {
        let ipam = wiring.ipam.delegate().filter(|_| wiring.asked_ipam);
        node.in_passing(
            Teardown {
                call: Some(call),
                ipam,
                ..Teardown::new(node, &wiring.record.owner, Reason::Undo)
            }
            .all(),
        );
    }
    outcome
}

impl Wiring<'_> {
    /// Tears down what an earlier ADD of the same names left, unless that is a working pod.
    fn clear_earlier(&self, tag: &Tag) -> Result<()> {
        let (node, owner, link) = (self.node, &self.record.owner, tag.link(self.node)?);
        let taken = |what: String| {
            Err(Error::conflict(format!(
                "{what}; send DEL first, or use another interface name"
            )))
        };
        match link.as_ref().filter(|link| !link.alias.is_empty()) {
            Some(link) if link.peer_nsid == self.record.nsid => {
                return taken(format!(
                    "the pod already has the interface {}",
                    owner.ifname
                ));
            }
            Some(link) if !Fading::await_any(node, Fading::of_link(node, link)?.as_slice())? => {
                return taken(format!(
                    "container {:.12} is attached to {} in another namespace, which still exists",
                    owner.container, owner.network
                ));
            }
            _ => {}
        }
        let ours_unfinished = link
            .as_ref()
            .is_some_and(|link| link.peer_nsid == self.record.nsid);
        if !ours_unfinished && self.pod.rtnl.link(&owner.ifname)?.is_some() {
            return taken(format!("the pod already has an interface {}", owner.ifname));
        }
        let earlier = Record::load(node, tag)?;
        if link.is_some() || earlier.is_some() {
            rules::flows::forget_addresses(Record::still_with(
                node,
                Some(tag),
                earlier.iter().flat_map(Record::ips),
            ))?;
            Teardown {
                call: Some(self.call),
                ipam: self.ipam.delegate(),
                ..Teardown::new(node, owner, Reason::Superseded)
            }
            .all()?;
            node.repaired(format!(
                "removed what an earlier ADD of container {:.12} left",
                owner.container
            ));
        }
        Ok(())
    }

    /// Creates the veth pair, and returns the node's end. The pod's end stays down.
    pub fn plug(&self, bridge: Option<&Link>, mac: Option<Mac>) -> Result<Link> {
        let (rtnl, tag) = (self.node.rtnl()?, self.record.tag());
        let name = tag.link_name();
        let created = rtnl.add_veth(&Veth {
            name: &name,
            mac: Some(tag.link_mac()),
            master: bridge.map(|bridge| bridge.index),
            mtu: self.keys.mtu(),
            peer_name: &self.pod.ifname,
            peer_mac: mac.map(|mac| mac.0),
            peer_namespace: Some(&self.pod.namespace),
        });
        if let Some(bridge) = bridge.filter(|_| {
            created
                .as_ref()
                .is_err_and(|error| cleat_net::errno(error) == Some(Errno::EXFULL))
        }) {
            let problem = format!(
                "the bridge {} is full: Linux allows 1023 ports; use a second bridge, or the ptp plugin",
                bridge.name
            );
            return Err(Error::new(Code::RANGE_FULL, problem));
        }
        created?;
        let link = rtnl.link(&name)?.ok_or_else(|| {
            Error::new(
                Code::TRY_AGAIN,
                format!("{name} vanished as it was made; try again"),
            )
        })?;
        rtnl.add_altname(&link, &tag.altname())?;
        Ok(link)
    }

    /// Records the pod's addresses, and makes its rules.
    pub fn add_rules(&mut self, outcome: &Outcome, spoof_guard: Option<Mac>) -> Result<()> {
        let (node, record) = (self.node, &mut self.record);
        record.addresses = outcome.ips.iter().map(|ip| ip.address).collect();
        if let Some(wire) = &mut record.wire {
            wire.gateways = outcome
                .ips
                .iter()
                .filter_map(|ip| ip.gateway)
                .chain(outcome.routes.iter().filter_map(|route| route.gw))
                .collect();
        }
        reclaim::predecessors(node, record)?;
        (record.masquerade, record.spoof_guard) = (
            self.keys
                .masquerade(node)
                .filter(|_| !outcome.ips.is_empty()),
            spoof_guard,
        );
        if record.has_rules() {
            rules::add(
                node,
                record,
                Parts::WIRE,
                self.keys.ip_masq_backend.is_none() && spoof_guard.is_none(),
            )
            .map(drop)
        } else {
            node.in_passing(rules::restore_if_flushed(node));
            record
                .save(node)
                .and_then(|()| record.point_addresses_here(node))
        }
    }

    /// Makes the node a router for the pod's address families.
    pub fn enable_forwarding(&self) -> Result<()> {
        for family in Family::BOTH
            .into_iter()
            .filter(|family| self.record.addresses_in(*family).next().is_some())
        {
            if !self.node.rtnl()?.forwards(family)? {
                sysctl::write(sysctl::forwarding(family), "1")?;
            }
        }
        Ok(())
    }

    /// Completes the outcome, and marks the link as finished.
    pub fn finish(&self, link: &Link, mut outcome: Outcome) -> Result<Outcome> {
        if self.keys.dns != Dns::default() {
            outcome.dns = self.keys.dns.clone();
        }
        if outcome.ips.is_empty() {
            outcome.to_json(self.call.version)?;
        }
        let alias = Some(format!("{ALIAS}{}", self.record.owner))
            .filter(|alias| alias.len() < 256)
            .unwrap_or(ALIAS.into());
        self.node.rtnl()?.change_link(
            link,
            &LinkChange {
                alias: Some(alias),
                ..LinkChange::default()
            },
        )?;
        Ok(outcome)
    }
}

/// DEL. It reads as little of the config as it can, so that a bad key cannot keep a pod.
pub fn del(node: &Node, call: &Call, kind: LinkKind) -> Result<()> {
    let (owner, mut errors) = (call.attachment()?, Errors::default());
    let (store, delegate) = (
        Ipam::store_of(call),
        errors.note(Ipam::delegate_of(call)).flatten(),
    );
    let _lock = node.lock_attachment(&Tag::of(&owner))?;
    let asked = Teardown::new(node, &owner, Reason::Asked);
    errors.note(
        Teardown {
            call: Some(call),
            kind: Some(kind),
            store: store.as_deref(),
            ipam: delegate.as_ref(),
            ..asked
        }
        .all(),
    );
    errors.finish()
}

pub fn gc(node: &Node, call: &Call, kind: LinkKind) -> Result<()> {
    let (store, mut errors) = (Ipam::store_of(call), Errors::default());
    let leases = store
        .as_ref()
        .and_then(|store| errors.note(host_local::leases_for_gc(node, call, store)))
        .unwrap_or_default();
    let remove = |owner: &_| {
        Teardown {
            kind: Some(kind),
            store: store.as_deref(),
            ..Teardown::new(node, owner, Reason::Asked)
        }
        .all()
    };
    errors.note(reclaim::unlisted(node, call, &leases, remove));
    errors.note(Ipam::delegate_of(call).and_then(|delegate| {
        delegate
            .map(|delegate| delegate.run(node, call, Verb::Gc))
            .transpose()
    }));
    errors.finish()
}

pub fn status(node: &Node, call: &Call, segment: Segment) -> Result<()> {
    Keys::read(call)?;
    match Ipam::delegate_of(call).map_err(|error| error.with_code(Code::NOT_READY))? {
        Some(delegate) => delegate.run(node, call, Verb::Status).map(drop),
        None if Ipam::store_of(call).is_some() => host_local::readiness(node, call, Some(segment)),
        None => Ok(()),
    }
}

/// The part of CHECK that bridge and ptp share. Returns the node's end of the pod's link.
pub fn check(
    node: &Node,
    call: &Call,
    previous: &Outcome,
    spoof_checked: bool,
    up: bool,
) -> Result<Link> {
    let (keys, pod) = (Keys::read(call)?, Pod::open(call)?);
    let inner = check_interface(&pod, previous, up)?;
    let link = pod
        .host_link(node)?
        .ok_or_else(|| Error::mismatch(format!("{} is not a veth to this node", pod.ifname)))?;
    let mac = Mac(link.mac).to_string();
    let listed = previous
        .interfaces
        .iter()
        .find(|interface| interface.sandbox.is_none() && interface.name == link.name);
    if !link.up
        || listed
            .and_then(|listed| listed.mac.as_ref())
            .is_some_and(|listed| !listed.eq_ignore_ascii_case(&mac))
    {
        return Err(Error::mismatch(format!(
            "the host link {} is down, or its MAC has changed",
            link.name
        )));
    }
    if let Some(name) = Ipam::name(call)? {
        crate::delegate::Delegate::find("ipam.type", &name, &call.env.path)?.run(
            node,
            call,
            Verb::Check,
        )?;
    }
    let mut wanted = Record::new(call, None)?;
    let recorded = Record::load(node, &wanted.tag())?;
    if inner.mtu > link.mtu
        && recorded
            .as_ref()
            .is_some_and(|record| !tuning::has_tuned(record))
    {
        return Err(Error::mismatch(format!(
            "the pod's MTU {} is above its link's {}, so large packets are lost",
            inner.mtu, link.mtu
        )));
    }
    wanted.addresses = previous.addresses_of(&pod.ifname);
    wanted.masquerade = keys.masquerade(node).map(|backend| {
        recorded
            .as_ref()
            .and_then(|record| record.masquerade)
            .unwrap_or(backend)
    });
    wanted.spoof_guard = spoof_checked.then(|| {
        recorded
            .and_then(|record| record.spoof_guard)
            .unwrap_or(Mac(inner.mac))
    });
    rules::check(node, &wanted).map(|()| link)
}

/// Fails unless `link` holds the pod's gateways, and the node forwards their address families.
pub fn check_gateways(node: &Node, link: &Link, previous: &Outcome) -> Result<()> {
    let held = node.rtnl()?.addresses(link.index)?;
    for gateway in previous.ips.iter().filter_map(|ip| ip.gateway) {
        let forwarding = sysctl::forwarding(Family::of(gateway));
        if !held.iter().any(|address| address.network.ip() == gateway) {
            return Err(Error::mismatch(format!(
                "{} lacks the gateway address {gateway}",
                link.name
            )));
        }
        if sysctl::read(forwarding).is_ok_and(|value| value == "0") {
            return Err(Error::mismatch(format!(
                "forwarding is off: {} is 0",
                sysctl::dotted(forwarding)
            )));
        }
    }
    Ok(())
}
