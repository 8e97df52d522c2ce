//! Creating a veth pair.

use std::io;

use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkInfo};
use nix::libc::RTM_NEWLINK;

use super::{LinkChange, NEW, Rtnl, encode};
use crate::Namespace;
use crate::error::Doing;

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

impl Rtnl {
    /// Creates the pair, with the first end up and the peer down.
    pub fn add_veth(&self, veth: &Veth) -> io::Result<()> {
        // Left alone, the kernel makes a queue for each processor and then trims them, with a wait.
        let named = |name: &str| {
            [
                LinkAttribute::IfName(name.into()),
                LinkAttribute::NumTxQueues(1),
                LinkAttribute::NumRxQueues(1),
            ]
        };
        let place = veth
            .peer_namespace
            .map(|namespace| LinkAttribute::NetNsFd(namespace.descriptor()));
        let peer = LinkChange {
            mac: veth.peer_mac,
            mtu: veth.mtu,
            ..LinkChange::default()
        };
        let peer = peer.message(0, named(veth.peer_name).into_iter().chain(place));
        let info = vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ];
        let more = [
            Some(LinkAttribute::LinkInfo(info)),
            veth.master.map(LinkAttribute::Controller),
        ];
        let first = LinkChange {
            mac: veth.mac,
            mtu: veth.mtu,
            ..LinkChange::up()
        };
        let request = encode(
            &first.message(
                0,
                named(veth.name)
                    .into_iter()
                    .chain(more.into_iter().flatten()),
            ),
        );
        let action = format_args!("create the veth pair {} and {}", veth.name, veth.peer_name);
        self.socket.change(RTM_NEWLINK, NEW, &request).doing(action)
    }
}
