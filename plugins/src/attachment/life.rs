//! Whether a pod lives. It is dead only when both its namespace id and its host link are gone.

use std::cell::OnceCell;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use cleat_cni::{Error, NetworkName, Result};
use cleat_ipam::store::Lease;
use cleat_ipam::{Life, Origin, Trace, Witness};
use cleat_net::Namespace;
use cleat_net::rtnl::Link;

use super::{Record, Tag};
use crate::Node;
use crate::node::Mark;
use crate::node::census::Census;

/// A namespace outlives its last user by a few RCU grace periods; one that lasts longer is pinned.
const UNTIL_UNREFERENCED: Duration = Duration::from_secs(1);
/// From then on its end is certain, but a busy kernel takes its time.
const UNTIL_DESTROYED: Duration = Duration::from_secs(8);

/// Set in the nsids that we choose.
const CHOSEN: i32 = 1 << 30;

/// Gives the pod's namespace an id, unless it has one. The kernel reuses its own small ids at once, which
/// would make the dead look alive; a large fresh one can be chosen, but only before the first veth.
pub fn witness(node: &Node, namespace: &Namespace) -> Result<i32> {
    loop {
        let wanted = next_nsid(node)?;
        if node.rtnl()?.assign_nsid(namespace, wanted)? {
            return Ok(wanted);
        }
        if let Some(nsid) = node.rtnl()?.nsid_of(namespace)? {
            return Ok(nsid);
        }
    }
}

/// They count up from a random start. The kernel walks its tree of ids whenever it describes a veth, and
/// scattered ones would make that tree large, and every `ip link` on the node slow.
fn next_nsid(node: &Node) -> Result<i32> {
    let (_lock, hints) = (node.lock_nsids()?, node.hints()?);
    let next = match hints.get(Mark::LastNsid)? {
        0 => RandomState::new().hash_one(()) >> 36 | 1,
        last => last.wrapping_add(1),
    };
    hints
        .set(Mark::LastNsid, next)
        .map(|()| (next % (CHOSEN as u64 - 1)) as i32 | CHOSEN)
}

pub fn trace(node: &Node, nsid: i32) -> Result<Witness> {
    Ok(Witness {
        boot: node.boot()?.clone(),
        trace: Some(Trace {
            node: node.identity()?.into(),
            nsid,
        }),
    })
}

/// Whether our bridge or ptp wrote the lease, in this boot and this node namespace.
pub fn is_from_here(node: &Node, lease: &Lease) -> Result<bool> {
    let Origin::Pod(Witness {
        boot,
        trace: Some(trace),
    }) = &lease.origin
    else {
        return Ok(false);
    };
    Ok(boot.id == node.boot()?.id && trace.node == node.identity()?)
}

/// With `wired`, the pod had a link of ours. If another plugin's veth came before that, the nsid is a small one
/// and the next pod has it by now, so the link alone decides.
fn present(node: &Node, tag: &Tag, nsid: i32, wired: bool) -> Result<bool> {
    Ok((!(wired && nsid < CHOSEN) && node.rtnl()?.nsid_exists(nsid)?) || tag.link(node)?.is_some())
}

/// The life of an attachment made in this boot and this node namespace.
pub fn of_tag(node: &Node, tag: &Tag, nsid: Option<i32>, wired: bool) -> Life {
    let Some(nsid) = nsid else {
        return Life::Unknown("it has no namespace of its own");
    };
    trace(node, nsid)
        .and_then(|witness| judge(node, tag, &witness, wired))
        .unwrap_or(Life::UNASKED)
}

pub fn of_record(node: &Node, record: &Record) -> Life {
    let foreign = record
        .foreign_link
        .map(|index| Ok::<_, Error>(node.rtnl()?.link_at(index)?));
    match foreign {
        Some(Err(_)) => Life::UNASKED,
        Some(Ok(Some(_))) => Life::Alive,
        Some(Ok(None)) if record.nsid.is_some_and(|nsid| nsid < CHOSEN) => {
            Life::Dead("its link is gone")
        }
        _ => of_tag(node, &record.tag(), record.nsid, record.wire.is_some()),
    }
}

fn judge(node: &Node, tag: &Tag, witness: &Witness, wired: bool) -> Result<Life> {
    Ok(witness.judge(node.boot()?, node.identity()?, |nsid| {
        present(node, tag, nsid, wired).ok()
    }))
}

/// Judges the leases of one network.
pub struct Judge<'a> {
    node: &'a Node,
    pub(super) network: &'a NetworkName,
    /// Our bridge or ptp serves the network, so a census can speak for leases that have no witness.
    wired: bool,
    census: OnceCell<Census>,
}

