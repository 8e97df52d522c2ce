//! Reading, changing and deleting links.

use std::io;

use netlink_packet_core::NLM_F_APPEND;
use netlink_packet_route::link::{
    InfoKind, LinkAttribute, LinkExtentMask, LinkFlags, LinkInfo, LinkMessage, Prop,
};
use nix::errno::Errno;
use nix::libc::{self, RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK};

use super::{NEW, Rtnl, encode};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

const RTM_NEWLINKPROP: u16 = 108;
const IFLA_BRPORT_STATE: u16 = 1;
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_BRPORT_ISOLATED: u16 = 33;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BR_NF_CALL_IPTABLES: u16 = 36;
const IFLA_BR_NF_CALL_IP6TABLES: u16 = 37;
const IFLA_VXLAN_LINK: u16 = 3;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_ROUTE_LOCALNET: usize = 26;
const BR_STATE_FORWARDING: u8 = 3;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub altnames: Vec<String>,
    pub alias: String,
    /// `veth`, `bridge` and so on; empty for hardware and loopback.
    pub kind: String,
    pub mac: [u8; 6],
    pub mtu: u32,
    pub queue_length: u32,
    pub up: bool,
    /// Up, and the kernel has acted on its carrier.
    pub running: bool,
    pub promiscuous: bool,
    pub all_multicast: bool,
    pub master: Option<u32>,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
    /// The id of that namespace, if it is another one. Negative while it is being destroyed.
    pub peer_nsid: Option<i32>,
    /// The sysctl `route_localnet`.
    pub routes_loopback: bool,
    /// Of a bridge port.
    pub forwarding: bool,
    pub hairpin: bool,
    pub isolated: bool,
    /// Of a bridge.
    pub vlan_filtering: bool,
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    /// Of a vxlan link: its UDP port, and the index of the link that it is bound to.
    pub tunnel_port: Option<u16>,
    pub underlay: Option<u32>,
}

impl Link {
    pub(crate) fn parse(payload: &[u8]) -> Option<Link> {
        let flags = LinkFlags::from_bits_retain(Reader::after(8, payload).u32()?);
        let mut link = Link {
            index: Reader::after(4, payload).u32()?,
            up: flags.contains(LinkFlags::Up),
            running: flags.contains(LinkFlags::Running | LinkFlags::LowerUp),
            promiscuous: flags.contains(LinkFlags::Promisc),
            all_multicast: flags.contains(LinkFlags::Allmulti),
            ..Link::default()
        };
        for (kind, value) in Reader::after(16, payload).iter() {
            match kind {
                libc::IFLA_IFNAME => link.name = value.text(),
                libc::IFLA_IFALIAS => link.alias = value.text(),
                libc::IFLA_ADDRESS => link.mac = value.array().unwrap_or_default(),
                libc::IFLA_MTU => link.mtu = value.u32()?,
                libc::IFLA_TXQLEN => link.queue_length = value.u32()?,
                libc::IFLA_MASTER => link.master = value.u32(),
                libc::IFLA_LINK => link.peer = value.u32(),
                libc::IFLA_LINK_NETNSID => link.peer_nsid = value.i32(),
                libc::IFLA_PROP_LIST => {
                    link.altnames = value.iter().map(|(_, name)| name.text()).collect()
                }
                libc::IFLA_LINKINFO => link.read_details(value),
                libc::IFLA_AF_SPEC => {
                    let settings = value
                        .get(libc::AF_INET as u16)
                        .and_then(|inet| inet.get(IFLA_INET_CONF));
                    let setting = Reader::after(
                        4 * (IPV4_DEVCONF_ROUTE_LOCALNET - 1),
                        settings.unwrap_or_default().0,
                    );
                    link.routes_loopback = setting.u32() == Some(1);
                }
                _ => {}
            }
        }
        Some(link)
    }

