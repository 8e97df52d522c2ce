//! Links that one request makes: the children of a master, and dummies.

use std::fmt::{self, Display};
use std::io;

use nix::libc::{self, RTM_GETLINK, RTM_NEWLINK};
use rtnetlink::packet_route::link::{InfoMacVlan, LinkMessage};
pub use rtnetlink::packet_route::link::{IpVlanMode, MacVlanMode};
use rtnetlink::{LinkDummy, LinkIpVlan, LinkMacVlan, LinkMessageBuilder, LinkVlan};

use super::connection::Rtnl;
use super::link::{HEADER_LENGTH, Link};
use super::link_change::LinkChange;
use super::link_lookup::query_in;
use super::request::{CREATE_NEW, encode};
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};
use crate::namespace::Namespace;

/// A macvlan's mode, an ipvlan's mode and a VLAN's ID all have this number.
const FIRST_OPTION: u16 = 1;

/// A kind of link, with the option that says how it carries packets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Macvlan(MacVlanMode),
    Ipvlan(IpVlanMode),
    Vlan(u16),
    Dummy,
}

impl Kind {
    /// The kernel's name for it, as in [`Link::kind`].
    pub fn name(self) -> &'static str {
        match self {
            Kind::Macvlan(_) => "macvlan",
            Kind::Ipvlan(_) => "ipvlan",
            Kind::Vlan(_) => "vlan",
            Kind::Dummy => "dummy",
        }
    }

    fn parse(payload: &[u8]) -> Option<Kind> {
        let info = Reader::after(HEADER_LENGTH, payload).get(libc::IFLA_LINKINFO)?;
        let options = info.get(libc::IFLA_INFO_DATA).unwrap_or_default();
        let option = options.get(FIRST_OPTION).unwrap_or_default();
        match info.get(libc::IFLA_INFO_KIND)?.text().as_str() {
            "macvlan" => Some(Kind::Macvlan(option.u32()?.into())),
            "ipvlan" => Some(Kind::Ipvlan(option.u16()?.into())),
            "vlan" => Some(Kind::Vlan(option.u16()?)),
            "dummy" => Some(Kind::Dummy),
            _ => None,
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Kind::Macvlan(MacVlanMode::Passthrough) => "macvlan in mode passthru".into(),
            Kind::Macvlan(mode) => format!("macvlan in mode {mode:?}").to_lowercase(),
            Kind::Ipvlan(mode) => format!("ipvlan in mode {mode:?}").to_lowercase(),
            Kind::Vlan(id) => format!("vlan with the ID {id}"),
            Kind::Dummy => "dummy".into(),
        };
        f.write_str(&text)
    }
}

/// A link of one of these kinds. [`Link::peer`] is the index of its master.
#[derive(Clone, Debug)]
pub struct VirtualLink {
    pub link: Link,
    pub kind: Kind,
}

impl VirtualLink {
    pub(crate) fn parse(payload: &[u8]) -> Option<VirtualLink> {
        Some(VirtualLink {
            kind: Kind::parse(payload)?,
            link: Link::parse(payload)?,
        })
    }
}

/// A link to make. It starts down.
pub struct NewLink<'a> {
    pub name: &'a str,
    pub kind: Kind,
    /// The master's index, in the namespace of the connection. A dummy has none.
    pub master: u32,
    pub mtu: Option<u32>,
    pub mac: Option<[u8; 6]>,
    /// How many broadcasts a macvlan queues.
    pub broadcast_queue: Option<u32>,
    /// Where it is made. `None` is the namespace of the connection.
    pub namespace: Option<&'a Namespace>,
}

impl NewLink<'_> {
    fn message(&self) -> LinkMessage {
        match self.kind {
            Kind::Macvlan(mode) => {
                let mut request = LinkMacVlan::new(self.name, self.master, mode);
                if let Some(length) = self.broadcast_queue {
                    request = request.append_info_data(InfoMacVlan::BcQueueLen(length));
                }
                self.complete(request)
            }
            Kind::Ipvlan(mode) => self.complete(LinkIpVlan::new(self.name, self.master, mode)),
            Kind::Vlan(id) => self.complete(LinkVlan::new(self.name, self.master, id)),
            Kind::Dummy => self.complete(LinkDummy::new(self.name)),
        }
    }

    fn complete<Builder>(&self, request: LinkMessageBuilder<Builder>) -> LinkMessage {
        let settings = LinkChange {
            mac: self.mac,
            mtu: self.mtu,
            ..LinkChange::default()
        };
        let mut request = settings.add_to(request);
        if let Some(namespace) = self.namespace {
            request = request.setns_by_fd(namespace.descriptor());
        }
        request.build()
    }
}

impl Rtnl {
    pub fn add_link(&self, link: &NewLink) -> io::Result<()> {
        let action = format_args!("create the {} {}", link.kind.name(), link.name);
        self.socket
            .change(RTM_NEWLINK, CREATE_NEW, &encode(&link.message()))
            .doing(action)
    }

    /// The links of these kinds in the namespace with this id, or else in the connection's own.
    pub fn virtual_links(&self, nsid: Option<i32>) -> io::Result<Vec<VirtualLink>> {
        // EINVAL says that no namespace has this id.
        let links = self
            .socket
            .dump(RTM_GETLINK, &query_in(nsid).0, VirtualLink::parse)
            .tolerate(&[nix::errno::Errno::EINVAL])
            .doing(format_args!("list the links"))?;
        Ok(links.unwrap_or_default())
    }
}
