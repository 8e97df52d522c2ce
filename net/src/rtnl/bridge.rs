//! Bridges, their ports and their VLANs.

use std::io;

use nix::libc::{
    IFLA_AF_SPEC, IFLA_INFO_DATA, IFLA_LINKINFO, RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK,
};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{BridgeVlanInfoFlags, InfoKind, LinkAttribute, LinkExtentMask};
use rtnetlink::{LinkBridge, LinkBridgePort, LinkBridgeVlan, LinkMessageBuilder, LinkUnspec};

use super::connection::Rtnl;
use super::link::{self, Link};
use super::link_change::LinkChange;
use super::request::{CREATE_NEW, encode};
use crate::attr::Reader;
use crate::error::Doing;

const IFLA_BR_GROUP_FWD_MASK: u16 = 9;
const IFLA_BRIDGE_VLAN_INFO: u16 = 2;
/// Where struct bridge_vlan_info holds the VLAN's id.
const VLAN_INFO_ID: usize = 2;

/// A bridge to create.
#[derive(Clone, Copy, Debug)]
pub struct NewBridge<'a> {
    pub name: &'a str,
    pub mac: [u8; 6],
    pub mtu: Option<u32>,
    pub vlan_filtering: bool,
    /// Whether this bridge's traffic meets the IP firewall and NAT, whatever the node's sysctl says.
    pub netfilter: bool,
}

/// How a bridge forwards the frames of one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortModes {
    /// A frame may leave by the port that it came in on.
    pub hairpin: bool,
    /// The port cannot reach other isolated ports.
    pub isolated: bool,
}

fn vlan_request(port: &Link, ids: &[u16], flags: BridgeVlanInfoFlags) -> Vec<u8> {
    // The request holds a list of VLANs even if that is empty.
    let empty_list = LinkAttribute::AfSpecBridge(Vec::new());
    let mut request = LinkBridgeVlan::new(port.index).append_extra_attribute(empty_list);
    for id in ids {
        request = request.vlan(*id, flags);
    }
    encode(&request.build())
}

/// The VLANs in one reply of a dump, if that reply is about `port`.
fn parse_vlans(port: &Link, payload: &[u8]) -> Option<Vec<u16>> {
    if Reader::after(link::HEADER_INDEX, payload).u32()? != port.index {
        return None;
    }
    let attributes = Reader::after(link::HEADER_LENGTH, payload);
    let mut ids = Vec::new();
    for (kind, value) in attributes.get(IFLA_AF_SPEC)?.iter() {
        if kind == IFLA_BRIDGE_VLAN_INFO {
            ids.push(Reader::after(VLAN_INFO_ID, value.0).u16()?);
        }
    }
    Some(ids)
}

fn parse_group_forward_mask(payload: &[u8]) -> Option<u16> {
    let info = Reader::after(link::HEADER_LENGTH, payload).get(IFLA_LINKINFO)?;
    info.get(IFLA_INFO_DATA)?.get(IFLA_BR_GROUP_FWD_MASK)?.u16()
}

impl Rtnl {
    /// Creates a bridge, and leaves it down.
    pub fn create_bridge(&self, bridge: &NewBridge) -> io::Result<()> {
        let settings = LinkChange {
            mac: Some(bridge.mac),
            mtu: bridge.mtu,
            ..LinkChange::default()
        };
        self.create_bridge_with(bridge, &settings)
    }

    /// Creates a bridge whose link has `settings`, in place of the MAC and the MTU in `bridge`.
    pub(crate) fn create_bridge_with(
        &self,
        bridge: &NewBridge,
        settings: &LinkChange,
    ) -> io::Result<()> {
        // `LinkBridge::new` would also bring the bridge up.
        let mut request = LinkMessageBuilder::<LinkBridge>::new(bridge.name);
        let mut requirement = "";
        // A kernel without VLAN filtering refuses the option even if it is off.
        if bridge.vlan_filtering {
            request = request.vlan_filtering(true);
            requirement = " with VLAN filtering, which the kernel must be built with";
        }
        let request = settings
            .add_to(request)
            .nf_call_iptables(bridge.netfilter)
            .nf_call_ip6tables(bridge.netfilter)
            .build();
        self.socket
            .change(RTM_NEWLINK, CREATE_NEW, &encode(&request))
            .doing(format_args!(
                "create the bridge {}{requirement}",
                bridge.name
            ))
    }