    fn read_details(&mut self, info: Reader) {
        let text = |kind| info.get(kind).map(Reader::text).unwrap_or_default();
        let byte = |group, kind| info.get(group)?.get(kind)?.u8();
        self.kind = text(libc::IFLA_INFO_KIND);
        if self.is_bridge() {
            let option = |kind| byte(libc::IFLA_INFO_DATA, kind) == Some(1);
            self.vlan_filtering = option(IFLA_BR_VLAN_FILTERING);
            self.calls_iptables = option(IFLA_BR_NF_CALL_IPTABLES);
            self.calls_ip6tables = option(IFLA_BR_NF_CALL_IP6TABLES);
        }
        if let Some(data) = info
            .get(libc::IFLA_INFO_DATA)
            .filter(|_| self.kind == "vxlan")
        {
            self.tunnel_port = data
                .get(IFLA_VXLAN_PORT)
                .and_then(Reader::array)
                .map(u16::from_be_bytes);
            self.underlay = data.get(IFLA_VXLAN_LINK).and_then(Reader::u32);
        }
        if text(libc::IFLA_INFO_SLAVE_KIND) == "bridge" {
            let option = |kind| byte(libc::IFLA_INFO_SLAVE_DATA, kind);
            self.forwarding = option(IFLA_BRPORT_STATE) == Some(BR_STATE_FORWARDING);
            self.hairpin = option(IFLA_BRPORT_MODE) == Some(1);
            self.isolated = option(IFLA_BRPORT_ISOLATED) == Some(1);
        }
    }

    pub fn is_bridge(&self) -> bool {
        self.kind == "bridge"
    }

    pub fn is_tunnel(&self) -> bool {
        ["vxlan", "geneve", "wireguard", "ipip", "tun"].contains(&self.kind.as_str())
    }

    pub fn is_veth(&self) -> bool {
        self.kind == "veth"
    }
}

/// What to change on a link. `None` leaves a setting alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkChange {
    pub up: Option<bool>,
    pub promiscuous: Option<bool>,
    pub all_multicast: Option<bool>,
    pub mac: Option<[u8; 6]>,
    pub mtu: Option<u32>,
    pub queue_length: Option<u32>,
    pub alias: Option<String>,
}

impl LinkChange {
    pub fn up() -> LinkChange {
        LinkChange {
            up: Some(true),
            ..LinkChange::default()
        }
    }

    pub(super) fn message(
        &self,
        index: u32,
        more: impl IntoIterator<Item = LinkAttribute>,
    ) -> LinkMessage {
        let mut message = LinkMessage::default();
        message.header.index = index;
        let flags = [
            (LinkFlags::Up, self.up),
            (LinkFlags::Promisc, self.promiscuous),
            (LinkFlags::Allmulti, self.all_multicast),
        ];
        for (flag, wanted) in flags {
            message.header.change_mask.set(flag, wanted.is_some());
            message.header.flags.set(flag, wanted == Some(true));
        }
        let attributes = [
            self.mac.map(|mac| LinkAttribute::Address(mac.into())),
            self.mtu.map(LinkAttribute::Mtu),
            self.queue_length.map(LinkAttribute::TxQueueLen),
            self.alias.clone().map(LinkAttribute::IfAlias),
        ];
        message.attributes = attributes.into_iter().flatten().chain(more).collect();
        message
    }
}

/// A request about one link, or with index 0 about none yet.
pub(super) fn request(index: u32, attributes: impl IntoIterator<Item = LinkAttribute>) -> Vec<u8> {
    encode(&LinkChange::default().message(index, attributes))
}

fn query(index: u32, filter: Option<LinkAttribute>) -> Vec<u8> {
    request(
        index,
        filter
            .into_iter()
            .chain([LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats])]),
    )
}

