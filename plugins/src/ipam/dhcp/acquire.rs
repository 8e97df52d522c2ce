//! ADD: getting a lease, saving it, and seeing that it has a keeper.

use std::time::Duration;
use std::{path, thread};

use cleat_cni::{Call, Code, Error, IoContext, Outcome, Result};
use cleat_engine::Node;
use cleat_engine::liveness::{Suspect, nsid};
use cleat_engine::node::Pod;
use cleat_engine::record::Record;
use cleat_net::Namespace;
use cleat_net::rtnl::{self, Link, LinkChange};

use super::config::Config;
use super::exchange::{Answer, Exchange, random_number};
use super::interface::{needs_broadcast, open_socket};
use super::keeper::{self, ForCalls};
use super::lease::{FORMAT, Lease, Master, PodNamespace};
use super::question::{Client, Question};
use super::release;
use super::reply::{Kind, Reply};
use super::store::Store;
use super::time::{Moment, Phase};

/// A link that takes longer is asked on anyway, since the questions are repeated.
const UNTIL_CARRIER: Duration = Duration::from_secs(1);
/// If a server does not stand by its offer in this time, the others are asked again.
const UNTIL_ACK: Duration = Duration::from_secs(10);
const AFTER_NAK: Duration = Duration::from_millis(500);

pub fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let config = Config::read(call)?;
    let pod = Pod::open(call)?;
    let Some(link) = pod.rtnl.link(&pod.ifname)? else {
        let name = &pod.ifname;
        let problem =
            format!("CNI_IFNAME: the pod has no interface {name}; make it before calling dhcp");
        return Err(Error::new(Code::ENVIRONMENT, problem));
    };
    let request = Request {
        node,
        store: Store::of(node)?,
        config,
        record: Record::new(call)?,
        namespace: stamp(node, &pod)?,
        pod,
        link,
    };
    let tag = request.record.tag();
    let _lock = request.store.lock(&tag)?;
    if let Some(earlier) = request.store.load(&tag)? {
        if request.is_served_by(&earlier) {
            return Ok(earlier.outcome());
        }
        request.replace(&earlier)?;
    }
    let outcome = request.acquire().map(|lease| lease.outcome());
    if outcome.is_err() {
        node.warn_on_error(release::end(node, &request.store, &tag));
    }
    outcome
}

fn stamp(node: &Node, pod: &Pod) -> Result<Option<PodNamespace>> {
    if pod.namespace.is_own()? {
        return Ok(None);
    }
    Ok(Some(PodNamespace {
        nsid: nsid::assign(node, &pod.namespace)?,
        stamp: nsid::stamp(pod)?,
    }))
}

struct Request<'a> {
    node: &'a Node,
    store: Store,
    config: Config,
    /// It has the attachment's names, and is not saved.
    record: Record,
    namespace: Option<PodNamespace>,
    pod: Pod,
    link: Link,
}

