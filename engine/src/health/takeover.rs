//! Telling that a runtime has taken the pod's interface for a virtual machine, or for a network stack
//! of its own. It then removes the addresses and routes on purpose.

use cleat_cni::Result;
use cleat_net::packet_sockets;
use cleat_net::rtnl::Link;

use super::interface::table_of_vrf;
use crate::driver::Expected;
use crate::record::Tag;

pub(super) fn is_taken_over(expected: &Expected) -> Result<bool> {
    let link = expected.interface;
    let pod = expected.pod;
    // KubeVirt renames the interface, and makes it a port of a bridge.
    let is_a_port = link.master.is_some() && table_of_vrf(expected)?.is_none();
    if is_a_port || link.name != *pod.ifname {
        return Ok(true);
    }
    // Kata and Firecracker redirect its packets to a tap, or put a macvtap on it.
    if pod
        .rtnl
        .links()?
        .iter()
        .any(|other| may_serve_a_guest(other, link))
    {
        return Ok(true);
    }
    // gVisor reads its frames from a packet socket.
    let is_read = pod
        .namespace
        .enter(|| packet_sockets::read_all_of(link.index))?;
    Ok(is_read?)
}

fn may_serve_a_guest(other: &Link, interface: &Link) -> bool {
    if other.index == interface.index || Tag::of_pod_link(other).is_some() {
        return false;
    }
    let is_its_child = other.peer == Some(interface.index) && other.peer_nsid.is_none();
    // A VPN's tun has the same kind, but no MAC.
    let is_a_tap = other.kind == "tun" && other.mac != [0; 6];
    is_a_tap || is_its_child
}