impl Rtnl {
    /// Finds a link by its name or by an alternative name.
    pub fn link(&self, name: &str) -> io::Result<Option<Link>> {
        let kind = if name.len() < libc::IFNAMSIZ {
            libc::IFLA_IFNAME
        } else {
            libc::IFLA_ALT_IFNAME
        };
        self.find_link(&Writer(query(0, None)).text(kind, name).0)
            .doing(format_args!("look up the link {name}"))
    }

    /// Index 0 stands for no link, wherever the kernel reports one.
    pub fn link_at(&self, index: u32) -> io::Result<Option<Link>> {
        if index == 0 {
            return Ok(None);
        }
        self.find_link(&query(index, None))
            .doing(format_args!("look up link {index}"))
    }

    /// The end of a veth that lies in another namespace.
    pub fn far_end(&self, link: &Link) -> io::Result<Option<Link>> {
        let Some((index, nsid)) = link.peer.zip(link.peer_nsid) else {
            return Ok(None);
        };
        let query =
            Writer(query(index, None)).bytes(libc::IFLA_TARGET_NETNSID, &nsid.to_ne_bytes());
        let found = self.find_link(&query.0).tolerate(&[Errno::EINVAL]);
        found
            .map(Option::flatten)
            .doing(format_args!("look up the far end of {}", link.name))
    }

    fn find_link(&self, query: &[u8]) -> io::Result<Option<Link>> {
        self.socket
            .get(RTM_GETLINK, query, Link::parse)
            .tolerate(&[Errno::ENODEV])
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        self.socket
            .dump(RTM_GETLINK, &query(0, None), Link::parse)
            .doing(format_args!("list the links"))
    }

    pub fn ports(&self, bridge: &Link) -> io::Result<Vec<Link>> {
        let query = query(0, Some(LinkAttribute::Controller(bridge.index)));
        self.socket
            .dump(RTM_GETLINK, &query, Link::parse)
            .doing(format_args!("list the ports of {}", bridge.name))
    }

    pub fn change_link(&self, link: &Link, change: &LinkChange) -> io::Result<()> {
        let request = encode(&change.message(link.index, []));
        self.socket
            .change(RTM_SETLINK, 0, &request)
            .doing(format_args!("configure the link {}", link.name))
    }

    /// Fails unless the caller may change this namespace. It changes nothing on the first link, loopback.
    pub fn require_privilege(&self) -> io::Result<()> {
        self.socket
            .change(RTM_SETLINK, 0, &request(1, []))
            .doing(format_args!("look into other namespaces"))
    }

    /// Gives a link one more name. Returns false if some link has that name already.
    pub fn add_altname(&self, link: &Link, name: &str) -> io::Result<bool> {
        let request = request(
            link.index,
            [LinkAttribute::PropList(vec![Prop::AltIfName(name.into())])],
        );
        let added = self
            .socket
            .change(RTM_NEWLINKPROP, NEW | NLM_F_APPEND, &request)
            .tolerate(&[Errno::EEXIST]);
        Ok(added
            .doing(format_args!("name the link {} {name}", link.name))?
            .is_some())
    }

    /// Creates an intermediate functional block, which lets a qdisc shape incoming traffic.
    pub fn add_ifb(&self, name: &str, mtu: u32) -> io::Result<()> {
        let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Ifb)]);
        let settings = LinkChange {
            mtu: Some(mtu),
            ..LinkChange::up()
        };
        let request = encode(&settings.message(0, [LinkAttribute::IfName(name.into()), kind]));
        self.socket
            .change(RTM_NEWLINK, NEW, &request)
            .doing(format_args!("create the ifb link {name}"))
    }

    /// Deletes a link, and a veth's other end with it. A link that is gone already is no error.
    pub fn delete_link(&self, link: &Link) -> io::Result<()> {
        let deleted = self
            .socket
            .change(RTM_DELLINK, 0, &request(link.index, []))
            .tolerate(&[Errno::ENODEV]);
        deleted
            .map(drop)
            .doing(format_args!("delete the link {}", link.name))
    }
}