impl<'a> Judge<'a> {
    /// Read the leases first: a census says nothing about a lease written after it.
    pub fn new(node: &'a Node, network: &'a NetworkName, wired: bool) -> Judge<'a> {
        Judge {
            node,
            network,
            wired,
            census: OnceCell::new(),
        }
    }

    pub fn census(&self) -> Result<&Census> {
        match self.census.get() {
            Some(census) => Ok(census),
            None => Census::take(self.node).map(|census| self.census.get_or_init(|| census)),
        }
    }

    pub fn tag(&self, lease: &Lease) -> Option<Tag> {
        lease
            .holder
            .as_ref()?
            .attachment(self.network)
            .as_ref()
            .map(Tag::of)
    }

    /// The record of the lease's attachment, if its link is ours.
    fn wired_record(&self, lease: &Lease) -> Result<Option<Record>> {
        let record = self
            .tag(lease)
            .map(|tag| Record::load(self.node, &tag))
            .transpose()?;
        Ok(record.flatten().filter(|record| record.wire.is_some()))
    }

    /// An empty file counts as dead, so the lease must have been read under the store's lock.
    pub fn life(&self, lease: &Lease) -> Result<Life> {
        match (&lease.origin, self.tag(lease)) {
            _ if lease.holder.is_none() => Ok(Life::Dead("the lease file is empty")),
            (Origin::Allocator, _) => Ok(Life::Unknown(
                "its caller has no pod, so only DEL or GC ends it",
            )),
            (Origin::Pod(witness), Some(tag)) => judge(self.node, &tag, witness, true),
            // Our link with another program's host-local. A dead record proves nothing about such a lease:
            // the reference may have written it since, under the same names.
            _ if self
                .wired_record(lease)?
                .is_some_and(|record| !of_record(self.node, &record).is_dead()) =>
            {
                Ok(Life::Alive)
            }
            _ if self.wired => Ok(self.census()?.judge(lease.ip)),
            _ => Ok(Life::Unknown(
                "it has no witness, and another plugin made its interface",
            )),
        }
    }

    /// The lease's pod, if it still counts as alive but may be on its way out.
    pub fn fading(&self, lease: &Lease) -> Result<Option<Fading>> {
        match (self.wired_record(lease)?, &lease.origin) {
            (Some(record), _) if !of_record(self.node, &record).is_dead() => {
                Fading::of_record(self.node, &record)
            }
            (
                _,
                Origin::Pod(Witness {
                    trace: Some(trace), ..
                }),
            ) if is_from_here(self.node, lease)? => Ok(Some(Fading {
                link: self.tag(lease).map(HostLink::Ours),
                nsid: trace.nsid,
            })),
            _ => Ok(self.fading_in_census(lease)),
        }
    }

    pub fn fading_in_census(&self, lease: &Lease) -> Option<Fading> {
        self.census.get()?.fading(lease.ip).map(Fading::namespace)
    }
}

/// A pod whose namespace may have just been removed. The kernel destroys one some time after its last user.
#[derive(Clone, Debug)]
pub struct Fading {
    link: Option<HostLink>,
    nsid: i32,
}

#[derive(Clone, Debug)]
enum HostLink {
    Ours(Tag),
    At(u32),
}

impl Fading {
    /// A pod that is known only by its namespace.
    pub fn namespace(nsid: i32) -> Fading {
        Fading { link: None, nsid }
    }

    /// A path proves nothing, but one that no longer leads to the namespace is a reason to wait for proof.
    pub fn of_record(node: &Node, record: &Record) -> Result<Option<Fading>> {
        let Some(nsid) = record.nsid else {
            return Ok(None);
        };
        let at_path = Namespace::open(record.netns.as_ref())?
            .map(|namespace| node.rtnl()?.nsid_of(&namespace).map_err(Error::from));
        let pod = Fading {
            link: record
                .foreign_link
                .map(HostLink::At)
                .or(record.wire.as_ref().map(|_| HostLink::Ours(record.tag()))),
            nsid,
        };
        Ok((at_path.transpose()?.flatten() != Some(nsid) || pod.is_doomed(node)?).then_some(pod))
    }

    /// The pod at the far end of a host link. Without a record, nothing says that it is not fading.
    pub fn of_link(node: &Node, link: &Link) -> Result<Option<Fading>> {
        match Tag::of_link(link)
            .map(|tag| Record::load(node, &tag))
            .transpose()?
            .flatten()
        {
            Some(record) => Fading::of_record(node, &record),
            None => Ok(link.peer_nsid.map(|nsid| Fading {
                link: Some(HostLink::At(link.index)),
                nsid,
            })),
        }
    }

    /// Whether the namespace is being destroyed, and no link of the pod leads to another.
    pub fn is_doomed(&self, node: &Node) -> Result<bool> {
        let unreferenced = || Ok(self.nsid < 0 || !node.rtnl()?.nsid_exists(self.nsid)?);
        match self.link(node)?.map(|link| link.peer_nsid) {
            Some(Some(-1)) => Ok(true),
            Some(far_end) if far_end != Some(self.nsid) => Ok(false),
            None if self.link.is_some() && self.nsid < CHOSEN => Ok(true),
            _ => unreferenced(),
        }
    }

    fn link(&self, node: &Node) -> Result<Option<Link>> {
        match &self.link {
            Some(HostLink::Ours(tag)) => tag.link(node),
            Some(HostLink::At(index)) => Ok(node.rtnl()?.link_at(*index)?),
            None => Ok(None),
        }
    }

    /// Waits, for a bounded time, until one of the pods is dead. Returns whether one is.
    pub fn await_any(node: &Node, pods: &[Fading]) -> Result<bool> {
        let rtnl = node.rtnl()?;
        let doomed = || pods.iter().find(|pod| pod.is_doomed(node).unwrap_or(false));
        if pods.is_empty() || !rtnl.wait_until(UNTIL_UNREFERENCED, || Ok(doomed().is_some()))? {
            return Ok(false);
        }
        let Some(pod) = doomed() else {
            return Ok(false);
        };
        Ok(rtnl.wait_until(UNTIL_DESTROYED, || {
            Ok(pod.link(node).is_ok_and(|link| link.is_none()))
        })?)
    }
}
