//! Ending a lease: the address goes out of use, the server gets it back, and the file is removed.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use cleat_cni::{Attachment, Result};
use cleat_engine::Node;
use cleat_engine::liveness::Census;
use cleat_engine::record::Tag;
use cleat_net::datagram::LinkSocket;
use dhcproto::v4::{CLIENT_PORT, SERVER_PORT};

use super::exchange::random_number;
use super::interface::{Interface, Whereabouts};
use super::lease::{Lease, Master};
use super::question::{Client, Question};
use super::store::Store;
use super::time::Phase;

/// Ends the attachment's lease, if it has one. A pod of the reference's daemon has none.
pub fn on_request(node: &Node, owner: &Attachment) -> Result<()> {
    let store = Store::of(node)?;
    let tag = Tag::of(owner);
    if !store.has_file_of(&tag) {
        return Ok(());
    }
    let _lock = store.lock(&tag)?;
    end(node, &store, &tag)
}

/// The caller holds the lease's lock.
pub fn end(node: &Node, store: &Store, tag: &Tag) -> Result<()> {
    node.note_change();
    let Some(lease) = store.load(tag)? else {
        return store.remove(tag);
    };
    match Interface::find(node, store, &lease)? {
        // Other vendors' plugins call their IPAM before they remove the link.
        Whereabouts::Found(interface) => {
            interface.remove_address(&lease)?;
            node.warn_on_error(tell_server(node, &lease, Some(&interface)));
        }
        // The address stays for the rest of its lifetime, and so must the server's lease.
        Whereabouts::OutOfReach if pod_has_address(node, &lease)? => {}
        Whereabouts::OutOfReach | Whereabouts::Gone(_) => {
            node.warn_on_error(tell_server(node, &lease, None));
        }
    }
    store.remove(tag)
}

pub fn if_unused(node: &Node, owner: &Attachment) -> Result<()> {
    let store = Store::of(node)?;
    let tag = Tag::of(owner);
    if !store.has_file_of(&tag) {
        return Ok(());
    }
    let _lock = store.lock(&tag)?;
    let Some(lease) = store.load(&tag)? else {
        return store.remove_unfinished(&tag);
    };
    match Interface::find(node, &store, &lease)? {
        Whereabouts::Gone(proof) => reclaim(node, &store, &lease, proof),
        Whereabouts::Found(_) | Whereabouts::OutOfReach => Ok(()),
    }
}

/// Ends a lease whose pod or interface is gone with no DEL. The caller holds the lease's lock.
pub fn reclaim(node: &Node, store: &Store, lease: &Lease, proof: &str) -> Result<()> {
    if !is_still_held(node, lease)? {
        node.warn_on_error(tell_server(node, lease, None));
    }
    store.remove(&lease.tag())?;
    node.report_repair(format!("ended {}: {proof}", lease.describe()));
    Ok(())
}

/// The interface may have moved on to another namespace, and been given the address there.
fn is_still_held(node: &Node, lease: &Lease) -> Result<bool> {
    let census = Census::take(node)?;
    let ip = lease.ip.into();
    // The pod's own host link goes on claiming the address for a moment after the pod's death.
    if census.is_claimed(ip) {
        let nsid = lease.namespace.map(|pod| pod.nsid);
        return Ok(census.finds_outside(ip, nsid.as_slice()));
    }
    Ok(census.finds(ip))
}

/// Whether any link of the lease's namespace has the address.
pub fn pod_has_address(node: &Node, lease: &Lease) -> Result<bool> {
    let rtnl = node.rtnl()?;
    let addresses = match lease.namespace {
        Some(_) if lease.life(node).is_dead() => Vec::new(),
        Some(pod) => rtnl.addresses_in(pod.nsid)?.unwrap_or_default(),
        None => rtnl.all_addresses()?,
    };
    let ip = IpAddr::from(lease.ip);
    Ok(addresses.iter().any(|address| address.network.ip() == ip))
}

/// Sends RELEASE, through the pod's interface or else from the node. If it does not arrive, the
/// lease expires.
fn tell_server(node: &Node, lease: &Lease, interface: Option<&Interface>) -> Result<()> {
    let has_ended = lease.term.is_some_and(|term| term.phase() == Phase::Ended);
    // With an identifier from the config, the pod's successor may hold this very lease by now.
    if has_ended || lease.options.has_client_identifier() {
        return Ok(());
    }
    let client = Client {
        owner: &lease.owner,
        mac: lease.mac,
        options: &lease.options,
        broadcast: false,
    };
    let question = Question::Release(lease.ip, lease.server);
    let mut datagram = client.datagram(question, random_number(), Duration::ZERO)?;

    if let Some(interface) = interface
        && interface.link.running
    {
        return Ok(interface.open_socket()?.send(&datagram)?);
    }
    let Some(Master { name, vlan }) = &lease.master else {
        return Ok(());
    };
    let rtnl = node.rtnl()?;
    let Some(master) = rtnl.link(name)?.filter(|master| master.up) else {
        return Ok(());
    };
    // A frame that leaves by the master does not reach a server which listens on it.
    let way = rtnl.route_to(lease.server.ip.into())?;
    if master.mac == lease.server.mac && way.is_some_and(|route| route.local) {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.send_to(&datagram.payload, (lease.server.ip, SERVER_PORT))?;
        return Ok(());
    }
    // The pod's MAC may be another pod's by now, and switches are not to learn it from here.
    datagram.from.mac = master.mac;
    let socket = LinkSocket::open(&master, CLIENT_PORT)?;
    match vlan {
        Some(id) => Ok(socket.send_tagged(&datagram, *id)?),
        None => Ok(socket.send(&datagram)?),
    }
}
