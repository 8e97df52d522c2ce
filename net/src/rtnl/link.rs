//! A link, as the kernel describes it.

use nix::libc;
use rtnetlink::packet_route::link::LinkFlags;

use crate::attr::Reader;

// The layout of struct ifinfomsg.
pub(super) const HEADER_INDEX: usize = 4;
const HEADER_FLAGS: usize = 8;
pub(super) const HEADER_LENGTH: usize = 16;

// These are from linux/if_link.h, linux/ip.h and linux/if_bridge.h.
const IFLA_BRPORT_STATE: u16 = 1;
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_BRPORT_ISOLATED: u16 = 33;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BR_NF_CALL_IPTABLES: u16 = 36;
const IFLA_BR_NF_CALL_IP6TABLES: u16 = 37;
const IFLA_VXLAN_LINK: u16 = 3;
const IFLA_VXLAN_PORT: u16 = 15;
pub(super) const IFLA_INET_CONF: u16 = 1;
const IFLA_INET6_CONF: u16 = 2;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const IN6_ADDR_GEN_MODE_EUI64: u8 = 0;
const DEVCONF_DISABLE_IPV6: usize = 26;
const IPV4_DEVCONF_ARP_IGNORE: usize = 19;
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
    pub has_no_arp: bool,
    /// The sysctl of that name.
    pub arp_ignore: u32,
    /// The index of the bridge or other link that this one is a port of.
    pub master: Option<u32>,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
    /// The id of that namespace, if it is another one. Negative while it is being destroyed.
    pub peer_nsid: Option<i32>,
    /// The sysctl `route_localnet`.
    pub routes_loopback: bool,
    /// It has IPv6, and makes its link-local address of its MAC.
    pub has_plain_ipv6: bool,
    /// This and the next two are the state and the modes of a bridge port.
    pub forwarding: bool,
    pub hairpin: bool,
    pub isolated: bool,
    /// This and the next two are the options of a bridge.
    pub vlan_filtering: bool,
    pub calls_iptables: bool,
    pub calls_ip6tables: bool,
    /// The UDP port of a vxlan link.
    pub tunnel_port: Option<u16>,
    /// The index of the link that a vxlan link is bound to.
    pub underlay: Option<u32>,
}

impl Link {
    pub(crate) fn parse(payload: &[u8]) -> Option<Link> {
        let flags = LinkFlags::from_bits_retain(Reader::after(HEADER_FLAGS, payload).u32()?);
        let mut link = Link {
            index: Reader::after(HEADER_INDEX, payload).u32()?,
            up: flags.contains(LinkFlags::Up),
            running: flags.contains(LinkFlags::Running | LinkFlags::LowerUp),
            promiscuous: flags.contains(LinkFlags::Promisc),
            all_multicast: flags.contains(LinkFlags::Allmulti),
            has_no_arp: flags.contains(LinkFlags::Noarp),
            ..Link::default()
        };
        for (kind, value) in Reader::after(HEADER_LENGTH, payload).iter() {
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
                libc::IFLA_LINKINFO => link.read_link_info(value),
                libc::IFLA_AF_SPEC => {
                    link.routes_loopback =
                        ipv4_setting(value, IPV4_DEVCONF_ROUTE_LOCALNET) == Some(1);
                    link.has_plain_ipv6 = has_plain_ipv6(value) == Some(true);
                    link.arp_ignore = ipv4_setting(value, IPV4_DEVCONF_ARP_IGNORE).unwrap_or(0);
                }
                _ => {}
            }
        }
        Some(link)
    }

    /// Reads the link's kind, the options of that kind, and its options as a port.
    fn read_link_info(&mut self, info: Reader) {
        self.kind = info.get(libc::IFLA_INFO_KIND).unwrap_or_default().text();
        let options = info.get(libc::IFLA_INFO_DATA).unwrap_or_default();
        match self.kind.as_str() {
            "bridge" => self.read_bridge_options(options),
            "vxlan" => self.read_vxlan_options(options),
            _ => {}
        }
        let master_kind = info.get(libc::IFLA_INFO_SLAVE_KIND).unwrap_or_default();
        if master_kind.text() == "bridge" {
            self.read_port_options(info.get(libc::IFLA_INFO_SLAVE_DATA).unwrap_or_default());
        }
    }

    fn read_bridge_options(&mut self, options: Reader) {
        self.vlan_filtering = is_on(options, IFLA_BR_VLAN_FILTERING);
        self.calls_iptables = is_on(options, IFLA_BR_NF_CALL_IPTABLES);
        self.calls_ip6tables = is_on(options, IFLA_BR_NF_CALL_IP6TABLES);
    }

    fn read_vxlan_options(&mut self, options: Reader) {
        self.tunnel_port = options.get(IFLA_VXLAN_PORT).and_then(Reader::be16);
        self.underlay = options.get(IFLA_VXLAN_LINK).and_then(Reader::u32);
    }

    fn read_port_options(&mut self, options: Reader) {
        let state = options.get(IFLA_BRPORT_STATE).and_then(Reader::u8);
        self.forwarding = state == Some(BR_STATE_FORWARDING);
        self.hairpin = is_on(options, IFLA_BRPORT_MODE);
        self.isolated = is_on(options, IFLA_BRPORT_ISOLATED);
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

fn is_on(options: Reader, kind: u16) -> bool {
    options.get(kind).and_then(Reader::u8) == Some(1)
}

/// One of a link's IPv4 sysctls. The kernel lists them as an array, and numbers them from 1.
fn ipv4_setting(families: Reader, number: usize) -> Option<u32> {
    let settings = families.get(libc::AF_INET as u16)?.get(IFLA_INET_CONF)?;
    let offset = (number - 1) * size_of::<u32>();
    Reader::after(offset, settings.0).u32()
}

/// The kernel lists a link's IPv6 sysctls as an array, and numbers them from 0.
fn has_plain_ipv6(families: Reader) -> Option<bool> {
    let ipv6 = families.get(libc::AF_INET6 as u16)?;
    let offset = DEVCONF_DISABLE_IPV6 * size_of::<u32>();
    let is_on = Reader::after(offset, ipv6.get(IFLA_INET6_CONF)?.0).u32()? == 0;
    Some(is_on && ipv6.get(IFLA_INET6_ADDR_GEN_MODE)?.u8()? == IN6_ADDR_GEN_MODE_EUI64)
}