    /// Turns on VLAN filtering on a bridge that exists.
    pub fn filter_vlans(&self, bridge: &Link) -> io::Result<()> {
        let request = LinkMessageBuilder::<LinkBridge>::new_with_info_kind(InfoKind::Bridge)
            .index(bridge.index)
            .vlan_filtering(true)
            .build();
        self.socket
            .change(RTM_NEWLINK, 0, &encode(&request))
            .doing(format_args!("turn on VLAN filtering on {}", bridge.name))
    }

    /// The link-local groups whose frames a bridge forwards. Bit N stands for 01:80:c2:00:00:0N.
    pub fn group_forward_mask(&self, bridge: &Link) -> io::Result<u16> {
        let query = encode(&LinkUnspec::new_with_index(bridge.index).build());
        self.socket
            .get(RTM_GETLINK, &query, parse_group_forward_mask)
            .doing(format_args!("read the group_fwd_mask of {}", bridge.name))
    }

    pub fn set_group_forward_mask(&self, bridge: &Link, mask: u16) -> io::Result<()> {
        let request = LinkMessageBuilder::<LinkBridge>::new_with_info_kind(InfoKind::Bridge)
            .index(bridge.index)
            .group_fwd_mask(mask)
            .build();
        self.socket
            .change(RTM_NEWLINK, 0, &encode(&request))
            .doing(format_args!("set the group_fwd_mask of {}", bridge.name))
    }

    pub fn configure_port(&self, port: &Link, modes: PortModes) -> io::Result<()> {
        let request = LinkBridgePort::new(port.index)
            .hairpin(modes.hairpin)
            .isolated(modes.isolated)
            .build();
        self.socket
            .change(RTM_NEWLINK, 0, &encode(&request))
            .doing(format_args!("configure the bridge port {}", port.name))
    }

    /// Adds a port to VLANs whose frames it carries with their tags.
    pub fn add_tagged_vlans(&self, port: &Link, ids: &[u16]) -> io::Result<()> {
        self.join_vlans(port, ids, BridgeVlanInfoFlags::empty())
    }

    /// Adds a port to the VLAN that its untagged frames belong to.
    pub fn set_native_vlan(&self, port: &Link, id: u16) -> io::Result<()> {
        self.add_native_vlans(port, &[id])
    }

    pub(crate) fn add_native_vlans(&self, port: &Link, ids: &[u16]) -> io::Result<()> {
        self.join_vlans(
            port,
            ids,
            BridgeVlanInfoFlags::Pvid | BridgeVlanInfoFlags::Untagged,
        )
    }

    fn join_vlans(&self, port: &Link, ids: &[u16], flags: BridgeVlanInfoFlags) -> io::Result<()> {
        self.socket
            .change(RTM_SETLINK, 0, &vlan_request(port, ids, flags))
            .doing(format_args!("add VLANs to {}", port.name))
    }

    pub fn delete_vlans(&self, port: &Link, ids: &[u16]) -> io::Result<()> {
        let request = vlan_request(port, ids, BridgeVlanInfoFlags::empty());
        self.socket
            .change(RTM_DELLINK, 0, &request)
            .doing(format_args!("remove VLANs from {}", port.name))
    }

    /// The VLANs that a port is in.
    pub fn vlans(&self, port: &Link) -> io::Result<Vec<u16>> {
        let query = LinkMessageBuilder::<LinkUnspec>::new()
            .interface_family(AddressFamily::Bridge)
            .append_extra_attribute(LinkAttribute::ExtMask(vec![LinkExtentMask::Brvlan]))
            .build();
        let replies = self
            .socket
            .dump(RTM_GETLINK, &encode(&query), |payload| {
                parse_vlans(port, payload)
            })
            .doing(format_args!("list the VLANs of {}", port.name))?;
        Ok(replies.concat())
    }
}
