//! One visit to one lease. It blocks, and holds the pod's namespace only while it lasts.

use std::path::Path;
use std::time::Duration;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::node::{Settings, journal};
use cleat_engine::record::Tag;

use super::flags::Flags;
use crate::ipam::dhcp::exchange::{Answer, Exchange};
use crate::ipam::dhcp::interface::{Interface, Whereabouts, needs_broadcast};
use crate::ipam::dhcp::lease::Lease;
use crate::ipam::dhcp::question::{Client, Question};
use crate::ipam::dhcp::release;
use crate::ipam::dhcp::reply::Kind;
use crate::ipam::dhcp::store::Store;
use crate::ipam::dhcp::time::{Moment, Phase, Term};

/// Does what is due. Returns the lease's term, or `None` if there is no lease to keep any more.
pub fn visit(store: &Store, flags: &Flags, tag: &Tag) -> Result<Option<Term>> {
    let node = Node::new(Settings::for_node().unwrap_or_default());
    let visit = Visit {
        node: &node,
        store,
        flags,
        tag,
    };
    let visited = visit.run();
    // Only what the visit reports is logged. A failure may repeat itself without end.
    journal::record_command(&node, "dhcp-keeper", &Ok(()), Duration::ZERO);
    visited?;
    Ok(store.load(tag)?.and_then(|lease| lease.term))
}

struct Visit<'a> {
    node: &'a Node,
    store: &'a Store,
    flags: &'a Flags,
    tag: &'a Tag,
}

impl Visit<'_> {
    /// The lease is not locked while a server is awaited, so that a DEL never waits for one.
    fn run(&self) -> Result<()> {
        let Some((lease, interface)) = self.look()? else {
            return Ok(());
        };
        match self.ask(&lease, &interface)? {
            Some(answer) => self.apply(&lease, &interface, &answer),
            // The lease may have ended meanwhile.
            None if lease.term.is_some_and(|term| term.phase() == Phase::Ended) => {
                drop(interface);
                self.look().map(drop)
            }
            None => Ok(()),
        }
    }

    /// Ends the lease if nothing uses it, and otherwise makes the address follow it.
    fn look(&self) -> Result<Option<(Lease, Box<Interface>)>> {
        let Visit {
            node, store, tag, ..
        } = *self;
        let _lock = store.lock(tag)?;
        let Some(saved) = store.load(tag)? else {
            store.remove_unfinished(tag)?;
            return Ok(None);
        };
        if saved.term.is_none() {
            release::end(node, store, tag)?;
            node.report_repair(format!("ended {}: its ADD was killed", saved.describe()));
            return Ok(None);
        }
        let interface = match Interface::find(node, store, &saved)? {
            Whereabouts::Found(interface) => interface,
            Whereabouts::OutOfReach => return Ok(None),
            Whereabouts::Gone(proof) => {
                release::reclaim(node, store, &saved, proof)?;
                return Ok(None);
            }
        };
        let mut lease = saved.clone();
        interface.follow(&mut lease)?;
        if lease != saved {
            // A full /run must not stop the renewal.
            node.warn_on_error(store.save(&lease));
        }
        Ok(Some((lease, interface)))
    }

    /// Returns an ACK or a NAK. `None` means that nothing is due, or that no server has decided.
    fn ask(&self, lease: &Lease, interface: &Interface) -> Result<Option<Answer>> {
        let Some(term) = lease.term else {
            return Ok(None);
        };
        let question = match term.phase() {
            Phase::Bound => return Ok(None),
            Phase::Renewing => Question::Renew(lease.ip, lease.server),
            Phase::Rebinding => Question::Rebind(lease.ip),
            // The runtime knows the pod by this address, so no other is of use.
            Phase::Ended => Question::Discover(Some(lease.ip)),
        };
        let deadline = term
            .next_change()
            .min(Moment::now().plus(self.flags.attempt));
        let socket = interface.open_socket()?;
        let client = Client {
            owner: &lease.owner,
            mac: lease.mac,
            options: &lease.options,
            broadcast: self.flags.for_calls.broadcast || needs_broadcast(&interface.link),
        };
        let is_wanted = || self.is_wanted(lease, &interface.path);
        let mut exchange = Exchange::new(&socket, &client);
        exchange.is_wanted = &is_wanted;
        match exchange.ask(question, deadline)? {
            Some(offer) if offer.reply.kind == Kind::Offer => {
                exchange.ask(Question::Request(lease.ip, offer.reply.server), deadline)
            }
            answer => Ok(answer),
        }
    }

    /// Once the pod's path is gone, this visit may be all that keeps its namespace alive.
    fn is_wanted(&self, lease: &Lease, path: &Path) -> bool {
        path.exists() && matches!(self.reload(lease), Ok(Some(_)))
    }

    /// The lease as it is saved now, unless a DEL or another ADD has come.
    fn reload(&self, lease: &Lease) -> Result<Option<Lease>> {
        let saved = self.store.load(self.tag)?;
        Ok(saved.filter(|saved| saved.id == lease.id))
    }

    fn apply(&self, asked_for: &Lease, interface: &Interface, answer: &Answer) -> Result<()> {
        let _lock = self.store.lock(self.tag)?;
        let Some(lease) = self.reload(asked_for)? else {
            return Ok(());
        };
        match answer.reply.kind {
            Kind::Ack => self.extend(lease, interface, answer),
            _ => self.withdraw(lease, interface),
        }
    }

    /// The kernel comes first. After a kill in between, the earlier term counts, which is safe.
    fn extend(&self, mut lease: Lease, interface: &Interface, ack: &Answer) -> Result<()> {
        if interface.extend(&lease, ack.term)? {
            interface.open_socket()?.announce(lease.mac, lease.ip)?;
            let repair = format!("regained {}, which had ended", lease.describe());
            self.node.report_repair(repair);
        }
        lease.term = Some(ack.term);
        lease.server = ack.reply.server;
        self.store.save(&lease)
    }

    /// The file comes first. After a kill in between, the next keeper removes the address.
    fn withdraw(&self, mut lease: Lease, interface: &Interface) -> Result<()> {
        if lease.term.is_some_and(|term| term.phase() == Phase::Ended) {
            return Ok(());
        }
        lease.term = Some(Term::ending_at(Moment::now()));
        let saved = self.store.save(&lease);
        interface.remove_address(&lease)?;
        let repair = format!("gave up {}: a server refused it", lease.describe());
        self.node.report_repair(repair);
        saved
    }
}
