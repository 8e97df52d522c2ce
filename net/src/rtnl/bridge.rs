//! Bridges, their ports and their VLANs.

use std::io;

use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{
    AfSpecBridge, BridgeVlanInfo, BridgeVlanInfoFlags, InfoBridge, InfoBridgePort, InfoData,
    InfoKind, InfoPortData, LinkAttribute, LinkExtentMask, LinkInfo,
};
use nix::libc::{IFLA_AF_SPEC, RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK};

use super::link::request;
use super::{Link, LinkChange, NEW, Rtnl, encode};
use crate::attr::Reader;
use crate::error::Doing;

const IFLA_BRIDGE_VLAN_INFO: u16 = 2;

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

fn bridge_options(options: Vec<InfoBridge>) -> LinkAttribute {
    LinkAttribute::LinkInfo(vec![
        LinkInfo::Kind(InfoKind::Bridge),
        LinkInfo::Data(InfoData::Bridge(options)),
    ])
}

fn port_request(index: u32, attribute: LinkAttribute) -> Vec<u8> {
    let mut message = LinkChange::default().message(index, [attribute]);
    message.header.interface_family = AddressFamily::Bridge;
    encode(&message)
}

fn vlan_request(port: &Link, ids: &[u16], flags: BridgeVlanInfoFlags) -> Vec<u8> {
    let vlans = ids
        .iter()
        .map(|&vid| AfSpecBridge::VlanInfo(BridgeVlanInfo { flags, vid }));
    port_request(port.index, LinkAttribute::AfSpecBridge(vlans.collect()))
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

    pub(crate) fn create_bridge_with(
        &self,
        bridge: &NewBridge,
        settings: &LinkChange,
    ) -> io::Result<()> {
        let NewBridge {
            name,
            vlan_filtering,
            netfilter,
            ..
        } = *bridge;
        let calls = [
            InfoBridge::NfCallIpTables(netfilter),
            InfoBridge::NfCallIp6Tables(netfilter),
        ];
        let options = bridge_options(
            vlan_filtering
                .then_some(InfoBridge::VlanFiltering(true))
                .into_iter()
                .chain(calls)
                .collect(),
        );
        let request = encode(&settings.message(0, [LinkAttribute::IfName(name.into()), options]));
        let purpose = if vlan_filtering {
            " with VLAN filtering, which the kernel must be built with"
        } else {
            ""
        };
        self.socket
            .change(RTM_NEWLINK, NEW, &request)
            .doing(format_args!("create the bridge {name}{purpose}"))
    }

    pub fn filter_vlans(&self, bridge: &Link) -> io::Result<()> {
        let request = request(
            bridge.index,
            [bridge_options(vec![InfoBridge::VlanFiltering(true)])],
        );
        self.socket
            .change(RTM_NEWLINK, 0, &request)
            .doing(format_args!("turn on VLAN filtering on {}", bridge.name))
    }

    pub fn configure_port(&self, port: &Link, modes: PortModes) -> io::Result<()> {
        let modes = InfoPortData::BridgePort(vec![
            InfoBridgePort::HairpinMode(modes.hairpin),
            InfoBridgePort::Isolated(modes.isolated),
        ]);
        let request = request(
            port.index,
            [LinkAttribute::LinkInfo(vec![LinkInfo::PortData(modes)])],
        );
        self.socket
            .change(RTM_NEWLINK, 0, &request)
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
        let request = port_request(0, LinkAttribute::ExtMask(vec![LinkExtentMask::Brvlan]));
        let ids = self.socket.dump(RTM_GETLINK, &request, |payload| {
            Reader::after(4, payload)
                .u32()
                .filter(|index| *index == port.index)?;
            let vlans = Reader::after(16, payload)
                .get(IFLA_AF_SPEC)?
                .iter()
                .filter(|(kind, _)| *kind == IFLA_BRIDGE_VLAN_INFO);
            vlans
                .map(|(_, vlan)| Reader::after(2, vlan.0).array().map(u16::from_ne_bytes))
                .collect::<Option<Vec<_>>>()
        });
        Ok(ids
            .doing(format_args!("list the VLANs of {}", port.name))?
            .concat())
    }
}
