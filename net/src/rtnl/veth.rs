//! Creating a veth pair.

use std::io;

use nix::libc::RTM_NEWLINK;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute, LinkMessage};
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVeth};

use super::connection::Rtnl;
use super::link_change::LinkChange;
use super::request::{CREATE_NEW, encode};
use crate::error::Doing;
use crate::namespace::Namespace;

/// A pair made in one request, with the peer already in place: moving a link costs 30 times as much.
pub struct Veth<'a> {
    pub name: &'a str,
    pub mac: Option<[u8; 6]>,
    pub master: Option<u32>,
    pub mtu: Option<u32>,
    pub peer_name: &'a str,
    pub peer_mac: Option<[u8; 6]>,
    /// `None` leaves the peer beside the first end.
    pub peer_namespace: Option<&'a Namespace>,
}

impl Veth<'_> {
    fn message(&self, state: LinkChange) -> LinkMessage {
        let settings = LinkChange {
            mac: self.mac,
            mtu: self.mtu,
            ..state
        };
        let mut request = settings.add_to(LinkVeth::new(self.name, self.peer_name));
        if let Some(master) = self.master {
            request = request.controller(master);
        }
        // The builder's own peer has only a name, so this one replaces it.
        let peer = InfoData::Veth(InfoVeth::Peer(self.peer_message()));
        with_one_queue(request).set_info_data(peer).build()
    }

    fn peer_message(&self) -> LinkMessage {
        let settings = LinkChange {
            mac: self.peer_mac,
            mtu: self.mtu,
            ..LinkChange::default()
        };
        let mut request = settings.add_to(LinkUnspec::new_with_name(self.peer_name));
        if let Some(namespace) = self.peer_namespace {
            request = request.setns_by_fd(namespace.descriptor());
        }
        with_one_queue(request).build()
    }
}

/// Without this the kernel makes a queue for each processor and then trims them, with a wait.
fn with_one_queue<Kind>(request: LinkMessageBuilder<Kind>) -> LinkMessageBuilder<Kind> {
    request
        .append_extra_attribute(LinkAttribute::NumTxQueues(1))
        .append_extra_attribute(LinkAttribute::NumRxQueues(1))
}

impl Rtnl {
    /// Creates the pair, with the first end up and the peer down.
    pub fn add_veth(&self, veth: &Veth) -> io::Result<()> {
        self.add_veth_in(LinkChange::up(), veth)
    }

    /// Both ends are down. Each new name of a link that is up makes the kernel walk all IPv6 routes.
    pub fn add_veth_down(&self, veth: &Veth) -> io::Result<()> {
        self.add_veth_in(LinkChange::default(), veth)
    }

    fn add_veth_in(&self, state: LinkChange, veth: &Veth) -> io::Result<()> {
        let request = encode(&veth.message(state));
        let action = format_args!("create the veth pair {} and {}", veth.name, veth.peer_name);
        self.socket
            .change(RTM_NEWLINK, CREATE_NEW, &request)
            .doing(action)
    }
}
