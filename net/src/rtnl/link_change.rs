//! Changing and deleting links.

use std::io;

use nix::errno::Errno;
use nix::libc::{RTM_DELLINK, RTM_SETLINK};
use rtnetlink::packet_core::NLM_F_APPEND;
use rtnetlink::packet_route::link::{LinkAttribute, Prop};
use rtnetlink::{LinkMessageBuilder, LinkUnspec};

use super::connection::Rtnl;
use super::link::Link;
use super::link_lookup::{naming, query_in};
use super::request::{CREATE_NEW, encode};
use crate::error::{Doing, Tolerate};

const RTM_NEWLINKPROP: u16 = 108;
/// Loopback is the first link of every namespace.
const LOOPBACK_INDEX: u32 = 1;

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

    /// Adds these settings to a request that creates or changes a link.
    pub(super) fn add_to<Kind>(
        &self,
        mut request: LinkMessageBuilder<Kind>,
    ) -> LinkMessageBuilder<Kind> {
        if let Some(up) = self.up {
            request = if up { request.up() } else { request.down() };
        }
        if let Some(promiscuous) = self.promiscuous {
            request = request.promiscuous(promiscuous);
        }
        if let Some(all_multicast) = self.all_multicast {
            request = request.allmulticast(all_multicast);
        }
        if let Some(mac) = self.mac {
            request = request.address(mac.to_vec());
        }
        if let Some(mtu) = self.mtu {
            request = request.mtu(mtu);
        }
        if let Some(queue_length) = self.queue_length {
            request = request.txqueuelen(queue_length);
        }
        if let Some(alias) = &self.alias {
            request = request.alias(alias);
        }
        request
    }
}

impl Rtnl {
    pub fn change_link(&self, link: &Link, change: &LinkChange) -> io::Result<()> {
        let request = change
            .add_to(LinkUnspec::new_with_index(link.index))
            .build();
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request))
            .doing(format_args!("configure the link {}", link.name))
    }

    /// Older kernels rename only a link that is down.
    pub fn rename_link(&self, link: &Link, name: &str) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(link.index).name(name);
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request.build()))
            .doing(format_args!("rename the link {} to {name}", link.name))
    }

    /// Makes the link a port of a bridge, or a member of a VRF.
    pub fn set_master(&self, link: &Link, master: &Link) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(link.index).controller(master.index);
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request.build()))
            .doing(format_args!("add {} to {}", link.name, master.name))
    }

    /// Fails unless the caller may change this namespace. It finds out by asking for an empty change to loopback.
    pub fn require_privilege(&self) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(LOOPBACK_INDEX).build();
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request))
            .doing(format_args!("look into other namespaces"))
    }

    /// Gives a link one more name. Returns false if some link has that name already.
    pub fn add_altname(&self, link: &Link, name: &str) -> io::Result<bool> {
        let altname = LinkAttribute::PropList(vec![Prop::AltIfName(name.into())]);
        let request = LinkUnspec::new_with_index(link.index)
            .append_extra_attribute(altname)
            .build();
        let added = self
            .socket
            .change(
                RTM_NEWLINKPROP,
                CREATE_NEW | NLM_F_APPEND,
                &encode(&request),
            )
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!("name the link {} {name}", link.name))?;
        Ok(added.is_some())
    }

    /// Deletes a link, and a veth's other end with it. A link that is gone already is no error.
    pub fn delete_link(&self, link: &Link) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(link.index).build();
        self.socket
            .change(RTM_DELLINK, 0, &encode(&request))
            .tolerate(&[Errno::ENODEV])
            .doing(format_args!("delete the link {}", link.name))?;
        Ok(())
    }

    /// Deletes the link of this name in the namespace with this id. If either is gone, that is no error.
    pub fn delete_link_in(&self, nsid: i32, name: &str) -> io::Result<()> {
        let request = naming(query_in(Some(nsid)), name);
        let deleted = match self.socket.change(RTM_DELLINK, 0, &request.0) {
            Err(_) if !self.nsid_exists(nsid)? => Ok(()),
            deleted => deleted,
        };
        deleted
            .tolerate(&[Errno::ENODEV])
            .doing(format_args!("delete the link {name} in namespace {nsid}"))?;
        Ok(())
    }
}