impl Request<'_> {
    /// A second ADD for the same interface gets the same answer, as from the reference.
    fn is_served_by(&self, earlier: &Lease) -> bool {
        earlier.namespace == self.namespace
            && earlier.link == self.link.index
            && earlier
                .term
                .is_some_and(|term| term.phase() != Phase::Ended)
    }

    /// To the server, two pods of the same names are one client with one address.
    fn replace(&self, earlier: &Lease) -> Result<()> {
        let node = self.node;
        if earlier.namespace != self.namespace && release::pod_has_address(node, earlier)? {
            let suspect = earlier.namespace.map(|pod| Suspect::of_namespace(pod.nsid));
            if !Suspect::await_a_death(node, suspect.as_slice())? {
                return Err(Error::conflict(format!(
                    "{} is in use in another namespace, and duplicate allocation is not allowed; \
                     send DEL first",
                    earlier.describe()
                )));
            }
        }
        release::end(node, &self.store, &earlier.tag())
    }

    fn acquire(&self) -> Result<Lease> {
        let flags = keeper::flags_for_calls(&self.store, &self.config.socket)?;
        let deadline = Moment::now().plus(flags.patience());
        self.raise_link()?;
        let socket = open_socket(&self.pod.namespace, &self.link)?;
        let client = Client {
            owner: &self.record.owner,
            mac: self.link.mac,
            options: &self.config.options,
            broadcast: flags.broadcast || needs_broadcast(&self.link),
        };
        let mut exchange = Exchange::new(&socket, &client);

        while let Some(offer) = exchange.ask(Question::Discover(None), deadline)? {
            // Saved first, so that what a killed ADD was granted can be given back.
            let mut lease = self.lease_for(&offer.reply)?;
            self.store.save(&lease)?;
            self.node.note_change();
            let until = deadline.min(Moment::now().plus(UNTIL_ACK));
            match exchange.ask(Question::Request(lease.ip, lease.server), until)? {
                Some(ack) if ack.reply.kind == Kind::Ack => {
                    self.accept(&mut lease, ack)?;
                    keeper::start(&self.store, &lease.socket)?;
                    socket.announce(lease.mac, lease.ip)?;
                    return Ok(lease);
                }
                Some(_) => {
                    exchange.complaint = Some("it refuses the address that was offered");
                    thread::sleep(AFTER_NAK);
                }
                None => {}
            }
        }
        Err(self.no_answer(flags, exchange.complaint))
    }

    fn raise_link(&self) -> Result<()> {
        let rtnl = &self.pod.rtnl;
        if !self.link.up {
            rtnl.change_link(&self.link, &LinkChange::up())?;
        }
        rtnl.wait_until(UNTIL_CARRIER, || {
            Ok(rtnl.link_at(self.link.index)?.is_none_or(|it| it.running))
        })?;
        Ok(())
    }

    fn lease_for(&self, offer: &Reply) -> Result<Lease> {
        // The keeper has another working directory.
        let given = self.pod.path.as_ref();
        let netns = path::absolute(given).on("resolve", given)?;
        Ok(Lease {
            format: FORMAT,
            id: random_number(),
            owner: self.record.owner.clone(),
            pod: self.record.pod.clone(),
            created: self.record.created,
            netns: netns.to_string_lossy().into_owned(),
            namespace: self.namespace,
            link: self.link.index,
            mac: self.link.mac,
            master: self.master()?,
            socket: self.config.socket.clone(),
            options: self.config.options.clone(),
            server: offer.server,
            ip: offer.ip,
            prefix: 32,
            gateway: None,
            routes: Vec::new(),
            term: None,
            installed: None,
        })
    }

    /// The link by which the node reaches the pod's LAN: its bridge, or the parent of its interface.
    fn master(&self) -> Result<Option<Master>> {
        let link = &self.link;
        let index = match link.kind.as_str() {
            "veth" => self.pod.host_link(self.node)?.and_then(|port| port.master),
            "macvlan" | "macvtap" | "ipvlan" | "vlan" => {
                let nodes_nsid = self.pod.rtnl.nsid_of(&Namespace::own()?)?;
                let leads_to_node = link.peer_nsid.is_some() && link.peer_nsid == nodes_nsid;
                link.peer.filter(|_| leads_to_node)
            }
            _ => None,
        };
        let Some(master) = self.node.rtnl()?.link_at(index.unwrap_or(0))? else {
            return Ok(None);
        };
        Ok(Some(Master {
            name: master.name,
            vlan: self.vlan()?,
        }))
    }

    fn vlan(&self) -> Result<Option<u16>> {
        for found in self.pod.rtnl.virtual_links(None)? {
            if let rtnl::Kind::Vlan(id) = found.kind
                && found.link.index == self.link.index
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    fn accept(&self, lease: &mut Lease, Answer { reply, term }: Answer) -> Result<()> {
        let Some(prefix) = reply.prefix else {
            let problem = format!(
                "the DHCP server {} gave no subnet mask; request \"subnet-mask\", or have it send one",
                reply.server.ip
            );
            return Err(Error::config("ipam.request", problem));
        };
        lease.prefix = prefix;
        lease.server = reply.server;
        lease.gateway = reply.gateway;
        lease.routes = reply.routes;
        for route in &mut lease.routes {
            route.priority = self.config.priority;
        }
        lease.term = Some(term);
        self.store.save(lease)
    }

    fn no_answer(&self, flags: ForCalls, complaint: Option<&str>) -> Error {
        let name = &self.link.name;
        let waited = humantime::format_duration(flags.patience());
        let mut problem = format!("no DHCP server gave {name} an address within {waited}");
        if let Some(complaint) = complaint {
            problem += &format!(" (a reply was of no use: {complaint})");
        }
        problem += "; see that the interface's LAN has a server with free addresses";
        Error::new(Code::TRY_AGAIN, problem)
    }
}
